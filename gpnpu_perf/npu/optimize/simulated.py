"""A simulated kernel, with what the search asks of it: who waits, and where there is room."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from copy import copy as shallow_copy
from dataclasses import dataclass, field
from functools import cached_property
from heapq import merge
from itertools import groupby
from math import ceil
from typing import NamedTuple

import numpy as np

from gpnpu_perf.machine import Machine
from gpnpu_perf.npu.kernel import Kernel
from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.ranges import RangeMap, Span, without
from gpnpu_perf.npu.kernel.rewrites.cutting import consumers
from gpnpu_perf.npu.kernel.rewrites.selectors import Index, Selection, Selector
from gpnpu_perf.npu.kernel.unroll import expand
from gpnpu_perf.npu.sim.engine import NO_HAND_OVERS, schedule, stream_of
from gpnpu_perf.npu.sim.execution import Execution
from gpnpu_perf.npu.sim.tracing import timeline_of_cores
from gpnpu_perf.trace.graph.in_order import FETCH, WORK, WaitKind
from gpnpu_perf.trace.timeline import Timeline

NEGLIGIBLE_SHARE = 0.0005  # of the run: a change that saves less is not reported
_OUTBOUND: dict[type, type[p.Transfer]] = {p.Load: p.Store, p.Read: p.Write}


@dataclass
class Repeated:
    """What the loads, or the reads, of one name bring that has been in their target memory."""

    name: str
    nbytes: int = 0  # that they move in all
    again: int = 0  # bytes that were brought before
    back: int = 0  # bytes that were sent out, and come back for the first time
    copies: list[int] = field(default_factory=list)  # those that move either
    senders: list[int] = field(default_factory=list)  # the stores or writes of those that come back


class Stall(NamedTuple):
    """A row of the engine's `Stalls`."""

    step: int
    start: int
    end: int
    kind: int
    holder: int
    wanted: int


class Opening(NamedTuple):
    """A time in which a queue is idle, and the places from which a copy would get into it."""

    begin: int
    deadline: int
    places: range

    @property
    def room(self) -> int:
        return self.deadline - self.begin


