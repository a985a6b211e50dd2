"""Real batches: padding should cost nothing, and episode boundaries next to nothing."""

from collections.abc import Iterator

import numpy as np

from benchmarks.cases import named_cases
from benchmarks.features._common import layer_call, time_ratio
from benchmarks.targets import Figure
from benchmarks.timing import Budget


def ragged(budget: Budget) -> Iterator[Figure]:
    """Time with shuffled lengths spread evenly over [1, T], over the time at full length."""
    for case in named_cases("agent", "text"):
        even = np.linspace(1, case.shape.steps, case.shape.batch).round().astype(np.int32)
        lengths = np.random.default_rng(0).permutation(even)
        ratio = time_ratio(budget, layer_call(case, lengths=lengths), layer_call(case))
        yield Figure(str(case), ratio, "≤", 0.7)


def resets(budget: Budget) -> Iterator[Figure]:
    """Time with resets at 5% of the steps, over the time with none."""
    for case in named_cases("agent", "text"):
        boundaries = np.random.default_rng(0).random((case.shape.batch, case.shape.steps)) < 0.05
        ratio = time_ratio(budget, layer_call(case, resets=boundaries), layer_call(case))
        yield Figure(str(case), ratio, "≤", 1.1)
