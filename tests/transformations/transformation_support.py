"""The layers that are transformed, behind one calling convention, and how to read a program."""

import collections
import re

import jax
import jax.numpy as jnp
import numpy as np
from support import random_layer

import jaxrnn

LAYERS = (
    "lstm",
    "lstm_peephole_projection",
    "gru",
    "classic_gru",
    "rnn_tanh",
    "dense_tanh",
    "composite",
)


def make_layer(name, dtype=jnp.float32, seed=0):
    """One of `LAYERS`, with 3 inputs."""
    if name != "composite":
        return random_layer(name, dtype=dtype, seed=seed)
    both = jaxrnn.Bidirectional(*(random_layer("gru", 3, 2, dtype, seed + i) for i in range(2)))
    top = jaxrnn.Reversed(random_layer("rnn_tanh", 4, 6, dtype, seed))
    return jaxrnn.Stack([both, top], dropout=0.25)


def ragged(batch, steps=5, seed=0, time_major=False):
    """Random `lengths`, `mask` and `resets`."""
    rng, shape = np.random.default_rng(seed), (steps, *batch) if time_major else (*batch, steps)
    return {
        "lengths": rng.integers(steps // 2, steps + 1, batch, np.int32),
        "mask": rng.random(shape) < 0.8,
        "resets": rng.random(shape) < 0.2,
    }


def call(layer, x, carry=None, options=None, implementation="ffi"):
    """`(carry, y)` from any layer. A `Dense` has no carry and takes no options."""
    if isinstance(layer, jaxrnn.Dense):
        return None, layer(x, implementation=implementation)
    return layer(x, carry, **options or {}, implementation=implementation)


def loss(*arguments, **keywords):
    """A function of all of `call`'s results, with second derivatives."""
    return sum(jnp.sin(leaf).sum() for leaf in jax.tree.leaves(call(*arguments, **keywords)))


def stack(trees, axis=0):
    return jax.tree.map(lambda *leaves: np.stack(leaves, axis), *trees)


def operations(compiled):
    """How often each HLO operation occurs. A kernel counts under its pass's name."""
    text = compiled.as_text()
    names = re.findall(r" ([a-z-]+?)(?:-start)?\(", text)
    return collections.Counter(names + re.findall(r'target="jaxrnn_(\w+)_v\d+"', text))


def kernel_shapes(compiled, name):
    """The shapes of the operands and results of the one call of a pass, as two dicts by name."""
    (line,) = re.findall(rf'.*target="jaxrnn_{name}_v\d+".*', compiled.as_text())
    texts = {
        "operands": re.search(r"operand_layout_constraints=\{(.*?\})\}", line)[1],
        "results": line.partition(" custom-call(")[0],
    }
    return [
        {
            name: tuple(map(int, shape.split(",")))
            for name, shape in zip(
                re.search(rf'{kind} = "([\w,]*)"', line)[1].split(","),
                re.findall(r"\[([\d,]+)\]", text),
                strict=True,
            )
        }
        for kind, text in texts.items()
    ]
