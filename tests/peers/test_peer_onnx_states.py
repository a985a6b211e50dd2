"""from_onnx warns of a state or lengths in the model exactly when dropping them changes y."""

import numpy as np
import onnx.parser
import pytest
import torch
from onnx import numpy_helper
from onnx_support import C, K, N, T, random_weights, random_x, run_as_node, run_in_runtime
from support import assert_close, assert_equal
from torch_support import export

from jaxrnn.convert import from_onnx

STORED = random_weights("GRU") | {
    "learned": random_x((1, 1, K)),
    "zero": np.zeros((1, 1, K), np.float32),
    "short": np.array([T - 2], np.int32),
    "full": np.full(N, T, np.int32),
}
SHAPES = f"""
    first = Constant <value_ints = [0]> ()
    one = Constant <value_ints = [1]> ()
    units = Constant <value_ints = [{K}]> ()
    sizes = Shape (X)
    batch = Gather (sizes, one)
    shape = Concat <axis = 0> (one, batch, units)
    zeros = ConstantOfShape (shape)
    many = Expand (learned, shape)
    count = ReduceSum <keepdims = 0> (X)
    flag = Equal (count, count)
"""
FED = {"X": random_x()}


def model_with(body, inputs=""):
    """A GRU whose `state` or `lengths` is made by `body`, in ONNX's text format."""
    roles = "lengths" if "lengths =" in body else '"", state'
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 18]>
        graph (float[{T}, n, {C}] X {inputs}) => (float[{T}, 1, n, {K}] Y) {{
            {SHAPES} {body}
            Y = GRU <hidden_size = {K}> (X, W, R, B, {roles})
        }}""")
    model.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in STORED.items())
    return model


def branches(then, otherwise):
    return f"""state = If (flag) <
        then_branch = a () => (float[1, n, {K}] p) {{ p = Identity ({then}) }},
        else_branch = b () => (float[1, n, {K}] q) {{ q = Identity ({otherwise}) }}>"""


def sizes_as_lengths(axis):
    return f"""size = Gather (sizes, {axis})
        each = Expand (size, batch) lengths = Cast <to = 6> (each)"""


@pytest.mark.parametrize(
    "body",
    [
        "state = Identity (many)",
        "state = Cast <to = 1> (many)",
        "state = CastLike (many, X)",
        "state = Tanh (many)",
        "state = Add (zeros, learned)",
        "state = Sigmoid (zeros)",
        "state = Where (flag, many, zeros)",
        "state = Transpose <perm = [0, 1, 2]> (many)",
        "state = ConstantOfShape <value = float[1] {0.5}> (shape)",
        "state = RandomNormalLike (zeros)",
        "size = Cast <to = 1> (batch) state = Expand (size, shape)",
        branches("many", "zeros"),
        "lengths = Expand (short, batch)",
        "lengths = Tile (short, batch)",
        "lengths = ConstantOfShape <value = int32[1] {2}> (batch)",
        sizes_as_lengths("one"),
    ],
)
def test_what_the_model_supplies_gives_a_warning(body):
    model, argument = model_with(body), "lengths" if "lengths =" in body else "carry"
    with pytest.warns(UserWarning, match=f"stored .* pass (it|them) in {argument}"):
        y = run_as_node(from_onnx(model)["Y"], FED)[0]
    assert np.abs(y - run_in_runtime(model, FED)[0]).max() > 0.01


@pytest.mark.parametrize(
    "body",
    [
        "state = Identity (zeros)",
        "wide = Expand (zero, shape) state = CastLike (wide, X)",
        "state = Mul (zeros, many)",
        "state = Add (zeros, zero)",
        branches("zeros", "zeros"),
        "lengths = Identity (full)",
        sizes_as_lengths("first"),
    ],
)
def test_what_is_provably_the_default_gives_none(body):
    model = model_with(body)
    assert_close(run_as_node(from_onnx(model)["Y"], FED)[0], run_in_runtime(model, FED)[0])


def test_what_the_caller_feeds_gives_none_until_stored_numbers_join_it():
    given, state = f", float[n, {K}] given", random_x((1, N, K))
    model = model_with("state = Unsqueeze (given, first)", given)
    y = run_as_node(from_onnx(model)["Y"], FED | {"initial_h": state})[0]
    assert_close(y, run_in_runtime(model, FED | {"given": state[0]})[0])
    with pytest.warns(UserWarning, match="stored initial_h"):
        from_onnx(model_with("state = Add (given, learned)", given))


def test_stored_state_is_followed_into_a_loop():
    model = model_with(f"""state = Loop (one, flag, many) <
        body = step (int64 i, bool go, float[1, n, {K}] h) => (bool on, float[1, n, {K}] next) {{
            on = Identity (go)
            "", next = GRU <hidden_size = {K}> (X, W, R, B, "", h)
        }}>""")
    with pytest.warns(UserWarning, match="stored initial_h") as caught:
        from_onnx(model)
    assert any("node 'next'" in str(warning.message) for warning in caught)


@pytest.mark.parametrize(
    "loop",
    [
        "Y = Loop (rounds, on, zero) <body = step (int64 i, bool go, {h}) => (bool still, {next})",
        "Y = Scan (zero, R) <num_scan_inputs = 1, body = step ({h}, float[m, k] row) => ({next})",
    ],
)
def test_stored_numbers_that_join_the_state_between_rounds_give_a_warning(loop):
    def convert(update):
        head = loop.format(h=f"float[1, 1, {K}] h", next=f"float[1, 1, {K}] next")
        model = onnx.parser.parse_model(f"""
            <ir_version: 10, opset_import: ["": 18]>
            graph (float[{T}, 1, {C}] X, int64 rounds, bool on) => (float[1, 1, {K}] Y) {{
                {head} {{
                    still = Identity (on)
                    "", last = GRU <hidden_size = {K}> (X, W, R, B, "", h)
                    next = {update}
                }}>
            }}""")
        model.graph.initializer.extend(numpy_helper.from_array(a, n) for n, a in STORED.items())
        return from_onnx(model)

    plain = convert("Identity (last)")
    with pytest.warns(UserWarning, match="stored initial_h"):
        assert_equal(convert("Add (last, learned)"), plain)


class Learned(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.h0 = torch.nn.GRU(C, K), torch.nn.Parameter(torch.randn(1, 1, K))

    def forward(self, x):
        return self.gru(x, self.h0.expand(1, x.shape[1], K).to(x.dtype).contiguous())[0]


@pytest.mark.parametrize(
    "options",
    [
        {"dynamo": True, "dynamic_shapes": ({1: "batch"},)},
        {"dynamo": False, "input_names": ["x"], "dynamic_axes": {"x": {1: "batch"}}},
    ],
)
def test_learned_state_from_pytorch_gives_a_warning(options):
    with pytest.warns(UserWarning, match="stored initial_h"):
        from_onnx(export(Learned(), torch.zeros(T, N, C), **options))
