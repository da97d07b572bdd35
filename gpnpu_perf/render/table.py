"""A table that fits the terminal, with times in a handy unit."""

import re
import textwrap
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_PICOSECONDS = {"ps": 1, "ns": 10**3, "µs": 10**6, "ms": 10**9, "s": 10**12}
_IDENTIFIER = re.compile(r"(^|_)(id|pid|tid|utid|upid|pc|step|address)$")
_GAP = "  "
_NARROWEST_TEXT = 17
_MAX_CELL = 400


class Figure(str):
    """A number that is formatted already. It lines up on the right."""


@dataclass
class _Column:
    title: str
    cells: list[str]
    numeric: bool
    width: int


def printable(text: str) -> str:
    """The text with its control characters spelled out, so that a terminal only shows them."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def handy_unit(unit: str, largest: float) -> tuple[str, float]:
    """The unit in which to show times up to `largest`, and how many ticks make one."""
    if unit not in _PICOSECONDS:
        return f"{unit}s", 1
    picoseconds = largest * _PICOSECONDS[unit]
    larger = [
        u
        for u, size in _PICOSECONDS.items()
        if size > _PICOSECONDS[unit] and picoseconds >= 10 * size
    ]
    shown = larger[-1] if larger else unit
    return shown, _PICOSECONDS[shown] / _PICOSECONDS[unit]


def as_table(
    names: Sequence[str], rows: Sequence[Sequence[Any]], kinds: Mapping[str, str], width: int | None
) -> str:
    if not rows:
        return "(no rows)"
    values = [
        (name, list(column)) for name, column in zip(names, zip(*rows, strict=True), strict=True)
    ]
    caption, ticks = _hoist_constants(values, kinds)
    columns = [_column(name, column, kinds.get(name), ticks) for name, column in values]
    if width is None or _width_of(columns) <= width:
        blocks = [_lines(columns)]
    elif len(rows) == 1:
        blocks = [_lines(_fitted(_transposed(columns), width))[2:]]
    else:
        blocks = [_lines(_fitted(group, width)) for group in _groups(columns, width)]
    return "\n".join([*caption, "\n\n".join("\n".join(block) for block in blocks)])


def _hoist_constants(
    values: list[tuple[str, list[Any]]], kinds: Mapping[str, str]
) -> tuple[list[str], float]:
    """Move a report's only core and unit into a caption. Returns it, and the scale of times."""
    single = {
        name: column[0]
        for name, column in values
        if name in ("core", "unit") and column.count(column[0]) == len(column)
    }
    if not kinds or not isinstance(single.get("unit"), str):
        return [], 1
    times = [
        t
        for name, column in values
        if kinds.get(name) == "time"
        for t in column
        if isinstance(t, int | float)
    ]
    unit, ticks = handy_unit(single["unit"], max(map(abs, times), default=0))
    values[:] = [(n, c) for n, c in values if n not in single and (n != "note" or any(c))]
    core = f"{single['core']}, " if "core" in single else ""
    return [printable(f"{core}times in {unit}")], ticks


def _column(name: str, values: list[Any], kind: str | None, ticks: float) -> _Column:
    grouped = not _IDENTIFIER.search(name)
    cells = [_cell(value, kind, ticks, grouped) for value in values]
    numeric = all(value is None or type(value) in (int, float, Figure) for value in values)
    title = printable(name)
    return _Column(title, cells, numeric, max(map(_length, [title, *cells])))


def _cell(value: Any, kind: str | None, ticks: float, grouped: bool) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float) and kind == "share":
        return f"{value:.1%}"
    if isinstance(value, int | float) and kind == "time" and ticks != 1:
        value = value / ticks
        return f"{value:,.3f}" if abs(value) >= 0.0005 or not value else f"{value:.1e}"
    if isinstance(value, int):
        return f"{value:,}" if grouped else str(value)
    if isinstance(value, float):
        return f"{value:,.2f}" if 1 <= abs(value) < 1e13 else f"{value:.3g}"
    text = ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return printable(text if len(text) <= _MAX_CELL else text[: _MAX_CELL - 3] + "...")


def _length(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        2 if unicodedata.east_asian_width(c) in "WF" else not unicodedata.combining(c) for c in text
    )


def _width_of(columns: Sequence[_Column]) -> int:
    return sum(column.width + len(_GAP) for column in columns) - len(_GAP)


def _narrowest(column: _Column) -> int:
    return (
        column.width
        if column.numeric
        else min(column.width, max(_NARROWEST_TEXT, len(column.title)))
    )


def _transposed(columns: Sequence[_Column]) -> list[_Column]:
    sides = ([column.title for column in columns], [column.cells[0] for column in columns])
    return [_Column("", cells, False, max(map(_length, cells))) for cells in sides]


def _groups(columns: Sequence[_Column], width: int) -> list[list[_Column]]:
    """Columns that cannot fit go into further tables, each led by the columns that name a row."""
    lead = 1 + (len(columns) > 2 and columns[0].title in ("trace", "core"))
    groups = [list(columns[:lead])]
    for column in columns[lead:]:
        needed = sum(_narrowest(each) + len(_GAP) for each in groups[-1]) + _narrowest(column)
        if needed > width and len(groups[-1]) > lead:
            groups.append(list(columns[:lead]))
        groups[-1].append(column)
    return groups


def _fitted(columns: Sequence[_Column], width: int) -> list[_Column]:
    """Narrow the widest text columns, whose cells then wrap."""
    fitted = [_Column(c.title, c.cells, c.numeric, c.width) for c in columns]
    while _width_of(fitted) > width and (wide := [c for c in fitted if c.width > _narrowest(c)]):
        max(wide, key=lambda column: column.width).width -= 1
    return fitted


def _lines(columns: Sequence[_Column]) -> list[str]:
    def padded(column: _Column, text: str) -> str:
        space = " " * (column.width - _length(text))
        return space + text if column.numeric else text + space

    rows = [[c.title for c in columns], ["-" * c.width for c in columns]]
    rows += map(list, zip(*(column.cells for column in columns), strict=True))
    lines = []
    for row in rows:
        wrapped = [
            [text] if len(text) <= column.width else textwrap.wrap(text, column.width)
            for column, text in zip(columns, row, strict=True)
        ]
        for parts in zip_longest(*wrapped, fillvalue=""):
            lines.append(_GAP.join(map(padded, columns, parts)).rstrip())
    return lines
