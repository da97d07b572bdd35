"""Perfetto's interned strings and debug annotations. C types are in annotations.pxd."""

import cython
import numpy as np

from gpnpu_perf.trace.formats.loops.events import TooDeep
from gpnpu_perf.trace.formats.loops.json_text import MAX_NESTING, strict_json

if cython.compiled:
    from cython.cimports.gpnpu_perf.protos import perfetto_fields as fields
    from cython.cimports.gpnpu_perf.trace.formats.loops import events as codes
    from cython.cimports.gpnpu_perf.trace.formats.loops.json_text import put_scalar
else:
    from gpnpu_perf.protos import perfetto_fields as fields
    from gpnpu_perf.trace.formats.loops import events as codes
    from gpnpu_perf.trace.formats.loops.json_text import put_scalar
    from gpnpu_perf.trace.timeline.loops.buffers import Bytes, Int32s, KeyTable
    from gpnpu_perf.trace.timeline.loops.strings import StringPool

_RECENT = cython.declare(cython.int, 4096)
_MOST_JSON_BYTES = cython.declare(cython.int, 4 << 20)  # that are remembered as they were written


class Annotations:
    """`read` leaves an annotation in `key`, `kind` and `value`. Nested ones become JSON."""

    def __init__(self, events):
        self.events, self.wire, self.generation = events, None, 0
        self.interned, self.interned_text, self.scratch = KeyTable(), Int32s(), Bytes()
        self.key = self.kind = self.value = 0
        self.recent = memoryview(np.full(3 * _RECENT, -1, np.int64))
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
        return has_others

    def text_of(self, table, iid):
        """`table` is a field of InternedData. Returns a string id, or -1."""
        # Hashing each id costs a fifth of the scan, so recent ones are kept by their low bits.
        scope: cython.longlong = cython.cast(cython.longlong, self.generation) << 5 | table
        at: cython.Py_ssize_t = 3 * (((iid & 0xFFFF) << 2 ^ scope) & (_RECENT - 1))
        if self.recent[at] != scope or self.recent[at + 1] != iid:
            index: cython.int = self.interned.find(self.generation, table, iid)
            if index < 0:
                self.events.skip("names lost because their interned text is missing")
                return -1
            self.recent[at], self.recent[at + 1], self.recent[at + 2] = scope, iid, index
        return self.interned_text.items[self.recent[at + 2]]

    def inline_text(self, stop):
        return self.events.strings.intern_raw(self.wire.raw, self.wire.start, stop)

    def add(self, at, stop):
        if not self.read_usual(at, stop):
            self.read(at, stop, 0)
        if self.key < 0 or self.kind == 0:
            return self.events.skip("args with no name or no readable value skipped")
        return self.events.add_arg(self.key, self.kind, self.value)

    def read_usual(self, at, stop):
        """`read`, if it is just an interned name and then an integer or an interned text."""
        raw: cython.p_const_uchar = self.wire.raw
        if stop - at < 4 or raw[at] != fields.DebugAnnotation_name_iid << 3 or raw[at + 1] >= 0x80:
            return False
        # The text's tag takes two bytes.
        tag: cython.int = (
            raw[at + 2] if raw[at + 2] < 0x80 else raw[at + 2] - 0x80 | raw[at + 3] << 7
        )
        is_text: cython.bint = tag == fields.DebugAnnotation_string_value_iid << 3
        first: cython.Py_ssize_t = at + 3 + (raw[at + 2] >> 7)
        if not (is_text or tag == fields.DebugAnnotation_int_value << 3):
            return False
        if not 0 < stop - first < 9 or raw[stop - 1] >= 0x80:
            return False
        value: cython.longlong = raw[stop - 1]
        while stop - 1 > first:
            stop -= 1
            if raw[stop - 1] < 0x80:  # the number ends there, and another field follows
                return False
            value = value << 7 | raw[stop - 1] - 0x80
        self.key = self.text_of(fields.InternedData_debug_annotation_names, raw[at + 1])
        self.kind, self.value = codes.INT, value
        if is_text:
            self.value = self.text_of(fields.InternedData_debug_annotation_string_values, value)
            self.kind = codes.TEXT if self.value >= 0 else 0
        return True

    def read(self, at, stop, depth):
        first: cython.Py_ssize_t = at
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
                self.read_json(at)
            elif number == fields.DebugAnnotation_nested_value:
                self.read_nested_value(self.wire.start, at, depth + 1)
            elif (
                number == fields.DebugAnnotation_dict_entries
                or number == fields.DebugAnnotation_array_values
            ):
                container = number
        if container:
            self.read_entries(first, stop, container, depth + 1)
        self.key = key
        return 0

    def read_json(self, stop):
        """Values such as shapes repeat, so each distinct one is parsed once."""
        if self.written_json.text.size > _MOST_JSON_BYTES:
            self.forget_json()
        known: cython.int = self.written_json.intern_raw(self.wire.raw, self.wire.start, stop)
        if known == self.parsed_json.size:
            self.parse_json(stop)
        self.kind = self.parsed_json.items[known] & 7
        self.value = self.parsed_json.items[known] >> 3
        return 0

    def parse_json(self, stop):
        text: bytes = strict_json(self.wire.data[self.wire.start : stop])
        if text is not None:
            self.set_json(text)
        else:
            self.kind, self.value = codes.TEXT, self.inline_text(stop)
        return self.parsed_json.push(self.value << 3 | self.kind)

    def forget_json(self):
        self.written_json, self.parsed_json = StringPool(), Int32s()
        return 0

    def read_entries(self, at, stop, number, depth):
        if depth > MAX_NESTING:
            raise TooDeep
        entries: list = []
        is_dict: cython.bint = number == fields.DebugAnnotation_dict_entries
        while at < stop:
            at = self.wire.field(at, stop)
            if self.wire.number == number:
                self.read(self.wire.start, at, depth)
                entry: bytes = self.as_json()
                if is_dict:
                    self.kind, self.value = codes.TEXT, self.key
                    entry = self.as_json() + b":" + entry
                entries.append(entry)
        return self.set_json((b"{%b}" if is_dict else b"[%b]") % b",".join(entries))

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

    def as_json(self):
        if self.kind == 0:
            return b"null"
        self.events.real_bits[0] = self.value
        put_scalar(self.scratch, self.events.strings, self.kind, self.value, self.events.real[0])
        return self.scratch.take()

    def set_json(self, text):
        self.events.slow_steps += 1
        self.kind, self.value = codes.JSON, self.events.strings.intern_range(text, 0, len(text))
        return 0
