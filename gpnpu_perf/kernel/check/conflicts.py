"""One pass over a program without loops, which follows every byte of every memory by address."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, get_args

from gpnpu_perf.kernel import program as p
from gpnpu_perf.kernel.check.findings import Bytes, HazardKind
from gpnpu_perf.kernel.order import Order
from gpnpu_perf.kernel.ranges import RangeMap, without

HOST = -1  # the position of whoever fills the inputs and constants
_MANY_PIECES = 16
# The step that last wrote some bytes, and the tensor that they then were. Junk is no tensor.
_Fill = tuple[int, str | None]
_NEVER: _Fill = (HOST, None)


class Conflict(NamedTuple):
    kind: HazardKind
    position: int  # one past the last step for the host's reading of the outputs
    earlier: int
    bytes: Bytes | None = None
    holder: str | None = None  # the tensor whose bytes are there instead


def find_conflicts(
    program: Sequence[p.Instruction], tensors: Mapping[str, p.Tensor], *, exclusive_exchange: bool
) -> list[Conflict]:
    """Everything that some timing could break, in program order."""
    scan = _Scan(program, tensors)
    latest_stream: dict[type, int] = {}
    for position, step in enumerate(program):
        if not isinstance(step, p.Step):
            continue
        if isinstance(step, (p.Read, p.Write)):
            latest_stream[type(step)] = position
        elif exclusive_exchange and isinstance(step, p.AllToAll):
            scan.require_complete(position, sorted(latest_stream.values()))
        scan.follow(position, step)
    scan.read_outputs()
    endless = {position for position, _ in scan.order.unissued}
    found = scan.found + [Conflict("endless_wait", position, HOST) for position in endless]
    return sorted(found, key=lambda conflict: conflict.position)


class _Scan:
    def __init__(self, program: Sequence[p.Instruction], tensors: Mapping[str, p.Tensor]) -> None:
        self.program, self.tensors = program, tensors
        self.order = Order(program)
        self.found: list[Conflict] = []
        self._fills: dict[str, RangeMap[_Fill]] = {s: RangeMap() for s in get_args(p.Space)}
        # Per memory and queue, the last DMA to read some bytes without blocking the core.
        self._readers: dict[str, dict[type, RangeMap[int]]] = {s: {} for s in self._fills}
        self._first_fills: dict[str, RangeMap[int]] = {}
        for tensor in tensors.values():
            if tensor.purpose in ("input", "constant"):
                end = tensor.address + tensor.nbytes
                self._fills["ddr"].assign(tensor.address, end, (HOST, tensor.name))

    def follow(self, position: int, step: p.Step) -> None:
        junk = [self._read(position, view) for view in step.reads]
        for view in step.writes:
            self._write(position, view)
        if not isinstance(step, p.Transfer):
            return
        if any(junk):
            for view, spans in zip(step.writes, junk, strict=True):
                tensor, start, _ = self._locate(view)
                for low, high in spans:
                    self._fills[tensor.space].assign(start + low, start + high, (position, None))
        if not p.blocks(step):
            for view in step.reads:
                tensor, low, high = self._locate(view)
                queues = self._readers[tensor.space]
                if type(step) not in queues:
                    queues[type(step)] = RangeMap()
                queues[type(step)].assign(low, high, position)

    def require_complete(self, position: int, streams: list[int]) -> None:
        for stream in streams:
            if not self.order.complete_before(stream, position):
                transfer = self.program[stream]
                assert isinstance(transfer, p.Transfer)
                tensor, low, _ = self._locate(transfer.writes[0])
                moved = Bytes(tensor.space, low, transfer.nbytes, tensor.name)
                self.found.append(Conflict("stream_during_all_to_all", position, stream, moved))

    def read_outputs(self) -> None:
        for tensor in self.tensors.values():
            if tensor.purpose == "output":
                end = tensor.address + tensor.nbytes
                for low, high, fill in self._fills["ddr"].covering(tensor.address, end, _NEVER):
                    if fill[1] != tensor.name:
                        self._report_foreign(len(self.program), tensor, low, high, fill)

    def _read(self, position: int, view: p.View) -> list[tuple[int, int]]:
        """Returns the spans of the view that are padding with nothing of the tensor's in them."""
        tensor, start, end = self._locate(view)
        pieces = self._fills[tensor.space].covering(start, end, _NEVER)
        junk = []
        for low, high, fill in pieces:
            writer, holder = fill
            if writer != HOST and not self.order.complete_before(writer, position):
                self._report("unordered_read", position, writer, tensor, low, high)
            if holder != tensor.name:
                self._report_foreign(position, tensor, low, high, fill)
                padding = tensor.padding_in(low - tensor.address, high - low)
                junk += [(low - start + at, low - start + at + size) for at, size in padding]
        if len(pieces) > _MANY_PIECES:
            self._join_if_settled(position, tensor, pieces)
        return junk

    def _write(self, position: int, view: p.View) -> None:
        tensor, start, end = self._locate(view)
        fills, complete_before = self._fills[tensor.space], self.order.complete_before
        for low, high, (writer, _) in fills.overlapping(start, end):
            if writer not in (HOST, position) and not complete_before(writer, position):
                self._report("overwritten_in_flight", position, writer, tensor, low, high)
        for readers in self._readers[tensor.space].values():
            pieces = readers.overlapping(start, end)
            for low, high, reader in pieces:
                if reader != HOST and not complete_before(reader, position):
                    self._report("overwritten_in_flight", position, reader, tensor, low, high)
            if len(pieces) > 1:  # this write now stands for them
                readers.assign(start, end, HOST)
        fills.assign(start, end, (position, tensor.name))

    def _join_if_settled(
        self, position: int, tensor: p.Tensor, pieces: list[tuple[int, int, _Fill]]
    ) -> None:
        """Reading a tensor of many tiles many times would otherwise take quadratic time."""
        fills, retired_at = [fill for _, _, fill in pieces], self.order.retired_at
        if all(name == tensor.name and retired_at[writer] <= position for writer, name in fills):
            latest = max(writer for writer, _ in fills)
            self._fills[tensor.space].assign(pieces[0][0], pieces[-1][1], (latest, tensor.name))

    def _report_foreign(
        self, position: int, tensor: p.Tensor, low: int, high: int, fill: _Fill
    ) -> None:
        writer, holder = fill
        for start, end in without(low, high, tensor.padding_spans(tensor.address)):
            kind: HazardKind = "uninitialised_read"
            if holder is not None and self._was_filled(tensor, start, end, before=position):
                kind = "overwritten_while_live"
            elif position == len(self.program):
                kind = "unwritten_output"
            where = Bytes(tensor.space, start, end - start, tensor.name)
            self.found.append(Conflict(kind, position, writer, where, holder))

    def _was_filled(self, tensor: p.Tensor, low: int, high: int, before: int) -> bool:
        if tensor.purpose in ("input", "constant"):
            return True
        if not self._first_fills:
            self._first_fills = {name: RangeMap() for name in self.tensors}
            for position in reversed(range(len(self.program))):
                for view in getattr(self.program[position], "writes", ()):
                    self._first_fills[view.tensor].assign(*self._locate(view)[1:], position)
        fills = self._first_fills[tensor.name].overlapping(low, high)
        return any(position < before for _, _, position in fills)

    def _report(
        self, kind: HazardKind, position: int, earlier: int, tensor: p.Tensor, low: int, high: int
    ) -> None:
        where = Bytes(tensor.space, low, high - low, tensor.name)
        self.found.append(Conflict(kind, position, earlier, where))

    def _locate(self, view: p.View) -> tuple[p.Tensor, int, int]:
        tensor = self.tensors[view.tensor]
        low = tensor.address + view.offset
        return tensor, low, low + view.nbytes
