"""Running SQL on DuckDB, and giving its errors in our words."""

import copy
import json
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import partial
from itertools import pairwise

import duckdb
import numpy as np
import pyarrow as pa

from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.common.files import require_unread
from gpnpu_perf.sql.duck import builtins
from gpnpu_perf.sql.duck.connecting import connecting, quiet
from gpnpu_perf.sql.lang import mistakes, text, tokens
from gpnpu_perf.sql.lang.mistakes import NameKind, SqlError, Unknown
from gpnpu_perf.sql.lang.tokens import names, statements
from gpnpu_perf.sql.tables import planner
from gpnpu_perf.sql.tables.gpnpu import BUILDERS
from gpnpu_perf.sql.tables.trace_set import TraceSet

_UNKNOWN: dict[NameKind, str] = {
    "table": r'Table(?: Function)? with name "?(.+?)"? does not exist|Referenced table "(.+?)"',
    "function": r'(?:Scalar|Aggregate) Function with name "?(.+?)"? does not exist',
    "column": r'Referenced column "?(.+?)"? (?:was )?not found|not have a column named "(.+?)"'
    r'|Column "(.+?)" does not exist on',
}
_IN_THE_SQL = (duckdb.ProgrammingError, duckdb.DataError, duckdb.NotSupportedError)
_POLL_SECONDS = 0.1
# `sql` binds a query twice, which is a quarter of a report's time on a small trace. `execute` binds
# it once but copies its rows, and warns of that. So it gets the queries of over this many letters.
_LONG_QUERY = 1500
warnings.filterwarnings("ignore", "Arrow output on a DB-API result", UserWarning, __name__)
# SQLite lets EXTRACT_ARG return any type, and DuckDB does not: the key's values choose one.
_ARG_VALUES = {
    "extract_arg_int": "int_value",
    "extract_arg_real": "coalesce(real_value, int_value)",
    "extract_arg": "coalesce(string_value, int_value::VARCHAR, real_value::VARCHAR)",
}
_ARG_MACRO = r"""CREATE OR REPLACE TEMP MACRO {macro}(wanted_set, wanted_key) AS (
  SELECT _value FROM (SELECT arg_set_id AS _set, name AS _name, {value} AS _value FROM _args)
  WHERE _set = wanted_set AND _name = regexp_replace(wanted_key, '^(debug|args)\.', '') LIMIT 1)"""
_NEED_NESTING = {"thread_slice", "process_slice", "_slice_ancestry"}


