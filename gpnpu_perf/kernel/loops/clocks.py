"""The vector clocks of `kernel.order`."""

import cython
import numpy as np

i64 = cython.typedef(cython.longlong)
index = cython.typedef(cython.Py_ssize_t)


def follow_clocks(
    queue: cython.const[i64][::1],
    blocks: cython.const[i64][::1],
    is_barrier: cython.const[i64][::1],
    offsets: cython.const[i64][::1],
    awaited: cython.const[i64][::1],
) -> tuple:
    """Four entries a step: what it knows as it starts, and what the core knows once past it."""
    results = np.full(4 * len(queue), -1, np.int64), np.full(4 * len(queue), -1, np.int64)
    at_start: i64[::1] = memoryview(results[0])
    of_core: i64[::1] = memoryview(results[1])
    tails: i64[::1] = memoryview(np.full(4, -1, np.int64))
    step: index
    other: index
    row: index
    for step in range(len(queue)):
        for other in range(4):
            core: i64 = of_core[4 * step - 4 + other] if step else -1
            known: i64 = core
            # After the step's own waits come the queues' last DMAs. A barrier awaits the PLS's.
            for row in range(offsets[step], offsets[step + 1] + 4):
                place: index = row - offsets[step + 1]
                earlier: i64 = -1
                if place < 0:
                    earlier = awaited[row]
                elif place == queue[step] or (is_barrier[step] and place >= 2):
                    earlier = tails[place]
                if earlier >= 0:
                    own: cython.bint = queue[earlier] == other
                    known = max(known, earlier if own else at_start[4 * earlier + other])
            at_start[4 * step + other] = known
            if blocks[step]:
                core = step if queue[step] == other else known
            of_core[4 * step + other] = core
        if queue[step] >= 0:
            tails[queue[step]] = step
    return results
