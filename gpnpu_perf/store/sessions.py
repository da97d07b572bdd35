"""Reports on more stored captures than fit in memory: in batches, and on a job's sketches."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from gpnpu_perf.common.progress import progress
from gpnpu_perf.sql import Query, Session
from gpnpu_perf.sql.duck.engine import DuckDbEngine
from gpnpu_perf.sql.lang.mistakes import NameKind
from gpnpu_perf.sql.lang.text import literal
from gpnpu_perf.sql.tables.gpnpu import IDS_PER_TRACE
from gpnpu_perf.sql.tables.trace_set import TraceSet
from gpnpu_perf.sql.tables.window import Part
from gpnpu_perf.store.jobs import StoredRun, entries_beside
from gpnpu_perf.store.reading import LOOSE_IDS, Stored, StoreTables
from gpnpu_perf.trace.timeline import Timeline

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_BUSY = "_gpnpu_busy"


class _Batches:
    """An engine for SQL in which no trace's rows depend on another's, as in the saved reports."""

    def __init__(self, stored: Stored) -> None:
        self._stored = stored

    def run(self, sql: str, window: str | None, frames: Mapping[str, pa.Table] = {}) -> pa.Table:
        batches, tables = self._stored.batches(), []
        with progress(f"Querying {self._stored.label}", len(batches)) as report:
            for batch in batches:
                with closing(DuckDbEngine(TraceSet([], True, batch))) as engine:
                    tables.append(engine.run(sql, window, frames))
                report(len(tables))
        return pa.concat_tables(tables)

    def known_names(self, kind: NameKind, sql: str) -> list[str]:
        return []

    def close(self) -> None:
        pass


class BatchedSession(Session):
    def __init__(self, stored: Stored) -> None:
        super().__init__(TraceSet([], True, stored))
        self.engine.close()
        self.engine = _Batches(stored)


@dataclass(frozen=True)
class _Place:
    """Where a stored core is in its job."""

    trace: str
    core: str
    core_id: int
    shift: int  # ticks from its own times to the job's


class RanksSession(Session):
    """`ranks` and `collectives` for a store's jobs, and for its other traces, each alone.

    `joined` has each job as its sketches make it. Busy time stays on disk, and is moved to the
    job's clock as it is scanned.
    """

    def __init__(
        self, stored: Stored, jobs: Sequence[StoredRun], joined: Sequence[Timeline]
    ) -> None:
        others = entries_beside(stored, jobs)
        self._places: dict[int, _Place] = {}
        counted = list(others)  # without the second copy of a rank
        for index, (job, timeline) in enumerate(zip(jobs, joined, strict=True)):
            by_name = {entry.trace: entry for entry in job.entries}
            cores = enumerate(timeline.cores, index * IDS_PER_TRACE + LOOSE_IDS)
            for at, member in enumerate(job.alignment.members):
                counted.append(entry := by_name[member.timeline.name])
                shifts = job.alignment.shifts_of_cores(at)
                for stored_id, shift in enumerate(shifts, entry.number * IDS_PER_TRACE):
                    core_id, core = next(cores)
                    self._places[stored_id] = _Place(timeline.name, core.name, core_id, shift)
        self._stored = stored.only(counted)
        traces = _Jobs(joined, len(joined) + len(others) > 1, stored.only(others))
        traces.made = _JobTables(stored.only(others), joined, self._stored, self._places)
        self._windows: dict[Part, str] = {}
        super().__init__(traces)

    def _limits(self, query: Query, part: Part) -> str | None:
        """Sketches have no steps or regions, so those are looked up in the stored ranks."""
        if part.step is None and part.region is None:
            return super()._limits(query, part)
        super()._limits(query, Part(part.core))  # it refuses an unknown core
        if (part := replace(part, core=None)) not in self._windows:
            bounds = "SELECT core_id, start_time, end_time FROM gpnpu_machine"
            windows = []
            for core, start, end in BatchedSession(self._stored).run(bounds, None, part).rows():
                place = self._places.get(core, _Place("", "", core, 0))
                windows.append((place.core_id, start + place.shift, end + place.shift))
            self._windows[part] = _values(windows, "core_id", "window_start", "window_end")
        return self._windows[part]


class _JobTables(StoreTables):
    def __init__(
        self, others: Stored, jobs: Sequence[Timeline], every: Stored, places: dict[int, _Place]
    ) -> None:
        super().__init__(others, jobs)
        self._as_stored, self._places = StoreTables(every, []), places

    def rows_of(self, connection: "DuckDBPyConnection", name: str, wanted: set[str]) -> str:
        if name != _BUSY:
            return super().rows_of(connection, name, wanted)
        rows = [(at, p.trace, p.core, p.core_id, p.shift) for at, p in self._places.items()]
        return f"""SELECT coalesce(job, trace) AS trace, coalesce(job_core, core) AS core,
          coalesce(job_core_id, core_id) AS core_id, kind,
          start_time + coalesce(shift, 0) AS start_time, end_time + coalesce(shift, 0) AS end_time
        FROM ({self._as_stored.rows_of(connection, name, wanted)})
        LEFT JOIN ({_values(rows, "core_id", "job", "job_core", "job_core_id", "shift")})
        USING (core_id)"""


class _Jobs(TraceSet):
    made: _JobTables

    def tables(self) -> _JobTables:
        return self.made


def _values(rows: Sequence[tuple[Any, ...]], *columns: str) -> str:
    def typed(value: Any) -> str:
        return literal(value) if isinstance(value, str) else f"({value})::BIGINT"

    listed = ", ".join(f"({', '.join(map(typed, row))})" for row in rows)
    return f"SELECT * FROM (VALUES {listed}) AS given({', '.join(columns)})"
