"""Queries over a set of traces, the same on either engine."""

import shlex
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from operator import itemgetter
from typing import Any, Protocol, TypeVar, get_args

import numpy as np
import pyarrow as pa

from gpnpu_perf.common.errors import GpnpuError, listed, notify, unknown_name
from gpnpu_perf.common.files import PathLike
from gpnpu_perf.common.quantities import parse_choice
from gpnpu_perf.common.threads import thread_count
from gpnpu_perf.sql.lang import EngineName, naming
from gpnpu_perf.sql.lang.catalog import Query, find_query, is_saved
from gpnpu_perf.sql.lang.mistakes import NameKind, SqlError
from gpnpu_perf.sql.lang.naming import Parameters
from gpnpu_perf.sql.lang.tokens import statements
from gpnpu_perf.sql.perfetto import script
from gpnpu_perf.sql.result import Result
from gpnpu_perf.sql.tables import planner
from gpnpu_perf.sql.tables import window as windows
from gpnpu_perf.sql.tables.trace_set import TraceSet
from gpnpu_perf.sql.tables.window import WHOLE, Part, is_rank
from gpnpu_perf.trace.timeline import Timeline

Request = tuple[Query | PathLike, Parameters | None, Part]  # the arguments of `Session.run`

JOB_VIEW = "gpnpu_rank"  # a query that reads it is about the ranks of a job

_RULES_SHOWN = 8
_MOST_QUERIES = 4  # at once, since each takes memory and has threads of its own
_Own = TypeVar("_Own")
_Other = TypeVar("_Other")


class Engine(Protocol):
    def run(self, sql: str, window: str | None, frames: Mapping[str, pa.Table] = {}) -> pa.Table:
        """`window` is SQL that selects each core's window, or None for the whole run.

        `frames` are tables for this query alone.
        """

    def known_names(self, kind: NameKind, sql: str) -> list[str]: ...

    def close(self) -> object: ...


