"""Where each buffer lives: in LRM or OCM if there is room, and otherwise in DDR."""

from collections import Counter
from dataclasses import dataclass
from itertools import chain, repeat

import numpy as np

from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.machine import Machine
from gpnpu_perf.npu.compiler.graph import ceil_div
from gpnpu_perf.npu.compiler.layers import Buffer, Layer
from gpnpu_perf.npu.kernel.placement import Lifetime, bytes_in_use, first_fit
from gpnpu_perf.npu.kernel.program import Space
from gpnpu_perf.trace.timeline import Array

MIN_PIECE_BYTES, MAX_PIECE_BYTES = 32 * 1024, 128 * 1024
# DDR traffic is staged in equal slots of OCM. This splits a number of slots into (loads, stores).
# It stops at 8, the descriptors of the published machine, so the core never blocks on its queue.
SLOTS = {2: (1, 1), 3: (2, 1), 4: (2, 2), 5: (3, 2), 6: (4, 2), 7: (5, 2), 8: (6, 2)}
MIN_LRM_BYTES_PER_PE, MIN_LRM_BYTES = 64, 16 * 1024


@dataclass(frozen=True)
class Memory:
    """The memory plan.

    OCM holds the staging slots for DDR traffic, then activations. The first quarter of LRM holds
    activations, and the rest holds the tiles that are being worked on.
    """

    piece: int  # the bytes of a slot, and so the most that one transfer moves
    load_slots: int
    store_slots: int
    tile_space: range
    ocm_room: int  # the bytes of OCM that are left for buffers
    homes: dict[Buffer, tuple[Space, int]]  # with the address; all other buffers are in DDR

    def is_resident(self, buffer: Buffer) -> bool:
        """Whether these are weights or an input that are loaded once, and then stay in OCM."""
        return buffer.purpose != "scratch" and buffer in self.homes

    def space_of(self, buffer: Buffer) -> Space:
        return self.homes[buffer][0] if buffer in self.homes else "ddr"

    def address_of(self, buffer: Buffer) -> int | None:
        return self.homes[buffer][1] if buffer in self.homes else None


