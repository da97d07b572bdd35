"""What was recovered, as the slices and args that our own traces have.

Most reports read only the times and the causes, so the other args are deferred.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np

from gpnpu_perf.common.threads import both
from gpnpu_perf.trace.dialects.quadric.names import Engine
from gpnpu_perf.trace.dialects.quadric.stalls import (
    BlockedLane,
    Program,
    Waits,
    blame_other_cores,
    blocked_lane,
    first_halves,
    handed_over,
    off_chip,
    program_of,
    waits_of,
)
from gpnpu_perf.trace.dialects.quadric.transfers import CYCLE_ARGS, Queues
from gpnpu_perf.trace.graph.gpnpu import CAUSES, CONTENDED, ON_MACS, causes_of, with_contention
from gpnpu_perf.trace.graph.in_order import WaitKind
from gpnpu_perf.trace.timeline import (
    Args,
    Array,
    Column,
    Flows,
    Lane,
    NewArgs,
    Role,
    Slices,
    Timeline,
    is_transfer,
)
from gpnpu_perf.trace.timeline.args import SparseColumn
from gpnpu_perf.trace.timeline.grouping import factorize, factorize_rows, is_among, present

_INSTRUCTIONS = {
    Role.COMPUTE: "compute",
    Role.OFF_CHIP_READ: "load",
    Role.OFF_CHIP_WRITE: "store",
    Role.ON_CHIP_READ: "read",
    Role.ON_CHIP_WRITE: "write",
}
_STEP_ARGS = (
    "step",
    "wanted",
    "dependency",
    "mode",
    "pc",
    "instruction",
    "vendor_instruction",
    ON_MACS,
)
_TRANSFER_ARGS = ("issue_cycle", "ready_cycle", "bandwidth_B_per_cycle", "flow_id")
_Added = tuple[Slices, Args]


def as_ours(timeline: Timeline, engine: Array, queues: Queues, slots: int | None) -> Timeline:
    """`timeline` has the moving times of its transfers."""
    slices = timeline.slices
    blocked, began_as = both(
        lambda: blocked_lane(slices, queues, slots),
        lambda: first_halves(slices, engine, queues.pc),
        len(slices),
    )
    waits = waits_of(slices, queues, blocked)
    program = cache(partial(program_of, slices, queues, blocked, waits, began_as))

    # The cycle args hold the enqueue times, which are no longer the slices'.
    recorded = replace(timeline, args=timeline.args.without(*CYCLE_ARGS))
    timeline = recorded.with_deferred_args(["bytes"], partial(_sizes, slices, queues))
    timeline = timeline.with_deferred_args(_TRANSFER_ARGS, partial(_transfer_args, slices, queues))
    timeline = timeline.with_deferred_args(
        _STEP_ARGS, lambda: _step_args(recorded, engine, queues, waits, program())
    )
    timeline, queued = _queue_entries(timeline, queues, program)
    added = (
        queued,
        _stalls(recorded, queues, blocked, program),
        _wait_marks(recorded, queues, blocked, waits, program),
    )
    # The ALU's part of a step needs no arrow of its own. Each mark gets one from what it awaited.
    drawn, awaited = began_as[queues.arrows.sink] < 0, blocked.stalls.wanted[waits.last_stall]
    is_kept = np.ones(len(slices), bool)
    is_kept[blocked.slice] = False  # the stalls replace them
    kept, moved = np.flatnonzero(is_kept), np.cumsum(is_kept) - 1
    flows, ours = timeline.flows, queues.arrows
    stays = (flows.source >= 0) & is_kept[flows.source] & is_kept[flows.sink]
    slices = slices.take_and_append(kept, [part for part, _ in added])
    marks = np.arange(len(slices) - len(awaited), len(slices))
    source = moved[np.concatenate([flows.source[stays], ours.source[drawn], awaited])]
    sink = np.append(moved[np.append(flows.sink[stays], ours.sink[drawn])], marks)
    args = Args.concatenate([timeline.args.take(kept), *(part for _, part in added)])
    return replace(timeline, slices=slices, args=args, flows=Flows(source, sink), parents=None)


def _sizes(slices: Slices, queues: Queues) -> NewArgs:
    """Apart from a transfer's other args, since a floor needs only this one."""
    rows = np.flatnonzero(is_transfer(slices.role) & (queues.nbytes >= 0))
    return {"bytes": SparseColumn(rows, Column.of_integers(queues.nbytes[rows]))}


def _transfer_args(slices: Slices, queues: Queues) -> NewArgs:
    rows = np.flatnonzero(is_transfer(slices.role))
    nbytes, cycles = queues.nbytes[rows], slices.end[rows] - slices.start[rows]
    rate = np.round(nbytes / np.maximum(cycles, 1), 3)
    columns = {
        "issue_cycle": Column.of_integers(queues.issue[rows]),
        "ready_cycle": Column.of_integers(queues.holdups.ready[rows]),
        "bandwidth_B_per_cycle": Column.of_reals(rate, (nbytes >= 0) & (cycles > 0)),
        "flow_id": Column.of_integers(queues.flow_id[rows]),
    }
    return {key: SparseColumn(rows, column) for key, column in columns.items()}


