"""Each distinct text once, as valid UTF-8, under a small integer. C types are in strings.pxd."""

import sys
from collections.abc import Iterable

import cython
import numpy as np

if cython.compiled:
    from cython.cimports.libc.string import memcmp, memcpy
else:
    from gpnpu_perf.trace.timeline.loops.buffers import Bytes, Int32s, Int64s


u64 = cython.typedef(cython.ulonglong)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _mixed(mixed: u64, data: cython.p_const_uchar, at: cython.Py_ssize_t) -> u64:
    """Takes in eight bytes. Python's product is cut to 64 bits, so it gives the same as C."""
    word: u64 = 0
    if cython.compiled:
        memcpy(cython.address(word), data + at, 8)
        mixed = (mixed ^ word) * cython.cast(u64, 0x1E3779B97F4A7C15)
    else:
        word = int.from_bytes(data[at : at + 8], sys.byteorder)
        mixed = (mixed ^ word) * 0x1E3779B97F4A7C15 % 2**64
    return mixed ^ mixed >> 32


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _digest(
    data: cython.p_const_uchar, start: cython.Py_ssize_t, stop: cython.Py_ssize_t
) -> cython.int:
    mixed: u64 = stop - start
    at: cython.Py_ssize_t
    if stop - start < 8:
        for at in range(start, stop):
            mixed = mixed << 8 | data[at]
        mixed ^= mixed >> 29
    else:
        for at in range(start, stop - 8, 8):
            mixed = _mixed(mixed, data, at)
        mixed = _mixed(mixed, data, stop - 8)
    return ((mixed & cython.cast(u64, 0xFFFFFFFF)) * 0x2C1B3C6D) >> 24 & 0x7FFFFFFF


class StringPool:
    """Append-only, so timelines that derive from one another can share it. -1 is no text."""

    def __init__(self):
        self.text = Bytes()
        self.offsets = Int64s()
        self.offsets.push(0)
        self.hashes = Int32s()
        self.slots = memoryview(np.full(256, -1, np.int32))
        self.repaired = 0

    def __len__(self) -> int:
        return self.hashes.size

    def intern(self, text: str) -> int:
        data = text.encode(errors="replace")
        return self.intern_range(data, 0, len(data))

    def intern_all(self, texts: Iterable[str | None]) -> np.ndarray:
        known = {None: -1}
        ids = [known[t] if t in known else known.setdefault(t, self.intern(t)) for t in texts]
        return np.array(ids, np.int32)

    def find(self, text: str) -> int:
        """The id of a text, or -1 if it was never interned."""
        data = text.encode(errors="replace")
        return self.slots[self.slot(data, 0, len(data), _digest(data, 0, len(data)))]

    def get(self, index: int) -> str:
        """The text under an id; empty for -1."""
        return self.raw(index).decode() if index >= 0 else ""

    def buffers(self) -> tuple[np.ndarray, np.ndarray]:
        """Offsets and bytes, laid out as an Arrow large_string array."""
        return self.offsets.array(), self.text.array()

    def intern_pool(self, pool: object, first: cython.Py_ssize_t = 0) -> np.ndarray:
        """The id here of each text in another pool, from its id `first` on."""
        other: StringPool = pool
        result = np.empty(other.hashes.size - first, np.int32)
        ids: cython.int[::1] = memoryview(result)
        at: cython.Py_ssize_t
        with cython.nogil:
            for at in range(first, other.hashes.size):
                ids[at - first] = self.intern_raw(
                    other.text.raw, other.offsets.items[at], other.offsets.items[at + 1]
                )
        return result

    def intern_buffers(self, offsets: np.ndarray, text: np.ndarray) -> np.ndarray:
        """The id of each text in what `buffers` gives."""
        edges: cython.const[cython.longlong][::1] = memoryview(offsets)
        if offsets[0] < 0 or offsets[-1] > len(text) or (offsets[1:] < offsets[:-1]).any():
            raise IndexError(offsets[-1])
        # With no text at all, it still needs an address.
        data: cython.const[cython.uchar][::1] = memoryview(text if len(text) else b"\0")
        result = np.empty(len(offsets) - 1, np.int32)
        ids: cython.int[::1] = memoryview(result)
        at: cython.Py_ssize_t
        with cython.nogil:
            for at in range(len(ids)):
                if cython.compiled:
                    ids[at] = self.intern_raw(cython.address(data[0]), edges[at], edges[at + 1])
                else:
                    ids[at] = self.intern_raw(data, edges[at], edges[at + 1])
        return result

    def intern_range(self, data, start, stop):
        if not 0 <= start <= stop <= len(data):
            raise IndexError(start)
        return self.intern_raw(data, start, stop)

    def repair(self, data, start, stop):
        """The id of the text with its invalid UTF-8 replaced, or -1 if it has none."""
        given: bytes = bytes(data[start:stop])
        valid: bytes = given.decode("utf-8", "replace").encode()
        if valid == given:
            return -1
        known: cython.Py_ssize_t = self.hashes.size
        found: cython.int = self.intern_raw(valid, 0, len(valid))
        # Each distinct text counts once, however often a scanner comes by it.
        self.repaired += self.hashes.size - known
        return found

    def intern_raw(self, data, start, stop):
        """The caller vouches for the range."""
        digest: cython.int = _digest(data, start, stop)
        at: cython.Py_ssize_t = self.slot(data, start, stop, digest)
        if self.slots[at] >= 0:
            return self.slots[at]
        bits: cython.uchar = 0
        index: cython.Py_ssize_t
        for index in range(start, stop):
            byte: cython.uchar = data[index]
            bits |= byte
        if bits >= 0x80:
            repaired: cython.int = self.repair(data, start, stop)
            if repaired >= 0:
                return repaired
        self.slots[at] = self.hashes.size
        self.text.extend(data, start, stop)
        self.offsets.push(self.text.size)
        self.hashes.push(digest)
        if 2 * self.hashes.size > len(self.slots):
            self.grow()
        return self.hashes.size - 1

    def slot(self, data, start, stop, digest):
        mask: cython.Py_ssize_t = len(self.slots) - 1
        at: cython.Py_ssize_t = digest & mask
        while self.slots[at] >= 0:
            known: cython.int = self.slots[at]
            if self.hashes.items[known] == digest and self.length(known) == stop - start:
                first: cython.Py_ssize_t = self.offsets.items[known]
                if cython.compiled:
                    if memcmp(self.text.raw + first, data + start, stop - start) == 0:
                        break
                elif self.text.raw[first : first + stop - start] == data[start:stop]:
                    break
            at = (at + 1) & mask
        return at

    def grow(self):
        self.slots = memoryview(np.full(4 * len(self.slots), -1, np.int32))
        mask: cython.Py_ssize_t = len(self.slots) - 1
        known: cython.int
        for known in range(self.hashes.size):
            at: cython.Py_ssize_t = self.hashes.items[known] & mask
            while self.slots[at] >= 0:
                at = (at + 1) & mask
            self.slots[at] = known
        return 0

    def raw(self, index):
        if index >= self.hashes.size:
            raise IndexError(index)
        start: cython.Py_ssize_t = self.offsets.items[index]
        return self.text.storage[start : start + self.length(index)].tobytes()

    def length(self, index):
        return self.offsets.items[index + 1] - self.offsets.items[index]

    def copy_to(self, index, out):
        return out.extend(self.text.raw, self.offsets.items[index], self.offsets.items[index + 1])
