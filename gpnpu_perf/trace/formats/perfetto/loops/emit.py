"""Slices and counter samples to Perfetto packets, with every text interned."""

import cython
import numpy as np

if cython.compiled:
    from cython.cimports.gpnpu_perf.protos import perfetto_fields as fields
    from cython.cimports.gpnpu_perf.trace.formats.loops import events as codes
    from cython.cimports.gpnpu_perf.trace.timeline.loops.arg_rows import ArgCursor
    from cython.cimports.gpnpu_perf.trace.timeline.loops.buffers import Bytes
    from cython.cimports.gpnpu_perf.trace.timeline.loops.strings import StringPool
else:
    from gpnpu_perf.protos import perfetto_fields as fields
    from gpnpu_perf.trace.formats.loops import events as codes
    from gpnpu_perf.trace.timeline.loops.arg_rows import ArgCursor
    from gpnpu_perf.trace.timeline.loops.buffers import Bytes
    from gpnpu_perf.trace.timeline.loops.strings import StringPool

i32 = cython.typedef(cython.int)
i64 = cython.typedef(cython.longlong)
index = cython.typedef(cython.Py_ssize_t)

SEQUENCE_ID = 1
_SEQUENCE_ID = cython.declare(i32, SEQUENCE_ID)

# The tables of interned text. `_TABLE_FIELDS` has the field of InternedData for each.
_CATEGORIES = cython.declare(i32, 0)
_NAMES = cython.declare(i32, 1)
_KEYS = cython.declare(i32, 2)
_VALUES = cython.declare(i32, 3)
_TABLE_FIELDS = (
    fields.InternedData_event_categories,
    fields.InternedData_event_names,
    fields.InternedData_debug_annotation_names,
    fields.InternedData_debug_annotation_string_values,
)


# Writing the wire format. These are here, and not in `wire`, so that the C compiler inlines them.
# Each takes a place in `out` and returns the next. Its caller has reserved the room.
_ROOM = cython.declare(i32, 64)  # enough for any five fields of numbers


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _varint(out: cython.p_uchar, at: index, value: i64) -> index:
    bits: cython.ulonglong = cython.cast(cython.ulonglong, value)
    if not cython.compiled:
        bits %= 1 << 64
    while bits >= 0x80:
        out[at] = bits & 0x7F | 0x80
        bits >>= 7
        at += 1
    out[at] = bits
    return at + 1


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _number(out: cython.p_uchar, at: index, field: i32, value: i64) -> index:
    return _varint(out, _varint(out, at, field << 3), value)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _length(out: cython.p_uchar, at: index, field: i32, length: index) -> index:
    return _varint(out, _varint(out, at, field << 3 | 2), length)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _fixed64(out: cython.p_uchar, at: index, field: i32, value: i64) -> index:
    at = _varint(out, at, field << 3 | 1)
    byte: i32
    for byte in range(8):
        out[at + byte] = value >> (8 * byte) & 0xFF
    return at + 8


@cython.cfunc
@cython.inline
@cython.exceptval(-1)
def _room(buffer: Bytes) -> index:
    """Make _ROOM bytes of room, and return where they start."""
    if buffer.size + _ROOM > len(buffer.items):
        buffer.reserve(_ROOM)
    return buffer.size


@cython.cfunc
@cython.exceptval(-1)
def _wrap(out: Bytes, field: i32, message: Bytes) -> i32:
    """Append `message` as a field, and empty it."""
    at: index = _room(out)
    out.size = _length(out.raw, at, field, message.size)
    out.extend(message.raw, 0, message.size)
    message.size = 0
    return 0


