"""Passes over a program's steps that follow every byte: for hazards, dependencies and origins."""

import cython
import numpy as np

if cython.compiled:
    from cython.cimports.gpnpu_perf.trace.timeline.loops.buffers import Int64s
    from cython.cimports.libc.string import memmove
else:
    from gpnpu_perf.trace.timeline.loops.buffers import Int64s

i32 = cython.typedef(cython.int)
i64 = cython.typedef(cython.longlong)
index = cython.typedef(cython.Py_ssize_t)

_UNORDERED = cython.declare(i32, 0)
_IN_FLIGHT = cython.declare(i32, 1)
_FOREIGN = cython.declare(i32, 2)
_MANY_PIECES = cython.declare(i32, 16)
_END = cython.declare(i64, 1 << 62)


@cython.final
@cython.cclass
class Ranges:
    """Disjoint ranges in address order, as rows of low, high, step and tensor. -1 is none.

    The ranges cover every address, so `holding` always finds one. The spare rows lie where the
    last edit was, so a run of edits side by side moves nothing.
    """

    storage: object
    items: i64[::1]
    count: index
    gap: index  # the row before which the spare ones lie
    spare: index

    def __init__(self):
        self.storage = np.empty(64, np.int64)
        self.items = memoryview(self.storage)
        self.clear()

    @cython.cfunc
    def clear(self) -> i32:
        self.count, self.gap, self.spare = 1, 1, len(self.items) // 4 - 1
        return self._put(0, 0, _END, -1, -1)

    @cython.cfunc
    @cython.inline
    def at(self, row: index, field: index) -> i64:
        return self.items[4 * (row if row < self.gap else row + self.spare) + field]

    @cython.cfunc
    @cython.exceptval(-1)
    def holding(self, address: i64) -> index:
        low: index = 0
        high: index = self.count - 1
        while low < high:
            middle: index = (low + high) >> 1
            if self.at(middle, 1) <= address:
                low = middle + 1
            else:
                high = middle
        return low

    @cython.cfunc
    def assign(self, low: i64, high: i64, step: i64, tensor: i64) -> i32:
        """Replace the rows under a range by one, and keep what sticks out at either end."""
        first: index = self.holding(low)
        last: index = self.holding(high - 1)
        head: index = self.at(first, 0) < low
        end: i64 = self.at(last, 1)
        last_step: i64 = self.at(last, 2)
        last_tensor: i64 = self.at(last, 3)
        self._resize(last + 1, head + (end > high) - (last - first))
        if head:
            self._put(first, self.at(first, 0), low, self.at(first, 2), self.at(first, 3))
        self._put(first + head, low, high, step, tensor)
        return self._put(first + head + 1, high, end, last_step, last_tensor) if end > high else 0

    @cython.cfunc
    def _resize(self, stop: index, more: index) -> i32:
        """Add rows before row `stop`, or take them away."""
        if not more:
            return 0
        if more > self.spare:
            self._move_gap(self.count)
            self.spare += len(self.items) // 4
            self.storage = np.concatenate([self.storage, self.storage])
            self.items = memoryview(self.storage)
        self._move_gap(stop)
        self.count += more
        self.gap += more
        self.spare -= more
        return 0

    @cython.cfunc
    def _move_gap(self, gap: index) -> i32:
        size: index = 4 * abs(gap - self.gap)
        low: index = 4 * min(gap, self.gap)
        source: index = low + 4 * self.spare * (gap > self.gap)
        target: index = low + 4 * self.spare * (gap < self.gap)
        if cython.compiled and size:
            memmove(
                cython.address(self.items[target]), cython.address(self.items[source]), 8 * size
            )
        elif size:
            self.storage[target : target + size] = self.storage[source : source + size]
        self.gap = gap
        return 0

    @cython.cfunc
    def _put(self, row: index, low: i64, high: i64, step: i64, tensor: i64) -> i32:
        at: index = 4 * (row if row < self.gap else row + self.spare)
        self.items[at], self.items[at + 1] = low, high
        self.items[at + 2], self.items[at + 3] = step, tensor
        return 0


