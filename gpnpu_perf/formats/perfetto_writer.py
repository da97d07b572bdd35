"""Writing Perfetto's protobuf format."""

from collections.abc import Iterator

import numpy as np

from gpnpu_perf.formats.arrows import drawable_edges, links_by_place, positions
from gpnpu_perf.formats.loops.perfetto_emit import SEQUENCE_ID, PacketEmitter
from gpnpu_perf.formats.messages import Value, encode
from gpnpu_perf.timeline import SIMULATOR, UNFINISHED, Array, Lane, Timeline
from gpnpu_perf.timeline.layout import Layout, lay_out

_BATCH = 1 << 15
_EXPLICIT_ORDER = 3


def pieces(timeline: Timeline) -> Iterator[tuple[bytes, float]]:
    """The file, piece by piece, each with the share of the work that is done."""
    layout = lay_out(timeline)
    first = encode({10: SEQUENCE_ID, 13: 3, 87: 1})  # starts the sequence's interned state
    packets = [
        first,
        *(encode({10: SEQUENCE_ID, 60: track}) for track in _tracks(timeline, layout)),
    ]
    yield b"".join(encode({1: packet}) for packet in packets), 0

    slices, counters = timeline.slices, timeline.counters
    origin = max(timeline.origin_ns, 0)  # the format has no negative times
    marks = _marks_in_order(timeline, layout)
    time = np.empty(2 * len(slices), np.int64)
    time[0::2], time[1::2] = timeline.to_ns(slices.start), timeline.to_ns(slices.end)
    time += origin
    emitter = PacketEmitter(
        timeline.strings,
        timeline.args.cursor(),
        time,
        (slices.start == slices.end).view(np.uint8),
        layout.row + 1,
        slices.name,
        slices.category,
        *_links(timeline, layout),
    )
    del layout
    for at in range(0, len(marks), _BATCH):
        yield emitter.slices(marks[at : at + _BATCH].data), at / len(marks)
    for at in range(0, len(counters.ns), _BATCH):
        ns, lane, value = (
            c[at : at + _BATCH] for c in (counters.ns, counters.lane, counters.value)
        )
        yield emitter.counters((ns + origin).data, (lane + 1).data, value.view(np.int64).data), 1


def _marks_in_order(timeline: Timeline, layout: Layout) -> Array:
    """Beginnings and ends by time. At one time ends go first, the innermost of them first."""
    start, end = timeline.slices.start, timeline.slices.end
    closing = layout.order[::-1]
    closing = closing[end[closing] > start[closing]]
    closing = closing[np.argsort(end[closing], kind="stable")]
    places = np.searchsorted(start[layout.order], end[closing])
    return np.insert(2 * layout.order, places, 2 * closing + 1)


def _links(timeline: Timeline, layout: Layout) -> tuple[Array, Array]:
    source, sink = drawable_edges(timeline)
    position, end = positions(layout.order), timeline.slices.end
    # Of two slices that begin together the sink may be written first. Its end then takes the
    # arrow, or else the arrow would be lost.
    sink_first = position[sink] < position[source]
    has_end = (end[sink] != UNFINISHED) & (end[sink] > timeline.slices.start[sink])
    turned = sink_first & ~has_end
    source, sink = np.where(turned, sink, source), np.where(turned, source, sink)
    return links_by_place(2 * source, 2 * sink + (sink_first & has_end), 2 * len(end))


def _tracks(timeline: Timeline, layout: Layout) -> Iterator[bytes]:
    """A descriptor per process and per row. A row's uuid is its number plus one."""
    # Perfetto ignores a set order under processes and threads, so ours are plain tracks.
    as_groups = timeline.dialect == SIMULATOR
    first_process = len(layout.row_lane) + 1
    for index, process in enumerate(timeline.processes):
        if as_groups:
            yield encode({1: first_process + index, 2: process.name, 11: _EXPLICIT_ORDER})
        else:
            pid = _as_int32(process.pid)
            details = encode({1: pid, 6: process.name, 3: process.order or None, 8: process.labels})
            yield encode({1: first_process + index, 3: details})
    ordered_parents = {lane.parent for lane in timeline.lanes if lane.order}
    for row, index in enumerate(layout.row_lane.tolist()):
        lane = timeline.lanes[index]
        fields: dict[int, Value] = {1: row + 1}
        is_thread = lane.tid is not None and lane.process >= 0 and not as_groups
        if is_thread and row == index:
            pid = _as_int32(timeline.processes[lane.process].pid)
            fields[4] = encode({1: pid, 2: lane.tid, 5: lane.name, 3: lane.order or None})
        else:
            fields[2], fields[12] = lane.label, lane.order or None
            fields[5] = index + 1 if is_thread else _parent_uuid(lane, first_process)
            fields[8] = encode({6: lane.unit}) if lane.is_counter else None
            fields[11] = _EXPLICIT_ORDER if row in ordered_parents else None
        yield encode(fields)


def _parent_uuid(lane: Lane, first_process: int) -> int | None:
    if lane.parent >= 0:
        return lane.parent + 1
    return first_process + lane.process if lane.process >= 0 else None


def _as_int32(number: int) -> int:
    return (number + 2**31) % 2**32 - 2**31
