"""A map from byte ranges to values."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from typing import Generic, TypeVar

T = TypeVar("T")
Span = tuple[int, int]  # half-open


class RangeMap(Generic[T]):
    """Disjoint half-open ranges. Assigning to a range cuts whatever was there."""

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


def without(low: int, high: int, holes: Iterable[Span]) -> list[Span]:
    """What is left of a span when ascending holes are cut out of it."""
    left = []
    for start, end in holes:
        if low < min(start, high):
            left.append((low, min(start, high)))
        low = max(low, end)
    return [*left, (low, high)] if low < high else left
