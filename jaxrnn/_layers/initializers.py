"""The starting values of weights."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxrnn._layers import checks
from jaxrnn._plain.cell import Cell
from jaxrnn._plain.problem import accumulation_dtype


def orthogonal_per_gate(
    key: jax.Array, shape: tuple[int, ...], gates: int, dtype: DTypeLike
) -> jax.Array:
    """[rows, gates * K], each gate's block orthogonal. QR needs at least float32."""
    block, wide = (shape[0], shape[1] // gates), accumulation_dtype(jnp.dtype(dtype))
    draw = jax.nn.initializers.orthogonal()
    blocks = [draw(gate_key, block, wide) for gate_key in jax.random.split(key, gates)]
    return jnp.concatenate(blocks, axis=1).astype(dtype)


def initial_weights(
    owner: str,
    key: jax.Array,
    cell: Cell,
    dtype: DTypeLike,
    use_bias: bool,
    kernel: bool | None = True,
) -> dict[str, Any]:
    """LeCun normal kernels, an orthogonal recurrent kernel, and zero for all vectors."""
    checks.check_key(owner, key)
    dtype = checks.as_float_type(owner, dtype)
    use_bias = checks.as_flag(owner, "use_bias", use_bias)
    if kernel is not None and kernel is not True:
        raise TypeError(f"{owner}: kernel must be True, or None to leave it out, got {kernel!r}.")
    if kernel is None and cell.input_size != cell.gates * cell.hidden_size:
        raise ValueError(
            f"{owner}: with kernel=None x is already xW, so the input size must be "
            f"{cell.gates * cell.hidden_size} for {cell.hidden_size} units, got {cell.input_size}."
        )
    weights: dict[str, Any] = {}
    keys = dict(
        zip(("kernel", "recurrent_kernel", "projection"), jax.random.split(key, 3), strict=True)
    )
    for name, shape in cell.weight_shapes.items():
        if name == "recurrent_kernel":
            weights[name] = orthogonal_per_gate(keys[name], shape, cell.gates, dtype)
        elif name == "kernel" and kernel is None:
            weights[name] = None
        elif name in keys:
            draw = jax.nn.initializers.lecun_normal()
            weights[name] = draw(keys[name], shape, accumulation_dtype(dtype)).astype(dtype)
        elif use_bias or not name.endswith("bias"):
            weights[name] = jnp.zeros(shape, dtype)
    return weights
