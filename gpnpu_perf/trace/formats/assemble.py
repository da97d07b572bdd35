"""Raw events to a timeline: the steps that the protobuf and JSON readers share."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.common.threads import both, side_by_side
from gpnpu_perf.trace.formats.lane_tree import LaneTree
from gpnpu_perf.trace.formats.loops.events import CODES, EventTable
from gpnpu_perf.trace.formats.loops.pairing import Pairing
from gpnpu_perf.trace.formats.source import Source
from gpnpu_perf.trace.timeline import ArgBlock, Args, Array, Counters, Flows, Kind, Slices, Timeline

_MAX_NS = 1 << 62


def metadata_events(events: EventTable) -> Iterator[tuple[int, str, dict[str, Any]]]:
    """The track, name and args of each metadata event."""
    rows = np.flatnonzero(events.phase.array() == CODES.metadata)
    args = Args(events.strings, len(rows), (_args_of(events, rows),))
    tracks, names = events.track.array()[rows].tolist(), events.name.array()[rows].tolist()
    for index, (track, name) in enumerate(zip(tracks, names, strict=True)):
        yield track, events.strings.get(name), args.of(index)


def assemble(
    source: Source,
    events: EventTable,
    tree: LaneTree,
    lane_of_track: Array,
    sub_ns: Array | None = None,
) -> Timeline:
    """`sub_ns` marks Chrome JSON, where events at one time have an order of their own."""
    phase, time = events.phase.array(), events.time.array()
    origin = _count_from_start(time, phase != CODES.metadata)
    is_json = sub_ns is not None
    pairing = Pairing(
        events, int(np.count_nonzero((phase <= CODES.complete) & (phase != CODES.end))), is_json
    )
    has_x = is_json and bool(((phase == CODES.complete) & (events.detail.array() >= 0)).any())
    pairing.run(np.argsort(time, kind="stable").data, has_x)
    stacks, arrows = pairing.stacks, pairing.arrows
    opener, closer = stacks.opener.array(), stacks.closer.array()
    slices, sub_ns_of_slices = both(
        lambda: _slices(events, lane_of_track, opener, stacks.end.array()),
        lambda: _rounded_away(sub_ns, len(time), opener, closer),
        len(opener),
    )

    args = Args(events.strings, len(slices)).with_block(_args_of(events, opener))
    offsets = events.arg_offsets.array()
    if ((offsets[1:] > offsets[:-1]) & (phase == CODES.end)).any():
        args = _with_args_of_ends(args, closer)

    samples = np.flatnonzero(phase == CODES.counter)
    samples = samples[np.argsort(time[samples], kind="stable")]
    values = events.detail.array()[samples].view(np.float64)
    sample_lanes = lane_of_track[events.track.array()[samples]].astype(np.int32)

    source.counts.update(events.skipped)
    source.differences.update(events.differences)
    source.trace_processor_loses_slices |= stacks.has_slices_that_it_drops
    source.counts["texts with invalid UTF-8 repaired"] += events.strings.repaired
    return Timeline(
        events.strings,
        tuple(tree.lanes),
        slices,
        args,
        tuple(tree.processes),
        Flows(arrows.source.array(), arrows.sink.array()),
        Counters(sample_lanes, time[samples], values),
        origin_ns=origin,
        parents=stacks.parent.array(),
        sub_ns=sub_ns_of_slices,
    )


def _slices(events: EventTable, lane_of_track: Array, opener: Array, end: Array) -> Slices:
    rows = opener.astype(np.intp)  # NumPy would convert it for every use
    columns = [
        events.track.array(),
        events.time.array(),
        events.name.array(),
        events.category.array(),
    ]
    track, start, name, category = side_by_side(lambda c: c.take(rows), columns, len(rows))
    return Slices.of(lane_of_track.astype(np.int32).take(track), start, end, name, category)


def _args_of(events: EventTable, rows: Array) -> ArgBlock:
    columns = (events.arg_offsets, events.arg_tags, events.arg_values)
    return ArgBlock(rows.astype(np.int32, copy=False), *(column.array() for column in columns))


def _with_args_of_ends(args: Args, closer: Array) -> Args:
    """An end's args win, but where both events nest values under one key, those are merged."""
    of_begins = args
    of_ends = Args(args.strings, args.count, (args.blocks[0].with_sets(closer),))
    args = args.with_block(of_ends.blocks[0])
    if not (args.blocks[0].distinct_tags & 7 == Kind.JSON).any():
        return args
    merged: defaultdict[int, dict[str, Any]] = defaultdict(dict)
    (places, firsts), (other_places, seconds) = _nested(of_begins), _nested(of_ends)
    both, here, there = np.intersect1d(places, other_places, True, return_indices=True)
    for place, *texts in zip(
        both.tolist(), firsts[here].tolist(), seconds[there].tolist(), strict=True
    ):
        first, second = (json.loads(args.strings.get(text)) for text in texts)
        merged[place >> 32][args.strings.get(place & 0xFFFFFFFF)] = _merged(first, second)
    sets = np.full(args.count, -1, np.int32)
    sets[list(merged)] = np.arange(len(merged))
    return args.with_dicts(merged.values(), sets)


def _nested(args: Args) -> tuple[Array, Array]:
    """Each nested arg's slice << 32 | key, and its text."""
    owner, tags, values = args.rows()
    rows = np.flatnonzero(tags & 7 == Kind.JSON)
    return owner[rows].astype(np.int64) << 32 | tags[rows] >> 3, values[rows]


def _merged(first: Any, second: Any) -> Any:
    """As in trace_processor: dicts key by key, and lists end to end."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first | {key: _merged(first.get(key), value) for key, value in second.items()}
    return first + second if isinstance(first, list) and isinstance(second, list) else second


def _count_from_start(time: Array, timed: Array) -> int:
    """Shift the times in place, and return the shift."""
    if not timed.any():
        return 0
    first, last = (
        int(time.min(where=timed, initial=_MAX_NS)),
        int(time.max(where=timed, initial=-_MAX_NS)),
    )
    if max(-first, last, last - first) >= _MAX_NS:
        raise GpnpuError("its timestamps span centuries, so it is damaged. Capture it again.")
    time[~timed] = first
    time -= first
    return first


def _rounded_away(
    packed: Array | None, count: int, opener: Array, closer: Array
) -> tuple[Array, Array] | None:
    """Per slice, the picoseconds that rounding to ns took from its start and from its end.

    `packed` has them per event, as 65536 × those of its time + those of its duration. Both are
    signed. Events past its end have none.
    """
    if packed is None or not len(packed):
        return None
    packed = np.pad(packed, (0, count - len(packed))) if len(packed) < count else packed
    opening = packed.take(opener)
    of_start = ((opening + 32768) >> 16).astype(np.int16)
    of_end, closed = of_start + opening.astype(np.int16), np.flatnonzero(closer >= 0)
    of_end[closed] = (packed[closer[closed]] + 32768) >> 16
    return of_start, of_end
