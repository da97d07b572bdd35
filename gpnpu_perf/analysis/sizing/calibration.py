"""Fits each board's machine to all runs, and again without each model to test how it predicts."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from gpnpu_perf.analysis.sizing.fitting import (
    TOLERANCE,
    Constant,
    Floats,
    Mask,
    Problem,
    constants_named,
)
from gpnpu_perf.analysis.sizing.kernel_cache import KernelCache
from gpnpu_perf.analysis.sizing.measurements import Measurement, read_measurements
from gpnpu_perf.common.errors import GpnpuError, notify
from gpnpu_perf.common.files import (
    PathLike,
    plan_outputs,
    require_folder_of,
    require_ours,
    signed,
    write_text,
)
from gpnpu_perf.common.progress import progress
from gpnpu_perf.common.shown import Shown
from gpnpu_perf.inputs.kernels import MachineLike, is_model
from gpnpu_perf.machine import Machine, load_machine, preset_names
from gpnpu_perf.machine.files import DEFAULT_PRESET, FORMAT_VERSION
from gpnpu_perf.npu import sim
from gpnpu_perf.npu.kernel import Kernel
from gpnpu_perf.npu.sim.cores.workload import Deployment

REPEAT = 8  # runs per core for a throughput
_KERNELS_KEPT = 2  # per model: the current constants' kernel, and one probe's
Records = list[dict[str, Any]]
BOARD = "{board}"  # in a target or an output, it stands for the board's name


class Predictor:
    def __init__(
        self,
        path: PathLike,
        bases: Mapping[str, Machine],
        constants: Sequence[Constant],
        options: Mapping[str, Any],
    ) -> None:
        """`bases` has each board's machine. `options` are for models whose row sets none."""
        self._path, self._bases, self._constants, self._options = path, bases, constants, options
        self._kernels: dict[str, KernelCache] = {}
        self._figures: dict[tuple[int, str, Machine], float] = {}

    def machine(self, board: str, costs: Sequence[float], /, **settings: object) -> Machine:
        fitted = {
            constant.name: constant.setting_at(cost)
            for constant, cost in zip(self._constants, costs, strict=True)
            if constant.board in (None, board)
        }
        return self._bases[board].with_settings(**(settings | fitted))

    def figure(self, run: Measurement, costs: Sequence[float]) -> float:
        """What the simulator gives for the figure that was measured."""
        try:
            machine = self.machine(run.board, costs, **run.settings)
            key = (run.line, run.measure, machine)
            if key not in self._figures:
                self._figures[key] = _simulated(run, self._kernel(run, machine), machine)
        except GpnpuError as error:
            raise GpnpuError(f"{self._path}, line {run.line}: {error}") from None
        return self._figures[key]

    def _kernel(self, run: Measurement, machine: Machine) -> Kernel:
        options: dict[str, Any] = {}
        if is_model(run.source):
            options = {
                **self._options,
                "quantize": run.options["quantize"] or self._options.get("quantize"),
            }
            options["dims"] = {**(self._options.get("dims") or {}), **run.options["dims"]}
        cache = self._kernels.setdefault(
            repr((run.source, options)), KernelCache(run.source, _KERNELS_KEPT)
        )
        return cache.for_machine(machine, options)


def _simulated(run: Measurement, kernel: Kernel, machine: Machine) -> float:
    if run.measure == "inferences_per_second":
        deployment = Deployment(run.cores, repeat=REPEAT)
        steady = sim.simulate(kernel, machine, check=False, deployment=deployment)
        return steady.inferences_per_second
    single = sim.simulate(kernel, machine, check=False)
    return single.cycles if run.measure == "cycles" else single.latency_microseconds / 1000


@dataclass(frozen=True, repr=False)
class Calibration(Shown):
    """The result of `calibrate`. An error is simulated ÷ measured − 1."""

    machines: dict[str, Machine]  # by board; the key is "" if the file names no boards
    constants: Records  # constant, board, start, fitted
    runs: Records  # per measured figure: its fitted_error, and left_out_error without its model
    summary: Records  # per measure: the mean and the worst of the absolute errors


