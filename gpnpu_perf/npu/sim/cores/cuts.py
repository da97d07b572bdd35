"""Where to cut a program between layers, so that the slowest core is as fast as can be."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.machine import Machine
from gpnpu_perf.npu.kernel import Kernel
from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.ranges import RangeMap
from gpnpu_perf.npu.sim.engine import NO_HAND_OVERS, Costs, schedule_cores, stream_of
from gpnpu_perf.trace.timeline import Array


class Piece(NamedTuple):
    """Bytes of a tensor on chip, as one step left them."""

    writer: int
    tensor: str
    low: int
    high: int


class Producers:
    """Which step made the bytes that each step reads, in a program with no loops.

    The lists have an entry per position. DDR is left out, since every core can reach it.
    """

    def __init__(self, program: list[p.Instruction]) -> None:
        self.inputs: list[list[Piece]] = [[] for _ in program]
        writers: defaultdict[str, RangeMap[int]] = defaultdict(RangeMap)
        for position, step in enumerate(program):
            if isinstance(step, p.Step):
                for view in () if isinstance(step, p.Load) else step.reads:
                    for low, high, writer in writers[view.tensor].overlapping(*p.span_of(view)):
                        self.inputs[position].append(Piece(writer, view.tensor, low, high))
                for view in step.writes:
                    writers[view.tensor].assign(*p.span_of(view), position)

        #: It only brings bytes that stay in DDR as they are, so any later core can do it instead.
        self.is_fetch = [False] * len(program)
        for position, step in enumerate(program):
            if isinstance(step, p.Load):
                stores = (writers[view.tensor].overlapping(*p.span_of(view)) for view in step.reads)
                self.is_fetch[position] = all(at < position for each in stores for *_, at in each)
            elif isinstance(step, p.Read):
                sources = self.inputs[position]
                self.is_fetch[position] = all(self.is_fetch[piece.writer] for piece in sources)

        self.last_reader = {piece: at for at, pieces in enumerate(self.inputs) for piece in pieces}


_CONVERSIONS = ("QuantizeLinear", "Cast")


def layer_starts(kernel: Kernel, program: list[p.Instruction], cores: int) -> Array:
    """The positions at which a new layer begins, after 0 and before the program's end.

    A layer is what the steps' `layer` says, and else a region. It ends once its results are out.
    One that only converts an input's type is part of the next.
    """
    starts, previous, marked, results_out = [0], None, False, 0
    has_work = False  # the layer so far does more than convert an input
    for position, step in enumerate(program):
        if isinstance(step, p.Compute | p.AllToAll):
            if has_work and (step.layer != previous or (marked and not step.layer)):
                starts.append(results_out)
            previous, marked = step.layer, False
            has_work = not isinstance(step, p.Compute) or step.operators not in _CONVERSIONS
        marked |= isinstance(step, p.Enter | p.Leave)
        if isinstance(step, p.Compute | p.AllToAll | p.Write | p.Store | p.Leave):
            results_out = position + 1
    if len(starts) < cores:
        found = 0 if previous is None else len(starts)
        raise GpnpuError(
            f"kernel '{kernel.name}' cannot be split between {cores} cores: each needs a layer, "
            f"and it has {found}. Use --parallel batch or fewer cores. In a kernel of your own, "
            "mark layers with `k.layer(NAME)` or `k.region(NAME)`."
        )
    return np.array([*starts, len(program)])


def balanced(
    starts: Array, kernel: Kernel, producers: Producers, machine: Machine, cores: int, *, warm: bool
) -> list[int]:
    """Of `starts`, the position at which each core begins, and the program's end.

    A core's time is estimated as that of its layers on one core, plus that of the bytes which it
    takes over and hands on. With `warm`, weights are taken to be on chip already.
    """
    time = _reached(kernel, machine, warm)[starts]
    crossing = np.zeros(starts[-1] + 2, np.int64)
    for piece, reader in producers.last_reader.items():
        if not producers.is_fetch[piece.writer]:
            crossing[piece.writer + 1] += piece.high - piece.low
            crossing[reader + 1] -= piece.high - piece.low
    crossing = np.cumsum(crossing)[starts]
    begins = time - crossing / float(machine.read_rate)
    ends = time + crossing / float(machine.write_rate)

    # slowest[n] is the least time of the slowest core, if the cores so far run the first n layers.
    slowest, choices = np.append(np.inf, ends[1:]), []
    for _ in range(cores - 1):
        options = [np.maximum(slowest[:n], ends[n] - begins[:n]) for n in range(1, len(starts))]
        choices.append([0, *(int(option.argmin()) for option in options)])
        slowest = np.array([np.inf, *(option.min() for option in options)])
    chosen = [len(starts) - 1]
    for choice in reversed(choices):
        chosen.append(choice[chosen[-1]])
    return [0, *starts[chosen[::-1]].tolist()]


def _reached(kernel: Kernel, machine: Machine, warm: bool) -> Array:
    def loads_weights(step: p.Instruction) -> bool:
        named = kernel.tensor_named
        return isinstance(step, p.Load) and named[step.reads[0].tensor].purpose == "constant"

    costs = Costs.of(stream := stream_of(kernel), kernel, machine)
    if warm:
        costs = replace(costs, cycles=np.where(stream.per_step(loads_weights), 1, costs.cycles))
    [times] = schedule_cores([costs], machine, NO_HAND_OVERS)
    return np.append(times.reached[:-1], times.cycles)
