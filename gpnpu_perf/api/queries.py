"""SQL over traces."""

from collections.abc import Container
from contextlib import closing
from typing import TYPE_CHECKING, Any, Self, Unpack

from gpnpu_perf.api.options import (
    Connecting,
    Engine,
    Options,
    PartOfRun,
    Querying,
    session_on,
)
from gpnpu_perf.common.errors import GpnpuError, listed, notify, unknown_name
from gpnpu_perf.common.files import PathLike, keeping_inputs
from gpnpu_perf.common.progress import progress
from gpnpu_perf.inputs.arguments import Traces
from gpnpu_perf.inputs.sessions import open_session
from gpnpu_perf.render.table import printable
from gpnpu_perf.sql import Query, Result, Session, saved_queries
from gpnpu_perf.sql.lang.catalog import find_query, saved_names, saved_query
from gpnpu_perf.sql.lang.naming import (
    Parameters,
    by_name,
    is_frame,
    outside_tables,
    parameters_of_reports_in,
)
from gpnpu_perf.sql.lang.text import parameters_in, typed
from gpnpu_perf.sql.session import standalone_script
from gpnpu_perf.sql.tables.window import Part
from gpnpu_perf.trace import ReadOptions

__all__ = ["Connection", "connect", "query", "saved_names", "saved_queries", "saved_query", "typed"]

if TYPE_CHECKING:
    import pandas as pd
    from duckdb import DuckDBPyConnection
    from matplotlib.figure import Figure

    from gpnpu_perf.sql.duck.engine import DuckDbEngine
    from gpnpu_perf.trace.timeline import Timeline


class Connection:
    """Traces that are read once and queried many times, by any thread. Get one from `connect`."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._for_tools: DuckDbEngine | None = None

    def query(
        self, sql: Query | PathLike, params: Parameters | None = None, **named: Unpack[PartOfRun]
    ) -> "pd.DataFrame":
        """`sql` is a file, a report's name, or SQL text: `query("gaps", limit=1)`.

        `params` is a dict for $names, or a list for `?` and `$1`. `core`, `window`, `region` and
        `step` limit the run, and any other keyword is a parameter. A DataFrame becomes a table.
        """
        found = find_query(sql)
        values, part = _values_and_options(found, params, dict(named), PartOfRun.__annotations__)
        with progress("Querying"):
            return self._session.run(found, values, Part(**part)).dataframe()

    @property
    def traces(self) -> "pd.DataFrame":
        """The `traces` table: a row per trace, with tags, headline figures and settings."""
        with self._session.lock:
            self._session.traces.refresh()
            return Result(self._session.traces.traces_table()).dataframe()

    @property
    def duckdb(self) -> "DuckDBPyConnection":
        """A DuckDB connection with every table and view, for tools such as marimo."""
        from gpnpu_perf.sql.duck.engine import DuckDbEngine

        # Not the session's own, whose views change with each query's window.
        with self._session.lock:
            self._for_tools = self._for_tools or DuckDbEngine(self._session.traces)
            self._for_tools.prepare_all()
            return self._for_tools.connection

    def timeline(self, trace: str) -> "Timeline":
        """One trace by its name, for any function that takes a trace."""
        with self._session.lock:
            self._session.traces.refresh()
            if trace not in (names := self._session.traces.names()):
                raise GpnpuError(unknown_name("trace", str(trace), names))
            [timeline] = self._session.traces.timelines(trace)
        return timeline

    def plot(self, *traces: str, **part: Unpack[PartOfRun]) -> "Figure":
        """The timelines of these traces, or of all. A notebook shows the result inline."""
        from gpnpu_perf.analysis.panels import MOST_PANELS
        from gpnpu_perf.api.analysis import plot

        names = traces or self._session.traces.names()
        if len(names) > MOST_PANELS:
            raise GpnpuError(f"name up to {MOST_PANELS} traces, as in plot({names[0]!r}).")
        return plot(map(self.timeline, names), **part)

    def close(self) -> None:
        self._session.close()
        if self._for_tools is not None:
            self._for_tools.close()

    def _unknown_tables(self, query: Query) -> set[str]:
        """In a cell these may be variables. One that happens to be called `floor` hides nothing."""
        known = self._session.known_names("table")
        return {t.name.text for t in outside_tables(query.sql) if t.name.word not in known}

    def __repr__(self) -> str:
        names = self._session.traces.names()
        count = "1 trace" if len(names) == 1 else f"{len(names):,} traces"
        return printable(
            f"<Connection to {count} on {self._session.engine_name}: {listed(names, 3)}>"
        )

    def _repr_html_(self) -> str:
        from gpnpu_perf.render.html.notebook import connection_html

        return connection_html(repr(self)[1:-1], self.traces)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def connect(*traces: Traces, **options: Unpack[Connecting]) -> Connection:
    """Open files, folders, globs, a store, runs, timelines or kernels for queries.

    With no `engine`, PerfettoSQL runs on trace_processor, and any other SQL on DuckDB.
    """
    return Connection(session_on(traces, Options(options)))


def query(
    sql: PathLike, *traces: Traces, params: Parameters | None = None, **options: Unpack[Querying]
) -> "pd.DataFrame":
    """One query in one call: `query("gaps", "trace.pb", limit=1)`. For many, use `connect`.

    It takes parameters and DataFrames as `Connection.query` does.
    """
    found = find_query(sql)
    # Any machine setting is an option too.
    taken = parameters_in(found.sql) | parameters_of_reports_in(found.sql)
    others = {name for name, value in options.items() if name not in taken and not is_frame(value)}
    values, rest = _values_and_options(
        found, params, dict(options), {*Querying.__annotations__, *others}
    )
    return query_rows(found, traces, values, Options(rest)).dataframe()


def _values_and_options(
    query: Query, params: Parameters | None, named: dict[str, Any], options: Container[str]
) -> tuple[dict[str, object], dict[str, Any]]:
    """A keyword that names an option is a parameter only if the text's $name has no other value."""
    values = by_name(params)
    lacking = parameters_in(query.sql) - {*values, *(each.name for each in query.parameters)}
    kept = {name: named[name] for name in named if name in options and name not in lacking}
    return values | {name: named[name] for name in named if name not in kept}, kept


@keeping_inputs()
@progress("Querying")
def query_rows(
    sql: Query | PathLike, traces: Traces, params: Parameters | None, options: Options
) -> Result:
    found, part = find_query(sql), options.part()
    with closing(session_on(traces, options, only_for=(found, part))) as session:
        return session.run(found, params, part)


def query_script(sql: PathLike, traces: Traces, params: Parameters, options: Options) -> str:
    """One text for the Perfetto UI's query page. The traces serve only to check the part."""
    found, part = find_query(sql), options.part()
    if options.take(Engine):
        notify("--engine has no effect, since --print runs nothing")
    if (inputs := options.inputs()).reading != ReadOptions():
        notify(
            "--lanes and machine flags have no effect, since --print gives the same SQL for any "
            "roles and peaks. Give them to `convert` or `open`"
        )
    if not traces:
        return standalone_script(found, params, part)
    with closing(open_session(traces, inputs, only_for=(found, part))) as session:
        return session.script(found, params, part)


def export_queries(folder: PathLike) -> str:
    """Write the views, macros and reports as a PerfettoSQL package. Returns the package's name."""
    from gpnpu_perf.sql.perfetto.export import export_package

    return export_package(folder)
