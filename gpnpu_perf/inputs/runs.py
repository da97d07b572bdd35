"""The runs that a command's arguments name. Each is a single trace, or a job's ranks joined."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from gpnpu_perf.common.errors import GpnpuError, listed, notify, notify_each_once
from gpnpu_perf.common.files import PathLike, by_numbers
from gpnpu_perf.common.memory import release_memory
from gpnpu_perf.common.progress import progress
from gpnpu_perf.inputs.arguments import (
    InputOptions,
    Traces,
    files_of,
    open_store,
    resolved,
    with_notes_shown,
    without_our_outputs,
)
from gpnpu_perf.sql.tables.window import Part
from gpnpu_perf.store import cache
from gpnpu_perf.store.address import SEPARATOR, store_address
from gpnpu_perf.trace import ReadOptions
from gpnpu_perf.trace.timeline import Role, Timeline

if TYPE_CHECKING:
    from gpnpu_perf.sql.tables.trace_set import TraceSet
    from gpnpu_perf.store.reading import Stored

Arguments = Sequence[PathLike | Timeline]  # as `resolved` gives them


def one_run(
    traces: Traces,
    options: InputOptions,
    join: Literal["nothing", "ranks", "all"] = "all",
    beside: Traces = (),
    about: Part | None = None,
) -> Timeline:
    """The one run that all the arguments make, or the newest of a series.

    `join` says what may become one run: the files of a job's `ranks`, or `all` that ran side by
    side, which takes in simulated cores and the GPUs within one file. For `beside`, see
    `resolved`. With `about`, a large job may have only the ranks that matter to that part.
    """
    arguments = resolved(traces, options, beside)
    if join != "nothing" and (stored := _store_of_captures(arguments, options.reading)):
        from gpnpu_perf.inputs.jobs import only_job

        runs = [only_job(stored, about) or [_one_stored(stored)]]
    else:
        in_turn = timelines_in_turn(arguments, options.reading)
        runs = _newest_runs(_held(in_turn, arguments, options.reading, about))
    first, *others = timelines = [timeline for run in runs for timeline in run]
    if not others and not (join == "all" and holds_several_ranks(first)):
        return first
    if join == "nothing":
        raise GpnpuError(
            f"{arguments[0]}: it holds {len(timelines)} traces. Name one, such as {first.name}."
        )
    if len(runs) > 1:
        from gpnpu_perf.trace.capture.job.runs import require_mergeable

        if join == "ranks":
            raise GpnpuError(
                f"these are {len(timelines):,} traces, and not the ranks of one job. Name one, "
                f"such as {first.name}, or merge them with `convert`."
            )
        require_mergeable(timelines)
    return _joined(timelines)


def runs_of(traces: Traces, options: InputOptions, about: Part | None = None) -> list[Timeline]:
    """Every run that the arguments name, each under a name of its own.

    Two arguments stay two runs, before and after, even if they are two ranks. For `about`, see
    `one_run`.
    """
    arguments = resolved(traces, options)
    about = about if len(arguments) == 1 else None
    runs: list[Timeline] = []
    for group in [[given] for given in arguments] if len(arguments) == 2 else [arguments]:
        if stored := _store_of_captures(group, options.reading):
            from gpnpu_perf.inputs.jobs import stored_runs

            runs += (_joined(run) if len(run) > 1 else run[0] for run in stored_runs(stored, about))
            continue
        found = trace_set_of(group, options.reading, newest_run=True, about=about)
        timelines = list(found.timelines())
        if len(timelines) > 1:
            from gpnpu_perf.trace.capture.job.runs import runs_among

            ranks = ([timelines[at] for at in run] for run in runs_among(timelines))
            timelines = [_joined(run) if len(run) > 1 else run[0] for run in ranks]
        runs += timelines
    return named_apart(runs)


def trace_set_of(
    arguments: Arguments,
    options: ReadOptions,
    *,
    newest_run: bool = False,
    about: Part | None = None,
) -> "TraceSet":
    """The first store stays on disk, to be queried there. Every other trace is read into memory.

    With `newest_run`, a folder that holds a series of runs stands for the last of them. With
    `about` too, a store stands for its newest job, and a large job is as in `one_run`.
    """
    from gpnpu_perf.sql.tables.trace_set import SourceFile, TraceSet, free_name

    if newest_run and (captures := _store_of_captures(arguments, options)):
        from gpnpu_perf.inputs.jobs import newest_job
        from gpnpu_perf.store.jobs import Contents

        if about is not None and (ranks := newest_job(captures, about)):
            return TraceSet(ranks, True)
        return TraceSet([], True, _with_caveats_shown(Contents(captures).stored))
    on_disk: Stored | None = None
    found: list[tuple[Timeline, dict[str, str]]] = []
    # A folder, glob or store counts as several even if it holds one trace today, so that the
    # columns of a script's results do not depend on how many files there happen to be.
    several = len(arguments) > 1
    read: list[Timeline] = []
    for given in arguments:
        if isinstance(given, Timeline):
            found.append((given, {}))
        elif address := store_address(given):
            stored = open_store(*address, options)
            several |= not stored.is_one_by_name
            if on_disk is None and not stored.is_one_by_name:
                on_disk = _with_caveats_shown(stored)
            else:
                found += (
                    (with_notes_shown(t), e.tags) for e, t in stored.unpacked(stored.segments)
                )
        else:
            files = files_of(given)
            several |= files != [str(given)]
            timelines = _held(_read_all(files, options), arguments, options, about)
            if newest_run:
                timelines = [timeline for run in _newest_runs(timelines) for timeline in run]
            read += timelines
            found += ((timeline, {}) for timeline in timelines)
    notify_each_once(note for timeline in read for note in _notes_of(timeline))
    tags: dict[str, dict[str, str]] = (
        {entry.trace: {} for entry in on_disk.entries} if on_disk else {}
    )
    in_memory = []
    for timeline, its_tags in found:
        name = free_name(timeline.name, tags)
        in_memory.append(replace(timeline, name=name))
        tags[name] = its_tags
    sources = {timeline.name: SourceFile.at(timeline.name) for timeline in read}
    return TraceSet(in_memory, several, on_disk, tags, sources)


def _store_of_captures(arguments: Arguments, options: ReadOptions) -> "Stored | None":
    """The only argument, if that is a store whose traces may be the ranks of a job."""
    given, *others = arguments
    if others or isinstance(given, Timeline) or not (address := store_address(given)):
        return None
    from gpnpu_perf.store.reading import Stored

    captures = sum(entry.may_have_host for entry in Stored(*address).entries)
    return open_store(*address, options) if captures > 1 else None


def _held(
    timelines: Iterator[Timeline], arguments: Arguments, options: ReadOptions, about: Part | None
) -> list[Timeline]:
    """A large job's ranks are let go as they come, and the few that matter are read again."""
    held = list(islice(timelines, 2))
    if len(held) < 2 or about is None or not all(map(_can_be_read_again, arguments)):
        return [*held, *timelines]
    from gpnpu_perf.inputs.jobs import ranks_in_turn

    return ranks_in_turn(chain(held, timelines), partial(_read_all, options=options), about)


