"""Tensors and instructions: what a kernel is made of."""

import operator
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Annotated, Any, Literal, NoReturn, Protocol, Self, TypeVar

from msgspec import Meta, Struct
from msgspec.structs import replace

from gpnpu_perf.common.errors import GpnpuError

_NESTED = "Use nested loops, as in i * 4 + j, or a Python loop."
MAX_AMOUNT = 1 << 48
Amount = Annotated[int, Meta(ge=0, le=MAX_AMOUNT)]
Distance = Annotated[int, Meta(ge=-MAX_AMOUNT, le=MAX_AMOUNT)]
Space = Literal["ddr", "ocm", "lrm"]
ON_CHIP: tuple[Space, ...] = ("ocm", "lrm")
Purpose = Literal["input", "constant", "output", "scratch"]
# A buffered transfer is awaited by the step that uses it; a no-wait one by a barrier.
Mode = Literal["blocking", "buffered", "no_wait"]


class Divisible(Protocol):
    """What an index needs of a view."""

    @property
    def tensor(self) -> str: ...

    @property
    def nbytes(self) -> int: ...

    def part(self, offset: "LoopIndex", nbytes: int) -> Self: ...


_View = TypeVar("_View", bound=Divisible)


@dataclass(eq=False)
class LoopCounter:
    """The counter of one loop, which goes from 0 to `count` - 1."""

    count: int
    depth: int
    is_open: bool = True


