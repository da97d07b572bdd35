"""A kernel's steps over separate buffers, so that only true dependencies order them.

This is the form in which rewrites ask which buffer holds which bytes when, and try other orders.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from msgspec.structs import replace

from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.ranges import RangeMap, Span, padding_within
from gpnpu_perf.npu.kernel.rewrites.cutting import with_offsets
from gpnpu_perf.npu.kernel.uses import Groups, Uses, column
from gpnpu_perf.trace.timeline import Array

N = TypeVar("N", bound=Hashable)
Origin = str | tuple[int, int]  # an input or a constant, or a step's position and which result
Tile = tuple[Origin, int, int]  # a span of an origin's bytes
Numbered = list[tuple[int, p.Instruction]]
_Regions = tuple[int, ...]  # the open regions, outermost first, by the position of their Enter


@dataclass(frozen=True)
class Dataflow:
    """Steps take effect in program order. Flow ids and waits mean nothing."""

    tensors: dict[str, p.Tensor]
    program: Sequence[p.Instruction]  # with no loops
    positions: Sequence[int]  # per instruction, where in the kernel it came from

    @staticmethod
    def of(
        tensors: dict[str, p.Tensor], numbered: Sequence[tuple[int, p.Instruction]]
    ) -> "Dataflow":
        return Dataflow(tensors, [one for _, one in numbered], [at for at, _ in numbered])

    @cached_property
    def holdings(self) -> "Holdings":
        return Holdings(self.tensors, self.program)

    def numbered(self) -> list[tuple[int, p.Instruction]]:
        return list(zip(self.positions, self.program, strict=True))

    def steps(self) -> Iterator[tuple[int, p.Step]]:
        return ((at, step) for at, step in enumerate(self.program) if isinstance(step, p.Step))

    def lifetimes(self, space: p.Space) -> dict[str, tuple[int, int]]:
        """Per buffer of a memory, the positions of its first and last use, by first use."""
        uses, names = self._uses
        first, last = np.full(len(names), len(self.program)), np.zeros(len(names), np.int64)
        np.minimum.at(first, uses.memory, uses.position)
        np.maximum.at(last, uses.memory, uses.position)
        lives = zip(names, zip(first.tolist(), last.tolist(), strict=True), strict=True)
        return {name: life for name, life in lives if self.tensors[name].space == space}

    @cached_property
    def use_counts(self) -> dict[str, int]:
        uses, names = self._uses
        return dict(zip(names, np.bincount(uses.memory).tolist(), strict=True))

    @cached_property
    def _uses(self) -> tuple[Uses, list[str]]:
        uses, views = Uses.of(self.program)
        return uses, list(dict.fromkeys([view.tensor for view in views]))


def separated(flow: Dataflow) -> Dataflow:
    """Separate the buffers of every on-chip tensor."""
    in_ddr = {name: tensor for name, tensor in flow.tensors.items() if tensor.space == "ddr"}
    on_chip = [name for name in flow.tensors if name not in in_ddr]
    buffers, program = separate_buffers(flow.tensors, flow.program, on_chip)
    return Dataflow(in_ddr | buffers, program, flow.positions)


def separate_buffers(
    tensors: Mapping[str, p.Tensor],
    program: Sequence[p.Instruction],
    names: Sequence[str],
    in_turn: bool = False,
) -> tuple[dict[str, p.Tensor], list[p.Instruction]]:
    """Give each group of uses that share data a buffer of its own, at the address that it had.

    A loop that fills one tensor 16 times then has 16 buffers, each with a short life. Returns the
    buffers that replace the named tensors, and the program over them. Tensors that one DMA moves
    together become one buffer, unless they are taken `in_turn`.
    """
    uses, views = Uses.of(program, names)
    (chosen,) = (uses.memory < len(names)).nonzero()
    if in_turn:
        chosen = chosen[uses.memory[chosen].argsort(kind="stable")]
    uses, views = uses.take(chosen), [views[use] for use in chosen.tolist()]
    olds = [tensors[view.tensor] for view in views]
    addresses = column(olds, "address")
    links = np.concatenate([uses.sharing_data(), _moved_together(program, uses)])
    if in_turn:
        links = links[uses.memory[links[:, 0]] == uses.memory[links[:, 1]]]
    groups = Groups.of(links, addresses + uses.low, addresses + uses.high)
    group_of, paddings = groups.of_use.tolist(), defaultdict[int, set[Span]](set)
    for group, old in zip(group_of, olds, strict=True):
        if old.padding:
            paddings[group].update(old.padding_spans(old.address))
    buffers: dict[str, p.Tensor] = {}
    new_names = p.UniqueNames(tensors)
    extents = zip(groups.first.tolist(), groups.low.tolist(), groups.high.tolist(), strict=True)
    for group, (first, low, high) in enumerate(extents):
        name, space = olds[first].name, olds[first].space
        if name in buffers:
            name = new_names.claim(f"{p.base_name(name)}@{space}")
        padding = padding_within(paddings[group], low, high) if group in paddings else ()
        buffers[name] = p.Tensor(name, space, low, high - low, padding=padding)
    offsets, new = (addresses + uses.low - groups.low[groups.of_use]).tolist(), list(buffers)
    moved: defaultdict[int, dict[tuple[bool, p.View], p.View]] = defaultdict(dict)
    places = uses.position.tolist(), uses.is_write.tolist()
    for view, group, offset, at, is_write in zip(views, group_of, offsets, *places, strict=True):
        if view.tensor != new[group] or view.offset != offset:
            moved[at][is_write, view] = p.View(new[group], offset, view.nbytes)
    separate = list(program)
    for at, changes in moved.items():
        step = cast(p.Compute, program[at])
        reads = tuple([changes.get((False, view), view) for view in step.reads])
        writes = tuple([changes.get((True, view), view) for view in step.writes])
        separate[at] = replace(step, reads=reads, writes=writes)
    return buffers, separate


def _moved_together(program: Sequence[p.Instruction], uses: Uses) -> Array:
    """Rows of two uses on one side of one DMA, which must stay adjacent."""
    (pairs,) = ((np.diff(uses.position) == 0) & ~np.diff(uses.is_write)).nonzero()
    steps = (program[at] for at in uses.position[pairs].tolist())
    first = pairs[np.array([isinstance(step, p.Transfer) for step in steps], bool)]
    return np.column_stack([first, first + 1])


def connected_groups(starts: Iterable[N], links: Iterable[tuple[N, N]]) -> Iterator[list[N]]:
    """Each start that no earlier group holds, followed by all that links lead to from it."""
    neighbours: defaultdict[N, list[N]] = defaultdict(list)
    for a, b in links:
        neighbours[a].append(b)
        neighbours[b].append(a)
    seen: set[N] = set()
    for start in starts:
        if start not in seen:
            group = [start]
            seen.add(start)
            for member in group:  # it grows while it is walked
                for neighbour in neighbours.get(member, ()):
                    if neighbour not in seen:
                        seen.add(neighbour)
                        group.append(neighbour)
            yield group


def with_views(step: p.Instruction, changed: Callable[[p.View], p.View]) -> p.Instruction:
    """The step with each read, and then each write, passed through a function."""
    if not isinstance(step, p.Step) or not (step.reads or step.writes):
        return step
    reads = tuple(map(changed, step.reads))
    return replace(step, reads=reads, writes=tuple(map(changed, step.writes)))


@dataclass(eq=False, slots=True)
class Holding:
    """Bytes `low` to `high` of a buffer hold consecutive bytes of one origin for a while."""

    buffer: str
    low: int
    high: int
    origin: Origin
    base: int  # the offset in the buffer at which the origin's byte 0 would lie
    born: int  # the position of the step that writes them
    last_read: int
    readers: set[int] = field(default_factory=set)


class Repeat(NamedTuple):
    """Some bytes that a load or a read brings to a memory which held them before."""

    earlier: Holding  # the last one in that memory
    again: Holding
    source: Holding  # where the copy takes them from
    first: int  # of the origin's bytes
    nbytes: int
    start: int  # where they are in the copy

    @property
    def position(self) -> int:
        return self.again.born

    @property
    def is_round_trip(self) -> bool:
        """Whether the bytes were computed on chip, and have left and come back."""
        return not isinstance(self.again.origin, str)


class Holdings:
    """The result of following every byte through a dataflow."""

    def __init__(self, tensors: Mapping[str, p.Tensor], program: Sequence[p.Instruction]) -> None:
        self.of_buffer: defaultdict[str, list[Holding]] = defaultdict(list)
        self.repeats: list[Repeat] = []
        #: Each step on the array, by position, with each run of an origin's bytes that it reads.
        self.operands: list[tuple[int, Tile]] = []
        self._tensors = tensors
        self._contents: defaultdict[str, RangeMap[Holding | None]] = defaultdict(RangeMap)
        # Per memory and origin, who last received each of the origin's bytes.
        self._latest: defaultdict[tuple[str, Origin], RangeMap[Holding]] = defaultdict(RangeMap)
        for tensor in tensors.values():
            if tensor.purpose in ("input", "constant"):
                self._hold(Holding(tensor.name, 0, tensor.nbytes, tensor.name, 0, -1, 0))
        for position, step in enumerate(program):
            if not isinstance(step, p.Step):
                continue
            if isinstance(step, p.Transfer):
                self._copy(position, step)
                continue
            for view in step.reads:
                for low, high, held in self._read(position, view):
                    tile = held.origin, low - held.base, high - held.base
                    self.operands.append((position, tile))
            for index, view in enumerate(step.writes):
                low, high = p.span_of(view)
                made = Holding(
                    view.tensor, low, high, (position, index), low, position, position + 1
                )
                self._hold(made)

    def _copy(self, position: int, copy: p.Transfer) -> None:
        for (view, start), target in zip(with_offsets(copy.reads), copy.writes, strict=True):
            shift, space = target.offset - view.offset, self._tensors[target.tensor].space
            self._contents[target.tensor].assign(*p.span_of(target), None)  # for unfilled padding
            for low, high, source in self._read(position, view):
                value = source.origin, source.base + shift, position, position + 1
                again = Holding(target.tensor, low + shift, high + shift, *value)
                if isinstance(copy, p.Load | p.Read):
                    latest = self._latest[space, source.origin]
                    for first, end, held in latest.overlapping(
                        low - source.base, high - source.base
                    ):
                        at = start + first + source.base - view.offset
                        self.repeats.append(Repeat(held, again, source, first, end - first, at))
                self._hold(again)

    def _read(self, position: int, view: p.View) -> Iterator[tuple[int, int, Holding]]:
        for low, high, holding in self._contents[view.tensor].overlapping(*p.span_of(view)):
            if holding:
                holding.last_read = position
                holding.readers.add(position)
                yield low, high, holding

    def _hold(self, holding: Holding) -> None:
        self.of_buffer[holding.buffer].append(holding)
        self._contents[holding.buffer].assign(holding.low, holding.high, holding)
        latest = self._latest[self._tensors[holding.buffer].space, holding.origin]
        latest.assign(holding.low - holding.base, holding.high - holding.base, holding)


def dependencies(program: Sequence[p.Instruction]) -> list[list[int]]:
    """Per position, the steps that wrote what it reads, or used what it overwrites."""
    uses, _ = Uses.of(program)
    later, earlier = (uses.position[side] for side in uses.meetings)
    pairs = np.unique((later * len(program) + earlier)[later != earlier])
    later, earlier = np.divmod(pairs, max(len(program), 1))
    edges, needs = np.searchsorted(later, np.arange(len(program) + 1)).tolist(), earlier.tolist()
    return [needs[first:stop] for first, stop in pairwise(edges)]


def just_in_time(program: Sequence[p.Instruction], order: Iterable[int]) -> Iterator[list[int]]:
    """For each position of `order`, what runs at that point. A last list has the leftover copies.

    A step is preceded by all that it needs and has not run yet, so loads and reads come as late as
    they can. Writes and stores follow as soon as they can. No order holds fewer bytes on chip.
    """
    needs = dependencies(program)
    lacking = [len(earlier) for earlier in needs]
    outbound: defaultdict[int, list[int]] = defaultdict(list)
    first_user = {earlier: at for at in reversed(range(len(program))) for earlier in needs[at]}
    sends = (at for at, step in enumerate(program) if isinstance(step, p.Write | p.Store))
    # Of one step's results, the one that is needed first leaves first.
    for position in sorted(sends, key=lambda at: first_user.get(at, len(program))):
        for earlier in needs[position]:
            outbound[earlier].append(position)
    done = [False] * len(program)

    def run(wanted: list[int]) -> list[int]:
        due = [position for position in wanted if not done[position]]
        for position in due:
            done[position] = True
        for position in due:  # both lists grow while they are walked
            for earlier in needs[position]:
                if not done[earlier]:
                    done[earlier] = True
                    due.append(earlier)
        due.sort()
        for position in due:
            for later in outbound.get(position, ()):
                lacking[later] -= 1
                if not lacking[later] and not done[later]:
                    done[later] = True
                    due.append(later)
        return due

    for position in order:
        yield run([position])
    yield run([at for at, step in enumerate(program) if isinstance(step, p.Transfer)])


def reordered(flow: Dataflow, keys: Mapping[int, Any]) -> Dataflow:
    """Sort the steps at some positions by their keys, as far as their dependencies allow.

    The copies between them move along, and each step stays in its regions, which then repeat.
    """
    first, stop = min(keys), max(keys) + 1
    regions, stretch = open_regions(flow.program), flow.program[first:stop]
    ranks, key = {}, keys[first]
    for at, step in enumerate(stretch):
        if isinstance(step, p.ArrayStep | p.Fetch):
            ranks[at] = key = keys.get(first + at, key)  # one with no key follows its neighbour
    order = sorted(ranks, key=ranks.__getitem__)
    inside = regions[first]
    numbered = flow.numbered()
    result = numbered[:first]
    for due in just_in_time(stretch, order):
        cores = [at for at in due if at in ranks]
        for at in due:
            # A copy goes into the regions of the next step, or else stays in those of the last.
            there = next((regions[first + one] for one in cores if one >= at), inside)
            result += _region_edges(numbered, inside, there)
            result.append(numbered[first + at])
            inside = there
    result += _region_edges(numbered, inside, regions[stop - 1])
    return Dataflow.of(flow.tensors, [*result, *numbered[stop:]])


def open_regions(program: Sequence[p.Instruction]) -> list[_Regions]:
    """The regions that are open before each position, and at the end."""
    regions: list[_Regions] = [()]
    for position, step in enumerate(program):
        inside = regions[-1][:-1] if isinstance(step, p.Leave) else regions[-1]
        regions.append((*inside, position) if isinstance(step, p.Enter) else inside)
    return regions


def _region_edges(numbered: Numbered, here: _Regions, there: _Regions) -> Numbered:
    shared = sum(one == other for one, other in zip(here, there, strict=False))
    leaving: Numbered = [(numbered[enter][0], p.Leave()) for enter in here[shared:]]
    return leaving + [numbered[enter] for enter in there[shared:]]
