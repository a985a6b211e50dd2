"""Errors that say what was found, and what to install."""

import contextlib
import importlib
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

_MOST_LISTED = 12

DEQUANTISED = (
    "is quantised. The layer has its weights as floats and does not round its inputs, so the "
    "results differ by that rounding. For int8 again, see jaxrnn.quantize."
)


def listing(names: Iterable[str]) -> str:
    """The names for a message, cut short where a whole model's would drown it."""
    quoted = [repr(name) for name in names]
    more = f" and {len(quoted) - _MOST_LISTED} more" if len(quoted) > _MOST_LISTED else ""
    return ", ".join(quoted[:_MOST_LISTED]) + more or "nothing"


def type_name(value: Any) -> str:
    """The class of `value` with its package, since every framework has an `LSTM`."""
    package = type(value).__module__.partition(".")[0]
    return f"{package}.{type(value).__name__}".removeprefix("builtins.")


@contextlib.contextmanager
def failing_as(message: str) -> Iterator[None]:
    """For a library's call on the user's data: given damaged data, a parser may raise anything."""
    try:
        yield
    except Exception as error:
        raise ValueError(f"{message}: {error}") from error


def require(package: str, purpose: str) -> ModuleType:
    """Imports an optional dependency."""
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError as error:
        if error.name != package:
            raise
        raise ImportError(f"{purpose} needs {package}: pip install {package}") from None
