"""Adding traces: what is new, the work that parses it, and the commits.

Parsing holds no lock. Each commit compares with the index again, so a trace that another writer
has added meanwhile is neither doubled nor overwritten.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from gpnpu_perf.common.errors import GpnpuError, notify, notify_each_once
from gpnpu_perf.common.progress import progress
from gpnpu_perf.sql.tables.trace_set import free_name
from gpnpu_perf.store import sketches
from gpnpu_perf.store.candidates import Candidate
from gpnpu_perf.store.index import Entry, Index, Segment
from gpnpu_perf.store.layout import current_layout
from gpnpu_perf.store.workers import Workers
from gpnpu_perf.store.writer import MOST_SLICES, MOST_TRACES, Writer, write_segments
from gpnpu_perf.trace.timeline import Timeline
from gpnpu_perf.trace.writing import require_events

_Status = Literal["added", "replaced", "tagged", "unchanged", "failed"]

_LEAST_BATCH_SECONDS, _MOST_BATCH_SECONDS = 1.0, 5.0  # a process takes most of a second to start
_MOST_BATCH_SEGMENTS = 4
MERGED_AT_ONCE = 8


@dataclass(frozen=True)
class Outcome:
    status: _Status
    entry: Entry
    note: str | None = None


@dataclass(frozen=True)
class _Batch:
    segments: list[Segment]
    failures: dict[int, str]
    notices: list[tuple[str, str]]  # each with its trace's name


class _Contents:
    """What a store holds, and how a candidate relates to that."""

    def __init__(self, index: Index) -> None:
        self.index = index
        self.entries: dict[str, Entry] = {}
        self._names: dict[tuple[str, str], str] = {}
        for entry in index.entries():
            self.put(entry)

    def put(self, entry: Entry) -> None:
        self.entries[entry.trace] = entry
        self._names |= dict.fromkeys(entry.identities(), entry.trace)

    def stored_copy_of(self, wanted: Entry) -> Entry | None:
        """The stored trace with the same content, and the same path or the same name."""
        names = (self._names.get((key, wanted.digest)) for key in (wanted.origin, wanted.trace))
        return next((self.entries[name] for name in names if name), None)

    def name_for(self, wanted: Entry) -> str:
        stored = self.stored_copy_of(wanted)
        return stored.trace if stored else free_name(wanted.trace, self.entries)

    def without_parsing(self, wanted: Entry) -> Outcome | None:
        """The outcome, if the trace is there already and needs no parsing."""
        stored = self.stored_copy_of(wanted)
        if stored is None or stored.options != wanted.options or stored.is_completed_by(wanted):
            return None
        if stored.is_read_otherwise_now and wanted.revision > stored.revision:
            return None
        if wanted.tags.items() <= stored.tags.items():
            return Outcome("unchanged", stored)
        changed = [f"{k}={v}" for k, v in stored.tags.items() if wanted.tags.get(k, v) != v]
        self.put(replace(stored, tags=stored.tags | wanted.tags))
        was = f"its tags were {', '.join(changed)}" if changed else None
        return Outcome("tagged", self.entries[stored.trace], was)

    def updated(self, drafts: Sequence[Segment] = ()) -> Index:
        """The index with these segments too, and with the tags as they now are."""
        now = {entry.number: entry for entry in self.entries.values()}
        segments = (
            replace(segment, entries=tuple(now.get(e.number, e) for e in segment.entries))
            for segment in (*self.index.segments, *drafts)
        )
        return replace(self.index, segments=tuple(segments))


def add(
    writer: Writer,
    candidates: Sequence[Candidate],
    workers: Workers,
    doing: str,
    tell: Callable[[list[tuple[str, str]]], None] = notify_each_once,
) -> list[Outcome]:
    """An outcome for each candidate, in their order. `tell` gets pairs of a trace and a note."""
    outcomes: dict[int, Outcome] = {}
    notices: list[tuple[str, str]] = []
    with progress(doing, len(candidates)) as report:
        while len(outcomes) < len(candidates):
            planned = _plan(writer, candidates, outcomes)
            jobs = [
                Candidate(entry, candidates[place].load, candidates[place].seconds)
                for place, entry in planned.values()
            ]
            requested = {n: candidates[place].entry for n, (place, _) in planned.items()}
            work = partial(_parse, writer.drafts)
            with closing(workers.map(work, list(_batches(jobs, workers.count)))) as batches:
                for batch in batches:
                    notices += batch.notices
                    for number, reason in batch.failures.items():
                        place = planned[number][0]
                        outcomes[place] = Outcome("failed", candidates[place].entry, reason)
                    for number, outcome in _commit(writer, batch.segments, requested).items():
                        outcomes[planned[number][0]] = outcome
                    report(len(outcomes))
    tell(notices)
    _maintain(writer)
    return [outcomes[place] for place in range(len(candidates))]


def _plan(
    writer: Writer, candidates: Sequence[Candidate], outcomes: dict[int, Outcome]
) -> dict[int, tuple[int, Entry]]:
    """Settle what needs no parsing, and give each of the rest a name and a number."""
    planned: dict[int, tuple[int, Entry]] = {}
    added = {"added": datetime.now(UTC).isoformat(timespec="seconds")}
    with writer.locked() as index:
        # `foreseen` also has the names planned so far, so that no two candidates get one name.
        held, foreseen = _Contents(index), _Contents(index)
        for place, candidate in enumerate(candidates):
            if place in outcomes:
                continue
            if outcome := held.without_parsing(candidate.entry):
                outcomes[place] = outcome
                continue
            name, number = foreseen.name_for(candidate.entry), index.next_number + len(planned)
            if name not in foreseen.entries or foreseen.entries[name].number not in planned:
                planned[number] = (
                    place,
                    replace(candidate.entry, trace=name, number=number, summary=added),
                )
                foreseen.put(planned[number][1])
        updated = replace(held.updated(), next_number=index.next_number + len(planned))
        if updated != index:
            writer.commit(updated)
    return planned


def _batches(jobs: Sequence[Candidate], workers: int) -> Iterator[list[Candidate]]:
    """An equal share for each worker, in batches short enough that a kill loses little work.

    Each commit writes the whole index. So after a worker's first batch, one has several segments.
    """
    total = sum(job.seconds for job in jobs)
    shares = max(min(workers, int(total / _LEAST_BATCH_SECONDS)), 1)
    share = math.ceil(len(jobs) / shares)
    batch: list[Candidate] = []
    seconds, count = 0.0, 0
    for job in jobs:
        batch.append(job)
        seconds += job.seconds
        most = min(share, MOST_TRACES * (1 if count < shares else _MOST_BATCH_SEGMENTS))
        # A batch of many traces ends where a segment does, so that it leaves no small one.
        may_end = len(batch) < MOST_TRACES or len(batch) % MOST_TRACES == 0
        if len(batch) == most or (may_end and seconds >= _MOST_BATCH_SECONDS):
            yield batch
            batch, seconds, count = [], 0.0, count + 1
    if batch:
        yield batch


def _parse(drafts: Path, jobs: Sequence[Candidate]) -> _Batch:
    if not drafts.is_dir():
        raise GpnpuError(
            f"{drafts.parents[1]}: a worker cannot see the store. Put it, and the traces, on "
            "storage that every worker has under the same path."
        )
    failures: dict[int, str] = {}
    notices: list[tuple[str, str]] = []

    def loaded() -> Iterator[tuple[Entry, Timeline]]:
        for job in jobs:
            try:
                timeline = job.load()
                require_events(timeline, "its stored copy")
            except GpnpuError as error:
                failures[job.entry.number] = str(error)
            else:
                notices.extend((job.entry.trace, n) for n in (*timeline.notices, *timeline.notes))
                yield job.entry, timeline

    return _Batch(write_segments(drafts, loaded()), failures, notices)


def _commit(
    writer: Writer, drafts: Sequence[Segment], requested: Mapping[int, Entry]
) -> dict[int, Outcome]:
    """Put parsed segments in the index. `requested` has each trace's entry as the user gave it.

    A trace whose name another writer took meanwhile gets no outcome, so `add` plans it again.
    """
    outcomes, dropped = {}, set()
    with writer.locked() as index:
        held = _Contents(index)
        for entry in (entry for segment in drafts for entry in segment.entries):
            wanted = requested[entry.number]
            if outcome := held.without_parsing(wanted):
                outcomes[entry.number] = outcome
                dropped.add(entry.number)
            elif held.name_for(wanted) != entry.trace and (
                entry.trace in held.entries or held.stored_copy_of(wanted)
            ):
                dropped.add(entry.number)
            elif old := held.entries.get(entry.trace):
                held.put(replace(entry, tags=old.tags | entry.tags))
                outcomes[entry.number] = Outcome("replaced", held.entries[entry.trace])
                dropped.add(old.number)
            else:
                held.put(entry)
                renamed = f"{wanted.trace} is in the store with other content or tags"
                outcomes[entry.number] = Outcome(
                    "added", entry, renamed if entry.trace != wanted.trace else None
                )
        if drafts:
            writer.commit(held.updated(drafts), dropped)
    return outcomes


def _maintain(writer: Writer) -> None:
    """Rewrite segments that an earlier release wrote, and merge small ones, for quick scans."""
    wanted = set(current_layout())
    with writer.locked() as index:
        behind = [
            segment.name
            for segment in index.segments
            if not wanted.issubset(segment.layout) or sketches.are_lacking(segment)
        ]
    with progress("Updating the store", len(behind)) as report:
        for done, name in enumerate(behind, 1):
            with writer.locked() as index:
                _rewrite(writer, index, [each for each in index.segments if each.name == name])
            report(done)
    with writer.locked() as index:
        small = [segment for segment in index.segments if _is_small(segment)]
        if len(small) >= MERGED_AT_ONCE:
            _rewrite(writer, index, small[:MERGED_AT_ONCE])


def _is_small(segment: Segment) -> bool:
    return len(segment.entries) < MOST_TRACES // 4 and segment.slices < MOST_SLICES // 4


def _rewrite(writer: Writer, index: Index, old: Sequence[Segment]) -> None:
    try:
        new = writer.rewritten(old)
    except GpnpuError as damage:  # the traces that were just added are not at fault
        notify(str(damage))
        return
    others = [segment for segment in index.segments if segment not in old]
    writer.commit(replace(index, segments=(*others, *new)))
