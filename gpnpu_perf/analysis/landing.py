"""What the Perfetto UI shows first when `open` hands it a trace."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpnpu_perf.analysis.part import Span, extent_of, narrowed
from gpnpu_perf.analysis.replay.by_trace import advice_for
from gpnpu_perf.analysis.replay.finding import MOST_FINDINGS, Finding
from gpnpu_perf.analysis.replay.path_lane import LANE_NAME
from gpnpu_perf.analysis.report import findings_if_any, with_path_if_any
from gpnpu_perf.analysis.sessions import session_over
from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.sql.lang.catalog import saved_query
from gpnpu_perf.sql.tables.schema import NOT_RECORDED
from gpnpu_perf.sql.tables.window import Part
from gpnpu_perf.trace.capture.engines import RUNTIME_CAUSES
from gpnpu_perf.trace.timeline import Lane, Timeline

MOST_GAPS = 10
_CONTEXT = 0.75  # of a gap's length, shown on each side of it: the cause usually lies before


@dataclass(frozen=True)
class Landing:
    timeline: Timeline
    view: Span | None  # None for the whole trace
    with_path: Timeline | None = None  # the timeline with its `Critical path` lane
    findings: Sequence[Finding] = ()
    gaps: Sequence[Mapping[str, Any]] = ()  # the longest first
    core: str | None = None  # whose lanes are unfolded


def require_one_view(part: Part, finding: int | None) -> None:
    if finding is not None and part.limits_time:
        raise GpnpuError("a finding has its own window. Leave out --window, --region and --step.")


def landing_of(
    timeline: Timeline,
    part: Part,
    finding: int | None,
    *,
    plain: bool,
) -> Landing:
    """The view is the window, region or finding that was asked for, and otherwise the worst gap."""
    with session_over(timeline) as session:
        view = None
        if part.limits_time:
            view = narrowed(extent_of(timeline, session, part), part, timeline)
        if finding is None and (plain or not timeline.cores):
            return Landing(timeline, view)
        findings = (
            findings_if_any(timeline, part) if finding is None else _up_to(timeline, part, finding)
        )
        gaps = session.run(saved_query("gaps"), {"limit": MOST_GAPS}, Part(part.core)).records()
        run = extent_of(timeline, session, Part())
    gaps = [gap for gap in gaps if gap["cause"] != NOT_RECORDED]
    gaps = sorted(gaps, key=lambda gap: (gap["cause"] in RUNTIME_CAUSES, -gap["duration"]))
    gaps = gaps[:MOST_GAPS]
    core = gaps[0]["core"] if gaps else part.core or timeline.cores[0].name
    if finding is not None:
        shown = findings[finding - 1]
        core = shown.core if any(core.name == shown.core for core in timeline.cores) else core
        view = _around(shown.start_time, shown.end_time, run)
    elif view is None and gaps:
        view = _around(gaps[0]["start_time"], gaps[0]["end_time"], run)
    if plain:
        return Landing(timeline, view)
    with_path = with_path_if_any(timeline, core)
    if with_path is not None:
        with_path = _with_path_last(with_path)
        if timeline.facts.is_profile:
            with_path = with_device_on_top(with_path, core)
    # A core that is never used has a preamble as long as the run, which would underlie every gap.
    gaps = [gap for gap in gaps if gap["core"] == core or gap["cause"] not in RUNTIME_CAUSES]
    return Landing(timeline, view, with_path, findings, gaps, core)


def _with_path_last(timeline: Timeline) -> Timeline:
    """The path is pinned, so its second showing need not take the room of an engine."""
    last = max(lane.order for lane in timeline.lanes) + 1
    lanes = (replace(one, order=last) if one.name == LANE_NAME else one for one in timeline.lanes)
    return replace(timeline, lanes=tuple(lanes))


def with_device_on_top(timeline: Timeline, core: str) -> Timeline:
    """A core's lanes, and then the others of its process, as a group outside any process.

    The UI sorts processes and threads by their number of slices, which puts a device below the
    host. A group of plain tracks goes above them all, and keeps its order.
    """
    lanes, slices = list(timeline.lanes), timeline.slices
    index = [each.name for each in timeline.cores].index(core)
    of_device = set(np.unique(slices.lane[slices.core == index]).tolist())
    processes = {lanes[at].process for at in of_device} - {-1}
    moved = [at for at, lane in enumerate(lanes) if lane.process in processes]
    moved = [at for at in moved if not lanes[at].is_counter]  # reports find those by their process
    # Lanes that we add, such as `In flight`, have no tid, and follow the recorded ones.
    moved.sort(key=lambda at: (at not in of_device, lanes[at].tid is None, lanes[at].order))
    for order, at in enumerate(moved, 1):
        lanes[at] = Lane(lanes[at].label, parent=len(lanes), order=order)
    return replace(timeline, lanes=(*lanes, Lane(core)), loadable_file=None)


def _up_to(timeline: Timeline, part: Part, number: int) -> list[Finding]:
    findings = advice_for(timeline, part, max(number, MOST_FINDINGS))
    if not 1 <= number <= len(findings):
        choice = f"Choose 1 to {len(findings)}" if findings else "Leave out --finding"
        raise GpnpuError(
            f"{timeline.name}: it has no finding {number}. {choice}; `advise` lists them."
        )
    return findings


def _around(start: int, end: int, run: Span) -> Span:
    margin = _CONTEXT * max(end - start, 1)
    return Span(max(start - margin, run.start), min(end + margin, run.end))
