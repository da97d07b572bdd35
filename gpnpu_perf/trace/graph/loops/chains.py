"""Cuts each wait into the stretches in which one operation after another holds it up."""

import cython

if cython.compiled:
    from cython.cimports.gpnpu_perf.trace.timeline.loops.buffers import Bytes, Int64s
else:
    from gpnpu_perf.trace.timeline.loops.buffers import Bytes, Int64s

i64 = cython.typedef(cython.longlong)


def follow_chains(
    since: cython.const[i64][::1],
    until: cython.const[i64][::1],
    last: cython.const[i64][::1],
    end: cython.const[i64][::1],
    held_by: cython.const[i64][::1],
    dependency: cython.const[i64][::1],
) -> tuple:
    """Columns of wait, start, end, holder, and 1 once the chain has passed a queue's order.

    Wait n ends with the operation `last[n]`, which may be -1. Going back in time, the blame passes
    from an operation to the one that held it, for as long as that one ends inside the wait.
    """
    room: cython.Py_ssize_t = 2 * len(since)  # what is never written costs nothing
    waits: Int64s = Int64s(room)
    starts: Int64s = Int64s(room)
    stops: Int64s = Int64s(room)
    holders: Int64s = Int64s(room)
    in_queue: Bytes = Bytes()
    wait: cython.Py_ssize_t
    for wait in range(len(since)):
        holder: i64 = last[wait]
        stop: i64 = until[wait]
        queued: i64 = 0
        while True:
            earlier: i64 = held_by[holder] if holder >= 0 else -1
            goes_on: cython.bint = earlier >= 0 and since[wait] < end[earlier] < stop
            waits.push(wait)
            starts.push(end[earlier] if goes_on else since[wait])
            stops.push(stop)
            holders.push(holder)
            in_queue.push(queued)
            if not goes_on:
                break
            queued |= earlier != dependency[holder]
            holder, stop = earlier, end[earlier]
    return waits.array(), starts.array(), stops.array(), holders.array(), in_queue.array()
