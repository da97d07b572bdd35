"""The reports that suit a trace, together."""

from typing import TYPE_CHECKING

from gpnpu_perf.api.queries import open_session
from gpnpu_perf.api.traces import TraceLike
from gpnpu_perf.sql import EngineName, Result, Session
from gpnpu_perf.sql.catalog import saved_query
from gpnpu_perf.sql.window import WindowSpec

if TYPE_CHECKING:
    import pandas as pd


def analyze(
    trace: TraceLike,
    *,
    window: WindowSpec | None = None,
    region: str | None = None,
    engine: EngineName = "duckdb",
) -> "dict[str, pd.DataFrame]":
    """A DataFrame per report, by the report's name."""
    session = open_session(trace, engine=engine)
    try:
        found = sections(session, window, region)
    finally:
        session.close()
    return {name: result.dataframe() for name, result in found.items()}


def sections(session: Session, window: WindowSpec | None, region: str | None) -> dict[str, Result]:
    names = ["floor", "regions", "lanes", "overlap", "gaps"]
    return {name: session.run(saved_query(name), None, window, region) for name in names}