@cython.final
@cython.cclass
class MemoryScan:
    """`check.hazards.Accesses` describes the columns. After each step, for every byte:

    - `fills` has the step that wrote it last, and the tensor that it was written as. A read is safe
      if that step is certain to be complete, and the tensor is the one being read.
    - `readers` has, per queue, the last DMA that reads it without blocking the core. Queues
      complete in order, so if that DMA is complete, so are all earlier readers on its queue. A
      write is safe if these DMAs and the last writer are certain to be complete.

    "Certain" means under any timing, which `stream.Order` decides.
    """

    #: Rows of: finding, step, earlier step, tensor, low, high, the tensor found there.
    found = cython.declare(Int64s, visibility="readonly")
    order: cython.const[i64][::1]
    queue: cython.const[i64][::1]
    blocks: cython.const[i64][::1]
    iterations: cython.const[i64][::1]
    at_start: cython.const[i64][::1]
    retired_at: cython.const[i64][::1]
    view_offsets: cython.const[i64][::1]
    views: cython.const[i64][::1]
    strides: cython.const[i64][::1]
    space: cython.const[i64][::1]
    padding_offsets: cython.const[i64][::1]
    padding: cython.const[i64][::1]
    depth: index
    fills: list  # per memory: who last wrote each byte, and as which tensor (-1 for junk)
    readers: list  # per memory and queue: the last DMA to read it without blocking the core
    junk: Int64s  # rows of view, low and high: unfilled padding that the step reads
    # The view being followed.
    tensor: i64
    low: i64
    high: i64

    def __init__(self, stream, order, accesses):
        self.order, self.queue = stream.order.data, stream.queue.data
        self.blocks, self.iterations = stream.blocks.data, stream.iterations.ravel().data
        self.at_start, self.retired_at = order.at_start.data, order.retired_at.data
        self.view_offsets, self.views = accesses.view_offsets.data, accesses.views.ravel().data
        self.strides, self.space = accesses.strides.ravel().data, accesses.space.data
        self.padding_offsets = accesses.padding_offsets.data
        self.padding = accesses.padding.ravel().data
        self.depth = stream.iterations.shape[1]
        self.fills, self.readers = [Ranges() for _ in range(3)], [Ranges() for _ in range(12)]
        self.found, self.junk = Int64s(), Int64s()

    def host_fills(self, tensor: i64, low: i64, high: i64) -> None:
        fills: Ranges = self.fills[self.space[tensor]]
        fills.assign(low, high, -1, tensor)

    def host_reads(self, tensor: i64, low: i64, high: i64) -> None:
        self.tensor, self.low, self.high = tensor, low, high
        self._read(len(self.order), 0)

    def run(self) -> None:
        step: index
        view: index
        row: index
        for step in range(len(self.order)):
            reads: index = self.view_offsets[2 * self.order[step]]
            writes: index = self.view_offsets[2 * self.order[step] + 1]
            self.junk.size = 0
            for view in range(reads, writes):
                self._locate(step, view)
                self._read(step, view - reads)
            for view in range(writes, self.view_offsets[2 * self.order[step] + 2]):
                self._locate(step, view)
                self._write(step)
            if self.queue[step] < 0:
                continue
            # A copy of unfilled padding fills nothing: mark those bytes of its target as junk.
            for row in range(0, self.junk.size, 3):
                self._locate(step, writes + self.junk.items[row])
                fills: Ranges = self.fills[self.space[self.tensor]]
                low: i64 = self.low + self.junk.items[row + 1]
                fills.assign(low, self.low + self.junk.items[row + 2], step, -1)
            for view in range(reads, reads if self.blocks[step] else writes):
                self._locate(step, view)
                readers: Ranges = self.readers[4 * self.space[self.tensor] + self.queue[step]]
                readers.assign(self.low, self.high, step, -1)

    @cython.cfunc
    def _locate(self, step: index, view: index) -> i32:
        self.tensor, self.low = self.views[3 * view], self.views[3 * view + 1]
        loop: index
        for loop in range(self.depth):
            stride: i64 = self.strides[self.depth * view + loop]
            self.low += stride * self.iterations[self.depth * step + loop]
        self.high = self.low + self.views[3 * view + 2]
        return 0

    @cython.cfunc
    def _read(self, step: index, view: index) -> i32:
        fills: Ranges = self.fills[self.space[self.tensor]]
        first: index = fills.holding(self.low)
        stop: index = fills.holding(self.high - 1) + 1
        settled: cython.bint = True
        latest: i64 = -1
        row: index
        for row in range(first, stop):
            writer: i64 = fills.at(row, 2)
            if step < len(self.order) and self._may_be_moving(writer, step):
                self._report(_UNORDERED, step, fills, row)
            if fills.at(row, 3) != self.tensor:
                self._report(_FOREIGN, step, fills, row)
                self._note_junk(view, fills.at(row, 0), fills.at(row, 1))
                settled = False
            settled = settled and (writer < 0 or self.retired_at[writer] <= step)
            latest = max(latest, writer)
        # Pieces whose writers the core knows to be complete can cause no race any more, so they
        # are joined. Reading a tensor of many tiles many times would otherwise take quadratic time.
        if settled and stop - first > _MANY_PIECES:
            fills.assign(self.low, self.high, latest, self.tensor)
        return 0

    @cython.cfunc
    def _note_junk(self, view: index, low: i64, high: i64) -> i32:
        row: index
        for row in range(self.padding_offsets[self.tensor], self.padding_offsets[self.tensor + 1]):
            start: i64 = max(self.padding[2 * row], low, self.low)
            end: i64 = min(self.padding[2 * row + 1], high, self.high)
            if start < end:
                self.junk.push(view)
                self.junk.push(start - self.low)
                self.junk.push(end - self.low)
        return 0

    @cython.cfunc
    def _write(self, step: index) -> i32:
        fills: Ranges = self.fills[self.space[self.tensor]]
        self._require_still(step, fills)
        queue: index
        for queue in range(4):
            readers: Ranges = self.readers[4 * self.space[self.tensor] + queue]
            if self._require_still(step, readers) > 1:
                # Whatever is ordered after this write is ordered after those readers too.
                readers.assign(self.low, self.high, -1, -1)
        return fills.assign(self.low, self.high, step, self.tensor)

    @cython.cfunc
    def _require_still(self, step: index, users: Ranges) -> i32:
        """Returns how many pieces of the view some step has used."""
        used: i32 = 0
        row: index
        for row in range(users.holding(self.low), users.holding(self.high - 1) + 1):
            user: i64 = users.at(row, 2)
            used += user >= 0
            if self._may_be_moving(user, step):
                self._report(_IN_FLIGHT, step, users, row)
        return used

    @cython.cfunc
    def _may_be_moving(self, earlier: i64, step: index) -> cython.bint:
        if earlier < 0 or earlier == step or self.queue[earlier] < 0:
            return False  # the host's and the core's own work is complete in program order
        return self.at_start[4 * step + self.queue[earlier]] < earlier

    @cython.cfunc
    def _report(self, finding: i32, step: index, ranges: Ranges, row: index) -> i32:
        self.found.push(finding)
        self.found.push(step)
        self.found.push(ranges.at(row, 2))
        self.found.push(self.tensor)
        self.found.push(max(self.low, ranges.at(row, 0)))
        self.found.push(min(self.high, ranges.at(row, 1)))
        return self.found.push(ranges.at(row, 3))


