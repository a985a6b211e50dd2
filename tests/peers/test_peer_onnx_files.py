"""from_onnx on models as exporters write them, and on those that it must refuse."""

import itertools
import warnings

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from onnx_support import C, K, make_graph, make_model, make_node, random_weights
from support import assert_equal
from torch_support import export

from jaxrnn.convert import from_onnx, from_torch

WEIGHTS = random_weights("GRU")
NODE = make_node("GRU", WEIGHTS)


def plain_layer(weights=WEIGHTS):
    return from_onnx(make_model([NODE], weights))["Y"]


def constant(name, array):
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(array, name))


def with_constant_nodes():
    return make_model([*(constant(name, array) for name, array in WEIGHTS.items()), NODE])


def with_computed_weights():
    stored = {"flipped": WEIGHTS["W"][0].T.astype(np.float64), "R": WEIGHTS["R"]}
    stored |= zip(("Wb", "Rb"), np.split(WEIGHTS["B"], 2, axis=1), strict=True)
    nodes = [
        helper.make_node("Transpose", ["flipped"], ["wide"]),
        helper.make_node("Cast", ["wide"], ["matrix"], to=TensorProto.FLOAT),
        helper.make_node("Constant", [], ["axes"], value_ints=[0]),
        helper.make_node("Unsqueeze", ["matrix", "axes"], ["W"]),
        helper.make_node("Concat", ["Wb", "Rb"], ["B"], axis=1),
    ]
    return make_model([*nodes, NODE], stored)


def in_both_branches():
    branch = make_graph([NODE], inputs=())
    choice = helper.make_node("If", ["flag"], ["out"], then_branch=branch, else_branch=branch)
    return make_model([choice], WEIGHTS, ("X", "flag"))


def in_a_function():
    inputs = ["X", *WEIGHTS]
    model = make_model([helper.make_node("MyGRU", inputs, ["Y"], domain="local")], WEIGHTS)
    function = helper.make_function("local", "MyGRU", inputs, ["Y"], [NODE], model.opset_import)
    model.functions.append(function)
    model.opset_import.append(helper.make_opsetid("local", 1))
    return model


@pytest.mark.parametrize(
    ("make", "names"),
    [
        (with_constant_nodes, ["Y"]),
        (with_computed_weights, ["Y"]),
        (in_both_branches, ["Y", "Y_1"]),
        (in_a_function, ["Y"]),
    ],
)
def test_weights_are_found_wherever_they_are_stored(make, names):
    assert_equal(from_onnx(make()), dict.fromkeys(names, plain_layer()))


@pytest.mark.parametrize("make", [lambda: make_model([NODE], WEIGHTS), with_constant_nodes])
def test_external_data(tmp_path, make):
    path = tmp_path / "model.onnx"
    options = {"location": "weights.bin", "size_threshold": 0, "convert_attribute": True}
    onnx.save(make(), path, save_as_external_data=True, **options)
    assert_equal(from_onnx(path)["Y"], plain_layer())
    with pytest.raises(ValueError, match="'W' is in external data"):
        from_onnx(onnx.load(path, load_external_data=False))
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(ValueError, match=r"cannot read .*weights\.bin"):
        from_onnx(path)


def test_half_precision_loses_nothing_more():
    half = {role: array.astype(np.float16) for role, array in WEIGHTS.items()}
    assert_equal(plain_layer(half), plain_layer({r: a.astype(np.float32) for r, a in half.items()}))


def test_layers_come_in_graph_order_under_distinct_names():
    nodes = [
        make_node("GRU", WEIGHTS, ["y0"], name="zebra"),
        make_node("GRU", WEIGHTS, ["", "last"]),
        make_node("GRU", WEIGHTS, ["again"], name="zebra"),
    ]
    assert list(from_onnx(make_model(nodes, WEIGHTS))) == ["zebra", "last", "again"]


@pytest.mark.parametrize("folded", [True, False])
@pytest.mark.parametrize("cls", [torch.nn.LSTM, torch.nn.GRU, torch.nn.RNN])
def test_pytorchs_export_gives_the_same_layers_as_its_module(tmp_path, cls, folded):
    module, path = cls(C, K, num_layers=2, bidirectional=True), tmp_path / "model.onnx"
    with warnings.catch_warnings(action="ignore"):
        x = torch.zeros(4, 1, C)
        torch.onnx.export(module, (x,), path, dynamo=False, do_constant_folding=folded)
    assert_equal(tuple(from_onnx(path).values()), from_torch(module).layers)


def test_weights_that_are_sliced_by_the_size_of_a_state_convert():
    module = torch.nn.GRU(C, K)
    options = {"optimize": False, "dynamic_shapes": ({1: "batch"},)}
    (layer,) = from_onnx(export(module, torch.zeros(4, 2, C), dynamo=True, **options)).values()
    assert_equal(layer, from_torch(module))


@pytest.mark.parametrize(("with_shapes", "bidirectional"), [(True, True), (False, False)])
@pytest.mark.parametrize("dynamic_shapes", [None, ({1: "batch"},)])
def test_pytorchs_invalid_export_of_a_projection_is_refused(
    dynamic_shapes, with_shapes, bidirectional
):
    module = torch.nn.LSTM(C, K, proj_size=2, bidirectional=bidirectional)
    model = export(module, torch.zeros(4, 2, C), dynamo=True, dynamic_shapes=dynamic_shapes)
    if not with_shapes:
        del model.graph.value_info[:]
    with pytest.raises(ValueError, match=r"initial_c has 5 units, but hidden_size is 2.*proj_size"):
        from_onnx(model)


