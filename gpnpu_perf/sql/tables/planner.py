"""The `gpnpu_*` views that both engines share, and which of them a query needs.

Each engine supplies the `_gpnpu_*` tables. A `_window_*` relation is one of those limited to the
window, and the public views in `views/` stand on these. Columns and kinds of busy time that a
query cannot read are not built.
"""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from gpnpu_perf.sql.lang import library
from gpnpu_perf.sql.lang.catalog import Query, parse, saved_query
from gpnpu_perf.sql.lang.library import reports_by_view, with_reports
from gpnpu_perf.sql.lang.tokens import (
    CLAUSES,
    SET_OPERATORS,
    Token,
    arguments,
    is_alias,
    names,
    names_read,
    string_value,
    tokens,
    word_at,
)
from gpnpu_perf.sql.tables import schema
from gpnpu_perf.sql.tables.schema import Wanted

FOLDER = Path(__file__).parent / "views"
WINDOW = "_gpnpu_window"  # a row for each core in the part, with its start and end
# These reach columns without naming them. `#` is DuckDB's reference by position.
_IMPLICIT = {"describe", "summarize", "show", "copy", "columns", "pivot", "unpivot", "natural", "#"}
_AFTER_ALL_COLUMNS = {
    *("from", ",", ")", ";", "", "union", "except", "intersect"),
    *("exclude", "replace", "rename", "like", "ilike", "glob", "similar", "not"),
}
_BETWEEN_SELECTS = {*SET_OPERATORS, ";"}


@dataclass(frozen=True)
class Plan:
    """What must exist before a query can run."""

    sql: str  # the query, with our macros expanded
    definitions: dict[str, str]  # name to SELECT, each after those that it uses
    names: frozenset[str]  # every name in the query, the definitions and the macros
    columns: Wanted  # the names that may be columns, or None if all are needed


@cache
def sql_files(folder: Path) -> dict[str, str]:
    return {path.stem: path.read_text("utf-8") for path in sorted(folder.glob("*.sql"))}


def documented_views() -> list[Query]:
    return [parse(name, sql) for name, sql in sql_files(FOLDER).items()]


def uses_roles(sql: str) -> bool:
    return not sql_files(FOLDER).keys().isdisjoint(_reached(sql))


def uses_view(sql: str, view: str) -> bool:
    """Directly, or through other views."""
    return view in _reached(sql)


def public_views() -> list[str]:
    return [*sql_files(FOLDER), *reports_by_view(), *reports_by_view().values()]


def columns_in_reach(sql: str) -> list[str]:
    """The documented columns of our views that the text uses, whether or not they are built."""
    reached = _reached(sql)
    views = [view for view in documented_views() if view.name in reached]
    views += [saved_query(reports_by_view()[n]) for n in names(sql) & reports_by_view().keys()]
    found = [column.name for view in views for column in view.columns]
    if reached.keys() & {"gpnpu_slice", "gpnpu_transfer"}:
        found += [*schema.SLICE_COLUMNS, "start_time", "end_time", "duration"]
        found += [fact.column for fact in schema.FACTS]
    return [*schema.KEYS, *found] if views else []


def plan(
    sql: str,
    window: str | None,
    of_engine: Callable[[Wanted], dict[str, str]],
    also_used: str = "",
    at_hand: frozenset[str] = frozenset(),
) -> Plan:
    """`window` selects each core's window. `of_engine(columns)` gives the engine's tables.

    `also_used` is the text of the user's own views, whose tables and columns must stay.
    `at_hand` are calls of macros whose rows the engine has as tables.
    """
    sql, also_used = with_reports(sql, at_hand), with_reports(also_used)
    used, shared = names(sql) | names(also_used), _shared_definitions()
    reached = _needed(used, shared)
    prunable = {"slice", "_gpnpu_slice", "_window_slice", "_window_touching"}
    for name, select in reached.items():  # a view with a star passes such columns on
        if may_read_unnamed_columns(select, prunable):
            prunable.add(name)
    columns = None
    if not any(may_read_unnamed_columns(text, prunable) for text in (sql, also_used)):
        others = reached | _needed(names(window or ""), shared)
        texts = [sql, also_used, window or "", *(others[n] for n in others if n != "gpnpu_busy")]
        columns = set(_busy_markers(texts)).union(
            *map(names_read, (sql, also_used, *others.values()))
        )
    needed = _needed(used, of_engine(columns) | _windowed(window, columns) | shared)
    return Plan(
        library.expand(sql, at_hand),
        {
            name: library.expand(text, at_hand)
            for name, text in needed.items()
            if name not in library.macros()
        },
        used.union(*map(names, needed.values())),
        columns,
    )


