"""A map from byte ranges to values."""

from bisect import bisect_left, bisect_right
from typing import Generic, TypeVar

T = TypeVar("T")


class RangeMap(Generic[T]):
    """Disjoint half-open ranges. Assigning to a range cuts whatever was there."""

    def __init__(self) -> None:
        self._lows: list[int] = []
        self._highs: list[int] = []
        self._values: list[T] = []

    def overlapping(self, low: int, high: int) -> list[tuple[int, int, T]]:
        """The (low, high, value) pieces inside a range, clipped to it, in address order."""
        first, last = bisect_right(self._highs, low), bisect_left(self._lows, high)
        return [
            (max(self._lows[i], low), min(self._highs[i], high), self._values[i])
            for i in range(first, last)
        ]

    def assign(self, low: int, high: int, value: T) -> None:
        first, last = bisect_right(self._highs, low), bisect_left(self._lows, high)
        pieces = [(low, high, value)]
        if first < last and self._lows[first] < low:
            pieces.insert(0, (self._lows[first], low, self._values[first]))
        if first < last and self._highs[last - 1] > high:
            pieces.append((high, self._highs[last - 1], self._values[last - 1]))
        self._lows[first:last], self._highs[first:last], self._values[first:last] = zip(
            *pieces, strict=True
        )
