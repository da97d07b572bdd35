"""What every profiler's capture gets after its dialect has given it roles."""

from dataclasses import replace

from gpnpu_perf.trace.capture import hardware
from gpnpu_perf.trace.capture.costs import with_op_costs
from gpnpu_perf.trace.capture.graph import with_path
from gpnpu_perf.trace.capture.hardware import identified_cores
from gpnpu_perf.trace.capture.host import HostEvents
from gpnpu_perf.trace.capture.host_facts import with_host_facts
from gpnpu_perf.trace.capture.job import with_collectives
from gpnpu_perf.trace.capture.kinds import with_kinds
from gpnpu_perf.trace.capture.memory import pytorch_events, with_allocations
from gpnpu_perf.trace.options import ReadOptions
from gpnpu_perf.trace.timeline import Timeline


def with_capture_facts(timeline: Timeline, options: ReadOptions) -> Timeline:
    """Its devices and their peaks; and, deferred, its host's side, memory and ops' costs."""
    if not timeline.facts.is_profile:
        return timeline
    per_second = timeline.ticks_per_second
    cores = [
        hardware.with_published(core, options, per_second) for core in identified_cores(timeline)
    ]
    events = HostEvents(replace(timeline, cores=tuple(cores)))
    timeline = with_kinds(with_host_facts(events))
    if not timeline.facts.states_host_events:
        timeline = with_allocations(timeline, lambda _: pytorch_events(events))
    return timeline if timeline.facts.is_compiled else with_op_costs(timeline)


def with_graph(timeline: Timeline) -> Timeline:
    """A capture with its collectives matched, and the critical path that rests on those."""
    if not any(core.hosted for core in timeline.cores):
        return timeline
    return with_path(with_collectives(timeline))