def _can_be_read_again(given: PathLike | Timeline) -> bool:
    return not (isinstance(given, Timeline) or store_address(given) or Path(given).is_fifo())


def _newest_runs(timelines: list[Timeline]) -> list[list[Timeline]]:
    """The traces of each run among them, or of only the newest if the runs are a series."""
    if len(timelines) == 1:
        return [timelines]
    from gpnpu_perf.trace.capture.job.runs import current_runs

    return [[timelines[at] for at in run] for run in current_runs(timelines)]


def job_trace_set(timelines: Iterable[Timeline], *, device_only: bool = False) -> "TraceSet":
    """What a query on ranks sees: each run as a job."""
    from gpnpu_perf.sql.tables.trace_set import TraceSet
    from gpnpu_perf.trace.capture import job

    jobs = named_apart(
        map(with_notices_shown, job.join_each_run(timelines, device_only=device_only))
    )
    return TraceSet(jobs, len(jobs) > 1)


def timelines_in_turn(arguments: Arguments, options: ReadOptions) -> Iterator[Timeline]:
    """One at a time. A folder's files go in the order of their numbers: host2 before host10."""
    files = {
        at: sorted(files_of(given), key=by_numbers)
        for at, given in enumerate(arguments)
        if not isinstance(given, Timeline) and not store_address(given)
    }
    kept = [file for found in files.values() for file in found]
    if len(arguments) > 2:  # a glob that the shell expanded, where two are before and after
        kept = without_our_outputs(kept)
    notes = []
    for at, given in enumerate(arguments):
        if isinstance(given, Timeline):
            yield given
        elif address := store_address(given):  # it holds many runs, so one must be named
            yield _one_stored(open_store(*address, options))
        else:
            for timeline in _read_all([file for file in files[at] if file in kept], options):
                notes += _notes_of(timeline)
                yield timeline
    notify_each_once(notes)


def holds_several_ranks(timeline: Timeline) -> bool:
    is_on_gpus = len(timeline.cores) > 1 and not timeline.facts.is_compiled
    return is_on_gpus and bool((timeline.slices.role == Role.COLLECTIVE).any())


def _joined(timelines: list[Timeline]) -> Timeline:
    """With arrows from the last rank to reach each collective."""
    from gpnpu_perf.trace.capture import job

    return with_notices_shown(job.with_arrivals(job.join(timelines)))


def named_apart(timelines: Iterable[Timeline]) -> list[Timeline]:
    from gpnpu_perf.sql.tables.trace_set import free_name

    named: dict[str, Timeline] = {}
    for timeline in timelines:
        name = free_name(timeline.name, named)
        named[name] = replace(timeline, name=name)
    return list(named.values())


def _notes_of(timeline: Timeline) -> list[tuple[str, str]]:
    return [(timeline.name, note) for note in (*timeline.notices, *timeline.notes)]


def _read_all(files: Sequence[str], options: ReadOptions) -> Iterator[Timeline]:
    with progress("Reading traces", len(files)) if len(files) > 1 else nullcontext() as report:
        for done, file in enumerate(files, 1):
            yield cache.read_trace(file, options)
            if report:
                report(done)
    release_memory()


def _one_stored(stored: "Stored") -> Timeline:
    if len(stored.entries) != 1:
        example = stored.entries[0].trace if stored.entries else "NAME"
        raise GpnpuError(
            f"{stored.label}: it holds {len(stored.entries):,} traces. "
            f"Name one, such as '{stored.label}{SEPARATOR}{example}'."
        )
    return with_notes_shown(*stored.timelines())


def _with_caveats_shown(stored: "Stored") -> "Stored":
    if names := [entry.trace for entry in stored.entries if entry.summary["notes"]]:
        notify(
            f"{stored.label}: `SELECT trace, notes FROM traces` has caveats on {listed(names, 3)}"
        )
    return stored


def with_notices_shown(job: Timeline) -> Timeline:
    """The ranks' own notes were shown as they were read. Joining's are its notices."""
    for message in job.notices:
        notify(f"{job.name}: {message}")
    return replace(job, notices=())
