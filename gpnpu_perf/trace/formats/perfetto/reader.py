"""Reading Perfetto's protobuf traces: track events and GPU work."""

from collections import Counter, defaultdict
from contextlib import closing, suppress
from functools import partial
from itertools import pairwise, permutations
from typing import BinaryIO

import numpy as np
from google.protobuf.message import DecodeError

from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.protos import perfetto_fields as fields
from gpnpu_perf.protos import perfetto_pb2 as pb
from gpnpu_perf.protos.perfetto_pb2 import (
    BUILTIN_CLOCK_BOOTTIME,
    BUILTIN_CLOCK_MONOTONIC,
    ClockSnapshot,
)
from gpnpu_perf.trace.formats.assemble import assemble, metadata_events
from gpnpu_perf.trace.formats.loops.events import CODES, GPU_QUEUE, EventTable, Malformed
from gpnpu_perf.trace.formats.loops.wire import CutShort, Wire
from gpnpu_perf.trace.formats.perfetto import PACKET_START, gpu_work, paging
from gpnpu_perf.trace.formats.perfetto.loops.scan import PerfettoScanner, Sequence
from gpnpu_perf.trace.formats.perfetto.loops.stages import Stages
from gpnpu_perf.trace.formats.perfetto.tracks import Tracks, text_of
from gpnpu_perf.trace.formats.source import Source
from gpnpu_perf.trace.timeline import Array, Kind, Lane, Timeline

# Bringing times from all of a Perfetto trace's clocks onto its primary one.


_MAX_CLOCKS_IN_SNAPSHOT = 64


class Clocks:
    def __init__(self) -> None:
        self._primary = int(BUILTIN_CLOCK_BOOTTIME)
        #: Some events are on a clock that no snapshot relates. trace_processor drops them.
        self.has_unrelated = False
        # Per pair of clock numbers, the readings that were taken together.
        self._readings: defaultdict[int, dict[int, list[tuple[int, int]]]] = defaultdict(dict)

    def add_snapshot(
        self, scanner: PerfettoScanner, sequence_id: int, snapshot: ClockSnapshot
    ) -> None:
        self._primary = snapshot.primary_trace_clock or self._primary
        now = {}
        for reading in snapshot.clocks[:_MAX_CLOCKS_IN_SNAPSHOT]:
            clock = scanner.clock_of(sequence_id, reading.clock_id)
            clock.unit_ns, clock.incremental = (
                reading.unit_multiplier_ns or 1,
                reading.is_incremental,
            )
            now[clock.number] = clock.now = reading.timestamp * clock.unit_ns % (1 << 63)
        for one, other in permutations(now, 2):
            self._readings[one].setdefault(other, []).append((now[one], now[other]))

    def convert(self, scanner: PerfettoScanner) -> int:
        """Convert the events' times in place. Returns how many had no way to the primary clock."""
        time, numbers = scanner.events.time.array(), scanner.event_clocks.array()
        primary, default = (
            scanner.clock_of(0, clock_id).number
            for clock_id in (self._primary, BUILTIN_CLOCK_BOOTTIME)
        )
        if not len(numbers) and primary == default:
            return 0
        numbers = np.pad(numbers, (0, len(time) - len(numbers)))
        order = np.argsort(numbers, kind="stable")
        edges = [0, *(np.flatnonzero(np.diff(numbers[order])) + 1).tolist(), len(order)]
        toward, stranded = self._steps_toward(primary), 0
        for rows in (order[low:high] for low, high in pairwise(edges) if low < high):
            clock = int(numbers[rows[0]])
            if clock and clock not in toward:
                self.has_unrelated |= clock != scanner.clock_of(0, BUILTIN_CLOCK_MONOTONIC).number
                stranded += len(rows) * (len(edges) > 2)  # alone in the file, it does no harm
            clock = clock or default
            while toward.get(clock, clock) != clock:
                time[rows] = _shifted(time[rows], self._readings[clock][toward[clock]])
                clock = toward[clock]
        return stranded

    def _steps_toward(self, primary: int) -> dict[int, int]:
        """Per clock, the next one on a shortest path to the primary."""
        toward, frontier = {primary: primary}, [primary]
        for clock in frontier:
            for neighbour in self._readings[clock]:
                if neighbour not in toward:
                    toward[neighbour] = clock
                    frontier.append(neighbour)
        return toward


def _shifted(times: Array, readings: list[tuple[int, int]]) -> Array:
    """By the offset in the last snapshot before each time."""
    source, other = np.array(sorted(readings, key=lambda pair: pair[0]), np.int64).T
    nearest = np.maximum(np.searchsorted(source, times, side="right") - 1, 0)
    return np.asarray(times + (other - source)[nearest])


