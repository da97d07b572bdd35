"""Perfetto's TrackEvent packets to raw events. Rare packets go to a Python handler."""

import cython

from gpnpu_perf.formats.loops.events import Malformed
from gpnpu_perf.formats.loops.wire import CutShort

if cython.compiled:
    from cython.cimports.gpnpu_perf.formats.loops import events as codes
    from cython.cimports.gpnpu_perf.formats.loops.annotations import Annotations
    from cython.cimports.gpnpu_perf.formats.loops.events import EventTable
    from cython.cimports.gpnpu_perf.formats.loops.wire import Wire, signed64
    from cython.cimports.gpnpu_perf.timeline.loops.buffers import Int32s, Int64s
else:
    from gpnpu_perf.formats.loops import events as codes
    from gpnpu_perf.formats.loops.annotations import Annotations
    from gpnpu_perf.formats.loops.events import EventTable
    from gpnpu_perf.formats.loops.wire import Wire, signed64
    from gpnpu_perf.timeline.loops.buffers import Int32s, Int64s

i32 = cython.typedef(cython.int)
i64 = cython.typedef(cython.longlong)
u64 = cython.typedef(cython.ulonglong)
index = cython.typedef(cython.Py_ssize_t)

MONOTONIC = 3


@cython.cfunc
@cython.inline
def _plus(base: i64, count: i64, unit: i64) -> i64:
    """base + count × unit, wrapping as 64 bits do."""
    return signed64(cython.cast(u64, base) + cython.cast(u64, count) * cython.cast(u64, unit))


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
    generation: i32
    valid: cython.bint
    clock_id: i64
    clock: Clock

    def __init__(self, sequence_id: int, generation: int):
        self.id, self.generation, self.counter_tracks = sequence_id, generation, ((), ())
        self.default_clock = self.default_track = self.pid = self.tid = self.legacy_time = 0
        self.valid, self.clock_id, self.clock = False, 0, None


