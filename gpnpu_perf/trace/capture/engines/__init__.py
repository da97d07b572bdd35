"""Who waits for whom on a chip with no host and no GPNPU program: engines, queues and arrows.

`build.py` makes the graph, and `blame.py` reads the critical path and the cause of each gap off it.
"""

from dataclasses import replace
from itertools import compress

import numpy as np

from gpnpu_perf.trace.capture import graph as keys
from gpnpu_perf.trace.timeline import Array, Column, Role, Timeline

#: What a wait for a transfer or a fetch is called in the reports.
CAUSE_OF_ROLE = {
    Role.OFF_CHIP_READ: "off_chip_transfer",
    Role.OFF_CHIP_WRITE: "off_chip_transfer",
    Role.ON_CHIP_READ: "on_chip_transfer",
    Role.ON_CHIP_WRITE: "on_chip_transfer",
    Role.COLLECTIVE: "collective",
    Role.FETCH: "instruction_fetch",
}
RUNTIME_CAUSES = ("preamble", "epilogue")  # the kernel's author can change neither
ENGINE = "gpnpu_engine"  # the arg that names a slice's engine
ROOT_LANE = "Gap causes"
IS_ROOT = "gpnpu_root"  # on the slices of that lane
ONE_ENGINE = "gpnpu_one_engine"  # on the waits that this lane speaks for
LATENCY, JOINT = "gpnpu_path_launch", "joint_path"
_PATH = (keys.SLACK, keys.CRITICAL, keys.SKIPPED, LATENCY, JOINT)


def has_engines(timeline: Timeline) -> bool:
    facts, cores = timeline.facts, timeline.cores
    is_other = facts.is_gpnpu or facts.is_profile or any(core.hosted for core in cores)
    return bool(cores) and not is_other


def records_dependencies(timeline: Timeline) -> bool:
    """Whether an arrow leads to work or to a wait."""
    source, sink = timeline.flows.source, timeline.flows.sink
    roles = timeline.slices.role[sink[source >= 0]]
    return has_engines(timeline) and bool(((roles != Role.NONE) & (roles != Role.REGION)).any())


def is_runtime(timeline: Timeline, causes: tuple[str, ...] = RUNTIME_CAUSES) -> Array:
    cause = timeline.args.column("cause").texts()
    is_named = np.isin(cause, [timeline.strings.find(text) for text in causes]) & (cause >= 0)
    return np.asarray(is_named & (timeline.slices.role == Role.BLOCKED))


def with_engine_facts(timeline: Timeline) -> Timeline:
    """The timeline with the root of each gap and its critical path, in place of any that it had."""
    if not has_engines(timeline):
        return timeline
    if timeline.args.has(IS_ROOT):
        timeline = _without_roots(timeline)
    timeline = replace(timeline, args=timeline.args.without(ONE_ENGINE))
    if records_dependencies(timeline) or (timeline.slices.role == Role.BLOCKED).any():
        from gpnpu_perf.trace.capture.engines.blame import with_roots

        timeline = with_roots(timeline)
    return with_engine_path(timeline)


def with_engine_path(timeline: Timeline) -> Timeline:
    """The critical path and slack as deferred args, where dependencies are recorded."""
    if not records_dependencies(timeline):
        return timeline
    bare = replace(timeline, args=timeline.args.without(*_PATH), loadable_file=None)

    def columns() -> dict[str, Column]:
        from gpnpu_perf.trace.capture.engines.blame import path_columns

        return path_columns(bare)

    return bare.with_deferred_args(_PATH, columns)


def _without_roots(timeline: Timeline) -> Timeline:
    timeline = timeline.take(np.flatnonzero(~timeline.args.column(IS_ROOT).present))
    kept = np.array([lane.name != ROOT_LANE for lane in timeline.lanes])
    kept[timeline.slices.lane] = True
    number = np.append(np.cumsum(kept) - 1, -1).astype(np.int32)
    lanes = (replace(lane, parent=int(number[lane.parent])) for lane in timeline.lanes)
    return replace(
        timeline,
        lanes=tuple(compress(lanes, kept)),
        slices=replace(timeline.slices, lane=number[timeline.slices.lane]),
        counters=replace(timeline.counters, lane=number[timeline.counters.lane]),
    )
