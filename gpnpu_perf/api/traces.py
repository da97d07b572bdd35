"""Reading, writing and converting traces, and keeping them in a store."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, BinaryIO, Unpack

from gpnpu_perf.api.options import (
    Adding,
    Inputs,
    Options,
    Settings,
    Storing,
)
from gpnpu_perf.common.errors import GpnpuError, notify
from gpnpu_perf.common.files import PathLike, keeping_inputs, plan_outputs, write_text
from gpnpu_perf.inputs.arguments import TraceLike, Traces
from gpnpu_perf.inputs.kernels import MachineLike
from gpnpu_perf.inputs.runs import one_run
from gpnpu_perf.store import cache
from gpnpu_perf.trace import writing
from gpnpu_perf.trace.options import ReadOptions
from gpnpu_perf.trace.timeline import Timeline

if TYPE_CHECKING:
    import pandas as pd

    from gpnpu_perf.sql import Result
    from gpnpu_perf.trace.ingest.recording import Ingested

Outputs = PathLike | Iterable[PathLike] | None


def read_trace(trace: TraceLike, **options: Unpack[Inputs]) -> Timeline:
    """One trace, of any supported format.

    `lanes` is a lanes file. `machine` and its settings give the peaks that a capture lacks.
    `peak_flops`, such as "989TFLOPS", replaces a GPU's published peaks.
    """
    return one_run(trace, Options(options).inputs(for_duckdb=False), join="nothing")


def read_job(*traces: Traces, **options: Unpack[Inputs]) -> Timeline:
    """The ranks of one distributed run as one trace, on one clock and with a core for each rank.

    Give their files, or a folder, glob or archive of them.
    """
    return one_run(traces, Options(options).inputs(for_duckdb=False))


@keeping_inputs()
def write_trace(trace: TraceLike, path: PathLike, *, max_bytes: int | None = None) -> None:
    """Write a run, a timeline or another trace file: `.pb` or `.json`, with `.gz` to compress.

    With `max_bytes`, the end of the run is cut off until the file fits, and the file says so.
    """
    paths = planned_traces(path)
    in_memory = getattr(trace, "timeline", trace)  # a run's notes are for its maker to show
    write_traces(read_trace(in_memory), paths, max_bytes)


@keeping_inputs()
def convert(*traces: Traces, output: Outputs, **options: Unpack[Inputs]) -> Timeline:
    """Write a trace, or the ranks of a job as one, to each `output`. Returns what was written."""
    paths = planned_traces(output)
    write_traces(timeline := read_job(*traces, **options), paths)
    return timeline


@keeping_inputs()
def draft_lanes(trace: PathLike, *, output: PathLike | None = None, no_cache: bool = False) -> str:
    """The text of a lanes file for a trace of an unknown producer, with a comment on each guess.

    With `output`, it is also written to that file.
    """
    from gpnpu_perf.trace.dialects.lanes_file.draft import draft_for

    plan_outputs(output)
    draft = draft_for(cache.read_trace(trace, ReadOptions(assigns_roles=False, no_cache=no_cache)))
    if not draft.guesses:
        raise GpnpuError(
            f"{trace}: no slice in it has a length, so none can have a role. "
            "Query its slice and counter tables instead."
        )
    if output is not None:
        write_text(output, draft.text)
    return draft.text


@keeping_inputs()
def ingest(
    stream: PathLike | BinaryIO,
    output: PathLike,
    *,
    max_bytes: int | None = None,
    machine: MachineLike = None,
    **settings: Unpack[Settings],
) -> "Ingested":
    """Read events, one a line, until the stream ends or Ctrl-C, and write them as a trace.

    `stream` is an open file or pipe, or the path of a FIFO, which is made if it is absent.
    With `max_bytes`, the end of the run is cut off until the file fits, and the file says so.
    `machine` and its `settings` give the peaks.
    """
    from gpnpu_perf.trace.ingest.recording import ingest_stream

    options = Options({"machine": machine, **settings}).reading()
    return ingest_stream(stream, output, options, max_bytes)


def add_to_store(store: PathLike, *traces: Traces, **options: Unpack[Adding]) -> "pd.DataFrame":
    """Add files, globs, folders, runs or another store's traces, and make the store if need be.

    Returns `trace`, `status` and `note` for each. The status is `added`, `replaced`, `tagged`,
    `unchanged` or `failed`. The work runs in `jobs` processes, or on Dask at `scheduler`.
    """
    rows = added_rows(store, traces, Options(options))
    for row in rows.records():
        if row["status"] == "failed":
            notify(row["note"])
    return rows.dataframe()


def added_rows(store: PathLike, traces: Traces, options: Options) -> "Result":
    from gpnpu_perf.inputs.store import add_traces

    storing = options.take(Storing)
    workers = storing.get("jobs"), storing.get("scheduler")
    return add_traces(store, traces, storing.get("tags", {}), options.reading(), *workers)


def stored_rows(store: PathLike, *, brief: bool) -> "Result":
    """What `connect(store).traces` has. With `brief`, only the columns that fit on a screen."""
    from gpnpu_perf.store.writer import list_traces

    return list_traces(store, brief=brief)


def remove_from_store(store: PathLike, *traces: str) -> list[str]:
    """Remove traces by name, by tag as KEY=VALUE, or by a pattern. Returns their names."""
    from gpnpu_perf.store.writer import remove_traces

    return remove_traces(store, traces)


def paths_in(output: Outputs) -> list[PathLike]:
    return [output] if isinstance(output, str | os.PathLike) else list(output or ())


def planned_traces(output: Outputs, *other_files: PathLike | None) -> list[PathLike]:
    """The traces to write. A bad name or a clash is refused here, before the work."""
    plan_outputs(*(paths := paths_in(output)), *other_files)
    for path in paths:
        writing.require_trace_name(path)
    return paths


def write_traces(timeline: Timeline, paths: list[PathLike], max_bytes: int | None = None) -> None:
    for path in paths:
        writing.require_events(timeline, path)
        writing.write_trace(timeline, path, max_bytes=max_bytes)
