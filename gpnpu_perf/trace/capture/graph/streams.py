"""A capture's activities, stream by stream. An *activity* is a place in these arrays."""

from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np

from gpnpu_perf.trace.capture.devices import is_one_of
from gpnpu_perf.trace.capture.host import HostEvents, HostKind
from gpnpu_perf.trace.capture.patterns import Regex, load_patterns
from gpnpu_perf.trace.graph import NONE
from gpnpu_perf.trace.graph.in_order import ahead_in_queue
from gpnpu_perf.trace.timeline import Array, Role
from gpnpu_perf.trace.timeline.grouping import Lookup, distinct, factorize, sorted_by, texts_that


def latest_per(group: Array, time: Array, count: int) -> Array:
    """For each of `count` groups, the place of its entry with the latest time, or NONE."""
    order, found = np.argsort(time, kind="stable"), np.full(count, NONE)
    found[group[order]] = order
    return found


def typical(samples: Array) -> int:
    return max(int(np.median(samples)), 0) if len(samples) else 0


class _Patterns(msgspec.Struct, forbid_unknown_fields=True):
    device_sync: Regex
    stream_sync: Regex
    event_sync: Regex
    may_sync: Regex
    blocking_copy: Regex
    pageable_copy: Regex
    stream_wait: Regex
    event_record: Regex
    default_streams: list[int]
    sync_categories: list[str]
    graph_launch: Regex
    data_loader: Regex
    optimizer_step: Regex


PATTERNS = load_patterns(__file__, _Patterns)
_BEFORE_THE_CAPTURE = -(1 << 62)


class Streams:
    def __init__(self, events: HostEvents) -> None:
        self.events, timeline, slices = events, events.timeline, events.slices
        work = events.work[~timeline.args.column("gpnpu_in_flight", events.work).present]
        # A stream's own number, where it has one: a writer may spread a stream over lanes.
        number, stated = timeline.args.column("stream", work).numbers(timeline.strings)
        identity = np.where(
            stated, number % (1 << 32), (1 << 32) + slices.lane[work].astype(np.int64)
        )
        stream, _ = factorize(slices.core[work].astype(np.int64) << 33 | identity)
        order = sorted_by(stream, slices.start[work], slices.end[work])
        self.rows, self.stream, self.number = work[order], stream[order], identity[order]
        self.start, self.end = slices.start[self.rows], slices.end[self.rows]
        self.core, self.role = slices.core[self.rows], slices.role[self.rows]
        self.is_collective = self.role == Role.COLLECTIVE
        self.ahead = ahead_in_queue(self.stream)
        self.call = events.launch[self.rows]  # the slice that launched it, or NONE
        self.launched = self.call != NONE
        self.issued = np.where(self.launched, slices.start[self.call], _BEFORE_THE_CAPTURE)
        self.thread = np.where(self.launched, slices.lane[self.call], NONE).astype(np.int64)
        self.process = np.where(self.launched, events.process[self.call], NONE - 1)
        #: It can wait only for work issued before this. One graph's kernels share a launch.
        self.awaits_before = np.where(self.launched, self.issued + 1, self.start)
        #: The earliest that it can have been issued. With no launch, that is with the one before.
        known = np.where(self.launched | (self.ahead == NONE), np.arange(len(self)), 0)
        self.queued = self.issued[np.maximum.accumulate(known)]
        self.by_issue = Lookup(self.stream, self.queued)
        self.by_end = Lookup(self.stream, self.end)
        #: How late a host or stream may react to an end and still be taken to have waited for it.
        self.reaction = 30 * timeline.ticks_per_second // 10**6
        #: A device that holds launched work for longer is busy with something that is not recorded.
        self.longest_launch = timeline.ticks_per_second // 1000

    def __len__(self) -> int:
        return len(self.rows)

    def of_slices(self, rows: Array) -> Array:
        activity = np.full(len(self.events.slices) + 1, NONE)
        activity[self.rows] = np.arange(len(self))
        return np.asarray(activity[rows])

    def calls_named(self, pattern: Regex) -> Array:
        """The slices of the host's runtime calls."""
        calls, names = self._calls
        return np.asarray(calls[texts_that(self.events.timeline, names, pattern.match)])

    def last_done(self, stream: Array, issued_before: Array, ended_by: Array) -> Array:
        """A stream's last activity that was issued before one time and had ended by another."""
        issued = self.by_issue.last(stream, issued_before - 1)
        return np.asarray(np.minimum(issued, self.by_end.last(stream, ended_by)))

    def awaited(self, stream: Array, issued_before: Array, resumed: Array) -> Array:
        """The last activity that a wait for a stream's earlier work takes in, or NONE.

        An activity with no launch record counts if it was over when the waiter `resumed`:

            host    launch A   (unrecorded)   sync..............|   (unrecorded)
            stream     AAAAAAAAAAAAAAAAAAAAAAAAAAAA BBBBBBBBBBBB        CCCC        B is awaited

        Work that outlasts the wait was not awaited, give or take the skew of the two clocks.
        """
        last = self.by_issue.last(stream, issued_before - 1)
        done = self.last_done(stream, issued_before, resumed + self.reaction)
        done = np.minimum(done, self._by_start.last(stream, resumed - 1))
        last = np.where(self.launched[last], last, done)
        return np.where(self.end[last] <= resumed + self.reaction, last, NONE)

    def numbered(self, core: Array, number: Array) -> Array:
        """The core's stream with the profiler's own number, or NONE."""
        firsts = self.firsts
        return Lookup(self.core[firsts], self.number[firsts], self.stream[firsts]).exactly(
            core, number
        )

    def numbered_on_host(self, host: Array, number: Array) -> Array:
        """The same on any core of a host process."""
        firsts = self.firsts
        return Lookup(self.host[firsts], self.number[firsts], self.stream[firsts]).exactly(
            host, number
        )

    @cached_property
    def sync_calls(self) -> Array:
        """The slices of the calls that do nothing but wait for a device."""
        patterns = (PATTERNS.device_sync, PATTERNS.stream_sync, PATTERNS.event_sync)
        return np.concatenate([self.calls_named(pattern) for pattern in patterns])

    @cached_property
    def lost(self) -> Array:
        """The slices of the time in which work that the profiler lost may have run."""
        slices = self.events.slices
        return np.flatnonzero((slices.role == Role.LOST) & (slices.end > slices.start))

    @cached_property
    def firsts(self) -> Array:
        """Per stream, its first activity."""
        return np.flatnonzero(self.ahead == NONE)

    @cached_property
    def host_of_core(self) -> Array:
        """Per core, the process that gives it work. If unknown, a negative number of its own."""
        events, count = self.events, len(self.events.timeline.cores)
        callers = distinct(events.process[self._calls[0]])
        host = np.repeat(callers, count) if len(callers) == 1 else NONE - 1 - np.arange(count)
        host[self.core[self.launched]] = self.process[self.launched]
        return host

    @cached_property
    def host(self) -> Array:
        """As `process`, but also for an activity with no launch record."""
        return np.where(self.launched, self.process, self.host_of_core[self.core])

    @cached_property
    def _calls(self) -> tuple[Array, Array]:
        calls = np.flatnonzero(self.events.kind == HostKind.CALL)
        return calls, self.events.slices.name[calls].astype(np.intp)

    @cached_property
    def _by_start(self) -> Lookup:
        return Lookup(self.stream, self.start)


