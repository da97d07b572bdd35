"""Dialects give the slices of another producer's trace their roles."""

from gpnpu_perf.formats.dialects import kineto, lanes_file, vendor, xla
from gpnpu_perf.formats.dialects.options import ReadOptions
from gpnpu_perf.timeline import Timeline
from gpnpu_perf.timeline.slack import with_slack

__all__ = ["ReadOptions", "assign_roles"]

# Each has recognises(timeline) and assign(timeline, options). The first that recognises wins.
_DIALECTS = (xla, kineto, vendor)


def assign_roles(timeline: Timeline, options: ReadOptions) -> Timeline:
    if options.lanes is not None:
        return lanes_file.assign(timeline, options)
    if timeline.cores:
        return timeline
    dialect = next((each for each in _DIALECTS if each.recognises(timeline)), None)
    if dialect is None:
        return timeline
    timeline = dialect.assign(timeline, options)
    return with_slack(timeline) if dialect is vendor else timeline
