"""The cores' schedules as one timeline, with a process for each core."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from gpnpu_perf.npu.kernel import Kernel
from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.stream import offsets_of
from gpnpu_perf.npu.sim.core_slices import CoreSlices, instruction_args
from gpnpu_perf.npu.sim.cores.races import Located
from gpnpu_perf.npu.sim.execution import Execution, On, core_name, cores_of, lanes_of, processes_of
from gpnpu_perf.trace.graph import NONE, Edges
from gpnpu_perf.trace.graph.gpnpu import (
    HAND_OVER,
    OTHER_CORE_TRAFFIC,
    rivals_of,
    texts_of_copies,
    with_slack,
)
from gpnpu_perf.trace.timeline import (
    SIMULATED,
    SIMULATOR,
    Args,
    Array,
    Column,
    Counters,
    Flows,
    Lane,
    Role,
    Slices,
    StringPool,
    Timeline,
    is_transfer,
)
from gpnpu_perf.trace.timeline.grouping import ragged_indices

_RATE_STEPS = 1000  # rates are summed as integers, so that they return to exactly zero
LANE_NAME = "Hazards"


def timeline_of_cores(runs: Sequence[Execution], hand_overs: Edges, level: str) -> Timeline:
    """`hand_overs` number the steps core after core."""
    strings, machine = StringPool(), runs[0].machine
    cores = [CoreSlices(run, core, strings, level) for core, run in enumerate(runs)]
    if len(cores) > 1:
        _blame_other_cores(cores, hand_overs)
    for core in cores:
        core.name_stalls()
    timeline = Timeline(
        strings,
        lanes_of(len(cores)),
        *_slices_and_args(cores),
        processes=processes_of(len(cores)),
        flows=_flows(cores, hand_overs),
        cores=cores_of(machine, len(cores)),
        unit="cycle",
        ticks_per_second=machine.clock,
        name=runs[0].kernel.name,
        dialect=SIMULATOR,
        facts=SIMULATED,
        level=level,
        notes=runs[0].notes,
    )
    if level == "coarse":
        return _coarsened(timeline)
    return with_slack(replace(timeline, counters=_counters_of(runs, timeline)))


def _slices_and_args(cores: Sequence[CoreSlices]) -> tuple[Slices, Args]:
    """Part after part, each for all cores, so that more cores make no more blocks of args."""
    strings, kinds = cores[0].strings, list(zip(*(core.parts for core in cores), strict=True))
    own = [
        Args(strings, sum(len(part.slices) for part in parts)).with_columns(
            {key: _joined([part.columns[key] for part in parts]) for key in parts[0].columns}
        )
        for parts in kinds
    ]
    # Cores that run one program share its rows. The last row of each program is empty.
    programs = {id(core.stream): core for core in cores}
    tables = [
        instruction_args(c.run.kernel, c.stream.instructions, strings) for c in programs.values()
    ]
    first_row = dict(zip(programs, offsets_of(table["pc"].kinds for table in tables), strict=False))
    shown = [
        np.where(part.instruction < 0, -1, part.instruction + first_row[id(core.stream)])
        for parts in kinds
        for core, part in zip(cores, parts, strict=True)
    ]
    columns = {key: _joined([table[key] for table in tables]) for key in tables[0]}
    args = Args.concatenate(own).with_columns(columns, np.concatenate(shown))
    return Slices.concatenate([part.slices for parts in kinds for part in parts]), args


def _joined(columns: Sequence[Column]) -> Column:
    if len(columns) == 1:
        return columns[0]
    kinds, values = zip(*((column.kinds, column.values) for column in columns), strict=True)
    return Column(np.concatenate(kinds), np.concatenate(values))


def _flows(cores: Sequence[CoreSlices], hand_overs: Edges) -> Flows:
    if len(cores) == 1:
        return cores[0].flows()
    sizes = np.array([[len(part.slices) for part in core.parts] for core in cores])
    own_first = np.cumsum(sizes, axis=1) - sizes
    joint_first = (np.cumsum(sizes.T) - sizes.T.ravel()).reshape(sizes.T.shape).T
    sources, sinks, slice_of_step = [], [], []
    for core, size, shift in zip(cores, sizes, joint_first - own_first, strict=True):
        joint, flows = np.append(np.arange(size.sum()) + np.repeat(shift, size), -1), core.flows()
        sources.append(joint[flows.source])
        sinks.append(joint[flows.sink])
        slice_of_step.append(joint[core.first_slice])
    crossing = hand_overs.renumbered(*[np.concatenate(slice_of_step)] * 2)
    return Flows(
        np.concatenate([*sources, crossing.source]), np.concatenate([*sinks, crossing.sink])
    )


def _blame_other_cores(cores: Sequence[CoreSlices], hand_overs: Edges) -> None:
    """Where another core is the cause of a stall, `waiting_on` names that core and its copy."""
    bounds, strings = offsets_of(core.names for core in cores), cores[0].strings
    owner = np.repeat(np.arange(len(cores)), np.diff(bounds))
    names, end = (
        np.concatenate([c.names for c in cores]),
        np.concatenate([c.times.end for c in cores]),
    )
    holder = np.concatenate([c.times.stalls.holder + bounds[c.core] for c in cores])
    cause = np.concatenate([core.run.causes for core in cores])

    blamed = np.full(len(holder), NONE)
    blamed[cause == HAND_OVER] = hand_overs.last_source(end)[holder[cause == HAND_OVER]]
    copies = np.flatnonzero(np.concatenate([c.stream.is_a(p.Load, p.Store) for c in cores]))
    stores = np.concatenate([core.stream.is_a(p.Store) for core in cores])[copies]
    start = np.concatenate([core.times.first_byte for core in cores])[copies]
    slowed = np.searchsorted(copies, holder[cause == OTHER_CORE_TRAFFIC])
    rivals = rivals_of(slowed, owner[copies], stores.astype(np.int64), start, end[copies])
    blamed[cause == OTHER_CORE_TRAFFIC] = np.append(copies, NONE)[rivals]

    rows = np.flatnonzero(blamed != NONE)
    texts = np.full(len(holder), -1)
    texts[rows] = texts_of_copies(owner[blamed[rows]], names[blamed[rows]], strings, core_name)
    stalls = offsets_of(core.run.causes for core in cores)
    for core, own in zip(cores, np.split(texts, stalls[1:-1]), strict=True):
        before = core.stalls.columns["waiting_on"].texts()
        core.stalls.columns["waiting_on"] = Column.of_texts(np.where(own >= 0, own, before))


def _coarsened(timeline: Timeline) -> Timeline:
    """The coarse level: neighbouring work as one slice, with every total unchanged."""
    slices = timeline.slices
    is_work = (slices.end > slices.start) & (slices.role != Role.QUEUED)
    compute_lane = slices.core * len(On) + On.COMPUTE
    lane = np.where(slices.role == Role.COMPUTE, compute_lane, slices.lane).astype(np.int32)
    kept = np.flatnonzero(is_work | (slices.role == Role.REGION))
    kept = kept[np.lexsort((slices.start[kept], lane[kept]))]
    slices = replace(slices, lane=lane).take(kept)
    cause, waiting_on = (timeline.args.column(k).texts()[kept] for k in ("cause", "waiting_on"))

    # Merging stops at region edges, so that bytes still count where they complete.
    regions = slices.take(np.flatnonzero(slices.role == Role.REGION))
    stretch = np.searchsorted(np.union1d(regions.start, regions.end), slices.end)
    opens = np.ones(len(kept), bool)
    opens[1:] = slices.start[1:] != slices.end[:-1]
    for key in (slices.lane, stretch, cause, waiting_on):
        opens[1:] |= np.diff(key) != 0
    opens |= (slices.role == Role.REGION) | (slices.role == Role.FETCH)

    first = np.flatnonzero(opens)
    last = np.append(first, len(kept))[1:] - 1
    merged = replace(slices.take(first), end=slices.end[last])
    merged.name[merged.role == Role.COMPUTE] = timeline.strings.intern("compute")
    moves = is_transfer(merged.role)
    for index in np.flatnonzero(moves & (last > first)).tolist():
        name = f"{timeline.strings.get(merged.name[index])} and {last[index] - first[index]} more"
        merged.name[index] = timeline.strings.intern(name)
    columns = {"cause": Column.of_texts(cause[first])}
    columns["waiting_on"] = Column.of_texts(waiting_on[first])
    for name, shown in (("bytes", moves), ("padding_bytes", moves), ("macs", None)):
        total = np.cumsum(np.append(0, timeline.args.column(name).integers()[0][kept]))
        amount = total[last + 1] - total[first]
        columns[name] = Column.of_integers(amount, amount > 0 if shown is None else shown)
    args = Args(timeline.strings, len(merged)).with_columns(columns)
    return replace(timeline, slices=merged, args=args, flows=Flows())


def _counters_of(runs: Sequence[Execution], timeline: Timeline) -> Counters:
    series = {
        core * len(On) + lane: samples
        for core, run in enumerate(runs)
        for lane, samples in _series(run).items()
    }
    return Counters(
        np.concatenate([np.full(len(at), lane, np.int32) for lane, (at, _) in series.items()]),
        timeline.to_ns(np.concatenate([at for at, _ in series.values()])),
        np.concatenate([value for _, value in series.values()], dtype=np.float64),
    )


def _series(run: Execution) -> dict[On, tuple[Array, Array]]:
    times, steps = run.times, run.stream.steps_of(p.Load, p.Store)
    rate_at, rate = _ddr_rate(run, steps)
    return {
        On.QUEUE_DEPTH: _level(times.issue[steps], times.end[steps], np.ones(len(steps), np.int64)),
        On.DDR_RATE: (rate_at, rate / _RATE_STEPS),
        On.OCM_IN_USE: _level(*_ocm_lifetimes(run)),
    }


def _ddr_rate(run: Execution, steps: Array) -> tuple[Array, Array]:
    start, end = run.times.first_byte[steps], run.times.end[steps]
    if run.times.sharing is None:
        rate = np.rint(run.stream.nbytes[steps] * _RATE_STEPS / (end - start)).astype(np.int64)
        return _level(start, end, rate)
    # A copy's rate changes whenever another one, on any core, starts or ends.
    at, *rates = run.times.sharing.rates.T
    level = np.zeros(len(at), np.int64)
    for kind, rate in zip((p.Load, p.Store), rates, strict=True):
        own = run.stream.is_a(kind)[steps]
        level += rate * (
            np.searchsorted(start[own], at, "right") > np.searchsorted(end[own], at, "right")
        )
    changed = np.diff(level, prepend=-1) != 0
    return at[changed], level[changed]


def _level(start: Array, end: Array, amount: Array) -> tuple[Array, Array]:
    """The sum of the amounts under way, at each time when it changes."""
    at, change = np.concatenate([[0], start, end]), np.concatenate([[0], amount, -amount])
    order = np.argsort(at, kind="stable")
    at, level = at[order], np.cumsum(change[order])
    settled = np.append(np.diff(at) > 0, True)
    at, level = at[settled], level[settled]
    changed = np.diff(level, prepend=-1) != 0
    return at[changed], level[changed]


def _ocm_lifetimes(run: Execution) -> tuple[Array, Array, Array]:
    """In each inference, an OCM tensor is in use from its first byte that moves until its last.

    One that is kept stays in use from one inference to the next.
    """
    stream, times, numbers = run.stream, run.times, dict[str, int]()
    touched = [
        [
            numbers.setdefault(view.tensor, len(numbers))
            for view in (step.writes if isinstance(step, p.Load | p.Write) else step.reads)
        ]
        if isinstance(step, p.Transfer)
        else []
        for step in stream.instructions
    ]
    widths = np.array(list(map(len, touched)), np.int64)
    step = np.repeat(np.arange(len(stream.order)), widths[stream.order])
    tensor = np.fromiter(chain(*touched), np.int64)[ragged_indices(widths, stream.order)]
    life, lives = tensor, len(numbers)
    if run.inferences is not None:
        is_kept = np.array([name in run.kept for name in numbers], bool)[tensor]
        life = tensor + lives * ~is_kept * (np.searchsorted(run.inferences, step, "right") - 1)
        lives *= len(run.inferences)
    born, dies = np.full(lives, times.cycles), np.zeros(lives, np.int64)
    np.minimum.at(born, life, times.start[step])
    np.maximum.at(dies, life, times.end[step])
    sizes = np.array([run.kernel.tensor_named[name].nbytes for name in numbers], np.int64)
    used = np.flatnonzero(born < dies)
    return born[used], dies[used], sizes[used % max(len(sizes), 1)]


def mark_hazards(
    timeline: Timeline, found: Sequence[Located], kernel: Kernel, runs: Sequence[Execution]
) -> Timeline:
    """Add a lane with a slice over each offending step, and a note: a wrong run looks healthy."""
    if not found:
        return timeline
    places = [_place(one, kernel, runs) for one in found]
    spans = [
        (times.cycles,) * 2 if step < 0 else (times.start[step], times.end[step])
        for times, step in ((runs[core].times, step) for core, step in places)
    ]
    cores, steps = np.array(places).T
    marked_cores, lane_of = np.unique(cores, return_inverse=True)
    hazards, intern = [one.hazard for one in found], timeline.strings.intern_all
    start, end = np.array(spans).T
    names = intern(hazard.kind for hazard in hazards)
    slices = Slices.of(len(timeline.lanes) + lane_of, start, end, names)
    columns = {
        "message": Column.of_texts(intern(hazard.message for hazard in hazards)),
        "fix": Column.of_texts(intern(hazard.fix for hazard in hazards)),
        "count": Column.of_integers([hazard.count for hazard in hazards]),
        # Not `step`: reports take a slice with that arg to be a part of the step itself.
        "hazard_step": Column.of_integers(steps, steps >= 0),
    }
    order = min(lane.order for lane in timeline.lanes) - 1
    lanes = [Lane(LANE_NAME, core, order=order) for core in marked_cores.tolist()]
    note = f"the output may be wrong; hazards marked on the {LANE_NAME} lane: {len(hazards):,}"
    marked = replace(timeline, lanes=(*timeline.lanes, *lanes), notes=(*timeline.notes, note))
    return marked.with_slices(slices, Args(timeline.strings, len(slices)).with_columns(columns))


def _place(found: Located, kernel: Kernel, runs: Sequence[Execution]) -> tuple[int, int]:
    """The offender's core and step. The step is -1 for what is wrong when the kernel ends."""
    site = found.hazard.step
    if site is None:
        return found.core or 0, -1
    if found.core is not None or runs[0].kernel is kernel:
        return found.core or 0, site.position
    # The cores run rewritten programs, in which the step has kept its name and its source.
    for core, run in enumerate(runs):
        for number, step in enumerate(run.stream.instructions):
            if isinstance(step, p.Step) and (step.name, step.source) == (site.name, site.source):
                return core, int(np.argmax(run.stream.order == number))
    return 0, -1
