"""The lines of an XLA capture: calls of modules, a GPU's streams, a CPU's threads, and counters."""

import re
from dataclasses import replace

import numpy as np

from gpnpu_perf.trace.capture import gpu
from gpnpu_perf.trace.capture.devices import (
    in_run_order,
    latest_before,
    on_lanes,
    with_lane_per_core,
    with_notes,
    with_role,
)
from gpnpu_perf.trace.capture.launches import correlation_ids, launches_of
from gpnpu_perf.trace.dialects.xla.hlo import Op
from gpnpu_perf.trace.dialects.xla.names import PATTERNS
from gpnpu_perf.trace.timeline import (
    Args,
    Array,
    Column,
    Core,
    Counters,
    Kind,
    Lane,
    Role,
    Slices,
    Timeline,
)
from gpnpu_perf.trace.timeline.grouping import factorize, group_slices, with_group_args

_IN_MODULE = "gpnpu_in_module"
_MODULE = "gpnpu_module"


def encloses_its_body(timeline: Timeline, rows: Array, is_container: Array) -> Array:
    """Which of the ops, in run order, are a `while` or the like whose body is recorded too."""
    slices, found = timeline.slices, np.zeros(len(rows), bool)
    at = np.flatnonzero(is_container)
    outer = rows[at]
    for beside in (at - 1, at + 1):  # a body that starts with its container comes before it
        inner = rows[np.clip(beside, 0, len(rows) - 1)]
        is_inside = slices.start[inner] >= slices.start[outer]
        is_inside &= slices.start[inner] < slices.end[outer]
        found[at] |= is_inside & (inner != outer) & (slices.core[inner] == slices.core[outer])
    return found


def with_recorded(timeline: Timeline, ops: Array, cores: list[int]) -> tuple[Timeline, Array]:
    """Calls from the `XLA Modules` line. Also gives each op the number of the call before it."""
    slices = timeline.slices
    rows = in_run_order(timeline, on_lanes(timeline, PATTERNS.module_lines, cores))
    call = latest_before(slices, rows, ops)
    if not len(rows):
        return timeline, call
    group, names = group_slices(timeline, rows)
    modules = [_without_hash(str(event["name"])) for event in names]
    timeline = with_role(timeline, rows, Role.REGION)
    timeline = with_group_args(timeline, rows, group, [{_MODULE: name} for name in modules])
    inside = (call >= 0) & (slices.start[ops] <= slices.end[rows][call])
    args = [{_IN_MODULE: name} for name in modules]
    return with_group_args(timeline, ops[inside], group[call[inside]], args), call


def _with_inferred(timeline: Timeline, ops: Array) -> Timeline:
    """Calls from the module that each op names. `ops` are in run order."""
    slices = timeline.slices
    ops = ops[timeline.args.column("hlo_module").texts()[ops] >= 0]
    if not len(ops):
        return timeline
    run = "run_id" if timeline.args.column("run_id").present[ops].all() else ""
    group, stats = group_slices(timeline, ops, ("hlo_module", "program_id", run), by_name=False)
    modules = timeline.strings.intern_all(_without_hash(str(s["hlo_module"])) for s in stats)
    timeline = with_group_args(
        timeline,
        ops,
        group,
        [{_IN_MODULE: timeline.strings.get(module)} for module in modules.tolist()],
    )
    # With the ops sorted by core and run, a call begins wherever either of those changes.
    core_and_run = slices.core[ops].astype(np.int64) * len(stats) + group
    order = np.argsort(core_and_run, kind="stable")
    ops, group = ops[order], group[order]
    begins_call = np.diff(core_and_run[order], prepend=-1) != 0
    if not run:
        op, _ = group_slices(timeline, ops, ("hlo_op",))
        begins_call = op == op[begins_call][np.cumsum(begins_call) - 1]
        note = (
            "it does not record its calls, so one is taken to begin wherever the first kernel "
            "of a module runs again"
        )
        timeline = with_notes(timeline, note)
    firsts = np.flatnonzero(begins_call)
    core, name = slices.core[ops[firsts]], modules[group[firsts]]
    timeline, lane = with_lane_per_core(timeline, ops[firsts], "Calls")
    end = np.maximum.reduceat(slices.end[ops], firsts)
    added = Slices.of(lane, slices.start[ops[firsts]], end, name, role=Role.REGION, core=core)
    args = Args(timeline.strings, len(added)).with_columns({_MODULE: Column.of_texts(name)})
    return timeline.with_slices(added, args)


def _without_hash(name: str) -> str:
    return re.sub(r"\(-?\d+\)$", "", name)


# XLA on a GPU, where kernels run on streams, and on a CPU, where ops run on host threads.


def with_gpu_roles(timeline: Timeline, cores: list[int]) -> Timeline:
    """Only streams get roles: the other lines of a GPU's plane repeat their time."""
    rows = in_run_order(timeline, on_lanes(timeline, PATTERNS.stream_lines, cores))
    if not len(rows):
        return timeline
    stats = (PATTERNS.gpu_kernel_stat, PATTERNS.gpu_copy_stat, *PATTERNS.gpu_fill_stats, "hlo_op")
    group, events = group_slices(timeline, rows, stats)
    launch = launches_of(timeline, rows, correlation_ids(timeline, "correlation_id"))
    work, stream = list(map(_gpu_work, events)), np.zeros(len(rows), np.int64)
    timeline = gpu.with_activities(timeline, rows, group, work, launch, stream)
    rows = rows[timeline.slices.role[rows] != Role.NONE]
    if on_lanes(timeline, PATTERNS.module_lines, cores).any():
        return with_recorded(timeline, rows, cores)[0]
    return _with_inferred(timeline, rows)


