"""A capture's allocations and frees, as args that are the same for every profiler."""

from collections.abc import Callable
from dataclasses import dataclass

import msgspec
import numpy as np

from gpnpu_perf.trace.capture.devices import is_one_of
from gpnpu_perf.trace.capture.hardware import device_numbers
from gpnpu_perf.trace.capture.host import OPS, HostEvents, HostKind
from gpnpu_perf.trace.capture.patterns import Regex, load_patterns
from gpnpu_perf.trace.timeline import Array, NewArgs, Timeline
from gpnpu_perf.trace.timeline.grouping import distinct_rows, integers_at, texts_at, texts_that

#: The index of the core whose memory it is. The other args count only where this one is present.
CORE = "gpnpu_memory_core"
#: The view's columns, and the arg of each.
NUMBERS = {
    column: f"gpnpu_memory_{column}"
    for column in ("position", "bytes", "in_use", "reserved", "capacity", "freed_at")
}
PURPOSE = "gpnpu_memory_purpose"


class _Patterns(msgspec.Struct, forbid_unknown_fields=True):
    kineto_event: str
    allocating_op: Regex


_PATTERNS = load_patterns(__file__, _Patterns)
_CPU = 0  # PyTorch's number for this type of device
_DEEPEST_ALLOCATING_OPS = 3  # as in zeros_like, empty_like, empty_strided


@dataclass(frozen=True)
class Events:
    """Columns for some slices. -1 is unknown."""

    rows: Array
    core: Array
    address: Array
    size: Array  # of an allocation; 0 for a free
    in_use: Array
    reserved: Array
    capacity: Array
    purpose: Array  # string ids


def with_allocations(timeline: Timeline, read: Callable[[Timeline], Events | None]) -> Timeline:
    """The timeline with the deferred args of the memory events that `read` finds in it."""
    keys = (CORE, *NUMBERS.values(), PURPOSE)
    return timeline.with_deferred_args(keys, lambda: _columns(timeline, read(timeline)))


def events_named(timeline: Timeline, *names: str) -> Array:
    """In order of time."""
    rows = np.flatnonzero(is_one_of(timeline, timeline.slices.name, names))
    return np.asarray(rows[np.argsort(timeline.slices.start[rows], kind="stable")])


def _columns(timeline: Timeline, events: Events | None) -> NewArgs:
    if events is None:
        return {}
    rows = events.rows
    known = (events.core >= 0) & (events.in_use >= 0)
    # Sorted by core and address and then by time, an allocation is followed by its free.
    order = np.lexsort((events.address, events.core))
    same = (np.diff(events.address[order]) == 0) & (np.diff(events.core[order]) == 0)
    freed_at = np.full(len(rows), -1)
    freed_at[order[:-1][same]] = order[1:][same]
    numbers = {
        "position": np.arange(len(rows)),
        "bytes": np.where(events.size > 0, events.size, -1),
        "in_use": events.in_use,
        "reserved": events.reserved,
        "capacity": events.capacity,
        "freed_at": np.where(events.size > 0, freed_at, -1),
    }

    rows, purpose = rows[known], np.where(events.size > 0, events.purpose, -1)
    integers = {CORE: events.core} | {NUMBERS[name]: values for name, values in numbers.items()}
    columns = {key: integers_at(rows, values[known]) for key, values in integers.items()}
    return columns | {PURPOSE: texts_at(rows, purpose[known])}


def numbers_of(timeline: Timeline, rows: Array, *keys: str) -> list[Array]:
    numbers = (
        column.numbers(timeline.strings) for column in timeline.args.columns(*keys, rows=rows)
    )
    return [np.where(known, number, -1) for number, known in numbers]


def pytorch_events(host: HostEvents) -> Events | None:
    """The readers of Nsight and rocprofv3 write this form too."""
    timeline = host.timeline
    if not len(rows := events_named(timeline, _PATTERNS.kineto_event)):
        return None
    keys = ("Device Type", "Device Id", "Addr", "Bytes", "Total Allocated", "Total Reserved")
    kind, device, address, size, in_use, reserved = numbers_of(timeline, rows, *keys)
    if (host.kind[host.work] == HostKind.OP).any():  # with no device, each process is a core
        core_of = np.full(host.process.max() + 2, -1)  # the last is for lanes with no process
        core_of[host.process[host.work]] = timeline.slices.core[host.work]
        core = np.where(kind == _CPU, core_of[host.process[rows]], -1)
    else:
        core = _cores_of(host, rows, np.where(kind == _CPU, -1, device))
    nesting = host.nesting(*OPS)
    op, name = nesting.around(rows), timeline.slices.name
    parent = np.full(len(name) + 1, -1)
    parent[nesting.rows] = nesting.parent
    for _ in range(_DEEPEST_ALLOCATING_OPS):
        only_allocates = texts_that(timeline, name[op], _PATTERNS.allocating_op.match)
        op = np.where(only_allocates & ((outer := parent[op]) >= 0), outer, op)
    unknown = np.full(len(rows), -1)
    purpose = np.where(op >= 0, name[op], -1)
    return Events(rows, core, address, np.maximum(size, 0), in_use, reserved, unknown, purpose)


def _cores_of(host: HostEvents, rows: Array, device: Array) -> Array:
    """The core that each event's process drives, and that has its device's number.

    On ROCm the two numbers can differ, so a process's only device is its only core.
    """
    timeline, launched = host.timeline, np.flatnonzero(host.launch >= 0)
    numbers = device_numbers(timeline)
    drives = distinct_rows(host.process[host.launch[launched]], timeline.slices.core[launched])[1]
    kind, pairs = distinct_rows(host.process[rows], device)

    def core_of(process: int, number: int) -> int:
        driven = [core for by, core in drives if by == process] or list(range(len(numbers)))
        is_only = len(driven) == 1 == sum(by == process and n >= 0 for by, n in pairs)
        fitting = [core for core in driven if numbers[core] == number or is_only]
        return fitting[0] if fitting and number >= 0 else -1

    return np.array([core_of(*pair) for pair in pairs], np.int64)[kind]
