"""The order in which a kernel's instructions run, without copying the bodies of loops."""

from collections.abc import Callable, Iterable, Sequence, Sized
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.loops.memory import copies_awaited
from gpnpu_perf.trace.graph import NONE, EdgeKind, Edges
from gpnpu_perf.trace.graph.in_order import InOrderProgram
from gpnpu_perf.trace.timeline import Array

QUEUES: dict[type, int] = {p.Load: 0, p.Store: 1, p.Read: 2, p.Write: 3}


@dataclass(frozen=True)
class Waits:
    """Step n's `after` is rows `offsets[n]` to `offsets[n + 1]`."""

    offsets: Array
    step: Array  # that waits
    flow: Array
    awaited: Array  # the latest earlier DMA with that flow id, or NONE


@dataclass(frozen=True)
class Stream:
    """A *step* is one execution of an instruction, numbered from 0."""

    instructions: list[p.Instruction]  # as written, with no Loop among them
    order: Array  # per step, its instruction
    iterations: Array  # per step, the index of each loop around it, outermost first

    @staticmethod
    def of(program: Sequence[p.Instruction]) -> "Stream":
        if p.Loop not in set(map(type, program)):
            return Stream(list(program), *_straight(0, len(program), 0))
        instructions: list[p.Instruction] = []
        return Stream(instructions, *_flatten(program, instructions, _depth(program)))

    def per_step(self, value_of: Callable[[Any], int]) -> Array:
        """A number that depends only on the instruction, for every step."""
        return np.array([value_of(step) for step in self.instructions], np.int64)[self.order]

    def steps_of(self, *kinds: type) -> Array:
        return np.flatnonzero(self.is_a(*kinds))

    def is_a(self, *kinds: type) -> Array:
        types, codes = self._types
        return np.array([issubclass(kind, kinds) for kind in types], bool)[codes]

    def strides_of(self, views: Sequence[p.View | None]) -> Array:
        """A row per view, to multiply by a step's `iterations`."""
        strides = np.zeros((len(views), depth := self.iterations.shape[1]), np.int64)
        for row, view in enumerate(views if depth else ()):
            if view and view.strides:
                strides[row, : len(view.strides)] = view.strides[:depth]
        return strides

    @cached_property
    def queue(self) -> Array:
        """Per step, its place in QUEUES, or -1 for the core's own work."""
        types, codes = self._types
        return np.array([QUEUES.get(kind, -1) for kind in types], np.int64)[codes]

    @cached_property
    def blocks(self) -> Array:
        modes = [getattr(one, "mode", "") == "blocking" for one in self.instructions]
        on_core = self.is_a(p.Step) & (self.queue < 0)
        return np.asarray(on_core | np.array(modes, bool)[self.order], np.int64)

    @cached_property
    def first_of_each_code(self) -> list[tuple[int, p.Step]]:
        """The instructions, by number, whose code is not that of an earlier one."""
        firsts: dict[tuple[int, int], tuple[int, p.Step]] = {}
        for number, one in enumerate(self.instructions):
            if isinstance(one, p.Step) and (one.pc, one.code_bytes) not in firsts:
                firsts[one.pc, one.code_bytes] = number, one
        return list(firsts.values())

    @cached_property
    def nbytes(self) -> Array:
        return self.per_step(lambda one: one.nbytes if isinstance(one, p.Transfer) else 0)

    @cached_property
    def waits(self) -> Waits:
        count = len(self.order)
        afters = [step.after if isinstance(step, p.Step) else () for step in self.instructions]
        afters = [tuple(filter(None, after)) if 0 in after else after for after in afters]
        written = offsets_of(afters)
        widths = np.diff(written)[self.order]
        offsets, step = np.append(0, np.cumsum(widths)), np.repeat(np.arange(count), widths)
        rows = written[self.order[step]] + np.arange(len(step)) - offsets[step]
        flows = [flow for after in afters for flow in after]
        flows += [getattr(step, "flow", 0) for step in self.instructions]
        distinct, rank = np.unique(np.array(flows, np.int64), return_inverse=True)
        # With the DMAs sorted by flow id and then by step, each wait follows the one it means.
        dmas = np.flatnonzero(self.queue >= 0)
        issued = np.append(-1, np.sort(rank[written[-1] + self.order[dmas]] * count + dmas))
        flow, latest = np.divmod(
            issued[np.searchsorted(issued, rank[rows] * count + step) - 1], max(count, 1)
        )
        awaited = np.where(flow == rank[rows], latest, NONE)
        return Waits(offsets, step, distinct[rank[rows]], awaited)

    @cached_property
    def waits_by_bytes(self) -> Array:
        """Rows of a step and a DMA that its `after_fills` or `after_uses` stand for."""
        if not any(map(p.waits_by_bytes, self.instructions)):
            return np.zeros((0, 2), np.int64)
        steps = [(n, one) for n, one in enumerate(self.instructions) if isinstance(one, p.Step)]
        names = {view.tensor for _, one in steps for view in one.after_fills + one.after_uses}
        tensors, rows, views = {name: number for number, name in enumerate(names)}, [], []
        for number, one in steps:
            reading = () if p.blocks(one) or p.is_no_wait(one) else one.reads
            for role, some in enumerate((one.after_fills, one.after_uses, reading, one.writes)):
                for view in (view for view in some if view.tensor in tensors):
                    rows.append((number, role, tensors[view.tensor], view.offset, view.nbytes))
                    views.append(view)
        table = np.array(rows, np.int64)
        offsets = np.searchsorted(table[:, 0], np.arange(len(self.instructions) + 1))
        awaitable = self.per_step(lambda one: isinstance(one, p.Transfer) and not p.is_no_wait(one))
        columns = self.order, self.queue, awaitable, self.iterations, offsets, table[:, 1:]
        arrays = (one.astype(np.int64).ravel().data for one in (*columns, self.strides_of(views)))
        return np.asarray(copies_awaited(*[*arrays, len(tensors)])).reshape(-1, 2)

    @cached_property
    def in_order(self) -> InOrderProgram:
        """Who waits for whom. A barrier joins the two PLS queues."""
        data = Edges.of(EdgeKind.DATA, self.waits.awaited, self.waits.step)
        if len(self.waits_by_bytes):
            waiting, awaited = self.waits_by_bytes.T
            data = Edges.joined(data, Edges.of(EdgeKind.DATA, awaited, waiting))
        joined = QUEUES[p.Read], QUEUES[p.Write]
        return InOrderProgram(self.queue, self.blocks != 0, self.is_a(p.Barrier), joined, data)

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
        types = list(map(type, self.instructions))
        codes = {kind: code for code, kind in enumerate(dict.fromkeys(types))}
        return list(codes), np.fromiter(map(codes.__getitem__, types), np.int8)[self.order]


