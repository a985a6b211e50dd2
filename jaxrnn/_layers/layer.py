"""What every layer is: an immutable pytree that prints its shapes."""

import dataclasses
import textwrap
from typing import Any, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp

from jaxrnn._layers.checks import describe
from jaxrnn._layers.serialization import register_for_export

L = TypeVar("L", bound="Layer")

STATIC = {"static": True}
"""The metadata of a field that is an option, not a leaf."""


def _describe(value: Any) -> str:
    if isinstance(value, tuple) and any(isinstance(v, Layer) for v in value):
        return "(\n" + textwrap.indent("".join(f"{_describe(v)},\n" for v in value), "  ") + ")"
    return repr(value) if isinstance(value, Layer) else describe(value)


class Layer:
    """The base of all layers.

    JAX rebuilds pytrees around placeholders and stacked leaves, so constructors check only the
    options. Weights are checked when the layer is called.
    """

    @property
    def input_size(self) -> int | None:
        """The number of features in x. Only a `Recurrent` may not know it."""
        raise NotImplementedError

    @property
    def output_size(self) -> int | None:
        """The number of features in y."""
        raise NotImplementedError

    @property
    def _name(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        values = {
            field.name: getattr(self, field.name)
            for field in dataclasses.fields(self)  # type: ignore[arg-type]
            if "option" not in field.metadata or getattr(self, field.name) != field.default
        }
        shown = [f"{name}={_describe(v)}" for name, v in values.items() if v is not None]
        if any(isinstance(value, Layer) for value in values.values()):
            return f"{self._name}(\n" + textwrap.indent(",\n".join(shown), "  ") + ",\n)"
        return f"{self._name}({', '.join(shown)})"


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(dataclasses.field,))
def pytree(cls: type[L]) -> type[L]:
    """Makes a layer class a frozen dataclass, and a pytree that `jax.export` can serialise."""
    frozen = dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
    register_for_export(jax.tree_util.register_dataclass(frozen))
    return frozen


def shape_of(leaf: Any) -> tuple[int, ...]:
    """The shape of an array, a list or a `ShapeDtypeStruct`."""
    return leaf.shape if hasattr(leaf, "shape") else jnp.asarray(leaf).shape
