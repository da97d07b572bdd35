"""Cuts each layer into steps whose operands fit LRM.

Tiles are ranges of bytes: the model follows how much moves and when, not which pixels.
"""

from dataclasses import dataclass, replace
from functools import cached_property

from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.machine import Machine
from gpnpu_perf.npu.compiler.graph import ceil_div
from gpnpu_perf.npu.compiler.layers import Buffer, Layer
from gpnpu_perf.npu.compiler.memory import Memory, piece_sizes, plan_memory

MANY_STEPS, MAX_STEPS = 30_000, 200_000
# Assumed: reading a byte again from DDR costs this many times as much as from OCM. It is not the
# machine's own ratio, because the schedule must not depend on bandwidth.
DDR_PENALTY = 4
DDR_RATE, OCM_RATE = 19, 110  # bytes a cycle on the published machine, assumed for the same reason
PENALTY_SHARE = 0.1  # small, so that only near ties go to the plan with fewer bytes


@dataclass(frozen=True)
class Operand:
    """The first `nbytes` of a buffer in equal tiles, which a layer goes through `repeats` times."""

    buffer: Buffer
    nbytes: int
    tiles: int
    repeats: int = 1
    slots: int = 0  # tiles in LRM at once; none if the whole buffer lives there
    address: int = 0  # of the first slot

    @property
    def tile_bytes(self) -> int:
        return ceil_div(self.nbytes, self.tiles)

    @property
    def traffic(self) -> int:
        return self.nbytes * self.repeats

    def visit_at(self, step: int, steps: int) -> int:
        """The visit that a step falls in. Visits number the tiles in order, across all repeats."""
        return step * self.tiles * self.repeats // steps

    def bytes_of(self, visit: int) -> range:
        index = visit % self.tiles
        return range(self.nbytes * index // self.tiles, self.nbytes * (index + 1) // self.tiles)

    def slot_of(self, visit: int) -> range:
        start = self.address + visit % self.slots * self.tile_bytes
        return range(start, start + len(self.bytes_of(visit)))


@dataclass(frozen=True)
class Tiling:
    layer: Layer
    steps: int
    inputs: list[Operand]
    outputs: list[Operand]


@dataclass(frozen=True)
class Plan:
    """Where every buffer lives, and how every layer is cut."""

    memory: Memory
    tilings: list[Tiling]

    @property
    def spilled_bytes(self) -> int:
        """The DDR traffic of activations that did not fit on chip."""
        return sum(one.traffic for one in self._in_ddr if one.buffer.purpose == "scratch")

    @cached_property
    def ddr_bytes(self) -> int:
        resident = sum(one.nbytes for one in self.memory.homes if self.memory.is_resident(one))
        return resident + sum(one.traffic for one in self._in_ddr)

    @property
    def traffic_penalty(self) -> float:
        """In cycles, for what a slower memory would expose: spills, and DDR that is half busy."""
        at_half_rate = max(2 * self.ddr_bytes / DDR_RATE - self.rough_cycles, 0)
        return PENALTY_SHARE * (self.spilled_bytes / DDR_RATE + at_half_rate)

    @property
    def cost(self) -> float:
        return self.rough_cycles + self.traffic_penalty

    @property
    def steps(self) -> int:
        return sum(tiling.steps for tiling in self.tilings)

    @cached_property
    def rough_cycles(self) -> float:
        """Enough to rank plans. Layers run in turn, and loads run ahead by the staging slots."""
        memory = self.memory
        loaded: set[Buffer] = set()
        ahead = memory.load_slots * memory.piece / DDR_RATE
        now = loads_end = last_step = 0.0
        for tiling in self.tilings:
            loads = {one: self._loaded_bytes(one, loaded) / DDR_RATE for one in tiling.inputs}
            loaded.update(one.buffer for one in tiling.inputs)
            loads_start = max(loads_end, now - ahead)
            loads_end = loads_start + sum(loads.values())
            # An operand with one slot is brought while the array waits, or under the layer before.
            held = [one for one in tiling.inputs if one.slots == 1]
            if tiles := max((one.tiles for one in held), default=0):
                loading = sum(loads[one] for one in held) / tiles
                reading = sum(one.tile_bytes for one in held) / OCM_RATE
                now = max(now + max(reading - last_step, 0), loads_start + loading)
                now += (tiles - 1) * max(reading, loading - ahead)
            reads = sum(one.traffic for one in tiling.inputs if one.slots > 1) / OCM_RATE
            writes = self._traffic(tiling.outputs, "ddr", "ocm") / OCM_RATE
            stores = self._traffic(tiling.outputs, "ddr") / DDR_RATE
            stages = (reads, tiling.layer.mac + tiling.layer.alu, max(writes, stores))
            last_step = max(stages) / tiling.steps
            # The slowest stage sets the pace. Nothing hides the others' first and last tiles.
            now = max(now + max(stages) + (sum(stages) - max(stages)) / tiling.steps, loads_end)
        return now

    def _loaded_bytes(self, operand: Operand, loaded: set[Buffer]) -> int:
        if self.memory.is_resident(operand.buffer):
            return 0 if operand.buffer in loaded else operand.nbytes
        return self._traffic([operand], "ddr")

    def _traffic(self, operands: list[Operand], *spaces: str) -> int:
        return sum(one.traffic for one in operands if self.memory.space_of(one.buffer) in spaces)

    def require_few_steps(self) -> None:
        if (steps := self.steps) > MAX_STEPS:
            worst = max(self.tilings, key=lambda tiling: tiling.steps)
            raise GpnpuError(
                f"the machine is too small for it: it takes {steps:,} tiles ({worst.steps:,} in "
                f"layer '{worst.layer.name}'), and the limit is {MAX_STEPS:,}. Use more PEs or "
                "LRM, smaller inputs, or --quantize int8."
            )

    @cached_property
    def _in_ddr(self) -> list[Operand]:
        return [
            operand
            for tiling in self.tilings
            for operand in (*tiling.inputs, *tiling.outputs)
            if self.memory.space_of(operand.buffer) == "ddr"
        ]


def plan_layers(layers: list[Layer], machine: Machine) -> Plan:
    """Plan memory and tiles. A very large model gets larger slots, to keep its kernel short."""
    for piece in piece_sizes(machine):
        memory = plan_memory(layers, machine, piece)
        tilings = [_tile(layer, memory, from_top=at % 2 == 1) for at, layer in enumerate(layers)]
        if sum(tiling.steps for tiling in tilings) <= MANY_STEPS:
            break
    return Plan(memory, tilings)


def _tile(layer: Layer, memory: Memory, from_top: bool) -> Tiling:
    sizes = layer.reads | {buffer: buffer.nbytes for buffer in layer.writes}
    moving = {buffer: n for buffer, n in sizes.items() if memory.space_of(buffer) != "lrm"}
    space = len(memory.tile_space)
    held, repeats = _held_factor(layer, moving, space // 2)
    streamed = {buffer: n for buffer, n in moving.items() if buffer not in held}
    # An operand of up to `small` bytes is not worth cutting. A quarter of the space is kept for
    # such operands.
    small = min(memory.piece // 8, space // (8 * max(len(streamed), 1)))
    if not small:
        raise GpnpuError(
            f"the machine is too small for layer '{layer.name}': its {len(streamed):,} operands "
            f"do not fit {space:,} B of LRM. Raise lrm_size."
        )
    # Streamed operands are double-buffered, so one step's tiles get half of what is left.
    room = (space - sum(one.tile_bytes for one in held.values())) // 2 - small * len(streamed)
    traffic = [nbytes * repeats.get(buffer, 1) for buffer, nbytes in streamed.items()]
    steps = max(ceil_div(sum(traffic), room), ceil_div(max(traffic, default=1), memory.piece))
    # The held factor changes tile only between steps.
    passes = max([1, *repeats.values(), *(one.tiles for one in held.values())])
    steps = ceil_div(steps, passes) * passes

    operands = dict(held)
    for buffer, nbytes in sizes.items():
        if buffer in streamed:
            again = repeats.get(buffer, 1)
            tiles = min(steps // again, ceil_div(nbytes, small))
            operands[buffer] = Operand(
                buffer, nbytes, tiles, again if tiles > 1 else 1, min(tiles, 2)
            )
        elif buffer not in moving:
            tiles = 1 if buffer in layer.reads else min(steps, nbytes)
            operands[buffer] = Operand(buffer, nbytes, tiles)
    placed = _lay_out(operands, memory.tile_space, from_top)
    return Tiling(layer, steps, [placed[b] for b in layer.reads], [placed[b] for b in layer.writes])


def _held_factor(
    layer: Layer, moving: dict[Buffer, int], space: int
) -> tuple[dict[Buffer, Operand], dict[Buffer, int]]:
    """The factor of a product that stays in LRM, and how often the other factor streams past it.

    A held factor that does not fit is cut into tiles, and the other is read again for each tile.
    A factor is several buffers if it is a view of several tensors.
    """
    factors = [{one: moving[one] for one in side if one in moving} for side in layer.factors]
    if layer.rounds > 1:  # every time step needs all of the weights, so they cannot be cut
        if sum(factors[1].values()) > space:
            return {}, dict.fromkeys(factors[1], layer.rounds)
        return {one: Operand(one, nbytes, 1, slots=1) for one, nbytes in factors[1].items()}, {}
    if not factors or not all(factors) or factors[0].keys() & factors[1].keys():
        return {}, {}

    def repeats(held: dict[Buffer, int]) -> int:
        return ceil_div(sum(held.values()), space * layer.groups)

    def cost(pair: list[dict[Buffer, int]]) -> tuple[int, int]:
        held, streamed = pair
        price = sum(n * (1 if b.purpose == "scratch" else DDR_PENALTY) for b, n in streamed.items())
        return (repeats(held) - 1) * price, sum(held.values())

    held, streamed = min(factors, factors[::-1], key=cost)
    again = repeats(held)
    tiles = ceil_div(sum(held.values()), space * again) * again
    operands = {one: Operand(one, n, min(tiles, n), slots=1) for one, n in held.items()}
    return operands, dict.fromkeys(streamed, again)


def _lay_out(
    operands: dict[Buffer, Operand], space: range, from_top: bool
) -> dict[Buffer, Operand]:
    """Give each operand its LRM address.

    Layers alternate between the two ends of LRM, so that the next layer's first tiles can be read
    while this one computes.
    """
    address = space.start
    if from_top:
        address = space.stop - sum(one.slots * one.tile_bytes for one in operands.values())
    placed = {}
    for buffer, operand in operands.items():
        placed[buffer] = replace(operand, address=address)
        address += operand.slots * operand.tile_bytes
    return placed