# The profiler's own records of what a call waited for. Most captures have none.


@dataclass(frozen=True)
class Records:
    """The arrays have an entry per slice, and hold for the calls that have a record."""

    names_stream: Array
    stream: Array  # the one that it syncs or holds back; NONE if that stream has no work
    names_event: Array
    event_stream: Array  # the stream of the event that it waits for, or NONE
    event_time: Array  # when the host recorded that event
    core: Array  # the one that the record lies on, or NONE

    @staticmethod
    def of(streams: Streams) -> "Records":
        events = streams.events
        timeline, slices = events.timeline, events.slices
        blanks = (False, NONE, False, NONE, 0, NONE)
        rows = np.flatnonzero(is_one_of(timeline, slices.category, PATTERNS.sync_categories))
        if not len(rows):
            return Records(*(np.broadcast_to(blank, len(slices)) for blank in blanks))
        found = Records(*(np.full(len(slices), blank) for blank in blanks))

        def number(key: str) -> Array:
            values, known = timeline.args.column(key).numbers(timeline.strings)
            return np.where(known, values, NONE)

        # A record lies in its device's process. Correlation ids repeat between hosts.
        core_of_process = np.full(len(timeline.processes) + 1, NONE)
        core_of_process[events.process[streams.rows]] = streams.core
        host_of_core = np.append(streams.host_of_core, NONE)
        core = core_of_process[events.process[rows]]
        correlation, calls = number("correlation"), np.flatnonzero(events.kind == HostKind.CALL)
        calls = calls[correlation[calls] > 0]
        call_with = Lookup(events.process[calls], correlation[calls], calls).exactly
        call = call_with(host_of_core[core], correlation[rows])
        rows, core, call = (column[call != NONE] for column in (rows, core, call))
        found.core[call] = core

        held_stream, other = number("stream")[rows], number("wait_on_stream")[rows]
        found.names_stream[call] = held_stream >= 0
        found.stream[call] = streams.numbered(core, held_stream)
        marked_by = call_with(host_of_core[core], number("wait_on_cuda_event_record_corr_id")[rows])
        found.names_event[call] = (marked_by != NONE) & (other >= 0)
        # The event may be another GPU's. CUPTI numbers streams across a process's GPUs.
        near, far = (
            streams.numbered(core, other),
            streams.numbered_on_host(host_of_core[core], other),
        )
        found.event_stream[call] = np.where(near != NONE, near, far)
        found.event_time[call] = slices.start[marked_by]
        return found


# Host threads as chains of instants. The time between two is work, unless the thread waits.


class Threads:
    """An *instant* is a place in these arrays. They are sorted by thread and then by time."""

    def __init__(self, thread: Array, time: Array) -> None:
        order = np.lexsort((time, thread))
        thread, time = thread[order], time[order]
        is_new = np.ones(len(order), bool)
        is_new[1:] = (thread[1:] != thread[:-1]) | (time[1:] != time[:-1])
        self.thread, self.time = thread[is_new].astype(np.int64, copy=False), time[is_new]
        self.lookup = Lookup(self.thread, self.time)
        #: The instants that have one before them on their thread.
        self.later = np.flatnonzero(self.thread[1:] == self.thread[:-1]) + 1

    def __len__(self) -> int:
        return len(self.time)

    def at(self, thread: Array, time: Array) -> Array:
        return self.lookup.last(thread, time)

    def inside(self, thread: Array, start: Array, end: Array) -> Array:
        """Per instant, whether the time since the one before lies in one of these stretches."""
        first, stop = self.lookup.count(thread, start - 1) + 1, self.lookup.count(thread, end)
        first, stop = first[first < stop], stop[first < stop]
        depth = np.bincount(first, minlength=len(self) + 1)
        np.subtract.at(depth, stop, 1)
        return np.asarray(np.cumsum(depth, out=depth)[:-1] > 0)
