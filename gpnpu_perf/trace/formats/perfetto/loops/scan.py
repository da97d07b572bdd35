"""Perfetto's track events and GPU packets to raw events. Rare packets go to a Python handler.

The usual packets are read without the GIL. A method marked `with_gil` takes it back.
"""

import cython
import numpy as np

from gpnpu_perf.trace.formats.loops.events import Malformed
from gpnpu_perf.trace.formats.loops.wire import CutShort, first_byte_of

if cython.compiled:
    from cython.cimports.gpnpu_perf.protos import perfetto_fields as fields
    from cython.cimports.gpnpu_perf.trace.formats.loops import events as codes
    from cython.cimports.gpnpu_perf.trace.formats.loops.events import EventTable
    from cython.cimports.gpnpu_perf.trace.formats.loops.wire import Wire, signed64
    from cython.cimports.gpnpu_perf.trace.formats.perfetto.loops.annotations import Annotations
    from cython.cimports.gpnpu_perf.trace.formats.perfetto.loops.stages import Stages
    from cython.cimports.gpnpu_perf.trace.timeline.loops.buffers import Int32s, Int64s
else:
    from gpnpu_perf.protos import perfetto_fields as fields
    from gpnpu_perf.trace.formats.loops import events as codes
    from gpnpu_perf.trace.formats.loops.events import EventTable
    from gpnpu_perf.trace.formats.loops.wire import Wire, signed64
    from gpnpu_perf.trace.formats.perfetto.loops.annotations import Annotations
    from gpnpu_perf.trace.formats.perfetto.loops.stages import Stages
    from gpnpu_perf.trace.timeline.loops.buffers import Int32s, Int64s

i32 = cython.typedef(cython.int)
i64 = cython.typedef(cython.longlong)
u64 = cython.typedef(cython.ulonglong)
index = cython.typedef(cython.Py_ssize_t)

_MAX_NS = cython.declare(i64, 1 << 62)
_GPU_CORRELATION = cython.declare(i32, 3000)  # an extension of TrackEvent
_RECENT_TRACKS = cython.declare(i32, 256)
_PACKET_START = first_byte_of(fields.Trace_packet)
_LINK_OF_DIRECTION = {
    fields.FLOW_IN: codes.LINK_END,
    fields.FLOW_OUT: codes.LINK_START,
    fields.FLOW_INOUT: codes.LINK_STEP,
}


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _plus(base: i64, count: i64, unit: i64) -> i64:
    """base + count × unit, wrapping as 64 bits do."""
    return signed64(cython.cast(u64, base) + cython.cast(u64, count) * cython.cast(u64, unit))


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _usual_field(wire: Wire, at: index, stop: index) -> index:
    """`Wire.field` for a sound field with a one-byte tag and a varint, or else 0.

    It is here, and raises nothing, so that the C compiler inlines it. `at` must be below `stop`.
    """
    raw: cython.p_const_uchar = wire.raw
    tag: i32 = raw[at]
    if tag < 8 or tag & 0x85 or at + 1 == stop:
        return 0
    value: i64 = raw[at + 1]
    at += 2
    if value >= 0x80:
        value -= 0x80
        shift: i32 = 7
        while True:
            if at == stop or shift == 63:
                return 0
            byte: i64 = raw[at]
            value |= (byte & 0x7F) << shift
            at, shift = at + 1, shift + 7
            if byte < 0x80:
                break
    if tag & 2 and value > stop - at:
        return 0
    wire.number, wire.wire_type, wire.value, wire.start = tag >> 3, tag & 7, value, at
    return at + value if tag & 2 else at


@cython.final
@cython.cclass
class Clock:
    number = cython.declare(i32, visibility="readonly")
    unit_ns = cython.declare(i64, visibility="public")
    incremental = cython.declare(cython.bint, visibility="public")
    now = cython.declare(i64, visibility="public")

    def __init__(self, number: int):
        self.number, self.unit_ns, self.incremental, self.now = number, 1, False, 0


