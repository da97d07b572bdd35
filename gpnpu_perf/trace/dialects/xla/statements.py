"""What XLA records in its own way, restated in the deferred args that `capture` reads."""

from functools import partial

import numpy as np

from gpnpu_perf.trace.capture import collectives, host, memory
from gpnpu_perf.trace.capture.host import HostEvents, HostKind
from gpnpu_perf.trace.dialects.xla.clock import host_events_of
from gpnpu_perf.trace.dialects.xla.hlo import Op
from gpnpu_perf.trace.dialects.xla.names import PATTERNS
from gpnpu_perf.trace.timeline import UNFINISHED, Column, NewArgs, Role, Timeline
from gpnpu_perf.trace.timeline.grouping import factorize, group_slices, integers_at, texts_at

_OF_COLLECTIVES = (collectives.IDENTITY, collectives.INPUT_BYTES, collectives.GROUP_SIZE)
_LARGEST = 1 << 60


def with_device_side(timeline: Timeline) -> Timeline:
    """Which host event launched each call, what each collective is, and each op's line."""
    stated = timeline.with_deferred_args([host.RUN], partial(_runs, timeline))
    stated = stated.with_deferred_args(_OF_COLLECTIVES, partial(_collectives, timeline))
    return stated.with_deferred_args([host.USER_SOURCE], partial(_user_sources, timeline))


def with_host_side(timeline: Timeline) -> Timeline:
    """The kind of each host event, each op's place in the program, and the memory events."""
    stated = timeline.with_deferred_args([host.KIND], partial(_host_kinds, timeline))
    stated = stated.with_deferred_args([host.HOST_OP], partial(_scopes, timeline))
    return memory.with_allocations(stated, _memory_events)


def _runs(timeline: Timeline) -> NewArgs:
    calls = HostEvents(timeline).module_calls
    launch = host_events_of(timeline, calls, PATTERNS.tpu_launch)
    calls, launch = calls[launch >= 0], launch[launch >= 0]
    number = host.capture_number(timeline) + 1 + factorize(launch)[0]
    return {host.RUN: integers_at(np.append(calls, launch), np.tile(number, 2))}


def _collectives(timeline: Timeline) -> NewArgs:
    rows = np.flatnonzero(timeline.slices.role == Role.COLLECTIVE)
    if not len(rows):
        return {}
    group, ops = group_slices(timeline, rows, ("long_name", "hlo_op", "bytes"))

    def stated(op: dict[str, object]) -> tuple[int, int, int]:
        if "long_name" not in op and "hlo_op" not in op:
            return -1, -1, -1
        text = str(op.get("long_name", ""))
        shape, listed = PATTERNS.group_shape.search(text), PATTERNS.first_group.search(text)
        nbytes = op.get("bytes") if (of_inputs := Op(text).input_bytes) is None else of_inputs
        return (
            timeline.strings.intern(str(op.get("hlo_op", op["name"]))),
            nbytes if isinstance(nbytes, int) and 0 <= nbytes < _LARGEST else -1,
            int(shape[1]) if shape else listed[1].count(",") + 1 if listed else -1,
        )

    identity, *counts = np.array(list(map(stated, ops)), np.int64)[group].T
    made = [texts_at(rows, identity), *(integers_at(rows, n) for n in counts)]
    return dict(zip(_OF_COLLECTIVES, made, strict=True))


def _user_sources(timeline: Timeline) -> NewArgs:
    """The innermost frame outside installed packages, or else XLA's own choice."""
    rows = np.flatnonzero(timeline.slices.core >= 0)
    group, groups = group_slices(timeline, rows, ("source", "source_stack"), by_name=False)

    def line(stats: dict[str, object]) -> str | None:
        source, frames = str(stats.get("source", "")), str(stats.get("source_stack", ""))
        users = [frame for frame in frames.split("\n") if frame and "-packages/" not in frame]
        if "-packages/" in source and users:
            return ":".join(users[0].rsplit(":", 2)[:2])  # without its column
        return source or None

    lines = timeline.strings.intern_all(map(line, groups))[group]
    return {host.USER_SOURCE: texts_at(rows, lines)}


