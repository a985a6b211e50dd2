"""Runs the cases. Only one contestant's process is awake at any moment."""

import platform
import sys
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.cases import Arrays, Case
from benchmarks.contestants.remote import Contestant
from benchmarks.timing import Budget, best_times

# float32 sums in different orders differ by about 1e-6; a wrong gate or a lost bias by about 1.
TOLERANCE = 1e-4


@dataclass(frozen=True)
class Outcome:
    """By contestant, for those that can run the case. `errors` are the peers' against jaxrnn."""

    case: Case
    seconds: dict[str, float]
    variants: dict[str, str]
    errors: dict[str, float]

    @property
    def fastest_peer(self) -> str | None:
        peers = [name for name in self.seconds if name != "jaxrnn"]
        return min(peers, key=self.seconds.__getitem__, default=None)

    def speedup(self, peer: str | None) -> float | None:
        """How many times as fast as `peer` jaxrnn is, if that peer ran."""
        return self.seconds[peer] / self.seconds["jaxrnn"] if peer in self.seconds else None


@dataclass(frozen=True)
class Race:
    """`versions` has every contestant that was asked for, with None for a missing one."""

    machine: dict[str, Any]
    peak_gflops: float
    budget: Budget
    versions: dict[str, str | None]
    outcomes: list[Outcome]

    @property
    def peers(self) -> list[str]:
        return [name for name in self.versions if name != "jaxrnn"]

    def share_of_peak(self, outcome: Outcome) -> float:
        return outcome.case.flops / outcome.seconds["jaxrnn"] / (self.peak_gflops * 1e9)


def run(cases: list[Case], peers: list[str], budget: Budget) -> Race:
    with ExitStack() as stack:
        everyone = {name: stack.enter_context(Contestant(name)) for name in ["jaxrnn", *peers]}
        versions = {name: contestant.version() for name, contestant in everyone.items()}
        if versions["jaxrnn"] is None:
            raise SystemExit("jaxrnn is not installed: run `make bench`, or `pip install -e .`")
        present = {name: everyone[name] for name, version in versions.items() if version}
        ours = everyone["jaxrnn"]
        machine = ours.call(_machine)
        # A low peak would flatter us, so it too is the best of several measurements.
        peaks = [ours.call(_fma_peak)]
        outcomes = []
        for number, case in enumerate(cases, 1):
            print(f"[{number}/{len(cases)}] {case}", file=sys.stderr)
            outcomes.append(_run_case(case, present, budget))
            if number % 8 == 0 or number == len(cases):
                peaks.append(ours.call(_fma_peak))
    return Race(machine, max(peaks), budget, versions, outcomes)


def _run_case(case: Case, contestants: Mapping[str, Contestant], budget: Budget) -> Outcome:
    variants = {
        name: variant for name, one in contestants.items() if (variant := one.prepare(case))
    }
    # Computing the results also warms everyone up.
    ours = contestants["jaxrnn"].results()
    errors = {
        name: _worst_error(contestants[name].results(), ours)
        for name in variants
        if name != "jaxrnn"
    }
    seconds = best_times({name: contestants[name].sample for name in variants}, budget)
    return Outcome(case, seconds, variants, errors)


def _worst_error(theirs: Arrays, ours: Arrays) -> float:
    """The largest relative error in norm over all results, or NaN if there is one."""

    def norm(array: np.ndarray) -> float:
        # Not `np.linalg.norm`: BLAS would leave threads spinning in this process.
        return float(np.sqrt(np.square(array).sum()))

    tiny = np.finfo(np.float32).tiny.item()
    errors = [norm(theirs[name] - ours[name]) / (norm(theirs[name]) + tiny) for name in ours]
    return float(np.max(errors))


# These run in jaxrnn's process, so that this one never starts JAX's threads.


def _machine() -> dict[str, Any]:
    import jaxrnn

    cpu = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):
        cpu = Path("/proc/cpuinfo").read_text().split("model name\t: ")[1].splitlines()[0]
    return {"cpu": cpu, **jaxrnn.info()}


def _fma_peak() -> float:
    from jaxrnn._runtime import fma_peak

    return fma_peak()
