"""What the host's calls prove about a device's records: that work was lost, or ended sooner.

Time in which lost work may have run gets slices with the role `lost`, so no report takes it for
idle. Each lost launch is an instant with that role.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from gpnpu_perf.trace.capture.devices import in_categories, process_of_slices, with_notes
from gpnpu_perf.trace.capture.graph.streams import PATTERNS as WAITS
from gpnpu_perf.trace.capture.host import PATTERNS as HOST
from gpnpu_perf.trace.capture.launches import CORRELATION, correlation_ids, with_ends_cut
from gpnpu_perf.trace.capture.patterns import Regex, load_patterns
from gpnpu_perf.trace.timeline import UNFINISHED, Args, Array, Column, Lane, Role, Slices, Timeline
from gpnpu_perf.trace.timeline.grouping import distinct, factorize, factorize_rows, present


class _Patterns(msgspec.Struct, forbid_unknown_fields=True):
    launch_call: Regex
    begin_capture: Regex
    end_capture: Regex
    error_arg: str


_PATTERNS = load_patterns(__file__, _Patterns)
_NEVER = 1 << 62
# A stream or event sync may concern other work, since a host runs a step or two ahead. This many,
# each after further launches, do not.
_ROUNDS_OF_SYNCS = 3
_LONGEST_WAIT_SECONDS = 1  # for which launched work stays queued while later work runs
_CLOCK_ERROR_SECONDS = 1e-4  # by which a device's times are commonly off its host's


class Calls:
    """The host's calls into the runtime. Results are indices of slices, in order of time."""

    def __init__(self, timeline: Timeline) -> None:
        slices = timeline.slices
        is_call = in_categories(timeline, HOST.call_categories)
        rows = np.flatnonzero(is_call & (slices.core < 0) & (slices.end != UNFINISHED))
        self.rows = rows[np.argsort(slices.start[rows], kind="stable")]
        self._slice_count = len(slices)
        self._kind, examples = factorize(slices.name[self.rows])
        self._names = [timeline.strings.get(n) for n in slices.name[self.rows[examples]].tolist()]

    def named(self, *patterns: Regex) -> Array:
        fits = [any(pattern.match(name) for pattern in patterns) for name in self._names]
        return np.asarray(self.rows[np.array(fits, bool)[self._kind]])

    def are_named(self, rows: Array, pattern: Regex) -> Array:
        """Which of `rows` are such calls. -1 is none."""
        fits = np.zeros(self._slice_count + 1, bool)
        fits[self.named(pattern)] = True
        return np.asarray(fits[rows])


@dataclass(frozen=True)
class _Feed:
    """The recorded work that one process gives one device, in the order of its launches."""

    slices: Slices
    core: int
    work: Array
    issued: Array
    stream: Array
    threads: Array  # per lane: whether its launches are taken to go to this device
    syncs: Array  # those calls that wait for all of this work

    def synced_by(self, moments: Array) -> Array:
        """The first return of a sync that was called at or after each moment."""
        slices = self.slices
        return _least_from(slices.start[self.syncs], slices.end[self.syncs], moments)


def _least_from(times: Array, values: Array, moments: Array) -> Array:
    """For each moment, the least of the values at or after it. `times` are sorted."""
    least = np.minimum.accumulate(np.append(values, _NEVER)[::-1])[::-1]
    return np.asarray(least[np.searchsorted(times, moments)])


def _greatest_before(times: Array, values: Array, moments: Array) -> Array:
    """For each moment, the greatest of the values before it, or -1."""
    order = np.argsort(times, kind="stable")
    greatest = np.maximum.accumulate(np.append(-1, values[order]))
    return np.asarray(greatest[np.searchsorted(times[order], moments)])


