"""When each step runs.

The core and every DMA queue are in order, so while no two copies share the memory, a step's times
follow from earlier steps alone, and one pass finds them all. Copies that do share it need a pass
from event to event. Neither visits a cycle in which nothing changes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.machine import Machine
from gpnpu_perf.npu.kernel import Kernel
from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.model import describe, once_per_kernel, step_cycles
from gpnpu_perf.npu.kernel.stream import QUEUES, Stream, offsets_of
from gpnpu_perf.npu.kernel.unroll import expand
from gpnpu_perf.npu.sim.loops.sharing import Cores, Memory
from gpnpu_perf.npu.sim.loops.timing import time_steps
from gpnpu_perf.trace.graph import NONE, EdgeKind, Edges, Graph
from gpnpu_perf.trace.graph.in_order import (
    Holdups,
    InOrderProgram,
    Stalls,
    WaitKind,
    core_after_core,
)
from gpnpu_perf.trace.timeline import Array

MAX_CYCLES = 1 << 50
NO_HAND_OVERS = Edges.of(EdgeKind.DATA, [], [])


@dataclass(frozen=True)
class Fills:
    """A row per line of code that the instruction cache misses, in the order fetched."""

    step: Array
    line: Array
    cycles: int  # that each takes


@dataclass(frozen=True)
class Sharing:
    """What other users of the memory did to a core's copies."""

    contended: Array  # per step, the cycles that it lost to other cores' traffic
    handed_over: Array  # per step, when the other cores' copies that it waits for had ended
    rates: Array  # rows of a time, and from then on each read's and write's thousandths of a byte


@dataclass(frozen=True)
class Schedule:
    """Times in cycles, per step. Who held up whom is worked out only when it is asked for."""

    program: InOrderProgram
    fills: Fills
    reached: Array  # the core arrives; one more entry for the end of the program
    fetched: Array  # its code is in the cache
    issue: Array  # it has an ELS slot too, if it needs one
    start: Array
    end: Array
    slot_giver: Array  # the step whose ELS slot it takes over, or NONE
    first_byte: Array  # a copy's latency and set-up are over; for any other step, its start
    sharing: Sharing | None  # None where no two copies can compete

    @cached_property
    def cycles(self) -> int:
        return int(self.end.max(initial=0))

    @cached_property
    def holdups(self) -> Holdups:
        return Holdups.of(self.issue, self.end, self.program.dependencies, self.program.ahead)

    @property
    def graph(self) -> Graph:
        slots = Edges.into_each(EdgeKind.SLOT, self.slot_giver)
        return self.program.graph(self.fetched, self.issue, self.start, self.end, slots)

    @property
    def stalls(self) -> Stalls:
        """In program order. During a fetch, the `holder` is the number of the line."""
        return self._stalls[1]

    @property
    def stall_steps(self) -> Array:
        """Per stall, where the core stands: one past the last step while the DMAs drain."""
        return self._stalls[0]

    @cached_property
    def _stalls(self) -> tuple[Array, Stalls]:
        parts = [self._fetches(), self._full_queues(), self._dependencies(), self._drain()]
        step = np.concatenate([steps for steps, _ in parts])
        order = np.argsort(step, kind="stable")
        waits = Stalls.joined(*(waits for _, waits in parts)).take(order)
        wait, stalls = waits.charged(self.end, self.holdups)
        step = step[order[wait]]
        if self.sharing is not None:
            # A stall gets one cause, so it is cut where other cores stop or start to be that.
            for moment in (self.sharing.handed_over, self.end - self.sharing.contended):
                row, stalls = stalls.cut_at(moment)
                step = step[row]
        return step, stalls

    def _fetches(self) -> tuple[Array, Stalls]:
        step, cycles = self.fills.step, self.fills.cycles
        start = self.reached[step] + cycles * (np.arange(len(step)) - np.searchsorted(step, step))
        return step, Stalls.of(start, start + cycles, WaitKind.FETCH, self.fills.line, step)

    def _full_queues(self) -> tuple[Array, Stalls]:
        step = np.flatnonzero(self.issue > self.fetched)
        times = self.fetched[step], self.issue[step]
        return step, Stalls.of(*times, WaitKind.QUEUE_FULL, self.slot_giver[step], step)

    def _dependencies(self) -> tuple[Array, Stalls]:
        """The core waits for a blocking transfer itself, and else for what a step needs."""
        moves = self.program.queue != NONE
        step = np.flatnonzero(self.program.blocks & (moves | (self.start > self.issue)))
        # A step that starts late for another core's sake stands in for that core's transfer.
        itself = moves[step] | (self.start > self.holdups.ready)[step]
        wanted = np.where(itself, step, self.holdups.dependency[step])
        times = self.issue[step], np.where(moves, self.end, self.start)[step]
        return step, Stalls.of(*times, WaitKind.DEPENDENCY, wanted, wanted)

    def _drain(self) -> tuple[Array, Stalls]:
        """After its last step, the core waits for the transfer that ends last."""
        queue = self.program.queue
        last = np.flatnonzero((self.end == self.cycles) & (self.end > self.reached[-1]))
        last = last[np.argsort(queue[last], kind="stable")][:1]
        since = np.full(len(last), self.reached[-1])
        waits = Stalls.of(since, self.end[last], WaitKind.DEPENDENCY, last, last)
        return np.full(len(last), len(queue)), waits


