"""Findings in which the device waits for its host."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpnpu_perf.analysis.replay.finding import UPPER_BOUND, Fix
from gpnpu_perf.analysis.replay.graph.capture import Capture
from gpnpu_perf.analysis.replay.graph.edits import Edit
from gpnpu_perf.analysis.replay.graph.judging import NAMES, Judge, largest, times
from gpnpu_perf.trace.capture.graph.streams import PATTERNS
from gpnpu_perf.trace.capture.host import IS_STEP, OPS, HostKind, Nesting, context_of
from gpnpu_perf.trace.graph import NONE, EdgeKind
from gpnpu_perf.trace.timeline import Array, Role, is_transfer
from gpnpu_perf.trace.timeline.grouping import Lookup, distinct_rows, factorize, texts_that

# Removing every sync is a lot to ask, so it is advice only if it far outdoes removing one.
_ALL_SYNCS_GAIN = 1.5
_FEW_VALUES = 1024  # bytes. So small a copy is a loss, a count or a constant, and not a batch


def launches(judge: Judge, capture: Capture) -> Iterator[Fix[Edit]]:
    streams, graph, batch = capture.streams, capture.graph, capture.batches
    counted = (batch != NONE) & (capture.in_scope & ~capture.is_set_up)[streams.rows]
    held_by = np.append(graph.edges.kind, NONE)[graph.holding_edge[capture.parts.arrival]]
    is_late = (held_by == EdgeKind.LAUNCH) & (streams.ahead != NONE) & ~capture.is_graphed
    late = np.flatnonzero(counted & is_late)
    if not len(late):
        return
    evidence = (
        f"{len(late):,} of the {counted.sum():,} activities in "
        f"{'the steps' if capture.steps.names else 'bursts of launches'} start only when the host "
        "has launched them: the device is ready sooner."
    )
    worst = late[batch[late] == np.bincount(batch[late]).argmax()][0]
    in_batch = batch == batch[worst]
    start, end = int(streams.start[in_batch].min()), int(streams.end[in_batch].max())
    place = judge.place_of(streams.rows[worst])._replace(start=start, end=end, operation=None)
    # The change goes around the whole step, so its place is the function that holds the loop.
    if capture.steps.names:
        marks = np.flatnonzero(capture.timeline.args.column(IS_STEP).present)
        loops = context_of(capture.events, marks).source
        loop = next(map(judge.name, loops[loops != NONE]), place.source)
        place = place._replace(source=loop, region=capture.steps.names[batch[worst]])
    else:
        place = place._replace(source=judge.name(_function_around(capture, streams.call[in_batch])))
    edits, _ = capture.launch_as_graphs(capture.unedited())
    graphed = int((capture.is_graphed & counted).sum())
    evidence += f" Graphs launch {graphed:,} of the others already." * bool(graphed)
    change = judge.remedy("launch_bound", *["graphed"] * bool(graphed))
    yield _after_the_loader(
        judge, capture, judge.replayed("launch_bound", edits, evidence, place, change=change)
    )


def _after_the_loader(judge: Judge, capture: Capture, graphs: Fix[Edit]) -> Fix[Edit]:
    """With graphs the host gets ahead, and hides a slow loader. The loader is the easier change."""
    finding, slices = graphs.finding, capture.slices
    if 2 * (slices.end - slices.start)[capture.is_loader].sum() <= finding.saving:
        return graphs
    for loader in loaders(judge, capture):
        both, _ = judge.together([graphs, loader])
        if 2 * (both.saving - loader.finding.saving) < finding.saving:
            change = (
                "Speed up the data loader first: that alone gives most of this saving. "
                f"Then {finding.change[0].lower()}{finding.change[1:]}"
            )
            return replace(graphs, finding=replace(finding, change=change))
    return graphs


def _function_around(capture: Capture, calls: Array) -> int:
    slices = capture.slices
    holds_all = (
        (capture.events.kind == HostKind.SOURCE)
        & (slices.lane == slices.lane[calls[0]])
        & (slices.start <= slices.start[calls].min())
        & (slices.end >= slices.end[calls].max())
    )
    rows = np.flatnonzero(holds_all)
    return int(rows[(slices.end - slices.start)[rows].argmin()]) if len(rows) else NONE


def syncs(judge: Judge, capture: Capture) -> Iterator[Fix[Edit]]:
    events, slices = capture.events, capture.slices
    calls = np.unique(capture.parts.waiting_call[capture.graph.edges.kind == EdgeKind.SYNC])
    calls = calls[(calls != NONE) & _of_launchers(capture)[calls]]
    context = context_of(events, calls)
    # One op may both copy and sync, and the user can only change the op.
    outermost = events.nesting(*OPS).outermost[context.op]
    is_op = (outermost != NONE) & (events.kind[outermost] == HostKind.OP)
    op = np.where(is_op, outermost, calls)
    source = np.where(context.source != NONE, slices.name[context.source], NONE)
    site, sites = distinct_rows(slices.name[op], source)
    best, all_edits = 0, capture.stop_waiting(calls)
    for number in largest(site, (slices.end - slices.start)[calls]):
        waits, ops = calls[site == number], np.unique(op[site == number])
        name, facts = judge.name(ops[0]), _facts_of_sync(capture, ops)
        if "pageable" in facts:
            kind, does = "pageable_copy", "stops the host for a copy from pageable memory"
        else:
            kind, does = "blocking_sync", "stops the host until the device has caught up"
        evidence = f"'{name}' {does}, {times(len(ops))}. The device then runs out of work."
        if "pageable" in facts and "small" not in facts:
            evidence += " The saving is for the wait alone, though pinned copies are faster too."
        place, edits = judge.place_of(judge.longest(waits), name), capture.stop_waiting(waits)
        # A value that stays on the device is not copied either. A server has to read its tokens.
        if {"to host", "small"} <= set(facts) and "serving" not in judge.facts:
            edits += capture.scale_host(ops, 0, set_up=False)
            edits += capture.scale_work(capture.work_of(ops), 0)
            all_edits += edits
        fix = judge.replayed(kind, edits, evidence, place, change=judge.remedy(kind, *facts))
        best = max(best, fix.finding.saving)
        yield fix
    if len(sites) > 1:
        evidence = (
            f"The host waits for the device at {len(sites):,} places. With only one of them "
            "gone, it stops at the next. The longest wait is here."
        )
        place, change = judge.place_of(judge.longest(calls)), judge.remedy("blocking_sync", "many")
        fix = judge.replayed("blocking_sync", all_edits, evidence, place, change=change)
        if fix.finding.saving > _ALL_SYNCS_GAIN * best:
            yield fix


def _facts_of_sync(capture: Capture, ops: Array) -> list[str]:
    """Why the ops of one place wait, as the remedies tell it apart."""
    timeline, streams, rows = capture.timeline, capture.streams, capture.work_of(ops)
    if not len(rows) and np.isin(ops, streams.calls_named(PATTERNS.stream_sync)).all():
        # With no op around them, a copy and its sync are two calls in a row.
        last = Lookup(streams.thread, streams.issued).last
        launched = last(capture.slices.lane[ops], capture.slices.start[ops])
        if (launched != NONE).all() and is_transfer(streams.role[launched]).all():
            rows = streams.rows[launched[~streams.is_collective[launched]]]
    role, names = capture.slices.role[rows], capture.slices.name[rows]
    name = timeline.strings.get(capture.slices.name[ops[0]])
    if NAMES.reads_a_value.search(name):  # some of ROCm's records give no size or a wrong direction
        return ["to host", "small"]
    if not len(rows):
        return ["free" if NAMES.frees.search(name) else "bare"]
    nbytes, is_sized = (column[rows] for column in timeline.args.column("bytes").integers())
    is_upload, is_download = role == Role.OFF_CHIP_READ, role == Role.OFF_CHIP_WRITE
    facts = {
        "pageable": texts_that(timeline, names[is_upload], PATTERNS.pageable_copy.match).any(),
        "to device": is_upload.any() and not is_download.any(),
        "to host": is_download.all(),
        "computes": is_download.any() and (role == Role.COMPUTE).any(),
        "small": is_sized.any() and nbytes[is_sized].max() <= _FEW_VALUES,
    }
    return [fact for fact, holds in facts.items() if holds]


def host_copies(judge: Judge, capture: Capture) -> Iterator[Fix[Edit]]:
    """The time of the copies themselves. The host's waits for them are other findings."""
    timeline, rows = judge.timeline, capture.streams.rows
    nbytes = timeline.args.column("bytes").integers()[0]
    crosses = np.isin(capture.streams.role, (Role.OFF_CHIP_READ, Role.OFF_CHIP_WRITE))
    rows = rows[crosses & (capture.in_scope & ~capture.is_set_up & (nbytes > _FEW_VALUES))[rows]]
    if len(rows):
        seconds = (capture.slices.end - capture.slices.start)[
            rows
        ].sum() / timeline.ticks_per_second
        evidence = (
            f"The run waits for copies to or from the host: {len(rows):,}, at "
            f"{nbytes[rows].sum() / max(seconds, 1e-9) / 1e9:,.1f} GB/s."
        )
        pageable = texts_that(timeline, capture.slices.name[rows], PATTERNS.pageable_copy.match)
        change = judge.remedy("exposed_transfer", "pageable" if pageable.any() else "pinned")
        yield judge.scaled("exposed_transfer", rows, 0, evidence, change)


