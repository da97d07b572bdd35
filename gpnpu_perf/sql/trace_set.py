"""The traces that one session answers for: timelines in memory, and those of a store."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import pyarrow as pa

from gpnpu_perf.sql.tables import TimelineTables
from gpnpu_perf.timeline import Timeline

if TYPE_CHECKING:
    from gpnpu_perf.sql.inventory import Listing
    from gpnpu_perf.sql.store.reading import Stored


@dataclass
class TraceSet:
    loose: Sequence[Timeline]
    several: bool  # whether rows carry `trace`; so they do from a folder that holds just one
    stored: "Stored | None" = None
    tags: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # of loose ones, by name

    def names(self) -> list[str]:
        entries = self.stored.entries if self.stored else []
        return [*(entry.trace for entry in entries), *(timeline.name for timeline in self.loose)]

    def without_roles(self) -> list[str]:
        entries = self.stored.entries if self.stored else []
        names = [entry.trace for entry in entries if not entry.summary["cores"]]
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
        from gpnpu_perf.sql.store.reading import StoreTables

        return StoreTables(self.stored, self.loose)

    def traces_table(self) -> pa.Table:
        from gpnpu_perf.sql.inventory import traces_table

        entries = self.stored.entries if self.stored else []
        return traces_table([*(entry.listing() for entry in entries), *self._loose_listings])

    @cached_property
    def _loose_listings(self) -> "list[Listing]":
        from gpnpu_perf.sql.inventory import Listing, summaries

        return [
            Listing(timeline.name, summary, self.tags.get(timeline.name, {}))
            for timeline, summary in zip(self.loose, summaries(self.loose), strict=True)
        ]


def free_name(wanted: str, taken: Container[str]) -> str:
    name, copy = wanted, 1
    while name in taken:
        copy += 1
        name = f"{wanted}#{copy}"
    return name
