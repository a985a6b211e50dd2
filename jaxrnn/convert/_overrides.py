"""Tells whether an object still runs its framework's own code."""

import inspect
from collections.abc import Collection
from typing import Any

from jaxrnn.convert._messages import listing, type_name

_ENTRY_POINTS = ("forward", "call")


def overridden_methods(instance: Any, base: type, harmless: Collection[str]) -> list[str]:
    """The methods of `base`, but for the `harmless`, that a subclass, `instance` or a patch has."""
    classes = [cls for cls in type(instance).__mro__ if cls not in base.__mro__]
    names = {name for owner in (instance, *classes) for name in vars(owner)}
    overridden = {
        name
        for name in names
        if name not in harmless
        and inspect.isroutine(own := inspect.getattr_static(base, name, None))
        and inspect.getattr_static(instance, name) is not own
    }
    return sorted(overridden | {name for name in _ENTRY_POINTS if _is_patched(base, name)})


def refuse_hooks(owner: str, hooks: Collection[Any]) -> None:
    if hooks:
        names = (getattr(hook, "__name__", type_name(hook)) for hook in hooks)
        raise ValueError(
            f"{owner} runs the forward hook {listing(names)}, which may change its inputs, weights "
            "or outputs. If it only watches, remove it first."
        )


def forward_hooks(module: Any) -> list[Any]:
    """The hooks that PyTorch runs around a call of `module`."""
    from torch.nn.modules import module as everywhere

    return [
        *module._forward_pre_hooks.values(),
        *module._forward_hooks.values(),
        *everywhere._global_forward_pre_hooks.values(),
        *everywhere._global_forward_hooks.values(),
    ]


def _is_patched(base: type, name: str) -> bool:
    """Goes by the method's globals, since `functools.wraps` copies `__module__`."""
    method = inspect.getattr_static(base, name, None)
    home = getattr(method, "__globals__", {}).get("__name__", "")
    return method is not None and home.partition(".")[0] != base.__module__.partition(".")[0]