@cython.final
@cython.cclass
class PacketEmitter:
    """A *mark* is 2 × slice for the slice's beginning, and one more than that for its end."""

    strings: StringPool
    args: ArgCursor
    time: cython.const[i64][::1]  # per mark, in ns
    instant: cython.const[cython.uchar][::1]  # per slice, like the next three
    uuid: cython.const[i32][::1]
    name: cython.const[i32][::1]
    category: cython.const[i32][::1]
    link_offsets: cython.const[i32][::1]  # per mark, into links
    links: cython.const[i64][::1]  # a flow id at its source, and minus the id at its sink
    iids: i32[:, ::1]  # per table of interned text, and per string
    iid_counts: i32[::1]
    null: i32  # the string id of that word, or -1
    out: Bytes
    event: Bytes
    interned: Bytes
    nested: Bytes

    def __init__(self, strings, args, time, instant, uuid, name, category, link_offsets, links):
        self.strings, self.args, self.null = strings, args, strings.find("null")
        self.time, self.instant = memoryview(time), memoryview(instant)
        self.uuid, self.name, self.category = map(memoryview, (uuid, name, category))
        self.link_offsets, self.links = memoryview(link_offsets), memoryview(links)
        self.iids = memoryview(np.zeros((4, len(strings) + 1), np.int32))
        self.iid_counts = memoryview(np.zeros(4, np.int32))
        self.out, self.event = Bytes(), Bytes()
        self.interned, self.nested = Bytes(), Bytes()

    def slices(self, marks: cython.const[i64][::1]) -> bytes:
        event: Bytes = self.event
        position: index
        link: index
        for position in range(len(marks)):
            mark: i64 = marks[position]
            kind: i32 = fields.TYPE_INSTANT if self.instant[mark >> 1] else fields.TYPE_SLICE_BEGIN
            self._begin(fields.TYPE_SLICE_END if mark & 1 else kind, self.uuid[mark >> 1])
            if not mark & 1:
                self._describe(mark >> 1)
            for link in range(self.link_offsets[mark], self.link_offsets[mark + 1]):
                flow: i64 = self.links[link]
                field: i32 = fields.TrackEvent_flow_ids
                if flow < 0:
                    field, flow = fields.TrackEvent_terminating_flow_ids, -flow
                at: index = _room(event)
                event.size = _fixed64(event.raw, at, field, flow)
            self._finish_packet(self.time[mark])
        return self.out.take()

    def counters(
        self,
        time: cython.const[i64][::1],
        uuid: cython.const[i32][::1],
        value_bits: cython.const[i64][::1],
    ) -> bytes:
        sample: index
        for sample in range(len(time)):
            self._begin(fields.TYPE_COUNTER, uuid[sample])
            at: index = _room(self.event)
            field: i32 = fields.TrackEvent_double_counter_value
            self.event.size = _fixed64(self.event.raw, at, field, value_bits[sample])
            self._finish_packet(time[sample])
        return self.out.take()

    @cython.cfunc
    @cython.exceptval(-1)
    def _begin(self, kind: i32, uuid: i32) -> i32:
        at: index = _room(self.event)
        at = _number(self.event.raw, at, fields.TrackEvent_type, kind)
        self.event.size = _number(self.event.raw, at, fields.TrackEvent_track_uuid, uuid)
        return 0

    @cython.cfunc
    @cython.exceptval(-1)
    def _describe(self, which: i64) -> i32:
        at: index = _room(self.event)
        if self.name[which] >= 0:
            iid: i32 = self._iid(_NAMES, self.name[which])
            at = _number(self.event.raw, at, fields.TrackEvent_name_iid, iid)
        if self.category[which] >= 0:
            iid = self._iid(_CATEGORIES, self.category[which])
            at = _number(self.event.raw, at, fields.TrackEvent_category_iids, iid)
        self.event.size = at
        place: index
        for place in range(self.args.gather(which)):
            self._annotate(self.args.tags[place], self.args.values[place])
        return 0

    @cython.cfunc
    @cython.exceptval(-1)
    def _annotate(self, tag: i32, value: i64) -> i32:
        kind: i32 = tag & 7
        if kind == codes.JSON:
            return self._annotate_nested(tag >> 3, value)
        start: index = _room(self.event)
        out: cython.p_uchar = self.event.raw
        # It is under 128 bytes, so its length takes one byte, which is filled in last.
        start = _length(out, start, fields.TrackEvent_debug_annotations, 0)
        at: index = _number(out, start, fields.DebugAnnotation_name_iid, self._iid(_KEYS, tag >> 3))
        if kind == codes.INT:
            at = _number(out, at, fields.DebugAnnotation_int_value, value)
        elif kind == codes.TEXT:
            iid: i32 = self._iid(_VALUES, value)
            at = _number(out, at, fields.DebugAnnotation_string_value_iid, iid)
        elif kind == codes.REAL:
            at = _fixed64(out, at, fields.DebugAnnotation_double_value, value)
        elif kind == codes.BOOL:
            at = _number(out, at, fields.DebugAnnotation_bool_value, value)
        elif kind == codes.UINT:
            at = _number(out, at, fields.DebugAnnotation_uint_value, value)
        else:
            at = _number(out, at, fields.DebugAnnotation_pointer_value, value)
        out[start - 1] = at - start
        self.event.size = at
        return 0

    @cython.cfunc
    @cython.exceptval(-1)
    def _annotate_nested(self, key: i32, text: i32) -> i32:
        if text == self.null:
            return 0  # a bare null crashes trace_processor, and in SQL it equals no arg
        iid: i32 = self._iid(_KEYS, key)
        self._text_entry(
            fields.DebugAnnotation_name_iid, iid, fields.DebugAnnotation_legacy_json_value, text
        )
        return _wrap(self.event, fields.TrackEvent_debug_annotations, self.nested)

    @cython.cfunc
    @cython.exceptval(-1)
    def _text_entry(self, iid_field: i32, iid: i32, text_field: i32, text: i32) -> i32:
        """Fill `nested` with a message of an id and a text."""
        at: index = _room(self.nested)
        at = _number(self.nested.raw, at, iid_field, iid)
        self.nested.size = _length(self.nested.raw, at, text_field, self.strings.length(text))
        return self.strings.copy_to(text, self.nested)

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1)
    def _iid(self, table: i32, text: i32) -> i32:
        """The text's id in a table. On its first use, the packet also defines it."""
        iid: i32 = self.iids[table, text]
        return iid or self._define(table, text)

    @cython.cfunc
    @cython.exceptval(-1)
    def _define(self, table: i32, text: i32) -> i32:
        self.iid_counts[table] += 1
        iid: i32 = self.iid_counts[table]
        self.iids[table, text] = iid
        self._text_entry(fields.InternedString_iid, iid, fields.InternedString_str, text)
        _wrap(self.interned, _TABLE_FIELDS[table], self.nested)
        return iid

    @cython.cfunc
    @cython.exceptval(-1)
    def _finish_packet(self, time: i64) -> i32:
        packet: Bytes = self.nested
        at: index = _room(packet)
        at = _number(packet.raw, at, fields.TracePacket_timestamp, time)
        at = _number(packet.raw, at, fields.TracePacket_trusted_packet_sequence_id, _SEQUENCE_ID)
        flags: i32 = fields.SEQ_NEEDS_INCREMENTAL_STATE
        packet.size = _number(packet.raw, at, fields.TracePacket_sequence_flags, flags)
        if self.interned.size:
            _wrap(packet, fields.TracePacket_interned_data, self.interned)
        _wrap(packet, fields.TracePacket_track_event, self.event)
        return _wrap(self.out, fields.Trace_packet, packet)