@dataclass(frozen=True, eq=False)
class LoopIndex:
    """A constant plus a whole multiple of each of some loops' counters, such as `i * 4 + j + 1`."""

    factors: dict[LoopCounter, int]
    constant: int = 0

    __array_ufunc__ = None  # so that a NumPy integer on the left hands its operator over

    @property
    def lowest(self) -> int:
        return self.constant + sum(min(n, 0) * (loop.count - 1) for loop, n in self.factors.items())

    @property
    def highest(self) -> int:
        return self.constant + sum(max(n, 0) * (loop.count - 1) for loop, n in self.factors.items())

    @property
    def count(self) -> int:
        """How many iterations its loops have together."""
        return prod(loop.count for loop in self.factors)

    def tile(self, view: _View, count: int | None = None) -> _View:
        """The tile with this number, of a view that is cut into `count` equal tiles.

        By default there is one tile for each iteration.
        """
        if count is None and (self.lowest, self.highest) != (0, self.count - 1):
            raise GpnpuError(
                f"this index goes from {self.lowest:,} to {self.highest:,} in {self.count:,} "
                f"iterations, so say how many tiles '{view.tensor}' has: index.tile(view, count)."
            )
        count = self.count if count is None else _whole(count)
        if count < 1 or view.nbytes % count:
            raise GpnpuError(
                f"the {view.nbytes:,} B of '{view.tensor}' do not make {count} equal tiles. "
                "Pad the tensor, or use split() in a Python loop."
            )
        return view.part(self * (view.nbytes // count), view.nbytes // count)

    def added_to(self, strides: tuple[int, ...]) -> tuple[int, ...]:
        """A view's strides, once it also moves by this many bytes."""
        total = list(strides)
        for loop, factor in self.factors.items():
            if not loop.is_open:
                raise GpnpuError("a loop's index is used after that loop. Move its use inside.")
            total += [0] * (loop.depth + 1 - len(total))
            total[loop.depth] += factor
        return tuple(total)

    def __add__(self, other: "int | LoopIndex") -> "LoopIndex":
        if not isinstance(other, LoopIndex):
            return LoopIndex(self.factors, self.constant + _whole(other))
        loops = self.factors | other.factors
        factors = {loop: self.factors.get(loop, 0) + other.factors.get(loop, 0) for loop in loops}
        return LoopIndex(factors, self.constant + other.constant)

    def __mul__(self, other: int) -> "LoopIndex":
        if isinstance(other, LoopIndex):
            raise GpnpuError("two loop indices cannot be multiplied. Use a Python loop for one.")
        times = _whole(other)
        factors = {loop: factor * times for loop, factor in self.factors.items()}
        return LoopIndex(factors, self.constant * times)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "LoopIndex":
        return self * -1

    def __sub__(self, other: "int | LoopIndex") -> "LoopIndex":
        return self + -other

    def __rsub__(self, other: int) -> "LoopIndex":
        return -self + other

    def __divmod__(self, other: int) -> tuple["LoopIndex", "LoopIndex"]:
        """Possible where the terms that `other` does not divide never add up to it."""
        divisor = _whole(other)
        if divisor > 0:
            whole = {loop: n // divisor for loop, n in self.factors.items() if n % divisor == 0}
            others = {loop: n for loop, n in self.factors.items() if n % divisor}
            rest = LoopIndex(others, self.constant)
            carried = rest.lowest // divisor
            if rest.highest // divisor == carried:
                return LoopIndex(whole, carried), rest - carried * divisor
        raise GpnpuError(
            f"this index // {divisor} and % {divisor} do not move in equal steps. {_NESTED}"
        )

    def __floordiv__(self, other: int) -> "LoopIndex":
        return divmod(self, other)[0]

    def __mod__(self, other: int) -> "LoopIndex":
        return divmod(self, other)[1]

    def _has_no_value(self, *_: object) -> NoReturn:
        raise GpnpuError(
            "a loop's body is written once, so its index has no single value. Use it in "
            "view.part(), view.split(n)[index] or index.tile(view), or else use a Python loop."
        )

    # Without these, `if index == 0` would quietly be false on every iteration.
    __index__ = __bool__ = __eq__ = __lt__ = __le__ = __gt__ = __ge__ = _has_no_value


def _whole(number: object) -> int:
    if isinstance(number, float) and number.is_integer():
        return int(number)
    if not hasattr(number, "__index__"):
        raise GpnpuError(f"{number!r} is used with a loop index, but is not a whole number.")
    return operator.index(number)


class Record(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """Being immutable, records form no cycles, so the collector need not visit their millions."""


class Tensor(Record, frozen=True):
    """A named block of one memory. LRM is addressed as one memory across all PEs."""

    name: str
    space: Space
    address: Amount
    nbytes: Amount
    purpose: Purpose = "scratch"
    padding: tuple[tuple[Amount, Amount], ...] = ()  # (offset, nbytes) of bytes that don't matter

    def padding_in(self, offset: int, nbytes: int) -> tuple[tuple[int, int], ...]:
        """The padding inside a range, counted from the range's start."""
        cut = ((max(at, offset), min(at + size, offset + nbytes)) for at, size in self.padding)
        return tuple((low - offset, high - low) for low, high in cut if low < high)

    def padding_spans(self, origin: int) -> list[tuple[int, int]]:
        """The padding as (low, high), if the tensor's first byte is numbered `origin`."""
        return [(origin + at, origin + at + size) for at, size in self.padding]


class View(Record, frozen=True):
    """Some bytes of a tensor. In loops it moves by one stride per loop, outermost first."""

    tensor: str
    offset: Amount
    nbytes: Amount
    strides: tuple[Distance, ...] = ()

    def part(self, offset: int | LoopIndex, nbytes: int) -> "View":
        """`nbytes` from `offset` on. In a loop, the offset may be worked out from its index."""
        if isinstance(offset, LoopIndex):
            for extreme in (offset.lowest, offset.highest):
                self.part(extreme, nbytes)  # raises if an iteration would leave this view
            strides = offset.added_to(self.strides)
            return View(self.tensor, self.offset + offset.constant, int(nbytes), strides)
        if offset < 0 or nbytes < 1 or offset + nbytes > self.nbytes or offset % 1 or nbytes % 1:
            raise GpnpuError(
                f"{nbytes:,} B at offset {offset:,} are not inside the {self.nbytes:,} B "
                f"of '{self.tensor}'. Choose a smaller part, in whole bytes."
            )
        return View(self.tensor, self.offset + int(offset), int(nbytes), self.strides)

    def at(self, indices: Sequence[int]) -> "View":
        """Where it is in one iteration of its loops."""
        moved = sum(map(operator.mul, self.strides, indices))
        return View(self.tensor, self.offset + moved, self.nbytes) if self.strides else self

    def extent(self, loop_counts: Sequence[int]) -> tuple[int, int]:
        """The offsets at which its bytes start and end, over all iterations of its loops."""
        low, high = self.offset, self.offset + self.nbytes
        for stride, count in zip(self.strides, loop_counts, strict=False):
            low, high = low + min(stride, 0) * (count - 1), high + max(stride, 0) * (count - 1)
        return low, high

    def split(self, count: int) -> list["View"]:
        """`count` consecutive parts, as equal as whole bytes allow. A loop index may pick one."""
        if not 1 <= count <= self.nbytes or count % 1:
            raise GpnpuError(
                f"cannot split the {self.nbytes:,} B of '{self.tensor}' into {count} parts. "
                f"Choose 1 to {self.nbytes:,}."
            )
        count = int(count)
        edges = [self.nbytes * index // count for index in range(count + 1)]
        return _Parts(self.part(edges[i], edges[i + 1] - edges[i]) for i in range(count))


class _Parts(list[View]):
    """The consecutive parts of a view."""

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, LoopIndex):
            return super().__getitem__(index)
        first, last = self[0], self[-1]
        nbytes = last.offset + last.nbytes - first.offset
        return index.tile(View(first.tensor, first.offset, nbytes, first.strides), len(self))


class Window(Record, frozen=True):
    """The bytes of a view that row r of a step uses: `nbytes` from `start + r * stride` on.

    What lies outside the view is left out, as at the edge of an image. Stride 0 gives every row
    the same bytes.
    """

    stride: Amount
    nbytes: Amount
    start: Distance = 0


class Rows(Record, frozen=True):
    """A promise that each of a step's rows depends only on its own window of each operand."""

    count: Amount
    reads: tuple[Window, ...]
    writes: tuple[Window, ...]


class Step(Record, frozen=True, kw_only=True, tag_field="op"):
    """An instruction that the core issues."""

    name: str
    reads: tuple[View, ...] = ()
    writes: tuple[View, ...] = ()
    after: tuple[Amount, ...] = ()  # flow ids; each means the latest DMA issued with that id
    # In a long loop no id can name the copy of an earlier tile, so its bytes do. The step waits for
    after_fills: tuple[View, ...] = ()  # the DMAs that last filled these,
    after_uses: tuple[View, ...] = ()  # and those of other kinds that last filled or read these.
    pc: Amount = 0
    code_bytes: Amount = 0  # steps of no size still need the line that holds their pc
    source: str = ""  # file:line
    layer: str = ""  # the network layer that it serves
    note: str = ""


class Transfer(Step, frozen=True, kw_only=True):
    """One DMA of `reads[i]` to `writes[i]`. Several pairs are adjacent in both memories."""

    flow: Amount = 0

    @property
    def nbytes(self) -> int:
        reads = self.reads
        return reads[0].nbytes if len(reads) == 1 else sum([view.nbytes for view in reads])


class Load(Transfer, frozen=True, kw_only=True, tag="load"):
    """DDR to OCM on the ELS, asynchronous."""


class Store(Transfer, frozen=True, kw_only=True, tag="store"):
    """OCM to DDR on the ELS, asynchronous."""


class Read(Transfer, frozen=True, kw_only=True, tag="read"):
    """OCM to LRM on the PLS, through the in-order QLS."""

    mode: Mode = "blocking"


class Write(Transfer, frozen=True, kw_only=True, tag="write"):
    """LRM to OCM on the PLS."""

    mode: Mode = "blocking"


class ArrayStep(Step, frozen=True, kw_only=True):
    """Work on the array. With `rows`, it can be cut into bands of rows."""

    rows: Rows | None = None


class Compute(ArrayStep, frozen=True, kw_only=True, tag="compute"):
    """`mac` cycles and then `alu` cycles, on the array that the kernel was written for."""

    mac: Amount = 0
    alu: Amount = 0
    macs: Amount = 0  # useful multiply-accumulates, for reports only
    operators: str = ""  # those of the model that it computes, as in 'Conv+Relu'
    # It needs its operands on other PEs than made them, and relies on a read or an all-to-all to
    # move them. So no rewrite may leave out that read.
    gathers: bool = False


class AllToAll(ArrayStep, frozen=True, kw_only=True, tag="all_to_all"):
    """An exchange between all PEs."""

    cycles: Amount


class Wait(Step, frozen=True, kw_only=True, tag="wait"):
    """Blocks the core until the flows in `after` are complete."""


class Barrier(Step, frozen=True, kw_only=True, tag="barrier"):
    """Blocks the core until every PLS read and write issued so far is complete."""


class Fetch(Step, frozen=True, kw_only=True, tag="fetch"):
    """Does nothing but touch its code, which fills those lines of the instruction cache."""


class Enter(Record, frozen=True, tag_field="op", tag="enter"):
    """Opens a region. Regions nest."""

    name: str


class Leave(Record, frozen=True, tag_field="op", tag="leave"):
    """Closes the innermost open region."""


class Loop(Record, frozen=True, tag_field="op", tag="loop"):
    count: Amount
    body: "tuple[Instruction, ...]"


Instruction = (
    Load | Store | Read | Write | Compute | AllToAll | Wait | Barrier | Fetch | Enter | Leave | Loop
)

ROUTES: dict[type[Transfer], tuple[Space, Space]] = {
    Load: ("ddr", "ocm"),
    Store: ("ocm", "ddr"),
    Read: ("ocm", "lrm"),
    Write: ("lrm", "ocm"),
}


_Step = TypeVar("_Step", bound=Step)


def with_views(step: _Step, changed: Callable[[View], View]) -> _Step:
    return replace(
        step,
        reads=tuple(map(changed, step.reads)),
        writes=tuple(map(changed, step.writes)),
        after_fills=tuple(map(changed, step.after_fills)),
        after_uses=tuple(map(changed, step.after_uses)),
    )


def mnemonic(instruction: Instruction | Step) -> str:
    return str(instruction.__struct_config__.tag)


def blocks(step: Step) -> bool:
    """Whether the core stays with this step until it is complete."""
    if isinstance(step, (Read, Write)):
        return step.mode == "blocking"
    return not isinstance(step, Transfer)


def span_of(view: View) -> tuple[int, int]:
    """The offsets at which its bytes start and end."""
    return view.offset, view.offset + view.nbytes


def lines_of(step: Step, line_size: int) -> range:
    """The lines of the instruction cache that a step touches."""
    return range(step.pc // line_size, (step.pc + (step.code_bytes or 1) - 1) // line_size + 1)


def base_name(tensor: str) -> str:
    """The name that a tensor's copies share: 'weights' for 'weights@lrm#2'."""
    return tensor.partition("@")[0]


def written_once(program: Sequence[Instruction]) -> Iterator[Instruction]:
    """The instructions in program order, with each loop's body once in its place."""
    for instruction in program:
        if isinstance(instruction, Loop):
            yield from written_once(instruction.body)
        else:
            yield instruction


def tensors_used(program: Iterable[Instruction]) -> set[str]:
    """In a program with no loops."""
    steps = (step for step in program if isinstance(step, Step))
    return {view.tensor for step in steps for view in step.reads + step.writes}


def users_of(numbered: Iterable[tuple[int, Instruction]]) -> dict[str, list[int]]:
    """Per tensor, the positions of the steps that use it."""
    users: dict[str, list[int]] = defaultdict(list)
    for position, step in numbered:
        for view in step.reads + step.writes if isinstance(step, Step) else ():
            found = users[view.tensor]
            if not found or found[-1] != position:
                found.append(position)
    return users


def waits_by_bytes(step: Instruction) -> bool:
    return isinstance(step, Step) and bool(step.after_fills or step.after_uses)


def is_no_wait(step: Instruction | Step) -> bool:
    return isinstance(step, Read | Write) and step.mode == "no_wait"


class UniqueNames:
    """Hands out names: never the same one twice, and none that `taken` has at the time."""

    def __init__(self, taken: Container[str] = ()) -> None:
        self._taken = taken
        self._last_number: dict[str, int] = {}

    def claim(self, wanted: str) -> str:
        """`wanted`, or `wanted#2` and so on if that is taken."""
        name, numbers = wanted, self._last_number
        while name in numbers or name in self._taken:
            numbers[wanted] = numbers.get(wanted, 1) + 1
            name = f"{wanted}#{numbers[wanted]}"
        numbers[name] = 1
        return name
