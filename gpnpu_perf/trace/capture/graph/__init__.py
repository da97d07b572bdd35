"""Who waits for whom in a capture of a GPU or TPU and its host. `build.py` makes the graph."""

from dataclasses import replace

from gpnpu_perf.trace.timeline import NewArgs, Timeline

# The args in which a capture keeps its critical path. `path.py` explains them.
SLACK = "gpnpu_slack"
CRITICAL = "critical"
SKIPPED = "gpnpu_path_skips"  # how much of its start the path does not pass through
#: The path's time just before an activity, in the order of `build.Engine`.
BEFORE = tuple(
    f"gpnpu_path_{engine}" for engine in ("compute", "copy", "collective", "host", "launch")
)
ALL = (SLACK, CRITICAL, SKIPPED, *BEFORE)


def is_capture(timeline: Timeline) -> bool:
    return bool(timeline.cores) and all(core.hosted for core in timeline.cores)


def without_path(timeline: Timeline) -> Timeline:
    return replace(timeline, args=timeline.args.without(*ALL)) if is_capture(timeline) else timeline


def with_path(timeline: Timeline) -> Timeline:
    """The capture with a new critical path and slack, as deferred args."""
    if not is_capture(timeline):
        return timeline
    bare = replace(without_path(timeline), loadable_file=None)
    if timeline.lacks_much_work():  # the path would blame the host for the lost kernels' time
        return bare

    def columns() -> NewArgs:
        from gpnpu_perf.trace.capture.graph.path import path_columns

        return path_columns(bare)

    return bare.with_deferred_args(ALL, columns)
