"""How well the kernels use more cores, and how they bear having to share them."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from statistics import fmean

from benchmarks.cases import LARGE, SHAPES, named_cases
from benchmarks.contestants.remote import Contestant
from benchmarks.targets import Figure
from benchmarks.timing import Budget, best_times
from benchmarks.worker import Worker, core_count


def threads(budget: Budget) -> Iterator[Figure]:
    """How many times as fast two threads are as one."""
    with (
        Contestant("jaxrnn", JAXRNN_NUM_THREADS="1") as one,
        Contestant("jaxrnn", JAXRNN_NUM_THREADS="2") as two,
    ):
        for case in named_cases(*LARGE, "agent"):
            one.prepare(case)
            two.prepare(case)
            times = best_times({"one": one.sample, "two": two.sample}, budget)
            yield Figure(str(case), times["one"] / times["two"], "≥", 1.7)


def busy(budget: Budget) -> Iterator[Figure]:
    """Mean time with a busy process on every core, over the mean time on an idle machine."""
    # Means, because the best of many short calls is one that happened not to be interrupted.
    with Contestant("jaxrnn") as contestant, ExitStack() as stack:
        hogs = [stack.enter_context(Worker()) for _ in range(core_count())]
        for index, hog in enumerate(hogs):
            hog.call(_pin, index)
            hog.start(_spin)
        for case in named_cases(*SHAPES):
            contestant.prepare(case)
            contestant.sample(0)
            idle, loaded = [], []
            # Turns are long, to span many of the scheduler's time slices.
            for _ in range(min(budget.rounds, 2)):
                idle += contestant.sample(budget.seconds)
                with ExitStack() as load:
                    for hog in hogs:
                        load.enter_context(hog.awake())
                    loaded += contestant.sample(3 * budget.seconds)
            yield Figure(str(case), fmean(loaded) / fmean(idle), "≤", 4)


def _pin(index: int) -> None:
    if sys.platform == "linux":
        os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[index]])


def _spin() -> None:
    """Keeps a core busy, but never outlives the benchmark."""
    parent = os.getppid()
    while os.getppid() == parent:
        sum(range(100_000))
