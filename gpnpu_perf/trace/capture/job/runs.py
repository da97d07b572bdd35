"""Which of some traces are the ranks of one run, and which run is the newest.

Captures that state their ranks are one run, unless a rank is there several times:

    rank 0   [steps 2-4]      [steps 7-9]
    rank 1    [steps 2-4]      [steps 7-9]        two runs, each of two ranks

Captures that state none are one run if they ran collectives together. Any other trace is a run
of its own. Runs that a profiler wrote one after another are a series.
"""

import re
import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np

from gpnpu_perf.common.errors import listed, notify
from gpnpu_perf.trace.capture.job import clocks, ranks, sequences
from gpnpu_perf.trace.timeline import Role, Timeline

JOB = "gpnpuJob"  # the attribute of a timeline that `join` made
Run = list[int]  # its traces, by their places among those given

# The time of writing, in the name of JAX's folder or of PyTorch's file.
_DATED_FOLDER = re.compile(r"\d{4}(_\d\d){5}")
_DATED_FILE = re.compile(r"(?<=\.)\d{10,19}(?=\.pt\.trace\.json)")
WALL_CLOCK_NS = 10**18  # the year 2001; a clock below this counts from a boot or a capture's start
_OWN_CLOCK_NS = 60 * 10**9  # a capture that begins sooner probably counts from its own start


@dataclass(frozen=True)
class Capture:
    at: int
    timeline: Timeline

    @cached_property
    def start(self) -> int:
        return clocks.start_ns(self.timeline)

    @cached_property
    def end(self) -> int:
        last = self.timeline.slices.end.max(initial=0, keepdims=True)
        return self.start + int(self.timeline.to_ns(last)[0])

    @cached_property
    def date(self) -> str:
        """As its name gives it, or else empty. Two dates of one producer sort as texts."""
        path = Path(self.timeline.name)
        found = _DATED_FOLDER.fullmatch(path.parent.name) or _DATED_FILE.search(path.name)
        return found[0] if found else ""

    @cached_property
    def writer(self) -> str:
        """What the files of one process, or of one of JAX's hosts, have in common."""
        return self.timeline.name.replace(self.date, "")

    @property
    def age(self) -> tuple[int, str, int]:
        """The newest sorts last."""
        return self.start * (self.start >= WALL_CLOCK_NS), self.date, self.start

    @cached_property
    def collectives(self) -> sequences.Sequence:
        """Those of one device, known by their kernels' names alone."""
        timeline, slices = self.timeline, self.timeline.slices
        rows = np.flatnonzero(slices.role == Role.COLLECTIVE)
        rows = rows[np.isin(slices.core[rows], slices.core[rows[:1]])]
        rows = rows[np.argsort(slices.end[rows])]
        names, name = np.unique(slices.name[rows], return_inverse=True)
        hashes = [zlib.crc32(timeline.strings.get(n).encode()) for n in names.tolist()]
        start, end = (timeline.to_ns(t[rows]) + self.start for t in (slices.start, slices.end))
        unknown = np.full(len(rows), sequences.UNKNOWN)
        identity = np.array(hashes, np.int64)[name]
        return sequences.Sequence(start, end, identity, unknown, unknown, rows)

    def gap_to(self, other: "Capture") -> int:
        """0 or less if they overlap in time."""
        return max(self.start, other.start) - min(self.end, other.end)


def runs_among(timelines: Sequence[Timeline]) -> list[Run]:
    """In the order given."""
    stated: list[Capture] = []
    unstated: list[Capture] = []
    alone: list[list[Capture]] = []
    for capture in map(Capture, range(len(timelines)), timelines):
        timeline = capture.timeline
        if JOB in timeline.attributes or not all(core.hosted for core in timeline.cores):
            alone.append([capture])
        else:
            (stated if ranks.stated_ranks(timeline) else unstated).append(capture)
    found = (*alone, *_by_stated_ranks(stated), *_by_collectives(unstated))
    return sorted(sorted(capture.at for capture in run) for run in found)


