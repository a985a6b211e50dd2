"""Automatic meshes: making a custom call something that XLA can spread over devices.

Left alone, XLA gathers a custom call's operands and runs all of it on every device. What it can
split is a leading axis that all operands and results have: the handlers' group axis. So one axis
is cut into a shard for each device, and the shards become the outermost groups.

Shardings are chosen after lowering, so which axis to cut is a guess. A wrong one costs
communication, never correctness.
"""

import math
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


class Layout(NamedTuple):
    """How a pass's arrays become a handler's, which have one group axis and one batch axis."""

    problem: Problem
    sizes: Axes
    shards: int
    cut: int
    """The axis that is cut into shards, numbered as by `Axes.numbered`."""

    @classmethod
    def choose(cls, problem: Problem, sizes: Axes, devices: int) -> "Layout":
        """Cuts the outermost of the group and batch axes that give the most shards."""
        whole = sizes.groups + sizes.batch
        if not whole or any(jax.export.is_symbolic_dim(n) or n == 0 for n in (*whole, sizes.time)):
            return cls(problem, sizes, 1, 0)
        counts = [math.gcd(size, devices) for size in whole]
        return cls(problem, sizes, max(counts), counts.index(max(counts)))

    @property
    def flat_sizes(self) -> Axes:
        groups, rows = math.prod(self.sizes.groups), math.prod(self.sizes.batch)
        if self.cut >= len(self.sizes.groups):
            groups, rows = groups * self.shards, rows // self.shards
        return Axes((groups,), self.sizes.time, (rows,))

    def _cut_position(self, name: str) -> int | None:
        """Where the array called `name` has the axis that is cut. Weights have no batch axis."""
        numbers = self.sizes.numbered().leading(self.problem, name)
        return numbers.index(self.cut) if self.cut in numbers else None

    def flatten(self, name: str, array: jax.Array) -> jax.Array:
        """An operand as the handler takes it."""
        leading = self.sizes.leading(self.problem, name)
        own = array.shape[len(leading) :]
        is_shared = self.problem.is_weight(name) and array.size == math.prod(own)
        if is_shared and self.shards == 1:
            return array.reshape(1, *own)
        array = jnp.broadcast_to(array, leading + own)
        if self.shards > 1:
            if (at := self._cut_position(name)) is None:
                array = jax.lax.broadcast(array, (self.shards,))
            else:
                array = array.reshape(*leading[:at], self.shards, -1, *array.shape[at + 1 :])
                array = jnp.moveaxis(array, at, 0)
        return array.reshape(self.flat_sizes.leading(self.problem, name) + own)

    def restore(self, name: str, array: jax.Array) -> jax.Array:
        """A handler's result as the pass returns it."""
        own = array.shape[len(self.flat_sizes.leading(self.problem, name)) :]
        shape = self.sizes.leading(self.problem, name) + own
        if self.shards == 1:
            return array.reshape(shape)
        if (at := self._cut_position(name)) is None:
            # A weight's gradient from each shard of the rows: this sum becomes the all-reduce.
            return array.reshape(self.shards, *shape).sum(0)
        array = array.reshape(self.shards, *shape[:at], -1, *shape[at + 1 :])
        return jnp.moveaxis(array, 0, at).reshape(shape)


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
