"""What holds up a chip of several engines: the root of each gap, and the critical path."""

from dataclasses import replace

import numpy as np

from gpnpu_perf.trace.capture import graph as keys
from gpnpu_perf.trace.capture.engines import (
    CAUSE_OF_ROLE,
    IS_ROOT,
    JOINT,
    LATENCY,
    ONE_ENGINE,
    ROOT_LANE,
    is_runtime,
)
from gpnpu_perf.trace.capture.engines.build import (
    EngineGraph,
    copies_issued,
    engine_graph,
    engines_of,
    is_work,
    only_waits,
)
from gpnpu_perf.trace.graph import NONE, EdgeKind
from gpnpu_perf.trace.graph.loops.chains import follow_chains
from gpnpu_perf.trace.timeline import Args, Array, Column, Lane, Role, Slices, Timeline
from gpnpu_perf.trace.timeline.grouping import Lookup, distinct_rows, present

CAUSES = {Role.COMPUTE: "engine", **CAUSE_OF_ROLE}


def with_roots(timeline: Timeline) -> Timeline:
    """A lane per core that says why none of its engines computes.

    The blame goes back from the compute that ends a gap, to whatever held each operation last. So
    an engine that only has nothing to do gets none, and the issue of a copy counts as the copy:

        Vector   AAAA                  BBBB
        Scalar   ............................   waits for B
        Sync          i       i
        DMA             store   load
        root         |store  |load    |
    """
    speaks_for = _waits_of_one_engine(timeline)
    if not speaks_for.any() and not len(timeline.flows.sink):
        return timeline
    engines = engine_graph(timeline)
    if not (engines.role == Role.COMPUTE).any():
        return timeline
    core, start, end, root = _blamed_stretches(engines)
    cause, operation = _causes(timeline, root)
    known = cause >= 0
    core, start, end, cause, operation = (c[known] for c in (core, start, end, cause, operation))
    speaks_for &= ~_is_only_clue(engines, core, start, end)
    lanes, lane_of_core = list(timeline.lanes), np.zeros(len(timeline.cores), np.int64)
    top = min(lane.order for lane in lanes) - 1
    for number in present(core):
        beside = lanes[timeline.slices.lane[engines.row[(engines.core == number).argmax()]]]
        lane_of_core[number] = len(lanes)
        lanes.append(Lane(ROOT_LANE, beside.process, beside.parent, order=top))
    roots = Slices.of(lane_of_core[core], start, end, operation, role=Role.BLOCKED, core=core)
    facts = {
        "cause": Column.of_texts(cause),
        "waiting_on": Column.of_texts(operation),
        IS_ROOT: Column.of_integers(np.ones(len(roots))),
    }
    timeline = timeline.with_args({ONE_ENGINE: Column.of_integers(speaks_for, speaks_for)})
    timeline = replace(timeline, lanes=tuple(lanes), loadable_file=None)
    return timeline.with_slices(roots, Args(timeline.strings, len(roots)).with_columns(facts))


def _waits_of_one_engine(timeline: Timeline) -> Array:
    """Those with an arrow, and those on one of a core's several working lanes.

    A wait on a lane of its own, or on the only lane that computes or waits, is the whole core's.
    """
    slices = timeline.slices
    waits = (slices.role == Role.BLOCKED) & ~is_runtime(timeline)
    among_work = waits & np.isin(slices.lane, present(slices.lane[is_work(slices.role)]))
    counted = among_work | (slices.role == Role.COMPUTE)
    _, pairs = distinct_rows(slices.core[counted], slices.lane[counted])
    lanes = np.bincount([core for core, _ in pairs], minlength=len(timeline.cores))
    found = among_work & (lanes[slices.core] > 1)
    sinks = timeline.flows.sink[timeline.flows.source >= 0]
    found[sinks] |= waits[sinks]
    return np.asarray(found)


def _is_only_clue(engines: EngineGraph, core: Array, start: Array, end: Array) -> Array:
    """The waits with no arrow that end in their first gap, and meet none of these roots.

    Such an engine goes on before any computes, so it did not merely have nothing to do:

        Vector   AAAA            BBBB      no arrow leads to B
        Matrix     ......  issue
    """
    slices, (gap_core, since, until, _) = engines.timeline.slices, _gaps(engines)
    gap = Lookup(gap_core, until).first(slices.core, slices.start + 1)
    ends_in_gap = (np.append(since, 0)[gap] < slices.end) & (slices.end <= np.append(until, 0)[gap])
    root = Lookup(core, end).first(slices.core, slices.start + 1)
    meets_root = (root != NONE) & (np.append(start, 0)[root] < slices.end)
    return np.asarray(ends_in_gap & ~meets_root & ~only_waits(engines.timeline))


def _gaps(engines: EngineGraph) -> tuple[Array, Array, Array, Array]:
    """Each gap's core, start and end, and the operation that starts there or else ends the run."""
    graph, parts = engines.graph, []
    for core in present(engines.core[engines.role == Role.COMPUTE]):
        on_core = engines.core == core
        work = np.flatnonzero(on_core & (engines.role == Role.COMPUTE))
        work = np.append(
            work[np.argsort(graph.start[work], kind="stable")], engines.last_of(on_core)
        )
        slices = engines.timeline.slices
        first = slices.start[engines.row[on_core]].min()
        since = np.maximum.accumulate(np.append(first, graph.end[work[:-1]]))
        until = np.append(graph.start[work[:-1]], graph.end[work[-1]])
        parts.append(np.array([np.full(len(work), core), since, until, work])[:, since < until])
    cores, starts, ends, operations = np.concatenate(parts, axis=1)
    return cores, starts, ends, operations


