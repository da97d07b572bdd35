"""Why the core is blocked, in what order it runs, and what sharing a memory costs it."""

from dataclasses import dataclass, replace

import numpy as np

from gpnpu_perf.common.threads import both
from gpnpu_perf.trace.capture.devices import with_notes
from gpnpu_perf.trace.dialects.quadric.names import Engine
from gpnpu_perf.trace.dialects.quadric.transfers import Queues
from gpnpu_perf.trace.graph import NONE
from gpnpu_perf.trace.graph.gpnpu import (
    CONTENDED,
    CYCLES_TO_RESUME,
    HAND_OVER,
    OTHER_CORE_TRAFFIC,
    beats_the_memory,
    memory_cycles,
    rivals_of,
    texts_of_copies,
    time_with_others,
)
from gpnpu_perf.trace.graph.in_order import Stalls, WaitKind, slot_givers
from gpnpu_perf.trace.timeline import Array, Column, Role, Slices, Timeline, is_transfer
from gpnpu_perf.trace.timeline.grouping import distinct, is_among, present, sorted_by
from gpnpu_perf.trace.timeline.loops.search import count_up_to

# Why the core is blocked. Quadric's lane says only when.
#
# The core acts whenever it issues a transfer or fetches code, so those times cut the lane into
# single waits. A wait is for the transfer that ends with it, and is charged to the chain of
# transfers that move meanwhile.


@dataclass(frozen=True)
class BlockedLane:
    """Quadric's blocked slices, cut into stalls. A holder is -1 where nothing explains one."""

    stalls: Stalls
    slice: Array  # per stall: Quadric's slice that it is part of
    wait_start: Array  # per stall: when the core stopped
    wait_end: Array  # and when it resumed


def blocked_lane(slices: Slices, queues: Queues, slots: int | None) -> BlockedLane:
    """`slices` have their moving times."""
    cores = present(slices.core[slices.role == Role.BLOCKED])
    roles = [np.where(slices.core == core, slices.role, np.int8(Role.NONE)) for core in cores]
    parts = [_waits(slices, queues, role, slots) for role in roles or [np.empty(0, np.int8)]]
    waits = parts[0][1] if len(parts) == 1 else Stalls.joined(*(waits for _, waits in parts))
    wait, stalls = waits.charged(slices.end, queues.holdups)
    owner = np.concatenate([owner for owner, _ in parts])
    return BlockedLane(stalls, owner[wait], waits.start[wait], waits.end[wait])


def off_chip(role: Array) -> Array:
    return is_among(role, (Role.OFF_CHIP_READ, Role.OFF_CHIP_WRITE))


def _last_at_or_before(rows: Array, times: Array, when: Array) -> Array:
    """Of `rows`, the one with the latest time up to each `when`, or -1. Later rows win ties."""
    times = times[rows]
    if (times[1:] < times[:-1]).any():
        order = np.argsort(times, kind="stable")
        rows, times = rows[order], times[order]
    no_keys = np.zeros(max(len(rows), len(when)), np.int64).data
    count = count_up_to(no_keys[: len(rows)], times.data, no_keys[: len(when)], when.data)
    return np.asarray(np.append(-1, rows)[count])


def _waits(slices: Slices, queues: Queues, role: Array, slots: int | None) -> tuple[Array, Stalls]:
    """One core's waits, and the blocked slice that each lies in. `role` hides other cores."""
    blocked, fills = np.flatnonzero(role == Role.BLOCKED), np.flatnonzero(role == Role.FETCH)
    moves = np.flatnonzero(is_transfer(role))
    edges = np.append(blocked, fills)
    cuts = distinct(np.concatenate([slices.start[edges], slices.end[edges], queues.issue[moves]]))
    owner = _last_at_or_before(
        blocked[slices.end[blocked] > slices.start[blocked]], slices.start, cuts[:-1]
    )
    inside = (owner >= 0) & (slices.end[owner] > cuts[:-1])
    owner, start, end = owner[inside], cuts[:-1][inside], cuts[1:][inside]

    def last_to_end() -> Array:
        # Of transfers that end together, the core more likely waits for one that feeds it.
        by_issue = moves[np.argsort(queues.issue[moves], kind="stable")]
        is_off_chip = off_chip(role[by_issue])
        likely_last = np.append(by_issue[is_off_chip], by_issue[~is_off_chip])
        return _last_at_or_before(likely_last, slices.end, end)

    def last_issued() -> tuple[Array, Array]:
        descriptors = np.flatnonzero(off_chip(role))
        descriptors = descriptors[np.argsort(queues.issue[descriptors], kind="stable")]
        issued = _last_at_or_before(descriptors[::-1], queues.issue, end)
        return issued, slot_givers(descriptors, slices.end, slots)[issued]

    holder, latest = both(last_to_end, last_issued, len(role))
    holder[slices.end[holder] < np.maximum(end - CYCLES_TO_RESUME, start + 1)] = -1
    wanted, kind = holder.copy(), np.full(len(owner), WaitKind.DEPENDENCY, np.int8)

    # If the wait ends with the issue of a copy that takes a slot just freed, the queue was full.
    issued, giver = latest
    full = (issued >= 0) & (queues.issue[issued] == end) & (giver >= 0)
    full &= (holder >= 0) & (slices.end[giver] == slices.end[holder])
    kind[full], holder[full], wanted[full] = WaitKind.QUEUE_FULL, giver[full], issued[full]

    fill = _last_at_or_before(fills, slices.start, start)
    fetching = (fill >= 0) & (slices.end[fill] > start)
    kind[fetching], holder[fetching], wanted[fetching] = WaitKind.FETCH, fill[fetching], -1
    return owner, Stalls(start, end, kind, holder, wanted)


