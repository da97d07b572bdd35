"""Reading JSON as producers really write it, and writing it strictly. C types are in the .pxd."""

import json
import re

import cython

from gpnpu_perf.trace.formats.loops.events import Malformed, TooDeep

if cython.compiled:
    from cython.cimports.gpnpu_perf.trace.formats.loops import events as codes
    from cython.cimports.libc.stdlib import strtod, strtoull
    from cython.cimports.libc.string import memcpy
else:
    from gpnpu_perf.trace.formats.loops import events as codes
    from gpnpu_perf.trace.timeline.loops.buffers import Bytes

MAX_NESTING = 200

_ESCAPE = re.compile(rb'(?:\\u[0-9a-fA-F]{4})+|\\["\\/bfnrt]')
_AFTER_MEMBER = re.compile(rb'\s*(?:,\s*"[^"]{0,200}"\s*:|,?\s*\}\s*(?:[,\]}{]|\Z))')
_DICT = re.compile(rb'\{\s*"[^"\n]{0,200}"\s*:')
_AFTER_ELEMENT = re.compile(rb"\s*[,\]]")
_NUMBER = re.compile(rb"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?")
_NOT_FINITE = re.compile(rb"[+-]?(?:nan|inf|infinity)", re.IGNORECASE)
_VALID_NUMBER = re.compile(rb"-?(?:0|[1-9]\d{0,300})(?:\.\d+)?(?:[eE][+-]?\d+)?")
_TRUE = cython.declare(cython.longlong, int.from_bytes(b"true"))
_FALSE = cython.declare(cython.longlong, int.from_bytes(b"false"))
_NULL = cython.declare(cython.longlong, int.from_bytes(b"null"))
_MAX_NESTING = cython.declare(cython.int, MAX_NESTING)


class Incomplete(Exception):
    """The data ends inside a value."""


def _unescape(match):
    return json.loads(b'"' + match[0] + b'"').encode(errors="replace")


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _past_plain_words(
    raw: cython.p_const_uchar, at: cython.Py_ssize_t, size: cython.Py_ssize_t
) -> cython.Py_ssize_t:
    """Skip eight bytes at a step, while none is a quote, a backslash or a control byte."""
    ones: cython.ulonglong = 0x0101010101010101
    word: cython.ulonglong = 0
    while at + 8 <= size:
        memcpy(cython.address(word), raw + at, 8)
        # A byte borrows, which sets its top bit, only if it is less than what is taken from it.
        borrows: cython.ulonglong = (word - 32 * ones) | ((word ^ ord('"') * ones) - ones)
        if (borrows | ((word ^ ord("\\") * ones) - ones)) & ~word & (128 * ones):
            break
        at += 8
    return at


