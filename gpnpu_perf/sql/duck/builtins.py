"""The commonest of Perfetto's own tables and functions, for DuckDB.

The views are in `views/duckdb/`. The functions below become DuckDB macros when a query calls them.
"""

import re
from functools import lru_cache

from gpnpu_perf.sql.lang import library
from gpnpu_perf.sql.lang import tokens as structure
from gpnpu_perf.sql.lang.tokens import Edit, calls, edited, tokens

#: Modules of Perfetto's standard library whose whole content is here, and the names in them.
MODULES = {
    "slices.with_context": r"(thread|process|thread_or_process)_slice",
    "time.conversion": r"time_(from|to)_\w+",
}
# Those that trace_processor v56 has before any INCLUDE, and those of `MODULES`.
_TABLES = re.compile(
    r"""(\w+_)?(slice|track|flow) | slices | counters? | thread(_state)? | process | args | stats
    | metadata | trace_(bounds|metrics) | sched | cpu | gpu | machine | instant | raw | sqlstats
    | ftrace_event | clock_snapshot | package_list | perf_(sample|session) | perfetto_table\w+
    | (android|cpu|gpu|heap|stack_profile|memory_snapshot|experimental|surfaceflinger)_\w+
    | __intrinsic_\w+ | sqlite_(master|schema)""",
    re.VERBOSE,
)

_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}
_NANOSECONDS |= {"min": 60 * 10**9, "hours": 3600 * 10**9, "days": 86400 * 10**9}
# The argument lands where only two columns are in scope, so a name in it is still the caller's.
_RELATIVES = """(_wanted) AS TABLE
  SELECT * EXCLUDE (cat, slice_id, _found)
  FROM (SELECT _{}_id AS _found FROM _slice_ancestry WHERE _{}_id = _wanted)
  JOIN slice AS _relative ON _relative.id = _found ORDER BY ts, depth"""

#: Each function's parameters and body, as CREATE MACRO takes them.
FUNCTIONS = {
    "ancestor_slice": _RELATIVES.format("ancestor", "descendant"),
    "descendant_slice": _RELATIVES.format("descendant", "ancestor"),
    "trace_start": "() AS (SELECT start_ts FROM trace_bounds)",
    "trace_end": "() AS (SELECT end_ts FROM trace_bounds)",
    "trace_dur": "() AS (SELECT end_ts - start_ts FROM trace_bounds)",
    "iif": "(condition, yes, no) AS CASE WHEN condition THEN yes ELSE no END",
    "percentile": "(value, percent) AS quantile_cont(CAST(value AS DOUBLE), percent * 1e-2)",
    # DuckDB has a str_split of two arguments, so the one of three gets another name.
    "_str_split": "(text, separator, place) AS string_split(text, separator)[place + 1]",
    **{f"time_from_{unit}": f"(n) AS n * {ns}::BIGINT" for unit, ns in _NANOSECONDS.items()},
    **{f"time_to_{unit}": f"(n) AS n // {ns}" for unit, ns in _NANOSECONDS.items()},
}
_TABLE_FUNCTIONS = ("ancestor_slice", "descendant_slice")


def is_table(name: str) -> bool:
    """Whether Perfetto has a table or table function of this name."""
    return _TABLES.fullmatch(name) is not None


def with_includes(sql: str) -> str:
    """DuckDB serves `MODULES` with no INCLUDE, so trace_processor does too."""
    used = {relation.name for relation in structure.relations(sql)}
    used |= structure.functions_called(sql)
    needed = (name for name, has in MODULES.items() if any(re.fullmatch(has, n) for n in used))
    return "".join(f"INCLUDE PERFETTO MODULE {name}; " for name in needed) + sql


@lru_cache(64)
def for_duckdb(sql: str) -> str:
    """The text with the few changes that DuckDB needs to reach these."""
    code = tokens(sql)
    edits = [library.blanked(sql, each) for name, each in library.includes(sql) if name in MODULES]
    for at, items, _ in calls(code, "str_split"):
        if len(items) == 3:
            edits.append((code[at].start, code[at].end, "_str_split"))
    return edited(sql, [*edits, *_missing_join_conditions(sql)])


def _missing_join_conditions(sql: str) -> list[Edit]:
    """SQLite lets `JOIN descendant_slice(s.id) AS d` go without ON."""
    if structure.names(sql).isdisjoint(_TABLE_FUNCTIONS):
        return []
    code = tokens(sql)
    return [
        (code[last].end, code[last].end, " ON true")
        for name, _, first, last in structure.relations(sql)
        if name in _TABLE_FUNCTIONS
        and last < len(code)
        and code[first - 1].word == "join"
        and code[first - 2].word not in ("cross", "natural")
        and structure.word_at(code, last + 1) not in ("on", "using")
    ]
