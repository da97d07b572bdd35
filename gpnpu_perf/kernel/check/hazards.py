"""Conflicts put into words, with the repeats of each counted."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from gpnpu_perf.kernel import program as p
from gpnpu_perf.kernel.check.conflicts import Conflict, find_conflicts
from gpnpu_perf.kernel.check.findings import Bytes, Hazard, Site
from gpnpu_perf.kernel.check.memo import once_per_kernel
from gpnpu_perf.kernel.model import Kernel, capacity
from gpnpu_perf.kernel.unroll import expand
from gpnpu_perf.machine import Machine

Program = Sequence[p.Instruction]


@once_per_kernel
def conflicts_of(kernel: Kernel, exclusive_exchange: bool) -> list[Conflict]:
    return find_conflicts(kernel, exclusive_exchange=exclusive_exchange)


def data_hazards(kernel: Kernel, machine: Machine) -> list[Hazard]:
    conflicts = conflicts_of(kernel, machine.all_to_all_excludes_pls)
    program = list(expand(kernel.program)) if conflicts else []
    repeats: dict[Hashable, list[Conflict]] = {}
    for conflict in conflicts:
        sites = (_site(program, conflict.position), _site(program, conflict.earlier))
        lines = [site and (site.name, site.source) for site in sites]
        subject = conflict.bytes.tensor if conflict.bytes and not sites[0] else None
        repeats.setdefault((conflict.kind, *lines, subject), []).append(conflict)
    return [
        replace(_in_words(same[0], program), count=len({conflict.position for conflict in same}))
        for same in repeats.values()
    ]


def overflows(kernel: Kernel, machine: Machine) -> Iterator[Hazard]:
    for space in p.ON_CHIP:
        size, needed = capacity(machine, space), kernel.footprint(space)
        if needed <= size:
            continue
        beyond = {
            tensor.name: tensor
            for tensor in kernel.tensors
            if tensor.space == space and tensor.address + tensor.nbytes > size
        }
        site, tensor = next(_uses(kernel, beyond), (None, next(iter(beyond.values()))))
        low = max(size, tensor.address)
        where = Bytes(space, low, tensor.address + tensor.nbytes - low, tensor.name)
        message = (
            f"{site or 'The kernel'} needs {where}, past the end of that memory: the kernel "
            f"needs {needed:,} B in all, and {machine.name} has {size:,} B."
        )
        fix = f"Use smaller tiles, free buffers sooner, or raise {space}_size."
        yield Hazard("overflow", message, fix, where, site, None)


def _uses(kernel: Kernel, tensors: dict[str, p.Tensor]) -> Iterator[tuple[Site | None, p.Tensor]]:
    for position, step in enumerate(expand(kernel.program)):
        if isinstance(step, p.Step):
            for view in step.reads + step.writes:
                if view.tensor in tensors:
                    yield Site.of(step, position), tensors[view.tensor]


def _site(program: Program, position: int) -> Site | None:
    step = program[position] if 0 <= position < len(program) else None
    return Site.of(step, position) if isinstance(step, p.Step) else None


def _in_words(conflict: Conflict, program: Program) -> Hazard:
    step, other = _site(program, conflict.position), _site(program, conflict.earlier)
    reader, where = step or "The host", conflict.bytes
    match conflict.kind:
        case "unordered_read":
            message = f"{step} reads {where}, which {other} may not have filled yet."
            fix = _how_to_wait(program, conflict)
        case "overwritten_in_flight":
            message = f"{step} overwrites {where}, while {other} may still be moving those bytes."
            fix = f"{_how_to_wait(program, conflict)} Or use another buffer."
        case "stream_during_all_to_all":
            message = f"{other} may still be streaming {where} during the all-to-all {step}."
            fix = "Put a barrier just before the all-to-all, or issue the stream after it."
        case "overwritten_while_live":
            message = (
                f"{reader} reads {where}, but {other or 'the host'} has overwritten them with "
                f"'{conflict.holder}'."
            )
            fix = "Give the two tensors addresses that do not overlap."
        case "unwritten_output":
            message = f"The kernel ends with no result in {where}{_leftovers(conflict, other)}."
            fix = "Store those bytes, or declare them as padding."
        case "endless_wait":
            flow = _unissued_flow(program, conflict.position)
            message = f"{step} waits for flow id {flow}, which no earlier DMA has."
            fix = "The wait can never end: issue that DMA first, or correct the id."
        case _:
            message = (
                f"{step} reads {where}, which nothing has filled{_leftovers(conflict, other)}."
            )
            fix = "Fill them first, or declare them as padding."
            if conflict.holder:
                fix += f" To read '{conflict.holder}' on purpose, use a view of it."
    return Hazard(conflict.kind, message, fix, where, step, other)


def _leftovers(conflict: Conflict, writer: Site | None) -> str:
    if conflict.holder:
        return f": they hold '{conflict.holder}', from {writer or 'the host'}"
    return f": {writer} only copied unfilled padding there" if writer else ""


def _how_to_wait(program: Program, conflict: Conflict) -> str:
    step, transfer = program[conflict.position], program[conflict.earlier]
    assert isinstance(step, p.Step) and isinstance(transfer, p.Transfer)
    if p.is_no_wait(transfer):
        return f"Put a barrier before '{step.name}'."
    if not transfer.flow:
        return f"Give '{transfer.name}' a flow id, and make '{step.name}' wait for it."
    between = program[conflict.earlier + 1 : conflict.position]
    if any(isinstance(one, p.Transfer) and one.flow == transfer.flow for one in between):
        return f"Wait for flow id {transfer.flow} before another DMA takes that id."
    return f"Make '{step.name}' wait for flow id {transfer.flow}, by adding it to its `after`."


def _unissued_flow(program: Program, position: int) -> int:
    step = program[position]
    assert isinstance(step, p.Step)
    issued = {0} | {one.flow for one in program[:position] if isinstance(one, p.Transfer)}
    return next(flow for flow in step.after if flow not in issued)
