"""The edits of `whatif`, made in one core's rebuilt program."""

import dataclasses
import re
from bisect import bisect_left
from collections.abc import Callable, Collection
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from gpnpu_perf.analysis.replay.changes import Changes, Scope
from gpnpu_perf.analysis.replay.kernel.rebuild import Rebuilt
from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.machine import Machine
from gpnpu_perf.npu.kernel import Kernel, rewrites
from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.rewrites.packing import UNPACK_CYCLES
from gpnpu_perf.npu.kernel.rewrites.selectors import Index, Selector
from gpnpu_perf.npu.optimize.simulated import Simulated

_NUMBERED = re.compile(r"(step |flow |cycle )?(\d[\d,]{0,20})")
# Edits move and split steps, but keep their `source`. So that marks a step as outside the part.
_OUTSIDE = "\0"


class Editor:
    def __init__(self, rebuilt: Rebuilt, scope: Scope) -> None:
        self._rebuilt, self._scope, self._kernel = rebuilt, scope, rebuilt.kernel
        if scope.part.limits_time:
            steps = rebuilt.recorded.steps
            inside = scope.holds(rebuilt.recorded.core, steps.start, steps.end)
            # What the rebuilding put in front of a step goes with that step.
            step_at = np.searchsorted(rebuilt.positions, np.arange(len(self._kernel.program)))
            is_inside = np.append(inside, False)[step_at].tolist()
            self._kernel = with_sources(
                self._kernel, lambda at, source: source if is_inside[at] else _OUTSIDE + source
            )

    def count(self, given: Selector) -> int:
        """How many operations it selects before any edit. It may name what an edit makes."""
        try:
            return len(self._selected(self._kernel, given))
        except GpnpuError:
            return 0

    def edited(self, changes: Changes, wanted: Collection[Selector], machine: Machine) -> Kernel:
        """The program with the changes whose selectors are `wanted`."""
        kernel, is_limited = self._kernel, self._scope.part.limits_time
        if any(given in wanted for given in (*changes.earlier, *changes.split)):
            self._rebuilt.require_no_hazards()
        for given, place in changes.earlier.items():
            if given in wanted:
                to = None if place is None else self._place(place)
                copies = (
                    self._selected(kernel, given, p.Transfer) if is_limited else self._step(given)
                )
                kernel = rewrites.issue_earlier(kernel, copies, to, machine=machine)
        for given, bands in changes.split.items():
            if given in wanted:
                inside = self._selected(kernel, given, p.Transfer) if is_limited else []
                copy = inside[0] if len(inside) == 1 else self._step(given)
                kernel = rewrites.split_copy(kernel, copy, bands, machine=machine)
        for given, bits in changes.pack.items():
            if given in wanted:
                cycles = UNPACK_CYCLES if changes.unpack_cycles is None else changes.unpack_cycles
                loads = self._selected(kernel, given, p.Load)
                kernel = rewrites.pack_weights(kernel, loads, bits, cycles=cycles, machine=machine)
        for given, factor in changes.scale.items():
            if given in wanted:
                kernel = scaled(kernel, self._selected(kernel, given), factor)
        if unwanted := [given for given in changes.remove if given in wanted]:
            kernel = removed(kernel, {at for one in unwanted for at in self._selected(kernel, one)})
        if is_limited:
            kernel = with_sources(kernel, lambda _, source: source.removeprefix(_OUTSIDE))
        return kernel

    def _selected(
        self, kernel: Kernel, given: Selector, kind: type[p.Step] | None = None
    ) -> list[int]:
        kinds = kind or (p.Transfer, p.Compute, p.AllToAll)
        noun = "copy" if kind else "copy or compute step"
        found = Index(kernel.program).steps(self._step(given), kinds, noun)
        sources = (getattr(kernel.program[at], "source", "") for at in found)
        inside = [at for at, text in zip(found, sources, strict=True) if text[:1] != _OUTSIDE]
        if not inside:
            raise self._scope.misses(given)
        return inside

    @cached_property
    def _run(self) -> Simulated:
        return Simulated(self._rebuilt.kernel, self._rebuilt.roomy(self._rebuilt.machine))

    def _step(self, given: Selector) -> Selector:
        """A number from the trace becomes a name, which still holds after other edits."""
        position = self._position(given, ("step", "flow"))
        return given if position is None else self._run.index.selector(position)

    def _place(self, given: Selector) -> Selector:
        position = self._position(given, ("step", "flow", "cycle"))
        return given if position is None else self._run.index.place_selector(position)

    def _position(self, given: Selector, words: tuple[str, ...]) -> int | None:
        recorded, match = self._rebuilt.recorded, _NUMBERED.fullmatch(str(given))
        if not match or given in recorded.names:
            return None
        if isinstance(given, str) and p.Enter(given) in self._rebuilt.kernel.program:
            return None
        word, number = (match[1] or "step").strip(), int(match[2].replace(",", ""))
        if word not in words:
            return None
        if word == "cycle":
            return min(bisect_left(self._run.reached, number - recorded.origin), len(self._run.end))
        key = "step" if word == "step" else "flow_id"
        numbers = recorded.numbers(key, -1)
        if number not in numbers:
            raise GpnpuError(
                f"{recorded.timeline.name}: no operation has the {key} {number}. "
                "`gpnpu-perf query transfers TRACE` lists the copies."
            )
        return self._rebuilt.positions[numbers.index(number)]


