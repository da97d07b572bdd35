"""Kernels and models: simulating, checking, compiling and optimizing them, and sizing a machine."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from gpnpu_perf.api.options import (
    Compiling,
    Cores,
    Options,
    Simulating,
    Storing,
    Sweeping,
)
from gpnpu_perf.api.traces import Outputs, paths_in, planned_traces, write_traces
from gpnpu_perf.common.errors import GpnpuError, import_extra, notify
from gpnpu_perf.common.files import PathLike, keeping_inputs, plan_outputs, write_text
from gpnpu_perf.inputs.kernels import KernelLike, MachineLike, is_model, load_kernel, show_warnings
from gpnpu_perf.machine import Machine, load_machine
from gpnpu_perf.npu import sim
from gpnpu_perf.npu.kernel import Kernel, save_kernel
from gpnpu_perf.npu.kernel.check import CheckResult
from gpnpu_perf.npu.sim import Level
from gpnpu_perf.render.plot.files import require_picture_name, save_picture
from gpnpu_perf.render.text import as_json

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from gpnpu_perf.analysis.sizing.calibration import Calibration
    from gpnpu_perf.analysis.sizing.grid import Grid
    from gpnpu_perf.npu.optimize.optimizer import Optimization
    from gpnpu_perf.sql import Result

__all__ = ["Level", "load_kernel", "show_warnings"]

_RATES = ("ddr_axi_width", "ext_read_bw", "ext_write_bw", "macs_per_pe")


@keeping_inputs()
def simulate(
    kernel: KernelLike,
    machine: MachineLike = None,
    *,
    level: Level = "standard",
    check: bool = True,
    output: Outputs = None,
    max_bytes: int | None = None,
    profile: PathLike | None = None,
    **options: Unpack[Simulating],
) -> sim.Run:
    """Run a kernel: `simulate("mobilenet_v2", ddr_axi_width=128).cycles`.

    `cores` share DDR, and run an inference each (`parallel="batch"`) or one between them
    (`"layers"`). `repeat` runs that many in a row, for the steady state.
    Each `output` is a trace to write, cut to `max_bytes`. `profile` is a file for the counters.
    """
    given, paths = Options(options), planned_traces(output, profile)
    deployment, model = sim.Deployment(**given.take(Cores)), given.model()
    hardware = load_machine(machine, **given.settings())
    loaded = load_kernel(kernel, hardware, **model)
    run = sim.simulate(loaded, hardware, level, check=check, deployment=deployment)
    if paths:
        write_traces(run.timeline, paths, max_bytes)
    if profile is not None:
        write_text(profile, as_json(run.profile(), indent=2) + "\n")
    return run


def check(
    kernel: KernelLike,
    machine: MachineLike = None,
    *,
    against: "KernelLike | None" = None,
    **options: Unpack[Simulating],
) -> CheckResult:
    """Find hazards. With `against`, also prove that both kernels compute the same bytes.

    With `cores`, `parallel` and `repeat` as for `simulate`, races between cores are hazards too.
    """
    given = Options(options)
    deployment, model = sim.Deployment(**given.take(Cores)), given.model()
    parameters = model.pop("parameters", None)  # not for `against`, which may be the same script
    hardware = load_machine(machine, **(settings := given.settings()))
    if not is_model(kernel) and not is_model(against):
        if settings.keys() & _RATES:
            notify("the machine's rates have no effect, since the check holds for any timing")
        if model and against is not None:
            notify("the ONNX flags have no effect, since neither kernel is an .onnx model")

    def loaded(source: KernelLike, parameters: dict[str, object] | None = None) -> Kernel:
        is_meant = against is None or is_model(source)  # else the model's options are the other's
        return load_kernel(source, hardware, **(model if is_meant else {}), parameters=parameters)

    other = None if against is None else loaded(against)
    return sim.check_deployed(loaded(kernel, parameters), hardware, other, deployment)


@keeping_inputs()
def compile_model(
    model: PathLike,
    machine: MachineLike = None,
    *,
    output: PathLike | None = None,
    **options: Unpack[Compiling],
) -> Kernel:
    """Compile an ONNX model to a kernel for one machine. `output` is a `.json` to write."""
    if not is_model(model):
        raise GpnpuError(f"{model}: `compile` takes an ONNX model. Name a file that ends in .onnx.")
    if output is not None and Path(output).suffix.lower() != ".json":
        raise GpnpuError(f"{output}: a kernel is JSON. End its name in .json; `sim` writes traces.")
    plan_outputs(output)
    kernel = load_kernel(model, machine_for(machine, options), **Options(options).model())
    if output is not None:
        save_kernel(kernel, output)
    return kernel


def machine_for(machine: MachineLike, options: Compiling) -> Machine:
    given = Options(options)
    given.model()
    return load_machine(machine, **given.settings())


@keeping_inputs()
def optimize(
    kernel: KernelLike,
    machine: MachineLike = None,
    *,
    budget: int | None = None,
    vary: "Grid | None" = None,
    output: Outputs = (),
    **options: Unpack[Compiling],
) -> "Optimization":
    """Search the rewrites for a faster kernel with the same output, trying up to `budget` changes.

    Each `output` is a `.json` for the kernel, or a `.py` for the schedule that makes it.
    `vary` has values for a script's parameters, as in `{"kernel.tile": [64, 128]}`. Each
    combination is searched, and the fastest wins.
    """
    from gpnpu_perf.npu.optimize.optimizer import optimized, require_writable, write_outputs

    require_writable(paths := paths_in(output))
    hardware, model = machine_for(machine, options), Options(options).model()
    if vary:
        from gpnpu_perf.analysis.sizing.parameters import best_parameters

        result, model = best_parameters(kernel, model, vary, hardware, budget)
    else:
        result = optimized(load_kernel(kernel, hardware, **model), hardware, budget)
    write_outputs(result, paths, kernel if isinstance(kernel, str | os.PathLike) else None, model)
    return result


def sweep(
    kernel: KernelLike,
    vary: "Grid",
    store: PathLike | None = None,
    *,
    machine: MachineLike = None,
    level: Level = "standard",
    costs: str | Iterable[str] = (),
    plot: PathLike | None = None,
    **options: Unpack[Sweeping],
) -> "pd.DataFrame":
    """Simulate every combination: `sweep("mobilenet_v2", {"ocm_size": ["2MB", "8MB"]}, "runs")`.

    `vary` takes machine settings, `ext_bw` (both ways), `target`, `cores`, `parallel` and `repeat`,
    which options may fix instead. For a model it also takes `batch`, `quantize` and `dim.NAME`,
    and for a script `kernel.NAME`.

    Returns a row per point: its settings, `cycles`, `microseconds`, `slowdown` from the fastest,
    `floor`, `ratio`, its `trace` in the store, a `note` on why it does not run,
    `inferences_per_second`, `latency_microseconds`, `limited_by`, `higher_floor`, `higher_ratio`
    and `floor_limit` (`memory` or `compute`). Each of `costs` is a name or
    NAME=FORMULA, and adds `cost_NAME`. With any, `pareto` marks the points that no other beats.
    `plot` is a picture of the rows to write.
    """
    rows, _ = sweep_rows(kernel, vary, store, machine, level, costs, plot, Options(options))
    if plot is not None:
        plot_sweep(rows.dataframe(), plot)
    return rows.dataframe()


@keeping_inputs()
def sweep_rows(
    kernel: KernelLike,
    vary: "Grid",
    store: PathLike | None,
    machine: MachineLike,
    level: Level,
    costs: str | Iterable[str],
    plot: PathLike | None,
    options: Options,
) -> tuple["Result", list[str]]:
    """The rows, and the names that vary. `plot` is only checked, before the work."""
    from gpnpu_perf.analysis.sizing.grid import grid_points
    from gpnpu_perf.analysis.sizing.sweep import run_sweep

    storing, model = options.take(Storing), options.model()
    points = grid_points(vary, machine, options.take(Cores) | options.settings())
    if plot is not None:
        require_picture_name(plot)
        plan_outputs(plot, store)
        import_extra("matplotlib", "plot", "--plot")
    if (tags := storing.get("tags", {})) and store is None:
        notify("--tag has no effect, since no trace is kept. Add -o STORE")
    workers = storing.get("jobs"), storing.get("scheduler")
    rows = run_sweep(kernel, model, points, store, level, tags, *workers, costs)
    return rows, list(points[0].values)


def grid_as_typed(vary: Iterable[tuple[str, str]]) -> "Grid":
    from gpnpu_perf.analysis.sizing.grid import typed_grid

    return typed_grid(vary)


def plot_sweep(summary: "pd.DataFrame", output: PathLike | None = None) -> "Figure":
    """Results against a sweep's first setting, or with costs the Pareto front against each."""
    require_picture_name(output)
    import_extra("matplotlib", "plot", "drawing a sweep")
    from gpnpu_perf.render.plot.sweep import draw_sweep

    return save_picture(draw_sweep(summary), output)


def calibrate(
    measurements: PathLike,
    machine: MachineLike = None,
    *,
    fit: Iterable[str] | None = None,
    per_board: Iterable[str] | None = None,
    output: PathLike | None = None,
    **options: Unpack[Compiling],
) -> "Calibration":
    """Fit a machine's constants to a CSV file of measured runs, and test them on left-out models.

    All boards share the constants in `fit`, and each has its own of those in `per_board`.
    """
    return calibration_and_files(measurements, machine, fit, per_board, output, Options(options))[0]


@keeping_inputs()
def calibration_and_files(
    measurements: PathLike,
    machine: MachineLike,
    fit: Iterable[str] | None,
    per_board: Iterable[str] | None,
    output: PathLike | None,
    options: Options,
) -> "tuple[Calibration, dict[str, str]]":
    from gpnpu_perf.analysis.sizing.calibration import calibrate_boards

    model = options.model()
    return calibrate_boards(
        measurements, machine, options.settings(), fit, per_board, model, output
    )
