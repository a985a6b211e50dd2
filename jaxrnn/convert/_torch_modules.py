"""Reads a live PyTorch module, once it is known to run nothing but PyTorch's own recurrence."""

import sys
from typing import Any, NamedTuple

from jaxrnn.convert._checkpoints import Entries
from jaxrnn.convert._messages import listing, type_name
from jaxrnn.convert._overrides import forward_hooks, overridden_methods, refuse_hooks
from jaxrnn.convert._torch_compiled import (
    exported_operator,
    is_own_script,
    is_quantised_script,
    traced_nonlinearity,
)
from jaxrnn.convert._torch_names import (
    COPIES,
    MENTIONS_WEIGHT,
    WEIGHT_KEY,
    choose_prefix,
    refuse_copies_above,
)

_CLASSES = ("LSTM", "GRU", "RNN", "LSTMCell", "GRUCell", "RNNCell")
_CELL_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
_NONLINEARITIES = {"RNN_TANH": "tanh", "RNN_RELU": "relu"}
# These make, print, move or save a module. Any other method may be part of a call.
_HARMLESS = (
    *("__init__", "reset_parameters", "__repr__", "extra_repr", "_get_name"),
    *("flatten_parameters", "_apply", "to", "train", "eval", "__getstate__", "__setstate__"),
    *("state_dict", "_save_to_state_dict", "load_state_dict", "_load_from_state_dict"),
)
_VOUCH = "If it keeps PyTorch's recurrence, pass its state_dict()."


class Module(NamedTuple):
    """What a module computes with."""

    weights: Entries
    nonlinearity: str | None
    dropout: float
    is_quantised: bool = False


def read_module(torch: Any, model: Any, prefix: str) -> Module:
    """The recurrent module that `prefix` chooses in `model`."""
    modules = {
        f"{name}." if name else "": module
        for name, module in model.named_modules()
        # A parametrisation's modules are named after the weight that they compute.
        if "parametrizations" not in name.split(".")
    }
    bases = {name: _base_class(torch, module) for name, module in modules.items()}
    keys = [name + key for name, module in modules.items() for key in _own_tensors(module)]
    found = [name for name in modules if bases[name] or is_own_script(torch, modules[name])]
    if prefix or not found:
        found += [name for name in modules if is_quantised_script(torch, modules[name])]
        # A module of another class with the usual names may be meant, and is refused by name.
        found += [match["prefix"] for key in keys if (match := WEIGHT_KEY.fullmatch(key))]
    prefix = choose_prefix(dict.fromkeys(found), prefix, keys)
    module = modules[prefix[: prefix.rfind(".") + 1]]
    base = bases.get(prefix)
    refuse_copies_above(keys, prefix)

    if is_quantised_script(torch, module):
        raise ValueError(
            f"from_torch: the quantised {module.original_name} is in TorchScript, which hides its "
            "weights. Pass the module that it was compiled from."
        )
    if not base and (operator := exported_operator(torch, model, prefix)):
        weights = dict(module.named_parameters(recurse=False))
        return Module(weights, _NONLINEARITIES.get(operator.removesuffix("_cell").upper()), 0.0)
    is_script = isinstance(module, torch.jit.ScriptModule)
    if not (base or is_own_script(torch, module)):
        name = module.original_name if is_script else type_name(module)
        raise ValueError(
            f"from_torch: {name} is not just PyTorch's LSTM, GRU, RNN or one of their cells, so "
            f"its forward may compute anything. {_VOUCH}"
        )
    if base and (methods := overridden_methods(module, base, _HARMLESS)):
        raise ValueError(
            f"from_torch: {type_name(module)} has a {' and a '.join(methods)} of its own, which "
            f"may compute anything. {_VOUCH}"
        )
    _refuse_hooks(module)

    # `forward` reads the mode, which the constructor derives from `nonlinearity`.
    nonlinearity = _NONLINEARITIES.get(getattr(module, "mode", ""))
    nonlinearity = nonlinearity or getattr(module, "nonlinearity", None)
    dropout = getattr(module, "dropout", 0.0) if hasattr(module, "mode") else 0.0
    if is_script:
        return Module(module.state_dict(), nonlinearity or traced_nonlinearity(module), dropout)
    if isinstance(module, torch.nn.RNNBase | torch.nn.RNNCellBase):
        _refuse_copies(module)
        return Module(_weights_in_use(module), nonlinearity, dropout)
    weights = {name: weight.dequantize() for name, weight in module.get_weight().items()}
    biases = {name: bias for name, bias in module.get_bias().items() if bias is not None}
    return Module(weights | biases, nonlinearity, dropout, is_quantised=True)


def _base_class(torch: Any, module: Any) -> type | None:
    spaces = (torch.nn, sys.modules.get("torch.ao.nn.quantized.dynamic"))
    classes = (getattr(space, name, None) for space in spaces for name in _CLASSES)
    return next((cls for cls in classes if cls and isinstance(module, cls)), None)


def _own_tensors(module: Any) -> list[str]:
    tensors = (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False))
    return [name for name, _ in tensors]


def _refuse_hooks(module: Any) -> None:
    """Refuses all hooks but those with which PyTorch itself recomputes a weight."""
    from torch.nn.utils.prune import BasePruningMethod
    from torch.nn.utils.spectral_norm import SpectralNorm
    from torch.nn.utils.weight_norm import WeightNorm

    known = [cls.__call__ for cls in (BasePruningMethod, SpectralNorm, WeightNorm)]
    before = module._forward_pre_hooks.values()
    recomputing = [hook for hook in before if type(hook).__call__ in known]
    hooks = [hook for hook in forward_hooks(module) if hook not in recomputing]
    refuse_hooks(f"from_torch: {type_name(module)}", hooks)


def _refuse_copies(module: Any) -> None:
    """Refuses versions of a weight that no hook reads: code outside may compute it from them."""
    hooks = module._forward_pre_hooks.values()
    computed = [getattr(hook, "_tensor_name", None) or hook.name for hook in hooks]
    read = {f"{name}_{part}" for name in computed for part in ("orig", "mask", "g", "u", "v")}
    copies = [
        name
        for name in _own_tensors(module)
        if MENTIONS_WEIGHT.match(name) and not WEIGHT_KEY.fullmatch(name) and name not in read
    ]
    if copies:
        raise ValueError(f"from_torch: the module also has {listing(copies)}, {COPIES}")


def _weights_in_use(module: Any) -> Entries:
    """The weights of the next call in evaluation mode, where nothing is drawn or iterated."""
    modes = {each: each.training for each in module.modules()}
    try:
        for each in modes:
            each.training = False
        # What the hooks last computed is older than the last optimiser step or `load_state_dict`.
        for hook in module._forward_pre_hooks.values():
            hook(module, ())
        if hasattr(module, "_flat_weights"):
            module._update_flat_weights()
            weights = dict(zip(module._flat_weights_names, module._flat_weights, strict=True))
        else:
            weights = {name: getattr(module, name) for name in _CELL_WEIGHTS}
    finally:
        for each, mode in modes.items():
            each.training = mode
    return {name: weight for name, weight in weights.items() if weight is not None}
