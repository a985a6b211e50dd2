"""One step of a batch, around any step function: which rows take it, and which start anew."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrnn._layers.steps import Steps

Step = Callable[[Any, jax.Array, Any, Any], tuple[Any, Any]]
"""From the state, x, the rows' constants and the step's noise to the new state and y."""


class Rows(NamedTuple):
    """What each row has. In every leaf the batch axes come first."""

    state: Any
    restart: Any
    """The state that a reset goes to."""
    constants: Any = None


class StepInputs(NamedTuple):
    """What one step reads, or with a time axis in front, what all do."""

    x: jax.Array
    runs: Any
    resets: Any
    noise: Any


MaskedStep = Callable[[Rows, StepInputs], tuple[Any, Any]]
"""Returns the new state, and the pair of that and y, each None unless the call wants it."""


def where(flags: jax.Array, chosen: Any, otherwise: Any) -> Any:
    """Selects between two trees by a flag for each row. Unlike a product, it stops a NaN."""

    def select(a: jax.Array, b: Any) -> jax.Array:
        spread = flags.reshape(flags.shape + (1,) * (a.ndim - flags.ndim))
        return jnp.where(spread, a, jnp.asarray(b, a.dtype)[(None,) * (a.ndim - jnp.ndim(b))])

    return jax.tree.map(select, chosen, otherwise)


def masked(step: Step, steps: Steps, idle_state: Any, idle_x: Any) -> MaskedStep:
    """A row that skips a step computes it all the same, on `idle_state` and `idle_x`.

    The result is dropped, but the weights' gradients get zero times its derivative. So those two
    must be values at which the derivative is finite.
    """

    def masked_step(rows: Rows, now: StepInputs) -> tuple[Any, Any]:
        state = rows.state
        if now.resets is not None and not steps.reverse:
            state = where(now.resets, rows.restart, state)
        if now.runs is None:
            state, y = step(state, now.x, rows.constants, now.noise)
        else:
            safe_state, safe_x = where(now.runs, (state, now.x), (idle_state, idle_x))
            new, y = step(safe_state, safe_x, rows.constants, now.noise)
            state, y = where(now.runs, (new, y), (state, jax.tree.map(lambda _: 0, y)))
        outputs = state if steps.all_carries else None, y if steps.return_sequences else None
        if now.resets is not None and steps.reverse:
            state = where(now.resets, rows.restart, state)
        return state, outputs

    return masked_step