@dataclass(frozen=True)
class Costs:
    """What each step takes when nothing competes with it."""

    kernel: Kernel
    stream: Stream
    fills: Fills
    fetching: Array  # per step, cycles in which its code is fetched
    cycles: Array  # per step, cycles in which it computes or its bytes move

    @staticmethod
    def of(stream: Stream, kernel: Kernel, machine: Machine) -> "Costs":
        _require_waits_to_end(stream, kernel)
        fills = _cache_misses(stream, machine)
        lines = np.bincount(fills.step, minlength=len(stream.order))
        # Capped, so that no sum can overflow before the pass sees that the run is too long.
        lines = np.minimum(lines, MAX_CYCLES // (fills.cycles or 1) + 1)
        cycles = _durations(stream, kernel, machine)
        return Costs(kernel, stream, fills, lines * fills.cycles, cycles)


def _require_waits_to_end(stream: Stream, kernel: Kernel) -> None:
    waits = stream.waits
    for row in np.flatnonzero(waits.awaited == NONE)[:1]:
        waiting = stream.instructions[stream.order[waits.step[row]]]
        assert isinstance(waiting, p.Step)
        raise GpnpuError(
            f"kernel '{kernel.name}': {describe(waiting)} waits for flow id {waits.flow[row]}, "
            "which no earlier DMA has, so the wait can never end. Issue that DMA first, or "
            "correct the id."
        )


def _durations(stream: Stream, kernel: Kernel, machine: Machine) -> Array:
    cycles = step_cycles(kernel, machine)
    examples, example_of = _distinct_work(stream)
    return np.array([min(cycles(one), MAX_CYCLES + 1) for one in examples], np.int64)[example_of]


@once_per_kernel
def _distinct_work(stream: Stream) -> tuple[list[p.Instruction], Array]:
    """One instruction for each kind and amount of work, and per step which of them it is like.

    Tiles are mostly alike, and a fit or a sweep times one stream on many machines.
    """
    examples: list[p.Instruction] = []
    numbers: dict[object, int] = {}

    def number_of(step: p.Instruction) -> int:
        work: object = None
        if isinstance(step, p.Transfer):
            work = type(step), step.nbytes
        elif isinstance(step, p.Compute):
            work = step.mac, step.alu
        elif isinstance(step, p.AllToAll):
            work = step.cycles
        if work not in numbers:
            numbers[work] = len(examples)
            examples.append(step)
        return numbers[work]

    return examples, stream.per_step(number_of)


def _cache_misses(stream: Stream, machine: Machine) -> Fills:
    """Nothing is evicted, and code first runs in the order written, so the misses are known."""
    size, first_toucher = machine.icache_line_size, dict[int, int]()
    for number, step in stream.first_of_each_code if machine.icache_fill_cycles else ():
        for line in p.lines_of(step, size):
            first_toucher.setdefault(line, number)
    touchers = np.array(list(first_toucher.values()), np.int64)
    first_runs = np.searchsorted(np.maximum.accumulate(stream.order), touchers)
    runs = first_runs < len(stream.order)
    lines = np.array(list(first_toucher), np.int64)
    return Fills(first_runs[runs], lines[runs], min(machine.icache_fill_cycles, MAX_CYCLES))


def stream_of(kernel: Kernel) -> Stream:
    """Loops are written out where more than a transfer's addresses differs by iteration."""

    def varies(step: p.Instruction) -> bool:
        if not isinstance(step, p.Step) or not any(v.strides for v in step.reads + step.writes):
            return False
        padded = any(kernel.tensor_named[view.tensor].padding for view in step.reads)
        return padded or not isinstance(step, p.Transfer)

    program: list[p.Instruction] = []
    for instruction in kernel.program:
        if isinstance(instruction, p.Loop) and any(map(varies, p.written_once(instruction.body))):
            program += expand([instruction])
        else:
            program.append(instruction)
    return kernel.stream if tuple(program) == kernel.program else Stream.of(program)


def schedule(stream: Stream, kernel: Kernel, machine: Machine) -> Schedule:
    """The times of a kernel that has the machine to itself."""
    return schedule_cores([Costs.of(stream, kernel, machine)], machine, NO_HAND_OVERS)[0]


def schedule_cores(cores: Sequence[Costs], machine: Machine, hand_overs: Edges) -> list[Schedule]:
    """`hand_overs` lead from one core's copy to another's. They number steps core after core."""
    if len(cores) == 1 and not machine.shared_read_write:
        return [_alone(cores[0], machine)]
    bounds = offsets_of(core.cycles for core in cores)
    distinct = {id(core): core for core in cores}
    tables = {key: _Table.of(core) for key, core in distinct.items()}
    table = _Table.joined([tables[id(core)] for core in cores], bounds)
    offsets, needed = Edges.joined(table.dependencies, hand_overs).by_sink(int(bounds[-1]))
    memory = Memory(
        float(machine.bus_rate),
        float(machine.memory_rate(machine.ext_read_bw)),
        float(machine.memory_rate(machine.ext_write_bw)),
        machine.shared_read_write,
    )
    steps = Cores(table.steps, offsets, needed.source, bounds, table.heads, _limits(machine))
    times, rates = steps.run(memory, len(hand_overs) > 0)
    end, giver, contended = times[2], times[3], times[5]
    if len(hand_overs) and end.min() < 0 and times[1].max() < MAX_CYCLES // 2:
        raise GpnpuError(
            f"kernel '{cores[0].kernel.name}': its cores wait for each other in a circle, so the "
            "run can never end. Do not move a copy ahead of one that another core waits for."
        )
    if len(end) and not 0 <= end.min() <= end.max() <= MAX_CYCLES:
        raise _too_long(cores[0].kernel)
    handed_over = np.zeros(len(end), np.int64)
    np.maximum.at(handed_over, hand_overs.sink, end[hand_overs.source])
    schedules = []
    for core, first, stop in zip(cores, bounds[:-1], bounds[1:], strict=True):
        own = slice(first, stop)
        giver[own] -= first * (giver[own] != NONE)
        reached = np.append(0, np.where(core.stream.blocks, end[own], times[0, own]))
        sharing = Sharing(contended[own], handed_over[own], rates)
        schedules.append(_timed(core, reached, times[:5, own], sharing))
    return schedules


def _alone(costs: Costs, machine: Machine) -> Schedule:
    stream, program = costs.stream, costs.stream.in_order
    offsets, needed = program.dependencies.by_sink(len(stream.order))
    is_copy = stream.is_a(p.Load, p.Store).astype(np.int64)
    steps = (costs.fetching, costs.cycles, stream.blocks, is_copy, program.ahead)
    columns = (column.data for column in (*steps, offsets, needed.source))
    times = time_steps(*[*columns, *_limits(machine)])
    if not len(times):
        raise _too_long(costs.kernel)
    return _timed(costs, times[0], times[1:, :-1], None)


def _limits(machine: Machine) -> tuple[int, int, int, int]:
    return machine.els_slots, machine.dma_setup_cycles, machine.dma_latency_cycles, MAX_CYCLES


def _timed(costs: Costs, reached: Array, times: Array, sharing: Sharing | None) -> Schedule:
    issue, start, end, giver, first_byte = times
    head = costs.stream.in_order, costs.fills, reached, reached[:-1] + costs.fetching
    return Schedule(*head, issue, start, end, giver, first_byte, sharing)


def _too_long(kernel: Kernel) -> GpnpuError:
    return GpnpuError(f"kernel '{kernel.name}' runs for over 2**50 cycles. Check its costs.")


@dataclass(frozen=True)
class _Table:
    """Steps as `Cores` takes them. The core's own work is one more queue."""

    steps: Array  # its last row is the step behind each in its queue
    heads: Array  # per queue, its first step
    dependencies: Edges

    @staticmethod
    def of(costs: Costs) -> "_Table":
        stream = costs.stream
        queue = np.where(stream.queue == NONE, len(QUEUES), stream.queue)
        behind, heads = np.full(len(queue), NONE), np.full(len(QUEUES) + 1, NONE)
        for number in range(len(heads)):
            members = np.append(np.flatnonzero(queue == number), NONE)
            heads[number], behind[members[:-1]] = members[0], members[1:]
        rows = [costs.fetching, costs.cycles, stream.nbytes, stream.blocks, queue, behind]
        return _Table(np.stack(rows), heads, stream.in_order.dependencies)

    @staticmethod
    def joined(tables: Sequence["_Table"], bounds: Array) -> "_Table":
        steps = np.concatenate([table.steps for table in tables], axis=1)
        steps[-1] += np.repeat(bounds[:-1], np.diff(bounds)) * (steps[-1] != NONE)
        heads = np.stack([table.heads for table in tables])
        heads += bounds[:-1, None] * (heads != NONE)
        edges = core_after_core([table.dependencies for table in tables], np.diff(bounds).tolist())
        return _Table(steps, heads.ravel(), edges)
