"""Findings for the author of a kernel on a chip with no host: engines, queues and locks.

Where the trace records dependencies, a change is replayed. Elsewhere its saving is the time with no
compute that it could win at most, and no two findings claim the same time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from string import digits
from typing import Any

import numpy as np

from gpnpu_perf.analysis.replay.changes import Scope
from gpnpu_perf.analysis.replay.finding import (
    ALONE,
    LEAST_SHARE,
    UPPER_BOUND,
    Fix,
    Place,
    finding_at,
)
from gpnpu_perf.analysis.replay.graph.edits import Edit
from gpnpu_perf.analysis.replay.graph.engines import MUCH_FIXED, Engines
from gpnpu_perf.analysis.replay.graph.judging import MOST_TRIED, Judge, largest, times
from gpnpu_perf.analysis.replay.graph.prediction import Times
from gpnpu_perf.analysis.replay.graph.selection import shortened
from gpnpu_perf.common.errors import listed
from gpnpu_perf.sql import Session
from gpnpu_perf.trace.capture.engines import (
    ENGINE,
    IS_ROOT,
    ONE_ENGINE,
    is_runtime,
    records_dependencies,
)
from gpnpu_perf.trace.capture.engines.blame import CAUSES
from gpnpu_perf.trace.capture.engines.build import engines_of, moves_data
from gpnpu_perf.trace.capture.patterns import without_number
from gpnpu_perf.trace.graph import EdgeKind
from gpnpu_perf.trace.timeline import Array, Role, Timeline, is_transfer
from gpnpu_perf.trace.timeline.grouping import Lookup, factorize, factorize_rows, present

_MOST_CANDIDATES = (
    64  # earlier stores that a load is held against; a tensor has few tiles in flight
)
_SATURATED = 0.8  # of the time. Copies in a row leave small gaps, so a full queue reaches no more
_TRANSFERS = {
    Role.OFF_CHIP_READ: "loads",
    Role.OFF_CHIP_WRITE: "stores",
    Role.ON_CHIP_READ: "on-chip reads",
    Role.ON_CHIP_WRITE: "on-chip writes",
    Role.COLLECTIVE: "collectives",
}


class Stretches:
    """Some time, as sorted stretches that do not overlap."""

    def __init__(self, start: Array, end: Array) -> None:
        order = np.argsort(start, kind="stable")
        start, reach = start[order], np.maximum.accumulate(end[order])
        opens = np.ones(len(start) + 1, bool)
        opens[1:-1] = start[1:] > reach[:-1]
        self.start, self.end = start[opens[:-1]], reach[opens[1:]]
        self.length = int((self.end - self.start).sum())

    def joined(self, start: Array, end: Array) -> "Stretches":
        return Stretches(np.append(self.start, start), np.append(self.end, end))

    def left_of(self, start: Array, end: Array) -> Array:
        """How much of each of these lies outside the stretches."""
        return np.asarray(end - start - self._before(end) + self._before(start))

    def _before(self, time: Array) -> Array:
        begun = np.searchsorted(self.start, time)
        ahead = np.maximum(np.append(0, self.end)[begun] - time, 0)
        return np.asarray(np.append(0, np.cumsum(self.end - self.start))[begun] - ahead)


class EngineJudge(Judge):
    """It looks at one core. Findings claim time in the order in which `fixes` looks for them."""

    def __init__(self, timeline: Timeline, scope: Scope, session: Session) -> None:
        super().__init__(timeline, scope, session, None)
        self.engines = Engines(timeline, scope) if records_dependencies(timeline) else None
        if self.engines and (share := self.engines.fixed_delay_share) > MUCH_FIXED:
            self.engines = None
            self.remarks.append(
                f"Its arrows leave {share:.0%} of the run unexplained, so nothing is replayed."
            )
        slices, (first, last) = timeline.slices, self.run()
        low, high = scope.windows[self.core]
        self._window = max(first, low), min(last, high)
        self._start, self._end = (np.clip(t, *self._window) for t in (slices.start, slices.end))
        self._in_scope = (slices.core == self.core) & (self._end > self._start)
        computes = np.flatnonzero(self._role == Role.COMPUTE)
        self._computing = self._stretches(computes)
        self._first_compute = int(slices.start[computes].min(initial=last))
        self._last_compute = int(slices.end[computes].max(initial=first))
        runtime = np.flatnonzero(is_runtime(timeline) & (slices.core == self.core))
        self._claimed = self._stretches(np.append(computes, runtime))
        self._is_judged = np.zeros(len(slices), bool)
        if is_runtime(timeline, ("preamble",))[runtime].any():
            # The first loads run while the runtime still sets up the other engines.
            self._is_judged = slices.start < self._first_compute
            self._claim(
                np.clip([first], *self._window), np.clip([self._first_compute], *self._window)
            )
        if share := self._stretches(runtime).length / max(last - first, 1):
            self.remarks.append(
                f"The runtime's preamble and epilogue take {share:.1%} of the run. No change to "
                "the kernel shortens them."
            )

    def fixes(self) -> list[Fix[Edit]]:
        finders = (self._round_trips, self._reloads, self._waits, self._transfers, self._idle)
        return [fix for find in (*finders, self._turns) for fix in find()]

    def together(self, fixes: Sequence[Fix[Edit]]) -> tuple[Times, dict[str, Any]]:
        if not self.engines:
            return super().together(fixes)
        edited = self.engines.edited(edit for fix in fixes for edit in fix.edits)
        return self.engines.times(edited, edited.replay()), {}

    def _round_trips(self) -> Iterator[Fix[Edit]]:
        loads, stores = self._open(Role.OFF_CHIP_READ), self._open(Role.OFF_CHIP_WRITE)
        is_back, is_read = _read_back(self.timeline, loads, stores)
        if is_back.any():
            rows = np.append(stores[is_read], loads[is_back])
            evidence = (
                f"{self._named(rows)} go out to off-chip memory and come back, in "
                f"{_count(is_read.sum(), 'store')} and {_count(is_back.sum(), 'load')}"
                f"{self._size(rows)}."
            )
            yield self._removed("round_trip", rows, evidence)

    def _reloads(self) -> Iterator[Fix[Edit]]:
        loads = self._open(Role.OFF_CHIP_READ)
        address, size = self.timeline.args.columns("source_address", "bytes")
        loads = loads[address.is_integer[loads] & size.is_integer[loads]]
        tensor = self.timeline.args.column("tensor").texts()
        same, _ = factorize_rows([address.values[loads], size.values[loads], tensor[loads]])
        rows = np.delete(loads, np.unique(same, return_index=True)[1])
        if len(rows):
            evidence = (
                f"{self._named(rows)} are loaded again with no store between, in "
                f"{_count(len(rows), 'load')}{self._size(rows)}."
            )
            yield self._removed("reloaded", rows, evidence)

    def _waits(self) -> Iterator[Fix[Edit]]:
        """Those that no arrow explains. After its last compute, a core has nothing to wait for."""
        timeline, slices = self.timeline, self.timeline.slices
        cause, waits = timeline.args.column("cause").texts(), self._open(Role.BLOCKED)
        has_root = np.isin(cause[waits], timeline.strings.intern_all(CAUSES.values()))
        waits = waits[~has_root & ~is_runtime(timeline)[waits]]
        is_aside, is_root = (c.present[waits] for c in timeline.args.columns(ONE_ENGINE, IS_ROOT))
        if self.engines:  # a replay shows which of one engine's waits matter
            parts = self.engines.parts
            is_aside = is_root | is_aside & ~np.isin(waits, parts.row[parts.is_open_wait])
        waits = waits[~is_aside]
        self._remark_on_stalls(waits)
        is_first = slices.start[waits] < self._first_compute
        is_last = slices.start[waits] >= self._last_compute
        reason = np.where(cause >= 0, cause, slices.name)
        for rows in self._groups(waits[~is_first & ~is_last], reason):
            name = timeline.strings.get(reason[rows[0]])
            evidence = (
                f"Between its first and last compute, it waits for '{name}' {times(len(rows))}."
            )
            yield self._hidden("starved", rows, evidence, self.remedy("starved", name))
        if is_first.any():
            rows = waits[is_first]
            evidence = f"It waits for {self._listed(reason[rows])} before its first compute."
            fix = self._hidden("late_start", rows, evidence, self.remedy("late_start"))
            start, end = int(self._start[rows].min()), int(self._end[rows].max())
            yield replace(fix, finding=replace(fix.finding, start_time=start, end_time=end))
        self._claim(self._start[waits], self._end[waits])

    def _remark_on_stalls(self, waits: Array) -> None:
        """Those inside compute, as `gpnpu_stalls_in_compute` has them."""
        rows = waits[self._computing.left_of(self._start[waits], self._end[waits]) == 0]
        share = self._stretches(rows).length / max(self._window[1] - self._window[0], 1)
        engine = self.timeline.args.column(ENGINE).texts()[self._role == Role.COMPUTE]
        if share >= LEAST_SHARE and len(np.unique(engine)) < 2:
            self.remarks.append(
                f"Stalls inside its compute take {share:.1%} of the run: "
                f"{self._listed(self.timeline.slices.name[rows])}. No saving here counts them, so "
                "removing them would gain up to that much more."
            )

    def _transfers(self) -> Iterator[Fix[Edit]]:
        """By name, or by direction if each has a name of its own, as a compiler gives them."""
        slices, strings = self.timeline.slices, self.timeline.strings
        moves = self._open(*_TRANSFERS)
        code, examples = factorize(slices.name[moves].astype(np.int64))
        stems = (_stem(strings.get(name)) for name in slices.name[moves[examples]].tolist())
        stem = np.zeros(len(slices), np.int64)
        stem[moves] = strings.intern_all(stems)[code] * len(Role) + slices.role[moves]
        groups = self._groups(moves, stem)
        by_name = (
            2 * sum(self._exposed(rows).sum() for rows in groups) >= self._exposed(moves).sum()
        )
        for rows in groups if by_name else self._groups(moves, slices.role):
            role, worst = Role(slices.role[rows[0]]), self._worst(rows)
            name = shortened(self.name(worst) or "")
            what = f"'{name}' ({_count(len(rows), 'run')})"
            if len(present(code[np.isin(moves, rows)])) > 1:
                what = f"{len(rows):,} {_TRANSFERS[role]}, such as '{name}',"
            evidence = f"The run waits for {what} while nothing computes."
            evidence += self._beyond_the_wait(rows, np.setdiff1d(moves, rows))
            is_last = slices.start[worst] >= self._last_compute
            facts = ["kernel", _TRANSFERS[role], *["last"] * bool(is_last)]
            facts += ["first"] * bool(slices.start[rows].max() < self._first_compute)
            facts += ["saturated"] * self._is_saturated(rows)
            kind = "exposed_collective" if role == Role.COLLECTIVE else "exposed_transfer"
            yield self._hidden("exposed_transfer", rows, evidence, self.remedy(kind, *facts))
        self._claim(self._start[moves], self._end[moves])

    def _beyond_the_wait(self, rows: Array, others: Array) -> str:
        """Why the saving may exceed the time that `stalls` gives these transfers."""
        if self.engines:
            return " The saving also counts the delays in issuing a copy and in reporting its end."
        start, end = self._start[rows], self._end[rows]
        rest = self._claimed.joined(self._start[others], self._end[others])
        alone, exposed = (s.joined(start, end).length - s.length for s in (rest, self._claimed))
        if 100 * alone >= 99 * exposed:
            return ""
        return (
            f" For {1 - alone / exposed:.0%} of that time other transfers run too, and the saving "
            "needs them hidden as well."
        )

    def _is_saturated(self, rows: Array) -> bool:
        """Whether most of their exposed time follows compute under which their like ran already.

        Here the second load cannot start sooner, so another buffer would not help:

            loads     1111111222222222
            compute      cccc         cccc
        """
        computing, exposed = self._computing, self._exposed(rows)
        if not computing.length:
            return False
        alike = self._stretches(np.flatnonzero(self._role == self._role[rows[0]]))
        unused = alike.left_of(computing.start, computing.end)
        is_full = np.append(False, unused <= (1 - _SATURATED) * (computing.end - computing.start))
        before = np.searchsorted(computing.start, self._start[rows], "right")
        return bool(2 * exposed[is_full[before]].sum() > exposed.sum())

    def _idle(self) -> Iterator[Fix[Edit]]:
        """With arrows, such time is latency or fixed delay, and the replay states it."""
        active = np.flatnonzero(self._in_scope & (self._role != Role.REGION))
        busy = self._claimed.joined(self._start[active], self._end[active])
        start, end = np.append(self._window[0], busy.end), np.append(busy.start, self._window[1])
        if not self.engines and (count := int((end > start).sum())):
            at = (end - start).argmax()
            place = self.place_over(int(start[at]), int(end[at]), None)
            evidence = f"Nothing computes, moves or waits for this long, in {_count(count, 'gap')}."
            saving = int((end - start).sum())
            yield self.bounded("no_op", saving, evidence, place, self.remedy("no_op", "kernel"))

    def _turns(self) -> Iterator[Fix[Edit]]:
        """Engines that all ran at once would compute only as long as the busiest does."""
        computes = np.flatnonzero(self._in_scope & (self._role == Role.COMPUTE))
        if not self.timeline.args.has(ENGINE) and not self.engines:
            return  # its lanes may be copies of one engine, such as warps
        engine = engines_of(self.timeline)[computes]
        busy = {name: self._stretches(computes[engine == name]) for name in present(engine)}
        if len(busy) < 2:
            return
        order = sorted(busy, key=lambda name: -busy[name].length)
        busiest, name = busy[order[0]], self.timeline.strings.get
        others = computes[engine != order[0]]
        beside = busiest.left_of(self._start[others], self._end[others])
        most = self._computing.length - busiest.length
        evidence = (
            f"For {most / max(self._computing.length, 1):.0%} of the compute time, the busiest "
            f"engine, {name(order[0])}, stands still while others work: "
            f"{listed([name(n) for n in order[1:]], 3)}."
        )
        place, change = self.place_of(int(others[beside.argmax()])), self.remedy("take_turns")
        if not self.engines:
            yield self.bounded("take_turns", most, evidence, place, change)
            return
        parts, edges = self.engines.parts, self.engines.graph.edges
        on_engine = np.where(np.isin(parts.engine, order), parts.engine, -1)
        source, sink = on_engine[edges.source], on_engine[edges.sink]
        hands_over = (edges.kind == EdgeKind.DATA) & (source >= 0) & (sink >= 0) & (source != sink)
        hands_over &= (self._in_scope[parts.row] & (parts.role != Role.QUEUED))[edges.sink]
        # A pipeline must still fill and drain, so each engine's first and last slices wait.
        for of_engine in (computes[engine == number] for number in order):
            ends = of_engine[[self._start[of_engine].argmin(), self._end[of_engine].argmax()]]
            hands_over &= ~np.isin(parts.row, ends)[edges.sink]
        yield self._replayed("take_turns", [Edit("cut", hands_over)], evidence, place, change)

    def _removed(self, kind: str, rows: Array, evidence: str) -> Fix[Edit]:
        change = self.remedy(kind, "kernel")
        if not self.engines:
            return self._hidden(kind, rows, evidence, change)
        place = self.place_of(self._worst(rows))
        self._claim(self._start[rows], self._end[rows], rows)
        return self._replayed(kind, self.engines.remove(rows), evidence, place, change, ALONE)

    def _hidden(self, kind: str, rows: Array, evidence: str, change: str) -> Fix[Edit]:
        """The most that can be gained if these slices cost no time."""
        place, before = self.place_of(self._worst(rows)), self._claimed.length
        self._claim(self._start[rows], self._end[rows], rows)
        if self.engines and np.isin(rows, self.engines.parts.row).any():
            return self._replayed(kind, self.engines.remove(rows), evidence, place, change)
        return self.bounded(kind, self._claimed.length - before, evidence, place, change)

    def _replayed(
        self,
        kind: str,
        edits: list[Edit],
        evidence: str,
        place: Place,
        change: str,
        basis: str = UPPER_BOUND,
    ) -> Fix[Edit]:
        assert self.engines
        run = self.engines.times(edited := self.engines.edited(edits), edited.replay())
        about = kind, basis, run.saving, run.traced, evidence, change
        share = self.engines.fixed_delay_share
        return Fix(finding_at(self.timeline, place, *about, fixed_delay_share=share), edits)

    def _open(self, *roles: Role) -> Array:
        """The slices in the scope with these roles that no finding has yet, by their starts."""
        role = self._role
        is_open = self._in_scope & np.isin(role, roles) & ~self._is_judged
        rows = np.flatnonzero(is_open & (~is_transfer(role) | moves_data(self.timeline)))
        return np.asarray(rows[np.argsort(self._start[rows], kind="stable")])

    def _groups(self, rows: Array, key: Array) -> list[Array]:
        """Of the groups with one key, the few with the most exposed time."""
        group, _ = factorize(key[rows].astype(np.int64))
        return [rows[group == n] for n in largest(group, self._exposed(rows))[:MOST_TRIED]]

    def _exposed(self, rows: Array) -> Array:
        return self._claimed.left_of(self._start[rows], self._end[rows])

    def _worst(self, rows: Array) -> int:
        return int(rows[self._exposed(rows).argmax()])

    def _claim(self, start: Array, end: Array, rows: Array | slice = slice(0)) -> None:
        self._claimed, self._is_judged[rows] = self._claimed.joined(start, end), True

    def _stretches(self, rows: Array) -> Stretches:
        return Stretches(self._start[rows], self._end[rows])

    def _named(self, rows: Array) -> str:
        tensor = self.timeline.args.column("tensor").texts()[rows]
        names = np.where(tensor >= 0, tensor, self.timeline.slices.name[rows])
        return f"The bytes of {self._listed(names)}"

    def _listed(self, texts: Array) -> str:
        names = map(self.timeline.strings.get, dict.fromkeys(texts.tolist()))
        return listed([f"'{shortened(name)}'" for name in names], 3)

    def _size(self, rows: Array) -> str:
        size = int(self.timeline.args.column("bytes").integers()[0][rows].sum())
        return f" of {size:,} bytes in all" * bool(size)


def _read_back(timeline: Timeline, loads: Array, stores: Array) -> tuple[Array, Array]:
    """Which loads read what an earlier store wrote, and which stores are read so.

    Addresses decide where both have one, and else the tensor's name does.
    """
    slices = timeline.slices
    source, target, size, named = timeline.args.columns(
        "source_address", "target_address", "bytes", "tensor"
    )
    tensor, length = named.texts(), np.maximum(size.integers()[0], 1)
    is_back, is_read = np.zeros(len(loads), bool), np.zeros(len(stores), bool)
    earlier = Lookup(tensor[stores], slices.end[stores])
    for back in range(min(_MOST_CANDIDATES, len(stores))):
        found = earlier.last(tensor[loads], slices.start[loads], back)
        store, low = stores[found], source.values[loads]
        overlaps = (low < target.values[store] + length[store]) & (
            target.values[store] < low + length[loads]
        )
        has_addresses = source.is_integer[loads] & target.is_integer[store]
        fits = (found >= 0) & np.where(has_addresses, overlaps, tensor[loads] >= 0)
        is_back |= fits
        is_read[found[fits]] = True
    return is_back, is_read


def _stem(name: str) -> str:
    """A name without the number of its tile or run, where one is joined to it."""
    name = without_number(name)
    return name.rstrip(digits) if name.rstrip(digits).endswith("_") and "/" in name else name


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