class JsonCursor:
    """After a string or token, its bytes run from `start` to `stop`."""

    def __init__(self, data: bytes):
        self.real, self.scratch = 0.0, Bytes()
        self.slow_steps = 0  # how often it has taken the GIL
        self.restart(data)

    def restart(self, data):
        self.data = data
        self.raw, self.size = data, len(data)  # read unchecked, so every loop stops at `size`
        self.at = self.start = self.stop = self.kind = self.integer = self.word = 0
        self.lenient = self.plain = self.canonical = self.repaired = False
        return 0

    def copy_whole(self, text, out):
        """Append a text as compact, valid JSON. Returns whether all of it is one value."""
        self.restart(text + b" ")
        try:
            self.copy_value(out, 0, True)
        except (Malformed, Incomplete):
            return False
        return not text[self.at :].strip()

    def peek(self):
        """The next byte that is not white space."""
        self.at = self.after_space(self.at)
        if self.at >= self.size:
            raise Incomplete
        byte: cython.uchar = self.raw[self.at]
        return byte

    def after_space(self, at):
        while at < self.size and self.raw[at] <= 32:
            at += 1
        return at

    def expect(self, wanted):
        if self.peek() != wanted:
            raise Malformed
        self.at += 1
        return 0

    def more(self, closer, first):
        """Step to the next member or element, or past the closing bracket."""
        byte: cython.int = self.peek()
        if byte != closer and not first:
            if byte != ord(","):
                raise Malformed
            self.at += 1
            byte = self.peek()
            self.repaired |= byte == closer
        if byte == closer:
            self.at += 1
        return byte != closer

    def member(self, first):
        """`more` and then `key`, for an object. Sound JSON takes a short cut."""
        at: cython.Py_ssize_t = self.next_member(first)
        if at < self.size and self.raw[at] == ord('"'):
            self.rest_of_key(at + 1)
            return True
        if not self.more(ord("}"), first):
            return False
        self.key()
        return True

    def next_member(self, first):
        """Where it starts, or `size` if the comma before it is missing."""
        at: cython.Py_ssize_t = self.after_space(self.at)
        if first:
            return at
        return (
            self.after_space(at + 1) if at < self.size and self.raw[at] == ord(",") else self.size
        )

    def key(self):
        """Read a key and its colon. `word` is the key's last 7 bytes, to tell short keys apart."""
        self.expect(ord('"'))
        return self.rest_of_key(self.at)

    def rest_of_key(self, at):
        raw: cython.p_const_uchar = self.raw
        size: cython.Py_ssize_t = self.size
        word: cython.longlong = 0
        self.start, self.plain = at, True
        while at < size and raw[at] != ord('"'):
            word = (word & cython.cast(cython.longlong, 0xFFFFFFFFFFFF)) << 8 | raw[at]
            if raw[at] == ord("\\") or raw[at] < 32:
                self.plain = False
                at += raw[at] >= 32
            at += 1
        if at >= size:
            raise Incomplete
        self.stop, self.at, self.word = at, at + 1, word
        if at + 1 < size and raw[at + 1] == ord(":"):
            self.at = at + 2 + (at + 2 < size and raw[at + 2] == ord(" "))
            return 0
        return self.expect(ord(":"))

    def string(self, in_array):
        """Read the string whose quote `peek` has just found."""
        self.at += 1
        if self.lenient:
            return self.lenient_string(in_array)
        raw: cython.p_const_uchar = self.raw
        size: cython.Py_ssize_t = self.size
        at: cython.Py_ssize_t = self.at
        self.start, self.plain = at, True
        if cython.compiled:
            at = _past_plain_words(raw, at, size)
        while at < size:
            byte: cython.uchar = raw[at]
            if byte == ord('"'):
                self.stop, self.at = at, at + 1
                return 0
            if byte == ord("\\"):
                self.plain = False
                at += 1
                if cython.compiled:
                    at = _past_plain_words(raw, at + 1, size) - 1
            elif byte < 32:
                self.repaired = True
            at += 1
        raise Incomplete

    def lenient_string(self, in_array):
        """The rest of a string whose quotes and backslashes may not be escaped."""
        at: cython.Py_ssize_t = self.at
        braces: cython.int = 0  # open ones: the quotes of a dict within a text do not end the text
        self.start, self.plain = at, True
        while True:
            if at >= self.size:
                raise Incomplete
            byte: cython.uchar = self.raw[at]
            if byte == ord('"'):
                if not braces and self.closes_string(at + 1, in_array):
                    break
            elif byte == ord("\\"):
                self.plain = False
                # A path that ends in a backslash, written without escaping it.
                if not (self.data[at + 1 : at + 2] == b'"' and self.closes_string(at + 2, False)):
                    at += 1
            elif byte < 32:
                self.repaired = True
            elif byte == ord("{") and _DICT.match(self.data, at):
                braces += 1
            elif byte == ord("}") and braces:
                braces -= 1
            at += 1
        self.stop, self.at = at, at + 1
        return 0

    def closes_string(self, at, in_array):
        """Whether what follows a quote shows that it ends the string, and is no part of it."""
        return (_AFTER_ELEMENT if in_array else _AFTER_MEMBER).match(self.data, at) is not None

    def unescaped(self):
        text: bytes = self.data[self.start : self.stop]
        return text if self.plain else _ESCAPE.sub(_unescape, text)

    def intern(self, strings):
        if self.plain:
            return strings.intern_raw(self.raw, self.start, self.stop)
        self.scratch.size = 0
        if self.put_unescaped(self.scratch):
            return strings.intern_raw(self.scratch.raw, 0, self.scratch.size)
        return self.intern_escaped(strings)

    def put_unescaped(self, out):
        """`unescaped` without the GIL. False at a surrogate, or an escape that is none."""
        raw: cython.p_const_uchar = self.raw
        copied: cython.Py_ssize_t = self.start
        at: cython.Py_ssize_t = self.start
        while at < self.stop:
            if cython.compiled:
                at = _past_plain_words(raw, at, self.stop)
            while at < self.stop and raw[at] != ord("\\"):
                at += 1
            if at < self.stop:
                out.extend(raw, copied, at)
                copied = at = self.put_escape(out, at + 1)
                if not at:
                    return False
        out.extend(raw, copied, self.stop)
        return True

    def put_escape(self, out, at):
        """Append the character for what follows a backslash. Returns where that ends, or 0."""
        byte: cython.uchar = self.raw[at] if at < self.stop else 0
        letters: cython.p_const_uchar = b'"\\/ntrbf'
        meanings: cython.p_const_uchar = b'"\\/\n\t\r\b\f'
        place: cython.Py_ssize_t
        for place in range(8):
            if byte == letters[place]:
                out.push(meanings[place])
                return at + 1
        if byte != ord("u") or at + 5 > self.stop:
            return 0
        code: cython.int = 0
        for place in range(at + 1, at + 5):
            if self.hex_digit(self.raw[place]) < 0:
                return 0
            code = 16 * code + self.hex_digit(self.raw[place])
        if 0xD800 <= code < 0xE000:
            return 0
        if code >= 0x800:
            out.push(0xE0 | code >> 12)
        if code >= 0x80:
            out.push((0x80 if code >= 0x800 else 0xC0) | code >> 6 & 0x3F)
        out.push(code if code < 0x80 else 0x80 | code & 0x3F)
        return at + 5

    def hex_digit(self, byte):
        """Its value, or -1."""
        if ord("0") <= byte <= ord("9"):
            return byte - ord("0")
        return (byte & 15) + 9 if ord("a") <= byte | 32 <= ord("f") else -1

    def intern_escaped(self, strings):
        self.slow_steps += 1
        text: bytes = self.unescaped()
        return strings.intern_range(text, 0, len(text))

    def token(self):
        """Read the number or bare word that `peek` has just found."""
        at: cython.Py_ssize_t = self.at
        self.start, self.plain = at, True
        while True:
            if at >= self.size:
                raise Incomplete
            byte: cython.uchar = self.raw[at]
            if byte <= 34 or byte == ord(",") or byte | 32 == ord("}") or byte | 32 == ord("{"):
                break
            at += 1
        if at == self.start:
            raise Malformed
        self.stop = self.at = at
        return 0

    def natural(self):
        """Read the next value into `integer` if it is only digits, as most are."""
        digits: cython.longlong = 0
        at: cython.Py_ssize_t
        for at in range(self.at, min(self.at + 18, self.size)):
            byte: cython.uchar = self.raw[at]
            if byte < ord("0") or byte > ord("9"):
                if at == self.at or (byte != ord(",") and byte != ord("}") and byte > 32):
                    break
                self.integer, self.at = digits, at
                return True
            digits = digits * 10 + (byte - ord("0"))
        return False

    def scalar(self):
        """Give the last token a `kind`, with its value in `integer` or `real`. Null is JSON."""
        at: cython.Py_ssize_t = self.start
        self.canonical = False
        if self.stop - at >= 4 and self.raw[at] >= ord("f") and self.bare_word():
            return 0
        if at == self.stop or self.stop - at > 18:
            return self.long_scalar()
        byte: cython.uchar = self.raw[at]
        negative: cython.bint = byte == ord("-")
        digits: cython.longlong = 0
        scale: cython.longlong = 0
        if negative + at == self.stop:
            return self.rare_scalar()
        for at in range(self.start + negative, self.stop):
            byte = self.raw[at]
            if ord("0") <= byte <= ord("9"):
                digits = digits * 10 + (byte - ord("0"))
                scale *= 10
            elif byte == ord(".") and scale == 0 and at + 1 < self.stop:
                scale = 1
            else:
                return self.rare_scalar()
        # Strict JSON has a digit first, and no other digit after a leading zero.
        at = self.start + negative
        is_alone: cython.bint = at + 1 == self.stop or self.raw[at + 1] == ord(".")
        self.canonical = self.raw[at] > ord("0") or (self.raw[at] == ord("0") and is_alone)
        if scale == 0:
            self.kind, self.integer = codes.INT, -digits if negative else digits
        elif digits >> 53:
            return self.long_scalar()
        else:
            # Both numbers are exact as doubles, so the quotient is correctly rounded.
            real: cython.double = cython.cast(cython.double, digits) / scale
            self.kind, self.real = codes.REAL, -real if negative else real
        return 0

    def bare_word(self):
        """Whether the last token is true, false or null, which it then reads."""
        word: cython.longlong = 0
        at: cython.Py_ssize_t
        for at in range(self.start, min(self.stop, self.start + 6)):
            word = word << 8 | self.raw[at]
        self.kind, self.integer = codes.JSON if word == _NULL else codes.BOOL, word == _TRUE
        self.canonical = word in (_TRUE, _FALSE, _NULL)
        return self.canonical

    def long_scalar(self):
        """Reals with all their digits, and addresses, are too common to take the GIL."""
        points: cython.int = 0
        at: cython.Py_ssize_t
        for at in range(self.start, self.stop):
            byte: cython.uchar = self.raw[at]
            points += byte == ord(".")
            if not (ord("0") <= byte <= ord("9") or byte == ord(".") or byte == ord("-")):
                return self.rare_scalar()
        if cython.compiled and self.start < self.stop:
            text: cython.p_char = cython.cast(cython.p_char, self.raw + self.start)
            end: cython.p_char = cython.NULL
            kind: cython.int = codes.REAL
            if points:
                self.real = strtod(text, cython.address(end))
            elif self.raw[self.start] > ord("0"):
                whole: cython.ulonglong = strtoull(text, cython.address(end), 10)
                self.integer, kind = whole, codes.UINT if whole >> 63 else codes.INT
                if not ~whole:  # it may be too large
                    end = cython.NULL
            # They stop early at a stray sign, or if the locale has another decimal point.
            if end == text + (self.stop - self.start):
                self.kind = kind
                return 0
        return self.rare_scalar()

    def rare_scalar(self):
        self.slow_steps += 1
        text: bytes = self.data[self.start : self.stop]
        if _NOT_FINITE.fullmatch(text):
            self.kind, self.real, self.repaired = codes.REAL, float(text), True
        elif not _NUMBER.fullmatch(text):
            self.kind = codes.TEXT
        elif len(text) < 22 and text.lstrip(b"+-").isdigit() and -(2**63) <= int(text) < 2**64:
            number: object = int(text)
            self.kind = codes.INT if number < 2**63 else codes.UINT
            self.integer = number if number < 2**63 else number - 2**64
        else:
            self.kind, self.real = codes.REAL, float(text)
        return 0

    def likely_end(self, longest):
        """Where the brackets that open here close, unless strings have some. 0 if none do."""
        raw: cython.p_const_uchar = self.raw
        depth: cython.int = 0
        at: cython.Py_ssize_t
        for at in range(self.at, min(self.at + longest, self.size)):
            depth += (raw[at] | 32 == ord("{")) - (raw[at] | 32 == ord("}"))
            if not depth:
                return at + 1 if at > self.at else 0
        return 0

    def copy_value(self, out, depth, in_array):
        """Append the next value as compact, valid JSON."""
        opener: cython.int = self.peek()
        if opener == ord('"'):
            self.string(in_array)
            return self.copy_string(out)
        if opener != ord("{") and opener != ord("["):
            self.token()
            self.scalar()
            if self.kind == codes.TEXT:
                raise Malformed
            return (
                out.extend(self.raw, self.start, self.stop)
                if self.canonical
                else self.copy_rare_scalar(out)
            )
        if depth > _MAX_NESTING:
            raise TooDeep
        self.at += 1
        out.push(opener)
        first: cython.bint = True
        while self.more(opener + 2, first):
            if not first:
                out.push(ord(","))
            first = False
            if opener == ord("{"):
                self.key()
                self.copy_string(out)
                out.push(ord(":"))
            self.copy_value(out, depth + 1, opener == ord("["))
        return out.push(opener + 2)

    def copy_rare_scalar(self, out):
        if self.kind != codes.INT and _VALID_NUMBER.fullmatch(self.data, self.start, self.stop):
            return out.extend(self.raw, self.start, self.stop)
        return put_scalar(out, None, self.kind, self.integer, self.real)

    def copy_string(self, out):
        out.push(ord('"'))
        if self.plain and not self.lenient and not self.repaired:
            out.extend(self.raw, self.start, self.stop)
        else:
            self.copy_escaped(out)
        return out.push(ord('"'))

    def copy_escaped(self, out):
        self.slow_steps += 1
        byte: cython.uchar
        for byte in self.unescaped():
            put_escaped(out, byte)
        return 0


