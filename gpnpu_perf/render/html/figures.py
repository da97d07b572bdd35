"""The page's charts of reports: breakdown, change, roofline, steps and ranks.

Those that take several runs draw one, or before and after on the same axes.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from string import ascii_uppercase
from typing import NamedTuple

from gpnpu_perf.analysis.diff import Diff
from gpnpu_perf.analysis.overview import Overview
from gpnpu_perf.analysis.replay.finding import LEAST_SHARE
from gpnpu_perf.analysis.report import Report
from gpnpu_perf.analysis.summary import Record, device_stretch
from gpnpu_perf.render.diff import changed_parts
from gpnpu_perf.render.html import charts, page
from gpnpu_perf.render.html.charts import Row, box, colour_of
from gpnpu_perf.render.names import shortened_names
from gpnpu_perf.render.sentences import part_words, straggler_sentence
from gpnpu_perf.render.summary import Screen
from gpnpu_perf.render.table import display_unit, time_text
from gpnpu_perf.trace.timeline.model import Clock

_MOST_POINTS, _MOST_STEPS, _MOST_RANKS, _MOST_CHANGES = 8, 150, 16, 8
_OFF_THE_SCALE = 3  # times the typical step: a warm-up would flatten the others
_DECADES = 3  # of the roofline, on each side of the ridge
_LONGEST_NAME = 40
_KINDS = {"compute": "compute", "exposed": "exposed transfer", "idle": "idle"}
_BOUNDS = {"memory": colour_of("exposed"), "compute": colour_of("compute")}


def sides(reports: Sequence[Report]) -> list[tuple[str, Report, Overview]]:
    """Each run that has roles, with `Before` or `After` if there are two."""
    words = ("Before", "After") if len(reports) == 2 else ("",)
    return [(word, r, r.overview) for word, r in zip(words, reports, strict=True) if r.overview]


def engines_of(overview: Overview) -> list[str]:
    """An NPU's, which have no colours of their own."""
    parts = overview.focus.own["breakdown"] if "ops" not in overview.focus.own else []
    return [part["part"] for part in parts if part["kind"] == "compute"]


def breakdown(overview: Overview, screen: Screen) -> Iterator[str]:
    """The run, then a step down for each part's time above the floor, and then the floor."""
    parts, total = screen.shown_parts(), screen.total
    if not parts or not total:
        return
    floor, engines = overview.focus.limit["higher_floor"] or 0, engines_of(overview)

    def figures(time: int, above: int) -> list[str]:
        shown = [screen.length(time), f"{time / total:.0%}"]
        return shown + [screen.length(above) if above else "-"] * bool(floor)

    pairs = zip(parts, _shares_of_floor(parts, floor), strict=True)
    rows, right, in_floor, above_floor = [], total, [], ""
    for part, needed in sorted(pairs, key=lambda pair: pair[1] - pair[0]["duration"]):
        name, colour = _part_name(part), colour_of(part["part"], engines)
        above = part["duration"] - needed
        in_floor.append((needed / total, colour, f"{name}: {screen.length(needed)} of the floor"))
        above_floor += (mark := box((right - above) / total, right / total, colour, name))
        rows.append(Row(name, mark, figures(part["duration"], above)))
        right -= above
    least = charts.stack(sorted(in_floor, reverse=True))
    whole = box(0, 1, charts.IDLE, "the rest") + least + above_floor
    title = "The step" if overview.step else "The run"
    rows.insert(0, Row(title, whole, figures(total, total - floor), "strong"))
    if floor:
        edge = charts.line_between((floor / total, 0), (floor / total, 1), "limit")
        name = f"{overview.focus.limit['limited_by'].capitalize()} floor"
        rows.append(Row(name, least, figures(floor, 0), "strong"))
        rows = [row._replace(marks=row.marks + edge) for row in rows]
    yield charts.rows_chart(rows, {}, ["time", "share", *["above floor"] * bool(floor)])
    yield page.paragraph(" ".join(screen.notes()), "aside")


def _part_name(part: Record) -> str:
    words = part_words(part["part"])
    return f"{part['kind']}: {words}" if part["kind"] not in (None, "", part["part"]) else words


def _shares_of_floor(parts: Sequence[Record], floor: int) -> list[int]:
    """How much of each part the floor takes up, so that the steps down end at the floor.

    Parts give their own floors in turn, since the busiest engine hides the others. What is left of
    a memory floor lies under the remaining compute, and then under the waits.
    """
    shares = [0] * len(parts)
    for limit in ("floor", "duration"):
        for at, part in enumerate(parts):
            room = min(part.get(limit) or 0, part["duration"]) - shares[at]
            shares[at] += min(room, floor - sum(shares))
    return shares