def _gpu_work(event: dict[str, object]) -> gpu.Work:
    name = str(event["name"])
    fill = next((event[stat] for stat in PATTERNS.gpu_fill_stats if stat in event), None)
    details = fill or event.get(PATTERNS.gpu_copy_stat)
    if not details and (
        PATTERNS.gpu_kernel_stat in event or not PATTERNS.gpu_copy_name.match(name)
    ):
        op = PATTERNS.gpu_collective_op.fullmatch(str(event.get("hlo_op", "")))
        return gpu.kernel(name, is_collective=op is not None)
    size = PATTERNS.gpu_copy_size.search(str(details))
    route = gpu.Route.FILL if fill else gpu.route_named(name)
    return gpu.copy(route, int(size[1]) if size else None)


def with_cpu_roles(timeline: Timeline) -> Timeline:
    slices, args = timeline.slices, timeline.args
    # Launches of a GPU's kernels name their op too, but not a device's ordinal.
    ordinal, is_op = args.column("device_ordinal").numbers(timeline.strings)
    is_op &= args.column("hlo_op").present
    ordinals, core_of_op = np.unique(ordinal[is_op], return_inverse=True)
    core = np.full(len(slices), -1, np.int32)
    core[is_op] = core_of_op
    cores = tuple(Core(f"CPU:{n}", PATTERNS.host_plane, hosted=True) for n in ordinals.tolist())
    timeline = replace(timeline, slices=replace(slices, core=core), cores=cores)
    rows = in_run_order(timeline, is_op)
    if not len(rows):
        return timeline
    group, names = group_slices(timeline, rows)
    ops = [Op(str(event["name"])) for event in names]
    encloses = encloses_its_body(timeline, rows, np.array([o.is_container for o in ops])[group])
    roles = np.array([Role.COLLECTIVE if op.is_collective else Role.COMPUTE for op in ops], np.int8)
    timeline = with_role(timeline, rows, np.where(encloses, Role.NONE, roles[group]))
    timeline = with_group_args(timeline, rows, np.zeros_like(group), [{"bytes_unknown": 1}])
    return _with_inferred(timeline, rows)


# The events of a `_counters_` line are samples, and not time.


def extracted(timeline: Timeline) -> Timeline:
    """A counter per event name and stat. An event with no number stays a slice."""
    slices, strings = timeline.slices, timeline.strings
    lanes = [n for n, lane in enumerate(timeline.lanes) if lane.name == PATTERNS.counter_line]
    if not lanes:
        return timeline
    rows = np.flatnonzero(np.isin(slices.lane, lanes))
    # A tag is the string id of an arg's key, above three bits for the kind of its value.
    owner, tag, bits = timeline.args.take(rows).rows()
    value = _as_reals(timeline, tag & 7, bits)
    kept = ~np.isnan(value) & ~np.isin(
        tag >> 3, [strings.find(key) for key in PATTERNS.not_samples]
    )
    row, key, value = rows[owner[kept]], tag[kept] >> 3, value[kept]

    # A series is one stat of one event name on one lane.
    event, _ = factorize(slices.lane[row].astype(np.int64) << 32 | slices.name[row] + 1)
    series, examples = factorize(event.astype(np.int64) << 32 | key)
    has_several = np.bincount(event[examples]) > 1
    added = []
    for example in examples.tolist():
        name = strings.get(slices.name[row[example]])
        if has_several[event[example]] or not name:
            name = f"{name} {strings.get(key[example])}".strip()
        process = timeline.lanes[slices.lane[row[example]]].process
        added.append(Lane(name, process, is_counter=True))
    before = timeline.counters
    ns = np.append(before.ns, timeline.to_ns(slices.start[row]))
    order = np.argsort(ns, kind="stable")
    lane = np.append(before.lane, series + len(timeline.lanes)).astype(np.int32)
    samples = Counters(lane[order], ns[order], np.append(before.value, value)[order])
    stays = np.ones(len(slices), bool)
    stays[row] = False
    timeline = timeline.take(np.flatnonzero(stays))
    return replace(timeline, lanes=(*timeline.lanes, *added), counters=samples)


def _as_reals(timeline: Timeline, kind: Array, bits: Array) -> Array:
    """NaN where an arg is no number."""
    value = np.full(len(bits), np.nan)
    for stored, form in ((Kind.INT, np.int64), (Kind.UINT, np.uint64), (Kind.REAL, np.float64)):
        value[kind == stored] = bits[kind == stored].view(form)
    texts, inverse = np.unique(bits[kind == Kind.TEXT], return_inverse=True)
    parsed = [_real(timeline.strings.get(text)) for text in texts.tolist()]
    value[kind == Kind.TEXT] = np.array(parsed, np.float64)[inverse]
    return value


def _real(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan
