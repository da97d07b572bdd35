"""Each core's critical path and each activity's slack, as args.

Most of a path may be the host's time, which is no slice of the core's. So each activity on the path
also says how the time since the one before it was spent, and the view `gpnpu_path` lays that out.
"""

import numpy as np

from gpnpu_perf.trace.capture import graph as keys
from gpnpu_perf.trace.capture.graph.build import CaptureGraph, Engine, graph_of_slices
from gpnpu_perf.trace.capture.graph.streams import latest_per
from gpnpu_perf.trace.capture.host import HostKind
from gpnpu_perf.trace.graph import NONE, EdgeKind
from gpnpu_perf.trace.timeline import Array, Column, NewArgs, Role, Timeline
from gpnpu_perf.trace.timeline.args import SparseColumn
from gpnpu_perf.trace.timeline.grouping import is_among


def path_columns(timeline: Timeline) -> NewArgs:
    capture = graph_of_slices(timeline)
    streams = capture.streams
    slack = np.maximum(capture.graph.slack(capture.body)[capture.body], 0)
    skipped, before = np.full(len(streams), -1), np.zeros((len(Engine), len(streams)), np.int64)
    activity_of = np.full(len(capture.graph), NONE)
    activity_of[capture.body] = np.arange(len(streams))
    for last in latest_per(streams.core, streams.end, len(timeline.cores)).tolist():
        if last == NONE:
            continue
        path = capture.graph.critical_path(capture.body[last])
        activity = activity_of[path]
        is_own = (activity != NONE) & (streams.core[activity] == streams.core[last])
        start, spent = _time_on(capture, path, is_own)
        own = activity[is_own]
        skipped[own] = start[is_own] - streams.start[own]
        # Everything up to an activity of this core is credited to that activity.
        before[:, own] = np.diff(np.cumsum(spent, axis=1)[:, is_own], prepend=0)
    columns = {
        keys.SLACK: Column.of_integers(slack),
        keys.CRITICAL: Column.of_integers(skipped >= 0, skipped >= 0),
        keys.SKIPPED: Column.of_integers(skipped, skipped > 0),
        **{
            key: Column.of_integers(row, row > 0)
            for key, row in zip(keys.BEFORE, before, strict=True)
        },
    }
    return {key: SparseColumn(streams.rows, column) for key, column in columns.items()}


def _time_on(capture: CaptureGraph, path: Array, is_own: Array) -> tuple[Array, Array]:
    """When the path enters each operation, and per engine the time that it and its lag take.

    The core's own activities are left out of that time, since they are slices themselves.
    """
    graph, engine = capture.graph, capture.engine[path]
    covered = np.maximum.accumulate(graph.end[path])
    previous_end = np.append(graph.start[path[0]], covered[:-1])
    start = np.maximum(graph.start[path], previous_end)  # neighbours may overlap a little
    lag, previous = start - previous_end, np.append(engine[0], engine[:-1])
    waits_itself = np.isin(path, capture.body[capture.body != capture.arrival])
    of_lag = np.select([engine == Engine.HOST, waits_itself], [Engine.HOST, engine], Engine.LAUNCH)
    # Only a short lag is the cost of starting an activity. The rest is unexplained.
    streams, starting = capture.streams, of_lag == Engine.LAUNCH
    longest = np.where(previous == Engine.HOST, streams.longest_launch, streams.reaction)
    lag[starting] = np.minimum(lag, longest)[starting]
    spent, place = np.zeros((len(Engine), len(path)), np.int64), np.arange(len(path))
    spent[of_lag, place] = lag
    spent[engine, place] += np.where(is_own, 0, covered - start)
    return start, spent


def fixed_delay(capture: CaptureGraph) -> int:
    """The time on the run's critical path that no edge or recorded work explains.

    A replay keeps it as it was, though a change may well shorten it. Here it is `~`:

        host    op op launch ~~~~~~~~ op launch      sync..........~~~~~|
        stream           AAAA                 ~~~~~~~BBBB~~~~CCCCCC

    Only what exceeds the usual delay of its kind counts. A host may go unrecorded for as long as
    the longest launch, since an interpreter runs between its ops.
    """
    graph, streams, threads = capture.graph, capture.streams, capture.threads
    events, slices = streams.events, streams.events.slices

    def inside(rows: Array) -> Array:
        found = np.zeros(len(graph), bool)
        found[capture.instant] = threads.inside(
            slices.lane[rows], slices.start[rows], slices.end[rows]
        )
        return found

    path, first = graph.critical_path(capture.body[streams.end.argmax()]), streams.start.min()
    covered = np.maximum.accumulate(np.maximum(graph.end[path], first))
    sink, lag = path[1:], graph.start[path[1:]] - covered[:-1]
    kind = graph.edges.kind[graph.holding_edge[sink]]
    is_host_time = (capture.engine[sink] == Engine.HOST) & (kind == EdgeKind.ORDER)
    is_host_time &= ~inside(streams.sync_calls)[sink]
    is_work = inside(np.flatnonzero(~is_among(events.kind, (HostKind.NONE, HostKind.STEP))))[sink]
    # A copy's call may still be staging its bytes.
    is_staged = (streams.role == Role.OFF_CHIP_READ) & streams.launched
    is_staged &= slices.end[streams.call] > streams.start
    usual = np.select(
        [
            is_host_time & is_work,
            is_host_time | np.isin(sink, capture.arrival[is_staged]),
            kind == EdgeKind.LAUNCH,
        ],
        [lag, streams.longest_launch, capture.latency + streams.reaction],
        streams.reaction,
    )
    return int(max(graph.start[path[0]] - first, 0) + np.maximum(lag - usual, 0).sum())
