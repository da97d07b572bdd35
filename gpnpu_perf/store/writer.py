"""Changing a store, so that a kill or a full disk at any moment leaves each trace whole or absent.

A writer prepares files in a hidden folder of its own. Under the store's lock it then only renames
them: the segments' files, and last the index. A file that the index does not list is
left over from a failed write, and is deleted.
"""

import errno
import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout
from msgspec import structs

from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.common.files import PathLike, replace_file
from gpnpu_perf.sql import Result
from gpnpu_perf.sql.duck.summaries import Outline, summaries
from gpnpu_perf.sql.tables.trace_set import (
    OF_HIGHER_FLOOR,
    TraceSet,
    tag_columns,
    traces_columns,
    traces_table,
)
from gpnpu_perf.store import layout, sketches
from gpnpu_perf.store.address import INDEX, is_store, store_address
from gpnpu_perf.store.index import Entry, Index, Segment, read_index, select
from gpnpu_perf.store.layout import current_layout, write_parquet
from gpnpu_perf.store.packing import read_timelines, write_segment
from gpnpu_perf.store.reading import Stored
from gpnpu_perf.trace.timeline import Timeline

_LISTING = "traces.parquet"
_LOCK, _DRAFTS = ".lock", ".drafts"
# Larger segments are quicker to scan, and slower to rewrite when one of their traces goes.
MOST_TRACES, MOST_SLICES = 32, 400_000

_Traces = list[tuple[Entry, Timeline]]


@contextmanager
def writer_of(folder: Path) -> Iterator["Writer"]:
    """Makes the store if there is none."""
    try:
        require_store_or_empty(folder)
        (folder / _DRAFTS).mkdir(parents=True, exist_ok=True)
        writer = Writer(folder.resolve())
        with FileLock(writer.folder / _LOCK):
            writer.drafts.mkdir()
            alive = FileLock(writer.drafts / _LOCK)
            alive.acquire()
        try:
            writer.recover()
            yield writer
        finally:
            try:
                # If this fails too, the drafts stay and tell the next writer to clear up.
                if writer.is_amid_renames:
                    with writer.locked() as index:
                        writer.commit(index)
            finally:
                alive.release()
            shutil.rmtree(writer.drafts, ignore_errors=True)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free some space" if full else "Check that you can write to that folder"
        raise GpnpuError(
            f"{folder}: cannot write to the store ({error.strerror or error}). What it holds is "
            f"whole. {remedy}, and run the command again."
        ) from None


class Writer:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.drafts = folder / _DRAFTS / os.urandom(8).hex()
        self.is_amid_renames = False

    @contextmanager
    def locked(self) -> Iterator[Index]:
        """The present index, which no other writer changes meanwhile."""
        with FileLock(self.folder / _LOCK):
            yield read_index(self.folder) if is_store(self.folder) else Index()

    def recover(self) -> None:
        """Start a new store, or clear up after writers that were killed."""
        with self.locked() as index:
            dead = [path for path in self.drafts.parent.iterdir() if _is_abandoned(path)]
            for path in dead:
                shutil.rmtree(path, ignore_errors=True)
            self.is_amid_renames = bool(dead)
            if dead or not (self.folder / _LISTING).exists():
                self.commit(index)

    def commit(self, index: Index, dropped: Collection[int] = ()) -> None:
        """Make `index` the store's, less the traces with these numbers. Call it while locked."""
        segments = []
        for segment in index.segments:
            if any(entry.number in dropped for entry in segment.entries):
                segments += self.rewritten([segment], dropped)
            else:
                segments.append(segment)
        segments.sort(key=lambda segment: segment.name)
        index = msgspec.structs.replace(index, segments=tuple(segments))
        listings = [entry.listing() for entry in index.entries()]
        write_parquet(self.drafts / _LISTING, [traces_columns(listings)])
        with (self.drafts / INDEX).open("wb") as file:
            file.write(msgspec.json.encode(index))
            file.flush()
            os.fsync(file.fileno())
        self.is_amid_renames = True
        self._place([segment for segment in segments if self._is_draft(segment)])
        for name in (INDEX, _LISTING):
            replace_file(self.drafts / name, self.folder / name)
        _sync(self.folder)
        self._delete_all_but({segment.name for segment in segments})
        self.is_amid_renames = False

    def rewritten(
        self, segments: Sequence[Segment], dropped: Collection[int] = ()
    ) -> list[Segment]:
        """Drafts of these segments' traces as this release would write them."""

        def kept() -> Iterator[tuple[Entry, Timeline]]:
            for segment in segments:
                if entries := [e for e in segment.entries if e.number not in dropped]:
                    home = self.drafts if self._is_draft(segment) else self.folder
                    yield from read_timelines(home, segment, entries)

        return write_segments(self.drafts, kept())

    def _is_draft(self, segment: Segment) -> bool:
        return layout.file_of(self.drafts, layout.HEADER, segment.name).exists()

    def _place(self, segments: Sequence[Segment]) -> None:
        for table in tables_on_disk():
            for segment in segments:
                target = layout.file_of(self.folder, table, segment.name)
                target.parent.mkdir(exist_ok=True)
                layout.file_of(self.drafts, table, segment.name).replace(target)
        for table in tables_on_disk() if segments else ():
            _sync(layout.file_of(self.folder, table, "").parent)

    def _delete_all_but(self, listed: Collection[str]) -> None:
        ours = {layout.file_of(self.folder, table, "").parent for table in tables_on_disk()}
        for path in self.folder.glob(f"*/{'[0-9]' * 6}*-{'[0-9a-f]' * 8}.parquet"):
            if path.parent in ours and path.stem not in listed:
                with suppress(OSError):
                    path.unlink()


