"""`quantize`: from a float layer to an int8 one."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.typing import ArrayLike, DTypeLike

from jaxrnn._int8.calibration import calibrate
from jaxrnn._int8.cell import Int8Cell
from jaxrnn._int8.data import Code
from jaxrnn._int8.layers import (
    NEEDS_SCALE,
    Quantized,
    QuantizedDense,
    QuantizedRecurrent,
    QuantizedSum,
    QuantizedWithVectors,
    output_type_name,
)
from jaxrnn._int8.matrix import DEEPEST, quantize_matrix, stored_names
from jaxrnn._layers import checks, options
from jaxrnn._layers.builtin import BuiltinLayer
from jaxrnn._layers.composites import Bidirectional, Reversed, Stack
from jaxrnn._layers.custom import Recurrent
from jaxrnn._layers.layer import Layer
from jaxrnn._layers.weighted import WeightedLayer
from jaxrnn._packed.layers import Frozen, Packed
from jaxrnn._plain.cell import Arrays

_FLOAT32 = np.finfo(np.float32)


def quantize(
    layer: Layer,
    *,
    weight_scale: str = "per_channel",
    calibration: Any = None,
    data_scale: ArrayLike | None = None,
    data_shift: ArrayLike = 0.0,
    output_dtype: DTypeLike = jnp.float32,
) -> Any:
    """A layer for inference with int8 weights and integer products. It is called like `layer`.

    By default each row of data gets a scale of its own at each step, so nothing needs calibrating
    and no row affects another. With `data_scale` or `calibration`, every x, h and y in the layer is
    `u8 = saturate(round(data_scale * v + data_shift))`. Then x and h may be given as uint8, and
    zero is `round(data_shift)`. Biases, activations and the LSTM's c stay float32.

    Args:
        layer: Any layer. A composite keeps its structure, with each layer in it quantised.
        weight_scale: `"per_channel"` for a scale for each column, or `"per_tensor"`.
        calibration: Typical inputs, from which `data_scale` and `data_shift` are found: an x, a
            dict of a call's arguments such as `{"x": x, "lengths": lengths}`, or an iterable of
            either.
        data_scale: A positive number.
        data_shift: From 0 to 255. With 0, negative values saturate to zero.
        output_dtype: The type of y: float32 or, with a fixed scale, uint8.

    Example:
        >>> layer = jaxrnn.LSTM.init(jax.random.key(0), input_size=64, hidden_size=128)
        >>> q = jaxrnn.quantize(layer)
        >>> carry, y = q(jnp.ones((8, 20, 64)))
        >>> q.kernel.dtype.name, y.dtype.name
        ('int8', 'float32')
    """
    checks.check_choice("quantize", "weight_scale", weight_scale, ("per_channel", "per_tensor"))
    as_bytes = output_type_name("quantize", output_dtype) == "uint8"
    _check_layer(layer)
    code = _given_code(data_scale, data_shift)
    if calibration is not None:
        if code is not None:
            raise ValueError("quantize: pass either calibration or data_scale, got both.")
        code = calibrate(layer, calibration, covers_output=as_bytes)
    if as_bytes and code is None:
        raise ValueError(f"quantize: output_dtype uint8 {NEEDS_SCALE}")
    return _convert(layer, code, weight_scale == "per_channel", as_bytes)


def _as_number(name: str, value: Any, low: Any, high: Any, expected: str) -> jax.Array:
    number = value if isinstance(value, Tracer) else np.asarray(value)
    is_real = any(jnp.issubdtype(number.dtype, kind) for kind in (jnp.floating, jnp.integer))
    if number.ndim or not is_real:
        raise TypeError(f"quantize: {name} must be a number, got {checks.describe(value)}.")
    if not isinstance(number, Tracer) and not float(low) <= float(number) <= float(high):
        raise ValueError(f"quantize: {name} must be {expected}, got {value}.")
    return jnp.asarray(number, jnp.float32)


def _given_code(data_scale: Any, data_shift: Any) -> Code | None:
    shift = _as_number("data_shift", data_shift, 0, 255, "from 0 to 255")
    if data_scale is not None:
        # Both the scale and 255 over it must be normal float32 numbers.
        limits = 255 * _FLOAT32.tiny, 1 / _FLOAT32.tiny
        return Code(_as_number("data_scale", data_scale, *limits, "positive and finite"), shift)
    if isinstance(data_shift, Tracer) or data_shift != 0:
        raise ValueError(f"quantize: data_shift={data_shift} needs data_scale, got None.")
    return None


def _check_layer(layer: Any) -> None:
    if not isinstance(layer, Layer):
        raise TypeError(
            f"quantize: layer must be a jaxrnn layer, got {type(layer).__name__}. "
            "jaxrnn.convert makes one from another library's, as_layer() from our Flax modules."
        )
    parts = jax.tree.leaves_with_path(
        layer, lambda node: isinstance(node, WeightedLayer | Recurrent | Frozen)
    )
    for path, part in parts:
        where = f"layer{jax.tree_util.keystr(path)}"
        if isinstance(part, Quantized):
            raise TypeError(f"quantize: {where} must be a float layer, but is already quantised.")
        if isinstance(part, Packed | Frozen):
            raise TypeError(f"quantize: {where} is packed. Quantise the layer that it came from.")
        if isinstance(part, Recurrent):
            raise TypeError(f"quantize: {where} is a Recurrent, and int8 layers have fixed steps.")
        if not isinstance(part, WeightedLayer):
            raise TypeError(f"quantize: {where} must be a layer, got {checks.describe(part)}.")
        if isinstance(part, BuiltinLayer):
            _check_options(where, part)
        for name, weight in part._checked_weights().items():
            _check_finite(f"{where}.{name}", weight)
        for name, layout in Int8Cell.of(part._cell).layouts.items():
            if layout.depth > DEEPEST:
                raise ValueError(
                    f"quantize: {where}.{name} must have at most {DEEPEST} rows, so that its sums "
                    f"fit in int32, got {layout.depth}."
                )


def _check_options(where: str, layer: BuiltinLayer) -> None:
    lacking = options.changed_options(layer)
    lacking.pop("recurrent_dropout", None)  # It has no part in inference.
    if lacking:
        raise ValueError(
            f"quantize: {where} has {options.listed(lacking)}, which int8 layers lack."
        )


def _check_finite(name: str, weight: jax.Array) -> None:
    if isinstance(weight, Tracer):
        return
    values = np.asarray(weight, np.float64)
    if (faults := np.argwhere(~(np.abs(values) <= _FLOAT32.max))).size:
        index = tuple(faults[0].tolist())
        raise ValueError(
            f"quantize: {name} must be finite in float32, got {values[index]} at {index}."
        )


def _convert(layer: Any, code: Code | None, per_channel: bool, as_bytes: bool) -> Any:
    """Layers hand float32 to each other, so `as_bytes` goes only to those that make the output."""

    def convert(child: Any, as_bytes: bool) -> Any:
        return _convert(child, code, per_channel, as_bytes)

    # Each layer gets buffers of its own, as a pytree with shared leaves cannot be donated.
    fixed: Arrays = {}
    if code is not None:
        fixed = {"data_scale": code.scale.copy(), "data_shift": code.shift.copy()}
    if isinstance(layer, Reversed):
        return Reversed(convert(layer.layer, as_bytes))
    if isinstance(layer, Stack):
        *lower, top = layer._children
        layers = [*(convert(child, False) for child in lower), convert(top, as_bytes)]
        return dataclasses.replace(layer, layers=layers)
    if isinstance(layer, Bidirectional):
        sums_bytes = as_bytes and layer.merge != "concat"
        forward, backward = (convert(c, as_bytes and not sums_bytes) for c in layer._directions)
        if sums_bytes:
            return QuantizedSum(forward, backward, merge=layer.merge, **fixed)
        return Bidirectional(forward, backward, merge=layer.merge)
    cell = Int8Cell.of(layer._cell)
    stored = _stored_weights(cell, layer._checked_weights(), per_channel) | fixed
    kind: Any = QuantizedRecurrent if cell.state_sizes else QuantizedDense
    if others := stored.keys() - {field.name for field in dataclasses.fields(kind)}:
        kind = functools.partial(QuantizedWithVectors, vectors={k: stored.pop(k) for k in others})
    return kind(cell=cell, output_dtype="uint8" if as_bytes else "float32", **stored)


@functools.partial(jax.jit, static_argnames=("cell", "per_channel"))
def _stored_weights(cell: Int8Cell, weights: Arrays, per_channel: bool) -> Arrays:
    stored = {name: weight.astype(jnp.float32) for name, weight in weights.items()}
    for name, layout in cell.layouts.items():
        parts = quantize_matrix(stored[name], layout, per_channel)
        stored.update(zip(stored_names(name), parts, strict=True))
    return stored
