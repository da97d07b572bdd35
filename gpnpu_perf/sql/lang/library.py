"""Our SQL modules: the files in `modules/`, which `INCLUDE PERFETTO MODULE gpnpu.NAME` names.

A module holds macros. We expand them for both engines: DuckDB has no such macros, and
trace_processor refuses a call that has another call of the same macro in its arguments.
A report is a table in other SQL too: `gpnpu_gaps`, or `gpnpu_gaps!(3)` with its parameters.
`naming` lets users write those as `gaps` and `gaps(limit := 3)`.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.sql.lang import text
from gpnpu_perf.sql.lang import tokens as structure
from gpnpu_perf.sql.lang.catalog import Parameter, Query, saved_names, saved_query
from gpnpu_perf.sql.lang.macros import Macro, expand_calls
from gpnpu_perf.sql.lang.mistakes import Unknown, unknown_error
from gpnpu_perf.sql.lang.tokens import (
    Edit,
    Table,
    Token,
    edited,
    names,
    source_of,
    starts_with,
    statements,
    tokens,
)

PACKAGE = "gpnpu"
VIEWS_MODULE = f"{PACKAGE}.views"
_FOLDER = Path(__file__).parents[1] / "modules"
_VIEWS = _FOLDER.parent / "tables" / "views"
# Every query needs the macros' names, and to tokenise all the modules would take 15 ms.
_DEFINITION = re.compile(
    r"^CREATE PERFETTO MACRO (\w+)\(([^)]*)\)\s+RETURNS \w+ AS(?:\s|--[^\n]*)+(.*?);$", re.M | re.S
)


@dataclass(frozen=True)
class Module:
    name: str  # with the package in front
    sql: str
    macros: tuple[Macro, ...]
    comments: tuple[str, ...]  # the comment above each macro, without the dashes


@cache
def modules() -> dict[str, Module]:
    found = (_read(path) for path in sorted(_FOLDER.glob("*.sql")))
    return {module.name: module for module in found}


@cache
def macros() -> dict[str, Macro]:
    return {macro.name: macro for module in modules().values() for macro in module.macros}


def includes(sql: str) -> Iterator[tuple[str, tuple[Token, ...]]]:
    """The module that each INCLUDE statement names, and the statement."""
    for statement in statements(sql):
        if starts_with(statement, "include", "perfetto", "module"):
            yield source_of(sql, statement[3:]), statement


def is_ours(module: str) -> bool:
    return module.partition(".")[0] == PACKAGE


@lru_cache(256)  # every query expands the views that it reads
def expand(sql: str, shared: frozenset[str] = frozenset()) -> str:
    """The text with our macros expanded, and without the INCLUDE statements for our modules.

    A call that is in `shared`, such as `gpnpu_gaps!(3)`, becomes the name of a table instead.
    """
    expanded = expand_calls(sql, macros() | _as_tables(shared))
    blanks = _blanks_for_includes(sql)
    # Edits before the first call apply to either text, which spares tokenising the long one.
    if "!" in sql[: max((end for _, end, _ in blanks), default=0)]:
        blanks = _blanks_for_includes(expanded)
    return edited(expanded, blanks)


def table_for(call: str) -> str:
    return "_shared_" + re.sub(r"\W", "_", call)


def _as_tables(calls: frozenset[str]) -> dict[str, Macro]:
    return {call: Macro(call, (), table_for(call)) for call in calls}


def module_names() -> list[str]:
    """The exported package has modules for the views and the reports. Here they are built in."""
    return [*modules(), VIEWS_MODULE, *(f"{PACKAGE}.{name}" for name in saved_names())]


def blanked(sql: str, statement: Sequence[Token]) -> Edit:
    """The edit that removes a statement and keeps its line breaks."""
    following = [token for token in tokens(sql) if token.start >= statement[-1].end]
    start, end = statement[0].start, following[0].end if following else len(sql)
    return start, end, "\n" * sql.count("\n", start, end)


def _blanks_for_includes(sql: str) -> list[Edit]:
    ours = [(module, statement) for module, statement in includes(sql) if is_ours(module)]
    for module, statement in ours:
        if module not in (*module_names(), f"{PACKAGE}.*"):
            raise unknown_error(Unknown("module", module), module_names(), sql, statement[3].start)
    return [blanked(sql, statement) for _, statement in ours]


def _read(path: Path) -> Module:
    sql = path.read_text("utf-8")
    definitions = list(_DEFINITION.finditer(sql))
    above = (sql[: each.start()].rpartition("\n\n")[2] for each in definitions)
    return Module(
        f"{PACKAGE}.{path.stem}",
        sql,
        tuple(map(_macro, definitions)),
        tuple(" ".join(line[2:].strip() for line in lines.splitlines()) for lines in above),
    )


def _macro(definition: re.Match[str]) -> Macro:
    name, parameters, body = definition.groups()
    return Macro(name, tuple(each.split()[0] for each in parameters.split(",") if each), body)


@cache
def reports_by_view() -> dict[str, str]:
    """Where a view or macro has the plain name already, the report's ends in `_report`."""
    found = {}
    for name in saved_names():
        is_taken = (_VIEWS / f"gpnpu_{name}.sql").exists() or f"gpnpu_{name}" in macros()
        found[f"gpnpu_{name}{'_report' * is_taken}"] = name
    return found


