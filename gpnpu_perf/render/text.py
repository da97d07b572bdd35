"""Rows as a table for people, or as JSON, CSV or Markdown."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain
from typing import Any, Literal, Protocol

from gpnpu_perf.render.table import as_table, printable

Format = Literal["table", "json", "csv", "markdown"]


class HasRows(Protocol):
    @property
    def columns(self) -> Sequence[str]: ...

    @property
    def kinds(self) -> Mapping[str, str]:
        """Which columns are a 'time' in the `unit` column's unit, and which a 'share'."""

    def rows(self) -> Sequence[Sequence[Any]]: ...


@dataclass(frozen=True)
class Records:
    """Rows from dicts that have the same keys."""

    records: Sequence[Mapping[str, Any]]
    kinds: Mapping[str, str] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        return list(self.records[0]) if self.records else []

    def rows(self) -> list[list[Any]]:
        return [list(record.values()) for record in self.records]


def formatted(result: HasRows, form: Format, width: int | None = None) -> str:
    if form == "table":
        return as_table(result.columns, result.rows(), result.kinds, width)
    if form == "json":
        lines = ",\n".join(f"  {as_json(record)}" for record in records_of(result))
        return f"[\n{lines}\n]" if lines else "[]"
    return _as_csv(result) if form == "csv" else _as_markdown(result)


def records_of(result: HasRows) -> list[dict[str, Any]]:
    names: list[str] = []
    for column in result.columns:  # an object cannot hold two columns of one name
        names.append(column if column not in names else f"{column}_{len(names) + 1}")
    return [dict(zip(names, row, strict=True)) for row in result.rows()]


def as_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(_finite(value), indent=indent, default=str)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(inner) for inner in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _as_csv(result: HasRows) -> str:
    """A column at a time, quoting each distinct text once. `csv.writer` takes twice as long."""

    @cache
    def as_text(value: str) -> str:
        text = "\n".join(map(printable, value.split("\n")))
        # A spreadsheet would run it as a formula.
        return _quoted("'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text)

    def cell(value: Any) -> str:
        if value is None or isinstance(value, str):
            return as_text(value or "")
        return _quoted(as_json(value) if isinstance(value, list | dict) else str(value))

    def cells(column: Sequence[Any]) -> Iterable[str]:
        kinds = set(map(type, column))
        return map(repr if kinds <= {int, float} else as_text if kinds == {str} else cell, column)

    rows = zip(*map(cells, zip(*result.rows(), strict=True)), strict=True)
    lines = map(",".join, chain([map(as_text, result.columns)], rows))
    return "\n".join([line or '""' for line in lines]) if result.columns else ""


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",\r\n]', text) else text


def _as_markdown(result: HasRows) -> str:
    def cell(value: Any) -> str:
        text = "" if value is None else printable(str(value))
        text = text.replace("&", "&amp;").replace("<", "&lt;")
        return re.sub(r"[\\`*|\[\]~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)

    lines = [map(cell, result.columns), ["---"] * len(result.columns)]
    lines += [map(cell, row) for row in result.rows()]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)
