"""A GPNPU core's steps in program order, from the `step` args that its slices carry."""

from dataclasses import dataclass

import numpy as np

from gpnpu_perf.timeline.args import Array
from gpnpu_perf.timeline.model import Role, Timeline, is_transfer

NO_STEP = -1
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
    number, numbered = timeline.args.column("step").integers()
    is_mark = (slices.role == Role.BLOCKED) & timeline.args.column("instruction").present
    is_step = is_mark | (slices.role == Role.COMPUTE) | is_transfer(slices.role)
    rows = np.flatnonzero(is_step & numbered & (slices.core == core))
    rows = rows[np.lexsort((slices.start[rows], number[rows]))]
    opens = np.diff(number[rows], prepend=-1) != 0
    first, last = rows[opens], rows[np.roll(opens, -1)]
    of_slice = np.full(len(slices), NO_STEP)
    of_slice[rows] = np.cumsum(opens) - 1

    role, start, end = slices.role[first], slices.start[first], slices.end[last]
    moves = is_transfer(role)
    blocks = ~moves | has_text(timeline, "mode", "blocking")[first]
    issued, stated = (each[first] for each in timeline.args.column("issue_cycle").integers())
    issue = np.where(stated, issued, start)
    fetched = np.append(0, np.where(blocks, end, issue))[:-1]

    fills = np.flatnonzero((slices.role == Role.FETCH) & (slices.core == core))
    served = np.searchsorted(np.maximum.accumulate(issue), slices.end[fills])
    fills, served = fills[served < len(first)], served[served < len(first)]
    of_slice[fills] = served
    np.maximum.at(fetched, served, slices.end[fills])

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
        _slots(np.flatnonzero(moves & ~np.isin(role, _ON_CHIP)), end, timeline, core),
        _arrows(timeline, of_slice),
        of_slice,
    )


def has_text(timeline: Timeline, key: str, text: str) -> Array:
    """Per slice, whether an arg has this value."""
    wanted = timeline.strings.find(text)
    return np.asarray((timeline.args.column(key).texts() == wanted) & (wanted >= 0))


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
    return np.stack([source, sink], axis=1)[known & is_transfer(timeline.slices.role[flows.source])]
