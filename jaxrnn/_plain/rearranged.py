"""Cells whose matrices are stored in another arrangement, which only FWD on the CPU reads."""

import dataclasses

import jax

from jaxrnn._plain.cell import Arrays, Cell, Weight
from jaxrnn._plain.problem import Problem


@dataclasses.dataclass(frozen=True)
class RearrangedCell(Cell):
    """The maths of `original`. `read_weights` gives its matrices, with any group axes in front."""

    original: Cell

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
    def weights(self) -> dict[str, Weight]:
        return self.original.weights

    def forward(self, w: Arrays, a: jax.Array, state: Arrays) -> tuple[Arrays, Arrays]:
        return self.original.forward(w, a, state)

    def backward(self, w: Arrays, record: Arrays, grad: Arrays) -> tuple[Arrays, Arrays]:
        return self.original.backward(w, record, grad)


def with_plain_matrices(problem: Problem, operands: Arrays) -> tuple[Problem, Arrays]:
    """The same call, for the passes that take no other arrangement."""
    if not isinstance(cell := problem.cell, RearrangedCell):
        return problem, operands
    return dataclasses.replace(problem, cell=cell.original), cell.read_weights(operands)
