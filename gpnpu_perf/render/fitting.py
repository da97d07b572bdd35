"""Columns of text as lines that fit a terminal."""

import re
import textwrap
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest

_NARROWEST_TEXT = 17
_ROOMY, _TIGHT = 2, 1  # spaces between columns


@dataclass(frozen=True)
class Column:
    title: str
    cells: list[str]
    numeric: bool

    @cached_property
    def widest_cell(self) -> int:
        return max(map(_length, self.cells))


@dataclass(frozen=True)
class _Layout:
    widths: list[int]
    gap: int

    @property
    def total(self) -> int:
        return sum(self.widths) + self.gap * (len(self.widths) - 1)


def wrapped(text: str, width: int | None, indent: str = "") -> list[str]:
    if width is None or not text:
        return [text] if text else []
    lead = {"initial_indent": indent, "subsequent_indent": indent + "  "}
    return textwrap.wrap(text, max(width, 10), break_on_hyphens=False, **lead)  # type: ignore[arg-type]


def fitted(columns: Sequence[Column], width: int | None) -> list[str]:
    """Each step gives up a little more of the plain table, until it fits."""
    plain = _Layout([max(_length(c.title), c.widest_cell) for c in columns], _ROOMY)
    if width is None or plain.total <= width:
        return _lines(columns, plain)
    if len(columns[0].cells) == 1:
        sides = ([column.title for column in columns], [column.cells[0] for column in columns])
        pairs = [Column("", cells, False) for cells in sides]
        return _lines(pairs, _narrowed(pairs, width, _ROOMY))[2:]
    lead = 1 + (len(columns) > 2 and columns[0].title in ("trace", "core"))
    constant = [c for c in columns[lead:] if c.cells.count(c.cells[0]) == len(c.cells)]
    if 2 * len(constant) > len(columns) - lead:  # they are the report, so only blanks may go
        constant = [c for c in constant if c.cells[0] in ("", "-", "0", "0.0%", "0.000")]
    varied = [column for column in columns if all(column is not other for other in constant)]
    facts = [f"{column.title} {column.cells[0]}" for column in constant if column.title]
    footer = wrapped(f"In every row: {', '.join(facts)}" if facts else "", width)
    return _squeezed(varied, lead, width) + footer


def _squeezed(columns: Sequence[Column], lead: int, width: int) -> list[str]:
    for narrowest in (width, _NARROWEST_TEXT):
        for gap in (_ROOMY, _TIGHT):
            if (layout := _narrowed(columns, width, gap, narrowest)).total <= width:
                return _lines(columns, layout)
    texts = [place for place, c in enumerate(columns) if place >= lead and not c.numeric]
    for count in range(1, len(texts) + 1):
        kept = [column for place, column in enumerate(columns) if place not in texts[-count:]]
        if (layout := _narrowed(kept, width, _ROOMY, width // 2)).total <= width:
            return _lines(kept, layout, [columns[place] for place in texts[-count:]], width)
    groups = _groups(columns, lead, width)
    return [line for g in groups for line in ("", *_lines(g, _narrowed(g, width, _ROOMY)))][1:]


def _narrowed(
    columns: Sequence[Column], width: int, gap: int, narrowest: int = _NARROWEST_TEXT
) -> _Layout:
    """Titles break in two, and then the widest text columns wrap, as far as needed."""
    layout = _Layout([max(_length(c.title), c.widest_cell) for c in columns], gap)
    widths = layout.widths
    for most in (width, narrowest):
        least = [
            max(*map(_length, _halves(c.title)), min(c.widest_cell, width if c.numeric else most))
            for c in columns
        ]
        while layout.total > width and (wide := [p for p, w in enumerate(widths) if w > least[p]]):
            place = max(wide, key=widths.__getitem__)
            is_title = widths[place] > columns[place].widest_cell
            whole = max(least[place], columns[place].widest_cell)
            widths[place] = whole if is_title else max(least[place], min(widths[place] - 1, width))
    return layout


def _halves(title: str) -> list[str]:
    breaks = [place + 1 for place, letter in enumerate(title[:-1]) if letter == "_"]
    middle = min(breaks, key=lambda place: abs(2 * place - len(title)), default=0)
    return [title[:middle], title[middle:]]


def _groups(columns: Sequence[Column], lead: int, width: int) -> list[list[Column]]:
    """Further tables, each led by the columns that name a row."""
    groups = [list(columns[:lead])]
    for column in columns[lead:]:
        too_wide = _narrowed([*groups[-1], column], width, _ROOMY).total > width
        if too_wide and len(groups[-1]) > lead:
            groups.append(list(columns[:lead]))
        groups[-1].append(column)
    return groups


def _lines(
    columns: Sequence[Column], layout: _Layout, below: Sequence[Column] = (), width: int = 0
) -> list[str]:
    """The cells of `below` go on a line under their row."""

    def line(parts: Sequence[str]) -> str:
        cells = []
        for column, room, text in zip(columns, layout.widths, parts, strict=True):
            space = " " * (room - _length(text))
            cells.append(space + text if column.numeric else text + space)
        return (" " * layout.gap).join(cells).rstrip()

    titles = [
        ["", column.title] if _length(column.title) <= room else _halves(column.title)
        for column, room in zip(columns, layout.widths, strict=True)
    ]
    upper, lower = map(line, zip(*titles, strict=True))
    lines = [*filter(None, [upper]), lower, line(["-" * room for room in layout.widths])]
    for place, row in enumerate(zip(*(column.cells for column in columns), strict=True)):
        parts = map(_folded, row, layout.widths)
        lines += map(line, zip_longest(*parts, fillvalue=""))
        rest = [f"{c.title}: {c.cells[place]}" for c in below if c.cells[place] not in ("", "-")]
        for text in ["; ".join(rest)] if len("; ".join(rest)) + 2 <= width else rest:
            lines += wrapped(text, width, "  ")
    return lines


def _folded(text: str, room: int) -> list[str]:
    if _length(text) <= room:
        return [text]
    # A wide letter takes two cells. Long names break after a dot, an underscore or a slash.
    letters = room if _length(text) <= len(text) else max(room // 2, 1)
    pieces = re.findall(rf"\s*(.{{1,{letters}}}(?:$|(?=\s)|(?<=[._/]))|.{{1,{letters}}})", text)
    return [piece.rstrip() for piece in pieces]


def _length(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        2 if unicodedata.east_asian_width(c) in "WF" else not unicodedata.combining(c) for c in text
    )
