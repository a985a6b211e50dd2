"""Makes padding cheap in a loop that computes every row at every step: short rows share a lane.

The longer rows, a little over half of them, get a lane each. If each of the others fits into the
padding of one of those, a single scan over the lanes does the whole batch. If not, they get a
second scan. The shapes are the same either way, so `cond` decides.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrnn._layers.masking import MaskedStep, Rows, StepInputs, where

Scan = Callable[..., tuple[Any, Any]]
"""`jaxrnn.scan`, with the call's options."""

FEWEST = 16
"""Rows, and steps. With fewer, moving them costs more than it saves."""


def lanes_for(rows: int) -> int:
    """Half would do for a half-empty batch only if its lengths paired up exactly."""
    return -(-9 * rows // 16)


class _Spans(NamedTuple):
    """For some rows, their numbers and the steps from the first that does anything to the last."""

    row: jax.Array
    start: jax.Array
    length: jax.Array

    def at(self, index: Any) -> "_Spans":
        return _Spans(*(part[index] for part in self))


def _spans(now: StepInputs) -> _Spans:
    busy = now.runs if now.resets is None else now.runs | now.resets
    time = jax.lax.broadcasted_iota(jnp.int32, busy.shape, 0)
    start, end = jnp.where(busy, time, len(busy)).min(0), jnp.where(busy, time + 1, 0).max(0)
    return _Spans(jnp.arange(busy.shape[1], dtype=jnp.int32), start, jnp.maximum(end - start, 0))


def _take(tree: Any, index: jax.Array) -> Any:
    return jax.tree.map(lambda leaf: leaf.at[index].get(mode="promise_in_bounds"), tree)


def _pick(tree: Any, time: jax.Array, row: jax.Array, valid: jax.Array) -> Any:
    """From sequences [T, rows, ...], the elements that three arrays [T, lanes] name, or zeros."""

    def pick(leaf: jax.Array) -> jax.Array:
        flat = leaf.reshape(leaf.shape[0] * leaf.shape[1], *leaf.shape[2:])
        index = jnp.where(valid, time * leaf.shape[1] + row, len(flat))
        return flat.at[index].get(mode="fill", fill_value=0)

    return jax.tree.map(pick, tree)


def run_apart(scan: Scan, masked_step: MaskedStep, rows: Rows, now: StepInputs) -> tuple[Any, Any]:
    """The final state and the outputs, with each row in a lane of its own."""
    return scan(lambda state, now: masked_step(rows._replace(state=state), now), rows.state, now)


def run(scan: Scan, masked_step: MaskedStep, rows: Rows, now: StepInputs) -> tuple[Any, Any]:
    """The final state and the outputs, for one batch axis."""
    steps, count = now.runs.shape
    lanes, time = lanes_for(count), jnp.arange(steps, dtype=jnp.int32)[:, None]
    spans = _spans(now)
    order = jnp.argsort(-spans.length).astype(jnp.int32)
    # The shortest row goes with the longest that gets company. Lanes without get an empty span.
    hosts = spans.at(order[:lanes])
    guests = spans.at(order[np.minimum(2 * lanes - 1 - np.arange(lanes), count - 1)])
    guests = guests._replace(
        length=jnp.where(np.arange(lanes) < 2 * lanes - count, 0, guests.length)
    )
    fit = (hosts.length + guests.length <= steps).all()

    # A host takes the first steps of its lane, and a guest the last.
    into_guest = time - (steps - jnp.where(fit, guests.length, 0))[None]
    is_guest = into_guest >= 0
    shared = _pick(
        now,
        jnp.where(is_guest, guests.start[None] + into_guest, hosts.start[None] + time),
        jnp.where(is_guest, guests.row[None], hosts.row[None]),
        is_guest | (time < hosts.length[None]),
    )
    host, guest = _take(rows, hosts.row), _take(rows, guests.row)

    def step_lane(states: Any, inputs: tuple[jax.Array, StepInputs]) -> tuple[Any, Any]:
        is_guest, now = inputs
        own = where(is_guest, guest._replace(state=states[1]), host._replace(state=states[0]))
        state, outputs = masked_step(own, now)
        return (where(is_guest, states[0], state), where(is_guest, state, states[1])), outputs

    (host_state, guest_state), outputs = scan(
        step_lane, (host.state, guest.state), (is_guest, shared)
    )
    guest_state = jax.tree.map(lambda leaf: leaf[2 * lanes - count :], guest_state)

    # Where each row's results are.
    place = jnp.argsort(order).astype(jnp.int32)
    is_host, lane = place < lanes, jnp.where(place < lanes, place, 2 * lanes - 1 - place)
    offset = time - spans.start[None]
    within = (offset >= 0) & (offset < spans.length[None]) & (is_host | fit)[None]
    outputs = _pick(
        outputs, offset + jnp.where(is_host, 0, steps - spans.length)[None], lane[None], within
    )

    left = guests.row[2 * lanes - count :]

    def run_guests(_: Any, outputs: Any) -> tuple[Any, Any]:
        inputs = jax.tree.map(lambda leaf: leaf[:, left], now)
        state, theirs = run_apart(scan, masked_step, _take(rows, left), inputs)
        return state, jax.tree.map(
            lambda a, b: a.at[:, left].set(b, unique_indices=True), outputs, theirs
        )

    guest_state, outputs = jax.lax.cond(fit, lambda *done: done, run_guests, guest_state, outputs)
    states = jax.tree.map(lambda *parts: jnp.concatenate(parts), host_state, guest_state)
    return _take(states, jnp.where(is_host, lane, lane + count - lanes)), outputs
