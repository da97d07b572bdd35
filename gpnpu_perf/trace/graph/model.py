"""A run as a graph: its replay, its critical path and every operation's slack."""

from dataclasses import dataclass, fields, replace
from enum import IntEnum
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from gpnpu_perf.common.threads import both, side_by_side
from gpnpu_perf.trace.graph.loops.walks import (
    group_by_sink,
    last_to_end,
    path_back_from,
    replay_forwards,
    slack_backwards,
    sources_first,
)
from gpnpu_perf.trace.timeline import Array

NONE = -1  # in an array of operations: no operation


class EdgeKind(IntEnum):
    """Why the sink cannot start before the source has ended."""

    ORDER = 0  # both are on one queue, stream or thread
    DATA = 1  # the sink uses what the source delivers
    SLOT = 2  # the sink takes over the source's place in a queue of limited size
    BARRIER = 3  # the sink waits for all earlier work on the source's queue
    LAUNCH = 4  # the source is the host's call that starts the sink
    SYNC = 5  # the sink is a wait, by a thread or a stream, for the source
    COLLECTIVE = 6  # the source is another rank's arrival


@dataclass(frozen=True)
class Edges:
    """A row per edge. Where two sources end at the same time, the earlier row gets the blame."""

    source: Array
    sink: Array
    kind: Array  # EdgeKind
    inferred: Array  # the trace does not record the edge, and its times suggest it
    lag: Array  # int64: how long after the source's end the sink can start

    @staticmethod
    def of(kind: EdgeKind, source: ArrayLike, sink: ArrayLike, inferred: bool = False) -> "Edges":
        """Edges of one kind. A pair with NONE at either end is left out."""
        sources, sinks = np.asarray(source, np.int64), np.asarray(sink, np.int64)
        kept = (sources != NONE) & (sinks != NONE)
        count = np.count_nonzero(kept)
        kinds, flags = np.full(count, kind, np.int8), np.full(count, inferred)
        return Edges(sources[kept], sinks[kept], kinds, flags, np.zeros(count, np.int64))

    @staticmethod
    def into_each(kind: EdgeKind, source: Array, inferred: bool = False) -> "Edges":
        """An edge from `source[n]` to operation n."""
        return Edges.of(kind, source, np.arange(len(source)), inferred)

    @staticmethod
    def joined(*parts: "Edges") -> "Edges":
        columns = [[getattr(part, column.name) for part in parts] for column in fields(Edges)]
        return Edges(*side_by_side(np.concatenate, columns, sum(map(len, parts))))

    def __len__(self) -> int:
        return len(self.source)

    def take(self, rows: Array | slice) -> "Edges":
        def taken(name: str) -> Array:
            return np.ascontiguousarray(getattr(self, name)[rows])

        return Edges(*side_by_side(taken, [f.name for f in fields(self)], len(self)))

    def renumbered(self, as_source: Array, as_sink: Array) -> "Edges":
        """The same edges between other operations: n becomes `as_source[n]` or `as_sink[n]`."""
        return replace(self, source=as_source[self.source], sink=as_sink[self.sink])

    def by_sink(self, count: int) -> tuple[Array, "Edges"]:
        """Offsets and sorted edges: rows `offsets[n]` to `offsets[n + 1]` lead into operation n."""
        offsets, rows = self.rows_by_sink(count)
        return offsets, self.take(rows)

    def rows_by_sink(self, count: int) -> tuple[Array, Array]:
        return group_by_sink(self.sink.data, count)

    def last_rows(self, end: Array) -> Array:
        """Per operation, the row of the edge that lets it start last, or NONE."""
        return last_to_end((end[self.source] + self.lag).data, self.sink.data, len(end))

    def last_source(self, end: Array) -> Array:
        """Per operation, the source of that edge, or NONE."""
        return np.asarray(np.append(self.source, NONE)[self.last_rows(end)])


_NEVER = 1 << 61


