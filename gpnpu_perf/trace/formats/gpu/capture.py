"""Columns of records from a GPU profiler, assembled into a timeline laid out as Kineto's is.

A GPU is a process with a lane per stream, and a host process has a lane per thread. An arrow joins
each API call to the device records that have its process and its correlation id.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.trace.formats.gpu import (
    DRIVER,
    KERNEL,
    MEMCPY,
    MEMSET,
    PROFILER,
    RUNTIME,
    STREAM_KIND,
    SYNC,
)
from gpnpu_perf.trace.formats.lane_tree import LaneTree
from gpnpu_perf.trace.formats.source import Source
from gpnpu_perf.trace.timeline import (
    UNFINISHED,
    ArgBlock,
    Args,
    Array,
    Column,
    Flows,
    Kind,
    Slices,
    StringPool,
    Timeline,
)
from gpnpu_perf.trace.timeline.grouping import distinct_rows, look_up

NO_STREAM = -1  # the lane of records that concern a whole device
HOST = -1  # in place of a device
_MAX_NS = 1 << 61


@dataclass(frozen=True)
class Records:
    """Records of one category. A single value in place of a column holds for all."""

    category: str
    start: Array
    end: Array
    name: ArrayLike  # string ids
    pid: ArrayLike  # of the host process that ran or launched them
    track: ArrayLike  # the thread, or on a device the stream
    device: ArrayLike = HOST
    correlation: ArrayLike = 0  # 0 or less for none
    #: Further args, with a value per record, or per entry that `arg_sets` picks.
    args: Mapping[str, Column] = field(default_factory=dict)
    arg_sets: Array | None = None
    may_be_unfinished: bool = False  # an end of -1 is then no damage

    def column(self, name: str) -> Array:
        return np.broadcast_to(np.asarray(getattr(self, name), np.int64), self.start.shape)


class Capture:
    def __init__(self, source: Source, profiler: str) -> None:
        self.source, self.strings = source, StringPool()
        self.attributes: dict[str, Any] = {PROFILER: profiler}
        self.notes: list[str] = []
        self.process_names: dict[int, str] = {}
        self.thread_names: dict[tuple[int, int], str] = {}
        #: By device number, Kineto's `deviceProperties`, such as `name` and `totalGlobalMem`.
        self.devices: dict[int, dict[str, Any]] = {}
        self.stream_kinds: dict[tuple[int, int], str] = {}  # by process and stream
        self._parts: list[Records] = []

    def add(self, records: Records) -> None:
        if len(records.start):
            self._parts.append(records)

    def dimensions(self, sizes: Sequence[Sequence[int]]) -> Column:
        """An arg such as a kernel's grid, `[x, y, z]`. It is absent where a size is unknown."""
        texts = [str(list(size)) if min(size) > 0 else None for size in sizes]
        ids = self.strings.intern_all(texts).astype(np.int64)
        return Column((ids >= 0) * np.int8(Kind.JSON), ids)

    def timeline(self, remedy_if_empty: str) -> Timeline:
        parts = self._parts
        if not parts:
            raise GpnpuError(f"no kernel, copy, API call or range is in it. {remedy_if_empty}")
        if not any(part.category in (KERNEL, MEMCPY, MEMSET) for part in parts):
            self.notes.append(f"no GPU kernel or copy is in it. {remedy_if_empty.rstrip('.')}")
        tree, lane, lane_args = self._lanes()
        start, end, name, correlation = map(self._joined, ("start", "end", "name", "correlation"))
        counts = [len(part.start) for part in parts]
        category = np.repeat(self.strings.intern_all(part.category for part in parts), counts)
        unfinished = np.repeat([part.may_be_unfinished for part in parts], counts) & (end == -1)
        # A profiler that could not time a record leaves its times 0.
        sound = (start > -_MAX_NS) & (start < _MAX_NS) & (end < _MAX_NS)
        sound &= unfinished | ((end >= start) & ((start != 0) | (end != 0)))
        origin = int(start.min(where=sound, initial=_MAX_NS))
        args = Args(self.strings, len(start)).with_dicts(lane_args, lane)
        args = args.with_block(self._correlations(correlation)).with_block(self._further_args())
        if self.devices:
            listed = [{"id": number, **facts} for number, facts in sorted(self.devices.items())]
            self.attributes["deviceProperties"] = listed
        timeline = Timeline(
            self.strings,
            tuple(tree.lanes),
            Slices.of(
                lane, start - origin, np.where(unfinished, UNFINISHED, end - origin), name, category
            ),
            args,
            tuple(tree.processes),
            self._launch_arrows(),
            origin_ns=origin,
            notes=tuple(self.notes),
            attributes={k: msgspec.json.encode(v).decode() for k, v in self.attributes.items()},
        )
        if sound.all():
            return timeline
        self.source.counts["records with invalid times skipped"] += int((~sound).sum())
        return replace(timeline.take(np.flatnonzero(sound)), origin_ns=origin * bool(sound.any()))

    def _joined(self, name: str) -> Array:
        return np.concatenate([part.column(name) for part in self._parts])

    def _lanes(self) -> tuple[LaneTree, Array, list[dict[str, int | str]]]:
        """The tree, each record's lane, and the args that all records of a lane have."""
        kinds = [distinct_rows(*map(p.column, ("device", "pid", "track"))) for p in self._parts]
        places = sorted({place for _, found in kinds for place in found})
        users: dict[int, set[int]] = {}
        for device, pid, _ in places:
            users.setdefault(device, set()).add(pid)
        tree = LaneTree()
        lane_at: dict[tuple[int, ...], int] = {}
        for device, pid, track in places:
            if device < 0:
                tree.process(pid, name=self.process_names.get(pid), labels="CPU")
                name = self.thread_names.get((pid, track))
                name = f"thread {track}" + (f" ({name})" if name else "")
                lane_at[device, pid, track] = tree.thread(pid, track, name=name)
                continue
            gpu = f"GPU {device}"
            tree.process(gpu, labels=gpu, order=1 + min(device, 1 << 20))
            name = "device" if track == NO_STREAM else f"stream {track}"
            # Each process numbers its own streams.
            tid = f"{name} (pid {pid})" if len(users[device]) > 1 else track
            lane = tree.thread(gpu, tid, name=tid if isinstance(tid, str) else name)
            lane_at[device, pid, track] = lane
        lane_args: list[dict[str, int | str]] = [{} for _ in tree.lanes]
        for (device, pid, track), lane in lane_at.items():
            if device >= 0:
                lane_args[lane] = {"device": device, **({"stream": track} if track >= 0 else {})}
                if stream_kind := self.stream_kinds.get((pid, track)):
                    lane_args[lane][STREAM_KIND] = stream_kind
        lanes = [np.array([lane_at[p] for p in found], np.int32)[kind] for kind, found in kinds]
        return tree, np.concatenate(lanes), lane_args

    def _correlations(self, correlation: Array) -> ArgBlock:
        count, tag = len(correlation), self.strings.intern("correlation") << 3 | Kind.INT
        sets = np.where(correlation > 0, np.arange(count, dtype=np.int32), np.int32(-1))
        return ArgBlock(sets, np.arange(count + 1), np.full(count, tag, np.int32), correlation)

    def _further_args(self) -> ArgBlock:
        """All parts' args in one block, since every block costs an entry for every slice."""
        blocks = []
        for part in self._parts:
            none = Args(self.strings, len(part.start))
            made = none.with_columns(part.args, part.arg_sets).blocks if part.args else ()
            blocks.append(made[0] if made else ArgBlock.empty(none.count))
        return ArgBlock.joined(blocks)

    def _launch_arrows(self) -> Flows:
        """Where a runtime call and the driver call inside it share an id, the runtime call wins."""
        calls = self._with_correlation(RUNTIME, DRIVER)
        launched = self._with_correlation(KERNEL, MEMCPY, MEMSET, SYNC)
        if not len(calls[0]):
            return Flows()
        found = look_up(launched[1], calls[1])
        return Flows(calls[0][found[found >= 0]], launched[0][found >= 0])

    def _with_correlation(self, *categories: str) -> tuple[Array, Array]:
        """The records that have an id, and a key of each one's process and id."""
        rows, keys = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        firsts = np.cumsum([0, *(len(part.start) for part in self._parts)])
        for category in categories:
            for first, part in zip(firsts, self._parts, strict=False):
                if part.category == category:
                    correlation = part.column("correlation")
                    known = np.flatnonzero(correlation > 0)
                    rows.append(first + known)
                    keys.append((part.column("pid") << 39 ^ correlation)[known])  # pids: 24 bits
        return np.concatenate(rows), np.concatenate(keys)


