"""A SQL session on whatever traces the arguments name."""

import os
from contextlib import closing
from typing import TYPE_CHECKING, cast

from gpnpu_perf.common.errors import GpnpuError, notify
from gpnpu_perf.common.files import PathLike
from gpnpu_perf.inputs.arguments import InputOptions, Traces, resolved
from gpnpu_perf.inputs.runs import (
    job_trace_set,
    named_apart,
    timelines_in_turn,
    trace_set_of,
    with_notices_shown,
)
from gpnpu_perf.sql import EngineName, Result, Session
from gpnpu_perf.sql.lang import library
from gpnpu_perf.sql.lang.catalog import Query, is_saved, saved_query
from gpnpu_perf.sql.lang.naming import Parameters
from gpnpu_perf.sql.lang.tokens import names
from gpnpu_perf.sql.session import JOB_VIEW
from gpnpu_perf.sql.tables import planner
from gpnpu_perf.sql.tables.gpnpu import BUILDERS
from gpnpu_perf.sql.tables.trace_set import TraceSet
from gpnpu_perf.sql.tables.window import WHOLE, Part, PerCore, is_rank
from gpnpu_perf.store.address import store_address

if TYPE_CHECKING:
    from gpnpu_perf.store.reading import Stored

_DEVICE_ONLY_REPORTS = ("collectives", "ranks")
_OF_RANKS = {
    JOB_VIEW,
    "gpnpu_collective",
    "gpnpu_collectives",
    "gpnpu_ranks",
    *_DEVICE_ONLY_REPORTS,
}


class _SessionWithJob(Session):
    """Traces stay apart, except for a query on ranks or on one rank, which sees them as one job."""

    def __init__(
        self, traces: TraceSet, engine: EngineName | None, binary: PathLike | None
    ) -> None:
        super().__init__(traces, engine, binary)
        self._engine_choice = (engine, binary)
        self._job: Session | None = None
        self._job_key: object = ()  # what it was made for
        self._may_mention_clocks = True

    def run(
        self,
        sql: Query | PathLike,
        params: Parameters | None = None,
        part: Part = WHOLE,
    ) -> Result:
        query, params = self.spelled_out(sql, params)
        if not planner.uses_view(query.sql, JOB_VIEW) and not self._names_a_rank(part):
            self._mention_clocks(part)
            return self._run_apart(query, params, part)
        with self.lock:
            if (key := self._key_for(query, part)) != self._job_key:
                self._close_job()
                self._job, self._job_key = self._joined(query, part), key
            return (self._job.run if self._job else self._run_apart)(query, params, part)

    def script(
        self, sql: Query | PathLike, params: Parameters | None = None, part: Part = WHOLE
    ) -> str:
        if self._names_a_rank(part) and (job := self._joined(self.spelled_out(sql)[0], part)):
            with closing(job):
                return job.script(sql, params, part)
        return super().script(sql, params, part)

    def close(self) -> None:
        super().close()
        self._close_job()

    def _close_job(self) -> None:
        if self._job is not None:
            self._job.close()

    def _run_apart(self, query: Query, params: Parameters, part: Part) -> Result:
        return super().run(query, params, part)

    def _names_a_rank(self, part: Part) -> bool:
        cores = "SELECT core FROM gpnpu_machine"
        return is_rank(part.core) and (part.core,) not in super().run(cores).rows()

    def _mention_clocks(self, part: Part) -> None:
        """The times of a job's findings, plots and `collectives` are not those of its files."""
        if self._may_mention_clocks and not isinstance(part.window, PerCore | None):
            self._may_mention_clocks = False
            if self._holds_a_job():
                notify(
                    "the window counts from each file's own start. For the job's clock, which "
                    "`advise` and `collectives` use, name a rank, as in --core 'rank 1'"
                )

    def _holds_a_job(self) -> bool:
        if len(timelines := self.traces.loose) < 2:
            return False
        from gpnpu_perf.trace.capture.job.runs import runs_among

        return len(runs_among(timelines)) < len(timelines)

    def _key_for(self, query: Query, part: Part) -> object:
        return None

    def _joined(self, query: Query, part: Part) -> Session | None:
        return Session(job_trace_set(self.traces.timelines()), *self._engine_choice)


