"""Addresses for the buffers of a rewritten kernel, all from the first fit in `kernel.placement`.

An edit moves only the buffers that it made live longer. A new dataflow has all of them packed.
"""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import chain, pairwise
from operator import sub

import numpy as np
from msgspec.structs import replace

from gpnpu_perf.machine import Machine
from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.model import capacity
from gpnpu_perf.npu.kernel.placement import (
    Lifetime,
    bytes_in_use,
    first_fit,
    lifetimes,
    lowest_gap,
    place,
)
from gpnpu_perf.npu.kernel.rewrites.dataflow import Dataflow, connected_groups
from gpnpu_perf.npu.kernel.rewrites.refusal import OutOfMemory
from gpnpu_perf.npu.kernel.stream import offsets_of
from gpnpu_perf.trace.timeline import Array

_Tensors = dict[str, p.Tensor]


def place_buffers(
    tensors: _Tensors, program: Sequence[p.Instruction], unplaced: Iterable[str], machine: Machine
) -> _Tensors:
    """Fit the unplaced tensors between the others, or if there is no room, pack them all again."""
    lives = lifetimes(program)
    copies = (step for step in program if isinstance(step, p.Transfer) and len(step.reads) > 1)
    sides = (side for copy in copies for side in (copy.reads, copy.writes))
    # What one DMA moves must stay adjacent, so such tensors move as a block.
    adjacent = [(a.tensor, b.tensor) for side in sides for a, b in pairwise(side)]
    for space in p.ON_CHIP:
        used = {name: t for name, t in tensors.items() if t.space == space and name in lives}
        moving = [name for name in unplaced if name in used]
        if not moving:
            continue
        size = capacity(machine, space)
        placed = _between_the_others(used, connected_groups(moving, adjacent), lives, size)
        if _end(placed) > size:
            in_blocks = set(chain(*adjacent))
            rigid = {name: tensor for name, tensor in used.items() if name in in_blocks}
            pinned = _between_the_others(rigid, connected_groups(rigid, adjacent), lives, size=0)
            again = place(list((used | pinned).values()), program, pinned)
            placed = min(placed, {tensor.name: tensor for tensor in again}, key=_end)
        if _end(placed) > size:
            raise OutOfMemory(
                f"out of memory: '{moving[0]}' would raise the use of {space.upper()} to "
                f"{_end(placed):,} B, and {machine.name} has {size:,} B. Choose a later place, "
                f"move a part of the copy, or raise {space}_size."
            )
        tensors = tensors | placed
    return tensors


def _between_the_others(
    tensors: _Tensors, blocks: Iterable[list[str]], lives: dict[str, Lifetime], size: int
) -> _Tensors:
    """A block stays if its bytes are free and below `size`, or else goes as low as it fits."""
    number = {name: index for index, name in enumerate(tensors)}
    columns = [(tensor.address, tensor.nbytes, *lives[name]) for name, tensor in tensors.items()]
    address, nbytes, born, dies = np.array(columns, np.int64).reshape(-1, 4).T.copy()
    moving = [[number[name] for name in block] for block in blocks]
    order = np.array(list(chain(*moving)), np.int64)
    address = first_fit(nbytes, born, dies, order, address, offsets_of(moving), size)
    placed = zip(tensors.values(), address.tolist(), strict=True)
    return tensors | {t.name: replace(t, address=at) for t, at in placed if at != t.address}


def _end(tensors: _Tensors) -> int:
    return max(tensor.address + tensor.nbytes for tensor in tensors.values())


@dataclass(frozen=True)
class _Packing:
    """Buffer n has the bytes from `address[n]` to itself, from position `born[n]` to `dies[n]`."""

    names: list[str]
    nbytes: Array
    born: Array
    dies: Array
    address: Array


def packed_addresses(flow: Dataflow, machine: Machine) -> dict[str, int]:
    """An address for every on-chip buffer, whatever it had before."""
    packings = [_packed(flow, space, machine, margins=(1, 0)) for space in p.ON_CHIP]
    return {
        name: address
        for packing in packings
        for name, address in zip(packing.names, packing.address.tolist(), strict=True)
    }


