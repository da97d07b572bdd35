"""Weights that travel packed, and are unpacked on the array."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from math import ceil

from msgspec.structs import replace

from gpnpu_perf.machine import Machine
from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.model import Kernel, describe
from gpnpu_perf.npu.kernel.ranges import RangeMap
from gpnpu_perf.npu.kernel.rewrites.cutting import overlap, piece_of, with_offsets
from gpnpu_perf.npu.kernel.rewrites.draft import Draft, drafting
from gpnpu_perf.npu.kernel.rewrites.refusal import RewriteError
from gpnpu_perf.npu.kernel.rewrites.selectors import Selection

UNPACK_CYCLES = 2  # assumed: a shift and a mask for each byte that a PE makes


def pack_weights(
    kernel: Kernel,
    copies: Selection | None = None,
    bits: float = 4,
    *,
    cycles: float = UNPACK_CYCLES,
    machine: Machine | None = None,
) -> Kernel:
    """Store `bits` for each byte of these loads, by default all loads of constants.

    A PE spends `cycles` on the ALU for each byte that it unpacks, just before the first use.

        load w (8 KB); read w (8 KB); matmul  ->  load w (4 KB); read w (4 KB); unpack w; matmul

    Buffers keep their room. The weights change, so the result is free of hazards, but is not
    proved equal.
    """
    with drafting(kernel, machine, "pack weights") as draft:
        if not isinstance(bits, int | float) or not 0 < bits < 8:
            raise RewriteError(f"bits is {bits!r}. Choose more than 0 and less than 8.")
        if not isinstance(cycles, int | float) or not 0 <= cycles <= 1e6:
            raise RewriteError(f"the cycles to unpack are {cycles!r}. Choose 0 to a million.")
        packer = _Packer(draft, bits / 8, cycles / kernel.pes)
        program = list(packer.packed(_loads_of_weights(draft, copies)))
        return draft.finish_unproved(packer.tensors, program)


def _loads_of_weights(draft: Draft, copies: Selection | None) -> set[int]:
    loads = draft.index.steps("*" if copies is None else copies, p.Load, "load")
    stored = {v.tensor for step in draft.program if isinstance(step, p.Store) for v in step.writes}

    def holds_weights(view: p.View) -> bool:
        is_meant = copies is not None or draft.tensors[view.tensor].purpose == "constant"
        return is_meant and view.tensor not in stored

    if weights := {at for at in loads if all(map(holds_weights, draft.copy_at(at).reads))}:
        return weights
    raise RewriteError("no such load brings weights. Name a load of bytes that are never stored.")


class _Packer:
    """A load's packed bytes lie at the start of its target, and so do a read's."""

    def __init__(self, draft: Draft, share: float, cycles_per_byte: float) -> None:
        self._program, self.tensors = draft.flow.program, dict(draft.flow.tensors)
        self._share, self._cycles_per_byte = share, cycles_per_byte
        # Per buffer in OCM: the packed load, and what to add to an offset to get its byte.
        self._held: defaultdict[str, RangeMap[tuple[p.Load, int] | None]] = defaultdict(RangeMap)
        self._waiting: defaultdict[str, list[p.Compute]] = defaultdict(list)  # per buffer in LRM

    def packed(self, loads: Collection[int]) -> Iterator[p.Instruction]:
        for position, step in enumerate(self._program):
            if isinstance(step, p.Step):
                yield from self._unpacking_for(step)
            if isinstance(step, p.Load | p.Write):
                load = step if position in loads and isinstance(step, p.Load) else None
                for view, start in with_offsets(step.writes):
                    held = (load, start - view.offset) if load else None
                    self._held[view.tensor].assign(*p.span_of(view), held)
                yield self._packed_load(load) if load else step
            elif isinstance(step, p.Read | p.Store):
                yield from self._packed_reads(step)
            else:
                yield step

    def _packed_load(self, load: p.Load) -> p.Load:
        for view in load.reads + load.writes:  # padding is packed too, so it is no longer there
            tensor = self.tensors[view.tensor]
            if tensor.space == "ddr" or view.nbytes == tensor.nbytes:
                self.tensors[view.tensor] = replace(tensor, padding=())
        return piece_of(load, 0, ceil(load.nbytes * self._share))

    def _packed_reads(self, read: p.Read | p.Store) -> list[p.Instruction]:
        """One read for each load that it takes bytes from."""
        spans: list[tuple[int, int, tuple[p.Load, int] | None]] = []
        for view, start in with_offsets(read.reads):
            shift = start - view.offset
            for low, high, held in self._held[view.tensor].covering(*p.span_of(view), None):
                source = (held[0], held[1] - shift) if held else None
                first = spans.pop()[0] if spans and spans[-1][2] == source else low + shift
                spans.append((first, high + shift, source))
        if not any(source for _, _, source in spans):
            return [read]
        if isinstance(read, p.Store):
            raise RewriteError(f"{describe(read)} stores these bytes. Pack only what is read.")
        pieces = []
        for low, high, source in spans:
            piece = piece_of(read, low, high)
            pieces.append(self._packed_read(piece, source[0], low + source[1]) if source else piece)
        # The queue is in order, so a wait for the last piece is a wait for all.
        return [*(replace(piece, flow=0) for piece in pieces[:-1]), pieces[-1]]

    def _packed_read(self, read: p.Read, load: p.Load, start: int) -> p.Read:
        stop = ceil((start + read.nbytes) * self._share)
        first = min(ceil(start * self._share), stop - 1)
        sources, pairs = piece_of(load, first, stop).writes, []
        for view, at in with_offsets(sources):
            cut = piece_of(read, at, at + view.nbytes).writes
            pairs += [(view.part(skip, part.nbytes), part) for part, skip in with_offsets(cut)]
        reads, writes = zip(*pairs, strict=True)
        unpack = p.Compute(
            name=f"unpack {read.name.removeprefix('read ')}",
            reads=writes,
            writes=read.writes,
            after=(read.flow,) if read.mode == "buffered" else (),
            alu=ceil(read.nbytes * self._cycles_per_byte),
            source=read.source,
            layer=read.layer,
        )
        for view in read.writes:
            self._waiting[view.tensor].append(unpack)
        return replace(read, reads=reads, writes=writes)

    def _unpacking_for(self, step: p.Step) -> Iterator[p.Compute]:
        for view in step.reads + step.writes:
            waiting = self._waiting.get(view.tensor)
            for unpack in dict.fromkeys(waiting) if waiting else ():
                if any(overlap(view, target) for target in unpack.writes):
                    for target in unpack.writes:
                        self._waiting[target.tensor].remove(unpack)
                    yield replace(unpack, pc=step.pc)
