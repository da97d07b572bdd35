"""Who waits for whom, on a core that issues its steps in order to queues that work in order.

The simulator, the hazard check and the readers of recorded runs all take their edges from here:

- A step waits for the data that it names.
- A step on a queue waits for the step ahead of it on that queue.
- A barrier waits for the last step so far on each queue that it joins.
- A blocking step holds the core until it ends. Any other holds it only until it is issued.
- A step that needs a slot is issued once it has one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from functools import cached_property

import numpy as np

from gpnpu_perf.common.threads import in_batches
from gpnpu_perf.trace.graph.loops.chains import follow_chains
from gpnpu_perf.trace.graph.loops.clocks import follow_clocks
from gpnpu_perf.trace.graph.loops.slots import givers_of
from gpnpu_perf.trace.graph.model import NONE, EdgeKind, Edges, Graph
from gpnpu_perf.trace.timeline import Array

#: A step is three operations of its run's graph: step n's fetch is operation 3n, and so on.
FETCH, ISSUE, WORK = range(3)


@dataclass(frozen=True)
class InOrderProgram:
    """The arrays have an entry per step, in program order."""

    queue: Array  # int64: a number from 0, or NONE for the core's own work
    blocks: Array
    is_barrier: Array
    joined_queues: Sequence[int]  # those that a barrier waits for
    data: Edges

    @cached_property
    def ahead(self) -> Array:
        return ahead_in_queue(self.queue)

    @cached_property
    def dependencies(self) -> Edges:
        """What a step needs before it is ready: its data, or the queues that it joins."""
        barriers = np.flatnonzero(self.is_barrier)
        joins = (
            Edges.of(EdgeKind.BARRIER, latest_before(self.queue == queue)[barriers], barriers)
            for queue in (self.joined_queues if len(barriers) else ())
        )
        return Edges.joined(self.data, *joins)

    @cached_property
    def waits(self) -> Edges:
        """All that must end before a step that is issued can start."""
        return Edges.joined(self.dependencies, Edges.into_each(EdgeKind.ORDER, self.ahead))

    @property
    def certain_order(self) -> Edges:
        """All that has ended before a step starts, whatever the timing."""
        return Edges.joined(self.waits, Edges.into_each(EdgeKind.ORDER, latest_before(self.blocks)))

    def clocks(self, queues: int) -> tuple[Array, Array]:
        """Per step and queue, the last step of that queue that is complete, whatever the timing.

        The first array holds as the step starts, and the second once the core has left the step.
        """
        offsets, edges = self.certain_order.by_sink(len(self.queue))
        clock = follow_clocks(self.queue.data, queues, offsets.data, edges.source.data)
        at_start = clock.reshape(-1, queues)
        # The core knows what the last blocking step knew, and that this step is complete.
        last = latest_before(np.append(self.blocks, False))[1:]
        of_core = np.where((last != NONE)[:, None], at_start[last], NONE)
        queued = np.flatnonzero((last != NONE) & (self.queue[last] != NONE))
        of_core[queued, self.queue[last[queued]]] = last[queued]
        return at_start, of_core

    def graph(self, fetched: Array, issue: Array, start: Array, end: Array, gates: Edges) -> Graph:
        """A run of this program. `gates` hold back a step's issue, as a full queue does."""
        steps = np.arange(len(self.queue))
        fetch, issuing, work = 3 * steps + FETCH, 3 * steps + ISSUE, 3 * steps + WORK
        starts, ends = np.empty((2, 3 * len(steps)), np.int64)
        ends[fetch], ends[issuing], ends[work] = fetched, issue, end
        frees_core = np.where(self.blocks, work, issuing)[:-1]
        starts[fetch] = np.append(fetched[:1], ends[frees_core])
        starts[issuing], starts[work] = issue, start
        # The core's own order comes first: a wait that cost nothing is not on the critical path.
        edges = Edges.joined(
            Edges.of(EdgeKind.ORDER, frees_core, fetch[1:]),
            Edges.of(EdgeKind.ORDER, fetch, issuing),
            Edges.of(EdgeKind.ORDER, issuing, work),
            gates.renumbered(work, issuing),
            self.waits.renumbered(work, work),
        )
        return Graph(starts, ends, edges)