def calls_among(calls: frozenset[str], sql: str, window: str | None) -> list[str]:
    """Those of some calls of macros that the query, its window or its views make."""
    sql, window = with_reports(sql, calls), window or ""
    views = _needed(names(sql) | names(window), _shared_definitions()).keys() & sql_files(FOLDER)
    texts = [sql, window, *(sql_files(FOLDER)[view] for view in views)]
    expanded = "".join(library.expand(text, calls) for text in texts)
    return sorted(call for call in calls if library.table_for(call) in expanded)


def _busy_markers(texts: Sequence[str]) -> list[str]:
    """Each kind of busy time costs a pass over the slices, and most reports read just one."""
    tables, kinds = {"gpnpu_busy", "_window_busy", "_gpnpu_busy"}, set()
    for text in texts:
        if not tables.isdisjoint(names(text)):
            found = _kinds_read(text, tables)
            kinds |= set(schema.BUSY_KINDS) if found is None else found
    return [schema.busy_marker(kind) for kind in kinds]


def _reached(sql: str) -> dict[str, str]:
    return _needed(names(with_reports(sql)), _shared_definitions())


@cache
def _shared_definitions() -> dict[str, str]:
    """A macro counts as a definition, since its body may name views and columns."""
    return sql_files(FOLDER) | {name: macro.body for name, macro in library.macros().items()}


def _needed(used: frozenset[str], available: dict[str, str]) -> dict[str, str]:
    """The definitions that these names lead to, each after those that it uses."""
    needed: dict[str, str] = {}

    def visit(name: str) -> None:
        if name not in needed:
            for other in sorted(names(available[name]) & available.keys() - {name}):
                visit(other)
            needed[name] = available[name]

    for name in sorted(used & available.keys()):
        visit(name)
    return needed


def _windowed(window: str | None, columns: Wanted) -> dict[str, str]:
    if window is None:
        whole = "SELECT *, CAST(1 AS DOUBLE) AS inside FROM _gpnpu_slice"
        return {
            "_window_slice": whole,
            "_window_touching": whole,
            "_window_allocation": "SELECT *, 1 AS in_window FROM _gpnpu_allocation",
            **{
                f"_window_{n}": f"SELECT * FROM _gpnpu_{n}"
                for n in ("machine", "busy", "counter", "launch")
            },
        }
    of_slice = [*schema.SLICE_COLUMNS, *(fact.column for fact in schema.facts_among(columns))]
    of_machine = [*schema.TRACE_COLUMNS, *schema.CORE_COLUMNS, *schema.SETTING_COLUMNS]
    start = "CASE WHEN start_time < window_start THEN window_start ELSE start_time END"
    end = "CASE WHEN end_time > window_end THEN window_end ELSE end_time END"
    clipped = [f"{start} AS start_time", f"{end} AS end_time"]
    inside = (
        f"coalesce(CAST({end} - {start} AS DOUBLE) / nullif(end_time - start_time, 0), 1) AS inside"
    )
    return {
        WINDOW: window,
        "_window_machine": _within("machine", [*clipped, *of_machine]),
        "_window_slice": _within("slice", [*of_slice[:6], *clipped, *of_slice[6:], inside]),
        "_window_touching": _within(
            "slice", [*of_slice[:6], "start_time", "end_time", *of_slice[6:], inside]
        ),
        "_window_busy": _within("busy", ["kind", *clipped]),
        "_window_launch": _within("launch", [*schema.LAUNCH_COLUMNS, *clipped]),
        "_window_allocation": """SELECT a.*, CASE WHEN time < window_end AND coalesce(
  lead(time) OVER (PARTITION BY core_id ORDER BY position), window_end) > window_start
  THEN 1 ELSE 0 END AS in_window
FROM _gpnpu_allocation AS a JOIN _gpnpu_window USING (core_id)""",
        "_window_counter": """SELECT c.* FROM _gpnpu_counter AS c JOIN _gpnpu_window USING (core_id)
WHERE time >= window_start AND time < window_end""",
    }