def calibrated(
    path: PathLike,
    runs: list[Measurement],
    bases: Mapping[str, Machine],
    shared: Iterable[str] | None,
    per_board: Iterable[str] | None,
    options: Mapping[str, Any],
) -> Calibration:
    constants = constants_named(shared, per_board, list(bases))
    models = np.array([run.model for run in runs])
    spare = len(runs) - max(np.unique(models, return_counts=True)[1])  # in the smallest refit
    if len(runs) < len(constants) or not spare:
        raise _too_few(path, runs, spare, constants)
    starts = [bases[runs[0].board if one.board is None else one.board] for one in constants]
    start = np.array([one.cost_on(base) for one, base in zip(constants, starts, strict=True)])
    predictor = Predictor(path, bases, constants, options)
    with progress("Calibrating", None) as report:
        evaluations = count()

        def errors(costs: Floats, chosen: Mask) -> Floats:
            report(next(evaluations))
            some = (run for run, is_chosen in zip(runs, chosen, strict=True) if is_chosen)
            return np.array([_time_ratio(run, predictor.figure(run, [*costs])) - 1 for run in some])

        problem = Problem(constants, [run.board for run in runs], errors)
        slopes = problem.slopes(start)
        if len(active := _active(constants, slopes)) > spare:
            raise _too_few(path, runs, spare, active)
        costs, slopes = _best_fit(problem, start, slopes, spare)
        without = {
            one: problem.refit(costs, slopes, models != one) for one in dict.fromkeys(models)
        }
        rows = [_row(run, predictor, costs, without[run.model]) for run in runs]
    for constant, column in zip(constants, slopes.T, strict=True):
        if not column.any():
            where = f" on {constant.board}" if constant.board else ""
            notify(f"no run depends on {constant.name}{where}, so the fit says nothing about it")
    basis = f"{len(runs)} measurements of {len(without)} models in {Path(path).name}"
    return Calibration(
        {
            board: predictor.machine(
                board,
                [*costs],
                **_common_settings(runs, board),
                calibrated=True,
                calibrated_on=basis,
            )
            for board in bases
        },
        [
            {
                "constant": one.name,
                "board": one.board or None,
                "start": getattr(base, one.name),
                "fitted": one.setting_at(cost),
            }
            for one, base, cost in zip(constants, starts, costs, strict=True)
        ],
        rows,
        _summary(rows),
    )


def _best_fit(problem: Problem, start: Floats, slopes: Floats, most: int) -> tuple[Floats, Floats]:
    """A second fit tries the rates that had no effect in the first, with up to `most` active."""
    costs, slopes = problem.fit(start, slopes, problem.every_run)
    lowered = problem.with_idle_rates_lowered(costs, slopes)
    if (lowered == costs).all():
        return costs, slopes
    other, other_slopes = problem.fit(lowered, problem.slopes(lowered, slopes), problem.every_run)
    is_better = problem.error_at(other) < problem.error_at(costs) - TOLERANCE
    if is_better and other_slopes.any(axis=0).sum() <= most:
        return other, other_slopes
    return costs, slopes


def _active(constants: list[Constant], slopes: Floats) -> list[Constant]:
    return [one for one, column in zip(constants, slopes.T, strict=True) if column.any()]


def _too_few(
    path: PathLike, runs: list[Measurement], spare: int, constants: list[Constant]
) -> GpnpuError:
    names = ", ".join(dict.fromkeys(constant.name for constant in constants))
    return GpnpuError(
        f"{path}: too few measurements for {len(constants)} constant(s) ({names}). It has "
        f"{len(runs)}, and {spare} once a model is left out to test the fit. Measure more models, "
        "or name fewer constants with --fit."
    )


def _time_ratio(run: Measurement, figure: float) -> float:
    return run.value / figure if run.measure == "inferences_per_second" else figure / run.value


