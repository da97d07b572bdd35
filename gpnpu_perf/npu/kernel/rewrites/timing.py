"""Rewrites that change when a copy starts, or when code is fetched."""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import pairwise
from typing import cast

from msgspec.structs import replace

from gpnpu_perf.machine import Machine
from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.model import Kernel, describe
from gpnpu_perf.npu.kernel.ranges import Span, merged, without
from gpnpu_perf.npu.kernel.rewrites.cutting import equal_edges, overlap, piece_of, unblocked
from gpnpu_perf.npu.kernel.rewrites.draft import Draft, drafting
from gpnpu_perf.npu.kernel.rewrites.refusal import RewriteError
from gpnpu_perf.npu.kernel.rewrites.selectors import Selection, Selector, listed


def issue_earlier(
    kernel: Kernel,
    copies: Selection,
    to: Selection | None = None,
    *,
    machine: Machine | None = None,
) -> Kernel:
    """Issue copies at an earlier place, in the order given, into memory that is free from there.

    before: f(a), load b, g(b)                  after: load b, f(a), g(b)

    `to` is one place, or a place for each copy. Without it, each goes as early as its sources
    allow. A blocking PLS transfer becomes a buffered one.
    """
    with drafting(kernel, machine, "issue earlier") as draft:
        positions = draft.index.steps(copies, p.Transfer, "copy")
        places: dict[int, int] = {}
        if to is None:
            for position in sorted(positions):
                places[position] = _earliest_place(draft, position, 0, places)
        else:
            for position, place in _paired(draft, positions, to).items():
                ahead = {other for other, at in places.items() if at <= place}
                require_sources_ready(draft, position, place, ahead)
                places[position] = place
        draft.relocate(places, "writes")
        _move_copies(draft, places)
        return draft.finish()


def issue_later(
    kernel: Kernel, copies: Selection, to: Selection, *, machine: Machine | None = None
) -> Kernel:
    """Issue copies at a later place, or each at its own, out of the way of more urgent ones.

    before: load b, load a, f(a), g(b)          after: load a, load b, f(a), g(b)
    """
    with drafting(kernel, machine, "issue later") as draft:
        places = _paired(draft, draft.index.steps(copies, p.Transfer, "copy"), to)
        for position, place in places.items():
            _require_targets_unused(draft, position, place)
            draft.relocate([position], "reads")
        _move_copies(draft, places)
        return draft.finish()


def preload_chunks(
    kernel: Kernel, read: Selector, at: Selection, *, machine: Machine | None = None
) -> Kernel:
    """Bring a read's bytes to LRM ahead of time: an equal chunk at each place, without waiting.

    before: f, g, read w, h(w)                  after: read w0, f, read w1, g, barrier, h(w)

    A barrier joins the chunks before each all-to-all, and before the step that uses them.
    """
    with drafting(kernel, machine, "preload") as draft:
        position = draft.index.step(read, p.Read, "read")
        places = sorted(draft.index.place(place) for place in listed(at))
        if not places:
            raise RewriteError("`at` is empty. Give a place for each chunk.")
        draft.relocate([position], "writes")
        whole = replace(draft.copy_at(position), mode="no_wait")
        for place, edges in zip(places, pairwise(equal_edges(whole, len(places))), strict=True):
            chunk = piece_of(whole, *edges)
            require_sources_ready(draft, position, place, ahead=set(), sources=chunk.reads)
            last = draft.issue(place, chunk)
        draft.remove(position, last)
        return draft.finish()


