"""When each transfer's bytes move. Quadric's slice runs from enqueue to end."""

from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from gpnpu_perf.common.threads import both, in_batches
from gpnpu_perf.trace.capture.devices import Ids, arrows_between, ids_in
from gpnpu_perf.trace.dialects.quadric.names import arg_for
from gpnpu_perf.trace.graph import NONE, EdgeKind, Edges
from gpnpu_perf.trace.graph.in_order import Holdups
from gpnpu_perf.trace.timeline import (
    UNFINISHED,
    Array,
    Column,
    Flows,
    Role,
    Slices,
    Timeline,
    is_transfer,
)
from gpnpu_perf.trace.timeline.grouping import factorize, sorted_by

_LARGE_BYTES = 4096
_NEAR = 0.95  # Quadric gives its ISS an accuracy of 5%


@dataclass(frozen=True)
class Queues:
    """What held each slice back. The arrays have an entry per slice."""

    issue: Array
    holdups: Holdups
    nbytes: Array  # -1 where the trace does not say
    flow_id: Array
    pc: Array  # -1 where the trace does not say
    arrows: Flows
    unmatched: int  # dependencies on a flow id that no earlier transfer has


def queues_of(timeline: Timeline) -> Queues:
    slices, strings = timeline.slices, timeline.strings
    keys = ("flow_id", arg_for(timeline, "dependency"), arg_for(timeline, "pc"), "bytes")
    distinct_keys = dict.fromkeys(keys)
    columns = dict(zip(distinct_keys, timeline.args.columns(*distinct_keys), strict=True))
    given, wanted, code = (ids_in(columns[key], strings) for key in keys[:3])
    pc, (nbytes, sized) = np.full(len(slices), -1), columns["bytes"].numbers(strings)
    pc[code.owner], nbytes[~sized | (nbytes < 0)] = code.value, -1
    del columns, code
    found, ahead = both(
        lambda: _dependencies(timeline, given, wanted),
        lambda: _ahead_in_queue(timeline),
        len(slices),
    )
    flow_id, arrows, unmatched = found
    # Of dependencies that end together, the one that is named last gets the blame.
    dependencies = Edges.of(EdgeKind.DATA, arrows.source[::-1], arrows.sink[::-1])
    holdups = Holdups.of(slices.start, slices.end, dependencies, ahead)
    return Queues(slices.start, holdups, nbytes, flow_id, pc, arrows, unmatched)


def _dependencies(timeline: Timeline, given: Ids, wanted: Ids) -> tuple[Array, Flows, int]:
    """Each slice's flow id, the arrows, and how many ids no transfer has."""
    slices, moves = timeline.slices, is_transfer(timeline.slices.role)
    flow_id = np.zeros(len(slices), np.int64)
    flow_id[given.owner] = np.maximum(given.value, 0)
    given = given.where(moves[given.owner] & (given.value != 0) & (given.value != -1))
    wanted = wanted.where((moves | (slices.role == Role.COMPUTE))[wanted.owner])
    arrows, unmatched = arrows_between(slices, given, wanted, across_cores=False)
    if unmatched and len(timeline.cores) > 1:
        crossing = _from_other_cores(slices, given, wanted, arrows)
        arrows = Flows(
            np.append(arrows.source, crossing.source), np.append(arrows.sink, crossing.sink)
        )
        unmatched = max(unmatched - len(crossing.sink), 0)
    return flow_id, arrows, unmatched


def _from_other_cores(slices: Slices, given: Ids, wanted: Ids, within_cores: Flows) -> Flows:
    """An id that a slice's own core lacks means the last transfer with it to end in time.

    A core may enqueue a load long before another enqueues the store that it waits for.
    """
    wanted = wanted.where((wanted.value != 0) & (wanted.value != -1))
    named, found = (
        np.bincount(rows, minlength=len(slices)) for rows in (wanted.owner, within_cores.sink)
    )
    by_end = replace(slices, start=np.where(is_transfer(slices.role), slices.end, slices.start))
    lacking = wanted.where((named > found)[wanted.owner])
    arrows, _ = arrows_between(by_end, given, lacking, across_cores=True)
    crosses = slices.core[arrows.source] != slices.core[arrows.sink]
    return Flows(arrows.source[crosses], arrows.sink[crosses])