def change(diff: Diff) -> Iterator[str]:
    """From before to after, with a step for each part that changed."""
    if not (changed := changed_parts(diff)):
        return
    whole, *parts = changed[: _MOST_CHANGES + 1]
    parts.sort(key=lambda part: part["change"] * whole["change"] < 0)
    levels = [whole["before"]]
    for part in parts:
        levels.append(levels[-1] + part["change"])
    most = max(*levels, whole["after"], 1)
    time = _in_one_unit(diff.unit, most)
    rows = [
        Row("Before", box(0, whole["before"] / most, charts.IDLE, "before"), [""] * 3, "strong")
    ]

    def figures(row: Record) -> list[str]:
        gain = "+" * (row["change"] > 0) + time(row["change"])
        return [gain, time(row["before"]), time(row["after"])]

    for part, level in zip(parts, levels, strict=False):
        low, high = sorted((level / most, (level + part["change"]) / most))
        colour = charts.ALARM if part["change"] > 0 else colour_of("compute")
        rows.append(Row(part["part"], box(max(low, 0), high, colour, part["part"]), figures(part)))
    after = box(0, whole["after"] / most, charts.IDLE, "after")
    rows.append(Row("After", after, figures(whole), "strong"))
    yield charts.rows_chart(rows, {}, ["change", "before", "after"])


def _in_one_unit(unit: str, largest: float) -> Callable[[float], str]:
    name, size = display_unit(unit, largest)
    return lambda ticks: f"{ticks / size:,.{2 * (size > 1)}f} {name}"


class _Point(NamedTuple):
    name: str
    share: float  # of the time
    intensity: float  # over the ridge's
    efficiency: float
    bound: str

    @property
    def logs(self) -> tuple[float, float]:
        """Of its intensity and its share of the peak, within the largest axes."""
        across = math.log10(min(max(self.intensity, 10**-_DECADES), 10**_DECADES))
        return across, max(math.log10(self.efficiency) + min(across, 0), -_DECADES - 1)


def roofline(reports: Sequence[Report]) -> Iterator[str]:
    """Both axes are relative to the peaks, so that one roof serves every data type."""
    most = _MOST_POINTS // len(reports)
    runs = [(word, _points(r, overview)[:most]) for word, r, overview in sides(reports)]
    points = [(word, point) for word, of_run in runs for point in of_run]
    if not points:
        return
    across, up = zip(*(point.logs for _, point in points), strict=True)
    left, right = min(math.floor(min(across)), -1), max(math.ceil(max(across)), 1)
    bottom = min(math.floor(min(up)), left)

    def place(x: float, y: float) -> tuple[float, float]:
        return (x - left) / (right - left), y / bottom

    corners = (place(left, left), place(right, 0))
    marks = [charts.line_between(end, place(0, 0), "limit") for end in corners]
    dots, rows = [], []
    names = shortened_names(dict.fromkeys(point.name for _, point in points), _LONGEST_NAME)
    letters = dict(zip(dict.fromkeys(p.name for _, p in points), ascii_uppercase, strict=False))
    for word, point in sorted(points, key=lambda pair: letters[pair[1].name]):
        (x, y), colour, letter = place(*point.logs), _BOUNDS[point.bound], letters[point.name]
        name = " ".join(filter(None, [letter, word.lower(), "·", names[point.name]]))
        tip, is_old = f"{name}: {point.efficiency:.0%} of the {point.bound} roof", word == "Before"
        letter = charts.label(x, y, letter, down=4, style="on" + " dark" * is_old)
        dots.append(
            (not is_old, point.share, charts.dot(x, y, colour, tip, hollow=is_old) + letter)
        )
        bar = box(0, point.efficiency, colour + charts.PALE * is_old, tip)
        rows.append(Row(name, bar, [f"{point.efficiency:.0%}", f"{point.share:.0%}"]))
    marks += (mark for *_, mark in sorted(dots))  # the newest and longest on top
    x_ticks = {place(n, 0)[0]: f"{10**n:,g}" for n in range(left, right + 1)}
    y_ticks = {1 - n / bottom: f"{100 * 10**n:g}%" for n in range(bottom, 1)}
    notes = ["Each bar shows how close that work comes to the roof above it."]
    notes += ["Hollow points are from before."] * (len(runs) == 2)
    notes += ["Work that hardly computes stands at the left edge."] * (min(across) == -_DECADES)
    yield page.beside(
        charts.plot(marks, x_ticks, y_ticks, "work per byte (the ridge is 1)", "of peak compute"),
        charts.rows_chart(rows, {}, ["of roof", "of time"], "lanes")
        + charts.legend({f"{bound} bound": colour for bound, colour in _BOUNDS.items()})
        + page.paragraph(" ".join(notes), "aside"),
    )


def _points(report: Report, overview: Overview) -> list[_Point]:
    """The longest ops whose cost is known, or on an NPU the run and its longest regions."""
    total, points = overview.focus.floor["total"] or 1, []
    ops = overview.focus.having("roofline", "efficiency")
    for op in ops:
        is_known = op["intensity"] is not None and op["ridge"]
        at_an_end = math.inf if op["bound"] == "compute" else 0
        intensity = op["intensity"] / op["ridge"] if is_known else at_an_end
        name = " ".join(filter(None, [op["op"], op["dtype"]]))
        points.append(
            _Point(name, op["duration"] / total, intensity, op["efficiency"], op["bound"])
        )
    if "ops" not in overview.focus.own:
        for name, row in {"The run": overview.focus.floor, **report.region_floors}.items():
            if row["floor"] and row["compute_floor"] is not None and row["higher_ratio"]:
                place = row["compute_floor"] / row["floor"], min(1 / row["higher_ratio"], 1)
                points.append(_Point(name, row["total"] / total, *place, row["limited_by"]))
    return [point for point in points if point.efficiency > 0 and point.share >= LEAST_SHARE]


