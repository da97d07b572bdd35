"""What is certain to be complete before what, whatever the timing.

The core issues in order, and each of the four DMA queues completes in order. So all that is
known at any point is how far each queue has got: a vector clock of four steps.
"""

import numpy as np

from gpnpu_perf.kernel.loops.clocks import follow_clocks
from gpnpu_perf.kernel.program import Barrier
from gpnpu_perf.kernel.stream import QUEUES, Stream


class Order:
    def __init__(self, stream: Stream) -> None:
        waits, barriers = stream.waits, stream.is_a(Barrier).astype(np.int64)
        inputs = (stream.queue, stream.blocks, barriers, waits.offsets, waits.awaited)
        at_start, of_core = follow_clocks(*(column.data for column in inputs))
        #: Per step and queue, the last DMA that is complete before the step moves its first byte.
        self.at_start = at_start
        #: Per step, the step from which the core knows that it is complete.
        self.retired_at = np.arange(len(stream.order))
        for queue in QUEUES.values():
            dmas = np.flatnonzero(stream.queue == queue)
            self.retired_at[dmas] = np.searchsorted(of_core[queue :: len(QUEUES)], dmas)
