"""Rows as a table for people, with times and settings in units that suit their size."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gpnpu_perf.common.quantities import TIME_UNITS
from gpnpu_perf.render.layout import Column, table_lines, wrapped
from gpnpu_perf.render.names import shortened_names

# Control characters, the marks that reorder text on screen, and lone surrogates.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# Columns whose numbers identify something, and so get no thousands separators.
_IDENTIFIER = re.compile(r"(^|_)(id|pid|tid|utid|upid|pc|step|address)$")
_MAX_CELL = 400
# A report shows this much of a kernel's name, which is mangled, a template, or a list of settings.
_MAX_KERNEL_NAME = 64
_KERNEL_NAME = re.compile(r"^_Z|^void |\w<.*>|^\w+(\.kd|\(.*[*&].*\))?$")
_SIZE = (1024, ("B", "KB", "MB", "GB", "TB"))
_SETTING_SCALES = {
    "size": _SIZE,
    "bw": (1000, ("Bps", "KBps", "MBps", "GBps", "TBps")),
    "clock": (1000, ("Hz", "kHz", "MHz", "GHz")),
}


class Figure(str):
    """A number that is formatted already. It lines up on the right."""


@dataclass(frozen=True)
class Sheet:
    """A table's text, before it is laid out for a terminal or a page."""

    caption: str
    columns: list[Column]
    notes: list[str]


def printable(text: str) -> str:
    """The text with its control characters spelled out, so that a terminal only shows them."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def display_unit(unit: str, largest: float) -> tuple[str, float]:
    """The unit in which to show times up to `largest`, and how many ticks make one."""
    if unit not in TIME_UNITS:
        return f"{unit}s", 1
    picoseconds = largest * TIME_UNITS[unit]
    larger = [
        u for u, size in TIME_UNITS.items() if size > TIME_UNITS[unit] and picoseconds >= 10 * size
    ]
    shown = larger[-1] if larger else unit
    return shown, TIME_UNITS[shown] / TIME_UNITS[unit]


def time_text(ticks: float, unit: str) -> str:
    """A time for a sentence, such as '55,335 cycles' or '12.4 ms'."""
    name, size = display_unit(unit, abs(ticks))
    return f"{ticks:,.0f} {name}" if size == 1 else f"{ticks / size:,.2f} {name}"


def scaled_time(time: float, ticks: float) -> str:
    """A time in a unit of that many ticks. One that is not zero never shows as 0.000."""
    value = time / ticks
    return f"{value:,.3f}" if abs(value) >= 0.0005 or not value else f"{value:.1e}"


def setting_text(name: str, value: object) -> str:
    """A machine's setting as people write it, such as '8MB'."""
    scale = _SETTING_SCALES.get(name.rpartition("_")[2])
    if scale is None or "." in name or not isinstance(value, int | float):
        return str(value)
    base, units = scale
    power = max((power for power in range(len(units)) if value >= base**power), default=0)
    return f"{value / base**power:g}{units[power]}"


def as_table(
    names: Sequence[str], rows: Sequence[Sequence[Any]], kinds: Mapping[str, str], width: int | None
) -> str:
    if not rows:
        return "(no rows)"
    sheet = sheet_of(names, rows, kinds)
    lines = [*wrapped(sheet.caption, width), *table_lines(sheet.columns, width)]
    return "\n".join([*lines, *(line for note in sheet.notes for line in wrapped(note, width))])


def sheet_of(
    names: Sequence[str], rows: Sequence[Sequence[Any]], kinds: Mapping[str, str]
) -> Sheet:
    """The cells as text.

    A saved report has `kinds`. If all its rows share a core and a unit, those move to the
    caption and its times are rescaled. Its notes become footnotes, and its kernels' names are cut.
    """
    values = list(zip(names, zip(*rows, strict=True), strict=True))
    single = {
        name: column[0]
        for name, column in values
        if name in ("core", "unit", "rate_unit") and column.count(column[0]) == len(column)
    }
    if not kinds or not isinstance(single.get("unit"), str):
        return Sheet("", [_column(name, column, kinds.get(name), 1) for name, column in values], [])
    times = (t for name, column in values if kinds.get(name) == "time" for t in column)
    largest = max((abs(t) for t in times if isinstance(t, int | float)), default=0)
    unit, ticks = display_unit(single["unit"], largest)
    caption = [str(single["core"])] if "core" in single else []
    caption.append(f"times in {unit}")
    if "rate_unit" in single:
        caption.append(f"rates in {single['rate_unit']}")
    columns = [
        _column(name, _with_short_kernel_names(column), kinds.get(name), ticks)
        for name, column in values
        if name not in single and name != "note"
    ]
    marks, notes = _footnotes(dict(values).get("note", ()))
    return Sheet(printable(", ".join(caption)), columns + marks, notes)


def _with_short_kernel_names(values: Sequence[Any]) -> Sequence[Any]:
    texts = dict.fromkeys(value for value in values if isinstance(value, str))
    short = shortened_names(filter(_KERNEL_NAME.search, texts), _MAX_KERNEL_NAME)
    return [short.get(value, value) if isinstance(value, str) else value for value in values]


def _footnotes(notes: Sequence[Any]) -> tuple[list[Column], list[str]]:
    """Each note once, and a column of their numbers unless one note holds for every row."""
    texts = [_cell(note, None, 1, True) if note else "" for note in notes]
    numbers = {text: f"[{n}]" for n, text in enumerate(filter(None, dict.fromkeys(texts)), 1)}
    if len(set(texts)) <= 1:
        return [], [f"Note: {text}" for text in numbers]
    marks = Column("", [numbers.get(text, "") for text in texts], numeric=True)
    return [marks], [f"{number} {text}" for text, number in numbers.items()]


def _column(name: str, values: Sequence[Any], kind: str | None, ticks: float) -> Column:
    grouped = not _IDENTIFIER.search(name)
    cells = [_cell(value, kind, ticks, grouped) for value in values]
    if too_long := [cell for cell in cells if len(cell) > _MAX_CELL]:
        short = shortened_names(too_long, _MAX_CELL)
        cells = [short.get(cell, cell) for cell in cells]
    numeric = all(value is None or type(value) in (int, float, Figure) for value in values)
    return Column(printable(name), cells, numeric)


def _cell(value: Any, kind: str | None, ticks: float, grouped: bool) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float) and kind == "share":
        return f"{value:.1%}"
    if isinstance(value, int | float) and kind == "time" and ticks != 1:
        return scaled_time(value, ticks)
    if isinstance(value, int):
        return f"{value:,}" if grouped else str(value)
    if isinstance(value, float):
        return f"{value:,.2f}" if 0.1 <= abs(value) < 1e13 else f"{value:.3g}"
    text = ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return printable(text)
