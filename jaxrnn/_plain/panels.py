"""Any cell with its matrices in the order in which the kernels read them.

A matrix [depth, gates · units] is stored as [gates, ⌈units/width⌉, depth | 1, width], padded with
zeros:

    panels[g, p, k, j] = matrix[k, g · units + p · width + j]

The width is that of the vectors of the machine that packed it, and any width can be read anywhere.
Checkpoints hold this layout, so it must not change. ffi/base/panels.h is its other half.
"""

import dataclasses
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from jaxrnn._plain.cell import Arrays, Cell
from jaxrnn._plain.rearranged import RearrangedCell

WIDEST = 64


class Panels(NamedTuple):
    """The sizes of one matrix."""

    depth: int
    gates: int
    units: int
    width: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.gates, -(-self.units // self.width), self.depth | 1, self.width

    def pack(self, matrix: jax.Array) -> jax.Array:
        gates, count, rows, width = self.shape
        padding = (0, rows - self.depth), (0, 0), (0, count * width - self.units)
        padded = jnp.pad(matrix.reshape(self.depth, gates, self.units), padding)
        return padded.reshape(rows, gates, count, width).transpose(1, 2, 0, 3)

    def unpack(self, panels: jax.Array) -> jax.Array:
        """Any group axes stay in front."""
        groups, (gates, count, rows, width) = panels.shape[:-4], self.shape
        padded = jnp.moveaxis(panels, -2, -4).reshape(*groups, rows, gates, count * width)
        matrix = padded[..., : self.depth, :, : self.units]
        return matrix.reshape(*groups, self.depth, gates * self.units)


@dataclasses.dataclass(frozen=True)
class PanelCell(RearrangedCell):
    """The maths of `original`, on matrices in panels of `width` columns."""

    width: int

    @classmethod
    def of(cls, cell: Cell, width: int) -> Self:
        return cls(cell.input_size, cell.hidden_size, cell, width, activation=cell.activation)

    @property
    def layouts(self) -> dict[str, Panels]:
        return {name: Panels(*sizes, self.width) for name, sizes in self.original.matrices.items()}

    @property
    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        return self.original.weight_shapes | {k: v.shape for k, v in self.layouts.items()}

    def read_weights(self, arrays: Arrays) -> Arrays:
        return arrays | {name: layout.unpack(arrays[name]) for name, layout in self.layouts.items()}