def _common_settings(runs: list[Measurement], board: str) -> dict[str, Any]:
    """What all of a board's rows agree on describes the board, and goes in its machine file."""
    first, *others = (run.settings for run in runs if run.board == board)
    common = {k: v for k, v in first.items() if all(other.get(k) == v for other in others)}
    return {key: value for key, value in common.items() if not key.startswith("calibrated")}


def _row(run: Measurement, predictor: Predictor, costs: Floats, without: Floats) -> dict[str, Any]:
    fitted, left_out = (predictor.figure(run, [*some]) for some in (costs, without))
    return {
        "model": run.model,
        "board": run.board or None,
        "measure": run.measure,
        "cores": run.cores,
        "measured": run.value,
        "fitted": round(fitted, 4),
        "fitted_error": round(fitted / run.value - 1, 4),
        "left_out_error": round(left_out / run.value - 1, 4),
    }


def _summary(rows: Records) -> Records:
    summary = []
    for measure in dict.fromkeys(row["measure"] for row in rows):
        fitted, left_out = (
            [abs(row[error]) for row in rows if row["measure"] == measure]
            for error in ("fitted_error", "left_out_error")
        )
        summary.append(
            {
                "measure": measure,
                "runs": len(fitted),
                "mean_fitted_error": round(fmean(fitted), 4),
                "mean_left_out_error": round(fmean(left_out), 4),
                "worst_left_out_error": max(left_out),
            }
        )
    return summary


def calibrate_boards(
    path: PathLike,
    target: MachineLike,
    settings: Mapping[str, object],
    shared: Iterable[str] | None,
    per_board: Iterable[str] | None,
    options: Mapping[str, Any],
    output: PathLike | None,
) -> tuple[Calibration, dict[str, str]]:
    """The calibration, and the file that was written for each board."""
    runs = read_measurements(path)
    targets = {run.board: _for_board(target, run.board) for run in runs}
    bases = {board: load_machine(one, **settings) for board, one in targets.items()}
    files = {} if output is None else _files(Path(output), bases)
    plan_outputs(*files.values())
    named = {str(_for_board(Path(output), board)) for board in bases} if output else set()
    for file in sorted({*files.values()} - named):
        require_ours(file, f"Move it, or name every board's file with {BOARD} in -o.")
    result = calibrated(path, runs, bases, shared, per_board, options)
    for board, file in files.items():
        fitted = [constant["constant"] for constant in result.constants]
        text = _as_toml(result.machines[board], targets[board], fitted)
        write_text(file, text if file in named else signed(text, "#"))
    return result, files


def _slug(board: str) -> str:
    return re.sub(r"[^\w.]+", "-", board.lower())


def _for_board(target: MachineLike, board: str) -> MachineLike:
    is_name = target is not None and not isinstance(target, Machine)
    return str(target).replace(BOARD, _slug(board)) if is_name else target


def _files(output: Path, bases: Mapping[str, Machine]) -> dict[str, str]:
    """`output` is for the board that the target is named after, or else the first board."""
    if output.suffix.lower() != ".toml":
        raise GpnpuError(f"{output}: a machine file is TOML. End its name in .toml.")
    files = {board: str(_for_board(output, board)) for board in bases}
    if BOARD not in str(output):
        main = max(bases, key=lambda board: _slug(board) in bases[board].name.lower())
        files = {board: str(output.with_stem(f"{output.stem}-{_slug(board)}")) for board in bases}
        files[main] = str(output)
    for file in files.values():
        require_folder_of(file)
    return files


def _as_toml(machine: Machine, target: MachineLike, fitted: list[str]) -> str:
    """The fitted constants, and whatever else differs from the preset that it rests on."""
    preset = str(target).lower() if str(target).lower() in preset_names() else DEFAULT_PRESET
    base = load_machine(preset).settings()
    lines = [f"version = {FORMAT_VERSION}", f'base = "{preset}"']
    for name, value in machine.settings().items():
        if name != "name" and (name in fitted or value != base[name]):
            comment = "  # fitted" if name in fitted else ""
            lines.append(f"{name} = {json.dumps(value, ensure_ascii=False)}{comment}")
    return "\n".join(lines) + "\n"
