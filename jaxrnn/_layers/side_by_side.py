"""Applies two layers so that their calls of the kernels become one pair.

A layer checks and converts its arrays, calls `Steps.run`, and converts the results. To have both
calls in hand at once, the second layer is applied from inside the first one's `Steps.run`.
"""

import dataclasses
from typing import Any, NamedTuple

import jax

from jaxrnn._layers.recurrent import Carry, RecurrentLayer
from jaxrnn._layers.steps import Steps
from jaxrnn._layers.weighted import CellLayer
from jaxrnn._ops.autodiff import run_fused
from jaxrnn._ops.pair import run_pair
from jaxrnn._plain.cell import Arrays
from jaxrnn._plain.passes import Pass

Applied = tuple[Carry, Any]


class Side(NamedTuple):
    """A layer, and its arguments other than x."""

    layer: RecurrentLayer
    carry: Carry
    steps: Steps
    key: jax.Array | None

    @property
    def calls_at_most_once(self) -> bool:
        """And outside any loop. A layer with options makes no call: the interpreter runs it."""
        return isinstance(self.layer, CellLayer) and not self.steps.changed_arguments()

    def apply(self, x: jax.Array, intercept: Pass | None = None) -> Applied:
        steps = dataclasses.replace(self.steps, intercept=intercept)
        return self.layer._apply(x, self.carry, steps, self.key)


def apply_both(first: Side, second: Side, x: jax.Array) -> tuple[Applied, Applied]:
    """The carry and y of each."""
    # A single step stays a call of its own, which a fused scan around it can take in.
    is_one_step = first.steps.length_of(x) == 1
    if is_one_step or not (first.calls_at_most_once and second.calls_at_most_once):
        return first.apply(x), second.apply(x)

    second_applied: Applied | None = None

    def on_first_call(*first_call: Any) -> Arrays:
        nonlocal second_applied
        first_outputs: Arrays | None = None

        def on_second_call(*second_call: Any) -> Arrays:
            nonlocal first_outputs
            first_outputs, second_outputs = run_pair(first_call, second_call)
            return second_outputs

        second_applied = second.apply(x, on_second_call)
        return first_outputs or run_fused(*first_call)

    first_applied = first.apply(x, on_first_call)
    return first_applied, second_applied or second.apply(x)
