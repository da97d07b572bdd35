"""The graph of a chip whose engines and queues each work in order, and wait along arrows.

Engines are pipelined, so a slice may start before the one that it follows has ended. The earlier
slice is then cut there, and each *piece* is an operation of the graph:

    Vector   AAAAAA|AA           B follows the first piece of A, and C the second
                    BBBBBBBB
    Scalar             CCCC

A wait with an arrow lasts as long as its source makes it. Its operation is only its last part (W):

    DMA      LLLLLLLL
    Cube       ......W MMMM
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpnpu_perf.trace.capture.engines import ENGINE, IS_ROOT, is_runtime
from gpnpu_perf.trace.graph import NONE, EdgeKind, Edges, Graph
from gpnpu_perf.trace.graph.in_order import ahead_in_queue
from gpnpu_perf.trace.graph.model import graph_of_run
from gpnpu_perf.trace.timeline import UNFINISHED, Array, Role, Timeline, is_transfer
from gpnpu_perf.trace.timeline.grouping import Lookup, factorize_rows, present

#: The longest usual delay, as a share of the usual length of the slices at the edge's ends. A
#: signal between engines may take as long as the work. An engine that pauses for over a quarter of
#: that between its own slices waits for something that the trace does not show.
_LONGEST_USUAL = {EdgeKind.DATA: 1.0, EdgeKind.ORDER: 0.25}


@dataclass(frozen=True)
class EngineGraph:
    timeline: Timeline
    graph: Graph
    row: Array  # per operation, its slice
    usual: Array  # per edge, the part of its lag that edges of its sort usually have
    core_of_lane: Array
    engine: Array  # per operation, a string id, or -1 if neither it nor its lane's compute has one

    @cached_property
    def role(self) -> Array:
        return np.asarray(self.timeline.slices.role[self.row])

    @cached_property
    def core(self) -> Array:
        slices = self.timeline.slices
        stated = slices.core[self.row]
        return np.where(stated >= 0, stated, self.core_of_lane[slices.lane[self.row]])

    @cached_property
    def is_runtime(self) -> Array:
        return np.asarray(is_runtime(self.timeline)[self.row])

    @cached_property
    def is_open_wait(self) -> Array:
        """A wait with no arrow. Nothing says what ends it, so a replay keeps its length."""
        has_arrow = only_waits(self.timeline)[self.row]
        return np.asarray((self.role == Role.BLOCKED) & ~has_arrow & ~self.is_runtime)

    @cached_property
    def latency(self) -> Array:
        """Per operation, the usual part of the delay before it."""
        return np.asarray(np.append(self.usual, 0)[self.graph.holding_edge])

    def last_of(self, among: Array) -> int:
        """Of the operations in a mask, the one that ends last."""
        found = np.flatnonzero(among)[::-1]
        return int(found[self.graph.end[found].argmax()])

    def fixed_delay(self) -> int:
        """The time on the critical path in open waits, and in delays beyond the usual."""
        graph, path = self.graph, self.graph.critical_path()
        lag = graph.start[path] - np.append(graph.start.min(), graph.end[path[:-1]])
        waits = (graph.end - graph.start)[path[self.is_open_wait[path]]]
        return int((lag - self.latency[path]).sum() + waits.sum())


def engine_graph(timeline: Timeline) -> EngineGraph:
    slices, flows = timeline.slices, timeline.flows
    core_of_lane, engine_of_slice = _places(timeline)
    rows = np.flatnonzero(_takes_part(timeline, core_of_lane))
    number = np.full(len(slices) + 1, NONE)
    number[rows] = np.arange(len(rows))
    arrows = Edges.of(EdgeKind.DATA, number[flows.source], number[flows.sink])
    arrows = arrows.take(arrows.source != arrows.sink)
    role, lane, start, end = (c[rows] for c in (slices.role, slices.lane, slices.start, slices.end))
    released = start.copy()
    np.maximum.at(released, arrows.sink, end[arrows.source])
    start = np.where(only_waits(timeline)[rows], np.minimum(released, end), start)

    core = np.where(slices.core[rows] >= 0, slices.core[rows], core_of_lane[lane])
    queue, _ = factorize_rows([core, lane])
    engine, _ = factorize_rows(
        [core, np.where(engine_of_slice[rows] >= 0, engine_of_slice[rows], ~lane)]
    )
    by_start = np.lexsort((end, start))
    in_queue, in_engine = ahead_in_queue(queue, by_start), ahead_in_queue(engine, by_start)
    edges = Edges.joined(
        arrows,
        Edges.into_each(EdgeKind.ORDER, in_queue),
        Edges.into_each(EdgeKind.ORDER, np.where(in_engine != in_queue, in_engine, NONE)),
        Edges.into_each(EdgeKind.ORDER, _enclosing(queue, in_queue, start, end)),
        *_around_kernel(timeline, rows, core, in_queue, start),
    )
    edges = edges.take(start[edges.source] <= start[edges.sink])
    edges = replace(edges, lag=_usual_lags(edges, is_transfer(role), start, end))
    of_piece, piece_start, piece_end, edges = _in_pieces(edges, start, end)
    graph, place, edge_rows = graph_of_run(piece_start, piece_end, edges)
    row = np.empty(len(graph), np.int64)
    row[place] = rows[of_piece]
    usual = np.minimum(edges.lag[edge_rows], graph.edges.lag)
    return EngineGraph(timeline, graph, row, usual, core_of_lane, engine_of_slice[row])


def engines_of(timeline: Timeline) -> Array:
    """Per slice, the string id of its engine: the stated one, or else its lane's name."""
    stated = timeline.args.column(ENGINE).texts()
    labels = timeline.strings.intern_all(lane.label for lane in timeline.lanes)
    return np.where(stated >= 0, stated, labels[timeline.slices.lane])


