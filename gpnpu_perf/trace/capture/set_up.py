"""Set-up: what a capture holds that a warm program with no profiler would not do."""

import msgspec
import numpy as np

from gpnpu_perf.trace.capture.host import OPS, HostEvents, HostKind, Nesting
from gpnpu_perf.trace.capture.patterns import Regex, load_patterns
from gpnpu_perf.trace.timeline import UNFINISHED, Array, Role
from gpnpu_perf.trace.timeline.grouping import Lookup, meanings_of


class _Calls(msgspec.Struct, forbid_unknown_fields=True):
    begin_capture: Regex
    end_capture: Regex
    device_sync: Regex


class _Patterns(msgspec.Struct, forbid_unknown_fields=True):
    names: dict[str, Regex]
    calls: _Calls


_PATTERNS = load_patterns(__file__, _Patterns)
#: `profiler`, `module_loading`, `autotuning`, `graph_capture` and `compiling`.
KINDS = tuple(_PATTERNS.names)


def set_up_of(events: HostEvents) -> Array:
    """Per slice, its kind of set-up as an index into KINDS, or -1.

    A host's event is set-up by its name, or because it runs inside one that is. An activity is
    set-up if its launch is. A launch that only holds a module's loading is not, nor is its kernel:

        host     [autotune [launch a]]  [launch b [load]]
        device                 [a]                       [b]     set-up: all but b and its launch
    """
    slices, kind = events.slices, np.full(len(events.slices) + 1, -1, np.int8)
    named = meanings_of(events.timeline, slices.name, _kind_named, np.int8)
    np.copyto(kind[:-1], named, where=(slices.role == Role.NONE) & (slices.end != UNFINISHED))
    kind[_recorded_into_graphs(events)] = KINDS.index("graph_capture")
    if (kind >= 0).any():
        nesting = Nesting(slices, kind[:-1] >= 0)
        is_near = slices.start >= slices.start[nesting.rows].min()
        is_near &= slices.end <= slices.end[nesting.rows].max()
        rows = np.flatnonzero(is_near & (kind[:-1] < 0) & (events.kind != HostKind.NONE))
        kind[rows] = kind[nesting.around(rows)]
        kind[events.work] = kind[events.launch[events.work]]
    kind[_closing_syncs(events)] = KINDS.index("profiler")
    return kind[:-1]


def _kind_named(name: str) -> int:
    fitting = (at for at, pattern in enumerate(_PATTERNS.names.values()) if pattern.match(name))
    return next(fitting, -1)


def _recorded_into_graphs(events: HostEvents) -> Array:
    """The events of a thread between the calls that begin and end a stream's capture."""
    slices, is_call = events.slices, events.kind == HostKind.CALL
    begins = np.flatnonzero(events.named(is_call, _PATTERNS.calls.begin_capture.match))
    if not len(begins):
        return begins
    ends = np.flatnonzero(events.named(is_call, _PATTERNS.calls.end_capture.match))
    lane, start = slices.lane, slices.start
    closing = Lookup(lane[ends], start[ends], ends).first(lane[begins], start[begins])
    until = np.append(np.where(closing >= 0, slices.end[closing], -1), -1)
    rows = np.flatnonzero(events.kind != HostKind.NONE)
    opened = Lookup(lane[begins], start[begins]).last(lane[rows], start[rows])
    return np.asarray(rows[slices.end[rows] <= until[opened]])


def _closing_syncs(events: HostEvents) -> Array:
    """PyTorch's profiler waits for the device as it stops: the last call, outside any op."""
    if not (events.kind == HostKind.OP).any():
        return np.empty(0, np.int64)
    slices, is_call = events.slices, events.kind == HostKind.CALL
    syncs = np.flatnonzero(events.named(is_call, _PATTERNS.calls.device_sync.match))
    if not len(syncs):
        return syncs
    last_call = np.zeros(len(events.timeline.processes) + 1, np.int64)
    np.maximum.at(last_call, events.process[is_call], slices.start[is_call])
    syncs = syncs[slices.start[syncs] == last_call[events.process[syncs]]]
    return np.asarray(syncs[events.nesting(*OPS).around(syncs) < 0])
