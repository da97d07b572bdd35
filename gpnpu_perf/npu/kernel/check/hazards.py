"""Everything that some timing could break, as steps and bytes."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, get_args

import numpy as np

from gpnpu_perf.machine import Machine
from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.check.findings import Bytes, Hazard, HazardKind, Site
from gpnpu_perf.npu.kernel.loops.memory import MemoryScan
from gpnpu_perf.npu.kernel.model import Kernel, capacity, once_per_kernel
from gpnpu_perf.npu.kernel.ranges import RangeMap, without
from gpnpu_perf.npu.kernel.stream import QUEUES, Order, Stream, offsets_of
from gpnpu_perf.npu.kernel.unroll import expand
from gpnpu_perf.npu.kernel.uses import Uses, column
from gpnpu_perf.trace.graph import NONE
from gpnpu_perf.trace.timeline import Array

HOST = -1  # the position of whoever fills the inputs and constants
# As the scan numbers them. The last is a read of bytes that are not the tensor's, for any reason.
_FINDINGS: tuple[HazardKind, ...] = (
    "unordered_read",
    "overwritten_in_flight",
    "uninitialised_read",
)
Program = Sequence[p.Instruction]


class Conflict(NamedTuple):
    kind: HazardKind
    position: int  # one past the last step for the host's reading of the outputs
    earlier: int
    bytes: Bytes | None = None
    holder: str | None = None  # the tensor whose bytes are there instead


class Accesses(NamedTuple):
    """The bytes that instructions name, as columns. Tensors go by their place in the kernel."""

    view_offsets: Array  # two per instruction: where its reads start, and where its writes do
    views: Array  # rows of tensor, address and size
    strides: Array  # per view
    space: Array  # per tensor
    padding_offsets: Array  # per tensor
    padding: Array  # rows of low and high address


@once_per_kernel
def conflicts_of(kernel: Kernel, exclusive_exchange: bool) -> list[Conflict]:
    """In program order."""
    stream = kernel.stream
    order, reporter = Order(stream), _Reporter(kernel, len(stream.order))
    found = list(reporter.streams_in_flight(stream, order)) if exclusive_exchange else []
    for finding, *row in _scanned(kernel.tensors, stream, order).tolist():
        found += reporter.conflicts(_FINDINGS[finding], *row)
    endless = set(stream.waits.step[stream.waits.awaited == NONE].tolist())
    found += [Conflict("endless_wait", position, HOST) for position in endless]
    return sorted(found, key=lambda conflict: conflict.position)


def _scanned(tensors: Sequence[p.Tensor], stream: Stream, order: Order) -> Array:
    scan = MemoryScan(stream, order, _accesses(tensors, stream))
    for number, tensor in enumerate(tensors):
        if tensor.purpose in ("input", "constant"):
            scan.host_fills(number, tensor.address, tensor.address + tensor.nbytes)
    scan.run()
    for number, tensor in enumerate(tensors):
        if tensor.purpose == "output":
            scan.host_reads(number, tensor.address, tensor.address + tensor.nbytes)
    return np.asarray(scan.found.array().reshape(-1, 7))


def _accesses(tensors: Sequence[p.Tensor], stream: Stream) -> Accesses:
    uses, views = Uses.of(stream.instructions, (tensor.name for tensor in tensors))
    address = column(tensors, "address")[uses.memory] + uses.low
    sides = np.arange(2 * len(stream.instructions) + 1)
    spaces = get_args(p.Space)
    padding = [tensor.padding_spans(tensor.address) if tensor.padding else () for tensor in tensors]
    return Accesses(
        np.searchsorted(2 * uses.position + uses.is_write, sides).astype(np.int64),
        np.column_stack([uses.memory, address, uses.high - uses.low]),
        stream.strides_of(views),
        np.array([spaces.index(tensor.space) for tensor in tensors], np.int64),
        offsets_of(padding),
        np.array([span for spans in padding for span in spans], np.int64),
    )


class _Reporter:
    def __init__(self, kernel: Kernel, step_count: int) -> None:
        self._kernel, self._step_count = kernel, step_count

    def conflicts(
        self,
        finding: HazardKind,
        position: int,
        earlier: int,
        own: int,
        low: int,
        high: int,
        other: int,
    ) -> Iterator[Conflict]:
        tensor = self._kernel.tensors[own]
        if finding != "uninitialised_read":
            yield Conflict(finding, position, earlier, _bytes(tensor, low, high))
            return
        holder = self._kernel.tensors[other].name if other >= 0 else None
        for start, end in without(low, high, tensor.padding_spans(tensor.address)):
            kind: HazardKind = "uninitialised_read"
            if holder is not None and self._was_filled(tensor, start, end, before=position):
                kind = "overwritten_while_live"
            elif position == self._step_count:
                kind = "unwritten_output"
            yield Conflict(kind, position, earlier, _bytes(tensor, start, end), holder)

    def streams_in_flight(self, stream: Stream, order: Order) -> Iterator[Conflict]:
        exchanges = stream.steps_of(p.AllToAll)
        pairs: list[tuple[int, int]] = []
        for kind in (p.Read, p.Write):
            issued = np.append(NONE, stream.steps_of(kind))
            latest = issued[np.searchsorted(issued, exchanges) - 1]
            moving = order.at_start[len(QUEUES) * exchanges + QUEUES[kind]] < latest
            pairs += zip(exchanges[moving].tolist(), latest[moving].tolist(), strict=True)
        for position, earlier in sorted(pairs):
            transfer = self._steps[earlier]
            assert isinstance(transfer, p.Transfer)
            tensor = self._kernel.tensor_named[transfer.writes[0].tensor]
            low = self._kernel.address_of(transfer.writes[0])
            moved = _bytes(tensor, low, low + transfer.nbytes)
            yield Conflict("stream_during_all_to_all", position, earlier, moved)

    def _was_filled(self, tensor: p.Tensor, low: int, high: int, before: int) -> bool:
        if tensor.purpose in ("input", "constant"):
            return True
        fills = self._first_fills[tensor.name].overlapping(low, high)
        return any(position < before for _, _, position in fills)

    @cached_property
    def _steps(self) -> list[p.Instruction]:
        return list(expand(self._kernel.program))

    @cached_property
    def _first_fills(self) -> dict[str, RangeMap[int]]:
        fills: dict[str, RangeMap[int]] = {name: RangeMap() for name in self._kernel.tensor_named}
        for position in reversed(range(len(self._steps))):
            for view in getattr(self._steps[position], "writes", ()):
                low = self._kernel.address_of(view)
                fills[view.tensor].assign(low, low + view.nbytes, position)
        return fills


def _bytes(tensor: p.Tensor, low: int, high: int) -> Bytes:
    return Bytes(tensor.space, low, high - low, tensor.name)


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
    if any(isinstance(step, p.Transfer) and step.flow == transfer.flow for step in between):
        return f"Wait for flow id {transfer.flow} before another DMA takes that id."
    return f"Make '{step.name}' wait for flow id {transfer.flow}, by adding it to its `after`."


def _unissued_flow(program: Program, position: int) -> int:
    step = program[position]
    assert isinstance(step, p.Step)
    issued = {0} | {one.flow for one in program[:position] if isinstance(one, p.Transfer)}
    return next(flow for flow in step.after if flow not in issued)
