"""Timing a workload, and comparing its outputs with float64."""

import math
import time
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrnn._cli.case import FIXED_SCALE_TYPES, Case
from jaxrnn._cli.workloads import Workload
from jaxrnn._runtime import recording_plans

_TOLERANCES = {
    "float64": 1e-12,
    "float32": 1e-5,
    "float16": 2e-3,
    "bfloat16": 1e-2,
    "int8": 2e-2,
    **dict.fromkeys(FIXED_SCALE_TYPES, 5e-2),
}


class Errors(NamedTuple):
    """Norms of an output's difference from float64."""

    output: str
    l1: float
    l2: float
    linf: float
    relative: float
    """The Frobenius norm of the difference over that of the float64 output."""
    tolerance: float
    passed: bool


def default_tolerance(case: Case) -> float:
    """Each layer rounds its output anew, and independent errors add in squares."""
    return _TOLERANCES[case.dtype] * math.sqrt(case.sizes.layers)


def time_calls(workload: Workload, repetitions: int) -> tuple[list[float], Any]:
    """The seconds of each call after one that compiles and warms up, and what the last returned."""
    seconds = []
    for _ in range(1 + repetitions):
        returned = None  # Frees the last call's results, off the clock.
        arguments = jax.block_until_ready(workload.arguments())
        start = time.perf_counter()
        returned = jax.block_until_ready(workload.function(*arguments))
        seconds.append(time.perf_counter() - start)
    return seconds[1:], returned


def plans(workload: Workload) -> list[str]:
    """How each kernel of one more call cuts up its work."""
    arguments = jax.block_until_ready(workload.arguments())
    with recording_plans() as recorded:
        jax.block_until_ready(workload.function(*arguments))
    return recorded


def errors_of(name: str, actual: Any, expected: Any, tolerance: float) -> Errors:
    expected = np.asarray(expected, np.float64).ravel()
    difference = np.abs(np.asarray(actual, np.float64).ravel() - expected)
    l2, norm = float(np.linalg.norm(difference)), float(np.linalg.norm(expected))
    relative = l2 / norm if norm else math.inf if l2 else 0.0
    l1, linf = float(difference.sum()), float(difference.max())
    return Errors(name, l1, l2, linf, relative, tolerance, passed=relative <= tolerance)


def check(workload: Workload, returned: Any, tolerance: float) -> list[Errors]:
    actual, expected = workload.outputs(returned), workload.reference()
    return [errors_of(name, actual[name], expected[name], tolerance) for name in sorted(expected)]
