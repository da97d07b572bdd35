"""The graph of a capture.

Its operations are the device's activities and instants of the host's threads. Time that no
operation holds is an edge's lag: the host's work between two instants, or a launch's latency.
"""

import threading
from dataclasses import dataclass, replace
from enum import IntEnum
from weakref import WeakKeyDictionary

import numpy as np

from gpnpu_perf.trace.capture.graph.stream_waits import stream_waits
from gpnpu_perf.trace.capture.graph.streams import Records, Streams, Threads
from gpnpu_perf.trace.capture.graph.syncs import (
    SyncFinder,
    Syncs,
    handovers_of,
    launch_latency,
    queued_gap,
)
from gpnpu_perf.trace.capture.host import HostEvents, HostKind, Turns
from gpnpu_perf.trace.graph import NONE, EdgeKind, Edges, Graph
from gpnpu_perf.trace.graph.model import graph_of_run, placed
from gpnpu_perf.trace.timeline import Array, Role, Timeline
from gpnpu_perf.trace.timeline.grouping import Lookup, factorize, group_slices

_MATCHED = "gpnpu_collective"


@dataclass(frozen=True)
class _Meetings:
    """A row per kernel of a collective, which waits for the other ranks before it works."""

    activity: Array
    meeting: Array  # a number that the kernels of one collective share, from 0
    go: Array  # when it stops waiting
    waits_for_all: Array  # and if that is when the last rank arrives
    tail: Array  # how long it goes on after the first of those that wait for all has ended
    last_arrival: Array  # per meeting


def meetings_of(streams: Streams) -> _Meetings:
    timeline, activity = streams.events.timeline, np.flatnonzero(streams.is_collective)
    rows, start, end = streams.rows[activity], streams.start[activity], streams.end[activity]
    number, matched = timeline.args.column(_MATCHED, rows).integers()
    meeting, examples = factorize(np.where(matched, number, -1 - np.arange(len(rows))))
    last_arrival = np.zeros(len(examples), np.int64)
    np.maximum.at(last_arrival, meeting, start)
    # The root of a broadcast, or a sender, can finish before the last rank has begun.
    shared = np.bincount(meeting)[meeting] > 1
    waits_for_all = shared & (last_arrival[meeting] <= end)
    # With the other ranks unseen, the shortest run of an equal collective shows its transfer.
    keys = (f"{_MATCHED}_name", f"{_MATCHED}_bytes", f"{_MATCHED}_ranks")
    kind, kinds = group_slices(timeline, rows, keys)
    shortest = np.full(len(kinds), np.iinfo(np.int64).max)
    np.minimum.at(shortest, kind, end - start)
    is_sized = np.array([keys[1] in stats for stats in kinds], bool)[kind]
    alone = np.where(is_sized & ~shared, end - shortest[kind], start)
    go = np.where(waits_for_all, last_arrival[meeting], alone)
    first_end = np.full(len(examples), np.iinfo(np.int64).max)
    np.minimum.at(first_end, meeting[waits_for_all], end[waits_for_all])
    tail = np.where(waits_for_all, end - first_end[meeting], 0)
    return _Meetings(activity, meeting, go, waits_for_all, tail, last_arrival)


@dataclass(frozen=True)
class _Flights:
    """A row per transfer between a `*-start` op and its `*-done`."""

    rows: Array  # the slice
    starter: Array  # activities
    done: Array
    end: Array  # when its bytes had arrived
    was_awaited: Array  # or else the capture does not show that end
    go: Array  # when the done op stops waiting


