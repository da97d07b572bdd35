"""A trace's rebuilt programs, run again on another machine or with some operations changed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from gpnpu_perf.analysis.part import core_of
from gpnpu_perf.analysis.replay.changes import Changes, Scope
from gpnpu_perf.analysis.replay.finding import IN_TURN, Fix
from gpnpu_perf.analysis.replay.kernel.edits import Editor, with_sources
from gpnpu_perf.analysis.replay.kernel.rebuild import Rebuilt, rebuild, run_together
from gpnpu_perf.common.errors import GpnpuError, listed
from gpnpu_perf.common.shown import Shown
from gpnpu_perf.machine import Machine, load_machine
from gpnpu_perf.npu.kernel import Kernel
from gpnpu_perf.npu.optimize.simulated import Simulated
from gpnpu_perf.npu.sim.engine import Costs, schedule_cores, stream_of
from gpnpu_perf.npu.sim.execution import Execution, On, cores_of
from gpnpu_perf.npu.sim.tracing import timeline_of_cores
from gpnpu_perf.trace.graph import NONE, EdgeKind, Edges
from gpnpu_perf.trace.graph.gpnpu import arrows_between_cores
from gpnpu_perf.trace.timeline import Counters, Timeline

_MEMORY_ARGS = (
    *("source_address", "target_address", "reads", "writes", "results"),
    *("padding", "padding_bytes"),
)
_SCHEDULED_AGAIN = (
    "memory helps only a program that is scheduled for it. Run `sim`, `optimize` or `sweep` on "
    "the model or kernel"
)
_OUTSIDE = "the host's time is no part of a trace. `sim` adds it to the latency"
_NOT_REPLAYED = {
    **dict.fromkeys(("ocm_size", "lrm_size"), _SCHEDULED_AGAIN),
    **dict.fromkeys(
        ("host_microseconds", "host_bw", "host_output_passes", "host_threads"), _OUTSIDE
    ),
}


@dataclass(frozen=True, eq=False, repr=False)
class Prediction(Shown):
    """The result of `whatif`. Pass it wherever a trace is wanted."""

    cycles: int
    traced_cycles: int  # what the trace shows
    replayed_cycles: int  # the same program on the same machine, rebuilt from the trace
    replay_error: float  # their difference, as a share of the trace
    machine: Machine = field(repr=False)
    notes: tuple[str, ...]
    _trace: Callable[[], Timeline] = field(repr=False)
    _has_addresses: bool = field(repr=False)
    _traced_clock: int = field(repr=False)

    @property
    def saving(self) -> int:
        """The time gained on the unchanged replay, in cycles of the traced machine's clock."""
        return self.replayed_cycles - round(self.cycles * self._traced_clock / self.machine.clock)

    @cached_property
    def timeline(self) -> Timeline:
        timeline = self._trace()
        if not self._has_addresses:  # the replay's are made up
            counters = timeline.counters
            kept = counters.lane % len(On) != On.OCM_IN_USE
            timeline = replace(
                timeline,
                args=timeline.args.without(*_MEMORY_ARGS),
                counters=Counters(counters.lane[kept], counters.ns[kept], counters.value[kept]),
                cores=cores_of(self.machine, len(timeline.cores)),
            )
        notes = (
            *timeline.notes,
            *self.notes,
            "this run is a prediction, made by replaying a trace",
        )
        return replace(timeline, notes=tuple(dict.fromkeys(notes)))


@dataclass(frozen=True)
class KernelEdit:
    """What a finding changes: the whole program after its change, and settings of the machine."""

    kernel: Kernel | None
    settings: Mapping[str, object] = field(default_factory=dict)
    runs: int = 1  # of the traced program, whose work that program does at once


def combinable(fixes: Sequence[Fix[KernelEdit]]) -> list[bool]:
    """Programs combine only if each was found in the one before, so the first such series wins."""
    programs = [fix for fix in fixes if any(edit.kernel for edit in fix.edits)]
    series = [fix for fix in programs if fix.finding.basis == IN_TURN] or programs[:1]
    clashing = {id(fix) for fix in programs} - {id(fix) for fix in series}
    return [id(fix) not in clashing for fix in fixes]


