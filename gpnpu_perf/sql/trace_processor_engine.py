"""Running SQL on Perfetto's trace_processor."""

import tempfile
import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.common.files import PathLike
from gpnpu_perf.formats import write_trace
from gpnpu_perf.sql import perfetto_sql
from gpnpu_perf.sql.result import Result
from gpnpu_perf.sql.trace_processor_binary import find_trace_processor
from gpnpu_perf.timeline import Timeline


@dataclass
class _Loaded:
    name: str
    prefix: str
    processor: Any
    defined: list[str] = field(default_factory=list)


class TraceProcessorEngine:
    def __init__(self, timelines: Sequence[Timeline], binary: PathLike | None) -> None:
        self._binary = find_trace_processor(binary)
        self._stack = ExitStack()
        # Each trace_processor is a process in a session of its own, which nothing else would end.
        self.close = weakref.finalize(self, self._stack.close)
        try:
            self._traces = [self._load(timeline) for timeline in timelines]
        except BaseException:
            self.close()
            raise

    def run(self, sql: str, window: str | None) -> pa.Table:
        columns: list[str] = []
        rows = []
        for trace in self._traces:
            columns, found = _query(trace, sql, window)
            if len(self._traces) > 1 and "trace" not in columns:
                columns, found = ["trace", *columns], [(trace.name, *row) for row in found]
            rows += found
        return Result.of_rows(columns, rows).table

    def _load(self, timeline: Timeline) -> _Loaded:
        from perfetto.trace_processor import TraceProcessor, TraceProcessorConfig

        with tempfile.TemporaryDirectory(prefix="gpnpu-perf-") as folder:
            path, prefix = timeline.loadable_file, timeline.arg_prefix
            if path is None:
                path, prefix = Path(folder) / "trace.pb", "debug"
                write_trace(timeline, path)
            try:
                processor = TraceProcessor(config=TraceProcessorConfig(bin_path=self._binary))
                self._stack.callback(processor.close)
                processor._parse_trace(path.open("rb"))
            except Exception as error:
                raise GpnpuError(
                    f"{timeline.name}: {self._binary} could not load it ({_gist(error)}). "
                    "Check that it is Perfetto's trace_processor, or use --engine duckdb."
                ) from None
        return _Loaded(timeline.name, prefix, processor)


def _query(trace: _Loaded, sql: str, window: str | None) -> tuple[list[str], list[Any]]:
    from perfetto.trace_processor import TraceProcessorException

    *definitions, query = perfetto_sql.statements(sql, window, trace.name, [trace.prefix])
    try:
        # Definitions come in the order of their dependencies, so a common start is still good.
        same = 0
        while (
            same < min(len(definitions), len(trace.defined))
            and definitions[same] == trace.defined[same]
        ):
            same += 1
        if definitions[same:]:
            trace.defined = []
            trace.processor.query("\n".join(definitions[same:]))
            trace.defined = definitions
        frame = trace.processor.query(query).as_pandas_dataframe()
    except TraceProcessorException as error:
        raise GpnpuError(
            f"trace_processor: {_gist(error)}. Correct the SQL; docs/queries.md lists the tables."
        ) from None
    except OSError as error:
        raise GpnpuError(f"trace_processor stopped ({error}). Try --engine duckdb.") from None
    return list(frame.columns), frame.to_numpy(object).tolist()


def _gist(error: Exception) -> str:
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return lines[-1] if lines[0].startswith("Traceback") else lines[0].rstrip(".")
