"""The layers that `quantize` returns.

The pass takes and returns float32 data. uint8 x, h and y are converted around it, which loses
nothing: a decoded byte encodes to the same byte.
"""

import dataclasses
import functools
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxrnn._int8.cell import FIXED_CODE, NO_GRADIENT, Int8Cell
from jaxrnn._int8.data import Code
from jaxrnn._int8.matrix import stored_names
from jaxrnn._layers import checks
from jaxrnn._layers.composites import Bidirectional
from jaxrnn._layers.dense import DenseLayer
from jaxrnn._layers.layer import STATIC, pytree
from jaxrnn._layers.recurrent import Carry
from jaxrnn._layers.steps import Steps
from jaxrnn._layers.weighted import CellLayer, WeightedLayer
from jaxrnn._ops.primitives import bind, define
from jaxrnn._plain import passes
from jaxrnn._plain.cell import Arrays

int8_p = define("jaxrnn_int8", "fwd", passes.forward)

NEEDS_SCALE = "needs a fixed scale. Pass data_scale and data_shift, or calibration, to quantize."


@jax.custom_jvp
def _undifferentiated(arrays: Arrays) -> Arrays:
    """Rounding has a zero derivative, which would pass for a gradient that had vanished."""
    return arrays


@_undifferentiated.defjvp
def _refuse_gradient(primals: Any, tangents: Any) -> NoReturn:
    raise TypeError(NO_GRADIENT)


def output_type_name(owner: str, output_dtype: Any) -> str:
    """The argument `output_dtype`, checked, as `"float32"` or `"uint8"`."""
    try:
        name = "None" if output_dtype is None else jnp.dtype(output_dtype).name
    except TypeError:
        name = repr(output_dtype)
    if name not in ("float32", "uint8"):
        raise ValueError(f"{owner}: output_dtype must be float32 or uint8, got {name}.")
    return name


def _checked_code(owner: str, data_scale: Any, data_shift: Any) -> Code:
    parts = []
    for name, value in [("data_scale", data_scale), ("data_shift", data_shift)]:
        part = checks.as_array(owner, name, value)
        if part.ndim:
            raise ValueError(f"{owner}: {name} must be a scalar, got shape {part.shape}.")
        parts.append(part.astype(jnp.float32))
    return Code(*parts)


@pytree
class Quantized(WeightedLayer):
    """One cell with int8 matrices, each stored as the three arrays that matrix.py describes.

    Attributes:
        data_scale, data_shift: The fixed code of x, h and y; None if each row gets its own.
        output_dtype: The name of y's type.
    """

    _: dataclasses.KW_ONLY
    cell: Int8Cell = dataclasses.field(metadata=STATIC)
    kernel: jax.Array
    kernel_scales: jax.Array
    kernel_sums: jax.Array
    recurrent_kernel: jax.Array | None = None
    recurrent_kernel_scales: jax.Array | None = None
    recurrent_kernel_sums: jax.Array | None = None
    projection: jax.Array | None = None
    projection_scales: jax.Array | None = None
    projection_sums: jax.Array | None = None
    bias: jax.Array | None = None
    candidate_bias: jax.Array | None = None
    peephole: jax.Array | None = None
    data_scale: jax.Array | None = None
    data_shift: jax.Array | None = None
    output_dtype: str = dataclasses.field(default="float32", metadata=STATIC)

    def __post_init__(self) -> None:
        object.__setattr__(self, "output_dtype", output_type_name(self._name, self.output_dtype))

    @property
    def _cell(self) -> Int8Cell:
        return self.cell

    def _stored(self, name: str) -> Any:
        return getattr(self, name)

    def _matrix_shape(self, name: str) -> tuple[int, int]:
        layout = self.cell.layouts[name]
        return layout.depth, layout.width

    def _code(self, needed_by: str = "data") -> Code:
        if self.data_scale is None:
            raise TypeError(f"{self._name}: uint8 {needed_by} {NEEDS_SCALE}")
        return _checked_code(self._name, self.data_scale, self.data_shift)

    def _converted(self, name: str, array: jax.Array, dtype: DTypeLike) -> jax.Array:
        """Data in another type, where either of the two may be uint8."""
        if array.dtype == np.dtype(dtype):
            return array
        if array.dtype == jnp.uint8:
            return self._code(name).decode(array).astype(dtype)
        return (
            self._code(name).encode(array) if np.dtype(dtype) == jnp.uint8 else array.astype(dtype)
        )

    def _checked_weights(self) -> Arrays:
        integer_types: dict[str, str] = {}
        for values, _, sums in map(stored_names, self.cell.layouts):
            integer_types |= {values: "int8", sums: "int32"}
        weights = {}
        for name, shape in self.cell.weight_shapes.items():
            if name == FIXED_CODE or (self._is_optional(name) and self._stored(name) is None):
                continue
            weight = checks.as_array(self._name, name, self._stored(name))
            dtype = integer_types.get(name, "float32")
            if name not in integer_types and weight.dtype in checks.FLOAT_TYPES:
                weight = weight.astype(dtype)
            if (weight.shape, weight.dtype) != (shape, dtype):
                expected = checks.describe(jax.ShapeDtypeStruct(shape, dtype))
                raise ValueError(
                    f"{self._name}: {name} must be {expected}, as quantize made it, got "
                    f"{checks.describe(weight)}. Call a stack of layers under jax.vmap."
                )
            weights[name] = weight
        if self.data_scale is not None:
            weights[FIXED_CODE] = jnp.stack(self._code())
        return weights

    def _check_input_type(self, x: jax.Array) -> None:
        if x.dtype != jnp.uint8:
            super()._check_input_type(x)

    def _run_cell(self, x: jax.Array, weights: Arrays, state: Arrays, steps: Steps) -> Arrays:
        problem = steps.problem(self.cell, np.dtype("float32"))
        data = {k: self._converted(k, v, jnp.float32) for k, v in {"x": x, **state}.items()}
        fused = functools.partial(bind, int8_p)
        outputs = steps.run(fused, problem, _undifferentiated(data | weights))
        wanted = {"y": np.dtype(self.output_dtype), **{k: v.dtype for k, v in state.items()}}
        return {k: self._converted(k, v, wanted.get(k, v.dtype)) for k, v in outputs.items()}