def _flights_of(streams: Streams) -> _Flights:
    timeline, slices = streams.events.timeline, streams.events.slices
    rows = np.flatnonzero(slices.core >= 0)
    rows = rows[timeline.args.column("gpnpu_in_flight", rows).present]
    halves = np.flatnonzero(streams.role == Role.BLOCKED)
    core = streams.core[halves]
    starter = Lookup(core, streams.start[halves], halves).exactly(
        slices.core[rows], slices.start[rows]
    )
    done = Lookup(core, streams.end[halves], halves).exactly(slices.core[rows], slices.end[rows])
    whole = (starter != NONE) & (done != NONE) & (streams.end[starter] <= streams.start[done])
    done, first = np.unique(done[whole], return_index=True)
    rows, starter = rows[whole][first], starter[whole][first]
    # A done op that has nothing to wait for is about as short as a start op.
    length = streams.end - streams.start
    unhindered = np.minimum(length[done], 2 * int(np.median(length[starter])) if len(rows) else 0)
    go = streams.end[done] - unhindered
    was_awaited = go > streams.start[done]
    # A transfer that was over in time is taken to have run at the memory's peak.
    peak = np.array([device.read_peak or np.inf for device in timeline.cores])[streams.core[done]]
    nbytes = timeline.args.column("bytes", rows).integers()[0]
    at_peak = streams.end[starter] + np.clip(nbytes / peak, 0, go - streams.end[starter]).astype(
        np.int64
    )
    return _Flights(rows, starter, done, np.where(was_awaited, go, at_peak), was_awaited, go)


class Engine(IntEnum):
    """What a stretch of the critical path is spent on."""

    COMPUTE = 0
    COPY = 1
    COLLECTIVE = 2
    HOST = 3
    LAUNCH = 4


@dataclass(frozen=True)
class CaptureGraph:
    graph: Graph
    engine: Array  # per operation
    streams: Streams
    arrival: Array  # per activity, the operation that starts with it
    body: Array  # and the one that ends with it. They differ if it waits before it works
    submitted: Array  # per activity, the time at which the host had handed it over
    tail: Array  # per operation, how long a collective's kernel outlasts the first rank's
    threads: Threads
    instant: Array  # per instant, its operation
    waiting_call: Array  # per edge, the slice of the host's call that waits on it, or NONE
    handovers: Turns
    flights: _Flights
    flight: Array  # per flight, its operation
    latency: int  # of a typical launch
    gap: int  # between two typical activities that are queued on a stream


_BUILT: WeakKeyDictionary[Timeline, CaptureGraph] = WeakKeyDictionary()
_BUILDING = threading.RLock()  # a query waits for the graph that advice is building beside it


def capture_graph(timeline: Timeline) -> CaptureGraph:
    """It is kept for as long as the timeline is, since each piece of advice replays it."""
    with _BUILDING:
        if timeline not in _BUILT:
            # Of a copy, or the graph would keep its key alive.
            _BUILT[timeline] = new_graph(replace(timeline))
        return _BUILT[timeline]


def graph_of_slices(timeline: Timeline) -> CaptureGraph:
    """One that is kept for the same slices and arrows, or else a new one that is not kept.

    Their names may differ, since a page takes the users and folders out of those.
    """
    with _BUILDING:
        kept = list(_BUILT.items())
    for other, graph in kept:
        if other.flows is timeline.flows and all(
            getattr(other.slices, column) is getattr(timeline.slices, column)
            for column in ("lane", "start", "end", "role", "core")
        ):
            return graph
    return new_graph(timeline)


def new_graph(timeline: Timeline) -> CaptureGraph:
    return _Builder(Streams(HostEvents(timeline))).build()


