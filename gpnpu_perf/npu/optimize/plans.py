"""The search over changes to the whole kernel: fewer bytes and fused layers, then a new schedule.

Such a change may gain nothing until the copies are timed anew. So each is judged by the kernel
that `reschedule_copies` makes of it, and the next is made to the kernel before that.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel import rewrites
from gpnpu_perf.npu.optimize.bottlenecks import Bottleneck, Call, Change
from gpnpu_perf.npu.optimize.bottlenecks.bottleneck import Kind, stalls_by_name, total
from gpnpu_perf.npu.optimize.bottlenecks.waste import factors_with, holding, is_one_tile
from gpnpu_perf.npu.optimize.search import Budget, Improvement, Step, applied
from gpnpu_perf.npu.optimize.simulated import NEGLIGIBLE_SHARE, Repeated, Simulated, Stall
from gpnpu_perf.trace.graph.in_order import WaitKind

_NEAR_THE_FLOOR = 1.02  # no other order of the steps is worth trying
_WORK_TO_HIDE_A_WAIT = (0.5, 0.8, 1.2, 2.5)  # as multiples of that wait
_FINER_BANDS = (20, 40)  # each arrives sooner, but is one more copy and may repeat the exchanges
_MOST_NAMES = 4  # in a selection, before a pattern is easier to read
_FINER_COPIES = 32  # OCM's size over that of the largest copy

Candidate = tuple[Kind, Change]


@dataclass(frozen=True)
class _Plan:
    changes: list[Step]
    unscheduled: Simulated
    rescheduling: Step | None = None

    @property
    def result(self) -> Simulated:
        return self.rescheduling.after if self.rescheduling else self.unscheduled


def best_plan(start: Simulated, budget: Budget) -> list[Step]:
    """The steps of the best plan found, each of which saves some cycles."""
    if not budget.spend():
        return []
    best = _scheduled(_Plan([], start))
    useless: set[str] = set()
    while better := _best_extension(best, budget, useless):
        best = better
    if budget.spend():
        finer = _scheduled(best, start.machine.ocm_size // _FINER_COPIES)
        best = min(best, finer, key=lambda plan: plan.result.cost)
    return _each_saving([*best.changes, *filter(None, [best.rescheduling])])


def explained(step: Step) -> Improvement:
    """A plan's step answers the waits that it shortens most, by the name of their copy."""
    before, after = (stalls_by_name(run) for run in (step.before, step.after))
    if not before:  # only fetches held the core
        first = step.before.positions_of(p.Step)[0]
        before = {step.before.step_at(first).name: [Stall(first, 0, 0, WaitKind.FETCH, first, 0)]}
    name = max(before, key=lambda name: total(before[name]) - total(after.get(name, ())))
    stalls, old, new = sorted(before[name]), step.before, step.after
    evidence = (
        f"The core waits {total(old.stalls):,} cycles, {total(stalls):,} of them for '{name}'. "
        f"After the change it waits {total(new.stalls):,}."
    )
    if new.ddr_bytes < old.ddr_bytes:
        evidence += f" DDR traffic falls from {old.ddr_bytes:,} to {new.ddr_bytes:,} B."
    about = step.kind, stalls[0].holder, stalls, step.saving, evidence
    bottleneck = Bottleneck(*about, iter(()), is_spread=True)
    return Improvement(step.kind, step.change, old, new, bottleneck)


def _best_extension(plan: _Plan, budget: Budget, useless: set[str]) -> _Plan | None:
    best = plan
    for kind, change in _candidates(plan):
        at_floor = best.result.cycles <= _NEAR_THE_FLOOR * best.result.lasting_floor
        if change.words in useless or (change.reorders and at_floor and best is not plan):
            continue
        if not budget.spend():
            break
        after = applied(change, plan.unscheduled)
        if after is None:
            useless.add(change.words)
        elif max(after.floors.values()) <= best.result.cycles:
            step = Step(kind, change, plan.unscheduled, after)
            tried = _scheduled(_Plan([*plan.changes, step], after))
            if tried.result.cost >= plan.result.cost:
                useless.add(change.words)
            best = min(best, tried, key=lambda one: one.result.cost)
    return None if best is plan else best


def _scheduled(plan: _Plan, max_bytes: int | None = None) -> _Plan:
    words = "Issue every copy in the order of need, as early as memory allows, and join neighbours."
    change = Change(words, [Call(rewrites.reschedule_copies, max_bytes)])
    after = applied(change, plan.unscheduled)
    if after is None or after.cycles >= plan.unscheduled.cycles:
        return replace(plan, rescheduling=None)
    return replace(plan, rescheduling=Step("unoverlapped", change, plan.unscheduled, after))


