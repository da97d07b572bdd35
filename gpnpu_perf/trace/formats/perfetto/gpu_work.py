"""GPU work in a Perfetto trace, laid out as Kineto's is, so that the GPU dialects give it roles.

PyTorch writes the work as render stages, and rocprofv3 as track events. Either way, each GPU
becomes a process with a lane per stream, and the slices get Kineto's categories and args.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from gpnpu_perf.protos.perfetto_fields import COMPUTE, GRAPHICS
from gpnpu_perf.trace.formats.gpu import (
    DRIVER,
    KERNEL,
    MEMCPY,
    MEMSET,
    PROFILER,
    RANGE,
    RUNTIME,
    SYNC,
)
from gpnpu_perf.trace.formats.lane_tree import Id, LaneTree
from gpnpu_perf.trace.formats.loops.events import CODES, EventTable
from gpnpu_perf.trace.formats.perfetto.loops.stages import STAGE, STAGE_CATEGORY
from gpnpu_perf.trace.timeline import Array, Column, Flows, Timeline
from gpnpu_perf.trace.timeline.grouping import Lookup, distinct_rows, look_up

_HOST_RANGE, _DEVICE_RANGE, _EXTERNAL_ID = "user_annotation", "gpu_user_annotation", "External id"
_OF_STAGE = {"Kernel": KERNEL, "Memcpy": MEMCPY, "Memset": MEMSET, "Annotation": _DEVICE_RANGE}
_OF_PYTORCH = ("cpu_op", RUNTIME, _HOST_RANGE)  # categories
_NUMBERED_QUEUE = re.compile(r"\[(\d{1,9})\] (.*)")  # PyTorch's, such as "[07] stream 7"
_ROUNDING_NS = 2  # PyTorch passes a range's times through microseconds in a double
# RCCL's calls count as ranges, as in rocprofv3's other formats.
_OF_ROCPROF = {
    "kernel_dispatch": KERNEL,
    "memory_copy": MEMCPY,
    "hip_api": RUNTIME,
    "hsa_api": DRIVER,
    "marker_api": RANGE,
    "rccl_api": RANGE,
}
_AGENT = re.compile(r"(Agent|GPU|CPU)\W(\d{1,9})")


def queue_lane(tree: LaneTree, gpu: int, name: str, number: int) -> int:
    """The lane of a trace's `number`th queue of render stages."""
    if found := _NUMBERED_QUEUE.fullmatch(name):
        return _gpu_lane(tree, gpu, int(found[1]), found[2])
    return _gpu_lane(tree, gpu, f"queue {number}", name)


def pair_in_batches(events: EventTable) -> bool:
    """If PyTorch wrote these events, make each begin a whole slice, in place, and return True.

    It writes a batch of begins, and then their ends in the same order. Pairing them by time, as
    the format asks, goes wrong wherever two slices touch or partly overlap:

        in the file   B step 0, B python 3, B op 5, E 9, E 12, E 6      step is 0 to 9
        by time       the end at 9 goes to python, and step runs to 12
    """
    if max(map(events.strings.find, _OF_PYTORCH)) < 0:
        return False
    phase, time, track = events.phase.array(), events.time.array(), events.track.array()
    is_edge = phase <= CODES.end
    until_last = time[: len(time) - np.argmax(is_edge[::-1])] if is_edge.any() else time[:0]
    if (until_last[:-1] <= until_last[1:]).all():  # as in our own files, which need no more passes
        return False
    edges = np.flatnonzero(is_edge)
    is_end = phase[edges] == CODES.end
    begins, ends = edges[~is_end], edges[is_end]
    runs = np.diff(np.flatnonzero(np.diff(is_end, prepend=True, append=False)))
    if is_end[0] or not is_end[-1] or (runs[::2] != runs[1::2]).any():
        return False
    # A writer that nests its events never ends a slice before one that it has already begun.
    firsts = np.cumsum(runs[::2]) - runs[::2]
    is_batched = np.minimum.reduceat(time[ends], firsts) < np.maximum.reduceat(time[begins], firsts)
    fits = (track[begins] == track[ends]) & (time[begins] <= time[ends])
    if not (is_batched.any() and fits.all()) or events.detail.array()[edges].any():
        return False
    events.detail.array()[begins] = time[ends] - time[begins]
    phase[begins], phase[ends] = CODES.complete, CODES.metadata  # which pairing passes over
    return True


