"""Chrome JSON to raw events, a piece of the file at a time.

Sound events are read without the GIL. A method marked `with_gil` takes it back.
"""

import re
from decimal import Decimal

import cython

from gpnpu_perf.trace.formats.loops.events import Malformed
from gpnpu_perf.trace.formats.loops.json_text import Incomplete

if cython.compiled:
    from cython.cimports.gpnpu_perf.trace.formats.chrome.loops.joints import Joints
    from cython.cimports.gpnpu_perf.trace.formats.loops import events as codes
    from cython.cimports.gpnpu_perf.trace.formats.loops.events import EventTable
    from cython.cimports.gpnpu_perf.trace.formats.loops.json_text import JsonCursor
    from cython.cimports.gpnpu_perf.trace.timeline.loops.buffers import Bytes, Int32s, KeyTable
    from cython.cimports.gpnpu_perf.trace.timeline.loops.strings import StringPool
else:
    from gpnpu_perf.trace.formats.chrome.loops.joints import Joints
    from gpnpu_perf.trace.formats.loops import events as codes
    from gpnpu_perf.trace.formats.loops.events import EventTable
    from gpnpu_perf.trace.formats.loops.json_text import JsonCursor
    from gpnpu_perf.trace.timeline.loops.buffers import Bytes, Int32s, KeyTable
    from gpnpu_perf.trace.timeline.loops.strings import StringPool

i32 = cython.typedef(cython.int)
i64 = cython.typedef(cython.longlong)

TEXT_ID = -(2**62)  # a pid or tid that is text is this plus its string id
ABSENT = cython.declare(i64, -(2**63) + 1)
_TEXT_ID = cython.declare(i64, TEXT_ID)
_MAX_US = cython.declare(i64, 4 * 10**15)  # so that a sum of two times in ns fits 64 bits
_LONGEST_SPELLING = cython.declare(i32, 1024)
_MOST_SPELLING_BYTES = 1 << 20

START, MEMBERS, EVENTS, SEEKING, DONE = range(5)
_EVENT_START = re.compile(rb'[,\n\[]\s{0,200}(\{\s{0,200}"(?:ph|name|cat|pid|tid|ts|dur|args|id)")')

# The keys of an event, as `JsonCursor.word` has them.
_PH = cython.declare(i64, int.from_bytes(b"ph"))
_TS = cython.declare(i64, int.from_bytes(b"ts"))
_DUR = cython.declare(i64, int.from_bytes(b"dur"))
_NAME = cython.declare(i64, int.from_bytes(b"name"))
_PID = cython.declare(i64, int.from_bytes(b"pid"))
_TID = cython.declare(i64, int.from_bytes(b"tid"))
_CAT = cython.declare(i64, int.from_bytes(b"cat"))
_ARGS = cython.declare(i64, int.from_bytes(b"args"))
_ID = cython.declare(i64, int.from_bytes(b"id"))
_BP = cython.declare(i64, int.from_bytes(b"bp"))
_S = cython.declare(i64, int.from_bytes(b"s"))
_ID2 = cython.declare(i64, int.from_bytes(b"id2"))
_BIND_ID = cython.declare(i64, int.from_bytes(b"bind_id"))
_FLOW_IN = cython.declare(i64, int.from_bytes(b"flow_in"))
_FLOW_OUT = cython.declare(i64, int.from_bytes(b"low_out"))  # a word holds the last 7 bytes
# What else may lie beyond a joint. No word is negative.
_OPENING = cython.declare(i64, -1)
_CLOSING = cython.declare(i64, -2)
_NOTHING = cython.declare(i64, -3)  # the closing of an empty event
_IN_ID2 = cython.declare(i64, -4)  # less the first byte of the key
_IN_ARGS = cython.declare(i64, -300)  # less the key's string id


