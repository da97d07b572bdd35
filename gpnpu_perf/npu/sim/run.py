"""One simulation, and what can be asked of it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np

from gpnpu_perf.common.errors import GpnpuError, unknown_name
from gpnpu_perf.common.progress import progress
from gpnpu_perf.common.shown import Shown
from gpnpu_perf.machine import Machine
from gpnpu_perf.npu.kernel import Kernel
from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.check import CheckResult, Hazard
from gpnpu_perf.npu.kernel.check import check as check_kernel
from gpnpu_perf.npu.sim.cores.races import Located, hazards_of
from gpnpu_perf.npu.sim.cores.workload import ONCE, Deployment, Workload, workload_of
from gpnpu_perf.npu.sim.engine import Schedule
from gpnpu_perf.npu.sim.execution import Execution, core_name, execute
from gpnpu_perf.npu.sim.tracing import mark_hazards, timeline_of_cores
from gpnpu_perf.trace.graph.gpnpu import CAUSES, OWN_CAUSES
from gpnpu_perf.trace.graph.in_order import WaitKind
from gpnpu_perf.trace.timeline import Array, Timeline
from gpnpu_perf.trace.timeline.model import THROUGHPUT

FORMAT_VERSION = 1
_CATEGORIES = dict(zip(CAUSES, ("data_external", "data_internal", *CAUSES[2:]), strict=True))
_BYTES = {"ddr_read": p.Load, "ddr_write": p.Store, "ocm_read": p.Read, "ocm_write": p.Write}


Level = Literal["coarse", "standard", "full"]
LEVELS: tuple[Level, ...] = get_args(Level)


@dataclass(frozen=True, eq=False, repr=False)
class Run(Shown):
    """The result of `simulate`. Pass it wherever a trace is wanted."""

    cycles: int  # until the last core has ended its last inference
    kernel: Kernel
    machine: Machine = field(repr=False)
    level: Level
    _workload: Workload = field(repr=False)
    _cores: tuple[Execution, ...] = field(repr=False)
    _checked: bool = field(repr=False)

    @property
    def hazards(self) -> tuple[Hazard, ...]:
        """What could make the output wrong. Empty when the run was not checked."""
        return tuple(found.hazard for found in self._hazards)

    @property
    def exact(self) -> bool | None:
        """Whether every timing gives the same output. None when the run was not checked."""
        return not self.hazards if self._checked else None

    @property
    def inferences_per_second(self) -> float:
        """Over all cores. With `repeat` or a pipeline, in the steady state."""
        return self.kernel.batch * self._throughput.runs_per_second

    @property
    def tokens_per_second(self) -> float:
        """0 unless the kernel is a language model's."""
        return self.kernel.tokens * self._throughput.runs_per_second

    @property
    def latency_microseconds(self) -> float:
        """From the last inference's start to its end, plus the host's time for it."""
        return self._throughput.latency * 1e6

    @property
    def limited_by(self) -> str:
        """`compute`, `memory`, `bus` or `host`: whichever alone allows the lowest rate."""
        return self._throughput.limit

    @property
    def kept_bytes(self) -> int:
        """The weights that stay on chip between inferences, counted once if each core has them."""
        programs = {id(program): program for program in self._workload.programs}.values()
        return sum(one.kernel.tensor_named[name].nbytes for one in programs for name in one.kept)

    @property
    def notes(self) -> tuple[str, ...]:
        """Caveats on the figures."""
        notes, steady = self._cores[0].notes, self._workload.steady_repeat
        if steady == self._workload.deployment.repeat:
            return notes
        return (
            *notes,
            f"the rate is the pipeline's steady one, from {steady} inferences in a row. "
            f"For their cycles, latency and trace, pass --repeat {steady}",
        )

    @cached_property
    def timeline(self) -> Timeline:
        timeline = timeline_of_cores(self._cores, self._workload.hand_overs, self.level)
        figures = ("inferences_per_second", "latency_microseconds", "limited_by")
        throughput = json.dumps(
            {name: getattr(self, name) for name in figures}
            | ({} if self._checked else {"checked": False})
        )
        timeline = replace(timeline, notes=self.notes, attributes={THROUGHPUT: throughput})
        return mark_hazards(timeline, self._hazards, self.kernel, self._cores)

    def profile(self) -> dict[str, Any]:
        """Counters for the whole run and for each region, ready for JSON."""
        return _profile_of(self._cores)

    @cached_property
    def _hazards(self) -> list[Located]:
        times = [core.times for core in self._cores]
        return hazards_of(self._workload, self.machine, times) if self._checked else []

    @cached_property
    def _throughput(self) -> "_Throughput":
        measured = _throughput_of(self._workload, self.machine, self._cores)
        deployment = replace(self._workload.deployment, repeat=self._workload.steady_repeat)
        if deployment == self._workload.deployment:
            return measured
        # This run ends while the pipeline is still filling, so its rate would be too low.
        longer = workload_of(self.kernel, self.machine, deployment)
        steady = _throughput_of(longer, self.machine, execute(longer, self.machine))
        return replace(steady, latency=measured.latency)


