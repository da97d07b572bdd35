"""Reading, writing and converting traces."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Protocol, TypeAlias

from gpnpu_perf import formats
from gpnpu_perf.common.errors import GpnpuError, notify
from gpnpu_perf.common.files import PathLike
from gpnpu_perf.formats import ReadOptions
from gpnpu_perf.formats.discovery import trace_files
from gpnpu_perf.formats.writing import require_trace_name
from gpnpu_perf.machine import Machine
from gpnpu_perf.timeline import Timeline


class HasTimeline(Protocol):
    @property
    def timeline(self) -> Timeline: ...


TraceLike = Timeline | HasTimeline | PathLike
Traces: TypeAlias = "TraceLike | Iterable[Traces]"


def read_trace(
    trace: TraceLike,
    *,
    lanes: PathLike | None = None,
    machine: Machine | PathLike | None = None,
    **settings: object,
) -> Timeline:
    """One trace, of any supported format.

    `lanes` is a lanes file. `machine` and its `settings` give the peaks that a capture lacks.
    """
    return one_timeline(trace, ReadOptions(lanes, machine, settings))


def write_trace(trace: TraceLike, path: PathLike, *, max_bytes: int | None = None) -> None:
    """Write a run, a timeline or another trace file: `.pb` or `.json`, with `.gz` to compress.

    With `max_bytes`, the end of the run is cut off until the file fits, and the file says so.
    """
    require_trace_name(path)
    formats.write_trace(one_timeline(trace, ReadOptions()), path, max_bytes=max_bytes)


def one_timeline(trace: TraceLike, options: ReadOptions) -> Timeline:
    if not isinstance(trace, str | os.PathLike):
        return trace if isinstance(trace, Timeline) else trace.timeline
    first, *others = trace_files(trace)
    if others:
        raise GpnpuError(f"{trace}: it holds {len(others) + 1} traces. Name one, such as {first}.")
    return announced(formats.read_trace(first, options))


def timelines_of(traces: Traces, options: ReadOptions) -> list[Timeline]:
    """Every trace that the arguments name, each under a name of its own."""
    timelines: dict[str, Timeline] = {}
    for timeline in _each(traces, options):
        name, copy = timeline.name, 1
        while name in timelines:
            copy += 1
            name = f"{timeline.name}#{copy}"
        timelines[name] = replace(timeline, name=name)
    if not timelines:
        raise GpnpuError("no trace was given. Name a file, a folder or a glob.")
    return list(timelines.values())


def announced(timeline: Timeline) -> Timeline:
    for message in (*timeline.notices, *timeline.notes):
        notify(f"{timeline.name}: {message}")
    return timeline


def _each(traces: Traces, options: ReadOptions) -> Iterator[Timeline]:
    if isinstance(traces, str | os.PathLike):
        yield from (announced(formats.read_trace(path, options)) for path in trace_files(traces))
    elif isinstance(traces, Iterable):
        for trace in traces:
            yield from _each(trace, options)
    else:
        yield traces if isinstance(traces, Timeline) else announced(traces.timeline)