def test_initial_state_may_come_from_a_deep_network():
    names = ["X", *map(str, range(2000)), "initial_h"]
    nodes = [helper.make_node("Relu", [a], [b]) for a, b in itertools.pairwise(names)]
    model = make_model([*nodes, make_node("GRU", [*WEIGHTS, "initial_h"])], WEIGHTS)
    assert_equal(from_onnx(model)["Y"], plain_layer())


@pytest.mark.parametrize("alphas", [[0.25], [0.25, 0.5]])
def test_alphas_go_in_order_to_the_activations_that_take_one(alphas):
    weights = random_weights("RNN", directions=2)
    attributes = {"activations": ["Tanh", "LeakyRelu"], "activation_alpha": alphas}
    node = make_node("RNN", weights, direction="bidirectional", **attributes)
    layer = from_onnx(make_model([node], weights))["Y"]
    assert (layer.forward.activation, layer.backward.negative_slope) == ("tanh", 0.25)


@pytest.mark.parametrize(
    ("operator", "attributes", "message"),
    [
        ("GRU", {"clip": -3.0, "name": "encoder"}, "GRU node 'encoder': clip must be positive"),
        ("LSTM", {"input_forget": 1, "activations": ["Relu"] * 3}, "input_forget=1 needs Sigmoid"),
        ("LSTM", {"input_forget": 2}, "input_forget must be 0 or 1"),
        ("LSTM", {"layout": 2}, "layout must be 0 or 1"),
        ("LSTM", {"linear_before_reset": 1}, "not valid ONNX: .*linear_before_reset"),
        ("GRU", {"linear_before_reset": 1.0}, "not valid ONNX: .*linear_before_reset"),
        ("GRU", {"direction": 1}, "not valid ONNX: .*direction"),
        ("GRU", {"activations": ["Sigmoid"]}, "activations must list 2"),
        ("RNN", {"activations": ["Gelu"]}, "'Gelu', which ONNX does not define"),
        ("RNN", {"activations": ["ScaledTanh"]}, "ScaledTanh needs a finite activation_alpha"),
        ("RNN", {"activations": ["Elu"], "activation_alpha": [np.inf]}, "Elu needs a finite"),
        (
            "LSTM",
            {"input_forget": 1, "activations": ["Affine", "Tanh", "Tanh"], "clip": 1.0},
            "under a clip, with beta=0.5",
        ),
        ("GRU", {"direction": "sideways"}, "direction .* got 'sideways'"),
        ("GRU", {"direction": "bidirectional"}, r"W must have shape \(2, 15, 3\)"),
        ("LSTM", {"domain": "com.example"}, "'com.example' is not a standard operator"),
    ],
)
def test_missing_feature_is_refused_by_name(operator, attributes, message):
    weights = random_weights(operator)
    with pytest.raises(ValueError, match=message):
        from_onnx(make_model([make_node(operator, weights, **attributes)], weights))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([helper.make_node("Relu", ["X"], ["Y"])], "no LSTM, GRU or RNN node, only 'Relu'"),
        ([helper.make_node("Relu", ["X"], ["W"]), NODE], "W must be a constant, but 'X' is an in"),
        ([helper.make_node("RandomNormal", [], ["W"], shape=[1]), NODE], "a RandomNormal node"),
    ],
)
def test_model_without_stored_recurrent_weights_is_refused(nodes, message):
    with pytest.raises(ValueError, match=message):
        from_onnx(make_model(nodes))


def test_what_is_no_model_is_refused(tmp_path):
    (tmp_path / "model.onnx").write_bytes(make_model([NODE], WEIGHTS).SerializeToString()[:99])
    with pytest.raises(ValueError, match=r"cannot read .*model\.onnx"):
        from_onnx(tmp_path / "model.onnx")
    with pytest.raises(TypeError, match="a path or a ModelProto, got dict"):
        from_onnx({})


@pytest.mark.parametrize("name", ["config.json", "model.textproto", "model.pb"])
def test_file_of_another_format_is_named(tmp_path, name):
    (tmp_path / name).write_text('{"hidden_size": 5}')
    with pytest.raises(ValueError, match=f"cannot read .*{name}"):
        from_onnx(tmp_path / name)


def test_tensor_with_too_few_bytes_is_named():
    model = make_model([NODE], WEIGHTS)
    (tensor,) = (tensor for tensor in model.graph.initializer if tensor.name == "R")
    tensor.raw_data = tensor.raw_data[:-4]
    with pytest.raises(ValueError, match="cannot read the tensor 'R'"):
        from_onnx(model)


def test_weight_that_is_made_from_itself_is_refused():
    with pytest.raises(ValueError, match="'W' is made from itself"):
        from_onnx(make_model([helper.make_node("Relu", ["W"], ["W"]), NODE], WEIGHTS))


def test_empty_file_is_called_empty(tmp_path):
    (tmp_path / "model.onnx").touch()
    with pytest.raises(ValueError, match="no nodes at all"):
        from_onnx(tmp_path / "model.onnx")