@cython.final
@cython.cclass
class ChromeScanner:
    events = cython.declare(EventTable, visibility="readonly")
    #: Per event, the picoseconds that rounding took from its time (high half) and duration.
    sub_ns = cython.declare(Int32s, visibility="readonly")
    attributes = cython.declare(dict, visibility="readonly")
    state = cython.declare(i32, visibility="readonly")
    found_events = cython.declare(cython.bint, visibility="readonly")
    in_object = cython.declare(cython.bint, visibility="readonly")
    base_us = cython.declare(i64, visibility="readonly")  # taken off times too large for ns
    #: How often it has left the array of events, or lost its place in it.
    detours = cython.declare(i32, visibility="readonly")
    json: JsonCursor
    done: cython.Py_ssize_t  # how much of the piece has been read whole
    scratch: Bytes
    unnamed: i32
    joints: Joints
    spellings: StringPool  # nested values as the file has them
    compact: Int32s  # per spelling, the value's string id, or -1
    series: KeyTable  # numbers each counter's name, key and id
    series_names: Int32s
    last_pid: i64
    last_tid: i64
    last_thread: i32
    # The event being read.
    phase: i32
    scope: i32
    name: i32
    category: i32
    time: i64
    duration: i64
    time_ps: i32
    duration_ps: i32
    ns: i64  # the last time that was read
    rest_ps: i32
    pid: i64
    tid: i64
    id: i64
    bind_id: i64
    local_id: cython.bint
    binds_enclosing: cython.bint
    flow_in: cython.bint
    flow_out: cython.bint

    def __init__(self, input_bytes: int, bare_events: bool):
        self.events = EventTable(input_bytes // 4)
        self.detours = self.done = 0
        self.last_pid = self.last_tid = ABSENT
        self.sub_ns, self.attributes, self.scratch = Int32s(), {}, Bytes()
        self.state = EVENTS if bare_events else START
        self.found_events, self.in_object, self.base_us = bare_events, False, 0
        self.joints, self.spellings, self.compact = Joints(), StringPool(), Int32s()
        self.series, self.series_names = KeyTable(), Int32s()
        self.unnamed = self.events.strings.intern("[No name]")

    def drop_events(self) -> None:
        """Go on with the same texts and joints, and in the same memory."""
        self.events.clear()
        self.sub_ns.size, self.last_tid = 0, ABSENT

    def feed(self, data: bytes, is_last: cython.bint) -> int:
        """Read the whole events and members in `data`. Returns how many bytes they took."""
        self.json = JsonCursor(data)
        self.done = 0
        if self.spellings.text.size > _MOST_SPELLING_BYTES:
            self.spellings, self.compact = StringPool(), Int32s()
        while True:
            try:
                if self.state == EVENTS:
                    self._sound_events()
                self._step()
            except Incomplete:
                self.events.drop_args()
                # An unclosed quote can swallow the events after it; those are still good.
                if (
                    not is_last
                    or self.state != EVENTS
                    or not _EVENT_START.search(data, self.done + 2)
                ):
                    return max(self.done, len(data) - 512) if self.state == SEEKING else self.done
                self._lose_place(self.done)
            except Malformed:
                self._lose_place(self.done)
            self.done = self.json.at

    @cython.cfunc
    def _sound_events(self) -> i32:
        """Read up to whatever is not an event, or needs repair. `_step` sees to that."""
        try:
            with cython.nogil:
                while self._next_is_event():
                    self._read_event()
                    self._finish_event()
                    self.done = self.json.at
        except Malformed:
            self.events.drop_args()
        finally:
            self.events.slow_steps += self.json.slow_steps
            self.json.slow_steps = 0
        self.json.at = self.done
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _next_is_event(self) -> cython.bint:
        self.json.lenient = self.json.repaired = False
        if self.json.peek() == ord(","):
            self.json.at += 1
        return self.json.peek() == ord("{")

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _finish_event(self) -> i32:
        if self.json.repaired:
            self.events.skip("events with control bytes, NaN or a trailing comma repaired")
        self._emit()
        return self.events.drop_args()

    @cython.cfunc
    def _lose_place(self, at: cython.Py_ssize_t) -> i32:
        self.detours += 1
        self.events.drop_args()
        self.events.skip("stretches of invalid JSON skipped")
        self.json.at, self.json.lenient, self.state = at + 1, False, SEEKING
        return 0

    @cython.cfunc
    def _step(self) -> i32:
        json: JsonCursor = self.json
        byte: i32 = json.peek()
        if self.state == EVENTS:
            if byte == ord("{"):
                return self._event_or_repair()
            if byte == ord("]"):
                self.detours += 1
                self.state = MEMBERS if self.in_object else DONE
            elif byte != ord(","):
                raise Malformed
            elif self._follows_comma() == ord("]"):
                self.events.skip("trailing commas ignored")
        elif self.state == MEMBERS:
            if byte == ord('"'):
                return self._member()
            if byte == ord("}"):
                self.state = DONE
            elif byte != ord(","):
                raise Malformed
        elif self.state == SEEKING:
            found = _EVENT_START.search(json.data, json.at)
            if found is None:
                raise Incomplete
            json.at, self.state = found.start(1), EVENTS if self.found_events else DONE
            return 0
        elif byte == ord("{") or byte == ord("["):  # after the end, a second trace may follow
            self.in_object = byte == ord("{")
            self.found_events |= not self.in_object
            self.state = MEMBERS if self.in_object else EVENTS
        else:
            raise Malformed
        json.at += 1
        return 0

    @cython.cfunc
    def _follows_comma(self) -> i32:
        self.json.at += 1
        byte: i32 = self.json.peek()
        self.json.at -= 1
        return byte

    @cython.cfunc
    def _member(self) -> i32:
        self.json.key()
        key: str = self.json.unescaped().decode(errors="replace")
        if key == "traceEvents":
            self.json.expect(ord("["))
            self.state, self.found_events = EVENTS, True
        else:
            self.scratch.size = 0
            self.json.copy_value(self.scratch, 0, False)
            self.attributes[key] = self.scratch.take().decode(errors="replace")
        return 0

    @cython.cfunc
    def _event_or_repair(self) -> i32:
        json: JsonCursor = self.json
        start: cython.Py_ssize_t = json.at
        json.lenient = json.repaired = False
        try:
            self._read_event()
        except Malformed:
            self.events.drop_args()
            json.at, json.lenient = start, True
            self._read_event()
            # A repair that runs over the start of another event would hide that one.
            if json.data.count(b'"ph"', start, json.at) > 1:
                raise
            json.lenient = False
            self.events.skip("events with unescaped quotes repaired")
        return self._finish_event()

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _read_event(self) -> i32:
        self.phase = self.scope = self.time_ps = self.duration_ps = 0
        self.name = self.category = -1
        self.pid = 0
        self.tid = self.time = self.duration = self.id = self.bind_id = ABSENT
        self.local_id = self.binds_enclosing = self.flow_in = self.flow_out = False
        joint: i32 = 0
        field: i64 = _OPENING
        while True:
            known: i32 = self.joints.pass_next(joint, self.json)
            if known >= 0:
                joint, field = known, self.joints.meaning[known]
            else:
                start: cython.Py_ssize_t = self.json.at
                field = self._parse_joint(field)
                # Such a key with no object after it is the start of a longer joint.
                is_kept: cython.bint = not self.json.repaired and field not in (_ARGS, _ID2)
                joint = self.joints.learn(joint, self.json, start, field) if is_kept else -1
            if field <= _IN_ARGS:
                self._read_arg(_IN_ARGS - field)
            elif field >= 0:
                self._read_field(field)
            elif field <= _IN_ID2:
                self._read_id2(_IN_ID2 - field)
            else:
                self.phase = self.phase if field == _CLOSING else -1
                return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _parse_joint(self, previous: i64) -> i64:
        """Go from one field's value to the next value, or past the event's end. Says which."""
        inside: i64 = _ARGS if previous <= _IN_ARGS else _ID2 if previous <= _IN_ID2 else 0
        first: cython.bint = previous == _OPENING
        self.json.at += first
        while True:
            if not self.json.member(first):
                if not inside:
                    return _NOTHING if first else _CLOSING
                inside, first = 0, False
                continue
            if inside == _ARGS:
                return _IN_ARGS - self.json.intern(self.events.strings)
            if inside == _ID2:
                return _IN_ID2 - self._first_byte()
            field: i64 = self.json.word
            if self.json.stop - self.json.start >= 8 + (field == _FLOW_OUT):
                return 0
            if field not in (_ARGS, _ID2) or self.json.peek() != ord("{"):
                return field
            inside, first = field, True
            self.json.at += 1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _read_field(self, field: i64) -> i32:
        if field == _PID and self.json.natural():
            self.pid = self.json.integer
            return 0
        if field == _TID and self.json.natural():
            self.tid = self.json.integer
            return 0
        if field == _TS and not self.base_us and self._read_plain_time():
            self.time, self.time_ps = self.ns, self.rest_ps
            return 0
        if field == _DUR and self._read_plain_time():
            self.duration, self.duration_ps = self.ns, self.rest_ps
            return 0
        if not self._read_simple_value():
            return 0
        if field == _PH:
            self.phase = self._first_byte()
        elif field == _TS:
            self.time, self.time_ps = self._nanoseconds(True), self.rest_ps
        elif field == _DUR:
            self.duration, self.duration_ps = self._nanoseconds(False), self.rest_ps
        elif field == _NAME:
            self.name = self._text()
        elif field == _PID:
            self.pid = self._identifier()
        elif field == _TID:
            self.tid = self._identifier()
        elif field == _CAT:
            self.category = self._text()
        elif field == _ID:
            self.id = self._identifier()
        elif field == _BP:
            self.binds_enclosing = self._first_byte() == ord("e")
        elif field == _S:
            self.scope = self._first_byte()
        elif field == _BIND_ID:
            self.bind_id = self._identifier()
        elif field == _FLOW_IN:
            self.flow_in = self._first_byte() == ord("t")
        elif field == _FLOW_OUT:
            self.flow_out = self._first_byte() == ord("t")
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _read_simple_value(self) -> cython.bint:
        """Read any value. True if it is a string, number or boolean."""
        byte: i32 = self.json.peek()
        if byte == ord('"'):
            self.json.string(False)
        elif byte == ord("{") or byte == ord("[") or byte == ord("n"):
            self.scratch.size = 0
            self.json.copy_value(self.scratch, 0, False)
            return False
        else:
            self.json.token()
        return True

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-2)
    def _text(self) -> i32:
        """An empty name or category is none."""
        return self.json.intern(self.events.strings) if self.json.stop > self.json.start else -1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-2, check=True)
    def _flow_id(self, given: i64) -> i64:
        """An id given as text is a number in hex, if it can be, so that 0xAB meets 0xab."""
        if given >= _TEXT_ID // 2:
            return given
        at: cython.Py_ssize_t = self.events.strings.offsets.items[given - _TEXT_ID]
        stop: cython.Py_ssize_t = self.events.strings.offsets.items[given - _TEXT_ID + 1]
        text: cython.p_const_uchar = self.events.strings.text.raw
        if stop - at > 2 and text[at] == ord("0") and text[at + 1] | 32 == ord("x"):
            at += 2
        if not 1 <= stop - at <= 16:
            return given
        number: i64 = 0
        while at < stop:
            digit: i32 = self.json.hex_digit(text[at])
            if digit < 0:
                return given
            is_negative: cython.bint = stop - at == 16 and digit > 7  # as 64 bits with a sign
            number = number * 16 + (digit - 16 * is_negative)
            at += 1
        return number

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _first_byte(self) -> i32:
        byte: cython.uchar = self.json.raw[self.json.start]
        return byte

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-2, check=True)
    def _identifier(self) -> i64:
        second: cython.uchar = self.json.raw[min(self.json.start + 1, self.json.size - 1)]
        if self._first_byte() <= ord("9") and second != ord("x"):
            self.json.scalar()
            if self.json.kind == codes.INT and self.json.integer > _TEXT_ID // 2:
                return self.json.integer
            if (
                self.json.kind == codes.REAL
                and 0 <= self.json.real < 2e9
                and self.json.real == cython.cast(i64, self.json.real)
            ):
                return cython.cast(i64, self.json.real)
        return _TEXT_ID + self.json.intern(self.events.strings)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _read_id2(self, letter: i32) -> i32:
        if self._read_simple_value() and letter in b"lg":  # for "local" or "global"
            self.local_id = letter == ord("l")
            self.id = self._identifier()
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _read_arg(self, key: i32) -> i32:
        if self.json.natural():
            return self.events.add_arg(key, codes.INT, self.json.integer)
        byte: i32 = self.json.peek()
        if byte == ord('"'):
            self.json.string(False)
            return self.events.add_arg(key, codes.TEXT, self.json.intern(self.events.strings))
        if byte == ord("{") or byte == ord("[") or byte == ord("n"):
            return self.events.add_arg(key, codes.JSON, self._nested())
        self.json.token()
        self.json.scalar()
        if self.json.kind == codes.TEXT:
            raise Malformed
        is_real: cython.bint = self.json.kind == codes.REAL
        value: i64 = self.events.bits_of(self.json.real) if is_real else self.json.integer
        return self.events.add_arg(key, self.json.kind, value)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _nested(self) -> i32:
        """Read a value as compact JSON. Shapes and grids repeat, so a spelling is parsed once."""
        stop: cython.Py_ssize_t = self.json.likely_end(_LONGEST_SPELLING)
        spelling: i32 = -1
        if stop and not self.json.lenient:
            spelling = self.spellings.intern_raw(self.json.raw, self.json.at, stop)
            if spelling == self.compact.size:
                self.compact.push(-1)
            if self.compact.items[spelling] >= 0:
                self.json.at = stop
                return self.compact.items[spelling]
        self._read_simple_value()
        text: i32 = self.events.strings.intern_raw(self.scratch.raw, 0, self.scratch.size)
        if spelling >= 0 and self.json.at == stop and not self.json.repaired:
            self.compact.items[spelling] = text
        return text

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _read_plain_time(self) -> cython.bint:
        """Read the next value into `ns` if it is only digits and a point, as most are."""
        stop: cython.Py_ssize_t = self._read_digits(self.json.at, self.json.size)
        if stop == self.json.at or stop == self.json.size:
            return False
        byte: cython.uchar = self.json.raw[stop]
        if byte != ord(",") and byte != ord("}") and byte > 32:
            return False
        self.json.at = stop
        return True

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-2, check=True)
    def _nanoseconds(self, is_time: cython.bint) -> i64:
        """The last token, which is in microseconds."""
        stop: cython.Py_ssize_t = self._read_digits(self.json.start, self.json.stop)
        if stop == self.json.start or stop < self.json.stop or (is_time and self.base_us):
            return self._rare_nanoseconds(is_time)
        return self.ns

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _read_digits(self, start: cython.Py_ssize_t, limit: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """Microseconds to `ns` and `rest_ps`, which a double has too few digits for.

        Returns where they end, or `start` if they are too many.
        """
        data: cython.p_const_uchar = self.json.raw
        at: cython.Py_ssize_t = start
        whole: i64 = 0
        while at < limit and ord("0") <= data[at] <= ord("9"):
            whole = whole * 10 + (data[at] - ord("0"))
            at += 1
            if whole >= _MAX_US:
                return start
        tenths_of_ps: cython.uint = 0
        if at < limit and data[at] == ord("."):
            at += 1
            for _ in range(7):
                tenths_of_ps *= 10
                if at < limit and ord("0") <= data[at] <= ord("9"):
                    tenths_of_ps += data[at] - ord("0")
                    at += 1
            while at < limit and ord("0") <= data[at] <= ord("9"):
                at += 1
        ns: i32 = (tenths_of_ps + 5000) // 10_000
        self.ns, self.rest_ps = whole * 1000 + ns, (tenths_of_ps + 5) // 10 - 1000 * ns
        return at

    @cython.cfunc
    @cython.with_gil
    @cython.exceptval(-2, check=True)
    def _rare_nanoseconds(self, is_time: cython.bint) -> i64:
        self.rest_ps = 0
        self.events.slow_steps += 1
        try:
            us = Decimal(self.json.unescaped()[:64].decode())
            if not abs(us) < 2**63:
                return ABSENT
        except (ArithmeticError, ValueError):
            return ABSENT
        if is_time and us >= _MAX_US and self.base_us == 0:
            self.base_us = int(us) - _MAX_US // 2
        us -= self.base_us if is_time else 0
        if abs(us) >= _MAX_US:
            return ABSENT
        ns: object = round(us * 1000)
        self.rest_ps = round(us * 1_000_000) - 1000 * ns
        return ns

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _emit(self) -> i32:
        phase: i32 = self.phase
        tid: i64 = self.pid if self.tid == ABSENT else self.tid  # the main thread
        if tid != self.last_tid or self.pid != self.last_pid:
            self.last_pid, self.last_tid = self.pid, tid
            self.last_thread = self.events.tracks.index(codes.THREAD, self.pid, tid)
        thread: i32 = self.last_thread
        if phase == ord("M"):
            return self._add(codes.METADATA, 0, thread, self.name)
        if phase <= 0:
            return self._skip_phase()
        if self.time == ABSENT:
            return self.events.skip("events with no usable ts skipped")
        name: i32 = self.name if self.name >= 0 else self.unnamed
        if phase == ord("X"):
            if self.duration < 0:
                return self.events.skip("events with no usable dur skipped")
            return self._link(self._add(codes.COMPLETE, self.duration, thread, name))
        self.duration_ps = 0
        if phase == ord("B"):
            return self._link(self._add(codes.BEGIN, 0, thread, name))
        if phase == ord("E"):
            return self._add(codes.END, 0, thread, self.name)
        if phase in b"iIR":
            if self.scope == ord("g"):
                thread = self.events.tracks.index(codes.GLOBAL, 0, 0)
            elif self.scope == ord("p"):
                thread = self.events.tracks.index(codes.PROCESS, self.pid, 0)
            return self._link(self._add(codes.COMPLETE, codes.INSTANT, thread, name))
        if phase == ord("C"):
            return self._emit_counters()
        if phase not in b"stfbenSTpF":
            return self._skip_phase()
        if self.id == ABSENT:
            return self.events.skip("async or flow events with no id skipped")
        events_phase: i32
        if phase in b"stf":
            if phase == ord("f"):
                events_phase = codes.FLOW_END if self.binds_enclosing else codes.FLOW_NEXT
            else:
                events_phase = codes.FLOW_START if phase == ord("s") else codes.FLOW_STEP
            self.events.drop_args()
            flow: i32 = self.events.flows.index(self._flow_id(self.id), self.category, self.name)
            return self._add(events_phase, flow, thread, name)
        scope: i64 = self.pid if self.local_id else ABSENT
        stack: i32 = self.events.stacks.index(self.id, self.category, scope)
        track: i32 = self.events.async_track(stack, self.pid, name)
        if phase in b"STpF":
            self.events.differ("async events of the old kind (S, T, p, F) are read")
        if phase in b"nTp":
            return self._link(self._add(codes.COMPLETE, codes.INSTANT - (stack + 1), track, name))
        if phase in b"bS":
            return self._link(self._add(codes.BEGIN, stack + 1, track, name))
        return self._link(self._add(codes.END, stack + 1, track, self.name))

    @cython.cfunc
    @cython.with_gil
    @cython.exceptval(-1)
    def _skip_phase(self) -> i32:
        if self.phase > 0:
            return self.events.skip(f"events of phase {chr(self.phase)!r} not read")
        return self.events.skip(
            "empty events ignored" if self.phase else "events with no ph skipped"
        )

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _add(self, phase: i32, detail: i64, track: i32, name: i32) -> i32:
        if self.time_ps or self.duration_ps:
            while self.sub_ns.size < self.events.phase.size:
                self.sub_ns.push(0)
            self.sub_ns.push(self.time_ps * 65536 + self.duration_ps)
        return self.events.add(phase, self.time, detail, track, name, self.category)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _link(self, event: i32) -> i32:
        if self.bind_id == ABSENT or not (self.flow_in or self.flow_out):
            return 0
        phase: i32 = codes.LINK_STEP
        if not (self.flow_in and self.flow_out):
            phase = codes.LINK_END if self.flow_in else codes.LINK_START
        flow: i32 = self.events.flows.index(self._flow_id(self.bind_id), -2, -2)
        return self.events.add(phase, self.time, flow, 0, event, -1)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)
    def _emit_counters(self) -> i32:
        """Each arg is a series of its own."""
        first: cython.Py_ssize_t = self.events.arg_offsets.items[self.events.phase.size]
        stop: cython.Py_ssize_t = self.events.arg_tags.size
        self.events.drop_args()  # their rows stay as they are, since a sample adds none
        row: cython.Py_ssize_t
        for row in range(first, stop):
            tag: i32 = self.events.arg_tags.items[row]
            bits: i64 = self.events.arg_values.items[row]
            if tag & 7 == codes.TEXT and self._is_number(bits):
                bits = self.events.real_bits[0]
            elif tag & 7 == codes.INT:
                bits = self.events.bits_of(bits)
            elif tag & 7 != codes.REAL:
                self.events.skip("counter values that are not numbers skipped")
                continue
            series: i32 = self.series.index(self.id, self.name, tag >> 3)
            if series == self.series_names.size:
                self._name_series(tag >> 3)
            name: i32 = self.series_names.items[series]
            self._add(
                codes.COUNTER, bits, self.events.tracks.index(codes.SERIES, self.pid, name), -1
            )
        return 0

    @cython.cfunc
    @cython.with_gil
    @cython.exceptval(-1)
    def _is_number(self, text: i32) -> cython.bint:
        """If so, `events.real` holds it."""
        self.events.slow_steps += 1
        try:
            self.events.real[0] = float(self.events.strings.get(text))
        except ValueError:
            return False
        return True

    @cython.cfunc
    @cython.with_gil
    @cython.exceptval(-1)
    def _name_series(self, key: i32) -> i32:
        """As trace_processor names it."""
        strings = self.events.strings
        prefix: str = strings.get(self.name)
        if self.id != ABSENT:
            label = strings.get(self.id - _TEXT_ID) if self.id < _TEXT_ID // 2 else self.id
            prefix += f" id: {label}"
        return self.series_names.push(strings.intern(f"{prefix} {strings.get(key)}".strip()))