def _step_args(
    timeline: Timeline, engine: Array, queues: Queues, waits: Waits, program: Program
) -> dict[str, Column]:
    slices, strings = timeline.slices, timeline.strings
    instruction = strings.intern_all(_INSTRUCTIONS.get(role) for role in Role)[slices.role]
    modes = strings.intern_all(("buffered", "blocking"))[waits.blocking.astype(np.int8)]
    sees_waits = is_among(slices.core, present(slices.core[slices.role == Role.BLOCKED]))
    on_chip = is_transfer(slices.role) & ~off_chip(slices.role)
    awaited = queues.holdups.dependency
    is_ours = (awaited >= 0) | ~timeline.args.column("dependency").present
    their_text = timeline.args.column("instruction").texts()
    return {
        "step": Column.of_integers(program.step, program.step >= 0),
        "dependency": Column.of_integers(
            np.where(awaited >= 0, queues.flow_id[awaited], 0), (program.step >= 0) & is_ours
        ),
        "mode": Column.of_texts(modes, on_chip & sees_waits),
        "wanted": Column.of_texts(slices.name[program.served], program.served >= 0),
        ON_MACS: Column.of_integers(np.ones(len(slices), np.int64), engine == Engine.MAC),
        "pc": Column.of_integers(queues.pc, queues.pc >= 0),
        "instruction": Column.of_texts(instruction),
        "vendor_instruction": Column.of_texts(their_text, instruction >= 0),
    }


def _queue_entries(
    timeline: Timeline, queues: Queues, program: Callable[[], Program]
) -> tuple[Timeline, _Added]:
    """A descriptor holds its ELS slot until it retires. A read is queued until it moves.

    The timeline that comes back has their lanes.
    """
    slices, strings, lanes = timeline.slices, timeline.strings, list(timeline.lanes)
    held_up = (slices.role == Role.ON_CHIP_READ) & (slices.start > queues.issue)
    rows = np.flatnonzero(off_chip(slices.role) | held_up)
    descriptor = off_chip(slices.role[rows])
    lane_of, examples = factorize(2 * slices.core[rows] + descriptor)
    for example in examples.tolist():
        beside = lanes[slices.lane[rows[example]]]
        name = "ELS queue" if descriptor[example] else "PLS queue"
        lanes.append(Lane(name, beside.process, order=beside.order))
    name_of, examples = factorize(slices.name[rows])
    names = (f"queued {strings.get(name)}" for name in slices.name[rows[examples]].tolist())
    queued = Slices.of(
        len(timeline.lanes) + lane_of,
        queues.issue[rows],
        np.where(descriptor, slices.end[rows], slices.start[rows]),
        strings.intern_all(names)[name_of],
        role=Role.QUEUED,
        core=slices.core[rows],
    )
    args = Args(strings, len(rows)).with_deferred(
        ["step"], lambda: {"step": Column.of_integers(program().step[rows])}
    )
    return replace(timeline, lanes=tuple(lanes)), (queued, args)


def _stalls(
    timeline: Timeline, queues: Queues, blocked: BlockedLane, program: Callable[[], Program]
) -> _Added:
    slices, strings, stalls = timeline.slices, timeline.strings, blocked.stalls
    row: Array | slice = slice(None)
    causes = causes_of(stalls.kind, ~off_chip(slices.role[stalls.holder]))
    waiting_on = slices.name[stalls.holder]
    if len(timeline.cores) > 1:
        row, contended = np.arange(len(stalls.end)), timeline.args.column(CONTENDED).integers()[0]
        for moment in (handed_over(timeline, queues), slices.end - contended):
            part, stalls = stalls.cut_at(moment)
            row = row[part]
        causes = with_contention(causes[row], stalls, slices.end, contended)
        stalls, causes, waiting_on = blame_other_cores(
            timeline, queues, stalls, blocked.slice[row], causes
        )
    known, is_wanted = stalls.holder >= 0, stalls.wanted >= 0
    cause = strings.intern_all(CAUSES)[causes]
    whole = blocked.slice[row]
    name = np.where(known, cause, slices.name[whole])
    lane, category, core = slices.lane[whole], slices.category[whole], slices.core[whole]
    parts = Slices.of(lane, stalls.start, stalls.end, name, category, Role.BLOCKED, core)

    def details() -> dict[str, Column]:
        return {
            "dependency": Column.of_integers(queues.flow_id[stalls.holder], is_wanted),
            "wanted": Column.of_texts(slices.name[stalls.wanted], is_wanted),
        }

    kind = strings.intern_all(kind.name.lower() for kind in WaitKind)[stalls.kind]
    texts = {"cause": cause, "waiting_on": waiting_on, "wait_kind": kind}
    why, examples = factorize_rows([np.where(known, ids, -1) for ids in texts.values()])
    reasons = {key: Column.of_texts(ids[examples], known[examples]) for key, ids in texts.items()}
    args = timeline.args.take(whole).with_columns(reasons, why)
    args = args.with_deferred(("dependency", "wanted"), details)
    return parts, args.with_deferred(
        ["step"], lambda: {"step": Column.of_integers(program().stall_step[row])}
    )


def _wait_marks(
    timeline: Timeline,
    queues: Queues,
    blocked: BlockedLane,
    waits: Waits,
    program: Callable[[], Program],
) -> _Added:
    """A slice of no length where each wait ends."""
    stalls, rows = blocked.stalls, waits.last_stall
    names = np.full(len(rows), timeline.strings.intern("wait"), np.int32)
    marks = timeline.slices.take(blocked.slice[rows])

    def columns() -> dict[str, Column]:
        return {
            "step": Column.of_integers(program().wait_step),
            "dependency": Column.of_integers(queues.flow_id[stalls.wanted[rows]]),
            "instruction": Column.of_texts(names),
        }

    args = Args(timeline.strings, len(rows))
    marks = replace(marks, start=stalls.end[rows], end=stalls.end[rows], name=names)
    return marks, args.with_deferred(("step", "dependency", "instruction"), columns)
