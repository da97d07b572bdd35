"""A TPU's lines: `XLA Modules` has the calls, and `XLA Ops` what runs in them."""

from dataclasses import dataclass, replace

import numpy as np

from gpnpu_perf.trace.capture.devices import (
    in_run_order,
    on_lanes,
    with_lane_per_core,
    with_notes,
    with_role,
)
from gpnpu_perf.trace.dialects.xla import hlo, lines
from gpnpu_perf.trace.dialects.xla.hlo import (
    Cost,
    Op,
    cause_of_waiting,
    transfer_args,
    transfer_role,
)
from gpnpu_perf.trace.dialects.xla.names import PATTERNS
from gpnpu_perf.trace.timeline import Args, Array, Role, Slices, Timeline
from gpnpu_perf.trace.timeline.grouping import (
    Lookup,
    factorize,
    group_slices,
    ragged_indices,
    with_group_args,
)

# A `*-start` op and its `*-done` as one transfer in flight, with arrows on to its user.


_MOST_UPDATES = 64  # between a start and its done


@dataclass(frozen=True)
class _OpSequence:
    """The ops by core and time. A position is an index into its arrays."""

    rows: Array  # the slice
    group: Array  # an index into `ops` and `costs`
    call: Array  # the module call that it is in
    ops: list[Op]
    costs: list[Cost]

    def positions_in(self, phase: str) -> Array:
        return np.flatnonzero(np.array([op.phase == phase for op in self.ops])[self.group])


def _with_transfers(timeline: Timeline, run: _OpSequence) -> Timeline:
    starts, dones = run.positions_in("start"), run.positions_in("done")
    start, done = _paired(run, starts, dones, timeline.slices.core)
    if lone := len(starts) + len(dones) - 2 * len(start):
        note = f"async starts or dones that lack their other half, and so a transfer: {lone:,}"
        timeline = with_notes(timeline, note)
    timeline = timeline.with_flows(*_arrows(run, start, done, dones, timeline.slices.core))
    return _with_flights(timeline, run, start, done) if len(start) else timeline


def _paired(run: _OpSequence, starts: Array, dones: Array, core: Array) -> tuple[Array, Array]:
    """Positions of starts, and of their dones."""
    number = {op.name: n for n, op in enumerate(run.ops) if op.phase == "start"}
    updates = {op.name: op for op in run.ops if op.phase == "update"}

    def awaited(done: Op) -> int:
        names = done.operands
        for _ in range(_MOST_UPDATES):
            if (update := next((updates[n] for n in names if n in updates), None)) is None:
                break
            names = update.operands
        # A loop passes the start to the done in a tuple, so that only the suffix is left.
        if not any("-start" in name or name in number for name in names):
            names = [done.start_by_suffix()]
        return next((number[name] for name in names if name in number), -1)

    key = np.array(
        [awaited(op) if op.phase == "done" else number.get(op.name, -1) for op in run.ops]
    )
    start = _latest(starts, key[run.group[starts]], dones, key[run.group[dones]])
    valid = (start >= 0) & (core[run.rows[start]] == core[run.rows[dones]])
    start, first = np.unique(start[valid], return_index=True)
    return start, dones[valid][first]


def _arrows(
    run: _OpSequence, start: Array, done: Array, dones: Array, core: Array
) -> tuple[Array, Array]:
    """From each start to its done, and from each done to the first op that takes its result."""
    number = {op.name: n for n, op in enumerate(run.ops) if op.phase == "done"}
    taken = [sorted({number[n] for n in op.operands if n in number}) for op in run.ops]
    counts = np.array([len(operands) for operands in taken])
    users = np.flatnonzero(counts[run.group])
    flat = np.array([n for operands in taken for n in operands], np.int64)
    wanted = flat[ragged_indices(counts, run.group[users])]
    users = np.repeat(users, counts[run.group[users]])
    key = np.array([number.get(op.name, -1) for op in run.ops])
    used = _latest(dones, key[run.group[dones]], users, wanted)
    valid = (used >= 0) & (run.call[used] == run.call[users])
    valid &= core[run.rows[used]] == core[run.rows[users]]
    used, first = np.unique(used[valid], return_index=True)
    return run.rows[np.append(start, used)], run.rows[np.append(done, users[valid][first])]


def _latest(positions: Array, keys: Array, askers: Array, wanted: Array) -> Array:
    """For each asker, the last of the positions before it that has the key it wants, or -1."""
    return np.where(wanted >= 0, Lookup(keys, positions, positions).last(wanted, askers - 1), -1)