def is_work(role: Array) -> Array:
    return np.asarray((role == Role.COMPUTE) | (role == Role.QUEUED) | is_transfer(role))


def copies_issued(timeline: Timeline) -> Array:
    """Per slice, the transfer that it issues, or NONE."""
    role, source, sink = timeline.slices.role, timeline.flows.source, timeline.flows.sink
    issues = (source >= 0) & (role[source] == Role.QUEUED) & is_transfer(role[sink])
    copy = np.full(len(role), NONE)
    copy[source[issues]] = sink[issues]
    return copy


def only_waits(timeline: Timeline) -> Array:
    """Waits with an arrow, and signals, which an engine sends once its earlier work has ended."""
    role, flows = timeline.slices.role, timeline.flows
    has_arrow = np.zeros(len(role), bool)
    has_arrow[flows.sink[flows.source >= 0]] = True
    is_signal = (role == Role.NONE) | (role == Role.QUEUED) & (copies_issued(timeline) == NONE)
    return np.asarray(has_arrow & (is_signal | (role == Role.BLOCKED)))


def moves_data(timeline: Timeline) -> Array:
    """All but the off-chip transfers that state no bytes either way, as a fetch of code does."""
    read, written = timeline.args.columns("off_chip_read_bytes", "off_chip_write_bytes")
    is_empty = read.is_integer & (read.values == 0) & (written.integers()[0] == 0)
    return np.asarray(~is_empty | (timeline.slices.role != Role.OFF_CHIP_READ))


def _places(timeline: Timeline) -> tuple[Array, Array]:
    """Each lane's core, and each slice's engine."""
    slices = timeline.slices
    core, engine = np.full((2, len(timeline.lanes)), NONE)
    active = (slices.core >= 0) & (slices.role != Role.REGION)
    core[slices.lane[active]] = slices.core[active]
    computes = slices.role == Role.COMPUTE
    engine[slices.lane[computes]] = engines_of(timeline)[computes]
    stated = timeline.args.column(ENGINE).texts()
    return core, np.where(stated >= 0, stated, engine[slices.lane])


