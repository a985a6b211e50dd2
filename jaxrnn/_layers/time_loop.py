"""Runs any step over a batch of sequences with `jaxrnn.scan`."""

import contextlib
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp

from jaxrnn._layers import pairing, placement
from jaxrnn._layers.masking import MaskedStep, Rows, Step, StepInputs, masked, where
from jaxrnn._layers.steps import Steps
from jaxrnn._plain.problem import RESET, RUN
from jaxrnn._scan.api import explain, scan


def run_steps(
    what: str,
    step: Step,
    weights: Any,
    rows: Rows,
    x: jax.Array,
    steps: Steps,
    *,
    initial: Any,
    noise: Any = None,
) -> tuple[Any, Any]:
    """Returns the carry and y of a call.

    Args:
        what: The layer, and the options that have brought it here, for an error.
        step: The step.
        weights: The arrays that `step` closes over.
        rows: Its two states need only broadcast to the batch.
        x: As the caller gave it.
        steps: How to go through x.
        initial: The state of one row that has read nothing.
        noise: Random numbers [T, *batch, ...], or a key for each step.
    """
    time_axis = 0 if steps.time_major else len(steps.batch_shape)
    if steps.implementation == "ffi":
        x = placement.only_on_cpu(x, what)
    now = StepInputs(jnp.moveaxis(x, time_axis, 0), steps.flags(RUN), steps.flags(RESET), noise)
    repeat = placement.for_rows(now.x, (weights, rows, now))
    state, restart = (jax.tree.map(repeat, tree, initial) for tree in (rows.state, rows.restart))
    rows = Rows(state, None if now.resets is None else restart, rows.constants)
    masked_step = masked(step, steps, jax.lax.stop_gradient(initial), _idle_input(now))
    run = functools.partial(
        scan,
        reverse=steps.reverse,
        checkpoint_every=steps.checkpoint_every,
        implementation="xla" if 0 in steps.batch_shape else steps.implementation,
    )

    if _can_pair(masked_step, rows, now, steps):
        state, outputs = pairing.run(run, masked_step, *_with_one_batch_axis(rows, now))
        state, outputs = (
            _rebatched(state, 0, 1, steps.batch_shape),
            _rebatched(outputs, 1, 1, steps.batch_shape),
        )
    else:
        # Under `jax.disable_jit` a scan is a Python loop, which has no outputs to stack if T is 0.
        with jax.disable_jit(False) if now.x.shape[0] == 0 else contextlib.nullcontext():
            state, outputs = pairing.run_apart(run, masked_step, rows, now)
    carries, y = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, time_axis), outputs)
    return carries if steps.all_carries else state, y


def _idle_input(now: StepInputs) -> Any:
    """An input that is valid somewhere. Zero would not do for a step that divides by x's norm."""
    if now.runs is None or not jnp.issubdtype(now.x.dtype, jnp.floating) or 0 in now.runs.shape:
        return 0
    # By reductions alone, so that a sharded batch is not gathered.
    size = now.runs.size
    places = jnp.where(now.runs, jnp.arange(size).reshape(now.runs.shape), size)
    first = where(places == places.min(), jax.lax.stop_gradient(now.x), 0)
    return jnp.where(now.runs.any(), first.sum(tuple(range(now.runs.ndim))), 1)


def _rebatched(tree: Any, first: int, count: int, batch: tuple[int, ...]) -> Any:
    """With `batch` in the place of the `count` axes from `first` on."""
    return jax.tree.map(
        lambda a: a.reshape(a.shape[:first] + batch + a.shape[first + count :]), tree
    )


def _with_one_batch_axis(rows: Rows, now: StepInputs) -> tuple[Rows, StepInputs]:
    batch = now.x.shape[1:-1]
    flat = len(batch), (math.prod(batch),)
    return _rebatched(rows, 0, *flat), _rebatched(now, 1, *flat)


def _can_pair(masked_step: MaskedStep, rows: Rows, now: StepInputs, steps: Steps) -> bool:
    """Whether to move rows. Their results must not depend on their place, nor cross devices."""
    if now.runs is None or steps.all_carries or steps.implementation == "xla":
        return False
    if jax.default_backend() != "cpu":
        return False  # Elsewhere fewer rows save little, and a second scan costs double.
    sizes = now.x.shape[0], math.prod(steps.batch_shape)
    if any(jax.export.is_symbolic_dim(size) or size < pairing.FEWEST for size in sizes):
        return False
    has_keys = now.noise is not None and jnp.issubdtype(now.noise.dtype, jax.dtypes.prng_key)
    if has_keys or placement.is_on_mesh((rows, now)):
        return False

    def run_fewer(rows: Rows, now: StepInputs) -> Any:
        rows, now = _with_one_batch_axis(rows, now)
        fewer = pairing.lanes_for(sizes[1])
        rows = jax.tree.map(lambda leaf: leaf[:fewer], rows)
        now = jax.tree.map(lambda leaf: leaf[:, :fewer], now)
        return pairing.run_apart(jax.lax.scan, masked_step, rows, now)

    try:
        return all(record.fused for record in explain(run_fewer, rows, now))
    except (TypeError, ValueError, AssertionError):
        # The step needs the batch as it is, say for a context in its parameters. If it is wrong
        # for that batch too, its error will come again.
        return False