# The core's side of a Quadric trace: the order of its steps, and which transfers it stays with.


@dataclass(frozen=True)
class Waits:
    blocking: Array  # per slice: a PLS transfer that holds the core from issue to end
    last_stall: Array  # per wait that no other step accounts for


@dataclass(frozen=True)
class Program:
    step: Array  # per slice, or -1
    served: Array  # per slice: for an instruction fill, the slice that comes next, or -1
    stall_step: Array  # per stall: where the core stands
    wait_step: Array  # per wait that is a step of its own


def waits_of(slices: Slices, queues: Queues, blocked: BlockedLane) -> Waits:
    stalls, dependency = blocked.stalls, queues.holdups.dependency
    for_data = (stalls.kind == WaitKind.DEPENDENCY) | (stalls.kind == WaitKind.IN_ORDER_QUEUE)
    last = np.flatnonzero((stalls.end == blocked.wait_end) & (stalls.wanted >= 0) & for_data)
    wanted, since, resumed = stalls.wanted[last], blocked.wait_start[last], blocked.wait_end[last]
    # A PLS transfer is a blocking one if the core stops as it issues it.
    stays = ~off_chip(slices.role[wanted]) & (queues.issue[wanted] == since)
    blocking = np.zeros(len(slices), bool)
    blocking[wanted[stays]] = True

    # Any other wait is a step of its own, unless it ends with a compute step that names the data.
    computes = np.flatnonzero((slices.role == Role.COMPUTE) & (dependency >= 0))
    consumed_at = np.full(len(slices), np.iinfo(np.int64).max)
    np.minimum.at(consumed_at, dependency[computes], slices.start[computes])
    is_wait = ~stays & (consumed_at[wanted] != resumed)
    return Waits(blocking, last[is_wait])


def program_of(
    slices: Slices, queues: Queues, blocked: BlockedLane, waits: Waits, began_as: Array
) -> Program:
    """`began_as` is what `first_halves` gives."""
    stalls, blocking = blocked.stalls, waits.blocking

    # At one cycle: a wait ends, transfers are issued, and then something takes the core.
    continues = began_as >= 0
    rows = np.flatnonzero(is_transfer(slices.role) | (slices.role == Role.COMPUTE) & ~continues)
    holds = np.where(slices.role == Role.COMPUTE, 2 + (slices.end > slices.start), 3 * blocking)
    first = np.full(len(waits.last_stall), -1)
    core = np.append(slices.core[rows], slices.core[stalls.wanted[waits.last_stall]])
    time = np.append(queues.issue[rows], blocked.wait_end[waits.last_stall])
    keys = (np.append(column[rows], first) for column in (queues.pc, queues.flow_id, holds))
    order = np.lexsort((*keys, time, core))
    number = np.empty(len(order), np.int64)
    number[order] = np.arange(len(order)) - np.searchsorted(core[order], core[order])
    step = np.full(len(slices), -1)
    step[rows] = number[: len(rows)]
    step[continues] = step[began_as[continues]]

    stall_step = np.zeros(len(stalls.end), np.int64)
    served, slice_of = np.full(len(slices), -1), np.append(rows, first)
    for each in present(core):
        in_order = order[core[order] == each]
        fills = np.flatnonzero((slices.role == Role.FETCH) & (slices.core == each))
        following = np.searchsorted(time[in_order], slices.end[fills])
        served[fills] = np.append(slice_of[in_order], -1)[following]
        on_core = slices.core[blocked.slice] == each
        stall_step[on_core] = np.searchsorted(time[in_order], blocked.wait_end[on_core])
    held = (stalls.wanted >= 0) & blocking[stalls.wanted]
    stall_step = np.where(held, step[stalls.wanted], stall_step)
    return Program(step, served, stall_step, number[len(rows) :])


def first_halves(slices: Slices, engine: Array, pc: Array) -> Array:
    """Per ALU slice, the MAC slice of the same instruction that it follows at once, or -1."""
    rows = np.flatnonzero((slices.role == Role.COMPUTE) & (pc >= 0))
    rows = rows[sorted_by(slices.core[rows], slices.start[rows], slices.end[rows])]
    before, after = rows[:-1], rows[1:]
    joined = (engine[before] == Engine.MAC) & (engine[after] == Engine.ALU)
    joined &= (slices.end[before] == slices.start[after]) & (pc[before] == pc[after])
    joined &= slices.core[before] == slices.core[after]
    first = np.full(len(slices), -1)
    first[after[joined]] = before[joined]
    return first


