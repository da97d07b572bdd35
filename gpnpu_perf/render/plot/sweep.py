"""A sweep as a picture: where more of a setting stops helping, or the rate against its cost."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gpnpu_perf.analysis.sizing.grid import COST
from gpnpu_perf.analysis.sizing.sweep import LATENCY, RATE, is_one_inference, numbers_first
from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.render.plot.canvas import DPI, FAINT, INK, Picture
from gpnpu_perf.render.sizing import cost_text
from gpnpu_perf.render.table import printable, setting_text

if TYPE_CHECKING:
    import pandas as pd

_Row = Mapping[str, Any]

_MOST_NAMED = 20
_FRONT = "#2166b5"
_MOST_LINES, _MOST_TICKS = 24, 12
_MARKERS = "osD^vP"


def draw_sweep(summary: "pd.DataFrame") -> Figure:
    """The settings that vary are the columns before `cycles`."""
    names = list(itertools.takewhile(lambda name: name != "cycles", summary.columns))
    if not names or not len(summary) or not {"cycles", "microseconds"} <= {*summary.columns}:
        raise GpnpuError("this is not a sweep's summary. Pass rows that `sweep` returned.")
    rows = cast(list[dict[str, Any]], summary.to_dict("records"))
    costs = [name.removeprefix(COST) for name in summary.columns if name.startswith(COST)]
    if costs and "pareto" in summary:
        return _draw_front(rows, names, costs)
    shown = {"microseconds": "microseconds"}
    if not is_one_inference(rows):
        shown = {RATE: "inferences a second", LATENCY: "latency in microseconds"}
    figure = Picture((9 + 3 * (len(shown) - 1), 5), DPI, facecolor="white", layout="constrained")
    points, panels = (
        summary[names].to_numpy(object).tolist(),
        figure.subplots(1, len(shown), squeeze=False)[0],
    )
    for axes, (column, title) in zip(panels, shown.items(), strict=True):
        _draw_lines(axes, names, points, summary[column].astype(float).tolist())
        axes.set_ylabel(title)
    subject = "Time" if len(shown) == 1 else "Rate and latency"
    _add_title(figure, f"{subject} against {names[0]}")
    lines, labels = panels[0].get_legend_handles_labels()
    if labels:
        title = _as_plain_text(", ".join(names[1:]))
        figure.legend(lines, labels, title=title, loc="outside right upper", frameon=False)
    return figure


def _draw_lines(
    axes: Axes, names: Sequence[str], points: Sequence[Sequence[Any]], figures: Sequence[float]
) -> None:
    """A figure is NaN where the point does not run."""
    steps = sorted({point[0] for point in points}, key=numbers_first)
    lines: dict[tuple[Any, ...], list[float]] = {}
    for (step, *rest), time in zip(points, figures, strict=True):
        lines.setdefault(tuple(rest), [math.nan] * len(steps))[steps.index(step)] = time
    if len(lines) > _MOST_LINES:
        raise GpnpuError(
            f"the plot would have {len(lines):,} lines, and holds up to {_MOST_LINES}. Put the "
            "setting with the most values first, or vary fewer."
        )
    for place, (others, times) in enumerate(lines.items()):
        label = ", ".join(
            _as_plain_text(setting_text(*pair)) for pair in zip(names[1:], others, strict=True)
        )
        if missing := sum(map(math.isnan, times)):
            label += " (does not run)" if missing == len(times) else f" ({missing} left out)"
        # Hollow marks of falling size keep lines that coincide visible.
        axes.plot(
            times,
            label=label.strip(),
            color=colormaps["viridis"](0.85 * place / max(len(lines) - 1, 1)),
            marker=_MARKERS[place % len(_MARKERS)],
            markersize=10 - 5 * place / len(lines),
            markerfacecolor="none",
        )
    ticks = range(0, len(steps), math.ceil(len(steps) / _MOST_TICKS))
    axes.set_xticks(ticks, [_as_plain_text(setting_text(names[0], steps[tick])) for tick in ticks])
    axes.set(xlabel=_as_plain_text(names[0]), xlim=(-0.3, len(steps) - 0.7))
    axes.set_ylim(0, 1.06 * max((t for t in figures if not math.isnan(t)), default=1))
    axes.yaxis.set_major_formatter("{x:,g}")
    axes.grid(axis="y", alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)


def _draw_front(rows: Sequence[_Row], names: Sequence[str], costs: Sequence[str]) -> Figure:
    """A panel for each cost. The front's points are numbered, and a key gives their settings."""
    rows = sorted((row for row in rows if (row[RATE] or 0) > 0), key=lambda row: row[RATE])
    front = [row for row in rows if row["pareto"]]
    named = front[:: -(-len(front) // _MOST_NAMED) or 1]
    figure = Picture((4.5 + 4.5 * len(costs), 5), DPI, facecolor="white", layout="constrained")
    panels = figure.subplots(1, len(costs), sharey=True, squeeze=False)[0]
    for axes, cost in zip(panels, costs, strict=True):
        _panel(axes, rows, named, cost, is_only=len(costs) == 1)
    _add_title(figure, f"Rate against {' and '.join(costs)}")
    panels[0].set_ylabel("inferences a second")
    panels[0].set_ylim(0, 1.08 * max((row[RATE] for row in rows), default=1))
    panels[0].legend(loc="lower right", frameon=False)
    keys = [
        f"{number}: " + ", ".join(setting_text(name, row[name]) for name in names)
        for number, row in enumerate(named, 1)
    ]
    figure.legend(
        [Line2D([], [], linestyle="") for _ in keys],
        map(_as_plain_text, keys[::-1]),
        title=_as_plain_text(", ".join(names)),
        loc="outside right upper",
        frameon=False,
        handlelength=0,
        alignment="left",
    )
    return figure


def _panel(
    axes: Axes, rows: Sequence[_Row], named: Sequence[_Row], cost: str, *, is_only: bool
) -> None:
    def places(on_front: bool) -> tuple[list[float], list[float]]:
        points = [row for row in rows if row["pareto"] == on_front]
        return [row[COST + cost] for row in points], [row[RATE] for row in points]

    axes.plot(*places(False), "o", color=FAINT, markerfacecolor="none", label="beaten")
    # With one cost the front is a staircase: the best rate that each budget buys.
    style = "o-" if is_only else "o"
    axes.plot(*places(True), style, color=_FRONT, label="Pareto front", drawstyle="steps-post")
    for number, row in enumerate(named, 1):
        axes.annotate(
            str(number),
            (row[COST + cost], row[RATE]),
            (-4, 4),
            textcoords="offset points",
            ha="right",
            color=INK,
        )
    if len(values := sorted({row[COST + cost] for row in rows})) <= 6 and all(
        cost in row for row in rows
    ):
        axes.set_xticks(values)
    axes.set_xlabel(_as_plain_text(cost))
    axes.xaxis.set_major_formatter(lambda value, _: cost_text(cost, value))
    axes.yaxis.set_major_formatter("{x:,g}")
    axes.margins(x=0.08)
    axes.grid(axis="y", alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)


def _add_title(figure: Figure, text: str) -> None:
    figure.suptitle(_as_plain_text(text), x=0.01, ha="left", color=INK)


def _as_plain_text(text: str) -> str:
    return printable(text).replace("$", r"\$")
