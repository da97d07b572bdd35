"""The transfers that bring tiles to LRM and take results away.

Loads are issued in the order of use, as early as a slot is free, so none delays one that is
needed sooner. Memory is used again only after the core has waited for its last transfer.
"""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass

from gpnpu_perf.npu.compiler.layers import Buffer
from gpnpu_perf.npu.compiler.memory import Memory
from gpnpu_perf.npu.kernel import KernelBuilder
from gpnpu_perf.npu.kernel.program import Space, UniqueNames, View, base_name


@dataclass(eq=False)
class Tile:
    """Some bytes of a buffer, at their place in LRM."""

    layer: str
    buffer: Buffer
    part: range
    slot: range
    view: View


@dataclass(eq=False)
class Piece:
    """The part of a tile that one transfer moves: at most one staging slot."""

    tile: Tile
    part: range
    step: int  # the first that uses it
    staged: View | None = None  # its copy in OCM, once requested from DDR

    @property
    def target(self) -> View:
        return self.tile.view.part(self.part.start - self.tile.part.start, len(self.part))


class Traffic:
    """Issues transfers. All reads are planned in their order of use before any is issued."""

    def __init__(self, k: KernelBuilder, memory: Memory) -> None:
        self._k, self._memory = k, memory
        self._names = UniqueNames()
        self._homes: dict[Buffer, View] = {}
        self._originals: dict[Buffer, View] = {}  # of resident buffers, in DDR
        self._planned_bytes: Counter[Buffer] = Counter()  # of resident buffers, to be loaded
        self._unfinished: set[Buffer] = set()  # not fully written, so not to be read yet
        self._to_load: deque[Piece] = deque()  # from DDR, not yet requested
        self._to_read: deque[Piece] = deque()  # from anywhere, not yet read into LRM
        self._staged: deque[Piece] = deque()  # each holds a load slot
        self._writes: deque[tuple[int, Tile, View]] = deque()  # step, source, target
        self._stores: deque[View] = deque()
        self._load_count = self._store_count = 0

    def home_of(self, buffer: Buffer) -> View:
        """The kernel's tensor for a whole buffer, declared at its first use."""
        if buffer not in self._homes:
            name, purpose = self._names.claim(buffer.name.replace("@", "_")), buffer.purpose
            if self._memory.is_resident(buffer):
                self._originals[buffer] = self._k.tensor(
                    name, buffer.nbytes, "ddr", purpose=purpose, padding=buffer.padding
                )
                name, purpose = self._names.claim(f"{name}@ocm"), "scratch"
            self._homes[buffer] = self._k.tensor(
                name,
                buffer.nbytes,
                self._memory.space_of(buffer),
                purpose=purpose,
                padding=buffer.padding,
                address=self._memory.address_of(buffer),
            )
        return self._homes[buffer]

    def tile(self, layer: str, buffer: Buffer, part: range, slot: range) -> Tile:
        return Tile(layer, buffer, part, slot, self._copy(buffer, part, "lrm", slot.start))

    def plan_read(self, tile: Tile, step: int) -> None:
        size = self._memory.piece
        for start in tile.part[::size]:
            piece = Piece(tile, range(start, min(start + size, tile.part.stop)), step)
            self._to_read.append(piece)
            if self._memory.space_of(tile.buffer) == "ddr":
                self._to_load.append(piece)
            elif (
                self._memory.is_resident(tile.buffer) and start == self._planned_bytes[tile.buffer]
            ):
                # The first pass goes through the buffer in order, and loads it.
                self._planned_bytes[tile.buffer] = piece.part.stop
                self._to_load.append(piece)

    def plan_writes(self, buffers: Iterable[Buffer]) -> None:
        self._unfinished.update(buffers)

    def finish_writes(self, buffers: Iterable[Buffer]) -> None:
        self._unfinished.difference_update(buffers)

    def bring(self, step: int) -> None:
        """Issue the reads that a step still lacks, waiting for room where there is none."""
        self._request()
        while self._to_read and self._to_read[0].step <= step:
            piece = self._to_read[0]
            if self._to_load and self._to_load[0] is piece:
                self._k.wait(self._staged.popleft().target)
                self._request()
            if in_the_way := self._retire_writes(-1, [piece.tile]):
                self._k.wait(*in_the_way)
            self._read()

    def settle(self, step: int, tiles: list[Tile], *, barrier: bool) -> None:
        """Wait for a step's operands and for its results' room, then use the slots so freed."""
        awaited = self._retire_writes(step if barrier else step - 2, tiles)
        while self._staged and self._staged[0].step <= step:
            awaited.append(self._staged.popleft().target)
        if barrier:
            self._k.barrier()
        elif awaited:
            self._k.wait(*awaited)
        self._request()

    def read_ahead(self, step: int, in_use: list[Tile]) -> None:
        """Issue those of a step's reads that need no wait."""
        busy = [*in_use, *(tile for _, tile, _ in self._writes)]
        while self._to_read and self._to_read[0].step == step:
            piece = self._to_read[0]
            unrequested = self._to_load and self._to_load[0] is piece
            if unrequested or piece.tile.buffer in self._unfinished or _overlaps(piece.tile, busy):
                return
            self._read()

    def send(self, tile: Tile, step: int) -> None:
        """Write a finished tile to its buffer: in OCM, or in DDR through a store slot."""
        home = self._part(tile.buffer, tile.part)
        if self._memory.space_of(tile.buffer) == "ocm":
            self._writes.append((step, tile, self._k.write(tile.view, home, mode="buffered")))
            return
        if len(self._stores) == self._memory.store_slots:
            self._k.wait(self._stores.popleft())
        slot = self._memory.load_slots + self._store_count % self._memory.store_slots
        self._store_count += 1
        staged = self._copy(tile.buffer, tile.part, "ocm", slot * self._memory.piece)
        self._writes.append((step, tile, self._k.write(tile.view, staged, mode="buffered")))
        self._stores.append(self._k.store(staged, home))

    def drain(self) -> None:
        self._k.wait(*self._stores)

    def _request(self) -> None:
        """Issue the next loads, as far as there are free slots and their bytes exist."""
        slots = self._memory.load_slots
        while self._to_load and len(self._staged) < slots:
            if self._to_load[0].tile.buffer in self._unfinished:
                return
            piece = self._to_load.popleft()
            buffer, address = piece.tile.buffer, self._load_count % slots * self._memory.piece
            self._load_count += 1
            if self._memory.is_resident(buffer):  # it takes a slot's turn, but not its bytes
                copy = self._part(buffer, piece.part)
                source = self._originals[buffer].part(piece.part.start, len(piece.part))
            else:
                copy = self._copy(buffer, piece.part, "ocm", address)
                source = self._part(buffer, piece.part)
            with self._k.layer(piece.tile.layer, source=piece.tile.layer):
                piece.staged = self._k.load(source, copy)
            self._staged.append(piece)

    def _read(self) -> None:
        piece = self._to_read.popleft()
        source = piece.staged or self._part(piece.tile.buffer, piece.part)
        with self._k.layer(piece.tile.layer, source=piece.tile.layer):
            self._k.read(source, piece.target, mode="buffered")

    def _retire_writes(self, through_step: int, tiles: list[Tile]) -> list[View]:
        """What to wait for: the writes up to a step, and those out of the room for `tiles`."""
        targets = []
        while any(step <= through_step or _overlaps(one, tiles) for step, one, _ in self._writes):
            targets.append(self._writes.popleft()[2])
        return targets

    def _part(self, buffer: Buffer, part: range) -> View:
        return self.home_of(buffer).part(part.start, len(part))

    def _copy(self, buffer: Buffer, part: range, space: Space, address: int) -> View:
        name = self._names.claim(f"{base_name(self.home_of(buffer).tensor)}@{space}")
        padding = min(max(part.stop - (buffer.nbytes - buffer.padding), 0), len(part))
        return self._k.tensor(name, len(part), space, padding=padding, address=address)


def _overlaps(tile: Tile, others: list[Tile]) -> bool:
    return any(tile.slot.start < o.slot.stop and o.slot.start < tile.slot.stop for o in others)
