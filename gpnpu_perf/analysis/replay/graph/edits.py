"""Changes to a graph, and a timeline with the times of their replay.

An edit is data, so that any list of edits can be replayed together.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from gpnpu_perf.trace.graph import NONE, Graph
from gpnpu_perf.trace.timeline import UNFINISHED, Array, Counters, Timeline
from gpnpu_perf.trace.timeline.grouping import Lookup


class Edit(NamedTuple):
    """`targets` are indices or a mask: of operations to `scale`, slices to `drop`, else edges.

    To `ignore` slices is to leave them in the run, and out of its length.
    """

    verb: Literal["scale", "scale_lag", "scale_set_up", "limit_lag", "cut", "drop", "ignore"]
    targets: Array
    amount: Array | float = 0
    fixed: Array | int = 0  # how much of each target's time `scale` and `scale_set_up` leave alone


class Edited:
    """`set_up` is a part of each edge's lag. It is held apart, for its own verb to scale."""

    def __init__(self, graph: Graph, slice_count: int, set_up: Array | int = 0) -> None:
        self.graph, self._set_up = graph, set_up
        self.cut, self.dropped = np.zeros(len(graph.edges), bool), np.zeros(slice_count, bool)
        self.ignored = np.zeros(slice_count, bool)

    # Most edits change only one of these, and a replay takes the others from the graph.
    @cached_property
    def duration(self) -> Array:
        return np.subtract(self.graph.end, self.graph.start).astype(np.float64)

    @cached_property
    def lag(self) -> Array:
        return np.subtract(self.graph.edges.lag, self._set_up).astype(np.float64)

    @cached_property
    def set_up(self) -> Array:
        return np.full(len(self.graph.edges), self._set_up, np.float64)

    def apply(self, edits: Iterable[Edit]) -> None:
        for verb, targets, amount, fixed in edits:
            if verb in ("scale", "scale_set_up"):
                times = self.duration if verb == "scale" else self.set_up
                kept = np.minimum(fixed, times[targets])
                times[targets] = kept + amount * (times[targets] - kept)
            elif verb == "scale_lag":
                self.lag[targets] *= amount
            elif verb == "limit_lag":
                self.lag[targets] = np.minimum(self.lag[targets], amount)
            else:
                marks = {"cut": self.cut, "drop": self.dropped, "ignore": self.ignored}
                marks[verb][targets] = True

    def replay(self) -> Graph:
        graph, touched, lag = self.graph, vars(self), None
        duration = _whole(self.duration) if "duration" in touched else graph.end - graph.start
        if "lag" in touched or "set_up" in touched:
            lag = _whole(self.lag + touched.get("set_up", self._set_up))
        return graph.replay(duration, lag, self.cut)


def _whole(times: Array) -> Array:
    return np.rint(times, out=np.empty(len(times), np.int64), casting="unsafe")


class Clocks:
    """Maps from old times to new ones, each through some known points."""

    def __init__(self, clock: Array, old: Array, new: Array) -> None:
        order = np.lexsort((new, old, clock))
        self._clock, self._old, self._new = clock[order], old[order], new[order]
        # Streams move by different amounts, and a clock must not run backwards.
        for part in np.split(self._new, np.flatnonzero(np.diff(self._clock)) + 1):
            np.maximum.accumulate(part, out=part)
        self._lookup = Lookup(self._clock, self._old)

    def moved(self, clock: Array, time: Array) -> Array:
        """A time keeps its distance from the point before it, as far as the next point allows."""
        before, after = self._lookup.last(clock, time), self._lookup.first(clock, time + 1)
        anchor = np.where(before != NONE, before, after)
        moved = np.where(anchor != NONE, self._new[anchor] + time - self._old[anchor], time)
        return np.where(after != NONE, np.minimum(moved, self._new[after]), moved)


def retimed(timeline: Timeline, start: Array, end: Array, kept: Array) -> Timeline:
    """The arrays have an entry per slice. Counters are dropped."""
    slices, start = timeline.slices, np.maximum(start, 0)
    end = np.where(slices.end == UNFINISHED, UNFINISHED, np.maximum(end, start))
    moved = replace(timeline, slices=replace(slices, start=start, end=end), counters=Counters())
    moved = moved.take(np.flatnonzero(kept))
    return moved.with_roles(moved.slices.role, moved.slices.core, moved.cores)
