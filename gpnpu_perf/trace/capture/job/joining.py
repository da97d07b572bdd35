"""From the timelines of ranks to the timeline of their job."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gpnpu_perf.common.errors import listed, notify
from gpnpu_perf.trace.capture.collectives import Collective, Collectives, Ending, collectives_of
from gpnpu_perf.trace.capture.graph import with_path
from gpnpu_perf.trace.capture.job import clocks, matching, ranks, runs
from gpnpu_perf.trace.capture.job.members import Member
from gpnpu_perf.trace.capture.job.merging import merged
from gpnpu_perf.trace.capture.job.sequences import offset_between
from gpnpu_perf.trace.timeline import UNFINISHED, Array, Column, Role, Timeline

_MOST_TICKS = 1 << 61


def join(timelines: Iterable[Timeline]) -> Timeline:
    """One timeline on one clock, in which each core has its `rank`. Raises NotOneJob.

    The kernels of one collective share the arg COLLECTIVE. What was found out about the job, such
    as a missing rank or a clock that was moved, is added to `notes`, and is all of `notices`.
    """
    return with_path(_join(list(map(Member.of, timelines))))


def join_each_run(timelines: Iterable[Timeline], *, device_only: bool = False) -> list[Timeline]:
    """Each run among the traces as a job, or only the newest of a series.

    With `device_only`, each timeline is cut down to that form before the next is taken.
    """
    whole = map(Member.of, timelines)
    members = list(map(Member.device_only, whole) if device_only else whole)
    every = [member.timeline for member in members]
    found = runs.current_runs(every)
    if 1 < len(found) == len(members) and any(len(member.collectives.rows) for member in members):
        try:
            runs.require_mergeable(every)
        except ranks.NotOneJob as error:
            notify(f"{error} For now, each file is taken alone")
    jobs = []
    for run in found:
        try:
            jobs.append(_join([members[at] for at in run]))
        except ranks.NotOneJob as error:
            notify(f"{error} For now, each file is taken alone")
            jobs += [_join([members[at]]) for at in run]
    return jobs if device_only else list(map(with_path, jobs))


@dataclass(frozen=True)
class Alignment:
    """A job's traces in the order of their ranks, and where each of their clocks stands."""

    name: str
    members: list[Member]
    offsets: list[dict[int, int]]  # per member, the ns to add to each clock that is wrong
    origin: int  # the job's start, in ns
    notes: list[str]  # what was found out about the job
    has_copies: bool  # among the traces given; they are left out

    @staticmethod
    def of(given: Sequence[Member]) -> "Alignment":
        """Raises NotOneJob."""
        kept, numbers, notes = ranks.numbered([member.timeline for member in given])
        members = [given[at].with_ranks(own) for at, own in zip(kept, numbers, strict=True)]
        is_done = len(members) == 1 and _is_joined(members[0].timeline)
        offsets = [{}] if is_done else _offsets(members, notes)
        origin = min(
            clocks.start_ns(member.timeline) + own.get(clock, 0)
            for member, own in zip(members, offsets, strict=True)
            for clock in {0, *member.clock_core.tolist()}
        )
        names = [member.timeline.name for member in members]
        name = _name_for(names) if len(names) > 1 else names[0]
        return Alignment(name, members, offsets, origin, notes, len(kept) < len(given))

    def of_only(self, given: Iterable[Member]) -> "Alignment":
        """Some of its traces, read again in full. They keep their ranks and the job's clock."""
        whole = {member.timeline.name: member for member in given}
        kept = [at for at, member in enumerate(self.members) if member.timeline.name in whole]
        members = [
            whole[old.name].with_ranks([core.rank or 0 for core in old.cores])
            for old in (self.members[at].timeline for at in kept)
        ]
        return replace(self, members=members, offsets=[self.offsets[at] for at in kept])

    def shifts(self, at: int, of_clocks: Iterable[int]) -> list[int]:
        """For some clocks of one member, the ns to add to their times to have the job's."""
        timeline = self.members[at].timeline
        start = clocks.start_ns(timeline) - self.origin
        shifts = [start + self.offsets[at].get(clock, 0) for clock in of_clocks]
        if _in_ticks(latest := max(shifts, default=0), timeline) >= _MOST_TICKS:
            raise ranks.NotOneJob(
                f"these are not one job: {timeline.name} began {latest / 8.64e13:,.0f} days "
                "after the first of them. Pass the files of one job."
            )
        return shifts

    def shifts_of_cores(self, at: int) -> list[int]:
        """Likewise for the cores of one member, in ticks."""
        member = self.members[at]
        return [_in_ticks(ns, member.timeline) for ns in self.shifts(at, member.clocks_of_cores())]

    def joined(self) -> Timeline:
        """As `join` gives it, but with no critical path."""
        members, notes, first = self.members, self.notes, self.members[0].timeline
        if len(members) == 1 and _is_joined(first):
            return replace(first, notices=tuple(notes[:1]) if self.has_copies else ())
        moved = list(map(self._moved, range(len(members))))
        job = merged(moved) if len(moved) > 1 else replace(moved[0], loadable_file=None)
        found, info = _all_collectives(members), ranks.distributed_info(first)
        ids = matching.matched(job, found)
        sets = np.full(len(job.slices), -1, np.int32)
        sets[found.rows] = np.arange(len(ids))
        columns = matching.collective_args(job, found, ids, info)
        args = job.args.without(*matching.KEYS).with_columns(columns, sets)
        job = replace(job, args=args, notices=tuple(notes))
        if len(members) == 1:
            return replace(job, notes=tuple(dict.fromkeys((*job.notes, *notes))))
        return replace(
            job,
            name=self.name,
            notes=(*_notes_of_ranks(members), *notes),
            attributes=_attributes(first, info.world_size),
        )

    def _moved(self, at: int) -> Timeline:
        """A member with its times counted from the start of the job."""
        member = self.members[at]
        timeline = member.timeline
        slices, samples = timeline.slices, timeline.counters
        lane_ns = self.shifts(at, member.clock_core.tolist())
        shift = np.array([_in_ticks(ns, timeline) for ns in lane_ns], np.int64)[slices.lane]
        end = np.where(slices.end == UNFINISHED, UNFINISHED, slices.end + shift)
        offsets = (self.offsets[at].get(clock) for clock in member.clocks_of_cores())
        cores = [
            replace(core, clock_offset=_in_ticks(ns, timeline)) if ns else core
            for core, ns in zip(timeline.cores, offsets, strict=True)
        ]
        return replace(
            timeline,
            cores=tuple(cores),
            slices=replace(slices, start=slices.start + shift, end=end),
            counters=replace(samples, ns=samples.ns + np.array(lane_ns, np.int64)[samples.lane]),
            origin_ns=self.origin - clocks.base_time_ns(self.members[0].timeline),
        )


