"""The host's waits for the device: sync calls, blocking copies, and a full launch queue."""

from dataclasses import dataclass, fields

import numpy as np

from gpnpu_perf.trace.capture.graph.streams import PATTERNS, Records, Streams, typical
from gpnpu_perf.trace.capture.host import HostKind, Turns, turns_of
from gpnpu_perf.trace.graph import NONE, EdgeKind, Edges
from gpnpu_perf.trace.timeline import Array, is_transfer
from gpnpu_perf.trace.timeline.grouping import Lookup, distinct, ragged_indices

_FULL_QUEUE = 64  # a launch can only block behind at least this many unfinished activities
_BLOCKED_LAUNCH = 4  # and it then takes over this many times as long as a quick one
_LAUNCHES_PER_TURN = 3  # threads that take turns more often than this are running side by side


@dataclass(frozen=True)
class Syncs:
    """A row per call and what it waits for."""

    call: Array  # the slice
    awaited: Array  # an activity, or a drain
    since: Array  # when the thread began to wait
    until: Array  # when it went on at the latest
    kind: Array  # EdgeKind
    inferred: Array

    @staticmethod
    def joined(*parts: "Syncs") -> "Syncs":
        return Syncs(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(Syncs)))


@dataclass(frozen=True)
class Drains:
    """A *drain* is the moment at which a GPU has finished all that was issued before a device sync.

    It follows the drain before it and the work that was issued since. So the edges grow with the
    activities plus the syncs, and a sync that is removed leaves its work to the next one.
    Drains are numbered on from the last activity.
    """

    end: Array
    edges: Edges


