"""A long sequence with a loss on its last state: N = 8, C = 16, K = 128, T = 20,000."""

from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax

import jaxrnn
from benchmarks.contestants.jitted import compiled
from benchmarks.features._common import race
from benchmarks.targets import Figure
from benchmarks.timing import Budget

_SHAPE, _UNITS = (8, 20_000, 16), 128

Loss = Callable[[Any, jax.Array], jax.Array]


def _loss(**options: Any) -> Loss:
    return lambda layer, x: layer(x, **options)[0][1].sum()


def _scratch_mib(function: Callable[..., Any], *arguments: Any) -> float:
    program: Any = jax.jit(function).lower(*arguments).compile()
    return program.memory_analysis().temp_size_in_bytes / 2**20


def long_sequence(budget: Budget) -> Iterator[Figure]:
    """`checkpoint_every=200`, and the plain JAX form. Scratch is as XLA counts it."""
    key = jax.random.key(0)
    layer, x = jaxrnn.LSTM.init(key, _SHAPE[-1], _UNITS), jax.random.normal(key, _SHAPE)
    whole, in_parts = jax.grad(_loss()), jax.grad(_loss(checkpoint_every=200))
    yield Figure("checkpointed training: MiB", _scratch_mib(in_parts, layer, x), "≤", 40)
    before, after = race(budget, compiled(whole, layer, x), compiled(in_parts, layer, x))
    yield Figure("checkpointed training: time over the whole tape's", after / before, "≤", 1.4)

    rnn = nn.RNN(nn.OptimizedLSTMCell(_UNITS), return_carry=True)
    params = rnn.init(key, x[:, :1])

    def flax(params: Any, x: jax.Array) -> jax.Array:
        outputs: Any = rnn.apply(params, x)
        return outputs[0][1].sum()

    plain = _loss(implementation="xla")
    modes = [("inference", plain, flax), ("training", jax.grad(plain), jax.grad(flax))]
    for mode, ours, theirs in modes:
        ratio = _scratch_mib(ours, layer, x) / _scratch_mib(theirs, params, x)
        yield Figure(f"plain JAX {mode}: scratch over Flax's", ratio, "≤", 1.2)
