"""Writing Perfetto's protobuf format."""

from collections.abc import Iterable, Iterator

import numpy as np

from gpnpu_perf.protos.perfetto_pb2 import Trace, TracePacket, TrackDescriptor
from gpnpu_perf.trace.formats.parts import Part, Piece, arrow_ends_by_place
from gpnpu_perf.trace.formats.perfetto.loops.emit import SEQUENCE_ID, PacketEmitter
from gpnpu_perf.trace.timeline import UNFINISHED, Array, Timeline
from gpnpu_perf.trace.timeline.layout import lay_out

_BATCH = 1 << 15
_FRESH_STATE = TracePacket.SEQ_INCREMENTAL_STATE_CLEARED | TracePacket.SEQ_NEEDS_INCREMENTAL_STATE


def write(timeline: Timeline, parts: Iterable[Part] | None) -> Iterator[Piece]:
    # Perfetto ignores a set order under processes and threads, so our own are plain tracks.
    tracks = _Tracks(timeline, is_plain=timeline.facts.is_simulated or parts is not None)
    if parts is None:
        parts = [Part.whole(timeline, lay_out(timeline))]
    for number, part in enumerate(parts):
        # Each part interns its texts anew, so that nothing grows with the length of the trace.
        opening = Trace()
        first = opening.packet.add(trusted_packet_sequence_id=SEQUENCE_ID)
        first.sequence_flags = _FRESH_STATE
        described = [tracks.of_row(row, lane) for row, lane in part.new_rows]
        if number == 0:
            first.first_packet_on_sequence = True
            described = [*tracks.of_processes(), *described]
        for track in described:
            opening.packet.add(trusted_packet_sequence_id=SEQUENCE_ID, track_descriptor=track)
        yield opening.SerializeToString(), 0
        yield from _events(part, tracks.first_row_uuid)


def _events(part: Part, first_row_uuid: int) -> Iterator[Piece]:
    timeline, slices = part.timeline, part.timeline.slices
    args = timeline.args.cursor()  # first, since working out deferred args takes the most memory
    instant = _instants(part)
    marks = _marks_in_order(part, instant)
    time = np.empty(2 * len(slices), np.int64)
    time[0::2], time[1::2] = timeline.to_ns(slices.start), timeline.to_ns(slices.end)
    time += timeline.origin_ns
    emitter = PacketEmitter(
        timeline.strings,
        args,
        time,
        instant.view(np.uint8),
        part.row + first_row_uuid,
        slices.name,
        slices.category,
        *_flow_ids(part),
    )
    for at in range(0, len(marks), _BATCH):
        batch = marks[at : at + _BATCH]
        yield emitter.slices(batch.data), len(slices) * len(batch) / len(marks)
    for lane, ns, value in part.counter_batches(_BATCH):
        uuid = lane + first_row_uuid
        yield emitter.counters(ns.data, uuid.data, value.view(np.int64).data), len(ns)


def _instants(part: Part) -> Array:
    """The slices of no length that can be written as one event.

    Readers nest an instant in the one before it, if their time is the same. So where slices of no
    length share a time on a row, each gets a beginning and an end.
    """
    start = part.timeline.slices.start
    instant = np.asarray(start == part.timeline.slices.end)
    some = np.flatnonzero(instant)
    row, ns = part.row[some], part.timeline.to_ns(start[some])
    order = np.lexsort((ns, row))
    shared = np.flatnonzero((np.diff(row[order]) == 0) & (np.diff(ns[order]) == 0))
    instant[some[order[shared]]] = instant[some[order[shared + 1]]] = False
    return instant