def copies_awaited(
    order: cython.const[i64][::1],
    queue: cython.const[i64][::1],
    awaitable: cython.const[i64][::1],
    iterations: cython.const[i64][::1],
    offsets: cython.const[i64][::1],
    views: cython.const[i64][::1],
    strides: cython.const[i64][::1],
    tensors: index,
):
    """Pairs of a step and a DMA that it waits for, as `FlowTracker` would find them if unrolled.

    Instruction n has the views from `offsets[n]` on, as rows of role, tensor, offset and size. By
    role, it waits for their fills (0), waits for their uses (1), reads them (2) or writes them (3).
    Queues complete in order, so a step waits for at most one DMA of each.
    """
    depth: index = len(iterations) // len(order)
    # Per tensor, the last reader on each queue, and then the last writer.
    users: list = [Ranges() for _ in range(5 * tensors)]
    latest: i64[::1] = memoryview(np.empty(4, np.int64))
    pairs: Int64s = Int64s()
    ranges: Ranges
    step: index
    view: index
    kind: index
    row: index
    for step in range(len(order)):
        latest[0] = latest[1] = latest[2] = latest[3] = -1
        for view in range(offsets[order[step]], offsets[order[step] + 1]):
            role: i64 = views[4 * view]
            low: i64 = views[4 * view + 2]
            for row in range(depth):
                low += strides[depth * view + row] * iterations[depth * step + row]
            high: i64 = low + views[4 * view + 3]
            if role >= 2:
                ranges = users[5 * views[4 * view + 1] + (queue[step] if role == 2 else 4)]
                ranges.assign(low, high, step if awaitable[step] else -1, -1)
                continue
            for kind in range(0 if role else 4, 5):
                ranges = users[5 * views[4 * view + 1] + kind]
                for row in range(ranges.holding(low), ranges.holding(high - 1) + 1):
                    copy: i64 = ranges.at(row, 2)
                    if copy >= 0 and not (role and queue[copy] == queue[step]):
                        latest[queue[copy]] = max(latest[queue[copy]], copy)
        for kind in range(4):
            if latest[kind] >= 0:
                pairs.push(step)
                pairs.push(latest[kind])
    return pairs.array()


