"""Perfetto's interned strings and debug annotations. C types are in annotations.pxd."""

import cython
import numpy as np

from gpnpu_perf.trace.formats.loops.events import TooDeep
from gpnpu_perf.trace.formats.loops.json_text import MAX_NESTING

if cython.compiled:
    from cython.cimports.gpnpu_perf.protos import perfetto_fields as fields
    from cython.cimports.gpnpu_perf.trace.formats.loops import events as codes
    from cython.cimports.gpnpu_perf.trace.formats.loops.json_text import put_scalar
else:
    from gpnpu_perf.protos import perfetto_fields as fields
    from gpnpu_perf.trace.formats.loops import events as codes
    from gpnpu_perf.trace.formats.loops.json_text import JsonCursor, put_scalar
    from gpnpu_perf.trace.timeline.loops.buffers import Bytes, Int32s, KeyTable
    from gpnpu_perf.trace.timeline.loops.strings import StringPool

_MOST_JSON_BYTES = cython.declare(cython.int, 4 << 20)  # that are remembered as they were written
_UNREADABLE = cython.declare(str, "args with no name or no readable value skipped")
# Tags, which are a field's number << 3 | its wire type.
_ANNOTATION = cython.declare(cython.int, fields.TrackEvent_debug_annotations << 3 | 2)
_NAME = cython.declare(cython.int, fields.DebugAnnotation_name_iid << 3)
_INTEGER = cython.declare(cython.int, fields.DebugAnnotation_int_value << 3)
_TEXT = cython.declare(cython.int, fields.DebugAnnotation_string_value_iid << 3)  # takes two bytes
_JSON = cython.declare(cython.int, fields.DebugAnnotation_legacy_json_value << 3 | 2)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _place_among_recent(table: cython.int, iid: cython.longlong) -> cython.Py_ssize_t:
    """Each of the four tables has places of its own."""
    part: cython.int = table if table <= fields.InternedData_debug_annotation_names else 0
    return 3 * (part << 12 | iid & 0xFFF)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _only_varint(
    raw: cython.p_const_uchar, at: cython.Py_ssize_t, stop: cython.Py_ssize_t
) -> cython.longlong:
    """The number that fills these bytes, if it is one of up to 63 bits. Otherwise -1."""
    if not 0 < stop - at <= 9 or raw[stop - 1] >= 0x80:
        return -1
    value: cython.longlong = raw[stop - 1]
    while stop - 1 > at:
        stop -= 1
        if raw[stop - 1] < 0x80:  # the number ends there, and another field follows
            return -1
        value = value << 7 | raw[stop - 1] - 0x80
    return value


