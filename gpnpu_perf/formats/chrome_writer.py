"""Writing Chrome's Trace Event JSON."""

import json
from collections.abc import Iterator
from itertools import count

import numpy as np

from gpnpu_perf.formats.arrows import drawable_edges, links_by_place, positions
from gpnpu_perf.formats.loops.chrome_emit import EventEmitter
from gpnpu_perf.timeline import SIMULATOR, UNFINISHED, Array, Lane, Process, Timeline
from gpnpu_perf.timeline.layout import Layout, lay_out_in_ns

_BATCH = 1 << 14


def pieces(timeline: Timeline) -> Iterator[tuple[bytes, float]]:
    """The file, piece by piece, each with the share of the work that is done."""
    slices, counters, origin = timeline.slices, timeline.counters, timeline.origin_ns
    source, sink = drawable_edges(timeline)
    # An arrow binds to the innermost slice at its time, which must be the one meant.
    unfinished = np.flatnonzero(slices.end == UNFINISHED)
    layout = lay_out_in_ns(timeline, np.concatenate([source, sink, unfinished]))
    processes, pids = _processes(timeline)
    tids = _tids(timeline, layout)
    members = {"displayTimeUnit": '"ns"'} | timeline.attributes
    header = "".join(f"{json.dumps(key)}:{text},\n" for key, text in members.items())
    names = ",\n".join(_metadata(timeline, layout, processes, pids, tids))
    yield f'{{{header}"traceEvents":[\n{names}'.encode(), 0

    start = timeline.to_ns(slices.start)
    duration = timeline.ends_in_ns() - start
    duration[unfinished] = -1
    rows = zip(layout.row_lane.tolist(), tids, strict=True)
    emitter = EventEmitter(
        timeline.strings,
        timeline.args.cursor(),
        [b'"pid":%d,"tid":%d' % (pids[lane], tid) for lane, tid in rows],
        start + origin,
        duration,
        layout.row,
        slices.name,
        slices.category,
        *_links(source, sink, layout),
    )
    order = layout.order
    del layout, start
    for at in range(0, len(order), _BATCH):
        yield emitter.slices(order[at : at + _BATCH].data), at / len(order)
    templates = [
        counter_template(lane, pid) for lane, pid in zip(timeline.lanes, pids, strict=True)
    ]
    for at in range(0, len(counters.ns), _BATCH):
        ns, lane, value = (
            c[at : at + _BATCH] for c in (counters.ns, counters.lane, counters.value)
        )
        yield emitter.counters(templates, lane.data, (ns + origin).data, value.data), 1
    yield b"\n]}\n", 1


def _links(source: Array, sink: Array, layout: Layout) -> tuple[Array, Array, Array]:
    """Offsets, flow ids, and the slice each is on. No arrow's end is written before its start."""
    position = positions(layout.order)
    later = np.where(position[sink] < position[source], source, sink)
    offsets, links = links_by_place(source, later, len(position))
    ends_on = np.where(links > 0, source[np.abs(links) - 1], sink[np.abs(links) - 1])
    return offsets, links, ends_on


def _processes(timeline: Timeline) -> tuple[list[Process], list[int]]:
    """The processes, and a pid per lane. A tree of lanes outside any process becomes one."""
    taken = {process.pid for process in timeline.processes}
    free_pids = (pid for pid in count(1) if pid not in taken)
    groups: dict[str, Process] = {}
    pids = []
    for index, lane in enumerate(timeline.lanes):
        if lane.process >= 0:
            pids.append(timeline.processes[lane.process].pid)
            continue
        name = timeline.group_of(index)
        if name not in groups:
            groups[name] = Process(next(free_pids), name or None)
        pids.append(groups[name].pid)
    return [*timeline.processes, *groups.values()] or [Process(1)], pids


def _tids(timeline: Timeline, layout: Layout) -> list[int]:
    """Per row. The format has only threads, so every other row becomes one."""
    taken = {lane.tid for lane in timeline.lanes} | {process.pid for process in timeline.processes}
    free = (tid for tid in count(1000) if tid not in taken)
    own = [lane.tid for lane in timeline.lanes] + [None] * (
        len(layout.row_lane) - len(timeline.lanes)
    )
    return [next(free) if tid is None else tid for tid in own]


def _metadata(
    timeline: Timeline, layout: Layout, processes: list[Process], pids: list[int], tids: list[int]
) -> Iterator[str]:
    def event(kind: str, pid: int, tid: int, **args: object) -> str:
        content = {"ph": "M", "name": kind, "pid": pid, "tid": tid, "args": args}
        return json.dumps(content, separators=(",", ":"))

    for process in processes:
        yield event("process_sort_index", process.pid, process.pid, sort_index=process.order)
        if process.name:
            yield event("process_name", process.pid, process.pid, name=process.name)
        if process.labels:
            yield event("process_labels", process.pid, process.pid, labels=process.labels)
    used = np.bincount(layout.row, minlength=len(tids)) > 0
    for row, index in enumerate(layout.row_lane.tolist()):
        lane = timeline.lanes[index]
        is_own_thread = row == index and lane.tid is not None and timeline.dialect != SIMULATOR
        if used[row] or is_own_thread:
            if lane.name or not is_own_thread:
                yield event("thread_name", pids[index], tids[row], name=lane.label)
            yield event("thread_sort_index", pids[index], tids[row], sort_index=lane.order)


def counter_template(lane: Lane, pid: int) -> bytes:
    if not lane.is_counter:
        return b""
    # Readers name a series by the event's name, a space, and the arg's key.
    name, _, key = lane.label.rpartition(" ") if " " in lane.label else (lane.label, "", "")
    event = f'"ph":"C","pid":{pid},"tid":{pid},"name":{json.dumps(name)}'
    return f',\n{{{event},"args":{{{json.dumps(key)}:'.encode()