@cython.final
@cython.cclass
class PerfettoScanner:
    events = cython.declare(EventTable, visibility="readonly")
    #: Per event, the clock that its time is on. Events past the end are on clock 0.
    event_clocks = cython.declare(Int32s, visibility="readonly")
    clocks = cython.declare(dict, visibility="readonly")  # by (sequence or 0, clock id)
    pid_of_track: dict
    handler: object
    annotations: Annotations
    wire: Wire
    sequences: dict
    sequence: Sequence
    generations: i32
    links: Int64s
    # The event being read.
    time: i64
    clock_number: i32
    track_uuid: i64
    name: i32
    category: i32

    def __init__(self, input_bytes: int, handler: object, pid_of_track: dict):
        self.events = EventTable(input_bytes)
        self.annotations = Annotations(self.events)
        self.event_clocks, self.links = Int32s(), Int64s()
        self.clocks, self.pid_of_track = {(0, 0): Clock(0)}, pid_of_track
        self.handler, self.sequence, self.generations = handler, Sequence(0, 0), 0
        self.sequences, self.wire = {0: self.sequence}, None

    def clock_of(self, sequence_id: int, clock_id: int) -> Clock:
        key = (sequence_id if 64 <= clock_id < 128 else 0, clock_id)
        return self.clocks.setdefault(key, Clock(len(self.clocks)))

    def feed(self, data: bytes, is_last: bool) -> int:
        """Read the whole packets in `data`. Returns their length, or -1 - that at garbage."""
        wire: Wire = Wire(data)
        at: index = 0
        while at < len(data):
            try:
                stop: index = wire.field(at, len(data))
            except CutShort:
                return at if data[at] == 0x0A else -1 - at
            except Malformed:
                return -1 - at
            if wire.number != 1 or wire.wire_type != 2:
                return -1 - at
            if self.wire is not wire:  # compressed packets are read in between
                self.wire = self.annotations.wire = wire
            try:
                self._packet(wire.start, stop)
            except Malformed:
                self.events.drop_args()
                self.events.skip("malformed packets skipped")
            at = stop
        return at

    @cython.cfunc
    def _packet(self, at: index, stop: index) -> i32:
        wire: Wire = self.wire
        event: index = -1
        event_stop: index = 0
        interned: index = 0
        interned_stop: index = 0
        timestamp: i64 = 0
        clock_id: i64 = 0
        sequence_id: i64 = 0
        flags: i64 = 0
        timed: cython.bint = False
        lost: cython.bint = False
        rare: list = None
        while at < stop:
            at = wire.field(at, stop)
            number: i32 = wire.number
            if number == 8:
                timestamp, timed = wire.value, True
            elif number == 11:
                event, event_stop = wire.start, at
            elif number == 10:
                sequence_id = wire.value
            elif number == 13:
                flags |= wire.value
            elif number == 12:
                interned, interned_stop = wire.start, at
            elif number == 58:
                clock_id = wire.value
            elif number == 41:  # incremental_state_cleared
                flags |= wire.value != 0
            elif number == 42:  # previous_packet_dropped
                lost = wire.value != 0
            elif wire.wire_type == 2:
                rare = rare or []
                rare.append((number, wire.data[wire.start : at]))
        if sequence_id != self.sequence.id or flags & 1:
            self._switch_to(sequence_id, flags & 1)
        sequence: Sequence = self.sequence
        if lost and not flags & 1:
            sequence.valid = False
        if flags & 2 and not sequence.valid:
            return self.events.skip("packets skipped because earlier ones were lost")
        self.annotations.generation = sequence.generation
        self.annotations.read_interned(interned, interned_stop)
        if rare is not None:
            for number, payload in rare:
                self.handler(sequence, number, payload)
            self.wire = self.annotations.wire = wire
        if timed:
            self._set_time(sequence, clock_id or sequence.default_clock, timestamp)
        return self._track_event(event, event_stop, timed) if event >= 0 else 0

    @cython.cfunc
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
    def _set_time(self, sequence: Sequence, clock_id: i64, timestamp: i64) -> i32:
        if sequence.clock is None or sequence.clock_id != clock_id:
            sequence.clock, sequence.clock_id = self.clock_of(sequence.id, clock_id), clock_id
        clock: Clock = sequence.clock
        self.time = _plus(clock.now if clock.incremental else 0, timestamp, clock.unit_ns)
        self.clock_number = clock.number
        if clock.incremental:
            clock.now = self.time
        return 0

    @cython.cfunc
    def _track_event(self, at: index, stop: index, timed: cython.bint) -> i32:
        wire: Wire = self.wire
        events: EventTable = self.events
        kind: i64 = 0
        counter_bits: i64 = 0
        legacy: index = -1
        legacy_stop: index = 0
        extras: dict = None
        self.name = self.category = -1
        self.track_uuid = self.sequence.default_track
        self.links.size = 0
        while at < stop:
            at = wire.field(at, stop)
            number: i32 = wire.number
            if number == 4:
                self.annotations.add(wire.start, at)
            elif number == 9:
                kind = wire.value
            elif number == 11:
                self.track_uuid = wire.value
            elif number == 10:
                self.name = self.annotations.text_of(2, wire.value)
            elif number == 23:
                self.name = self.annotations.inline_text(at)
            elif number == 22:
                self._add_category(self.annotations.inline_text(at))
            elif number == 3 or number == 47 or number == 48 or number == 36 or number == 42:
                self._repeated(number, at)
            elif number == 30:
                counter_bits = events.bits_of(wire.value)
            elif number == 44:
                counter_bits = wire.value
            elif number == 6:
                legacy, legacy_stop = wire.start, at
            elif number == 12 or number == 31 or number == 45 or number == 46:  # extra counters
                extras = extras or {12: [], 31: [], 45: [], 46: []}
                extras[number] += self._numbers(at, number == 46)
            elif number == 1 or number == 16:  # timestamp_delta_us, timestamp_absolute_us
                self.time = _plus(self.sequence.legacy_time if number == 1 else 0, wire.value, 1000)
                if number == 1:
                    self.sequence.legacy_time = self.time
                self.clock_number, timed = self.clock_of(0, MONOTONIC).number, True
            else:
                events.skip("typed event fields not decoded into args")
        if not timed:
            events.skip("events with no timestamp skipped")
        elif kind == 4:
            events.drop_args()
            self._add_counter(self.track_uuid, counter_bits)
        elif legacy >= 0:
            self._legacy_event(legacy, legacy_stop, kind)
        else:
            self._typed_event(kind, self._own_track(self.sequence.pid, self.sequence.tid))
        events.drop_args()
        return self._add_extra_counters(extras) if timed and extras is not None else 0

    @cython.cfunc
    def _repeated(self, number: i32, stop: index) -> i32:
        """Categories and flow ids, packed or not."""
        if self.wire.wire_type != 2:
            return self._element(number, self.wire.value)
        for value in self._numbers(stop, number >= 47):
            self._element(number, value)
        return 0

    @cython.cfunc
    def _element(self, number: i32, value: i64) -> i32:
        if number == 3:
            return self._add_category(self.annotations.text_of(1, value))
        self.links.push(codes.LINK_STEP if number == 47 or number == 36 else codes.LINK_CLOSE)
        return self.links.push(value)

    @cython.cfunc
    def _numbers(self, stop: index, fixed: cython.bint) -> list:
        if self.wire.wire_type != 2:
            return [self.wire.value]
        values: list = []
        at: index = self.wire.start
        while at < stop:
            at = self.wire.fixed(at, stop, 8) if fixed else self.wire.varint(at, stop)
            values.append(self.wire.value)
        return values

    @cython.cfunc
    def _add_category(self, text: i32) -> i32:
        if self.category >= 0 and text >= 0:
            strings = self.events.strings
            if strings.length(self.category) > 1024:
                raise Malformed
            text = strings.intern(f"{strings.get(self.category)},{strings.get(text)}")
        self.category = text if text >= 0 else self.category
        return 0

    @cython.cfunc
    def _own_track(self, pid: i64, tid: i64) -> i32:
        if self.track_uuid == 0 and (pid or tid):
            return self.events.tracks.index(codes.THREAD, pid, tid)
        return self.events.tracks.index(codes.UUID, self.track_uuid, 0)

    @cython.cfunc
    def _typed_event(self, kind: i64, track: i32) -> i32:
        if kind < 1 or kind > 3:
            return self.events.skip("events of an unknown type skipped")
        phase: i32 = codes.BEGIN if kind == 1 else codes.END if kind == 2 else codes.COMPLETE
        return self._add_slice(phase, 0, track)

    @cython.cfunc
    def _add(self, phase: i32, detail: i64, track: i32, name: i32) -> i32:
        if self.clock_number:
            while self.event_clocks.size < self.events.phase.size:
                self.event_clocks.push(0)
            self.event_clocks.push(self.clock_number)
        return self.events.add(phase, self.time, detail, track, name, self.category)

    @cython.cfunc
    def _add_slice(self, phase: i32, detail: i64, track: i32) -> i32:
        event: i32 = self._add(phase, detail, track, self.name)
        at: index
        for at in range(0, self.links.size, 2):
            flow: i32 = self.events.flows.index(self.links.items[at + 1], -2, -2)
            self._add(self.links.items[at], flow, track, event)
        return 0

    @cython.cfunc
    def _add_counter(self, uuid: i64, bits: i64) -> i32:
        # Incremental counters restart with their sequence's state, so `name` says which it is.
        track: i32 = self.events.tracks.index(codes.UUID, uuid, 0)
        return self._add(codes.COUNTER, bits, track, self.sequence.generation)

    @cython.cfunc
    def _add_extra_counters(self, extras: dict) -> i32:
        integer_tracks, double_tracks = self.sequence.counter_tracks
        for uuid, value in zip(extras[31] or integer_tracks, extras[12], strict=False):
            self._add_counter(uuid, self.events.bits_of(value))
        for uuid, bits in zip(extras[45] or double_tracks, extras[46], strict=False):
            self._add_counter(uuid, bits)
        return 0

    @cython.cfunc
    def _legacy_event(self, at: index, stop: index, kind: i64) -> i32:
        """A Chrome JSON event, carried in a TrackEvent."""
        events: EventTable = self.events
        fields: dict = {}
        while at < stop:
            at = self.wire.field(at, stop)
            is_scope: cython.bint = self.wire.number == 7
            fields[self.wire.number] = (
                self.annotations.inline_text(at) if is_scope else self.wire.value
            )
        if 1 in fields:
            self.name = self.annotations.text_of(2, fields[1])
        if 8 in fields and fields.get(13) in (1, 2, 3):  # bind_id and flow_direction
            self.links.push((codes.LINK_END, codes.LINK_START, codes.LINK_STEP)[fields[13] - 1])
            self.links.push(fields[8])
        pid: i64 = fields.get(18, self.pid_of_track.get(self.track_uuid, self.sequence.pid))
        track: i32 = self._own_track(pid, fields.get(19, -1 if 18 in fields else self.sequence.tid))
        if 2 not in fields:
            return self._typed_event(kind, track)
        phase: str = chr(fields[2] & 0x7F)
        identifier = fields.get(6, fields.get(11, fields.get(10)))
        if phase in "BE":
            return self._add_slice(codes.BEGIN if phase == "B" else codes.END, 0, track)
        if phase == "X" and 0 <= fields.get(3, 0) < 2**52:
            return self._add_slice(codes.COMPLETE, fields.get(3, 0) * 1000, track)
        if phase in "iIR":
            if fields.get(14) == 1:
                track = events.tracks.index(codes.GLOBAL, 0, 0)
            elif fields.get(14) == 2:
                track = events.tracks.index(codes.PROCESS, pid, 0)
            return self._add_slice(codes.COMPLETE, 0, track)
        if phase == "M":
            return self._add(codes.METADATA, 0, track, self.name)
        if phase not in "stfbenSTpF" or identifier is None:
            return events.skip(f"legacy events of phase {phase!r} not read")
        if phase in "stf":
            events.drop_args()
            ending: i32 = codes.FLOW_END if fields.get(12) else codes.FLOW_NEXT
            flow_phase = {"s": codes.FLOW_START, "t": codes.FLOW_STEP, "f": ending}[phase]
            flow: i32 = events.flows.index(identifier, self.category, self.name)
            return self._add(flow_phase, flow, track, self.name)
        scope: i64 = (cython.cast(i64, self.category) + 1) << 32 | fields.get(7, -1) + 1
        stack: i32 = events.stacks.index(identifier, scope, pid if 10 in fields else -1)
        track = events.async_track(stack, pid, self.name)
        if phase in "nTp":
            return self._add_slice(codes.COMPLETE, 0, track)
        return self._add_slice(codes.BEGIN if phase in "bS" else codes.END, stack + 1, track)
