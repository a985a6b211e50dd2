"""The layer that the drop-in runs for a cell with a dense product for each gate."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Self

import jax

from jaxrnn._layers.cells import GRU, LSTM
from jaxrnn._layers.layer import STATIC, pytree
from jaxrnn._layers.steps import Steps
from jaxrnn._layers.weighted import CellLayer
from jaxrnn._plain.cell import Arrays, Cell
from jaxrnn._plain.gates import PerGateCell
from jaxrnn._plain.gru import GruCell
from jaxrnn._plain.lstm import LstmCell

_CELLS: dict[type, Callable[[int, int], Cell]] = {LSTM: LstmCell, GRU: GruCell}


@pytree
class PerGate(CellLayer):
    """An `LSTM` or `GRU` whose matrices are not joined. It takes only the arguments of `RNN`.

    Attributes:
        weights: By the names that `cell` gives them. `check_products` has checked them.
        kind: The name of the layer that it stands for, which messages use.
    """

    weights: Arrays
    _: dataclasses.KW_ONLY
    cell: PerGateCell = dataclasses.field(metadata=STATIC)
    kind: str = dataclasses.field(metadata=STATIC)

    @classmethod
    def of(
        cls,
        kind: type[CellLayer],
        kernels: Sequence[jax.Array],
        recurrent_kernels: Sequence[jax.Array],
        biases: Arrays,
    ) -> Self:
        """Stands for an `LSTM` or a `GRU`, given the matrices in the order of its gates."""
        cell = PerGateCell.of(_CELLS[kind](*kernels[0].shape))
        names = cell.names_of("kernel") + cell.names_of("recurrent_kernel")
        matrices = dict(zip(names, [*kernels, *recurrent_kernels], strict=True))
        return cls(matrices | biases, cell=cell, kind=kind.__name__)

    @property
    def _name(self) -> str:
        return self.kind

    @property
    def _cell(self) -> PerGateCell:
        return self.cell

    def _matrix_shape(self, name: str) -> tuple[int, int]:
        rows, columns = self.cell.original.weight_shapes[name]
        return rows, columns

    def _checked_weights(self) -> Arrays:
        return self.weights

    def _run_state(
        self, x: jax.Array, weights: Arrays, state: Arrays, steps: Steps, key: jax.Array | None
    ) -> Arrays:
        return self._run_cell(x, weights, state, steps)