def _candidates(plan: _Plan) -> Iterator[Candidate]:
    """The likeliest first, since a large kernel's budget reaches only the first few."""
    now = plan.unscheduled
    loads, reads = now.repeated(p.Load), now.repeated(p.Read)
    reloads, trips = [one for one in loads if one.again], [one for one in loads if one.back]
    is_reordered = any(step.change.reorders for step in plan.changes)
    if reloads or any(tensor.again for tensor in reads):
        words = "Keep on chip what is copied more than once, as far as it fits."
        yield "reloaded", Change(words, [Call(rewrites.keep_resident, "*")])
    if trips or any(tensor.back for tensor in reads):
        words = "Keep results on chip in place of bringing them back, as far as they fit."
        yield "round_trip", Change(words, [Call(rewrites.drop_round_trip, "*")])
    tiled = (one for one in (*reloads, *reads) if one.again and not is_one_tile(now, one))
    if worst := next(tiled, None):
        factors = factors_with(now, worst)
        yield from (("reloaded", holding(factor, "lrm")) for factor in factors)
        if reloads:
            yield from (("reloaded", holding(factor, "ocm")) for factor in factors)
    if reloads:
        words = "Keep in OCM what is loaded more than once, as far as it fits."
        yield "reloaded", Change(words, [Call(rewrites.keep_resident, _selection(reloads))])
    if trips:
        words = "Keep results in OCM in place of storing and loading them, as far as they fit."
        yield "round_trip", Change(words, [Call(rewrites.drop_round_trip, _selection(trips))])
        for some in (trips, trips[:1]) if trips[1:] else (trips,):
            yield from _fusing_around(now, some)
    if not is_reordered:
        yield from _fusing_the_start(plan)


def _selection(loads: Sequence[Repeated]) -> str | list[str]:
    return [tensor.name for tensor in loads] if len(loads) <= _MOST_NAMES else "load *"


def _fusing_around(now: Simulated, trips: Sequence[Repeated]) -> Iterator[Candidate]:
    """Fuse from the layer that makes the spilled bytes to the last that uses them."""
    sent = min(min(tensor.senders) for tensor in trips)
    before = [at for at in now.positions_of(p.Compute) if at < sent]
    user = now.user_of(max(tensor.copies[-1] for tensor in trips))
    if before and user is not None:
        yield "round_trip", _fusing(now, _layer_of(now, before[-1])[0], _layer_of(now, user)[-1])


def _fusing_the_start(plan: _Plan) -> Iterator[Candidate]:
    """While the first layer waits for its input, the next ones could work on what has arrived."""
    now, run = plan.unscheduled, plan.result
    computes = now.positions_of(p.Compute)
    if not computes:
        return
    first_layer = _layer_of(run, run.positions_of(p.Compute)[0])
    waited = run.end[first_layer[-1]] - sum(map(run.length, first_layer))
    if waited < NEGLIGIBLE_SHARE * run.cycles or run.cycles < 1.005 * run.floors["DDR reads"]:
        return
    later = [at for at in computes if at > _layer_of(now, computes[0])[-1]]
    work = list(accumulate(map(now.length, later)))
    ends = (
        next(
            (at for at, done in zip(later, work, strict=True) if done >= times * waited), later[-1]
        )
        for times in (_WORK_TO_HIDE_A_WAIT if later else ())
    )
    lasts = list(dict.fromkeys(_layer_of(now, at)[-1] for at in ends))
    tiles = len(_layer_of(now, computes[0]))
    for last in lasts:
        yield "store_and_forward", _fusing(now, computes[0], last)
    first = now.step_at(computes[0])
    for bands in _FINER_BANDS if isinstance(first, p.Compute) and first.rows else ():
        finer = bands // tiles * tiles  # so that no band lies across two tiles
        # Bands that start sooner leave less of a wait to hide.
        for last in lasts[:2] if 1 < tiles < finer else ():
            yield "store_and_forward", _fusing(now, computes[0], last, finer)


def _layer_of(now: Simulated, position: int) -> list[int]:
    """The compute steps that have the same name as the one at a position."""
    name = now.step_at(position).name
    return [at for at in now.positions_of(p.ArrayStep) if now.step_at(at).name == name]


def _fusing(now: Simulated, first: int, last: int, bands: int | None = None) -> Change:
    names = (now.step_at(at).name for at in (first, last))
    pieces, options = (f"in {bands} bands", {"bands": bands}) if bands else ("tile by tile", {})
    words = "Fuse the layers from '{}' to '{}', {}.".format(*names, pieces)
    call = Call(rewrites.fuse_layers, now.named([first, last]), options)
    return Change(words, [call], reorders=True)


def _each_saving(steps: Sequence[Step]) -> list[Step]:
    """Join each step that saves nothing by itself to the next, and a last such one to the rest."""
    joined: list[Step] = []
    for step in steps:
        if joined and joined[-1].saving <= 0:
            step = joined.pop().followed_by(step)
        joined.append(step)
    while joined[1:] and joined[-1].saving <= 0:
        last = joined.pop()
        joined.append(joined.pop().followed_by(last))
    return [step for step in joined if step.saving > 0]