def _with_flights(timeline: Timeline, run: _OpSequence, start: Array, done: Array) -> Timeline:
    """A slice from each start to its done, which carries the transfer's role and bytes."""
    group, examples = factorize(run.group[start].astype(np.int64) * len(run.ops) + run.group[done])
    roles, carried, waits = [], [], []
    for a, b in zip(
        run.group[start[examples]].tolist(), run.group[done[examples]].tolist(), strict=True
    ):
        first, last = run.ops[a], run.ops[b]
        roles.append(transfer_role(first, last))
        sizes = transfer_args(first, last, (run.costs[a], run.costs[b]))
        carried.append({"gpnpu_in_flight": 1, "done_op": last.name, **sizes})
        waits.append({"cause": cause_of_waiting(first, roles[-1]), "waiting_on": first.name})
    slices, start, done = timeline.slices, run.rows[start], run.rows[done]
    timeline = with_group_args(timeline, np.append(start, done), np.append(group, group), waits)
    timeline, lane = with_lane_per_core(timeline, start, "In flight")
    flights = Slices.of(
        lane,
        slices.start[start],
        slices.end[done],
        slices.name[start],
        role=np.array(roles, np.int8)[group],
        core=slices.core[start],
    )
    return timeline.with_slices(
        flights, Args(timeline.strings, len(group)).with_dicts(carried, group)
    )


def with_roles(timeline: Timeline, cores: list[int]) -> Timeline:
    rows = in_run_order(timeline, on_lanes(timeline, PATTERNS.op_lines, cores))
    if not len(rows):
        return timeline
    group, stats = group_slices(timeline, rows, ("long_name", "hlo_category", *hlo.STATS))
    ops = [Op(str(s.get("long_name", s["name"])), str(s.get("hlo_category", ""))) for s in stats]
    timeline = _with_short_names(timeline, rows, group, ops)
    is_leaf = ~lines.encloses_its_body(
        timeline, rows, np.array([o.is_container for o in ops])[group]
    )
    rows, group = rows[is_leaf], group[is_leaf]
    timeline = _noting_overlaps(timeline, rows)

    timeline = with_role(timeline, rows, np.array([_role(op) for op in ops], np.int8)[group])
    op_costs = [hlo.cost_of(op, op_stats) for op, op_stats in zip(ops, stats, strict=True)]
    args = [_args(op, cost) for op, cost in zip(ops, op_costs, strict=True)]
    timeline = with_group_args(timeline, rows, group, args)
    timeline, call = lines.with_recorded(timeline, rows, cores)
    return _with_transfers(timeline, _OpSequence(rows, group, call, ops, op_costs))


def _role(op: Op) -> Role:
    if op.phase or op.is_feed:
        return Role.BLOCKED
    return Role.COLLECTIVE if op.is_collective else Role.COMPUTE


def _args(op: Op, cost: hlo.Cost) -> dict[str, object]:
    if _role(op) == Role.BLOCKED:  # an async op's transfer has the bytes, and may refine the cause
        return {"cause": cause_of_waiting(op)}
    if op.is_collective:
        return {**cost.args(), **hlo.payload_args(op, cost)}
    target = op.target
    return {**cost.args(), **({"custom_call_target": target} if target else {})}


def _with_short_names(timeline: Timeline, rows: Array, group: Array, ops: list[Op]) -> Timeline:
    """Where an op has no display name, its whole HLO text is its name."""
    strings, name = timeline.strings, timeline.slices.name
    given = np.zeros(len(ops), np.int32)
    given[group] = name[rows]
    texts = [strings.get(at) for at in given.tolist()]
    if not any(" = " in text for text in texts):
        return timeline
    short = [op.name if " = " in text else text for op, text in zip(ops, texts, strict=True)]
    name = name.copy()
    name[rows] = strings.intern_all(short)[group]
    timeline = replace(timeline, slices=replace(timeline.slices, name=name))
    args = [{"long_name": text} if " = " in text else {} for text in texts]
    return with_group_args(timeline, rows, group, args)


def _noting_overlaps(timeline: Timeline, rows: Array) -> Timeline:
    slices = timeline.slices
    start, end = slices.start[rows], slices.end[rows]
    is_early = (start[1:] < end[:-1]) | (start[1:] == start[:-1])
    count = np.count_nonzero(is_early & (np.diff(slices.core[rows]) == 0))
    note = (
        f"ops that overlap the op before them, as after a clock correction: {count:,}. "
        "Their times are used as recorded, and shared time counts once"
    )
    return with_notes(timeline, note) if count else timeline
