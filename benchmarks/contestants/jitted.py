"""How everything written in JAX is run: jitted, with its weights as arguments, and waited for."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from benchmarks.cases import Arrays, Case, Data
from benchmarks.contestants import Entry, swap_major
from benchmarks.timing import sampler

# (weights, x, *others) -> y
Forward = Callable[..., jax.Array]


def compiled(function: Callable[..., Any], *args: Any) -> Callable[[], Any]:
    """Compiles `function` for `args` without running it, and returns the call to time."""
    jitted, args = jax.jit(function), jax.block_until_ready(jax.device_put(args))
    jitted.lower(*args).compile()
    return lambda: jax.block_until_ready(jitted(*args))


def compiled_pass(
    forward: Forward, training: bool, weights: Any, x: Any, dy: Any, *others: Any
) -> Callable[[], Any]:
    """The call returns y, or in training `(y, (the weights' gradient, x's gradient))`."""
    if not training:
        return compiled(forward, weights, x, *others)

    def train(weights: Any, x: jax.Array, dy: jax.Array, *others: Any) -> Any:
        y, pullback = jax.vjp(lambda weights, x: forward(weights, x, *others), weights, x)
        return y, pullback(dy)

    return compiled(train, weights, x, dy, *others)


def jitted_entry(
    variant: str,
    case: Case,
    data: Data,
    forward: Forward,
    weights: Any,
    *,
    by_name: Callable[[Any], Arrays],
    time_major: bool,
) -> Entry:
    """`by_name` converts a gradient that is shaped like `weights` to the form of `data.weights`."""
    layout: Callable[[Any], np.ndarray] = swap_major if time_major else np.asarray
    run = compiled_pass(forward, case.training, weights, layout(data.x), layout(data.dy))

    def results() -> Arrays:
        if not case.training:
            return {"y": layout(jax.device_get(run()))}
        y, (gradient, dx) = jax.device_get(run())
        return {"y": layout(y), "x": layout(dx), **by_name(gradient)}

    return Entry(variant, sampler(run), results)
