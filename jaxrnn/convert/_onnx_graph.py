"""An ONNX graph as values that point to what they are made from, through branches and loops."""

import collections
import dataclasses
import graphlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from jaxrnn.convert._onnx_model import initializers, subgraphs


@dataclasses.dataclass(eq=False, repr=False)
class Value:
    """A tensor that is stored, or made by a node, or else given when the graph runs.

    Attributes:
        name: Unique only among the values that one node can see.
        shape: As declared or inferred, with None for what is not known.
        tensor: The initialiser, if it has one.
        node: The node that makes it, if one does.
        inputs: That node's, with None for those that it leaves out.
        alternatives: For an output of an `If`, what each branch gives. For what a `Loop` or a
            `Scan` passes to its body, what it starts from.
        update: For what a `Loop` or a `Scan` carries, what its body hands to the next round.
    """

    name: str
    shape: tuple[int | None, ...] | None = None
    tensor: Any = None
    node: Any = None
    inputs: list["Value | None"] = dataclasses.field(default_factory=list)
    alternatives: list["Value"] = dataclasses.field(default_factory=list)
    update: "Value | None" = None

    @property
    def operator(self) -> str | None:
        """The node's operator, with its domain in front unless it is a standard one."""
        return None if self.node is None else operator_of(self.node)

    @property
    def sources(self) -> list["Value"]:
        return [value for value in self.inputs if value]


Scope = collections.ChainMap[str, Value]
Step = tuple[Any, list[Value | None], list[Value | None]]
"""A node, its inputs and its outputs."""


def operator_of(node: Any) -> str:
    return f"{node.domain}.{node.op_type}".removeprefix(".")


def walk(graph: Any, stored: dict[str, Any]) -> list[Step]:
    """Every node in graph order, with those in branches and loops."""
    steps: list[Step] = []
    _link(graph, stored, collections.ChainMap(), steps)
    return steps


def upstream(value: Value, sources: Callable[[Value], Iterable[Value]]) -> list[Value]:
    """`value` and all that `sources` leads to from it, each after its sources."""
    # No recursion: a state can come from the far end of a very deep model.
    edges: dict[Value, list[Value]] = {}
    pending = [value]
    while pending:
        each = pending.pop()
        if each not in edges:
            edges[each] = list(sources(each))
            pending += edges[each]
    try:
        return list(graphlib.TopologicalSorter(edges).static_order())
    except graphlib.CycleError as error:
        raise ValueError(f"from_onnx: {error.args[1][0].name!r} is made from itself.") from None


def _link(graph: Any, stored: dict[str, Any], outer: Scope, steps: list[Step]) -> Scope:
    own = {value.name: Value(value.name) for value in graph.input}
    own |= {name: Value(name, tensor=tensor) for name, tensor in stored.items()}
    own |= {name: Value(name, node=node) for node in graph.node for name in node.output if name}
    for info in (*graph.input, *graph.value_info, *graph.output):
        if info.name in own and info.type.tensor_type.HasField("shape"):
            axes = info.type.tensor_type.shape.dim
            own[info.name].shape = tuple(a.dim_value if a.dim_value > 0 else None for a in axes)
    scope = outer.new_child(own)

    for node in graph.node:
        inputs = [scope.get(name, Value(name)) if name else None for name in node.input]
        outputs = [own.get(name) for name in node.output]
        for output in filter(None, outputs):
            output.inputs = inputs
        steps.append((node, inputs, outputs))
        if operator_of(node) == "Shape" and inputs and inputs[0] and outputs and outputs[0]:
            _store_fixed_sizes(outputs[0], inputs[0])
        for body in subgraphs(node):
            inner = _link(body, initializers(body), scope, steps)
            # From the end, since the first inputs of a loop and of its body mean other things.
            for formal, given in zip(body.input[::-1], inputs[::-1], strict=False):
                inner[formal.name].alternatives += filter(None, [given])
            for formal, result in _carried(node, body):
                inner[formal.name].update = inner.get(result.name)
            if node.op_type == "If":
                for result, given in zip(body.output, outputs, strict=False):
                    if given:
                        given.alternatives.append(inner.get(result.name, Value(result.name)))
    return scope


def _store_fixed_sizes(sizes: Value, measured: Value) -> None:
    """Makes a constant of sizes that no run can change. Exporters slice weights by them."""
    from onnx.numpy_helper import from_array

    bounds = {attribute.name: attribute.i for attribute in sizes.node.attribute}
    axes = (measured.shape or ())[bounds.get("start") : bounds.get("end")]
    if axes and None not in axes:
        sizes.tensor, sizes.node, sizes.inputs = from_array(np.array(axes, np.int64)), None, []


def _carried(node: Any, body: Any) -> Iterable[tuple[Any, Any]]:
    """Pairs each input that a body gets from its last round with the output that it was there."""
    if node.op_type == "Loop":
        return zip(body.input[1:], body.output, strict=False)
    scanned = [attribute.i for attribute in node.attribute if attribute.name == "num_scan_inputs"]
    return zip(body.input[: -scanned[0]], body.output, strict=False) if scanned else ()
