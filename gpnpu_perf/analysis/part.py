"""Where a part of a run lies in a timeline: its core, and its stretch of time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpnpu_perf.analysis.sessions import session_over
from gpnpu_perf.common.errors import GpnpuError, notify, unknown_name
from gpnpu_perf.sql import Session
from gpnpu_perf.sql.lang.catalog import saved_query
from gpnpu_perf.sql.tables.window import Part, bounds_of, outside_the_run
from gpnpu_perf.trace.timeline import Timeline

ALL = "(all)"  # the reports' name for a row that totals the others


@dataclass(frozen=True)
class Span:
    start: float
    end: float

    @property
    def length(self) -> float:
        return self.end - self.start

    def scaled(self, factor: float) -> "Span":
        return Span(self.start * factor, self.end * factor)


def busiest(overlap: Sequence[Mapping[str, Any]]) -> Mapping[str, Any]:
    """The default core: the one that computes or moves data longest, as its row of `overlap`."""
    runs = [row for row in overlap if row["region"] == ALL]
    return max(
        (run for run in runs if run["unit"] == runs[0]["unit"]),
        key=lambda run: (
            run["duration"] if run["compute"] is None else run["compute"] + run["exposed"]
        ),
    )


def core_of(timeline: Timeline, part: Part) -> int:
    """The index of the part's core. If the part names none, it is the busiest."""
    names = [core.name for core in timeline.cores]
    if part.core is not None:
        if part.core not in names:
            raise GpnpuError(f"{timeline.name}: {unknown_name('core', str(part.core), names)}")
        return names.index(part.core)
    if len(names) == 1:
        return 0
    with session_over(timeline) as session:
        if not (overlap := session.run(saved_query("overlap"), None, part).records()):
            raise nothing_runs(timeline, part)
    name = busiest(overlap)["core"]
    notify(f"of {len(names)} cores, using {name}, which is the busiest. Choose with --core")
    return names.index(name)


def windows_of(timeline: Timeline, part: Part) -> dict[int, tuple[int, int]]:
    """The part's start and end in ticks, by the index of each core that runs in it."""
    with session_over(timeline) as session:
        sql = "SELECT core_id, start_time, end_time FROM gpnpu_machine"
        if not (rows := session.run(sql, None, part).rows()):
            raise nothing_runs(timeline, part)
    return {core: (start, end) for core, start, end in rows}


def nothing_runs(timeline: Timeline, part: Part) -> GpnpuError:
    return GpnpuError(f"{timeline.name}: nothing runs in {str(part) or 'it'}. Choose another part.")


def extent_of(timeline: Timeline, session: Session, part: Part) -> Span:
    """The part before `narrowed` applies its window. With no roles, all the slices."""
    whole_window = replace(part, window=None)
    if timeline.cores or whole_window != Part():
        sql = "SELECT min(start_time) AS first_time, max(end_time) AS last_time FROM gpnpu_machine"
        start, end = session.run(sql, None, whole_window).rows()[0]
        if start is None:
            raise nothing_runs(timeline, part)
    elif len(timeline.slices):
        start = int(timeline.slices.start.min())
        end = int(max(timeline.slices.start.max(), timeline.slices.end.max()))
    else:
        raise GpnpuError(f"{timeline.name}: it has no slices to show. Check the capture.")
    return Span(start, max(end, start + 1))


def narrowed(extent: Span, part: Part, timeline: Timeline) -> Span:
    """What the part's window leaves of `extent`. Both are in the timeline's ticks."""
    if (window := part.window) is None:
        return extent
    start, end = (bound.ticks(timeline.ticks_per_second) for bound in bounds_of(window))
    inside = Span(max(start, extent.start), min(end, extent.end))
    if inside.length <= 0:
        raise outside_the_run(window, round(extent.start), round(extent.end), timeline.unit)
    return inside
