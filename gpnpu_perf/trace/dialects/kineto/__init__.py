"""Kineto, PyTorch's profiler, on CUDA, ROCm, Intel XPU and MTIA."""

from collections import Counter
from dataclasses import replace

import numpy as np

from gpnpu_perf.trace.capture import gpu, hardware, lost_work
from gpnpu_perf.trace.capture.devices import (
    core_of_slices,
    distinct_names,
    in_categories,
    process_of_slices,
    with_role,
)
from gpnpu_perf.trace.capture.host import PATTERNS as HOST
from gpnpu_perf.trace.capture.launches import (
    CORRELATION,
    correlation_ids,
    drawn_launches,
    launches_of,
    with_same_id,
    without_arrows_into,
)
from gpnpu_perf.trace.dialects.kineto import activities
from gpnpu_perf.trace.dialects.kineto.activities import EXTERNAL_ID, PATTERNS
from gpnpu_perf.trace.dialects.producers import produced_by
from gpnpu_perf.trace.formats import HALF_ARROWS
from gpnpu_perf.trace.options import ReadOptions
from gpnpu_perf.trace.timeline import UNFINISHED, Array, Core, Process, Role, Timeline
from gpnpu_perf.trace.timeline.grouping import (
    distinct,
    factorize_rows,
    is_among,
    present,
    texts_that,
)


def recognises(timeline: Timeline) -> bool:
    return bool(activities.activity_types(timeline).any()) and (
        "schemaVersion" in timeline.attributes
        or any(map(timeline.args.has, PATTERNS.signature_args))
        or any(PATTERNS.stream_lane.fullmatch(lane.name or "") for lane in timeline.lanes)
    )


def assign(timeline: Timeline, options: ReadOptions) -> Timeline:
    types = activities.activity_types(timeline)
    timeline = activities.with_copies_named(timeline)
    devices = _devices_running(timeline, np.flatnonzero(types))
    slices = replace(timeline.slices, core=core_of_slices(timeline, devices))
    # Kineto writes half an arrow for every runtime call that launches nothing, so none is lost.
    notices = tuple(text for text in timeline.notices if not text.startswith(HALF_ARROWS))
    timeline = replace(produced_by(timeline, "kineto"), slices=slices, notices=notices)

    types = activities.with_device_collectives(timeline, types)
    rows = np.flatnonzero(types)
    timeline, launch = _with_launches(timeline, rows, devices)
    calls = lost_work.Calls(timeline)
    group, work = activities.work_of(timeline, calls, types, rows, launch)
    timeline = activities.with_note_on_routes(timeline, group, work)
    stream = activities.streams_of(timeline, types, rows, launch)
    early = calls.are_named(launch, PATTERNS.early_launch_call)
    timeline = gpu.with_activities(timeline, rows, group, work, launch, stream, early)
    timeline = lost_work.with_refuted_ends_cut(timeline, calls, rows, launch, stream)
    timeline = _with_regions(timeline, rows, launch)
    timeline = lost_work.with_lost_work(timeline, calls, rows, launch, stream)
    timeline, cores = _with_cores(timeline, devices)
    cores = [hardware.of_device(core, options, timeline.ticks_per_second) for core in cores]
    return timeline.with_roles(timeline.slices.role, timeline.slices.core, cores)


def _devices_running(timeline: Timeline, rows: Array) -> list[int]:
    """The processes that run any of these activities."""
    lanes = np.flatnonzero(np.bincount(timeline.slices.lane[rows])).tolist()
    owners = {timeline.lanes[lane].process for lane in lanes} - {-1}
    return sorted(owners, key=lambda index: timeline.processes[index].pid)


