"""A kernel that is being rewritten. Every rewrite opens one and finishes it.

Opening unrolls the kernel. A rewrite then edits single copies, or makes a new `Dataflow` of the
whole. Finishing places the buffers, adds the waits that are lacking, and proves the result equal.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property, partial
from itertools import chain, count
from typing import Literal, TypeVar, cast

from msgspec.structs import replace

from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.machine import Machine, load_machine
from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.check import CheckResult, check
from gpnpu_perf.npu.kernel.model import Kernel, once_per_kernel
from gpnpu_perf.npu.kernel.rewrites.dataflow import Dataflow, separate_buffers, separated
from gpnpu_perf.npu.kernel.rewrites.placing import packed_addresses, place_buffers
from gpnpu_perf.npu.kernel.rewrites.refusal import RewriteError
from gpnpu_perf.npu.kernel.rewrites.selectors import Index
from gpnpu_perf.npu.kernel.rewrites.waits import with_stale_waits_renewed, without_races
from gpnpu_perf.npu.kernel.unroll import UNISSUED, unrolled_program

T = TypeVar("T", bound=p.Transfer)
_Proofs = list[Callable[[], CheckResult]]
_put_off: ContextVar[_Proofs | None] = ContextVar("put_off", default=None)


@contextmanager
def proofs_put_off() -> Iterator[_Proofs]:
    """Rewrites then refuse only hazards. Whoever keeps their result must run these proofs.

    A search drops most results, once it has seen that they are no faster.
    """
    proofs: _Proofs = []
    token = _put_off.set(proofs)
    try:
        yield proofs
    finally:
        _put_off.reset(token)


@contextmanager
def drafting(kernel: Kernel, machine: Machine | None, action: str) -> Iterator["Draft"]:
    """A draft whose every refusal starts with "cannot" and the action."""
    if not isinstance(kernel, Kernel):
        raise RewriteError(f"cannot {action}: {kernel!r} is not a kernel. Pass a built one.")
    try:
        machine = load_machine(machine)
        yield Draft(kernel.fitted_to(machine), machine)
    except GpnpuError as error:
        raise RewriteError(f"cannot {action} in '{kernel.name}': {error}") from None


_unrolled = once_per_kernel(unrolled_program)


@once_per_kernel
def _dataflow_of(kernel: Kernel) -> Dataflow:
    program = _unrolled(kernel)
    return separated(Dataflow(kernel.tensor_named, program, range(len(program))))


class Draft:
    """Positions stay those of the unrolled kernel, since edits take effect only at the end."""

    def __init__(self, kernel: Kernel, machine: Machine) -> None:
        if hazards := check(kernel, machine).hazards:
            raise RewriteError(f"it has a hazard already. {hazards[0]}")
        self.machine, self._original = machine, kernel
        self.tensors = dict(kernel.tensor_named)
        self.program = list(_unrolled(kernel))
        self._free_flows = count(len(self.program) + 1)
        self._separate: set[str] = set()  # tensors that are known to be one buffer
        self._unplaced: list[str] = []
        self._inserted: defaultdict[int, list[p.Instruction]] = defaultdict(list)
        self._removed: set[int] = set()
        self._replaced_by: dict[int, int] = {}  # flow ids, or 0 for none

    @property
    def flow(self) -> Dataflow:
        """The original kernel, with every on-chip buffer separate."""
        return _dataflow_of(self._original)

    @cached_property
    def index(self) -> Index:
        return Index(_unrolled(self._original))

    @cached_property
    def users(self) -> dict[str, list[int]]:
        return p.users_of(enumerate(self.program))

    def copy_at(self, position: int) -> p.Transfer:
        copy = self.program[position]
        assert isinstance(copy, p.Transfer)
        return copy

    def address_of(self, view: p.View) -> int:
        return self.tensors[view.tensor].address + view.offset

    def insert(self, place: int, step: p.Step) -> None:
        self._inserted[place].append(cast(p.Instruction, step))

    def issue(self, place: int, copy: T) -> T:
        """Insert a DMA with a new flow id, and no code or dependencies of its own."""
        pc = copy.pc if copy.code_bytes else self._pc_at(place)
        copy = replace(copy, flow=next(self._free_flows), after=(UNISSUED,), pc=pc)
        self.insert(place, copy)
        return copy

    def remove(self, position: int, successor: p.Transfer | None) -> None:
        """Take a DMA out. A bare wait for it now waits for `successor`.

        Other steps that waited for it will wait for whichever DMAs fill their operands.
        """
        self._removed.add(position)
        self.redirect_waits(position, successor)

    def redirect_waits(self, position: int, successor: p.Transfer | None) -> None:
        self._replaced_by[self.copy_at(position).flow] = successor.flow if successor else 0

    def separate(self, names: Iterable[str]) -> None:
        """Give each group of these tensors' uses that share data a buffer of its own."""
        if names := [name for name in dict.fromkeys(names) if name not in self._separate]:
            positions = sorted({position for name in names for position in self.users[name]})
            steps = [self.program[position] for position in positions]
            buffers, steps = separate_buffers(self.tensors, steps, names, in_turn=True)
            self.tensors |= buffers
            self._separate.update(buffers)
            for position, step in zip(positions, steps, strict=True):
                self.program[position] = step
            users = p.users_of(zip(positions, steps, strict=True))
            self.users.update({buffer: users[buffer] for buffer in buffers})

    def relocate(self, positions: Iterable[int], side: Literal["reads", "writes"]) -> None:
        """Let DMAs fill their targets earlier, or read their sources later, in free bytes."""
        in_ddr = p.Load if side == "reads" else p.Store
        copies = [at for at in positions if not isinstance(self.program[at], in_ddr)]

        def tensors() -> list[str]:
            return [view.tensor for at in copies for view in getattr(self.program[at], side)]

        self.separate(tensors())
        self._unplaced += tensors()

    def finish(self) -> Kernel:
        """The kernel with the edits. Other steps keep their waits, and buffers their addresses."""
        program, tensors = with_stale_waits_renewed(list(self._edited())), self.tensors
        if self._unplaced:
            tensors = place_buffers(tensors, program, self._unplaced, self.machine)
        return self._proved(tensors, program)

    def finish_as(self, flow: Dataflow, addresses: Mapping[str, int] | None = None) -> Kernel:
        """The kernel for another dataflow, with every wait and on-chip address made afresh."""
        placed = {
            name: replace(flow.tensors[name], address=address)
            for name, address in (addresses or packed_addresses(flow, self.machine)).items()
        }
        program: list[p.Instruction] = []
        for step in flow.program:
            if isinstance(step, p.Transfer):
                step = replace(step, mode="buffered") if p.is_no_wait(step) else step
                program.append(replace(step, flow=len(program) + 1, after=(UNISSUED,)))
            elif not isinstance(step, p.Step):
                program.append(step)
            elif not isinstance(step, (p.Wait, p.Barrier)):
                program.append(replace(step, after=(UNISSUED,)))
        return self._proved(flow.tensors | placed, with_stale_waits_renewed(program))

    def finish_unproved(self, tensors: dict[str, p.Tensor], program: list[p.Instruction]) -> Kernel:
        """For a change of the work itself. Buffers move only if they now overwrite each other."""
        kernel = self._ordered(tensors, program)
        if not check(kernel, self.machine).ok:
            kernel = self._ordered(place_buffers(tensors, program, tensors, self.machine), program)
        if hazards := check(kernel, self.machine).hazards:
            raise RewriteError(f"it would have a hazard. {hazards[0].message} Choose another copy.")
        return kernel

    def _ordered(self, tensors: dict[str, p.Tensor], program: list[p.Instruction]) -> Kernel:
        used = p.tensors_used(program)
        kept = tuple(t for t in tensors.values() if t.name in used or t.space == "ddr")
        kernel = dataclasses.replace(self._original, tensors=kept, program=tuple(program))
        return without_races(kernel, self.machine)

    def _proved(self, tensors: dict[str, p.Tensor], program: list[p.Instruction]) -> Kernel:
        kernel = self._ordered(tensors, program)
        proof = partial(check, kernel, self.machine, against=self._original)
        if (later := _put_off.get()) is not None:
            later.append(proof)
        result = proof() if later is None else check(kernel, self.machine)
        if not result.ok:
            problem = (result.hazards or result.differences)[0].message
            raise RewriteError(f"the output would change. {problem} Choose another place or copy.")
        return kernel

    def _edited(self) -> Iterator[p.Instruction]:
        for position, step in enumerate(self.program):
            yield from self._inserted.get(position, ())
            if isinstance(step, p.Wait):
                flows = {self._replaced_by.get(flow, flow) for flow in step.after} - {0}
                yield replace(step, after=tuple(sorted(flows)))
            elif position not in self._removed:
                yield step
        yield from self._inserted.get(len(self.program), ())

    def _pc_at(self, place: int) -> int:
        nearest = chain(range(place - 1, -1, -1), range(place, len(self.program)))
        return next(one.pc for at in nearest if isinstance(one := self.program[at], p.Step))
