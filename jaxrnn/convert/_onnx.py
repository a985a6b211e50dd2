"""Layers from the LSTM, GRU and RNN nodes of an ONNX model."""

import warnings
from typing import Any

import numpy as np

from jaxrnn._layers import checks
from jaxrnn._layers.cells import GRU, LSTM, SimpleRNN
from jaxrnn._layers.composites import Bidirectional, Reversed
from jaxrnn._layers.recurrent import RecurrentLayer
from jaxrnn._layers.weighted import CellLayer
from jaxrnn.convert._messages import listing
from jaxrnn.convert._onnx_graph import STANDARD_DOMAINS, NotConstantError, Scope, nodes_of
from jaxrnn.convert._weights import GATE_COUNTS, as_weight, check_shape, make_layer, reorder_gates

_KINDS: dict[str, type[CellLayer]] = {"LSTM": LSTM, "GRU": GRU, "RNN": SimpleRNN}
_GATE_ORDERS = {"LSTM": ("iofg", "ifgo"), "GRU": ("zrn", "rzn"), "RNN": ("h", "h")}
_DEFAULT_ACTIVATIONS = {
    "LSTM": ["Sigmoid", "Tanh", "Tanh"],
    "GRU": ["Sigmoid", "Tanh"],
    "RNN": ["Tanh"],
}
_INPUTS = ("X", "W", "R", "B", "sequence_lens", "initial_h", "initial_c", "P")


def from_onnx(model: Any) -> dict[str, RecurrentLayer]:
    """The layers that compute what the LSTM, GRU and RNN nodes of an ONNX model do.

    A node's `sequence_lens`, `initial_h`, `initial_c` and `layout` are arguments of the call here:
    `lengths`, `carry` and `time_major`. A non-zero initial state in the model gives a warning.

    Args:
        model: A path or a `ModelProto`.

    Returns:
        A dict in graph order, from each node's name (else its first output's) to its layer:
        `Reversed` for `direction="reverse"` and `Bidirectional` for `"bidirectional"`. Half
        precision is widened to float32.
    """
    nodes = list(nodes_of(model))
    layers: dict[str, RecurrentLayer] = {}
    for node, scope in nodes:
        if not node.op_type.endswith(tuple(_KINDS)):
            continue
        name = _unique_name(node, layers)
        owner = f"from_onnx: {node.op_type} node {name!r}"
        if node.op_type not in _KINDS or node.domain not in STANDARD_DOMAINS:
            raise ValueError(f"{owner} of domain {node.domain!r} is not a standard operator.")
        inputs = {role: value for role, value in zip(_INPUTS, node.input, strict=False) if value}
        layers[name] = _node_layer(owner, node, _weights(owner, inputs, scope))
        for role in ("initial_h", "initial_c"):
            if role in inputs and scope.is_stored_nonzero(inputs[role]):
                warnings.warn(
                    f"{owner} starts from a stored {role} ({inputs[role]!r}) that is not zero. "
                    "A layer holds no state: pass it in carry.",
                    stacklevel=2,
                )
    if not layers:
        operators = dict.fromkeys(node.op_type for node, _ in nodes)
        raise ValueError(f"from_onnx: found no LSTM, GRU or RNN node, only {listing(operators)}.")
    return layers


def _unique_name(node: Any, taken: dict[str, RecurrentLayer]) -> str:
    """Names of nodes are optional and may repeat, and so may outputs' in different branches."""
    names = [name for name in (node.name, *node.output) if name] or [node.op_type]
    names += [f"{names[0]}_{i + 1}" for i in range(len(taken))]
    return next(name for name in names if name not in taken)


def _weights(owner: str, inputs: dict[str, str], scope: Scope) -> dict[str, np.ndarray]:
    weights: dict[str, np.ndarray] = {}
    for role in ("W", "R", "B", "P"):
        if role in inputs:
            try:
                weights[role] = as_weight(owner, role, scope.constant(inputs[role]))
            except NotConstantError as error:
                raise ValueError(f"{owner}: {role} must be a constant, but {error}.") from None
    for role in ("W", "R"):
        if role not in weights or weights[role].ndim != 3:
            came = f"shape {weights[role].shape}" if role in weights else "no such input"
            raise ValueError(f"{owner}: {role} must be [directions, out, in], got {came}.")
    return weights


