"""`checkpoint_every`: a scan over chunks of steps, each of which a gradient computes again."""

import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

Scan = Callable[[Any, Any, Any], tuple[Any, Any]]
"""Takes the carry, the xs and the length."""


def scan_in_chunks(
    plain: Scan, fused: Scan, carry: Any, xs: Any, length: Any, reverse: bool, size: int
) -> tuple[Any, Any]:
    if isinstance(size, bool) or not hasattr(size, "__index__") or operator.index(size) < 1:
        raise ValueError(f"checkpoint_every must be a positive integer, got {size!r}.")
    # This raises what `lax.scan` would, and gives the types that it would give a Python number.
    final, _ = jax.eval_shape(lambda: plain(carry, xs, length))
    steps = jax.tree.leaves(xs)[0].shape[0] if length is None else length
    if steps <= size:
        return jax.checkpoint(lambda carry, xs: fused(carry, xs, steps))(carry, xs)
    carry = jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), carry, final)

    # The steps that are left over run last, so nothing is gained by computing them again.
    chunks, left = divmod(steps, size)
    whole, rest = (
        (slice(left, None), slice(left))
        if reverse
        else (slice(steps - left), slice(steps - left, None))
    )
    stacked = jax.tree.map(lambda x: x[whole].reshape(chunks, size, *x.shape[1:]), xs)
    chunk = jax.checkpoint(lambda carry, xs: fused(carry, xs, size), prevent_cse=False)
    carry, ys = jax.lax.scan(chunk, carry, stacked, chunks, reverse)
    ys = jax.tree.map(lambda y: y.reshape(chunks * size, *y.shape[2:]), ys)
    if not left:
        return carry, ys
    carry, last = fused(carry, jax.tree.map(lambda x: x[rest], xs), left)
    return carry, jax.tree.map(
        lambda *parts: jnp.concatenate(parts[:: -1 if reverse else 1]), ys, last
    )