def latest_before(is_wanted: Array) -> Array:
    """Per step, the last earlier one that is wanted, or NONE."""
    wanted_at = np.where(is_wanted, np.arange(len(is_wanted)), NONE)
    return np.maximum.accumulate(np.append(NONE, wanted_at))[:-1]


def ahead_in_queue(queue: Array, order: Array | None = None) -> Array:
    """Per operation, the one before it on its queue, or NONE. `order` lists them as issued."""
    issued = np.flatnonzero(queue != NONE) if order is None else order
    issued = issued[np.argsort(queue[issued], kind="stable")]
    earlier, later = issued[:-1], issued[1:]
    same = queue[earlier] == queue[later]
    ahead = np.full(len(queue), NONE)
    ahead[later[same]] = earlier[same]
    return ahead


def slot_givers(users: Array, end: Array, slots: int | None) -> Array:
    """Per operation, the one whose slot it takes over, or NONE. `users` are listed as issued."""
    return givers_of(users.data, end.data, slots or len(users))


# Several in-order cores as one graph, joined by the edges that cross from one to another.
#
# Operations are numbered core after core. An edge may then lead to a lower number, so each walk
# first sorts them by time, which puts every source before its sink.


def core_after_core(edges: Sequence[Edges], counts: Sequence[int]) -> Edges:
    """Each core's own edges, in the joint numbering. `counts` are the cores' operations."""
    firsts = np.cumsum([0, *counts[:-1]])
    return Edges.joined(
        *(
            replace(of_core, source=of_core.source + first, sink=of_core.sink + first)
            for of_core, first in zip(edges, firsts, strict=True)
        )
    )


def joint_path_and_slack(graphs: Sequence[Graph], crossing: Edges) -> tuple[Array, Array]:
    """Per operation, whether it is on the critical path of all cores together, and its slack."""
    start, end = (np.concatenate([getattr(g, edge) for g in graphs]) for edge in ("start", "end"))
    within_cores = core_after_core([graph.edges for graph in graphs], list(map(len, graphs)))
    order, place, edges = _in_time_order(start, Edges.joined(within_cores, crossing))
    joint, on_path = Graph(start[order], end[order], edges), np.zeros(len(order), bool)
    on_path[joint.critical_path()] = True
    return on_path[place], joint.slack()[place]


def joint_clocks(
    programs: Sequence[InOrderProgram], crossing: Edges, start: Array, queues: Sequence[int]
) -> Array:
    """Entry [n, c, q] is the last step of core c's `queues[q]` that is complete as step n starts.

    That holds whatever the timing: `start` may be that of any one run. The entry counts from core
    c's first step, and is NONE if no step is certain to be complete.
    """
    counts = [len(program.queue) for program in programs]
    within_cores = core_after_core([program.certain_order for program in programs], counts)
    order, place, edges = _in_time_order(start, Edges.joined(within_cores, crossing))
    core = np.repeat(np.arange(len(programs)), counts)
    queue = np.concatenate([program.queue for program in programs])
    joint_queue = np.select(
        [queue == number for number in queues],
        [core * len(queues) + q for q in range(len(queues))],
        NONE,
    )[order]
    offsets, edges = edges.by_sink(len(order))
    width = len(programs) * len(queues)
    clock = follow_clocks(joint_queue.data, width, offsets.data, edges.source.data)
    own_number = np.append(order - np.cumsum([0, *counts])[core[order]], NONE)
    return np.asarray(own_number[clock].reshape(len(order), len(programs), len(queues))[place])


def _in_time_order(start: Array, edges: Edges) -> tuple[Array, Array, Edges]:
    """The operations by start, each one's place in that order, and the edges between places."""
    order = np.argsort(start, kind="stable")
    place = np.empty(len(order), np.int64)
    place[order] = np.arange(len(order))
    edges = edges.renumbered(place, place)
    # Only a recorded run can have an edge that leads back in time, and it held nothing up.
    return order, place, edges.take(np.flatnonzero(edges.source < edges.sink))


