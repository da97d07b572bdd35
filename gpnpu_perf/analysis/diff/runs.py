"""The diff of two traces, core by core, and whether it is within the limit of `--fail-above`."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from gpnpu_perf.analysis.diff import by_name, parts, regions
from gpnpu_perf.analysis.diff.pairing import Measure, Pair, Record, Run, Times
from gpnpu_perf.analysis.part import ALL
from gpnpu_perf.analysis.sessions import session_over
from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.common.shown import Shown
from gpnpu_perf.sql import Result
from gpnpu_perf.sql.tables.window import Part
from gpnpu_perf.trace.timeline import Timeline
from gpnpu_perf.trace.timeline.model import Clock

if TYPE_CHECKING:
    import pandas as pd

#: In percent of all rows' time. The times of smaller rows are mostly noise.
LEAST_SHARE = 1.0


@dataclass(frozen=True, eq=False, repr=False)
class Diff(Shown):
    """The result of `diff`. `before` and `after` are None if the runs cannot be compared."""

    before: int | None
    after: int | None
    measure: Measure  # what those two are: the typical step's `period`, one `step` or the `span`
    unit: str
    notes: tuple[str, ...]  # what else differs, such as a machine setting or the bytes moved
    _tables: dict[str, Result] = field(repr=False)
    _by: by_name.By | None = None
    _parts: tuple[Times, ...] = field(default=(), repr=False)  # a gate judges these too
    _rows_by_core: dict[str, Result] = field(default_factory=dict, repr=False)  # and these
    failures: tuple[str, ...] = ()  # with `fail_above`, what slowed by more than that
    _shows_waits: bool = field(default=True, repr=False)
    _why: parts.Explanation | None = field(default=None, repr=False)

    @property
    def change(self) -> int | None:
        return None if self.before is None or self.after is None else self.after - self.before

    @property
    def share(self) -> float | None:
        """`change` over `before`: 0.01 is 1% slower."""
        return None if self.change is None or not self.before else self.change / self.before

    @property
    def breakdown(self) -> "pd.DataFrame":
        """A row per part of `breakdown`, with its change. Per step, if both have steps."""
        return self._table("breakdown")

    @property
    def regions(self) -> "pd.DataFrame":
        """A row per region: its two lengths, and the cause of most of the change."""
        return self._table("regions")

    @property
    def waits(self) -> "pd.DataFrame":
        """A row per wait that changed, with a verdict such as `vanished` or `moved`."""
        return self._table("waits")

    @property
    def rows(self) -> "pd.DataFrame":
        """With `by`, a row per op, host op or step, the largest change first."""
        return self._table("rows")

    def _table(self, name: str) -> "pd.DataFrame":
        if name not in self._tables:
            raise GpnpuError(
                "with `by`, a diff has `rows`. Without, it has `regions`, `waits` and `breakdown`."
            )
        return self._tables[name].dataframe()


def compare_by(before: Timeline, after: Timeline, by: by_name.By, part: Part) -> Diff:
    unit = Clock.shared_by([before, after]).unit
    with _paired(before, after, part) as pair:
        notes = [] if by == "step" else pair.per_step()
        old, new = (by_name.tallies_of(run, by) for run in pair.runs)

    def changes(cores: list[tuple[str, str]]) -> Result:
        was = by_name.summed((item for core, _ in cores for item in old[core].items()), by)
        now = by_name.summed((item for _, core in cores for item in new[core].items()), by)
        return by_name.changes(was, now, by, unit)

    by_core = {cores[1]: changes([cores]) for cores in pair.devices()}
    return _diff(pair, notes, {"rows": changes(pair.cores)}, by, by_core)


def compare(before: Timeline, after: Timeline, part: Part) -> Diff:
    unit = Clock.shared_by([before, after]).unit
    with _paired(before, after, part) as pair:
        notes = pair.per_step()
        old, new = map(regions.regions_of, pair.runs)
        are_totals = not pair.old.divisors  # before explaining narrows the runs to their steps
        part_rows, why = ([], None) if pair.obstacles else parts.explained(pair, (old, new))
    notes += _differences(pair, why)
    coarse = [
        run.name
        for run, cores in zip(pair.runs, (old, new), strict=True)
        if not all(by_region[ALL].shows_waits for by_region in cores.values())
    ]
    notes += [f"{name} is a coarse trace, which cannot show waits" for name in coarse]
    region_rows, wait_rows = [], []
    for first, second in pair.cores:
        if first not in old or second not in new:  # it has no part in the steps
            continue
        keys = (parts.core_label(first, second), unit)
        shared = old[first].keys() & new[second].keys() if are_totals else ()
        both = [regions.without_run_numbers(c, shared) for c in (old[first], new[second])]
        region_rows += [(*keys, *row.values()) for row in regions.region_rows(*both)]
        if not (coarse or pair.old.is_cut or pair.new.is_cut):
            wait_rows += [(*keys, *row.values()) for row in regions.wait_rows(*both)]
    tables = {
        "regions": Result.of_rows(
            ("core", "unit", *regions.REGION_COLUMNS), region_rows, regions.REGION_KINDS
        ),
        "waits": Result.of_rows(
            ("core", "unit", *regions.WAIT_COLUMNS), wait_rows, regions.WAIT_KINDS
        ),
        "breakdown": Result.of_rows(
            ("core", "unit", *parts.COLUMNS),
            [] if coarse else [(core, unit, *row) for core, *row in part_rows],
            parts.KINDS,
        ),
    }
    return replace(_diff(pair, notes, tables, None, {}), _shows_waits=not coarse, _why=why)


@contextmanager
def _paired(before: Timeline, after: Timeline, part: Part) -> Iterator[Pair]:
    clock = Clock.shared_by([before, after])
    with ExitStack() as sessions:
        runs = []
        for timeline in (before, after):
            session = sessions.enter_context(session_over(timeline))
            runs.append(Run(session, timeline, clock.per_tick_of(timeline), part))
        yield Pair(*runs)


def _diff(
    pair: Pair,
    notes: list[str],
    tables: dict[str, Result],
    by: by_name.By | None,
    rows_by_core: dict[str, Result],
) -> Diff:
    old, new = pair.runs
    clock = Clock.shared_by([old.timeline, new.timeline])
    if any(Clock.shared_by([run.timeline]) != clock for run in pair.runs):
        notes = ["the traces count time differently, so both are shown in real time", *notes]
    if pair.obstacles:
        return Diff(None, None, old.measure, clock.unit, (*pair.obstacles, *notes), tables, by)
    lengths, judged = (old.length(), new.length()), tuple(pair.parts())
    return Diff(*lengths, old.measure, clock.unit, tuple(notes), tables, by, judged, rows_by_core)


def _differences(pair: Pair, why: parts.Explanation | None) -> Iterator[str]:
    first, second = (run.timeline.cores[0].settings for run in pair.runs)
    for name, value in first.items():
        if name not in ("name", "calibrated") and second.get(name, value) != value:
            yield f"{name} went from {_shown(value)} to {_shown(second[name])}"
    if why is None:
        return
    (before, after), each = why.off_chip_bytes, " a step" * why.is_per_step
    for verb, was in before.items():
        if verb in after and was != after[verb]:
            yield f"off-chip bytes {verb} went from {was:,} to {after[verb]:,}{each}"


def _shown(value: object) -> str:
    return f"{value:,}" if type(value) is int else str(value)


def regressions(diff: Diff, limit: float, least_share: float = LEAST_SHARE) -> list[Times]:
    """What grew by more than `limit` percent: the run, a part of it, or with `by` a row."""
    if diff.before is None or diff.after is None:
        raise GpnpuError(f"--fail-above cannot judge these runs: {diff.notes[0]}.")

    def failing(figures: Iterable[Times], limit: float = limit) -> list[Times]:
        return [t for t in figures if 100 * (t.after - t.before) > limit * t.before]

    # A gain that is demanded of the run is not demanded of each of its parts.
    floor = max(limit, 0)
    failures = failing([Times(None, diff.before, diff.after)]) or failing(diff._parts, floor)
    if diff._by is None:
        return failures

    def judged(rows: list[Record]) -> Iterator[Times]:
        return _steps(rows) if diff._by == "step" else _ops(rows, least_share)

    of_rows = failing(judged(diff._tables["rows"].records()))
    # A sum over many devices hides the one that slowed.
    return failures + (
        of_rows
        or [
            replace(figure, name=f"{figure.name} on {core}")
            for core, rows in diff._rows_by_core.items()
            for figure in failing(judged(rows.records()), floor)
        ]
    )


def _ops(rows: list[Record], least_share: float) -> Iterator[Times]:
    """A new op counts, since it is new time. Ops that are too small alone count together."""
    totals = {side: sum(row[side] for row in rows) for side in ("before", "after")}

    def matters(row: Record) -> bool:
        return any(row[side] and 100 * row[side] >= least_share * totals[side] for side in totals)

    yield from (Times(row["name"], row["before"], row["after"]) for row in rows if matters(row))
    small = {side: sum(row[side] for row in rows if not matters(row)) for side in totals}
    if matters(small):
        yield Times("the sum of the small ops", small["before"], small["after"])


def _steps(rows: list[Record]) -> Iterator[Times]:
    """Those that are whole in both traces."""
    for row in rows:
        if row["note"] is None:
            yield Times(row["name"], row["before"], row["after"])
        if row["note"] in (None, by_name.NO_PERIOD) and row["change"] is not None:
            name = f"the device's work in {row['name']}"
            yield Times(name, row["device_before"], row["device_after"])
