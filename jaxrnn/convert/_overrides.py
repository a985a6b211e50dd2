"""Tells whether an object still runs its framework's own code."""

import inspect
from collections.abc import Collection
from typing import Any


def overridden_methods(instance: Any, base: type, harmless: Collection[str]) -> list[str]:
    """The methods of `base`, but for the `harmless`, that a subclass or `instance` replaces."""
    classes = [cls for cls in type(instance).__mro__ if cls not in base.__mro__]
    names = {name for owner in (instance, *classes) for name in vars(owner)}
    return sorted(
        name
        for name in names
        if name not in harmless
        and inspect.isroutine(own := inspect.getattr_static(base, name, None))
        and inspect.getattr_static(instance, name) is not own
    )