def current_runs(timelines: Sequence[Timeline], runs: Sequence[Run] = ()) -> list[Run]:
    """Every run, or the newest of a series: runs that are all jobs, or all have dated names.

    `runs` are those among the timelines, if they are known.
    """
    runs = list(runs) or runs_among(timelines)
    captures = list(map(Capture, range(len(timelines)), timelines))
    are_jobs = any(len(run) > 1 for run in runs) and all(
        JOB not in c.timeline.attributes and (ranks.stated_ranks(c.timeline) or len(c.collectives))
        for c in captures
    )
    is_series = are_jobs or all(capture.date for capture in captures)
    ages = sorted((max(captures[at].age for at in run), run) for run in runs)
    if len(runs) < 2 or not is_series or len({t.dialect for t in timelines if t.cores}) > 1:
        return runs
    (age_before, before), (age, newest) = ages[-2:]
    first, second = captures[before[0]], captures[newest[0]]
    if age == age_before or (first.date == second.date and first.gap_to(second) <= 0):
        return runs
    names = listed((timelines[at].name for at in newest), 2)
    notify(f"these are {len(runs):,} runs or profiling windows, so the newest is used: {names}")
    return [newest]


def require_mergeable(timelines: Sequence[Timeline]) -> None:
    """Captures that are not known to be one run can be merged only if they ran at the same time."""
    ranks.numbered(timelines)
    captures = [Capture(at, t) for at, t in enumerate(timelines) if any(c.hosted for c in t.cores)]
    captures.sort(key=lambda capture: capture.start)
    ends = accumulate((capture.end for capture in captures), max)
    for (earlier, later), end in zip(pairwise(captures), ends, strict=False):
        if later.start > end:
            raise ranks.NotOneJob(
                f"these are not one job: {later.timeline.name} began after "
                f"{earlier.timeline.name} had ended, and no collectives tie them. Name one run."
            )


def is_made_from(output: Timeline, source: Timeline) -> bool:
    """Whether a trace that we wrote covers this capture: its profiler, its time and its rank."""
    source_ranks = set(ranks.stated_ranks(source))
    return (
        output.dialect == source.dialect
        and Capture(0, output).gap_to(Capture(1, source)) <= 0
        and (not source_ranks or not source_ranks.isdisjoint(ranks.stated_ranks(output)))
    )


def _by_stated_ranks(captures: list[Capture]) -> list[list[Capture]]:
    copies, by_size = defaultdict(list), defaultdict(list)
    for capture in captures:
        copies[ranks.fingerprint(capture.timeline)].append(capture)
    for capture, *_ in copies.values():
        by_size[ranks.distributed_info(capture.timeline).world_size].append(capture)
    runs = [run for alike in by_size.values() for run in _windows(alike)]
    # One rank at two places at once is two jobs, and nothing tells whose the other ranks are.
    firsts = sorted((run[0] for run in runs), key=lambda capture: capture.start)
    if any(a.gap_to(b) < 0 for a, b in pairwise(firsts)):
        return [[capture] for capture in captures]
    return [[c for first in run for c in copies[ranks.fingerprint(first.timeline)]] for run in runs]


def _windows(captures: list[Capture]) -> list[list[Capture]]:
    """Ranks with equally many captures pair in order, whatever their clocks say. Others by time."""
    by_rank = defaultdict(list)
    for capture in sorted(captures, key=lambda capture: capture.age):
        by_rank[min(ranks.stated_ranks(capture.timeline))].append(capture)
    fullest, *others = sorted(by_rank.values(), key=len, reverse=True)
    runs = [[capture] for capture in fullest]
    for windows in others:
        free = list(runs)
        for capture in windows:
            nearest = min(free, key=lambda run: abs(run[0].start - capture.start))
            run = free[0] if len(windows) == len(runs) else nearest
            run.append(capture)
            free = [other for other in free if other is not run]
    return runs


def _by_collectives(captures: list[Capture]) -> list[list[Capture]]:
    runs: list[list[Capture]] = []
    for capture in sorted(captures, key=lambda capture: capture.age):
        could_be_ranks = capture.date or len(capture.collectives)
        for run in reversed(runs) if could_be_ranks else ():
            if all(capture.writer != c.writer for c in run) and _ran_together(run[0], capture):
                run.append(capture)
                break
        else:
            runs.append([capture])
    return runs


def _ran_together(a: Capture, b: Capture) -> bool:
    if a.timeline.dialect != b.timeline.dialect:
        return False
    if a.date and a.date == b.date:
        return True
    earliest, gap = min(a.start, b.start), a.gap_to(b)
    both_communicate = len(a.collectives) and len(b.collectives)
    if gap <= 0 and earliest > _OWN_CLOCK_NS:
        return bool(both_communicate or (a.date and b.date))
    if not both_communicate or (earliest >= WALL_CLOCK_NS and gap > clocks.MOST_SKEW_NS):
        return False
    return sequences.offset_between(a.collectives, b.collectives) is not None
