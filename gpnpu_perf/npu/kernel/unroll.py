"""Loops written out, for the analyses and rewrites that reason about single steps."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gpnpu_perf.npu.kernel.model import Kernel
from gpnpu_perf.npu.kernel.program import (
    MAX_AMOUNT,
    Instruction,
    Loop,
    Step,
    Transfer,
    waits_by_bytes,
    with_views,
    written_once,
)

UNISSUED = MAX_AMOUNT  # a flow id that no DMA has


def unrolled_program(kernel: Kernel) -> list[Instruction]:
    """The program with its loops written out. Each DMA's flow id is its position plus 1.

    Steps keep their pc, so the timing does not change.
    """
    program: list[Instruction] = []
    renamed: dict[int, int] = {}
    by_bytes: defaultdict[int, list[int]] = defaultdict(list)
    if any(map(waits_by_bytes, written_once(kernel.program))):
        for waiting, awaited in (kernel.stream.waits_by_bytes + 1).tolist():
            by_bytes[waiting].append(awaited)
    for flow, step in enumerate(expand(kernel.program), 1):
        if isinstance(step, Step):
            after = step.after and tuple([renamed.get(one, UNISSUED) for one in step.after if one])
            if step.after_fills or step.after_uses:
                after = tuple(sorted({*after, *by_bytes[flow]}))
                step = replace(step, after_fills=(), after_uses=())
            if isinstance(step, Transfer):
                renamed[step.flow] = flow
                step = replace(step, after=after, flow=flow)
            elif after != step.after:
                step = replace(step, after=after)
        program.append(step)
    return program


def expand(block: Sequence[Instruction], indices: tuple[int, ...] = ()) -> Iterator[Instruction]:
    """Every instruction that runs, in order, with each view where its iteration puts it."""
    if not indices and Loop not in set(map(type, block)):
        yield from block
        return
    for instruction in block:
        if isinstance(instruction, Loop):
            for index in range(instruction.count):
                yield from expand(instruction.body, (*indices, index))
        elif isinstance(instruction, Step) and indices and is_strided(instruction):
            yield with_views(instruction, lambda view: view.at(indices))
        else:
            yield instruction


def is_strided(step: Step) -> bool:
    return any(
        view.strides for view in step.reads + step.writes + step.after_fills + step.after_uses
    )