# Allocations and frees of device memory, as the `[memory]` events that Kineto records.


_GPU = 1  # PyTorch's number for this type of device


def add_allocations(
    capture: Capture, *, time: Array, pid: Array, device: Array, address: Array, size: Array
) -> None:
    """A `size` of 0 or less is a free. It takes its device and size from the allocation.

    A free of memory that was allocated before the capture began is left out, so the totals count
    what the capture saw allocated.
    """
    live: dict[tuple[int, int], tuple[int, int]] = {}
    totals: dict[int, int] = {}
    events = []
    order = np.argsort(time, kind="stable")
    columns = (column[order].tolist() for column in (time, pid, device, address, size))
    for moment, process, gpu, at, nbytes in zip(*columns, strict=True):
        if nbytes > 0:
            owner, change = live[process, at] = gpu, min(nbytes, 1 << 50)
        else:
            owner, change = live.pop((process, at), (-1, 0))
            change = -change
        if owner >= 0:
            totals[owner] = min(totals.get(owner, 0) + change, 1 << 62)
            events.append((moment, process, owner, at, change, totals[owner], _GPU))
    if not events:
        return
    moments, processes, *values = np.array(events, np.int64).T
    keys = ("Device Id", "Addr", "Bytes", "Total Allocated", "Device Type")
    args = {key: Column.of_integers(column) for key, column in zip(keys, values, strict=True)}
    name = capture.strings.intern("[memory]")
    capture.add(
        Records("cpu_instant_event", moments, moments, name, processes, processes, args=args)
    )