def put_escaped(out, byte):
    if byte < 32:
        return out.put(b"\\u%04x" % byte)
    if byte == ord('"') or byte == ord("\\"):
        out.push(ord("\\"))
    return out.push(byte)


def put_quoted(out, strings, index):
    at: cython.Py_ssize_t
    out.push(ord('"'))
    if index >= 0:
        for at in range(strings.offsets.items[index], strings.offsets.items[index + 1]):
            put_escaped(out, strings.text.items[at])
    return out.push(ord('"'))


def put_integer(out, value):
    if value < 0:
        return out.put(b"%d" % value)
    if value >= 10:
        put_integer(out, value // 10)
    return out.push(ord("0") + value % 10)


def put_scalar(out, strings, kind, value, real):
    """Append an arg's value. JSON has no NaN or infinity, so those become text, as in Chrome."""
    if kind == codes.TEXT:
        return put_quoted(out, strings, value)
    if kind == codes.JSON:
        return strings.copy_to(value, out)
    if kind == codes.BOOL:
        return out.put(b"true" if value else b"false")
    if kind == codes.REAL:
        is_finite: cython.bint = real - real == 0
        return out.put(repr(real).encode() if is_finite else f'"{json.dumps(real)}"'.encode())
    if kind != codes.INT and value < 0:
        number: object = value
        return out.put(b"%d" % (number + 2**64))
    return put_integer(out, value)
