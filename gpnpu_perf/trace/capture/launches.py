"""Each activity's launch, which shares its correlation id, and times that a profiler got wrong."""

from dataclasses import replace

import numpy as np

from gpnpu_perf.trace.capture.devices import with_notes
from gpnpu_perf.trace.timeline import UNFINISHED, Array, Column, Flows, Timeline
from gpnpu_perf.trace.timeline.grouping import Lookup, sorted_by

CORRELATION = "correlation"


def launches_of(timeline: Timeline, rows: Array, ids: Array) -> Array:
    """For each row, the host slice with the same one of `correlation_ids`, or -1.

    Ids repeat between processes, so an arrow that the file has from such a slice decides.
    """
    launch = drawn_launches(timeline, ids, rows)
    if len(undrawn := np.flatnonzero(launch < 0)):
        hosts = np.flatnonzero((timeline.slices.core < 0) & (ids != 0))
        launch[undrawn] = with_same_id(timeline, ids, rows[undrawn], hosts)
    return launch


def drawn_launches(timeline: Timeline, ids: Array, rows: Array) -> Array:
    """For each row, the host slice with its id from which the file has an arrow to it, or -1."""
    source, sink = timeline.flows.source, timeline.flows.sink
    is_launch = (source >= 0) & (timeline.slices.core[source] < 0)
    is_launch &= (ids[source] == ids[sink]) & (ids[sink] != 0)
    launch = np.full(len(ids), -1)
    launch[sink[is_launch]] = source[is_launch]
    return np.asarray(launch[rows])


def correlation_ids(timeline: Timeline, key: str, rows: Array | None = None) -> Array:
    """Each slice's value of an arg, or 0. With `rows`, those slices' alone."""
    return timeline.args.column(key, rows).numbers(timeline.strings)[0]


def with_same_id(timeline: Timeline, ids: Array, rows: Array, candidates: Array) -> Array:
    """For each row, the earliest of the slices `candidates` that has its id, or -1. 0 is no id."""
    by_id = Lookup(ids[candidates], timeline.slices.start[candidates], candidates)
    return np.where(ids[rows] != 0, by_id.first(ids[rows], np.zeros_like(rows)), -1)


def with_launch_arrows(timeline: Timeline, rows: Array, launch: Array) -> Timeline:
    """Draw an arrow from each row's launch to it, unless the file has that arrow."""
    flows = timeline.flows
    undrawn = np.full(len(timeline.slices), -1)  # per slice, its launch
    undrawn[rows] = launch
    undrawn[flows.sink[undrawn[flows.sink] == flows.source]] = -1
    missing = undrawn[rows] >= 0
    return timeline.with_flows(launch[missing], rows[missing])


def without_arrows_into(timeline: Timeline, rows: Array) -> Timeline:
    kept = ~np.isin(timeline.flows.sink, rows)
    return replace(timeline, flows=Flows(timeline.flows.source[kept], timeline.flows.sink[kept]))


# Times that a GPU profiler got wrong: work that it could not time, and corrupt durations.


_ROUNDING_SECONDS = 2e-6  # older profilers round both ends of a slice to microseconds
_MANY_OVERRUNS, _MANY_OVERRUNS_SHARE = 10, 0.02


