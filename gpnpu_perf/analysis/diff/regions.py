"""How each region's length changed and why, and whether each wait vanished or only moved."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from gpnpu_perf.analysis.diff.pairing import Record, Run
from gpnpu_perf.analysis.part import ALL
from gpnpu_perf.sql.lang.catalog import saved_query

REGION_COLUMNS = (
    "region",
    "before",
    "after",
    "change",
    "share",
    "cause",
    "of_it",
    "waiting_on",
    "note",
)
REGION_KINDS = dict.fromkeys(("before", "after", "change", "of_it"), "time") | {"share": "share"}
WAIT_COLUMNS = ("region", "cause", "before", "after", "verdict", "moved_to", "waiting_on")
WAIT_KINDS = dict.fromkeys(("before", "after"), "time")
_NEGLIGIBLE = 0.001  # of the run
_REMNANT = 0.05  # a wait with no more than this left has vanished
# A full queue and a transfer both wait on the DMA engine, so a wait can move between them.
_ENGINES = {"queue_full": "off_chip_transfer"}
_RUN_NUMBER = re.compile(r"(\(\d+\)|#\d+)$")  # an XLA module's hash, or a profiler step's number
_LENGTHS = """SELECT core, region, duration, covered AS lost, gpnpu_shows_waits!() AS shows_waits
FROM gpnpu_region_lengths!(gpnpu_span) AS lengths JOIN gpnpu_machine USING (core_id)
JOIN gpnpu_covered_by_disjoint!(gpnpu_span, region,
  (SELECT core_id, start_time, end_time FROM gpnpu_busy WHERE kind = 'lost'), (core_id)) AS losses
  USING (core_id, region)
ORDER BY core_id, position, duration DESC, region"""
_OCCURRENCES = """SELECT r.core, coalesce(name, '') AS region, count(*) AS occurrences,
  max(r.end_time) >= max(cut_at) AS is_cut
FROM gpnpu_region AS r JOIN gpnpu_machine USING (core_id) GROUP BY r.core, name"""


@dataclass
class Region:
    duration: int = 0
    compute: int = 0
    occurrences: float = 0  # a fraction, if it is per step
    is_cut: bool = False
    shows_waits: bool = True  # not in Quadric's coarse trace
    #: Time stalled, by cause and then by operation.
    stalls: defaultdict[str, Counter[Any]] = field(default_factory=lambda: defaultdict(Counter))

    def stalled(self, cause: str) -> int:
        return self.stalls.get(cause, Counter()).total()

    def add(self, other: "Region") -> None:
        self.duration += other.duration
        self.compute += other.compute
        self.occurrences += other.occurrences
        self.is_cut |= other.is_cut
        self.shows_waits &= other.shows_waits
        for cause, operations in other.stalls.items():
            self.stalls[cause].update(operations)


Regions = dict[str, Region]  # in the order of time, after ALL


def regions_of(run: Run) -> dict[str, Regions]:
    """By core. The time that is not in the `stalls` report, and not lost, is compute."""
    stalls = defaultdict(list)
    for row in run.rows(saved_query("stalls"), {"operations": 1}):
        stalls[row["core"], row["region"]].append(row)
    cores: dict[str, Regions] = defaultdict(dict)
    for row in run.rows(_LENGTHS):
        core, name = row["core"], row["region"]
        cores[core][name] = _region(row, stalls[core, name], run.scale_of(core))
    for core, regions in cores.items():
        whole = regions[ALL]
        whole.occurrences, whole.is_cut = 1, run.has_holes or bool(run.extents[core]["is_cut"])
    for row in run.rows(_OCCURRENCES):
        if known := cores[row["core"]].get(row["region"]):
            known.occurrences = row["occurrences"] / run.divisors.get(row["core"], 1)
            known.is_cut = run.has_holes or bool(row["is_cut"])
    return dict(cores)


def _region(length: Record, stalls: list[Record], scale: Fraction) -> Region:
    region = Region(round(length["duration"] * scale), shows_waits=bool(length["shows_waits"]))
    if not region.shows_waits:
        return region
    ticks = Counter({(row["cause"], row["waiting_on"]): row["stalled"] for row in stalls})
    ticks += Counter({("unknown", None): length["lost"]})
    region.compute = round((length["duration"] - ticks.total()) * scale)
    for (cause, operation), time in ticks.items():
        region.stalls[cause][operation] = round(time * scale)
    return region


def without_run_numbers(regions: Regions, shared: Collection[str]) -> Regions:
    """Match regions such as `ProfilerStep#3` and `ProfilerStep#7`, by dropping the number.

    Names in `shared` occur in both traces, and stay as they are.
    """
    merged: Regions = {}
    for name, region in regions.items():
        stem = name if name in shared else _RUN_NUMBER.sub("", name)
        merged.setdefault(stem, Region()).add(region)
    return merged


def region_rows(before: Regions, after: Regions) -> Iterator[Record]:
    for name in before | after:
        old, new = before.get(name), after.get(name)
        row = dict.fromkeys(REGION_COLUMNS) | {"region": name}
        known = [_is_whole(side, other, name) for side, other in ((before, after), (after, before))]
        lengths = {
            run: region.duration
            for run, region, is_whole in zip(("before", "after"), (old, new), known, strict=True)
            if region and is_whole
        }
        if not all(known):
            yield row | lengths | {"note": "a trace is cut before this ends"}
        elif old and new:
            yield row | lengths | _change(old, new)
        else:
            yield row | lengths | {"note": f"only {'before' if old else 'after'}"}


def _stall_time_saved(old: Region, new: Region, cause: str) -> Counter[Any]:
    """Per operation, how much shorter the stalls on it became. Those that grew are left out."""
    return old.stalls.get(cause, Counter()) - new.stalls.get(cause, Counter())


def _largest(operations: Counter[Any]) -> Any:
    return min(operations, key=lambda name: (-operations[name], name or ""), default=None)


def _is_whole(side: Regions, other: Regions, name: str) -> bool:
    """Whether the region's length is known. A size cap can cut it, or drop later occurrences."""
    if not side[ALL].is_cut:
        return True
    region = side.get(name)
    expected = other[name].occurrences if name in other else 0
    return region is not None and not region.is_cut and region.occurrences >= expected


