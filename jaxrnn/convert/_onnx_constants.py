"""Works out the values in an ONNX graph that do not depend on its inputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxrnn.convert._messages import failing_as
from jaxrnn.convert._onnx_graph import Value, upstream
from jaxrnn.convert._onnx_model import opset_of, subgraphs

_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")
# ONNX Runtime's versions of these mean the same as the standard's.
_BORROWED = ("com.microsoft.DequantizeLinear", "com.microsoft.QuantizeLinear")
# ONNX's evaluator lacks the older forms of some operators, and takes others for the newest.
_EVALUATED_OPSET = 21


class NotConstantError(ValueError):
    """A value is known only when the model runs."""


def constant(value: Value) -> np.ndarray:
    """The numbers in `value`. Exporters often leave them to be sliced, joined or cast."""
    order = upstream(value, lambda each: [] if why_varies(each) else each.sources)
    for each in order:
        if reason := why_varies(each):
            raise NotConstantError(reason)
    known: dict[Value, Any] = {}
    for each in order:
        known[each] = evaluate(each, [known[v] if v else None for v in each.inputs])
    return np.asarray(known[value])


def why_varies(value: Value) -> str | None:
    """Why `value` would be no constant even if its node's inputs were, or None."""
    if value.tensor is not None:
        return None
    if value.node is None:
        return f"{value.name!r} is an input of the graph, with no stored value"
    is_foreign = value.node.domain and value.operator not in _BORROWED
    if is_foreign or value.node.op_type.startswith(_RANDOM) or subgraphs(value.node):
        return f"{value.name!r} comes from a {value.operator} node"
    return None


def evaluate(value: Value, inputs: Sequence[Any]) -> Any:
    """The array, or the list of them, that `value` is when its node has these inputs."""
    if value.tensor is not None:
        return _array(value.name, value.tensor)
    if value.operator == "Constant":
        for attribute in value.node.attribute:
            if attribute.name in ("value", "sparse_value"):
                tensor = attribute.t if attribute.name == "value" else attribute.sparse_tensor
                return _array(value.name, tensor)
    try:
        return _run(value, inputs)
    except Exception as error:
        raise NotConstantError(
            f"ONNX cannot evaluate the {value.operator} node that makes {value.name!r} ({error})"
        ) from error


def _run(value: Value, inputs: Sequence[Any]) -> Any:
    from onnx import helper, reference, version_converter

    def declared(name: str, given: Any) -> Any:
        if isinstance(given, list):
            dtype = helper.np_dtype_to_tensor_dtype(given[0].dtype)
            return helper.make_tensor_sequence_value_info(name, dtype, None)
        dtype = helper.np_dtype_to_tensor_dtype(given.dtype)
        return helper.make_tensor_value_info(name, dtype, given.shape)

    node = helper.make_node(value.node.op_type, value.node.input, value.node.output)
    node.attribute.extend(value.node.attribute)
    fed = {name: given for name, given in zip(node.input, inputs, strict=True) if name}
    outputs = [helper.make_empty_tensor_value_info(value.name)]
    graph = helper.make_graph(
        [node], "constant", [declared(*each) for each in fed.items()], outputs
    )
    opset = _EVALUATED_OPSET if value.operator in _BORROWED else opset_of(value.node)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    if opset < _EVALUATED_OPSET:
        model = version_converter.convert_version(model, _EVALUATED_OPSET)
    (result,) = reference.ReferenceEvaluator(model).run(None, fed)
    return result if isinstance(result, list) else np.asarray(result)


def _array(name: str, tensor: Any) -> np.ndarray:
    import onnx

    if isinstance(tensor, onnx.SparseTensorProto):
        values, indices = _array(name, tensor.values), _array(name, tensor.indices)
        with failing_as(f"from_onnx: cannot read the sparse tensor {name!r}"):
            dense = np.zeros(tensor.dims, values.dtype)
            # An index is a position in the flat array, or a row of coordinates.
            shape = dense.shape if indices.ndim == 2 else dense.size
            flat = np.ravel_multi_index(tuple(np.atleast_2d(indices.T)), shape)
            dense.reshape(-1)[flat] = values.reshape(flat.shape)
        return dense
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise ValueError(
            f"from_onnx: {name!r} is in external data that has not been loaded. "
            "Pass the model's path."
        )
    with failing_as(f"from_onnx: cannot read the tensor {name!r}"):
        return onnx.numpy_helper.to_array(tensor)