def _feeds(
    timeline: Timeline, calls: Calls, rows: Array, launch: Array, stream: Array
) -> Iterator[_Feed]:
    """A sync waits for its thread's present device, so one by a thread with several says little."""
    slices, lanes = timeline.slices, timeline.lanes
    kept = np.flatnonzero((launch >= 0) & (slices.role[rows] != Role.NONE))
    kept = kept[np.argsort(slices.start[launch[kept]], kind="stable")]
    work, launch, stream = rows[kept], launch[kept], stream[kept]
    process_of_lane = np.array([lane.process for lane in lanes])
    thread, core, cores = slices.lane[launch], slices.core[work], int(slices.core.max()) + 1
    if not len(work) or not cores:
        return
    uses = np.bincount(thread.astype(np.int64) * cores + core, minlength=len(lanes) * cores)
    uses = uses.reshape(-1, cores)
    device_syncs, stream_syncs = calls.named(WAITS.device_sync), calls.named(WAITS.stream_sync)
    for process in sorted(set(process_of_lane[uses.any(axis=1)].tolist())):
        in_process = process_of_lane == process
        totals = uses[in_process].sum(axis=0)
        favourite = np.where(uses.any(axis=1), uses.argmax(axis=1), totals.argmax())
        is_certain = (np.count_nonzero(uses, axis=1) == 1) | (np.count_nonzero(totals) == 1)
        for device in np.flatnonzero(totals).tolist():
            here = in_process[thread] & (core == device)
            queue, examples = factorize(
                slices.lane[work[here]].astype(np.int64) << 32 ^ stream[here]
            )
            threads = in_process & (favourite == device)
            syncs = np.append(device_syncs, stream_syncs) if len(examples) == 1 else device_syncs
            syncs = syncs[(threads & is_certain)[slices.lane[syncs]]]
            syncs = syncs[np.argsort(slices.start[syncs], kind="stable")]
            issued = slices.start[launch[here]]
            yield _Feed(slices, device, work[here], issued, queue, threads, syncs)


def with_refuted_ends_cut(
    timeline: Timeline, calls: Calls, rows: Array, launch: Array, stream: Array
) -> Timeline:
    """End an activity where a sync that waited for it returned, if it claims to run far longer.

        host    launch  [device sync]
        device     [kernel ..........|.......................]     cut at |

    The clocks may be what disagrees. So the excess must be larger than their usual error and than
    the part that is kept, and no other work that the sync waited for may start after it.
    """
    slices, end = timeline.slices, timeline.slices.end.copy()
    for feed in _feeds(timeline, calls, rows, launch, stream):
        start, synced = slices.start[feed.work], feed.synced_by(feed.issued + 1)
        excess = slices.end[feed.work] - synced
        refuted = excess > _CLOCK_ERROR_SECONDS * timeline.ticks_per_second
        refuted &= excess > synced - start
        if refuted.any():
            refuted &= ~np.isin(synced, synced[start >= synced])
            end[feed.work[refuted]] = synced[refuted]
    return with_ends_cut(timeline, end, "outlasts a sync that waited for it", "the sync returned")


def bare_launches(timeline: Timeline, calls: Calls, answered: Array) -> Array:
    """The kernel and graph launches that should have work, and are not among `answered`."""
    slices, launches = timeline.slices, calls.named(_PATTERNS.launch_call)
    bare = launches[~np.isin(launches, answered, kind="table")]
    if not len(bare):
        return bare
    bare = bare[correlation_ids(timeline, CORRELATION, bare) != 0]
    bare = bare[correlation_ids(timeline, _PATTERNS.error_arg, bare) == 0]
    process, kept = process_of_slices(timeline), [bare[:0]]
    begins, ends = calls.named(_PATTERNS.begin_capture), calls.named(_PATTERNS.end_capture)
    for thread in present(slices.lane[bare]):
        launched = bare[slices.lane[bare] == thread]
        start, end = slices.start[launched], slices.end[launched]
        # A runtime's call and the driver's call inside it are one launch.
        others = answered[slices.lane[answered] == thread]
        is_nested = _greatest_before(slices.start[others], slices.end[others], end) > start
        is_nested[1:] |= np.maximum.accumulate(end)[:-1] > start[1:]
        # Other threads, such as autograd's, launch into a stream that is being captured too.
        begun, ended = (
            slices.start[marks[process[marks] == process[launched[0]]]] for marks in (begins, ends)
        )
        already_open = (np.arange(1, len(ended) + 1) - np.searchsorted(begun, ended)).max(initial=0)
        is_captured = already_open + np.searchsorted(begun, start) > np.searchsorted(ended, start)
        kept.append(launched[~is_nested & ~is_captured])
    return np.concatenate(kept)


