"""Work that lets go of the GIL, such as a pass over a column, on all cores."""

import os
import sys
from collections.abc import Callable, Iterable
from typing import TypeVar, cast

_MOST_THREADS = 8  # past that, memory or the one thread that joins the results is the limit
_LEAST_ROWS = 200_000  # over fewer, a pass is as quick as starting a thread
_BATCH_ROWS = 1 << 15
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_Other = TypeVar("_Other")


def usable_cores() -> int:
    return (len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()) or 1


def thread_count() -> int:
    return min(usable_cores(), _MOST_THREADS)


def side_by_side(
    work: Callable[[_Item], _Result], items: Iterable[_Item], rows: int
) -> list[_Result]:
    """Like `map`, in threads if the work is on so many rows that they pay."""
    if rows < _LEAST_ROWS:
        return list(map(work, items))
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(thread_count()) as pool:
        return list(pool.map(work, items))


def both(
    first: Callable[[], _Result], second: Callable[[], _Other], rows: int
) -> tuple[_Result, _Other]:
    """Only one of the two may add to a string pool, or the ids would depend on the race."""
    one, other = side_by_side(lambda work: work(), (first, second), rows)
    return cast(_Result, one), cast(_Other, other)


def in_batches(work: Callable[[slice], _Result], rows: int) -> list[_Result]:
    """Work on so few rows at a time that its temporary columns stay in the processor's cache."""
    batches = (slice(first, first + _BATCH_ROWS) for first in range(0, rows, _BATCH_ROWS))
    return side_by_side(work, batches, rows)


def stretches(rows: int) -> list[tuple[int, int]]:
    """The start and stop of each thread's part of these rows."""
    count = 1 if rows < _LEAST_ROWS else thread_count()
    return [(rows * part // count, rows * (part + 1) // count) for part in range(count)]
