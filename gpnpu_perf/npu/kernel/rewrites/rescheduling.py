"""The rewrite that plans every copy of a kernel afresh.

Every load and read is first put as late as possible. A list scheduler then walks the core's steps
with a clock, and before each pulls forward the copies that can start while that step waits or runs.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import accumulate
from math import ceil, inf

from msgspec.structs import replace

from gpnpu_perf.machine import Machine
from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.model import Kernel, step_cycles
from gpnpu_perf.npu.kernel.ranges import merged
from gpnpu_perf.npu.kernel.rewrites.cutting import as_one_copy
from gpnpu_perf.npu.kernel.rewrites.dataflow import (
    Dataflow,
    Numbered,
    dependencies,
    just_in_time,
    separated,
)
from gpnpu_perf.npu.kernel.rewrites.draft import Draft, drafting
from gpnpu_perf.npu.kernel.rewrites.placing import Allocator
from gpnpu_perf.npu.kernel.rewrites.refusal import RewriteError

_ELS = (p.Load, p.Store)
_LARGEST_SHARE = 8  # by default, one DMA fills at most an eighth of its memory
_LOOKS = 1_000_000  # at copies that are not ready, over the whole program
# The work that remains takes longer than its busiest engine, so slack is handed out with caution.
_CAUTION = 1.25


def reschedule_copies(
    kernel: Kernel, max_bytes: int | None = None, *, machine: Machine | None = None
) -> Kernel:
    """Issue every copy in the order of need, as early as its queue and the memory allow.

    before: load a, f(a), load b, g(b), load c, h(c)
    after:  load a, load b and c, f(a), g(b), h(c)

    Neighbouring loads or reads become one DMA of up to `max_bytes`, where that makes no step
    late. The default is an eighth of the memory. Cold code is fetched where the core waits anyway.
    The compute steps keep their order. The plan suits the rates of `machine`, and is correct on
    any other.
    """
    with drafting(kernel, machine, "reschedule the copies") as draft:
        if max_bytes is not None and (not isinstance(max_bytes, int) or max_bytes < 0):
            raise RewriteError(f"max_bytes is {max_bytes!r}. Choose a whole number from 0.")
        if not any(isinstance(step, p.Transfer) for step in draft.program):
            raise RewriteError("it has no copies.")
        flow = _as_late_as_possible(draft)
        scheduler = _ListScheduler(flow, kernel, draft.machine, max_bytes)
        return draft.finish_as(*scheduler.run())


def _as_late_as_possible(draft: Draft) -> Dataflow:
    """The order that needs the least memory, with each DMA moving one view and not blocking."""
    singles = [(at, one) for at, step in enumerate(draft.program) for one in _single_copies(step)]
    flow = separated(Dataflow.of(draft.tensors, singles))
    core = [at for at, step in enumerate(flow.program) if not isinstance(step, p.Transfer)]
    numbered = flow.numbered()
    order = [at for due in just_in_time(flow.program, core) for at in due]
    return Dataflow.of(flow.tensors, [numbered[at] for at in order])


def _single_copies(step: p.Instruction) -> list[p.Instruction]:
    if isinstance(step, p.Wait | p.Barrier):
        return []
    if isinstance(step, p.Read | p.Write):
        step = replace(step, mode="buffered")
    if not isinstance(step, p.Load | p.Read) or len(step.reads) == 1:
        return [step]
    return [
        replace(step, name=f"{p.mnemonic(step)} {p.base_name(a.tensor)}", reads=(a,), writes=(b,))
        for a, b in zip(step.reads, step.writes, strict=True)
    ]


@dataclass
class _Window:
    """The time of one step on the array, in which copies can be started ahead."""

    position: int
    start: int
    end: int


class _ListScheduler:
    def __init__(
        self, flow: Dataflow, kernel: Kernel, machine: Machine, max_bytes: int | None
    ) -> None:
        self._flow, self._machine, self._max_bytes = flow, machine, max_bytes
        self._program, self._needs = flow.program, dependencies(flow.program)
        self._times = _Estimates(flow, kernel, machine)
        self._memories = {space: Allocator(flow, space, machine) for space in p.ON_CHIP}
        self._waiting: dict[type, deque[int]] = {
            kind: deque(at for at, step in flow.steps() if isinstance(step, kind))
            for kind in (p.Load, p.Read)
        }
        self._look_ahead = max(_LOOKS // len(flow.program), 16)
        self._now = 0  # the cycle at which the core issues its next instruction
        self._ends: list[float] = [inf] * len(flow.program)  # infinite until it is issued
        self._queue_free: dict[type, int] = dict.fromkeys(p.ROUTES, 0)
        self._slots: list[int] = []  # a heap of when each ELS descriptor is complete
        code = (step for _, step in flow.steps() if step.code_bytes or p.blocks(step))
        lines = (line for step in code for line in p.lines_of(step, machine.icache_line_size))
        self._cold = dict.fromkeys(lines if machine.icache_fill_cycles else ())  # by first use
        self._pc = next((step.pc for _, step in flow.steps() if p.blocks(step)), 0)
        self._issued: Numbered = []

    def run(self) -> tuple[Dataflow, dict[str, int]]:
        """The new program, and the address of each on-chip buffer."""
        for position, step in enumerate(self._program):
            if not isinstance(step, p.Step):
                self._issued.append((self._flow.positions[position], step))
            elif not isinstance(step, p.Transfer):
                self._run_on_core(position, step)
            elif self._ends[position] == inf:
                if type(step) in self._waiting:
                    self._waiting[type(step)].popleft()
                self._issue_now(position)
        addresses = self._memories["ocm"].placed | self._memories["lrm"].placed
        return Dataflow.of(self._flow.tensors, self._issued), addresses

    def _run_on_core(self, position: int, step: p.Step) -> None:
        fetching = self._fetch(p.lines_of(step, self._machine.icache_line_size))
        start = self._reserve(step, max(self._now + fetching, int(self._ready(position))))
        if position == self._times.next_exchange[position]:
            start = max(start, self._queue_free[p.Read], self._queue_free[p.Write])
        window = _Window(position, start, start + self._times.cycles[position])
        for kind in self._waiting:
            self._issue_ahead(kind, window)
        warming = self._warm_cache(position, start - self._now - fetching)
        window.end += max(self._now + fetching + warming - start, 0)
        self._issued.append((self._flow.positions[position], self._program[position]))
        self._complete(position, window.end)
        self._now, self._pc = window.end, step.pc
        for memory in self._memories.values():
            memory.advance_to(self._now)

    def _issue_now(self, position: int) -> None:
        """A copy that cannot wait. If it finds no other room, it has its reservation."""
        copy = self._copy(position)
        self._now = self._slot_free(copy)
        start = self._earliest_start(position)
        if type(copy) in self._waiting:
            group = self._group(position, start, inf)
            if group[1:] and self._try_issue(group, start, start):
                return
        self._issue([position], self._reserve(copy, start))

    def _issue_ahead(self, kind: type, window: _Window) -> None:
        """Issue waiting copies in the order of need, until their queue is busy for the window."""
        waiting, passed = self._waiting[kind], list[int]()
        end_by, owed = inf, 0  # a copy may overtake the passed ones only if it leaves them time
        while waiting and len(passed) < self._look_ahead and self._queue_free[kind] < window.end:
            position = waiting.popleft()
            start, limit = self._earliest_start(position), end_by
            if kind is p.Read:
                limit = min(limit, self._fence(position, window))
            if start >= window.end or start + self._times.cycles[position] > limit:
                passed.append(position)
                owed += self._times.cycles[position]
                end_by = min(end_by, max(self._reached(position, window) - owed, window.end))
                continue
            slot_free = self._slot_free(self._copy(position))
            group = self._group(position, start, limit, window)
            if slot_free > window.start or not self._try_issue(group, start, window.end - 1):
                passed.append(position)
                break
        waiting.extendleft(reversed(passed))

    def _fence(self, position: int, window: _Window) -> float:
        """The cycle by which a read must end, since none may be in flight in an all-to-all."""
        exchange = self._times.next_exchange[window.position]
        if exchange > position:
            return inf
        if exchange == window.position:
            return window.start
        # The step just after the all-to-all would wait even longer if its read came later.
        is_urgent = self._times.next_step[position] == self._times.next_step[exchange + 1]
        return inf if is_urgent else self._reached(exchange, window)

    def _reached(self, position: int, window: _Window) -> int:
        """The earliest cycle at which the core can get to a position."""
        before = self._times.work_before
        return window.start + before[position] - before[window.position]

    def _group(
        self, first: int, start: float, limit: float, window: _Window | None = None
    ) -> list[int]:
        """A copy and the waiting ones behind it that one DMA can move, without making it late."""
        times, copy = self._times, self._copy(first)
        memory = self._memories[p.ROUTES[type(copy)][1]]
        room = memory.size // _LARGEST_SHARE if self._max_bytes is None else self._max_bytes
        if copy.writes[0].tensor not in memory.placed:
            room = min(room, memory.most_room())
        # Where DDR sets the run's length, a step may be later than the core could reach it.
        next_load = self._waiting[p.Load][0] if self._waiting[p.Load] else len(self._program)
        run_end = self._queue_free[p.Load] + times.loading_left[next_load]
        window = window or _Window(first, self._now, self._now)
        due = max(self._reached(first, window), times.latest_start(first, run_end))
        if isinstance(copy, p.Load):
            due -= int(copy.nbytes / self._machine.pls_bytes_per_cycle)  # for the read that follows
        group, room = [first], room - copy.nbytes
        end = start + times.setup(copy) + times.cycles[first]
        for position in self._waiting[type(copy)]:
            end, room = end + times.cycles[position], room - self._copy(position).nbytes
            if end > min(due, limit) or room < 0 or self._ready(position) > start:
                break
            if isinstance(copy, p.Read) and end > self._fence(position, window):
                break
            if not self._continues(self._copy(group[-1]), self._copy(position), memory):
                break
            group.append(position)
        return group

    def _continues(self, before: p.Transfer, copy: p.Transfer, memory: Allocator) -> bool:
        """Whether a copy's source follows another's, and its target can be made to."""
        if self._address(before.reads[0]) + before.nbytes != self._address(copy.reads[0]):
            return False
        last, target = before.writes[0], copy.writes[0]
        if last.tensor == target.tensor:
            return last.offset + last.nbytes == target.offset
        tensors = self._flow.tensors
        return (
            last.offset + last.nbytes == tensors[last.tensor].nbytes
            and target.offset == 0
            and last.tensor not in memory.placed
            and target.tensor not in memory.placed
        )

    def _try_issue(self, group: list[int], start: float, latest: float) -> bool:
        """Issue as much of a group as finds memory that is free by the `latest` cycle."""
        targets = [self._copy(position).writes[0].tensor for position in group]
        memory = self._memories[self._flow.tensors[targets[0]].space]
        if targets[0] in memory.placed:
            self._issue(group, int(start))
            return True
        # One DMA can fill a buffer only once, so a group ends where it would come back to one.
        count = 1 + next(
            (n for n, name in enumerate(targets[1:]) if name != targets[n] and name in targets[:n]),
            len(group) - 1,
        )
        while count:
            sizes = {name: self._flow.tensors[name].nbytes for name in targets[:count]}
            nbytes = sum(sizes.values())
            for cycle in dict.fromkeys((int(start), int(latest))):
                if (address := memory.find(sizes, nbytes, cycle)) is not None:
                    free_at = (
                        memory.free_at(address, nbytes, int(start)) if cycle > start else cycle
                    )
                    for name, size in sizes.items():
                        memory.place(name, address)
                        address += size
                    self._issue(group[:count], max(free_at, int(start)))
                    return True
            count //= 2
        return False

    def _reserve(self, step: p.Step, start: float) -> int:
        """Place the buffers that a step is the first to use. Returns when it can then start."""
        ready = int(start)
        for name in dict.fromkeys(view.tensor for view in step.reads + step.writes):
            tensor = self._flow.tensors[name]
            memory = self._memories.get(tensor.space)
            if memory is None or name in memory.placed:
                continue
            address = memory.reservation(name)
            if (free_at := memory.free_at(address, tensor.nbytes, ready)) > ready:
                sooner = memory.find([name], tensor.nbytes, ready)
                address, ready = (address, free_at) if sooner is None else (sooner, ready)
            memory.place(name, address)
        return ready

    def _issue(self, group: Sequence[int], start: int) -> None:
        copies = [self._copy(position) for position in group]
        name = copies[0].name if copies[0].name == copies[-1].name else None
        copy, kind = as_one_copy(copies, name), type(copies[0])
        for _ in group[1:]:
            self._waiting[kind].popleft()
        self._reserve(copy, start)  # a source that is all padding has not been written
        self._now = self._slot_free(copy)
        if copy.code_bytes:
            self._now += self._fetch(p.lines_of(copy, self._machine.icache_line_size))
        else:
            copy = replace(copy, pc=self._pc)
        moving = sum(self._times.cycles[position] for position in group)
        end = self._queue_free[kind] = max(start, self._now) + self._times.setup(copy) + moving
        if isinstance(copy, _ELS):
            if len(self._slots) == self._machine.els_slots:
                heappop(self._slots)
            heappush(self._slots, end)
        assert isinstance(copy, p.Load | p.Store | p.Read | p.Write)
        self._issued.append((self._flow.positions[group[0]], copy))
        for position in group:
            self._complete(position, end)

    def _complete(self, position: int, end: int) -> None:
        self._ends[position], step = end, self._program[position]
        assert isinstance(step, p.Step)
        for view in step.reads + step.writes:
            if memory := self._memories.get(self._flow.tensors[view.tensor].space):
                memory.use(view.tensor, end)

    def _warm_cache(self, position: int, idle: int) -> int:
        """Spend a wait on fetching the code that is needed next. Returns the cycles spent."""
        size, cycles = self._machine.icache_line_size, self._machine.icache_fill_cycles
        if not self._cold or idle < cycles // 4:
            return 0
        # A line that outlasts the wait still costs less now than it would at its first use.
        lines = list(self._cold)[: (idle + cycles * 3 // 4) // cycles]
        for first, stop in merged((line, line + 1) for line in lines):
            fetch = p.Fetch(name="warm cache", pc=first * size, code_bytes=(stop - first) * size)
            self._issued.append((self._flow.positions[position], fetch))
        return self._fetch(lines)

    def _fetch(self, lines: Sequence[int]) -> int:
        """The cycles that it takes to bring these lines of code into the cache."""
        missed = [line for line in lines if line in self._cold]
        for line in missed:
            del self._cold[line]
        return len(missed) * self._machine.icache_fill_cycles

    def _ready(self, position: int) -> float:
        ready: float = 0
        for needed in self._needs[position]:
            if self._ends[needed] > ready:
                ready = self._ends[needed]
        return ready

    def _earliest_start(self, position: int) -> float:
        ready = max(self._ready(position), self._now) + self._times.latency[position]
        return max(ready, self._queue_free[type(self._program[position])])

    def _slot_free(self, copy: p.Transfer) -> int:
        """When the core can issue a copy."""
        is_full = len(self._slots) == self._machine.els_slots and isinstance(copy, _ELS)
        return max(self._now, self._slots[0]) if is_full else self._now

    def _address(self, view: p.View) -> float:
        tensor = self._flow.tensors[view.tensor]
        if tensor.space == "ddr":
            return tensor.address + view.offset
        return self._memories[tensor.space].placed.get(view.tensor, float("nan")) + view.offset

    def _copy(self, position: int) -> p.Transfer:
        copy = self._program[position]
        assert isinstance(copy, p.Transfer)
        return copy


class _Estimates:
    """How long steps take and by when they must start. The simulator times the result.

    The lists have an entry per position, and one for the end of the program.
    """

    def __init__(self, flow: Dataflow, kernel: Kernel, machine: Machine) -> None:
        self._machine, program = machine, flow.program
        #: Without a copy's set-up.
        self.cycles = list(map(step_cycles(kernel, machine), program))
        self.latency = [machine.dma_latency_cycles * isinstance(step, _ELS) for step in program]
        #: The array's work before a position.
        self.work_before = self._before(flow, p.ArrayStep)
        #: The first step on the array from a position on, and the first all-to-all.
        self.next_step = _next(flow, p.ArrayStep)
        self.next_exchange = _next(flow, p.AllToAll if machine.all_to_all_excludes_pls else ())
        loads, reads = self._before(flow, p.Load), self._before(flow, p.Read)
        self.loading_left = [loads[-1] - before for before in loads]
        # From a position on, the run takes as long as the array, the PLS, or the loads that OCM
        # cannot hold by then.
        held = machine.ocm_size / float(machine.read_rate)
        self._left = [0.0] * (len(program) + 1)
        for at in reversed(range(len(program))):
            work = self.work_before[at + 1] - self.work_before[at]
            engines = _CAUTION * (reads[-1] - reads[at]), self.loading_left[at] - held
            self._left[at] = max(self._left[at + 1] + _CAUTION * work, *engines)

    def latest_start(self, position: int, run_end: int) -> int:
        """By when the step at a position must start, so that the run can end at a given cycle."""
        return run_end - ceil(self._left[position])

    def setup(self, copy: p.Transfer) -> int:
        return self._machine.dma_setup_cycles if isinstance(copy, _ELS) else 0

    def _before(self, flow: Dataflow, kind: type) -> list[int]:
        pairs = zip(flow.program, self.cycles, strict=True)
        return list(accumulate((n * isinstance(step, kind) for step, n in pairs), initial=0))


def _next(flow: Dataflow, kind: type | tuple[()]) -> list[int]:
    found = [len(flow.program)] * (len(flow.program) + 1)
    for at in reversed(range(len(flow.program))):
        found[at] = at if isinstance(flow.program[at], kind) else found[at + 1]
    return found
