"""Walks an ONNX model, and works out the values in it that do not depend on its inputs."""

import collections
import dataclasses
import graphlib
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxrnn.convert._messages import require, type_name

STANDARD_DOMAINS = ("", "ai.onnx")

_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")
# These only repeat or rearrange their first input, which is how a state is fitted to a batch.
_REARRANGING = ("Expand", "Tile", "Slice", "Split", "Gather", "Reshape", "Unsqueeze", "Identity")


class NotConstantError(ValueError):
    """A value is known only when the model runs."""


@dataclasses.dataclass(frozen=True)
class Scope:
    """The values that a node can see: from each name to its initialiser or its node."""

    origins: collections.ChainMap[str, Any]
    opset: int

    def constant(self, name: str) -> np.ndarray:
        """The value called `name`. Exporters often leave it to be sliced, joined or cast."""
        # No recursion: a state's shape can come from the far end of a very deep model.
        sources: dict[str, list[str]] = {}
        pending = [name]
        while pending:
            value = pending.pop()
            if value not in sources:
                sources[value] = self._sources(value)
                pending += sources[value]
        known: dict[str, np.ndarray] = {}
        for value in graphlib.TopologicalSorter(sources).static_order():
            known[value] = self._evaluate(value, {each: known[each] for each in sources[value]})
        return known[name]

    def is_stored_nonzero(self, name: str) -> bool:
        """Whether `name` is made of stored numbers other than zero, for any batch size."""
        try:
            return bool(self.constant(name).any())
        except NotConstantError:
            origin: Any = self.origins.get(name)
            is_rearranged = getattr(origin, "op_type", None) in _REARRANGING
            return is_rearranged and self.is_stored_nonzero(origin.input[0])

    def _sources(self, name: str) -> list[str]:
        """The values that `name` is computed from, if it is computed from nothing else."""
        origin = self.origins.get(name)
        if origin is None:
            raise NotConstantError(f"{name!r} is an input of the graph, with no stored value")
        if not hasattr(origin, "op_type"):
            return []
        is_random = origin.op_type.startswith(_RANDOM)
        if origin.domain not in STANDARD_DOMAINS or is_random or _subgraphs(origin):
            raise NotConstantError(f"{name!r} comes from a {origin.op_type} node")
        return [source for source in origin.input if source]

    def _evaluate(self, name: str, inputs: dict[str, np.ndarray]) -> np.ndarray:
        import onnx.reference

        origin = self.origins[name]
        if isinstance(origin, onnx.TensorProto):
            return _array(onnx, name, origin)
        if origin.op_type == "Constant" and origin.attribute[0].name == "value":
            return _array(onnx, name, origin.attribute[0].t)
        declared = onnx.helper.make_empty_tensor_value_info
        graph = onnx.helper.make_graph([origin], name, [*map(declared, inputs)], [declared(name)])
        evaluator = onnx.reference.ReferenceEvaluator(graph, opsets={"": self.opset})
        return np.asarray(next(iter(evaluator.run(None, inputs))))


def nodes_of(model: Any) -> Iterator[tuple[Any, Scope]]:
    """Every node of a model or of a file, in graph order, with those in branches and functions."""
    onnx = require("onnx", "from_onnx")
    if isinstance(model, str | os.PathLike):
        model = _load(onnx, os.fspath(model))
    if not isinstance(model, onnx.ModelProto):
        raise TypeError(f"from_onnx: model must be a path or a ModelProto, got {type_name(model)}.")
    if model.functions:
        from onnx.inliner import inline_local_functions

        model = inline_local_functions(model)
    versions = (entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS)
    opset = next(versions, onnx.defs.onnx_opset_version())
    return _walk(model.graph, Scope(collections.ChainMap(), opset))


def _load(onnx: Any, path: str) -> Any:
    from google.protobuf.message import DecodeError

    try:
        return onnx.load(path)
    except (DecodeError, onnx.checker.ValidationError) as error:
        raise ValueError(f"from_onnx: cannot read {path} as an ONNX model: {error}") from error


def _walk(graph: Any, outer: Scope) -> Iterator[tuple[Any, Scope]]:
    origins = {value.name: None for value in graph.input}
    origins |= {tensor.name: tensor for tensor in graph.initializer}
    origins |= {name: node for node in graph.node for name in node.output}
    scope = Scope(outer.origins.new_child(origins), outer.opset)
    for node in graph.node:
        yield node, scope
        for subgraph in _subgraphs(node):
            yield from _walk(subgraph, scope)


def _subgraphs(node: Any) -> list[Any]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _array(onnx: Any, name: str, tensor: Any) -> np.ndarray:
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise ValueError(
            f"from_onnx: {name!r} is in external data that has not been loaded. "
            "Pass the model's path."
        )
    return onnx.numpy_helper.to_array(tensor)