def _packed(flow: Dataflow, space: p.Space, machine: Machine, margins: Sequence[int]) -> _Packing:
    """Pack with the first margin that fits. The last margin should be 0.

    A margin keeps each buffer's bytes free for that many compute steps before and after its uses.
    Its copies can then run under those steps, and need not wait for the buffer's neighbour in time.
    """
    lives, size = flow.lifetimes(space), capacity(machine, space)
    nbytes = np.array([flow.tensors[name].nbytes for name in lives], np.int64)
    first, last = np.array(list(lives.values()), np.int64).reshape(-1, 2).T
    computes = [at for at, step in flow.steps() if isinstance(step, p.Compute)]
    edges = np.array([0, *computes, len(flow.program)])
    for margin in margins:
        born, dies = first, last
        if margin:
            born = edges[np.maximum(np.searchsorted(edges, first) - margin, 0)]
            after = np.searchsorted(edges, last, "right") + margin - 1
            dies = edges[np.minimum(after, len(edges) - 1)]
        needed = int(bytes_in_use(nbytes, born, dies).max(initial=0))
        if needed > size:
            continue
        # Largest first wastes the least as a rule. In order of first use is the builder's way.
        for order in (np.argsort(-nbytes, kind="stable"), np.arange(len(nbytes))):
            address = first_fit(nbytes, born, dies, order)
            needed = int((address + nbytes).max(initial=0))
            if needed <= size:
                return _Packing(list(lives), nbytes, born, dies, address)
    raise OutOfMemory(
        f"out of memory: it would need {needed:,} B of {space.upper()}, and {machine.name} has "
        f"{size:,} B. Use smaller tiles, or raise {space}_size."
    )


class Allocator:
    """One on-chip memory, while a scheduler walks the program and fills buffers ahead of time.

    Every buffer starts with a *reservation*: bytes that are its own from where the program needs
    it. To be filled earlier, it must find bytes that nothing has reserved before its last use. So
    fetching ahead never takes the memory that a more urgent step needs.
    """

    def __init__(self, flow: Dataflow, space: p.Space, machine: Machine) -> None:
        packing = _packed(flow, space, machine, margins=(2, 1, 0))
        self.size = capacity(machine, space)
        self.placed: dict[str, int] = {}
        self._number = {name: number for number, name in enumerate(packing.names)}
        self._nbytes, self._address = packing.nbytes, packing.address.copy()
        # Buffers are numbered by first use, so those that start by a position are the lowest.
        self._born_by_its_death = np.searchsorted(packing.born, packing.dies, "right").tolist()
        self._last_end = [0] * len(packing.names)
        self._uses_left = flow.use_counts.copy()
        self._is_placed = np.zeros(len(packing.names), bool)
        self._first_unplaced = 0
        # Where the runs of placed buffers that have uses left start and end, ascending.
        self._edges: list[int] = []
        # A heap of the buffers whose last use is issued: until when it lasts, low and high.
        self._draining: list[tuple[int, int, int]] = []

    def advance_to(self, cycle: int) -> None:
        """No later call is about an earlier cycle."""
        while self._draining and self._draining[0][0] <= cycle:
            heappop(self._draining)

    def most_room(self) -> int:
        """No longer row of buffers finds room, at any cycle."""
        return int(max(map(sub, [*self._edges[::2], self.size], [0, *self._edges[1::2]])))

    def find(self, names: Collection[str], nbytes: int, cycle: int) -> int | None:
        """The lowest address at which a row of buffers has room from a cycle to its last use."""
        row, first = [self._number[name] for name in names], self._first_unplaced
        is_reserved = ~self._is_placed[first : max(self._born_by_its_death[one] for one in row)]
        is_reserved[[one - first for one in row]] = False
        reserved = first + is_reserved.nonzero()[0]
        draining = [edge for until, *span in self._draining if until > cycle for edge in span]
        low, high = np.array(draining + self._edges, np.int64).reshape(-1, 2).T
        starts = np.concatenate([self._address[reserved], low])
        address = lowest_gap(nbytes, starts, np.concatenate([self._nbytes[reserved], high - low]))
        return address if address + nbytes <= self.size else None

    def reservation(self, name: str) -> int:
        return int(self._address[self._number[name]])

    def free_at(self, address: int, nbytes: int, cycle: int) -> int:
        """The cycle, from the given one, at which the last users of some bytes are complete."""
        for until, low, high in self._draining:
            if until > cycle and low < address + nbytes and address < high:
                cycle = until
        return cycle

    def place(self, name: str, address: int) -> None:
        number = self._number[name]
        self.placed[name] = self._address[number] = address
        self._is_placed[number] = True
        self._toggle(address, address + int(self._nbytes[number]))
        while self._first_unplaced < len(self._number) and self._is_placed[self._first_unplaced]:
            self._first_unplaced += 1

    def use(self, name: str, end: int) -> None:
        """A step that uses the buffer is issued. After the last, its bytes may be given out."""
        number = self._number[name]
        end = self._last_end[number] = max(self._last_end[number], end)
        self._uses_left[name] -= 1
        if not self._uses_left[name]:
            span = self.placed[name], self.placed[name] + int(self._nbytes[number])
            self._toggle(*span)
            heappush(self._draining, (end, *span))

    def _toggle(self, low: int, high: int) -> None:
        """Add a buffer to the runs, or take it out. Buffers that have uses left never overlap."""
        for edge in (low, high):
            at = bisect_left(self._edges, edge)
            is_edge = self._edges[at : at + 1] == [edge]
            self._edges[at : at + is_edge] = [] if is_edge else [edge]
