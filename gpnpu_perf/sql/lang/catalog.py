"""Saved queries: SQL files whose header gives their purpose, parameters and columns."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any

from gpnpu_perf.common.errors import GpnpuError, notify, unknown_name
from gpnpu_perf.common.files import PathLike, read_text
from gpnpu_perf.common.quantities import parse_choice
from gpnpu_perf.sql.lang import text
from gpnpu_perf.sql.lang.tokens import tokens

_PACKAGE = Path(__file__).parents[2]
# A wheel has the folder inside the package, and a checkout beside it.
_FOLDER = _PACKAGE / "queries" if (_PACKAGE / "queries").is_dir() else _PACKAGE.parent / "queries"
# It spares `tokens`, which would load DuckDB before the trace is read, and not meanwhile.
_OPENS_WITH_A_WORD = re.compile(r"(\s|--.*\n)*+[A-Za-z]")
_PARAMETER = re.compile(r"param (\w+) = ('[^']*'|[^:\s]+)(?: \(([\w|]+)\))?: (.*)")
_COLUMN = re.compile(r"column (\w+)(?: \((time|share)\))?: (.*)")


@dataclass(frozen=True)
class Parameter:
    name: str
    default: object
    meaning: str
    choices: tuple[str, ...] = ()  # as in `param by = 'op' (op|shape): ...`

    def checked(self, value: object) -> object:
        """The value as the SQL expects it. One that would silently match no row is refused."""
        if self.choices:
            word = int(value) if isinstance(value, bool) else value
            try:
                return text.typed(parse_choice(word, self.choices))
            except ValueError as wanted:
                raise GpnpuError(f"{self.name} is '{value}', but must be {wanted}.") from None
        # SQLite would compare a number with text and quietly give every row.
        if isinstance(self.default, int | float) and isinstance(value, str):
            raise GpnpuError(f"{self.name} is '{value}', but must be a number.")
        if isinstance(self.default, int) and isinstance(value, float) and value.is_integer():
            return int(value) if abs(value) < 1 << 62 else value
        return value


@dataclass(frozen=True)
class ColumnDoc:
    name: str
    kind: str | None  # tables for people show a time in a handy unit, and a share in percent
    meaning: str


@dataclass(frozen=True)
class Query:
    name: str
    sql: str
    purpose: str = ""  # the header's first line
    details: str = ""
    parameters: tuple[Parameter, ...] = ()
    columns: tuple[ColumnDoc, ...] = ()
    #: Once `naming` has spelled out its tables: the user's text, and its frames, in Arrow.
    as_written: str = field(default="", compare=False, repr=False)
    frames: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)

    def bound(self, given: Mapping[str, object]) -> str:
        """The text with its $parameters filled in."""
        declared = {parameter.name: parameter for parameter in self.parameters}
        values = {name: parameter.default for name, parameter in declared.items()}
        known = text.parameters_in(self.sql)
        for typed_name, value in given.items():
            alike = [name for name in known if name.lower() == str(typed_name).lower()]
            name = alike[0] if len(alike) == 1 else typed_name
            if name not in known and name.isdecimal():
                raise GpnpuError(
                    f"value {name} is one too many: the text has no ? or ${name} for it."
                )
            if name not in known:
                raise GpnpuError(unknown_name("parameter", name, sorted(known)))
            values[name] = declared[name].checked(value) if name in declared else value
        return text.bind(self.sql, values)


def parse(name: str, sql: str) -> Query:
    if not _OPENS_WITH_A_WORD.match(sql) and not tokens(sql):
        raise GpnpuError(f"{name}: it holds no statement. Write a SELECT in it.")
    entries: list[str] = []
    for comment in takewhile(lambda line: line.startswith("--"), sql.lstrip().splitlines()):
        line = comment.removeprefix("--")
        if line.startswith("   ") and entries:  # an indented line continues the one before
            entries[-1] += " " + line.strip()
        else:
            entries.append(line.strip())
    parameters = [found for entry in entries if (found := _PARAMETER.fullmatch(entry))]
    columns = [found for entry in entries if (found := _COLUMN.fullmatch(entry))]
    prose = [e for e in entries if e and not _PARAMETER.fullmatch(e) and not _COLUMN.fullmatch(e)]
    return Query(
        name,
        sql,
        prose[0] if prose else "",
        " ".join(prose[1:]),
        tuple(_parameter(*found.groups()) for found in parameters),
        tuple(ColumnDoc(*column.groups()) for column in columns),
    )


def _parameter(name: str, default: str, choices: str | None, meaning: str) -> Parameter:
    value = None if default == "NULL" else text.typed(default)
    return Parameter(name, value, meaning, tuple(choices.split("|")) if choices else ())


def saved_queries() -> list[Query]:
    """The reports, each with its `name`, `purpose`, `parameters`, `columns` and `sql`."""
    return [saved_query(name) for name in saved_names()]


def saved_query(name: str) -> Query:
    if name not in saved_names():
        problem = unknown_name("query", name, saved_names())
        raise GpnpuError(f"{problem} No file has that name either; see `gpnpu-perf queries`.")
    return parse(name, read_text(_FOLDER / f"{name}.sql"))


def is_saved(query: Query) -> bool:
    """Whether it is one of our reports, or an unchanged copy."""
    return bool(query.columns) and query.sql.strip() in _saved_texts()


@cache
def _saved_texts() -> set[str]:
    return {read_text(path).strip() for path in _FOLDER.glob("*.sql")}


def find_query(given: Query | PathLike) -> Query:
    """A file, else a saved query's name, else SQL text."""
    if isinstance(given, Query):
        return given
    wanted = str(given).strip()
    if not wanted:
        raise GpnpuError(
            "the query is empty. Give SQL, a file, or a name from `gpnpu-perf queries`."
        )
    if _is_file(wanted):
        query, report = parse(wanted, read_text(wanted)), wanted.lower().removesuffix(".sql")
        if report in saved_names() and not is_saved(query):
            notify(f"running your file ./{wanted}, and not the saved query '{report}'")
        return query
    if re.fullmatch(r"[\w.-]+", wanted):
        return saved_query(wanted.lower().removesuffix(".sql"))
    if wanted.endswith(".sql") or not isinstance(given, str) or not re.search(r"\s", wanted):
        return parse(wanted, read_text(wanted))
    return parse("the SQL", given.rstrip() + "\n")


def saved_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.sql"))


def _is_file(name: str) -> bool:
    try:
        return Path(name).exists() and not Path(name).is_dir()
    except (OSError, ValueError):  # SQL text can be too long for a path
        return False