def _with_launches(timeline: Timeline, rows: Array, devices: list[int]) -> tuple[Timeline, Array]:
    """Each activity's launch, or -1.

    Every rank counts its correlation ids from the same start. In a merged file the arrows, which
    have those ids, therefore cross between ranks. They are dropped here, to be drawn again.
    """
    ids, slices = correlation_ids(timeline, CORRELATION), timeline.slices
    if "profiler" in timeline.attributes:  # our reader of another profiler drew every launch
        return timeline, drawn_launches(timeline, ids, rows)
    calls, process = np.flatnonzero((slices.core < 0) & (ids != 0)), process_of_slices(timeline)
    callers = np.flatnonzero(np.bincount(process[calls] + 1)[1:]).tolist()
    hosts = _hosts_if_merged(timeline, devices, callers)
    if hosts is None:
        return timeline, launches_of(timeline, rows, ids)
    launch = np.full(len(rows), -1)
    for core, of_rank in enumerate(hosts):
        on_core = slices.core[rows] == core
        candidates = calls[np.isin(process[calls], of_rank)]
        launch[on_core] = with_same_id(timeline, ids, rows[on_core], candidates)
    return without_arrows_into(timeline, rows), launch


def _with_cores(timeline: Timeline, devices: list[int]) -> tuple[Timeline, list[Core]]:
    """A core per device.

    Counters find their core by their process's name, and Kineto names every process after the
    program. So a device's process that has counters takes the core's name.
    """
    timeline = _with_counters_on_devices(timeline, devices)
    processes, cores = list(timeline.processes), []
    names = [_device_name(processes[index]) for index in devices]
    labels = [_rank_label(processes[index]) for index in devices]
    if len(set(names)) < len(names):  # each rank may call its own device GPU 0
        names = distinct_names([f"{a} {b}".strip() for a, b in zip(labels, names, strict=True)])
    uses = Counter(process.name for process in processes)
    with_counters = {lane.process for lane in timeline.lanes if lane.is_counter}
    for index, name, rank in zip(devices, names, _ranks(labels), strict=True):
        process = processes[index]
        group = process.name if process.name and uses[process.name] == 1 else name
        if index in with_counters:
            processes[index] = replace(process, name=group)
        cores.append(Core(name, group, hosted=True, rank=rank))
    return replace(timeline, processes=tuple(processes)), cores


def _hosts_if_merged(
    timeline: Timeline, devices: list[int], callers: list[int]
) -> list[list[int]] | None:
    """For each device, the host processes of its rank. None unless the file is plainly merged."""
    processes = timeline.processes
    if len(callers) < 2:
        return None
    labels = {index: _rank_label(processes[index]) for index in (*devices, *callers)}
    if all(labels.values()):
        hosts = [[host for host in callers if labels[host] == labels[device]] for device in devices]
        if all(hosts):
            return hosts
    # With no labels, a merger has copied one file after another, so the order pairs them.
    names = {_device_name(processes[index]) for index in devices}
    if len(names) < len(devices) == len(callers):
        host_of = dict(zip(sorted(devices), callers, strict=True))
        return [[host_of[device]] for device in devices]
    return None


def _with_counters_on_devices(timeline: Timeline, devices: list[int]) -> Timeline:
    """Move the counters of a process such as `GPU 0 Counters` to that device's process."""
    processes, moved = timeline.processes, {}
    for index, process in enumerate(processes):
        if found := PATTERNS.counters_process.search(process.name or ""):
            wanted = _device_name(Process(0, found[1]))
            owners = [at for at in devices if _device_name(processes[at]) == wanted]
            if len(owners) > 1:
                rank = found.string[: found.start()].strip()
                owners = [at for at in owners if _rank_label(processes[at]) == rank]
            if len(owners) == 1:
                moved[index] = owners[0]
    lanes = (
        replace(lane, process=moved[lane.process])
        if lane.is_counter and lane.process in moved
        else lane
        for lane in timeline.lanes
    )
    return replace(timeline, lanes=tuple(lanes))


def _device_name(process: Process) -> str:
    label = PATTERNS.device_label
    found = label.search(process.labels or "") or label.fullmatch(process.name or "")
    return f"{found[1]}:{found[2]}" if found else f"GPU:{process.pid}"


def _rank_label(process: Process) -> str:
    """What a merger has put on a process to say whose it is, or an empty text."""
    if found := PATTERNS.merged_pid.fullmatch(process.text_pid or ""):
        return "" if process.text_pid == process.labels else found[1]
    found = PATTERNS.rank_in_label.search(f"{process.name or ''} {process.labels or ''}")
    return found[0] if found else ""


def _ranks(labels: list[str]) -> list[int | None]:
    """The rank in each label, if they all have one and different labels have different ranks."""
    ranks = {
        label: int(found[1]) for label in labels if (found := PATTERNS.rank_in_label.search(label))
    }
    are_stated = len(set(ranks.values())) == len(set(labels))
    return [ranks[label] if are_stated else None for label in labels]