class Simulated:
    """Steps go by their position in the unrolled kernel."""

    def __init__(self, kernel: Kernel, machine: Machine) -> None:
        self.kernel, self.machine = kernel, machine
        self._stream = stream_of(kernel)
        self.times = schedule(self._stream, kernel, machine)
        self.cycles = self.times.cycles
        self._positions: dict[tuple[type, ...], list[int]] = {}
        self._repeated: dict[type, list[Repeated]] = {}

    def with_more_memory(self, machine: Machine) -> "Simulated":
        """The same run, and all that is known of it, since sizes change no time."""
        run = shallow_copy(self)
        run.machine = machine
        return run

    def cycles_on(self, machine: Machine) -> int:
        return schedule(self._stream, self.kernel, machine).cycles

    @cached_property
    def copies(self) -> int:
        """How many loads and stores it runs. Each pays the machine's set-up cost."""
        return len(self.positions_of(p.Load, p.Store))

    @property
    def cost(self) -> tuple[int, int]:
        """What the search lowers: the time, and at equal time the number of copies.

        Each transfer's time is rounded up to a cycle, so a copy counts as one to even that out.
        """
        return self.cycles + self.copies, len(self.positions_of(p.Transfer))

    @cached_property
    def least_saving(self) -> int:
        """A shorter wait is not worth a look."""
        return max(int(self.cycles * NEGLIGIBLE_SHARE), 1)

    @property
    def ddr_bytes(self) -> int:
        return self._bytes_of(p.Load) + self._bytes_of(p.Store)

    @cached_property
    def floors(self) -> dict[str, int]:
        """Per engine, the cycles that its work takes at its peak rate."""
        machine, work = self.machine, self.times.end - self.times.start
        return {
            "compute": int(work[self._stream.is_a(p.ArrayStep)].sum()),
            "DDR reads": ceil(self._bytes_of(p.Load) / machine.read_rate),
            "DDR writes": ceil(self._bytes_of(p.Store) / machine.write_rate),
            "PLS reads": ceil(self._bytes_of(p.Read) / machine.pls_rate),
            "PLS writes": ceil(self._bytes_of(p.Write) / machine.pls_rate),
        }

    @cached_property
    def lasting_floor(self) -> int:
        """The floor that would be left if no byte were loaded twice."""
        needed = self._bytes_of(p.Load) - sum(one.again + one.back for one in self.repeated(p.Load))
        return max(self.floors["compute"], ceil(needed / self.machine.read_rate))

    def repeated(self, kind: type[p.Transfer]) -> list[Repeated]:
        if kind not in self._repeated:
            self._repeated[kind] = repeated_bytes(self.program, kind)
        return self._repeated[kind]

    @cached_property
    def program(self) -> list[p.Instruction]:
        return list(expand(self.kernel.program))

    @cached_property
    def index(self) -> Index:
        return Index(self.program)

    def timeline(self) -> Timeline:
        run = Execution(self.kernel, self.machine, self._stream, self.times)
        return timeline_of_cores([run], NO_HAND_OVERS, "standard")

    @cached_property
    def start(self) -> list[int]:
        return list(self.times.start.tolist())

    @cached_property
    def end(self) -> list[int]:
        return list(self.times.end.tolist())

    @cached_property
    def reached(self) -> list[int]:
        return list(self.times.reached.tolist())

    @cached_property
    def stalls(self) -> list[Stall]:
        """The core's waits for what is on the critical path, in order."""
        stalls = self.times.stalls
        arrays = self.times.stall_steps, *(getattr(stalls, field) for field in Stall._fields[1:])
        columns = (array.tolist() for array in arrays)
        transfers, fetches = self._critical
        critical = (
            stall
            for stall in map(Stall._make, zip(*columns, strict=True))
            if (
                stall.step in fetches if stall.kind == WaitKind.FETCH else stall.holder in transfers
            )
        )
        return sorted(critical, key=lambda stall: stall.start)

    def critical(self, *kinds: type) -> list[int]:
        return [at for at in self.positions_of(*kinds) if at in self._critical[0]]

    def positions_of(self, *kinds: type) -> list[int]:
        if kinds not in self._positions:
            self._positions[kinds] = self._stream.steps_of(*kinds).tolist()
        return self._positions[kinds]

    def step_at(self, position: int) -> p.Step:
        step = self.program[position]
        assert isinstance(step, p.Step)
        return step

    def copy_at(self, position: int) -> p.Transfer:
        copy = self.program[position]
        assert isinstance(copy, p.Transfer)
        return copy

    def length(self, position: int) -> int:
        return self.end[position] - self.start[position]

    def first_use(self, position: int) -> int:
        """The first step that reads what a copy delivers, or else the program's end."""
        return next((at for at, _, _ in self.consumers(position)), len(self.program))

    def consumers(self, position: int) -> Iterator[tuple[int, Span, int]]:
        users = (self._users[view.tensor] for view in self.copy_at(position).writes)
        later = (map(at.__getitem__, range(bisect_right(at, position), len(at))) for at in users)
        return consumers(self.program, position, (at for at, _ in groupby(merge(*later))))

    def user_of(self, position: int) -> int | None:
        """The first step on the array that a copy's bytes reach, through any further copies."""
        while position < len(self.program) and isinstance(self.program[position], p.Transfer):
            position = self.first_use(position)
        return position if position < len(self.program) else None

    def producer(self, position: int) -> int:
        """The last step that writes some of a copy's sources, or -1."""
        sources = self.copy_at(position).reads
        return max(next(self._writers(view, position), -1) for view in sources)

    def first_made(self, position: int) -> int:
        """The cycle at which the first of a store's bytes was made or loaded, or else 0."""
        sources = self.copy_at(position).reads
        writers = {at for view in sources for at in self._writers(view, position)}
        made = (
            self.first_made(at) if isinstance(self.program[at], p.Write) else self.end[at]
            for at in writers
        )
        return min(made, default=0)

    def openings(self, kind: type[p.Transfer], first: int, last: int) -> Iterator[Opening]:
        """The idle times of a queue that places `first` to `last` feed into."""
        # No stream may be in flight at a barrier or an all-to-all.
        joins = (p.Barrier, p.AllToAll) if kind in (p.Read, p.Write) else ()
        fences = self.positions_of(kind, *joins)
        for after in range(bisect_left(fences, first), bisect_left(fences, last) + 1):
            previous = fences[after - 1] if after else -1
            following = fences[after] if after < len(fences) else len(self.program)
            places = range(max(previous + 1, first), min(following, last) + 1)
            begin = max(self.end[previous] if after else 0, self.reached[places.start])
            deadline = self.start[following] if after < len(fences) else self.cycles
            if following == last or after == len(fences):
                deadline = min(deadline, max(self.reached[last], begin) if joins else deadline)
            if deadline > begin and places.start < last:
                yield Opening(begin, deadline, places)

    def place_in(self, opening: Opening, cycles: int) -> int:
        """The last place from which a copy ends within the opening. Later holds less memory."""
        by = max(opening.deadline - cycles, opening.begin)
        first = opening.places.start
        last = max(bisect_right(self.reached, by, first, opening.places.stop) - 1, first)
        entries = self.positions_of(p.Enter)
        entry = bisect_left(entries, last) - 1
        return entries[entry] + 1 if entry >= 0 and entries[entry] + 1 >= first else last

    def named(self, positions: Iterable[int]) -> Selection:
        return _one_or_list([self.index.selector(at) for at in positions])

    def named_places(self, places: Iterable[int]) -> Selection:
        return _one_or_list([self.index.place_selector(at) for at in places])

    def named_run(self, positions: list[int]) -> Selection:
        """Like `named`, but as 'first .. last' where that selects the same steps."""
        span = " .. ".join(str(self.index.selector(at)) for at in (positions[0], positions[-1]))
        is_named = all(isinstance(self.index.selector(positions[at]), str) for at in (0, -1))
        kind = type(self.program[positions[0]])
        between = [at for at in self.positions_of(kind) if positions[0] <= at <= positions[-1]]
        is_run = len(positions) > 2 and is_named and span.count(" .. ") == 1
        return span if is_run and between == positions else self.named(positions)

    def _writers(self, view: p.View, position: int) -> Iterator[int]:
        """The steps whose bytes a view holds at a position, the latest first."""
        writes, unfilled = self._writes.get(view.tensor, []), [p.span_of(view)]
        for index in reversed(range(bisect_left(writes, position, key=lambda write: write[0]))):
            at, written = writes[index]
            left = [one for span in unfilled for one in without(*span, [p.span_of(written)])]
            if left != unfilled:
                yield at
                if not (unfilled := left):
                    return

    def _bytes_of(self, kind: type[p.Transfer]) -> int:
        return int(self._stream.nbytes[self._stream.is_a(kind)].sum())

    @cached_property
    def _users(self) -> dict[str, list[int]]:
        return p.users_of(enumerate(self.program))

    @cached_property
    def _writes(self) -> dict[str, list[tuple[int, p.View]]]:
        writes: dict[str, list[tuple[int, p.View]]] = {}
        for at, step in enumerate(self.program):
            for view in getattr(step, "writes", ()):
                writes.setdefault(view.tensor, []).append((at, view))
        return writes

    @cached_property
    def _critical(self) -> tuple[set[int], set[int]]:
        """The steps on the path, and the steps whose fetch is."""
        # The graph has three operations for each step: its fetch, its issue and its work.
        step, part = np.divmod(self.times.graph.critical_path(), 3)
        return set(step[part == WORK].tolist()), set(step[part == FETCH].tolist())


