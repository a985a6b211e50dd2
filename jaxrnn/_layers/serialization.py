"""Lets `jax.export` serialise functions that take or return layers.

A layer's structure is stored as JSON: the names of its leaves, and its options by name. So a
program exported before a class gained a field still loads, with that field's default.
"""

import dataclasses
import json
import numbers
import sys
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

# A function goes by its name in one of these: the ready cells' steps, and JAX's activations.
_HOMES = ("jaxrnn.cells", "jax.nn", "jax.numpy")


def register_for_export(cls: type) -> None:
    """Registers a dataclass that is a pytree. Exported programs know it by its bare name."""
    fields = dataclasses.fields(cls)
    options = [field.name for field in fields if field.metadata.get("static")]
    child_names = [field.name for field in fields if field.name not in options]

    def serialize(values: Sequence[Any]) -> bytes:
        named = {name: _to_json(value) for name, value in zip(options, values, strict=True)}
        return json.dumps({"children": child_names, "options": named}).encode()

    def rebuild(aux_data: Any, children: Sequence[Any]) -> Any:
        named = {name: _from_json(value) for name, value in aux_data["options"].items()}
        return cls(**dict(zip(aux_data["children"], children, strict=True)), **named)

    jax.export.register_pytree_node_serialization(
        cls,
        serialized_name=f"jaxrnn.{cls.__name__}",
        serialize_auxdata=serialize,
        deserialize_auxdata=json.loads,
        from_children=rebuild,
    )


def _to_json(value: Any) -> Any:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if isinstance(value, tuple):
        return [_to_json(part) for part in value]
    if _is_ours(type(value)):
        fields = {f.name: _to_json(getattr(value, f.name)) for f in dataclasses.fields(value)}
        return {"module": type(value).__module__, "class": type(value).__name__, "fields": fields}
    for home in _HOMES if callable(value) else ():
        if names := [name for name, each in vars(sys.modules[home]).items() if each is value]:
            return {"module": home, "function": min(names)}
    raise TypeError(f"A layer whose option is {value!r} cannot be serialised. Close over it.")


def _from_json(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_from_json, value))
    if not isinstance(value, dict):
        return value
    if "function" in value:
        home = vars(sys.modules[value["module"]]) if value["module"] in _HOMES else {}
        if value["function"] not in home:
            raise ValueError(f"The exported program needs {value['function']}, which is missing.")
        return home[value["function"]]
    # As in a pickle, a class goes by its path. Unlike there, it can only be a dataclass of ours.
    cls: Any = getattr(sys.modules.get(value["module"]), value["class"], None)
    if not _is_ours(cls):
        raise ValueError(f"The exported program needs {value['class']}, which this jaxrnn lacks.")
    return cls(**{name: _from_json(part) for name, part in value["fields"].items()})


def _is_ours(cls: Any) -> bool:
    is_dataclass = isinstance(cls, type) and dataclasses.is_dataclass(cls)
    return is_dataclass and cls.__module__.startswith("jaxrnn.")