def _change(old: Region, new: Region) -> Record:
    change = new.duration - old.duration
    parts = {"compute": new.compute - old.compute}
    parts |= {c: new.stalled(c) - old.stalled(c) for c in sorted(old.stalls | new.stalls)}
    row: Record = {
        "change": change,
        "share": change / old.duration if old.duration else None,
    }
    if change and old.shows_waits and new.shows_waits:
        # The product ranks the parts that moved in the same direction as the total.
        cause = max(parts, key=lambda part: parts[part] * change)
        longer, shorter = (new, old) if change > 0 else (old, new)
        operation = _largest(_stall_time_saved(longer, shorter, cause))
        row |= {"cause": cause, "of_it": parts[cause], "waiting_on": operation}
    was, now = (f"{round(region.occurrences, 2):,.10g}" for region in (old, new))
    if was != now:
        row["note"] = f"occurrences went from {was} to {now}"
    return row


def wait_rows(before: Regions, after: Regions) -> list[Record]:
    """A row per wait that changed, the largest change first."""
    return sorted(_Waits(before, after).rows(), key=lambda row: -abs(row["after"] - row["before"]))


class _Waits:
    """A wait is one cause's stalls in one region. It moved if half of what it lost came back:

    before   A: [compute][load 100]   B: [compute]
    after    A: [compute]             B: [compute][load 60]     moved to B; with 40, vanished
    """

    def __init__(self, before: Regions, after: Regions) -> None:
        names = [name for name in before | after if name != ALL]
        self.run = before[ALL], after[ALL]
        self.pairs = {n: (before.get(n, Region()), after.get(n, Region())) for n in names}
        self.saved: Counter[str] = Counter()  # by engine, in the whole run
        self.saved_on: Counter[tuple[str, Any]] = Counter()  # by engine and operation
        for sign, run in zip((1, -1), self.run, strict=True):
            for cause, operations in run.stalls.items():
                self.saved[_engine(cause)] += sign * operations.total()
                for operation, time in operations.items():
                    self.saved_on[_engine(cause), operation] += sign * time

    def rows(self) -> Iterator[Record]:
        least = _NEGLIGIBLE * max(run.duration for run in self.run)
        changes = [
            (name, cause)
            for name, (old, new) in self.pairs.items()
            for cause in sorted(old.stalls | new.stalls)
            if abs(new.stalled(cause) - old.stalled(cause)) > least
        ]
        # A cause may also have changed outside the regions, or a little in many of them. It then
        # gets a row for the whole run.
        seen = {cause for _, cause in changes}
        old, new = self.run
        for cause in sorted(old.stalls | new.stalls):
            is_told = (
                cause in seen and abs(self._outside(1, cause) - self._outside(0, cause)) <= least
            )
            if not is_told and abs(new.stalled(cause) - old.stalled(cause)) > least:
                changes.append((ALL, cause))
        return (self._row(name, cause) for name, cause in changes)

    def _outside(self, side: int, cause: str) -> int:
        """The stalls in no region, or fewer where regions nest."""
        inside = sum(pair[side].stalled(cause) for pair in self.pairs.values())
        return max(self.run[side].stalled(cause) - inside, 0)

    def _row(self, name: str, cause: str) -> Record:
        old, new = self.pairs.get(name, self.run)
        was, now = old.stalled(cause), new.stalled(cause)
        moved_to = None
        if now > was:
            operation = _largest(_stall_time_saved(new, old, cause))
            verdict = "new" if was <= _REMNANT * now else "grew"
        else:
            lost = _stall_time_saved(old, new, cause)
            operation = _largest(lost)
            verdict = "vanished" if now <= _REMNANT * was else "shrank"
            if 2 * self._reappeared(_engine(cause), was - now, lost) >= was - now:
                verdict, moved_to = "moved", self._destination(_engine(cause), operation)
        values = (name, cause, was, now, verdict, moved_to, operation)
        return dict(zip(WAIT_COLUMNS, values, strict=True))

    def _reappeared(self, engine: str, loss: int, lost: Counter[Any]) -> int:
        """How much of the stall time that left one region came back in another.

        It is the part that the whole run did not save, on those operations or on that engine.
        """
        on_operations = sum(
            max(time - max(self.saved_on[engine, operation], 0), 0)
            for operation, time in lost.items()
        )
        return max(on_operations, loss - max(self.saved[engine], 0))

    def _destination(self, engine: str, operation: Any) -> str | None:
        """The region where stalls on that operation grew most, or else stalls on its engine."""
        growth = [
            (_stall_time_saved(new, old, cause)[operation], gain, -new.duration, name)
            for name, (old, new) in self.pairs.items()
            for cause in new.stalls
            if _engine(cause) == engine and (gain := new.stalled(cause) - old.stalled(cause)) > 0
        ]
        return max(growth)[-1] if growth else None


def _engine(cause: str) -> str:
    return _ENGINES.get(cause, cause)
