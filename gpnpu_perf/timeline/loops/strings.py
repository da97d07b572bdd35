"""Each distinct text once, as valid UTF-8, under a small integer. C types are in strings.pxd."""

from collections.abc import Iterable

import cython
import numpy as np

if not cython.compiled:
    from gpnpu_perf.timeline.loops.buffers import Bytes, Int32s, Int64s


@cython.cfunc
@cython.exceptval(-1)
def _digest(data: bytes, start: cython.Py_ssize_t, stop: cython.Py_ssize_t) -> cython.int:
    mixed: cython.uint = 0x11C9DC5
    index: cython.Py_ssize_t
    for index in range(start, stop):
        byte: cython.uchar = data[index]
        mixed = ((mixed ^ byte) * 0x1000193) & 0x7FFFFFFF
    return mixed ^ (mixed >> 15)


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

    def intern_range(self, data, start, stop):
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
            valid: bytes = data[start:stop].decode("utf-8", "replace").encode()
            if valid != data[start:stop]:
                self.repaired += 1
                return self.intern_range(valid, 0, len(valid))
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
                shift: cython.Py_ssize_t = self.offsets.items[known] - start
                index: cython.Py_ssize_t = start
                while index < stop:
                    byte: cython.uchar = data[index]
                    if self.text.items[shift + index] != byte:
                        break
                    index += 1
                if index == stop:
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
        at: cython.Py_ssize_t
        for at in range(self.offsets.items[index], self.offsets.items[index + 1]):
            out.push(self.text.items[at])
        return 0
