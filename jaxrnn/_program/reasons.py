"""Saying why a scan is not fused, at the user's own line."""

import os
import sysconfig
import traceback
from collections.abc import Iterable, Sequence

import jax
from jax.extend.core import JaxprEqn

from jaxrnn._program.graph import Op

_MACHINERY = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    os.path.dirname(jax.__file__) + os.sep,
    sysconfig.get_path("stdlib") + os.sep,
    "<frozen",
)


class Unfusable(Exception):
    """The engine cannot run this step."""

    @classmethod
    def at(cls, op: Op, problem: str = "is not supported") -> "Unfusable":
        return cls(f"`{op.name}` at {location(op.origins)} {problem}")


class NoGain(Unfusable):
    """The engine could run this step, but XLA is as quick."""


def location(equations: Sequence[JaxprEqn]) -> str:
    """The user's line of an equation, given with the calls around it."""
    tracebacks = filter(None, (eqn.source_info.traceback for eqn in equations))
    return _users_line((f.file_name, f.line_num) for each in tracebacks for f in each.frames)


def here() -> str:
    """The user's line that is running."""
    return _users_line((f.f_code.co_filename, line) for f, line in traceback.walk_stack(None))


def _users_line(frames: Iterable[tuple[str, int]]) -> str:
    """The innermost line outside all installed packages, or failing that outside JAX."""
    lines = [f"{file}:{line}" for file, line in frames if not file.startswith(_MACHINERY)]
    return min(lines, key=lambda line: f"-packages{os.sep}" in line, default="an unknown line")