def _short_replays(timeline: Timeline, rows: Array, launch: Array) -> Array:
    """The launches of a graph that have fewer activities than most of its launches have.

    Counts of 36, 36, 20 and 36 give the third. A graph with conditional nodes may run another
    number each time, so over half of its launches must have the highest count.
    """
    if not timeline.args.has("graph id"):
        return rows[:0]
    ids = correlation_ids(timeline, "graph id", rows)
    in_graph = (ids > 0) & (launch >= 0)
    replays, first, size = np.unique(launch[in_graph], return_index=True, return_counts=True)
    graph, examples = factorize_rows([process_of_slices(timeline)[replays], ids[in_graph][first]])
    whole = np.zeros(len(examples), np.int64)
    np.maximum.at(whole, graph, size)
    is_short = size < whole[graph]
    is_steady = 2 * np.bincount(graph, is_short) < np.bincount(graph)
    return np.asarray(replays[is_short & is_steady[graph]])


def with_lost_work(
    timeline: Timeline, calls: Calls, rows: Array, launch: Array, stream: Array
) -> Timeline:
    """Mark the launches whose work ran and was not recorded, and the time in which it may have.

    host    launch A   launch B   [sync  ]   launch C   launch D
    device    [A     ] ??????????????????      [C                 ]

    B is lost, since the sync waited for it. D may not have run when the capture ended.
    """
    slices, is_timed = timeline.slices, timeline.slices.role[rows] != Role.NONE
    bare = bare_launches(timeline, calls, launch[is_timed & (launch >= 0)])
    untimed = launch[~is_timed & (launch >= 0)]
    bare = np.concatenate([bare, untimed, _short_replays(timeline, rows, launch)])
    if not len(bare):
        return timeline
    bare = distinct(bare)
    bare = bare[np.argsort(slices.start[bare], kind="stable")]
    ids, unplaced, count = correlation_ids(timeline, CORRELATION), np.ones(len(bare), bool), 0
    # Some runtimes give a graph's kernels ids that no call has. Work from before the capture has
    # ids below all calls'.
    unclaimed = rows[is_timed & (launch < 0)]
    first_id = ids[calls.rows].min(where=ids[calls.rows] > 0, initial=_NEVER)
    unclaimed = unclaimed[(ids[unclaimed] == 0) | (ids[unclaimed] >= first_id)]
    found: dict[int, list[tuple[Array, Array]]] = {}
    for feed in _feeds(timeline, calls, rows, launch, stream):
        unplaced &= ~feed.threads[slices.lane[bare]]
        launched = bare[feed.threads[slices.lane[bare]]]
        if not len(launched):
            continue
        done = _done_by(timeline, calls, feed, launched)
        starts = np.sort(slices.start[unclaimed[slices.core[unclaimed] == feed.core]])
        is_lost = done < _least_from(starts, starts, slices.start[launched])
        if is_lost.any():
            found.setdefault(feed.core, []).append((launched[is_lost], done[is_lost]))
    for core, parts in found.items():
        lost, done = map(np.concatenate, zip(*parts, strict=True))
        work = rows[is_timed & (slices.core[rows] == core)]
        process = timeline.lanes[slices.lane[work[0]]].process
        timeline = with_lost_slices(timeline, core, process, work, lost, done)
        count += len(lost)
    # A process with no recorded work has no device to mark.
    process, syncs = process_of_slices(timeline), calls.named(WAITS.device_sync, WAITS.stream_sync)
    last_sync = np.full(len(timeline.processes) + 1, -1)
    np.maximum.at(last_sync, process[syncs], slices.start[syncs])
    if not len(unclaimed):
        count += int((unplaced & (slices.start[bare] < last_sync[process[bare]])).sum())
    if not count:
        return timeline
    launches = len(distinct(np.append(bare, launch[launch >= 0])))
    note = (
        f"the trace is incomplete: the profiler lost the work of {count:,} of its "
        f"{launches:,} launches. The time in which that may have "
        "run is unknown, not idle. Capture it again, with fewer steps if it was long"
    )
    return with_notes(replace(timeline, incomplete=True), note)


