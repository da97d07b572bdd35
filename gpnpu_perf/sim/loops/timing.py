"""The pass that gives each step its times. `sim.engine.Schedule` says what they mean."""

import cython
import numpy as np

if cython.compiled:
    from cython.cimports.gpnpu_perf.timeline.loops.buffers import Int64s
else:
    from gpnpu_perf.timeline.loops.buffers import Int64s

i32 = cython.typedef(cython.int)
i64 = cython.typedef(cython.longlong)
index = cython.typedef(cython.Py_ssize_t)

# As `WaitKind` and `QUEUES` number them.
_DEPENDENCY = cython.declare(i32, 0)
_IN_ORDER_QUEUE = cython.declare(i32, 1)
_QUEUE_FULL = cython.declare(i32, 2)
_FETCH = cython.declare(i32, 3)
_FIRST_PLS_QUEUE = cython.declare(i32, 2)


@cython.final
@cython.cclass
class Timing:
    #: A row each for reached, issue, ready, start, end and dependency.
    times = cython.declare(object, visibility="readonly")
    edges = cython.declare(Int64s, visibility="readonly")
    stalls = cython.declare(Int64s, visibility="readonly")
    now = cython.declare(i64, visibility="readonly")  # the core's time
    reached: i64[::1]
    issue: i64[::1]
    ready: i64[::1]
    start: i64[::1]
    end: i64[::1]
    dependency: i64[::1]
    held_by: i64[::1]  # the step whose end let this one start
    tails: i64[::1]  # per queue, its last step
    oldest: i64[::1]  # per ELS queue, the place in `descriptors` of the first that holds a slot
    descriptors: list  # per ELS queue, its steps
    unjoined: Int64s  # the no-wait transfers since the last barrier

    def __init__(self, count: int):
        self.times = np.zeros((6, count), np.int64)
        self.reached, self.issue, self.ready = map(memoryview, self.times[:3])
        self.start, self.end, self.dependency = map(memoryview, self.times[3:])
        self.held_by = memoryview(np.zeros(count, np.int64))
        self.tails = memoryview(np.full(4, -1, np.int64))
        self.oldest, self.descriptors = memoryview(np.zeros(2, np.int64)), [Int64s(), Int64s()]
        self.edges, self.stalls, self.unjoined, self.now = Int64s(), Int64s(), Int64s(), 0

    def run(
        self,
        queue: cython.const[i64][::1],
        cycles: cython.const[i64][::1],
        blocks: cython.const[i64][::1],
        no_wait: cython.const[i64][::1],
        is_barrier: cython.const[i64][::1],
        wait_offsets: cython.const[i64][::1],
        awaited: cython.const[i64][::1],
        miss_offsets: cython.const[i64][::1],
        missed_lines: cython.const[i64][::1],
        fill_cycles: i64,
        free_slots: i64,
        most_cycles: i64,
    ) -> int:
        """Returns the run's length. It stops once that is past `most_cycles`."""
        step: index
        row: index
        for step in range(len(queue)):
            unit: index = queue[step]
            self.reached[step] = self.now
            for row in range(miss_offsets[step], miss_offsets[step + 1]):
                self._stall(step, self.now, self.now + fill_cycles, _FETCH, missed_lines[row], step)
                self.now += fill_cycles
                if self.now > most_cycles:
                    return self.now
            if 0 <= unit < _FIRST_PLS_QUEUE:
                if free_slots:
                    free_slots -= 1
                else:
                    self._await_slot(step)
                descriptors: Int64s = self.descriptors[unit]
                descriptors.push(step)
            self.dependency[step] = -1
            for row in range(wait_offsets[step], wait_offsets[step + 1]):
                self._edge(awaited[row], step)
                self._depend(step, awaited[row])
            if is_barrier[step]:
                self._join_streams(step)
            self._time(step, unit, cycles[step])
            if self.end[step] > most_cycles:
                return self.end[step]
            if blocks[step]:
                if unit >= 0 or self.ready[step] > self.now:
                    self._block(step, step if unit >= 0 else self.dependency[step])
                self.now = self.end[step]
            elif no_wait[step]:
                self.unjoined.push(step)
        return self._drain(len(queue))

    @cython.cfunc
    def _await_slot(self, step: index) -> i32:
        first: i64 = -1
        first_queue: index = 0
        unit: index
        for unit in range(_FIRST_PLS_QUEUE):
            descriptors: Int64s = self.descriptors[unit]
            if self.oldest[unit] < descriptors.size:
                rival: i64 = descriptors.items[self.oldest[unit]]
                if first < 0 or self.end[rival] < self.end[first] + (rival < first):
                    first, first_queue = rival, unit
        self.oldest[first_queue] += 1
        if self.end[first] > self.now:
            self._stall(step, self.now, self.end[first], _QUEUE_FULL, first, step)
            self.now = self.end[first]
        return 0

    @cython.cfunc
    def _depend(self, step: index, earlier: i64) -> i32:
        latest: i64 = self.dependency[step]
        if earlier >= 0 and (latest < 0 or self.end[earlier] > self.end[latest]):
            self.dependency[step] = earlier
        return 0

    @cython.cfunc
    def _join_streams(self, step: index) -> i32:
        row: index
        for row in range(self.unjoined.size):
            self._edge(self.unjoined.items[row], step)
        self.unjoined.size = 0
        for row in range(_FIRST_PLS_QUEUE, 4):
            self._depend(step, self.tails[row])
        return 0

    @cython.cfunc
    def _time(self, step: index, unit: index, cycles: i64) -> i32:
        holder: i64 = self.dependency[step]
        start: i64 = max(self.now, self.end[holder] if holder >= 0 else 0)
        self.issue[step], self.ready[step] = self.now, start
        if unit >= 0:
            if self.tails[unit] >= 0 and self.end[self.tails[unit]] > start:
                holder = self.tails[unit]
                start = self.end[holder]
            self.tails[unit] = step
        self.start[step], self.end[step], self.held_by[step] = start, start + cycles, holder
        return 0

    @cython.cfunc
    def _drain(self, step_count: index) -> i64:
        total: i64 = self.now
        last: i64 = -1
        unit: index
        for unit in range(4):
            if self.tails[unit] >= 0 and self.end[self.tails[unit]] > total:
                last = self.tails[unit]
                total = self.end[last]
        if last >= 0:
            self._block(step_count, last)
        return total

    @cython.cfunc
    def _block(self, step: index, wanted: i64) -> i32:
        """Charge the wait for `wanted` to the chain of transfers that move meanwhile."""
        holder: i64 = wanted
        kind: i32 = _DEPENDENCY
        while self.start[holder] > self.now:
            self._stall(step, self.start[holder], self.end[holder], kind, holder, wanted)
            if self.held_by[holder] != self.dependency[holder]:
                kind = _IN_ORDER_QUEUE
            holder = self.held_by[holder]
        return self._stall(step, self.now, self.end[holder], kind, holder, wanted)

    @cython.cfunc
    def _edge(self, earlier: i64, later: i64) -> i32:
        self.edges.push(earlier)
        return self.edges.push(later)

    @cython.cfunc
    def _stall(self, step: i64, start: i64, end: i64, kind: i32, holder: i64, wanted: i64) -> i32:
        self.stalls.push(step)
        self.stalls.push(start)
        self.stalls.push(end)
        self.stalls.push(kind)
        self.stalls.push(holder)
        return self.stalls.push(wanted)
