"""Addresses for tensors, so that two share bytes only if they are never live together."""

from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate

import numpy as np
from msgspec.structs import replace

from gpnpu_perf.npu.kernel.loops import fitting
from gpnpu_perf.npu.kernel.program import ON_CHIP, Instruction, Loop, Step, Tensor, with_views
from gpnpu_perf.npu.kernel.stream import Order, Stream
from gpnpu_perf.npu.kernel.uses import Uses
from gpnpu_perf.trace.timeline import Array

Lifetime = tuple[int, int]


def lifetimes(program: Sequence[Instruction]) -> dict[str, Lifetime]:
    """Per tensor, the first and last position at which anything may touch it.

    Positions count each loop's body once, and what a loop touches lives through all of it.
    """
    steps: list[Instruction] = []
    lengths = []
    for instruction in program:
        body = list(_last_iteration([instruction])) if isinstance(instruction, Loop) else None
        lengths.append(len(body) if body else 1)
        steps += body or (instruction,)
    ends = np.cumsum(lengths, dtype=np.int64)
    first = np.repeat(ends - np.array(lengths, np.int64), lengths)
    last = np.append(np.repeat(ends - 1, lengths), len(steps))[Order(Stream.of(steps)).retired_at]
    uses, views = Uses.of(steps)
    names = dict.fromkeys([view.tensor for view in views])
    born, dies = np.full(len(names), len(steps)), np.zeros(len(names), np.int64)
    np.minimum.at(born, uses.memory, first[uses.position])
    np.maximum.at(dies, uses.memory, last[uses.position])
    return dict(zip(names, zip(born.tolist(), dies.tolist(), strict=True), strict=True))


def _last_iteration(
    block: Sequence[Instruction], last: tuple[int, ...] = ()
) -> Iterator[Instruction]:
    """Each loop's body once. A step's waits by bytes are those of its first iteration too.

    Queues complete in order, so a wait for the last tile of a copy is a wait for all of them.
    """
    for one in block:
        if isinstance(one, Loop):
            yield from _last_iteration(one.body, (*last, one.count - 1))
        elif isinstance(one, Step):
            step = with_views(one, lambda view: view.at(last))
            fills, uses = step.after_fills + one.after_fills, step.after_uses + one.after_uses
            yield replace(step, after_fills=fills, after_uses=uses)
        else:
            yield one


def place(
    tensors: Sequence[Tensor], program: Sequence[Instruction], pinned: Collection[str]
) -> tuple[Tensor, ...]:
    """Give every tensor that is not pinned an address. DDR is filled in the order given."""
    lives, in_ddr = lifetimes(program), [t for t in tensors if t.space == "ddr"]
    top = max((t.address + t.nbytes for t in in_ddr if t.name in pinned), default=0)
    addresses = end_to_end([t for t in in_ddr if t.name not in pinned], top)
    for space in ON_CHIP:
        used = [t for t in tensors if t.space == space and t.name in lives]
        used.sort(key=lambda t: (lives[t.name][0], -t.nbytes))
        columns = np.array([(t.address, t.nbytes, *lives[t.name]) for t in used], np.int64)
        given, nbytes, born, dies = columns.reshape(-1, 4).T
        order = np.flatnonzero([t.name not in pinned for t in used])
        found = first_fit(nbytes, born, dies, order, given).tolist()
        addresses |= {t.name: address for t, address in zip(used, found, strict=True)}
    return tuple(replace(t, address=addresses.get(t.name, t.address)) for t in tensors)


def end_to_end(tensors: Sequence[Tensor], start: int) -> dict[str, int]:
    """Addresses for tensors that are all live at once."""
    addresses = accumulate((tensor.nbytes for tensor in tensors), initial=start)
    return {tensor.name: address for tensor, address in zip(tensors, addresses, strict=False)}


def first_fit(
    nbytes: Array,
    born: Array,
    dies: Array,
    order: Array,
    pinned: Array | None = None,
    blocks: Array | None = None,
    stay_below: int = 0,
) -> Array:
    """Give each buffer of `order` in turn the lowest address that is free for its whole life.

    Buffer n lives from position `born[n]` to `dies[n]`. If it is not in `order`, it lies at
    `pinned[n]`. The memory has no end, so the caller decides what a buffer beyond its own means.

    `blocks` are the edges of runs in `order` that move as one, and keep their distances in
    `pinned`. A buffer or a block stays there if those bytes are free and below `stay_below`.
    """
    # Sorted by birth, only a slice of the buffers can be live together with one.
    by_birth = born.argsort(kind="stable")
    rank = by_birth.argsort()
    nbytes, born, dies, order = nbytes[by_birth], born[by_birth], dies[by_birth], rank[order]
    address = np.zeros(len(nbytes), np.int64) if pinned is None else pinned[by_birth]
    near = np.searchsorted(np.maximum.accumulate(dies), born), np.searchsorted(born, dies, "right")
    buffers = np.column_stack([nbytes, born, dies, *near]).astype(np.int64)
    edges = np.arange(len(order) + 1) if blocks is None else blocks
    turns = order.astype(np.int64).data, edges.astype(np.int64).data
    fitting.fit_in_turn(buffers.data, *turns, stay_below, address.data)
    return address[rank]


def lowest_gap(nbytes: int, starts: Array, sizes: Array) -> int:
    return int(fitting.lowest_gap(nbytes, starts.data, sizes.data))


def bytes_in_use(nbytes: Array, born: Array, dies: Array) -> Array:
    """Per position, the bytes of the buffers that are live there."""
    change = np.zeros(int(dies.max(initial=0)) + 2, np.int64)
    np.add.at(change, born, nbytes)
    np.add.at(change, dies + 1, -nbytes)
    return np.cumsum(change)
