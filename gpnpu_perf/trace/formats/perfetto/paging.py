"""Memory made ready on a second core, just ahead of the scanner that fills it.

A packet needs what earlier ones interned, so one thread scans a file. A third of its time would go
to the first write to each page of its columns. Linux can do that work ahead, and alters no content.
"""

import ctypes
import mmap
import sys
from collections.abc import Generator, Iterable
from typing import cast

from gpnpu_perf.common.threads import thread_count
from gpnpu_perf.trace.formats.loops.events import EventTable
from gpnpu_perf.trace.formats.source import Source
from gpnpu_perf.trace.timeline import Array
from gpnpu_perf.trace.timeline.loops.buffers import Int32s, Int64s

_LEAST_BYTES = 8 << 20  # a smaller file is read before a thread would pay
_PIECES_AHEAD = 3
_MADV_POPULATE_WRITE = 23  # from mman.h


def pieces_for(events: EventTable, source: Source) -> Generator[bytes, None, None]:
    """The source's pieces. Each is expected to add as much to the columns as the last one did."""
    if sys.platform != "linux" or thread_count() < 2 or source.size < _LEAST_BYTES:
        yield from source.pieces
        return
    from concurrent.futures import ThreadPoolExecutor

    columns: list[Int32s | Int64s] = [events.time, events.detail, events.track, events.name]
    columns += [events.category, events.arg_offsets, events.arg_tags, events.arg_values]
    sizes, ready = [0] * len(columns), [0] * len(columns)
    with ThreadPoolExecutor(1) as pool:
        for piece in source.pieces:
            stretches = []
            for at, column in enumerate(columns):
                start = max(column.size, ready[at])
                stop = column.size + _PIECES_AHEAD * (column.size - sizes[at])
                stretches.append(cast(Array, column.array().base)[start:stop])
                sizes[at], ready[at] = column.size, max(ready[at], stop)
            pool.submit(_make_ready, stretches)
            yield piece


def _make_ready(stretches: Iterable[Array]) -> None:
    madvise = ctypes.CDLL(None).madvise
    for stretch in filter(len, stretches):
        page, before = divmod(stretch.ctypes.data, mmap.PAGESIZE)
        start, size = page * mmap.PAGESIZE, before + stretch.nbytes
        madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), _MADV_POPULATE_WRITE)