def steps(reports: Sequence[Report]) -> Iterator[str]:
    """A column for each step's stretch on the device. Of many, each is the longest of several."""
    clock = Clock.shared_by([report.timeline for report in reports])
    runs = [
        (word, rows, float(clock.per_tick_of(report.timeline)))
        for word, report, overview in sides(reports)
        if (rows := overview.run.having("steps", "compute"))
    ]
    if (count := max((len(rows) for _, rows, _ in runs), default=0)) < 2:
        return
    lengths = [(device_stretch(step) * scale, step) for _, rows, scale in runs for step in rows]
    typical = max((length for length, step in lengths if step["typical"]), default=math.inf)
    top = max(min(max(length for length, _ in lengths), _OFF_THE_SCALE * typical), 1)
    per_column = math.ceil(count / _MOST_STEPS)
    width = 1 / math.ceil(count / per_column)
    x_ticks = {(n // per_column + 0.5) * width: f"{n + 1:,}" for n in (0, count // 2, count - 1)}
    title = "step" + f" (a column is the longest of {per_column:,})" * (per_column > 1)
    plots = []
    for word, rows, scale in runs:
        marks, longest = [], max(rows, key=device_stretch)
        for column, first in enumerate(range(0, len(rows), per_column)):
            together = rows[first : first + per_column]
            step, middle, level = max(together, key=device_stretch), (column + 0.5) * width, 1.0
            length = time_text(device_stretch(step), step["unit"])
            tip = ", ".join(filter(None, [length, step["phase"], step["flag"], step["step"]]))
            for kind in _KINDS:
                above = max(level - step[kind] * scale / top, 0)
                colour = colour_of(kind) + charts.PALE * (not step["steady"])
                marks.append(
                    box(middle - 0.4 * width, middle + 0.4 * width, colour, tip, above, level)
                )
                level = above
            if any(each["typical"] == 1 for each in together):
                marks.append(charts.label(middle, level, "▼", down=-3))
            elif device_stretch(step) * scale > top:
                marks.append(
                    charts.label(middle, 0, "↑" + f" {length}" * (step is longest), down=-2)
                )
        plots.append(charts.plot(marks, x_ticks, charts.time_ticks(top, clock.unit), title, word))
    yield page.beside(*plots)
    yield charts.legend({words: colour_of(kind) for kind, words in _KINDS.items()})
    pale = " Pale steps are not steady." * (not all(step["steady"] for _, step in lengths))
    yield page.paragraph(f"▼ marks the typical step.{pale}", "aside")


def ranks(reports: Sequence[Report]) -> Iterator[str]:
    """Where each rank's time goes, and beside that how long the others wait for it."""
    clock = Clock.shared_by([report.timeline for report in reports])
    runs = [
        (word, report, overview, float(clock.per_tick_of(report.timeline)))
        for word, report, overview in sides(reports)
        if overview.run.ranks
    ]
    if not runs:
        return
    every = [(rank, scale) for *_, overview, scale in runs for rank in overview.run.ranks]
    longest = max(sum(rank[kind] or 0 for kind in _KINDS) * scale for rank, scale in every) or 1
    most_caused = max((rank["caused_wait"] or 0) * scale for rank, scale in every) or 1
    time = _in_one_unit(clock.unit, longest)
    for word, report, overview, scale in runs:
        rows, times, waits = overview.run.ranks, [], []
        late = sorted(rows, key=lambda rank: -(rank["caused_wait"] or 0))[:_MOST_RANKS]
        for rank in sorted(late, key=lambda rank: rank["rank"]):
            name, style = f"rank {rank['rank']}", "strong" * (rank is overview.run.straggler())
            parts = {kind: (rank[kind] or 0) * scale for kind in _KINDS}
            bar = charts.stack(
                (t / longest, colour_of(k), f"{k}: {time(t)}") for k, t in parts.items()
            )
            times.append(Row(name, bar, [time(sum(parts.values()))], style))
            caused = (rank["caused_wait"] or 0) * scale
            bar = box(0, caused / most_caused, colour_of("collective"), time(caused))
            waits.append(Row(name, bar, [time(caused)], style))
        text = f"{word}: " * bool(word) + straggler_sentence(overview.run, report.findings)
        some = f" These are the {len(late)} that the others wait for longest."
        yield page.paragraph(text + some * (len(late) < len(rows)), "")
        yield page.beside(
            charts.rows_chart(times, {}, ["time"], "brief"),
            charts.rows_chart(waits, {}, ["others' waits"], "brief"),
        )
    colours = {words: colour_of(kind) for kind, words in _KINDS.items()}
    yield charts.legend(colours | {"all others' waits for this rank": colour_of("collective")})