def _host_kinds(timeline: Timeline) -> NewArgs:
    events = HostEvents(timeline)
    slices, groups = events.slices, map(timeline.group_of, range(len(timeline.lanes)))
    on_device = np.array([PATTERNS.host_plane not in group for group in groups], bool)
    on_host = ~on_device[slices.lane] & (slices.role == Role.NONE)
    is_step = on_host & timeline.args.column(PATTERNS.step_stat).present
    # The runtime's worker threads wait in long events, which would seem to explain any gap.
    program_threads = slices.lane[is_step | events.named(on_host, PATTERNS.dispatch.match)]
    is_op = on_host & np.isin(slices.lane, program_threads)
    kind = np.zeros(len(slices), np.int8)
    kind[is_op & ~events.named(is_op, PATTERNS.python.match)] = HostKind.OP
    kind[is_step] = HostKind.STEP
    kind[events.launch[events.launch >= 0]] = HostKind.CALL
    step_lines = [bool(PATTERNS.step_lines.fullmatch(lane.label)) for lane in timeline.lanes]
    kind[(on_device & np.array(step_lines, bool))[slices.lane]] = HostKind.DEVICE
    kind[events.module_calls] = HostKind.DEVICE
    kind[slices.end == UNFINISHED] = HostKind.NONE
    names = timeline.strings.intern_all(k.name.lower() if k else None for k in HostKind)
    return {host.KIND: Column.of_texts(names[kind])}


def _scopes(timeline: Timeline) -> NewArgs:
    """Each op's place in the program, as in `jit(step)/layer0/dot_general`."""
    work = HostEvents(timeline).work
    group, groups = group_slices(timeline, work, PATTERNS.scope_stats, by_name=False)

    def scope(stats: dict[str, object]) -> str | None:
        # TensorFlow's form is `scope:type`, and JAX leaves the type out.
        found = (str(stats.get(stat) or "").removesuffix(":") for stat in PATTERNS.scope_stats)
        return next((text for text in found if text and text != PATTERNS.placeholder_scope), None)

    scopes = timeline.strings.intern_all(map(scope, groups))[group]
    return {host.HOST_OP: texts_at(work, scopes)}


def _memory_events(timeline: Timeline) -> memory.Events | None:
    """As in XProf, what is in use is the heap plus what is reserved for running programs."""
    rows = memory.events_named(timeline, PATTERNS.allocation, PATTERNS.free)
    if not len(rows):
        return None
    keys = ("addr", "allocation_bytes", "bytes_allocated", "bytes_reserved", "bytes_available")
    address, size, heap, reserved, free = memory.numbers_of(timeline, rows, *keys)
    stats = ("index_on_host", "allocator_name", "tf_op", "shape")
    group, groups = group_slices(timeline, rows, stats)
    cores = {core.name: at for at, core in enumerate(timeline.cores)}

    def core_of(event: dict[str, object]) -> int:
        gpu = PATTERNS.gpu_allocator.match(str(event.get("allocator_name")))
        return cores.get(f"GPU:{gpu[1]}" if gpu else f"TPU:{event.get('index_on_host')}", -1)

    def purpose_of(event: dict[str, object]) -> str | None:
        op = str(event.get("tf_op", "")).removeprefix(PATTERNS.no_op)
        return op or str(event.get("shape", "")).partition("{")[0] or None

    allocates = np.array([event["name"] == PATTERNS.allocation for event in groups], bool)[group]
    in_use = np.where(heap >= 0, heap + np.maximum(reserved, 0), -1)
    return memory.Events(
        rows,
        np.array(list(map(core_of, groups)), np.int64)[group],
        address,
        np.maximum(size, 0) * allocates,
        in_use,
        reserved,
        np.where(free >= 0, in_use + free, -1),
        timeline.strings.intern_all(map(purpose_of, groups))[group],
    )
