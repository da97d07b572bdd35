"""A change, explained by the parts of `breakdown`, the bytes moved and the floor."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gpnpu_perf.analysis.diff.pairing import Pair, Record, Run
from gpnpu_perf.analysis.diff.regions import Regions
from gpnpu_perf.analysis.part import ALL
from gpnpu_perf.sql.lang.catalog import saved_query
from gpnpu_perf.sql.tables.schema import SHARED
from gpnpu_perf.trace.capture.engines import has_engines
from gpnpu_perf.trace.capture.graph.streams import PATTERNS

COLUMNS = ("part", "before", "after", "change", "waiting_on")
KINDS = dict.fromkeys(("before", "after", "change"), "time")
DATA_LOADER = "the data loader"
_WORTH_A_NAME = 0.01  # of the run: how much the host's part must change, to ask what it ran
_NO_NAMES = (ALL, "(no op)", None)


@dataclass(frozen=True)
class Explanation:
    core: str  # the one that explains the headline, as the tables name it
    is_per_step: bool
    floors: tuple[Record, Record]  # its rows of `floor`, before and after
    off_chip_bytes: list[dict[str, int]]  # likewise, of all cores: see `_off_chip_bytes`
    busy: dict[str, int]  # the change in each engine's busy time, on a core with several

    @property
    def traffic(self) -> list[int]:
        """Those bytes in all, before and after. Empty unless both directions are known."""
        is_known = all(len(side) == 2 for side in self.off_chip_bytes)
        return [sum(side.values()) for side in self.off_chip_bytes if is_known]


def explained(
    pair: Pair, regions: tuple[dict[str, Regions], ...]
) -> tuple[list[tuple[Any, ...]], Explanation | None]:
    """A row per core and part, the largest change first. Where there are steps, of the mean step.

    `regions` are of each run as it stands, which may be narrowed to its steps here.
    """
    if is_per_step := bool(pair.old.steps and pair.new.steps):
        for run in pair.runs:
            run.narrow_to_one_step()
    floors = [run.rows(saved_query("floor")) for run in pair.runs]
    breakdowns = [_breakdown(run) for run in pair.runs]
    old, new = map(_parts_of, pair.runs, regions, breakdowns)
    cores = [(first, second) for first, second in pair.cores if first in old and second in new]
    if not cores:
        return [], None
    # The headline is the slowest core's. Of equals, one that works says more than one that waits.
    lengths = pair.new.lengths()
    lead = max(cores, key=lambda names: (lengths.get(names[1], 0), len(new[names[1]])))
    rows = []
    for names in cores:
        was, now = old[names[0]], new[names[1]]
        changes = {part: now[part] - was[part] for part in {**was, **now}}
        behind = {}
        if names == lead and abs(changes.get("host", 0)) > _WORTH_A_NAME * was[ALL]:
            behind["host"] = _host_op_behind(pair, names, changes["host"])
        for part in sorted(changes, key=lambda part: (part != ALL, -abs(changes[part]))):
            times = was[part], now[part], changes[part]
            rows.append((core_label(*names), part, *times, behind.get(part)))
    before, after = (
        next(row for row in side if row["core"] == core)
        for side, core in zip(floors, lead, strict=True)
    )
    moved = list(map(_off_chip_bytes, pair.runs, floors))
    was_busy, is_busy = map(_busy_times, pair.runs, breakdowns, lead)
    busy = {engine: is_busy[engine] - was_busy[engine] for engine in is_busy if engine in was_busy}
    return rows, Explanation(core_label(*lead), is_per_step, (before, after), moved, busy)


def core_label(first: str, second: str) -> str:
    return first if first == second else f"{first} / {second}"


def _off_chip_bytes(run: Run, floors: list[Record]) -> dict[str, int]:
    """Those `read` and those `written`, where they are known."""
    floors = [row for row in floors if row["core"] != SHARED]
    return {
        verb: round(sum(row[column] / run.divisors.get(row["core"], 1) for row in floors))
        for verb, column in (("read", "read_bytes"), ("written", "write_bytes"))
        if all(row[column] is not None for row in floors)
    }


def _breakdown(run: Run) -> list[Record]:
    """A GPNPU has one engine, so the regions' sweep has all its parts."""
    return [] if run.timeline.facts.is_gpnpu else run.rows(saved_query("breakdown"))


def _busy_times(run: Run, breakdown: list[Record], core: str) -> dict[str, int]:
    engines = [row for row in breakdown if row["core"] == core and row["kind"] == "compute"]
    if len(engines) < 2 or not has_engines(run.timeline):
        return {}
    return {row["part"]: round(row["floor"] * run.scale_of(core)) for row in engines}


def _parts_of(
    run: Run, regions: dict[str, Regions], breakdown: list[Record]
) -> dict[str, Counter[str]]:
    """By core. A cause's exposed and idle time count together."""
    cores: dict[str, Counter[str]] = defaultdict(Counter)
    for core, part, time in _times(run, regions, breakdown):
        cores[core][part] += time
    return dict(cores)


def _times(
    run: Run, regions: dict[str, Regions], breakdown: list[Record]
) -> Iterator[tuple[str, str, int]]:
    if run.timeline.facts.is_gpnpu:
        for core, whole in ((core, by_name[ALL]) for core, by_name in regions.items()):
            yield from ((core, ALL, whole.duration), (core, "compute", whole.compute))
            yield from ((core, cause, whole.stalled(cause)) for cause in whole.stalls)
    for row in breakdown:
        yield row["core"], row["part"], round(row["duration"] * run.scale_of(row["core"]))


def _host_op_behind(pair: Pair, cores: tuple[str, str], change: int) -> str | None:
    """The op or annotation of the host in which half of that change in idle time lies."""
    for by in ("op", "annotation"):
        moved: dict[str, float] = defaultdict(float)
        for sign, run, core in zip((-1, 1), pair.runs, cores, strict=True):
            for row in run.rows(saved_query("idle"), {"by": by, "limit": 1000}):
                if row["core"] == core and (name := row["host_op"]) not in _NO_NAMES:
                    name = DATA_LOADER if PATTERNS.data_loader.match(name) else name
                    moved[name] += sign * float(row["duration"] * run.scale_of(core)) / change
        if (name := max(moved, key=moved.__getitem__, default=None)) and moved[name] >= 0.5:
            return name
    return None