def with_sources(kernel: Kernel, source_at: Callable[[int, str], str]) -> Kernel:
    """`source_at` is given each step's position and its source, and returns the new source."""
    program = list(kernel.program)
    for position, step in enumerate(program):
        if isinstance(step, p.Step) and (source := source_at(position, step.source)) != step.source:
            program[position] = replace(step, source=source)
    changed = tuple(program)
    return kernel if changed == kernel.program else dataclasses.replace(kernel, program=changed)


# No rewrite makes these two edits, since they change the work. They ask what it costs.


def scaled(kernel: Kernel, positions: Collection[int], factor: float) -> Kernel:
    """Compute steps take `factor` times as long, and copies move that many times the bytes."""
    program, tensors = list(kernel.program), list(kernel.tensors)
    for position in positions:
        step = program[position]
        if isinstance(step, p.Compute):
            mac = round(step.mac * factor)
            step = replace(step, mac=mac, alu=round((step.mac + step.alu) * factor) - mac)
        elif isinstance(step, p.AllToAll):
            step = replace(step, cycles=round(step.cycles * factor))
        elif isinstance(step, p.Transfer):
            nbytes, views = max(round(step.nbytes * factor), 1), []
            for view in (step.reads[0], step.writes[0]):
                old = kernel.tensor_named[view.tensor]
                name = f"{p.base_name(old.name)}@scaled {len(tensors)}"
                address = kernel.address_of(view)
                tensors.append(p.Tensor(name, old.space, address, nbytes, old.purpose))
                views.append((p.View(name, 0, nbytes),))
            step = replace(step, reads=views[0], writes=views[1])
        program[position] = step
    return dataclasses.replace(kernel, tensors=tuple(tensors), program=tuple(program))


def removed(kernel: Kernel, positions: Collection[int]) -> Kernel:
    """A removed copy's dependents inherit its dependencies. Flow ids must be unique."""
    heirs: dict[int, tuple[int, ...]] = {}
    program: list[p.Instruction] = []
    for position, step in enumerate(kernel.program):
        if isinstance(step, p.Step) and not heirs.keys().isdisjoint(step.after):
            after = {heir for flow in step.after for heir in heirs.get(flow, (flow,))}
            step = replace(step, after=tuple(sorted(after)))
        if position not in positions:
            program.append(step)
        elif isinstance(step, p.Transfer):
            heirs[step.flow] = step.after
    return dataclasses.replace(kernel, program=tuple(program))
