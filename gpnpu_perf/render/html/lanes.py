"""The timeline of one step, coloured as `breakdown` is, with the findings on top."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

import numpy as np

from gpnpu_perf.analysis.report import Report
from gpnpu_perf.render.findings import finding_heading
from gpnpu_perf.render.html import charts
from gpnpu_perf.render.html.charts import ROW, Row, box, colour_of
from gpnpu_perf.render.names import without_boilerplate
from gpnpu_perf.render.plot.rows import ROLES, DrawnLane, busy_share, groups_of
from gpnpu_perf.render.sentences import part_words
from gpnpu_perf.render.table import time_text
from gpnpu_perf.trace.capture.engines import CAUSE_OF_ROLE
from gpnpu_perf.trace.timeline import Array, Role, Slices

# These bound the page's size. A lane's longest slices have their names, and the rest are bars,
# or columns if there are too many.
_MOST_NAMED, _MOST_BARS, _COLUMNS = 100, 2_000, 250
_LEAST_NAMED, _LEAST_LABELLED, _LEAST_MARK = 0.003, 0.05, 0.004  # of the width
_LONGEST_NAME = 100
_PARTS_OF_ROLES = {Role.COMPUTE: "compute", Role.LOST: "lost", **CAUSE_OF_ROLE}
_FACTS = ("gpnpu_category", "gpnpu_engine", "cause", "gpnpu_one_engine")


class Lanes:
    """`length` is the axis's, in the report's ticks. The shorter of two runs leaves some free."""

    def __init__(self, report: Report, length: float, engines: Sequence[str]) -> None:
        self.report, self.length, self.engines = report, length, engines
        self.colours: dict[str, str] = {}  # for the legend, once the rows are drawn

    def findings(self) -> Iterator[Row]:
        for rank, place in self.report.places.items():
            finding = self.report.findings[rank - 1]
            heading = finding_heading(asdict(finding))
            left, right = self._share(np.array([place.start, place.end])).tolist()
            left = min(left, 1 - _LEAST_MARK)
            mark = box(left, max(right, left + _LEAST_MARK), charts.ALARM, heading, 0.25, 0.75)
            name = f"{rank}. {heading.partition(':')[0]}"
            name += f" ({finding.core})" * (finding.core != self.report.core)
            yield Row(name, f'<a href="#finding-{rank}">{mark}</a>', style="found", height=ROW - 3)

    def rows(self) -> Iterator[Row]:
        drawn, span = self.report.drawn, self.report.span
        category, engine, cause, one_engine = drawn.args.columns(*_FACTS)
        slices = drawn.slices
        # A queue, or one engine's wait, is white space here. Perfetto shows those.
        is_hidden = (slices.role == Role.QUEUED) | one_engine.present
        of_compute = np.where(category.present, category.texts(), engine.texts())
        part = np.where(slices.role == Role.BLOCKED, cause.texts(), -1)
        part = np.where(slices.role == Role.COMPUTE, of_compute, part)
        slices = replace(slices, category=part, core=np.where(is_hidden, -1, slices.core))
        groups, _ = groups_of(replace(drawn, slices=slices), span.start, span.end)
        for group in groups:
            for lane in (lane for lane in group.lanes if len(lane.rows[0])):
                name = lane.label if drawn.cores else f"{group.name} {lane.label}"
                # Copies side by side share a row, and slices that nest have one each.
                is_nested = lane.rows[0].role[0] in (Role.NONE, Role.REGION)
                for row in lane.rows[:2] if is_nested else [Slices.concatenate(lane.rows)]:
                    # A GPU has all its kinds of work on one lane, which gets more room.
                    is_main = len(np.unique(row.category[row.role == Role.COMPUTE])) > 1
                    yield Row(name, "".join(self._marks(row, lane)), height=ROW * (1 + is_main))
                    name = ""

    def _share(self, times: Array) -> Array:
        span = self.report.span
        return np.asarray((times.clip(span.start, span.end) - span.start) / self.length)

    def _marks(self, row: Slices, lane: DrawnLane) -> Iterator[str]:
        row = row.take(np.argsort(row.start, kind="stable"))
        start, end = self._share(row.start), self._share(row.end)
        longest = np.argsort(start - end, kind="stable")[:_MOST_NAMED]
        is_named = np.zeros(len(row), bool)
        is_named[longest] = (end - start)[longest] >= _LEAST_NAMED
        kinds = row.category.astype(np.int64) * len(Role) + row.role
        named, level = [], np.zeros(_COLUMNS)
        for kind in np.unique(kinds).tolist():
            colour = self._colour(kind // len(Role), kind % len(Role), lane)
            rest = (kinds == kind) & ~is_named
            if rest.any() and len(row) > _MOST_BARS and not lane.is_hazard:
                share = busy_share(start[rest], end[rest], np.linspace(0, 1, _COLUMNS + 1))
                yield _columns(level, level := level + share, colour)
            elif rest.any():
                yield _bars(start[rest], end[rest], colour, _LEAST_NAMED * lane.is_hazard)
            named += [(at, colour) for at in np.flatnonzero((kinds == kind) & is_named).tolist()]
        for at, colour in sorted(named):
            yield self._named(row.take(np.array([at])), start[at], end[at], colour)

    def _colour(self, text: int, role: int, lane: DrawnLane) -> str:
        if lane.is_hazard:
            return self.colours.setdefault("hazard", charts.ALARM)
        if role == Role.NONE and self.report.overview:
            return self.colours.setdefault("host", lane.plain_colour)
        if role in (Role.NONE, Role.REGION):
            return lane.colour_of(role)
        timeline = self.report.timeline
        part = (
            timeline.strings.get(text) if text >= 0 else _PARTS_OF_ROLES.get(Role(role), "unknown")
        )
        return self.colours.setdefault(part_words(part)[:40], colour_of(part, self.engines))

    def _named(self, one: Slices, left: float, right: float, colour: str) -> str:
        timeline = self.report.timeline
        name = without_boilerplate(timeline.strings.get(int(one.name[0])) or "")[:_LONGEST_NAME]
        tip = f"{name}: {time_text(int(one.end[0] - one.start[0]), timeline.unit)}"
        mark = box(left, right - _LEAST_NAMED / 6, colour, tip)
        if right - left < _LEAST_LABELLED:
            return mark
        style = "on" + " dark" * (colour in (ROLES[Role.REGION][1], charts.IDLE))
        text = charts.label(0, 0.5, name, "start", 4, 4, style)
        return f'{mark}<svg x="{left:.3%}" width="{right - left:.3%}">{text}</svg>'  # it clips


def _bars(start: Array, end: Array, colour: str, least: float) -> str:
    """A bar that is thinner than a pixel looks pale."""
    bars = zip(start[:_MOST_BARS].tolist(), (end - start).clip(least).tolist(), strict=False)
    path = "".join(f"M{1e5 * left:.0f} 0h{1e5 * width:.4g}" for left, width in bars)
    return _stretched("0 -0.5 100000 1", path, colour)


def _columns(low: Array, high: Array, colour: str) -> str:
    """Each is as high as its stretch of time is busy, and kinds of work stand on each other."""
    spans = enumerate(zip((100 * (1 - low)).tolist(), (100 * (1 - high)).tolist(), strict=True))
    path = "".join(f"M{at} {bottom:.0f}V{top:.0f}" for at, (bottom, top) in spans if top < bottom)
    return _stretched(f"-0.5 0 {_COLUMNS} 100", path, colour)


def _stretched(view: str, path: str, colour: str) -> str:
    frame = f'<svg viewBox="{view}" preserveAspectRatio="none">'
    return f'{frame}<path stroke="{colour}" d="{path}"/></svg>'
