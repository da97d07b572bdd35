"""Which buffer holds which bytes of OCM and LRM at what time, from a trace's addresses."""

from dataclasses import dataclass

import numpy as np

from gpnpu_perf.analysis.panels import Panel
from gpnpu_perf.analysis.replay.kernel.recorded import Recorded
from gpnpu_perf.analysis.replay.kernel.tensors import operands_of
from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.machine import load_machine
from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.model import capacity
from gpnpu_perf.trace.timeline import Array, Timeline


@dataclass(frozen=True)
class MemoryMap:
    """One memory of one core. Buffer n is in use from `start[n]`, when it begins to fill."""

    memory: str
    size: int
    names: list[str]  # of what each buffer holds
    address: Array
    nbytes: Array
    start: Array
    end: Array

    @property
    def peak(self) -> int:
        """The most bytes in use at once."""
        change = np.concatenate([-self.nbytes, self.nbytes])
        order = np.argsort(np.concatenate([self.end, self.start]), kind="stable")
        return int(change[order].cumsum().max(initial=0))


def memory_maps(timeline: Timeline, panel: Panel) -> list[MemoryMap]:
    """OCM and LRM of the panel's first core, with the buffers in its stretch of time."""
    if not timeline.facts.is_simulated or not timeline.args.has("source_address"):
        raise GpnpuError(
            f"{timeline.name}: it has no addresses, so it has no memory map. Plot a kernel or a "
            "model, or a trace that `sim` wrote at the standard level."
        )
    core = [core.name for core in timeline.cores].index(panel.cores[0]["core"])
    recorded = Recorded(timeline, core, together=False)
    operands = operands_of(recorded)
    starts, ends = recorded.steps.start.tolist(), recorded.steps.end.tolist()
    lives: dict[str, tuple[int, int]] = {}
    for step, (start, end) in enumerate(zip(starts, ends, strict=True)):
        for view in operands.reads[step] + operands.writes[step]:
            born, dies = lives.get(view.tensor, (start, end))
            lives[view.tensor] = min(born, start), max(dies, end)
    machine, maps = load_machine(**timeline.cores[core].settings), []
    for space in p.ON_CHIP:
        held = ((one, *lives[one.name]) for one in operands.tensors if one.space == space)
        shown = [one for one, born, dies in held if born < panel.end and dies > panel.start]
        table = np.array([(one.address, one.nbytes, *lives[one.name]) for one in shown], np.int64)
        memory = space.upper() + (f" of {timeline.cores[core].name}" if timeline.cores[1:] else "")
        names = [p.base_name(one.name) for one in shown]
        maps.append(MemoryMap(memory, capacity(machine, space), names, *table.reshape(-1, 4).T))
    return maps
