"""Which slice encloses which. Slices come sorted by thread, then start, the longest first."""

import cython
import numpy as np

i64 = cython.typedef(cython.longlong)
index = cython.typedef(cython.Py_ssize_t)


def parents(
    thread: cython.const[i64][::1], start: cython.const[i64][::1], end: cython.const[i64][::1]
) -> np.ndarray:
    """Per slice, the innermost one that is open when it starts, or -1.

    That is the slice before it or one of that slice's ancestors, so the parents serve as a stack.
    """
    result = np.full(len(start), -1, np.int64)
    parent: i64[::1] = memoryview(result)
    row: index
    for row in range(1, len(start)):
        outer: i64 = row - 1 if thread[row - 1] == thread[row] else -1
        while outer >= 0 and end[outer] <= start[row]:
            outer = parent[outer]
        parent[row] = outer
    return result


def innermost(
    thread: cython.const[i64][::1],
    end: cython.const[i64][::1],
    parent: cython.const[i64][::1],
    on: cython.const[i64][::1],
    begun: cython.const[i64][::1],
    until: cython.const[i64][::1],
) -> np.ndarray:
    """The innermost slice around each stretch, which lasts `until` a time on the thread `on`.

    `begun` counts the slices that sort before its start or with it.
    """
    result = np.empty(len(on), np.int64)
    found: i64[::1] = memoryview(result)
    row: index
    for row in range(len(on)):
        outer: i64 = begun[row] - 1
        if outer >= 0 and thread[outer] != on[row]:
            outer = -1
        while outer >= 0 and end[outer] < until[row]:
            outer = parent[outer]
        found[row] = outer
    return result
