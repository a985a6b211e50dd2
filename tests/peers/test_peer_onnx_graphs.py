"""from_onnx on nodes inside functions, and on weights that are quantised, sparse or computed."""

import numpy as np
import pytest
from onnx import AttributeProto, helper, numpy_helper
from onnx.inliner import inline_local_functions
from onnx_support import (
    K,
    make_model,
    make_node,
    opsets,
    random_weights,
    random_x,
    run_as_node,
    run_in_runtime,
)
from support import assert_close

import jaxrnn
from jaxrnn.convert import from_onnx

WEIGHTS = random_weights("LSTM")
NODE = make_node("LSTM", WEIGHTS)
INPUTS = ["X", *WEIGHTS]
FED = {"X": random_x()}


def assert_agrees(model, reference=None):
    (layer,) = from_onnx(model).values()
    assert_close(run_as_node(layer, FED)[0], run_in_runtime(reference or model, FED)[0])


def call(name, **attributes):
    return helper.make_node(name, INPUTS, ["Y"], domain="local", **attributes)


def function(name, nodes, opset=17, default=None):
    """A function whose last node takes its `direction` from the function's own."""
    nodes = [type(node).FromString(node.SerializeToString()) for node in nodes]
    passed = {"name": "direction", "ref_attr_name": "direction", "type": AttributeProto.STRING}
    nodes[-1].attribute.append(AttributeProto(**passed))
    declared = {"attributes": ["direction"]}
    if default:
        declared = {"attribute_protos": [helper.make_attribute("direction", default)]}
    return helper.make_function("local", name, INPUTS, ["Y"], nodes, opsets(opset), **declared)


@pytest.mark.parametrize(
    ("given", "outer", "inner", "direction"),
    [
        ({}, None, None, "forward"),
        ({}, None, "reverse", "reverse"),
        ({}, "reverse", None, "reverse"),
        ({}, "forward", "reverse", "forward"),
        ({"direction": "forward"}, "reverse", "reverse", "forward"),
    ],
)
def test_attribute_comes_from_the_call_or_else_the_outermost_default(
    given, outer, inner, direction
):
    functions = [
        function("Inner", [NODE], default=inner),
        function("Outer", [call("Inner")], default=outer),
    ]
    model = make_model([call("Outer", **given)], WEIGHTS, functions=functions)
    assert_agrees(model, make_model([make_node("LSTM", WEIGHTS, direction=direction)], WEIGHTS))


@pytest.mark.parametrize(("inner", "outer"), [(17, 18), (18, 17), (14, 22)])
def test_function_of_another_opset_is_found(inner, outer):
    functions = [function("Layer", [NODE], inner)]
    model = make_model([call("Layer")], WEIGHTS, opset=outer, functions=functions)
    assert_agrees(model, make_model([NODE], WEIGHTS))


def test_constants_in_a_function_are_computed_by_its_own_opset():
    unsqueeze = helper.make_node("Unsqueeze", ["W"], ["wide"], axes=[0])
    nodes = [unsqueeze, helper.make_node("LSTM", ["X", "wide", "R", "B"], ["Y"], hidden_size=K)]
    stored, functions = WEIGHTS | {"W": WEIGHTS["W"][0]}, [function("Layer", nodes, 11)]
    model = make_model([call("Layer")], stored, opset=18, functions=functions)
    assert_agrees(model, make_model([NODE], WEIGHTS))


def test_each_call_of_a_function_has_its_own_attributes_and_the_inliners_name():
    inner = make_node("LSTM", WEIGHTS, name="lstm")
    functions = [function("Inner", [inner], default="reverse"), function("Outer", [call("Inner")])]
    calls = [call("Outer"), call("Outer", direction="forward")]
    calls[0].output[0] = "first"
    model = make_model(calls, WEIGHTS, functions=functions)
    layers = from_onnx(model)
    assert [type(layer) for layer in layers.values()] == [jaxrnn.Reversed, jaxrnn.LSTM]
    assert list(layers) == [node.name for node in inline_local_functions(model).graph.node]


def test_function_that_calls_itself_is_refused():
    model = make_model([call("Layer")], WEIGHTS, functions=[function("Layer", [call("Layer")])])
    with pytest.raises(ValueError, match=r"not valid ONNX.*cycle"):
        from_onnx(model)