class DuckDbEngine:
    def __init__(self, traces: TraceSet) -> None:
        self._state = traces.refresh()  # first, so that the tables are those of this state
        self._traces, self._tables = traces, traces.tables()
        # Connecting takes 20 ms without the GIL, so the first query is planned meanwhile.
        self._connecting = connecting()
        trace = ", trace" if traces.several else ""
        templates = planner.sql_files(planner.FOLDER / "duckdb")
        self._views = {name: sql.format(trace=trace) for name, sql in templates.items()}
        self._defined: dict[str, str] = {}  # our views and macros, as the connection has them
        self._users_names: set[str] = set()  # their tables and macros win over ours of that name

    @property
    def connection(self) -> duckdb.DuckDBPyConnection:
        return self._connecting.result()

    def beside(self) -> "DuckDbEngine":
        """Another on the same tables, for a query at the same time."""
        other = copy.copy(self)
        other._defined, other._connecting = {}, Future()
        other._connecting.set_result(quiet(self.connection.cursor()))
        return other

    def run(
        self,
        sql: str,
        window: str | None,
        frames: Mapping[str, pa.Table] = {},
        at_hand: frozenset[str] = frozenset(),
    ) -> pa.Table:
        """`at_hand` are calls of macros whose rows are among the frames."""
        for path in _copied_to(sql):
            require_unread(path)
        while True:
            self._catch_up()
            try:
                with self._explained(""):
                    for name, frame in frames.items():
                        self.connection.register(name, frame)
                    prepared = self._prepare(sql, window, at_hand)
                with self._explained(prepared, sql):
                    return self._interruptibly(prepared, sql)
            except GpnpuError:
                if not self._catch_up():  # a writer may have replaced the files that it read
                    raise
            finally:
                for name in frames:
                    with suppress(duckdb.Error):  # in a transaction that has failed
                        self.connection.unregister(name)

    def known_names(self, kind: NameKind, sql: str) -> list[str]:
        """Columns are those of the tables that `sql` reads."""
        if kind == "table":
            made = self._names("table_name FROM information_schema.tables")
            return [*planner.public_views(), *BUILDERS, *self._views, "traces", *made]
        if kind == "function":
            made = self._names("DISTINCT function_name FROM duckdb_functions()")
            return [*builtins.FUNCTIONS, "extract_arg", *made]
        found = planner.columns_in_reach(sql) if kind == "column" else []
        for name in {relation.name for relation in tokens.relations(sql)}:
            if kind == "column" and name not in planner.public_views():
                # With no table built yet, a column that is costly to build would be missing.
                with suppress(GpnpuError):
                    found += self.run(
                        f"SELECT * FROM {text.quoted(name)} LIMIT 0", None
                    ).column_names
        return found

    def prepare_all(self) -> None:
        """Create every table and view, for SQL that will not pass through `run`."""
        self._catch_up()
        names = ", ".join([*BUILDERS, *self._views, *planner.sql_files(planner.FOLDER)])
        calls = ", ".join(f"{name}()" for name in builtins.FUNCTIONS)
        with self._explained(""):
            self._prepare(f"SELECT *, extract_arg, {calls} FROM traces, {names}", None)
            self.connection.execute("SET errors_as_json = false")

    def _prepare(self, sql: str, window: str | None, at_hand: frozenset[str] = frozenset()) -> str:
        """Create what the query needs, and return it as DuckDB must see it."""
        sql = builtins.for_duckdb(sql)
        self._users_names |= tokens.defined_names(_without_queries(sql))
        functions = builtins.FUNCTIONS
        if called := functions.keys() & names(sql):
            called &= tokens.functions_called(sql)
        offered = self._views | {name: functions[name] for name in called}
        ours = {name: body for name, body in offered.items() if name not in self._users_names}
        plan = planner.plan(sql, window, lambda _: ours, at_hand=at_hand)
        columns = plan.columns
        if columns is not None and plan.definitions.keys() & _NEED_NESTING:
            columns = {*columns, "depth", "parent_id"}
        for name in sorted(plan.names & BUILDERS.keys()):
            self._tables.provide(self.connection, name, columns)
        if "traces" in plan.names:
            self.connection.register("traces", self._traces.traces_table())
        for name, body in plan.definitions.items():
            if self._defined.get(name) != body:
                self._define(name, body)
        if not all(map(tokens.is_query, statements(sql))):
            self._defined.clear()  # the text may drop or replace ours, or roll them back
        if "extract_arg" not in plan.names:
            return plan.sql
        self._tables.provide(self.connection, "_args", None)
        for macro, value in _ARG_VALUES.items():
            self.connection.execute(_ARG_MACRO.format(macro=macro, value=value))
        return text.rewrite_extract_arg(plan.sql, self._typed_call)

    def _define(self, name: str, body: str) -> None:
        if name == planner.WINDOW:  # as a view, each table that it limits would search for it anew
            self._interruptibly(f"CREATE OR REPLACE TEMP TABLE {name} AS\n{body}", "CREATE")
        elif name in builtins.FUNCTIONS:
            self.connection.execute(f"CREATE OR REPLACE TEMP MACRO {name}{body}")
        else:
            # A view that is bound as it is made is bound again by each view that stands on it.
            view = f"VIEW {name} WITH (DEFER_BINDING) AS\n{body}"
            self.connection.execute(f"CREATE OR REPLACE TEMP {view}")
        self._defined[name] = body

    def close(self) -> None:
        self.connection.close()

    def _interruptibly(self, sql: str, as_written: str) -> pa.Table:
        """On Ctrl-C, DuckDB may wait for its threads without stopping them. So we stop them."""

        def fetch() -> pa.Table:
            if len(sql) > _LONG_QUERY and _is_one_query(as_written):
                result = self.connection.execute(sql)
                types = [str(column[1].id) for column in result.description]
                return _with_plain_numbers(result.to_arrow_table(), types)
            try:
                rows = self.connection.sql(sql)
            except (duckdb.BinderException, duckdb.CatalogException):
                if len(statements(sql)) == 1:
                    self.connection.execute(sql)  # fails too, and unlike `sql` it says where
                raise
            if rows is None:
                return pa.table({})
            types = [str(kind.id) for kind in rows.types]
            return _with_plain_numbers(rows.to_arrow_table(), types)

        with ThreadPoolExecutor(1) as thread:
            query = thread.submit(fetch)
            try:
                while not wait([query], _POLL_SECONDS).done:
                    pass  # a signal that another thread caught is seen only between waits
                return query.result()
            finally:
                while not query.done():
                    self.connection.interrupt()
                    wait([query], _POLL_SECONDS)

    def _catch_up(self) -> bool:
        before, self._state = self._state, self._traces.refresh()
        if self._state != before:
            self._tables = self._traces.tables()
            self._defined.pop(planner.WINDOW, None)
        return self._state != before

    @contextmanager
    def _explained(self, sql: str, as_written: str = "") -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, RuntimeError) as error:
            if isinstance(error, duckdb.InterruptException) or str(error) == "Query interrupted":
                raise KeyboardInterrupt from None
            if isinstance(error, RuntimeError):
                raise
            message = _details_of(error)["exception_message"]
            if damage := self._traces.stored and self._traces.stored.damage_in(message):
                raise GpnpuError(damage) from None
            known = partial(self.known_names, sql=as_written)
            raise _our_error(error, sql, known) from None

    def _names(self, selection: str) -> list[str]:
        try:
            return [name for (name,) in self.connection.execute(f"SELECT {selection}").fetchall()]
        except duckdb.Error:  # in a transaction that has failed
            return []

    def _typed_call(self, arg_set: str, key: str) -> str:
        has_text, has_reals = self.connection.execute(
            "SELECT count(string_value), count(real_value) FROM _args "
            f"WHERE name = {text.literal(key)}"
        ).fetchall()[0]
        macro = (
            "extract_arg" if has_text else "extract_arg_real" if has_reals else "extract_arg_int"
        )
        return f"{macro}({arg_set}, {text.literal(f'debug.{key}')})"


