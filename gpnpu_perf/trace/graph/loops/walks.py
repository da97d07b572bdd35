"""Passes over a graph. Except in `sources_first`, edges lead from lower numbers to higher ones.

Operation n waits for the operations `source[offsets[n]:offsets[n + 1]]`. Links have no direction.
"""

import cython
import numpy as np

i64 = cython.typedef(cython.longlong)
index = cython.typedef(cython.Py_ssize_t)


def last_to_end(
    time: cython.const[i64][::1], sink: cython.const[i64][::1], count: index
) -> np.ndarray:
    """Per operation, its edge with the latest time, or -1. The first edge wins a tie."""
    result = np.full(count, -1, np.int64)
    last: i64[::1] = memoryview(result)
    edge: index
    for edge in range(len(time)):
        rival: i64 = last[sink[edge]]
        if rival < 0 or time[edge] > time[rival]:
            last[sink[edge]] = edge
    return result


def first_of_each_group(count: index, links: cython.const[i64][::1]):
    """Per number below `count`, the lowest that pairs in `links` lead to from it."""
    result = np.arange(count, dtype=np.int64)
    lower: i64[::1] = memoryview(result)
    at: index
    for at in range(0, len(links), 2):
        one: i64 = links[at]
        other: i64 = links[at + 1]
        while lower[one] != lower[other]:  # climb the higher side, and hang it under the other
            if lower[one] < lower[other]:
                one, other = other, one
            above: i64 = lower[one]
            lower[one] = lower[other]
            one = above
    for at in range(count):
        lower[at] = lower[lower[at]]
    return result


def group_by_sink(sink: cython.const[i64][::1], count: index) -> tuple:
    """The offsets, and the edges in the order of their sinks."""
    ends, order = np.zeros(count + 2, np.int64), np.empty(len(sink), np.int64)
    offsets: i64[::1] = memoryview(ends)
    rows: i64[::1] = memoryview(order)
    at: index
    for at in range(len(sink)):
        offsets[sink[at] + 2] += 1
    for at in range(count):
        offsets[at + 2] += offsets[at + 1]
    # Entry n + 1 is where operation n's edges begin, and becomes where they end.
    for at in range(len(sink)):
        rows[offsets[sink[at] + 1]] = at
        offsets[sink[at] + 1] += 1
    return ends[: count + 1], order


def sources_first(
    wanted: cython.const[i64][::1], offsets: cython.const[i64][::1], source: cython.const[i64][::1]
) -> np.ndarray:
    """The operations in the `wanted` order, except that each comes after its sources.

    The search is depth first. It skips a source that is on its stack, which closes a circle.
    """
    result = np.empty(len(wanted), np.int64)
    order: i64[::1] = memoryview(result)
    stack: i64[::1] = memoryview(np.empty(len(wanted), np.int64))
    next_edge: i64[::1] = memoryview(np.full(len(wanted), -1, np.int64))  # -1 until it is met
    done: index = 0
    place: index
    for place in range(len(wanted)):
        depth: index = 0
        met: i64 = wanted[place]
        while True:
            if met >= 0 and next_edge[met] < 0:
                stack[depth], next_edge[met] = met, offsets[met]
                depth += 1
            if not depth:
                break
            top: i64 = stack[depth - 1]
            if next_edge[top] < offsets[top + 1]:
                met = source[next_edge[top]]
                next_edge[top] += 1
            else:
                order[done], met = top, -1
                done += 1
                depth -= 1
    return result


def path_back_from(last: i64, held_by: cython.const[i64][::1]) -> np.ndarray:
    result = np.empty(len(held_by), np.int64)
    path: i64[::1] = memoryview(result)
    size: index = 0
    while last >= 0:
        path[size], last = last, held_by[last]
        size += 1
    return result[:size]


def replay_forwards(
    start: cython.const[i64][::1],
    ready_then: cython.const[i64][::1],
    duration: cython.const[i64][::1],
    offsets: cython.const[i64][::1],
    rows: cython.const[i64][::1],
    source: cython.const[i64][::1],
    lag: cython.const[i64][::1],
    is_cut: cython.const[cython.uchar][::1],
) -> np.ndarray:
    """Each operation's end, if it starts as long after it is ready as it did then.

    `offsets` lead to `rows`, and those to the edges. One with no edge left keeps its `start`.
    """
    result = np.empty(len(duration), np.int64)
    end: i64[::1] = memoryview(result)
    unbound: i64 = -(1 << 60)
    operation: index
    at: index
    with cython.nogil:
        for operation in range(len(duration)):
            ready: i64 = unbound
            for at in range(offsets[operation], offsets[operation + 1]):
                if not is_cut[rows[at]]:
                    ready = max(ready, end[source[rows[at]]] + lag[rows[at]])
            shift: i64 = 0 if ready == unbound else ready - ready_then[operation]
            end[operation] = start[operation] + shift + duration[operation]
    return result


def slack_backwards(
    slack: i64[::1],
    offsets: cython.const[i64][::1],
    source: cython.const[i64][::1],
    margin: cython.const[i64][::1],
) -> None:
    """A source can be late by its edge's margin plus the sink's own slack. `slack` is lowered so.

    Going from the last operation to the first, a sink's slack is final before its sources' is.
    """
    operation: index
    edge: index
    for operation in range(len(slack) - 1, -1, -1):
        for edge in range(offsets[operation], offsets[operation + 1]):
            slack[source[edge]] = min(slack[source[edge]], slack[operation] + margin[edge])