class Session:
    """Threads may share one. They take turns, since a query redefines the views for its window."""

    def __init__(
        self,
        traces: Sequence[Timeline] | TraceSet,
        engine: EngineName | None = "duckdb",
        trace_processor: PathLike | None = None,
    ) -> None:
        """With None for the engine, each query's text decides: see `routing`."""
        try:
            self.engine_name = parse_choice(engine or "duckdb", get_args(EngineName))
        except ValueError:
            raise GpnpuError(unknown_name("engine", str(engine), get_args(EngineName))) from None
        self.traces = traces if isinstance(traces, TraceSet) else TraceSet(traces, len(traces) > 1)
        self.traces.summarise = _summaries
        self.several = self.traces.several
        self.engine: Engine
        self._chooses_engine, self._binary = engine is None, trace_processor
        if self.engine_name == "duckdb":
            from gpnpu_perf.sql.duck.engine import DuckDbEngine

            self.engine = DuckDbEngine(self.traces)
        else:
            from gpnpu_perf.sql.perfetto.engine import TraceProcessorEngine

            self.engine = TraceProcessorEngine(self.traces, trace_processor)
        self._router: Engine | None = None
        self._roles_checked = False
        self._users_tables: Set[str] = frozenset()  # these win over a report of the same name
        self.lock, self._closed = threading.RLock(), False
        self._turn: AbstractContextManager[object] = self.lock

    def share_work(self) -> None:
        """From now on it serves only our own queries, which share their work and take no turns."""
        from gpnpu_perf.sql.duck.engine import DuckDbEngine
        from gpnpu_perf.sql.duck.sharing import SharingEngine

        if isinstance(self.engine, DuckDbEngine):
            self.engine, self._turn = SharingEngine(self.engine), nullcontext()

    def run_all(self, requests: Mapping[str, Request]) -> dict[str, Result]:
        """Side by side where queries share their work. They start in order."""
        with self._threads(min(thread_count(), _MOST_QUERIES)) as pool:
            results = pool.map(lambda request: self.run(*request), requests.values())
            return dict(zip(requests, results, strict=True))

    def both(self, own: Callable[[], _Own], other: Callable[[], _Other]) -> tuple[_Own, _Other]:
        """Do one in this thread, while another thread does the other, which must be queries."""
        with self._threads(1) as pool:
            later = pool.submit(other)
            return own(), later.result()

    @contextmanager
    def _threads(self, count: int) -> Iterator[ThreadPoolExecutor]:
        from gpnpu_perf.sql.duck.sharing import SharingEngine

        with ThreadPoolExecutor(count) as pool:
            try:
                yield pool
            except KeyboardInterrupt:
                if isinstance(self.engine, SharingEngine):
                    self.engine.interrupt()
                pool.shutdown(cancel_futures=True)
                raise

    def run(
        self,
        sql: Query | PathLike,
        params: Parameters | None = None,
        part: Part = WHOLE,
    ) -> Result:
        with self._turn:
            query, values = self.spelled_out(sql, params)
            limits = self._limits(query, part)
            # A rank's waits are measured against its peers, so those must stay in the views.
            needs_peers = part.core is not None and planner.uses_view(query.sql, JOB_VIEW)
            if needs_peers:
                limits = self._limits(query, replace(part, core=None))
            written = query.as_written or query.sql
            try:
                table = self._engine_for(query).run(query.bound(values), limits, query.frames)
            except SqlError as error:
                raise GpnpuError(f"{query.name}: {error.shown_in(written)}") from None
            except GpnpuError as error:
                raise GpnpuError(f"{query.name}: {error}") from None
            for statement in statements(written):
                self._users_tables = naming.tables_after(statement, self._users_tables)
        if needs_peers and "core" in table.column_names:
            table = table.filter(np.array(table["core"].to_pylist(), object) == part.core)
        if query.columns and not self.several and table.column_names[:1] == ["trace"]:
            table = table.remove_column(0)
        return Result(table, {column.name: column.kind for column in query.columns if column.kind})

    def script(
        self,
        sql: Query | PathLike,
        params: Parameters | None = None,
        part: Part = WHOLE,
    ) -> str:
        with self.lock:
            query, values = self.spelled_out(sql, params)
            name, *_ = *self.traces.names(), "trace"
            return _script(query, values, self._limits(query, part), name)

    def spelled_out(
        self, sql: Query | PathLike, params: Parameters | None = None
    ) -> tuple[Query, dict[str, object]]:
        return naming.spelled_out(find_query(sql), params, self._users_tables)

    def close(self) -> None:
        with self.lock:
            self._closed = True
            for engine in filter(None, [self._router, self.engine]):
                engine.close()

    def can_limit(self, query: Query) -> bool:
        """Whether a part of the run has any effect on it."""
        return planner.uses_roles(self.spelled_out(query)[0].sql)

    def known_names(self, kind: NameKind, sql: str = "") -> list[str]:
        """The names of tables, functions, or the columns that `sql` can read, for completion."""
        with self.lock:
            return (self._router or self.engine).known_names(kind, sql)

    def _engine_for(self, query: Query) -> Engine:
        if not self._chooses_engine or is_saved(query):
            return self.engine
        from gpnpu_perf.sql.duck.engine import DuckDbEngine
        from gpnpu_perf.sql.routing import Router

        assert isinstance(self.engine, DuckDbEngine)
        self._router = self._router or Router(self.traces, self.engine, self._binary)
        return self._router

    def _limits(self, query: Query, part: Part) -> str | None:
        if self._closed:
            raise GpnpuError("this connection is closed. Connect again.")
        if planner.uses_roles(query.sql):
            self._require_roles()
        if part == WHOLE:
            return None
        _require_views(query)
        if part.core is not None:
            cores = [row[-1] for row in self._rows("SELECT core FROM gpnpu_machine")]
            if part.core not in cores:
                message = unknown_name("core", str(part.core), dict.fromkeys(cores))
                ranks = {core.rank for t in self.traces.loose for core in t.cores} - {None}
                if len(self.traces.loose) > 1 and len(ranks) > 1:  # their devices may share a name
                    message += " Or name a rank, as in --core 'rank 1'."
                elif is_rank(part.core) and ranks and not any(map(is_rank, cores)):
                    message += " For a rank's name and its job's clock, give all the ranks' files."
                raise GpnpuError(message)
        if part.region is not None:
            # trace_processor gives a row per trace, and the last of a name counts.
            counts = sorted(
                (row[-2:] for row in self._rows(windows.REGION_COUNTS)), key=itemgetter(1)
            )
            name, occurrence = windows.choose_region(str(part.region), counts)
            return windows.windows_sql(replace(part, region=name), occurrence)
        limits = windows.windows_sql(part)
        if self.traces.names() and not self._rows("SELECT core_id FROM gpnpu_machine", limits):
            if part.step is not None:
                steps = dict.fromkeys(row[-1] for row in self._rows(windows.STEP_NAMES))
                raise windows.unknown_step(part.step, list(steps))
            if part.window is not None:
                run = "SELECT start_time, end_time, unit FROM gpnpu_machine"
                runs = self._rows(run, windows.windows_sql(Part(part.core))) or self._rows(run)
                raise windows.outside_the_run(part.window, *runs[0][-3:])
        return limits

    def _rows(self, sql: str, limits: str | None = None) -> list[tuple[Any, ...]]:
        return Result(self.engine.run(sql, limits)).rows()

    def _require_roles(self) -> None:
        self.traces.refresh()
        without = self.traces.without_roles()
        if without and len(without) == len(self.traces.names()):
            raise GpnpuError(no_roles_message(*self.traces.timelines(without[0])))
        if without and not self._roles_checked:
            names = listed(without)
            notify(f"no roles, so no rows, in {names}. Assign roles with --lanes FILE.toml")
        self._roles_checked = True