@dataclass(frozen=True)
class Graph:
    """Operations with their times. Every edge leads from a lower number to a higher one.

    An operation is *ready* once all that it waits for has ended, and those edges' lags have passed.
    If it started later than that, no edge explains the rest, and a replay keeps that delay.
    """

    start: Array  # int64
    end: Array
    edges: Edges

    def __len__(self) -> int:
        return len(self.start)

    @cached_property
    def holding_edge(self) -> Array:
        """Per operation, the row of the edge that made it ready, or NONE."""
        return self.edges.last_rows(self.end)

    @cached_property
    def held_by(self) -> Array:
        """Per operation, the source of that edge, or NONE."""
        return np.asarray(np.append(self.edges.source, NONE)[self.holding_edge])

    @cached_property
    def ready(self) -> Array:
        """An operation that waits for nothing is ready when it starts."""
        lag = np.append(self.edges.lag, 0)[self.holding_edge]
        return np.where(self.held_by != NONE, self.end[self.held_by] + lag, self.start)

    def critical_path(self, last: int | None = None) -> Array:
        """The chain of operations, in order, that sets the end of `last` or of the run."""
        if not len(self):
            return np.empty(0, np.int64)
        if last is None:
            last = len(self) - 1 - int(np.argmax(self.end[::-1]))
        return path_back_from(last, self.held_by.data)[::-1]

    def slack(self, counted: Array | slice = slice(None)) -> Array:
        """How much later each operation could end, and the `counted` ones still end in time."""
        offsets, rows = self._incoming
        slack = np.full(len(self), _NEVER)
        slack[counted] = self.end[counted].max(initial=0) - self.end[counted]
        source = self.edges.source[rows]
        margin = self.ready[self.edges.sink[rows]] - self.end[source] - self.edges.lag[rows]
        slack_backwards(slack.data, offsets.data, source.data, margin.data)
        return slack

    def replay(
        self, duration: Array, lag: Array | None = None, cut: Array | None = None
    ) -> "Graph":
        """The same run with these durations and lags, and without the edges that are `cut`."""
        offsets, rows = self._incoming
        edges = self.edges if lag is None else replace(self.edges, lag=lag)
        cut = np.zeros(len(edges), bool) if cut is None else cut
        length = np.ascontiguousarray(duration, np.int64)
        of_edges = edges.source, np.ascontiguousarray(edges.lag), cut.view(np.uint8)
        columns = self.start, self.ready, length, offsets, rows, *of_edges
        end = replay_forwards(*[column.data for column in columns])
        return Graph(end - length, end, edges.take(~cut) if cut.any() else edges)

    @cached_property
    def _incoming(self) -> tuple[Array, Array]:
        assert (self.edges.source < self.edges.sink).all()
        return self.edges.rows_by_sink(len(self))


# The graph of a recorded run, whose operations come in any order and with any delays.


def graph_of_run(start: Array, end: Array, edges: Edges) -> tuple[Graph, Array, Array]:
    """The graph, each operation's number in it, and the row of `edges` that each of its edges is.

    The edges come with their usual lags. The one that held a sink takes all of the sink's delay
    as its lag, and the others keep theirs as far as it fits. So the graph replays the run exactly,
    and a delay shrinks or vanishes once the edge that explains it no longer holds the sink.
    """
    number = _numbers_from_sources(start, edges)
    start, end = (placed(column, number) for column in (start, end))
    edges = edges.renumbered(number, number)
    # Clocks that disagree can close a circle. One edge of it then leads backwards, and is left out.
    leads_on = edges.source < edges.sink
    ended = end[edges.source]
    lag = np.where(leads_on, ended + edges.lag, -_NEVER)
    is_holding = np.zeros(len(edges) + 1, bool)  # the last entry serves NONE
    is_holding[last_to_end(lag.data, edges.sink.data, len(end))] = True
    is_holding = is_holding[:-1] & leads_on
    np.subtract(start[edges.sink], ended, out=lag)
    np.minimum(edges.lag, lag, out=lag, where=~is_holding)
    # The holding edges come first, so that they keep the blame in a tie.
    rows = np.append(np.flatnonzero(is_holding), np.flatnonzero(leads_on & ~is_holding))
    return Graph(start, end, replace(edges, lag=lag).take(rows)), number, rows


def _numbers_from_sources(start: Array, edges: Edges) -> Array:
    """By start, except that each operation comes after its sources."""
    offsets, rows = edges.rows_by_sink(len(start))
    by_start, source = both(
        lambda: np.argsort(start, kind="stable"), lambda: edges.source[rows], len(start)
    )
    return placed(np.arange(len(start)), sources_first(by_start.data, offsets.data, source.data))


def placed(values: Array, places: Array) -> Array:
    """Each value at its place."""
    moved = np.empty_like(values)
    moved[places] = values
    return moved
