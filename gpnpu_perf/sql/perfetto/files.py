"""The file that trace_processor is given for each trace: the user's own, or a copy with roles."""

import tempfile
import threading
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpnpu_perf.common.errors import notify
from gpnpu_perf.common.files import atomic_output, open_input
from gpnpu_perf.sql.tables.trace_set import TraceSet
from gpnpu_perf.trace.formats.source import Source
from gpnpu_perf.trace.timeline import Timeline
from gpnpu_perf.trace.writing import write_trace

_EVENTS = "SELECT (SELECT count(*) FROM slice), (SELECT count(*) FROM counter)"
_LOSSES = """SELECT name || ': ' || value FROM stats
  WHERE severity IN ('error', 'data_loss') AND value > 0 AND name NOT GLOB 'flow*' ORDER BY name"""


@dataclass(frozen=True)
class TraceFile:
    name: str
    path: Path | None
    prefix: str  # of its args' keys, to trace_processor
    is_the_users: bool = False
    renamed_prefix: str | None = None  # in a copy, the other prefix that the user's file has
    original_of: Timeline | None = None  # set while it is not known that Perfetto reads it whole


class Files:
    def __init__(self, traces: TraceSet) -> None:
        self._set = traces
        self._lists: dict[bool, list[TraceFile]] = {}
        self._copies: dict[str, TraceFile] = {}
        self._unpacked: dict[str, Path] = {}
        self._folder: Path | None = None
        self._cleanup, self._lock = ExitStack(), threading.Lock()

    @property
    def has_originals(self) -> bool:
        """Whether some trace's own file is not the one that has its roles."""
        return any(self._original(timeline) for timeline in self._set.loose)

    def with_roles(self) -> list[TraceFile]:
        return self._listed(False)

    def originals(self) -> list[TraceFile]:
        return self._listed(True)

    def copy_of(self, timeline: Timeline) -> TraceFile:
        """A file in which Perfetto sees all of the timeline. That may be the user's."""
        name, prefix = timeline.name, timeline.arg_prefix
        if timeline.loadable_file is not None and not self._set.has_changed(name):
            path = self._without_zstd(timeline, timeline.loadable_file)
            return TraceFile(name, path, prefix, is_the_users=True)
        with self._lock:
            if name not in self._copies:
                path = self._new_path()
                write_trace(timeline, path)
                renamed = None if prefix == "debug" else prefix
                self._copies[name] = TraceFile(name, path, "debug", renamed_prefix=renamed)
            return self._copies[name]

    def is_read_well(self, file: TraceFile, processor: Any) -> bool:
        """False if it finds nothing, or drops slices from protobuf. Other losses draw a note."""
        timeline = file.original_of
        assert timeline is not None
        slices, counters = processor.query(_EVENTS).cells
        if not slices and (len(timeline.slices) or (len(timeline.counters.ns) and not counters)):
            return False
        if slices < timeline.slices_at_risk:
            return False
        losses = list(processor.query(_LOSSES).cells)
        # Giving roles may add slices, so with roles a difference alone proves no loss.
        if slices < len(timeline.slices) and (losses or not timeline.cores):
            cause = f" ({', '.join(losses)})" if losses else ""
            notify(
                f"{file.name}: trace_processor reads {slices:,} of its {len(timeline.slices):,} "
                f"slices{cause}. Use --engine duckdb, or `convert` it, to query them all"
            )
        return True

    def close(self) -> None:
        self._lists, self._copies, self._unpacked, self._folder = {}, {}, {}, None
        self._cleanup.close()

    def _listed(self, originals: bool) -> list[TraceFile]:
        """In the order of their names, as the reports have them on DuckDB."""
        if originals not in self._lists:
            files = (
                (originals and self._original(timeline)) or self.copy_of(timeline)
                for timeline in self._set.timelines()
            )
            self._lists[originals] = sorted(files, key=lambda file: file.name)
        return self._lists[originals]

    def _original(self, timeline: Timeline) -> TraceFile | None:
        name = timeline.name
        source = self._set.sources.get(name)
        if source is None or timeline.loadable_file is not None or self._set.has_changed(name):
            return None
        path = self._without_zstd(timeline, source.path)
        return TraceFile(name, path, timeline.arg_prefix, True, original_of=timeline)

    def _without_zstd(self, timeline: Timeline, path: Path) -> Path:
        """trace_processor v56 skips zstd packets in silence, so it gets them unpacked."""
        if not timeline.slices_at_risk:
            return path
        from gpnpu_perf.trace.formats.perfetto.reader import write_unpacked

        with self._lock:
            if timeline.name not in self._unpacked:
                copy = self._new_path()
                with open_input(path) as file, atomic_output(copy) as output:
                    write_unpacked(Source(file, path.name, is_quiet=True), output)
                self._unpacked[timeline.name] = copy
            return self._unpacked[timeline.name]

    def _new_path(self) -> Path:
        if self._folder is None:
            folder = tempfile.TemporaryDirectory(prefix="gpnpu-perf-")
            self._folder = Path(self._cleanup.enter_context(folder))
        return self._folder / f"{len(self._copies) + len(self._unpacked)}.pb"