class Annotations:
    """`read` leaves an annotation in `key`, `kind` and `value`. Nested ones become JSON."""

    def __init__(self, events):
        self.events, self.wire, self.generation = events, None, 0
        self.interned, self.interned_text, self.scratch = KeyTable(), Int32s(), Bytes()
        self.entries = Bytes()  # the JSON of the dict or array that is being read
        self.key = self.kind = self.value = 0
        self.recent = memoryview(np.full(3 * 4 << 12, -1, np.int64))
        self.json = JsonCursor(b"")
        self.forget_json()

    def read_interned(self, at, stop):
        """Returns whether there are other tables too."""
        has_others: cython.bint = False
        while at < stop:
            at = self.wire.field(at, stop)
            table: cython.int = self.wire.number
            if table not in (
                fields.InternedData_event_categories,
                fields.InternedData_event_names,
                fields.InternedData_debug_annotation_names,
                fields.InternedData_debug_annotation_string_values,
            ):
                has_others = True
                continue
            iid: cython.longlong = 0
            text: cython.int = -1
            inner: cython.Py_ssize_t = self.wire.start
            while inner < at:
                inner = self.wire.field(inner, at)
                if self.wire.number == fields.InternedString_iid:
                    iid = self.wire.value
                elif self.wire.number == fields.InternedString_str:
                    text = self.inline_text(inner)
            index: cython.int = self.interned.index(self.generation, table, iid)
            if index == self.interned_text.size:
                self.interned_text.push(text)
            self.interned_text.items[index] = text
            self.look_up(table, iid)  # its earlier text may be among the recent ones
        return has_others

    def text_of(self, table, iid):
        """`table` is a field of InternedData. Returns a string id, or -1."""
        # Hashing each id costs a fifth of the scan, so recent ones are kept by their low bits.
        at: cython.Py_ssize_t = _place_among_recent(table, iid)
        if self.recent[at] == iid and self.recent[at + 1] == self.generation:
            return self.recent[at + 2]
        return self.look_up(table, iid)

    def look_up(self, table, iid):
        index: cython.int = self.interned.find(self.generation, table, iid)
        if index < 0:
            self.events.skip("names lost because their interned text is missing")
            return -1
        at: cython.Py_ssize_t = _place_among_recent(table, iid)
        self.recent[at], self.recent[at + 1] = iid, self.generation
        self.recent[at + 2] = self.interned_text.items[index]
        return self.recent[at + 2]

    def inline_text(self, stop):
        return self.events.strings.intern_raw(self.wire.raw, self.wire.start, stop)

    def add(self, at, stop):
        container: cython.int = self.read(at, stop, 0)
        if container:
            self.read_entries(at, stop, container)
        if self.key < 0 or self.kind == 0:
            return self.events.skip(_UNREADABLE)
        return self.events.add_arg(self.key, self.kind, self.value)

    def add_usual(self, at, stop):
        """`add` for a track event's next fields, while each is a short annotation with an interned
        name and then one value. Returns where they end. Most bytes of a trace are read here.
        """
        raw: cython.p_const_uchar = self.wire.raw
        row: cython.Py_ssize_t = self.events.arg_tags.size
        room: cython.Py_ssize_t = len(self.events.arg_tags.items)
        while stop - at >= 6 and raw[at] == _ANNOTATION and raw[at + 2] == _NAME and row < room:
            end: cython.Py_ssize_t = at + 2 + raw[at + 1]
            if (raw[at + 1] | raw[at + 3]) >= 0x80 or not at + 6 <= end <= stop:
                break
            tag: cython.int = raw[at + 4]
            first: cython.Py_ssize_t = at + 5
            kind: cython.int = codes.INT
            value: cython.longlong = 0
            if tag == _TEXT & 0x7F | 0x80 and raw[first] == _TEXT >> 7:
                kind, first = codes.TEXT, first + 1
            if tag == _INTEGER or kind == codes.TEXT:
                value = _only_varint(raw, first, end)
                if value < 0:
                    break
            elif tag == _JSON and raw[first] == end - first - 1:
                kind = codes.JSON
            else:
                break
            key: cython.int = self.text_of(fields.InternedData_debug_annotation_names, raw[at + 3])
            if kind == codes.TEXT:
                value = self.text_of(fields.InternedData_debug_annotation_string_values, value)
            elif kind == codes.JSON:
                self.read_json(first + 1, end)
                kind, value = self.kind, self.value
            if key < 0 or value < 0:
                self.events.skip(_UNREADABLE)
            else:
                self.events.arg_tags.items[row] = key << 3 | kind
                self.events.arg_values.items[row] = value
                row += 1
            at = end
        self.events.arg_tags.size = self.events.arg_values.size = row
        return at

    def read(self, at, stop, depth):
        """Returns the field of its entries, which are left unread, if it is a dict or an array."""
        key: cython.int = -1
        container: cython.int = 0
        self.kind = 0
        while at < stop:
            at = self.wire.field(at, stop)
            number: cython.int = self.wire.number
            value: cython.longlong = self.wire.value
            if number == fields.DebugAnnotation_name_iid:
                key = self.text_of(fields.InternedData_debug_annotation_names, value)
            elif number == fields.DebugAnnotation_int_value:
                self.kind, self.value = codes.INT, value
            elif number == fields.DebugAnnotation_string_value_iid:
                self.value = self.text_of(fields.InternedData_debug_annotation_string_values, value)
                self.kind = codes.TEXT if self.value >= 0 else 0
            elif number == fields.DebugAnnotation_name:
                key = self.inline_text(at)
            elif number == fields.DebugAnnotation_string_value:
                self.kind, self.value = codes.TEXT, self.inline_text(at)
            elif number == fields.DebugAnnotation_double_value:
                self.kind, self.value = codes.REAL, value
            elif number == fields.DebugAnnotation_uint_value:
                self.kind, self.value = codes.UINT, value
            elif number == fields.DebugAnnotation_bool_value:
                self.kind, self.value = codes.BOOL, value != 0
            elif number == fields.DebugAnnotation_pointer_value:
                self.kind, self.value = codes.POINTER, value
            elif number == fields.DebugAnnotation_legacy_json_value:
                self.read_json(self.wire.start, at)
            elif number == fields.DebugAnnotation_nested_value:
                self.read_nested_value(self.wire.start, at, depth + 1)
            elif (
                number == fields.DebugAnnotation_dict_entries
                or number == fields.DebugAnnotation_array_values
            ):
                container = number
        self.key = key
        return container

    def read_json(self, at, stop):
        """Values such as shapes repeat, so each distinct one is parsed once."""
        if self.written_json.text.size > _MOST_JSON_BYTES:
            self.forget_json()
        known: cython.int = self.written_json.intern_raw(self.wire.raw, at, stop)
        if known == self.parsed_json.size:
            self.parse_json(at, stop)
        self.kind = self.parsed_json.items[known] & 7
        self.value = self.parsed_json.items[known] >> 3
        return 0

    def parse_json(self, at, stop):
        if self.json.copy_whole(self.wire.data[at:stop], self.scratch):
            self.set_json(self.scratch.take())
        else:
            self.scratch.size = 0
            self.kind, self.value = (
                codes.TEXT,
                self.events.strings.intern_raw(self.wire.raw, at, stop),
            )
        return self.parsed_json.push(self.value << 3 | self.kind)

    def forget_json(self):
        self.written_json, self.parsed_json = StringPool(), Int32s()
        return 0

    def read_entries(self, at, stop, number):
        key: cython.int = self.key
        self.entries.size = 0
        self.put_entries(at, stop, number, 1)
        self.key, self.kind = key, codes.JSON
        self.value = self.events.strings.intern_raw(self.entries.raw, 0, self.entries.size)
        return 0

    def put_entries(self, at, stop, number, depth):
        if depth > MAX_NESTING:
            raise TooDeep
        is_dict: cython.bint = number == fields.DebugAnnotation_dict_entries
        self.entries.push(ord("{") if is_dict else ord("["))
        empty: cython.Py_ssize_t = self.entries.size
        while at < stop:
            at = self.wire.field(at, stop)
            if self.wire.number != number:
                continue
            first: cython.Py_ssize_t = self.wire.start
            container: cython.int = self.read(first, at, depth)
            if self.entries.size > empty:
                self.entries.push(ord(","))
            if is_dict:
                put_scalar(self.entries, self.events.strings, codes.TEXT, self.key, 0)
                self.entries.push(ord(":"))
            if container:
                self.put_entries(first, at, container, depth + 1)
            else:
                self.put_value(self.entries)
        return self.entries.push(ord("}") if is_dict else ord("]"))

    def read_nested_value(self, at, stop, depth):
        """The older form, with keys and values in separate lists."""
        if depth > MAX_NESTING:
            raise TooDeep
        keys: list = []
        values: list = []
        nested_type: cython.longlong = 0
        self.kind = 0
        while at < stop:
            at = self.wire.field(at, stop)
            number: cython.int = self.wire.number
            if number == fields.NestedValue_nested_type:
                nested_type = self.wire.value
            elif (
                number == fields.NestedValue_dict_keys or number == fields.NestedValue_string_value
            ):
                self.kind, self.value = codes.TEXT, self.inline_text(at)
                if number == fields.NestedValue_dict_keys:
                    keys.append(self.as_json())
            elif (
                number == fields.NestedValue_dict_values
                or number == fields.NestedValue_array_values
            ):
                self.read_nested_value(self.wire.start, at, depth + 1)
                values.append(self.as_json())
            elif number == fields.NestedValue_int_value:
                self.kind, self.value = codes.INT, self.wire.value
            elif number == fields.NestedValue_double_value:
                self.kind, self.value = codes.REAL, self.wire.value
            elif number == fields.NestedValue_bool_value:
                self.kind, self.value = codes.BOOL, self.wire.value
        if nested_type == fields.DICT:
            members = [key + b":" + value for key, value in zip(keys, values, strict=False)]
            return self.set_json(b"{%b}" % b",".join(members))
        return self.set_json(b"[%b]" % b",".join(values)) if nested_type == fields.ARRAY else 0

    def put_value(self, out):
        if self.kind == 0:
            return out.put(b"null")
        self.events.real_bits[0] = self.value
        return put_scalar(out, self.events.strings, self.kind, self.value, self.events.real[0])

    def as_json(self):
        self.put_value(self.scratch)
        return self.scratch.take()

    def set_json(self, text):
        self.kind, self.value = codes.JSON, self.events.strings.intern_range(text, 0, len(text))
        return 0
