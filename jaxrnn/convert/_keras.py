"""Layers from Keras 3, whose layout is ours but for the GRU's gate order."""

import sys
from typing import Any

import numpy as np

from jaxrnn._layers.cells import GRU, LSTM, SimpleRNN
from jaxrnn._layers.composites import Bidirectional, Reversed
from jaxrnn._layers.recurrent import RecurrentLayer
from jaxrnn._layers.weighted import CellLayer
from jaxrnn.convert._messages import type_name
from jaxrnn.convert._weights import as_weight, make_layer, reorder_gates


def from_keras(layer: Any) -> RecurrentLayer:
    """The layer that computes what a Keras 3 recurrent layer does at inference.

    Args:
        layer: A built `LSTM`, `GRU`, `SimpleRNN` or `Bidirectional`, on any Keras backend.

    Returns:
        A layer, inside `Reversed` for `go_backwards`. Its y stays aligned with x, where Keras
        returns it flipped. An LSTM's carry is `(c, h)`, where Keras has `[h, c]`.
    """
    # Importing Keras would pick a backend, and whoever holds a layer has done it already.
    keras = sys.modules.get("keras")
    converted: RecurrentLayer
    if keras is not None and type(layer) is keras.layers.Bidirectional:
        if layer.merge_mode not in ("concat", "sum"):
            raise ValueError(
                f"from_keras: merge_mode must be 'concat' or 'sum', got {layer.merge_mode!r}."
            )
        halves = (_cell_layer(keras, half) for half in (layer.forward_layer, layer.backward_layer))
        converted = Bidirectional(*halves, merge=layer.merge_mode)
        backwards = layer.forward_layer.go_backwards
    else:
        converted = _cell_layer(keras, layer)
        backwards = layer.go_backwards
    return Reversed(converted) if backwards else converted


def _cell_layer(keras: Any, layer: Any) -> CellLayer:
    # A subclass may compute anything, so the class must be the very one.
    kind = {cls.__name__: cls for cls in (LSTM, GRU, SimpleRNN)}.get(type(layer).__name__)
    if keras is None or kind is None or type(layer) is not getattr(keras.layers, kind.__name__):
        hint = " Pass its recurrent layers one at a time." if hasattr(layer, "layers") else ""
        raise TypeError(
            "from_keras: layer must be a Keras 3 LSTM, GRU, SimpleRNN or a Bidirectional of them, "
            f"and no subclass, got {type_name(layer)}.{hint}"
        )
    cell = layer.cell
    if not cell.built:
        raise ValueError(f"from_keras: {layer.name!r} has no weights yet. Build or call it first.")
    weights = [as_weight("from_keras", layer.name, array) for array in cell.get_weights()]

    if kind is SimpleRNN:
        options = _activation_options(keras, layer)
    else:
        for argument, expected in (("activation", "tanh"), ("recurrent_activation", "sigmoid")):
            if getattr(cell, argument) is not getattr(keras.activations, expected):
                raise _unknown_activation(layer, argument, expected)
        options = {"reset_after": bool(cell.reset_after)} if kind is GRU else {}
    if kind is GRU:
        weights = [reorder_gates(array, "zrn", "rzn") for array in weights]

    biases: Any = None
    if cell.use_bias:
        bias = weights[2]
        biases = bias if bias.ndim == 2 else (bias, np.zeros_like(bias))
    return make_layer(kind, weights[0], weights[1], biases, **options)


def _activation_options(keras: Any, layer: Any) -> dict[str, Any]:
    function, known = layer.cell.activation, keras.activations
    if type(function) is keras.layers.LeakyReLU:
        return {"activation": "relu", "negative_slope": float(function.negative_slope)}
    options: dict[Any, dict[str, Any]] = {
        known.tanh: {"activation": "tanh"},
        known.sigmoid: {"activation": "sigmoid"},
        known.relu: {"activation": "relu"},
        known.leaky_relu: {"activation": "relu", "negative_slope": 0.2},
        known.linear: {"activation": "identity"},
    }
    if function not in options:
        raise _unknown_activation(layer, "activation", "tanh, sigmoid, relu, leaky_relu or linear")
    return options[function]


def _unknown_activation(layer: Any, argument: str, expected: str) -> ValueError:
    function = getattr(layer.cell, argument)
    return ValueError(
        f"from_keras: the {argument} of {layer.name!r} must be Keras's {expected}, "
        f"got {getattr(function, '__name__', type_name(function))}."
    )
