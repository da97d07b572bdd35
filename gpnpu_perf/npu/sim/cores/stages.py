"""One kernel as a stage for each core: some layers, and the hand-overs through DDR between them.

Each core lays out its OCM and LRM as the whole kernel does. What a stage reads and an earlier one
left on chip must therefore be put back in its place. Weights that were fetched ahead are simply
fetched by the stage that uses them. Results are stored by one core and loaded by the other.
"""

import dataclasses
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from itertools import count, pairwise
from typing import cast

from msgspec.structs import replace

from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.machine import Machine
from gpnpu_perf.npu.kernel import Kernel
from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.ranges import Span, merged, without
from gpnpu_perf.npu.kernel.rewrites.dataflow import open_regions
from gpnpu_perf.npu.kernel.rewrites.waits import without_races
from gpnpu_perf.npu.kernel.unroll import unrolled_program
from gpnpu_perf.npu.sim.cores.cuts import Piece, Producers, balanced, layer_starts

RECEIVING, SENDING = "take over", "hand over"  # the regions around a stage's own
_LEAST_STAGING_BYTES, _MOST_STAGING_BYTES = 1024, 128 * 1024


def stages_of(
    kernel: Kernel, machine: Machine, cores: int, repeat: int
) -> tuple[list[Kernel], set[str]]:
    """A kernel for each core, and the tensors in DDR that one core writes and another uses."""
    program = unrolled_program(kernel)
    starts, producers = layer_starts(kernel, program, cores), Producers(program)
    weights = sum(tensor.nbytes for tensor in kernel.tensors if tensor.purpose == "constant")
    warm = repeat > 1 and 2 * weights <= cores * machine.ocm_size
    cuts = balanced(starts, kernel, producers, machine, cores, warm=warm)
    splitter = _Splitter(kernel, machine, program, producers, cuts)
    programs = [splitter.stage(core) for core in range(cores)]

    used = list(map(p.tensors_used, programs))
    stores = (step for program in programs for step in program if isinstance(step, p.Store))
    stored = {view.tensor for step in stores for view in step.writes}
    shared = {name for name in stored if sum(name in each for each in used) > 1}
    kernels = []
    for steps, names in zip(programs, used, strict=True):
        # To one core's check, what another core fills is an input. `races` checks the rest.
        tensors = tuple(
            replace(tensor, purpose="input") if name in shared else tensor
            for name, tensor in splitter.tensors.items()
            if name in names
        )
        stage = dataclasses.replace(kernel, tensors=tensors, program=steps)
        # The new transfers need waits, and some that the others had went to other stages.
        kernels.append(without_races(stage, machine))
    return kernels, shared


