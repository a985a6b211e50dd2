"""Any cell with a matrix for each gate, as Flax stores them.

In the place of "kernel" [depth, gates · units] stand "kernel/0", "kernel/1" and so on, each
[depth, units], and likewise for "recurrent_kernel". FWD on the CPU reads them where they lie:
joining them would take as long as a dozen steps of one row.
"""

import dataclasses
from typing import Self

import jax.numpy as jnp

from jaxrnn._plain.cell import Arrays, Cell, Role, join
from jaxrnn._plain.rearranged import RearrangedCell


@dataclasses.dataclass(frozen=True)
class PerGateCell(RearrangedCell):
    """The maths of `original`, on a kernel and a recurrent kernel for each gate."""

    @classmethod
    def of(cls, cell: Cell) -> Self:
        return cls(cell.input_size, cell.hidden_size, cell, activation=cell.activation)

    @property
    def _split(self) -> list[str]:
        return self.names(Role.INPUT_MATRIX, Role.RECURRENT_MATRIX)

    def names_of(self, matrix: str) -> list[str]:
        """Those of a matrix's parts, in the order of the gates."""
        return [f"{matrix}/{gate}" for gate in range(self.original.gates)]

    @property
    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        shapes = dict(self.original.weight_shapes)
        for matrix in self._split:
            depth, _ = shapes.pop(matrix)
            shapes |= dict.fromkeys(self.names_of(matrix), (depth, self.hidden_size))
        return shapes

    def read_weights(self, arrays: Arrays) -> Arrays:
        arrays = dict(arrays)
        for matrix in self._split:
            # Under `vmap`, the groups may share some gates and not others.
            arrays[matrix] = join(*jnp.broadcast_arrays(*map(arrays.pop, self.names_of(matrix))))
        return arrays
