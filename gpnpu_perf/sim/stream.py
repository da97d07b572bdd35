"""The order in which a kernel's instructions run, without copying the bodies of loops."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpnpu_perf.kernel import Kernel
from gpnpu_perf.kernel import program as p
from gpnpu_perf.kernel.unroll import expand, is_strided
from gpnpu_perf.timeline import Array


@dataclass(frozen=True)
class Stream:
    """A *step* is one execution of an instruction, numbered from 0."""

    instructions: list[p.Instruction]  # as written, with no Loop among them
    order: Array  # per step, its instruction
    shifts: Array  # per step, how far its loops have moved a transfer's source and target

    def per_step(self, value_of: Callable[[Any], int]) -> Array:
        """A number that depends only on the instruction, for every step."""
        return np.array([value_of(one) for one in self.instructions], np.int64)[self.order]

    def steps_of(self, *kinds: type) -> Array:
        return np.flatnonzero(self.is_a(*kinds))

    def is_a(self, *kinds: type) -> Array:
        types, codes = self._types
        return np.array([issubclass(kind, kinds) for kind in types], bool)[codes]

    @cached_property
    def nbytes(self) -> Array:
        return self.per_step(lambda one: one.nbytes if isinstance(one, p.Transfer) else 0)

    @cached_property
    def regions(self) -> tuple[Array, Array]:
        """The steps that enter and leave each region, in the order entered."""
        enters = self.steps_of(p.Enter)
        leave_of, open_regions = {}, []
        marks = self.steps_of(p.Enter, p.Leave)
        for step, entering in zip(marks.tolist(), np.isin(marks, enters).tolist(), strict=True):
            if entering:
                open_regions.append(step)
            else:
                leave_of[open_regions.pop()] = step
        return enters, np.array([leave_of[step] for step in enters.tolist()], np.int64)

    @cached_property
    def _types(self) -> tuple[list[type], Array]:
        codes: dict[type, int] = {}
        written = [codes.setdefault(type(one), len(codes)) for one in self.instructions]
        return list(codes), np.array(written, np.int8)[self.order]


def stream_of(kernel: Kernel) -> Stream:
    instructions: list[p.Instruction] = []
    order, shifts = _flatten(_with_regular_loops(kernel), instructions, 0)
    return Stream(instructions, order, shifts)


def _with_regular_loops(kernel: Kernel) -> list[p.Instruction]:
    """Write out the loops in which more than a transfer's addresses differs by iteration."""

    def varies(step: p.Instruction) -> bool:
        if not isinstance(step, p.Step) or not is_strided(step):
            return False
        padded = any(kernel.tensor_named[view.tensor].padding for view in step.reads)
        return padded or not isinstance(step, p.Transfer)

    program: list[p.Instruction] = []
    for instruction in kernel.program:
        if isinstance(instruction, p.Loop) and any(map(varies, p.written_once(instruction.body))):
            program += expand([instruction])
        else:
            program.append(instruction)
    return program


def _flatten(
    block: Sequence[p.Instruction], instructions: list[p.Instruction], depth: int
) -> tuple[Array, Array]:
    parts = []
    straight_from = len(instructions)
    for instruction in block:
        if isinstance(instruction, p.Loop):
            parts.append(_straight(straight_from, len(instructions)))
            parts.append(_repeated(instruction, instructions, depth))
            straight_from = len(instructions)
        else:
            instructions.append(instruction)
    parts.append(_straight(straight_from, len(instructions)))
    return np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])


def _straight(first: int, stop: int) -> tuple[Array, Array]:
    return np.arange(first, stop), np.zeros((stop - first, 2), np.int64)


def _repeated(loop: p.Loop, instructions: list[p.Instruction], depth: int) -> tuple[Array, Array]:
    first = len(instructions)
    order, shifts = _flatten(loop.body, instructions, depth + 1)
    strides = np.array([_strides(one, depth) for one in instructions[first:]])[order - first]
    moved = shifts + np.arange(loop.count)[:, None, None] * strides
    return np.tile(order, loop.count), moved.reshape(-1, 2)


def _strides(instruction: p.Instruction, depth: int) -> list[int]:
    if not isinstance(instruction, p.Transfer):
        return [0, 0]
    views = (instruction.reads[0], instruction.writes[0])
    return [view.strides[depth] if depth < len(view.strides) else 0 for view in views]
