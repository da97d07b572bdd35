"""What the page and the UI say about one trace: its reports, advice and critical path."""

import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from gpnpu_perf.analysis.overview import Overview, overview_of
from gpnpu_perf.analysis.panels import only_core, with_host_lanes
from gpnpu_perf.analysis.part import Span, extent_of, narrowed, nothing_runs
from gpnpu_perf.analysis.replay.by_trace import advice_for
from gpnpu_perf.analysis.replay.finding import LEAST_SHARE, MOST_FINDINGS, Advice, Finding
from gpnpu_perf.analysis.replay.path_lane import with_path_lane
from gpnpu_perf.analysis.sessions import session_over
from gpnpu_perf.analysis.summary import FURTHER, Record, has_values, suitable_reports
from gpnpu_perf.common.errors import GpnpuError, notify
from gpnpu_perf.sql import Result, Session
from gpnpu_perf.sql.lang.catalog import saved_query
from gpnpu_perf.sql.tables.window import WHOLE, Part
from gpnpu_perf.trace.capture.graph import is_capture
from gpnpu_perf.trace.timeline import Role, Slices, Timeline

_MOST_REGIONS = 7
_MOST_SLICES_ADVISED = 500_000  # of a kernel, which is rewritten and proved for each change
_ONE_OFF = ("warm_up", "slow_host_op")  # findings that a steady step may not have
_PATH = "critical_path"
_STEP_STARTS = "SELECT device_start FROM gpnpu_step WHERE kernels > 0 ORDER BY device_start"
_OF_AN_NPU = ("queue", "ddr_idle", "fetch", "stalls")  # a capture's `idle` says more
_MOMENT = re.compile("^(start|end|issue|ready|peak)_time$")  # times that are no lengths
#: The saved queries on the page, in order, with their titles.
TITLES = {
    "breakdown": "Breakdown of the whole run",
    "ranks": "Ranks",
    "collectives": "Collectives",
    "steps": "Steps",
    "idle": "Why the device is idle",
    "host_ops": "Device time by host op",
    "memory": "Memory",
    "floor": "Floor",
    "envelope": "Modules",
    "layers": "Layers",
    "ops": "Longest ops",
    "roofline": "Roofline",
    "gaps": "Longest gaps",
    "overlap": "Overlap",
    "stalls": "Stalls",
    "critical_path": "Critical path",
    "bandwidth": "Bandwidth",
    "transfers": "Longest transfers",
    "ddr_idle": "Idle off-chip memory",
    "queue": "DMA queue",
    "payload": "Payload",
    "fetch": "Instruction fetches",
}


@dataclass(frozen=True)
class Report:
    timeline: Timeline
    span: Span  # the typical step, or else the part that was asked for
    drawn: Timeline  # only for drawing: one core's slices, with its host's
    overview: Overview | None = None  # None if the trace has no roles
    findings: Advice = field(default_factory=Advice)
    places: Mapping[int, Span] = field(default_factory=dict)  # in the span, by finding's rank
    region_floors: Mapping[str, Record] = field(default_factory=dict)  # on an NPU
    tables: Mapping[str, Result] = field(default_factory=dict)

    @property
    def core(self) -> str | None:
        """The one that the verdict is about."""
        return self.overview.run.floor["core"] if self.overview else None


def report_on(timeline: Timeline, part: Part) -> Report:
    with session_over(timeline) as session:
        if not timeline.cores:
            span = narrowed(extent_of(timeline, session, part), part, timeline)
            return Report(timeline, span, timeline)
        # The largest queries end before advice builds its graph, which keeps the peak down.
        overview, found = session.both(
            lambda: overview_of(session, part),
            lambda: suitable_reports(session, part, ("regions", "lanes")),
        )
        if overview is None:
            raise nothing_runs(timeline, part)
        core = overview.run.floor["core"]
        bounds = "SELECT start_time, end_time FROM gpnpu_machine"
        [(start, end)] = session.run(bounds, None, replace(overview.shown, core=core)).rows()
        span = Span(start, max(end, start + 1))
        drawn = only_core(with_host_lanes(timeline, session, span), core)
        floors = _region_floors(session, overview) if not part.limits_time else {}
        left_out = {*found, *FURTHER, *_OF_AN_NPU * is_capture(timeline)}
        # The path comes last, when it can use the graph that advice has built.
        rest = sorted((name for name in TITLES if name not in left_out), key=_PATH.__eq__)
        quick = overview.findings
        findings, others = session.both(
            lambda: findings_if_any(timeline, part) if quick is None else quick,
            lambda: session.run_all({name: (saved_query(name), None, part) for name in rest}),
        )
        found |= others
        steps = session.run(_STEP_STARTS, None, Part(core)).rows() if overview.step else []
    places = _places(findings, timeline, [row[-1] for row in steps], span)
    total = overview.run.floor["total"]
    tables = {name: found[name] for name in TITLES if name in found and _tells(found[name], total)}
    return Report(timeline, span, drawn, overview, findings, places, floors, tables)


