"""When each step runs.

The core and every DMA queue are in order, so a step's times follow from earlier steps alone.
One pass jumps from event to event, and no cycle is visited in which nothing changes.
"""

import heapq
from dataclasses import dataclass
from enum import IntEnum
from fractions import Fraction

import numpy as np

from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.kernel import Kernel
from gpnpu_perf.kernel import program as p
from gpnpu_perf.kernel.order import QUEUES
from gpnpu_perf.kernel.validate import describe
from gpnpu_perf.machine import Machine
from gpnpu_perf.sim.stream import Stream
from gpnpu_perf.timeline import Array

_LOAD, _STORE, _READ, _WRITE = (QUEUES[kind] for kind in (p.Load, p.Store, p.Read, p.Write))
_CORE, _BARRIER = 4, 5
_NO_STEP = -1
MAX_CYCLES = 1 << 50


class WaitKind(IntEnum):
    """Why the operation that held the core was in its way."""

    DEPENDENCY = 0
    IN_ORDER_QUEUE = 1
    QUEUE_FULL = 2
    FETCH = 3


@dataclass(frozen=True)
class Stalls:
    """A row per stretch in which the core is blocked by one operation."""

    step: Array  # where the core stands; one past the last step while the DMAs drain
    start: Array
    end: Array
    kind: Array  # WaitKind
    holder: Array  # the step whose bytes are moving meanwhile, or the line being fetched
    wanted: Array  # the step that the core asked for


@dataclass(frozen=True)
class Schedule:
    """Times in cycles, per step."""

    reached: Array  # the core arrives; one more entry for the end of the program
    issue: Array  # its code is fetched, and it has an ELS slot if it needs one
    ready: Array  # its dependencies are complete
    start: Array
    end: Array
    dependency: Array  # the dependency that completed last, or -1
    edges: Array  # (earlier step, later step) for each dependency
    stalls: Stalls
    cycles: int


