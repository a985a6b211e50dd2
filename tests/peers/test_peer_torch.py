"""Values and gradients against PyTorch, and its modules and files through the converters."""

import argparse
import re

import jax
import numpy as np
import pytest
import safetensors.torch
import torch
from support import assert_close, assert_equal, random_inputs, random_layer, values_and_gradients
from torch import nn
from torch.nn.utils import rnn

import jaxrnn
from jaxrnn.convert import from_torch, to_torch

C, K, T = 3, 6, 7
LENGTHS = [4, 7, 1, 5, 2]
MODULES = {
    "lstm": (nn.LSTM, {}),
    "lstm_projection": (nn.LSTM, {"proj_size": 4}),
    "gru": (nn.GRU, {}),
    "rnn_tanh": (nn.RNN, {}),
    "rnn_relu": (nn.RNN, {"nonlinearity": "relu"}),
}

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections is not supported with oneDNN")


def make_module(name, **options):
    """PyTorch starts weights and biases alike at random."""
    torch.manual_seed(0)
    cls, preset = MODULES[name]
    return cls(C, K, batch_first=True, **preset, **options)


def to_state(module, carry):
    """PyTorch's state is h or (h, c), each with one row for every level and direction."""
    parts = jax.tree.leaves(carry)
    if isinstance(module, nn.LSTM):
        return torch.stack(parts[1::2]), torch.stack(parts[::2])
    return torch.stack(parts)


def to_carry(state, like):
    parts = state
    if isinstance(state, tuple):
        parts = [part for h, c in zip(*state, strict=True) for part in (c, h)]
    return jax.tree.unflatten(jax.tree.structure(like), list(parts))


def run_packed(module, x, carry):
    packed = rnn.pack_padded_sequence(x, LENGTHS, batch_first=True, enforce_sorted=False)
    y, state = module(packed, to_state(module, carry))
    return to_carry(state, carry), rnn.pad_packed_sequence(y, batch_first=True, total_length=T)[0]


def as_numpy(tree):
    return jax.tree.map(lambda tensor: tensor.detach().numpy(), tree)


def assert_same_values(layer, module):
    x, carry, _ = random_inputs(layer, (len(LENGTHS),), T)
    expected = run_packed(module, *jax.tree.map(torch.tensor, (x, carry)))
    assert_close(layer(x, carry, lengths=LENGTHS, implementation="ffi"), as_numpy(expected))


def weight_gradients(module):
    """PyTorch's gradients, cleared where `to_torch` writes a constant zero and not a weight."""
    gradients = {name: weight.grad.numpy() for name, weight in module.named_parameters()}
    for name, gradient in gradients.items():
        if name.startswith("bias_hh"):
            gradient[: 2 * K if isinstance(module, nn.GRU) else None] = 0
    return gradients


# Rounding can flip a ReLU at zero, so its gradients are compared in float64.
@pytest.mark.parametrize(
    ("name", "dtype", "tol"),
    [(n, torch.float64, 1e-12) if "relu" in n else (n, torch.float32, 1e-5) for n in MODULES],
)
def test_values_and_gradients_of_three_bidirectional_layers_on_packed_sequences(name, dtype, tol):
    module = make_module(name, num_layers=3, bidirectional=True, dtype=dtype)
    with jax.enable_x64(dtype == torch.float64):
        layer = from_torch(module)
        x, carry, cotangents = random_inputs(layer, (len(LENGTHS),), T)
        actual = values_and_gradients(
            layer, x, carry, cotangents, lengths=np.array(LENGTHS), implementation="ffi"
        )
        d_layer, *d_inputs = actual["gradients"]
        d_weights = to_torch(d_layer)

    inputs = jax.tree.map(lambda array: torch.tensor(array, requires_grad=True), [x, carry])
    values = run_packed(module, *inputs)
    seeds = [torch.tensor(cotangent) for cotangent in jax.tree.leaves(cotangents)]
    torch.autograd.backward(jax.tree.leaves(values), seeds)

    assert_close(actual["values"], as_numpy(values), tol)
    assert_close(d_inputs, jax.tree.map(lambda tensor: tensor.grad.numpy(), inputs), tol)
    assert_close(d_weights, weight_gradients(module), tol)


@pytest.mark.parametrize("name", MODULES)
@pytest.mark.parametrize(
    "options", [{}, {"num_layers": 2, "bias": False}, {"bidirectional": True}], ids=str
)
def test_module_converts_and_comes_back(name, options):
    module = make_module(name, **options)
    layer = from_torch(module)
    assert_same_values(layer, module)

    other = make_module(name, **options)
    other.reset_parameters()
    other.load_state_dict({key: torch.from_numpy(w) for key, w in to_torch(layer).items()})
    assert_same_values(layer, other)


@pytest.mark.parametrize("name", MODULES)
def test_layer_made_here_runs_in_pytorch(name):
    layer, module = random_layer(name, C, K), make_module(name)
    module.load_state_dict({key: torch.from_numpy(w) for key, w in to_torch(layer).items()})
    assert_same_values(layer, module)


