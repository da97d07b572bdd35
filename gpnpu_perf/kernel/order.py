"""What is certain to be complete before what, whatever the timing.

The core issues in order, and each of the four DMA queues completes in order. So all that is
known at any point is how far each queue has got: a vector clock of four positions.
"""

from collections.abc import Sequence

from gpnpu_perf.kernel.program import (
    Barrier,
    Instruction,
    Load,
    Read,
    Step,
    Store,
    Transfer,
    Write,
    blocks,
)

QUEUES: dict[type, int] = {Load: 0, Store: 1, Read: 2, Write: 3}
Clock = tuple[int, ...]
_NOTHING: Clock = (-1,) * len(QUEUES)


class Order:
    """The happens-before relation of a program without loops. Instructions go by position."""

    def __init__(self, program: Sequence[Instruction]) -> None:
        self._queue = [QUEUES.get(type(instruction)) for instruction in program]
        self._at_start: list[Clock] = []
        #: Per instruction, the position from which the core knows that it is complete.
        self.retired_at = [
            len(program) if queue is not None else position
            for position, queue in enumerate(self._queue)
        ]
        #: Per instruction, the positions of the DMAs that its `after` names.
        self.dependencies: list[tuple[int, ...]] = []
        #: (position, flow id) of each wait for a flow that nothing issued earlier.
        self.unissued: list[tuple[int, int]] = []
        self._follow(program)

    def complete_before(self, earlier: int, later: int) -> bool:
        """Whether `earlier` has moved its last byte before `later` moves its first."""
        queue = self._queue[earlier]
        if queue is None:
            return earlier < later
        return self._at_start[later][queue] >= earlier

    def _follow(self, program: Sequence[Instruction]) -> None:
        core = _NOTHING
        at_end: dict[int, Clock] = {}
        tails = [_NOTHING] * len(QUEUES)
        pending: list[list[int]] = [[] for _ in QUEUES]
        retired = [0] * len(QUEUES)
        latest: dict[int, int] = {}
        for position, step in enumerate(program):
            known = core
            needs = self._resolve(position, step.after, latest) if isinstance(step, Step) else ()
            for dependency in needs:
                known = _merge(known, at_end[dependency])
            queue = self._queue[position]
            if queue is not None:
                known = _merge(known, tails[queue])
            elif isinstance(step, Barrier):
                known = _merge(_merge(known, tails[QUEUES[Read]]), tails[QUEUES[Write]])
            self._at_start.append(known)
            self.dependencies.append(needs)
            if isinstance(step, Transfer) and queue is not None:
                known = (*known[:queue], position, *known[queue + 1 :])
                at_end[position] = tails[queue] = known
                pending[queue].append(position)
                latest[step.flow] = position
            if isinstance(step, Step) and known != core and blocks(step):
                core = known
                for index, waiting in enumerate(pending):
                    while retired[index] < len(waiting) and waiting[retired[index]] <= core[index]:
                        self.retired_at[waiting[retired[index]]] = position
                        retired[index] += 1

    def _resolve(
        self, position: int, flows: tuple[int, ...], latest: dict[int, int]
    ) -> tuple[int, ...]:
        if not flows:
            return ()
        self.unissued += [(position, flow) for flow in flows if flow and flow not in latest]
        return tuple(latest[flow] for flow in flows if flow and flow in latest)


def _merge(a: Clock, b: Clock) -> Clock:
    # Spelt out for speed: it runs a few times for every step.
    (a0, a1, a2, a3), (b0, b1, b2, b3) = a, b
    return (
        a0 if a0 > b0 else b0,
        a1 if a1 > b1 else b1,
        a2 if a2 > b2 else b2,
        a3 if a3 > b3 else b3,
    )
