"""A GPNPU core's steps in program order, from the `step` args that its slices carry."""

from dataclasses import dataclass

import numpy as np

from gpnpu_perf.timeline.args import Array
from gpnpu_perf.timeline.model import Role, Timeline, is_transfer

NO_STEP = -1
_CYCLES_TO_RESUME = 8
_ON_CHIP = (Role.ON_CHIP_READ, Role.ON_CHIP_WRITE)


@dataclass(frozen=True)
class Steps:
    """The arrays have an entry per step, unless they say otherwise."""

    number: Array  # its `step` arg
    first: Array  # its first slice and its last: a compute step has up to two
    last: Array
    role: Array
    blocks: Array  # the core stays with it until it ends
    fetched: Array  # the core has left the step before, and has this one's code
    issue: Array  # it has an ELS slot too, if it needs one
    start: Array
    end: Array
    slot: Array  # the step whose ELS slot it takes over
    unmarked_wait: Array  # the transfer that held up its issue, though no step says so
    arrows: Array  # (transfer, a step that waits for it), a row per dependency
    of_slice: Array  # per slice: the step that it is, or whose code it fetches

    def __len__(self) -> int:
        return len(self.number)

    def latest(self, role: Role) -> Array:
        """The last step before each one that has this role."""
        own = np.where(self.role == role, np.arange(len(self)), NO_STEP)
        return np.maximum.accumulate(np.append(NO_STEP, own))[:-1]


def steps_of(timeline: Timeline, core: int) -> Steps:
    slices = timeline.slices
    number, numbered = timeline.args.column("step").numbers(timeline.strings)
    is_mark = (slices.role == Role.BLOCKED) & timeline.args.column("instruction").present
    is_step = is_mark | (slices.role == Role.COMPUTE) | is_transfer(slices.role)
    rows = np.flatnonzero(is_step & numbered & (slices.core == core))
    issued, stated = timeline.args.column("issue_cycle").numbers(timeline.strings)
    acts = np.where(stated, issued, slices.start)
    # A transfer that is issued between two slices of one number shows them to be two steps.
    computes = (slices.role == Role.COMPUTE) & (slices.end > slices.start)
    rows = rows[np.lexsort((number[rows], computes[rows], acts[rows]))]
    opens = np.diff(number[rows], prepend=-1) != 0
    first, last = rows[opens], rows[np.roll(opens, -1)]
    order = _in_queue_order(slices.role[first], slices.end[last])
    first, last = first[order], last[order]
    of_slice = np.full(len(slices), NO_STEP)
    of_slice[first] = of_slice[last] = np.arange(len(first))

    role, start, end = slices.role[first], slices.start[first], slices.end[last]
    moves, issue = is_transfer(role), acts[first]
    stays = np.append(issue[1:] >= end[:-1], True)[: len(first)]
    blocks = ~moves | (has_text(timeline, "mode", "blocking")[first] & stays)
    fetched = np.append(0, np.where(blocks, end, issue))[:-1]

    fills = np.flatnonzero((slices.role == Role.FETCH) & (slices.core == core))
    served = np.searchsorted(np.maximum.accumulate(issue), slices.end[fills])
    fills, served = fills[served < len(first)], served[served < len(first)]
    of_slice[fills] = served
    np.maximum.at(fetched, served, slices.end[fills])

    slot = _slots(np.flatnonzero(moves & ~np.isin(role, _ON_CHIP)), end, timeline, core)
    arrows = _arrows(timeline, of_slice)
    explained = np.maximum(fetched, np.where(slot != NO_STEP, end[slot], 0))
    by_core = arrows[~moves[arrows[:, 1]]]
    np.maximum.at(explained, by_core[:, 1], end[by_core[:, 0]])
    explained[is_mark[first]] = start[is_mark[first]]
    return Steps(
        number[first],
        first,
        last,
        role,
        blocks,
        fetched,
        np.where(moves, issue, fetched),
        start,
        end,
        slot,
        _unmarked_waits(explained, issue, end, moves),
        arrows,
        of_slice,
    )


def has_text(timeline: Timeline, key: str, text: str) -> Array:
    """Per slice, whether an arg has this value."""
    wanted = timeline.strings.find(text)
    return np.asarray((timeline.args.column(key).texts() == wanted) & (wanted >= 0))


def _in_queue_order(role: Array, end: Array) -> Array:
    """Where steps were numbered from their times, those of one cycle may have changed places."""
    order = np.arange(len(role))
    for queue in range(Role.OFF_CHIP_READ, Role.COLLECTIVE):
        own = np.flatnonzero(role == queue)
        order[own] = own[np.argsort(end[own], kind="stable")]
    return order


def _unmarked_waits(explained: Array, acts: Array, end: Array, moves: Array) -> Array:
    """A core that resumes late, just as a transfer ends, was waiting for it."""
    waits = np.full(len(end), NO_STEP)
    late = np.flatnonzero(acts > explained)
    if len(late) and moves.any():
        by_end = np.flatnonzero(moves)[np.argsort(end[moves], kind="stable")]
        holder = by_end[np.searchsorted(end[by_end], acts[late], "right") - 1]
        fits = (end[holder] > explained[late]) & (acts[late] - end[holder] <= _CYCLES_TO_RESUME)
        waits[late] = np.where(fits & (holder < late), holder, NO_STEP)
    return waits


def _slots(descriptors: Array, end: Array, timeline: Timeline, core: int) -> Array:
    """Once all slots are used, each descriptor takes that of the next one to retire."""
    slot = np.full(len(end), NO_STEP)
    late = descriptors[timeline.cores[core].queue_slots or len(descriptors) :]
    slot[late] = descriptors[np.argsort(end[descriptors], kind="stable")][: len(late)]
    return np.where(slot < np.arange(len(end)), slot, NO_STEP)


def _arrows(timeline: Timeline, of_slice: Array) -> Array:
    flows = timeline.flows
    source, sink = of_slice[flows.source], of_slice[flows.sink]
    known = (flows.source >= 0) & (source != NO_STEP) & (source < sink)
    known &= is_transfer(timeline.slices.role[flows.source])
    return np.stack([source[known], sink[known]], axis=1)