# Who is to blame while an in-order core waits.
#
# The core may ask for a small read that stands behind a large one, which in turn waits for a load.
# Each part of that wait is charged to the operation that was really working at the time.


class WaitKind(IntEnum):
    """Why the operation that held the core was in its way. Traces store the lower-case names."""

    DEPENDENCY = 0
    IN_ORDER_QUEUE = 1
    QUEUE_FULL = 2
    FETCH = 3


@dataclass(frozen=True)
class Holdups:
    """What held back each operation after it was issued."""

    dependency: Array  # the one of its dependencies that ended last, or NONE
    ready: Array  # its dependencies are complete
    earliest: Array  # and so is the operation ahead of it in its queue
    held_by: Array  # the operation whose end let it start, or NONE

    @staticmethod
    def of(issue: Array, end: Array, dependencies: Edges, ahead: Array) -> "Holdups":
        dependency = dependencies.last_source(end)
        ready, earliest, held_by = (np.empty(len(end), np.int64) for _ in range(3))

        def fill(rows: slice) -> None:
            needed, before, issued = dependency[rows], ahead[rows], issue[rows]
            np.clip(end[needed] * (needed != NONE), issued, end[rows], out=ready[rows])
            free = end[before] * (before != NONE)
            np.maximum(ready[rows], free, out=earliest[rows])
            by_data = np.where(ready[rows] > issued, needed, NONE)
            held_by[rows] = np.where(free > ready[rows], before, by_data)

        in_batches(fill, len(end))
        return Holdups(dependency, ready, earliest, held_by)


@dataclass(frozen=True)
class Stalls:
    """A row per stretch in which the core is blocked by one operation."""

    start: Array
    end: Array
    kind: Array  # WaitKind
    holder: Array  # the operation that works meanwhile
    wanted: Array  # the operation that the core asked for

    @staticmethod
    def of(start: Array, end: Array, kind: WaitKind, holder: Array, wanted: Array) -> "Stalls":
        return Stalls(start, end, np.full(len(start), kind), holder, wanted)

    @staticmethod
    def joined(*parts: "Stalls") -> "Stalls":
        return Stalls(
            *(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(Stalls))
        )

    def take(self, rows: Array) -> "Stalls":
        return Stalls(*(getattr(self, column.name)[rows] for column in fields(self)))

    def of_holder(self, values: Array) -> Array:
        """Per stall, its holder's entry. It is 0 for a fetch, and where the holder is unknown."""
        held = (self.kind != WaitKind.FETCH) & (self.holder != NONE)
        return np.asarray(values[self.holder * held] * held)

    def cut_at(self, moment: Array) -> tuple[Array, "Stalls"]:
        """Each stall cut in two at its holder's `moment`, and the row of each part."""
        cut = self.of_holder(moment)
        row = np.repeat(np.arange(len(cut)), 1 + ((self.start < cut) & (cut < self.end)))
        parts, second = self.take(row), np.flatnonzero(np.diff(row) == 0) + 1
        parts.end[second - 1] = parts.start[second] = cut[row[second]]
        return row, parts

    def charged(self, end: Array, holdups: Holdups) -> tuple[Array, "Stalls"]:
        """Each wait for a dependency cut up by who held it, its last stretch first.

        The array gives the row of this table that each stretch is a part of.
        """
        is_chain = self.kind == WaitKind.DEPENDENCY
        last = np.where(is_chain, self.holder, NONE)
        columns = (self.start, self.end, last, end, holdups.held_by, holdups.dependency)
        rows = follow_chains(*(np.ascontiguousarray(c, np.int64).data for c in columns))
        wait, start, stop, holder, queued = rows
        kind = np.where(queued, int(WaitKind.IN_ORDER_QUEUE), self.kind[wait])
        holder = np.where(is_chain[wait], holder, self.holder[wait])
        return wait, Stalls(start, stop, kind, holder, self.wanted[wait])
