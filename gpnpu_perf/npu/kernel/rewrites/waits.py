"""The dependencies and barriers that an edited program needs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import cast

import numpy as np
from msgspec.structs import replace

from gpnpu_perf.machine import Machine
from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.check.hazards import Conflict, conflicts_of
from gpnpu_perf.npu.kernel.model import Kernel
from gpnpu_perf.npu.kernel.stream import QUEUES, Stream
from gpnpu_perf.npu.kernel.uses import Uses

_RACES = ("unordered_read", "overwritten_in_flight", "stream_during_all_to_all")


def with_stale_waits_renewed(program: Sequence[p.Instruction]) -> list[p.Instruction]:
    """A step that waits for a DMA that is gone waits instead for those that fill its operands."""
    renewed, stale = list(program), _stale_steps(program)
    needed = _flows_needed(program) if stale else {}
    for position, kept in stale.items():
        after = tuple(sorted({*needed.get(position, ()), *kept}))
        renewed[position] = replace(cast(p.Compute, program[position]), after=after)
    return renewed


def _flows_needed(program: Sequence[p.Instruction]) -> dict[int, list[int]]:
    """Per position, the DMAs that fill what it reads, or may still use what it overwrites.

    Queues are in order. So a DMA does not wait for its own queue's earlier uses of its target, and
    the last reader on each queue stands for the others.
    """
    uses, stream = Uses.of(program)[0], Stream.of(program)
    flow = stream.per_step(lambda one: 0 if p.is_no_wait(one) else getattr(one, "flow", 0))
    later, earlier = uses.meetings
    step, dma = uses.position[later], uses.position[earlier]
    is_other_queue = stream.queue[step] != stream.queue[dma]
    counts = (flow[dma] > 0) & (step != dma) & (is_other_queue | ~uses.is_write[later])
    (fills,) = (counts & uses.is_write[earlier]).nonzero()
    (reads,) = (counts & ~uses.is_write[earlier] & (stream.blocks[dma] == 0)).nonzero()
    reads = reads[np.argsort(-dma[reads])]
    queues = later[reads] * len(QUEUES) + stream.queue[dma[reads]]
    rows = np.append(fills, reads[np.unique(queues, return_index=True)[1]])
    needed = defaultdict(list)
    for position, awaited in zip(step[rows].tolist(), flow[dma[rows]].tolist(), strict=True):
        needed[position].append(awaited)
    return needed


def without_races(kernel: Kernel, machine: Machine) -> Kernel:
    """Add a wait or a barrier for each race in a kernel that has no loops.

    Buffers that share bytes have races. And since queues are in order, moving one DMA can undo
    an order that other steps relied on.
    """
    while conflicts := conflicts_of(kernel, machine.all_to_all_excludes_pls):
        program = tuple(_with_races_ordered(kernel.program, conflicts))
        if program == kernel.program:
            break
        kernel = kernel.with_more_waits(program)
    return kernel


def _with_races_ordered(
    program: Sequence[p.Instruction], conflicts: Iterable[Conflict]
) -> list[p.Instruction]:
    races: defaultdict[int, list[Conflict]] = defaultdict(list)
    for conflict in conflicts:
        if conflict.kind in _RACES:
            races[conflict.position].append(conflict)
    ordered: list[p.Instruction] = []
    joined_at = -1  # the last barrier added, which settles every race with a stream before it
    for position, step in enumerate(program):
        for race in races.get(position, ()):
            earlier = program[race.earlier]
            assert isinstance(step, p.Step) and isinstance(earlier, p.Transfer)
            if race.kind != "stream_during_all_to_all" and not p.is_no_wait(earlier):
                step = replace(step, after=tuple(sorted({*step.after, earlier.flow})))
            elif race.earlier >= joined_at:
                ordered.append(p.Barrier(name="barrier", pc=step.pc, source=step.source))
                joined_at = position
        ordered.append(step)
    return ordered


def _stale_steps(program: Sequence[p.Instruction]) -> dict[int, set[int]]:
    """Their positions, and those of their waits that still hold."""
    issued, stale = {0}, {}
    for position, step in enumerate(program):
        if isinstance(step, p.Step) and not issued.issuperset(step.after):
            stale[position] = issued.intersection(step.after)
        if isinstance(step, p.Transfer):
            issued.add(step.flow)
    return stale
