"""One unit of time for traces that are shown or compared together."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from gpnpu_perf.timeline.model import Timeline


@dataclass(frozen=True)
class Clock:
    unit: str
    ticks_per_second: int

    @staticmethod
    def shared_by(timelines: Sequence[Timeline]) -> "Clock":
        """Their own, if they agree. Cycles of different clocks compare only as real time."""
        clocks = {Clock(timeline.unit, timeline.ticks_per_second) for timeline in timelines}
        return clocks.pop() if len(clocks) == 1 else Clock("ps", 10**12)

    def per_tick_of(self, timeline: Timeline) -> Fraction:
        return Fraction(self.ticks_per_second, timeline.ticks_per_second)
