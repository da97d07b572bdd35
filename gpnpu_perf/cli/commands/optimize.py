from dataclasses import asdict
from typing import Annotated, Any

import typer

from gpnpu_perf.api.tuning import optimize
from gpnpu_perf.cli.options import FormatFlag, KernelArgument, KernelFlags, with_flag_sets
from gpnpu_perf.cli.output import emit, show_object, show_rows
from gpnpu_perf.common.errors import notify
from gpnpu_perf.render.text import Records

PANEL = "Tune"


@with_flag_sets
def command(
    kernel: KernelArgument,
    flags: KernelFlags,
    outputs: Annotated[
        list[str] | None,
        typer.Option(
            "-o",
            "--output",
            metavar="FILE",
            help="A .json for the kernel, or a .py for its schedule. May be repeated.",
        ),
    ] = None,
    budget: Annotated[
        int | None,
        typer.Option(
            metavar="COUNT",
            help="How many changes to try. Default: up to 400, by the kernel's size.",
        ),
    ] = None,
    form: FormatFlag = "table",
) -> None:
    """Search the rewrites for a faster kernel that is proved to give the same output.

    Example: gpnpu-perf optimize mobilenet_v2 -o kernel.json -o schedule.py
    """
    outputs = outputs or []
    result = optimize(
        kernel, flags.machine(), budget=budget, output=outputs, **flags.model_options()
    )
    for note in result.kernel.notes:
        notify(note)
    if result.trials == result.budget:
        notify(f"stopped after trying {result.budget:,} changes. A larger --budget may gain more")
    saving = result.cycles_before - result.cycles
    summary: dict[str, Any] = {
        "kernel": result.kernel.name,
        "machine": result.machine.name,
        "cycles_before": result.cycles_before,
        "cycles": result.cycles,
        "saving": saving,
        "floor": result.floor,
        "floor_engine": result.floor_engine,
        "trials": result.trials,
        "written": outputs,
    }
    steps = [asdict(step) for step in result.steps]
    if form == "json":
        show_object(summary | {"steps": steps}, form)
    elif form != "table":
        start = {"kind": "start", "change": "", "saving": 0, "cycles": result.cycles_before}
        show_rows(Records([start | {"python": ""}, *steps]), form)
    else:
        if steps:
            shown = ("saving", "cycles", "change")
            show_rows(Records([{key: step[key] for key in shown} for step in steps]), form)
            emit("")
        above = result.cycles / max(result.floor, 1) - 1
        summary["saving"] = f"{saving:,} ({saving / max(result.cycles_before, 1):.1%})"
        summary["floor"] = (
            f"{result.floor:,} ({summary.pop('floor_engine')}); the run is {above:.1%} above it"
        )
        show_object(summary, form)
