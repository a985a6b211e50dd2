"""Loads an ONNX model, and makes it one graph: functions inlined, shapes inferred."""

import copy
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxrnn.convert._messages import failing_as, require, type_name

STANDARD_DOMAINS = ("", "ai.onnx")

# Shape inference reads the values of shapes and axes, which have no more elements than this.
_SMALL = 64
_UNINFERRED = "jaxrnn.uninferred"


def read_model(model: Any) -> tuple[Any, dict[str, Any]]:
    """The graph of a model or a file, and apart from it the graph's initialisers by name."""
    onnx = require("onnx", "from_onnx")
    described = "the model"
    if isinstance(model, str | os.PathLike):
        described = os.fspath(model)
        if not Path(model).is_file():
            raise FileNotFoundError(f"from_onnx: there is no file {described}.")
        with failing_as(f"from_onnx: cannot read {described} as an ONNX model"):
            model = onnx.load(described)
    if not isinstance(model, onnx.ModelProto):
        raise TypeError(f"from_onnx: model must be a path or a ModelProto, got {type_name(model)}.")
    with failing_as(f"from_onnx: {described} is not valid ONNX"):
        outline = _with_shapes(onnx, _inline(onnx, _outline(onnx, model)))
    return outline.graph, initializers(model.graph)


def initializers(graph: Any) -> dict[str, Any]:
    """The dense and the sparse tensors that `graph` stores."""
    dense = {tensor.name: tensor for tensor in graph.initializer}
    return dense | {tensor.values.name: tensor for tensor in graph.sparse_initializer}


def subgraphs(node: Any) -> list[Any]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def opset_of(node: Any) -> int:
    """The version of the standard that a node of `read_model`'s graph is written in."""
    return int(node.doc_string)


def _nodes(body: Any) -> Iterator[Any]:
    for node in body.node:
        yield node
        for graph in subgraphs(node):
            yield from _nodes(graph)


def _outline(onnx: Any, model: Any) -> Any:
    """A copy without the weights. ONNX's tools serialise what they get, which fails at 2 GB."""
    helper, graph = onnx.helper, model.graph
    inputs, small = {value.name: value for value in graph.input}, []
    for name, tensor in initializers(graph).items():
        data_type = getattr(tensor, "values", tensor).data_type
        inputs[name] = helper.make_tensor_value_info(name, data_type, tensor.dims)
        if isinstance(tensor, onnx.TensorProto) and math.prod(tensor.dims) <= _SMALL:
            small.append(tensor)
    outline = helper.make_model(
        helper.make_graph(
            graph.node, "outline", inputs.values(), graph.output, small, value_info=graph.value_info
        ),
        opset_imports=model.opset_import,
        functions=model.functions,
    )

    # ONNX's inliner passes over a function whose versions differ from the model's. So each node
    # takes its own version along, in its doc string, and then all declare the same.
    bodies = [(outline.graph, outline), *((function, function) for function in outline.functions)]
    versions = {"": onnx.defs.onnx_opset_version()}
    for body, importer in reversed(bodies):
        imports = {entry.domain: entry.version for entry in importer.opset_import}
        imports[""] = imports.get("") or imports.get("ai.onnx") or versions[""]
        for node in _nodes(body):
            node.doc_string = str(imports[""])
            node.domain = "" if node.domain in STANDARD_DOMAINS else node.domain
            versions.setdefault(node.domain, 1)
        versions |= imports
    for _, importer in bodies:
        del importer.opset_import[:]
        importer.opset_import.extend(helper.make_opsetid(*entry) for entry in versions.items())
    return outline


def _inline(onnx: Any, model: Any) -> Any:
    """Inlines the functions, with the defaults of their attributes, which ONNX's inliner ignores.

    So the defaults are written into each call. Which ones a call lacks depends on what the function
    around it was given, and a function gets an overload for each such set of attributes.
    """
    from onnx.inliner import inline_local_functions

    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    overloads: dict[tuple[Any, ...], Any] = {}

    def complete_calls(body: Any, known: set[str], callers: tuple[Any, ...]) -> None:
        for node in _nodes(body):
            key = node.domain, node.op_type, node.overload
            if key in callers:
                raise ValueError(f"the function {node.op_type!r} is in a cycle of calls")
            if key not in functions:
                continue
            for each in [a for a in node.attribute if a.ref_attr_name not in ("", *known)]:
                node.attribute.remove(each)
            given = {each.name for each in node.attribute}
            node.attribute.extend(a for a in functions[key].attribute_proto if a.name not in given)
            given = {each.name for each in node.attribute}
            node.overload += repr(sorted(given))
            if (key, node.overload) not in overloads:
                overload = overloads[key, node.overload] = copy.deepcopy(functions[key])
                overload.overload = node.overload
                complete_calls(overload, given, (*callers, key))

    complete_calls(model.graph, set(), ())
    return inline_local_functions(
        onnx.helper.make_model(
            model.graph, opset_imports=model.opset_import, functions=overloads.values()
        )
    )


def _with_shapes(onnx: Any, model: Any) -> Any:
    """Infers shapes, but for those operators of a function that the model's opset redefines."""

    def definition(node: Any, opset: int) -> int | None:
        exists = onnx.defs.has(node.op_type, opset)
        return onnx.defs.get_schema(node.op_type, opset).since_version if exists else None

    opset = next(entry.version for entry in model.opset_import if not entry.domain)
    for node in _nodes(model.graph):
        if not node.domain and definition(node, opset_of(node)) != definition(node, opset):
            node.domain = _UNINFERRED
    model.opset_import.append(onnx.helper.make_opsetid(_UNINFERRED, 1))
    model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    for node in _nodes(model.graph):
        node.domain = node.domain.removeprefix(_UNINFERRED)
    return model
