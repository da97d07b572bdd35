"""Several timelines as one, with a process for each rank."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gpnpu_perf.trace.capture import memory
from gpnpu_perf.trace.timeline import (
    ArgBlock,
    Args,
    Array,
    Core,
    Counters,
    Flows,
    Kind,
    Lane,
    Process,
    Slices,
    StringPool,
    Timeline,
)
from gpnpu_perf.trace.timeline.args import DeferredBlock

_HOST_ORDER = 1 << 20  # a rank's streams are drawn above its threads


class _Origin(NamedTuple):
    """What the args of one timeline need to find their place in the merged one."""

    slice_count: int
    strings: StringPool
    text_ids: Array  # for each of its texts, the id in the merged pool
    first_core: int


def merged(timelines: Sequence[Timeline]) -> Timeline:
    """The timelines must share their unit and their origin, and every core must have its rank."""
    strings = StringPool()
    texts = [_interned(timeline.strings, strings) for timeline in timelines]
    processes: dict[str, int] = {}
    lanes: list[Lane] = []
    cores: list[Core] = []
    slices, flows, counters, first = [], [], [], 0
    for timeline, text in zip(timelines, texts, strict=True):
        part, arrows = timeline.slices, timeline.flows
        core = np.where(part.core >= 0, part.core + len(cores), -1)
        lane, name, category = part.lane + len(lanes), text[part.name], text[part.category]
        slices.append(Slices.of(lane, part.start, part.end, name, category, part.role, core))
        flows.append((np.where(arrows.source >= 0, arrows.source + first, -1), arrows.sink + first))
        samples = timeline.counters
        counters.append((samples.lane + np.int32(len(lanes)), samples.ns, samples.value))
        renamed = _named_by_rank(timeline.cores)
        lanes += _in_rank_processes(timeline, renamed, processes, len(lanes))
        cores += renamed
        first += len(part)
    return replace(
        timelines[0],
        strings=strings,
        lanes=tuple(lanes),
        slices=Slices.concatenate(slices),
        args=Args(strings, first, _merged_args(timelines, texts, strings)),
        processes=tuple(Process(at + 1, name, at + 1) for name, at in processes.items()),
        flows=Flows(*map(np.concatenate, zip(*flows, strict=True))),
        counters=Counters(*map(np.concatenate, zip(*counters, strict=True))),
        cores=tuple(cores),
        incomplete=any(timeline.incomplete for timeline in timelines),
        loadable_file=None,
        sub_ns=None,
        parents=None,
    )


def _interned(pool: StringPool, shared: StringPool) -> Array:
    """Each text's id in `shared`. The last entry is for -1, which stands for no text."""
    return np.array([*(shared.intern(pool.get(at)) for at in range(len(pool))), -1], np.int32)


def _named_by_rank(cores: Sequence[Core]) -> list[Core]:
    ranks = [core.rank for core in cores]
    names = [f"rank {core.rank}" + f" {core.name}" * (ranks.count(core.rank) > 1) for core in cores]
    return [replace(core, name=name, group=name) for core, name in zip(cores, names, strict=True)]


def _in_rank_processes(
    timeline: Timeline, cores: Sequence[Core], processes: dict[str, int], first_lane: int
) -> list[Lane]:
    """A core's lanes go to its process. The host's go there too, unless ranks share that host."""
    slices, lanes = timeline.slices, timeline.lanes
    core_of_lane = np.full(len(lanes), -1)
    core_of_lane[slices.lane[slices.core >= 0]] = slices.core[slices.core >= 0]
    by_group = {core.group: at for at, core in enumerate(timeline.cores) if core.group}
    by_process = {lanes[at].process: core for at, core in enumerate(core_of_lane) if core >= 0}
    by_process.pop(-1, None)
    ranks = sorted({core.rank or 0 for core in cores})
    host = f"host of ranks {ranks[0]} to {ranks[-1]}" if len(ranks) > 1 else ""
    host = host or (cores[0].name if cores else timeline.name)
    for name in (*(core.name for core in cores), host):
        processes.setdefault(name, len(processes))
    taken: defaultdict[int, set[int | None]] = defaultdict(set)
    moved = []
    for at, lane in enumerate(lanes):
        core = core_of_lane[at]
        core = (
            by_process.get(lane.process, by_group.get(timeline.group_of(at), -1))
            if core < 0
            else core
        )
        process = processes[cores[core].name if core >= 0 else host]
        # A stream and a thread may have had one number in their two processes.
        tid = lane.tid
        while tid is not None and tid in taken[process]:
            tid = (tid + 1_000_003) % 2**31
        taken[process].add(tid)
        order = lane.order % _HOST_ORDER + _HOST_ORDER * int(core < 0)
        parent = lane.parent + first_lane if lane.parent >= 0 else -1
        moved.append(replace(lane, process=process, parent=parent, tid=tid, order=order))
    return moved


def _merged_args(
    timelines: Sequence[Timeline], texts: Sequence[Array], strings: StringPool
) -> tuple[ArgBlock | DeferredBlock, ...]:
    """Block n of every timeline becomes one block, since a block has an entry for every slice."""
    first_cores = np.cumsum([0, *(len(timeline.cores) for timeline in timelines)]).tolist()
    origins = [
        _Origin(len(timeline.slices), timeline.strings, text, first_core)
        for timeline, text, first_core in zip(timelines, texts, first_cores, strict=False)
    ]
    blocks: list[ArgBlock | DeferredBlock] = []
    for at in range(max(len(timeline.args.parts) for timeline in timelines)):
        parts = [t.args.parts[at] if at < len(t.args.parts) else None for t in timelines]
        join = partial(_joined, parts, origins, strings)
        if any(isinstance(part, ArgBlock) for part in parts):
            blocks.append(join())
        else:
            keys = {key for part in parts if isinstance(part, DeferredBlock) for key in part.keys}
            blocks.append(DeferredBlock(sorted(keys), join))
    return tuple(blocks)


def _joined(
    parts: Iterable[ArgBlock | DeferredBlock | None],
    origins: Sequence[_Origin],
    strings: StringPool,
) -> ArgBlock:
    def moved(part: ArgBlock | DeferredBlock | None, origin: _Origin) -> ArgBlock:
        count, pool, known, first_core = origin
        if part is None:
            return ArgBlock.empty(count)
        block = part.block if isinstance(part, DeferredBlock) else part
        # Working out a deferred block may have added texts to its pool.
        text = known if len(known) > len(pool) else _interned(pool, strings)
        kind, value = block.tags & 7, block.values.copy()
        is_text = (kind == Kind.TEXT) | (kind == Kind.JSON)
        value[is_text] = text[value[is_text]]
        value[block.tags >> 3 == pool.find(memory.CORE)] += first_core
        return replace(block, tags=text[block.tags >> 3] << 3 | kind, values=value)

    return ArgBlock.joined(moved(*pair) for pair in zip(parts, origins, strict=True))
