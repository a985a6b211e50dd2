"""from_torch on live modules that are reparametrised, compiled, quantised or tampered with."""

import functools
import io
import warnings

import jax
import pytest
import torch
from support import assert_close, assert_equal, random_inputs
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune

from jaxrnn.convert import from_torch

C, K = 3, 6
CLASSES = [nn.LSTM, nn.GRU, nn.RNN, nn.LSTMCell, nn.GRUCell, nn.RNNCell]

pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
    pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning"),
]


def make(cls):
    torch.manual_seed(0)
    return cls(C, K, **{"nonlinearity": "relu"} if cls in (nn.RNN, nn.RNNCell) else {})


def outputs(layer, module):
    """The layer's y and the module's, from a zero state. A cell takes two steps."""
    x = random_inputs(layer, time_major=True)[0]
    y = layer(x, time_major=True)[1]
    if hasattr(module, "num_layers"):
        return y, module(torch.tensor(x))[0].detach().numpy()
    state = module(torch.tensor(x[1]), module(torch.tensor(x[0])))
    return y[1], jax.tree.leaves(state)[0].detach().numpy()


def prune_twice(module, name):
    prune.l1_unstructured(module, name, 0.3)
    prune.random_unstructured(module, name, 0.3)


def prune_under_weight_norm(module, name):
    nn.utils.weight_norm(module, name)
    # Fewer than one row holds: a row of zeros has no direction.
    prune.l1_unstructured(module, f"{name}_v", K - 1)
    # Hooks run in order, and the norm needs the pruned direction.
    module._forward_pre_hooks.move_to_end(next(iter(module._forward_pre_hooks)))


@pytest.mark.parametrize("cls", [nn.LSTM, nn.GRUCell])
@pytest.mark.parametrize(
    "reparametrise",
    [
        prune_twice,
        prune_under_weight_norm,
        nn.utils.weight_norm,
        nn.utils.spectral_norm,
        parametrizations.weight_norm,
        parametrizations.spectral_norm,
        parametrizations.orthogonal,
        lambda module, name: parametrize.register_parametrization(module, name, nn.Dropout()),
    ],
)
def test_reparametrised_module_converts_with_its_current_weights(cls, reparametrise):
    module = make(cls)
    reparametrise(module, "weight_hh_l0" if cls is nn.LSTM else "weight_hh")
    with torch.no_grad():  # As an optimiser step does, this leaves cached weights behind.
        for parameter in module.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    before = {key: value.numpy().copy() for key, value in module.state_dict().items()}
    layer = from_torch(nn.Sequential(module))
    assert_equal({key: value.numpy() for key, value in module.state_dict().items()}, before)
    assert all(each.training for each in module.modules())
    assert_close(*outputs(layer, module.eval()))


def test_rnn_follows_the_mode_that_its_forward_reads():
    module = make(nn.RNN)
    module.nonlinearity = "tanh"
    assert_close(*outputs(from_torch(module), module))


def test_subclass_that_only_initialises_converts():
    class Wide(nn.GRU):
        def reset_parameters(self):
            for parameter in self.parameters():
                nn.init.normal_(parameter, std=0.5)

    module = make(Wide)
    assert_close(*outputs(from_torch(module), module))


def trace(module):
    return torch.jit.trace(module, torch.ones((2, 4, C) if hasattr(module, "mode") else (4, C)))


@pytest.mark.parametrize("compile_", [torch.jit.script, trace])
@pytest.mark.parametrize("cls", CLASSES)
def test_torchscript_of_pytorchs_own_module_converts(cls, compile_):
    module, file = make(cls), io.BytesIO()
    torch.jit.save(compile_(module), file)
    layer = from_torch(torch.jit.load(io.BytesIO(file.getvalue())))
    assert_close(*outputs(layer, module))


def test_trace_over_packed_sequences_converts():
    class Packed(nn.Sequential):
        def forward(self, x, lengths):
            return self[0](nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))[1]

    module = make(nn.GRU)
    traced = torch.jit.trace(Packed(module), (torch.ones(4, 2, C), torch.tensor([3, 4])))
    assert_close(*outputs(from_torch(traced), module))


def exported(module, *state):
    with warnings.catch_warnings(action="ignore"):
        return torch.export.export(module, (torch.ones(4, C), *state)).module()


@pytest.mark.parametrize("cls", CLASSES)
def test_export_of_pytorchs_own_module_converts(cls):
    module = make(cls) if "Cell" in cls.__name__ else cls(C, K, 2, bidirectional=True)
    assert_close(*outputs(from_torch(exported(nn.Sequential(module))), module))


