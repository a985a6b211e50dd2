"""Automatic meshes: making a custom call something that XLA can spread over devices.

Left alone, XLA gathers a custom call's operands and runs all of it on every device. What it can
split is a leading axis that all operands and results have: the handlers' group axis. So the rows
are cut into a shard for each device, and the shards become the outermost groups.

Shardings are chosen after lowering, so which axis to cut is a guess. A wrong one costs
communication, never correctness.
"""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.interpreters import mlir

from jaxrnn._ops.shapes import Axes
from jaxrnn._plain.problem import Problem


def automatic_devices(ctx: mlir.LoweringRuleContext) -> int:
    """Over how many devices the compiler may spread the operation that is being lowered."""
    avals: Sequence[Any] = ctx.avals_in
    for mesh in (aval.sharding.mesh for aval in avals):
        if not mesh.empty:
            return math.prod(mesh.shape[name] for name in mesh.auto_axes)
    return getattr(ctx.module_context.axis_context, "num_devices", 1)


def cuts_for(sizes: Sequence[int], devices: int) -> tuple[int, ...]:
    """Cuts the outermost axis that gives every device a shard, or else several axes."""
    if any(jax.export.is_symbolic_dim(size) or size == 0 for size in sizes):
        return (1,) * len(sizes)
    first = next((i for i, size in enumerate(sizes) if size % devices == 0), 0)
    cuts = [1] * first
    for size in sizes[first:]:
        cuts.append(math.gcd(size, devices // math.prod(cuts)))
    return tuple(cuts)


class Layout(NamedTuple):
    """How a pass's arrays become a handler's, which have one group axis and one batch axis."""

    problem: Problem
    sizes: Axes
    cuts: tuple[int, ...]
    """Into how many pieces each group and batch axis is cut."""

    @classmethod
    def choose(cls, problem: Problem, sizes: Axes, devices: int) -> "Layout":
        has_steps = not jax.export.is_symbolic_dim(sizes.time) and sizes.time > 0
        return cls(
            problem, sizes, cuts_for(sizes.groups + sizes.batch, devices if has_steps else 1)
        )

    @property
    def is_cut(self) -> bool:
        return math.prod(self.cuts) > 1

    @property
    def _flat_sizes(self) -> Axes:
        row_shards = math.prod(self.cuts[len(self.sizes.groups) :])
        groups, rows = math.prod(self.sizes.groups), math.prod(self.sizes.batch)
        return Axes((groups * row_shards,), self.sizes.time, (rows // row_shards,))

    def _pieces(self, name: str) -> tuple[list[int], list[int]]:
        """For each leading axis of an array, the number of pieces and their size.

        A weight counts as having batch axes too, with a copy for each piece.
        """
        numbers = self.sizes.numbered().leading(self.problem, name)
        counts = [1 if number is None else self.cuts[number] for number in numbers]
        leading = self.sizes.leading(self.problem, name)
        sizes = [size // count for size, count in zip(leading, counts, strict=True)]
        copies = self.cuts[len(counts) :] if self.problem.is_weight(name) else ()
        return [*counts, *copies], sizes + [1] * len(copies)

    def flatten(self, name: str, array: jax.Array) -> jax.Array:
        """An operand as the handler takes it."""
        leading = self.sizes.leading(self.problem, name)
        own = array.shape[len(leading) :]
        if self.problem.is_weight(name) and array.size == math.prod(own) and not self.is_cut:
            return array.reshape(1, *own)
        array = jnp.broadcast_to(array, leading + own)
        if self.is_cut:
            counts, sizes = self._pieces(name)
            rank, blocks = len(counts), _interleave(counts, sizes)
            array = jnp.expand_dims(array, range(len(leading), rank))
            array = jnp.broadcast_to(array, (*map(operator.mul, counts, sizes), *own))
            array = jnp.moveaxis(array.reshape(blocks + own), range(0, 2 * rank, 2), range(rank))
        return array.reshape(self._flat_sizes.leading(self.problem, name) + own)

    def restore(self, name: str, array: jax.Array) -> jax.Array:
        """A handler's result as the pass returns it."""
        leading = self.sizes.leading(self.problem, name)
        own = array.shape[len(self._flat_sizes.leading(self.problem, name)) :]
        if self.is_cut:
            counts, sizes = self._pieces(name)
            rank = len(counts)
            array = array.reshape(*counts, *sizes, *own)
            array = jnp.moveaxis(array, range(rank), range(0, 2 * rank, 2))
            # Each copy of a weight has its own gradient. Their sum becomes the all-reduce.
            if rank > len(leading):
                array = array.sum(range(2 * len(leading), 2 * rank))
        return array.reshape(leading + own)


def _interleave(first: Sequence[int], second: Sequence[int]) -> tuple[int, ...]:
    return tuple(value for pair in zip(first, second, strict=True) for value in pair)


def split_attributes(ctx: mlir.LoweringRuleContext) -> dict[str, mlir.ir.Attribute]:
    """Marks a custom call as divisible along its first axis, and no other.

    Shardy reads the rule to propagate shardings, and XLA the number to split the call. JAX's own
    linear algebra does the same, but neither is documented: tests check the compiled program.
    """
    factors: dict[str, int] = {}

    def mapping(aval: Any) -> str:
        # Shardy's factors are i, j, ..., z, z_1, z_2, ...
        factors["i"], names = aval.shape[0], ["i"]
        for size in aval.shape[1:]:
            index = len(factors)
            names.append(chr(ord("i") + index) if index < 18 else f"z_{index - 17}")
            factors[names[-1]] = size
        return f"[{', '.join(names)}]"

    operands, results = (", ".join(map(mapping, avals)) for avals in (ctx.avals_in, ctx.avals_out))
    sizes = ", ".join(f"{name}={size}" for name, size in factors.items())
    rule = f"#sdy.op_sharding_rule<({operands})->({results}) {{{sizes}}}, custom>"
    return {
        "mhlo.frontend_attributes": mlir.ir_attribute({"num_batch_dims": "1"}),
        "sdy.sharding_rule": mlir.ir.Attribute.parse(rule),
    }
