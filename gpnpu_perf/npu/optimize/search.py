"""A greedy search: try changes for the worst bottlenecks, keep the best one, and look again."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.common.progress import progress
from gpnpu_perf.npu.kernel.rewrites import RewriteError
from gpnpu_perf.npu.kernel.rewrites.draft import proofs_put_off
from gpnpu_perf.npu.optimize.bottlenecks import Bottleneck, Change, bottlenecks_in
from gpnpu_perf.npu.optimize.bottlenecks.bottleneck import Kind
from gpnpu_perf.npu.optimize.simulated import Simulated

_STEPS_REWRITTEN = 400_000  # by a search with the default budget: some seconds' worth
_FEWEST_TRIALS, _MOST_TRIALS = 8, 400
_STEPS_FOR_ADVICE, _FEWEST_FOR_ADVICE = 50_000, 2  # one local change, and one plan
_GOOD_ENOUGH = 0.9  # of what a bottleneck could save: no other change is tried for it
_FIRST_PROBE = 64
MOST_SETUP_CYCLES = 1 << 20


@dataclass(frozen=True)
class Step:
    """A change, with the run before it and after it."""

    kind: Kind
    change: Change
    before: Simulated
    after: Simulated

    @property
    def saving(self) -> int:
        return self.before.cycles - self.after.cycles

    def followed_by(self, other: "Step") -> "Step":
        words = f"{self.change.words} {other.change.words}"
        calls = [*self.change.calls, *other.change.calls]
        reorders = self.change.reorders or other.change.reorders
        change = Change(words, calls, reorders=reorders)
        return Step(self.kind, change, self.before, other.after)


@dataclass(frozen=True)
class Improvement(Step):
    """A step that answers one bottleneck."""

    bottleneck: Bottleneck


class Budget:
    """It counts changes tried and not seconds, so that the result is the same on every computer."""

    def __init__(self, start: Simulated, total: int | None) -> None:
        if total is None:
            total = _trials(start, _STEPS_REWRITTEN, _FEWEST_TRIALS)
        if not isinstance(total, int) or total < 1:
            raise GpnpuError(f"the budget is {total!r}, but must be a whole number from 1.")
        self.total = self._limit = total
        self.spent = 0
        self._report: Callable[[int], object] = lambda _: None

    @classmethod
    def for_advice(cls, start: Simulated) -> "Budget":
        """Smaller for a long kernel, since `report` and `open` wait for it too."""
        return cls(start, _trials(start, _STEPS_FOR_ADVICE, _FEWEST_FOR_ADVICE))

    @property
    def left(self) -> int:
        return self._limit - self.spent

    def spend(self) -> bool:
        """Count one more trial, unless there is none left."""
        if not self.left:
            return False
        self.spent += 1
        self._report(self.spent)
        return True

    def forgo(self, trials: int) -> None:
        self.total, self._limit = self.total - trials, self._limit - trials

    @contextmanager
    def at_most(self, trials: int) -> Iterator[None]:
        outer, self._limit = self._limit, min(self._limit, self.spent + trials)
        yield
        self._limit = outer

    @contextmanager
    def showing_progress(self) -> Iterator[None]:
        with progress("Searching", self.total) as self._report:
            yield


def _trials(start: Simulated, steps: int, fewest: int) -> int:
    """As many as rewrite so many steps in all."""
    return min(max(steps // max(len(start.times.start), 1), fewest), _MOST_TRIALS)


def applied(change: Change, now: Simulated) -> Simulated | None:
    """The run after a change, or None if one of its rewrites refuses."""
    kernel = now.kernel
    try:
        for call in change.calls:
            kernel = call.rewrite(kernel, call.subject, **call.options, machine=now.machine)
    except RewriteError:
        return None
    return Simulated(kernel, now.machine)


class Search:
    def __init__(
        self,
        start: Simulated,
        budget: Budget,
        allows: Callable[[Change], bool] = lambda _: True,
        considers: Callable[[Simulated, Bottleneck], bool] = lambda _, __: True,
    ) -> None:
        self.now, self._budget, self._allows, self._considers = start, budget, allows, considers
        self._least = start.least_saving
        # What each bottleneck saved when it was tried: on this kernel, and on earlier ones.
        self._saved: dict[Hashable, int] = {}
        self._saved_before: dict[Hashable, int] = {}
        self._untried: list[Bottleneck] | None = None

    def run(self, most: int | None = None, patience: int | None = None) -> list[Improvement]:
        """Find up to `most` improvements, trying up to `patience` changes for each."""
        found: list[Improvement] = []
        while self._budget.left and len(found) != most and self._has_room_to_gain:
            with self._budget.at_most(patience or self._budget.left):
                best = self._best()
                if best is None and self._saved_before:  # what failed then may work now
                    self._saved_before.clear()
                    best = self._best()
            if best is None:
                break
            found.append(best)
            self._saved_before |= self._saved
            del self._saved_before[best.bottleneck.key(self.now)]
            self.now, self._saved = best.after, {}
        return found

    @property
    def most_to_gain(self) -> int:
        """About the most that the next improvement can save."""
        return (
            max((one.bound for one in self._bottlenecks()), default=0)
            if self._has_room_to_gain
            else 0
        )

    def _bottlenecks(self) -> list[Bottleneck]:
        if self._untried is None:
            found = bottlenecks_in(self.now)
            self._untried = [
                one for one in found if one.bound >= self._least and self._considers(self.now, one)
            ]
        return self._untried

    @property
    def _has_room_to_gain(self) -> bool:
        """Reading the critical path takes long, and the array's own work never shrinks."""
        return self.now.cycles - self.now.floors["compute"] >= self._least

    def _best(self) -> Improvement | None:
        """Try the bottlenecks by the saving to expect, until the rest cannot beat the best."""
        known = self._saved_before | self._saved
        expecting = [
            (min(one.bound, known.get(one.key(self.now), one.bound)), one)
            for one in self._bottlenecks()
        ]
        self._untried = None  # trying a bottleneck uses up its changes
        best = None
        for expected, bottleneck in sorted(expecting, key=lambda pair: -pair[0]):
            if expected < self._least or (best and best.saving >= _GOOD_ENOUGH * expected):
                break
            found = self._best_for(bottleneck)
            self._saved[bottleneck.key(self.now)] = found.saving if found else 0
            if found and found.saving >= self._least and _beats(found, best):
                best = found
        return best

    def _best_for(self, bottleneck: Bottleneck) -> Improvement | None:
        if not self._budget.left:  # even making a change can take long
            return None
        best, is_good_enough = None, False
        for change in filter(self._allows, bottleneck.changes):
            if not self._budget.spend():
                break
            with proofs_put_off() as proofs:
                after = applied(change, self.now)
            if after is None:
                continue
            tried = Improvement(bottleneck.kind, change, self.now, after, bottleneck)
            if tried.saving > 0 and _beats(tried, best):
                if not all(proof().ok for proof in proofs):
                    continue
                best = tried
                is_good_enough = tried.saving >= _GOOD_ENOUGH * bottleneck.bound
            # A change that adds copies is followed by ones that add fewer, and may do as well.
            if is_good_enough and (best is not tried or after.copies <= self.now.copies):
                break
        return best


def _beats(one: Step, other: Step | None) -> bool:
    return other is None or one.after.cost < other.after.cost


def break_even_setup(before: Simulated, after: Simulated) -> int | None:
    """The `dma_setup_cycles` from which `after` is no faster than `before`, on their machine.

    It probes costs that grow fourfold, and bisects below the first at which the gain is gone.
    None means that the gain lasts up to MOST_SETUP_CYCLES.
    """

    def gains(setup: int) -> bool:
        machine = before.machine.with_settings(dma_setup_cycles=setup)
        return after.cycles_on(machine) < before.cycles_on(machine)

    low = before.machine.dma_setup_cycles
    if after.cycles >= before.cycles:
        return low
    high = max(4 * low, _FIRST_PROBE)
    while high <= MOST_SETUP_CYCLES and gains(high):
        low, high = high, 4 * high
    if high > MOST_SETUP_CYCLES:
        return None
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if gains(middle) else (low, middle)
    return high
