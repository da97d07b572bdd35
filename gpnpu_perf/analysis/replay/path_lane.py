"""The critical path as a lane of its trace."""

from dataclasses import replace

import numpy as np

from gpnpu_perf.analysis.sessions import session_over
from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.trace.capture.graph import is_capture
from gpnpu_perf.trace.graph.gpnpu import CRITICAL
from gpnpu_perf.trace.timeline import Args, Array, Column, Lane, Slices, Timeline

LANE_NAME = "Critical path"


def with_path_lane(timeline: Timeline, leading: str | None = None) -> Timeline:
    """A lane for each core. Its slices have no role, so no report changes.

    With `leading`, only that core's lane has the plain name, so that a viewer can pick it out.
    """
    if not timeline.args.has(CRITICAL):
        raise GpnpuError(
            f"{timeline.name}: it does not show what each operation waits for, so it has no "
            "critical path. Give a capture, or a GPNPU trace of the standard or full level."
        )
    if any(lane.name == LANE_NAME for lane in timeline.lanes):
        return timeline
    slices, lanes = timeline.slices, list(timeline.lanes)
    rows, start, end, engine, name = (_of_capture if is_capture(timeline) else _of_gpnpu)(timeline)
    _, examples, lane_of = np.unique(slices.core[rows], return_index=True, return_inverse=True)
    top = min(lane.order for lane in lanes) - 1
    for row in rows[examples].tolist():
        core, beside = timeline.cores[slices.core[row]].name, lanes[slices.lane[row]]
        title = LANE_NAME if leading in (None, core) else f"{LANE_NAME} of {core}"
        lanes.append(Lane(title, beside.process, beside.parent, order=top))
    path = Slices.of(len(timeline.lanes) + lane_of, start, end, name)
    args = Args(timeline.strings, len(rows)).with_columns({"engine": Column.of_texts(engine)})
    return replace(timeline, lanes=tuple(lanes), loadable_file=None).with_slices(path, args)


def _of_gpnpu(timeline: Timeline) -> tuple[Array, ...]:
    """The slice, start, end, engine and name of each piece of the path."""
    slices = timeline.slices
    rows = np.flatnonzero(timeline.args.column(CRITICAL).present & (slices.end > slices.start))
    engine = timeline.strings.intern_all(lane.label for lane in timeline.lanes)[slices.lane[rows]]
    return rows, slices.start[rows], slices.end[rows], engine, slices.name[rows]


def _of_capture(timeline: Timeline) -> tuple[Array, ...]:
    """Likewise. A piece that leads up to an activity is named after its engine."""

    with session_over(timeline) as session:
        pieces = session.run(
            "SELECT id, start_time, end_time, engine FROM gpnpu_path ORDER BY 2"
        ).rows()
    rows, start, end = np.array([piece[:3] for piece in pieces], np.int64).reshape(-1, 3).T
    engine, slices = timeline.strings.intern_all(piece[3] for piece in pieces), timeline.slices
    is_activity = (start >= slices.start[rows]) & (end == slices.end[rows])
    return rows, start, end, engine, np.where(is_activity, slices.name[rows], engine)