@dataclass(frozen=True)
class WholeJob:
    """A job of which only a few traces are in memory. Each of those has it as `whole_job`."""

    alignment: Alignment
    #: `ranks` or `collectives` on all ranks, for a part of the run.
    report: Callable[[str, Any], Any]


def _is_joined(timeline: Timeline) -> bool:
    return runs.JOB in timeline.attributes and timeline.args.has(matching.COLLECTIVE)


def _in_ticks(ns: int, timeline: Timeline) -> int:
    return ns * timeline.ticks_per_second // 10**9


def _join(members: Sequence[Member]) -> Timeline:
    whole = members[0].timeline.whole_job
    if len(members) > 1 and isinstance(whole, WholeJob):  # its notes were shown when it was made
        return replace(whole.alignment.of_only(members).joined(), notices=())
    return Alignment.of(members).joined()


def with_collectives(timeline: Timeline) -> Timeline:
    """One capture with its stated rank, and its collectives matched when a query reads them."""
    timeline = ranks.with_stated_ranks(timeline)
    if not (timeline.slices.role == Role.COLLECTIVE).any():
        return timeline

    def columns() -> dict[str, Column]:
        found = collectives_of(timeline)
        ids, info = matching.matched(timeline, found), ranks.distributed_info(timeline)
        place = np.full(len(timeline.slices), -1)
        place[found.rows] = np.arange(len(ids))
        return {
            key: Column(column.kinds[place] * (place >= 0), column.values[place])
            for key, column in matching.collective_args(timeline, found, ids, info).items()
        }

    return timeline.with_deferred_args(matching.KEYS, columns)


def _evidence(
    member: Member, identities: matching.Identities, reference: int
) -> dict[int, dict[Hashable, clocks.Evidence]]:
    """For each of its clocks, which goes by its first core. Times count from `reference`."""
    timeline, found, endings = member.timeline, member.collectives, _endings(member)
    by_clock: dict[int, dict[Hashable, clocks.Evidence]] = {
        core: {} for core in np.unique(member.clock_core).tolist() if timeline.cores
    }
    base = max(-_MOST_TICKS, min(clocks.start_ns(timeline) - reference, _MOST_TICKS))
    for (_, group), of_core in matching.sequences_by_core(
        timeline, found, identities, base
    ).items():
        core = int(member.clock_core[timeline.slices.lane[found.rows[of_core.index[0]]]])
        is_sure = endings[of_core.index] == Ending.TOGETHER
        for sure in np.unique(is_sure).tolist():
            sequence = of_core.take(is_sure == sure)
            ending = Ending(endings[sequence.index].max())
            evidence = clocks.Evidence(sequence, ending, is_mixed=not group)
            by_clock[core].setdefault((group, sure), evidence)
    return by_clock


