"""What each core runs, and where one core waits for another."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, product
from numbers import Integral
from typing import Literal, NamedTuple, get_args

import numpy as np

from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.common.quantities import parse_choice, parse_count, parsed
from gpnpu_perf.machine import Machine
from gpnpu_perf.npu.kernel import Kernel
from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.model import MAX_INSTRUCTIONS, once_per_kernel
from gpnpu_perf.npu.kernel.stream import Stream, offsets_of
from gpnpu_perf.npu.sim.engine import NO_HAND_OVERS, stream_of
from gpnpu_perf.trace.graph import EdgeKind, Edges
from gpnpu_perf.trace.timeline import Array

Parallel = Literal["batch", "layers"]
MAX_CORES = 256

_stream_of = once_per_kernel(stream_of)  # a fit or a sweep runs one kernel on many machines


@dataclass(frozen=True)
class Deployment:
    """How a kernel is put on the cores. It takes values as people type them."""

    cores: int = 1
    parallel: Parallel = "batch"  # an inference on each core, or one core after another
    repeat: int = 1

    def __post_init__(self) -> None:
        for name, most in (("cores", MAX_CORES), ("repeat", MAX_INSTRUCTIONS)):
            given = getattr(self, name)
            is_number = isinstance(given, Integral) and not isinstance(given, bool)
            value = int(given) if is_number else parsed(parse_count, given, name)
            if not 1 <= value <= most:
                raise GpnpuError(f"{name} is {given}, but must be 1 to {most:,}.")
            object.__setattr__(self, name, value)
        mode = parsed(
            lambda word: parse_choice(word, get_args(Parallel)), self.parallel, "parallel"
        )
        object.__setattr__(self, "parallel", mode)

    @property
    def is_pipeline(self) -> bool:
        return self.parallel == "layers" and self.cores > 1


ONCE = Deployment()


@dataclass(frozen=True)
class CoreProgram:
    kernel: Kernel  # with all its inferences
    inferences: Array  # the step at which each inference begins, and the number of steps
    kept: frozenset[str] = frozenset()  # tensors in OCM that only the first inference fills

    @property
    def stream(self) -> Stream:
        return _stream_of(self.kernel)


@dataclass(frozen=True)
class Workload:
    """The cores' steps are numbered core after core."""

    kernel: Kernel  # as it was given
    deployment: Deployment
    programs: tuple[CoreProgram, ...]
    shared: frozenset[str]  # tensors in DDR that are the same bytes for every core
    hand_overs: Edges

    @cached_property
    def bounds(self) -> Array:
        """Where each core's steps begin, and where the last one's end."""
        return offsets_of(program.stream.order for program in self.programs)

    @property
    def steady_repeat(self) -> int:
        """The inferences that a rate needs. A pipeline of N cores takes N to fill, and N more."""
        deployment = self.deployment
        if not deployment.is_pipeline:
            return deployment.repeat
        most = MAX_INSTRUCTIONS // len(_stream_of(self.kernel).order)
        return max(deployment.repeat, min(2 * deployment.cores, most))


def workload_of(kernel: Kernel, machine: Machine, deployment: Deployment) -> Workload:
    cores, repeat = deployment.cores, deployment.repeat
    copies = repeat * (1 if deployment.is_pipeline else cores)
    if copies > 1 and (steps := copies * len(_stream_of(kernel).order)) > MAX_INSTRUCTIONS:
        raise GpnpuError(
            f"kernel '{kernel.name}': {copies:,} inferences take {steps:,} instructions, and the "
            f"limit is {MAX_INSTRUCTIONS:,}. Lower --repeat or --cores."
        )
    if not deployment.is_pipeline:
        # Each core has inputs, outputs and scratch of its own, and all have the same constants.
        constants = frozenset(t.name for t in kernel.tensors if t.purpose == "constant")
        programs = (_program(kernel, machine, repeat),) * cores
        return Workload(kernel, deployment, programs, constants, NO_HAND_OVERS)
    from gpnpu_perf.npu.sim.cores.stages import stages_of

    stages, shared = stages_of(kernel, machine, cores, repeat)
    programs = tuple(_program(stage, machine, repeat) for stage in stages)
    workload = Workload(kernel, deployment, programs, frozenset(shared), NO_HAND_OVERS)
    pairs = np.array(sorted(set(_hand_overs(workload))), np.int64).reshape(-1, 2)
    return replace(workload, hand_overs=Edges.of(EdgeKind.DATA, *pairs.T))


def _program(kernel: Kernel, machine: Machine, repeat: int) -> CoreProgram:
    if repeat == 1:
        return CoreProgram(kernel, np.array([0, len(_stream_of(kernel).order)]))
    from gpnpu_perf.npu.sim.cores.repeating import repeated

    whole = repeated(kernel, repeat, machine.ocm_size)
    later = (len(_stream_of(whole.kernel).order) - whole.first_steps) // (repeat - 1)
    inferences = np.append(0, whole.first_steps + later * np.arange(repeat))
    return CoreProgram(whole.kernel, inferences, whole.kept)


class Access(NamedTuple):
    """A load from some bytes in DDR, or a store to them."""

    step: int  # in its core's program
    stores: bool
    view: p.View  # where this step's iteration puts it


def accesses(stream: Stream, tensors: Collection[str]) -> Iterator[Access]:
    """To these tensors in DDR, in program order."""

    def views(step: p.Instruction) -> Sequence[p.View]:
        if not isinstance(step, p.Load | p.Store):
            return ()
        return [view for view in step.reads + step.writes if view.tensor in tensors]

    for step in np.flatnonzero(stream.per_step(lambda one: len(views(one)))).tolist():
        copy, indices = stream.instructions[stream.order[step]], stream.iterations[step].tolist()
        for view in views(copy):
            yield Access(step, isinstance(copy, p.Store), view.at(indices))


def _hand_overs(workload: Workload) -> Iterator[tuple[int, int]]:
    """Cores take turns at a shared tensor: in their order, and inference after inference.

    So a core waits until the earlier ones have filled a tensor, and does not fill one again until
    the later ones have read it. Each queue is in order, so it is enough that one core's first
    load or store waits for the other's last.
    """
    # Per tensor, per core and direction, per inference: the steps.
    uses: defaultdict[str, dict[tuple[int, bool], dict[int, list[int]]]] = defaultdict(dict)
    for core, program in enumerate(workload.programs):
        for step, stores, view in accesses(program.stream, workload.shared):
            inference = int(np.searchsorted(program.inferences, step, "right")) - 1
            by_inference = uses[view.tensor].setdefault((core, stores), {})
            by_inference.setdefault(inference, []).append(int(workload.bounds[core]) + step)
    for users in uses.values():
        pairs = combinations(sorted(users), 2)
        for (early, late), inference in product(pairs, range(workload.deployment.repeat)):
            if early[0] != late[0] and (early[1] or late[1]):
                yield users[early][inference][-1], users[late][inference][0]
                if inference:
                    yield users[late][inference - 1][-1], users[early][inference][0]