def tables_on_disk() -> tuple[str, ...]:
    return (*layout.TABLES, sketches.TABLE)


class _Drafts(Stored):
    """Segments that no index lists yet."""

    def __init__(self, folder: Path, segments: Sequence[Segment]) -> None:
        super().__init__(folder)
        self._hold((entry for segment in segments for entry in segment.entries), segments)

    def refresh(self) -> None:
        return None


def write_segments(folder: Path, traces: Iterable[tuple[Entry, Timeline]]) -> list[Segment]:
    """Holds only one segment's timelines at a time. The reports then run once, on the files."""
    segments, outlines, columns = [], [], (*current_layout(), sketches.LAYOUT)
    for held in _by_segment(traces):
        segments.append(Segment(write_segment(folder, held), tuple(e for e, _ in held), columns))
        sketches.write(folder, segments[-1].name, held)
        outlines += [Outline.of(timeline) for _, timeline in held]
        held.clear()
    figures = iter(summaries(outlines, TraceSet([], True, _Drafts(folder, segments))))

    def summarised(entry: Entry) -> Entry:
        return structs.replace(entry, summary=entry.summary | next(figures))

    return [structs.replace(s, entries=tuple(map(summarised, s.entries))) for s in segments]


def _by_segment(traces: Iterable[tuple[Entry, Timeline]]) -> Iterator[_Traces]:
    held: _Traces = []
    for entry, timeline in traces:
        held.append((entry, replace(timeline, name=entry.trace)))
        if len(held) == MOST_TRACES or sum(len(each.slices) for _, each in held) >= MOST_SLICES:
            yield held
            held = []
    if held:
        yield held


def require_store_or_empty(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise GpnpuError(
            f"{folder}: this is a file, and a store is a folder. Name the store first."
        )
    # In this order, since another writer may be making the store: its index comes first.
    if folder.exists() and any(p.name[0] != "." for p in folder.iterdir()) and not is_store(folder):
        raise GpnpuError(
            f"{folder}: this folder holds other files, and is not a store. Name a new or empty "
            "folder as the store, before the traces."
        )


def _is_abandoned(drafts: Path) -> bool:
    """A writer holds the lock in its drafts folder for as long as it lives."""
    try:
        with FileLock(drafts / _LOCK, timeout=0):
            return True
    except (Timeout, OSError):
        return False


def _sync(folder: Path) -> None:
    """Keeps renames in order through a power cut. Not every system can open a folder."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def list_traces(store: PathLike, *, brief: bool) -> Result:
    """The `traces` table. With `brief`, only the columns that fit on a screen."""
    listings = [entry.listing() for entry in _existing(store).entries]
    table = traces_table(listings)
    if brief:
        tags = tag_columns(listings).values()
        units = {each.summary["unit"] for each in listings}
        # A trace that an earlier release added has only its bandwidth floor.
        is_known = all("higher_floor" in each.summary for each in listings if each.summary["cores"])
        floor, *ratio = OF_HIGHER_FLOOR if is_known else ("floor", "ratio")
        times = ["unit", "total", floor] if len(units) == 1 else ["seconds"]
        table = table.select(["trace", *tags, *times, *ratio])
    return Result(table, dict.fromkeys(("total", "floor", "higher_floor"), "time"))


def remove_traces(store: PathLike, traces: Sequence[str]) -> list[str]:
    """Each is a name, a tag as KEY=VALUE, or a pattern. Returns the names of those removed."""
    if not traces:
        raise GpnpuError("no trace was given. Name those to remove, or give '*' for all.")
    stored = _existing(store)
    folder = stored.label
    with writer_of(folder) as writer, writer.locked() as index:
        entries = index.entries()
        if stored.selector is not None:
            entries = select(folder, entries, stored.selector)
        gone = {e.number: e.trace for name in traces for e in select(folder, entries, str(name))}
        writer.commit(index, gone)
    return list(gone.values())


def _existing(store: PathLike) -> Stored:
    if (address := store_address(store)) is None:
        raise GpnpuError(
            f"{store}: no store is there. Check the path, or make one with `store add`."
        )
    return Stored(*address)
