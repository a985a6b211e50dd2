"""Tells Griffe, which reads the docstrings for the reference, what it cannot see in the source."""

import re
from typing import Any

import griffe


class Conventions(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        """Griffe shows doctests as code only under the heading `Examples`."""
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?m)^Example:$", "Examples:", obj.docstring.value)

    def on_class_instance(self, *, cls: griffe.Class, **_: Any) -> None:
        """Layers and linen modules are dataclasses, so their fields are their constructors."""
        is_layer = any(str(decorator.value) == "pytree" for decorator in cls.decorators)
        if is_layer or cls.module.name == "linen_layers":
            dataclass = griffe.ExprName("dataclasses.dataclass")
            cls.decorators.append(griffe.Decorator(dataclass, lineno=None, endlineno=None))
