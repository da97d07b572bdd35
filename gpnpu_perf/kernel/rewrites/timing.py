"""Rewrites that start a copy sooner."""

from itertools import pairwise

from msgspec.structs import replace

from gpnpu_perf.kernel import program as p
from gpnpu_perf.kernel.model import Kernel
from gpnpu_perf.kernel.rewrites.draft import Draft, drafting
from gpnpu_perf.kernel.rewrites.pieces import equal_edges, overlap, piece_of, unblocked
from gpnpu_perf.kernel.rewrites.refusal import RewriteError
from gpnpu_perf.kernel.rewrites.selectors import Selection, Selector, listed
from gpnpu_perf.kernel.validate import describe
from gpnpu_perf.machine import Machine


def issue_earlier(
    kernel: Kernel, copies: Selection, to: Selector, *, machine: Machine | None = None
) -> Kernel:
    """Issue copies at an earlier place, in the order given, into memory that is free from there.

    A blocking PLS transfer becomes a buffered one.
    """
    with drafting(kernel, machine, "issue earlier") as draft:
        place = draft.index.place(to)
        positions = draft.index.steps(copies, p.Transfer, "copy")
        for moved, position in enumerate(positions):
            require_sources_ready(draft, position, place, ahead=set(positions[:moved]))
            draft.rehome_targets(position)
        for position in positions:
            draft.remove(position, draft.issue(place, unblocked(draft.copy_at(position))))
        return draft.finish()


def preload_chunks(
    kernel: Kernel, read: Selector, at: Selection, *, machine: Machine | None = None
) -> Kernel:
    """Bring a read's bytes to LRM ahead of time: an equal chunk at each place, without waiting.

    A barrier joins the chunks before each all-to-all, and before the step that uses them.
    """
    with drafting(kernel, machine, "preload") as draft:
        position = draft.index.step(read, p.Read, "read")
        places = sorted(draft.index.place(place) for place in listed(at))
        if not places:
            raise RewriteError("`at` is empty. Give a place for each chunk.")
        draft.rehome_targets(position)
        whole = replace(draft.copy_at(position), mode="no_wait")
        for place, edges in zip(places, pairwise(equal_edges(whole, len(places))), strict=True):
            chunk = piece_of(whole, *edges)
            require_sources_ready(draft, position, place, ahead=set(), sources=chunk.reads)
            last = draft.issue(place, chunk)
        draft.remove(position, last)
        return draft.finish()


def require_sources_ready(
    draft: Draft, position: int, place: int, ahead: set[int], sources: tuple[p.View, ...] = ()
) -> None:
    copy = draft.copy_at(position)
    if place > position:
        raise RewriteError(f"{describe(copy)} comes before that place. Choose an earlier one.")
    sources = sources or copy.reads
    for at in reversed(range(place, position)):
        step = draft.program[at]
        if at in ahead or not isinstance(step, p.Step):
            continue
        if any(overlap(written, source) for written in step.writes for source in sources):
            raise RewriteError(
                f"{describe(copy)} needs what {describe(step)} writes, which comes later than "
                f"that place. It can be issued from {draft.index.place_selector(at + 1)!r}."
            )
