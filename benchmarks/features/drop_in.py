"""The replacements for Flax's `RNN` and `Bidirectional`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

import jaxrnn.linen
from benchmarks.cases import CELLS, SHAPES, Case, Shape, all_cases, named_cases, random_data
from benchmarks.contestants.flax import CELL_CLASSES, rnn_variables
from benchmarks.contestants.jitted import compiled_pass
from benchmarks.features._common import layer_call, time_ratio
from benchmarks.targets import Figure
from benchmarks.timing import Budget

_CHUNKS = [Shape(f"k{size}n1t12", 1, size, size, 12) for size in (128, 512)]


def _over_the_bare_layer(budget: Budget, case: Case) -> float:
    weights, x, dy = random_data(case)
    rnn: Any = jaxrnn.linen.RNN(CELL_CLASSES[case.cell][0](case.shape.hidden))
    module = compiled_pass(rnn.apply, case.training, rnn_variables(case.cell, weights), x, dy)
    return time_ratio(budget, module, layer_call(case))


def drop_in(budget: Budget) -> Iterator[Figure]:
    """Time of `jaxrnn.linen.RNN` around Flax's cell, over the bare layer's time."""
    for case in named_cases("agent", "text"):
        yield Figure(str(case), _over_the_bare_layer(budget, case), "≤", 1.1)


def drop_in_chunk(budget: Budget) -> Iterator[Figure]:
    """Time of `jaxrnn.linen.RNN` on 12 steps of one row, over the bare layer's time."""
    for case in all_cases(_CHUNKS, CELLS, ["inference"]):
        yield Figure(str(case), _over_the_bare_layer(budget, case), "≤", 1.15)


def compile_time(budget: Budget) -> Iterator[Figure]:
    """Time to trace and compile a gradient from cold, over Flax's time."""
    _, batch, inputs, hidden, steps = SHAPES["agent"]
    x = jax.ShapeDtypeStruct((batch, steps, inputs), jnp.float32)

    def compile_gradient(model: Any, variables: Any) -> None:
        jax.clear_caches()
        gradient = jax.grad(lambda variables, x: model.apply(variables, x).sum())
        jax.jit(gradient).lower(variables, x).compile()

    def three_layers(library: Any) -> nn.Module:
        def rnn() -> nn.Module:
            return library.RNN(nn.OptimizedLSTMCell(hidden))

        return nn.Sequential([library.Bidirectional(rnn(), rnn()) for _ in range(3)])

    ours, flax = (
        partial(compile_gradient, model, jax.eval_shape(model.init, jax.random.key(0), x))
        for model in map(three_layers, (jaxrnn.linen, nn))
    )
    yield Figure("three bidirectional LSTM layers", time_ratio(budget, ours, flax), "≤", 0.5)
