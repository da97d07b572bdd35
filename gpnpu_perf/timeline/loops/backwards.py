"""From a run's end back to its start: how late each step could be, and which ones set the end."""

import cython
import numpy as np


def walk_backwards(
    blocks: cython.const[cython.longlong][::1],
    fetched: cython.const[cython.longlong][::1],
    issue: cython.const[cython.longlong][::1],
    end: cython.const[cython.longlong][::1],
    gate: cython.const[cython.longlong][::1],
    offsets: cython.const[cython.longlong][::1],
    awaited: cython.const[cython.longlong][::1],
) -> tuple:
    """Slack, and 1 on the path. Entry 2n is the fetch of step n's code, and 2n + 1 the step.

    Step n is issued after step `gate[n]` has ended, if that is not -1.
    It starts after the earlier steps `awaited[offsets[n]:offsets[n + 1]]` have ended.
    """
    count: cython.Py_ssize_t = len(end)
    results = np.zeros(2 * count, np.int64), np.zeros(2 * count, np.int8)
    slack: cython.longlong[::1] = memoryview(results[0])
    critical: cython.schar[::1] = memoryview(results[1])
    total: cython.longlong = 0
    followed: cython.Py_ssize_t = -1  # the step that the path goes on with; -1 is the core
    step: cython.Py_ssize_t
    for step in range(count):
        if end[step] >= total:
            total, followed = end[step], step
    for step in range(count):
        slack[2 * step + 1] = total - end[step]

    core: cython.longlong = total  # how much later the core could leave this step
    for step in range(count - 1, -1, -1):
        if blocks[step]:
            slack[2 * step + 1] = min(slack[2 * step + 1], core)
        own: cython.longlong = slack[2 * step + 1]
        ready: cython.longlong = issue[step]
        holder: cython.Py_ssize_t = -1
        edge: cython.Py_ssize_t
        earlier: cython.Py_ssize_t
        for edge in range(offsets[step], offsets[step + 1]):
            if end[awaited[edge]] > ready:
                holder = awaited[edge]
                ready = end[holder]
        for edge in range(offsets[step], offsets[step + 1]):
            earlier = awaited[edge]
            slack[2 * earlier + 1] = min(slack[2 * earlier + 1], own + ready - end[earlier])
        if followed == step or (followed < 0 and blocks[step]):
            critical[2 * step + 1], followed = 1, holder

        own += ready - issue[step]
        core = own if blocks[step] else min(core, own)
        earlier = gate[step]
        if earlier >= 0:
            ready = max(fetched[step], end[earlier])
            slack[2 * earlier + 1] = min(slack[2 * earlier + 1], core + ready - end[earlier])
            core += ready - fetched[step]
            if followed < 0 and issue[step] >= ready > fetched[step]:
                followed = earlier
        slack[2 * step], critical[2 * step] = core, followed < 0
    return results
