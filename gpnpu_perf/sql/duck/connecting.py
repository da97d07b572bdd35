"""Loading DuckDB and connecting to it, on a thread, while a trace is read or a query planned."""

import os
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_ahead: list["Future[DuckDBPyConnection]"] = []
if hasattr(os, "register_at_fork"):  # a child has none of that connection's threads
    os.register_at_fork(after_in_child=_ahead.clear)


def connect_ahead() -> None:
    """Call it before reading traces. The next engine gets this connection."""
    if not _ahead:
        _ahead.append(connecting())


def connecting() -> "Future[DuckDBPyConnection]":
    with suppress(IndexError):
        return _ahead.pop()
    thread = ThreadPoolExecutor(1)
    connection = thread.submit(_connect)
    thread.shutdown(wait=False)
    return connection


def quiet(connection: "DuckDBPyConnection") -> "DuckDBPyConnection":
    import duckdb

    with suppress(duckdb.InvalidInputException):  # Jupyter without ipywidgets has no bar
        connection.execute("SET enable_progress_bar = false")
    return connection


def _connect() -> "DuckDBPyConnection":
    import duckdb

    # DuckDB makes this folder only if memory runs short. Its default is the working folder.
    spill = Path(tempfile.gettempdir(), f"gpnpu-perf-{os.urandom(8).hex()}")
    config: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        # Otherwise an unknown table's name would find a Python variable of that name.
        "python_enable_replacements": False,
        "errors_as_json": True,  # which have positions
        "temp_directory": str(spill),
    }
    return quiet(duckdb.connect(config=config))
