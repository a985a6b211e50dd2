"""Layers from Flax and Equinox. Their weights stay JAX arrays, so both work under `jax.jit`."""

import sys
from typing import Any

from jaxrnn._layers.cells import GRU, LSTM
from jaxrnn._layers.recurrent import RecurrentLayer
from jaxrnn.convert._messages import require, type_name


def from_flax(cell: Any, params: Any = None) -> RecurrentLayer:
    """The layer that computes what a Flax cell does when it is scanned over time.

    Args:
        cell: An `LSTMCell`, `OptimizedLSTMCell`, `GRUCell` or `SimpleCell`, of Linen or NNX.
        params: The parameters of a Linen cell. An NNX cell holds its own.
    """
    require("flax", "from_flax")
    from jaxrnn._flax.cells import layer_from_cell

    return layer_from_cell(cell, params)


def from_equinox(cell: Any) -> RecurrentLayer:
    """The layer that computes what an Equinox cell does when it is scanned over time.

    Args:
        cell: An `eqx.nn.LSTMCell` or `eqx.nn.GRUCell`.

    Returns:
        An `LSTM` or a `GRU`. An LSTM's carry is `(c, h)`, where Equinox has `(h, c)`.
    """
    equinox = sys.modules.get("equinox")
    if equinox is None or type(cell) not in (equinox.nn.LSTMCell, equinox.nn.GRUCell):
        raise TypeError(
            "from_equinox: cell must be an Equinox LSTMCell or GRUCell, and no subclass, "
            f"got {type_name(cell)}."
        )
    weights = cell.weight_ih.mT, cell.weight_hh.mT, cell.bias
    if type(cell) is equinox.nn.LSTMCell:
        return LSTM(*weights)
    return GRU(*weights, candidate_bias=cell.bias_n)
