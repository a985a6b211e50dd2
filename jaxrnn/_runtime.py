"""The extension: loading it, registering its handlers, and its settings."""

import contextlib
import importlib
import os
import re
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import jaxlib

from jaxrnn._cores import usable_cores

_OLDEST_JAXLIB = "0.10.2"

_TARGET_VERSION = 1
"""Exported programs name the targets, so a new version must be registered beside this one."""


def _check_jaxlib(version: str) -> None:
    """Registering handlers with a runtime older than their headers breaks its whole CPU backend."""

    def numbers(text: str) -> list[int]:
        return [int(part) for part in re.findall(r"\d+", text)[:3]]

    if numbers(version) < numbers(_OLDEST_JAXLIB):
        raise ImportError(
            f"jaxrnn needs jaxlib {_OLDEST_JAXLIB} or newer, but {version} is installed. "
            "Run `pip install --upgrade jax jaxlib`."
        )


def _load_extension() -> Any:
    try:
        return importlib.import_module("jaxrnn._native")
    except ModuleNotFoundError as error:
        raise ImportError(
            f"jaxrnn's compiled extension is not in {os.path.dirname(__file__)}. Python started in "
            "a source checkout finds the sources first: start it elsewhere, or install with "
            "`pip install -e .`."
        ) from error


def _load_cuda_handlers() -> dict[str, Any]:
    """Those of the optional extension. Its absence or failure must not stand in the CPU's way."""
    try:
        return importlib.import_module("jaxrnn._cuda").handlers()
    except ModuleNotFoundError:
        return {}
    except ImportError as error:
        warnings.warn(f"jaxrnn's CUDA kernels cannot be loaded: {error}", stacklevel=2)
        return {}


def target(name: str) -> str:
    """The name under which XLA knows a handler."""
    return f"jaxrnn_{name}_v{_TARGET_VERSION}"


def _apply_environment() -> None:
    isa, threads = os.environ.get("JAXRNN_ISA"), os.environ.get("JAXRNN_NUM_THREADS")
    if isa and isa not in _native.available_isas():
        raise ValueError(
            f"JAXRNN_ISA must be one of {_native.available_isas()} on this CPU, got {isa!r}."
        )
    if threads and (not threads.strip().isdecimal() or int(threads) < 1):
        raise ValueError(f"JAXRNN_NUM_THREADS must be a positive integer, got {threads!r}.")
    # Only now: nanobind would report one that a traceback keeps alive as a leak.
    settings = _native.current_settings()
    settings.isa = isa or settings.isa
    settings.max_threads = min(int(threads), 2**31 - 1) if threads else usable_cores()
    _native.set_settings(settings)


def _is_the_command() -> bool:
    """Whether this process is `jaxrnn ...` or `python -m jaxrnn ...`."""
    program = sys.orig_argv[-len(sys.argv) :][:1]
    return [os.path.basename(name) for name in program] == ["jaxrnn"]


def _report_in_one_line(error: Exception) -> None:
    """If nobody catches `error`, the process ends as for the command's other errors."""
    usual = sys.excepthook

    def report(kind: type[BaseException], uncaught: BaseException, traceback: Any) -> None:
        if uncaught is not error:
            return usual(kind, uncaught, traceback)
        print(f"jaxrnn: error: {error}", file=sys.stderr)
        sys.exit(2)

    sys.excepthook = report


try:
    _check_jaxlib(jaxlib.__version__)
    _native = _load_extension()
    _apply_environment()
except (ImportError, ValueError) as _error:
    # The command's `main` cannot report these: Python imports the package before it gets there.
    if _is_the_command():
        _report_in_one_line(_error)
    raise
cuda_handlers = _load_cuda_handlers()
for _platform, _handlers in [("cpu", _native.handlers()), ("CUDA", cuda_handlers)]:
    for _name, _handler in _handlers.items():
        jax.ffi.register_ffi_target(target(_name), _handler, platform=_platform)
        jax.ffi.register_ffi_target_as_batch_partitionable(target(_name))


@contextlib.contextmanager
def override(**choices: Any) -> Iterator[None]:
    """Changes the process's settings for a while, for tests and benchmarks.

    ffi/engine/settings.h describes them. They are read when a kernel runs, not when it is
    compiled, so wait for results before leaving the block.
    """
    before, settings = _native.current_settings(), _native.current_settings()
    for name, value in choices.items():
        setattr(settings, name, _native.Split[value] if name == "split" else value)
    _native.set_settings(settings)
    try:
        yield
    finally:
        _native.set_settings(before)


@contextlib.contextmanager
def recording_plans() -> Iterator[list[str]]:
    """Gives a list that, after the block, has a line for the plan of each kernel that ran in it."""
    plans: list[str] = []
    try:
        with override(record_plans=True):
            yield plans
    finally:
        plans += _native.take_plans()


def has_cpu_backend() -> bool:
    """Whether `JAX_PLATFORMS` leaves the CPU in."""
    return "cpu" in (jax.config.values["jax_platforms"] or "cpu").split(",")


def _probe(measure: bool) -> tuple[int, float]:
    """Asks a handler, since only there can XLA's thread pool be seen."""
    results = [jax.ShapeDtypeStruct((), jnp.int32), jax.ShapeDtypeStruct((), jnp.float32)]
    cpu = jax.local_devices(backend="cpu")[0]
    with jax.ensure_compile_time_eval(), jax.default_device(cpu):
        threads, peak = jax.ffi.ffi_call(target("probe"), results)(measure=measure)
    return int(threads), float(peak)


def fma_peak() -> float:
    """Measures the float32 GFLOP/s of nothing but multiply-adds, on all threads in use."""
    return _probe(measure=True)[1] / 1e9


def info() -> dict[str, Any]:
    """What the kernels run on.

    `JAXRNN_ISA` forces an instruction set. `JAXRNN_NUM_THREADS` caps the threads, in place of the
    cores that the process may use. Both are read when jaxrnn is imported.

    Returns:
        `isa`, the instruction set in use; `available_isas`, all that this CPU runs; `threads`, the
            most that one call uses; and `cuda`, whether the CUDA kernels are installed.

    Example:
        >>> jaxrnn.info()["isa"] in jaxrnn.info()["available_isas"]
        True
    """
    settings = _native.current_settings()
    return {
        "isa": settings.isa,
        "available_isas": _native.available_isas(),
        "threads": _probe(measure=False)[0] if has_cpu_backend() else settings.max_threads,
        "cuda": bool(cuda_handlers),
    }


def export_checks() -> list[jax.export.DisabledSafetyCheck]:
    """The `disabled_checks` that `jax.export` needs for a function that calls the kernels.

    The exported program runs wherever jaxrnn has been imported.

    Example:
        >>> layer = jaxrnn.GRU.init(jax.random.key(0), 3, 8)
        >>> export = jax.export.export(jax.jit(layer), disabled_checks=jaxrnn.export_checks())
        >>> export(jnp.ones((5, 3))).call(jnp.ones((5, 3)))[1].shape
        (5, 8)
    """
    check = jax.export.DisabledSafetyCheck.custom_call
    return [check(target(name)) for name in _native.handlers() | cuda_handlers if name != "probe"]
