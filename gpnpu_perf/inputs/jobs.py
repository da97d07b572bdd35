"""The jobs of a store, and the few ranks that stand for a job too large to hold in memory.

All ranks of a large job are matched and put on one clock, from their collectives. Only those that
matter are then read in full: the ones that the others wait for, and a few that show the rest.
"""

import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from typing import TYPE_CHECKING, Any

from gpnpu_perf.common.errors import GpnpuError, listed, notify, notify_each_once, unknown_name
from gpnpu_perf.common.files import by_numbers
from gpnpu_perf.sql import Result, Session
from gpnpu_perf.sql.lang.catalog import saved_query
from gpnpu_perf.sql.tables.window import Part, is_rank
from gpnpu_perf.store.address import SEPARATOR
from gpnpu_perf.store.jobs import Contents, StoredRun, entries_beside, selector_of
from gpnpu_perf.store.sessions import RanksSession
from gpnpu_perf.trace.capture.job.joining import Alignment, WholeJob
from gpnpu_perf.trace.capture.job.members import Member
from gpnpu_perf.trace.capture.job.runs import current_runs
from gpnpu_perf.trace.timeline import Role, Timeline

if TYPE_CHECKING:
    from gpnpu_perf.store.reading import Stored

#: A job is large past both of these.
MOST_WHOLE_TRACES, MOST_WHOLE_SLICES = 16, 1_500_000
FEW_TRACES = 8  # that stand for it
_BYTES_PER_SLICE = 1000  # of a joined job, with its tables

Reader = Callable[[Sequence[str]], Iterable[Timeline]]  # traces in full, by their names


def _is_large(traces: int, slices: int) -> bool:
    return traces > MOST_WHOLE_TRACES and slices > MOST_WHOLE_SLICES


def is_large_run(run: StoredRun) -> bool:
    return _is_large(len(run.entries), run.slices)


def only_job(stored: "Stored", about: Part | None) -> list[Timeline]:
    """The ranks of the store's job, or of the newest of a series. Empty if it holds no job."""
    (contents := Contents(stored)).keep_newest_of_a_series()
    if contents.jobs and not contents.is_one_job:
        raise GpnpuError(f"{_described(contents)}. {_how_to_pick(stored, contents.jobs)}.")
    return ranks_of(stored, contents.jobs[0], about) if contents.jobs else []


def newest_job(stored: "Stored", about: Part) -> list[Timeline]:
    """Likewise, whatever else the store holds. It is also empty if no job has the part's core."""
    contents = Contents(stored)
    is_of_a_job = about.core is None or is_rank(about.core)
    jobs = [job for job in contents.jobs if is_of_a_job or about.core in job.core_names]
    if jobs and not contents.is_one_job:
        which = "the newest job" if len(contents.jobs) > 1 else "the job"
        notify(
            f"{_described(contents)}, and this is about {which}, {jobs[-1].alignment.name}. "
            + _how_to_pick(stored, jobs)
        )
    return ranks_of(stored, jobs[-1], about) if jobs else []


def stored_runs(stored: "Stored", about: Part | None) -> list[list[Timeline]]:
    """The traces of each run, in the order in which they were added."""
    contents = Contents(stored)
    about = about if contents.is_one_job else None  # two jobs' few ranks would not compare
    runs = {min(e.number for e in j.entries): ranks_of(stored, j, about) for j in contents.jobs}
    others = contents.stored.only(entries_beside(contents.stored, contents.jobs))
    runs |= {entry.number: [timeline] for entry, timeline in others.unpacked(others.segments)}
    return [runs[number] for number in sorted(runs)]


def _described(contents: Contents) -> str:
    jobs, others = len(contents.jobs), len(entries_beside(contents.stored, contents.jobs))
    text = f"{contents.stored.label}: it holds {'one job' if jobs == 1 else f'{jobs:,} jobs'}"
    return text + f" and {others:,} other trace{'s' * (others > 1)}" * bool(others)


def _how_to_pick(stored: "Stored", jobs: Sequence[StoredRun]) -> str:
    selectors = filter(None, (selector_of(stored, job) for job in jobs[:-4:-1]))
    examples = [shlex.quote(f"{stored.label}{SEPARATOR}{selector}") for selector in selectors]
    if not examples:
        return "To pick one job, add its files again with a --tag of its own, and name that"
    return f"Pick one by a tag or a pattern, as in {' or '.join(examples)}"


