"""How a pass becomes a custom call, or plain JAX where there are no kernels."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import mlir

from jaxrnn import _runtime
from jaxrnn._ops import shapes
from jaxrnn._plain.cell import Arrays
from jaxrnn._plain.problem import Problem


def to_plain_jax(plain: Any, ctx: mlir.LoweringRuleContext, *values: Any, **params: Any) -> Any:
    if params["problem"].kernels_only:
        platforms = ", ".join(ctx.platforms or ctx.module_context.platforms)
        raise ValueError(
            f"implementation='ffi' insists on kernels, and there are none for {platforms}. "
            "Pass implementation=None to use plain JAX there."
        )
    return mlir.lower_fun(plain)(ctx, *values, **params)


def call_kernel(
    target: str, problem: Problem, operands: Arrays, results: tuple[str, ...]
) -> Arrays:
    """Calls a handler, which takes exactly one group axis and one batch axis."""
    sizes = shapes.sizes_of(problem, operands)
    flat = shapes.Axes((math.prod(sizes.groups),), sizes.time, (math.prod(sizes.batch),))

    def flatten(name: str, array: jax.Array) -> jax.Array:
        if not problem.is_weight(name):
            return array.reshape(*flat.leading(problem, name), array.shape[-1])
        own = problem.cell.weight_shapes[name]
        if all(size == 1 for size in array.shape[: problem.group_axes]):
            return array.reshape(1, *own)
        return jnp.broadcast_to(array, sizes.groups + own).reshape(flat.groups + own)

    in_place = "tape" in operands and "tape" in results
    call = jax.ffi.ffi_call(
        _runtime.target(target),
        [
            jax.ShapeDtypeStruct(shapes.result_shape(problem, flat, name), problem.dtype_of(name))
            for name in results
        ],
        input_output_aliases={list(operands).index("tape"): results.index("tape")}
        if in_place
        else {},
    )
    cell = problem.cell
    outputs = call(
        *(flatten(name, array) for name, array in operands.items()),
        operands=",".join(operands),
        results=",".join(results),
        cell=cell.name,
        input_size=np.int64(cell.input_size),
        hidden_size=np.int64(cell.hidden_size),
        output_size=np.int64(cell.output_size),
        activation=cell.activation.name,
        negative_slope=np.float64(cell.activation.negative_slope),
        reverse=problem.reverse,
        time_major=problem.time_major,
    )
    return {
        name: array.reshape(shapes.result_shape(problem, sizes, name))
        for name, array in zip(results, outputs, strict=True)
    }