def loaders(judge: Judge, capture: Capture) -> Iterator[Fix[Edit]]:
    if len(rows := np.flatnonzero(capture.is_loader & _of_launchers(capture))):
        evidence = f"The host launches nothing while it fetches a batch, {times(len(rows))}."
        place = judge.place_of(worst := judge.longest(rows), judge.name(worst))
        has_workers = bool(NAMES.loader_with_workers.search(place.operation or ""))
        change = judge.remedy("data_loader", *["workers"] * has_workers)
        edits = capture.remove_host(rows, set_up=False)
        yield judge.replayed("data_loader", edits, evidence, place, change=change)


def slow_host_ops(judge: Judge, capture: Capture) -> Iterator[Fix[Edit]]:
    """Single long ops, which a graph of launches does not explain."""
    slices, nesting = capture.slices, capture.events.nesting(HostKind.OP, HostKind.CALL)
    length, rows = slices.end - slices.start, nesting.rows[nesting.parent < 0]
    issued = Lookup(capture.streams.process, capture.streams.issued).count
    process = capture.events.process[rows]
    launches = issued(process, slices.end[rows]) - issued(process, slices.start[rows] - 1)
    # An op that is long for all that it launches, such as a compiled model, is `launch_bound`.
    rows = rows[length[rows] > capture.longest_pause * np.maximum(launches, 1)]
    rows = rows[_of_launchers(capture)[rows]]
    rows = rows[Nesting(slices, capture.is_loader).around(rows) == NONE]
    # A long sync is a wait, even where the capture lacks the work that it waits for.
    rows = np.setdiff1d(rows, capture.streams.sync_calls)
    names, _ = factorize(slices.name[rows].astype(np.int64))
    for number in largest(names, length[rows]):
        ops = rows[names == number]
        place = judge.place_of(judge.longest(ops), judge.name(ops[0]))
        evidence = (
            f"The device runs out of work while the host is in '{place.operation}', which "
            f"is slow {times(len(ops))}."
        )
        edits = capture.scale_host(ops, 0, set_up=False)
        # The first call of an op may load a library, and then outweighs all the others.
        recurs = (
            np.bincount(slices.lane[ops]).max() > 2 and 2 * length[ops].max() < length[ops].sum()
        )
        change = judge.remedy("slow_host_op", *["recurs"] * bool(recurs))
        yield judge.replayed("slow_host_op", edits, evidence, place, UPPER_BOUND, change=change)


def _of_launchers(capture: Capture) -> Array:
    """Per slice, whether it is in the scope, no set-up, and in a process that launches work."""
    launches = np.isin(capture.events.process, capture.streams.process)
    return np.asarray(capture.in_scope & ~capture.is_set_up & launches)
