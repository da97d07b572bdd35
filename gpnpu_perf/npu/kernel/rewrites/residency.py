"""Rewrites that keep bytes on chip in place of copying them again.

A repeated copy becomes needless once its target *is* the buffer that held the bytes before. So the
two buffers are laid over each other, as a compiler coalesces registers, if no step would then
overwrite bytes that are still needed and the memory has room for the longer life.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from math import inf
from typing import NoReturn

import numpy as np

from gpnpu_perf.machine import Machine
from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.model import Kernel, capacity, describe
from gpnpu_perf.npu.kernel.placement import bytes_in_use
from gpnpu_perf.npu.kernel.ranges import RangeMap, Span, merged, padding_within, without
from gpnpu_perf.npu.kernel.rewrites.cutting import piece_of
from gpnpu_perf.npu.kernel.rewrites.dataflow import (
    Dataflow,
    Holding,
    Holdings,
    Numbered,
    Origin,
    Repeat,
    separated,
    with_views,
)
from gpnpu_perf.npu.kernel.rewrites.draft import Draft, drafting
from gpnpu_perf.npu.kernel.rewrites.refusal import OutOfMemory, RewriteError
from gpnpu_perf.npu.kernel.rewrites.selectors import Selection, listed

# Buffers that fit in sum may not pack, so each further attempt fills less of the memory.
_FILLS = (1.0, 0.8, 0.5)
_Content = tuple[int, int, Origin, int]  # low, high, origin and base, as in a Holding
_Wanted = Callable[[Dataflow, Repeat], bool]
_Timed = tuple[_Content, Span]  # with the positions of its write and its last read


def keep_resident(
    kernel: Kernel, copies: Selection = "*", *, machine: Machine | None = None
) -> Kernel:
    """Keep what a load or a read brings on chip, in place of copying the same bytes again.

    before: load B, use B, load B, use B        after: load B, use B, use B

    Loads keep their bytes in OCM, and reads in LRM. A tensor's name selects its loads. If not all
    of the bytes fit, those that are needed again soonest stay.
    """
    with drafting(kernel, machine, "keep bytes resident") as draft:
        selected = copies_of(draft, copies, (p.Load, p.Read), "load or read")

        def is_wanted(flow: Dataflow, repeat: Repeat) -> bool:
            return flow.positions[repeat.position] in selected and _is_reload(flow, repeat)

        kept = with_bytes_kept(draft, draft.flow, is_wanted)
        return kept or _refuse(
            draft.flow, is_wanted, "none of those copies brings bytes a second time"
        )


def drop_round_trip(
    kernel: Kernel, copies: Selection = "*", *, machine: Machine | None = None
) -> Kernel:
    """Keep a result where it is, in place of sending it out and bringing it back.

    before: store T, load T, use T              after: use T

    Select either half of a trip: a store or a load to stay in OCM, a write or a read to stay in
    LRM. A tensor's name selects its loads. The last store to an output stays.
    """
    with drafting(kernel, machine, "drop a round trip") as draft:
        selected = copies_of(draft, copies, (p.Transfer,), "copy")

        def is_wanted(flow: Dataflow, repeat: Repeat) -> bool:
            halves = [repeat.position]
            if isinstance(flow.program[repeat.source.born], p.Store | p.Write):
                halves.append(repeat.source.born)
            return repeat.is_round_trip and any(flow.positions[at] in selected for at in halves)

        kept = with_bytes_kept(draft, draft.flow, is_wanted)
        return kept or _refuse(draft.flow, is_wanted, "none of those copies brings a result back")


def _is_reload(flow: Dataflow, repeat: Repeat) -> bool:
    """Whether the bytes come from the host, or were brought back once already."""
    first = flow.program[repeat.earlier.born]
    return not repeat.is_round_trip or type(first) is type(flow.program[repeat.position])


def copies_of(
    draft: Draft, selection: Selection, kinds: tuple[type[p.Transfer], ...], noun: str
) -> set[int]:
    """The positions of the selected copies. The name of a tensor in DDR selects its loads."""
    loads: dict[str | int, list[int]] = {}
    for position, step in draft.flow.steps():
        for view in step.reads if isinstance(step, p.Load) else ():
            loads.setdefault(view.tensor, []).append(position)
    selectors = (one for given in listed(selection) for one in loads.get(given, [given]))
    return set(draft.index.steps(list(selectors), kinds, noun))


def with_bytes_kept(draft: Draft, flow: Dataflow, is_wanted: _Wanted) -> Kernel | None:
    """The kernel without as many of the wanted repeats as fit, or None if it loses none."""
    for fill in _FILLS:
        result = flow
        for space in reversed(p.ON_CHIP):  # what stays in LRM need not stay in OCM
            room = fill * _room(result, space, draft.machine)
            result = forwarded(result, space, is_wanted, room)
        if result is flow:
            break
        try:
            return draft.finish_as(result)
        except OutOfMemory:
            continue
    return None


def _room(flow: Dataflow, space: p.Space, machine: Machine) -> int:
    """The memory, less the room to double-buffer two operands that still stream through it."""
    copies = (step for _, step in flow.steps() if isinstance(step, p.Transfer))
    largest = max((one.nbytes for one in copies if space in p.ROUTES[type(one)]), default=0)
    size = capacity(machine, space)
    return size - min(2 * largest, size // 8)


def _refuse(flow: Dataflow, is_wanted: _Wanted, if_none: str) -> NoReturn:
    repeats = [repeat for repeat in flow.holdings.repeats if is_wanted(flow, repeat)]
    if not repeats:
        raise RewriteError(f"{if_none}. `query traffic` lists the tensors that move twice.")
    repeat = next((repeat for repeat in repeats if not _rearranges(flow, repeat)), repeats[0])
    copy, space = flow.program[repeat.position], flow.tensors[repeat.again.buffer].space
    assert isinstance(copy, p.Transfer)
    if _rearranges(flow, repeat):
        raise RewriteError(
            f"{describe(copy)} also moves its bytes to other PEs, for a step that gathers. "
            "Select loads, to keep the bytes in OCM."
        )
    if forwarded(flow, space, is_wanted) is flow:
        raise RewriteError(
            f"the earlier copy of what {describe(copy)} brings is overwritten in place, or lies "
            "beside other bytes than its user needs. Give that step a buffer of its own."
        )
    raise RewriteError(
        f"out of memory: {space.upper()} has no room to keep the {repeat.nbytes:,} B of "
        f"{describe(copy)} until then. Bring its uses together with hold_factor or fuse_layers, "
        f"or raise {space}_size."
    )


def forwarded(flow: Dataflow, space: p.Space, is_wanted: _Wanted, room: float = inf) -> Dataflow:
    """Drop the wanted repeats into one memory, as far as its buffers then fit `room` bytes.

    The bytes that are needed again soonest go first, since they hold the memory the least long.
    With nothing to drop, the result is `flow` itself.
    """
    holdings = flow.holdings
    repeats = [
        repeat
        for repeat in holdings.repeats
        if flow.tensors[repeat.again.buffer].space == space
        and is_wanted(flow, repeat)
        and not _rearranges(flow, repeat)
    ]
    if not repeats:
        return flow
    layout = _Layout(flow, space, holdings, room)
    dropped: defaultdict[int, list[Span]] = defaultdict(list)
    for repeat in sorted(repeats, key=lambda one: one.position - one.earlier.last_read):
        if layout.keep(repeat):
            dropped[repeat.position].append((repeat.start, repeat.start + repeat.nbytes))
    if not dropped:
        return flow
    steps = [
        (position, piece)
        for position, step in enumerate(flow.program)
        for piece in _trimmed(with_views(step, layout.view_of), dropped.get(position))
    ]
    were_read = {one.born for held in holdings.of_buffer.values() for one in held if one.readers}
    tensors = flow.tensors | layout.tensors()
    kept = _without_unread_copies(tensors, steps, were_read)
    numbered = [(flow.positions[at], step) for at, step in kept]
    return separated(Dataflow.of(tensors, numbered))


def _rearranges(flow: Dataflow, repeat: Repeat) -> bool:
    """Whether a read deals its bytes out to other PEs than they were on, so that it must stay."""

    def gatherers(holding: Holding) -> set[str]:
        steps = (flow.program[at] for at in holding.readers)
        return {step.name for step in steps if isinstance(step, p.Compute) and step.gathers}

    return gatherers(repeat.again) != gatherers(repeat.earlier) and bool(gatherers(repeat.again))


def _trimmed(step: p.Instruction, holes: list[Span] | None) -> list[p.Instruction]:
    if not holes:
        return [step]
    assert isinstance(step, p.Load | p.Read)
    return [piece_of(step, *span) for span in without(0, step.nbytes, merged(holes))]


def _without_unread_copies(
    tensors: dict[str, p.Tensor], steps: Numbered, were_read: set[int]
) -> Numbered:
    """Drop the copies that served only copies which are gone, as a spill's store does."""
    # Going backwards: whether each byte, as it is at this point, is read later.
    is_read: defaultdict[str, RangeMap[bool]] = defaultdict(RangeMap)
    for tensor in tensors.values():
        if tensor.purpose == "output":
            is_read[tensor.name].assign(0, tensor.nbytes, True)
    kept: Numbered = []
    for position, step in reversed(steps):
        if isinstance(step, p.Transfer) and position in were_read:
            pieces = (is_read[view.tensor].overlapping(*p.span_of(view)) for view in step.writes)
            if not any(read for found in pieces for *_, read in found):
                continue
        if isinstance(step, p.Step):
            for views, read in ((step.writes, False), (step.reads, True)):
                for view in views:
                    is_read[view.tensor].assign(*p.span_of(view), read)
        kept.append((position, step))
    return kept[::-1]