class _SessionOnAStore(_SessionWithJob):
    """On a store whose captures may not fit in memory together, and may be of several jobs."""

    def __init__(
        self, traces: TraceSet, engine: EngineName | None, binary: PathLike | None
    ) -> None:
        super().__init__(traces, engine, binary)
        self._stored = cast("Stored", traces.stored)
        self._is_on_disk = self.engine_name == "duckdb" and not traces.loose
        self._serves_only_ours = False

    def share_work(self) -> None:
        self._serves_only_ours = True
        if not self._needs_batches():
            super().share_work()

    def _needs_batches(self) -> bool:
        return self._is_on_disk and self._stored.may_hold_jobs and len(self._stored.batches()) > 1

    def run(
        self,
        sql: Query | PathLike,
        params: Parameters | None = None,
        part: Part = WHOLE,
    ) -> Result:
        while True:
            state = self.traces.refresh()
            try:
                return super().run(sql, params, part)
            except GpnpuError:
                if self.traces.refresh() == state:  # or else a writer replaced the files it read
                    raise

    def _run_apart(self, query: Query, params: Parameters, part: Part) -> Result:
        if (self._serves_only_ours or is_saved(query)) and self._needs_batches():
            from gpnpu_perf.store.sessions import BatchedSession

            return BatchedSession(self._stored).run(query, params, part)
        return super()._run_apart(query, params, part)

    def _holds_a_job(self) -> bool:
        from gpnpu_perf.store.jobs import Contents

        return self._stored.may_hold_jobs and bool(Contents(self._stored).jobs)

    def _key_for(self, query: Query, part: Part) -> object:
        return (
            self.traces.refresh(),
            _is_of_a_job(query),
            _reads_only_ranks(query),
            _of_one_rank(query, part),
        )

    def _joined(self, query: Query, part: Part) -> Session | None:
        """Each job joined, beside the store's other traces. None if it has no job."""
        if not self._stored.may_hold_jobs:
            return None
        from gpnpu_perf.inputs.jobs import is_large_run, ranks_of
        from gpnpu_perf.store.jobs import Contents, entries_beside
        from gpnpu_perf.store.sessions import RanksSession
        from gpnpu_perf.trace.capture.job import join

        contents = Contents(self._stored)
        stored, jobs = contents.stored, [run for run in contents.runs if run.needs_joining]
        if self.traces.loose:  # they may be further ranks
            is_one_run = [len(run.entries) for run in contents.runs] == [len(stored.entries)]
            return super()._joined(query, part) if is_one_run else None
        if not jobs:
            return None
        # Sketches give the cores other ids than a folder does, and users can see those.
        must_be_lean = _reads_only_ranks(query) and any(map(is_large_run, jobs))
        if self._is_on_disk and (_is_of_a_job(query) or must_be_lean):
            joined = named_apart(with_notices_shown(job.alignment.joined()) for job in jobs)
            return RanksSession(stored, jobs, joined)
        about = _of_one_rank(query, part)
        joined = named_apart(with_notices_shown(join(ranks_of(stored, j, about))) for j in jobs)
        others = entries_beside(stored, jobs)
        traces = TraceSet(
            joined, len(joined) + len(others) > 1, stored.only(others) if others else None
        )
        return Session(traces, *self._engine_choice)


def open_session(
    traces: Traces,
    options: InputOptions | None = None,
    engine: EngineName | None = "duckdb",
    trace_processor: PathLike | None = None,
    *,
    only_for: tuple[Query, Part] | None = None,
    newest_run: bool = False,
    about: Part | None = None,
) -> Session:
    """With `only_for`, the session serves just that query and part, and may read less.

    For `newest_run` and `about`, see `trace_set_of`.
    """
    options = options or InputOptions()
    arguments, reading = resolved(traces, options), options.reading
    if only_for and _reads_devices_only(*only_for) and not any(map(_is_store, arguments)):
        ranks = job_trace_set(timelines_in_turn(arguments, reading), device_only=True)
        return Session(ranks, engine, trace_processor)
    found = trace_set_of(arguments, reading, newest_run=newest_run, about=about)
    return (_SessionOnAStore if found.stored else _SessionWithJob)(found, engine, trace_processor)


def _is_of_a_job(query: Query) -> bool:
    """Whether it is `ranks` or `collectives`. A user's file may have a report's name."""
    return query.name in _DEVICE_ONLY_REPORTS and query == saved_query(query.name)


def _reads_only_ranks(query: Query) -> bool:
    """Whether it reads nothing but the views and reports of a job, and no kernel's `id`."""
    used, ours = names(query.sql), {*planner.public_views(), *BUILDERS, *library.macros(), "traces"}
    reads_ids = "id" in used or planner.may_read_unnamed_columns(query.sql, {"gpnpu_collective"})
    others = {name for name in used if name in ours or name.startswith("_")} - _OF_RANKS
    return not others and not reads_ids


def _reads_devices_only(query: Query, part: Part) -> bool:
    """A step is found from the host's events."""
    return _is_of_a_job(query) and part.step is None


def _of_one_rank(query: Query, part: Part) -> Part | None:
    """The rank that it is about, if it needs no others."""
    return None if planner.uses_view(query.sql, JOB_VIEW) else Part(part.core)


def _is_store(given: object) -> bool:
    return isinstance(given, str | os.PathLike) and store_address(given) is not None
