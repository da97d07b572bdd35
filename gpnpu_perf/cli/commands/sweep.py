import re
import textwrap
from typing import Annotated, Any

import typer

from gpnpu_perf.cli.options import FormatFlag, KernelArgument, KernelFlags, pairs, with_flag_sets
from gpnpu_perf.cli.output import emit, show_rows, terminal_width
from gpnpu_perf.cli.store_options import WriteFlags
from gpnpu_perf.common.errors import GpnpuError, import_extra
from gpnpu_perf.render.settings import spelled
from gpnpu_perf.render.table import Figure, printable
from gpnpu_perf.render.text import Records
from gpnpu_perf.sim import Level

PANEL = "Many traces"
NEARLY_FASTEST = 1.05


@with_flag_sets
def command(
    kernel: KernelArgument,
    vary: Annotated[
        list[str],
        typer.Option(metavar="NAME=A,B", help="A machine setting, or target. May be repeated."),
    ],
    flags: KernelFlags,
    writing: WriteFlags,
    store: Annotated[
        str | None, typer.Option("-o", "--output", metavar="STORE", help="Keep the traces here.")
    ] = None,
    plot: Annotated[
        str | None, typer.Option(metavar="FILE", help="Draw the summary, as .png or .svg.")
    ] = None,
    timeline_level: Annotated[Level, typer.Option(help="How much each trace holds.")] = "standard",
    form: FormatFlag = "table",
) -> None:
    """Simulate a kernel or model on every combination of machine settings.

    A model is compiled for each machine. A point that does not fit is a row with the reason.

    Example: gpnpu-perf sweep mobilenet_v2 --vary ext_read_bw=8GBps,32GBps -o runs --plot sweep.png
    """
    from gpnpu_perf.api.plots import picture_format
    from gpnpu_perf.api.sweep import grid_points, plot_sweep, swept

    points = grid_points(_grid(vary), flags.target, flags.settings())
    if plot is not None:
        picture_format(plot)
        import_extra("matplotlib", "plot", "--plot")
    tags, model = pairs("--tag", writing.tag), flags.model_options()
    result = swept(
        kernel, model, points, store, timeline_level, tags, writing.jobs, writing.scheduler
    )
    if form == "table":
        _show(result.records(), list(points[0].values))
    else:
        show_rows(result, form)
    if plot is not None:
        plot_sweep(result.dataframe(), plot)


def _grid(vary: list[str]) -> dict[str, list[str]]:
    grid: dict[str, list[str]] = {}
    for given in vary:
        [(name, typed)] = pairs("--vary", [given]).items()
        grid.setdefault(name, []).extend(filter(None, map(str.strip, typed.split(","))))
    for name, values in grid.items():
        # Read as they stand, the 2 in 2,4MB would be bytes.
        if any(map(str.isdigit, values)) and re.fullmatch(r"[\d.]+ *[A-Za-z/]+", values[-1]):
            raise GpnpuError(f"--vary {name}: only some values have a unit. Give each its own.")
    return grid


def _show(rows: list[dict[str, Any]], names: list[str]) -> None:
    """Reasons are long and repeat, so they go below the table."""
    reasons = list(dict.fromkeys(row["note"] for row in rows if row["note"]))
    shown = []
    for row in rows:
        figures = ("cycles", "microseconds", "slowdown", "ratio")
        line = {name: Figure(spelled(name, row[name])) for name in names}
        line |= {name: row[name] for name in figures}
        if reasons:
            line["note"] = Figure(f"[{reasons.index(row['note']) + 1}]" if row["note"] else "")
        shown.append(line)
    show_rows(Records(shown), "table")
    below = [f"[{number}] {reason}" for number, reason in enumerate(reasons, 1)]
    if least := _least_that_suffice(rows, names):
        points = "; or ".join(
            ", ".join(f"{n}={spelled(n, row[n])}" for n in names) for row in least
        )
        below.insert(0, f"The least within {NEARLY_FASTEST - 1:.0%} of the fastest: {points}")
    width = terminal_width() or 1 << 30
    for remark in below:
        emit("\n" + textwrap.fill(printable(remark), width))


def _least_that_suffice(rows: list[dict[str, Any]], names: list[str]) -> list[dict[str, Any]]:
    """The nearly fastest points that no other such point undercuts in every setting."""
    if not all(type(rows[0][name]) in (int, float) for name in names):
        return []
    least: list[dict[str, Any]] = []
    for row in sorted(rows, key=lambda row: [row[name] for name in names]):
        suffices = row["slowdown"] and row["slowdown"] <= NEARLY_FASTEST
        if suffices and not any(all(low[n] <= row[n] for n in names) for low in least):
            least.append(row)
    return least