@progress("Simulating")
def simulate(
    kernel: Kernel,
    machine: Machine,
    level: Level = "standard",
    *,
    check: bool = True,
    deployment: Deployment = ONCE,
) -> Run:
    if level not in LEVELS:
        raise GpnpuError(unknown_name("timeline level", level, LEVELS))
    kernel.require_fit(machine)
    workload = workload_of(kernel, machine, deployment)
    cores = execute(workload, machine)
    cycles = max(core.times.cycles for core in cores)
    return Run(cycles, kernel, machine, level, workload, cores, check)


def check_deployed(
    kernel: Kernel, machine: Machine, against: Kernel | None, deployment: Deployment
) -> CheckResult:
    """The kernel's own check. If it has no hazards, those that it gets on these cores."""
    result = check_kernel(kernel, machine, against)
    if result.hazards or deployment == ONCE:
        return result
    return replace(result, hazards=simulate(kernel, machine, deployment=deployment).hazards)


def _profile_of(runs: Sequence[Execution]) -> dict[str, Any]:
    """With several cores, the run's counters are the sums of those under `cores`."""
    if len(runs) == 1:
        return _of_core(runs[0], OWN_CAUSES)
    cores: list[dict[str, Any]] = [
        {"core": core_name(n), **_of_core(run, CAUSES)} for n, run in enumerate(runs)
    ]
    head = {key: cores[0][key] for key in ("format", "version", "kernel", "machine")}
    totals = {
        group: {name: sum(core[group][name] for core in cores) for name in cores[0][group]}
        for group in ("categories", "stalls", "bytes", "counts")
    }
    return {
        **head,
        "cycles": max(core["cycles"] for core in cores),
        **totals,
        "regions": [{"core": core["core"], **each} for core in cores for each in core["regions"]],
        "cores": [{key: core[key] for key in ("core", "cycles", *totals)} for core in cores],
    }


def _of_core(run: Execution, causes: Sequence[str]) -> dict[str, Any]:
    """A region's categories add up to its cycles. Bytes count where they are issued."""
    totals = {
        group: {name: np.concatenate([[0], np.cumsum(column)]) for name, column in columns.items()}
        for group, columns in _counters(run, causes).items()
    }

    def between(first: int, stop: int) -> dict[str, dict[str, int]]:
        return {
            group: {name: int(total[stop] - total[first]) for name, total in columns.items()}
            for group, columns in totals.items()
        }

    regions = []
    for enter, leave in zip(*run.stream.regions, strict=True):
        region = run.stream.instructions[run.stream.order[enter]]
        assert isinstance(region, p.Enter)
        start, end = int(run.times.reached[enter]), int(run.times.reached[leave])
        span = {"name": region.name, "start_cycle": start, "end_cycle": end, "cycles": end - start}
        regions.append(span | between(enter, leave))
    return {
        "format": "gpnpu-profile",
        "version": FORMAT_VERSION,
        "kernel": run.kernel.name,
        "machine": run.machine.settings(),
        "cycles": run.times.cycles,
        **between(0, len(run.stream.order) + 1),
        "regions": regions,
    }