def transfer_cycles(nbytes: int, rate: Fraction) -> int:
    return -(-nbytes * rate.denominator // rate.numerator)


def array_cycles(step: p.Compute, kernel: Kernel, machine: Machine) -> tuple[int, int]:
    """MAC and ALU cycles, scaled from the array that the kernel was written for."""
    work = step.mac * kernel.pes * kernel.macs_per_pe
    mac = -(-work // (machine.pes * machine.macs_per_pe))
    return mac, -(-step.alu * kernel.pes // machine.pes)


def schedule(stream: Stream, kernel: Kernel, machine: Machine) -> Schedule:
    engine = _Engine(machine)
    operations = _decode(stream, kernel, machine)
    try:
        cycles = engine.run(operations, stream.order.tolist())
    except KeyError as flow:
        waiting = stream.instructions[stream.order[len(engine.end)]]
        assert isinstance(waiting, p.Step)
        raise GpnpuError(
            f"kernel '{kernel.name}': {describe(waiting)} waits for flow id {flow}, which no "
            "earlier DMA has, so the wait can never end. Issue that DMA first, or correct the id."
        ) from None
    if cycles > MAX_CYCLES:
        raise GpnpuError(f"kernel '{kernel.name}' runs for over 2**50 cycles. Check its costs.")
    reached, issue, ready, dependency = np.array(engine.times, np.int64).reshape(-1, 4).T
    return Schedule(
        np.append(reached, engine.program_end),
        issue,
        ready,
        np.array(engine.start, np.int64),
        np.array(engine.end, np.int64),
        dependency,
        np.array(engine.edges, np.int64).reshape(-1, 2),
        Stalls(*np.array(engine.stalls, np.int64).reshape(-1, 6).T),
        cycles,
    )


# unit, cycles, flow id, flow ids awaited, mode, instruction lines not yet known to be cached
_Operation = tuple[int, int, int, tuple[int, ...], str, list[int]]


def _decode(stream: Stream, kernel: Kernel, machine: Machine) -> list[_Operation]:
    rates = (machine.read_rate, machine.write_rate, machine.pls_rate, machine.pls_rate)
    line_size = machine.icache_line_size
    cached: set[int] = set()
    operations: list[_Operation] = []
    for step in stream.instructions:
        if not isinstance(step, p.Step):
            operations.append((_CORE, 0, 0, (), "", []))
            continue
        # Nothing is evicted, and code first runs in the order written: the misses are known.
        last_byte = step.pc + (step.code_bytes or 1) - 1
        touched = range(step.pc // line_size, last_byte // line_size + 1)
        misses = [line for line in touched if line not in cached]
        cached.update(misses)
        after = tuple(filter(None, step.after)) if 0 in step.after else step.after
        if isinstance(step, p.Transfer):
            unit = QUEUES[type(step)]
            mode = step.mode if isinstance(step, p.Read | p.Write) else ""
            cycles = transfer_cycles(step.nbytes, rates[unit])
            operations.append((unit, cycles, step.flow, after, mode, misses))
        elif isinstance(step, p.Compute):
            cycles = sum(array_cycles(step, kernel, machine))
            operations.append((_CORE, cycles, 0, after, "", misses))
        else:
            unit = _BARRIER if isinstance(step, p.Barrier) else _CORE
            cycles = step.cycles if isinstance(step, p.AllToAll) else 0
            operations.append((unit, cycles, 0, after, "", misses))
    return operations


class _Engine:
    """Results go into flat lists, which is what keeps a step near a microsecond."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.times: list[int] = []
        self.start: list[int] = []
        self.end: list[int] = []
        self.edges: list[int] = []
        self.stalls: list[int] = []
        self.program_end = 0
        self._held_by: list[int] = []  # the step whose end let this one start

    def run(self, operations: list[_Operation], order: list[int]) -> int:
        times, starts, ends, edges = self.times, self.start, self.end, self.edges
        held_by, slot_count = self._held_by, self.machine.els_slots
        now = 0
        latest: dict[int, int] = {}  # flow id to step
        tails = [_NO_STEP] * len(QUEUES)
        free_at = [0] * len(QUEUES)
        slots: list[tuple[int, int]] = []  # a heap of (end, step)
        unjoined: list[int] = []
        for step, instruction in enumerate(order):
            unit, cycles, flow, after, mode, misses = operations[instruction]
            reached = now
            if misses:
                now = self._fetch(step, now, misses)
            if unit <= _STORE and len(slots) == slot_count:
                retires, oldest = heapq.heappop(slots)
                if retires > now:
                    self.stalls += (step, now, retires, WaitKind.QUEUE_FULL, oldest, step)
                    now = retires
            dependency, done = _NO_STEP, -1
            for awaited in after:
                earlier = latest[awaited]
                edges += (earlier, step)
                if ends[earlier] > done:
                    dependency, done = earlier, ends[earlier]
            if unit == _BARRIER:
                edges += (end for earlier in unjoined for end in (earlier, step))
                unjoined.clear()
                for queue in (_READ, _WRITE):
                    if tails[queue] != _NO_STEP and free_at[queue] > done:
                        dependency, done = tails[queue], free_at[queue]
            start = ready = done if done > now else now
            times += (reached, now, ready, dependency)
            if unit >= _CORE:
                if ready > now:
                    self._block(step, now, dependency)
                held_by.append(dependency)
                starts.append(start)
                now = start + cycles
                ends.append(now)
                continue
            if free_at[unit] > ready:
                start = free_at[unit]
                held_by.append(tails[unit])
            else:
                held_by.append(dependency)
            end = free_at[unit] = start + cycles
            starts.append(start)
            ends.append(end)
            latest[flow] = tails[unit] = step
            if unit <= _STORE:
                heapq.heappush(slots, (end, step))
            elif mode == "blocking":
                self._block(step, now, step)
                now = end
            elif mode == "no_wait":
                unjoined.append(step)
        self.program_end = now
        if max(free_at) > now:
            self._block(len(order), now, tails[free_at.index(max(free_at))])
        return max(now, *free_at)

    def _fetch(self, step: int, now: int, misses: list[int]) -> int:
        fill = self.machine.icache_fill_cycles
        for line in misses if fill else ():
            self.stalls += (step, now, now + fill, WaitKind.FETCH, line, step)
            now += fill
        misses.clear()
        return now

    def _block(self, step: int, since: int, wanted: int) -> None:
        """Charge the wait for `wanted` to the chain of transfers that move meanwhile."""
        holder, kind = wanted, WaitKind.DEPENDENCY
        while (start := self.start[holder]) > since:
            self.stalls += (step, start, self.end[holder], kind, holder, wanted)
            if self._held_by[holder] != self.times[4 * holder + 3]:
                kind = WaitKind.IN_ORDER_QUEUE
            holder = self._held_by[holder]
        self.stalls += (step, since, self.end[holder], kind, holder, wanted)
