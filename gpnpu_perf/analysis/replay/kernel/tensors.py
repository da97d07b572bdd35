"""The tensors of a rebuilt kernel: from the addresses in its trace, or else by a guess."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import chain
from typing import cast, get_args

import numpy as np
from msgspec.structs import replace

from gpnpu_perf.analysis.replay.kernel.recorded import Recorded
from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.ranges import Span, merged, padding_within, without
from gpnpu_perf.npu.kernel.uses import Groups, Uses
from gpnpu_perf.trace.timeline import Array

_RANGE = re.compile(r"(\d{1,15})\+(\d{1,15})")
_SPACES: tuple[p.Space, ...] = get_args(p.Space)
_DDR, _LRM = map(_SPACES.index, ("ddr", "lrm"))


@dataclass(frozen=True)
class Operands:
    """The tensors, and per step what it reads, what it writes and the transfers it awaits."""

    tensors: list[p.Tensor]
    reads: list[list[p.View]]
    writes: list[list[p.View]]
    awaited: list[list[int]]


def operands_of(recorded: Recorded) -> Operands:
    """The uses that share data make up one buffer."""
    uses = _uses(recorded)
    paddings = _paddings(recorded, uses)
    groups = Groups.of(_links(uses, paddings), uses.low, uses.high)
    steps, group_of = uses.position.tolist(), groups.of_use.tolist()
    purposes = _purposes(recorded, uses, groups)
    padding_of = defaultdict[int, list[Span]](list)
    for use, spans in paddings.items():
        padding_of[group_of[use]] += spans
        # What a store leaves unfilled must be padding in its output too.
        if recorded.kinds[steps[use]] is p.Store and purposes[group_of[use + 1]] == "output":
            shift = int(uses.low[use + 1] - uses.low[use])
            padding_of[group_of[use + 1]] += [(low + shift, high + shift) for low, high in spans]
    tensors, copies = list[p.Tensor](), Counter[str]()
    places = np.column_stack([uses.memory[groups.first], groups.low, groups.high]).tolist()
    for group, label in enumerate(_labels(recorded, uses, groups)):
        memory, low, high = places[group]
        copies[label] += 1
        padding = padding_within(padding_of[group], low, high) if group in padding_of else ()
        name, purpose = f"{label}@{_SPACES[memory]} {copies[label]}", purposes.get(group, "scratch")
        tensors.append(p.Tensor(name, _SPACES[memory], low, high - low, purpose, padding))
    reads, writes = ([list[p.View]() for _ in recorded.kinds] for _ in range(2))
    operands = Operands(tensors, reads, writes, recorded.awaited)
    extents = (uses.low - groups.low[groups.of_use]).tolist(), (uses.high - uses.low).tolist()
    views = map(p.View, [tensors[group].name for group in group_of], *extents)
    for step, is_write, view in zip(steps, uses.is_write.tolist(), views, strict=True):
        (operands.writes if is_write else operands.reads)[step].append(view)
    return operands


def _labels(recorded: Recorded, uses: Uses, groups: Groups) -> list[str]:
    """Per group, the name that its first copy gives it, or else the step that makes it."""
    copied, results = map(recorded.texts, ("tensor", "results"))
    pairs = zip(groups.of_use[::-1].tolist(), uses.position[::-1].tolist(), strict=True)
    labels = {group: copied[step] for group, step in pairs if copied[step]}
    # A step's results are its last uses.
    steps = uses.position[groups.first]
    from_the_end = np.searchsorted(uses.position, steps, "right") - groups.first
    for group, (step, place) in enumerate(np.column_stack([steps, from_the_end]).tolist()):
        if group not in labels:
            made = results[step].split(", ")
            labels[group] = (place <= len(made) and made[-place]) or "result"
    return [labels[group] for group in range(len(steps))]


def _purposes(recorded: Recorded, uses: Uses, groups: Groups) -> dict[int, p.Purpose]:
    """Of the groups in DDR. The host fills those that the program does not, whatever they were."""
    stated, written = recorded.texts("purpose"), defaultdict[int, list[Span]](list)
    stores = uses.is_write & (uses.memory == _DDR)
    for group, *span in np.column_stack([groups.of_use, uses.low, uses.high])[stores].tolist():
        written[group].append(tuple(span))
    first, purposes = uses.take(groups.first), dict[int, p.Purpose]()
    rows = np.column_stack(
        [np.arange(len(groups.first)), first.position, first.is_write, groups.low, groups.high]
    )
    for group, step, is_made, low, high in rows[first.memory == _DDR].tolist():
        if is_made and merged(written[group]) == [(low, high)]:
            purposes[group] = "output" if stated[step] == "output" else "scratch"
        else:
            purposes[group] = "constant" if stated[step] == "constant" else "input"
    return purposes


def _uses(recorded: Recorded) -> Uses:
    """By address, in the memories as `_SPACES` numbers them."""
    sources, targets = (recorded.numbers(f"{side}_address") for side in ("source", "target"))
    reads, writes = map(recorded.texts, ("reads", "writes"))
    routes = {kind: list(map(_SPACES.index, route)) for kind, route in p.ROUTES.items()}
    rows: list[int] = []
    for step, kind in enumerate(recorded.kinds):
        if route := routes.get(cast(type[p.Transfer], kind)):
            source, target, size = sources[step], targets[step], recorded.nbytes[step]
            rows += step, False, route[0], source, source + size
            rows += step, True, route[1], target, target + size
            continue
        for is_write, text in enumerate((reads[step], writes[step])):
            for span in _spans(text):
                rows += step, is_write, _LRM, *span
    if not all(0 <= low < high < 1 << 60 for low, high in zip(rows[3::5], rows[4::5], strict=True)):
        raise GpnpuError("an operand has no bytes, or an address that no memory has.")
    position, written, memory, low, high = np.array(rows, np.int64).reshape(-1, 5).T
    return Uses(position, written == 1, memory, low, high)


def _paddings(recorded: Recorded, uses: Uses) -> dict[int, list[Span]]:
    """Of the reads that have any."""
    texts = recorded.texts("padding")
    (padded,) = (np.array(list(map(bool, texts)))[uses.position] & ~uses.is_write).nonzero()
    rows = np.column_stack([padded, uses.position[padded], uses.low[padded], uses.high[padded]])
    return {
        use: [
            (max(a, low), min(b, high))
            for a, b in merged(_spans(texts[step]))
            if a < high and low < b
        ]
        for use, step, low, high in rows.tolist()
    }


def _links(uses: Uses, paddings: dict[int, list[Span]]) -> Array:
    """A read belongs with the writes that fill it, but for its padding, which nothing must fill.

    DDR is not reused, so there any overlap counts.
    """
    (in_ddr,) = (uses.memory == _DDR).nonzero()
    in_ddr = in_ddr[uses.low[in_ddr].argsort()]
    overlaps = uses.low[in_ddr[1:]] < np.maximum.accumulate(uses.high[in_ddr[:-1]])
    spans = {
        use: without(int(uses.low[use]), int(uses.high[use]), holes)
        for use, holes in paddings.items()
        if uses.memory[use] != _DDR
    }
    counts = (uses.memory != _DDR).astype(np.int64)
    counts[list(spans)] = list(map(len, spans.values()))
    use_of = np.repeat(np.arange(len(counts)), counts)
    pieces, is_cut = uses.take(use_of), np.isin(use_of, list(spans))
    edges = np.array(list(chain(*spans.values())), np.int64).reshape(-1, 2)
    pieces.low[is_cut], pieces.high[is_cut] = edges.T
    neighbours = np.column_stack([in_ddr[1:], in_ddr[:-1]])
    return np.concatenate([neighbours[overlaps], use_of[pieces.sharing_data()]])


def _spans(text: str) -> list[Span]:
    return [(int(at), int(at) + int(size)) for at, size in _RANGE.findall(text)]


class Guess:
    """Operands that fit a trace with no addresses. Each transfer gets a buffer of its own.

        load a   |--|             With no arrows, `read a` takes its bytes from `load a`, the last
        read a       |-|          transfer into OCM to end before it. It feeds `conv`, the first
        conv            |---|     compute step to start after it. `write b` takes the result of
        write b              |-|  the last compute step before it.

    Bytes whose origin the trace does not show count as padding, which nothing must fill.
    """

    def __init__(self, recorded: Recorded) -> None:
        self.recorded = recorded
        kinds = recorded.kinds
        self.start, self.end = recorded.steps.start.tolist(), recorded.steps.end.tolist()
        awaited = [list(transfers) for transfers in recorded.awaited]
        self.operands = Operands([], [[] for _ in kinds], [[] for _ in kinds], awaited)
        self._tops: defaultdict[str, int] = defaultdict(int)
        # Per tensor, where its last copy ended. Copies of parts of it follow each other.
        self._taken: defaultdict[str, int] = defaultdict(int)
        self._has_arrows = any(
            transfers for transfers, kind in zip(awaited, kinds, strict=True) if kind is not p.Wait
        )
        self._filled: dict[int, p.Tensor] = {}
        self._computes = [step for step, kind in enumerate(kinds) if kind is p.Compute]
        self._to_ocm = sorted(
            (self.end[step], step) for step, kind in enumerate(kinds) if kind in (p.Load, p.Write)
        )
        for step, kind in enumerate(kinds):
            if issubclass(kind, p.Transfer):
                self._connect(step, kind)
        self._feed_computes()

    def _connect(self, step: int, kind: type[p.Transfer]) -> None:
        size = max(self.recorded.nbytes[step], 1)
        producer = bisect_left(self._computes, step) - 1
        if kind is p.Load:
            source, known = self._new(step, "ddr", size, purpose="input"), True
        elif kind is p.Write:
            source, known = self._new(step, "lrm", size, known=producer >= 0), producer >= 0
            if known:
                self.operands.writes[self._computes[producer]].append(_whole(source))
        else:
            source, known = self._source_in_ocm(step, size)
        offset = self._taken[source.name] if source.nbytes > size else 0
        offset = offset if offset + size <= source.nbytes else 0
        self._taken[source.name] = offset + size
        self._filled[step] = self._new(step, p.ROUTES[kind][1], size, known=known)
        self.operands.reads[step].append(p.View(source.name, offset, size))
        self.operands.writes[step].append(_whole(self._filled[step]))

    def _source_in_ocm(self, step: int, size: int) -> tuple[p.Tensor, bool]:
        """The target of the transfer that it waits for. With no arrows, of the last to end."""
        awaited = self.operands.awaited[step]
        if not self._has_arrows:
            done = bisect_right(self._to_ocm, (self.start[step], step))
            awaited += [filler for _, filler in self._to_ocm[done - 1 : done] if filler < step]
        for filler in awaited:
            target = self._filled[filler]
            if target.space == "ocm" and target.nbytes >= size:
                return target, not target.padding
        return self._new(step, "ocm", size, known=False), False

    def _feed_computes(self) -> None:
        """A read that no step is seen to use is for the first one after it ends."""
        operands, kinds, computes = self.operands, self.recorded.kinds, self._computes
        starts = [self.start[step] for step in computes]
        unused = {step for step, kind in enumerate(kinds) if kind is p.Read}
        unused.difference_update(read for step in computes for read in operands.awaited[step])
        for read in sorted(unused):
            user = max(bisect_left(starts, self.end[read]), bisect_left(computes, read))
            if user < len(computes):
                operands.awaited[computes[user]].append(read)
        for step in computes:
            reads = (read for read in operands.awaited[step] if kinds[read] is p.Read)
            operands.reads[step] += [_whole(self._filled[read]) for read in reads]

    def _new(
        self,
        step: int,
        space: p.Space,
        size: int,
        purpose: p.Purpose = "scratch",
        known: bool = True,
    ) -> p.Tensor:
        name = f"{self.recorded.names[step]}@{space} {len(self.operands.tensors)}"
        tensor = p.Tensor(name, space, self._tops[space], size, purpose)
        self._tops[space] += size
        self.operands.tensors.append(tensor if known else replace(tensor, padding=((0, size),)))
        return self.operands.tensors[-1]


def _whole(tensor: p.Tensor) -> p.View:
    return p.View(tensor.name, 0, tensor.nbytes)
