"""The batching rule of every pass: a mapped axis becomes a batch axis or a group axis."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive

from jaxrnn._plain.problem import Problem


def _place(array: jax.Array, mapped: int | None, axis: int, size: int) -> jax.Array:
    """Moves the mapped axis to `axis`; an array without one is repeated `size` times there."""
    if mapped is not None:
        return jnp.moveaxis(array, mapped, axis)
    shape = (*array.shape[:axis], size, *array.shape[axis:])
    return jnp.broadcast_to(jnp.expand_dims(array, axis), shape)


def rule(
    primitive: Primitive,
    sums_rows: bool,
    arrays: Sequence[jax.Array],
    mapped_axes: Sequence[int | None],
    *,
    problem: Problem,
    operands: tuple[str, ...],
    results: tuple[str, ...],
) -> tuple[Sequence[jax.Array], list[int]]:
    """Keeps the pass one call, and never repeats a weight.

    More rows are the cheapest, since they share the packed weights. Groups are needed when a weight
    is mapped, or when the pass sums over its rows and each example is to get its own sum.
    """
    named = list(zip(operands, arrays, mapped_axes, strict=True))
    size = next(array.shape[axis] for _, array, axis in named if axis is not None)
    grouped = sums_rows or any(problem.is_weight(n) and axis is not None for n, _, axis in named)

    def new_axis(name: str) -> int:
        return 0 if grouped else problem.group_axes + problem.is_time_first(name)

    def place(name: str, array: jax.Array, axis: int | None) -> jax.Array:
        if problem.is_weight(name):
            return _place(array, axis, 0, 1) if grouped else array
        return _place(array, axis, new_axis(name), size)

    outputs = primitive.bind(
        *(place(*operand) for operand in named),
        problem=dataclasses.replace(problem, group_axes=problem.group_axes + grouped),
        operands=operands,
        results=results,
    )
    return outputs, [new_axis(name) for name in results]
