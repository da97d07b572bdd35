"""What each of a device's activities is: by Kineto's own metadata first, and by its name second."""

from dataclasses import replace

import msgspec
import numpy as np

from gpnpu_perf.trace.capture import gpu
from gpnpu_perf.trace.capture.devices import (
    LINK,
    UNKNOWN_LINK,
    in_categories,
    is_one_of,
    with_notes,
)
from gpnpu_perf.trace.capture.host import PATTERNS as HOST
from gpnpu_perf.trace.capture.host import Nesting
from gpnpu_perf.trace.capture.launches import correlation_ids, with_same_id
from gpnpu_perf.trace.capture.lost_work import Calls
from gpnpu_perf.trace.capture.patterns import Regex, load_patterns
from gpnpu_perf.trace.timeline import UNFINISHED, Array, Column, Role, Timeline
from gpnpu_perf.trace.timeline.grouping import (
    distinct_rows,
    factorize_rows,
    group_slices,
    spread,
    texts_that,
)


class _Patterns(msgspec.Struct, forbid_unknown_fields=True):
    signature_args: list[str]
    stream_lane: Regex
    device_label: Regex
    counters_process: Regex
    merged_pid: Regex
    rank_in_label: Regex
    kernel_categories: list[str]
    copy_categories: list[str]
    fill_categories: list[str]
    device_range_categories: list[str]
    host_range_categories: list[str]
    collective_categories: list[str]
    collective_arg: str
    collective_op: Regex
    early_launch_call: Regex
    copy_call: Regex
    routes_of_ops: dict[gpu.Route, Regex]
    mtia_categories: list[str]
    mtia_copy_names: list[str]
    mtia_sync_names: list[str]


PATTERNS = load_patterns(__file__, _Patterns)
EXTERNAL_ID = "External id"
_KERNEL, _COLLECTIVE, _COPY, _FILL, _COPY_FOR_COLLECTIVE = 1, 2, 3, 4, 5
_TYPE, _ROUTE = "gpnpu_activity_type", "gpnpu_shown_route"
_ROUTES = list(gpu.Route)
_BARE_COPY = "Memcpy"
_CUPTI_HOST_TO_HOST = 9  # the one kind of copy that the monitor leaves as a number


def activity_types(timeline: Timeline) -> Array:
    """Per slice: what its category makes it, or 0 if it is no device's work."""
    name = timeline.slices.name
    on_mtia = in_categories(timeline, PATTERNS.mtia_categories)
    on_mtia &= ~is_one_of(timeline, name, PATTERNS.mtia_sync_names)
    types = np.zeros(len(name), np.int8)
    types[in_categories(timeline, PATTERNS.kernel_categories) | on_mtia] = _KERNEL
    types[in_categories(timeline, PATTERNS.copy_categories)] = _COPY
    types[on_mtia & is_one_of(timeline, name, PATTERNS.mtia_copy_names)] = _COPY
    types[in_categories(timeline, PATTERNS.fill_categories)] = _FILL
    return types


def with_copies_named(timeline: Timeline) -> Timeline:
    """PyTorch's CUPTI monitor calls every copy `Memcpy`. Give each the name that Kineto would."""
    if not timeline.args.has("copy kind"):
        return timeline
    slices = timeline.slices
    rows = np.flatnonzero(is_one_of(timeline, slices.name, [_BARE_COPY]))
    group, copies = group_slices(timeline, rows, ("copy kind", "src kind", "dst kind"))

    def name_of(copy: dict[str, object]) -> str:
        kind = copy.get("copy kind")
        source, target = (str(copy.get(f"{end} kind", "unknown")).title() for end in ("src", "dst"))
        return f"Memcpy {'HtoH' if kind == _CUPTI_HOST_TO_HOST else kind} ({source} -> {target})"

    name = slices.name.copy()
    name[rows] = timeline.strings.intern_all(map(name_of, copies))[group]
    return replace(timeline, slices=replace(slices, name=name))


