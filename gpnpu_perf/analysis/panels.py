"""What a picture shows: each trace's stretch of time on a shared axis, its floor and its gaps."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, get_args

import numpy as np

from gpnpu_perf.analysis.part import Span, core_of, extent_of, narrowed
from gpnpu_perf.analysis.sessions import session_over
from gpnpu_perf.analysis.story import (
    PIECES_OF_GAPS,
    Arrows,
    Gap,
    Note,
    StallRun,
    arrows_to_draw,
    placed_notes,
    split_gaps,
    with_own_times,
)
from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.common.quantities import parse_choice, parsed
from gpnpu_perf.sql import Session
from gpnpu_perf.sql.lang.catalog import saved_query
from gpnpu_perf.sql.tables.schema import NOT_RECORDED
from gpnpu_perf.sql.tables.window import Part
from gpnpu_perf.trace.formats.lane_tree import SUBSTITUTE_IDS
from gpnpu_perf.trace.timeline import Array, Timeline
from gpnpu_perf.trace.timeline.model import Clock

MOST_PANELS = 12
_EVERY_GAP = {"limit": 1 << 30}
_MOST_THREADS = 2  # for each core: usually the program's own, and autograd's
# The ops as the program called them, and the launch calls under them.
_SHOWN = """WITH shown AS (
  SELECT id, thread, min(core_id) AS core_id FROM gpnpu_host_slice
  WHERE (kind = 'call' OR (kind IN ('op', 'range') AND parent IS NULL))
    AND end_time > $start AND start_time < $end
  GROUP BY id, thread
), busiest AS (
  SELECT core_id, thread FROM shown GROUP BY core_id, thread
  QUALIFY row_number() OVER (PARTITION BY core_id ORDER BY count(*) DESC, thread) <= $threads
)
SELECT id, core_id FROM shown JOIN busiest USING (core_id, thread)"""


def with_host_lanes(timeline: Timeline, session: Session, span: Span) -> Timeline:
    """Only for drawing: the host's slices get a core and no role, which no report expects."""
    if not any(core.hosted for core in timeline.cores):
        return timeline
    parameters = {"start": span.start, "end": span.end, "threads": _MOST_THREADS}
    rows, owners = np.array(session.run(_SHOWN, parameters).rows(), np.int64).reshape(-1, 2).T
    core, lanes = timeline.slices.core.copy(), list(timeline.lanes)
    is_new = core[rows] < 0  # in a capture with no device, the host's ops are the core's own
    core[rows[is_new]] = owners[is_new]
    top = min(lane.order for lane in lanes) - 1
    for lane in np.unique(timeline.slices.lane[rows[is_new]]).tolist():
        tid = lanes[lane].tid
        thread = lanes[lane].label if tid is None or tid in SUBSTITUTE_IDS else tid
        lanes[lane] = replace(lanes[lane], name=f"Host {thread}", order=top)
    return replace(timeline, lanes=tuple(lanes), slices=replace(timeline.slices, core=core))


def only_core(timeline: Timeline, name: str) -> Timeline:
    """Only for drawing: a slice with no core is not drawn."""
    core = timeline.slices.core
    shown = np.where(core == core_of(timeline, Part(name)), core, -1)
    return replace(timeline, slices=replace(timeline.slices, core=shown))


@dataclass(frozen=True)
class Panel:
    """One trace. Times are in its own ticks."""

    timeline: Timeline  # only for drawing, since it has the host's lanes: run no report on it
    start: float
    end: float
    scale: float  # ticks of the shared axis per tick of its own
    cores: Sequence[Mapping[str, Any]]  # each core's row of `floor`, with its `start_time`
    gaps: Sequence[Mapping[str, Any]]  # those that are long enough for a label
    stall_runs: Sequence[StallRun]
    arrows: Array  # indices into the timeline's flows
    notes: Sequence[Note]


@dataclass(frozen=True)
class Axis:
    start: float
    end: float
    unit: str
    origin: str  # what 0 stands for, if not the trace's start


def panels_of(
    timelines: Sequence[Timeline],
    part: Part,
    notes: Mapping[Any, str] | None = None,
    arrows: Arrows = "gaps",
) -> tuple[list[Panel], Axis]:
    """A panel per trace. A window is read on the clock of the first trace."""
    arrows = parsed(partial(parse_choice, choices=get_args(Arrows)), arrows, "arrows")
    if len(timelines) > MOST_PANELS:
        raise GpnpuError(
            f"a picture holds up to {MOST_PANELS} traces, and {len(timelines):,} were given. "
            "Name fewer."
        )
    clock = Clock.shared_by(timelines)
    scales = [float(clock.per_tick_of(timeline)) for timeline in timelines]
    with ExitStack() as stack:
        sessions = [stack.enter_context(session_over(run)) for run in timelines]
        traces = list(zip(timelines, sessions, scales, strict=True))
        extents = [extent_of(t, session, part).scaled(scale) for t, session, scale in traces]
        shared = Span(min(e.start for e in extents), max(e.end for e in extents))
        longest = max(extent.length for extent in extents)
        is_by_time = part.window is not None
        if is_by_time:
            shared = narrowed(shared.scaled(1 / scales[0]), part, timelines[0]).scaled(scales[0])
        if not is_by_time and shared.length > 2 * longest:
            # They lie far apart, so one clock would show little but the time between them.
            shown = [Span(extent.start, extent.start + longest) for extent in extents]
            kind = "step" if part.step is not None else "region" if part.region else "run"
            origin = f"the start of each {kind}"
            axis = Axis(0, longest, clock.unit, origin)
        else:
            shown, axis = [shared] * len(traces), Axis(shared.start, shared.end, clock.unit, "")
        spans = [span.scaled(1 / scale) for span, scale in zip(shown, scales, strict=True)]
        placed = placed_notes(notes or {}, timelines, spans)
        panels = [
            _panel(timeline, session, span, scale, part.core, its_notes, arrows)
            for (timeline, session, scale), span, its_notes in zip(
                traces, spans, placed, strict=True
            )
        ]
    return panels, axis


def _panel(
    timeline: Timeline,
    session: Session,
    span: Span,
    scale: float,
    core: str | None,
    notes: Sequence[Note],
    arrows: Arrows,
) -> Panel:
    cores: list[dict[str, Any]] = []
    gaps: Sequence[Gap] = []
    if timeline.cores:
        runs = session.run(
            "SELECT core, start_time, end_time FROM gpnpu_machine", None, Part(core)
        ).records()
        floors = {row["core"]: row for row in session.run(saved_query("floor")).records()}
        cores = [run | floors[run["core"]] for run in runs]
        start, end = math.floor(span.start), math.ceil(span.end)
        if any(max(run["start_time"], start) < min(run["end_time"], end) for run in runs):
            shown_part = Part(core, (start, end))
            gaps = session.run(saved_query("gaps"), _EVERY_GAP, shown_part).records()
            gaps = with_own_times(gaps, session.run(PIECES_OF_GAPS, None, shown_part).records())
    gaps = [gap for gap in gaps if gap["cause"] != NOT_RECORDED]
    labelled, runs_of_stalls = split_gaps(gaps, span.length)
    timeline = with_host_lanes(timeline, session, span)
    if core is not None:
        timeline = only_core(timeline, core)
    flows = arrows_to_draw(timeline, span, labelled, arrows)
    return Panel(
        timeline, span.start, span.end, scale, cores, labelled, runs_of_stalls, flows, notes
    )
