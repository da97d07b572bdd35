"""The table of raw events that both scanners fill. C types are in events.pxd."""

from collections import namedtuple
from typing import Any

import cython
import numpy as np

if not cython.compiled:
    from gpnpu_perf.trace.timeline.loops.buffers import Bytes, Int32s, Int64s, KeyTable
    from gpnpu_perf.trace.timeline.loops.strings import StringPool

# Phases, and what each keeps in `detail`.
BEGIN, END = 0, 1  # 0, or 1 + the number of an async stack
COMPLETE = 2  # the duration; for an instant, -1 less what a BEGIN would have
COUNTER = 3  # the value's bits
METADATA = 4
FLOW_START, FLOW_STEP, FLOW_END, FLOW_NEXT = 5, 6, 7, 8  # the flow; bound by track and time
# Flows that a slice's own event carries. `detail` is the flow, and `name` is that event.
LINK_START, LINK_STEP, LINK_END = 9, 10, 11  # Chrome's bind_id
LINK_JOIN, LINK_CLOSE = 12, 13  # Perfetto's flow_ids (a start or a step) and terminating_flow_ids
INSTANT = -1  # the `detail` of an instant on its own track

# Kinds of track, with the rest of their keys.
THREAD = 0  # pid, tid
UUID = 1  # uuid
ASYNC = 2  # pid, name
PROCESS = 3  # pid
GLOBAL = 4
SERIES = 5  # pid, name
THREAD_COUNTER = 6  # the thread's track, name
GPU_QUEUE = 7  # the queue's number

INT, REAL, TEXT, BOOL, JSON, UINT, POINTER = 1, 2, 3, 4, 5, 6, 7  # as timeline.Kind

# Compiled, the names above are C variables, except GPU_QUEUE. Python code finds them here.
CODES: Any = namedtuple(
    "Codes", "end complete counter metadata thread uuid named process thread_counter"
)(END, COMPLETE, COUNTER, METADATA, THREAD, UUID, (ASYNC, SERIES), PROCESS, THREAD_COUNTER)


class Malformed(Exception):
    """These bytes break the format."""


class TooDeep(Exception):
    """A value is nested past the limit."""


