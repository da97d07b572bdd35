"""Walking the args of slices. `timeline.args` describes the layout; C types are in the .pxd."""

import cython
import numpy as np


class BlockReader:
    def __init__(self, block):
        self.sets = memoryview(block.sets)
        self.offsets = memoryview(block.offsets)
        self.tags = memoryview(block.tags)
        self.values = memoryview(block.values)

    def mark_tags(self, present: cython.uchar[::1]):
        tags: cython.const[cython.int][::1] = self.tags
        row: cython.Py_ssize_t
        with cython.nogil:
            for row in range(len(tags)):
                present[tags[row]] = 1

    def rows_of_keys(self, is_kept: cython.const[cython.uchar][::1]) -> tuple:
        """Arrays of offsets, tags and values, with the rows whose key is kept."""
        most: cython.Py_ssize_t = len(self.tags)
        made = (
            np.zeros(len(self.offsets), np.int64),
            np.empty(most, np.int32),
            np.empty(most, np.int64),
        )
        offsets: cython.longlong[::1] = memoryview(made[0])
        tags: cython.int[::1] = memoryview(made[1])
        values: cython.longlong[::1] = memoryview(made[2])
        size: cython.Py_ssize_t = 0
        arg_set: cython.Py_ssize_t
        row: cython.Py_ssize_t
        with cython.nogil:
            for arg_set in range(len(offsets) - 1):
                for row in range(self.offsets[arg_set], self.offsets[arg_set + 1]):
                    tags[size], values[size] = self.tags[row], self.values[row]
                    size += is_kept[self.tags[row] >> 3]
                offsets[arg_set + 1] = size
        return made[0], made[1][:size], made[2][:size]

    def mark_keys(
        self, bit_of_key: cython.const[cython.uint][::1], marks: cython.uint[::1], stretch: tuple
    ):
        """Give each set in the stretch the bits of its keys."""
        offsets: cython.const[cython.longlong][::1] = self.offsets
        tags: cython.const[cython.int][::1] = self.tags
        arg_set: cython.Py_ssize_t
        row: cython.Py_ssize_t
        first: cython.Py_ssize_t = stretch[0]
        stop: cython.Py_ssize_t = stretch[1]
        with cython.nogil:
            for arg_set in range(first, stop):
                bits: cython.uint = 0
                for row in range(offsets[arg_set], offsets[arg_set + 1]):
                    bits |= bit_of_key[tags[row] >> 3]
                marks[arg_set] = bits

    def pick(
        self,
        marks: cython.const[cython.uint][::1],
        wanted_bits: cython.uint,
        column_of_key: cython.const[cython.int][::1],
        kinds: cython.schar[::1],
        values: cython.longlong[::1],
        stretch: tuple,
    ):
        """Overwrite the kind and value of each slice in the stretch that has a wanted key here.

        A key is wanted if it has a column, which is 0 or more. The columns lie end to end.
        """
        sets: cython.const[cython.int][::1] = self.sets
        offsets: cython.const[cython.longlong][::1] = self.offsets
        tags: cython.const[cython.int][::1] = self.tags
        index: cython.Py_ssize_t
        row: cython.Py_ssize_t
        first: cython.Py_ssize_t = stretch[0]
        stop: cython.Py_ssize_t = stretch[1]
        with cython.nogil:
            for index in range(first, stop):
                arg_set: cython.int = sets[index]
                if arg_set < 0 or not marks[arg_set] & wanted_bits:
                    continue
                for row in range(offsets[arg_set], offsets[arg_set + 1]):
                    column: cython.Py_ssize_t = column_of_key[tags[row] >> 3]
                    if column >= 0:
                        kinds[column * len(sets) + index] = tags[row] & 7
                        values[column * len(sets) + index] = self.values[row]


def count_args(
    owners: cython.const[cython.longlong][::1],
    kinds: cython.const[cython.schar][::1],
    counts: cython.longlong[::1],
):
    """Add 1 to the count of each owner that has a value."""
    at: cython.Py_ssize_t
    with cython.nogil:
        for at in range(len(owners)):
            counts[owners[at]] += kinds[at] != 0


def place_args(
    key: cython.int,
    owners: cython.const[cython.longlong][::1],
    kinds: cython.const[cython.schar][::1],
    given: cython.const[cython.longlong][::1],
    next_row: cython.longlong[::1],
    tags: cython.int[::1],
    values: cython.longlong[::1],
):
    """Write each value to its owner's next row."""
    at: cython.Py_ssize_t
    with cython.nogil:
        for at in range(len(owners)):
            if kinds[at]:
                row: cython.longlong = next_row[owners[at]]
                tags[row], values[row] = key << 3 | kinds[at], given[at]
                next_row[owners[at]] = row + 1


class ArgCursor:
    """Gathers one slice's args from all blocks. Where a key repeats, the last one wins."""

    def __init__(self, blocks, string_count):
        self.blocks = [BlockReader(block) for block in blocks]
        self.seen = memoryview(np.zeros(string_count + 1, np.int64))
        self.visit = 0
        widest = sum(int(np.diff(block.offsets).max(initial=0)) for block in blocks)
        values = np.empty(widest + 1, np.int64)
        self.tags = memoryview(np.empty(widest + 1, np.int32))
        self.values = memoryview(values)
        self.reals = memoryview(values.view(np.float64))

    def gather(self, index):
        """Fill `tags` and `values`, and return how many there are."""
        count: cython.Py_ssize_t = 0
        first: cython.longlong = self.visit + 1
        row: cython.Py_ssize_t
        block: BlockReader
        for block in self.blocks:
            arg_set: cython.int = block.sets[index]
            if arg_set < 0:
                continue
            for row in range(block.offsets[arg_set], block.offsets[arg_set + 1]):
                key: cython.int = block.tags[row] >> 3
                # `seen` holds a running number, so it needs no clearing between slices.
                if self.seen[key] < first:
                    self.seen[key] = first + count
                    count += 1
                place: cython.Py_ssize_t = self.seen[key] - first
                self.tags[place] = block.tags[row]
                self.values[place] = block.values[row]
        self.visit += count
        return count

    def flatten(self, slice_count: cython.Py_ssize_t, most: cython.Py_ssize_t) -> tuple:
        """Arrays of slice, tag and value, with a row per arg. There are at most `most`."""
        columns = np.empty(most, np.int32), np.empty(most, np.int32), np.empty(most, np.int64)
        owners: cython.int[::1] = memoryview(columns[0])
        tags: cython.int[::1] = memoryview(columns[1])
        values: cython.longlong[::1] = memoryview(columns[2])
        size: cython.Py_ssize_t = 0
        index: cython.Py_ssize_t
        place: cython.Py_ssize_t
        for index in range(slice_count):
            for place in range(self.gather(index)):
                owners[size] = index
                tags[size] = self.tags[place]
                values[size] = self.values[place]
                size += 1
        return tuple([column[:size] for column in columns])
