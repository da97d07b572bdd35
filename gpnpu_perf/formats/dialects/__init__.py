"""Dialects give the slices of another producer's trace their roles."""

from importlib import import_module

from gpnpu_perf.formats.dialects.options import ReadOptions
from gpnpu_perf.timeline import Timeline
from gpnpu_perf.timeline.slack import with_slack

__all__ = ["ReadOptions", "assign_roles"]

# Each has recognises(timeline) and assign(timeline, options). The first that recognises wins.
# They are imported in turn, since our own traces need none of them.
_DIALECTS = ("xla", "kineto", "vendor")


def assign_roles(timeline: Timeline, options: ReadOptions) -> Timeline:
    if options.lanes is not None:
        from gpnpu_perf.formats.dialects import lanes_file

        return lanes_file.assign(timeline, options)
    for name in () if timeline.cores else _DIALECTS:
        dialect = import_module(f"{__name__}.{name}")
        if dialect.recognises(timeline):
            timeline = dialect.assign(timeline, options)
            return with_slack(timeline) if name == "vendor" else timeline
    return timeline
