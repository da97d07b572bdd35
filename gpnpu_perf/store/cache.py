"""Reading a trace through the user's cache: which files use it, and when an entry is theirs."""

import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from gpnpu_perf.common import IMPORTED_NS
from gpnpu_perf.common.files import PathLike, Stamp, stamp_of
from gpnpu_perf.trace import ReadOptions, reading
from gpnpu_perf.trace.formats.source import Source
from gpnpu_perf.trace.timeline import Timeline

if TYPE_CHECKING:
    from gpnpu_perf.store.cache_entry import Entry

LEAST_BYTES = 16 << 20  # a smaller file is parsed in less time than Python takes to start
_USUAL_COMPRESSION = 16
# A file's times move in ticks, so a second change within one would leave its stamp as it was.
_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000
_PACKAGE = Path(__file__).parents[1]
_READING_CODE = ("store", "trace", "machine", "common", "protos")


def read_trace(path: PathLike, options: ReadOptions) -> Timeline:
    """The timeline that `trace.read_trace` gives."""
    # Before it is opened. A pipe has no stamp, nor has a path that leads into an archive.
    stamp = None if options.no_cache else stamp_of(path)
    is_settled = _is_settled(stamp)
    with reading.opened(path) as source:
        if stamp and is_settled and _is_large(source) and (entry := _entry(path, source, stamp)):
            return entry.timeline(source, options)
        return reading.interpret(reading.parse(source, str(path)), options)


def _is_large(source: Source) -> bool:
    return source.size * (_USUAL_COMPRESSION if source.compressions else 1) >= LEAST_BYTES


def _entry(given: PathLike, source: Source, stamp: Stamp) -> "Entry | None":
    from gpnpu_perf.store.cache_entry import Entry
    from gpnpu_perf.store.cache_files import Folder, digest

    path = Path(given)
    is_unpacked = source.path != path
    if is_unpacked or not (code := _code_version()) or not (folder := Folder.of_user()):
        return None
    log = Path(f"{path.resolve()}-wal")  # SQLite has a database's latest rows there
    if not _is_settled(log_stamp := stamp_of(log)):
        return None

    def is_current(siblings: Mapping[str, Stamp | None]) -> bool:
        files = [(path, stamp), (log, log_stamp)]
        files += [(path.with_name(name), seen) for name, seen in siblings.items()]
        return all(stamp_of(file) == seen and _is_settled(seen, began) for file, seen in files)

    # The name has no version in it, so a newer file's entry replaces the older one's.
    name, began = digest(path.resolve(), path.name, _PACKAGE), time.time_ns()
    return Entry(folder, name, digest(stamp, log_stamp, code), str(given), is_current)


def _is_settled(stamp: Stamp | None, at_ns: int | None = None) -> bool:
    if stamp is None:
        return True
    tick = _TICK_NS if stamp.changed_ns % 10**9 else _COARSE_TICK_NS
    return (at_ns or time.time_ns()) - stamp.changed_ns > tick


@cache
def _code_version() -> str | None:
    """A release's number says too little. None if what is on disk may not be what was imported."""
    from gpnpu_perf.store.cache_files import digest

    def stamps(folder: PathLike) -> Iterator[tuple[int, int, int, str]]:
        for entry in os.scandir(folder):
            if entry.is_file():
                status = entry.stat()
                yield status.st_ctime_ns, status.st_mtime_ns, status.st_size, entry.path
            elif entry.is_dir() and entry.name != "__pycache__":
                yield from stamps(entry)

    with suppress(OSError):
        files = sorted(found for name in _READING_CODE for found in stamps(_PACKAGE / name))
        if files[-1][0] < IMPORTED_NS:
            libraries = [sys.modules[name].__version__ for name in ("numpy", "msgspec", "pyarrow")]
            return digest(files, sys.version, libraries)
    return None