def offsets_of(groups: Iterable[Sized]) -> Array:
    """Where each group starts once they are joined, and where the last one ends."""
    return np.cumsum([0, *map(len, groups)], dtype=np.int64)


def _depth(block: Sequence[p.Instruction]) -> int:
    return max((1 + _depth(step.body) for step in block if isinstance(step, p.Loop)), default=0)


def _flatten(
    block: Sequence[p.Instruction], instructions: list[p.Instruction], depth: int
) -> tuple[Array, Array]:
    parts = []
    straight_from = len(instructions)
    for instruction in block:
        if isinstance(instruction, p.Loop):
            parts.append(_straight(straight_from, len(instructions), depth))
            parts.append(_repeated(instruction, instructions, depth))
            straight_from = len(instructions)
        else:
            instructions.append(instruction)
    parts.append(_straight(straight_from, len(instructions), depth))
    return np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])


def _straight(first: int, stop: int, depth: int) -> tuple[Array, Array]:
    return np.arange(first, stop), np.zeros((stop - first, depth), np.int64)


def _repeated(loop: p.Loop, instructions: list[p.Instruction], depth: int) -> tuple[Array, Array]:
    order, inner = _flatten(loop.body, instructions, depth - 1)
    own = np.repeat(np.arange(loop.count), len(order))
    return np.tile(order, loop.count), np.column_stack([own, np.tile(inner, (loop.count, 1))])


class Order:
    """What is certain to be complete before what, whatever the timing.

    The core issues in order, and each of the four DMA queues completes in order. So all that is
    known at any point is how far each queue has got: a vector clock of four steps.
    """

    def __init__(self, stream: Stream) -> None:
        at_start, of_core = stream.in_order.clocks(len(QUEUES))
        #: Per step and queue, the last DMA that is complete before the step moves its first byte.
        self.at_start = at_start.ravel()
        #: Per step, the step from which the core knows that it is complete.
        self.retired_at = np.arange(len(stream.order))
        for queue in QUEUES.values():
            dmas = np.flatnonzero(stream.queue == queue)
            self.retired_at[dmas] = np.searchsorted(of_core[:, queue], dmas)
