"""From the activations that a source names to a layer's options.

A source's reader says what each activation is. Only this file knows which of them the layers have.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxrnn._layers.cells import SimpleRNN
from jaxrnn._layers.weighted import CellLayer


class Function(NamedTuple):
    """An activation of the source's.

    Attributes:
        place: The source's name for the argument that holds it.
        label: The source's name for it.
        name: Our name for it, or None if we have none.
        negative_slope: Makes `"relu"` leaky.
    """

    place: str
    label: str
    name: str | None
    negative_slope: float = 0.0


_FIXED = {"gate_activation": "sigmoid", "activation": "tanh", "output_activation": "tanh"}


def activation_options(
    owner: str, kind: type[CellLayer], functions: Mapping[str, Function]
) -> dict[str, Any]:
    """The options of `kind`, from the function in each of the roles that `_FIXED` names."""
    if kind is SimpleRNN:
        function = functions["activation"]
        if function.name is None:
            raise _refusal(owner, function, "tanh, sigmoid, relu, leaky relu or linear")
        return {"activation": function.name, "negative_slope": function.negative_slope}
    for role, function in functions.items():
        if function.name != _FIXED[role]:
            raise _refusal(owner, function, _FIXED[role])
    return {}


def _refusal(owner: str, function: Function, expected: str) -> ValueError:
    return ValueError(f"{owner}: {function.place} must be {expected}, got {function.label}.")