def _blamed_stretches(engines: EngineGraph) -> tuple[Array, Array, Array, Array]:
    """The core, start, end and root slice of each stretch of a gap."""
    graph, role, timeline = engines.graph, engines.role, engines.timeline
    core, since, until, ender = _gaps(engines)
    # A wait with an arrow, a signal or a slice of no length passes the blame on.
    copy = copies_issued(timeline)
    passes = only_waits(timeline)[engines.row] | (role == Role.NONE) | (graph.start == graph.end)
    passes |= (role == Role.QUEUED) & (copy[engines.row] == NONE)
    bearer = np.append(np.where(passes, graph.held_by, np.arange(len(graph))), NONE)
    while ((further := bearer[bearer]) != bearer).any():
        bearer = further
    held_by = bearer[graph.held_by]
    by_arrow = np.append(graph.edges.kind, NONE)[graph.holding_edge] == EdgeKind.DATA
    # A delay beyond the usual belongs to a recorded dependency, but not to the order of a lane.
    unexplained = graph.start - np.append(graph.end, 0)[graph.held_by] - engines.latency
    resumes = graph.start[ender] == until
    is_recent = by_arrow[ender] & (until - unexplained[ender] > since)
    until = until - np.where(resumes & ~is_recent, unexplained[ender], 0)
    last = np.where(resumes, held_by[ender], bearer[ender])
    columns = (since, until, last, graph.end, held_by, held_by)
    gap, start, end, holder, _ = follow_chains(*(np.ascontiguousarray(c).data for c in columns))
    blamed_from = (graph.start - engines.latency)[holder]
    start = np.where(by_arrow[holder], start, np.maximum(start, blamed_from))

    stands_for = np.where(copy != NONE, copy, np.arange(len(copy)))
    kept = np.flatnonzero((holder != NONE) & (start < end) & ~engines.is_runtime[holder])
    kept = kept[np.lexsort((start[kept], gap[kept]))]
    gap, start, end, root = gap[kept], start[kept], end[kept], stands_for[engines.row[holder[kept]]]
    opens = np.ones(len(kept) + 1, bool)
    opens[1:-1] = (np.diff(gap) != 0) | (np.diff(root) != 0) | (start[1:] != end[:-1])
    return core[gap[opens[:-1]]], start[opens[:-1]], end[opens[1:]], root[opens[:-1]]


def _causes(timeline: Timeline, roots: Array) -> tuple[Array, Array]:
    """The string ids of each root's cause, or -1, and of its operation."""
    strings, role, name = timeline.strings, timeline.slices.role[roots], timeline.slices.name[roots]
    stated, waiting_on = (c.texts()[roots] for c in timeline.args.columns("cause", "waiting_on"))
    cause = np.where(role == Role.BLOCKED, stated, strings.intern_all(map(CAUSES.get, Role))[role])
    operation = np.where((role == Role.BLOCKED) & (waiting_on >= 0), waiting_on, name)
    computes = role == Role.COMPUTE
    pair, pairs = distinct_rows(name[computes], engines_of(timeline)[roots[computes]])
    texts = (f"{strings.get(op)} on {strings.get(engine)}" for op, engine in pairs)
    operation[computes] = strings.intern_all(texts)[pair]
    return cause, operation


def path_columns(timeline: Timeline) -> dict[str, Column]:
    """One path for cores that wait for each other, and else one for each core."""
    engines, slices = engine_graph(timeline), timeline.slices
    graph, core = engines.graph, engines.core
    slack, skipped, latency = np.full((3, len(slices)), -1)
    slack[engines.row] = np.iinfo(np.int64).max
    np.minimum.at(slack, engines.row, np.maximum(graph.slack(), 0))
    is_joint = bool((core[graph.edges.source] != core[graph.edges.sink]).any())
    for among in [core >= 0] if is_joint else [core == number for number in present(core)]:
        path = graph.critical_path(engines.last_of(among))
        # A signal has no role, so its time goes with the delay before the next slice.
        is_signal = engines.role[path] == Role.NONE
        delay = np.cumsum(engines.latency[path] + is_signal * (graph.end - graph.start)[path])
        opens = ~is_signal & (np.diff(engines.row[path], prepend=NONE) != 0)
        rows, entered = engines.row[path[opens]], graph.start[path[opens]]
        covered = np.append(0, np.maximum.accumulate(slices.end[rows]))[:-1]  # pipelines overlap
        skipped[rows] = np.clip(covered, entered, slices.end[rows]) - slices.start[rows]
        latency[rows] = np.minimum(np.diff(delay[opens], prepend=0), entered - covered)
    on_path = skipped >= 0
    return {
        keys.SLACK: Column.of_integers(slack, (slack >= 0) & (slices.core >= 0)),
        keys.CRITICAL: Column.of_integers(on_path, on_path),
        keys.SKIPPED: Column.of_integers(skipped, skipped > 0),
        LATENCY: Column.of_integers(latency, latency > 0),
        JOINT: Column.of_integers(on_path, on_path & is_joint),
    }