def views_in(program, step_type, numbers: dict):
    """For `Uses.of`: the views, and their columns as rows. New tensors are added to `numbers`."""
    views: list = []
    rows: Int64s = Int64s(10 * len(program))
    position: index
    is_write: index
    for position, step in enumerate(program):
        if isinstance(step, step_type):
            for is_write in range(2):
                for view in step.writes if is_write else step.reads:
                    views.append(view)
                    low: i64 = view.offset
                    nbytes: i64 = view.nbytes
                    rows.push(position)
                    rows.push(is_write)
                    rows.push(numbers.setdefault(view.tensor, len(numbers)))
                    rows.push(low)
                    rows.push(low + nbytes)
    return views, rows.array()


def earlier_uses(uses: cython.const[i64][::1]):
    """For `Uses.meetings`. Rows, by memory, of: memory, low, high, writes, is written later."""
    writers: Ranges = Ranges()
    readers: Ranges = Ranges()  # the reads since the last write, as the head of a list in `links`
    links: Int64s = Int64s()  # rows of a read, and where the next row is or else -1
    found: Int64s = Int64s()
    use: index
    row: index
    for use in range(len(uses) // 5):
        if use and uses[5 * use] != uses[5 * use - 5]:
            writers.clear()
            readers.clear()
        low: i64 = uses[5 * use + 1]
        high: i64 = uses[5 * use + 2]
        for row in range(writers.holding(low), writers.holding(high - 1) + 1):
            if writers.at(row, 2) >= 0:
                found.push(use)
                found.push(writers.at(row, 2))
        if uses[5 * use + 3]:
            for row in range(readers.holding(low), readers.holding(high - 1) + 1):
                link: i64 = readers.at(row, 2)
                while link >= 0:
                    found.push(use)
                    found.push(links.items[link])
                    link = links.items[link + 1]
            writers.assign(low, high, use, -1)
            readers.assign(low, high, -1, -1)
        elif uses[5 * use + 4]:
            while low < high:
                row = readers.holding(low)
                end: i64 = min(readers.at(row, 1), high)
                links.push(use)
                links.push(readers.at(row, 2))
                readers.assign(low, end, links.size - 2, -1)
                low = end
    return found.array()


@cython.final
@cython.cclass
class Origins:
    """A memory that holds where each byte came from. `check.provenance` describes a value."""

    origins: list  # that all memories share
    held: Ranges  # a place in `origins` or else -1, and the address that its offset 0 would have

    def __init__(self, origins: list):
        self.origins, self.held = origins, Ranges()

    def fill(self, address: i64, nbytes: i64, origin, offset: i64) -> None:
        self.origins.append(origin)
        number: i64 = -1 if origin is None else len(self.origins) - 1
        self.held.assign(address, address + nbytes, number, address - offset)

    def copy(self, address: i64, nbytes: i64, target: "Origins", to: i64) -> None:
        """`target` is another memory."""
        row: index
        shift: i64 = to - address
        for row in range(self.held.holding(address), self.held.holding(address + nbytes - 1) + 1):
            low: i64 = max(self.held.at(row, 0), address) + shift
            high: i64 = min(self.held.at(row, 1), address + nbytes) + shift
            target.held.assign(low, high, self.held.at(row, 2), self.held.at(row, 3) + shift)

    def value(self, address: i64, nbytes: i64) -> tuple:
        runs: list = []
        row: index
        for row in range(self.held.holding(address), self.held.holding(address + nbytes - 1) + 1):
            low: i64 = max(self.held.at(row, 0), address)
            size: i64 = min(self.held.at(row, 1), address + nbytes) - low
            number: i64 = self.held.at(row, 2)
            origin = None if number < 0 else self.origins[number]
            offset: i64 = 0 if number < 0 else low - self.held.at(row, 3)
            if runs:
                before, same, start = runs[len(runs) - 1]
                if same == origin and (number < 0 or start + before == offset):
                    size, offset = size + runs.pop()[0], start
            runs.append((size, origin, offset))
        return tuple(runs)
