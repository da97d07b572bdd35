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
)
from gpnpu_perf.trace.capture.set_up import KINDS, set_up_of
from gpnpu_perf.trace.capture.steps import Batch, batch_named, find_steps
from gpnpu_perf.trace.timeline import Array, Kind, NewArgs, Timeline
from gpnpu_perf.trace.timeline.args import SparseColumn
from gpnpu_perf.trace.timeline.grouping import (
    distinct,
    group_slices,
    integers_at,
    is_among,
    meanings_of,
    present,
    texts_at,
)


def with_host_facts(events: HostEvents) -> Timeline:
    """Their timeline with the args in `host.ALL`, which are deferred."""
    timeline = events.timeline
    stated = (host.KIND, host.HOST_OP) if timeline.facts.states_host_events else ()
    keys = [key for key in host.ALL if key not in stated]
    return timeline.with_deferred_args(keys, lambda: _host_columns(events))


def _host_columns(events: HostEvents) -> NewArgs:
    timeline = events.timeline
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

    host_of_work = _hosts_of_work(events, listed)
    has_set_up = np.flatnonzero(set_up >= 0)
    process = events.process[listed]
    if not is_stated:  # the profiler's records of its own have no kind, and may have no process
        is_record = (events.kind[has_set_up] == HostKind.NONE) & (slices.core[has_set_up] < 0)
        records, hosts = has_set_up[is_record], distinct(process)
        of_records = np.repeat(hosts, len(records)) if len(hosts) == 1 else events.process[records]
        listed, process = np.append(listed, records), np.append(process, of_records)
    parent = np.full(count, -1, np.int32)
    for kinds in (OPS, (HostKind.ANNOTATION,), (HostKind.MODULE,), (HostKind.SOURCE,)):
        nesting = events.nesting(*kinds)
        parent[nesting.rows] = np.where((outer := nesting.parent) >= 0, slices.name[outer], -1)
    kind_names = timeline.strings.intern_all(k.name.lower() if k else "set_up" for k in HostKind)
    owner, on_device = _owners(timeline, process), events.kind[listed] == HostKind.DEVICE
    owner[on_device] = _device_owners(events, listed[on_device])
    device_work = work if (events.kind == HostKind.DEVICE).any() else work[:0]
    op_name = np.where(op >= 0, slices.name[op], -1)
    inferred = {
        host.KIND: texts_at(listed, kind_names[events.kind[listed]]),
        host.HOST_OP: texts_at(work, op_name),
    }
    return {
        **({} if is_stated else inferred),
        host.HOST_ID: integers_at(listed, listed),
        host.OWNER: integers_at(listed, owner),
        host.THREAD: integers_at(listed, slices.lane[listed]),
        host.PARENT: texts_at(listed, parent[listed]),
        host.IS_STEP: integers_at(steps, np.ones(len(steps), np.int64)),
        host.ITERATION: integers_at(work, found.iteration),
        host.SET_UP: texts_at(has_set_up, timeline.strings.intern_all(KINDS)[set_up[has_set_up]]),
        **_batches(events),
        host.SHAPE: _shapes(timeline, distinct(op[op >= 0])),
        host.HOST: integers_at(work, host_of_work),
        host.DEVICE: integers_at(device_work, _device_owners(events, device_work)),
        **{key: integers_at(work, rows) for key, rows in references.items()},
    }


def _batches(events: HostEvents) -> NewArgs:
    """The phase and tokens of each range that a server names as a step."""
    timeline = events.timeline
    rows = np.flatnonzero(events.named(is_among(events.kind, ANNOTATIONS), batch_named))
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
    threads = present(slices.lane[np.concatenate([*needed, events.work])])
    matters = np.zeros(len(events.timeline.lanes) + 1, bool)  # the last entry serves -1
    matters[threads] = matters[events.main_thread[threads]] = True
    return np.flatnonzero(kind.astype(bool) & matters[slices.lane])


def _owners(timeline: Timeline, process: Array) -> Array:
    """For each process, a number that no process of another capture is likely to have."""
    return np.asarray(host.capture_number(timeline) + 2 * (process + 1))


def _device_owners(events: HostEvents, rows: Array) -> Array:
    """For each slice, such a number for its core: an odd one, where those of processes are even."""
    core, process = events.slices.core, events.process
    core_of_process = np.zeros(len(events.timeline.processes) + 1, np.int64)
    core_of_process[process[events.work]] = core[events.work]
    core = np.where(core[rows] >= 0, core[rows], core_of_process[process[rows]])
    return np.asarray(host.capture_number(events.timeline) + 2 * core + 1)


def _hosts_of_work(events: HostEvents, listed: Array) -> Array:
    """Each activity's host. Without launches, all work is taken to be that of the only host."""
    launch = events.launch[events.work]
    hosts = distinct(events.process[listed[events.kind[listed] != HostKind.DEVICE]])
    only = _owners(events.timeline, hosts)[0] if len(hosts) == 1 else -1
    return np.where(launch >= 0, _owners(events.timeline, events.process[launch]), only)


def _shapes(timeline: Timeline, ops: Array) -> SparseColumn:
    """The shapes of these ops' inputs, as text."""

    def tidy(text: str) -> int:
        """Producers space their JSON differently, and a shape must have one spelling."""
        return timeline.strings.intern("".join(text.split()).replace(",", ", "))

    shape = np.full(len(ops), -1)
    for column in timeline.args.columns(*PATTERNS.shape_args, rows=ops):
        stated = column.are(Kind.JSON) | column.are(Kind.TEXT)
        shape[stated] = meanings_of(timeline, column.values[stated], tidy, np.int32)
    return texts_at(ops, shape)