def _tells(report: Result, run: int) -> bool:
    """Whether it has figures, and any time among them that matters to a run of this length."""
    lengths = [name for name, kind in report.kinds.items() if kind == "time"]
    lengths = [name for name in lengths if not _MOMENT.search(name) and has_values(report, name)]
    if lengths:
        return any((row[n] or 0) >= LEAST_SHARE * run for row in report.records() for n in lengths)
    return any(has_values(report, figure) for figure in report.kinds)


def _region_floors(session: Session, overview: Overview) -> dict[str, Record]:
    """Where no op has a cost, the longest regions are the points of the roofline."""
    if "ops" in overview.focus.own:
        return {}
    core, regions = overview.run.floor["core"], overview.run.own["overlap"][1:]
    names = [row["region"] for row in regions]
    longest = sorted(regions, key=lambda row: -row["duration"])[:_MOST_REGIONS]
    return {
        name: floor
        for name in (row["region"] for row in longest if names.count(row["region"]) == 1)
        for floor in session.run(saved_query("floor"), None, Part(core, region=name)).records()
    }


def _places(
    findings: Sequence[Finding], timeline: Timeline, step_starts: Sequence[int], span: Span
) -> dict[int, Span]:
    """A finding lies where it is at its worst, or else at the same point of the typical step."""
    places = {}
    for rank, finding in enumerate(findings, 1):
        worst = Span(finding.start_time, finding.end_time)
        is_one_off = finding.kind in _ONE_OFF and (finding.step_share or 0) < LEAST_SHARE
        if worst.start < span.end and worst.end > span.start:
            places[rank] = worst
        elif step_starts and finding.kind == "launch_bound":  # which is about all of a step
            places[rank] = span
        elif step_starts and not is_one_off:
            its_step = step_starts[max(bisect_left(step_starts, worst.end) - 1, 0)]
            if place := _same_point(timeline.slices, worst, span.start - its_step, span):
                places[rank] = place
    return places


def _same_point(slices: Slices, worst: Span, shift: float, span: Span) -> Span | None:
    """The nearest slice of the same name, or for a gap, the gap before the slice that ends it."""
    in_span = (slices.start < span.end) & (slices.end > span.start)
    is_work = (slices.core >= 0) & (slices.role != Role.REGION)
    is_it = (slices.start == worst.start) & (slices.end == worst.end)
    names = slices.name[is_it if is_it.any() else is_work & (slices.start == worst.end)]
    if not len(rows := np.flatnonzero(in_span & np.isin(slices.name, names))):
        return None
    edges = slices.end if is_it.any() else slices.start
    row = rows[np.argmin(np.abs(edges[rows] - (worst.end + shift)))]
    start, end = int(slices.start[row]), int(slices.end[row])
    if is_it.any():
        return Span(start, end)
    before = is_work & (slices.core == slices.core[row]) & (slices.start < start)
    since = int(slices.end[before].max(initial=int(span.start)))
    return Span(since, start) if since < start else None


def findings_if_any(timeline: Timeline, part: Part = WHOLE) -> Advice:
    """The findings of `advise`, or none if the trace cannot support advice."""
    if timeline.facts.is_gpnpu and len(timeline.slices) > _MOST_SLICES_ADVISED:
        remark = (
            f"Advice on a kernel of {len(timeline.slices):,} slices takes long and needs "
            "gigabytes, so it is left out. `gpnpu-perf advise` gives it"
        )
        notify(f"{timeline.name}: {remark[0].lower()}{remark[1:]}")
        (advice := Advice()).remarks = (f"{remark}.",)
        return advice
    with suppress(GpnpuError):
        return advice_for(timeline, part, MOST_FINDINGS)
    return Advice()


def with_path_if_any(timeline: Timeline, leading: str) -> Timeline | None:
    """The trace with its `Critical path` lane, or None if it does not show what waits for what."""
    with suppress(GpnpuError):
        return with_path_lane(timeline, leading)
    return None
