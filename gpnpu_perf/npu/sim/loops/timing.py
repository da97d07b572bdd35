"""The pass that gives each step its times. `sim.engine.Schedule` says what they mean."""

import cython
import numpy as np

if cython.compiled:
    from cython.cimports.gpnpu_perf.trace.graph.loops.slots import SlotPool
else:
    from gpnpu_perf.trace.graph.loops.slots import SlotPool

i64 = cython.typedef(cython.longlong)
index = cython.typedef(cython.Py_ssize_t)


def time_steps(
    fetch_cycles: cython.const[i64][::1],
    cycles: cython.const[i64][::1],
    blocks: cython.const[i64][::1],
    is_copy: cython.const[i64][::1],
    ahead: cython.const[i64][::1],
    offsets: cython.const[i64][::1],
    source: cython.const[i64][::1],
    slots: i64,
    setup: i64,
    latency: i64,
    most_cycles: i64,
) -> np.ndarray:
    """A row each for reached, issue, start, end, slot giver and first byte.

    Step n is ready once the steps `source[offsets[n]:offsets[n + 1]]` have ended, and starts once
    `ahead[n]` has too. `reached` has a last entry for the end of the program, so each row has one
    more entry than there are steps. A run that passes `most_cycles` gives no rows.
    """
    times = np.zeros((6, len(cycles) + 1), np.int64)
    times[4] = -1
    reached: i64[::1] = memoryview(times[0])
    issue: i64[::1] = memoryview(times[1])
    start: i64[::1] = memoryview(times[2])
    end: i64[::1] = memoryview(times[3])
    giver: i64[::1] = memoryview(times[4])
    first_byte: i64[::1] = memoryview(times[5])
    pool: SlotPool = SlotPool(min(slots, len(cycles)))
    step: index
    edge: index
    for step in range(len(cycles)):
        issue[step] = reached[step] + fetch_cycles[step]
        if is_copy[step]:
            giver[step] = pool.take()
            if giver[step] >= 0:
                issue[step] = max(issue[step], end[giver[step]])
        ready: i64 = issue[step]
        for edge in range(offsets[step], offsets[step + 1]):
            ready = max(ready, end[source[edge]])
        start[step] = max(ready, end[ahead[step]]) if ahead[step] >= 0 else ready
        # A copy's latency passes while it queues. Its set-up needs the engine, and so does not.
        first_byte[step] = start[step]
        if is_copy[step]:
            first_byte[step] = max(start[step], ready + latency) + setup
        end[step] = first_byte[step] + cycles[step]
        if end[step] > most_cycles:
            return times[:0]
        if is_copy[step]:
            pool.hold(step, end[step])
        reached[step + 1] = end[step] if blocks[step] else issue[step]
    return times
