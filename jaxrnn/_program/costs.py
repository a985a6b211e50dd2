"""Whether the engine is expected to beat XLA's own loop.

It nearly always does. XLA wins where it compiles a tiny step into a few scalar instructions, where
the engine would do one value's work in every row, and where there are too few steps to pay for
packing the weights. The figures are rough cycles, so only a clear loss counts.
"""

import math

from jaxrnn._program import axes, graph, moves
from jaxrnn._program.arithmetic import CYCLES
from jaxrnn._program.assemble import Program
from jaxrnn._program.builder import padded
from jaxrnn._program.graph import Op
from jaxrnn._program.reasons import NoGain
from jaxrnn._program.split import Parts

_VECTOR = 8
_MULTIPLY_ADDS = 24
"""In a cycle. XLA's products of a few rows reach about half."""

_INSTRUCTION = 25
_PRODUCT = 100
_TILE_ROWS = 16

_XLA_KERNEL = 200
_XLA_TINY_BYTES = 1024
"""XLA compiles a loop whose step touches less than this into one function, with no kernels."""

_CLEAR_RATIO = 1.25
_CLEAR_CYCLES = 50_000


def check(parts: Parts, program: Program) -> None:
    ours, theirs = _engine_cycles(parts, program), _xla_cycles(parts)
    if ours > _CLEAR_RATIO * theirs + _CLEAR_CYCLES:
        raise NoGain("XLA is expected to run it faster")


def _engine_cycles(parts: Parts, program: Program) -> float:
    groups, rows = parts.axes.count(parts.axes.groups), parts.axes.count(parts.axes.rows)
    step = packing = 0.0
    for node in program.step + program.sums:
        for piece in node.pieces:
            if node.is_product or node.name == "outer":
                weights = piece.count * padded(piece.width)
                step += _PRODUCT + max(rows, 2) * weights / _MULTIPLY_ADDS
                packing += weights / 2
            else:
                vectors = math.ceil(piece.width / _VECTOR)
                step += _INSTRUCTION * math.ceil(rows / _TILE_ROWS)
                step += rows * piece.count * (1 + vectors * CYCLES.get(node.name, 1))
    return groups * (packing + graph.likely(parts.core.length) * step)


def _xla_cycles(parts: Parts) -> float:
    core = parts.core
    ops = [op for op in core.ops if op.name not in moves.MOVES]
    touched = [*core.xs, *core.results, *core.carries]
    products = [op for op in ops if op.name in axes.DOTS]
    touched += [value for op in products for value in (*op.inputs, op.output)]
    step = sum(map(_xla_op_cycles, ops))
    if sum(value.size * value.dtype.itemsize for value in touched) > _XLA_TINY_BYTES:
        kernels = 2 + len(core.xs) + len(core.results) + 2 * len(products)
        step += _XLA_KERNEL * kernels + sum(value.size for value in touched) / _VECTOR
    return graph.likely(core.length) * step


def _xla_op_cycles(op: Op) -> float:
    if op.name in axes.DOTS:
        depth = math.prod(graph.likely(op.inputs[-1].shape[i]) for i in axes.sides(op)[1].summed)
        return 2 * op.output.size * depth / _MULTIPLY_ADDS
    size, cycles = max(value.size for value in op.inputs + op.outputs), CYCLES.get(op.name, 1)
    return 2 * math.ceil(size / _VECTOR) * cycles
