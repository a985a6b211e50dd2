"""Values that sink into the denormal range, where some CPUs compute a hundred times slower."""

from collections.abc import Iterator

import numpy as np

from benchmarks.cases import GATES, SHAPES, Shape, all_cases, random_data
from benchmarks.features._common import layer_call, race, time_ratio
from benchmarks.targets import Figure
from benchmarks.timing import Budget

_LONG = Shape("long", batch=16, inputs=32, hidden=64, steps=2000)
# Wide enough for constant weights to drive the gates into the tails of the sigmoid.
_WIDE = SHAPES["text"]._replace(steps=16)


def denormals(budget: Budget) -> Iterator[Figure]:
    """Time on data that breeds denormals, over the time on random data."""
    for case in all_cases([_WIDE], GATES):
        data = random_data(case)
        weights = {name: np.full_like(array, -0.1) for name, array in data.weights.items()}
        calls = [
            layer_call(case, data._replace(weights=weights, x=np.full_like(data.x, value)))
            for value in (0.1, -0.1)
        ]
        usual, *constant = race(budget, layer_call(case, data), *calls)
        label = f"{case.cell} {case.mode}, weights −0.1 and x ±0.1"
        yield Figure(label, max(constant) / usual, "≤", 1.1)
    for case in all_cases([_LONG], GATES, ["training"]):
        data = random_data(case)
        last_only = data.dy.copy()
        last_only[:, :-1] = 0
        decaying = layer_call(case, data._replace(dy=last_only))
        label = f"{case.cell}, a gradient that decays over {_LONG.steps:,} steps"
        yield Figure(label, time_ratio(budget, decaying, layer_call(case, data)), "≤", 1.1)
