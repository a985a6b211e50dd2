"""Any cell with int8 matrices, as the forward pass sees it."""

import dataclasses
from typing import Self

import jax

from jaxrnn._int8.data import Code
from jaxrnn._int8.matrix import Int8Matrix, Layout, stored_names
from jaxrnn._plain.cell import Arrays, Cell, Weight

FIXED_CODE = "data_quantization"
"""The operand [data_scale, data_shift]. Without it, each row of data is scaled by itself."""

NO_GRADIENT = (
    "A quantised layer cannot be differentiated: it is for inference. Train the float layer and "
    "quantise it afterwards. To train what comes after a frozen quantised layer, pass its weights "
    "and inputs through jax.lax.stop_gradient."
)


@dataclasses.dataclass(frozen=True, repr=False)
class Int8Cell(Cell):
    """The maths of `original`, on weights that are stored as matrix.py describes."""

    original: Cell

    @classmethod
    def of(cls, cell: Cell) -> Self:
        return cls(cell.input_size, cell.hidden_size, cell, activation=cell.activation)

    def __repr__(self) -> str:
        return f"{self.name}({self.input_size}, {self.hidden_size})"

    @property
    def name(self) -> str:
        return self.original.name

    @property
    def output_size(self) -> int:
        return self.original.output_size

    @property
    def state_sizes(self) -> dict[str, int]:
        return self.original.state_sizes

    @property
    def field_sizes(self) -> dict[str, int]:
        return {}

    @property
    def weights(self) -> dict[str, Weight]:
        return self.original.weights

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

    def forward(self, w: Arrays, a: jax.Array, state: Arrays) -> tuple[Arrays, Arrays]:
        return self.original.forward(w, a, state)

    def backward(self, w: Arrays, record: Arrays, grad: Arrays) -> tuple[Arrays, Arrays]:
        raise TypeError(NO_GRADIENT)
