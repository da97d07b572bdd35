"""The host's side of a capture as args, so that both engines and every format have it.

Slices refer to each other by `gpnpu_host_id`, since a slice's place in a file is not kept. Listed
slices find their cores through `gpnpu_owner`, which equals `gpnpu_host` or `gpnpu_device` on those
cores' activities. These owners are hashes, so that they stay apart when ranks are merged.
"""

import numpy as np

from gpnpu_perf.trace.capture import host
from gpnpu_perf.trace.capture.host import (
    ANNOTATIONS,
    OPS,
    PATTERNS,
    HostEvents,
    HostKind,
    context_of,
    main_threads,
)
from gpnpu_perf.trace.capture.set_up import KINDS, set_up_of
from gpnpu_perf.trace.capture.steps import Batch, batch_named, find_steps
from gpnpu_perf.trace.timeline import Array, Column, Kind, NewArgs, Timeline
from gpnpu_perf.trace.timeline.grouping import group_slices, integers_at, texts_at


def with_host_facts(timeline: Timeline) -> Timeline:
    """The timeline with the args in `host.ALL`, which are deferred."""
    stated = (host.KIND, host.HOST_OP) if timeline.facts.states_host_events else ()
    keys = [key for key in host.ALL if key not in stated]
    return timeline.with_deferred_args(keys, lambda: _host_columns(timeline))


def _host_columns(timeline: Timeline) -> NewArgs:
    events = HostEvents(timeline)
    slices, work, count = events.slices, events.work, len(events.slices)
    launch, is_stated = events.launch[work], timeline.facts.states_host_events
    # With no device, the host's own ops are the work.
    context = context_of(events, np.where(events.kind[work] == HostKind.OP, work, launch))
    op = np.where(events.kind[work] == HostKind.OP, work, context.op)
    set_up = set_up_of(events)
    found = find_steps(events, set_up)
    steps = found.marks
    references = {
        host.LAUNCH_ID: launch,
        host.OP_ID: np.full(len(work), -1) if is_stated else op,
        host.ANNOTATION_ID: context.annotation,
        host.MODULE_ID: context.module,
        host.SOURCE_ID: context.source,
    }
    listed = _listed(events, [launch[launch >= 0], steps])

    owner = _owners(timeline, events.process)
    host_of_work = _hosts_of_work(events, owner, listed)
    if not is_stated:  # the profiler's records of its own have no kind, and may have no process
        records = np.flatnonzero((set_up >= 0) & (events.kind == HostKind.NONE) & (slices.core < 0))
        hosts, listed = np.unique(owner[listed]), np.union1d(listed, records)
        owner[records] = hosts[0] if len(hosts) == 1 else owner[records]
    parent = np.full(count, -1)
    for kinds in (OPS, (HostKind.ANNOTATION,), (HostKind.MODULE,), (HostKind.SOURCE,)):
        nesting = events.nesting(*kinds)
        parent[nesting.rows] = np.where(nesting.parent >= 0, slices.name[nesting.parent], -1)
    kind_names = timeline.strings.intern_all(k.name.lower() if k else "set_up" for k in HostKind)
    on_device, device = events.kind == HostKind.DEVICE, _device_owners(events, owner)
    owned = np.where(on_device, device, owner)
    op_name = np.where(op >= 0, slices.name[op], -1)
    inferred = {
        host.KIND: texts_at(listed, kind_names[events.kind[listed]]),
        host.HOST_OP: texts_at(work, op_name),
    }
    return {
        **({} if is_stated else inferred),
        host.HOST_ID: integers_at(listed, listed),
        host.OWNER: integers_at(listed, owned[listed]),
        host.THREAD: integers_at(listed, slices.lane[listed]),
        host.PARENT: texts_at(listed, parent[listed]),
        host.IS_STEP: integers_at(steps, np.ones(len(steps), np.int64)),
        host.ITERATION: integers_at(work, found.iteration),
        host.SET_UP: Column.of_texts(timeline.strings.intern_all([*KINDS, None])[set_up]),
        **_batches(events),
        host.SHAPE: Column.of_texts(_shapes(timeline, op[op >= 0])),
        host.HOST: integers_at(work, host_of_work),
        host.DEVICE: integers_at(work, np.where(on_device.any(), device[work], -1)),
        **{key: integers_at(work, rows) for key, rows in references.items()},
    }


def _batches(events: HostEvents) -> NewArgs:
    """The phase and tokens of each range that a server names as a step."""
    timeline = events.timeline
    rows = np.flatnonzero(events.named(np.isin(events.kind, ANNOTATIONS), batch_named))
    group, groups = group_slices(timeline, rows)
    batches = [batch_named(str(entry["name"])) or Batch(None, None) for entry in groups]
    phases = timeline.strings.intern_all(batch.phase for batch in batches)
    tokens = np.array([-1 if batch.tokens is None else batch.tokens for batch in batches], np.int64)
    return {
        host.PHASE: texts_at(rows, phases[group]),
        host.TOKENS: integers_at(rows, tokens[group]),
    }


def _listed(events: HostEvents, needed: list[Array]) -> Array:
    """The slices of the threads that matter: those that launch work, and those they work for."""
    slices, kind = events.slices, events.kind
    if events.timeline.facts.states_host_events:
        return np.flatnonzero(kind)
    threads = np.unique(slices.lane[np.concatenate([*needed, events.work])])
    threads = np.append(threads, main_threads(events)[threads])
    return np.flatnonzero((kind != HostKind.NONE) & np.isin(slices.lane, threads))


def _owners(timeline: Timeline, process: Array) -> Array:
    """Per slice, a number for its process that no process of another capture is likely to have."""
    return np.asarray(host.capture_number(timeline) + 2 * (process + 1))


def _device_owners(events: HostEvents, owner: Array) -> Array:
    """Per slice, such a number for its core: an odd one, where those of processes are even."""
    core, process = events.slices.core, events.process
    core_of_process = np.zeros(len(events.timeline.processes) + 1, np.int64)
    core_of_process[process[events.work]] = core[events.work]
    return np.asarray(
        (owner >> 20 << 20) + 2 * np.where(core >= 0, core, core_of_process[process]) + 1
    )


def _hosts_of_work(events: HostEvents, owner: Array, listed: Array) -> Array:
    """Each activity's host. Without launches, all work is taken to be that of the only host."""
    launch = events.launch[events.work]
    on_hosts = listed[events.kind[listed] != HostKind.DEVICE]
    only = np.unique(owner[on_hosts])
    return np.where(launch >= 0, owner[launch], only[0] if len(only) == 1 else -1)


def _shapes(timeline: Timeline, ops: Array) -> Array:
    """Per slice, the shapes of an op's inputs as text, or -1."""
    shape = np.full(len(timeline.slices), -1)
    for key in PATTERNS.shape_args:
        column = timeline.args.column(key)
        stated = ops[np.isin(column.kinds[ops], (Kind.JSON, Kind.TEXT))]
        texts, text_of = np.unique(column.values[stated], return_inverse=True)
        # Producers space their JSON differently, and a shape must have one spelling.
        tidy = ("".join(timeline.strings.get(text).split()) for text in texts.tolist())
        shape[stated] = timeline.strings.intern_all(t.replace(",", ", ") for t in tidy)[text_of]
    return shape