@pytree
class QuantizedDense(Quantized, DenseLayer):
    """A `Dense` with an int8 kernel."""


@pytree
class QuantizedRecurrent(Quantized, CellLayer):
    """An `LSTM`, `GRU` or `SimpleRNN` with int8 matrices."""

    def output(self, carry: Carry) -> jax.Array:
        """The last h, in the type of y."""
        return self._converted("h", super().output(carry), self.output_dtype)

    def _run_state(
        self, x: jax.Array, weights: Arrays, state: Arrays, steps: Steps, key: jax.Array | None
    ) -> Arrays:
        if lacking := sorted(steps.changed_arguments().keys() & {"all_carries", "reset_to"}):
            raise ValueError(
                f"{self._name}: an int8 layer has no {' or '.join(lacking)}. Use the float layer."
            )
        return self._run_cell(x, weights, state, steps)

    def _checked_state(self, name: str, part: Any, role: str) -> jax.Array:
        if name == "h" and getattr(part, "dtype", None) == jnp.uint8:
            return jnp.asarray(part)
        return super()._checked_state(name, part, role)

    def _zero_carry(self, batch_shape: tuple[int, ...], dtype: DTypeLike | None) -> Carry:
        if dtype not in (jnp.uint8, np.uint8, "uint8"):
            return super()._zero_carry(batch_shape, jnp.float32 if dtype is None else dtype)
        state = self._state_from(super()._zero_carry(batch_shape, jnp.float32))
        return self._carry_from(state | {"h": self._converted("h", state["h"], jnp.uint8)})


@pytree
class QuantizedWithVectors(QuantizedRecurrent):
    """For a cell with weights that `Quantized` has no field for.

    A further field there, even one that is None, would change the tree that checkpoints hold.
    """

    _: dataclasses.KW_ONLY
    vectors: Arrays

    def _stored(self, name: str) -> Any:
        return self.vectors.get(name, getattr(self, name, None))


@pytree
class QuantizedSum(Bidirectional):
    """A `Bidirectional` that adds or multiplies, with uint8 output: it encodes the result."""

    _: dataclasses.KW_ONLY
    data_scale: jax.Array
    data_shift: jax.Array

    def _merged(self, forward: jax.Array, backward: jax.Array) -> jax.Array:
        code = _checked_code(self._name, self.data_scale, self.data_shift)
        return code.encode(super()._merged(forward, backward))
