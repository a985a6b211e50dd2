"""Flax's own scan, for cells that cannot be fused, with padding treated as the kernels treat it.

Left alone, Flax's scan computes on the padding, gives an empty row the carry after all steps, and
picks final carries along one batch axis only.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxrnn._layers.recurrent import Carry


def run_scan(
    flax_call: Callable[..., Any],
    x: jax.Array,
    carry: Carry,
    lengths: jax.Array | None,
    *,
    return_carry: bool,
    time_major: bool,
    **order: bool,
) -> tuple[Carry, Any]:
    """Returns the final carry, or None without `return_carry`, and the outputs."""

    def call(x: jax.Array, carry: Carry, lengths: jax.Array | None) -> tuple[Carry, Any]:
        result = flax_call(
            x,
            initial_carry=carry,
            seq_lengths=lengths,
            return_carry=return_carry,
            time_major=time_major,
            **order,
        )
        return result if return_carry else (None, result)

    if lengths is None:
        return call(x, carry, None)
    batch, first = lengths.shape, int(time_major)
    time_axis = 0 if time_major else len(batch)
    steps = jax.lax.broadcasted_iota(jnp.int32, x.shape[: len(batch) + 1], time_axis)
    valid = steps < jnp.expand_dims(lengths, time_axis)

    def zero_padding(leaf: jax.Array) -> jax.Array:
        has_rows = leaf.shape[: valid.ndim] == valid.shape  # A step's loss, say, has none.
        return _where(valid, leaf, jnp.zeros_like(leaf)) if has_rows else leaf

    x = jax.tree.map(zero_padding, x)
    if return_carry:
        rows = (math.prod(batch),)
        final, y = call(
            _reshape(x, first, batch, rows), _reshape(carry, 0, batch, rows), lengths.reshape(rows)
        )
        final, y = _reshape(final, 0, rows, batch), _reshape(y, first, rows, batch)
        final = jax.tree.map(lambda new, old: _where(lengths > 0, new, old), final, carry)
    else:
        final, y = call(x, carry, lengths)
    return final, jax.tree.map(zero_padding, y)


def _where(flags: jax.Array, chosen: jax.Array, other: jax.Array) -> jax.Array:
    """`jnp.where`, with `flags` for the leading axes."""
    return jnp.where(jnp.expand_dims(flags, range(flags.ndim, chosen.ndim)), chosen, other)


def _reshape(tree: Any, first: int, old: tuple[int, ...], new: tuple[int, ...]) -> Any:
    """In each leaf, replaces the axes `old`, which start at axis `first`, by `new`."""
    if old == new:
        return tree
    return jax.tree.map(
        lambda leaf: leaf.reshape(*leaf.shape[:first], *new, *leaf.shape[first + len(old) :]), tree
    )