def test_parameter_dict_is_a_state_dict():
    module = make(nn.GRU)
    assert_close(*outputs(from_torch(nn.ParameterDict(module.named_parameters())), module))


def quantised(module, dtype=torch.qint8):
    with warnings.catch_warnings(action="ignore"):
        return torch.ao.quantization.quantize_dynamic(nn.Sequential(module), {type(module)}, dtype)


@pytest.mark.parametrize("dtype", [torch.qint8, torch.float16])
@pytest.mark.parametrize("cls", [nn.LSTM, nn.GRU, nn.LSTMCell, nn.GRUCell, nn.RNNCell])
def test_dynamically_quantised_module_becomes_a_float_layer_with_a_warning(cls, dtype):
    module = make(cls) if "Cell" in cls.__name__ else cls(C, K, 2, bidirectional=True)
    model = quantised(module, dtype)
    with pytest.warns(UserWarning, match="quantised.*weights as floats"):
        layer = from_torch(model)
    weights = {name: weight.dequantize() for name, weight in model[0].get_weight().items()}
    module.load_state_dict(weights, strict=False)
    assert_close(*outputs(layer, module))
    # PyTorch also rounds each step's inputs, to 7 bits.
    assert_close(*outputs(layer, model[0]), tol=4 / 2**7)


@pytest.mark.parametrize("cls", [nn.LSTM, nn.GRUCell])
def test_state_dict_of_a_quantised_module_is_refused(cls):
    with pytest.raises(ValueError, match=r"'0\.' is quantised.*pass the module"):
        from_torch(quantised(make(cls)).state_dict())


class NormCell(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight_ih = nn.Parameter(torch.randn(4 * K, C))
        self.weight_hh = nn.Parameter(torch.randn(4 * K, K))
        self.norm = nn.LayerNorm(4 * K, elementwise_affine=False)

    def forward(self, x, h):
        return self.norm(x @ self.weight_ih.T + h @ self.weight_hh.T)


class Called(nn.GRU):
    def __call__(self, x):
        return super().__call__(2 * x)


class Permuted(nn.GRU):
    def permute_hidden(self, hx, permutation):
        return 2 * hx


def double(module, arguments, output=None):
    return jax.tree.map(lambda tensor: 2 * tensor, arguments if output is None else output)


def edited(edit, cls=nn.GRU):
    module = make(cls)
    edit(module)
    return module


def with_hook(cls=nn.GRU):
    return edited(lambda module: module.register_forward_hook(double), cls)


def add_raw_weight(module):
    module.weight_hh_l0_raw = nn.Parameter(torch.randn(3 * K, K))
    return module


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (NormCell, "NormCell is not just PyTorch's"),
        (lambda: nn.Sequential(NormCell()), "NormCell is not just PyTorch's"),
        (lambda: torch.jit.script(NormCell()), "NormCell is not just PyTorch's"),
        (lambda: exported(NormCell(), torch.ones(4, K)), "is not just PyTorch's"),
        (lambda: torch.jit.script(quantised(make(nn.LSTM))), "quantised LSTM is in TorchScript"),
        (lambda: trace(with_hook()), "GRU is not just PyTorch's"),
        (lambda: trace(with_hook(nn.GRUCell)), "GRUCell is not just PyTorch's"),
        (lambda: make(Called), "has a __call__ of its own"),
        (lambda: make(Permuted), "has a permute_hidden of its own"),
        (lambda: edited(lambda m: setattr(m, "forward", abs)), "has a forward of its own"),
        (with_hook, "forward hook 'double'"),
        (lambda: edited(lambda m: m.register_forward_pre_hook(double)), "forward hook 'double'"),
        (lambda: add_raw_weight(make(nn.GRU)), "also has 'weight_hh_l0_raw'"),
        (lambda: add_raw_weight(nn.Sequential(make(nn.GRU))), "there is 'weight_hh_l0_raw'"),
        (lambda: nn.GRU(C, K, device="meta"), "cannot read the values of"),
    ],
)
def test_module_that_may_compute_something_else_is_refused(source, message):
    with pytest.raises(ValueError, match=message):
        from_torch(source())


def test_patched_class_is_refused(monkeypatch):
    forward = nn.GRU.forward
    monkeypatch.setattr(nn.GRU, "forward", functools.wraps(forward)(lambda m, x: forward(m, 2 * x)))
    with pytest.raises(ValueError, match="has a forward of its own"):
        from_torch(make(nn.GRU))


def test_hook_on_all_modules_is_refused():
    with (
        nn.modules.module.register_module_forward_hook(double),
        pytest.raises(ValueError, match="forward hook 'double'"),
    ):
        from_torch(make(nn.GRU))