class EventTable:
    def __init__(self, input_bytes: int = 0):
        # Room that is never written costs nothing, and saves copying as the columns grow.
        events = min(input_bytes // 24, 1 << 24)
        self.strings = StringPool()
        self.tracks, self.stacks, self.flows = KeyTable(), KeyTable(), KeyTable()
        self.phase, self.stack_tracks = Bytes(), Int32s()
        self.track, self.name, self.category = Int32s(events), Int32s(events), Int32s(events)
        self.time, self.detail, self.arg_offsets = Int64s(events), Int64s(events), Int64s(events)
        self.arg_tags, self.arg_values = Int32s(4 * events), Int64s(4 * events)
        self.arg_offsets.push(0)
        self.skipped, self.differences = {}, {}
        self.slow_steps = 0  # how often the scanner has taken the GIL for an event
        word = np.zeros(1, np.float64)
        self.real, self.real_bits = memoryview(word), memoryview(word.view(np.int64))

    def clear(self) -> None:
        """Forget all but the texts."""
        for table in (self.tracks, self.stacks, self.flows, self.skipped, self.differences):
            table.clear()
        self.phase.size = self.stack_tracks.size = self.slow_steps = 0
        self.time.size = self.detail.size = self.track.size = 0
        self.name.size = self.category.size = 0
        self.arg_offsets.size = 1
        self.drop_args()

    def add(self, phase, time, detail, track, name, category):
        """Append an event, which owns the args added since the one before. Returns its index."""
        row: cython.Py_ssize_t = self.phase.size
        self.phase.push(phase)
        self.arg_offsets.push(self.arg_tags.size)
        # These columns have one capacity. A call to `push` for each costs a tenth of the scan.
        if row == len(self.time.items):
            self.grow()
        self.time.items[row], self.detail.items[row] = time, detail
        self.track.items[row], self.name.items[row] = track, name
        self.category.items[row] = category
        self.time.size = self.detail.size = self.track.size = row + 1
        self.name.size = self.category.size = row + 1
        return row

    def grow(self):
        self.time.grow()
        self.detail.grow()
        self.track.grow()
        self.name.grow()
        return self.category.grow()

    def add_arg(self, key, kind, value):
        row: cython.Py_ssize_t = self.arg_tags.size
        if row == len(self.arg_tags.items):
            self.arg_tags.grow()
            self.arg_values.grow()
        self.arg_tags.items[row], self.arg_values.items[row] = key << 3 | kind, value
        self.arg_tags.size = self.arg_values.size = row + 1
        return 0

    def async_track(self, stack, pid, name):
        """Async events with one id nest, on the track that the first of them names."""
        if stack == self.stack_tracks.size:
            self.stack_tracks.push(self.tracks.index(ASYNC, pid, name))
        return self.stack_tracks.items[stack]

    def append(
        self,
        table: object,
        text_of: cython.const[cython.int][::1],
        track_of: cython.const[cython.int][::1],
        stack_of: cython.const[cython.int][::1],
        flow_of: cython.const[cython.int][::1],
    ) -> None:
        """Add the events of another table, given the number here of each of its texts and keys."""
        other: EventTable = table
        first: cython.int = self.phase.size
        row: cython.Py_ssize_t
        first_arg: cython.Py_ssize_t = self.arg_tags.size
        self.append_args(other, text_of)
        with cython.nogil:
            for row in range(other.stacks.size):
                if stack_of[row] == self.stack_tracks.size:
                    self.stack_tracks.push(track_of[other.stack_tracks.items[row]])
            for row in range(other.phase.size):
                self.arg_tags.size = first_arg + other.arg_offsets.items[row + 1]
                phase: cython.int = other.phase.items[row]
                detail: cython.longlong = other.detail.items[row]
                track: cython.int = track_of[other.track.items[row]]
                name: cython.int = other.name.items[row]
                category: cython.int = other.category.items[row]
                stack: cython.longlong = INSTANT - detail if phase == COMPLETE else detail
                if phase >= FLOW_START:
                    detail = flow_of[detail]
                elif phase <= COMPLETE and stack > 0:
                    stack = stack_of[stack - 1] + 1
                    detail = INSTANT - stack if phase == COMPLETE else stack
                    track = self.stack_tracks.items[stack - 1]
                if phase >= LINK_START:
                    name += first
                elif phase != COUNTER and name >= 0:
                    name = text_of[name]
                category = text_of[category] if category >= 0 else -1
                self.add(phase, other.time.items[row], detail, track, name, category)
        self.drop_args()

    def append_args(self, other, text_of):
        first: cython.Py_ssize_t = self.arg_tags.size
        while first + other.arg_tags.size > len(self.arg_tags.items):
            self.arg_tags.grow()
            self.arg_values.grow()
        tags: cython.int[::1] = self.arg_tags.items
        values: cython.longlong[::1] = self.arg_values.items
        their_tags: cython.int[::1] = other.arg_tags.items
        their_values: cython.longlong[::1] = other.arg_values.items
        arg: cython.Py_ssize_t
        with cython.nogil:
            for arg in range(other.arg_tags.size):
                kind: cython.int = their_tags[arg] & 7
                value: cython.longlong = their_values[arg]
                tags[first + arg] = text_of[their_tags[arg] >> 3] << 3 | kind
                values[first + arg] = text_of[value] if kind in (TEXT, JSON) else value
        return 0

    def tracks_in_use(self) -> list:
        """Those with a slice or a counter sample."""
        used: cython.uchar[::1] = memoryview(np.zeros(self.tracks.size, np.uint8))
        row: cython.Py_ssize_t
        for row in range(self.phase.size):
            if self.phase.items[row] <= COUNTER:
                used[self.track.items[row]] = 1
        return np.flatnonzero(used).tolist()

    def drop_args(self):
        """Forget the args that no event owns yet."""
        self.arg_tags.size = self.arg_values.size = self.arg_offsets.items[self.phase.size]
        return 0

    def bits_of(self, value):
        self.real[0] = value
        return self.real_bits[0]

    def skip(self, what):
        """Count something that was skipped or repaired."""
        self.slow_steps += 1
        self.skipped[what] = self.skipped.get(what, 0) + 1
        return 0

    def differ(self, what):
        """Count something that trace_processor reads otherwise."""
        self.slow_steps += 1
        self.differences[what] = self.differences.get(what, 0) + 1
        return 0
