"""The columnar model: lanes, slices, flows, counters and metadata."""

from gpnpu_perf.trace.timeline.args import ArgBlock, Args, Array, Column, Kind, NewArgs
from gpnpu_perf.trace.timeline.loops.strings import StringPool
from gpnpu_perf.trace.timeline.model import (
    QUADRIC,
    SIMULATED,
    SIMULATOR,
    UNFINISHED,
    Core,
    Counters,
    Facts,
    Flows,
    Lane,
    Process,
    Role,
    Slices,
    Timeline,
    is_transfer,
)

__all__ = [
    "QUADRIC",
    "SIMULATED",
    "SIMULATOR",
    "UNFINISHED",
    "ArgBlock",
    "Args",
    "Array",
    "Column",
    "Core",
    "Counters",
    "Facts",
    "Flows",
    "Kind",
    "Lane",
    "NewArgs",
    "Process",
    "Role",
    "Slices",
    "StringPool",
    "Timeline",
    "is_transfer",
]