def _within(table: str, columns: Sequence[str]) -> str:
    return f"""SELECT {", ".join([*schema.KEYS, *columns])}
FROM _gpnpu_{table} JOIN _gpnpu_window USING (core_id)
WHERE window_start < window_end AND start_time < window_end
  AND (end_time > window_start OR start_time >= window_start)"""


@dataclass
class _Block:
    """One SELECT, or else parentheses inside one."""

    clause: str = ""
    is_select: bool = False
    takes_all: bool = False
    reads_table: bool = False


def may_read_unnamed_columns(sql: str, tables: Container[str]) -> bool:
    """True wherever there is doubt. `tables` are those whose columns could be left out.

    A star counts only in a SELECT that reads such a table directly.
    """
    if "#" not in sql and not any(name in _IMPLICIT or name in tables for name in names(sql)):
        return False
    code = tokens(sql)
    words = [*(token.word for token in code), "", ""]
    blocks, row_names, values = [_Block()], set(), set()
    for at, token in enumerate(code):
        word, before, after, block = token.word, words[at - 1], words[at + 1], blocks[-1]
        if word in _IMPLICIT or (word in tables and before in ("table", "desc")):
            return True
        if word == "(":
            blocks.append(_Block(block.clause))
        elif word == ")" and len(blocks) > 1:
            if not blocks.pop().is_select:
                blocks[-1].takes_all |= block.takes_all
                blocks[-1].reads_table |= block.reads_table
        elif word in _BETWEEN_SELECTS:
            blocks[-1] = _Block(is_select=True)
        elif word in CLAUSES and before not in ("distinct", ".", "as"):
            # DuckDB's `FROM t` is `SELECT * FROM t`.
            block.takes_all |= word == "from" and block.clause != "select"
            block.takes_all |= word == "from" and before == "("
            block.is_select |= word in ("select", "from")
            block.clause = word
        elif word == "*":
            block.takes_all |= after in _AFTER_ALL_COLUMNS and (before, after) != ("(", ")")
        elif block.clause != "from":
            if after != "." and before != "as":
                values.add(word)
        elif word in tables and after != ".":
            block.reads_table = True
            row_names.add(word)
            if is_alias(code, alias := at + 1 + (after == "as")):
                row_names.add(words[alias])
                block.takes_all |= words[alias + 1] == "("  # AS t(a, b) renames by position
        if blocks[-1].takes_all and blocks[-1].reads_table:
            return True
    return bool(row_names & values)  # a table's name as a value is its whole row


def _kinds_read(sql: str, tables: Container[str]) -> set[str] | None:
    """The values of `kind` that it reads from these tables, or None if it may read any.

    It recognises `FROM table WHERE kind = 'text'` and `kind IN (...)`, with no other condition.
    """
    code, kinds = tokens(sql), set[str]()
    for at, token in enumerate(code):
        if token.word in tables:
            *around, operator = (word_at(code, at + step) for step in (-1, 1, 2, 3))
            items: Sequence[Sequence[Token]]
            items, last = [code[at + 4 : at + 5]], at + 4
            if operator == "in" and word_at(code, last) == "(":
                items, last = arguments(code, last)
            named = [string_value(item) for item in items]
            is_whole = word_at(code, last + 1) in ("", ")", ";", "group", "order", *SET_OPERATORS)
            is_plain = around == ["from", "where", "kind"] and operator in ("=", "in")
            if not (is_plain and is_whole and named and all(named)):
                return None
            kinds.update(filter(None, named))
    return kinds