def ranks_of(stored: "Stored", job: StoredRun, about: Part | None) -> list[Timeline]:
    """A run's traces in full. With `about`, only those that matter there, if it is a large job."""
    by_name = {entry.trace: entry for entry in job.entries}

    def read(names: Iterable[str]) -> list[Timeline]:
        order = {name: at for at, name in enumerate(names)}
        found = stored.only(map(by_name.__getitem__, order)).timelines()
        timelines = sorted(found, key=lambda timeline: order[timeline.name])
        notify_each_once((each.name, note) for each in timelines for note in each.notes)
        return timelines

    if not is_large_run(job):
        return read(by_name)
    if about is None:
        notify(
            f"{stored.label}: this needs all {len(by_name):,} ranks in memory, which takes about "
            f"{job.slices * _BYTES_PER_SLICE / 1e9:,.0f} GB. A tag or a pattern can pick fewer"
        )
        return read(by_name)
    opened = partial(RanksSession, stored.only(job.entries), [job])
    return _few_of(job.alignment, opened, read, about)


def ranks_in_turn(timelines: Iterable[Timeline], read: Reader, about: Part) -> list[Timeline]:
    """All of the timelines, or those that matter if they turn out to be a large job."""
    coming, held, slices = iter(timelines), [], 0
    for timeline in coming:
        held.append(timeline)
        slices += len(timeline.slices)
        if _is_large(len(held), slices):
            break
    is_job = all(core.hosted for timeline in held for core in timeline.cores) and any(
        (timeline.slices.role == Role.COLLECTIVE).any() for timeline in held
    )
    # A step is found from the host's events, which would be let go.
    if not _is_large(len(held), slices) or not is_job or about.step is not None:
        return [*held, *coming]
    members = [Member.of(each).device_only() for each in chain(_emptied(held), coming)]
    runs = current_runs([member.timeline for member in members])
    if len(runs) > 1 or len(runs[0]) <= MOST_WHOLE_TRACES:
        return list(read([members[at].timeline.name for run in runs for at in run]))
    return _few_of(Alignment.of([members[at] for at in runs[0]]), Session, read, about)


def _emptied(held: list[Timeline]) -> Iterator[Timeline]:
    while held:
        yield held.pop(0)


def _few_of(
    alignment: Alignment, opened: Callable[[list[Timeline]], Session], read: Reader, about: Part
) -> list[Timeline]:
    """`opened` gives a session that can run `ranks` and `collectives` on the joined job."""
    job = alignment.joined()
    for note in alignment.notes:
        notify(f"{alignment.name}: {note}")

    @cache
    def report(name: str, part: Part) -> Result:
        with closing(opened([job])) as session:
            return session.run(saved_query(name), None, part)

    traces = [each.timeline for each in alignment.members for _ in each.timeline.cores]
    trace_of = {core.name: trace.name for core, trace in zip(job.cores, traces, strict=True)}
    rows = report("ranks", replace(about, core=None)).records()
    # A core has one name in the job, and another in its own trace.
    in_trace = (core.name for each in alignment.members for core in each.timeline.cores)
    named = {a.name for a, b in zip(job.cores, in_trace, strict=True) if about.core in (a.name, b)}
    if about.core is not None and not named:
        raise GpnpuError(f"{alignment.name}: {unknown_name('core', str(about.core), trace_of)}")
    wanted = (trace_of[row["core"]] for row in _by_importance(rows, named))
    names = list(dict.fromkeys(chain(wanted, trace_of.values())))[:FEW_TRACES]
    numbers = sorted({core.rank or 0 for core in job.cores if trace_of[core.name] in names})
    note = (
        f"of its {len({core.rank for core in job.cores}):,} ranks, only "
        f"{listed(map(str, numbers), FEW_TRACES)} are read in full, among them those that the "
        "others wait for most. The rest count in `ranks` and `collectives`, and may make a saving "
        "smaller"
    )
    notify(f"{alignment.name}: {note}")
    whole = WholeJob(replace(alignment, notes=[*alignment.notes, note]), report)
    return [replace(timeline, whole_job=whole) for timeline in read(sorted(names, key=by_numbers))]


def _by_importance(ranks: list[dict[str, Any]], named: set[str]) -> list[dict[str, Any]]:
    """Rows of `ranks`: one that the user named, the busiest, the latest, and a typical one.

    The busiest is the one that a summary is about. The runner-up, which waits least after the
    straggler, may never be last. Yet it limits what a replay gains without the straggler:

        straggler   [compute----------][all-reduce]
        runner-up   [compute--------][..all-reduce]     the job can gain 2
        the rest    [compute][..........all-reduce]     and not 10
    """
    busiest = sorted(ranks, key=lambda row: -row["compute"] - row["exposed"])
    meeting = [row for row in ranks if row["waiting_for_others"] is not None]
    latest = sorted(
        meeting, key=lambda row: (-(row["caused_wait"] or 0), row["waiting_for_others"])
    )
    asked = [row for row in busiest if row["core"] in named]
    runner_up = sorted(latest[1:], key=lambda row: row["waiting_for_others"])[:1]
    typical = latest[len(latest) // 2 :][:1]
    return [*asked[:1], *busiest[:1], *latest[:1], *runner_up, *typical, *latest]
