"""The critical path and every operation's slack, as args.

They are worked out once, with the roles: the walk is a loop that SQL cannot do at scale.
"""

import numpy as np

from gpnpu_perf.timeline.args import Array, Column
from gpnpu_perf.timeline.loops.backwards import walk_backwards
from gpnpu_perf.timeline.model import Role, Timeline, is_transfer
from gpnpu_perf.timeline.steps import NO_STEP, Steps, has_text, steps_of

SLACK, CRITICAL = "slack_cycles", "critical"


def with_slack(timeline: Timeline) -> Timeline:
    if timeline.level == "coarse":
        return timeline
    slices = timeline.slices
    slack, critical = np.full(len(slices), -1), np.zeros(len(slices), bool)
    is_barrier = has_text(timeline, "instruction", "barrier")
    for core in range(len(timeline.cores)):
        steps = steps_of(timeline, core)
        rows = np.flatnonzero((steps.of_slice != NO_STEP) & (slices.role != Role.BLOCKED))
        entry = 2 * steps.of_slice[rows] + (slices.role[rows] != Role.FETCH)
        slack[rows], critical[rows] = (each[entry] for each in _walk(steps, is_barrier))
    columns = {SLACK: Column.of_integers(slack, slack >= 0)}
    return timeline.with_args(columns | {CRITICAL: Column.of_integers(critical, critical)})


def _walk(steps: Steps, is_barrier: Array) -> tuple[Array, Array]:
    held = np.flatnonzero((steps.unmarked_wait != NO_STEP) & ~is_transfer(steps.role))
    edges = [steps.arrows, np.stack([steps.unmarked_wait[held], held], axis=1)]
    for role in map(Role, np.unique(steps.role[is_transfer(steps.role)]).tolist()):
        follows = steps.role == role
        if role in (Role.ON_CHIP_READ, Role.ON_CHIP_WRITE):
            follows |= is_barrier[steps.first]
        ahead = steps.latest(role)
        later = np.flatnonzero(follows & (ahead != NO_STEP))
        edges.append(np.stack([ahead[later], later], axis=1))
    earlier, later = np.concatenate(edges).T
    offsets = np.append(0, np.cumsum(np.bincount(later, minlength=len(steps))))
    gate = np.where(steps.unmarked_wait != NO_STEP, steps.unmarked_wait, steps.slot)
    gate[held] = NO_STEP
    columns = (steps.blocks, steps.fetched, steps.issue, steps.end, gate, offsets)
    awaited = earlier[np.argsort(later, kind="stable")]
    slack, critical = walk_backwards(*(np.array(c, np.int64).data for c in (*columns, awaited)))
    return slack, critical