@cython.final
@cython.cclass
class Sequence:
    """What one writer's packets leave unsaid."""

    id = cython.declare(i64, visibility="readonly")
    default_clock = cython.declare(i64, visibility="public")
    default_track = cython.declare(i64, visibility="public")
    counter_tracks = cython.declare(tuple, visibility="public")  # for integers, for doubles
    pid = cython.declare(i64, visibility="public")
    tid = cython.declare(i64, visibility="public")
    legacy_time = cython.declare(i64, visibility="public")
    thread_time = cython.declare(i64, visibility="public")
    instructions = cython.declare(i64, visibility="public")
    generation: i32
    valid: cython.bint
    clock_id: i64
    clock: Clock

    def __init__(self, sequence_id: int, generation: int):
        self.id, self.generation, self.counter_tracks = sequence_id, generation, ((), ())
        self.default_clock = self.default_track = self.pid = self.tid = self.legacy_time = 0
        self.thread_time = self.instructions = 0
        self.valid, self.clock_id, self.clock = False, -1, Clock(0)


@cython.final
@cython.cclass
class PerfettoScanner:
    events = cython.declare(EventTable, visibility="readonly")
    #: Per event, the clock that its time is on. Events past the end are on clock 0.
    event_clocks = cython.declare(Int32s, visibility="readonly")
    clocks = cython.declare(dict, visibility="readonly")  # by (sequence or 0, clock id)
    unsequenced = cython.declare(i64, visibility="readonly")  # events with no sequence id
    stages = cython.declare(Stages, visibility="readonly")
    pid_of_track: dict
    handler: object
    annotations: Annotations
    wire: Wire
    next_packet: index
    in_packet: cython.bint
    extras: dict  # of the event being read: its further counters' values, by field
    sequences: dict
    sequence: Sequence
    generations: i32
    recent_tracks: i64[::1]  # pairs of a uuid and its track, placed by the uuid's low bits
    links: Int64s  # of the event being read: pairs of a LINK phase and a flow id
    # The event being read.
    time: i64
    clock_number: i32
    track_uuid: i64
    names_its_track: cython.bint
    name: i32
    category: i32

    def __init__(self, input_bytes: int, handler: object, pid_of_track: dict):
        self.events = EventTable(input_bytes)
        self.annotations = Annotations(self.events)
        self.stages = Stages(self.annotations)
        self.in_packet = False
        self.next_packet, self.extras = 0, {}
        self.recent_tracks = memoryview(np.full(2 * _RECENT_TRACKS, -1, np.int64))
        self.event_clocks, self.links = Int32s(), Int64s()
        self.clocks, self.pid_of_track = {(0, 0): Clock(0)}, pid_of_track
        self.handler, self.sequence, self.generations = handler, Sequence(0, 0), 0
        self.sequences, self.wire, self.unsequenced = {0: self.sequence}, None, 0

    def clock_of(self, sequence_id: int, clock_id: int) -> Clock:
        key = (sequence_id if 64 <= clock_id < 128 else 0, clock_id)
        return self.clocks.setdefault(key, Clock(len(self.clocks)))

    def feed(self, data: bytes, is_last: bool) -> int:
        """Read the whole packets in `data`. Returns their length, or -1 - that at garbage."""
        outer, resume_at = self.wire, self.next_packet  # compressed packets are fed from within
        self.wire = self.annotations.wire = Wire(data)
        self.next_packet = 0
        try:
            return self._feed(data)
        finally:
            self.wire = self.annotations.wire = outer
            self.next_packet, self.in_packet = resume_at, True

    @cython.cfunc
    def _feed(self, data: bytes) -> object:
        while True:
            try:
                with cython.nogil:
                    self._packets()
                return len(data)
            except Malformed as error:
                if not self.in_packet:
                    at: index = self.next_packet
                    return (
                        at if isinstance(error, CutShort) and data[at] == _PACKET_START else -1 - at
                    )
                self.events.drop_args()
                self.events.skip("malformed packets skipped")

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _packets(self) -> i32:
        size: index = self.wire.size
        while self.next_packet < size:
            self.in_packet = False
            at: index = self.next_packet
            stop: index = _usual_field(self.wire, at, size) or self.wire.field(at, size)
            if self.wire.number != fields.Trace_packet or self.wire.wire_type != 2:
                raise Malformed
            self.next_packet, self.in_packet = stop, True
            self._packet(self.wire.start, stop)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _packet(self, at: index, stop: index) -> i32:
        event: index = -1
        event_stop: index = 0
        stage: index = -1
        stage_stop: index = 0
        interned: index = 0
        interned_stop: index = 0
        timestamp: i64 = 0
        clock_id: i64 = 0
        sequence_id: i64 = 0
        flags: i64 = 0
        timed: cython.bint = False
        lost: cython.bint = False
        has_sequence: cython.bint = False
        has_rare: cython.bint = False
        first: index = at
        while at < stop:
            at = _usual_field(self.wire, at, stop) or self.wire.field(at, stop)
            number: i32 = self.wire.number
            if number == fields.TracePacket_timestamp:
                timestamp, timed = self.wire.value, True
            elif number == fields.TracePacket_track_event:
                event, event_stop = self.wire.start, at
            elif number == fields.TracePacket_trusted_packet_sequence_id:
                sequence_id, has_sequence = self.wire.value, True
            elif number == fields.TracePacket_sequence_flags:
                flags |= self.wire.value
            elif number == fields.TracePacket_interned_data:
                interned, interned_stop = self.wire.start, at
            elif number == fields.TracePacket_timestamp_clock_id:
                clock_id = self.wire.value
            elif number == fields.TracePacket_incremental_state_cleared:
                flags |= fields.SEQ_INCREMENTAL_STATE_CLEARED if self.wire.value else 0
            elif number == fields.TracePacket_previous_packet_dropped:
                lost = self.wire.value != 0
            elif number == fields.TracePacket_gpu_render_stage_event:
                stage, stage_stop = self.wire.start, at
            elif self.wire.wire_type == 2:
                has_rare = True
        cleared: cython.bint = flags & fields.SEQ_INCREMENTAL_STATE_CLEARED != 0
        if sequence_id != self.sequence.id or cleared:
            self._switch_to(sequence_id, cleared)
        if lost and not cleared:
            self.sequence.valid = False
        if flags & fields.SEQ_NEEDS_INCREMENTAL_STATE and not self.sequence.valid:
            return self.events.skip("packets skipped because earlier ones were lost")
        self.annotations.generation = self.sequence.generation
        if interned < interned_stop and self.annotations.read_interned(interned, interned_stop):
            self.stages.read_interned(interned, interned_stop)
        if has_rare:
            self._hand_over(first, stop)
        if timed:
            self._set_time(
                (clock_id or self.sequence.default_clock) & cython.cast(i64, 0xFFFFFFFF), timestamp
            )
        if stage >= 0:
            self._render_stage(stage, stage_stop, timed)
        if event < 0:
            return 0
        self.unsequenced += not has_sequence
        return self._track_event(event, event_stop, timed)

    @cython.cfunc
    @cython.with_gil
    @cython.exceptval(-1)
    def _hand_over(self, at: index, stop: index) -> i32:
        """Give the handler each of a packet's other messages."""
        sequence: Sequence = self.sequence
        while at < stop:
            at = self.wire.field(at, stop)
            number: i32 = self.wire.number
            is_ours: cython.bint = number in (
                fields.TracePacket_track_event,
                fields.TracePacket_interned_data,
                fields.TracePacket_gpu_render_stage_event,
            )
            if self.wire.wire_type == 2 and not is_ours:
                self.handler(sequence, number, self.wire.data[self.wire.start : at])
        return 0

    @cython.cfunc
    @cython.with_gil
    @cython.exceptval(-1)
    def _switch_to(self, sequence_id: i64, cleared: cython.bint) -> i32:
        previous: Sequence = self.sequences.get(sequence_id)
        self.sequence = previous
        if previous is None or cleared:
            self.generations += 1
            self.sequence = self.sequences[sequence_id] = Sequence(sequence_id, self.generations)
            self.sequence.valid = cleared
            if previous is not None:
                self.sequence.pid, self.sequence.tid = previous.pid, previous.tid
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _set_time(self, clock_id: i64, timestamp: i64) -> i32:
        if self.sequence.clock_id != clock_id:
            self._use_clock(clock_id)
        base: i64 = self.sequence.clock.now if self.sequence.clock.incremental else 0
        self.time = _plus(base, timestamp, self.sequence.clock.unit_ns)
        self.clock_number = self.sequence.clock.number
        if self.sequence.clock.incremental:
            self.sequence.clock.now = self.time
        return 0

    @cython.cfunc
    @cython.with_gil
    @cython.exceptval(-1)
    def _use_clock(self, clock_id: i64) -> i32:
        self.sequence.clock = self.clock_of(self.sequence.id, clock_id)
        self.sequence.clock_id = clock_id
        return 0

    @cython.cfunc
    @cython.with_gil
    @cython.exceptval(-1)
    def _set_legacy_time(self, is_delta: cython.bint) -> i32:
        self.time = _plus(self.sequence.legacy_time if is_delta else 0, self.wire.value, 1000)
        if is_delta:
            self.sequence.legacy_time = self.time
        self.clock_number = self.clock_of(0, fields.BUILTIN_CLOCK_MONOTONIC).number
        return 0

    @cython.cfunc
    @cython.with_gil
    @cython.exceptval(-1)
    def _keep_extra(self, stop: index, is_first: cython.bint) -> i32:
        number: i32 = self.wire.number
        if is_first:
            self.extras = {}
        is_fixed: cython.bint = number == fields.TrackEvent_extra_double_counter_values
        self.extras.setdefault(number, []).extend(self._numbers(stop, is_fixed))
        return 0

    @cython.cfunc
    @cython.with_gil
    @cython.exceptval(-1)
    def _render_stage(self, at: index, stop: index, timed: cython.bint) -> i32:
        stages: Stages = self.stages
        if stages.read(at, stop):
            if timed and 0 <= self.time < _MAX_NS and 0 <= stages.duration < _MAX_NS - self.time:
                self.category = -1
                stages.added(self._add(codes.COMPLETE, stages.duration, stages.track, stages.name))
            else:
                self.events.skip("events with invalid times skipped")
        return self.events.drop_args()

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _track_event(self, at: index, stop: index, timed: cython.bint) -> i32:
        kind: i64 = 0
        counter_bits: i64 = 0
        legacy: index = -1
        legacy_stop: index = 0
        has_extras: cython.bint = False
        self.name = self.category = -1
        self.track_uuid = self.sequence.default_track
        self.links.size, self.names_its_track = 0, False
        while at < stop:
            if self.wire.raw[at] >> 3 == fields.TrackEvent_debug_annotations:
                at = self.annotations.add_usual(at, stop)
                if at == stop:
                    break
            at = _usual_field(self.wire, at, stop) or self.wire.field(at, stop)
            number: i32 = self.wire.number
            if number == fields.TrackEvent_debug_annotations:
                self.annotations.add(self.wire.start, at)
            elif number == fields.TrackEvent_type:
                kind = self.wire.value
            elif number == fields.TrackEvent_track_uuid:
                self.track_uuid, self.names_its_track = self.wire.value, True
            elif number == fields.TrackEvent_name_iid:
                self.name = self.annotations.text_of(
                    fields.InternedData_event_names, self.wire.value
                )
            elif number == fields.TrackEvent_name:
                self.name = self.annotations.inline_text(at)
            elif number == fields.TrackEvent_categories:
                self._add_category(self.annotations.inline_text(at))
            elif number == fields.TrackEvent_category_iids:
                self._add_categories(at)
            elif number in (fields.TrackEvent_flow_ids, fields.TrackEvent_flow_ids_old):
                self._add_links(codes.LINK_JOIN, at, number == fields.TrackEvent_flow_ids)
            elif number in (
                fields.TrackEvent_terminating_flow_ids,
                fields.TrackEvent_terminating_flow_ids_old,
            ):
                self._add_links(
                    codes.LINK_CLOSE, at, number == fields.TrackEvent_terminating_flow_ids
                )
            elif number == fields.TrackEvent_counter_value:
                counter_bits = self.events.bits_of(self.wire.value)
            elif number == fields.TrackEvent_double_counter_value:
                counter_bits = self.wire.value
            elif number == fields.TrackEvent_legacy_event:
                legacy, legacy_stop = self.wire.start, at
            elif number in (
                fields.TrackEvent_extra_counter_track_uuids,
                fields.TrackEvent_extra_counter_values,
                fields.TrackEvent_extra_double_counter_track_uuids,
                fields.TrackEvent_extra_double_counter_values,
                fields.TrackEvent_thread_time_delta_us,
                fields.TrackEvent_thread_time_absolute_us,
                fields.TrackEvent_thread_instruction_count_delta,
                fields.TrackEvent_thread_instruction_count_absolute,
            ):
                self._keep_extra(at, not has_extras)
                has_extras = True
            elif (
                number == fields.TrackEvent_timestamp_delta_us
                or number == fields.TrackEvent_timestamp_absolute_us
            ):
                self._set_legacy_time(number == fields.TrackEvent_timestamp_delta_us)
                timed = True
            elif number == _GPU_CORRELATION:
                self.stages.read_launched(self.wire.start, at)
            else:
                self.events.skip("typed event fields not decoded into args")
        if not timed:
            self.events.skip("events with no timestamp skipped")
        elif not 0 <= self.time < _MAX_NS:
            timed = False
            self.events.skip("events with invalid times skipped")
        elif kind == fields.TYPE_COUNTER:
            self.events.drop_args()
            self._add_counter(self.track_uuid, counter_bits)
        elif legacy >= 0:
            self._legacy_event(legacy, legacy_stop, kind)
        else:
            self._typed_event(kind, self._own_track(kind))
        self.events.drop_args()
        return self._add_extra_counters() if timed and has_extras else 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _add_categories(self, stop: index) -> i32:
        table: i32 = fields.InternedData_event_categories
        if self.wire.wire_type != 2:
            return self._add_category(self.annotations.text_of(table, self.wire.value))
        at: index = self.wire.start
        while at < stop:
            at = self.wire.varint(at, stop)
            self._add_category(self.annotations.text_of(table, self.wire.value))
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _add_links(self, phase: i32, stop: index, fixed: cython.bint) -> i32:
        if self.wire.wire_type != 2:
            self.links.push(phase)
            return self.links.push(self.wire.value)
        at: index = self.wire.start
        while at < stop:
            at = self.wire.fixed(at, stop, 8) if fixed else self.wire.varint(at, stop)
            self.links.push(phase)
            self.links.push(self.wire.value)
        return 0

    @cython.cfunc
    def _numbers(self, stop: index, fixed: cython.bint) -> list:
        """The values of a repeated field, packed or not."""
        if self.wire.wire_type != 2:
            return [self.wire.value]
        values: list = []
        at: index = self.wire.start
        while at < stop:
            at = self.wire.fixed(at, stop, 8) if fixed else self.wire.varint(at, stop)
            values.append(self.wire.value)
        return values

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _add_category(self, text: i32) -> i32:
        if self.category >= 0 and text >= 0:
            return self._join_category(text)
        self.category = text if text >= 0 else self.category
        return 0

    @cython.cfunc
    @cython.with_gil
    @cython.exceptval(-1)
    def _join_category(self, text: i32) -> i32:
        strings = self.events.strings
        if strings.length(self.category) > 1024:
            raise Malformed
        self.category = strings.intern(f"{strings.get(self.category)},{strings.get(text)}")
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _own_track(self, kind: i64) -> i32:
        """With no track, an event is on its sequence's thread, unless a typed one asks for 0."""
        on_thread: cython.bint = self.track_uuid == 0 and not (self.names_its_track and kind)
        if on_thread and (self.sequence.pid or self.sequence.tid):
            return self.events.tracks.index(codes.THREAD, self.sequence.pid, self.sequence.tid)
        return self._track_of(self.track_uuid)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def _track_of(self, uuid: i64) -> i32:
        at: index = 2 * (uuid & (_RECENT_TRACKS - 1))
        if self.recent_tracks[at] != uuid or self.recent_tracks[at + 1] < 0:
            self.recent_tracks[at] = uuid
            self.recent_tracks[at + 1] = self.events.tracks.index(codes.UUID, uuid, 0)
        return self.recent_tracks[at + 1]

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _typed_event(self, kind: i64, track: i32) -> i32:
        if kind == fields.TYPE_SLICE_BEGIN:
            return self._add_slice(codes.BEGIN, 0, track)
        if kind == fields.TYPE_SLICE_END:
            return self._add_slice(codes.END, 0, track)
        if kind == fields.TYPE_INSTANT:
            return self._add_slice(codes.COMPLETE, codes.INSTANT, track)
        return self.events.skip("events of an unknown type skipped")

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _add(self, phase: i32, detail: i64, track: i32, name: i32) -> i32:
        if self.clock_number:
            while self.event_clocks.size < self.events.phase.size:
                self.event_clocks.push(0)
            self.event_clocks.push(self.clock_number)
        return self.events.add(phase, self.time, detail, track, name, self.category)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _add_slice(self, phase: i32, detail: i64, track: i32) -> i32:
        event: i32 = self._add(phase, detail, track, self.name)
        at: index
        for at in range(0, self.links.size, 2):
            flow: i32 = self.events.flows.index(self.links.items[at + 1], -2, -2)
            self._add(self.links.items[at], flow, track, event)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _add_counter(self, uuid: i64, bits: i64) -> i32:
        # Incremental counters restart with their sequence's state, so `name` says which it is.
        return self._add(codes.COUNTER, bits, self._track_of(uuid), self.sequence.generation)

    @cython.cfunc
    @cython.with_gil
    @cython.exceptval(-1)
    def _add_extra_counters(self) -> i32:
        extras: dict = self.extras
        integer_tracks, double_tracks = self.sequence.counter_tracks
        uuids = extras.get(fields.TrackEvent_extra_counter_track_uuids) or integer_tracks
        values = extras.get(fields.TrackEvent_extra_counter_values, ())
        for uuid, value in zip(uuids, values, strict=False):
            self._add_counter(uuid, self.events.bits_of(value))
        uuids = extras.get(fields.TrackEvent_extra_double_counter_track_uuids) or double_tracks
        values = extras.get(fields.TrackEvent_extra_double_counter_values, ())
        for uuid, bits in zip(uuids, values, strict=False):
            self._add_counter(uuid, bits)
        return self._add_thread_counters(extras)

    @cython.cfunc
    def _add_thread_counters(self, extras: dict) -> i32:
        sequence: Sequence = self.sequence
        for us in extras.get(fields.TrackEvent_thread_time_delta_us, ()):
            sequence.thread_time = _plus(sequence.thread_time, us, 1000)
            self._add_thread_counter("thread_time", sequence.thread_time)
        for us in extras.get(fields.TrackEvent_thread_time_absolute_us, ()):
            self._add_thread_counter("thread_time", _plus(0, us, 1000))
        for count in extras.get(fields.TrackEvent_thread_instruction_count_delta, ()):
            sequence.instructions = _plus(sequence.instructions, count, 1)
            self._add_thread_counter("thread_instruction_count", sequence.instructions)
        for count in extras.get(fields.TrackEvent_thread_instruction_count_absolute, ()):
            self._add_thread_counter("thread_instruction_count", count)
        return 0

    @cython.cfunc
    def _add_thread_counter(self, name: str, value: i64) -> i32:
        events: EventTable = self.events
        track: i32 = events.tracks.index(
            codes.THREAD_COUNTER, self._own_track(0), events.strings.intern(name)
        )
        return self._add(codes.COUNTER, events.bits_of(value), track, -1)

    @cython.cfunc
    @cython.with_gil
    @cython.exceptval(-1)
    def _legacy_event(self, at: index, stop: index, kind: i64) -> i32:
        """A Chrome JSON event, carried in a TrackEvent."""
        events: EventTable = self.events
        given: dict = {}
        while at < stop:
            at = self.wire.field(at, stop)
            is_scope: cython.bint = self.wire.number == fields.LegacyEvent_id_scope
            given[self.wire.number] = (
                self.annotations.inline_text(at) if is_scope else self.wire.value
            )
        if fields.LegacyEvent_name_iid in given:
            self.name = self.annotations.text_of(
                fields.InternedData_event_names, given[fields.LegacyEvent_name_iid]
            )
        direction = given.get(fields.LegacyEvent_flow_direction)
        if fields.LegacyEvent_bind_id in given and direction in _LINK_OF_DIRECTION:
            self.links.push(_LINK_OF_DIRECTION[direction])
            self.links.push(given[fields.LegacyEvent_bind_id])
        pid: i64 = given.get(
            fields.LegacyEvent_pid_override,
            self.pid_of_track.get(self.track_uuid, self.sequence.pid),
        )
        track: i32 = self._own_track(kind)
        has_pid: cython.bint = fields.LegacyEvent_pid_override in given
        if self.track_uuid == 0 and (has_pid or fields.LegacyEvent_tid_override in given):
            track = events.tracks.index(
                codes.THREAD, pid, given.get(fields.LegacyEvent_tid_override, -1)
            )
        if fields.LegacyEvent_phase not in given:
            return self._typed_event(kind, track)
        phase: str = chr(given[fields.LegacyEvent_phase] & 0x7F)
        identifier = given.get(
            fields.LegacyEvent_unscoped_id,
            given.get(fields.LegacyEvent_global_id, given.get(fields.LegacyEvent_local_id)),
        )
        if phase in "BE":
            return self._add_slice(codes.BEGIN if phase == "B" else codes.END, 0, track)
        if phase == "X" and 0 <= given.get(fields.LegacyEvent_duration_us, 0) < 2**52:
            return self._add_slice(
                codes.COMPLETE, given.get(fields.LegacyEvent_duration_us, 0) * 1000, track
            )
        if phase in "iIR":
            if given.get(fields.LegacyEvent_instant_event_scope) == fields.SCOPE_GLOBAL:
                track = events.tracks.index(codes.GLOBAL, 0, 0)
            elif given.get(fields.LegacyEvent_instant_event_scope) == fields.SCOPE_PROCESS:
                track = events.tracks.index(codes.PROCESS, pid, 0)
            return self._add_slice(codes.COMPLETE, codes.INSTANT, track)
        if phase == "M":
            return self._add(codes.METADATA, 0, track, self.name)
        if phase not in "stfbenSTpF" or identifier is None:
            return events.skip(f"legacy events of phase {phase!r} not read")
        if phase in "stf":
            events.drop_args()
            ending: i32 = (
                codes.FLOW_END
                if given.get(fields.LegacyEvent_bind_to_enclosing)
                else codes.FLOW_NEXT
            )
            flow_phase = {"s": codes.FLOW_START, "t": codes.FLOW_STEP, "f": ending}[phase]
            flow: i32 = events.flows.index(identifier, self.category, self.name)
            return self._add(flow_phase, flow, track, self.name)
        # An id holds within its scope, else its category, or for the old phases its name.
        id_scope: i64 = given.get(fields.LegacyEvent_id_scope, -1)
        label: i64 = self.name if phase in "STpF" and id_scope < 0 else self.category
        scope: i64 = (label + 1) << 32 | id_scope + 1
        stack: i32 = events.stacks.index(
            identifier, scope, pid if fields.LegacyEvent_local_id in given else -1
        )
        track = events.async_track(stack, pid, self.name)
        if phase in "nTp":
            return self._add_slice(codes.COMPLETE, codes.INSTANT - (stack + 1), track)
        return self._add_slice(codes.BEGIN if phase in "bS" else codes.END, stack + 1, track)