def _done_by(timeline: Timeline, calls: Calls, feed: _Feed, bare: Array) -> Array:
    """When the work of each bare launch had ended at the latest, or never if nothing shows that.

    Its stream is not recorded. So it has run once a sync has waited for the whole device, or once
    every stream with kernels has started work that was launched later.
    """
    slices = timeline.slices
    moment = slices.start[bare] + 1  # after any part of a graph that is recorded
    is_kernel = np.isin(slices.role[feed.work], (Role.COMPUTE, Role.COLLECTIVE))
    kernels = np.flatnonzero(is_kernel if is_kernel.any() else ~is_kernel)
    kernels = kernels[np.argsort(feed.stream[kernels], kind="stable")]
    stream, issued = feed.stream[kernels], feed.issued[kernels]
    start, on_main = slices.start[feed.work[kernels]], stream == np.bincount(stream).argmax()
    follows = np.append(False, stream[1:] == stream[:-1])

    # When the busiest stream, and each that is in use before and after the launch, has moved on.
    passed = np.maximum(
        _least_from(issued[on_main], start[on_main], moment),
        _greatest_before(issued[:-1][follows[1:]], start[follows], moment),
    )
    all_moved_on = moment <= issued[np.append(~follows[1:], True)].min()
    long_ago = passed < start.max() - _LONGEST_WAIT_SECONDS * timeline.ticks_per_second
    synced = feed.synced_by(slices.end[bare])
    done = np.where(all_moved_on | long_ago | (synced < _NEVER), np.minimum(passed, synced), _NEVER)

    # Rounds of launching and waiting count from when the work that was ahead has ended.
    waits = calls.named(WAITS.stream_sync, WAITS.event_sync)
    waits = waits[feed.threads[slices.lane[waits]]]
    waits = waits[np.diff(np.searchsorted(moment, slices.start[waits]), prepend=0) > 0]
    free = np.maximum(moment, _greatest_before(feed.issued, slices.end[feed.work], moment))
    last_round = np.searchsorted(slices.start[waits], free) + _ROUNDS_OF_SYNCS - 1
    waited = np.append(slices.end[waits], _NEVER)[np.minimum(last_round, len(waits))]
    return np.where((done == _NEVER) & (waited < _NEVER), np.minimum(passed, waited), done)


def with_lost_slices(
    timeline: Timeline, core: int, process: int, work: Array, lost: Array, done: Array
) -> Timeline:
    """Add the launches `lost`, and the time from each until `done` that no `work` covers."""
    slices, launched = timeline.slices, timeline.slices.start[lost]
    work = work[slices.end[work] != UNFINISHED]
    # Recorded work outweighs any number of lost launches.
    weight = np.repeat([1, -len(lost) - 1], [len(lost), len(work)])
    edges = [launched, slices.start[work], np.maximum(done, launched), slices.end[work]]
    moments, place = np.unique(np.concatenate(edges), return_inverse=True)
    change = np.zeros(len(moments), np.int64)
    np.add.at(change, place, np.append(weight, -weight))
    turns = moments[np.diff(np.cumsum(change) > 0, prepend=False)]
    names = timeline.strings.intern_all(["lost launch", "lost kernels"])
    added = Slices.of(
        len(timeline.lanes),
        np.append(launched, turns[::2]),
        np.append(launched, turns[1::2]),
        np.repeat(names, [len(lost), len(turns) // 2]),
        role=Role.LOST,
        core=core,
    )
    args = Args(timeline.strings, len(added))
    args = args.with_columns({"bytes_unknown": Column.of_integers(np.ones(len(added)))})
    timeline = replace(timeline, lanes=(*timeline.lanes, Lane("Lost", process)))
    return timeline.with_slices(added, args)