def with_render_stages(timeline: Timeline, tree: LaneTree, gpu_of: Mapping[int, int]) -> Timeline:
    """`gpu_of` has the GPU of each queue's lane."""
    slices, strings = timeline.slices, timeline.strings
    gpu = np.array([gpu_of.get(lane, -1) for lane in range(len(tree.lanes))])[slices.lane]
    stage, kind, sync = timeline.args.columns(STAGE, STAGE_CATEGORY, "cuda_sync_kind")
    # Graphics stages nest, and their drivers name them freely, so such a GPU's work is unknown.
    is_read = (gpu >= 0) & ~np.isin(gpu, gpu[kind.values == GRAPHICS])
    category = np.where(is_read & (kind.values == COMPUTE), strings.intern(KERNEL), slices.category)
    category = _recategorised(timeline, np.where(is_read, stage.texts(), -1), _OF_STAGE, category)
    if (category == slices.category).all():
        return timeline

    # PyTorch writes its records of syncs as track events, in another process than the GPU's.
    device, stream, stream_id = (_numbers(timeline, k) for k in ("device", "stream", "stream id"))
    syncs, lane = np.flatnonzero(sync.present & (device >= 0)), slices.lane.copy()
    category[syncs] = strings.intern(SYNC)
    place, places = distinct_rows(device[syncs], stream[syncs])
    lanes = [_gpu_lane(tree, d, n, f"stream {n}") for d, n in places]
    lane[syncs] = np.array(lanes, np.int32)[place]

    in_name = np.array([_stream_in_name(track.name) for track in tree.lanes])[lane]
    stream = np.where(stream_id >= 0, stream_id, in_name)
    timeline = _moved(timeline, tree, lane, category).with_args(
        {
            "device": Column.of_integers(gpu, is_read),
            "stream": Column.of_integers(stream, is_read & (stream >= 0)),
        }
    )
    return _with_ids_of_ranges(timeline)


def _with_ids_of_ranges(timeline: Timeline) -> Timeline:
    """Join each range on a GPU to the host's range that it copies, as Kineto's external id does.

    That is the innermost one of its name around the launch of its first work:

        host    [forward    launch ]   [forward    launch ]
        GPU                                 [forward: gemm]     gemm has the first launch's id
    """
    slices = timeline.slices
    copies, ranges = _of(timeline, _DEVICE_RANGE), _of(timeline, _HOST_RANGE)
    work, calls = _of(timeline, KERNEL, MEMCPY, MEMSET), _of(timeline, RUNTIME, DRIVER)
    if not all(map(len, (copies, ranges, work, calls))):
        return timeline
    lane, start, correlation = slices.lane, slices.start, _numbers(timeline, "correlation")
    first = Lookup(lane[work], -start[work], work).last(lane[copies], _ROUNDING_NS - start[copies])
    launch = calls[look_up(correlation[first], correlation[calls])]
    host = Lookup(slices.name[ranges], start[ranges], ranges).last(
        slices.name[copies], start[launch]
    )
    found = (first >= 0) & (correlation[launch] == correlation[first]) & (correlation[launch] > 0)
    found &= (host >= 0) & (start[launch] < slices.end[host])
    ids = np.full(len(slices), -1)
    ids[copies[found]] = _numbers(timeline, _EXTERNAL_ID)[host[found]]
    return timeline.with_args({_EXTERNAL_ID: Column.of_integers(ids, ids > 0)})


def is_rocprof(timeline: Timeline) -> bool:
    is_named = max(map(timeline.strings.find, ("kernel_dispatch", "memory_copy"))) >= 0
    has_work = is_named and len(_of(timeline, "kernel_dispatch", "memory_copy")) > 0
    return has_work and timeline.args.has("corr_id") and timeline.args.has("delta_ns")


