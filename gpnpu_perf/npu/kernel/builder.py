"""Writing a kernel in Python."""

import itertools
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, get_args

from msgspec.structs import replace

from gpnpu_perf.common.errors import GpnpuError, unknown_name
from gpnpu_perf.machine import load_machine
from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.iterations import (
    AUTOMATIC,
    MOST_WRITTEN_OUT,
    Rotation,
    Turns,
    Written,
    left_in_flight,
)
from gpnpu_perf.npu.kernel.model import MAX_LOOP_DEPTH, Kernel
from gpnpu_perf.npu.kernel.placement import place
from gpnpu_perf.npu.kernel.program import LoopCounter, LoopIndex, View
from gpnpu_perf.npu.kernel.ranges import FlowTracker
from gpnpu_perf.npu.kernel.rows import equal_rows

DEFAULT_CODE_BYTES = 64
_MOST_BUFFERS = 1024
# The most copies of a buffer that a loop makes. With more than the ELS has slots, none is awaited.
_FRESH_BUFFERS = (16, 2, 1)
Padding = int | Sequence[tuple[int, int]]
Flows = Iterable[int] | None


@dataclass(frozen=True)
class Buffers:
    """Buffers that take turns. Pick one with a whole number or a loop's index."""

    _views: Sequence[View]
    _by_loop_index: Callable[[LoopIndex], View]

    def __getitem__(self, index: int | LoopIndex) -> View:
        if isinstance(index, LoopIndex):
            return self._by_loop_index(index)
        return self._views[index % len(self._views)]

    def __len__(self) -> int:
        return len(self._views)

    def __iter__(self) -> Iterator[View]:
        return iter(self._views)