def others_than(role):
    return {name: array for name, array in WEIGHTS.items() if name != role}


@pytest.mark.parametrize(
    ("opset", "domain", "per_row"),
    [(10, "", False), (14, "", False), (14, "", True), (21, "", True), (14, "com.microsoft", True)],
)
def test_weights_behind_quantize_and_dequantize(opset, domain, per_row):
    scale = np.linspace(0.01, 0.02, 4 * K, dtype=np.float32) if per_row else np.float32(0.01)
    stored = {"float": WEIGHTS["W"], "scale": scale, "zero": np.full_like(scale, 120, np.uint8)}
    nodes = [
        helper.make_node("QuantizeLinear", ["float", "scale", "zero"], ["bytes"], domain=domain),
        helper.make_node("DequantizeLinear", ["bytes", "scale", "zero"], ["W"], domain=domain),
    ]
    assert_agrees(make_model([*nodes, NODE], others_than("W") | stored, opset=opset))


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (9, [helper.make_node("Slice", ["stored"], ["R"], starts=[0], ends=[1], axes=[0])]),
        (11, [helper.make_node("Split", ["stored"], ["other", "R"], split=[1, 1])]),
        (11, [helper.make_node("ReduceSum", ["stored"], ["R"], axes=[0])]),
        (
            11,
            [
                helper.make_node("Softmax", ["stored"], ["soft"], axis=1),
                helper.make_node("ReduceMax", ["soft"], ["R"], axes=[0]),
            ],
        ),
    ],
)
def test_weights_computed_by_older_forms_of_operators(opset, nodes):
    stored = others_than("R") | {"stored": random_weights("LSTM", directions=2)["R"]}
    assert_agrees(make_model([*nodes, NODE], stored, opset=opset))


@pytest.mark.parametrize("in_a_node", [False, True])
@pytest.mark.parametrize("nonzero", [np.flatnonzero, np.argwhere])
def test_sparse_weights(nonzero, in_a_node):
    dense = np.where(WEIGHTS["R"] > 0, WEIGHTS["R"], 0)
    parts = numpy_helper.from_array(dense[dense > 0], "R"), numpy_helper.from_array(nonzero(dense))
    sparse = helper.make_sparse_tensor(*parts, dense.shape)
    nodes = [helper.make_node("Constant", [], ["R"], sparse_value=sparse)] if in_a_node else []
    model = make_model([*nodes, NODE], others_than("R"))
    model.graph.sparse_initializer.extend([] if in_a_node else [sparse])
    assert_agrees(model, make_model([NODE], WEIGHTS | {"R": dense}))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("scales", [(2,), (2, 4 * K)])
def test_dynamically_quantised_lstm_becomes_a_float_layer_with_a_warning(scales, dtype):
    rng, floats = np.random.default_rng(0), random_weights("LSTM", "WRBP", directions=2)
    stored, zero = dict(floats), 0 if dtype is np.int8 else 128
    for role in "WR":
        scale = rng.uniform(0.005, 0.01, scales).astype(np.float32)
        steps = rng.integers(-63, 64, floats[role].shape)
        floats[role] = steps.astype(np.float32) * scale.reshape(2, -1, 1)
        stored[role] = (steps + zero).astype(dtype).swapaxes(1, 2)
        stored |= {f"{role}_scale": scale, f"{role}_zero": np.full(scales, zero, dtype)}
    plain = make_node("LSTM", floats, direction="bidirectional")
    node = make_node("LSTM", floats, direction="bidirectional", domain="com.microsoft")
    node.op_type = "DynamicQuantizeLSTM"
    node.input.extend(["W_scale", "W_zero", "R_scale", "R_zero"])
    model = make_model([node], stored)

    with pytest.warns(UserWarning, match="quantised.*weights as floats"):
        y = run_as_node(from_onnx(model)["Y"], FED)[0]
    assert_close(y, run_in_runtime(make_model([plain], floats), FED)[0])
    # The runtime also rounds each step's inputs, to 8 bits.
    assert_close(y, run_in_runtime(model, FED)[0], tol=4 / 2**8)
