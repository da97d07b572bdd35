"""Cutting DMAs up and joining them, and finding the steps that use their bytes."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from msgspec.structs import replace

from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.ranges import RangeMap, Span
from gpnpu_perf.npu.kernel.rewrites.refusal import RewriteError

T = TypeVar("T", bound=p.Transfer)


def piece_of(copy: T, low: int, high: int) -> T:
    """The DMA that moves only these bytes of another."""
    return replace(copy, reads=_cut(copy.reads, low, high), writes=_cut(copy.writes, low, high))


def as_one_copy(members: Sequence[p.Transfer], name: str | None = None) -> p.Transfer:
    """The DMA that does the work of adjacent ones. It is named for the first and the last."""
    first, last = members[0], members[-1]
    if len(members) == 1:
        return first
    return replace(
        first,
        name=name or f"{first.name} to {last.name.removeprefix(p.mnemonic(last) + ' ')}",
        reads=tuple(view for member in members for view in member.reads),
        writes=tuple(view for member in members for view in member.writes),
        layer=first.layer if all(member.layer == first.layer for member in members) else "",
    )


def equal_edges(copy: p.Transfer, count: int) -> list[int]:
    """The edges of `count` pieces, as equal as whole bytes allow."""
    if count > copy.nbytes:
        raise RewriteError(f"{copy.nbytes:,} B do not make {count:,} pieces. Ask for fewer.")
    return [copy.nbytes * index // count for index in range(count + 1)]


def unblocked(copy: T) -> T:
    """A blocking PLS transfer as a buffered one, which the step that uses it waits for."""
    return replace(copy, mode="buffered") if p.blocks(copy) else copy


def with_offsets(views: Sequence[p.View]) -> Iterator[tuple[p.View, int]]:
    """Each view of one side of a DMA, and where in the DMA it starts."""
    start = 0
    for view in views:
        yield view, start
        start += view.nbytes


def consumers(
    program: Sequence[p.Instruction], position: int, users: Iterable[int] | None = None
) -> Iterator[tuple[int, Span, int]]:
    """Each read of what a DMA delivers: the reader, the span of the DMA, and of the reader.

    The last is given as a shift: byte n of the DMA is byte n + shift of what the reader reads.
    `users` are the later steps that use its tensors, if they are known.
    """
    copy = program[position]
    assert isinstance(copy, p.Transfer)
    # Per tensor, what to add to an offset to get the DMA's byte; None once it is overwritten.
    delivered: dict[str, RangeMap[int | None]] = {view.tensor: RangeMap() for view in copy.writes}
    for view, start in with_offsets(copy.writes):
        delivered[view.tensor].assign(*p.span_of(view), start - view.offset)
    for at in range(position + 1, len(program)) if users is None else users:
        step = program[at]
        if not isinstance(step, p.Step):
            continue
        for view, start in with_offsets(step.reads):
            if view.tensor in delivered:
                for low, high, base in delivered[view.tensor].overlapping(*p.span_of(view)):
                    if base is not None:
                        yield at, (low + base, high + base), start - view.offset - base
        for view in step.writes:
            if view.tensor in delivered:
                delivered[view.tensor].assign(*p.span_of(view), None)


def overlap(a: p.View, b: p.View) -> bool:
    return (
        a.tensor == b.tensor and a.offset < b.offset + b.nbytes and b.offset < a.offset + a.nbytes
    )


def _cut(views: Sequence[p.View], low: int, high: int) -> tuple[p.View, ...]:
    if len(views) == 1 and 0 <= low < high <= (view := views[0]).nbytes:
        return (p.View(view.tensor, view.offset + low, high - low, view.strides),)
    return tuple(
        view.part(max(low - start, 0), min(high - start, view.nbytes) - max(low - start, 0))
        for view, start in with_offsets(views)
        if start < high and low < start + view.nbytes
    )