@dataclass(eq=False)
class _Overlay:
    """Buffers that lie over or beside each other, and so become one."""

    offsets: dict[str, int]  # of each member
    contents: dict[_Content, Span]
    span: Span  # of its bytes
    life: Span  # its first position, and one past its last

    @property
    def nbytes(self) -> int:
        return self.span[1] - self.span[0]

    def clashes_with(self, others: Iterable[_Timed]) -> bool:
        """Whether some bytes would have to hold two different things at once."""
        return any(
            low < end and start < high and born < until and since < last and value != held
            for (low, high, *value), (born, last) in others
            for (start, end, *held), (since, until) in self.contents.items()
        )

    def add(self, contents: Iterable[_Timed]) -> None:
        for content, life in contents:
            self.contents[content] = _hull(life, self.contents.get(content, life))


class _Layout:
    def __init__(self, flow: Dataflow, space: p.Space, holdings: Holdings, room: float) -> None:
        self._tensors, self._room = flow.tensors, room
        lives = flow.lifetimes(space)
        self._overlays: dict[str, _Overlay] = {}
        for name, (first, last) in lives.items():
            overlay = _Overlay({name: 0}, {}, (0, flow.tensors[name].nbytes), (first, last + 1))
            overlay.add(
                ((one.low, one.high, one.origin, one.base), (one.born, one.last_read))
                for one in holdings.of_buffer[name]
            )
            self._overlays[name] = overlay
        sizes = np.array([flow.tensors[name].nbytes for name in lives])
        self._in_use = bytes_in_use(sizes, *np.array(list(lives.values())).T)

    def keep(self, repeat: Repeat) -> bool:
        """Lay a repeat's target over the earlier buffer, unless that is unsafe or too large."""
        earlier, again = repeat.earlier, repeat.again
        if len(self._overlays[earlier.buffer].offsets) < len(self._overlays[again.buffer].offsets):
            earlier, again = again, earlier  # the overlay with fewer members is the one to move
        fixed, moving = self._overlays[earlier.buffer], self._overlays[again.buffer]
        base = fixed.offsets[earlier.buffer] + earlier.base
        shift = base - moving.offsets[again.buffer] - again.base
        # The bytes must now survive from the earlier write to the copy that is left out.
        kept = base + repeat.first, base + repeat.first + repeat.nbytes, again.origin, base
        bridge = kept, (repeat.earlier.born, repeat.position)
        if fixed is moving:
            if shift or fixed.clashes_with([bridge]):
                return False
        else:
            moved = [(_shifted(content, shift), life) for content, life in moving.contents.items()]
            if fixed.clashes_with([bridge, *moved]):
                return False
            if moving.clashes_with([(_shifted(kept, -shift), bridge[1])]):
                return False
            if not self._join(fixed, moving, shift):
                return False
            fixed.add(moved)
        fixed.add([bridge])
        return True

    def view_of(self, view: p.View) -> p.View:
        overlay = self._overlays.get(view.tensor)
        if overlay is None or len(overlay.offsets) == 1:
            return view
        offset = view.offset + overlay.offsets[view.tensor] - overlay.span[0]
        return p.View(next(iter(overlay.offsets)), offset, view.nbytes)

    def tensors(self) -> dict[str, p.Tensor]:
        """Each overlay as one tensor, under the name of its first member."""
        tensors = {}
        for overlay in dict.fromkeys(self._overlays.values()):
            first = self._tensors[next(iter(overlay.offsets))]
            spans = (
                span
                for name, offset in overlay.offsets.items()
                for span in self._tensors[name].padding_spans(offset - overlay.span[0])
            )
            padding = padding_within(spans, 0, overlay.nbytes)
            tensors[first.name] = p.Tensor(
                first.name, first.space, 0, overlay.nbytes, padding=padding
            )
        return tensors

    def _join(self, fixed: _Overlay, moving: _Overlay, shift: int) -> bool:
        span = _hull(fixed.span, (moving.span[0] + shift, moving.span[1] + shift))
        growth = []  # between two neighbouring ends of their lives, the same bytes are added
        for start, stop in pairwise(sorted({*fixed.life, *moving.life})):
            before = sum(
                one.nbytes for one in (fixed, moving) if one.life[0] <= start < one.life[1]
            )
            if more := span[1] - span[0] - before:
                growth.append((self._in_use[start:stop], more))
        if any(more > 0 and in_use.max() + more > self._room for in_use, more in growth):
            return False
        for in_use, more in growth:
            in_use += more
        fixed.span, fixed.life = span, _hull(fixed.life, moving.life)
        for name, offset in moving.offsets.items():
            fixed.offsets[name], self._overlays[name] = offset + shift, fixed
        return True


def _hull(one: Span, other: Span) -> Span:
    return min(one[0], other[0]), max(one[1], other[1])


def _shifted(content: _Content, shift: int) -> _Content:
    low, high, origin, base = content
    return low + shift, high + shift, origin, base + shift
