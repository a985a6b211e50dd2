"""Runs any step over a batch of sequences with `jaxrnn.scan`, skipping and resetting as told."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrnn._layers import placement
from jaxrnn._layers.steps import Steps
from jaxrnn._plain.problem import RESET, RUN
from jaxrnn._scan.api import scan

Step = Callable[[Any, jax.Array, Any, Any], tuple[Any, Any]]
"""From the state, x, the row's constants and the step's own data to the new state and y."""


class Start(NamedTuple):
    """What the rows have before the first step."""

    state: Any
    restart: Any
    """The state that a reset goes to."""
    idle: Any
    """A state of one row that is safe to compute with. The other two broadcast like it."""
    constants: Any = None
    """Arrays with the batch axes in front."""


def where(rows: jax.Array, chosen: Any, otherwise: Any) -> Any:
    """Selects between two trees by a flag for each row. Unlike a product, it stops a NaN."""

    def select(a: jax.Array, b: Any) -> jax.Array:
        flags = rows.reshape(rows.shape + (1,) * (a.ndim - rows.ndim))
        return jnp.where(flags, a, jnp.broadcast_to(b, a.shape))

    return jax.tree.map(select, chosen, otherwise)


def run_steps(
    what: str,
    step: Step,
    weights: Any,
    start: Start,
    x: jax.Array,
    steps: Steps,
    *,
    of_steps: Any = None,
) -> tuple[Any, Any]:
    """Returns the carry and y of a call.

    Args:
        what: The layer, and the options that have brought it here, for an error.
        step: The step.
        weights: The arrays that `step` closes over.
        start: The first state.
        x: As the caller gave it.
        steps: How to go through x.
        of_steps: More for `step` to read, with time on the first axis.
    """
    time_axis = 0 if steps.time_major else len(steps.batch_shape)
    if steps.implementation == "ffi":
        x = placement.only_on_cpu(x, what)
    x = jnp.moveaxis(x, time_axis, 0)
    for_rows = placement.for_rows(x, (weights, start, steps.control, of_steps))
    idle = jax.lax.stop_gradient(start.idle)
    state, restart = (jax.tree.map(for_rows, tree, idle) for tree in (start.state, start.restart))
    runs, resets = steps.flags(RUN), steps.flags(RESET)

    def visit(state: Any, now: tuple[Any, ...]) -> tuple[Any, Any]:
        x, runs, resets, of_step = now
        if resets is not None and not steps.reverse:
            state = where(resets, restart, state)
        if runs is None:
            state, y = step(state, x, start.constants, of_step)
        else:
            new, y = step(where(runs, state, idle), where(runs, x, 0), start.constants, of_step)
            state, y = where(runs, new, state), where(runs, y, jax.tree.map(_zero, y))
        outputs = state if steps.all_carries else None, y if steps.return_sequences else None
        if resets is not None and steps.reverse:
            state = where(resets, restart, state)
        return state, outputs

    # Under `jax.disable_jit` a scan is a Python loop, which has no outputs to stack if T is 0.
    with jax.disable_jit(False) if x.shape[0] == 0 else contextlib.nullcontext():
        state, outputs = scan(
            visit,
            state,
            (x, runs, resets, of_steps),
            reverse=steps.reverse,
            checkpoint_every=steps.checkpoint_every,
            implementation=steps.implementation,
        )
    carries, y = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, time_axis), outputs)
    return carries if steps.all_carries else state, y


def _zero(like: jax.Array) -> jax.Array:
    return jnp.zeros((), like.dtype)
