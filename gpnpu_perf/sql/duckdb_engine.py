"""Running SQL on DuckDB."""

import re
from collections.abc import Sequence
from typing import Protocol

import duckdb
import numpy as np
import pyarrow as pa

from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.sql import arrow, gpnpu_tables, perfetto_tables, planner, schema, text
from gpnpu_perf.sql.planner import Wanted
from gpnpu_perf.timeline import Timeline

BUILDERS = perfetto_tables.BUILDERS | gpnpu_tables.BUILDERS
_IDS_PER_TRACE = 1 << 32
# SQLite lets EXTRACT_ARG return any type, and DuckDB does not: the key's values choose one.
_ARG_VALUES = {
    "extract_arg_int": "int_value",
    "extract_arg_real": "coalesce(real_value, int_value)",
    "extract_arg": "coalesce(string_value, int_value::VARCHAR, real_value::VARCHAR)",
}
_ARG_MACRO = r"""CREATE OR REPLACE TEMP MACRO {macro}(wanted_set, wanted_key) AS (
  SELECT _value FROM (SELECT arg_set_id AS _set, name AS _name, {value} AS _value FROM _args)
  WHERE _set = wanted_set AND _name = regexp_replace(wanted_key, '^(debug|args)\.', '') LIMIT 1)"""


class Tables(Protocol):
    """Where the tables in BUILDERS come from."""

    several: bool

    def provide(self, connection: duckdb.DuckDBPyConnection, name: str, columns: Wanted) -> None:
        """Make a table visible, with at least these columns."""


class TimelineTables:
    """Builds a table, and its costly columns, when a query first needs them."""

    def __init__(self, timelines: Sequence[Timeline]) -> None:
        self._timelines, self.several = timelines, len(timelines) > 1
        self._built: dict[str, set[str] | None] = {}

    def provide(self, connection: duckdb.DuckDBPyConnection, name: str, columns: Wanted) -> None:
        had = self._built.get(name, set())
        wanted = None if had is None or columns is None else had | (set(columns) & _COSTLY)
        if name in self._built and (wanted == had or name not in ("slice", "_gpnpu_slice")):
            return
        parts = [
            table_of(timeline, name, index * _IDS_PER_TRACE, wanted, with_trace=self.several)
            for index, timeline in enumerate(self._timelines)
        ]
        connection.register(name, pa.concat_tables(parts))
        self._built[name] = wanted


_COSTLY = {"depth", "parent_id", *(fact.column for fact in schema.FACTS)}


def table_of(
    timeline: Timeline, name: str, first_id: int, columns: Wanted = None, *, with_trace: bool
) -> pa.Table:
    built = BUILDERS[name](timeline, first_id, columns)
    if with_trace and "trace" not in built:
        rows = len(next(iter(built.values())))
        built["trace"] = arrow.labels([timeline.name], np.zeros(rows, np.int8))
    return arrow.table(built)


class DuckDbEngine:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self.connection = duckdb.connect(config={"autoinstall_known_extensions": False})
        self.connection.execute("SET enable_progress_bar = false")
        trace = ", trace" if tables.several else ""
        templates = planner.sql_files(planner.FOLDER / "duckdb")
        self._views = {name: sql.format(trace=trace) for name, sql in templates.items()}

    def run(self, sql: str, window: str | None) -> pa.Table:
        try:
            rows = self.connection.sql(self.prepare(sql, window))
            return pa.table({}) if rows is None else _with_plain_numbers(rows).to_arrow_table()
        except duckdb.InterruptException:
            raise KeyboardInterrupt from None
        except duckdb.Error as error:
            raise GpnpuError(_explain(error)) from None
        except RuntimeError as error:
            if "interrupted" in str(error):
                raise KeyboardInterrupt from None
            raise

    def prepare(self, sql: str, window: str | None) -> str:
        """Create what the query needs, and return it as DuckDB must see it."""
        plan = planner.plan(sql, window, lambda _: self._views)
        for name in sorted(plan.names & BUILDERS.keys()):
            self._tables.provide(self.connection, name, plan.columns)
        for name, select in plan.definitions.items():
            self.connection.execute(f"CREATE OR REPLACE TEMP VIEW {name} AS\n{select}")
        if "extract_arg" not in plan.names:
            return sql
        self._tables.provide(self.connection, "_args", None)
        for macro, value in _ARG_VALUES.items():
            self.connection.execute(_ARG_MACRO.format(macro=macro, value=value))
        return text.rewrite_extract_arg(sql, self._typed_call)

    def close(self) -> None:
        self.connection.close()

    def _typed_call(self, arg_set: str, key: str) -> str:
        has_text, has_reals = self.connection.execute(
            f"SELECT count(string_value), count(real_value) FROM _args WHERE name = {text.literal(key)}"
        ).fetchall()[0]
        macro = (
            "extract_arg" if has_text else "extract_arg_real" if has_reals else "extract_arg_int"
        )
        return f"{macro}({arg_set}, {text.literal(f'debug.{key}')})"


def _with_plain_numbers(rows: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    """Sums are 128 bits wide and 1.5 is a decimal. Both would reach Python as Decimal."""
    plain = {"hugeint": "BIGINT", "decimal": "DOUBLE"}
    if not any(kind.id in plain for kind in rows.types):
        return rows
    columns = []
    for place, (name, kind) in enumerate(zip(rows.columns, rows.types, strict=True), 1):
        value = f"CAST(#{place} AS {plain[kind.id]})" if kind.id in plain else f"#{place}"
        columns.append(value + ' AS "' + name.replace('"', '""') + '"')
    return rows.project(", ".join(columns))


def _explain(error: duckdb.Error) -> str:
    if isinstance(error, duckdb.OutOfMemoryException):
        return "DuckDB ran out of memory. Narrow the query, or use --window."
    # DuckDB's guesses at a table's name would be its own system tables.
    cause = re.sub(r'\nDid you mean "(pg_|sqlite_|duckdb_|information_).*', "", str(error)).strip()
    remedy = "Correct the SQL; docs/queries.md lists the tables."
    if isinstance(error, duckdb.CatalogException) or "PERFETTO" in cause.upper():
        remedy += " Perfetto's other tables and functions need --engine trace_processor."
    return f"{cause}\n{remedy}"