class _Builder:
    def __init__(self, streams: Streams) -> None:
        self.streams, self.slices = streams, streams.events.slices
        self._operations: list[tuple[Array, Array, Array]] = []
        self._edges: list[Edges] = []
        self._calls: list[Array] = []

    def build(self) -> CaptureGraph:
        streams, records = self.streams, Records.of(self.streams)
        finder = SyncFinder(streams, records)
        submitted, handovers = finder.submitted(), handovers_of(streams)
        latency = launch_latency(streams, submitted)
        gap = queued_gap(streams, submitted, latency)
        meetings, flights = meetings_of(streams), _flights_of(streams)
        arrival, body = self._add_activities(meetings, flights)
        self._add_meetings(meetings, arrival, body)
        flight = self._add_flights(flights, body)
        drains = finder.drains
        awaitable = np.append(body, self._add(drains.end, drains.end, Engine.HOST))
        self._link(drains.edges.renumbered(awaitable, awaitable))
        threads, instant = self._add_threads(
            finder.syncs(submitted),
            handovers,
            submitted,
            awaitable,
            np.append(streams.end, drains.end),
        )

        queued, launched = np.flatnonzero(streams.ahead != NONE), np.flatnonzero(streams.launched)
        self._link(Edges.of(EdgeKind.ORDER, body[streams.ahead[queued]], arrival[queued]), gap)
        launch = instant[threads.at(streams.thread[launched], submitted[launched])]
        self._link(Edges.of(EdgeKind.LAUNCH, launch, arrival[launched]), latency)
        free = np.where(streams.launched, submitted + latency, 0)
        free[queued] = np.maximum(free[queued], streams.end[streams.ahead[queued]] + gap)
        process = np.array([lane.process for lane in streams.events.timeline.lanes])[handovers.main]
        resumes = Lookup(streams.process, streams.issued).first(process, handovers.end)
        waits = stream_waits(streams, records, free, max(latency, gap), resumes[resumes != NONE])
        self._link(waits.renumbered(body, arrival), gap)
        self._add_lost_time(arrival, body)

        start, end, engine = map(np.concatenate, zip(*self._operations, strict=True))
        edges, self._edges, self._operations = Edges.joined(*self._edges), [], []
        graph, number, rows = graph_of_run(start, end, edges)
        del start, end, edges
        tail = np.zeros(len(graph), np.int64)
        tail[number[body[meetings.activity]]] = meetings.tail
        return CaptureGraph(
            graph,
            placed(engine, number),
            streams,
            number[arrival],
            number[body],
            submitted,
            tail,
            threads,
            number[instant],
            np.concatenate(self._calls)[rows],
            handovers,
            flights,
            number[flight],
            latency,
            gap,
        )

    def _add(self, start: Array, end: Array, engine: Array | Engine) -> Array:
        first = sum(len(added[0]) for added in self._operations)
        self._operations.append(
            (start, end, np.broadcast_to(np.asarray(engine, np.int8), start.shape))
        )
        return first + np.arange(len(start))

    def _link(self, edges: Edges, lag: Array | int = 0, call: Array | int = NONE) -> None:
        """`lag` is the usual one. `graph_of_run` gives the edge that held a sink its real one."""
        self._edges.append(replace(edges, lag=np.broadcast_to(lag, len(edges))))
        self._calls.append(np.broadcast_to(call, len(edges)))

    def _add_activities(self, meetings: _Meetings, flights: _Flights) -> tuple[Array, Array]:
        streams = self.streams
        engine = _engines_of(streams.events.timeline, streams.rows)
        waiters, end = np.append(meetings.activity, flights.done), streams.end.copy()
        end[waiters] = streams.start[waiters]
        arrival = self._add(streams.start, end, engine)
        body, go = arrival.copy(), np.append(meetings.go, flights.go)
        body[waiters] = self._add(go, streams.end[waiters], engine[waiters])
        self._link(Edges.of(EdgeKind.ORDER, arrival[waiters], body[waiters]))
        return arrival, body

    def _add_meetings(self, meetings: _Meetings, arrival: Array, body: Array) -> None:
        """An instant at which all ranks have arrived saves an edge per pair of ranks."""
        all_here = self._add(meetings.last_arrival, meetings.last_arrival, Engine.COLLECTIVE)
        meeting, waits = all_here[meetings.meeting], meetings.waits_for_all
        self._link(Edges.of(EdgeKind.COLLECTIVE, arrival[meetings.activity], meeting))
        self._link(Edges.of(EdgeKind.COLLECTIVE, meeting[waits], body[meetings.activity[waits]]))

    def _add_flights(self, flights: _Flights, body: Array) -> Array:
        engine = _engines_of(self.streams.events.timeline, flights.rows)
        flight = self._add(self.streams.end[flights.starter], flights.end, engine)
        self._link(Edges.of(EdgeKind.DATA, body[flights.starter], flight))
        arrived = Edges.of(EdgeKind.DATA, flight, body[flights.done])
        self._link(replace(arrived, inferred=~flights.was_awaited))
        return flight

    def _add_lost_time(self, arrival: Array, body: Array) -> None:
        """Lost work keeps its time between the activities around it, so no change can save it."""
        streams = self.streams
        core, start, end = (getattr(self.slices, n)[streams.lost] for n in ("core", "start", "end"))
        before = Lookup(streams.core, streams.end).last(core, start)
        after = Lookup(streams.core, streams.start).first(core, end)
        is_inside = (before != NONE) & (after != NONE)
        after, first, hole = np.unique(after[is_inside], return_index=True, return_inverse=True)
        length = np.bincount(hole, (end - start)[is_inside]).astype(np.int64)
        self._link(
            Edges.of(EdgeKind.BARRIER, body[before[is_inside][first]], arrival[after]), length
        )

    def _add_threads(
        self, syncs: Syncs, handovers: Turns, submitted: Array, awaitable: Array, end: Array
    ) -> tuple[Threads, Array]:
        """`awaitable` and `end` are the operation and the end of each activity and each drain."""
        streams, slices, kind = self.streams, self.slices, self.streams.events.kind
        waiter = slices.lane[syncs.call]
        resumed = np.zeros(len(slices), np.int64)  # per call: when the last that it awaits ends
        np.maximum.at(resumed, syncs.call, end[syncs.awaited])
        resumed = np.clip(resumed[syncs.call], syncs.since, syncs.until)
        waits = [
            (waiter, syncs.since, resumed),
            (handovers.main, handovers.start, handovers.end),
            (handovers.helper, handovers.idle_since, handovers.start),
        ]
        lanes = np.concatenate([streams.thread, waiter, handovers.main, handovers.helper])
        rows = np.flatnonzero(np.isin(slices.lane, lanes, kind="table") & (kind != HostKind.NONE))
        stretches = [*waits, (slices.lane[rows], slices.start[rows], slices.end[rows])]
        points = [(thread, time) for thread, *times in stretches for time in times]
        points += [(streams.thread[streams.launched], submitted[streams.launched])]
        points += [(handovers.helper, handovers.end)]
        threads = Threads(*map(np.concatenate, zip(*points, strict=True)))

        # An instant inside a wait is put at the wait's start. Only the one that ends it stays.
        waiting = threads.inside(*map(np.concatenate, zip(*waits, strict=True)))
        stays = ~waiting | ~np.append(waiting[1:], False)
        stays[threads.at(waiter, resumed)] = True
        time = threads.time[np.maximum.accumulate(np.where(stays, np.arange(len(threads)), 0))]
        instant, later = self._add(time, time, Engine.HOST), threads.later
        work = np.where(waiting[later], 0, time[later] - time[later - 1])
        self._link(Edges.of(EdgeKind.ORDER, instant[later - 1], instant[later]), work)
        waited = Edges.of(
            EdgeKind.SYNC, awaitable[syncs.awaited], instant[threads.at(waiter, resumed)]
        )
        self._link(replace(waited, kind=syncs.kind, inferred=syncs.inferred), call=syncs.call)
        for source, sink, moment in (
            (handovers.main, handovers.helper, handovers.start),
            (handovers.helper, handovers.main, handovers.end),
        ):
            ends = instant[threads.at(source, moment)], instant[threads.at(sink, moment)]
            self._link(Edges.of(EdgeKind.SYNC, *ends, inferred=True))
        return threads, instant


def _engines_of(timeline: Timeline, rows: Array) -> Array:
    """Of slices on a device. XLA's start and done ops count as what they transfer."""
    role, cause = timeline.slices.role[rows], timeline.args.column("cause", rows).texts()
    for_collective = (
        (role == Role.BLOCKED) & (cause >= 0) & (cause == timeline.strings.find("collective"))
    )
    cases = [role == Role.COMPUTE, (role == Role.COLLECTIVE) | for_collective]
    return np.select(cases, [Engine.COMPUTE, Engine.COLLECTIVE], Engine.COPY)