def without_untimed(timeline: Timeline, rows: Array, launch: Array) -> tuple[Timeline, Array]:
    """Set aside the activities with no real time. Also gives which of `rows` are kept.

    CUPTI leaves such a start at 0. The slice stays, as an instant at its launch, and the trace
    starts where its real events do.
    """
    slices, second = timeline.slices, timeline.ticks_per_second
    start, end = slices.start[rows], slices.end[rows]
    launched = np.where(launch >= 0, slices.start[launch], 0)
    untimed = launched - start > second  # far more than two clocks ever disagree by
    at_zero = (start == 0) & (timeline.origin_ns == 0)
    if at_zero.any() and (is_later := slices.start > 0).any():
        first = int(slices.start[is_later].min())
        length = int(np.maximum(slices.start, slices.end)[is_later].max()) - first
        is_far = first > max(second, 100 * length)
        untimed |= at_zero & (is_far | (end == 0) | (launched > end))
    if not untimed.any():
        return timeline, ~untimed

    # A device's ranges around such an activity take their start from it.
    misplaced = (slices.core >= 0) & np.isin(slices.start, start[untimed])
    misplaced[rows] = untimed
    first = int(slices.start[~misplaced].min())
    moved_to = np.full(len(slices), first)
    moved_to[rows] = np.maximum(launched, first)
    first_ns = first * 10**9 // second
    first_ns = min(first_ns, int(timeline.counters.ns.min(initial=first_ns)))
    shift = first_ns * second // 10**9
    start = np.where(misplaced, moved_to, slices.start) - shift
    end = np.where(slices.end == UNFINISHED, UNFINISHED, slices.end - shift)
    slices = replace(
        slices,
        start=start,
        end=np.where(misplaced, start, end),
        role=np.where(misplaced, np.int8(0), slices.role),
    )
    timeline = replace(
        timeline,
        slices=slices,
        counters=replace(timeline.counters, ns=timeline.counters.ns - first_ns),
        origin_ns=timeline.origin_ns + first_ns,
        incomplete=True,
    )
    note = (
        "kernels or copies that the profiler could not time (at time 0, or long before their "
        f"launch) are left out of the reports: {untimed.sum():,}"
    )
    return with_notes(timeline, note), ~untimed


def with_overruns_clipped(
    timeline: Timeline, rows: Array, launch: Array, stream: Array, early: Array
) -> Timeline:
    """End an activity where the next on its stream begins, if it claims to outlast that one.

    A stream finishes its work in order, so A is corrupt, and is cut at |:

        [A ......|.................]
                 [B ]  [C ]

    A kernel that is marked `early` may run beside the one before it and end first. If B is one,
    only C shows that A is corrupt. `stream` numbers the streams of each lane, and is -1 for none.
    """
    slices = timeline.slices
    ordered = np.flatnonzero((stream >= 0) & (slices.end[rows] != UNFINISHED))
    queue = slices.lane[rows[ordered]].astype(np.int64) << 32 ^ stream[ordered]
    order = sorted_by(queue, slices.start[rows[ordered]], slices.end[rows[ordered]])
    ordered, queue = ordered[order], queue[order]
    rows, launch, early = rows[ordered], launch[ordered], early[ordered]
    # A graph that was launched before the capture began has only its id.
    launch[launch < 0] = -1 - correlation_ids(timeline, CORRELATION, rows[launch < 0])

    # The branches of one graph launch may run side by side, so "next" is from the next launch.
    begins_launch = np.ones(len(rows), bool)
    begins_launch[1:] = (launch[1:] != launch[:-1]) | (launch[1:] == -1) | (queue[1:] != queue[:-1])
    following, witness = (
        np.append(np.flatnonzero(marked), -1)[np.cumsum(marked)]
        for marked in (begins_launch, begins_launch & ~early)
    )
    excess = slices.end[rows] - slices.end[rows[witness]]
    overruns = (witness >= 0) & (queue[witness] == queue)
    overruns &= excess > _ROUNDING_SECONDS * timeline.ticks_per_second
    count = int(overruns.sum())
    if not count:
        return timeline
    if count > max(_MANY_OVERRUNS, _MANY_OVERRUNS_SHARE * len(rows)):
        return with_notes(
            timeline,
            f"kernels or copies that outlast the next on their stream: {count:,}. Their times are "
            "used as recorded. If this file joins several ranks, give each its own pids",
        )
    end = slices.end.copy()
    end[rows[overruns]] = slices.start[rows[following[overruns]]]
    return with_ends_cut(timeline, end, "overruns the next on their stream", "the next begins")


def with_ends_cut(timeline: Timeline, end: Array, fault: str, place: str) -> Timeline:
    """Give the slices these ends. `fault` and `place` are for the note."""
    slices = timeline.slices
    is_cut = end != slices.end
    if not is_cut.any():
        return timeline
    earlier, was_cut = timeline.args.column("recorded_duration").integers()
    recorded = np.where(was_cut, earlier, slices.end - slices.start)
    timeline = replace(timeline, slices=replace(slices, end=end))
    timeline = timeline.with_args(
        {"recorded_duration": Column.of_integers(recorded, is_cut | was_cut)}
    )
    note = (
        f"kernels or copies whose duration {fault}: {is_cut.sum():,}. "
        f"Each is cut to end where {place}, and keeps the arg recorded_duration"
    )
    return with_notes(timeline, note)
