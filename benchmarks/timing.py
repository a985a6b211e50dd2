"""Timing that stands up to a noisy machine.

Noise only ever adds time, so the best time is the estimate. A machine's speed also drifts, so
rivals take short turns in rounds, and a slow spell hits them all.
"""

import argparse
import math
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

# Repeats some work for about the given seconds, at least once, and returns each duration.
Sampler = Callable[[float], list[float]]


class Budget(NamedTuple):
    rounds: int
    seconds: float


def add_budget_arguments(parser: argparse.ArgumentParser) -> None:
    def count(text: str) -> int:
        if int(text) < 1:
            raise argparse.ArgumentTypeError(f"expected at least 1, got {text}")
        return int(text)

    def duration(text: str) -> float:
        if not 0 <= float(text) < math.inf:
            raise argparse.ArgumentTypeError(f"expected a finite time, 0 or more, got {text}")
        return float(text)

    parser.add_argument(
        "--rounds", type=count, default=5, help="turns for each rival (default: %(default)s)"
    )
    parser.add_argument(
        "--seconds",
        type=duration,
        default=0.1,
        help="length of a turn, which has at least one call (default: %(default)s)",
    )


def sample(work: Callable[[], object], seconds: float) -> list[float]:
    durations = []
    deadline = time.perf_counter() + seconds
    while True:
        start = time.perf_counter()
        work()
        end = time.perf_counter()
        durations.append(end - start)
        if end >= deadline:
            return durations


def sampler(work: Callable[[], object]) -> Sampler:
    return partial(sample, work)


def best_times(samplers: Mapping[str, Sampler], budget: Budget) -> dict[str, float]:
    """Each rival's best time in seconds. A different one opens each round."""
    best = dict.fromkeys(samplers, math.inf)
    names = list(samplers)
    for _ in range(budget.rounds):
        for name in names:
            best[name] = min(best[name], *samplers[name](budget.seconds))
        names.append(names.pop(0))
    return best
