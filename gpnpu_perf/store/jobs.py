"""Which of a store's traces are the ranks of one job.

Traces with the same folder and tags are divided into runs as that folder's files would be. Runs
that lack ranks then complete one another, unless something speaks against it:

    a/  host=0   ranks 0, 1 of 4   Monday   ┐ one job
    b/  host=1   ranks 2, 3 of 4   Monday   ┘
    c/  host=1   ranks 2, 3 of 4   Tuesday    another
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import PurePath
from typing import TypeVar

from gpnpu_perf.common.files import by_numbers
from gpnpu_perf.store import sketches
from gpnpu_perf.store.index import Entry
from gpnpu_perf.store.reading import Stored
from gpnpu_perf.trace.capture.job import clocks, ranks
from gpnpu_perf.trace.capture.job.joining import Alignment, never_meet
from gpnpu_perf.trace.capture.job.members import Member
from gpnpu_perf.trace.capture.job.runs import (
    JOB,
    WALL_CLOCK_NS,
    Capture,
    current_runs,
    runs_among,
)

T = TypeVar("T")


@dataclass(frozen=True)
class StoredRun:
    entries: list[Entry]
    members: list[Member]  # from their sketches

    def __add__(self, other: "StoredRun") -> "StoredRun":
        return StoredRun(self.entries + other.entries, self.members + other.members)

    @cached_property
    def first(self) -> Capture:
        return Capture(0, self.members[0].timeline)

    @cached_property
    def ranks(self) -> set[int]:
        return {rank for member in self.members for rank in ranks.stated_ranks(member.timeline)}

    @cached_property
    def world_size(self) -> int | None:
        return ranks.distributed_info(self.first.timeline).world_size

    @property
    def slices(self) -> int:
        return sum(entry.summary["slices"] for entry in self.entries)

    @property
    def core_names(self) -> set[str]:
        return {core.name for member in self.members for core in member.timeline.cores}

    @property
    def needs_joining(self) -> bool:
        """Several traces, or one in which several GPUs are yet to be put on one clock."""
        timeline = self.first.timeline
        has_peers = len(timeline.cores) > 1 and len(self.members[0].collectives.rows) > 0
        return len(self.members) > 1 or (has_peers and JOB not in timeline.attributes)

    @cached_property
    def alignment(self) -> Alignment:
        return Alignment.of(self.members)


class Contents:
    """A store's traces as they are now, divided into runs."""

    def __init__(self, stored: Stored) -> None:
        self.stored = stored.only(stored.entries)
        self.runs = _captured_runs(self.stored)  # the oldest first
        if len(set(map(_source, stored.entries))) == 1:  # the profiling windows of one folder
            self.keep_newest_of_a_series()

    @property
    def jobs(self) -> list[StoredRun]:
        """The runs of several traces."""
        return [run for run in self.runs if len(run.entries) > 1]

    @property
    def is_one_job(self) -> bool:
        return [len(job.entries) for job in self.jobs] == [len(self.stored.entries)]

    def keep_newest_of_a_series(self) -> None:
        """As for a folder, if all that the store holds is one."""
        timelines = [member.timeline for run in self.runs for member in run.members]
        if self.jobs and len(self.runs) > 1 and len(timelines) == len(self.stored.entries):
            places = iter(range(len(timelines)))
            numbered = [[next(places) for _ in run.members] for run in self.runs]
            if len(current := current_runs(timelines, numbered)) == 1:
                self.runs = [self.runs[numbered.index(current[0])]]
                self.stored = self.stored.only(self.runs[0].entries)


def _captured_runs(stored: Stored) -> list[StoredRun]:
    members = sketches.members_of(stored)
    entries = sorted(stored.entries, key=lambda entry: by_numbers(entry.trace))
    singles = [StoredRun([e], [members[e.trace]]) for e in entries if e.trace in members]
    runs = [run for run in singles if JOB in run.first.timeline.attributes]
    singles = [run for run in singles if JOB not in run.first.timeline.attributes]
    # With no ranks stated, only a shared wall clock ties traces of different folders or tags.
    for alike in _grouped(
        [run for run in singles if not run.ranks],
        lambda run: run.first.start >= WALL_CLOCK_NS or _source(run.entries[0]),
    ):
        runs += (run for era in _eras(alike) for run in _runs_among(era))
    pieces = [
        piece
        for alike in _grouped([r for r in singles if r.ranks], lambda r: _source(r.entries[0]))
        for piece in _runs_among(alike)
    ]
    for alike in _grouped(pieces, lambda run: (run.first.timeline.dialect, run.world_size)):
        runs += (run for era in _eras(alike) for run in _completed(era))
    return sorted(runs, key=lambda run: (run.first.age, max(e.number for e in run.entries)))