def _takes_part(timeline: Timeline, core_of_lane: Array) -> Array:
    """Work, the ends of arrows, and the waits that work follows on their lane.

    What only goes on beside the kernel would pin the run's end: a fetch of code, the wait of an
    engine that has done its part, and a core with nothing to do.
    """
    slices, flows = timeline.slices, timeline.flows
    has_arrow = np.zeros(len(slices), bool)
    has_arrow[np.append(flows.source, flows.sink)[np.tile(flows.source >= 0, 2)]] = True
    work = is_work(slices.role) & (~is_transfer(slices.role) | moves_data(timeline))
    last_start = np.full(len(timeline.lanes), -1)
    np.maximum.at(last_start, slices.lane[work], slices.start[work])
    waits = (slices.role == Role.BLOCKED) & (slices.start < last_start[slices.lane])
    waits |= is_runtime(timeline) & np.isin(slices.core, present(slices.core[work]))
    has_arrow &= (core_of_lane[slices.lane] >= 0) & (slices.role != Role.REGION)
    is_ours = timeline.args.column(IS_ROOT).present
    return np.asarray((work | waits | has_arrow) & (slices.end != UNFINISHED) & ~is_ours)


def _enclosing(queue: Array, previous: Array, start: Array, end: Array) -> Array:
    """The earlier slice of its queue that outlasts the previous one, if it has ended by then."""
    order, by_end = np.lexsort((end, start, queue)), np.lexsort((end, queue))
    latest = np.empty(len(queue), np.int64)
    latest[order] = by_end[np.maximum.accumulate(np.argsort(by_end)[order])]
    found = latest[previous]
    return np.where((previous != NONE) & (found != previous) & (end[found] <= start), found, NONE)


def _around_kernel(
    timeline: Timeline, rows: Array, core: Array, previous: Array, start: Array
) -> list[Edges]:
    """Each queue's first slice follows the preamble, and the epilogue follows its last."""
    end, of_kernel = timeline.slices.end[rows], ~is_runtime(timeline)[rows]
    before, after = (
        np.flatnonzero(is_runtime(timeline, (c,))[rows]) for c in ("preamble", "epilogue")
    )
    preamble = Lookup(core[before], end[before], before).last(core, start)
    epilogue = Lookup(core[after], start[after], after).first(core, start)
    is_first = (previous == NONE) | (preamble[previous] != preamble)
    is_last = of_kernel.copy()
    is_last[previous[(previous != NONE) & (epilogue[previous] == epilogue)]] = False
    return [
        Edges.into_each(EdgeKind.BARRIER, np.where(is_first & of_kernel, preamble, NONE)),
        Edges.of(EdgeKind.BARRIER, np.flatnonzero(is_last), epilogue[is_last]),
    ]


def _usual_lags(edges: Edges, moves: Array, start: Array, end: Array) -> Array:
    """Per edge, the median delay of its sort where it alone can have held its sink.

    A sort is the edge's kind, and which of its ends are transfers: a copy takes far longer to start
    and to report its end than an instruction does.
    """
    delay = start[edges.sink] - end[edges.source]
    length = np.maximum((end - start)[edges.source], (end - start)[edges.sink])
    held = edges.last_rows(end)
    held = held[held != NONE]
    held = held[delay[held] >= 0]
    sort = 4 * edges.kind.astype(np.int64) + 2 * moves[edges.source] + moves[edges.sink]
    usual = np.zeros(4 * len(EdgeKind), np.int64)
    for number in present(sort[held]):
        sample = held[sort[held] == number]
        longest = _LONGEST_USUAL.get(EdgeKind(number // 4), 0) * np.median(length[sample])
        usual[number] = min(np.quantile(delay[sample], 0.5, method="lower"), longest)
    return np.where(delay >= 0, usual[sort], 0)


def _in_pieces(edges: Edges, start: Array, end: Array) -> tuple[Array, Array, Array, Edges]:
    """Each piece's slice, start and end, and the edges between pieces."""
    count = len(start)
    owner = np.append(np.arange(count), edges.source)
    time = np.append(end, np.minimum(end[edges.source], start[edges.sink]))
    piece, examples = factorize_rows([owner, time])
    owner, piece_end = owner[examples], time[examples]
    is_first = np.diff(owner, prepend=NONE) != 0
    piece_start = np.where(is_first, start[owner], np.roll(piece_end, 1))
    between = replace(edges, source=piece[count:], sink=np.flatnonzero(is_first)[edges.sink])
    later = np.flatnonzero(~is_first)
    return (
        owner,
        piece_start,
        piece_end,
        Edges.joined(between, Edges.of(EdgeKind.ORDER, later - 1, later)),
    )
