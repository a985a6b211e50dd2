"""Cells whose matrices are stored in another arrangement, which only FWD on the CPU reads."""

import dataclasses

from jaxrnn._plain.cell import Arrays, WrappedCell
from jaxrnn._plain.problem import Problem


class RearrangedCell(WrappedCell):
    """`read_weights` gives the matrices of `original`, with any group axes in front."""


def with_plain_matrices(problem: Problem, operands: Arrays) -> tuple[Problem, Arrays]:
    """The same call, for the passes that take no other arrangement."""
    if not isinstance(cell := problem.cell, RearrangedCell):
        return problem, operands
    return dataclasses.replace(problem, cell=cell.original), cell.read_weights(operands)