# Packets about the recording and not about the run.
_HOUSEKEEPING = {
    fields.TracePacket_trace_config,
    fields.TracePacket_synchronization_marker,
    fields.TracePacket_system_info,
    fields.TracePacket_chrome_metadata,
    fields.TracePacket_service_event,
    fields.TracePacket_extension_descriptor,
    fields.TracePacket_trace_uuid,
    fields.TracePacket_trace_provenance,
}
_OF_PAIRING = ("end events", "slices with no end", "arrows")  # how such counts begin


def read(source: Source) -> Timeline:
    reader = _Reader(source)
    with closing(paging.pieces_for(reader.scanner.events, source)) as pieces:
        rest = source.feed_to(reader.scanner.feed, pieces)
    if rest and rest[0] == PACKET_START:
        source.lose("the file ends in the middle of a packet")
    elif rest:
        source.lose("from some point on, its bytes are not packets")
    timeline = reader.finish()
    if source.counts["malformed packets skipped"]:
        source.lose("some of its packets are malformed")
    return timeline


def write_unpacked(source: Source, file: BinaryIO) -> None:
    """Write every packet as it is, except that those under zstd come out of it."""

    def feed(data: bytes, is_last: bool) -> int:
        wire, at = Wire(data), 0
        try:
            while at < len(data):
                stop = wire.field(at, len(data))
                packed = None
                with suppress(Malformed):
                    packed = _zstd_field(wire, data, stop)
                file.writelines(source.expand(iter([packed]), True) if packed else [data[at:stop]])
                at = stop
        except Malformed as error:
            return at if isinstance(error, CutShort) else -1 - at
        return at

    source.feed_to(feed)


def _zstd_field(wire: Wire, data: bytes, stop: int) -> bytes | None:
    at = wire.start
    while at < stop:
        at = wire.field(at, stop)
        if wire.number == fields.TracePacket_zstd_compressed_packets:
            return data[wire.start : at]
    return None