def select_of(report: Query) -> str:
    """Its one SELECT, with the parameters still in it."""
    return source_of(report.sql, structure.last_statement(report.sql))


def given_arguments(report: Query, call: Table) -> dict[str, Sequence[Token]]:
    """By parameter, from `gaps(3)` or `gaps(limit := 3)`."""
    declared, given = [parameter.name for parameter in report.parameters], {}
    takes = f"{report.name} takes {', '.join(declared) or 'no parameters'}"
    for at, item in enumerate(call.arguments or ()):
        if len(item) > 2 and item[1].text in (":=", "=>", "="):
            name, item = item[0].word, item[2:]
        elif item and at < len(declared):
            name = declared[at]
        else:
            raise GpnpuError(f"{takes}, and this call has {len(call.arguments or ())} arguments.")
        if name not in declared or name in given:
            raise GpnpuError(f"{takes}, and this call has '{name}'{' twice' * (name in given)}.")
        given[name] = item
    return given


@lru_cache(64)
def with_reports(sql: str, shared: frozenset[str] = frozenset()) -> str:
    """The text with each report that it reads written out in its place."""
    used = names(sql) & reports_by_view().keys()
    if not used:
        return sql
    reports = {view: saved_query(reports_by_view()[view]) for view in used}
    edits, defined = [], structure.defined_names(sql)
    for call in structure.tables_in(tokens(sql)):
        if (view := call.name.word) in reports and view not in defined:
            given = given_arguments(reports[view], call)
            values = (_argument(sql, p, given.get(p.name)) for p in reports[view].parameters)
            alias = "" if call.has_alias else f" AS {view}"
            edits.append((call.name.start, call.end, f"{view}!({', '.join(values)}){alias}"))
    macros = {
        view: Macro(
            view,
            tuple(each.name for each in report.parameters),
            f"({with_reports(select_of(report))})",  # one report may read another
        )
        for view, report in reports.items()
    }
    return expand_calls(edited(sql, edits), macros | _as_tables(shared))


def _argument(sql: str, parameter: Parameter, code: Sequence[Token] | None) -> str:
    """A plain value is checked as a `--param` is."""
    if code is None:
        return text.literal(parameter.default)
    if (value := structure.string_value(code)) is not None:
        return text.literal(parameter.checked(value))
    if len(code) == 1 and code[0].kind == "numeric_const" and parameter.choices:
        return text.literal(parameter.checked(text.typed(code[0].text)))
    return f"({source_of(sql, code)})"
