"""One pass at a time through all the layers of a case.

The layers' own gradient runs FWD, BWD and UPD as one program, so to time them apart they are
chained here. Arrays that each layer has are kept in dicts by its place, such as "layer_0/forward/".

Between passes a tape has the leading group axis that the handlers take. Were it reshaped on its way
into BWD, XLA would copy it before and after, even when it is donated.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxrnn._cli.case import Case
from jaxrnn._ops.primitives import bind, bwd_p, fwd_p, upd_p
from jaxrnn._plain import passes
from jaxrnn._plain.cell import Arrays
from jaxrnn._plain.problem import Problem


class Operands(NamedTuple):
    """All that the passes read, but for the tapes."""

    x: jax.Array
    dy: jax.Array
    weights: dict[str, Arrays]
    states: dict[str, Arrays]
    d_states: dict[str, Arrays]
    inputs: Arrays
    """What FWD gave the layers above the first as their x."""


class Results(NamedTuple):
    outputs: Arrays
    tapes: Arrays
    inputs: Arrays


def _stacks(case: Case, dtype: np.dtype) -> list[dict[str, Problem]]:
    alone = case.sizes.layers == len(case.directions) == 1
    return [
        {
            "" if alone else f"layer_{i}/{direction}/": Problem(
                cell, dtype, reverse=direction == "reverse", time_major=True
            )
            for i, cell in enumerate(case.cells)
        }
        for direction in case.directions
    ]


def _labelled(prefix: str, arrays: Arrays) -> Arrays:
    return {prefix + name: array for name, array in arrays.items()}


def _grouped(tape: jax.Array) -> jax.Array:
    return tape.reshape(1, *tape.shape)


class Network(NamedTuple):
    """Each pass takes the operands and the tapes, and returns `Results`."""

    case: Case
    stacks: list[dict[str, Problem]]
    run_fwd: passes.Pass
    run_bwd: passes.Pass
    run_upd: passes.Pass

    @classmethod
    def of_kernels(cls, case: Case) -> Self:
        kernels = (functools.partial(bind, primitive) for primitive in (fwd_p, bwd_p, upd_p))
        return cls(case, _stacks(case, case.float_type), *kernels)

    @classmethod
    def in_float64(cls, case: Case) -> Self:
        stacks = _stacks(case, jnp.dtype("float64"))
        return cls(case, stacks, passes.forward, passes.backward, passes.update)

    def layers(self) -> Iterator[tuple[str, Problem]]:
        for stack in self.stacks:
            yield from stack.items()

    def run(self, pass_name: str, operands: Operands, tapes: Arrays) -> Results:
        if pass_name in ("inference", "fwd"):
            return self._forward(operands, saves=pass_name == "fwd")
        if pass_name == "upd":
            return Results(self._update(operands, tapes), {}, {})
        outputs, tapes = self._backward(operands, tapes)
        if pass_name == "bwd+upd":
            outputs |= self._update(operands, tapes)
        return Results(outputs, tapes, {})

    def _forward(self, operands: Operands, saves: bool) -> Results:
        outputs: Arrays = {}
        tapes, inputs, tops = {}, {}, []
        for stack in self.stacks:
            x = operands.x
            for i, (place, problem) in enumerate(stack.items()):
                if i > 0:
                    inputs[place] = x
                given = {"x": x, **operands.weights[place], **operands.states[place]}
                results = self.run_fwd(problem, given, problem.outputs + ("tape",) * saves)
                x = results.pop("y")
                if saves:
                    tapes[place] = _grouped(results.pop("tape"))
                outputs |= _labelled(place, results)
            tops.append(x)
        concat = self.case.direction == "concat"
        outputs["y"] = jnp.concatenate(tops, -1) if concat else functools.reduce(jnp.add, tops)
        return Results(outputs, tapes, inputs)

    def _backward(self, operands: Operands, tapes: Arrays) -> tuple[Arrays, Arrays]:
        outputs: Arrays = {}
        new_tapes, bottoms = {}, []
        concat = self.case.direction == "concat"
        tops = jnp.split(operands.dy, 2, -1) if concat else [operands.dy] * len(self.stacks)
        for stack, dy in zip(self.stacks, tops, strict=True):
            for place, problem in reversed(stack.items()):
                read = {k: w for k, w in operands.weights[place].items() if not k.endswith("bias")}
                tape = tapes[place].squeeze(0)
                given = {"tape": tape, "y": dy, **operands.d_states[place], **read}
                results = self.run_bwd(problem, given, ("tape", "x", *problem.cell.state_sizes))
                dy, new_tapes[place] = results.pop("x"), _grouped(results.pop("tape"))
                outputs |= _labelled(place + "d_", results)
            bottoms.append(dy)
        outputs["d_x"] = functools.reduce(jnp.add, bottoms)
        return outputs, new_tapes

    def _update(self, operands: Operands, tapes: Arrays) -> Arrays:
        outputs: Arrays = {}
        for place, problem in self.layers():
            given = {"x": operands.inputs.get(place, operands.x), "tape": tapes[place].squeeze(0)}
            results = self.run_upd(problem, given, tuple(problem.cell.weight_shapes))
            outputs |= _labelled(place + "d_", results)
        return outputs
