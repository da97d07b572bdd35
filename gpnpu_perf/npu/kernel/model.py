"""The kernel: an immutable program over placed tensors, the rules that it obeys, and its costs."""

import weakref
from collections.abc import Callable, Hashable, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property, wraps
from itertools import pairwise
from typing import Any, TypeVar, cast

from gpnpu_perf.common.errors import GpnpuError, unknown_name
from gpnpu_perf.common.shown import Shown
from gpnpu_perf.machine import Machine
from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.stream import Stream

MAX_LOOP_DEPTH = 16
MAX_INSTRUCTIONS = 20_000_000
MAX_ROWS = 1 << 20
MAX_CODE_BYTES = 1 << 26
F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True, repr=False)
class Kernel(Shown):
    """Make one with `KernelBuilder` or `load_kernel`.

    Compute cycles are quoted for an array of `pes` × `macs_per_pe`, and scale on any other.
    """

    name: str
    tensors: tuple[p.Tensor, ...]
    program: tuple[p.Instruction, ...]
    pes: int = 1024
    macs_per_pe: int = 16
    notes: tuple[str, ...] = ()  # shown with every run
    batch: int = 1  # the inferences that one run does
    tokens: int = 0  # the tokens that one run of a language model handles
    # The same with fewer copies of the buffers that its loops make. `replace` leaves it behind.
    _leaner: "Kernel | None" = field(default=None, init=False, compare=False)

    def __post_init__(self) -> None:
        for sequence in ("tensors", "program", "notes"):
            object.__setattr__(self, sequence, tuple(getattr(self, sequence)))
        try:
            if self.pes < 1 or self.macs_per_pe < 1:
                raise GpnpuError("pes and macs_per_pe must be at least 1.")
            if self.batch < 1 or self.tokens < 0:
                raise GpnpuError("batch must be at least 1, and tokens at least 0.")
            _validate(self.tensors, self.program)
        except GpnpuError as error:
            raise GpnpuError(f"kernel '{self.name}': {error}") from None

    @cached_property
    def tensor_named(self) -> dict[str, p.Tensor]:
        return {tensor.name: tensor for tensor in self.tensors}

    @cached_property
    def stream(self) -> Stream:
        """Which the check and the simulator share."""
        return Stream.of(self.program)

    def address_of(self, view: p.View) -> int:
        return self.tensor_named[view.tensor].address + view.offset

    def footprint(self, space: p.Space) -> int:
        """The bytes of a memory that the kernel needs: the end of its highest tensor."""
        return self._footprints.get(space, 0)

    @cached_property
    def _footprints(self) -> dict[p.Space, int]:
        ends: dict[p.Space, int] = {}
        for tensor in self.tensors:
            if tensor.address + tensor.nbytes > ends.get(tensor.space, 0):
                ends[tensor.space] = tensor.address + tensor.nbytes
        return ends

    def misfits(self, machine: Machine) -> list[str]:
        """A sentence for each memory of the machine that is too small."""
        ocm, lrm = self.footprint("ocm"), -(-self.footprint("lrm") // machine.pes)
        demands: list[tuple[p.Space, int, int, str]] = [
            ("ocm", ocm, machine.ocm_size, "OCM"),
            ("lrm", lrm, machine.lrm_size, "LRM per PE"),
        ]
        return [
            f"needs {needed:,} B of {memory}, and {machine.name} has {available:,} B "
            f"(the highest tensor is '{self._highest(space)}'). "
            f"Use smaller tiles, free buffers sooner, or raise {space}_size."
            for space, needed, available, memory in demands
            if needed > available
        ]

    def or_else(self, leaner: "Kernel") -> "Kernel":
        """This kernel, with another to run in its place on a machine that it does not fit."""
        both = copy(self)
        object.__setattr__(both, "_leaner", leaner)
        return both

    def with_more_waits(self, program: tuple[p.Instruction, ...]) -> "Kernel":
        """For a program that differs only by waits and barriers, which no rule is about."""
        waiting = copy(self)
        vars(waiting).update(program=program, _leaner=None)
        vars(waiting).pop("stream", None)
        return waiting

    def fitted_to(self, machine: Machine) -> "Kernel":
        return self._leaner.fitted_to(machine) if self._leaner and self.misfits(machine) else self

    def require_fit(self, machine: Machine) -> None:
        if problems := self.misfits(machine):
            raise GpnpuError(f"kernel '{self.name}' " + " It also ".join(problems))

    def _highest(self, space: p.Space) -> str:
        placed = (tensor for tensor in self.tensors if tensor.space == space)
        return max(placed, key=lambda tensor: tensor.address + tensor.nbytes).name


def once_per_kernel(analyse: F) -> F:
    """Keep each result for as long as its kernel lives. It must not refer to the kernel.

    A search checks many rewrites against one kernel.
    """
    results: dict[Hashable, Any] = {}

    @wraps(analyse)
    def remembered(kernel: object, *options: Hashable) -> Any:
        key = (id(kernel), *options)
        if key not in results:
            results[key] = analyse(kernel, *options)
            weakref.finalize(kernel, results.pop, key, None)
        return results[key]

    return cast(F, remembered)


def capacity(machine: Machine, space: p.Space) -> int:
    """The bytes of an on-chip memory, over all PEs."""
    return machine.ocm_size if space == "ocm" else machine.lrm_size * machine.pes


def array_cycles(step: p.Compute, kernel: Kernel, machine: Machine) -> tuple[int, int]:
    """MAC and ALU cycles, scaled from the array that the kernel was written for."""
    work = step.mac * kernel.pes * kernel.macs_per_pe
    mac = -(-work // (machine.pes * machine.macs_per_pe))
    return mac, -(-step.alu * kernel.pes // machine.pes)


def step_cycles(kernel: Kernel, machine: Machine) -> Callable[[p.Instruction], int]:
    """The cycles in which a step computes or its bytes move, when nothing competes with it."""
    rates = (machine.read_rate, machine.write_rate, machine.pls_rate, machine.pls_rate)
    ratios = {kind: rate.as_integer_ratio() for kind, rate in zip(p.ROUTES, rates, strict=True)}

    def cycles(step: p.Instruction) -> int:
        if isinstance(step, p.Transfer):
            nbytes, per_cycles = ratios[type(step)]
            return -(-step.nbytes * per_cycles // nbytes)
        if isinstance(step, p.Compute):
            return sum(array_cycles(step, kernel, machine))
        return step.cycles if isinstance(step, p.AllToAll) else 0

    return cycles


def _validate(tensors: Sequence[p.Tensor], program: Sequence[p.Instruction]) -> None:
    named: dict[str, p.Tensor] = {}
    for tensor in tensors:
        if tensor.name in named:
            raise GpnpuError(f"two tensors are named '{tensor.name}'. Rename one.")
        _validate_tensor(tensor)
        named[tensor.name] = tensor
    executed = _validate_block(program, named, ())
    if executed > MAX_INSTRUCTIONS:
        raise GpnpuError(
            f"it executes {executed:,} instructions, and the limit is {MAX_INSTRUCTIONS:,}. "
            "Use fewer iterations or larger tiles."
        )


def describe(step: p.Step) -> str:
    return f"'{step.name}'" + (f" ({step.source})" if step.source else "")


def _validate_tensor(tensor: p.Tensor) -> None:
    if tensor.nbytes < 1 or tensor.address < 0:
        raise GpnpuError(f"tensor '{tensor.name}' needs at least 1 B, at address 0 or above.")
    if tensor.purpose != "scratch" and tensor.space != "ddr":
        what = "a constant" if tensor.purpose == "constant" else f"an {tensor.purpose}"
        raise GpnpuError(f"tensor '{tensor.name}' is {what}, so put it in DDR.")
    end = 0
    for offset, nbytes in tensor.padding:
        if offset < end or nbytes < 1 or offset + nbytes > tensor.nbytes:
            raise GpnpuError(
                f"the padding of '{tensor.name}' must be ascending (offset, nbytes) ranges "
                f"inside its {tensor.nbytes:,} B."
            )
        end = offset + nbytes


def _validate_block(
    block: Sequence[p.Instruction], named: dict[str, p.Tensor], counts: tuple[int, ...]
) -> int:
    """Returns how many instructions the block executes."""
    executed, open_regions = 0, 0
    for instruction in block:
        executed += 1
        if isinstance(instruction, p.Step):
            try:
                _validate_step(instruction, named, counts)
            except GpnpuError as error:
                raise GpnpuError(f"{describe(instruction)}: {error}") from None
        elif isinstance(instruction, p.Loop):
            if instruction.count < 1 or not instruction.body or len(counts) == MAX_LOOP_DEPTH:
                raise GpnpuError(
                    f"a loop needs a body, a count of 1 or more, and at most {MAX_LOOP_DEPTH} "
                    "levels of nesting."
                )
            inner = _validate_block(instruction.body, named, (*counts, instruction.count))
            executed += instruction.count * inner - 1
        elif isinstance(instruction, p.Enter):
            open_regions += 1
        elif isinstance(instruction, p.Leave):
            open_regions -= 1
            if open_regions < 0:
                break
    if open_regions:
        raise GpnpuError("regions do not pair up. Give each enter a leave in the same block.")
    return executed


def _validate_step(step: p.Step, named: dict[str, p.Tensor], counts: tuple[int, ...]) -> None:
    if step.code_bytes > MAX_CODE_BYTES:
        raise GpnpuError(f"code_bytes is over the limit of {MAX_CODE_BYTES:,}. Lower it.")
    if step.after_fills or step.after_uses:
        _validate_views(step.after_fills + step.after_uses, None, named, counts)
    if isinstance(step, p.Transfer):
        source, target = p.ROUTES[type(step)]
        _validate_views(step.reads, source, named, counts)
        _validate_views(step.writes, target, named, counts)
        _validate_pairs(step, named)
    elif isinstance(step, p.ArrayStep):
        _validate_views(step.reads + step.writes, "lrm", named, counts)
        if step.rows:
            _validate_rows(step, step.rows)
    elif step.reads or step.writes:
        raise GpnpuError("it moves no bytes, so remove its reads and writes.")


def _validate_views(
    views: Sequence[p.View], space: str | None, named: dict[str, p.Tensor], counts: tuple[int, ...]
) -> None:
    for view in views:
        tensor = named.get(view.tensor)
        if tensor is None:
            raise GpnpuError(unknown_name("tensor", view.tensor, named))
        if space and tensor.space != space:
            raise GpnpuError(
                f"'{tensor.name}' is in {tensor.space.upper()}, but this operand must be in "
                f"{space.upper()}. Data goes DDR, load, OCM, read, LRM, and back by write "
                "and store."
            )
        start, end = view.offset, view.offset + view.nbytes
        if view.strides:
            if len(view.strides) > len(counts):
                raise GpnpuError(f"a tile of '{tensor.name}' is used outside its loop.")
            start, end = view.extent(counts)
        if start < 0 or view.nbytes < 1 or end > tensor.nbytes:
            raise GpnpuError(
                f"it uses bytes {start:,} to {end:,} of '{tensor.name}', which has "
                f"{tensor.nbytes:,}. Keep the view inside the tensor, with at least 1 B."
            )


def _validate_rows(step: p.Step, rows: p.Rows) -> None:
    if not 1 <= rows.count <= MAX_ROWS:
        raise GpnpuError(f"it has {rows.count:,} rows, but must have 1 to {MAX_ROWS:,}.")
    if (len(rows.reads), len(rows.writes)) != (len(step.reads), len(step.writes)):
        raise GpnpuError("its rows need one window for each of its reads and writes.")
    for view, window in zip(step.reads + step.writes, rows.reads + rows.writes, strict=True):
        last_start = window.start + (rows.count - 1) * window.stride
        if window.nbytes < 1 or window.start + window.nbytes < 1 or last_start >= view.nbytes:
            raise GpnpuError(f"a row uses no byte of '{view.tensor}'. Correct its window.")
    for view, window in zip(step.writes, rows.writes, strict=True):
        end = window.start + rows.count * window.stride
        if window.nbytes != window.stride or window.start > 0 or end < view.nbytes:
            raise GpnpuError(
                f"its rows must write each byte of '{view.tensor}' once. Correct that window."
            )


def _validate_pairs(transfer: p.Transfer, named: dict[str, p.Tensor]) -> None:
    reads, writes = transfer.reads, transfer.writes
    if len(reads) == len(writes) == 1 and reads[0].nbytes == writes[0].nbytes:
        return
    sizes = [view.nbytes for view in reads]
    if not sizes or sizes != [view.nbytes for view in transfer.writes]:
        raise GpnpuError(
            f"it reads {sizes} B and writes {[view.nbytes for view in transfer.writes]} B. "
            "Give it a source and a target of the same size."
        )
    for views in (transfer.reads, transfer.writes):
        for first, second in pairwise(views):
            end = named[first.tensor].address + first.offset + first.nbytes
            if end != named[second.tensor].address + second.offset or (
                first.strides != second.strides
            ):
                raise GpnpuError(
                    f"'{first.tensor}' and '{second.tensor}' are not adjacent, so one DMA "
                    "cannot move both. Use two."
                )
