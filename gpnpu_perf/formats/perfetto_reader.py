"""Reading Perfetto's protobuf traces: everything that is built on track events."""

from collections import Counter

import numpy as np

from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.formats.assemble import assemble, metadata_events
from gpnpu_perf.formats.loops.events import CODES, Malformed
from gpnpu_perf.formats.loops.perfetto_scan import PerfettoScanner, Sequence
from gpnpu_perf.formats.loops.wire import CutShort, Wire
from gpnpu_perf.formats.messages import Message
from gpnpu_perf.formats.perfetto_clocks import Clocks
from gpnpu_perf.formats.perfetto_tracks import Tracks
from gpnpu_perf.formats.source import Source
from gpnpu_perf.timeline import Timeline

# TracePacket's fields.
_PROCESS_TREE, _SNAPSHOT, _PROCESS, _THREAD, _DEFAULTS, _TRACK = 2, 6, 43, 44, 59, 60
_DEFLATE, _ZSTD = 50, 133
# About the recording and not about the run: config, statistics, markers, system info, uuid.
_HOUSEKEEPING = {33, 35, 36, 45, 51, 69, 72, 89, 124}


def recognises(head: bytes) -> bool:
    """Whether the file starts with packets, each made of well-formed fields."""
    wire, at, packets = Wire(head), 0, 0
    try:
        while at < len(head) and packets < 3:
            if head[at] != 0x0A:
                break
            at = wire.field(at, len(head))
            Message(head[wire.start : at])
            packets += wire.value > 0
    except CutShort:
        return packets > 0 or len(head) >= 1 << 16 or not head[:200].isascii() or b"\0" in head
    except Malformed:
        pass
    return packets >= 2 or (packets == 1 and at == len(head))


def read(source: Source) -> Timeline:
    reader = _Reader(source)
    rest = source.feed_to(reader.scanner.feed)
    if rest.startswith(b"\n"):
        source.lose("the file ends in the middle of a packet")
    elif rest:
        source.lose("from some point on, its bytes are not packets")
    return reader.finish()


class _Reader:
    def __init__(self, source: Source) -> None:
        self.source, self.tracks, self.clocks = source, Tracks(), Clocks()
        self.scanner = PerfettoScanner(source.size, self.handle, self.tracks.pid_of)
        self.unmodelled: Counter[int] = Counter()
        self.inflating = False

    def handle(self, sequence: Sequence, field: int, payload: bytes) -> None:
        """One field of a packet that is not a track event."""
        if field == _TRACK:
            self.tracks.add_descriptor(Message(payload))
        elif field == _SNAPSHOT:
            self.clocks.add_snapshot(self.scanner, sequence.id, Message(payload))
        elif field == _DEFAULTS:
            defaults = Message(payload)
            of_events = defaults.message(11)
            sequence.default_clock, sequence.default_track = (
                defaults.integer(58),
                of_events.integer(11),
            )
            sequence.counter_tracks = (of_events.integers(31), of_events.integers(45))
        elif field == _THREAD:
            thread = Message(payload)
            self.tracks.add_thread(thread)
            sequence.pid, sequence.tid = thread.integer(1) % 2**32, thread.integer(2)
            sequence.legacy_time = thread.integer(6) * 1000 % 2**63
        elif field == _PROCESS:
            self.tracks.add_process(Message(payload))
        elif field == _PROCESS_TREE:
            self._name_from(Message(payload))
        elif field in (_DEFLATE, _ZSTD):
            self._inflate(payload, field == _ZSTD)
        elif field not in _HOUSEKEEPING:
            self.unmodelled[field] += 1

    def finish(self) -> Timeline:
        events, tracks, tree = self.scanner.events, self.tracks, self.tracks.tree
        stranded = self.clocks.convert(self.scanner)
        del self.scanner  # it refers back to us, and that cycle would keep every event in memory
        self.source.counts["events left on a clock that no snapshot relates"] += stranded
        keys = events.tracks.keys().tolist()

        def lane_of(track: int) -> int:
            kind, first, second = keys[track]
            if kind == CODES.uuid:
                return tracks.lane_of(first)
            return tree.of_track(kind, first, second, events.strings)

        lane_of_track = np.zeros(len(keys), np.int32)
        for track in events.tracks_in_use():
            lane_of_track[track] = lane_of(track)
        tracks.scale_counters(events)
        for track, name, args in metadata_events(events):
            lane, text = lane_of(track), next(iter(args.values()), None)
            if name == "thread_name" and isinstance(text, str):
                tree.change(lane, name=text)
            elif name == "process_name" and isinstance(text, str) and tree.lanes[lane].process >= 0:
                tree.process(tree.processes[tree.lanes[lane].process].pid, name=text)
        for field, count in self.unmodelled.items():
            kind = _packet_kind(field)
            self.source.counts[f"{kind} packets, which only --engine trace_processor reads"] += (
                count
            )
        return assemble(self.source, events, tree, lane_of_track)

    def _name_from(self, process_tree: Message) -> None:
        for process in map(Message, process_tree.blobs(1)):
            command = [part.decode(errors="replace") for part in process.blobs(3)]
            self.tracks.tree.process(process.integer(1), name=command[0] if command else None)
        for thread in map(Message, process_tree.blobs(2)):
            self.tracks.tree.thread(thread.integer(3), thread.integer(1), name=thread.text(2))

    def _inflate(self, payload: bytes, is_zstd: bool) -> None:
        if self.inflating:
            raise GpnpuError(
                "it has compressed packets inside compressed packets. Capture it again."
            )
        self.inflating = True
        try:
            if self.source.feed_to(self.scanner.feed, self.source.expand(iter([payload]), is_zstd)):
                raise Malformed
        finally:
            self.inflating = False


def _packet_kind(field: int) -> str:
    from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import TracePacket

    known = TracePacket.DESCRIPTOR.fields_by_number.get(field)
    return str(known.name) if known else f"field {field}"