def _one_or_list(selectors: list[Selector]) -> Selection:
    return selectors[0] if len(selectors) == 1 else selectors


def repeated_bytes(program: Sequence[p.Instruction], kind: type[p.Transfer]) -> list[Repeated]:
    """Per name of a load or a read that repeats any bytes, as `traffic` counts. Most first."""
    outbound = _OUTBOUND[kind]
    sources = Counter(view.tensor for one in program if type(one) is kind for view in one.reads)
    sent = (view.tensor for one in program if type(one) is outbound for view in one.writes)
    if max(sources.values(), default=0) < 2 and sources.keys().isdisjoint(sent):
        return []
    last_copy: defaultdict[str, RangeMap[int | None]] = defaultdict(RangeMap)  # of each byte
    found: dict[str, Repeated] = {}
    for position, step in enumerate(program):
        if isinstance(step, kind):
            own = found.setdefault(step.name, Repeated(step.name))
            own.nbytes += step.nbytes
            before = own.again + own.back
            for view in step.reads:
                for low, high, last in last_copy[view.tensor].overlapping(*p.span_of(view)):
                    if last is not None and isinstance(program[last], kind):
                        own.again += high - low
                    elif last is not None:
                        own.back += high - low
                        own.senders.append(last)
                last_copy[view.tensor].assign(*p.span_of(view), position)
            if own.again + own.back > before:
                own.copies.append(position)
        elif isinstance(step, p.Transfer) and p.ROUTES[type(step)][1] == p.ROUTES[kind][0]:
            sender = position if isinstance(step, outbound) else None
            for view in step.writes:
                last_copy[view.tensor].assign(*p.span_of(view), sender)
    return sorted(
        (one for one in found.values() if one.copies), key=lambda one: -one.again - one.back
    )


def least_ddr_bytes(program: Sequence[p.Instruction]) -> int:
    """The DDR traffic with each input read once, each final result written once, and no more."""
    is_unread_result: defaultdict[str, RangeMap[bool]] = defaultdict(RangeMap)
    inputs = 0
    for step in program:
        if isinstance(step, p.Load | p.Store):
            for view in step.reads if isinstance(step, p.Load) else step.writes:
                known = is_unread_result[view.tensor]
                if isinstance(step, p.Load):
                    seen = sum(high - low for low, high, _ in known.overlapping(*p.span_of(view)))
                    inputs += view.nbytes - seen
                known.assign(*p.span_of(view), isinstance(step, p.Store))
    pieces = (
        one for known in is_unread_result.values() for one in known.overlapping(0, p.MAX_AMOUNT)
    )
    return inputs + sum(high - low for low, high, is_result in pieces if is_result)
