"""Reads the attributes of an LSTM, GRU or RNN node. One that is not known here is refused."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxrnn._layers import checks
from jaxrnn._layers.cells import GRU, LSTM, SimpleRNN
from jaxrnn._layers.weighted import CellLayer
from jaxrnn.convert._activations import Function, activation_options
from jaxrnn.convert._messages import listing

_DEFAULT_ACTIVATIONS: dict[type[CellLayer], dict[str, str]] = {
    LSTM: {"gate_activation": "Sigmoid", "activation": "Tanh", "output_activation": "Tanh"},
    GRU: {"gate_activation": "Sigmoid", "activation": "Tanh"},
    SimpleRNN: {"activation": "Tanh"},
}
# Each activation of the specification: our name for it, and the defaults of its parameters.
_ACTIVATIONS: dict[str, tuple[str | None, dict[str, float]]] = {
    "tanh": ("tanh", {}),
    "sigmoid": ("sigmoid", {}),
    "relu": ("relu", {}),
    "leakyrelu": ("relu", {"alpha": 0.01}),
    "affine": ("identity", {"alpha": 1.0, "beta": 0.0}),
    "thresholdedrelu": (None, {"alpha": 1.0}),
    "scaledtanh": (None, {"alpha": 1.0, "beta": 1.0}),
    "hardsigmoid": (None, {"alpha": 0.2, "beta": 0.5}),
    "elu": (None, {"alpha": 1.0}),
    "softsign": (None, {}),
    "softplus": (None, {}),
}


@dataclasses.dataclass(frozen=True)
class Direction:
    """One direction's layer options, and the α and β of an RNN's `Affine`, α·v + β."""

    options: dict[str, Any]
    affine: tuple[float, float] | None


@dataclasses.dataclass(frozen=True)
class Attributes:
    """What a node's attributes say."""

    direction: str
    directions: list[Direction]
    hidden_size: int | None
    time_axis: int
    input_forget: bool


def read_attributes(owner: str, kind: type[CellLayer], node: Any) -> Attributes:
    """The attributes of a node that ONNX's checker has passed."""
    from onnx.helper import get_attribute_value

    given = {attribute.name: get_attribute_value(attribute) for attribute in node.attribute}
    direction = given.pop("direction", b"forward").decode(errors="replace")
    checks.check_choice(owner, "direction", direction, ("forward", "reverse", "bidirectional"))
    flags = {name: given.pop(name, 0) for name in ("layout", "input_forget")}
    for name, flag in flags.items():
        if flag not in (0, 1):
            raise ValueError(f"{owner}: {name} must be 0 or 1, got {flag}.")
    # Some exporters write the largest float for no clip.
    clip = given.pop("clip", np.inf)
    if not clip >= np.finfo(np.float32).max:
        raise ValueError(f"{owner} has clip={clip}, which jaxrnn lacks.")

    options = {"reset_after": bool(given.pop("linear_before_reset", 0))} if kind is GRU else {}
    directions = []
    for functions, affine in _activations(owner, kind, given, 1 + (direction == "bidirectional")):
        # The coupling goes into the weights, which takes a gate with f(−v) = 1 − f(v).
        if flags["input_forget"] and (gate := functions["gate_activation"]).name != "sigmoid":
            raise ValueError(f"{owner}: input_forget=1 needs Sigmoid gates, got {gate.label}.")
        directions.append(Direction(options | activation_options(owner, kind, functions), affine))
    hidden_size = given.pop("hidden_size", None)
    given.pop("output_sequence", None)  # It only says whether Y may be left out.
    if given:
        raise ValueError(f"{owner} has {listing(given)}, which jaxrnn does not know.")
    return Attributes(
        direction, directions, hidden_size, flags["layout"], bool(flags["input_forget"])
    )


def _activations(
    owner: str, kind: type[CellLayer], given: dict[str, Any], count: int
) -> Iterator[tuple[dict[str, Function], tuple[float, float] | None]]:
    """Each direction's functions by role, and its `Affine`. Takes their attributes from `given`."""
    roles = _DEFAULT_ACTIVATIONS[kind]
    default = [*roles.values()] * count
    labels = [label.decode(errors="replace") for label in given.pop("activations", [])] or default
    # The RNN's own default lists two, even for one direction.
    if len(labels) != len(default) and (kind, len(labels)) != (SimpleRNN, 2):
        raise ValueError(f"{owner}: activations must list {len(default)} functions, got {labels}.")
    # Each activation takes the next values, if it has such parameters.
    values = {name: iter(given.pop(f"activation_{name}", [])) for name in ("alpha", "beta")}

    remaining = enumerate(labels)
    for _ in range(count):
        functions, affine = {}, None
        for role, (i, label) in zip(roles, remaining, strict=False):
            name, defaults = _ACTIVATIONS.get(label.lower(), (None, {}))
            parameters = {key: next(values[key], value) for key, value in defaults.items()}
            slope = parameters.get("alpha", 0.0) if name == "relu" else 0.0
            if name == "identity" and parameters != defaults:
                if kind is SimpleRNN:
                    affine = parameters["alpha"], parameters["beta"]
                else:
                    name = None
            functions[role] = Function(f"activations[{i}]", label, name, slope)
        yield functions, affine