def predict_fixed(
    rebuilt: Rebuilt, fixes: Sequence[Fix[KernelEdit]], changes: Changes | None = None
) -> Prediction:
    """One core's program with these findings' changes, and then the user's to the machine."""
    recorded, kernel, machine = rebuilt.recorded, rebuilt.kernel, rebuilt.machine
    if not all(combinable(fixes)):
        raise GpnpuError(
            f"{recorded.timeline.name}: these findings each rewrite the traced program, so they "
            "cannot be replayed together. Give one --fix at a time."
        )
    if changes and changes.machine is not None:
        machine = load_machine(changes.machine)
    for edit in (edit for fix in fixes for edit in fix.edits):
        kernel, machine = edit.kernel or kernel, machine.with_settings(**edit.settings)
    machine = load_machine(machine, **changes.settings) if changes else machine
    kernel.require_fit(rebuilt.roomy(machine))
    before = Simulated(rebuilt.kernel, rebuilt.roomy(rebuilt.machine))
    after = Simulated(kernel, rebuilt.roomy(machine))
    runs = max((edit.runs for fix in fixes for edit in fix.edits), default=1)
    return Prediction(
        -(-after.cycles // runs),
        recorded.cycles,
        before.cycles,
        (before.cycles - recorded.cycles) / max(recorded.cycles, 1),
        machine,
        (),
        after.timeline,
        rebuilt.has_addresses,
        rebuilt.machine.clock,
    )


def predict_kernels(timeline: Timeline, changes: Changes, scope: Scope) -> Prediction:
    """Each edit is made on every core in the scope that has its operation."""
    together = run_together(timeline, scope.core)
    numbers = range(len(timeline.cores)) if together else [core_of(timeline, scope.part)]
    cores = _Cores(timeline, [rebuild(timeline, core, together=together) for core in numbers])
    first, traced_on = cores.rebuilt[0], cores.machine
    base = traced_on if changes.machine is None else changes.machine
    machine = load_machine(base, **changes.settings)
    kernels, roomy = [one.kernel for one in cores.rebuilt], first.roomy(machine)
    unchanged, _ = cores.run(kernels, first.roomy(traced_on))
    for kernel in kernels:
        kernel.require_fit(roomy)
    notes = list(first.notes)
    editors = {
        at: Editor(cores.rebuilt[at], scope)
        for at, core in enumerate(numbers)
        if core in scope.windows
    }
    owners = {}
    edits = (changes.earlier, changes.split, changes.pack, changes.scale, changes.remove)
    for given in dict.fromkeys(given for edit in edits for given in edit):
        counts = {at: count for at, editor in editors.items() if (count := editor.count(given))}
        owners[given] = list(counts or editors)  # if no core has it, another edit may make it
        for count in filter(lambda count: count > 1, counts.values()):
            notes.append(f"'{given}' selects {count:,} operations, and all were changed")
        if len(owners[given]) > 1:
            names = listed([timeline.cores[at].name for at in owners[given]])
            notes.append(f"'{given}' is changed on {names}. Choose one with --core")
    for at, editor in editors.items():
        wanted = [given for given in owners if at in owners[given]]
        kernels[at] = editor.edited(changes, wanted, roomy)
    if changes.earlier and not first.has_addresses:
        notes.append("the trace cannot show that memory is free for a copy that is issued earlier")
    runs, hand_overs = cores.run(kernels, roomy)
    traced = max(one.recorded.cycles for one in cores.rebuilt)
    replayed = max(run.times.cycles for run in unchanged)
    return Prediction(
        max(run.times.cycles for run in runs),
        traced,
        replayed,
        (replayed - traced) / max(traced, 1),
        machine,
        tuple(dict.fromkeys([*notes, *_machine_notes(traced_on, machine)])),
        partial(timeline_of_cores, runs, hand_overs, "standard"),
        first.has_addresses,
        traced_on.clock,
    )


def _machine_notes(traced: Machine, wanted: Machine) -> Iterator[str]:
    """What a change of machine does not do in a replay."""
    if wanted.clock != traced.clock:
        yield "the clock differs, so the saving is real time, in cycles of the traced clock"
    for setting, reason in _NOT_REPLAYED.items():
        if getattr(wanted, setting) != getattr(traced, setting):
            yield f"{setting} by itself changes nothing in a replay: {reason}"


class _Cores:
    """The programs of one core or of all, and the arrows between them.

    Edits move and split steps, so each end of an arrow is marked by a `source` of its own. Every
    edit keeps that mark, and passes it on to each part of a copy that it splits.
    """

    def __init__(self, timeline: Timeline, cores: list[Rebuilt]) -> None:
        self.machine = max((one.machine for one in cores), key=lambda m: m.icache_fill_cycles)
        arrows = arrows_between_cores(timeline)
        ends: dict[int, tuple[int, int]] = {}  # per slice, its core and its step's position
        for row in np.unique(arrows).tolist():
            core = int(timeline.slices.core[row])
            if (step := cores[core].recorded.steps.of_slice[row]) != NONE:
                ends[row] = core, cores[core].positions[step]
        self._arrows = [(ends[a], ends[b]) for a, b in arrows.tolist() if a in ends and b in ends]
        self._ends = set(ends.values())
        self._marked: dict[str, tuple[tuple[int, int], str]] = {}  # a mark's end and true source
        self.rebuilt = [
            replace(one, kernel=with_sources(one.kernel, partial(self._mark, core)))
            for core, one in enumerate(cores)
        ]

    def run(self, kernels: Sequence[Kernel], machine: Machine) -> tuple[list[Execution], Edges]:
        """The executions, and the arrows as edges that number the steps core after core."""
        steps: dict[tuple[int, int], list[int]] = {}  # what each end of an arrow has become
        before, costs = 0, []

        def unmark(position: int, source: str) -> str:
            if source in self._marked:
                end, source = self._marked[source]
                steps.setdefault(end, []).append(before + position)
            return source

        for rebuilt, marked in zip(self.rebuilt, kernels, strict=True):
            kernel, as_seen = with_sources(marked, unmark), machine
            before += len(kernel.program)
            if machine.icache_fill_cycles == self.machine.icache_fill_cycles:
                as_seen = machine.with_settings(
                    icache_fill_cycles=rebuilt.machine.icache_fill_cycles
                )
            costs.append(Costs.of(stream_of(kernel), kernel, as_seen))
        sources = [steps.get(source, [NONE])[-1] for source, _ in self._arrows]
        sinks = [steps.get(sink, [NONE])[0] for _, sink in self._arrows]
        edges = Edges.of(EdgeKind.DATA, sources, sinks)
        runs = zip(costs, schedule_cores(costs, machine, edges), strict=True)
        return [Execution(one.kernel, machine, one.stream, times) for one, times in runs], edges

    def _mark(self, core: int, position: int, source: str) -> str:
        if (core, position) not in self._ends:
            return source
        mark = f"core {core}, step {position}"
        self._marked[mark] = (core, position), source
        return mark