# A `record_function` range as a region: the device work that was launched during it.
#
# Kineto copies a range to the device once per stream, and each copy covers only the work that the
# range's own thread launched outside any inner range. For a backward pass that is almost nothing.
# So one copy is stretched over all the work, and becomes the region.


def _with_regions(timeline: Timeline, rows: Array, launch: Array) -> Timeline:
    """`rows` are the activities, and `launch` has the launch of each, or -1."""
    slices = timeline.slices
    copies = np.flatnonzero(
        in_categories(timeline, PATTERNS.device_range_categories)
        & (slices.core >= 0)
        & (slices.end != UNFINISHED)
    )
    if not len(copies):
        return timeline
    host_ranges = np.flatnonzero(in_categories(timeline, PATTERNS.host_range_categories))
    external, named = np.zeros(len(slices), np.int64), np.append(copies, host_ranges)
    external[named] = correlation_ids(timeline, EXTERNAL_ID, named)
    identity = np.where(external[copies] > 0, external[copies], -1 - copies)  # no id: it is alone
    region, examples = factorize_rows([slices.core[copies], slices.name[copies], identity])
    regions = copies[examples]
    start, end = slices.start.copy(), slices.end.copy()
    np.minimum.at(start, regions[region], slices.start[copies])
    np.maximum.at(end, regions[region], slices.end[copies])

    timed = (launch >= 0) & (slices.role[rows] != Role.NONE) & (slices.end[rows] != UNFINISHED)
    rows, launch = rows[timed], launch[timed]
    process, is_helper = process_of_slices(timeline), _helper_threads(timeline, host_ranges)
    for core in present(slices.core[regions]):
        on_core = slices.core[rows] == core
        work, calls = rows[on_core], launch[on_core]
        ranges = regions[slices.core[regions] == core]
        candidates = host_ranges[is_among(process[host_ranges], distinct(process[calls]))]
        host_range = with_same_id(timeline, external, ranges, candidates)
        found = (host_range >= 0) & (slices.name[host_range] == slices.name[ranges])
        ranges, host_range = ranges[found], host_range[found]
        for thread in present(slices.lane[host_range]):
            here = slices.lane[host_range] == thread
            counts = slices.lane[calls] == thread
            if not is_helper[thread]:
                is_beside = process[calls] == timeline.lanes[thread].process
                counts |= is_helper[slices.lane[calls]] & is_beside
            first, last, has_work = _extents(
                timeline, work[counts], calls[counts], host_range[here]
            )
            stretched = ranges[here][has_work]
            start[stretched], end[stretched] = first[has_work], last[has_work]
    timeline = replace(timeline, slices=replace(slices, start=start, end=end))
    return with_role(timeline, regions[end[regions] > start[regions]], Role.REGION)


def _helper_threads(timeline: Timeline, host_ranges: Array) -> Array:
    """Per lane: whether it launches work on behalf of another thread's ranges.

    Autograd's threads do. So may any thread that has no ranges of its own.
    """
    lane = timeline.slices.lane
    is_helper = np.ones(len(timeline.lanes), bool)
    is_helper[lane[host_ranges]] = False
    is_helper[lane[texts_that(timeline, timeline.slices.name, HOST.autograd_op.match)]] = True
    return is_helper


def _extents(timeline: Timeline, work: Array, calls: Array, ranges: Array) -> tuple[Array, ...]:
    """Per range: the first start and last end of the work launched in it, and if there is any."""
    slices = timeline.slices
    order = np.argsort(slices.start[calls], kind="stable")
    work, launched = work[order], slices.start[calls[order]]
    low = np.searchsorted(launched, slices.start[ranges])
    high = np.searchsorted(launched, slices.end[ranges])
    # reduceat reduces from each bound to the next, so every other result is a range's. The
    # appended 0 lets a bound lie at the end.
    bounds = np.stack([low, high], axis=1).ravel()
    first = np.minimum.reduceat(np.append(slices.start[work], 0), bounds)[::2]
    last = np.maximum.reduceat(np.append(slices.end[work], 0), bounds)[::2]
    return first, last, high > low