def _with_plain_numbers(rows: pa.Table, types: list[str]) -> pa.Table:
    """Sums are 128 bits wide and 1.5 is a decimal. Both would reach Python as Decimal."""
    for place, (name, kind) in enumerate(zip(rows.column_names, types, strict=True)):
        if kind == "hugeint":
            rows = rows.set_column(place, name, _as_int64(rows.column(place), name))
        elif kind == "decimal":
            nearest_floats = rows.column(place).cast(pa.string()).cast(pa.float64())
            rows = rows.set_column(place, name, nearest_floats)
    return rows


def _as_int64(column: pa.ChunkedArray, name: str) -> pa.ChunkedArray:
    """Arrow's own cast would import its compute functions, which takes longer than a report."""
    chunks = []
    for chunk in column.chunks:
        validity, data = chunk.buffers()
        words = np.frombuffer(data or b"", np.int64, 2 * (chunk.offset + len(chunk)))
        low, high = words[0::2].copy(), words[1::2]
        overflows = np.flatnonzero((high != low >> 63)[chunk.offset :]).tolist()
        if any(chunk[at].is_valid for at in overflows):
            raise GpnpuError(f"a value of '{name}' does not fit in 64 bits. Cast it to DOUBLE.")
        buffers = [validity, pa.py_buffer(low)]
        chunks.append(pa.Array.from_buffers(pa.int64(), len(chunk), buffers, offset=chunk.offset))
    return pa.chunked_array(chunks, pa.int64())


def _copied_to(sql: str) -> Iterator[str]:
    """The file that each COPY … TO writes."""
    for code in statements(sql):
        for word, target in pairwise(code if code[0].word == "copy" else ()):
            if word.word == "to" and (quote := target.text[0]) in "'\"":
                yield os.path.expanduser(target.text[1:-1].replace(quote * 2, quote))  # noqa: PTH111


def _is_one_query(sql: str) -> bool:
    return [tokens.is_query(s) for s in statements(sql) if s[0].word != "include"] == [True]


def _without_queries(sql: str) -> str:
    """The start of each statement that may define something."""
    kept = (statement[:7] for statement in statements(sql) if not tokens.is_query(statement))
    return "; ".join(" ".join(token.text for token in start) for start in kept)


def _details_of(error: duckdb.Error) -> dict[str, str]:
    """With `errors_as_json`, the message is an object after the error's kind."""
    kind, _, rest = str(error).partition(": ")
    try:
        return {"kind": kind, **json.JSONDecoder().raw_decode(rest)[0]}
    except (ValueError, TypeError):
        return {"kind": kind, "exception_message": rest}


def _our_error(
    error: duckdb.Error, sql: str, known: Callable[[NameKind], Iterable[str]]
) -> GpnpuError:
    if isinstance(error, duckdb.OutOfMemoryException):
        return GpnpuError("DuckDB ran out of memory. Narrow the query, or use --window.")
    details = _details_of(error)
    message = details["exception_message"].strip()
    if not isinstance(error, _IN_THE_SQL):
        return GpnpuError(f"{details['kind']}: {message}")
    mistake = _mistake(error, message, sql, details.get("position"), known)
    is_perfettos = mistake.unknown is not None and builtins.is_table(mistake.unknown.name)
    if is_perfettos or "perfetto" in names(sql):
        mistake.hint = "Perfetto's other tables and statements need --engine trace_processor."
    return mistake


def _mistake(
    error: duckdb.Error,
    message: str,
    sql: str,
    position: str | None,
    known: Callable[[NameKind], Iterable[str]],
) -> SqlError:
    offset = mistakes.characters_in(sql, int(position)) if position else None
    for kind, pattern in _UNKNOWN.items():
        if found := re.search(pattern, message):
            unknown = Unknown(kind, found[found.lastindex or 0])
            return mistakes.unknown_error(unknown, known(kind), sql, offset)
    # What follows is a list of a function's every overload, or DuckDB's own excerpt.
    problem = re.split(r"\s*(?:Candidate \w+:|LINE \d+:)", message)[0].rstrip(".!") + "."
    if isinstance(error, duckdb.ParserException):
        return mistakes.syntax_error(problem, sql, offset)
    return SqlError(problem, sql, offset)
