"""Rewrites that change which bytes make up a copy: joining, cutting, and leaving padding out."""

from bisect import bisect_left
from collections import defaultdict
from itertools import pairwise

from msgspec.structs import replace

from gpnpu_perf.machine import Machine
from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.model import Kernel, describe
from gpnpu_perf.npu.kernel.ranges import Span, merged, padding_within, without
from gpnpu_perf.npu.kernel.rewrites.cutting import (
    as_one_copy,
    consumers,
    equal_edges,
    piece_of,
    unblocked,
    with_offsets,
)
from gpnpu_perf.npu.kernel.rewrites.draft import Draft, drafting
from gpnpu_perf.npu.kernel.rewrites.refusal import RewriteError
from gpnpu_perf.npu.kernel.rewrites.selectors import Selection, Selector
from gpnpu_perf.npu.kernel.rewrites.timing import require_sources_ready


def coalesce_copies(
    kernel: Kernel,
    copies: Selection,
    *,
    groups: int = 1,
    name: str | None = None,
    machine: Machine | None = None,
) -> Kernel:
    """Make one DMA, or `groups` of them, of copies whose sources are adjacent.

    before: load a, f(a), load b, g(b)          after: load a and b, f(a), g(b)

    Members inherit their group's flow id. It is issued where the first of them was; a store or
    a write, where the last was.
    """
    with drafting(kernel, machine, "coalesce") as draft:
        positions = draft.index.steps(copies, p.Transfer, "copy")
        positions.sort(key=lambda at: draft.address_of(draft.copy_at(at).reads[0]))
        if groups != 1 and (not isinstance(groups, int) or not 1 < groups < len(positions)):
            raise RewriteError(f"groups is {groups!r}. Choose fewer than the copies, from 1.")
        for low, high in pairwise(len(positions) * n // groups for n in range(groups + 1)):
            if groups == 1 or high - low > 1:
                _join(draft, positions[low:high], name)
        return draft.finish()


def split_copy(
    kernel: Kernel, copy: Selector, bands: int, *, machine: Machine | None = None
) -> Kernel:
    """Cut a copy into bands, so that each consumer waits only for the bands that it reads.

    before: load x, f(x0), f(x1)                after: load x0, load x1, f(x0), f(x1)

    The cuts fall between consumers where they can. A copy that reads across a cut is cut too.
    """
    with drafting(kernel, machine, "split") as draft:
        position = draft.index.step(copy, p.Transfer, "copy")
        if not isinstance(bands, int) or bands < 2:
            raise RewriteError(f"bands is {bands!r}. Choose a whole number from 2.")
        pending = defaultdict(set, {position: set(_cuts_between_consumers(draft, position, bands))})
        while pending:
            at = min(pending)
            inside = sorted(pending.pop(at))
            for reader, (low, high), shift in consumers(draft.program, at):
                crossed = inside[bisect_left(inside, low + 1) : bisect_left(inside, high)]
                if crossed and isinstance(draft.program[reader], p.Transfer):
                    pending[reader].update(cut + shift for cut in crossed)
            _cut_up(draft, at, inside)
        return draft.finish()


def drop_padding(
    kernel: Kernel, copies: Selection = "*", *, min_bytes: int = 1, machine: Machine | None = None
) -> Kernel:
    """Leave the padding out of copies. Tensors keep their layout.

    before: load [a, padding, b, padding]       after: load a, load b

    Padding in the middle of a copy makes two DMAs of it, so it goes only from `min_bytes` up.
    """
    with drafting(kernel, machine, "drop padding") as draft:
        positions = sorted(draft.index.steps(copies, p.Transfer, "copy"))
        _pass_padding_on(draft, set(positions))
        trimmed = [at for at in positions if _trim(draft, at, min_bytes)]
        if not trimmed:
            raise RewriteError("those copies move none. Declare it with `padding=` on a tensor.")
        return draft.finish()


def _join(draft: Draft, positions: list[int], name: str | None) -> None:
    _require_one_run(draft, [draft.copy_at(at) for at in positions])
    if not isinstance(draft.copy_at(positions[0]), p.Store):
        _line_up_targets(draft, positions)
    whole = as_one_copy([draft.copy_at(at) for at in positions], name)
    place = max(positions)
    if isinstance(whole, p.Load | p.Read):
        place = min(positions)
        for position in positions:
            require_sources_ready(draft, position, place, ahead=set())
    whole = draft.issue(place, whole)
    for position in positions:
        draft.remove(position, whole)


def _require_one_run(draft: Draft, members: list[p.Transfer]) -> None:
    if len(members) < 2:
        raise RewriteError(f"only {describe(members[0])} is selected. Select two or more copies.")
    for a, b in pairwise(members):
        if type(a) is not type(b):
            raise RewriteError(
                f"{describe(a)} is a {p.mnemonic(a)} and {describe(b)} is a {p.mnemonic(b)}. "
                "Select copies of one kind."
            )
        fixed = {"sources": (a.reads[0], b.reads[0])}
        if isinstance(a, p.Store):
            fixed["targets"] = (a.writes[0], b.writes[0])
        for side, (first, second) in fixed.items():
            if draft.address_of(first) + a.nbytes != draft.address_of(second):
                raise RewriteError(
                    f"the {side} of {describe(a)} and {describe(b)} are not adjacent. "
                    "Select copies that together move one run of bytes."
                )


def _line_up_targets(draft: Draft, positions: list[int]) -> None:
    """Lay the targets end to end. Finishing the draft finds an address for the row."""
    for position in positions:
        draft.relocate([position], "writes")
    address = 0
    lined_up: set[str] = set()
    for view in (view for at in positions for view in draft.copy_at(at).writes):
        if view.tensor not in lined_up:
            moved = replace(draft.tensors[view.tensor], address=address - view.offset)
            draft.tensors[view.tensor] = moved
            lined_up.add(view.tensor)
        address += view.nbytes


def _cuts_between_consumers(draft: Draft, position: int, bands: int) -> list[int]:
    copy = draft.copy_at(position)
    equal = equal_edges(copy, bands)[1:-1]
    edges = {edge for _, span, _ in consumers(draft.program, position) for edge in span}
    inner = sorted(edges - {0, copy.nbytes})
    if len(inner) < len(equal):
        return equal
    cuts: list[int] = []
    for done, cut in enumerate(equal):
        start = inner.index(cuts[-1]) + 1 if cuts else 0
        leaving_enough = inner[start : len(inner) - len(equal) + done + 1]
        cuts.append(min(leaving_enough, key=lambda edge: abs(edge - cut)))
    return cuts


def _cut_up(draft: Draft, position: int, cuts: list[int]) -> None:
    copy = unblocked(draft.copy_at(position))
    bands = [
        draft.issue(position, piece_of(copy, *span)) for span in pairwise([0, *cuts, copy.nbytes])
    ]
    # A wait for a whole load would undo the split; the consumers have waits of their own.
    draft.remove(position, bands[0] if isinstance(copy, p.Load | p.Read) else bands[-1])


def _pass_padding_on(draft: Draft, selected: set[int]) -> None:
    """Bytes that are no longer delivered must be padding wherever they would have gone."""
    reached: set[str] = set()
    for position in range(min(selected), len(draft.program)):
        copy = draft.program[position]
        if isinstance(copy, p.Transfer) and (
            position in selected or any(p.base_name(view.tensor) in reached for view in copy.reads)
        ):
            _declare_padding_in_targets(draft, position)
            reached.update(p.base_name(view.tensor) for view in copy.writes)


def _declare_padding_in_targets(draft: Draft, position: int) -> None:
    for index, source in enumerate(draft.copy_at(position).reads):
        target = draft.copy_at(position).writes[index]
        padding = _padding(draft, source, 0)
        declared = _padding(draft, target, 0)
        if not any(without(*span, declared) for span in padding):
            continue
        if draft.tensors[target.tensor].purpose != "scratch":
            continue
        draft.separate([target.tensor])
        target = draft.copy_at(position).writes[index]
        tensor = draft.tensors[target.tensor]
        # What another step writes there is data, and must not pass for padding.
        data = merged(
            (view.offset - target.offset, view.offset + view.nbytes - target.offset)
            for at in draft.users[target.tensor]
            for view in getattr(draft.program[at], "writes", ())
            if at != position and view.tensor == target.tensor
        )
        spans = (left for span in padding for left in without(*span, data))
        added = [(target.offset + low, target.offset + high) for low, high in spans]
        every = padding_within(added + tensor.padding_spans(0), 0, tensor.nbytes)
        draft.tensors[tensor.name] = replace(tensor, padding=every)


def _trim(draft: Draft, position: int, min_bytes: int) -> bool:
    copy = draft.copy_at(position)
    spans = (span for pair in with_offsets(copy.writes) for span in _padding(draft, *pair))
    holes = [
        (low, high)
        for low, high in merged(spans)
        if high - low >= min_bytes or low == 0 or high == copy.nbytes
    ]
    if holes:
        pieces = [draft.issue(position, piece_of(copy, *s)) for s in without(0, copy.nbytes, holes)]
        draft.remove(position, pieces[-1] if pieces else None)
    return bool(holes)


def _padding(draft: Draft, view: p.View, start: int) -> list[Span]:
    """A view's padding, if its first byte is numbered `start`."""
    padding = draft.tensors[view.tensor].padding_in(view.offset, view.nbytes)
    return [(start + offset, start + offset + nbytes) for offset, nbytes in padding]
