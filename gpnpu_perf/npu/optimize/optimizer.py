"""The search's result, proved against the kernel that it started from, and its output files."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any

from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.common.files import PathLike, plan_outputs, require_folder_of, write_text
from gpnpu_perf.common.shown import Shown
from gpnpu_perf.machine import Machine
from gpnpu_perf.npu.kernel import Kernel, save_kernel
from gpnpu_perf.npu.kernel.check import check
from gpnpu_perf.npu.optimize.plans import best_plan
from gpnpu_perf.npu.optimize.schedules import keywords, literal, python_of, schedule_text
from gpnpu_perf.npu.optimize.search import Budget, Search, Step, break_even_setup
from gpnpu_perf.npu.optimize.simulated import Simulated, least_ddr_bytes

_PATIENCE = 24  # after a plan, little is left to gain, so fewer changes are tried for each step
_FEWEST_FOR_PLANS = 6  # a smaller budget is for a quick look at the worst waits
# Shares of a plan's gain: the rest is not worth a change to the whole kernel, and one wait is
# worth a finding of its own.
_NEARLY_ALL, _LARGE_PART = 0.8, 0.25


@dataclass(frozen=True)
class OptimizationStep:
    kind: str
    change: str
    saving: int
    cycles: int  # after it and the steps before
    python: str


@dataclass(frozen=True, eq=False, repr=False)
class Optimization(Shown):
    """The result of `optimize`."""

    kernel: Kernel
    machine: Machine = field(repr=False)
    cycles: int
    cycles_before: int
    floor: int  # the busiest engine's time, which no schedule beats
    floor_engine: str
    trials: int
    budget: int
    _found: Sequence[Step] = field(repr=False)
    copies: int = 0  # loads and stores
    copies_before: int = 0
    ddr_bytes: int = 0
    ddr_bytes_before: int = 0
    least_ddr_bytes: int = 0  # with each input read once and each result written once
    #: The `dma_setup_cycles` at which the gain would vanish. None if it has none, or it lasts.
    break_even_setup: int | None = None
    parameters: Mapping[str, object] = field(default_factory=dict)  # the best of those varied

    @property
    def steps(self) -> list[OptimizationStep]:
        return [
            OptimizationStep(
                one.kind,
                one.change.words,
                one.saving,
                one.after.cycles,
                python_of(one.change.calls),
            )
            for one in self._found
        ]


def optimized(kernel: Kernel, machine: Machine, budget: int | None) -> Optimization:
    kernel.require_fit(machine)
    if hazards := check(kernel, machine).hazards:
        raise hazard_error(kernel, hazards[0])
    start = Simulated(kernel, machine)
    trials = Budget(start, budget)
    with trials.showing_progress():
        found = _best_steps(start, trials)
    # Each rewrite is proved against the one before. The promise is about the first.
    while found and not check(found[-1].after.kernel, machine, against=kernel).ok:
        found.pop()
    end = found[-1].after if found else start
    # Fusing adds all-to-alls, which must not raise the floor that the result is measured against.
    floors = {engine: min(floor, start.floors[engine]) for engine, floor in end.floors.items()}
    engine = max(floors, key=floors.__getitem__)
    return Optimization(
        end.kernel,
        machine,
        end.cycles,
        start.cycles,
        floors[engine],
        engine,
        trials.spent,
        trials.total,
        found,
        copies=end.copies,
        copies_before=start.copies,
        ddr_bytes=end.ddr_bytes,
        ddr_bytes_before=start.ddr_bytes,
        least_ddr_bytes=least_ddr_bytes(end.program),
        break_even_setup=break_even_setup(start, end) if found else None,
    )


def _best_steps(start: Simulated, budget: Budget) -> list[Step]:
    """A plan for the whole kernel and then local changes, or local changes alone: the faster."""
    with budget.at_most(budget.total * 3 // 4 if budget.total >= _FEWEST_FOR_PLANS else 0):
        planned = best_plan(start, budget)
    if not planned:
        return list(Search(start, budget).run())
    with budget.at_most(-(-budget.left // 2)):
        planned += Search(planned[-1].after, budget).run(patience=_PATIENCE)
    if planned[-1].after.cycles < max(start.floors.values()):
        return planned  # no change of timing alone gets under the floor
    local: list[Step] = list(Search(start, budget).run())
    return local if local and local[-1].after.cost <= planned[-1].after.cost else planned


def plainest_steps(start: Simulated, budget: Budget, most: int) -> list[Step]:
    """The same plan and local changes, for advice, which has room for only `most` steps.

    A local step explains one wait, and can be made by hand. So against a plan that saves 100:

        local steps that save 60, 20, 5    these, since they save nearly as much
        40, 5, 5                           the first, and then a plan for the rest
        10, 5, 5                           the plan, and local steps after it
    """
    search, first_trials = Search(start, budget), min(_PATIENCE, -(-budget.left // 4))
    room = start.cycles - start.lasting_floor  # which no plan can save more than
    planned = None
    if search.most_to_gain < _LARGE_PART * room:  # a plan may well leave no local step worth a try
        with budget.at_most(budget.left - first_trials):
            planned = best_plan(start, budget)
    local: list[Step] = []
    if planned and search.most_to_gain < _LARGE_PART * _saving(planned):
        budget.forgo(first_trials)
    else:
        local += search.run(1, first_trials)
    if planned is None:
        planned = best_plan(start, budget) if _saving(local) < _NEARLY_ALL * room else []
    gain = _saving(planned)
    if _saving(local) >= _LARGE_PART * gain:
        with budget.at_most(budget.left // 2 if planned else budget.left):
            local += (search if local else Search(start, budget)).run(most - len(local))
        if _saving(local) >= _NEARLY_ALL * gain:
            return local
        large = list(takewhile(lambda step: step.saving >= _LARGE_PART * gain, local))
        mixed = large + best_plan(large[-1].after, budget)
        planned = mixed if _saving(mixed[:most]) >= _NEARLY_ALL * gain else planned
    after = Search(planned[-1].after, budget)
    return [*planned, *after.run(max(most - len(planned), 0), _PATIENCE)]


def _saving(steps: Sequence[Step]) -> int:
    return sum(step.saving for step in steps)


def hazard_error(kernel: Kernel, hazard: object) -> GpnpuError:
    return GpnpuError(
        f"{kernel.name}: its output may be wrong, so no change can be proved safe. "
        f"Mend that first: {hazard}"
    )


def require_writable(outputs: Sequence[PathLike]) -> None:
    """Call this before the search, so that a typo does not cost its time."""
    plan_outputs(*outputs)
    for path in outputs:
        if Path(path).suffix.lower() not in (".json", ".py"):
            raise GpnpuError(
                f"{path}: end the name in .json for the kernel, or .py for its schedule."
            )
        require_folder_of(path)


def write_outputs(
    result: Optimization,
    outputs: Sequence[PathLike],
    source: PathLike | None,
    options: Mapping[str, Any],
) -> None:
    """A script loads the kernel from `source` with `options`, as the search did."""
    for path in outputs:
        if Path(path).suffix.lower() == ".json":
            save_kernel(result.kernel, path)
        else:
            load = [_as_seen_from(path, source), *keywords(options)] if source else None
            write_text(path, schedule_text(result._found, result.machine, load))


def _as_seen_from(script: PathLike, source: PathLike) -> str:
    """Python for a kernel's name, or for its path from wherever the script is run."""
    if not Path(source).is_file():
        return literal(str(source))
    try:
        relative = os.path.relpath(Path(source).absolute(), Path(script).resolve().parent)
    except ValueError:  # on Windows, no relative path leads to another drive
        return literal(Path(source).absolute().as_posix())
    return f"Path(__file__).resolve().parent / {literal(Path(relative).as_posix())}"
