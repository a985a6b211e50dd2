"""Sources drawn over all their options: each converts exactly, or is refused for a cause it has.

Each draw works out by itself which of its options jaxrnn lacks. `pytest -s` prints the counts.
"""

import collections
import random

import numpy as np
import pytest
import torch
from keras_support import ACTIVATIONS, ZEROS, assert_agrees, layers, make, wrap
from onnx_support import (
    C,
    K,
    N,
    T,
    make_model,
    make_node,
    random_weights,
    random_x,
    run_as_node,
    run_in_runtime,
)
from support import assert_can_be_stored, assert_close
from torch_support import export

import jaxrnn
from jaxrnn.convert import from_onnx

ONNX_PARAMETERS = {"Tanh": 0, "Sigmoid": 0, "Relu": 0, "Softsign": 0, "Softplus": 0}
ONNX_PARAMETERS |= {"LeakyRelu": 1, "ThresholdedRelu": 1, "Elu": 1}
ONNX_PARAMETERS |= {"Affine": 2, "ScaledTanh": 2, "HardSigmoid": 2}
ONNX_DEFAULTS = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}
# The exponential overflows within a few steps, and sparsemax is not fused. Each has its own test.
KERAS_ACTIVATIONS = [name for name in ACTIVATIONS if name not in ("exponential", "sparsemax")]


def flip(rng, chance=0.5):
    return rng.random() < chance


def draw_onnx_node(rng):
    operator = rng.choice([*ONNX_DEFAULTS])
    direction = rng.choice(["forward", "reverse", "bidirectional"])
    count, opset = 1 + (direction == "bidirectional"), rng.choice([7, 14, 22])
    default = ONNX_DEFAULTS[operator] * count
    chance = 0.8 if operator == "RNN" else 0.4
    names = [rng.choice([*ONNX_PARAMETERS]) if flip(rng, chance) else name for name in default]
    attributes = {"direction": direction, "activations": names}
    attributes |= {"clip": rng.uniform(0.5, 2)} if flip(rng, 0.3) else {}
    flag = {"LSTM": "input_forget", "GRU": "linear_before_reset"}.get(operator)
    attributes |= {flag: rng.randrange(2)} if flag else {}
    layout = rng.randrange(2) if opset >= 14 else 0

    for i, key in enumerate(("activation_alpha", "activation_beta")):
        # Values are consumed in order, so any beyond those that are needed must go unused.
        needed = sum(ONNX_PARAMETERS[name] > i for name in names)
        if values := [rng.uniform(0.1, 0.9) for _ in range(rng.choice([needed, len(names)]))]:
            attributes[key] = values

    roles = "WR" + "B" * flip(rng, 0.8) + "P" * (operator == "LSTM" and flip(rng))
    weights, states = random_weights(operator, roles, count), "hc" if operator == "LSTM" else "h"
    inputs = {"X": random_x()}
    initial = zip(states, random_x((2, count, N, K)), strict=False)
    inputs |= {f"initial_{state}": array for state, array in initial if flip(rng)}
    if flip(rng):
        inputs["sequence_lens"] = np.array([rng.randint(1, T) for _ in range(N)], np.int32)

    def model(attributes):
        outputs = ["Y", *(f"Y_{state}" for state in states)]
        node = make_node(operator, weights | inputs, outputs, **attributes)
        return make_model([node], weights, inputs, opset=opset)

    def check():
        # The runtime lacks layout=1, which moves no weight.
        source = model(attributes | ({"layout": 1} if layout else {}))
        layer = from_onnx(source)["Y"]
        assert_close(run_as_node(layer, inputs), run_in_runtime(model(attributes), inputs))
        assert_can_be_stored(layer, from_onnx(source)["Y"])

    # No drawn beta is 0.5, so a clip breaks the symmetry of the two straight gates.
    symmetric = {"Sigmoid"} | (set() if "clip" in attributes else {"HardSigmoid", "Affine"})
    is_refused = attributes.get("input_forget") and not {*names[::3]} <= symmetric
    return check, ["input_forget"] if is_refused else []


