"""Growing columns and a hash table for the compiled loops. C types are in buffers.pxd.

All but growing works without the GIL, so that threads can each fill their own.
"""

import cython
import numpy as np

if cython.compiled:
    from cython.cimports.libc.string import memcpy

COMPILED: object = cython.compiled


def _grown(storage, used, needed):
    # Pages of the spare half cost nothing until they are written.
    larger = np.empty(max(needed, 2 * len(storage)), storage.dtype)
    larger[:used] = storage[:used]
    return larger


class Int32s:
    def __init__(self, capacity: int = 64):
        self.storage = np.empty(max(capacity, 1), np.int32)
        self.items = memoryview(self.storage)
        self.size = 0

    def push(self, value):
        if self.size == len(self.items):
            self.grow()
        self.items[self.size] = value
        self.size += 1
        return 0

    def grow(self):
        self.storage = _grown(self.storage, self.size, 0)
        self.items = memoryview(self.storage)
        return 0

    def array(self) -> np.ndarray:
        return self.storage[: self.size]


class Int64s:
    def __init__(self, capacity: int = 64):
        self.storage = np.empty(max(capacity, 1), np.int64)
        self.items = memoryview(self.storage)
        self.size = 0

    def push(self, value):
        if self.size == len(self.items):
            self.grow()
        self.items[self.size] = value
        self.size += 1
        return 0

    def grow(self):
        self.storage = _grown(self.storage, self.size, 0)
        self.items = memoryview(self.storage)
        return 0

    def array(self) -> np.ndarray:
        return self.storage[: self.size]


class Bytes:
    """`raw` is `items` with no check of bounds, for writing into room that was reserved."""

    def __init__(self):
        self.storage, self.size = np.empty(0, np.uint8), 0
        self.reserve(256)

    def push(self, value):
        if self.size == len(self.items):
            self.reserve(1)
        self.items[self.size] = value
        self.size += 1
        return 0

    def extend(self, data, start, stop):
        if self.size + stop - start > len(self.items):
            self.reserve(stop - start)
        if cython.compiled:
            memcpy(self.raw + self.size, data + start, stop - start)
        else:
            self.items[self.size : self.size + stop - start] = data[start:stop]
        self.size += stop - start
        return 0

    def put(self, data):
        return self.extend(data, 0, len(data))

    def reserve(self, more):
        self.storage = _grown(self.storage, self.size, self.size + more)
        self.items = memoryview(self.storage)
        if cython.compiled:
            self.raw = cython.address(self.items[0])
        else:
            self.raw = self.items
        return 0

    def take(self):
        """The content so far, which leaves the buffer empty."""
        content = self.storage[: self.size].tobytes()
        self.size = 0
        return content

    def array(self) -> np.ndarray:
        return self.storage[: self.size]


class KeyTable:
    """Numbers the distinct triples of integers, from 0, in the order first seen."""

    def __init__(self):
        self.words = Int64s()
        self.slots = memoryview(np.full(64, -1, np.int32))
        self.size = 0

    def slot(self, a, b, c):
        # Ids mostly count up, so eight in a row get slots side by side: one miss of the cache.
        mixed: cython.ulonglong = cython.cast(cython.ulonglong, a >> 3) * 0x7FEB352D
        mixed = (mixed ^ (mixed >> 32) ^ cython.cast(cython.ulonglong, b)) * 0x2C1B3C6D
        mixed = (mixed ^ (mixed >> 32) ^ cython.cast(cython.ulonglong, c)) * 0x297A2D39
        mask: cython.Py_ssize_t = len(self.slots) - 1
        at: cython.Py_ssize_t = ((mixed ^ (mixed >> 32) ^ (mixed >> 16)) + (a & 7)) & mask
        while self.slots[at] >= 0:
            word: cython.Py_ssize_t = 3 * cython.cast(cython.Py_ssize_t, self.slots[at])
            if (
                self.words.items[word] == a
                and self.words.items[word + 1] == b
                and self.words.items[word + 2] == c
            ):
                break
            at = (at + 9) & mask  # past such a run. An odd step reaches every slot
        return at

    def find(self, a, b, c):
        """The key's number, or -1."""
        return self.slots[self.slot(a, b, c)]

    def index(self, a, b, c):
        """The key's number, adding it if it is new."""
        at: cython.Py_ssize_t = self.slot(a, b, c)
        if self.slots[at] >= 0:
            return self.slots[at]
        self.words.push(a)
        self.words.push(b)
        self.words.push(c)
        self.slots[at] = self.size
        self.size += 1
        if 2 * self.size > len(self.slots):
            self.grow()
        return self.size - 1

    def grow(self):
        self.slots = memoryview(np.full(4 * len(self.slots), -1, np.int32))
        key: cython.Py_ssize_t
        for key in range(self.size):
            at: cython.Py_ssize_t = self.slot(
                self.words.items[3 * key],
                self.words.items[3 * key + 1],
                self.words.items[3 * key + 2],
            )
            self.slots[at] = key
        return 0

    def clear(self) -> None:
        np.asarray(self.slots).fill(-1)
        self.size = self.words.size = 0

    def index_all(self, keys: cython.const[cython.longlong][::1]) -> np.ndarray:
        """The number of each triple in `keys`, which has them end to end."""
        result = np.empty(len(keys) // 3, np.int32)
        numbers: cython.int[::1] = memoryview(result)
        at: cython.Py_ssize_t
        with cython.nogil:
            for at in range(len(numbers)):
                numbers[at] = self.index(keys[3 * at], keys[3 * at + 1], keys[3 * at + 2])
        return result

    def keys(self) -> np.ndarray:
        return self.words.array().reshape(-1, 3)
