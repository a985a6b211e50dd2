"""Any cell with its matrices in the order in which the kernels read them.

A matrix [depth, gates · units] is stored as [gates, ⌈units/width⌉, depth | 1, width], padded with
zeros:

    panels[g, p, k, j] = matrix[k, g · units + p · width + j]

The width is that of the vectors of the machine that packed it, and any width can be read anywhere.
Checkpoints hold this layout, so it must not change. ffi/core/panels.h is its other half.
"""

import dataclasses
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from jaxrnn._plain.cell import Arrays, Cell, Weight
from jaxrnn._plain.problem import Problem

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
class PanelCell(Cell):
    """The maths of `original`, on matrices in panels of `width` columns."""

    original: Cell
    width: int

    @classmethod
    def of(cls, cell: Cell, width: int) -> Self:
        return cls(cell.input_size, cell.hidden_size, cell, width, activation=cell.activation)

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
        return self.original.field_sizes

    @property
    def layouts(self) -> dict[str, Panels]:
        return {name: Panels(*sizes, self.width) for name, sizes in self.original.matrices.items()}

    @property
    def weights(self) -> dict[str, Weight]:
        return self.original.weights

    @property
    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        return self.original.weight_shapes | {k: v.shape for k, v in self.layouts.items()}

    def read_weights(self, arrays: Arrays) -> Arrays:
        return arrays | {name: layout.unpack(arrays[name]) for name, layout in self.layouts.items()}

    def forward(self, w: Arrays, a: jax.Array, state: Arrays) -> tuple[Arrays, Arrays]:
        return self.original.forward(w, a, state)

    def backward(self, w: Arrays, record: Arrays, grad: Arrays) -> tuple[Arrays, Arrays]:
        return self.original.backward(w, record, grad)


def without_panels(problem: Problem, operands: Arrays) -> tuple[Problem, Arrays]:
    """The same call on plain matrices, for the passes that take no panels."""
    if not isinstance(cell := problem.cell, PanelCell):
        return problem, operands
    return dataclasses.replace(problem, cell=cell.original), cell.read_weights(operands)