@dataclass(frozen=True)
class Sized:
    """The transfers of one role that state their bytes."""

    rows: Array
    nbytes: Array
    end: Array
    cycles: Array  # less its waits

    @staticmethod
    def of(slices: Slices, queues: Queues, role: Role) -> "Sized":
        rows = np.flatnonzero((slices.role == int(role)) & (queues.nbytes >= 0))
        end = slices.end[rows]
        return Sized(rows, queues.nbytes[rows], end, end - queues.holdups.earliest[rows])

    def fastest_rate(self) -> float:
        """Bytes a cycle of the fastest large transfer. 0 if there is none."""
        large = (self.nbytes >= _LARGE_BYTES) & (self.cycles > 0)
        return float((self.nbytes[large] / self.cycles[large]).max(initial=0))

    def reached_rate(self, peak: Fraction, contended: Array) -> Fraction:
        """The peak, if a transfer comes near it or none can tell. Otherwise the fastest one's rate.

        A slice that is `contended` says nothing of the rate.
        """
        tells = (self.nbytes > 0) & (self.cycles > 0) & ~contended[self.rows]
        if (large := tells & (self.nbytes >= _LARGE_BYTES)).any():
            tells = large
        nbytes, cycles = self.nbytes[tells], self.cycles[tells]
        # A transfer takes whole cycles, so it may have needed one less.
        if not len(nbytes) or (nbytes >= _NEAR * float(peak) * (cycles - 1)).any():
            return peak
        fastest = np.argmax(nbytes / cycles)
        return Fraction(int(nbytes[fastest]), int(cycles[fastest]))

    def moving_starts(self, rate: Fraction) -> Array:
        """Bytes move in the last bytes ÷ rate cycles, and not before the transfer could start."""
        size_of, examples = factorize(self.nbytes)
        needed = [min(-(-size // rate), 1 << 62) for size in self.nbytes[examples].tolist()]
        return np.asarray(self.end - np.minimum(self.cycles, np.array(needed, np.int64)[size_of]))


def _ahead_in_queue(timeline: Timeline) -> Array:
    """Each kind of transfer keeps its order, so the one ahead is the last of them to end before."""
    slices = timeline.slices
    rows = np.flatnonzero(is_transfer(slices.role))
    queue = slices.core[rows] * len(Role) + slices.role[rows]
    order = sorted_by(queue, slices.end[rows], slices.start[rows])
    rows, queue = rows[order], queue[order]
    start = slices.start[rows]
    follows = (queue[1:] == queue[:-1]) & (start[:-1] <= start[1:])
    ahead = np.full(len(slices), NONE)
    ahead[rows[1:]] = np.where(follows, rows[:-1], NONE)
    return ahead


# Microseconds back to cycles.


CYCLE_ARGS = ("start_cycle", "end_cycle")
_SAMPLE = 20_000  # slices, spread over the trace, are enough to measure its clock
_ROUNDING_PS = 2000  # a file may round `ts` and `dur` to whole nanoseconds
_AGREEMENT_CYCLES = 32  # that rounding, at the fastest clock


def in_cycles(timeline: Timeline, likely_clock: int) -> Timeline:
    """Cycle args are exact, so they win where the microseconds agree. The rest are converted."""
    slices, unfinished = timeline.slices, timeline.slices.end == UNFINISHED
    given = timeline.args.columns(*CYCLE_ARGS)

    def times(rows: Array | slice) -> tuple[Array, Array, Array]:
        """Picoseconds, cycle args and whether those are known: a row of starts and one of ends."""
        columns = (Column(column.kinds[rows], column.values[rows]) for column in given)
        cycles, known = map(
            np.stack, zip(*(c.numbers(timeline.strings) for c in columns), strict=True)
        )
        known[1] &= ~unfinished[rows]
        return np.stack(timeline.picoseconds(rows)), cycles, known

    sample = np.flatnonzero(given[0].present & given[1].present & ~unfinished)
    ps, cycles, known = times(np.append(sample[:: max(len(sample) // _SAMPLE, 1)], sample[-1:]))
    sampled_ps, sampled_cycles = ps[:, known.all(axis=0)], cycles[:, known.all(axis=0)]
    measured = _measured_clock(sampled_ps, sampled_cycles, likely_clock)
    clock, notes = measured or likely_clock, []
    if measured is None:
        notes.append(f"assumed a clock of {clock / 1e9:g} GHz. Give --set clock=... for another")

    def converted(ps: Array) -> Array:
        return np.asarray(np.rint(ps * (clock / 1e12)).astype(np.int64))

    # The file's microseconds start at 0, and its cycles may start later.
    first = max(int(_median(sampled_cycles - converted(sampled_ps))), 0) if measured else 0

    start, end = np.empty_like(slices.start), np.empty_like(slices.end)

    def convert(rows: slice) -> int:
        ps, stated, known = times(rows)
        cycles = converted(ps) + first
        agrees = known & (np.abs(stated - cycles) <= _AGREEMENT_CYCLES)
        np.copyto(cycles, stated, where=agrees)
        np.maximum(cycles[0], 0, out=start[rows])
        np.maximum(cycles[1], start[rows], out=end[rows])
        return int(np.count_nonzero(known & ~agrees))

    ignored = sum(in_batches(convert, len(slices)))
    end[unfinished] = UNFINISHED
    if ignored:
        notes.append(f"cycle args that disagree with `ts` and `dur` are ignored: {ignored:,}")
    first_ns = round(first * 1e9 / clock)
    return replace(
        timeline,
        slices=replace(slices, start=start, end=end),
        counters=replace(timeline.counters, ns=timeline.counters.ns + first_ns),
        unit="cycle",
        ticks_per_second=clock,
        origin_ns=max(timeline.origin_ns - first_ns, 0),
        sub_ns=None,
        notes=(*timeline.notes, *notes),
    )


def _measured_clock(ps: Array, cycles: Array, likely: int) -> int | None:
    """The roundest frequency that both agree on. Each has a row of starts and a row of ends."""
    lengths, counts = ps[1] - ps[0], cycles[1] - cycles[0]
    if not (timed := lengths > _ROUNDING_PS).any():
        return None
    # Lengths give a rough rate despite a few bad args. The whole span then gives the digits.
    rough = _median(counts[timed] / lengths[timed])
    consistent = np.abs(counts - rough * lengths) <= rough * (0.05 * lengths + _ROUNDING_PS)
    if not (consistent & timed).any():
        return None
    span = int(np.ptp(ps[:, consistent]))
    clock = int(np.ptp(cycles[:, consistent])) * 10**12 // span
    if not 10**6 <= clock <= 9 * 10**9 or abs(clock / 1e12 - rough) > 0.05 * rough:
        return None
    guesses = (likely, *(round(clock, -digits) for digits in range(8, 0, -1)))
    return next((c for c in guesses if abs(c - clock) * span <= clock * _ROUNDING_PS), clock)


def _median(values: Array) -> float:
    """np.median would import numpy.ma, which takes longer than the rest of this file."""
    return float(np.sort(values, axis=None)[values.size // 2])