@pytest.mark.parametrize(
    ("cls", "options"),
    [(nn.LSTMCell, {}), (nn.GRUCell, {}), (nn.RNNCell, {"nonlinearity": "relu", "bias": False})],
)
def test_cell_converts(cls, options):
    torch.manual_seed(0)
    cell = cls(C, K, **options)
    layer = from_torch(cell)
    x, carry, _ = random_inputs(layer)
    x_t, state = jax.tree.map(torch.tensor, (x[:, 0], carry))
    expected = cell(x_t, state[::-1])[::-1] if cls is nn.LSTMCell else cell(x_t, state)
    assert_close(layer.step(carry, x[:, 0], implementation="ffi")[0], as_numpy(expected))


def make_model():
    encoder = make_module("rnn_relu", num_layers=2, dropout=0.25)
    return nn.ModuleDict(
        {"encoder": encoder, "decoder": make_module("gru"), "out": nn.Linear(K, 2)}
    )


def test_module_inside_a_model_keeps_its_options():
    layer = from_torch(make_model(), prefix="encoder.")
    assert (type(layer), layer.dropout, layer.layers[1].activation) == (jaxrnn.Stack, 0.25, "relu")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", ["model.pt", "model.pth.tar", "model.safetensors"])
def test_training_checkpoint_loads(tmp_path, name, dtype):
    model, path = nn.ModuleDict({"module": make_model()}).to(dtype), tmp_path / name
    if name.endswith("safetensors"):
        safetensors.torch.save_file(model.state_dict(), path)
    else:
        optimizer = {"state": {0: {"exp_avg": torch.ones(2)}}, "param_groups": [{"lr": 0.1}]}
        torch.save({"epoch": 3, "state_dict": model.state_dict(), "optimizer": optimizer}, path)
    layer = from_torch(path, prefix="decoder.")
    assert_equal(layer, from_torch(model, prefix="decoder."))
    assert_same_values(layer, model["module"]["decoder"].float())


def test_layer_does_not_follow_later_changes_to_its_module():
    module = make_module("rnn_tanh")
    layer = from_torch(module)
    module.reset_parameters()
    assert_equal(layer, from_torch(make_module("rnn_tanh")))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (make_model, "as weights only"),
        (lambda: {"state_dict": {}, "args": argparse.Namespace()}, "as weights only"),
        (lambda: torch.ones(2), "must hold a state dict, got torch.Tensor"),
    ],
)
def test_file_of_anything_but_weights_is_refused(tmp_path, make, message):
    torch.save(make(), tmp_path / "model.pt")
    with pytest.raises(ValueError, match=message):
        from_torch(tmp_path / "model.pt")


@pytest.mark.parametrize("contents", [b"", b"hello", b"version 1\n"])
def test_file_that_is_no_checkpoint_is_refused(tmp_path, contents):
    (tmp_path / "model.pt").write_bytes(contents)
    with pytest.raises(ValueError, match=r"cannot load .*model\.pt"):
        from_torch(tmp_path / "model.pt")


@pytest.mark.parametrize("is_zip", [True, False])
def test_checkpoint_cut_anywhere_is_refused(tmp_path, is_zip):
    path, state = tmp_path / "model.pt", make_module("lstm", num_layers=8).state_dict()
    torch.save(state, path, _use_new_zipfile_serialization=is_zip)
    whole = path.read_bytes()
    for size in (*range(1, 200), 5000):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=re.escape(f"cannot load {path}")):
            from_torch(path)


@pytest.mark.parametrize("dtype", ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz"])
@pytest.mark.parametrize("name", ["model.pt", "model.safetensors"])
def test_float8_weights_load(tmp_path, name, dtype):
    module, path = make_module("gru"), tmp_path / name
    state = {
        key: w.to(getattr(torch, f"float8_{dtype}")) if "weight" in key else w
        for key, w in module.state_dict().items()
    }
    (torch.save if name.endswith("pt") else safetensors.torch.save_file)(state, path)
    module.load_state_dict({key: w.float() for key, w in state.items()})
    assert_same_values(from_torch(path), module)


def test_sparse_weights_load(tmp_path):
    module, path = make_module("gru"), tmp_path / "model.pt"
    torch.save({key: w.to_sparse() for key, w in module.state_dict().items()}, path)
    assert_same_values(from_torch(path), module)


class Residual(nn.GRUCell):
    def forward(self, x, h):
        return h + super().forward(x, h)


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (make_model, {}, "'encoder.', 'decoder.'"),
        (lambda: nn.Linear(C, K), {}, "no recurrent layer.*'weight', 'bias'"),
        (lambda: Residual(C, K), {}, "Residual has a forward of its own"),
        (lambda: make_module("rnn_relu"), {"activation": "tanh"}, "the module has 'relu'"),
    ],
)
def test_module_that_cannot_be_converted_is_refused(make, options, message):
    with pytest.raises(ValueError, match=message):
        from_torch(make(), **options)
