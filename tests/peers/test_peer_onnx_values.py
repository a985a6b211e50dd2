"""Converted layers against ONNX Runtime and against ONNX's own node tests."""

import warnings

import numpy as np
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx_support import (
    ROLES,
    C,
    K,
    N,
    T,
    make_model,
    make_node,
    random_weights,
    run_as_node,
    run_in_runtime,
)
from support import assert_close, random_like

from jaxrnn.convert import from_onnx


def assert_agrees_with_runtime(operator, roles, direction, **attributes):
    directions = 2 if direction == "bidirectional" else 1
    weights = random_weights(operator, roles, directions)
    states = "hc" if operator == "LSTM" else "h"
    shapes = {"X": (T, N, C)} | {f"initial_{s}": (directions, N, K) for s in states}
    inputs = random_like({role: np.zeros(s, np.float32) for role, s in shapes.items()}, seed=1)
    inputs["sequence_lens"] = np.array([3, T, 1, 5], np.int32)
    outputs = ["Y", *(f"Y_{state}" for state in states)]
    node = make_node(operator, weights | inputs, outputs, direction=direction, **attributes)
    model = make_model([node], weights, inputs)

    assert_close(run_as_node(from_onnx(model)["Y"], inputs), run_in_runtime(model, inputs))


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("operator", "roles", "attributes"),
    [
        ("LSTM", "WRB", {}),
        ("LSTM", "WRBP", {}),
        ("LSTM", "WRBP", {"input_forget": 1}),
        ("LSTM", "WRB", {"clip": float(np.finfo(np.float32).max)}),
        ("GRU", "WRB", {}),
        ("GRU", "WRB", {"linear_before_reset": 1}),
        ("RNN", "WRB", {}),
    ],
)
def test_random_weights_and_ragged_lengths(operator, roles, attributes, direction):
    assert_agrees_with_runtime(operator, roles, direction, **attributes)


@pytest.mark.parametrize(("operator", "roles"), [("LSTM", "WRP"), ("GRU", "WR"), ("RNN", "WR")])
def test_without_bias(operator, roles):
    assert_agrees_with_runtime(operator, roles, "forward")


@pytest.mark.parametrize(
    "attributes",
    [
        {"activations": ["Relu", "Sigmoid"]},
        {
            "activations": ["Affine"] * 2,
            "activation_alpha": [0.5, -1.25],
            "activation_beta": [0.3, 1.0],
        },
        {
            "activations": ["Affine", "LeakyRelu"],
            "activation_alpha": [1.0, 0.25],
            "activation_beta": [0.0, 0.0],
        },
    ],
)
def test_each_direction_has_its_own_activation(attributes):
    assert_agrees_with_runtime("RNN", "WRB", "bidirectional", **attributes)


PARAMETERS = {"Relu": 0, "Softsign": 0, "Softplus": 0, "LeakyRelu": 1, "ThresholdedRelu": 1}
PARAMETERS |= {"Elu": 1, "Affine": 2, "ScaledTanh": 2, "HardSigmoid": 2}


@pytest.mark.parametrize("name", PARAMETERS)
@pytest.mark.parametrize(
    ("operator", "before"), [("RNN", []), ("GRU", ["Sigmoid"]), ("LSTM", ["Sigmoid", "Tanh"])]
)
def test_every_activation_under_a_clip(operator, before, name):
    values = [("activation_alpha", [0.3]), ("activation_beta", [0.7])][: PARAMETERS[name]]
    attributes = {"activations": [*before, name], "clip": 0.9, **dict(values)}
    assert_agrees_with_runtime(operator, "WRB", "forward", **attributes)


@pytest.mark.parametrize("name", ["HardSigmoid", "LeakyRelu", "Elu"])
def test_default_parameters(name):
    assert_agrees_with_runtime("LSTM", "WRBP", "forward", activations=["HardSigmoid", name, name])


@pytest.mark.parametrize(
    ("gate", "beta", "roles", "clip"),
    [
        ("HardSigmoid", 0.5, "WRBP", {"clip": 0.8}),
        ("HardSigmoid", 0.3, "WRBP", {}),
        ("Affine", 0.6, "WR", {}),
    ],
)
def test_input_forget_with_other_gates(gate, beta, roles, clip):
    attributes = {"activation_alpha": [0.25], "activation_beta": [beta], "input_forget": 1, **clip}
    attributes["activations"] = [gate, "Tanh", "Tanh"]
    assert_agrees_with_runtime("LSTM", roles, "forward", **attributes)


def test_every_node_case_of_the_onnx_backend_suite(subtests):
    with warnings.catch_warnings(action="ignore"):  # Other operators' cases overflow on purpose.
        cases = collect_testcases()
    operators = (["LSTM"], ["GRU"], ["RNN"])
    cases = [case for case in cases if [n.op_type for n in case.model.graph.node] in operators]
    assert len(cases) >= 18

    for case in cases:
        with subtests.test(case.name):
            graph, (arrays, expected) = case.model.graph, case.data_sets[0]
            node = graph.node[0]
            fed = dict(zip((value.name for value in graph.input), arrays, strict=True))
            named = dict(zip(ROLES, node.input, strict=False))
            inputs = {role: fed[name] for role, name in named.items() if name}
            # The suite feeds the weights at run time, where a real model stores them.
            for role in inputs.keys() & set("WRBP"):
                graph.initializer.append(numpy_helper.from_array(inputs[role], named[role]))
            (layer,) = from_onnx(case.model).values()
            layout = next((a.i for a in node.attribute if a.name == "layout"), 0)
            outputs = zip(node.output, run_as_node(layer, inputs, layout), strict=False)
            assert_close([array for name, array in outputs if name], list(expected))
