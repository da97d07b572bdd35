"""Raw events to a timeline: the steps that the protobuf and JSON readers share."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.formats.lane_tree import LaneTree
from gpnpu_perf.formats.loops.events import CODES, EventTable
from gpnpu_perf.formats.loops.pairing import Pairing
from gpnpu_perf.formats.source import Source
from gpnpu_perf.timeline import ArgBlock, Args, Array, Counters, Flows, Slices, Timeline

MAX_NS = 1 << 62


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
    """`sub_ns` marks Chrome JSON, where a complete event goes before others at its time."""
    phase, time = events.phase.array(), events.time.array()
    origin = _count_from_start(time, phase != CODES.metadata)
    order = _time_order(time, phase if sub_ns is not None and events.flows.size else None)
    pairing = Pairing(events, int(np.count_nonzero(phase <= CODES.complete)))
    pairing.run(order.data)
    del order
    opener, closer = pairing.opener.array(), pairing.closer.array()
    rows = opener.astype(np.intp)  # NumPy would convert it for every use
    lane = lane_of_track.astype(np.int32).take(events.track.array()[rows])
    name, category = events.name.array()[rows], events.category.array()[rows]
    slices = Slices.of(lane, time[rows], pairing.end.array(), name, category)
    del rows

    args = Args(events.strings, len(slices)).with_block(_args_of(events, opener))
    offsets, closed = events.arg_offsets.array(), closer[closer >= 0].astype(np.intp)
    if (offsets[closed + 1] > offsets[closed]).any():
        args = args.with_block(replace(args.blocks[0], sets=closer))

    samples = np.flatnonzero(phase == CODES.counter)
    samples = samples[np.argsort(time[samples], kind="stable")]
    values = events.detail.array()[samples].view(np.float64)
    sample_lanes = lane_of_track[events.track.array()[samples]].astype(np.int32)

    source.counts.update(events.skipped)
    source.counts["texts with invalid UTF-8 repaired"] += events.strings.repaired
    return Timeline(
        events.strings,
        tuple(tree.lanes),
        slices,
        args,
        tuple(tree.processes),
        Flows(pairing.source.array(), pairing.sink.array()),
        Counters(sample_lanes, time[samples], values),
        origin_ns=origin,
        sub_ns=_rests(sub_ns, len(time), opener, closer),
    )


def _args_of(events: EventTable, rows: Array) -> ArgBlock:
    columns = (events.arg_offsets, events.arg_tags, events.arg_values)
    return ArgBlock(rows.astype(np.int32, copy=False), *(column.array() for column in columns))


def _count_from_start(time: Array, timed: Array) -> int:
    """Shift the times in place, and return the shift."""
    if not timed.any():
        return 0
    first, last = (
        int(time.min(where=timed, initial=MAX_NS)),
        int(time.max(where=timed, initial=-MAX_NS)),
    )
    if max(-first, last, last - first) >= MAX_NS:
        raise GpnpuError("its timestamps span centuries, so it is damaged. Capture it again.")
    time[~timed] = first
    time -= first
    return first


def _time_order(time: Array, phase: Array | None) -> Array:
    key = time if phase is None else 2 * time + (phase != CODES.complete)
    return np.argsort(key, kind="stable")


def _rests(
    packed: Array | None, count: int, opener: Array, closer: Array
) -> tuple[Array, Array] | None:
    if packed is None or not len(packed):
        return None
    packed = np.pad(packed, (0, count - len(packed)))
    of_time = ((packed + 32768) >> 16).astype(np.int16)
    of_duration = packed[opener].astype(np.int16)
    return of_time[opener], np.where(closer >= 0, of_time[closer], of_time[opener] + of_duration)
