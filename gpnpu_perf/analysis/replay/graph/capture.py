"""A capture's graph, and the edits that stand for a change to its host or its devices."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpnpu_perf.analysis.replay.changes import ALWAYS, Scope
from gpnpu_perf.analysis.replay.finding import LEAST_SHARE
from gpnpu_perf.analysis.replay.graph.edits import Edit, Edited
from gpnpu_perf.sql import Session
from gpnpu_perf.trace.capture.graph.build import capture_graph
from gpnpu_perf.trace.capture.graph.path import fixed_delay
from gpnpu_perf.trace.capture.graph.streams import PATTERNS
from gpnpu_perf.trace.capture.host import SET_UP, HostKind
from gpnpu_perf.trace.graph import NONE, EdgeKind, Graph
from gpnpu_perf.trace.timeline import Array, Role, Timeline
from gpnpu_perf.trace.timeline.grouping import Lookup

_STEP_OF_WORK = """INCLUDE PERFETTO MODULE gpnpu.steps;
WITH marks AS MATERIALIZED (SELECT * FROM _gpnpu_step_marks!(NULL) AS found)
SELECT step, list(id) FROM _gpnpu_work_in_steps!(marks) AS work JOIN marks USING (core_id, number)
WHERE id IS NOT NULL GROUP BY step ORDER BY min(marks.start_time), step"""
_STEADY_STEPS = """WITH steps AS MATERIALIZED (SELECT * FROM gpnpu_step)
SELECT DISTINCT step FROM steps JOIN (SELECT core_id, phase AS main FROM steps WHERE typical = 1)
USING (core_id) WHERE steady = 1 AND phase IS NOT DISTINCT FROM main"""
_SET_UP = "SELECT core_id, set_up, start_time, end_time FROM _gpnpu_host WHERE set_up IS NOT NULL"
_MARKS_OF_STEP = """SELECT core_id, step.start_time, step.end_time
FROM gpnpu_step AS step JOIN gpnpu_machine AS part USING (core_id)
WHERE device_end = part.end_time"""


class Steps(NamedTuple):
    names: list[str]  # in the order of their first starts. The ranks of a job share them
    of_activity: Array  # an index into `names`, or NONE


class Capture:
    """An *activity* is a place in `streams`, and a *row* is a slice. Edits keep to the scope."""

    def __init__(self, timeline: Timeline, scope: Scope, session: Session) -> None:
        self.timeline, self.scope, self._session = timeline, scope, session
        self.parts = capture_graph(timeline)
        self.graph, self.streams = self.parts.graph, self.parts.streams
        self.events, self.slices = self.streams.events, self.streams.events.slices
        self.traced = self.span(self.graph)
        self.fixed_delay_share = fixed_delay(self.parts) / max(self.traced, 1)
        #: A host that launches nothing for 5 ms is doing more than getting to its next launch.
        self.longest_pause = 5 * timeline.ticks_per_second // 1000
        self._window_of_lane = self._host_windows()[[lane.process for lane in timeline.lanes]]
        slices, (since, until) = self.slices, self._window_of_lane.T
        #: Per slice, of the host or of a device.
        self.in_scope = np.where(
            slices.core >= 0,
            scope.holds(slices.core, slices.start, slices.end),
            (slices.start < until[slices.lane]) & (slices.end > since[slices.lane]),
        )

    def _host_windows(self) -> Array:
        """Per process. A host runs ahead of its device, so its share of a step is the mark."""
        windows = dict(self.scope.windows)
        if self.scope.part.step is not None:
            marks = self._session.run(_MARKS_OF_STEP, None, self.scope.part).rows()
            windows |= {core: (start, end) for core, start, end in marks}
        bounds = np.tile(ALWAYS[::-1], (len(self.timeline.processes) + 1, 1))
        for core, (start, end) in windows.items():
            on_core = self.streams.core == core
            if self.scope.part.step is None and start <= self.streams.start[on_core].min(
                initial=end
            ):
                start = ALWAYS[0]  # a window is cut to the device's run, which the host precedes
            hosts = np.unique(self.streams.process[on_core & self.streams.launched])
            bounds[hosts, 0] = np.minimum(bounds[hosts, 0], start)
            bounds[hosts, 1] = np.maximum(bounds[hosts, 1], end)
        if self.scope.core is None and not self.scope.part.limits_time:
            bounds[:] = ALWAYS
        return bounds

    def span(self, run: Graph, counted: Array | slice = slice(None)) -> int:
        """From the first of these activities to the last."""
        first, last = self.parts.arrival[counted], self.parts.body[counted]
        return int(run.end[last].max() - run.start[first].min())

    def unedited(self) -> Edited:
        return Edited(self.graph, len(self.slices), self._set_up_lag)

    @cached_property
    def is_set_up(self) -> Array:
        return np.asarray(self.timeline.args.column(SET_UP).present)

    @cached_property
    def _set_up_lag(self) -> Array:
        return self._lag_in(self._session.run(_SET_UP).rows() if self.is_set_up.any() else [])

    def _lag_in(self, set_up: list[tuple[Any, ...]]) -> Array:
        """Per edge, the host's time in it that lies in these rows of `_SET_UP`."""
        edges, threads = self.graph.edges, self.parts.threads
        if not set_up:
            return np.zeros(len(edges), np.int64)
        of_instant = np.zeros(len(self.graph), np.int64)
        core, _, start, end = map(np.array, zip(*set_up, strict=True))
        process = np.array([lane.process for lane in self.timeline.lanes], np.int32)[threads.thread]
        for host in set(self.streams.host_of_core[core].tolist()):
            on_host = self.streams.host_of_core[core] == host
            added = np.diff(_time_covered(start[on_host], end[on_host], threads.time), prepend=0)
            later = threads.later[(process == host)[threads.later] & (added != 0)[threads.later]]
            of_instant[self.parts.instant[later]] = added[later]
        lags = np.minimum(of_instant[edges.sink], edges.lag)
        return np.asarray(lags * (edges.kind == np.int8(EdgeKind.ORDER)))

    @property
    def loses_time_to_set_up(self) -> bool:
        return bool(self._set_up_lag.sum() >= LEAST_SHARE * self.traced)

    def warm_up(self) -> list[Edit]:
        """Take out the set-up in the scope. The profiler's stalls are not the user's to end."""
        threads = self.parts.threads
        since, until = self._window_of_lane[threads.thread].T
        into = self._into(self.parts.instant[(since < threads.time) & (threads.time <= until)])
        rows = self.streams.rows[(self.is_set_up & self.in_scope)[self.streams.rows]]
        stalls = [row for row in self._session.run(_SET_UP).rows() if row[1] == "profiler"]
        return [
            Edit("scale_set_up", into, 0, self._lag_in(stalls)[into]),
            *self.scale_work(rows, 0),
        ]

    @cached_property
    def is_steady(self) -> Array:
        """Per step, whether it is like the typical one."""
        steady = {name for (name,) in self._session.run(_STEADY_STEPS).rows()}
        return np.array([name in steady for name in self.steps.names], bool)

    @cached_property
    def is_graphed(self) -> Array:
        """Per activity, whether a graph launches it already."""
        return np.isin(self.streams.call, self.streams.calls_named(PATTERNS.graph_launch))

    @cached_property
    def steps(self) -> Steps:
        rows = self._session.run(_STEP_OF_WORK).rows()
        of_slice = np.full(len(self.slices), NONE)
        for number, (_, work) in enumerate(rows):
            of_slice[work] = number
        return Steps([name for name, _ in rows], of_slice[self.streams.rows])

    @cached_property
    def batches(self) -> Array:
        """Per activity, a number for what one CUDA graph might launch, or NONE.

        That is its step. With no steps, it is a burst of launches with no long pause, since a
        program may load or compile in a pause, and no graph saves that:

            launches  | | | |      over 5 ms      | | |
            batch     0 0 0 0                     1 1 1
        """
        if self.steps.names:
            return self.steps.of_activity
        streams, submitted = self.streams, self.parts.submitted
        launched = np.flatnonzero(streams.launched)
        launched = launched[np.lexsort((submitted[launched], streams.process[launched]))]
        opens = np.diff(submitted[launched], prepend=0) > self.longest_pause
        opens |= np.diff(streams.process[launched], prepend=NONE) != 0
        burst = np.full(len(streams), NONE)
        burst[launched] = np.cumsum(opens) - 1
        return burst

    def work_of(self, rows: Array) -> Array:
        """The slices of the activities in the scope that these slices of the host launch."""
        streams, stretches = self.streams, self._stretches(rows, clipped=False)
        launched = _within(stretches, streams.thread, streams.issued, self.slices.end[streams.call])
        return np.asarray(streams.rows[launched & self.in_scope[streams.rows]])

    def scale_work(self, rows: Array, factor: float) -> list[Edit]:
        """Of a collective this is the transfer: from the last rank's arrival to the first's end."""
        parts, activity = self.parts, self.streams.of_slices(rows)
        body = parts.body[activity[activity != NONE]]
        # The op that ends a transfer in flight is a wait, so a change to it means the transfer.
        flights = np.isin(parts.flights.rows, rows) | np.isin(parts.flights.done, activity)
        return [
            Edit("scale", body, factor, parts.tail[body] if factor else 0),
            Edit("scale", parts.flight[flights], factor),
        ]

    def scale_host(self, rows: Array, factor: float, *, set_up: bool = True) -> list[Edit]:
        """The host's own work in these slices. Its waits for the device are edges, and stay."""
        edit = self._scale_stretches(self._stretches(rows), factor)
        return [edit, edit._replace(verb="scale_set_up")] if set_up else [edit]

    def remove_work(self, rows: Array) -> list[Edit]:
        """What is left of an activity passes its stream's order on, with no delay or partners."""
        activity = self.streams.of_slices(rows)
        activity = activity[activity != NONE]
        return [
            Edit("drop", rows),
            *self.scale_work(rows, 0),
            Edit("limit_lag", self._into(self._operations(activity))),
            *self.leave_collectives(activity),
        ]

    def remove_host(self, rows: Array, *, set_up: bool = True) -> list[Edit]:
        """A host's slice takes along its waits, and all that it launches."""
        stretches, slices = self._stretches(rows), self.slices
        inner = np.flatnonzero(np.isin(slices.lane, stretches[0]))
        inner = inner[
            _within(stretches, slices.lane[inner], slices.start[inner], slices.end[inner])
        ]
        return [
            *self.scale_host(rows, 0, set_up=set_up),
            Edit("drop", inner),
            *self.stop_waiting(inner),
            *self.remove_work(self.work_of(rows)),
        ]

    def stop_waiting(self, calls: Array) -> list[Edit]:
        return [Edit("cut", np.isin(self.parts.waiting_call, calls))]

    def leave_collectives(self, activity: Array) -> list[Edit]:
        """These activities no longer wait for other ranks, or hold them up."""
        edges, operations = self.graph.edges, self._operations(activity)
        touches = np.isin(edges.source, operations) | self._into(operations)
        return [Edit("cut", touches & (edges.kind == EdgeKind.COLLECTIVE))]

    def launch_as_graphs(self, after: Edited) -> tuple[list[Edit], int]:
        """Launch each batch at once, after other edits. Also the most graphs that a batch needs.

        A graph can hold no wait of the host, data loader or other graph, so each of those ends one.
        """
        parts, streams, events, batch = self.parts, self.streams, self.events, self.batches
        remains = (self.in_scope & ~after.dropped & ~self.is_set_up)[
            streams.rows
        ] & ~self.is_graphed
        work = np.flatnonzero(streams.launched & (batch != NONE) & remains)
        work = work[np.lexsort((parts.submitted[work], streams.process[work]))]
        if not len(work):
            return [], 0
        kind = self.graph.edges.kind
        is_sync = (parts.waiting_call != NONE) & (kind == EdgeKind.SYNC)
        waits = parts.waiting_call[is_sync & ~after.cut]
        breaks = np.concatenate([waits, streams.sync_calls, np.flatnonzero(self.is_loader)])
        breaks = np.append(breaks, np.unique(streams.call[self.is_graphed]))
        breaks = breaks[~after.dropped[breaks]]
        process, time = streams.process[work], parts.submitted[work]
        passed = Lookup(events.process[breaks], self.slices.end[breaks]).count(process, time - 1)
        differs = [np.diff(key, prepend=-2) != 0 for key in (process, batch[work], passed)]
        firsts = np.flatnonzero(np.logical_or.reduce(differs))
        lasts = np.append(firsts[1:], len(work)) - 1
        stretches = []
        for thread in np.unique(parts.threads.thread).tolist():
            graphs = process[firsts] == self.timeline.lanes[thread].process
            times = time[firsts[graphs]], time[lasts[graphs]]
            stretches.append((np.full(graphs.sum(), thread), *times))
        into = self._into(parts.arrival[work]) & (after.lag <= streams.longest_launch)
        # A driver may hand single kernels to the device late. It hands over a graph as a whole.
        call = streams.call[work]
        single = work[(np.bincount(call)[call] == 1) & (streams.role[work] == Role.COMPUTE)]
        held_back = into & self._into(parts.arrival[single])
        held_back &= (kind == EdgeKind.ORDER) & (after.lag > streams.reaction)
        edits = [
            self._scale_stretches(_joined(stretches), 0),
            Edit("limit_lag", into & (kind == EdgeKind.LAUNCH), parts.latency),
            Edit("limit_lag", held_back, parts.gap),
            Edit("cut", np.isin(parts.waiting_call, call) & ~is_sync),
        ]
        _, counts = np.unique(process[firsts] << 32 | batch[work[firsts]], return_counts=True)
        return edits, int(counts.max())

    @cached_property
    def is_loader(self) -> Array:
        return self.events.named(self.events.kind != HostKind.NONE, PATTERNS.data_loader.match)

    def _stretches(self, rows: Array, clipped: bool = True) -> tuple[Array, ...]:
        """Thread, start and end of each slice, and the same times on its helper threads."""
        slices, handovers = self.slices, self.parts.handovers
        rows = rows[self.in_scope[rows]] if clipped else rows
        thread, start, end = slices.lane[rows], slices.start[rows], slices.end[rows]
        if clipped:
            since, until = self._window_of_lane[self.slices.lane[rows]].T
            start, end = np.maximum(start, since), np.minimum(end, until)
        stretches = [(thread, start, end)]
        for main, helper in set(
            zip(handovers.main.tolist(), handovers.helper.tolist(), strict=True)
        ):
            on_main = thread == main
            stretches.append((np.full(on_main.sum(), helper), start[on_main], end[on_main]))
        return _joined(stretches)

    def _scale_stretches(self, stretches: tuple[Array, ...], factor: float) -> Edit:
        into = self._into(self.parts.instant[self.parts.threads.inside(*stretches)])
        return Edit("scale_lag", into & (self.graph.edges.kind == EdgeKind.ORDER), factor)

    def _operations(self, activity: Array) -> Array:
        return np.append(self.parts.arrival[activity], self.parts.body[activity])

    def _into(self, operations: Array) -> Array:
        """Per edge, whether it leads into one of these."""
        return np.isin(self.graph.edges.sink, operations)


def _time_covered(start: Array, end: Array, times: Array) -> Array:
    """How much of the time before each of `times` lies in a stretch. The stretches may overlap."""
    order = np.argsort(start)
    reach = np.maximum.accumulate(np.append(0, end[order]))
    so_far = np.cumsum(np.append(0, reach[1:] - np.maximum(start[order], reach[:-1])))
    begun = np.searchsorted(start[order], times, "right")
    return np.asarray(so_far[begun] - np.maximum(reach[begun] - times, 0))


def _joined(stretches: list[tuple[Array, Array, Array]]) -> tuple[Array, ...]:
    return tuple(map(np.concatenate, zip(*stretches, strict=True)))


def _within(stretches: tuple[Array, ...], thread: Array, start: Array, end: Array) -> Array:
    """Whether one of the stretches, which may nest, holds each of these."""
    on, since, until = stretches
    begun, ended = Lookup(on, since).count(thread, start), Lookup(on, until).count(thread, end - 1)
    return np.asarray(begun > ended)