# Whether a Quadric trace's cores share one memory, and what that cost each copy.
#
# The file does not say. The cores of a chip do share DDR, so we take it that these do unless their
# bytes could not have moved in the time.


_SEPARATE = (
    "its cores move more bytes than one memory could, so each is taken to have its own. If they "
    "share a faster one, give its rates with --ext-read-bw and --ext-write-bw"
)
_UNSLOWED = (
    "its cores' copies overlap without slowing each other, so on one memory the run would be "
    "longer than it shows. The floor `(shared)` still holds"
)


def with_shared_memory(timeline: Timeline, queues: Queues) -> tuple[Timeline, Array]:
    """Mark the cores that share. The array has each copy's cycles beside other cores' copies."""
    slices, earliest = timeline.slices, queues.holdups.earliest
    beside = np.zeros(len(slices), np.int64)
    if len(timeline.cores) < 2 or timeline.cores[0].memory_read_peak is None:
        return timeline, beside
    channels, active = memory_cycles(timeline, queues.nbytes), slices.core >= 0
    if (
        max(cycles.sum() for cycles in channels)
        > slices.end[active].max() - slices.start[active].min()
    ):
        return with_notes(timeline, _SEPARATE), beside
    timeline = replace(
        timeline, cores=tuple(replace(c, shares_memory=True) for c in timeline.cores)
    )
    if beats_the_memory(earliest, slices.end, channels):
        return with_notes(timeline, _UNSLOWED), beside
    for copies in map(np.flatnonzero, channels):
        beside[copies] = time_with_others(earliest[copies], slices.end[copies])
    return timeline, beside


def with_slowed_copies(timeline: Timeline, queues: Queues, beside: Array) -> Timeline:
    """`timeline` starts each copy where it would have to at its full rate.

    One that could have started earlier, and had company, was moving more slowly all along. It
    cannot have lost more time than it had company for.
    """
    if not beside.any():
        return timeline
    slices = timeline.slices
    lost = np.minimum(slices.start - queues.holdups.earliest, beside) * (beside > 0)
    if not lost.any():
        return timeline
    timeline = replace(timeline, slices=replace(slices, start=slices.start - lost))
    return timeline.with_args({CONTENDED: Column.of_integers(lost, lost > 0)})


def handed_over(timeline: Timeline, queues: Queues) -> Array:
    """Per slice, when the other core's transfer that it waits for ended, or 0."""
    slices, dependency = timeline.slices, queues.holdups.dependency
    crosses = (dependency != NONE) & (slices.core[dependency] != slices.core)
    return np.where(crosses, slices.end[dependency], 0)


def blame_other_cores(
    timeline: Timeline, queues: Queues, stalls: Stalls, blocked: Array, causes: Array
) -> tuple[Stalls, Array, Array]:
    """The stalls, their causes and what they wait on, where that is another core's transfer.

    `blocked` has the slice that each stall is a part of.
    """
    holder, dependency = stalls.holder.copy(), queues.holdups.dependency
    slices, given_at = timeline.slices, handed_over(timeline, queues)
    core = slices.core[blocked]
    # The queue may be full of copies that wait for another core.
    for_other = stalls.start < stalls.of_holder(given_at)
    holder[for_other] = dependency[holder[for_other]]
    # A wait that nothing on its core ends may end with a compute step that names the transfer.
    crossing = (slices.role == Role.COMPUTE) & (given_at > 0)
    for waiter in present(slices.core[crossing]):
        waits = np.flatnonzero((holder == NONE) & (core == waiter))
        sources = dependency[crossing & (slices.core == waiter)]
        source = _last_at_or_before(sources, slices.end, stalls.end[waits])
        fits = (source != NONE) & (stalls.end[waits] - slices.end[source] <= CYCLES_TO_RESUME)
        holder[waits[fits]] = source[fits]
    is_foreign = (holder != NONE) & (slices.core[holder] != core)
    causes, blamed = np.where(is_foreign, HAND_OVER, causes), np.where(is_foreign, holder, NONE)

    copies, slowed = np.flatnonzero(off_chip(slices.role)), causes == OTHER_CORE_TRAFFIC
    of_copies = slices.take(copies)
    stores = (of_copies.role == Role.OFF_CHIP_WRITE).astype(np.int64)
    asked = np.searchsorted(copies, holder[slowed])
    rivals = rivals_of(
        asked, of_copies.core.astype(np.int64), stores, of_copies.start, of_copies.end
    )
    blamed[slowed] = np.append(copies, NONE)[rivals]

    waiting_on, other = slices.name[holder], blamed[blamed != NONE]
    names = [waiter.name for waiter in timeline.cores]
    waiting_on[blamed != NONE] = texts_of_copies(
        slices.core[other], slices.name[other], timeline.strings, names.__getitem__
    )
    return replace(stalls, holder=holder), causes, waiting_on