def draw_keras_cell(rng):
    """The name of a class, and options that both it and its cell take."""
    name = rng.choice(["LSTM", "GRU", "SimpleRNN"])
    options = {"use_bias": flip(rng, 0.8)}
    options |= {key: rng.choice([0.0, 0.3]) for key in ("dropout", "recurrent_dropout")}
    flag = {"LSTM": "unit_forget_bias", "GRU": "reset_after"}.get(name)
    options |= {flag: flip(rng), "implementation": rng.choice([1, 2])} if flag else {}
    for key in ("activation", "recurrent_activation") if flag else ("activation",):
        options |= {key: rng.choice(KERAS_ACTIVATIONS)} if flip(rng) else {}
    return name, options


def draw_keras_layer(rng):
    backwards, depth = flip(rng, 0.3), rng.choice([0, 0, 1, 2])
    shared = {"stateful": depth < 2 and flip(rng, 0.2), "unroll": flip(rng, 0.2)}

    def loop(go_backwards):
        drawn = [draw_keras_cell(rng) for _ in range(depth or 1)]
        if not depth:
            ((name, options),) = drawn
            return make(getattr(layers, name), go_backwards=go_backwards, **shared, **options)
        cells = [getattr(layers, f"{name}Cell")(K, **ZEROS, **options) for name, options in drawn]
        return wrap(cells if depth > 1 else cells[0], go_backwards=go_backwards, **shared)

    source = loop(backwards)
    if flip(rng, 0.4):
        merge = rng.choice(["concat", "sum", "mul", "ave", None])
        # Keras splits the initial state in half, so the directions have to be of one kind.
        config = source.get_config() | {"go_backwards": not backwards, "name": "other"}
        source = layers.Bidirectional(
            source, merge, backward_layer=type(source).from_config(config)
        )
    return lambda: assert_agrees(source, backwards), []


def draw_torch_export(rng, dynamo):
    torch.manual_seed(rng.randrange(2**31))
    cls = rng.choice([torch.nn.LSTM, torch.nn.LSTM, torch.nn.GRU, torch.nn.RNN])
    options = {key: flip(rng) for key in ("bias", "batch_first", "bidirectional")}
    options |= {"num_layers": 2, "dropout": rng.choice([0, 0.3])} if flip(rng) else {}
    options |= {"nonlinearity": rng.choice(["tanh", "relu"])} if cls is torch.nn.RNN else {}
    # The older exporter refuses a projection itself.
    options |= {"proj_size": 2} if cls is torch.nn.LSTM and dynamo and flip(rng) else {}
    module, x = cls(C, K, **options), random_x((2, 4, C))
    axis = 0 if options["batch_first"] else 1
    if dynamo:
        dynamic = {"dynamic_shapes": ({axis: "batch"},)}
    else:
        dynamic = {"input_names": ["x"], "dynamic_axes": {"x": {axis: "batch"}}}
    model = export(module, torch.tensor(x), dynamo=dynamo, **dynamic if flip(rng) else {})

    def check():
        layer = jaxrnn.Stack(from_onnx(model).values())
        assert_close(layer(x, time_major=bool(axis))[1], module(torch.tensor(x))[0].detach())

    causes = ["proj_size"] * ("proj_size" in options)
    # The default exporter unrolls a plain RNN into products and sums.
    return check, causes + ["no LSTM, GRU or RNN node"] * (dynamo and cls is torch.nn.RNN)


@pytest.mark.parametrize(
    ("draw", "count"),
    [
        pytest.param(draw_onnx_node, 150, id="onnx"),
        pytest.param(draw_keras_layer, 40, id="keras"),
        pytest.param(lambda rng: draw_torch_export(rng, dynamo=False), 20, id="torchscript"),
        pytest.param(lambda rng: draw_torch_export(rng, dynamo=True), 8, id="dynamo"),
    ],
)
def test_source_converts_exactly_or_is_refused_by_name(draw, count, subtests):
    outcomes = collections.Counter()
    for seed in range(count):
        with subtests.test(seed=seed):
            check, causes = draw(random.Random(seed))
            if causes:
                with pytest.raises(ValueError, match="|".join(causes)):
                    check()
            else:
                check()
            outcomes["refused" if causes else "converted"] += 1
    print(f"\n{outcomes['converted']} converted, {outcomes['refused']} refused")
    assert outcomes["converted"] >= count // 3
