"""Gives each register its place, and writes the words of ffi/program/program.h."""

import collections
import itertools
from typing import NamedTuple

import numpy as np

from jaxrnn._program import builder
from jaxrnn._program.builder import LINE, Node, Operand, Piece, Register, Space, padded
from jaxrnn._program.schedule import Stages, schedule
from jaxrnn._program.translate import Translation
from jaxrnn._runtime import _native

_ABSENT = (len(Space), 0, 0, 1)


class Program(NamedTuple):
    words: np.ndarray
    names: str
    step: list[Node]
    sums: list[Node]


def assemble(made: Translation, lane: np.dtype) -> Program:
    summed = [register for node in made.sums for register in node.sources]
    stages = schedule(made.step, [*made.carries.values(), *summed])
    if len(stages) % 2 == 0:
        stages.append([])
    for stage in stages[2:-1:2]:
        if not stage:  # Only another kind of instruction ends a stage of products.
            stage.append(Node("fill", [Piece(1, 1, Operand(Register(-1, 1, None)), [])]))
    shared = _close_loop(stages, made.carries)
    sections = [made.enter, [node for stage in stages for node in stage], made.leave, made.sums]

    places = _Places([node for section in sections for node in section], shared)
    places.allocate(stages)
    names = sorted({node.name for section in sections for node in section})
    counts = [sum(len(node.pieces) for node in section) for section in sections]
    builder.check_length(max(counts))
    instructions = []
    for node in itertools.chain(*sections):
        for piece in node.pieces:
            instructions += [names.index(node.name), node.array, piece.position]
            instructions += [piece.count, piece.width]
            for operand in [piece.target, *piece.sources, None, None, None][:4]:
                instructions += places.words(operand) if operand else _ABSENT
    # A loop may read a whole vector from the last element on.
    sizes = [places.sizes[space] + LINE for space in Space]
    builder.check_size(max(sizes))
    words = [_native.PROGRAM_VERSION, lane.itemsize, *sizes, *counts, *instructions]
    return Program(np.array(words, np.int64), ",".join(names), sections[1], made.sums)


def _times(stages: Stages) -> list[tuple[Node, int, int]]:
    """Each node, with the earliest and the latest time at which it may run.

    Threads that share the columns go through a stage of products each at its own pace.
    """
    timed: list[tuple[Node, int, int]] = []
    for stage in stages:
        first, last = len(timed), len(timed) + len(stage) - 1
        for i, node in enumerate(stage, first):
            timed.append((node, first, last) if node.is_product else (node, i, i))
    return timed


def _can_overwrite(node: Node, register: Register) -> bool:
    """Whether it reads each element of `register` only to compute the same one of its target."""
    piece = node.pieces[0]
    if len(node.pieces) > 1 or not piece.target or node.name.startswith(("reduce_", "lookup")):
        return False
    if node.is_product and piece.sources[0].register is register:
        return False
    own = [source for source in piece.sources if source.register is register]
    is_one_run = node.is_product or piece.count == 1
    return is_one_run and all(source[1:] == piece.target[1:] for source in own)


def _close_loop(stages: Stages, carries: dict[Register, Register]) -> dict[Register, Register]:
    """Finds the next values that can be written over their carries, and copies the others."""
    timed, shared = _times(stages), {}
    for carry, following in carries.items():
        maker, start, _ = next(entry for entry in timed if entry[0].target is following)
        later = [node for node, _, end in timed if end >= start and carry in node.sources]
        is_free = not later or (later == [maker] and _can_overwrite(maker, carry))
        if is_free and following.space is None:
            shared[following] = carry
        else:
            copy = Piece(1, carry.size, Operand(carry), [Operand(following)])
            stages[-1].append(Node("copy", [copy]))
    return shared


class _Places:
    def __init__(self, nodes: list[Node], shared: dict[Register, Register]) -> None:
        self.shared = shared
        self.sizes = dict.fromkeys(Space, 0)
        self.places: dict[Register, tuple[Space, int]] = {}
        self.rooms: dict[Register, int] = collections.defaultdict(int)
        for node in nodes:
            for piece in node.pieces:
                if piece.target:
                    register = shared.get(piece.target.register, piece.target.register)
                    runs = 1 if node.has_matrix else piece.count
                    width = 1 if node.name.startswith("reduce_") else piece.width
                    end = piece.target.offset + (runs - 1) * piece.target.stride + padded(width)
                    self.rooms[register] = max(self.rooms[register], padded(end))
        for register in self.rooms:
            if register.space is not None:
                self.places[register] = self._new(register.space, self.rooms[register])

    def allocate(self, stages: Stages) -> None:
        """Places the registers that last for less than a step. Those of a size take turns."""
        timed = _times(stages)
        seen = collections.defaultdict(set)
        for number, stage in enumerate(stages):
            for node in stage:
                for register in [node.target, *node.sources]:
                    seen[register].add(number)
        readers = collections.defaultdict(list)
        for node, _, end in timed:
            for register in dict.fromkeys(node.sources):
                readers[register].append((end, node))

        # For each space and size, the places, each with its last register.
        pools: dict[tuple[Space, int], dict[int, Register]] = collections.defaultdict(dict)
        for node, start, _ in timed:
            register = node.target
            if not register or register in self.places or register in self.shared:
                continue
            space = Space.TILE if len(seen[register]) == 1 and not node.is_product else Space.STATE
            pool = pools[space, self.rooms[register]]
            for offset, last in reversed(pool.items()):  # The most recent is the likeliest in L1.
                later = [reader for end, reader in readers[last] if end >= start]
                if not later or (later == [node] and _can_overwrite(node, last)):
                    del pool[offset]
                    break
            else:
                _, offset = self._new(space, self.rooms[register])
            pool[offset], self.places[register] = register, (space, offset)

    def words(self, operand: Operand) -> tuple[int, ...]:
        space, offset = self.places[self.shared.get(operand.register, operand.register)]
        return space, offset + operand.offset, operand.stride, operand.step

    def _new(self, space: Space, room: int) -> tuple[Space, int]:
        self.sizes[space] += room
        return space, self.sizes[space] - room