def with_rocprof_layout(timeline: Timeline, tree: LaneTree) -> Timeline:
    """Its tracks mix GPUs, and slices that overlap on one get each other's ends. Args have both."""
    slices, strings = timeline.slices, timeline.strings
    category = _recategorised(timeline, slices.category, _OF_ROCPROF, slices.category)
    is_kernel, is_copy = category == strings.find(KERNEL), category == strings.find(MEMCPY)
    gpu, to_peer = _gpus_of_agents(timeline, is_kernel, is_copy)
    category = np.where(is_copy & (gpu < 0), slices.category, category)  # from host to host

    stream = np.maximum(_numbers(timeline, "stream_ID"), _numbers(timeline, "stream_id"))
    queue = _numbers(timeline, "queue")
    if (stream[is_kernel] <= 0).all() and len(np.unique(queue[is_kernel])) > 1:
        stream = np.where(is_kernel, queue, -1)  # no stream was recorded, or 0 for all
    stream = np.where(is_kernel & (stream < 0), queue, stream)
    process = np.array([lane.process for lane in timeline.lanes], np.int64)[slices.lane]
    work, lane = np.flatnonzero(gpu >= 0), slices.lane.copy()
    place, places = distinct_rows(gpu[work], process[work], stream[work])
    is_shared = len({at[:2] for at in places}) > len({at[0] for at in places})

    def lane_at(device: int, host: int, number: int) -> int:
        name = f"stream {number}" if number >= 0 else "device"
        if is_shared and host >= 0:  # each process numbers its own streams
            name += f" (pid {timeline.processes[host].pid})"
        return _gpu_lane(tree, device, name if is_shared else number, name)

    lane[work] = np.array([lane_at(*at) for at in places], np.int32)[place]

    # The file chains all slices of one id, so a graph's kernels would seem to launch each other.
    correlation, length = _numbers(timeline, "corr_id"), _numbers(timeline, "delta_ns")
    calls = np.concatenate([np.flatnonzero(category == strings.find(c)) for c in (RUNTIME, DRIVER)])
    calls = calls[(correlation[calls] > 0) & (category[calls] >= 0)]
    key = process << 39 ^ correlation
    launch = look_up(key[work], key[calls])
    end = np.where((length >= 0) & (length < 1 << 61), slices.start + length, slices.end)
    facts = {
        "correlation": Column.of_integers(correlation, correlation > 0),
        "device": Column.of_integers(gpu, gpu >= 0),
        "stream": Column.of_integers(stream, (gpu >= 0) & (stream >= 0)),
        "bytes": timeline.args.column("copy_bytes"),
        "direction": Column.of_texts(np.where(to_peer, strings.intern("PtoP"), -1)),
    }
    return replace(
        _moved(replace(timeline, slices=replace(slices, end=end)), tree, lane, category),
        args=timeline.args.with_columns(facts),
        flows=Flows(calls[launch[launch >= 0]], work[launch >= 0]),
        attributes={**timeline.attributes, PROFILER: json.dumps("rocprofv3")},
    )


def _gpus_of_agents(timeline: Timeline, is_kernel: Array, is_copy: Array) -> tuple[Array, Array]:
    """Per slice, the GPU that runs it or -1, and whether it is a copy to another GPU.

    `Agent-4`, or in older releases `4`, counts CPUs too, so the GPUs that are seen are numbered
    among themselves. `GPU-2` is that GPU.
    """
    strings, (names, texts) = timeline.strings, distinct_rows(timeline.slices.name * is_copy)
    ends = [strings.get(text).upper().partition("_TO_") for (text,) in texts]
    from_gpu = is_copy & np.array(["DEVICE" in end[0] for end in ends])[names]
    to_gpu = is_copy & np.array(["DEVICE" in end[2] for end in ends])[names]
    agents, are_nodes = np.full((3, len(names)), -1), True
    columns = timeline.args.columns("agent", "src_agent", "dst_agent")
    for agent, column, on_gpu in zip(agents, columns, (is_kernel, from_gpu, to_gpu), strict=True):
        kind, texts = distinct_rows(column.texts())
        found = [_AGENT.fullmatch(strings.get(text)) for (text,) in texts]
        are_nodes &= all(match[1] == "Agent" for match in found if match)
        number = np.array([int(match[2]) if match else 0 for match in found])[kind]
        agent[on_gpu] = np.where(column.is_integer, column.values % 2**31, number)[on_gpu]
    if are_nodes:
        agents[agents >= 0] = np.unique(agents[agents >= 0], return_inverse=True)[1]
    runner, source, target = agents
    gpu = np.select([is_kernel, from_gpu], [runner, source], target)
    return gpu, from_gpu & to_gpu & (source != target)


def _gpu_lane(tree: LaneTree, gpu: int, tid: Id, name: str) -> int:
    process = f"GPU {gpu}"
    tree.process(process, labels=process, order=1 + min(gpu, 1 << 20))
    return tree.thread(process, tid, name=name)


def _moved(timeline: Timeline, tree: LaneTree, lane: Array, category: Array) -> Timeline:
    """With other lanes, the file's nesting no longer holds."""
    slices = replace(timeline.slices, lane=lane, category=category.astype(np.int32))
    lanes = (*timeline.lanes, *tree.lanes[len(timeline.lanes) :])
    processes = tuple(tree.processes)
    return replace(timeline, slices=slices, lanes=lanes, processes=processes, parents=None)


def _recategorised(
    timeline: Timeline, texts: Array, category_of: Mapping[str, str], otherwise: Array
) -> Array:
    place = look_up(texts, timeline.strings.intern_all(category_of))
    return np.where(place >= 0, timeline.strings.intern_all(category_of.values())[place], otherwise)


def _of(timeline: Timeline, *categories: str) -> Array:
    ids = timeline.strings.intern_all(categories)
    return np.flatnonzero(np.isin(timeline.slices.category, ids))


def _numbers(timeline: Timeline, key: str) -> Array:
    """-1 where a slice has none."""
    values, known = timeline.args.column(key).integers()
    return np.where(known, values, -1)


def _stream_in_name(name: str | None) -> int:
    found = re.fullmatch(r"stream (\d{1,9})", name or "")
    return int(found[1]) if found else -1
