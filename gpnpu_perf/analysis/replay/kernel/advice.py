"""Advice on a GPNPU trace: the first steps of a search, and what the machine holds back."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import ceil, log2
from typing import Any

from gpnpu_perf.analysis.part import core_of
from gpnpu_perf.analysis.replay.changes import Scope
from gpnpu_perf.analysis.replay.finding import (
    ALONE,
    IN_TURN,
    MOST_FINDINGS,
    UPPER_BOUND,
    Fix,
    Place,
    finding_at,
)
from gpnpu_perf.analysis.replay.kernel.choices import Chooser
from gpnpu_perf.analysis.replay.kernel.edits import removed
from gpnpu_perf.analysis.replay.kernel.prediction import KernelEdit
from gpnpu_perf.analysis.replay.kernel.rebuild import ENDLESS_MEMORY, Rebuilt, rebuild, run_together
from gpnpu_perf.analysis.replay.remedies import remedy
from gpnpu_perf.common.errors import notify
from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.model import capacity
from gpnpu_perf.npu.kernel.rewrites import drop_padding, drop_round_trip, hold_factor, keep_resident
from gpnpu_perf.npu.optimize.bottlenecks import Bottleneck, Change
from gpnpu_perf.npu.optimize.bottlenecks.bottleneck import stalls_by_holder, total
from gpnpu_perf.npu.optimize.bottlenecks.timing import full_queues, in_order_evidence
from gpnpu_perf.npu.optimize.optimizer import plainest_steps
from gpnpu_perf.npu.optimize.plans import explained
from gpnpu_perf.npu.optimize.schedules import python_of
from gpnpu_perf.npu.optimize.search import Budget, Improvement, Search, break_even_setup
from gpnpu_perf.npu.optimize.simulated import Simulated, Stall
from gpnpu_perf.trace.graph.gpnpu import CONTENDED
from gpnpu_perf.trace.graph.in_order import WaitKind
from gpnpu_perf.trace.timeline import Role, Timeline

_WIDEST_BUS = 1 << 16
_NOTHING_LEFT = 0.9  # of the time above the floor: the rest is not worth a larger memory
# Without addresses, a trace does not show which bytes are padding, or the same as others.
_NEED_ADDRESSES = (drop_padding, drop_round_trip, hold_factor, keep_resident)


def kernel_fixes(
    timeline: Timeline, scope: Scope, limit: int
) -> tuple[Rebuilt, list[Fix[KernelEdit]]]:
    """The program that was examined, and what was found in it."""
    rebuilt = rebuild(timeline, core_of(timeline, scope.part))
    for note in rebuilt.notes:
        notify(note)
    if run_together(timeline, rebuilt.recorded.core):
        rebuilt = _with_its_share(rebuilt)
    advisor = _Advisor(rebuilt, scope)
    searched = advisor.searched(limit)
    return rebuilt, [*searched, *advisor.other_findings(searched)]


def _with_its_share(rebuilt: Rebuilt) -> Rebuilt:
    """One of several cores on its own, with a memory as slow as the others made it on average."""
    timeline, core, machine = rebuilt.recorded.timeline, rebuilt.recorded.core, rebuilt.machine
    slices = timeline.slices
    lost, nbytes = (timeline.args.column(key).integers()[0] for key in (CONTENDED, "bytes"))
    for role, setting, rate in (
        (Role.OFF_CHIP_READ, "ext_read_bw", machine.read_rate),
        (Role.OFF_CHIP_WRITE, "ext_write_bw", machine.write_rate),
    ):
        copies = (slices.core == core) & (slices.role == role)
        if delay := int(lost[copies].sum()):
            moved = int(nbytes[copies].sum())
            bandwidth = moved / (moved / rate + delay) / machine.memory_rate(1)
            machine = machine.with_settings(**{setting: max(round(bandwidth), 10**6)})
    notify(
        f"{timeline.cores[core].name} is replayed alone, with the share of the memory that it had "
        "and no waits for other cores. `whatif` replays all cores together"
    )
    return replace(rebuilt, machine=machine)


class _Advisor:
    def __init__(self, rebuilt: Rebuilt, scope: Scope) -> None:
        machine = rebuilt.roomy(rebuilt.machine)
        rebuilt.require_no_hazards()
        self.rebuilt, self.scope, self.start = rebuilt, scope, Simulated(rebuilt.kernel, machine)
        self._is_reordered = False  # whether the search has moved compute steps

    def searched(self, limit: int) -> list[Fix[KernelEdit]]:
        """The first steps of `optimize`. A lower limit only cuts the list, so `--fix` agrees."""
        findings: list[Fix[KernelEdit]] = []
        budget = Budget.for_advice(self.start)
        with budget.showing_progress():
            # A plan moves every buffer, and changes every part.
            may_plan = self.rebuilt.has_addresses and not self.scope.part.limits_time
            steps = plainest_steps(self.start, budget, MOST_FINDINGS) if may_plan else []
            if not may_plan or MOST_FINDINGS <= len(steps) < limit:
                now = steps[-1].after if steps else self.start
                search = Search(now, budget, self._allows, self._considers)
                steps += search.run(limit - len(steps))
        for step in steps[:limit]:
            findings.append(
                self._of_search(step if isinstance(step, Improvement) else explained(step))
            )
            self._is_reordered |= step.change.reorders
        self._is_reordered = False
        if not budget.left and len(findings) < limit:
            tried = f"{budget.total:,} change{'s' * (budget.total > 1)}"
            notify(f"stopped after trying {tried}. `optimize` tries more")
        return findings

    def other_findings(self, known: list[Fix[KernelEdit]]) -> Iterator[Fix[KernelEdit]]:
        """Findings that need another machine, or that the trace cannot prove to be safe."""
        yield from self._wider_bus()
        if all(one.finding.kind != "queue_full" for one in known):
            yield from self._deeper_queue()
        if self.rebuilt.has_addresses:
            chosen = list(self._choices())
            yield from chosen
            if all(one.finding.kind != "spill" for one in chosen):
                yield from self._more_memory(max((one.finding.saving for one in known), default=0))
        else:
            yield from self._unseen_inversions()

    def _allows(self, change: Change) -> bool:
        if not self.rebuilt.has_addresses and change.calls[0].rewrite in _NEED_ADDRESSES:
            return False
        machine = self.rebuilt.machine
        return all(size <= capacity(machine, space) for space, size in change.holds.items())

    def _considers(self, now: Simulated, bottleneck: Bottleneck) -> bool:
        return self._in_scope(now, bottleneck.stalls)

    def _in_scope(self, now: Simulated, stalls: Sequence[Stall]) -> bool:
        gaps = (self._in_the_trace(now, stall.step) for stall in stalls)
        core, scope = self.rebuilt.recorded.core, self.scope
        return not scope.part.limits_time or any(scope.holds(core, *gap) for gap in gaps)

    def _of_search(self, found: Improvement) -> Fix[KernelEdit]:
        return self._finding(
            found.bottleneck,
            found.before,
            found.saving,
            found.change.words,
            KernelEdit(found.after.kernel),
            IN_TURN,
            memory=self._memory(found),
            python=python_of(found.change.calls) if self.rebuilt.has_addresses else None,
            added_copies=found.after.copies - found.before.copies,
            break_even_setup=break_even_setup(found.before, found.after),
        )

    def _choices(self) -> Iterator[Fix[KernelEdit]]:
        now = self.start
        for choice in Chooser(self.rebuilt, now).choices():
            edit, stalls = choice.edit, choice.stalls
            if edit.kernel and self._in_scope(now, stalls):
                after = Simulated(edit.kernel, now.machine.with_settings(**edit.settings))
                saving = now.cycles - ceil(after.cycles / edit.runs)
                worst = max(stalls, key=lambda stall: stall.end - stall.start)
                about = choice.kind, worst.holder, stalls, saving, choice.evidence
                bottleneck = Bottleneck(*about, iter(()), is_spread=True)
                yield self._finding(bottleneck, now, saving, choice.change, edit)

    def _wider_bus(self) -> Iterator[Fix[KernelEdit]]:
        now, machine = self.start, self.start.machine
        memory = machine.memory_rate(max(machine.ext_read_bw, machine.ext_write_bw))
        waits = stalls_by_holder(now, p.Load, p.Store)
        waits = {copy: stalls for copy, stalls in waits.items() if self._in_scope(now, stalls)}
        if memory > machine.bus_rate and waits:
            doublings = ceil(log2(memory / machine.bus_rate))
            width = min(machine.ddr_axi_width << doublings, _WIDEST_BUS)
            evidence = (
                f"The {machine.ddr_axi_width}-bit bus carries {float(machine.bus_rate):.2f} "
                f"B/cycle, and the memory could give {float(memory):.2f}."
            )
            worst = max(waits, key=lambda at: total(waits[at]))
            bottleneck = Bottleneck("narrow_bus", worst, waits[worst], 0, evidence, iter(()))
            yield self._on(bottleneck, ddr_axi_width=width)

    def _deeper_queue(self) -> Iterator[Fix[KernelEdit]]:
        machine = self.start.machine
        if bottlenecks := [b for b in full_queues(self.start) if self._considers(self.start, b)]:
            slots = min(2 * machine.els_slots, 1 << 16)
            bottleneck = max(bottlenecks, key=lambda one: one.bound)
            yield self._on(bottleneck, els_slots=slots)

    def _more_memory(self, best_known: int) -> Iterator[Fix[KernelEdit]]:
        """A change that needs more memory than there is, and saves more than any that fits."""
        machine, start = self.rebuilt.machine, self.start
        if best_known >= _NOTHING_LEFT * (start.cycles - start.lasting_floor):
            return

        def could_beat(now: Simulated, bottleneck: Bottleneck) -> bool:
            return bottleneck.bound > best_known and self._considers(now, bottleneck)

        roomy = start.with_more_memory(machine.with_settings(**ENDLESS_MEMORY))
        budget = Budget(roomy, max(Budget.for_advice(roomy).total // 4, 1))
        for found in Search(roomy, budget, considers=could_beat).run(1):
            if found.saving > best_known and found.after.kernel.misfits(machine):
                needs = (
                    f"{used:,} B of {space.upper()} in all, and the machine has {size:,} B"
                    for space in p.ON_CHIP
                    if (used := found.after.kernel.footprint(space))
                    > (size := capacity(machine, space))
                )
                memory = f"It does not fit: it needs {'; '.join(needs)}."
                words, edit = found.change.words, KernelEdit(found.after.kernel, ENDLESS_MEMORY)
                yield self._finding(
                    found.bottleneck, roomy, found.saving, words, edit, memory=memory
                )

    def _unseen_inversions(self) -> Iterator[Fix[KernelEdit]]:
        """Reads that hold up a small one in the queue, though the trace shows no use of them."""
        now, positions = self.start, self.rebuilt.positions
        used = {positions[step] for step in self.rebuilt.recorded.steps.arrows[:, 0].tolist()}
        by_victim: dict[int, list[Stall]] = {}
        for read, stalls in stalls_by_holder(now, p.Read).items():
            for stall in stalls if read not in used else ():
                if stall.kind == WaitKind.IN_ORDER_QUEUE and self._in_scope(now, [stall]):
                    by_victim.setdefault(stall.wanted, []).append(stall)
        victim = max(by_victim, key=lambda at: total(by_victim[at]), default=None)
        if victim is not None and total(by_victim[victim]) > now.length(victim):
            stalls = by_victim[victim]
            blockers = sorted({stall.holder for stall in stalls})
            evidence = f"{in_order_evidence(now, victim, stalls)}, which no step is seen to need."
            bottleneck = Bottleneck("in_order_queue", blockers[0], stalls, 0, evidence, iter(()))
            kernel, change = removed(now.kernel, blockers), remedy(bottleneck.kind)
            saving = now.cycles - Simulated(kernel, now.machine).cycles
            yield self._finding(bottleneck, now, saving, change, KernelEdit(kernel), UPPER_BOUND)

    def _on(self, bottleneck: Bottleneck, **settings: int) -> Fix[KernelEdit]:
        now, change = self.start, remedy(bottleneck.kind, (), **settings)
        saving = now.cycles - Simulated(now.kernel, now.machine.with_settings(**settings)).cycles
        return self._finding(bottleneck, now, saving, change, KernelEdit(None, settings))

    def _finding(
        self,
        bottleneck: Bottleneck,
        now: Simulated,
        saving: int,
        change: str,
        edit: KernelEdit,
        basis: str = ALONE,
        **details: Any,
    ) -> Fix[KernelEdit]:
        recorded, subject = self.rebuilt.recorded, now.step_at(bottleneck.subject)
        stalls = [
            stall
            for stall in bottleneck.stalls
            if (bottleneck.is_spread or stall.holder == bottleneck.subject)
            and stall.kind != WaitKind.FETCH
        ] or bottleneck.stalls
        stalls = [stall for stall in stalls if self._in_scope(now, [stall])] or stalls
        (start, _), (_, end) = (self._in_the_trace(now, stalls[at].step) for at in (0, -1))
        region = _region_at(now, max(stalls, key=lambda stall: stall.end - stall.start).step)
        place = Place(recorded.core, start, end, subject.name, subject.source or None, region)
        run = self.start.cycles
        details["replay_error"] = (run - recorded.cycles) / max(recorded.cycles, 1)
        about = bottleneck.kind, basis, saving, run, bottleneck.evidence, change
        return Fix(finding_at(recorded.timeline, place, *about, **details), [edit])

    def _in_the_trace(self, now: Simulated, position: int) -> tuple[int, int]:
        """The gap in the trace's compute that holds a step of the rewritten kernel.

        Compute steps are matched by their number. Once they are reordered, that is not possible,
        and the window covers all steps that have the same name.
        """
        start, rewritten = self.start, now.positions_of(p.Compute)
        origin = self.rebuilt.recorded.origin
        computes = start.positions_of(p.Compute)
        first = last = bisect_left(rewritten, position)
        if self._is_reordered and first == len(rewritten):
            first = last = len(computes)
        elif self._is_reordered:
            name = now.step_at(rewritten[first]).name
            same = [n for n, at in enumerate(computes) if start.step_at(at).name == name]
            first, last = (same[0], same[-1]) if same else (0, len(computes))
        return (
            origin + (start.end[computes[first - 1]] if first else 0),
            origin + (start.start[computes[last]] if last < len(computes) else start.cycles),
        )

    def _memory(self, found: Improvement) -> str:
        holds, machine = found.change.holds, self.rebuilt.machine
        needs = " and ".join(f"{size:,} B of {space.upper()}" for space, size in holds.items())
        if not self.rebuilt.has_addresses:
            unseen = ", nor where the all-to-alls are" * ("lrm" in holds)
            return (
                f"{needs}. The trace has no addresses, so it cannot show that this is free{unseen}."
                if holds
                else "None, unless a buffer must stay in use longer, which the trace cannot show."
            )
        before, after = found.before.kernel, found.after.kernel
        spans = " and ".join(
            f"{after.footprint(space):,} of the {capacity(machine, space):,} B of {space.upper()}"
            for space in p.ON_CHIP
            if space in holds or after.footprint(space) > before.footprint(space)
        )
        if holds:
            return f"{needs}, which is free: the kernel then spans {spans}."
        return f"The kernel then spans {spans}." if spans else "No more than now."


def _region_at(now: Simulated, position: int) -> str | None:
    inside: list[str] = []
    for at in now.positions_of(p.Enter, p.Leave):
        if at >= position:
            break
        mark = now.program[at]
        inside = [*inside, mark.name] if isinstance(mark, p.Enter) else inside[:-1]
    return inside[-1] if inside else None