def with_note_on_routes(timeline: Timeline, group: Array, work: list[gpu.Work]) -> Timeline:
    count = np.array([kind.args.get(LINK) == UNKNOWN_LINK for kind in work], bool)[group].sum()
    note = (
        f"copies that do not say which way they go, and so count against no peak: {count:,}. "
        "PyTorch's export as JSON has their directions"
    )
    return with_notes(timeline, note) if count else timeline


def with_device_collectives(timeline: Timeline, types: Array) -> Array:
    """`types`, with the collectives that have a category of their own. Needs the slices' cores."""
    on_device = in_categories(timeline, PATTERNS.collective_categories) & (
        timeline.slices.core >= 0
    )
    return np.where(on_device, np.int8(_COLLECTIVE), types)


def work_of(
    timeline: Timeline, calls: Calls, types: Array, rows: Array, launch: Array
) -> tuple[Array, list[gpu.Work]]:
    """Each activity's group, and what each group is."""
    types = types[rows]
    stated, mark = timeline.args.columns("bytes", PATTERNS.collective_arg, rows=rows)
    # Some ROCm builds file copies as kernels. A runtime's own copy kernels state no bytes.
    types[calls.are_named(launch, PATTERNS.copy_call) & (types == _KERNEL) & stated.present] = _COPY
    is_marked = mark.present | _launched_by_collective_op(timeline, launch)
    types[is_marked & (types == _KERNEL)] = _COLLECTIVE
    types[is_marked & (types == _COPY)] = _COPY_FOR_COLLECTIVE
    size, route = _sizes(timeline, stated, rows, launch), _routes_shown(timeline, rows, launch)
    sets, examples = factorize_rows([types, size, route])
    types, size, route = types[examples], size[examples], route[examples]
    facts = {_TYPE: Column.of_integers(types), "bytes": Column.of_integers(size, size >= 0)}
    facts[_ROUTE] = Column.of_integers(route)
    args = timeline.args.with_columns(facts, spread(timeline, rows, sets))
    marked = replace(timeline, args=args)
    keys = (*facts, "direction", "kind", "inDevice", "toDevice")
    group, activities = group_slices(marked, rows, keys)
    return group, [_work(activity) for activity in activities]


def streams_of(timeline: Timeline, types: Array, rows: Array, launch: Array) -> Array:
    """A number for each activity's stream, or -1 if it keeps no order with the others on its lane.

    MTIA's streams feed many PEs at once. On ROCm a lane is a hardware queue, which streams share,
    and copies have none and land on lane 0: only the launch names the stream, by its address. The
    CUPTI monitor may draw a graph's streams on one lane.
    """
    stated, original = timeline.args.columns("stream", "original_stream", rows=rows)
    stream, known = stated.numbers(timeline.strings)
    stream = np.where(original.is_integer, original.values, stream)
    named = [bool(PATTERNS.stream_lane.fullmatch(lane.name or "")) for lane in timeline.lanes]
    known |= np.array(named, bool)[timeline.slices.lane[rows]]
    known &= ~is_one_of(timeline, timeline.slices.category[rows], PATTERNS.mtia_categories)
    known &= (types[rows] != _COPY) | (stream != 0)
    address = timeline.args.column("stream", launch).texts()
    return np.where(address >= 0, address, np.where(known, stream, -1))


def _work(activity: dict[str, object]) -> gpu.Work:
    name, size = str(activity["name"]), activity.get("bytes")
    size = size if isinstance(size, int) and size >= 0 else None
    if activity[_TYPE] in (_KERNEL, _COLLECTIVE):
        return gpu.kernel(name, is_collective=activity[_TYPE] == _COLLECTIVE)
    if activity[_TYPE] == _FILL:
        return gpu.copy(gpu.Route.FILL, size)
    words = name, str(activity.get("direction", "")), str(activity.get("kind", ""))
    route = gpu.route_named(*words, otherwise=_ROUTES[int(str(activity[_ROUTE]))])
    if route == gpu.Route.TO_PEER and activity.get("toDevice", -1) == activity.get("inDevice"):
        route = gpu.Route.FROM_PEER
    work = gpu.copy(route, size)
    # NCCL can run a collective on the copy engines, with no kernel.
    is_between_gpus = route in (gpu.Route.TO_PEER, gpu.Route.FROM_PEER)
    is_collective = activity[_TYPE] == _COPY_FOR_COLLECTIVE and is_between_gpus
    return replace(work, role=Role.COLLECTIVE) if is_collective else work


