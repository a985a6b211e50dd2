"""Real sequences: padding, episode boundaries and a second direction should all cost little."""

from collections.abc import Iterator

import numpy as np

import jaxrnn
from benchmarks.cases import CELLS, SHAPES, all_cases, named_cases, random_data
from benchmarks.contestants.jaxrnn import forward, make_layer
from benchmarks.contestants.jitted import compiled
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


def bidirectional(budget: Budget) -> Iterator[Figure]:
    """Time of a `Bidirectional` on one row with K = 128, over the time of one direction."""
    for case in all_cases([SHAPES["stream"]], CELLS, ["inference"]):
        weights, x, _ = random_data(case)
        plain = [make_layer(case.cell, weights) for _ in range(2)]
        for name, layers in {"": plain, ", packed": [*map(jaxrnn.pack, plain)]}.items():
            both = compiled(forward, jaxrnn.Bidirectional(*layers), x)
            ratio = time_ratio(budget, both, compiled(forward, layers[0], x))
            yield Figure(f"{case}{name}", ratio, "≤", 1.3)
