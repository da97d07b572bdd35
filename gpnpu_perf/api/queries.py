"""SQL over traces."""

from typing import TYPE_CHECKING, Self

from gpnpu_perf.api.traces import Traces, timelines_of
from gpnpu_perf.common.files import PathLike
from gpnpu_perf.formats import ReadOptions
from gpnpu_perf.machine import Machine
from gpnpu_perf.sql import EngineName, Session
from gpnpu_perf.sql.catalog import find_query
from gpnpu_perf.sql.session import Parameters
from gpnpu_perf.sql.window import WindowSpec

if TYPE_CHECKING:
    import pandas as pd


class Connection:
    """Traces that are read once and queried many times. Get one from `connect`."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def query(
        self,
        sql: PathLike,
        params: Parameters | None = None,
        *,
        window: WindowSpec | None = None,
        region: str | None = None,
    ) -> "pd.DataFrame":
        """`sql` is a file, a saved query's name, or SQL text with optional $parameters."""
        return self._session.run(sql, params, window, region).dataframe()

    def close(self) -> None:
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def open_session(
    traces: Traces,
    options: ReadOptions | None = None,
    engine: EngineName = "duckdb",
    trace_processor: PathLike | None = None,
) -> Session:
    """For the package's own use: its results are not DataFrames yet."""
    return Session(timelines_of(traces, options or ReadOptions()), engine, trace_processor)


def connect(
    *traces: Traces,
    engine: EngineName = "duckdb",
    trace_processor: PathLike | None = None,
    lanes: PathLike | None = None,
    machine: Machine | PathLike | None = None,
    **settings: object,
) -> Connection:
    """Open files, folders, globs, runs or timelines for queries."""
    options = ReadOptions(lanes, machine, settings)
    return Connection(open_session(traces, options, engine, trace_processor))


def query(
    sql: PathLike,
    *traces: Traces,
    params: Parameters | None = None,
    window: WindowSpec | None = None,
    region: str | None = None,
    engine: EngineName = "duckdb",
) -> "pd.DataFrame":
    """One query in one call: `query("gaps", "trace.pb")`. `connect` has more options."""
    found = find_query(sql)
    with connect(*traces, engine=engine) as connection:
        return connection._session.run(found, params, window, region).dataframe()
