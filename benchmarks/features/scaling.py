"""Time and memory as the problem grows. Measuring memory needs Linux and glibc."""

import ctypes
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from benchmarks.cases import MODES, SHAPES, Case, Shape, all_cases, named_cases
from benchmarks.features._common import layer_call, race
from benchmarks.targets import Figure
from benchmarks.timing import Budget
from benchmarks.worker import Worker

_AXES = {"T": "steps", "N": "batch"}
_FLOAT_BYTES = 4


def scaling(budget: Budget) -> Iterator[Figure]:
    """Time for ten times the steps or the batch, over the original time."""
    for case in named_cases("agent", "series"):
        calls = [layer_call(_tenfold(case, axis)) for axis in _AXES]
        original, *grown = race(budget, layer_call(case), *calls)
        for axis, seconds in zip(_AXES, grown, strict=True):
            yield Figure(f"{case}, 10 × {axis}", seconds / original, "≤", 11)


def memory(_: Budget) -> Iterator[Figure]:
    """Resident memory that an LSTM's call adds: results, temporaries and scratch.

    Floats are counted per added row, step and hidden unit.
    """
    for case in all_cases([SHAPES["agent"]], ["lstm"], MODES):
        for axis in _AXES:
            grown = _tenfold(case, axis)
            yield Figure(f"{case}, 10 × {axis}: ratio", _peak(grown) / _peak(case), "≤", 11)
            if case.training:
                yield Figure(f"{case}, 10 × {axis}: floats", _added_floats(case, grown), "≤", 10)
    # Few rows take another path than many. Both are long, so that growth would dwarf the noise.
    long = [Shape("32 rows", 32, 128, 128, 500), Shape("1 row", 1, 128, 128, 16_000)]
    for case in all_cases(long, ["lstm"], ["inference"]):
        # y itself is one float. Scratch that grew with T would be at least one more.
        scratch = _added_floats(case, _tenfold(case, "T")) - 1
        yield Figure(f"{case}, 10 × T: floats besides y", scratch, "≤", 0.1)


def _tenfold(case: Case, axis: str) -> Case:
    field = _AXES[axis]
    return case._replace(shape=case.shape._replace(**{field: 10 * getattr(case.shape, field)}))


def _added_floats(small: Case, large: Case) -> float:
    def units(case: Case) -> int:
        return case.shape.batch * case.shape.steps * case.shape.hidden

    return (_peak(large) - _peak(small)) / _FLOAT_BYTES / (units(large) - units(small))


@cache
def _peak(case: Case) -> int:
    """In a fresh process, so that scratch kept from an earlier call cannot hide."""
    with Worker() as worker:
        return worker.call(_peak_of_first_call, case)


def _peak_of_first_call(case: Case) -> int:
    """The kernel's own high-water mark, since XLA's accounts leave our scratch out."""

    def high_water_mark() -> int:
        (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
        return 1024 * int(kilobytes)

    # A tiny call pages the code in, which would otherwise count.
    layer_call(case._replace(shape=Shape("tiny", 2, 2, 2, 2)))()
    call = layer_call(case)
    # Give back what the compiler freed, or the call could reuse it unseen. Then reset the mark.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = high_water_mark()
    call()
    return high_water_mark() - before
