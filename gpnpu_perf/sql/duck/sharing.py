"""DuckDB for an analysis, which runs many of our own queries on traces that stay as they are.

Queries run side by side. Each is answered once, and so is each table that several reports need.
"""

import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager

import pyarrow as pa

from gpnpu_perf.sql.duck.engine import DuckDbEngine
from gpnpu_perf.sql.lang import library
from gpnpu_perf.sql.lang.catalog import saved_query
from gpnpu_perf.sql.lang.mistakes import NameKind
from gpnpu_perf.sql.tables import planner

_FLOOR = "gpnpu_floor!()"
#: Calls of macros that cost much and give few rows.
_SHARED = frozenset(
    {
        _FLOOR,
        "_gpnpu_stalls!(gpnpu_span)",
        "gpnpu_compute_parts!()",
        "gpnpu_flagged_steps!(NULL)",
        "gpnpu_set_up_time!()",
        "gpnpu_stalls_in_compute!()",
    }
)


class SharingEngine:
    def __init__(self, first: DuckDbEngine) -> None:
        self._engines, self._free = [first], [first]
        self._answers: dict[tuple[str, str | None], Future[pa.Table]] = {}
        self._lock, self._is_interrupted = threading.Lock(), False

    def run(self, sql: str, window: str | None, frames: Mapping[str, pa.Table] = {}) -> pa.Table:
        assert not frames  # only users give those
        return self._answer(sql, window, _SHARED)

    def known_names(self, kind: NameKind, sql: str) -> list[str]:
        return self._engines[0].known_names(kind, sql)

    def interrupt(self) -> None:
        """Stop the queries that run, and those that other threads go on to ask for."""
        self._is_interrupted = True
        for engine in self._engines:
            engine.connection.interrupt()

    def close(self) -> None:
        for engine in reversed(self._engines):
            engine.close()

    def _answer(self, sql: str, window: str | None, shared: frozenset[str]) -> pa.Table:
        """A thread that asks while another works it out waits for that one."""
        window, own = window if planner.uses_roles(sql) else None, Future[pa.Table]()
        if (answer := self._answers.setdefault((sql, window), own)) is own:
            try:
                own.set_result(self._worked_out(sql, window, shared))
            except BaseException as error:
                own.set_exception(error)
        return answer.result()

    def _worked_out(self, sql: str, window: str | None, shared: frozenset[str]) -> pa.Table:
        tables = {
            library.table_for(call): self._answer(_select_of(call), window, _SHARED - {call})
            for call in planner.calls_among(shared, sql, window)
        }
        with self._an_engine() as engine:
            return engine.run(sql, window, tables, shared)

    @contextmanager
    def _an_engine(self) -> Iterator[DuckDbEngine]:
        if self._is_interrupted:
            raise KeyboardInterrupt
        with self._lock:
            if not self._free:
                self._free.append(self._engines[0].beside())
                self._engines.append(self._free[0])
            engine = self._free.pop()
        try:
            yield engine
        finally:
            self._free.append(engine)


def _select_of(call: str) -> str:
    """The report's own text has the answer that the report has."""
    return saved_query("floor").bound({}) if call == _FLOOR else f"SELECT * FROM {call} AS shared"
