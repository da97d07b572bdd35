"""The traces that one session answers for: timelines in memory, and those of a store.

The `traces` table has a row for each, with its tags, headline figures and machine settings.
"""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from json import dumps
from pathlib import Path
from stat import S_ISREG
from typing import Any, Protocol

import pyarrow as pa

from gpnpu_perf.common.files import PathLike
from gpnpu_perf.machine import Machine
from gpnpu_perf.sql.tables import arrow
from gpnpu_perf.sql.tables.gpnpu import TimelineTables
from gpnpu_perf.trace.timeline import Timeline

Summary = dict[str, Any]

OF_FLOOR = {"total": int, "floor": int, "ratio": float, "read_bytes": int, "write_bytes": int}
#: `floor_limit` is the `limited_by` of `floor`. Here that name says what limits the throughput.
OF_HIGHER_FLOOR = {"higher_floor": int, "higher_ratio": float, "floor_limit": str}
OF_OVERLAP = {"compute": int, "exposed": int, "idle": int}
OF_THROUGHPUT = {"inferences_per_second": float, "latency_microseconds": float, "limited_by": str}
SETTINGS: dict[str, type] = {
    setting.name: setting.type if setting.type in (float, str) else int
    for setting in fields(Machine)
    if setting.name != "name"
}
COLUMNS: dict[str, type] = {
    "unit": str,
    "seconds": float,
    **OF_FLOOR,
    **OF_OVERLAP,
    "cores": int,
    "slices": int,
    "dialect": str,
    "target": str,
    **SETTINGS,
    "notes": str,
    "added": str,
    **OF_THROUGHPUT,
    **OF_HIGHER_FLOOR,
    "hazards": int,  # NULL unless the run was checked
}


@dataclass(frozen=True)
class Listing:
    trace: str
    summary: Summary
    tags: Mapping[str, str] = field(default_factory=dict)


class StoredTraces(Protocol):
    """Traces that stay on disk and are queried there. `store.reading.Stored` is the one kind."""

    @property
    def may_hold_jobs(self) -> bool:
        """False if none of them is a capture."""

    def listings(self) -> list[Listing]: ...

    def timelines(self, only: str | None = None) -> Iterator[Timeline]: ...

    def refresh(self) -> object:
        """Catch up with the store's writers. The result changes when the store has."""

    def tables(self, loose: Sequence[Timeline]) -> TimelineTables:
        """DuckDB's tables for these traces and the `loose` ones together."""

    def damage_in(self, error: str) -> str | None:
        """A message for an error of DuckDB's that names one of the store's files."""


@dataclass(frozen=True)
class SourceFile:
    """The file that a trace was read from, and its size and time then."""

    path: Path
    stamp: tuple[int, int]

    @staticmethod
    def at(path: PathLike) -> "SourceFile | None":
        """None for what cannot be read again, such as a pipe."""
        try:
            status = Path(path).stat()
        except (OSError, ValueError):
            return None
        stamp = (status.st_size, status.st_mtime_ns)
        return SourceFile(Path(path).resolve(), stamp) if S_ISREG(status.st_mode) else None


@dataclass
class TraceSet:
    loose: Sequence[Timeline]
    several: bool  # whether rows carry `trace`; so they do from a folder that holds just one
    stored: StoredTraces | None = None
    tags: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # of loose ones, by name
    sources: Mapping[str, SourceFile | None] = field(default_factory=dict)  # likewise
    #: Gives the loose ones' headline figures. That takes an engine, so the session sets it.
    summarise: Callable[[Sequence[Timeline]], list[Summary]] = field(init=False, repr=False)

    def has_changed(self, name: str) -> bool:
        """Whether the trace's file has been rewritten or removed since it was read."""
        source = self.sources.get(name)
        return source is not None and SourceFile.at(source.path) != source

    def names(self) -> list[str]:
        return [*(each.trace for each in self._stored_listings()), *(t.name for t in self.loose)]

    def without_roles(self) -> list[str]:
        names = [each.trace for each in self._stored_listings() if not each.summary["cores"]]
        return [*names, *(timeline.name for timeline in self.loose if not timeline.cores)]

    def timelines(self, only: str | None = None) -> Iterator[Timeline]:
        """One by one, since a store's may not fit in memory together."""
        if self.stored:
            yield from self.stored.timelines(only)
        yield from (timeline for timeline in self.loose if only in (None, timeline.name))

    def refresh(self) -> object:
        """Catch up with the store's writers. The result changes when the store has."""
        return self.stored and self.stored.refresh()

    def tables(self) -> TimelineTables:
        if self.stored is None:
            return TimelineTables(self.loose, self.several)
        return self.stored.tables(self.loose)

    def traces_table(self) -> pa.Table:
        return traces_table([*self._stored_listings(), *self._loose_listings])

    def _stored_listings(self) -> list[Listing]:
        return self.stored.listings() if self.stored else []

    @cached_property
    def _loose_listings(self) -> list[Listing]:
        return [
            Listing(timeline.name, summary, self.tags.get(timeline.name, {}))
            for timeline, summary in zip(self.loose, self.summarise(self.loose), strict=True)
        ]


def free_name(wanted: str, taken: Container[str]) -> str:
    name, copy = wanted, 1
    while name in taken:
        copy += 1
        name = f"{wanted}#{copy}"
    return name


def tag_columns(listings: Sequence[Listing]) -> dict[str, str]:
    """Each tag's column. It has the tag's name, with `tag_` in front if that is taken."""
    taken, columns = {"trace", "tags", *COLUMNS}, {}
    for key in sorted({key for listing in listings for key in listing.tags}):
        column = key
        while column.lower() in taken:
            column = f"tag_{column}"
        taken.add(column.lower())
        columns[key] = column
    return columns


def traces_table(listings: Sequence[Listing]) -> pa.Table:
    return arrow.with_plain_texts(arrow.table(traces_columns(listings)))


def traces_columns(listings: Sequence[Listing]) -> dict[str, pa.Array]:
    columns = {"trace": arrow.labels([each.trace for each in listings])}
    for key, column in tag_columns(listings).items():
        columns[column] = arrow.labels([each.tags.get(key) for each in listings])
    for name, kind in COLUMNS.items():
        columns[name] = arrow.values([each.summary.get(name) for each in listings], kind)
    tags = [dumps(each.tags, ensure_ascii=False, sort_keys=True) for each in listings]
    return columns | {"tags": arrow.labels(tags)}