def piece_sizes(machine: Machine) -> list[int]:
    """The usual size of a slot, then the larger ones that the memories have room for."""
    lrm = machine.pes * machine.lrm_size
    sizes = [min(max(lrm // 16, MIN_PIECE_BYTES), MAX_PIECE_BYTES)]
    while 2 * sizes[-1] <= min(lrm // 8, machine.ocm_size // (2 * max(SLOTS))):
        sizes.append(2 * sizes[-1])
    return sizes


def plan_memory(layers: list[Layer], machine: Machine, piece: int) -> Memory:
    """Place activations in LRM, then in OCM.

    Tile sizes do not depend on OCM, so more OCM only adds slots and keeps more buffers on chip.
    """
    lrm, ocm = machine.pes * machine.lrm_size, machine.ocm_size
    _require_room(machine, min(SLOTS) * piece)
    staging = min(max(ocm // 2, 3 * piece), ocm, max(SLOTS) * piece)
    lives, reused = _lifetimes(layers), _read_again(layers)
    waiting = _waiting_results(layers, lives)
    if not machine.keeps_activations:
        lives, reused = {}, {one: life for one, life in reused.items() if one.purpose != "input"}
    replaced = _updated_in_place(layers, lives)
    for result, first in replaced.items():
        lives[first] = (lives[first][0], lives.pop(result)[1])
    # A byte of memory saves the most traffic if activations pass through it, one after another.
    order = sorted(
        [*lives, *reused], key=lambda one: (one in waiting, one.purpose == "constant", one.nbytes)
    )
    homes: dict[Buffer, tuple[Space, int]] = {}
    rooms: dict[Space, range] = {"lrm": range(lrm // 4), "ocm": range(staging, ocm)}
    for space, room in rooms.items():
        lives |= reused if space == "ocm" else {}
        # In LRM a step reads the whole of a buffer, so no step could overwrite a part of it.
        placed = homes.keys() | (replaced.values() if space == "lrm" else ())
        left = [one for one in order if one in lives and one not in placed]
        offsets = _within(len(room), left, lives)
        activations = [one for one in left if one.purpose != "constant"]
        if space == "ocm" and not offsets.keys() >= set(activations):
            # Largest first leaves fewer holes, but would spill the wrong buffers if any must go.
            order = [*activations[::-1], *(one for one in left if one.purpose == "constant")]
            packed = _within(len(room), order, lives)
            offsets = packed if packed.keys() >= set(activations) else offsets
        homes |= {buffer: (space, room.start + offset) for buffer, offset in offsets.items()}
    homes |= {result: homes[first] for result, first in replaced.items() if first in homes}
    return Memory(piece, *SLOTS[staging // piece], range(lrm // 4, lrm), ocm - staging, homes)


def live_bytes(layers: list[Layer]) -> dict[str, int]:
    """Per layer's name, the bytes of all activations that exist while it runs."""
    lives = _lifetimes(layers)
    in_use = chain(bytes_in_use(*_columns(list(lives), lives)).tolist(), repeat(0))
    return dict(zip((layer.name for layer in layers), in_use, strict=False))


def _require_room(machine: Machine, ocm: int) -> None:
    per_pe = max(MIN_LRM_BYTES_PER_PE, ceil_div(MIN_LRM_BYTES, machine.pes))
    demands = [
        ("OCM", ocm, machine.ocm_size, "--ocm-size"),
        ("LRM per PE", per_pe, machine.lrm_size, "--set lrm_size=SIZE"),
    ]
    for memory, needed, available, setting in demands:
        if available < needed:
            raise GpnpuError(
                f"machine '{machine.name}' is too small: it has {available:,} B of {memory}, "
                f"and streaming a layer takes at least {needed:,} B. Raise it with {setting}."
            )


def _lifetimes(layers: list[Layer]) -> dict[Buffer, Lifetime]:
    """Per activation, the layer that writes it and the last that reads it."""
    lives: dict[Buffer, Lifetime] = {}
    for index, layer in enumerate(layers):
        lives |= {one: (lives[one][0], index) for one in layer.reads if one in lives}
        lives |= {one: (index, index) for one in layer.writes if one.purpose == "scratch"}
    return lives


def _waiting_results(layers: list[Layer], lives: dict[Buffer, Lifetime]) -> set[Buffer]:
    """The results of one sub-batch that are still unread when their layer runs for the next."""
    waiting: set[Buffer] = set()
    previous: dict[str, Layer] = {}
    for index, layer in enumerate(layers):
        if layer.name in previous:
            written = previous[layer.name].writes
            waiting.update(one for one in written if one in lives and lives[one][1] > index)
        previous[layer.name] = layer
    return waiting


def _updated_in_place(layers: list[Layer], lives: dict[Buffer, Lifetime]) -> dict[Buffer, Buffer]:
    """Per result that overwrites an operand, the first buffer to have held those bytes."""
    firsts: dict[Buffer, Buffer] = {}
    for index, layer in enumerate(layers):
        for result, operand in layer.updates.items():
            if result in lives and operand in lives and lives[operand][1] == index:
                firsts[result] = firsts.get(operand, operand)
    return firsts


def _read_again(layers: list[Layer]) -> dict[Buffer, Lifetime]:
    """Weights and inputs that are read repeatedly. Loads run ahead, so they live from the start."""
    in_part = {one for layer in layers for one, n in layer.reads.items() if n < one.nbytes}
    reads: Counter[Buffer] = Counter()
    lives = {}
    for index, layer in enumerate(layers):
        for buffer in layer.reads:
            reads[buffer] += layer.rounds
            if buffer.purpose != "scratch" and reads[buffer] > 1 and buffer not in in_part:
                lives[buffer] = (0, index)
    return lives


def _within(size: int, buffers: list[Buffer], lives: dict[Buffer, Lifetime]) -> dict[Buffer, int]:
    """First-fit offsets for the buffers that fit a memory, placing them in the order given.

    They are placed as if the memory had no end. So a larger one holds all that a smaller one
    does, and fragmentation can spill a buffer but never overflow the memory.
    """
    offsets = first_fit(*_columns(buffers, lives), np.arange(len(buffers))).tolist()
    return {one: at for one, at in zip(buffers, offsets, strict=True) if at + one.nbytes <= size}


def _columns(buffers: list[Buffer], lives: dict[Buffer, Lifetime]) -> tuple[Array, Array, Array]:
    rows = [(buffer.nbytes, *lives[buffer]) for buffer in buffers]
    nbytes, born, dies = np.array(rows, np.int64).reshape(-1, 3).T
    return nbytes, born, dies
