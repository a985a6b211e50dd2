"""Any cell with int8 matrices, as the forward pass sees it."""

import dataclasses
from typing import Self

from jaxrnn._int8.data import Code
from jaxrnn._int8.matrix import Int8Matrix, Layout, stored_names
from jaxrnn._plain.cell import Arrays, Cell, WrappedCell

FIXED_CODE = "data_quantization"
"""The operand [data_scale, data_shift]. Without it, each row of data is scaled by itself."""

NO_GRADIENT = (
    "A quantised layer cannot be differentiated: it is for inference. Train the float layer and "
    "quantise it afterwards. To train what comes after a frozen quantised layer, pass its weights "
    "and inputs through jax.lax.stop_gradient."
)


@dataclasses.dataclass(frozen=True, repr=False)
class Int8Cell(WrappedCell):
    """The maths of `original`, on weights that are stored as matrix.py describes."""

    @classmethod
    def of(cls, cell: Cell) -> Self:
        return cls(cell.input_size, cell.hidden_size, cell, activation=cell.activation)

    def __repr__(self) -> str:
        return f"{self.name}({self.input_size}, {self.hidden_size})"

    @property
    def field_sizes(self) -> dict[str, int]:
        return {}

    @property
    def layouts(self) -> dict[str, Layout]:
        """The matrices that are int8."""
        return {name: Layout(*sizes) for name, sizes in self.original.matrices.items()}

    @property
    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        shapes = dict(self.original.weight_shapes)
        for name, layout in self.layouts.items():
            stored = layout.shape, (layout.width,), (layout.width,)
            shapes.update(zip(stored_names(name), stored, strict=True))
        return {**shapes, FIXED_CODE: (2,)}

    def read_weights(self, arrays: Arrays) -> Arrays:
        code = Code(*arrays[FIXED_CODE]) if FIXED_CODE in arrays else None
        matrices: dict = {}
        for name, layout in self.layouts.items():
            values, scales, sums = (arrays[part] for part in stored_names(name))
            matrices[name] = Int8Matrix(layout.unpack(values), scales, sums, code)
        return arrays | matrices

    def backward(self, w: Arrays, record: Arrays, grad: Arrays) -> tuple[Arrays, Arrays]:
        raise TypeError(NO_GRADIENT)