def _node_layer(owner: str, node: Any, weights: dict[str, np.ndarray]) -> RecurrentLayer:
    from onnx.helper import get_attribute_value

    attributes: dict[str, Any] = {a.name: get_attribute_value(a) for a in node.attribute}
    if "clip" in attributes or attributes.get("input_forget"):
        feature = "clip" if "clip" in attributes else "input_forget"
        raise ValueError(f"{owner} has {feature}={attributes[feature]}, which jaxrnn lacks.")
    direction = attributes.get("direction", b"forward").decode()
    checks.check_choice(owner, "direction", direction, ("forward", "reverse", "bidirectional"))
    count = 2 if direction == "bidirectional" else 1

    hidden_size = attributes.get("hidden_size") or weights["R"].shape[-1]
    rows = GATE_COUNTS[_KINDS[node.op_type]] * hidden_size
    shapes = {
        "W": (count, rows, weights["W"].shape[-1]),
        "R": (count, rows, hidden_size),
        "B": (count, 2 * rows),
        "P": (count, 3 * hidden_size),
    }
    for role, array in weights.items():
        check_shape(owner, role, array, shapes[role])

    layers = [
        _cell_layer(node.op_type, {role: array[i] for role, array in weights.items()}, options)
        for i, options in enumerate(_options(owner, node.op_type, attributes, count))
    ]
    if direction == "bidirectional":
        return Bidirectional(*layers)
    return Reversed(layers[0]) if direction == "reverse" else layers[0]


def _cell_layer(operator: str, w: dict[str, np.ndarray], options: dict[str, Any]) -> CellLayer:
    def ordered(array: np.ndarray) -> np.ndarray:
        return reorder_gates(array, *_GATE_ORDERS[operator])

    biases = ordered(w["B"].reshape(2, -1)) if "B" in w else None
    if "P" in w:
        options = {**options, "peephole": reorder_gates(w["P"], "iof", "ifo").reshape(3, -1)}
    return make_layer(_KINDS[operator], ordered(w["W"].T), ordered(w["R"].T), biases, **options)


def _options(
    owner: str, operator: str, attributes: dict[str, Any], count: int
) -> list[dict[str, Any]]:
    """The layer's options for each of `count` directions."""
    default = _DEFAULT_ACTIVATIONS[operator] * count
    names = [name.decode() for name in attributes.get("activations", [])] or default
    if operator == "RNN" and len(names) >= count:
        # The specification's own default lists two, even for one direction.
        return _rnn_options(owner, names, attributes)[:count]
    if [name.capitalize() for name in names] != default:
        raise ValueError(f"{owner}: activations must be {default}, got {names}.")
    reset_after = bool(attributes.get("linear_before_reset"))
    return [{"reset_after": reset_after} if operator == "GRU" else {}] * count


def _rnn_options(owner: str, names: list[str], attributes: dict[str, Any]) -> list[dict[str, Any]]:
    # The specification lists parameters only for the activations that take them, in order.
    # Exporters also write one for every activation.
    alphas, betas = (list(attributes.get(f"activation_{p}", [])) for p in ("alpha", "beta"))

    def parameter(values: list[float], index: int, default: float) -> float:
        if len(values) == len(names):
            return values[index]
        return values.pop(0) if values else default

    def is_identity(index: int) -> bool:
        return (parameter(alphas, index, 1), parameter(betas, index, 0)) == (1, 0)

    options: list[dict[str, Any]] = []
    for i, name in enumerate(names):
        if name.lower() in ("tanh", "sigmoid", "relu"):
            options.append({"activation": name.lower()})
        elif name.lower() == "leakyrelu":
            options.append({"activation": "relu", "negative_slope": parameter(alphas, i, 0.01)})
        elif name.lower() == "affine" and is_identity(i):
            options.append({"activation": "identity"})
        else:
            raise ValueError(
                f"{owner}: activations must be Tanh, Sigmoid, Relu, LeakyRelu, or Affine with "
                f"alpha 1 and beta 0, got {name}."
            )
    return options