def double_buffer(kernel: Kernel, copies: Selection, *, machine: Machine | None = None) -> Kernel:
    """Run each copy under a neighbouring compute step, in a second buffer.

    before: read x0, f(x0), read x1, f(x1)      after: read x0, read x1, f(x0), f(x1)

    A load or a read is issued one step sooner, as far as its sources allow. A write or a store
    that the core waits for goes on under the next step.
    """
    with drafting(kernel, machine, "double-buffer") as draft:
        positions = sorted(draft.index.steps(copies, p.Transfer, "copy"))
        computes = [at for at, step in enumerate(draft.program) if isinstance(step, p.Compute)]
        waits = (step for step in draft.program if isinstance(step, p.Wait))
        awaited = {flow for wait in waits for flow in wait.after}
        chosen = [(at, draft.copy_at(at)) for at in positions]
        writes = [at for at, copy in chosen if isinstance(copy, p.Write) and p.blocks(copy)]
        stores = [at for at, copy in chosen if isinstance(copy, p.Store) and copy.flow in awaited]
        places: dict[int, int] = {}
        for kind in (p.Load, p.Read):  # a read can follow a load that has moved
            moving = []
            for position, copy in chosen:
                if isinstance(copy, kind) and (earlier := bisect_left(computes, position)):
                    place = computes[earlier - 1]
                    if _earliest_place(draft, position, place, places) == place:
                        places[position] = place
                        moving.append(position)
            draft.relocate(moving, "writes")
        if not (places or writes or stores[1:]):
            raise RewriteError(
                "none of those copies can move past a compute step. Select the loads that "
                "fill their sources too."
            )
        draft.relocate(writes + stores, "reads")
        # Each wait is now for the store before. The last stays, so the kernel ends as it did.
        for position, before in zip(stores[:-1], [None, *map(draft.copy_at, stores)], strict=False):
            draft.redirect_waits(position, before)
        _release_writes(draft, writes)
        _move_copies(draft, dict(sorted(places.items())))
        return draft.finish()


def warm_instruction_cache(
    kernel: Kernel, at: Selector, steps: Selection = "*", *, machine: Machine | None = None
) -> Kernel:
    """Touch the cold instruction lines of later steps, at a place where the core waits anyway.

    before: load x, wait, f(x) from cold code   after: load x, fetch the code of f, wait, f(x)
    """
    with drafting(kernel, machine, "warm the instruction cache") as draft:
        place, size = draft.index.place(at), draft.machine.icache_line_size
        selected = [draft.program[one] for one in draft.index.steps(steps, p.Step, "step")]
        warm = _lines(draft.program[:place], size)
        cold = [left for span in _lines(selected, size) for left in without(*span, warm)]
        if not cold:
            raise RewriteError("that code is cached by then. Choose an earlier place.")
        for first, stop in cold:
            nbytes = (stop - first) * size
            draft.insert(place, p.Fetch(name="warm cache", pc=first * size, code_bytes=nbytes))
        return draft.finish()


def _paired(draft: Draft, positions: list[int], to: Selection) -> dict[int, int]:
    places = [draft.index.place(place) for place in listed(to)]
    if len(places) not in (1, len(positions)):
        raise RewriteError(
            f"`to` has {len(places):,} places for {len(positions):,} copies. "
            "Give one place, or one for each."
        )
    return dict(zip(positions, places * (len(positions) // len(places)), strict=True))


def _move_copies(draft: Draft, places: dict[int, int]) -> None:
    for position, place in places.items():
        draft.remove(position, draft.issue(place, unblocked(draft.copy_at(position))))


def _earliest_place(draft: Draft, position: int, limit: int, moved: dict[int, int]) -> int:
    """The first place from `limit` at which a copy's sources are written or on their way."""
    sources, place = draft.copy_at(position).reads, limit
    for at in reversed(range(limit, position)):
        if at < place:
            break
        writes = getattr(draft.program[at], "writes", ())
        if any(overlap(written, source) for written in writes for source in sources):
            place = max(place, moved.get(at, at + 1))
    return place


def _require_targets_unused(draft: Draft, position: int, place: int) -> None:
    copy = draft.copy_at(position)
    if place <= position:
        raise RewriteError(f"{describe(copy)} comes after that place. Choose a later one.")
    for at in range(position + 1, place):
        step = draft.program[at]
        if isinstance(step, p.Step) and any(
            overlap(used, target) for used in step.reads + step.writes for target in copy.writes
        ):
            raise RewriteError(
                f"{describe(step)} uses the target of {describe(copy)}, and comes before that "
                f"place. It can be issued up to {draft.index.place_selector(at)!r}."
            )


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


def _release_writes(draft: Draft, positions: list[int]) -> None:
    """The core waits for each write when it issues the next, so two buffers are enough."""
    previous = None
    for position in positions:
        write = unblocked(draft.copy_at(position))
        if previous:
            draft.insert(position, p.Wait(name="wait", after=(previous.flow,), pc=previous.pc))
        draft.program[position] = previous = cast(p.Write, write)


def _lines(program: Iterable[p.Instruction], size: int) -> list[Span]:
    code = {p.lines_of(step, size) for step in program if isinstance(step, p.Step)}
    return merged((lines.start, lines.stop) for lines in code)