def _routes_shown(timeline: Timeline, rows: Array, launch: Array) -> Array:
    """Per row, the index of the route that a copy takes if its own words state none.

    A full name with no other end in it means a copy within the device. A bare `Memcpy`, as in
    PyTorch's .pftrace, takes what its launch's name shows, or else the ops around the launch:

        host    [item [cudaMemcpyAsync]]   [cuMemcpyHtoDAsync]   [copy_ [cudaMemcpyAsync]]
        stream          to the host             from the host              unknown
    """
    slices = timeline.slices
    route = np.full(len(rows), _ROUTES.index(gpu.Route.WITHIN_DEVICE), np.int8)
    is_bare = is_one_of(timeline, slices.name[rows], [_BARE_COPY])
    if not is_bare.any():
        return route
    ops = Nesting(slices, in_categories(timeline, HOST.op_categories) & (slices.end != UNFINISHED))
    call = launch[is_bare]
    op = ops.around(call)
    outer = np.append(spread(timeline, ops.rows, ops.parent), -1)[op]
    kind, kinds = distinct_rows(*(np.append(slices.name, -1)[at] for at in (call, op, outer)))

    def shown(call: str, *ops: str) -> gpu.Route:
        patterns = PATTERNS.routes_of_ops.items()
        by_op = (way for op in ops for way, regex in patterns if regex.match(op))
        return gpu.route_named(call, otherwise=next(by_op, gpu.Route.UNKNOWN))

    routes = [_ROUTES.index(shown(*map(timeline.strings.get, names))) for names in kinds]
    route[is_bare] = np.array(routes)[kind]
    return route


def _sizes(timeline: Timeline, nbytes: Column, rows: Array, launch: Array) -> Array:
    """CUDA gives a copy's `bytes`, and MTIA its `size`. ROCm gives the `size` on the launch.

    It is -1 where none is given.
    """
    size, sized = nbytes.numbers(timeline.strings)
    for holder in (rows, launch) if timeline.args.has("size") else ():
        stated, known = timeline.args.column("size", holder).numbers(timeline.strings)
        size, sized = np.where(sized, size, stated), sized | known
    return np.where(sized & (size >= 0), size, -1)


def _launched_by_collective_op(timeline: Timeline, launch: Array) -> Array:
    """A launch has the external id of the innermost op around it, unless the monitor wrote it."""
    slices = timeline.slices
    ops = np.flatnonzero(
        texts_that(timeline, slices.name, PATTERNS.collective_op.match) & (slices.core < 0)
    )
    if not len(ops):
        return np.zeros(len(launch), bool)
    external = correlation_ids(timeline, EXTERNAL_ID)
    on_thread = np.where(external > 0, external * len(timeline.lanes) + slices.lane, 0)
    op = with_same_id(timeline, on_thread, launch, ops)
    # Some versions give a launch an external id of its own, which an op may have by chance.
    is_inside = (slices.start[op] <= slices.start[launch]) & (slices.start[launch] < slices.end[op])
    found = (op >= 0) & is_inside
    if (has_no_id := (launch >= 0) & (external[launch] == 0)).any():
        is_op = in_categories(timeline, HOST.op_categories + HOST.annotation_categories)
        innermost = Nesting(slices, is_op & (slices.end != UNFINISHED)).around(launch[has_no_id])
        found[has_no_id] = np.isin(innermost, ops)
    return np.asarray((launch >= 0) & found)