class _Splitter:
    def __init__(
        self,
        kernel: Kernel,
        machine: Machine,
        program: list[p.Instruction],
        producers: Producers,
        cuts: list[int],
    ) -> None:
        self.tensors = dict(kernel.tensor_named)
        self._name, self._ocm_size = kernel.name, machine.ocm_size
        self._program, self._producers, self._cuts = program, producers, cuts
        self._names, self._regions = p.UniqueNames(self.tensors), open_regions(program)
        self._free_ddr = kernel.footprint("ddr")
        self._flow_ids = count(len(program) + 1)
        self._mailboxes: dict[tuple[int, str], str] = {}  # per sender and tensor, its copy in DDR
        self._read = {piece.writer for piece in producers.last_reader}
        self._needs = [self._needed(*stage) for stage in pairwise(cuts)]

    def stage(self, core: int) -> tuple[p.Instruction, ...]:
        (first, stop), (positions, taken) = self._cuts[core : core + 2], self._needs[core]
        steps = [step for step in self._program[first:stop] if isinstance(step, p.Step)]
        ahead = [self._program[at] for at in positions if at < first]
        fetches = [replace(step, after=()) for step in ahead if isinstance(step, p.Transfer)]
        filled = [view for step in fetches for view in step.writes]
        receiving = [*fetches, *self._hand_overs(taken, filled, sends=False)]
        sent = [each for _, later in self._needs for each in later if first <= each.writer < stop]
        body = [self._program[at] for at in positions if at >= first]
        program = [
            *_region(RECEIVING, receiving, steps[0].pc),
            *(self._program[enter] for enter in self._regions[first]),
            *body,
            *(p.Leave() for _ in self._regions[stop]),
            *_region(SENDING, list(self._hand_overs(sent, [], sends=True)), steps[-1].pc),
        ]
        return tuple(_with_own_waits(program))

    def _needed(self, first: int, stop: int) -> tuple[list[int], list[Piece]]:
        """The positions that a stage runs, and the results that it takes from earlier stages."""
        producers, wanted, positions, taken = self._producers, set(), [], []
        for at in reversed(range(stop)):
            for_others = producers.is_fetch[at] and at in self._read
            if at in wanted or (at >= first and not for_others):
                positions.append(at)
                for piece in producers.inputs[at]:
                    if producers.is_fetch[piece.writer]:
                        wanted.add(piece.writer)
                    elif piece.writer < first:
                        taken.append(piece)
        return positions[::-1], taken

    def _hand_overs(
        self, pieces: list[Piece], in_use: list[p.View], *, sends: bool
    ) -> Iterator[p.Transfer]:
        """Stores of these results, or loads. What is in LRM passes through free room in OCM."""
        spans: defaultdict[tuple[int, str], list[Span]] = defaultdict(list)
        for piece in pieces:
            sender = bisect_right(self._cuts, piece.writer) - 1
            spans[sender, piece.tensor].append((piece.low, piece.high))
        moves = [
            (p.View(name, low, high - low), self._mailbox(sender, name))
            for (sender, name), each in spans.items()
            for low, high in merged(each)
        ]
        in_lrm = [move for move in moves if self.tensors[move[0].tensor].space == "lrm"]
        for view, mailbox in moves:
            if self.tensors[view.tensor].space == "ocm":
                in_use = [*in_use, view]
                yield self._transfer(
                    p.Store if sends else p.Load, view, replace(view, tensor=mailbox)
                )
        if not in_lrm:
            return
        room = self._staging_room(in_use, sum(view.nbytes for view, _ in in_lrm))
        address = room.start
        for whole, mailbox in in_lrm:
            for view in whole.split(-(-whole.nbytes // min(len(room), _MOST_STAGING_BYTES))):
                address = address if address + view.nbytes <= room.stop else room.start
                staged, far = self._staged(view, address), replace(view, tensor=mailbox)
                address += view.nbytes
                if sends:
                    yield self._transfer(p.Write, view, staged)
                    yield self._transfer(p.Store, staged, far)
                else:
                    yield self._transfer(p.Load, staged, far)
                    yield self._transfer(p.Read, view, staged)

    def _transfer(self, kind: type[p.Transfer], near: p.View, far: p.View) -> p.Transfer:
        """`near` is the end that is closer to the array."""
        source, target = (near, far) if kind in (p.Store, p.Write) else (far, near)
        name = f"{kind.__name__.lower()} {p.base_name(near.tensor)}"
        step = kind(name=name, reads=(source,), writes=(target,), flow=next(self._flow_ids))
        return replace(step, mode="buffered") if isinstance(step, p.Read | p.Write) else step

    def _mailbox(self, sender: int, name: str) -> str:
        if (sender, name) not in self._mailboxes:
            mailbox = self._names.claim(f"{p.base_name(name)}@from core {sender}")
            self._mailboxes[sender, name] = mailbox
            on_chip = self.tensors[name]
            self.tensors[mailbox] = replace(
                on_chip, name=mailbox, space="ddr", address=self._free_ddr
            )
            self._free_ddr += on_chip.nbytes
        return self._mailboxes[sender, name]

    def _staged(self, view: p.View, address: int) -> p.View:
        name = self._names.claim(f"{p.base_name(view.tensor)}@staged {len(self.tensors)}")
        padding = self.tensors[view.tensor].padding_in(view.offset, view.nbytes)
        self.tensors[name] = p.Tensor(name, "ocm", address, view.nbytes, padding=padding)
        return p.View(name, 0, view.nbytes)

    def _staging_room(self, in_use: list[p.View], wanted: int) -> range:
        """The lowest free part of OCM that holds `wanted` bytes, or else the largest."""
        taken = merged(
            (tensor.address + view.offset, tensor.address + view.offset + view.nbytes)
            for view in in_use
            if (tensor := self.tensors[view.tensor]).space == "ocm"
        )
        gaps = (range(*gap) for gap in without(0, self._ocm_size, taken))
        room = max(gaps, key=lambda gap: min(len(gap), wanted), default=range(0))
        if len(room) < min(wanted, _LEAST_STAGING_BYTES):
            raise GpnpuError(
                f"kernel '{self._name}' cannot be split: OCM is full between two layers, so their "
                "results cannot leave LRM. Raise ocm_size, or use --parallel batch."
            )
        return room


def _region(name: str, transfers: list[p.Transfer], pc: int) -> list[p.Instruction]:
    steps = [cast(p.Instruction, replace(step, pc=pc, code_bytes=0)) for step in transfers]
    return [p.Enter(name), *steps, p.Leave()] if steps else []


def _with_own_waits(program: list[p.Instruction]) -> Iterator[p.Instruction]:
    """A step no longer waits for a DMA that went to another core."""
    issued = {step.flow for step in program if isinstance(step, p.Transfer)}
    for step in program:
        if isinstance(step, p.Step) and not issued.issuperset(step.after):
            step = replace(step, after=tuple(filter(issued.__contains__, step.after)))
        yield step
