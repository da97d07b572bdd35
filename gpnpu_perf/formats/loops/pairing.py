"""Raw events, in time order, to slices and arrows."""

import cython
import numpy as np

if cython.compiled:
    from cython.cimports.gpnpu_perf.formats.loops import events as codes
    from cython.cimports.gpnpu_perf.formats.loops.events import EventTable
    from cython.cimports.gpnpu_perf.timeline.loops.buffers import Int32s, Int64s
else:
    from gpnpu_perf.formats.loops import events as codes
    from gpnpu_perf.formats.loops.events import EventTable
    from gpnpu_perf.timeline.loops.buffers import Int32s, Int64s

i32 = cython.typedef(cython.int)
i64 = cython.typedef(cython.longlong)

_SEARCH_DEPTH = cython.declare(i32, 512)  # keeps a pile of unclosed slices from costing n²
_OPEN = cython.declare(i64, -1)
_HALF_ARROWS = "arrows left out because one end is missing"


def _none_for_each(count):
    return memoryview(np.full(count, -1, np.int32))


@cython.final
@cython.cclass
class Pairing:
    """Event times must not be negative."""

    # Per slice: the events that open and close it (or -1), and its end (or -1).
    opener = cython.declare(Int32s, visibility="readonly")
    closer = cython.declare(Int32s, visibility="readonly")
    end = cython.declare(Int64s, visibility="readonly")
    # Per arrow: its slices. The source is -1 if the arrow's start was on no slice.
    source = cython.declare(Int64s, visibility="readonly")
    sink = cython.declare(Int64s, visibility="readonly")
    events: EventTable
    slice_of: i32[::1]  # per event
    top: i32[::1]  # per track and async stack: the innermost slice
    below: Int32s  # per slice: the next one down its stack
    holder: i32[::1]  # per flow: the slice that it last left
    awaiting: dict  # per track: the sources of arrows that end at its next slice

    def __init__(self, events: EventTable, slice_count: int):
        self.events = events
        self.opener, self.closer = Int32s(slice_count), Int32s(slice_count)
        self.end, self.below = Int64s(slice_count), Int32s(slice_count)
        self.source, self.sink, self.awaiting = Int64s(), Int64s(), {}
        self.slice_of = _none_for_each(events.phase.size if events.flows.size else 0)
        self.top = _none_for_each(events.tracks.size + events.stacks.size)
        self.holder = _none_for_each(events.flows.size)

    def run(self, order: cython.const[i64][::1]) -> None:
        position: cython.Py_ssize_t
        for position in range(len(order)):
            event: i32 = order[position]
            phase: i32 = self.events.phase.items[event]
            if phase <= codes.COMPLETE:
                found: i32 = self._close(event) if phase == codes.END else self._open(event, phase)
                if self.events.flows.size:
                    self.slice_of[event] = found
            elif phase >= codes.FLOW_START:
                self._flow(event, phase)
        for sources in self.awaiting.values():
            for _ in sources:
                self.events.skip(_HALF_ARROWS)

    @cython.cfunc
    def _stack_of(self, event: i32, phase: i32) -> i32:
        if phase != codes.COMPLETE and self.events.detail.items[event]:
            return self.events.tracks.size + self.events.detail.items[event] - 1
        return self.events.track.items[event]

    @cython.cfunc
    @cython.exceptval(-2)
    def _unfinished_at(self, top: i32, time: i64) -> i32:
        while top >= 0 and self.end.items[top] != _OPEN and self.end.items[top] <= time:
            top = self.below.items[top]
        return top

    @cython.cfunc
    def _open(self, event: i32, phase: i32) -> i32:
        time: i64 = self.events.time.items[event]
        stack: i32 = self._stack_of(event, phase)
        new: i32 = self.opener.size
        end: i64 = time + self.events.detail.items[event] if phase == codes.COMPLETE else _OPEN
        top: i32 = self._unfinished_at(self.top[stack], time)
        self.opener.push(event)
        self.closer.push(-1)
        self.end.push(end)
        if top >= 0 and self._start(top) == time and _OPEN < self.end.items[top] < end:
            self.below.push(self.below.items[top])  # the shorter of two is the inner one
            self.below.items[top] = new
            self.top[stack] = top
        else:
            self.below.push(top)
            self.top[stack] = new
        if self.awaiting:
            for source in self.awaiting.pop(stack, ()):
                self._arrow(source, new)
        return new

    @cython.cfunc
    @cython.exceptval(-2)
    def _close(self, event: i32) -> i32:
        events: EventTable = self.events
        stack: i32 = self._stack_of(event, codes.END)
        name: i32 = events.name.items[event]
        category: i32 = events.category.items[event]
        found: i32 = self._unfinished_at(self.top[stack], events.time.items[event])
        self.top[stack] = found
        searched: i32 = 0
        while found >= 0 and searched < _SEARCH_DEPTH:
            opener: i32 = self.opener.items[found]
            if (
                self.end.items[found] == _OPEN
                and (name < 0 or events.name.items[opener] in (name, -1))
                and (category < 0 or events.category.items[opener] == category)
            ):
                self.end.items[found], self.closer.items[found] = events.time.items[event], event
                if found == self.top[stack]:
                    self.top[stack] = self.below.items[found]
                return found
            found = self.below.items[found]
            searched += 1
        events.skip("end events that match no open slice skipped")
        return -1

    @cython.cfunc
    def _start(self, found: i32) -> i64:
        return self.events.time.items[self.opener.items[found]]

    @cython.cfunc
    def _flow(self, event: i32, phase: i32) -> i32:
        events: EventTable = self.events
        flow: i32 = events.detail.items[event]
        track: i32 = events.track.items[event]
        time: i64 = events.time.items[event]
        source: i32 = self.holder[flow]
        if phase >= codes.LINK_START:
            here: i32 = self.slice_of[events.name.items[event]]
        else:
            here = self._unfinished_at(self.top[track], time - 1)
            if here < 0:
                here = self.top[track]  # a producer may mark a slice just after its end
        if phase == codes.FLOW_NEXT:
            if here >= 0 and self._start(here) == time and self.end.items[here] != _OPEN:
                return self._arrow(source, here)
            self.awaiting.setdefault(track, []).append(source)
            return 0
        starts: cython.bint = phase == codes.FLOW_START or phase == codes.LINK_START
        if starts or phase == codes.FLOW_STEP or phase == codes.LINK_STEP:
            self.holder[flow] = here
        elif phase == codes.LINK_CLOSE:
            self.holder[flow] = -1
        if here >= 0 and (starts or (source < 0 and phase == codes.LINK_STEP)):
            return 0
        if here < 0 or source < 0:
            return events.skip(_HALF_ARROWS)
        return self._arrow(source, here)

    @cython.cfunc
    def _arrow(self, source: i32, sink: i32) -> i32:
        """An arrow leaves the slice that begins first, as in trace_processor."""
        if source < 0:
            self.events.skip("arrows with an unknown source")
        elif self._start(source) > self._start(sink):
            source, sink = sink, source
        self.source.push(source)
        return self.sink.push(sink)