def never_meet(a: Member, b: Member) -> bool:
    """Whether two traces have a process group in common, and none in which they end together."""
    identities, reference = matching.Identities({}), clocks.start_ns(a.timeline)
    ours, theirs = (_evidence(member, identities, reference).get(0, {}) for member in (a, b))
    offsets = [
        offset_between(evidence.sequence, theirs[group].sequence)
        for group, evidence in ours.items()
        if group in theirs and evidence.ending == Ending.TOGETHER
    ]
    return bool(offsets) and not any(offsets)


def _offsets(members: Sequence[Member], notes: list[str]) -> list[dict[int, int]]:
    identities, reference = matching.Identities({}), clocks.start_ns(members[0].timeline)
    by_clock = {
        (at, core): groups
        for at, member in enumerate(members)
        for core, groups in _evidence(member, identities, reference).items()
    }
    keys = list(by_clock)
    tied = clocks.estimate_offsets(dict(enumerate(by_clock.values()))) if len(keys) > 1 else []
    offsets = {keys[clock]: ns for tie in tied for clock, ns in tie.items() if ns}

    def rank(key: tuple[int, int]) -> str:
        return f"rank {members[key[0]].timeline.cores[key[1]].rank}"

    if offsets:
        moves = listed(f"{rank(key)} by {ns / 1e6:+,.3f} ms" for key, ns in sorted(offsets.items()))
        doubt = ". Clocks seldom differ so much: check that the files are from one run"
        notes.append(
            f"clock offset applied, estimated from collectives that end together: {moves}"
            + doubt * (max(map(abs, offsets.values())) > clocks.MOST_SKEW_NS)
        )
    if len(tied) > 1 and any(core.hosted for member in members for core in member.timeline.cores):
        apart = [keys[clock] for tie in tied[1:] for clock in sorted(tie)]
        names = listed((f"{rank(key)} ({members[key[0]].timeline.name})" for key in apart), 4)
        main = keys[min(tied[0])]
        notes.append(
            f"no collectives tie {names} to {rank(main)} ({members[main[0]].timeline.name}), so "
            "they may be different jobs or different steps of one. Their clocks stay as recorded"
        )
    of_members: list[dict[int, int]] = [{} for _ in members]
    for (at, core), ns in offsets.items():
        of_members[at][core] = ns
    return of_members


def _endings(member: Member) -> Array:
    """Where a subgroup's members are not recorded, two ranks may not be in the same one."""
    world_size = ranks.distributed_info(member.timeline).world_size or 0
    endings = [
        Ending.MAYBE_EARLY
        if not kind.group and kind.peer is None and 0 < (kind.group_size or 0) < world_size
        else kind.ending
        for kind in member.collectives.kinds
    ]
    return np.asarray(np.array(endings, np.int64)[member.collectives.kind])


def _all_collectives(members: Sequence[Member]) -> Collectives:
    kinds: list[Collective] = []
    rows, kind, first = [], [], 0
    for member in members:
        rows.append(member.collectives.rows + first)
        kind.append(member.collectives.kind + len(kinds))
        kinds += member.collectives.kinds
        first += len(member.timeline.slices)
    step = np.concatenate([member.collectives.step for member in members])
    return Collectives(np.concatenate(rows), np.concatenate(kind), kinds, step)


def _notes_of_ranks(members: Sequence[Member]) -> list[str]:
    """Each caveat once, with the files that have it unless all do."""
    files: dict[str, list[str]] = {}
    for member in members:
        idle = () if member.timeline.cores else ("it has no device work, so it has no row",)
        for note in (*member.timeline.notes, *idle):
            files.setdefault(note, []).append(member.timeline.name)
    return [
        note if len(names) == len(members) else f"{listed(names, 3)}: {note}"
        for note, names in files.items()
    ]


def _name_for(names: Sequence[str]) -> str:
    """The innermost folder that holds them all, if there is one."""
    holding_all = (
        f for f in Path(names[0]).parents if all(Path(n).is_relative_to(f) for n in names)
    )
    shared = next(holding_all, Path())
    return str(shared) if shared.name else "job"


def _attributes(first: Timeline, world_size: int | None) -> dict[str, str]:
    size = f'{{"world_size": {world_size}}}' if world_size else "{}"
    return first.attributes | {"distributedInfo": size, runs.JOB: "true"}
