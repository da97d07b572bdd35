"""The index: which traces a store holds, and in which segments."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import msgspec

from gpnpu_perf.common.errors import GpnpuError, unknown_name, unreadable_version
from gpnpu_perf.common.files import open_input
from gpnpu_perf.sql.tables.trace_set import Listing, Summary
from gpnpu_perf.store.address import INDEX
from gpnpu_perf.trace.dialects.native import is_read_otherwise, may_have_host

FORMAT_VERSION = 1


class Reading(msgspec.Struct, frozen=True, omit_defaults=True):
    """The flags with which a file was read, so that a later command can change one alone."""

    lanes: str | None = None  # the text of the lanes file
    target: dict[str, Any] | None = None  # every setting of that machine
    settings: dict[str, Any] = {}
    peak_flops: str | None = None

    def updated(self, given: "Reading") -> "Reading":
        lanes = self.lanes if given.lanes is None else given.lanes
        settings, peak_flops = self.settings | given.settings, given.peak_flops or self.peak_flops
        return Reading(lanes, given.target or self.target, settings, peak_flops)


class Entry(msgspec.Struct, frozen=True):
    """One trace."""

    trace: str
    origin: str  # the file's real path, or the point of a sweep
    digest: str  # of its content
    options: str  # a digest of how it was read
    tags: dict[str, str]
    number: int = 0  # its ids start at this many times IDS_PER_TRACE
    summary: Summary = {}
    reading: Reading | None = None  # None for a run, and where an earlier release added the file
    revision: int = 1  # of the release that gave it its roles; see `dialects.native`
    #: The sizes of the files beside it that belong to it. None if they were not recorded.
    companions: dict[str, int] | None = None

    def is_completed_by(self, newer: "Entry") -> bool:
        """Whether files of its run have arrived or changed. If one is gone, only we may have it."""
        was, now = self.companions, newer.companions or {}
        return was is not None and was != now and was.keys() <= now.keys()

    @property
    def is_read_otherwise_now(self) -> bool:
        """Whether reading its file again would give other roles, which no upgrade can supply."""
        return is_read_otherwise(self.summary.get("dialect"), self.revision)

    @property
    def may_have_host(self) -> bool:
        return may_have_host(self.summary.get("dialect"))

    def identities(self) -> tuple[tuple[str, str], ...]:
        """The content with its path, and with its name. Entries that share one are one trace."""
        return (self.origin, self.digest), (re.sub(r"#\d+$", "", self.trace), self.digest)

    def listing(self) -> Listing:
        return Listing(self.trace, self.summary, self.tags)


class Segment(msgspec.Struct, frozen=True):
    name: str
    entries: tuple[Entry, ...]
    layout: tuple[str, ...]  # what its files hold, so that a later release sees what they lack

    @property
    def slices(self) -> int:
        return sum(entry.summary["slices"] for entry in self.entries)

    def damage(self, folder: Path, cause: object) -> str:
        return (
            f"{folder}: a file named {self.name}.parquet is missing or damaged ({cause}). Restore "
            "it, or remove these traces in one command and add them again: "
            f"{', '.join(entry.trace for entry in self.entries)}."
        )


class _Version(msgspec.Struct, frozen=True):
    version: int = FORMAT_VERSION


class Index(_Version, frozen=True):
    next_number: int = 0
    segments: tuple[Segment, ...] = ()

    def entries(self) -> list[Entry]:
        return sorted((e for s in self.segments for e in s.entries), key=lambda e: e.number)


def read_index(folder: Path) -> Index:
    with open_input(folder / INDEX) as file:
        content = file.read()
    try:
        version = msgspec.json.decode(content, type=_Version).version
        if version > FORMAT_VERSION:
            raise GpnpuError(f"{folder}: {unreadable_version(version, FORMAT_VERSION)}.")
        return msgspec.json.decode(content, type=Index)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise GpnpuError(
            f"{folder / INDEX}: it is damaged ({error}). Restore it from a backup, or add the "
            "traces to a new store."
        ) from None


def select(folder: Path, entries: Sequence[Entry], selector: str) -> list[Entry]:
    """The traces that a name, a tag as KEY=VALUE, or a pattern with * and ? stands for."""
    key, equals, value = selector.partition("=")
    found = (
        [entry for entry in entries if entry.trace == selector]
        or [entry for entry in entries if equals and entry.tags.get(key) == value]
        or [entry for entry in entries if fnmatchcase(entry.trace, selector)]
    )
    if not found:
        problem = unknown_name("trace", selector, (entry.trace for entry in entries))
        raise GpnpuError(f"{folder}: {problem} `gpnpu-perf store list` shows names and tags.")
    return found
