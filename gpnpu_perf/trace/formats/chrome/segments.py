"""Scanning one JSON file on all cores.

The text is cut where an event seems to end, and threads scan the segments ahead of time. A guess
can be wrong, as inside a string. So a thread's events count only if the main scanner has arrived
exactly at that segment, between two events. Otherwise it scans the segment itself.
"""

import re
from collections import deque
from collections.abc import Iterator
from itertools import chain

import numpy as np

from gpnpu_perf.common.threads import thread_count
from gpnpu_perf.trace.formats.chrome.loops import scan
from gpnpu_perf.trace.formats.loops.events import CODES, EventTable, TooDeep
from gpnpu_perf.trace.formats.source import Source
from gpnpu_perf.trace.timeline import Array
from gpnpu_perf.trace.timeline.grouping import is_among

_SEGMENT_BYTES = 4 << 20  # so that those in flight stay in the processor's cache
_MOST_KEPT_TEXT_BYTES = 8 << 20  # so that texts which never repeat are not all held twice
_SEARCHED_BYTES = 1 << 16
_FEW_STEPS, _EVENTS_PER_SLOW_STEP = 100, 10
_BETWEEN_EVENTS = re.compile(
    rb'\}(?=\s{0,200},\s{0,200}\{\s{0,200}"(?:ph|name|cat|pid|tid|ts|args)")'
)


class _Helper:
    """A thread's scanner. It serves for many segments, as it knows the file's layouts and texts."""

    def __init__(self) -> None:
        self.scanner = scan.ChromeScanner(2 * _SEGMENT_BYTES, True)
        self._text_of = np.empty(0, np.int32)  # the main scanner's id for each of its texts

    def scan(self, segment: bytes) -> bool:
        """Whether it is whole events from end to end, with no text to repair."""
        scanner = self.scanner
        try:
            used = scanner.feed(segment, False)
        except TooDeep:  # it may have begun inside a string
            return False
        is_plain = not (scanner.detours or scanner.base_us or scanner.events.strings.repaired)
        return used == len(segment) and is_plain

    def seldom_took_the_gil(self) -> bool:
        """Threads that keep taking it from each other are slower than one alone."""
        events = self.scanner.events
        return bool(events.slow_steps <= _FEW_STEPS + events.phase.size // _EVENTS_PER_SLOW_STEP)

    def hand_over(self, whole: EventTable) -> Array:
        """Move its events there. Returns their picoseconds that rounding took."""
        events, sub_ns = self.scanner.events, self.scanner.sub_ns.array().copy()
        new = whole.strings.intern_pool(events.strings, len(self._text_of))
        self._text_of = np.append(self._text_of, new)
        _append_events(whole, events, self._text_of)
        self.scanner.drop_events()
        return np.asarray(sub_ns)


def scan_all(
    scanner: scan.ChromeScanner, source: Source, pieces: Iterator[bytes]
) -> tuple[bytes, Array]:
    """Returns the text that is left, and per event the picoseconds that rounding took."""
    unread = 0
    sub_ns: list[tuple[int, Array]] = []

    def feed(data: bytes, is_last: bool) -> int:
        nonlocal unread
        used: int = scanner.feed(data, is_last)
        unread = len(data) - used
        return used

    def left_to_scan() -> Iterator[bytes]:
        spare: list[_Helper] = []
        for segment, ahead in _scanned_ahead(_segments(pieces), spare):
            if ahead is None or unread or scanner.state != scan.EVENTS or scanner.base_us:
                yield segment
            else:
                first = scanner.events.phase.size
                sub_ns.append((first, ahead.hand_over(scanner.events)))
                if len(ahead.scanner.events.strings.buffers()[1]) < _MOST_KEPT_TEXT_BYTES:
                    spare.append(ahead)
                yield b""  # for the progress bar

    rest = source.feed_to(feed, left_to_scan() if thread_count() > 1 else pieces)
    return rest, _overlaid(scanner.sub_ns.array(), sub_ns)


def _overlaid(base: Array, parts: list[tuple[int, Array]]) -> Array:
    size = max((first + len(part) for first, part in parts if len(part)), default=0)
    whole = np.pad(base, (0, size - len(base))) if size > len(base) else base
    for first, part in parts:
        whole[first : first + len(part)] = part
    return whole


def _segments(pieces: Iterator[bytes]) -> Iterator[bytes]:
    held: list[bytes | memoryview] = []
    size = 0
    for piece in pieces:
        size += len(piece)
        if size < _SEGMENT_BYTES:
            held.append(piece)
            continue
        found = _BETWEEN_EVENTS.search(piece, max(len(piece) - _SEARCHED_BYTES, 0))
        cut = found.end() if found else len(piece)
        yield b"".join([*held, memoryview(piece)[:cut]])
        held, size = [piece[cut:]], len(piece) - cut
    yield b"".join(held)


def _scanned_ahead(
    segments: Iterator[bytes], spare: list[_Helper]
) -> Iterator[tuple[bytes, _Helper | None]]:
    """Each segment, with the helper that holds its events if one does."""
    first, second = next(segments), next(segments, None)
    if second is None:
        yield first, None
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    with ThreadPoolExecutor(thread_count()) as pool:
        # The first segment opens the file, which only the main scanner can read.
        waiting: deque[tuple[bytes, tuple[_Helper, Future[bool]] | None]] = deque([(first, None)])
        threads_pay = True
        for segment in chain([second], segments, [None]):
            if segment is not None and threads_pay:
                helper = spare.pop() if spare else _Helper()
                waiting.append((segment, (helper, pool.submit(helper.scan, segment))))
            elif segment is not None:
                waiting.append((segment, None))
            while len(waiting) > (0 if segment is None else thread_count() + 1):
                oldest, job = waiting.popleft()
                if job is None:
                    yield oldest, None
                    continue
                helper, is_whole = job[0], job[1].result()
                threads_pay &= helper.seldom_took_the_gil()
                yield oldest, helper if is_whole else None


def _append_events(whole: EventTable, part: EventTable, text_of: Array) -> None:
    """Leave `whole` as if its own scanner had gone on to read `part`.

    `text_of` has the id in `whole` of each of its texts.
    """

    def renumbered(table: Array, is_text: Array) -> memoryview:
        keys, is_text = table.copy(), is_text & (table >= 0)
        keys[is_text] = text_of[table[is_text]]
        is_id = (table >= scan.TEXT_ID) & (table < scan.TEXT_ID + len(text_of))
        keys[is_id] = text_of[table[is_id] - scan.TEXT_ID] + np.int64(scan.TEXT_ID)
        return keys.ravel().data

    tracks = part.tracks.keys()
    is_name = is_among(tracks[:, :1], CODES.named) & np.array([False, False, True])
    whole.append(
        part,
        text_of.data,
        whole.tracks.index_all(renumbered(tracks, is_name)).data,
        # An async stack's key is an id, a category and a pid. A flow's has a name for the pid.
        whole.stacks.index_all(renumbered(part.stacks.keys(), np.array([0, 1, 0], bool))).data,
        whole.flows.index_all(renumbered(part.flows.keys(), np.array([0, 1, 1], bool))).data,
    )
    for ours, theirs in ((whole.skipped, part.skipped), (whole.differences, part.differences)):
        for what, count in theirs.items():
            ours[what] = ours.get(what, 0) + count
