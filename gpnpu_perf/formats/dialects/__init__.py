"""Dialects give the slices of another producer's trace their roles."""

from dataclasses import dataclass, field

from gpnpu_perf.common.files import PathLike
from gpnpu_perf.machine import Machine
from gpnpu_perf.timeline import Timeline


@dataclass(frozen=True)
class ReadOptions:
    """What the user says about a trace that does not explain itself."""

    lanes: PathLike | None = None  # a lanes file
    target: Machine | PathLike | None = None  # a machine, preset or file
    settings: dict[str, object] = field(default_factory=dict)  # machine settings


def assign_roles(timeline: Timeline, options: ReadOptions) -> Timeline:
    return timeline
