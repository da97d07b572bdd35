"""From loops as they are written to loops in which every step waits as it would if unrolled.

A flow id means the latest copy with that id, so a loop can wait only one turn back. A turn is
therefore made of as many iterations as its buffers take to rotate, each with flow ids of its own.
The first turn is written out if its waits differ from those of the others:

    load x[0] -> b[0]             load x[0] -> b0 (1)
    loop 8:                       load x[1] -> b1 (2);  read b0 after 1
        load x[i+1] -> b[i+1]     load x[2] -> b0 (4);  read b1 after 2
        read b[i]                 loop 3:
                                      load -> b1 (2);   read b0 after 4
                                      load -> b0 (4);   read b1 after 2

No id can name the copy of one tile among many, so a loop over such tiles is written out. If it is
too long for that, every step that uses their tensor names the bytes that it waits for instead.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import gcd, lcm

from msgspec.structs import replace

from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.ranges import FlowTracker

AUTOMATIC = (p.MAX_AMOUNT,)  # the `after` of a step whose waits are still to be worked out
MOST_WRITTEN_OUT = 20_000  # steps of one loop, which take about a second to build
_MOST_ROTATED = 500_000

Block = Sequence[p.Instruction]


@dataclass(frozen=True)
class Rotation:
    """Stands for the buffer `names[index % len(names)]`."""

    names: Sequence[str]
    index: p.LoopIndex


@dataclass
class Written:
    """A program as the builder took it down.

    A `Wait` that has reads is a question: its one id stands for the copies that fill those views.
    """

    program: list[p.Instruction] = field(default_factory=list)
    counters: dict[int, p.LoopCounter] = field(default_factory=dict)  # by the loop's id()
    last_flow: int = 0


class Turns:
    """Makes turns of a program's iterations, in which each rotation is one buffer."""

    def __init__(self, written: Written, rotations: Mapping[str, Rotation]) -> None:
        self._written, self._rotations = written, rotations
        self._period: defaultdict[p.LoopCounter, int] = defaultdict(lambda: 1)
        self._iteration: dict[p.LoopCounter, int] = {}
        self._flows: dict[tuple[int, tuple[int, ...]], int] = {}
        self._written_as: dict[int, int] = {}  # per new flow id, the builder's
        for rotation in rotations.values():
            for counter, factor in rotation.index.factors.items():
                count = len(rotation.names)
                self._period[counter] = lcm(self._period[counter], count // gcd(factor, count))
        #: The most steps that the rotations make of one loop.
        self.longest = max(map(self._size, written.program), default=0)

    def program(self) -> list[p.Instruction]:
        if self.longest > _MOST_ROTATED:
            raise GpnpuError(
                f"the buffers of a loop come round only after {self.longest:,} steps. "
                "Use fewer buffers, or counts that divide each other."
            )
        shared = _handed_over(self._written.program)
        by_bytes: set[str] = set()
        for instruction in self._written.program:
            moving = list(self._moving([instruction], shared, ()))
            periods = self._period.copy()
            self._period.update({counter: counter.count for counter, _ in moving})
            if moving and self._size(instruction) > MOST_WRITTEN_OUT:
                self._period = periods
                for _, name in moving:
                    by_bytes.update(
                        self._rotations[name].names if name in self._rotations else [name]
                    )
        turns = list(self._block(self._written.program, (), 0))
        return _Waits(self._written_as, by_bytes).block(turns)

    def _moving(
        self, block: Block, tensors: set[str], around: tuple[p.LoopCounter, ...]
    ) -> Iterator[tuple[p.LoopCounter, str]]:
        for one in block:
            if isinstance(one, p.Loop):
                counter = self._written.counters[id(one)]
                yield from self._moving(one.body, tensors, (*around, counter))
            elif isinstance(one, p.Step):
                for view in one.reads + one.writes:
                    if view.tensor in tensors or (view.tensor in self._rotations and view.strides):
                        strides = zip(around, view.strides, strict=False)
                        yield from ((loop, view.tensor) for loop, stride in strides if stride)

    def _size(self, one: p.Instruction) -> int:
        if not isinstance(one, p.Loop):
            return 1
        period = self._period[self._written.counters[id(one)]]
        return min(one.count, 2 * period + one.count % period) * sum(map(self._size, one.body))

    def _block(self, block: Block, phases: tuple[int, ...], depth: int) -> Iterator[p.Instruction]:
        for one in block:
            if isinstance(one, p.Loop):
                yield from self._loop(one, phases, depth)
            elif isinstance(one, p.Step):
                step = p.with_views(one, self._in_its_buffer)
                if isinstance(step, p.Transfer) and any(phases):
                    unused = self._written.last_flow + len(self._flows) + 1
                    flow = self._flows.setdefault((step.flow, phases), unused)
                    self._written_as[flow] = step.flow
                    step = replace(step, flow=flow)
                yield step
            else:
                yield one

    def _loop(self, loop: p.Loop, phases: tuple[int, ...], depth: int) -> Iterator[p.Instruction]:
        counter = self._written.counters[id(loop)]
        period = self._period[counter]
        turns = loop.count // period if period == 1 or loop.count >= 2 * period else 0

        def iteration(number: int, scale: int) -> Iterator[p.Instruction]:
            self._iteration[counter] = number
            body = self._block(loop.body, (*phases, number % period), depth + 1)
            return _shifted(list(body), depth, number, scale)

        if turns or not loop.count:
            yield p.Loop(turns, tuple(one for n in range(period) for one in iteration(n, period)))
        for number in range(turns * period, loop.count):
            yield from iteration(number, 0)

    def _in_its_buffer(self, view: p.View) -> p.View:
        if (rotation := self._rotations.get(view.tensor)) is None:
            return view
        terms = (n * self._iteration.get(loop, 0) for loop, n in rotation.index.factors.items())
        turn = (rotation.index.constant + sum(terms)) % len(rotation.names)
        return replace(view, tensor=rotation.names[turn])


class _Waits:
    """Follows two turns of each loop. Every later turn finds things as the second did."""

    def __init__(self, written_as: Mapping[int, int], by_bytes: set[str]) -> None:
        self._written_as, self._by_bytes = written_as, by_bytes
        self._tracker = FlowTracker()  # it is given each copy's number in place of its flow id
        self._flow_of = [0]
        self._meant: dict[int, tuple[int, ...]] = {}  # by an id that the author has
        self._asked: dict[int, tuple[p.View, ...]] = {}  # the same, for tensors that go by bytes

    def block(self, block: Block) -> list[p.Instruction]:
        done: list[p.Instruction] = []
        for one in block:
            if isinstance(one, p.Loop):
                done += self._loop(one)
            elif isinstance(one, p.Wait) and one.reads:
                self._meant[one.after[0]] = self._needed_by(one)
                self._asked[one.after[0]] = self._among(one.reads, by_bytes=True)
            else:
                done.append(self._step(one) if isinstance(one, p.Step) else one)
        return done

    def _step(self, step: p.Step) -> p.Instruction:
        if step.after == AUTOMATIC:
            after = self._needed_by(step)
            fills, uses = (self._among(views, by_bytes=True) for views in (step.reads, step.writes))
        else:
            fills, uses = tuple(v for named in step.after for v in self._asked.get(named, ())), ()
            after = tuple(flow for named in step.after for flow in self._meant.get(named, (named,)))
        if isinstance(step, p.Transfer):
            self._meant[self._written_as.get(step.flow, step.flow)] = (step.flow,)
            self._tracker.record(replace(step, flow=len(self._flow_of)))
            self._flow_of.append(step.flow)
        else:
            self._tracker.record(step)
        return replace(step, after=after, after_fills=fills, after_uses=uses)  # type: ignore[return-value]

    def _needed_by(self, step: p.Step) -> tuple[int, ...]:
        reads, writes = (self._among(views, by_bytes=False) for views in (step.reads, step.writes))
        copies = self._tracker.needed_by(type(step), reads, writes)
        return tuple(sorted({self._flow_of[copy] for copy in copies}))

    def _among(self, views: tuple[p.View, ...], *, by_bytes: bool) -> tuple[p.View, ...]:
        return tuple(view for view in views if (view.tensor in self._by_bytes) == by_bytes)

    def _loop(self, loop: p.Loop) -> list[p.Instruction]:
        counts = self._tracker.loop_counts
        depth = len(counts)
        counts.append(loop.count)
        untouched = self._tracker.state_of(_never_revisited(loop.body, counts))
        first = later = self.block(loop.body)
        if loop.count > 1:
            self._tracker.restore(untouched)
            later = self.block(loop.body)
        counts.pop()
        at_the_end = partial(_moved, depth=depth, start=loop.count - 1, scale=0)
        self._asked = {key: tuple(map(at_the_end, one)) for key, one in self._asked.items() if one}
        if first == later:
            return [p.Loop(loop.count, tuple(first))]
        rest = p.Loop(loop.count - 1, tuple(_shifted(later, depth, 1, 1)))
        return [*_shifted(first, depth, 0, 0), rest]


def _shifted(block: Block, depth: int, start: int, scale: int) -> Iterator[p.Instruction]:
    moved = partial(_moved, depth=depth, start=start, scale=scale)
    for one in block:
        if isinstance(one, p.Loop):
            yield p.Loop(one.count, tuple(_shifted(one.body, depth, start, scale)))
        else:
            yield p.with_views(one, moved) if isinstance(one, p.Step) else one


def _moved(view: p.View, depth: int, start: int, scale: int) -> p.View:
    """With `start + scale * i` for the index of the loop at `depth`. Scale 0 ends that loop."""
    if len(view.strides) <= depth:
        return view
    stride, kept = view.strides[depth], (view.strides[depth] * scale,) if scale else ()
    strides = (*view.strides[:depth], *kept, *view.strides[depth + 1 :])
    offset = view.offset + stride * start
    return p.View(view.tensor, offset, view.nbytes, strides if any(strides) else ())


def _steps(block: Block, counts: Sequence[int] = ()) -> Iterator[tuple[p.Step, Sequence[int]]]:
    """Each step as written, with the counts of the loops around it."""
    for one in block:
        if isinstance(one, p.Loop):
            yield from _steps(one.body, (*counts, one.count))
        elif isinstance(one, p.Step):
            yield one, counts


def _handed_over(program: Block) -> set[str]:
    """Tensors for which it matters what tile a step uses, since a copy may be busy with another.

    That takes a copy that does not block, and more than one write or a write in a loop.
    """
    users: defaultdict[str, set[tuple[type, bool]]] = defaultdict(set)
    writes: defaultdict[str, int] = defaultdict(int)
    in_flight = set()
    for step, counts in _steps(program):
        for view in step.reads + step.writes:
            users[view.tensor].add((type(step), view in step.writes))
            if not p.blocks(step):
                in_flight.add(view.tensor)
        for view in step.writes:
            writes[view.tensor] += 1 + len(counts)
    return {name for name in in_flight if len(users[name]) > 1 and writes[name] > 1}


def _never_revisited(body: Block, counts: Sequence[int]) -> list[str]:
    """Tensors of which each iteration of the innermost of these loops has bytes to itself."""
    uses: defaultdict[str, set[tuple[p.View, Sequence[int]]]] = defaultdict(set)
    for step, around in _steps(body, tuple(counts)):
        for view in step.reads + step.writes:
            uses[view.tensor].add((view, around[: len(view.strides)]))
    alike = (next(iter(views)) for views in uses.values() if len(views) == 1)
    return [view.tensor for view, around in alike if not _revisits(view, around, len(counts) - 1)]


def _revisits(view: p.View, counts: Sequence[int], depth: int) -> bool:
    """Whether two iterations of the loop at `depth` may touch the same bytes of a view."""
    if not any(view.strides[depth:][:1]):
        return True
    # They cannot if each stride, from the smallest up, steps over all that the smaller ones cover.
    covered = view.nbytes
    for stride, count in sorted(zip(map(abs, view.strides[depth:]), counts[depth:], strict=False)):
        if 0 < stride < covered and count > 1:
            return True
        covered += stride * (count - 1)
    return False


def left_in_flight(body: Block) -> set[str]:
    """The tensors that a copy may still be reading at the end of an iteration."""
    pending: list[p.Step] = []
    for step, _ in _steps(body):
        if isinstance(step, p.Barrier):
            pending = [copy for copy in pending if isinstance(copy, p.Load | p.Store)]
        elif not p.blocks(step):
            pending.append(step)
        else:  # it waits for the copies that fill its operands
            pending = [
                one for one in pending if one.writes[0] not in step.reads or p.is_no_wait(one)
            ]
    return {copy.reads[0].tensor for copy in pending}