class _Reader:
    def __init__(self, source: Source) -> None:
        self.source, self.tracks, self.clocks = source, Tracks(), Clocks()
        self.scanner = PerfettoScanner(source.size, self.handle, self.tracks.pid_of)
        self.unmodelled: Counter[int] = Counter()
        self.gpu_of_lane: dict[int, int] = {}
        self.inflating = self.has_overflowed = False

    def handle(self, sequence: Sequence, field: int, payload: bytes) -> None:
        """One field of a packet that is not a track event."""
        try:
            self._read_field(sequence, field, payload)
        except DecodeError:
            raise Malformed from None

    def _read_field(self, sequence: Sequence, field: int, payload: bytes) -> None:
        if field == fields.TracePacket_track_descriptor:
            descriptor = pb.TrackDescriptor.FromString(payload)
            self.tracks.add_descriptor(descriptor)
            if descriptor.HasField("thread"):
                _bind_to_thread(sequence, descriptor.thread)
        elif field == fields.TracePacket_clock_snapshot:
            snapshot = pb.ClockSnapshot.FromString(payload)
            self.clocks.add_snapshot(self.scanner, sequence.id, snapshot)
        elif field == fields.TracePacket_trace_packet_defaults:
            defaults = pb.TracePacketDefaults.FromString(payload)
            of_events = defaults.track_event_defaults
            sequence.default_clock = defaults.timestamp_clock_id
            sequence.default_track = of_events.track_uuid
            sequence.counter_tracks = (
                list(of_events.extra_counter_track_uuids),
                list(of_events.extra_double_counter_track_uuids),
            )
        elif field == fields.TracePacket_thread_descriptor:
            thread = pb.ThreadDescriptor.FromString(payload)
            self.tracks.add_thread(thread)
            _bind_to_thread(sequence, thread)
        elif field == fields.TracePacket_process_descriptor:
            self.tracks.add_process(pb.ProcessDescriptor.FromString(payload))
        elif field == fields.TracePacket_process_tree:
            self._name_from(pb.ProcessTree.FromString(payload))
        elif field == fields.TracePacket_compressed_packets:
            self._inflate(payload, is_zstd=False)
        elif field == fields.TracePacket_zstd_compressed_packets:
            self._inflate(payload, is_zstd=True)
            self.source.trace_processor_loses_slices = True  # v56 skips the field
        elif field == fields.TracePacket_trace_stats:
            buffers = pb.TraceStats.FromString(payload).buffer_stats
            self.has_overflowed |= any(b.chunks_discarded or b.chunks_overwritten for b in buffers)
        elif field not in _HOUSEKEEPING:
            self.unmodelled[field] += 1

    def finish(self) -> Timeline:
        events, tracks, tree = self.scanner.events, self.tracks, self.tracks.tree
        stranded = self.clocks.convert(self.scanner)
        stages = self.scanner.stages
        stages.add_arrows()
        self._kept("events with no sequence id are kept", self.scanner.unsequenced)
        self.source.trace_processor_loses_slices |= self.clocks.has_unrelated
        del self.scanner  # it refers back to us, and that cycle would keep every event in memory
        self.source.counts["events left on a clock that no snapshot relates"] += stranded
        keys = events.tracks.keys().tolist()
        lane_of = partial(self._lane_of, events, stages, keys, list(stages.queues))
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
        self.source.has_other_packets = bool(self.unmodelled)
        self._kept("tracks with an undescribed parent are kept", tracks.count_orphans())
        self._kept("args that are a bare JSON null are read", _count_nulls(events))
        unnamed = tracks.count_chrome_types()
        self.source.differences["Chrome's threads and processes are not named by type"] += unnamed
        if gpu_work.pair_in_batches(events):
            self.source.differences["PyTorch's begins and ends are paired as they are listed"] += 1
        timeline = tracks.named_by_first_slice(assemble(self.source, events, tree, lane_of_track))
        return self._with_gpu_work(timeline)

    def _lane_of(
        self,
        events: EventTable,
        stages: Stages,
        keys: list[list[int]],
        queues: list[tuple[int, int, int]],
        track: int,
    ) -> int:
        """A closure that called itself would be a cycle, and keep every event in memory."""
        tree, (kind, first, second) = self.tracks.tree, keys[track]
        if kind == CODES.uuid:
            return self.tracks.lane_of(first)
        if kind == GPU_QUEUE:
            gpu, queue, text = queues[first]
            name = events.strings.get(text if text >= 0 else stages.listed_queues.get(queue, -1))
            gpu = max(gpu, 0)
            lane = gpu_work.queue_lane(tree, gpu, name or f"Unknown GPU Queue {queue}", first)
            self.gpu_of_lane[lane] = gpu
            return lane
        if kind == CODES.thread_counter:
            thread = self._lane_of(events, stages, keys, queues, first)
            name = events.strings.get(second)
            counter = Lane(name, tree.lanes[thread].process, thread, is_counter=True)
            return tree.lane((kind, thread, name), counter)
        return tree.of_track(kind, first, second, events.strings)

    def _with_gpu_work(self, timeline: Timeline) -> Timeline:
        source, tree = self.source, self.tracks.tree
        if self.has_overflowed and timeline.args.has("corr_id"):
            # Other producers use a ring buffer on purpose. rocprofv3 writes its kernels last.
            source.lose("rocprofv3's buffer was full, so raise its --perfetto-buffer-size")
        if self.gpu_of_lane:
            source.differences["GPU stages have other tracks, args and categories"] += 1
            return gpu_work.with_render_stages(timeline, tree, self.gpu_of_lane)
        if not gpu_work.is_rocprof(timeline):
            return timeline
        source.differences["rocprofv3's slices have other tracks and categories"] += 1
        for what in [what for what in source.counts if what.startswith(_OF_PAIRING)]:
            del source.counts[what]  # its ends and arrows are taken from args
        return gpu_work.with_rocprof_layout(timeline, tree)

    def _kept(self, what: str, count: int) -> None:
        """Count what trace_processor would drop."""
        self.source.differences[what] += count
        self.source.trace_processor_loses_slices |= count > 0

    def _name_from(self, process_tree: pb.ProcessTree) -> None:
        for process in process_tree.processes:
            name = text_of(process.cmdline[0]) if process.cmdline else None
            self.tracks.tree.process(process.pid, name=name)
        for thread in process_tree.threads:
            self.tracks.tree.thread(thread.tgid, thread.tid, name=text_of(thread.name))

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


def _bind_to_thread(sequence: Sequence, thread: pb.ThreadDescriptor) -> None:
    """Events that name no track are on this thread, and their deltas count from its readings."""
    sequence.pid, sequence.tid = thread.pid % 2**32, thread.tid
    sequence.legacy_time = thread.reference_timestamp_us * 1000 % 2**63
    sequence.thread_time = thread.reference_thread_time_us * 1000 % 2**63
    sequence.instructions = thread.reference_thread_instruction_count


def _count_nulls(events: EventTable) -> int:
    """trace_processor v56 crashes on one. Our first release wrote them when it converted JSON."""
    if (null := events.strings.find("null")) < 0:
        return 0
    tags = events.arg_tags.array()[events.arg_values.array() == null]
    return int(np.count_nonzero(tags & 7 == Kind.JSON))


def _packet_kind(field: int) -> str:
    from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import TracePacket

    known = TracePacket.DESCRIPTOR.fields_by_number.get(field)
    return str(known.name) if known else f"field {field}"