class KernelBuilder:
    """Collects tensors and instructions. It places tensors and tracks flow ids for you.

    Give a tensor an `address`, or a step its `after` flow ids, to decide those yourself.
    """

    def __init__(self, name: str, *, pes: int = 1024, macs_per_pe: int = 16) -> None:
        self._name = name
        self._array = (pes, macs_per_pe)
        self._tensors: dict[str, p.Tensor] = {}
        self._pinned: set[str] = set()
        self._names = p.UniqueNames(self._tensors)
        self._written = Written()
        self._block = self._written.program
        self._flows: FlowTracker | None = FlowTracker()  # from the first loop on, `Turns` decides
        self._open_loops: list[LoopCounter] = []
        self._rotations: dict[str, Rotation] = {}
        self._made_in_loops: dict[str, LoopIndex] = {}  # buffers, and the iteration's number
        self._questions = itertools.count(p.MAX_AMOUNT - 1, -1)
        self._routines: dict[str, int] = {}
        self._pc = self._code_end = 0
        self._layer = self._source = ""

    def input(self, name: str, nbytes: int, *, padding: Padding = 0) -> View:
        return self.tensor(name, nbytes, "ddr", purpose="input", padding=padding)

    def constant(self, name: str, nbytes: int, *, padding: Padding = 0) -> View:
        return self.tensor(name, nbytes, "ddr", purpose="constant", padding=padding)

    def output(self, name: str, nbytes: int, *, padding: Padding = 0) -> View:
        return self.tensor(name, nbytes, "ddr", purpose="output", padding=padding)

    def tensor(
        self,
        name: str,
        nbytes: int,
        space: p.Space,
        *,
        purpose: p.Purpose = "scratch",
        padding: Padding = 0,
        address: int | None = None,
    ) -> View:
        """A tensor in any memory. `padding` is its last bytes, or (offset, nbytes) ranges."""
        if name in self._tensors:
            raise GpnpuError(f"a tensor named '{name}' exists already. Choose another name.")
        _require_choice("memory", space, p.Space)
        _require_choice("purpose", purpose, p.Purpose)
        nbytes = _amount("nbytes", nbytes)
        ranges = _padding_ranges(name, nbytes, padding)
        if address is not None:
            self._pinned.add(name)
        at = _amount("address", address or 0)
        self._tensors[name] = p.Tensor(name, space, at, nbytes, purpose, ranges)
        return View(name, 0, nbytes)

    def buffers(self, name: str, nbytes: int, space: p.Space, count: int = 2) -> "Buffers":
        """`count` buffers that take turns: `buffers[i]` is number `i % count`, for any index."""
        if not 1 <= _amount("count", count) <= _MOST_BUFFERS:
            raise GpnpuError(f"'{name}' has {count:,} buffers. Choose 1 to {_MOST_BUFFERS:,}.")
        views = [self.tensor(f"{name}@{turn}", nbytes, space) for turn in range(int(count))]

        def by_loop_index(index: LoopIndex) -> View:
            index.added_to(())  # raises if its loop has ended
            stand_in = self.tensor(self._names.claim(f"{name}@turn"), nbytes, space)
            self._rotations[stand_in.tensor] = Rotation([view.tensor for view in views], index)
            return stand_in

        return Buffers(views, by_loop_index)

    def load(self, source: View, into: View | None = None, *, after: Flows = None) -> View:
        """DDR to OCM, asynchronous."""
        return self._transfer(p.Load, source, into, after)

    def store(self, source: View, into: View | None = None, *, after: Flows = None) -> View:
        """OCM to DDR, asynchronous. Without `into`, the bytes go to a new output."""
        return self._transfer(p.Store, source, into, after)

    def read(
        self,
        source: View,
        into: View | None = None,
        *,
        mode: p.Mode = "blocking",
        after: Flows = None,
    ) -> View:
        """OCM to LRM. The step that uses a buffered read waits for it; no_wait needs a barrier."""
        return self._transfer(p.Read, source, into, after, mode=mode)

    def write(
        self,
        source: View,
        into: View | None = None,
        *,
        mode: p.Mode = "blocking",
        after: Flows = None,
    ) -> View:
        """LRM to OCM, with the modes of `read`."""
        return self._transfer(p.Write, source, into, after, mode=mode)

    def stream(self, tiles: Iterable[View]) -> Iterator[View]:
        """Buffered reads: yields each tile in LRM while the next one is being fetched."""
        ready = None
        for tile in tiles:
            fetched = self.read(tile, mode="buffered")
            if ready is not None:
                yield ready
            ready = fetched
        if ready is not None:
            yield ready

    def compute(
        self,
        name: str,
        reads: Sequence[View] = (),
        writes: Sequence[View] = (),
        *,
        mac: int | None = None,
        alu: int = 0,
        macs: int = 0,
        code_bytes: int = DEFAULT_CODE_BYTES,
        note: str = "",
        operators: str = "",
        rows: int | p.Rows | None = None,
        shared: Sequence[View] = (),
        window: int = 1,
        gathers: bool = False,
        after: Flows = None,
    ) -> None:
        """`mac` and then `alu` cycles on the array. Steps that share a name share their code.

        Without `mac`, the `macs` take as many cycles as they would on a full array.

        `rows` promises that the results are that many rows, and that each needs only all of the
        `shared` operands and `window` rows of the others. Such a step may be tiled differently.
        """
        macs = _amount("macs", macs)
        if mac is None:
            mac = -(-macs // (self._array[0] * self._array[1]))
        self._add(
            p.Compute,
            name,
            reads,
            writes,
            after,
            mac=_amount("mac", mac),
            alu=_amount("alu", alu),
            macs=macs,
            operators=operators,
            rows=_rows(rows, reads, writes, shared, window),
            gathers=bool(gathers),
            code_bytes=self._enter_routine(name, code_bytes),
            note=note,
        )

    def all_to_all(
        self,
        name: str,
        reads: Sequence[View] = (),
        writes: Sequence[View] = (),
        *,
        cycles: int,
        rows: int | p.Rows | None = None,
        after: Flows = None,
    ) -> None:
        """An exchange between all PEs. Put a barrier first if a PLS stream may be in flight."""
        cycles, declared = _amount("cycles", cycles), _rows(rows, reads, writes, (), 1)
        self._add(p.AllToAll, name, reads, writes, after, cycles=cycles, rows=declared)

    def wait(self, *views: View) -> None:
        """Block until the DMAs that fill these views are complete."""
        self._add(p.Wait, "wait", (), (), self.flows_of(*views))

    def barrier(self) -> None:
        """Block until every PLS read and write is complete."""
        self._add(p.Barrier, "barrier", (), (), ())

    def code(self, name: str, code_bytes: int) -> None:
        """Run code that takes no time apart from its instruction fetches."""
        self._add(p.Fetch, name, (), (), (), code_bytes=self._enter_routine(name, code_bytes))

    def flows_of(self, *views: View) -> list[int]:
        """The flow ids of the DMAs that fill these views, for use in `after`."""
        if self._flows or not views:
            return self._flows.needed_by(p.Wait, _views(views), ()) if self._flows else []
        question = next(self._questions)
        self._block.append(p.Wait(name="flows_of", reads=_views(views), after=(question,)))
        return [question]

    @contextmanager
    def region(self, name: str) -> Iterator[None]:
        self._block.append(p.Enter(str(name)))
        yield
        self._block.append(p.Leave())

    @contextmanager
    def layer(self, name: str, *, source: str = "") -> Iterator[None]:
        """Credit the steps inside to a network layer, in whichever region they run.

        A program that generates kernels gives a `source`, which messages show in place of its line.
        """
        outer, (self._layer, self._source) = (self._layer, self._source), (name, source)
        yield
        self._layer, self._source = outer

    @contextmanager
    def loop(self, count: int) -> Iterator[LoopIndex]:
        """Repeat the steps inside. The index moves views, as in `view.part(index * n, n)`."""
        if len(self._open_loops) == MAX_LOOP_DEPTH:
            raise GpnpuError(f"loops have at most {MAX_LOOP_DEPTH} levels of nesting. Merge two.")
        counter = LoopCounter(_amount("count", count), len(self._open_loops))
        outer, self._block, self._flows = self._block, [], None
        self._open_loops.append(counter)
        yield LoopIndex({counter: 1})
        self._open_loops.pop().is_open = False
        outer.append(loop := p.Loop(counter.count, tuple(self._block)))
        self._written.counters[id(loop)] = counter
        self._block = outer

    def build(self, *, notes: Sequence[str] = (), batch: int = 1, tokens: int = 0) -> Kernel:
        """`batch` and `tokens` say how much one run does, for the rates in its summary."""
        work = _amount("batch", batch), _amount("tokens", tokens)
        kernels = []
        for tensors, program, caveats in self._layouts():
            placed = place(tensors, program, self._pinned)
            facts = (*self._array, (*notes, *caveats), *work)
            kernels.append(Kernel(self._name, placed, program, *facts))
        kernel = kernels.pop()
        while kernels:
            kernel = kernels.pop().or_else(kernel).fitted_to(load_machine())
        return kernel

    def _layouts(self) -> Iterator[tuple[list[p.Tensor], tuple[p.Instruction, ...], list[str]]]:
        """The tensors, the program and its notes, with ever fewer buffers.

        Unrolled, each iteration would make its own buffers. That matters only for those that a
        copy still reads when the next iteration starts.
        """
        named = [t for t in self._tensors.values() if t.name not in self._rotations]
        if self._flows:
            yield named, tuple(self._block), []
            return
        loops = (one for one in self._written.program if isinstance(one, p.Loop))
        busy = {name for loop in loops for name in left_in_flight(loop.body)}
        fresh = {name: index for name, index in self._made_in_loops.items() if name in busy}
        for most in _FRESH_BUFFERS if fresh else (1,):
            tensors, rotations = list(named), dict(self._rotations)
            names = p.UniqueNames(self._tensors)
            for name, index in fresh.items():
                others = [names.claim(name) for _ in range(min(index.count, most) - 1)]
                tensors += [replace(self._tensors[name], name=other) for other in others]
                rotations[name] = Rotation([name, *others], index)
            turns = Turns(self._written, rotations)
            if most == 1 or turns.longest <= MOST_WRITTEN_OUT:
                short = [n for n, at in fresh.items() if most < min(at.count, _FRESH_BUFFERS[0])]
                yield tensors, tuple(turns.program()), [_reused_note(n, most) for n in short[:1]]

    def _transfer(
        self, kind: type[p.Transfer], source: View, into: View | None, after: Flows, **mode: str
    ) -> View:
        if mode:
            _require_choice("mode", mode["mode"], p.Mode)
        target = into or self._copy_of(_views([source])[0], p.ROUTES[kind][1])
        subject = target if kind is p.Store else source
        if into is None and self._open_loops and kind is not p.Store:
            iteration = LoopIndex({})
            for counter in self._open_loops:
                iteration = iteration * counter.count + LoopIndex({counter: 1})
            self._made_in_loops[target.tensor] = iteration
        self._written.last_flow += 1
        name = f"{kind.__name__.lower()} {p.base_name(subject.tensor)}"
        self._add(kind, name, [source], [target], after, flow=self._written.last_flow, **mode)
        return target

    def _copy_of(self, view: View, space: p.Space) -> View:
        if view.tensor not in self._tensors:
            raise GpnpuError(unknown_name("tensor", view.tensor, self._tensors))
        name = self._names.claim(f"{p.base_name(view.tensor)}@{space}")
        original = self._tensors[view.tensor]
        padding = () if view.strides else original.padding_in(view.offset, view.nbytes)
        purpose: p.Purpose = "output" if space == "ddr" else "scratch"
        return self.tensor(name, view.nbytes, space, purpose=purpose, padding=padding)

    def _add(
        self,
        kind: Any,
        name: str,
        reads: Sequence[View],
        writes: Sequence[View],
        after: Flows,
        **fields: object,
    ) -> None:
        reads, writes = _views(reads), _views(writes)
        flows = after
        if after is None:
            flows = self._flows.needed_by(kind, reads, writes) if self._flows else AUTOMATIC
        if not isinstance(flows, Iterable):
            raise GpnpuError(f"after is {after!r}. Give a list of flow ids, as from flows_of().")
        step = kind(
            name=str(name),
            reads=reads,
            writes=writes,
            after=tuple(_amount("a flow id", flow) for flow in flows),
            pc=self._pc,
            source=self._source or _calling_line(),
            layer=self._layer,
            **fields,
        )
        if self._flows:
            self._flows.record(step)
        self._block.append(step)

    def _enter_routine(self, name: str, code_bytes: int) -> int:
        code_bytes = _amount("code_bytes", code_bytes)
        self._pc = self._routines.setdefault(name, self._code_end)
        self._code_end = max(self._code_end, self._pc + code_bytes)
        return code_bytes


def _reused_note(tensor: str, count: int) -> str:
    return (
        f"there is no room for a new '{tensor}' in each iteration, so its loop reuses {count} "
        "and may wait for a copy. Choose the number with k.buffers()"
    )


def _amount(name: str, value: Any) -> int:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not hasattr(value, "__index__") or not 0 <= operator.index(value) <= p.MAX_AMOUNT:
        raise GpnpuError(f"{name} is {value!r}, but must be a whole number from 0 to 2**48.")
    return operator.index(value)


def _rows(
    rows: int | p.Rows | None,
    reads: Sequence[View],
    writes: Sequence[View],
    shared: Sequence[View],
    window: int,
) -> p.Rows | None:
    if rows is not None and not isinstance(rows, p.Rows):
        count, window = _amount("rows", rows), _amount("window", window)
        return equal_rows(count, _views(reads), _views(writes), _views(shared), window)
    if shared or window != 1:
        raise GpnpuError("shared= and window= describe a step's rows. Give their number in rows=.")
    return rows


def _padding_ranges(name: str, nbytes: int, padding: Padding) -> tuple[tuple[int, int], ...]:
    if not isinstance(padding, Sequence):
        padding = [(nbytes - _amount("padding", padding), padding)] if padding else []
    try:
        return tuple((int(offset), int(size)) for offset, size in padding)
    except (TypeError, ValueError):
        raise GpnpuError(
            f"the padding of '{name}' is {padding!r}. Give a count, or [(offset, nbytes), ...]."
        ) from None


def _views(views: Sequence[View]) -> tuple[View, ...]:
    given = (views,) if isinstance(views, View) else tuple(views)
    for view in given:
        if not isinstance(view, View):
            raise GpnpuError(f"{view!r} is not a tensor. Pass what the builder returned for one.")
    return given


def _require_choice(kind: str, value: str, choices: Any) -> None:
    if value not in _choices(choices):
        raise GpnpuError(unknown_name(kind, str(value), _choices(choices)))


_choices = cache(get_args)


@cache
def _file_name(path: str) -> str:
    return Path(path).name


def _calling_line() -> str:
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__") in (__name__, "contextlib"):
        frame = frame.f_back
    return f"{_file_name(frame.f_code.co_filename)}:{frame.f_lineno}"
