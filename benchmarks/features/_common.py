"""What the checks share."""

from collections.abc import Callable
from typing import Any

from benchmarks.cases import Case, Data, random_data
from benchmarks.contestants.jaxrnn import forward, make_layer
from benchmarks.contestants.jitted import compiled_pass
from benchmarks.timing import Budget, best_times, sampler

Call = Callable[[], Any]


def layer_call(case: Case, data: Data | None = None, **options: Any) -> Call:
    """jaxrnn on a case, just as the suite runs it, with more arrays for the layer's call."""
    weights, x, dy = data or random_data(case)
    return compiled_pass(forward, case.training, make_layer(case.cell, weights), x, dy, options)


def race(budget: Budget, *calls: Call) -> list[float]:
    """Each call's best time, warmed up, from alternating rounds."""
    for call in calls:
        call()
    samplers = {str(index): sampler(call) for index, call in enumerate(calls)}
    return list(best_times(samplers, budget).values())


def time_ratio(budget: Budget, call: Call, baseline: Call) -> float:
    seconds, baseline_seconds = race(budget, call, baseline)
    return seconds / baseline_seconds