def _marks_in_order(part: Part, instant: Array) -> Array:
    """Beginnings (2 × slice) and ends (one more) by time.

    Readers keep the file's order in ties. So at one time ends go first, the innermost first,
    except that no end goes before a beginning that it encloses, or before its own.
    """
    start, end = part.timeline.slices.start, part.timeline.slices.end
    place = np.searchsorted(start[part.order], end)  # of each end, among the beginnings
    positions = np.flatnonzero((start == end)[part.order])
    inner = part.order[positions]
    while len(inner):  # from each slice of no length up through those that end with it
        np.maximum.at(place, inner, positions + 1)
        outer = np.full(len(inner), -1) if part.parent is None else part.parent[inner]
        ends_too = (outer >= 0) & (end[outer] == end[inner])
        inner, positions = outer[ends_too], positions[ends_too]
    closing = part.order[::-1]
    closing = closing[(end[closing] != UNFINISHED) & ~instant[closing]]
    closing = closing[np.argsort(end[closing], kind="stable")]
    return np.insert(2 * part.order, place[closing], 2 * closing + 1)


def _flow_ids(part: Part) -> tuple[Array, Array]:
    """Offsets per mark into a list of ids: an arrow's where it starts, minus that where it ends."""
    slices, source, sink = part.timeline.slices, part.arrows.source, part.arrows.sink
    # An arrow whose finish is read before its start is lost. So if the sink is written first,
    # its end takes the arrow. If it has no end, the arrow is turned round.
    sink_first = part.sink_comes_first()
    has_end = (slices.end[sink] != UNFINISHED) & (slices.end[sink] > slices.start[sink])
    turned = sink_first & ~has_end
    source, sink = np.where(turned, sink, source), np.where(turned, source, sink)
    finish = 2 * sink + (sink_first & has_end)
    offsets, ends = arrow_ends_by_place(2 * source, finish, 2 * len(slices))
    return offsets, np.concatenate([part.arrows.id, -part.arrows.id])[ends]


class _Tracks:
    """Track descriptors. Uuids count from 1: first the processes, then the rows."""

    def __init__(self, timeline: Timeline, is_plain: bool) -> None:
        self._processes, self._lanes, self._is_plain = timeline.processes, timeline.lanes, is_plain
        self._ordered_parents = {lane.parent for lane in timeline.lanes if lane.order}
        self.first_row_uuid = len(timeline.processes) + 1

    def of_processes(self) -> Iterator[TrackDescriptor]:
        for uuid, process in enumerate(self._processes, 1):
            name = _utf8(process.name)
            if self._is_plain:
                yield TrackDescriptor(uuid=uuid, name=name, child_ordering=TrackDescriptor.EXPLICIT)
                continue
            details = {
                "pid": _as_int32(process.pid),
                "process_name": name,
                "legacy_sort_index": process.order or None,
                "process_labels": [] if process.labels is None else [_utf8(process.labels)],
            }
            yield TrackDescriptor(uuid=uuid, process=details)

    def of_row(self, row: int, lane_index: int) -> TrackDescriptor:
        lane, uuid = self._lanes[lane_index], self.first_row_uuid + row
        is_thread = lane.tid is not None and lane.process >= 0 and not self._is_plain
        if is_thread and lane.name and lane.tid == self._processes[lane.process].pid == 0:
            is_thread = False  # trace_processor would take it for Linux's idle task, and rename it
        if is_thread and row == lane_index:
            thread = {
                "pid": _as_int32(self._processes[lane.process].pid),
                "tid": lane.tid,
                "thread_name": _utf8(lane.name),
                "legacy_sort_index": lane.order or None,
            }
            return TrackDescriptor(uuid=uuid, thread=thread)
        track = TrackDescriptor(
            uuid=uuid,
            name=_utf8(lane.label),
            sibling_order_rank=lane.order or None,
            counter={"unit_name": _utf8(lane.unit)} if lane.is_counter else None,
            child_ordering=TrackDescriptor.EXPLICIT if row in self._ordered_parents else None,
        )
        if is_thread or lane.parent >= 0:  # a thread's further rows hang under its first
            track.parent_uuid = self.first_row_uuid + (lane_index if is_thread else lane.parent)
        elif lane.process >= 0:
            track.parent_uuid = lane.process + 1
        return track


def _utf8(text: str | None) -> bytes | None:
    return None if text is None else text.encode(errors="replace")


def _as_int32(number: int) -> int:
    return (number + 2**31) % 2**32 - 2**31