def _counters(run: Execution, causes: Sequence[str]) -> dict[str, dict[str, Array]]:
    """Each counter per step, with one more entry for the drain after the last step."""
    stream, times, stalls = run.stream, run.times, run.times.stalls

    def of_steps(values: Array) -> Array:
        return np.append(values, 0).astype(np.int64)

    def of_stalls(values: Array) -> Array:
        column = np.zeros(len(stream.order) + 1, np.int64)
        np.add.at(column, times.stall_steps, values)
        return column

    busy, stalled = times.end - times.start, stalls.end - stalls.start
    blocked = {name: of_stalls(stalled * (run.causes == i)) for i, name in enumerate(causes)}
    return {
        "categories": {
            "mac": of_steps(run.mac_cycles),
            "alu": of_steps(busy * stream.is_a(p.Compute) - run.mac_cycles),
            "all_to_all": of_steps(busy * stream.is_a(p.AllToAll)),
            **{_CATEGORIES[cause]: column for cause, column in blocked.items()},
        },
        "stalls": blocked,
        "bytes": {name: of_steps(stream.nbytes * stream.is_a(k)) for name, k in _BYTES.items()},
        "counts": {
            "instructions": of_steps(stream.is_a(p.Step)),
            "instruction_fills": of_stalls(stalls.kind == WaitKind.FETCH),
        },
    }


@dataclass(frozen=True)
class _Throughput:
    """A *run* is one pass through the kernel, which holds `Kernel.batch` inferences."""

    runs_per_second: float
    latency: float  # seconds, of the last run, with the host's time
    #: Per run, the least seconds that each of these allows: `compute`, `memory`, `bus` and `host`.
    floors: dict[str, float]

    @property
    def limit(self) -> str:
        return max(self.floors, key=self.floors.__getitem__)


def _host_seconds(kernel: Kernel, machine: Machine) -> float:
    """What the host needs for one run: a fixed time, and that for the inputs and outputs."""
    passes = {"input": 1, "output": machine.host_output_passes}
    nbytes = sum(tensor.nbytes * passes.get(tensor.purpose, 0) for tensor in kernel.tensors)
    return machine.host_microseconds / 1e6 + (nbytes / machine.host_bw if machine.host_bw else 0)


def _throughput_of(workload: Workload, machine: Machine, cores: Sequence[Execution]) -> _Throughput:
    times = [core.times for core in cores]
    deployment, host = workload.deployment, _host_seconds(workload.kernel, machine)
    at_once = 1 if deployment.is_pipeline else deployment.cores
    # Per core, when each run begins and when the last one ends.
    edges = np.array(
        [
            np.append(each.reached[program.inferences[:-1]], each.cycles)
            for program, each in zip(workload.programs, times, strict=True)
        ]
    )
    latency = max(int(edges[:, -1].max() - edges[0, -2]), 1) / machine.clock + host
    floors = {
        name: seconds / at_once for name, seconds in _floors(workload, machine, times).items()
    }
    floors["host"] = host / (machine.host_threads or deployment.cores)
    if deployment.repeat == 1:
        return _Throughput(1 / max(latency / at_once, floors["host"]), latency, floors)
    # The first half warms the caches and fills a pipeline. The slowest core sets the pace, and
    # the floors keep a pipeline that is still filling from looking faster than it can stay.
    settled = (deployment.repeat + 1) // 2
    cycles = int((edges[:, -1] - edges[:, settled]).max()) / (deployment.repeat - settled)
    period = max(cycles, 1) / machine.clock / at_once
    return _Throughput(1 / max(period, *floors.values()), latency, floors)


def _floors(workload: Workload, machine: Machine, times: Sequence[Schedule]) -> dict[str, float]:
    """Seconds for the last run on all cores."""
    computing, read, written = [], [], []
    for program, each in zip(workload.programs, times, strict=True):
        stream, last = program.stream, slice(program.inferences[-2], None)
        on_array = stream.is_a(p.Compute, p.AllToAll)[last]
        computing.append(int((each.end[last] - each.start[last])[on_array].sum()))
        read.append(int(stream.nbytes[last][stream.is_a(p.Load)[last]].sum()))
        written.append(int(stream.nbytes[last][stream.is_a(p.Store)[last]].sum()))
    reading = sum(read) / machine.memory_rate(machine.ext_read_bw)
    writing = sum(written) / machine.memory_rate(machine.ext_write_bw)
    cycles = {
        "compute": Fraction(max(computing)),
        "memory": reading + writing if machine.shared_read_write else max(reading, writing),
        "bus": max(*read, *written) / machine.bus_rate,
    }
    return {name: float(amount) / machine.clock for name, amount in cycles.items()}