class SyncFinder:
    def __init__(self, streams: Streams, records: Records) -> None:
        self.streams, self.records = streams, records
        self.events, self.slices = streams.events, streams.events.slices
        self._calls = distinct(streams.call[streams.launched])
        lengths = (self.slices.end - self.slices.start)[self._calls]
        self._quick_call = int(np.percentile(lengths, 25)) if len(lengths) else 0
        self.blocking_copies = self._blocking_copies()
        self._by_host = Lookup(streams.host, streams.end)
        self.drains, self._device_syncs = self._drained()

    def submitted(self) -> Array:
        """Per activity, when its call had handed it to the device. That may precede the return."""
        streams, slices = self.streams, self.slices
        begun, returned = slices.start[streams.call], slices.end[streams.call]
        submitted = np.clip(streams.start, begun, returned)
        # A blocking copy behind other work was handed over at once. The rest of its call is a wait.
        copies = self.blocking_copies
        ahead = streams.ahead[copies]
        copies = copies[(ahead != NONE) & (streams.end[ahead] > begun[copies])]
        submitted[copies] = np.minimum(submitted[copies], begun[copies] + self._quick_call)
        return np.asarray(submitted)

    def syncs(self, submitted: Array) -> Syncs:
        copies = self.blocking_copies
        return Syncs.joined(
            self._of(self.streams.call[copies], copies, since=submitted[copies]),
            self._device_syncs,
            *self._stream_syncs(),
            *self._event_syncs(),
            self._full_queues(),
            self._between_module_calls(),
        )

    def _of(
        self,
        call: Array,
        awaited: Array,
        *,
        since: Array | None = None,
        until: Array | None = None,
        kind: EdgeKind = EdgeKind.SYNC,
        inferred: Array | bool = False,
    ) -> Syncs:
        since = self.slices.start[call] if since is None else since
        until = self.slices.end[call] if until is None else until
        columns = (
            call,
            awaited,
            since,
            until,
            np.full(len(call), kind),
            np.full(len(call), inferred),
        )
        return Syncs(*(column[awaited != NONE] for column in columns))

    def _on_stream(self, call: Array, stream: Array) -> Array:
        return self.streams.awaited(stream, self.slices.start[call], self.slices.end[call])

    def _blocking_copies(self) -> Array:
        """The activities whose call stays with them. A small pageable copy's call does not."""
        streams, events = self.streams, self.events
        copies = np.flatnonzero(
            is_transfer(streams.role) & ~streams.is_collective & streams.launched
        )
        is_copy = np.zeros(len(self.slices), bool)
        is_copy[streams.rows[copies]] = True
        blocks = events.named(is_copy, PATTERNS.pageable_copy.match)[streams.rows[copies]]
        blocks |= np.isin(streams.call[copies], streams.calls_named(PATTERNS.blocking_copy))
        middle = (streams.start[copies] >> 1) + (streams.end[copies] >> 1)
        return np.asarray(copies[blocks & (self.slices.end[streams.call[copies]] >= middle)])

    def _synced_cores(self) -> tuple[Array, Array, Array]:
        """Pairs of a device sync and a core that it waits for, and whether that is inferred.

        With no record, it is the GPU whose work ends with the call, or else the last launch's.
        Syncs in a row, at least one for each GPU, are a loop over all GPUs:

            launch on 0, launch on 1, sync.......|            GPU 0, if its work ends here
            launch on 0, launch on 1, sync.......| sync|      both
        """
        streams, slices = self.streams, self.slices
        calls = streams.calls_named(PATTERNS.device_sync)
        calls = calls[np.lexsort((slices.start[calls], slices.lane[calls]))]
        calls = calls[np.isin(self.events.process[calls], streams.host)]
        process, stated = self.events.process[calls], self.records.core[calls]
        host, cores = np.divmod(distinct(streams.host << 32 | streams.core), 1 << 32)
        hosts, counts = np.unique(host, return_counts=True)
        group = np.searchsorted(hosts, process)
        latest = Lookup(streams.thread, streams.issued).last(
            slices.lane[calls], slices.start[calls]
        )
        ending = self._ending_with(calls)
        evidence = np.where(ending != NONE, ending, latest)
        row = np.cumsum(np.diff(latest, prepend=NONE - 1) != 0)
        on_all = (evidence == NONE) | (np.bincount(row)[row] >= counts[group])
        on_all &= stated == NONE
        core = np.where(stated != NONE, stated, streams.core[evidence])
        place = np.append(
            np.flatnonzero(~on_all), np.repeat(np.flatnonzero(on_all), counts[group[on_all]])
        )
        core = np.append(core[~on_all], cores[ragged_indices(counts, group[on_all])])
        return calls[place], core, ((stated == NONE) & (counts[group] > 1))[place]

    def _drained(self) -> tuple[Drains, Syncs]:
        streams, slices = self.streams, self.slices
        call, core, inferred = self._synced_cores()
        context = self.events.process[call] << 32 | core
        order = np.lexsort((slices.start[call], context))
        call, context, inferred = call[order], context[order], inferred[order]
        follows = np.flatnonzero(np.diff(context, prepend=NONE) == 0)
        chains = np.flatnonzero(np.diff(context)) + 1
        returned = slices.end[call]
        for chain in np.split(returned, chains):
            np.minimum.accumulate(chain[::-1], out=chain[::-1])
        # Each activity goes to the first sync that takes it in, by the rule of `Streams.awaited`.
        over = streams.end - streams.reaction
        over = np.where(streams.launched, over, np.maximum(over, streams.start + 1))
        key = streams.host << 32 | streams.core
        after_issue = Lookup(context, slices.start[call]).first(key, streams.queued + 1)
        after_end = Lookup(context, returned).first(key, over)
        drain = np.maximum(after_issue, after_end)
        drain[np.minimum(after_issue, after_end) == NONE] = NONE
        is_last = np.append((np.diff(drain) != 0) | (np.diff(streams.stream) != 0), True)
        work = np.flatnonzero(is_last & (drain != NONE))
        end = np.full(len(call), NONE)
        np.maximum.at(end, drain[work], streams.end[work])
        for chain in np.split(end, chains):
            np.maximum.accumulate(chain, out=chain)
        has_work = end != NONE
        number = np.where(has_work, len(streams) + np.cumsum(has_work) - 1, NONE)
        source, sink = np.append(work, number[follows - 1]), number[np.append(drain[work], follows)]
        drains = Drains(end[has_work], Edges.of(EdgeKind.BARRIER, source, sink))
        return drains, self._of(call, number, inferred=inferred)

    def _stream_syncs(self) -> list[Syncs]:
        """With no record, the stream is that of the thread's last launch, or the one that ends."""
        streams, slices = self.streams, self.slices
        calls = streams.calls_named(PATTERNS.stream_sync)
        is_stated = self.records.names_stream[calls]
        stated, guessed = calls[is_stated], calls[~is_stated]
        # A collective's stream is not the thread's own.
        launches = np.flatnonzero(streams.launched & ~streams.is_collective)
        by_thread = Lookup(streams.thread[launches], streams.issued[launches], launches)
        latest = by_thread.last(slices.lane[guessed], slices.start[guessed] - 1)
        stream = np.where(latest != NONE, streams.stream[latest], NONE)
        return [
            self._of(stated, self._on_stream(stated, self.records.stream[stated])),
            self._of(guessed, self._on_stream(guessed, stream), inferred=True),
            self._of(guessed, self._ending_with(guessed), inferred=True),
        ]

    def _event_syncs(self) -> list[Syncs]:
        calls = self.streams.calls_named(PATTERNS.event_sync)
        is_stated = self.records.names_event[calls]
        stated = calls[is_stated]
        guessed = np.append(calls[~is_stated], self.streams.calls_named(PATTERNS.may_sync))
        event = self.records.event_stream[stated], self.records.event_time[stated]
        return [
            self._of(stated, self.streams.awaited(*event, self.slices.end[stated])),
            self._of(guessed, self._ending_with(guessed), inferred=True),
        ]

    def _full_queues(self) -> Syncs:
        streams, slices, calls = self.streams, self.slices, self._calls
        calls = calls[(slices.end - slices.start)[calls] > _BLOCKED_LAUNCH * self._quick_call]
        calls = calls[~np.isin(calls, streams.call[self.blocking_copies])]
        process, time = self.events.process[calls], slices.start[calls]
        issued, ended = (Lookup(streams.process, t).count for t in (streams.issued, streams.end))
        calls = calls[issued(process, time) - ended(process, time) >= _FULL_QUEUE]
        return self._of(calls, self._ending_with(calls), kind=EdgeKind.SLOT, inferred=True)

    def _ending_with(self, calls: Array) -> Array:
        """The activity that ends last inside each call, if the call returns soon after it."""
        streams, begun, returned = self.streams, self.slices.start[calls], self.slices.end[calls]
        # A thread that has slept for long takes longer to wake: a quarter of its sleep more.
        earliest = begun + np.maximum(4 * (returned - streams.reaction - begun) // 5, 1)
        return self._by_host.last_that(
            lambda call, activity: streams.queued[activity] < begun[call],
            self.events.process[calls],
            earliest,
            returned,
        )

    def _between_module_calls(self) -> Syncs:
        """No event records it, but a host that launches only after a call's end has waited."""
        streams, slices, modules = self.streams, self.slices, self.events.module_calls
        first = Lookup(streams.core, streams.start).first(
            slices.core[modules], slices.start[modules]
        )
        first = first[(first != NONE) & streams.launched[first]]
        call, core = streams.call[first], streams.core[first]
        before = Lookup(streams.core, streams.issued).last(core, streams.issued[first] - 1)
        known = np.flatnonzero(self.events.kind == HostKind.CALL)
        earlier = Lookup(slices.lane[known], slices.end[known], known)
        previous = earlier.last(slices.lane[call], slices.start[call])
        since = np.where(previous != NONE, slices.end[previous], 0)
        awaited = np.where(streams.end[before] <= slices.start[call], before, NONE)
        return self._of(call, awaited, since=since, until=slices.start[call], inferred=True)


def launch_latency(streams: Streams, submitted: Array) -> int:
    """From a launch to the start of its activity, where nothing else can have held it.

    A long wait counts only if the devices are seen to be idle in it. Before a core's first
    activity they are not, as the capture may have begun behind a backlog:

        host     launch A    launch B                        launch C
        stream   (work from before the capture)  AAAA BBBB      CCCC     only C shows the latency
    """
    wait = streams.start - submitted
    ends = np.sort(np.append(streams.end, streams.events.slices.end[streams.lost]))
    free = streams.launched & ((streams.ahead == NONE) | (streams.end[streams.ahead] <= submitted))
    seen_from = np.full(len(streams.host_of_core), np.iinfo(np.int64).max)
    np.minimum.at(seen_from, streams.core, streams.start)
    is_idle = np.searchsorted(ends, submitted, "right") == np.searchsorted(
        ends, streams.start, "right"
    )
    is_idle &= (submitted >= seen_from[streams.core]) & (wait <= streams.longest_launch)
    return typical(wait[free & ~streams.is_collective & (is_idle | (wait <= streams.reaction))])


def queued_gap(streams: Streams, submitted: Array, latency: int) -> int:
    """From an activity's end to the start of the next, where that one was waiting in the stream."""
    freed = streams.end[streams.ahead]
    waiting = (streams.ahead != NONE) & (~streams.launched | (submitted + latency < freed))
    gaps = (streams.start - freed)[waiting]
    return typical(gaps[gaps <= streams.reaction])


def handovers_of(streams: Streams) -> Turns:
    """The turns in which a thread, such as a backward pass's, works while its caller waits."""
    named = streams.events.main_thread
    turns = turns_of(streams.events, np.where(named != NONE, named, _by_shared_stream(streams)))
    launches = np.bincount(streams.thread[streams.launched], minlength=len(named))
    takes_turns = launches >= _LAUNCHES_PER_TURN * np.bincount(turns.helper, minlength=len(named))
    return turns.take(turns.is_undisturbed & ((named != NONE) | takes_turns)[turns.helper])


def _by_shared_stream(streams: Streams) -> Array:
    """Per lane, the first thread of its process to launch on a stream that it launches on too.

    Nsight does not name the autograd thread, but that one shares the main thread's stream.
    """
    events = streams.events
    main_of = np.full(len(events.timeline.lanes), NONE)
    launched = np.flatnonzero(streams.launched)
    launched = launched[np.argsort(streams.issued[launched], kind="stable")]
    firsts = np.unique(
        streams.thread[launched] << 32 | streams.stream[launched], return_index=True
    )[1]
    has_steps = set(events.slices.lane[events.kind == HostKind.STEP].tolist())
    uses = launched[np.sort(firsts)].tolist()
    owner: dict[tuple[int, int], int] = {}
    for use in sorted(uses, key=lambda use: streams.thread[use] not in has_steps):
        thread = int(streams.thread[use])
        first = owner.setdefault((streams.process[use], streams.stream[use]), thread)
        if first != thread and main_of[first] == NONE and thread not in has_steps:
            main_of[thread] = first
    return np.full_like(main_of, NONE) if events.timeline.facts.is_compiled else main_of
