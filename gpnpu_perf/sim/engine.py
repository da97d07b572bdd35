"""When each step runs.

The core and every DMA queue are in order, so a step's times follow from earlier steps alone.
One pass jumps from event to event, and no cycle is visited in which nothing changes.
"""

from dataclasses import dataclass
from enum import IntEnum
from fractions import Fraction

import numpy as np

from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.kernel import Kernel
from gpnpu_perf.kernel import program as p
from gpnpu_perf.kernel.stream import QUEUES, Stream
from gpnpu_perf.kernel.unroll import expand, is_strided
from gpnpu_perf.kernel.validate import describe
from gpnpu_perf.machine import Machine
from gpnpu_perf.sim.loops.timing import Timing
from gpnpu_perf.timeline import Array
from gpnpu_perf.timeline.steps import NO_STEP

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


def stream_of(kernel: Kernel) -> Stream:
    """Loops are written out where more than a transfer's addresses differs by iteration."""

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
    return Stream.of(program)


def schedule(stream: Stream, kernel: Kernel, machine: Machine) -> Schedule:
    _require_waits_to_end(stream, kernel)
    columns = (
        stream.queue,
        _durations(stream, kernel, machine),
        stream.blocks,
        stream.per_step(p.is_no_wait),
        stream.is_a(p.Barrier).astype(np.int64),
        stream.waits.offsets,
        stream.waits.awaited,
        *_cache_misses(stream, machine),
    )
    limits = (machine.icache_fill_cycles, machine.els_slots, MAX_CYCLES)
    timing = Timing(len(stream.order))
    cycles = timing.run(*(c.data for c in columns), *(min(n, MAX_CYCLES) for n in limits))
    if cycles > MAX_CYCLES:
        raise GpnpuError(f"kernel '{kernel.name}' runs for over 2**50 cycles. Check its costs.")
    reached, issue, ready, start, end, dependency = timing.times
    return Schedule(
        np.append(reached, timing.now),
        issue,
        ready,
        start,
        end,
        dependency,
        timing.edges.array().reshape(-1, 2),
        Stalls(*timing.stalls.array().reshape(-1, 6).T),
        cycles,
    )


def _require_waits_to_end(stream: Stream, kernel: Kernel) -> None:
    waits = stream.waits
    for row in np.flatnonzero(waits.awaited == NO_STEP)[:1]:
        waiting = stream.instructions[stream.order[waits.step[row]]]
        assert isinstance(waiting, p.Step)
        raise GpnpuError(
            f"kernel '{kernel.name}': {describe(waiting)} waits for flow id {waits.flow[row]}, "
            "which no earlier DMA has, so the wait can never end. Issue that DMA first, or "
            "correct the id."
        )


def _durations(stream: Stream, kernel: Kernel, machine: Machine) -> Array:
    rates = (machine.read_rate, machine.write_rate, machine.pls_rate, machine.pls_rate)

    def cycles(step: p.Instruction) -> int:
        if isinstance(step, p.Transfer):
            return transfer_cycles(step.nbytes, rates[QUEUES[type(step)]])
        if isinstance(step, p.Compute):
            return sum(array_cycles(step, kernel, machine))
        return step.cycles if isinstance(step, p.AllToAll) else 0

    return stream.per_step(lambda step: min(cycles(step), MAX_CYCLES + 1))


def _cache_misses(stream: Stream, machine: Machine) -> tuple[Array, Array]:
    """Per step, where its missed lines start in the second array.

    Nothing is evicted, and code first runs in the order written, so the misses are known.
    """
    size, first_toucher = machine.icache_line_size, {}
    for number, step in enumerate(stream.instructions if machine.icache_fill_cycles else ()):
        if isinstance(step, p.Step):
            for line in range(step.pc // size, (step.pc + (step.code_bytes or 1) - 1) // size + 1):
                if line not in first_toucher:
                    first_toucher[line] = number
    touchers = np.array(list(first_toucher.values()), np.int64)
    first_runs = np.searchsorted(np.maximum.accumulate(stream.order), touchers)
    offsets = np.searchsorted(first_runs, np.arange(len(stream.order) + 1))
    return offsets, np.array(list(first_toucher), np.int64)