def standalone_script(
    sql: Query | PathLike,
    params: Parameters | None = None,
    part: Part = WHOLE,
) -> str:
    """One text for the Perfetto UI's query page, for any of our traces."""
    query, values = naming.spelled_out(find_query(sql), params)
    if part == WHOLE:
        return _script(query, values, None, "trace")
    _require_views(query)
    return _script(query, values, windows.windows_sql(part), "trace")


def no_roles_message(timeline: Timeline) -> str:
    if timeline.facts.is_gpu_profile:  # a lanes file is no remedy here
        return (
            f"{timeline.name}: the profiler recorded no work on a GPU, and reports need some. "
            "Capture it again with GPU tracing on, or query the slice table for the host's events."
        )
    from gpnpu_perf.trace.dialects.lanes_file.draft import draft_for

    opening = f"{timeline.name}: no slice in it has a role (compute, transfer, ...)"
    if not (guesses := draft_for(timeline).guesses):
        return (
            f"{opening}, and reports need roles. No slice has a length either, so --lanes cannot "
            "help: query the slice and counter tables."
        )
    lines = [f"{opening}, and reports need roles. From its names, these would be the rules:"]
    lines += [f"  {guess.role:<15} {guess.condition}" for guess in guesses[:_RULES_SHOWN]]
    lines += [f"  and {len(guesses) - _RULES_SHOWN} more"] * (len(guesses) > _RULES_SHOWN)
    lines += ["Write them to a lanes file, check it, and add --lanes chip.toml:"]
    return "\n".join([*lines, f"  gpnpu-perf lanes {shlex.quote(timeline.name)} -o chip.toml"])


def _script(query: Query, values: Mapping[str, object], limits: str | None, trace: str) -> str:
    return "\n\n".join(script.standalone(query.bound(values), limits, trace))


def _require_views(query: Query) -> None:
    if not planner.uses_roles(query.sql):
        raise GpnpuError(
            f"{query.name}: a core, window, region or step limits the gpnpu_* views, and it uses "
            "none. Select from gpnpu_slice, or filter on ts yourself."
        )


def _summaries(timelines: Sequence[Timeline]) -> list[dict[str, Any]]:
    from gpnpu_perf.sql.duck.summaries import Outline, summaries

    return summaries([*map(Outline.of, timelines)], TraceSet(timelines, several=True))