def entries_beside(stored: Stored, runs: Iterable[StoredRun]) -> list[Entry]:
    in_runs = {entry.trace for run in runs for entry in run.entries}
    return [entry for entry in stored.entries if entry.trace not in in_runs]


def selector_of(stored: Stored, run: StoredRun) -> str | None:
    """A tag or a pattern that picks just this run."""
    ours = {entry.trace for entry in run.entries}
    others = entries_beside(stored, [run])
    for key, value in run.entries[0].tags.items():
        if all((e.tags.get(key) == value) == (e.trace in ours) for e in stored.entries):
            return f"{key}={value}"
    start = min(ours)[: _shared_start(min(ours), max(ours))]
    copy = "".join({_copy(entry) for entry in run.entries})
    fits = (e.trace.startswith(start) and e.trace.endswith(copy) for e in others)
    is_plain = all(name.endswith(copy) for name in ours) and not re.search(r"[*?[]", start)
    return f"{start}*{copy}" if is_plain and not any(fits) else None


def _source(entry: Entry) -> Hashable:
    return PurePath(entry.origin).parent, frozenset(entry.tags.items()), _copy(entry)


def _copy(entry: Entry) -> str:
    """The suffix that tells it from other content that was stored under its name."""
    return found[0] if (found := re.search(r"#\d+$", entry.trace)) else ""


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> Iterable[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups.values()


def _runs_among(singles: Sequence[StoredRun]) -> Iterator[StoredRun]:
    for run in runs_among([single.first.timeline for single in singles]):
        entries = [singles[at].entries[0] for at in run]
        yield StoredRun(entries, [singles[at].members[0] for at in run])


def _eras(runs: list[StoredRun]) -> Iterable[list[StoredRun]]:
    """Divided wherever wall clocks show a longer pause than hosts disagree by. Order is kept."""
    era_of, era, end = {}, 0, 0
    for run in sorted(runs, key=lambda run: run.first.start):
        era += run.first.start >= WALL_CLOCK_NS and run.first.start > end + clocks.MOST_SKEW_NS
        era_of[id(run)], end = era, max(end, run.first.end)
    return _grouped(runs, lambda run: era_of[id(run)])


def _completed(pieces: list[StoredRun]) -> list[StoredRun]:
    """From the lowest rank up, each piece goes to the likeliest run that lacks its ranks."""
    whole = [piece for piece in pieces if len(piece.ranks) == piece.world_size]
    pieces = [piece for piece in pieces if len(piece.ranks) != piece.world_size]
    runs: list[list[StoredRun]] = []
    held: list[set[int]] = []
    for rivals in _grouped(sorted(pieces, key=lambda p: min(p.ranks)), lambda p: min(p.ranks)):
        lacking = [at for at, its_ranks in enumerate(held) if min(rivals[0].ranks) not in its_ranks]
        pairs = [(at, place) for at in lacking for place in range(len(rivals))]
        pairs.sort(key=lambda pair: _likeness(runs[pair[0]][0], rivals[pair[1]]), reverse=True)
        left = dict(enumerate(rivals))
        for at, place in pairs:
            piece = left.get(place)
            is_free = piece is not None and held[at].isdisjoint(piece.ranks)
            if piece and is_free and not never_meet(runs[at][0].members[0], piece.members[0]):
                runs[at].append(left.pop(place))
                held[at] |= piece.ranks
        runs += ([piece] for piece in left.values())
        held += (set(piece.ranks) for piece in left.values())
    return whole + [sum(others, first) for first, *others in runs]


def _likeness(a: StoredRun, b: StoredRun) -> tuple[int, ...]:
    one, other = a.entries[0], b.entries[0]
    return (
        len(one.tags.items() & other.tags.items()),
        _shared_start(one.origin, other.origin),
        _copy(one) == _copy(other),
        -abs(a.first.start - b.first.start),
    )


def _shared_start(a: str, b: str) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(a, b, strict=False))))
