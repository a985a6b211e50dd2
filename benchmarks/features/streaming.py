"""One step at a time, where the cost of a call counts for more than its arithmetic."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax

from benchmarks.cases import CELLS, Shape, all_cases, random_data
from benchmarks.contestants.flax import CELL_CLASSES, cell_params
from benchmarks.contestants.jaxrnn import make_layer
from benchmarks.contestants.jitted import compiled
from benchmarks.features._common import race
from benchmarks.targets import Figure
from benchmarks.timing import Budget

_SHAPE = Shape("streaming", batch=1, inputs=128, hidden=128, steps=1000)

# (weights, carry, x_t) -> (carry, y_t)
Step = Callable[[Any, Any, jax.Array], Any]


def _layer_step(layer: Any, carry: Any, x: jax.Array) -> Any:
    return layer.step(carry, x)


def _scanned(step: Step) -> Step:
    return lambda weights, carry, xs: jax.lax.scan(partial(step, weights), carry, xs)


def streaming(budget: Budget) -> Iterator[Figure]:
    """How many times as fast as Flax's fastest cell `step` is, with N=1 and C=K=128."""
    for case in all_cases([_SHAPE], CELLS, ["inference"]):
        weights, x, _ = random_data(case)
        layer, xs = make_layer(case.cell, weights), x.swapaxes(0, 1)
        carry = layer.initial_carry((_SHAPE.batch,))
        variables = {"params": cell_params(case.cell, weights)}
        steps = [(_layer_step, layer)]
        steps += [(cell(_SHAPE.hidden).apply, variables) for cell in CELL_CLASSES[case.cell]]

        ours, *flax = race(budget, *(compiled(step, w, carry, xs[0]) for step, w in steps))
        yield Figure(f"{case.cell}, one jitted step", min(flax) / ours, "≥", 1)
        ours, *flax = race(budget, *(compiled(_scanned(step), w, carry, xs) for step, w in steps))
        yield Figure(f"{case.cell}, a scan of {len(xs):,} steps", min(flax) / ours, "≥", 1.5)
