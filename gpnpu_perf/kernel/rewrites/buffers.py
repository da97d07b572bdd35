"""Which uses of a tensor belong together, when a loop or an arena reuses its bytes."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from gpnpu_perf.kernel import program as p
from gpnpu_perf.kernel.ranges import RangeMap
from gpnpu_perf.kernel.rewrites.pieces import overlap, span_of

N = TypeVar("N", bound=Hashable)


class Use(NamedTuple):
    position: int
    side: str  # "reads" or "writes"
    view: p.View


def uses_of(program: Sequence[p.Instruction], tensor: str) -> list[Use]:
    return [
        Use(position, side, view)
        for position, step in enumerate(program)
        if isinstance(step, p.Step)
        for side, views in (("reads", step.reads), ("writes", step.writes))
        for view in views
        if view.tensor == tensor
    ]


def sharing_data(uses: Sequence[Use], write: Use) -> set[Use]:
    """The uses that must stay in one buffer with a write: its readers, their other writers..."""
    writers: RangeMap[Use] = RangeMap()
    reads_at: defaultdict[int, list[Use]] = defaultdict(list)
    links = []
    for use in uses:
        if use.side == "reads":
            links += [(use, writer) for _, _, writer in writers.overlapping(*span_of(use.view))]
            reads_at[use.position].append(use)
        else:
            in_place = (read for read in reads_at[use.position] if overlap(read.view, use.view))
            links += [(use, read) for read in in_place]
            writers.assign(*span_of(use.view), use)
    return connected(write, neighbours_of(links))


def neighbours_of(links: Iterable[tuple[N, N]]) -> dict[N, list[N]]:
    neighbours: dict[N, list[N]] = {}
    for a, b in links:
        neighbours.setdefault(a, []).append(b)
        neighbours.setdefault(b, []).append(a)
    return neighbours


def connected(start: N, neighbours: dict[N, list[N]]) -> set[N]:
    reached, frontier = {start}, [start]
    while frontier:
        fresh = set(neighbours.get(frontier.pop(), ())) - reached
        reached |= fresh
        frontier += fresh
    return reached
