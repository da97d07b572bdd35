"""A store, or a part of it, as timelines and as DuckDB's tables."""

import re
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa

from gpnpu_perf.common.errors import notify
from gpnpu_perf.common.progress import progress
from gpnpu_perf.sql.lang.text import literal
from gpnpu_perf.sql.tables import gpnpu
from gpnpu_perf.sql.tables.gpnpu import IDS_PER_TRACE, TimelineTables, table_of
from gpnpu_perf.sql.tables.trace_set import Listing
from gpnpu_perf.store import layout
from gpnpu_perf.store.address import INDEX
from gpnpu_perf.store.index import Entry, Segment, read_index, select
from gpnpu_perf.trace.timeline import Timeline

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

BATCH_SLICES = 1_000_000
#: Traces in memory take ids in the upper half of each range, which no stored trace uses.
LOOSE_IDS = IDS_PER_TRACE // 2


class Stored:
    """The traces that a selector picks from a store, or all of them."""

    def __init__(self, folder: Path, selector: str | None = None) -> None:
        self.label, self.folder, self.selector = folder, folder.absolute(), selector
        self.entries: list[Entry] = []
        self.segments: list[Segment] = []
        self._seen: object = ()
        self._is_fixed = False
        #: For `sketches`: those that it has read, by name. The parts that `only` gives share them.
        self.sketched: dict[str, Any] = {}
        self.refresh()

    def refresh(self) -> object:
        """Catch up with what writers have done. The result changes when the store has."""
        if self._is_fixed:
            return self._seen
        try:
            status = (self.folder / INDEX).stat()
            now: object = (status.st_ino, status.st_mtime_ns, status.st_size)
        except OSError:
            now = None
        if now != self._seen:
            index = read_index(self.folder)
            entries = index.entries()
            if self.selector is not None:
                entries = select(self.label, entries, self.selector)
            self._hold(entries, index.segments)
            self._seen, self.sketched = now, {}
        return now

    def _hold(self, entries: Iterable[Entry], segments: Iterable[Segment]) -> None:
        self.entries = list(entries)
        self._numbers = {entry.number for entry in self.entries}
        self.segments = [segment for segment in segments if self.entries_in(segment)]

    def only(self, entries: Iterable[Entry]) -> Self:
        """Some of its traces as they are now. The result does not follow the store's writers."""
        some = copy(self)
        some._hold(entries, self.segments)
        some._is_fixed = True
        return some

    def batches(self) -> list[Self]:
        """Its traces in the order of their names, in parts whose reports fit in memory.

        Only captures count, since reports on a host's events hold much for each.
        """
        batches: list[list[Entry]] = [[]]
        slices = 0
        for entry in sorted(self.entries, key=lambda entry: entry.trace):
            if slices >= BATCH_SLICES:
                batches, slices = [*batches, []], 0
            batches[-1].append(entry)
            slices += entry.summary["slices"] * entry.may_have_host
        return list(map(self.only, batches))

    @property
    def is_one_by_name(self) -> bool:
        return [entry.trace for entry in self.entries] == [self.selector]

    @property
    def may_hold_jobs(self) -> bool:
        return any(entry.may_have_host for entry in self.entries)

    def listings(self) -> list[Listing]:
        return [entry.listing() for entry in self.entries]

    def tables(self, loose: Sequence[Timeline]) -> "StoreTables":
        return StoreTables(self, loose)

    def entries_in(self, segment: Segment) -> list[Entry]:
        return [entry for entry in segment.entries if entry.number in self._numbers]

    def unpacked(
        self, segments: Sequence[Segment], only: str | None = None
    ) -> Iterator[tuple[Entry, Timeline]]:
        from gpnpu_perf.store.packing import read_timelines

        for segment in segments:
            if entries := [e for e in self.entries_in(segment) if only in (None, e.trace)]:
                yield from read_timelines(self.folder, segment, entries)

    def timelines(self, only: str | None = None) -> Iterator[Timeline]:
        with progress(f"Reading {self.label}", len(self.entries)) as report:
            for done, (_, timeline) in enumerate(self.unpacked(self.segments, only), 1):
                yield timeline
                report(done)

    def damage_in(self, error: str) -> str | None:
        """A message for an error of DuckDB's that names one of the store's files."""
        named = (segment for segment in self.segments if f"{segment.name}.parquet" in error)
        return next((segment.damage(self.label, error.splitlines()[0]) for segment in named), None)


class StoreTables(TimelineTables):
    """Views over a store's files, together with any other timelines."""

    def __init__(self, stored: Stored, timelines: Sequence[Timeline]) -> None:
        super().__init__(timelines, several=True)
        self._stored, self._segments = stored, stored.segments

    def _define(self, connection: "DuckDBPyConnection", name: str, wanted: set[str]) -> None:
        rows = self.rows_of(connection, name, wanted)
        connection.execute(f"CREATE OR REPLACE TEMP VIEW {name} AS {rows}")

    def rows_of(self, connection: "DuckDBPyConnection", name: str, wanted: set[str]) -> str:
        """SQL that selects a table's rows."""
        needed, empty = layout.needs(name, wanted), layout.empty_table(name, wanted)
        ready = [segment for segment in self._segments if needed.issubset(segment.layout)]
        behind = [segment for segment in self._segments if not needed.issubset(segment.layout)]
        if name in gpnpu.HOST_TABLES | gpnpu.MEMORY_TABLES:
            # A GPNPU's trace has no rows in these, so it need not be read again for them.
            behind = [s for s in behind if any(e.may_have_host for e in s.entries)]
        parts = [
            *self._rebuilt(behind, name, wanted),
            *self._parts(name, wanted, LOOSE_IDS),
        ]
        sources = [self._scan(ready, name)] if ready else []
        if parts or not ready:
            connection.register(f"_loose{name}", pa.concat_tables(parts or [empty]))
            sources.append(f"_loose{name}")
        columns = ", ".join(f'"{column}"' for column in empty.column_names)
        return " UNION ALL ".join(f"SELECT {columns} FROM {source}" for source in sources)

    def _scan(self, segments: Sequence[Segment], name: str) -> str:
        stored = self._stored
        paths = (str(layout.file_of(stored.folder, name, segment.name)) for segment in segments)
        files = ", ".join(literal(re.sub(r"[*?[]", r"[\g<0>]", path)) for path in paths)
        scan = f"read_parquet([{files}], hive_partitioning = false)"
        if all(len(stored.entries_in(segment)) == len(segment.entries) for segment in segments):
            return scan
        return f"{scan} WHERE trace IN ({', '.join(literal(e.trace) for e in stored.entries)})"

    def _rebuilt(
        self, behind: Sequence[Segment], name: str, wanted: set[str]
    ) -> Iterator[pa.Table]:
        if behind:
            notify(
                f"{self._stored.label}: an earlier release wrote it without a column that this "
                "query needs, so this takes longer. The next `store add` brings it up to date"
            )
            for entry, timeline in self._stored.unpacked(behind):
                yield table_of(timeline, name, entry.number * IDS_PER_TRACE, wanted)
