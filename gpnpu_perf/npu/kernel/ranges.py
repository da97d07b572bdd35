"""Maps from byte ranges to values, such as which DMA filled or is still reading which bytes."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from typing import Generic, TypeVar

from gpnpu_perf.npu.kernel.program import (
    Step,
    Transfer,
    View,
    blocks,
    is_no_wait,
    span_of,
)

T = TypeVar("T")
Span = tuple[int, int]  # half-open


class RangeMap(Generic[T]):
    """Disjoint half-open ranges. Assigning to a range cuts whatever was there."""

    __slots__ = ("_highs", "_lows", "_values")

    def __init__(self) -> None:
        self._lows: list[int] = []
        self._highs: list[int] = []
        self._values: list[T] = []

    def overlapping(self, low: int, high: int) -> list[tuple[int, int, T]]:
        """The (low, high, value) pieces inside a range, clipped to it, in address order."""
        lows, highs = self._lows, self._highs
        first = bisect_right(highs, low)
        if first == len(lows) or lows[first] >= high:
            return []
        if lows[first] <= low and high <= highs[first]:
            return [(low, high, self._values[first])]
        return [
            (max(lows[i], low), min(highs[i], high), self._values[i])
            for i in range(first, bisect_left(lows, high))
        ]

    def covering(self, low: int, high: int, missing: T) -> list[tuple[int, int, T]]:
        """Like `overlapping`, with a piece of `missing` in each gap."""
        pieces = []
        for piece in self.overlapping(low, high):
            if piece[0] > low:
                pieces.append((low, piece[0], missing))
            pieces.append(piece)
            low = piece[1]
        if low < high:
            pieces.append((low, high, missing))
        return pieces

    def assign(self, low: int, high: int, value: T) -> None:
        lows, highs, values = self._lows, self._highs, self._values
        if not highs or highs[-1] <= low:
            lows.append(low)
            highs.append(high)
            values.append(value)
            return
        first, last = bisect_right(highs, low), bisect_left(lows, high)
        new_lows, new_highs, new_values = [low], [high], [value]
        if first < last:
            if lows[first] < low:
                new_lows, new_highs = [lows[first], low], [low, high]
                new_values = [values[first], value]
            if highs[last - 1] > high:
                new_lows.append(high)
                new_highs.append(highs[last - 1])
                new_values.append(values[last - 1])
        lows[first:last], highs[first:last], values[first:last] = new_lows, new_highs, new_values


def merged(spans: Iterable[Span]) -> list[Span]:
    """The same bytes in the fewest spans, ascending."""
    result: list[Span] = []
    for low, high in sorted(spans):
        if result and low <= result[-1][1]:
            result[-1] = (result[-1][0], max(result[-1][1], high))
        else:
            result.append((low, high))
    return result


def padding_within(spans: Iterable[Span], low: int, high: int) -> tuple[tuple[int, int], ...]:
    """Spans of addresses, as the `padding` of a tensor that lies from `low` to `high`."""
    inside = merged((max(a, low), min(b, high)) for a, b in spans if a < high and low < b)
    return tuple((start - low, end - start) for start, end in inside)


def without(low: int, high: int, holes: Iterable[Span]) -> list[Span]:
    """What is left of a span when ascending holes are cut out of it."""
    left = []
    for start, end in holes:
        if low < min(start, high):
            left.append((low, min(start, high)))
        low = max(low, end)
    return [*left, (low, high)] if low < high else left


TrackerState = dict[str, tuple[RangeMap[int], dict[type, RangeMap[int]]]]


class FlowTracker:
    """Which DMA filled, or is still reading, which bytes of each tensor."""

    def __init__(self) -> None:
        self.loop_counts: list[int] = []
        self._fills: defaultdict[str, RangeMap[int]] = defaultdict(RangeMap)
        self._readers: dict[str, dict[type, RangeMap[int]]] = {}
        self._kinds: dict[int, type] = {}

    def needed_by(self, kind: type, reads: Sequence[View], writes: Sequence[View]) -> list[int]:
        """The flows that filled what a step reads, and those still using what it overwrites."""
        needed = [flow for view in reads for flow in self._flows(self._fills, view)]
        for view in writes:
            users = [*self._flows(self._fills, view), *self.readers_of(view)]
            needed += [flow for flow in users if self._kinds[flow] is not kind]
        return sorted(set(needed))

    def state_of(self, tensors: Iterable[str]) -> TrackerState:
        return {
            name: deepcopy((self._fills[name], self._readers.get(name, {}))) for name in tensors
        }

    def restore(self, state: TrackerState) -> None:
        for name, (fills, readers) in state.items():
            self._fills[name], self._readers[name] = fills, readers

    def readers_of(self, view: View) -> Iterator[int]:
        """Per queue, the last DMA that reads these bytes without blocking the core."""
        return self._last_readers(view.tensor, *self._extent(view))

    def record(self, step: Step) -> None:
        flow = step.flow if isinstance(step, Transfer) and not is_no_wait(step) else 0
        self._kinds[flow] = type(step)
        for view in step.writes:
            self._fills[view.tensor].assign(*self._extent(view), flow)
        if flow and not blocks(step):
            for view in step.reads:
                queues = self._readers.setdefault(view.tensor, {})
                queues.setdefault(type(step), RangeMap()).assign(*self._extent(view), flow)

    def _last_readers(self, tensor: str, low: int, high: int) -> Iterator[int]:
        for ranges in self._readers.get(tensor, {}).values():
            if pieces := ranges.overlapping(low, high):
                yield max(flow for _, _, flow in pieces)

    def _flows(self, ranges: dict[str, RangeMap[int]], view: View) -> list[int]:
        if view.tensor not in ranges:
            return []
        return [flow for _, _, flow in ranges[view.tensor].overlapping(*self._extent(view)) if flow]

    def _extent(self, view: View) -> tuple[int, int]:
        return view.extent(self.loop_counts) if view.strides else span_of(view)
