"""The layers that `pack` returns."""

import dataclasses
from typing import Any, NoReturn

import jax
from jax.typing import DTypeLike

from jaxrnn._layers import checks
from jaxrnn._layers.dense import DenseLayer
from jaxrnn._layers.layer import STATIC, pytree, shape_of
from jaxrnn._layers.recurrent import Carry, RecurrentLayer
from jaxrnn._layers.steps import Steps
from jaxrnn._layers.weighted import CellLayer, WeightedLayer
from jaxrnn._plain.cell import Arrays, Cell, Role
from jaxrnn._plain.panels import WIDEST, PanelCell

LAYOUT_VERSION = 1
"""That of _plain/panels.py."""


@jax.custom_jvp
def _undifferentiated(weights: Any) -> Any:
    return weights


@_undifferentiated.defjvp
def _refuse_gradient(primals: Any, tangents: Any) -> NoReturn:
    raise TypeError(
        "The weights of a packed layer cannot be differentiated: it is for inference. Train the "
        "layer and pack it afterwards. To train other parts of a model around it, pass it through "
        "jax.lax.stop_gradient."
    )


@pytree
class Packed(WeightedLayer):
    """One cell with its matrices in panels.

    Attributes:
        layer: The layer that was packed, with other arrays for its matrices.
        cell: Its cell, whose sizes the panels no longer show.
        version: The version of their layout, or None if the matrices are as they were.
    """

    layer: Any
    _: dataclasses.KW_ONLY
    cell: Cell = dataclasses.field(metadata=STATIC)
    version: int | None = dataclasses.field(metadata=STATIC)

    def __repr__(self) -> str:
        return f"pack({self.layer!r})"

    @property
    def _name(self) -> str:
        return f"Packed {type(self.layer).__name__}"

    @property
    def _cell(self) -> Cell:
        if self.version is None:
            return self.cell
        if self.version != LAYOUT_VERSION:
            raise ValueError(
                f"{self._name}: its layout has version {self.version}, and this jaxrnn reads only "
                f"version {LAYOUT_VERSION}. Upgrade jaxrnn, or pack the original layer again."
            )
        # From the array, which may have been loaded into a layer that another machine packed.
        shape = () if self.layer.kernel is None else shape_of(self.layer.kernel)
        if len(shape) < 4 or not 1 <= shape[-1] <= WIDEST:
            raise ValueError(
                f"{self._name}: kernel must be in panels, as pack made it, got shape {shape}. "
                "Put new weights into the original layer, and pack it again."
            )
        return PanelCell.of(self.cell, shape[-1])

    def _matrix_shape(self, name: str) -> tuple[int, int]:
        rows, columns = self.cell.weight_shapes[name]
        return rows, columns

    def _checked_weights(self) -> Arrays:
        weights = {}
        for name, shape in self._cell.weight_shapes.items():
            given = getattr(self.layer, name)
            if given is None and name in self.cell.names(Role.BIAS):
                continue
            weights[name] = checks.as_float_array(self._name, name, given)
            if weights[name].shape != shape:
                raise ValueError(
                    f"{self._name}: {name} must have shape {shape}, as pack made it, got "
                    f"{weights[name].shape}. Call a stack of layers under jax.vmap."
                )
        return _undifferentiated(weights)

    def _run_cell(self, x: jax.Array, weights: Arrays, state: Arrays, steps: Steps) -> Arrays:
        # The kernels take no panels of a half type, which a cast after packing would make.
        if weights["kernel"].dtype.itemsize < 4:
            return self._unpacked(weights)._run_cell(x, self._matrices(weights), state, steps)
        return super()._run_cell(x, weights, state, steps)

    def _matrices(self, weights: Arrays) -> Arrays:
        return self._cell.read_weights(weights)

    def _unpacked(self, weights: Arrays) -> Any:
        return dataclasses.replace(self.layer, **self._matrices(weights))


@pytree
class PackedDense(Packed, DenseLayer):
    """A packed `Dense`."""


@pytree
class PackedRecurrent(Packed, CellLayer):
    """A packed `LSTM`, `GRU` or `SimpleRNN` that has precompiled stages."""

    def _run_state(
        self, x: jax.Array, weights: Arrays, state: Arrays, steps: Steps, key: jax.Array | None
    ) -> Arrays:
        if steps.changed_arguments() or (key is not None and self.layer.recurrent_dropout):
            return self._unpacked(weights)._run_state(x, self._matrices(weights), state, steps, key)
        self._given_state(steps.reset_to, steps, "reset_to")
        return self._run_cell(x, weights, state, steps)


@pytree
class Frozen(RecurrentLayer):
    """A layer that `jaxrnn.scan` runs, and whose weights it packs itself."""

    layer: RecurrentLayer

    def __repr__(self) -> str:
        return f"pack({self.layer!r})"

    @property
    def _name(self) -> str:
        return f"Packed {type(self.layer).__name__}"

    @property
    def input_size(self) -> int | None:
        return self.layer.input_size

    @property
    def output_size(self) -> int | None:
        return self.layer.output_size

    def output(self, carry: Carry) -> jax.Array:
        return self.layer.output(carry)

    def _zero_carry(self, batch_shape: tuple[int, ...], dtype: DTypeLike | None) -> Carry:
        return self.layer._zero_carry(batch_shape, dtype)

    def _apply(
        self, x: jax.Array, carry: Carry, steps: Steps, key: jax.Array | None
    ) -> tuple[Carry, Any]:
        return _undifferentiated(self.layer)._apply(x, carry, steps, key)
