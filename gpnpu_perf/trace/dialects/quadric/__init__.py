"""The timeline of Quadric's instruction-set simulator, as its tutorial describes it."""

from dataclasses import replace
from fractions import Fraction
from functools import partial

import numpy as np

from gpnpu_perf.common.errors import listed
from gpnpu_perf.common.threads import side_by_side
from gpnpu_perf.machine import Machine, load_machine
from gpnpu_perf.trace.capture import hardware
from gpnpu_perf.trace.capture.devices import with_notes
from gpnpu_perf.trace.dialects.producers import produced_by
from gpnpu_perf.trace.dialects.quadric import names
from gpnpu_perf.trace.dialects.quadric.names import Engine, with_cores
from gpnpu_perf.trace.dialects.quadric.slices import as_ours
from gpnpu_perf.trace.dialects.quadric.stalls import (
    off_chip,
    with_shared_memory,
    with_slowed_copies,
)
from gpnpu_perf.trace.dialects.quadric.transfers import (
    Queues,
    Sized,
    in_cycles,
    queues_of,
)
from gpnpu_perf.trace.graph.gpnpu import with_slack
from gpnpu_perf.trace.options import ReadOptions
from gpnpu_perf.trace.timeline import QUADRIC, Array, Column, Role, Timeline, is_transfer
from gpnpu_perf.trace.timeline.grouping import present

_ROLES = {
    Engine.REGIONS: Role.REGION,
    Engine.MAC: Role.COMPUTE,
    Engine.ALU: Role.COMPUTE,
    Engine.COARSE: Role.COMPUTE,
    Engine.ELS: Role.OFF_CHIP_READ,
    Engine.PLS: Role.ON_CHIP_READ,
    Engine.IFU: Role.FETCH,
    Engine.BLOCKED: Role.BLOCKED,
}
_MOVES = (Role.OFF_CHIP_READ, Role.OFF_CHIP_WRITE, Role.ON_CHIP_READ, Role.ON_CHIP_WRITE)
_COARSE = (
    "a coarse trace counts blocked time as compute, so its overlap, gaps and stalls are unknown. "
    "Record it again at the standard level"
)
_SLOWER = (
    "no load in it moves faster than {:.2f} B/cycle, so loads are timed at that rate and not at "
    "the assumed peak of {:.2f}. If that is the memory's limit, give it with --ext-read-bw"
)


def recognises(timeline: Timeline) -> bool:
    """It takes two signs, since a lane called MAC or compute could be anyone's."""
    labels = [lane.label for lane in timeline.lanes] + [p.name or "" for p in timeline.processes]
    is_published = any(map(names.is_published_lane, labels))
    has_cycles = timeline.args.has("start_cycle") and timeline.args.has("end_cycle")
    if not (is_published or has_cycles):
        return False
    if is_published and has_cycles:
        return True
    found = {*present(names.engines(timeline)), *map(names.engine_of_lane, labels)}
    has_dma = bool(found & {Engine.ELS, Engine.PLS})
    is_coarse = {Engine.REGIONS, Engine.COARSE} <= found and is_published
    return has_dma or is_coarse


def assign(timeline: Timeline, options: ReadOptions) -> Timeline:
    timeline = in_cycles(timeline, load_machine(options.target, **options.settings).clock)
    timeline, engine = with_cores(timeline, names.engines(timeline))
    timeline = _with_roles(timeline, engine)
    if not timeline.cores:
        return timeline

    queues = queues_of(timeline)
    if queues.unmatched:
        note = f"dependencies on a flow id that no earlier transfer has: {queues.unmatched:,}"
        timeline = with_notes(timeline, note)
    of_role = partial(Sized.of, timeline.slices, queues)
    sized = dict(zip(_MOVES, side_by_side(of_role, _MOVES, len(engine)), strict=True))
    read, write = (sized[role].fastest_rate() for role in (Role.OFF_CHIP_READ, Role.OFF_CHIP_WRITE))
    choice = hardware.gpnpu_machine(options, timeline.ticks_per_second, read, write)
    timeline, machine = with_notes(timeline, *choice.notes), choice.machine
    if machine is not None:
        cores = (hardware.with_machine(core, machine, machine.clock) for core in timeline.cores)
        timeline = replace(timeline, cores=tuple(cores))
    timeline, beside = with_shared_memory(timeline, queues)
    is_stated = hardware.states_off_chip_peak(options)
    timeline = _with_moving_times(timeline, queues, sized, beside > 0, machine, is_stated)
    timeline = with_slowed_copies(timeline, queues, beside)
    del sized, beside
    return with_slack(as_ours(timeline, engine, queues, (machine or load_machine()).els_slots))


def _with_moving_times(
    timeline: Timeline,
    queues: Queues,
    sized: dict[Role, Sized],
    contended: Array,
    machine: Machine | None,
    is_stated: bool,
) -> Timeline:
    """Start each transfer where its bytes start to move.

    That takes a rate. A peak that no transfer reaches is no measurement: if we assumed it, the
    fastest transfer's rate serves. If the user stated it, it serves, and the transfers are marked.
    """
    rates, marked = _rates(machine) if machine else {}, []
    for role, peak in rates.items():
        if (reached := sized[role].reached_rate(peak, contended)) == peak:
            continue
        if is_stated:
            marked.append(role)
            continue
        rates[role] = reached
        if role == Role.OFF_CHIP_READ:
            timeline = with_notes(timeline, _SLOWER.format(float(reached), float(peak)))
    start = np.where(
        is_transfer(timeline.slices.role), queues.holdups.earliest, timeline.slices.start
    )

    def delay(role: Role) -> None:
        start[sized[role].rows] = sized[role].moving_starts(rates[role])

    side_by_side(delay, rates, len(start))
    slices = replace(timeline.slices, start=start)
    timeline = replace(timeline, slices=slices)
    if not marked:
        return timeline
    is_marked = np.isin(slices.role, marked)
    return timeline.with_args({"timed_by_peak": Column.of_integers(is_marked, is_marked)})


def _with_roles(timeline: Timeline, engine: Array) -> Timeline:
    role = np.array([_ROLES.get(kind, Role.NONE) for kind in Engine], np.int8)[engine]
    is_dma = (engine == Engine.ELS) | (engine == Engine.PLS)
    direction = names.directions(timeline, is_dma)
    # Each write role directly follows its read role.
    role += direction == names.STORE
    is_coarse = bool((engine == Engine.COARSE).any())
    timeline = replace(produced_by(timeline, QUADRIC), level="coarse" if is_coarse else "standard")
    timeline = timeline.with_roles(role, timeline.slices.core, timeline.cores)
    if is_coarse:
        timeline = with_notes(timeline, _COARSE)
    if count := int((is_dma & (direction == 0)).sum()):
        timeline = with_notes(timeline, f"transfers that say neither load nor store: {count:,}")

    slices = timeline.slices
    # A coarse core with no transfers does move bytes; the trace just does not list them.
    unknown = engine == Engine.COARSE
    if is_coarse:
        unknown &= ~np.isin(slices.core, present(slices.core[off_chip(slices.role)]))
    unknown |= (engine == Engine.ELS) & (direction == 0)
    if unknown.any():
        timeline = timeline.with_args({"bytes_unknown": Column.of_integers(unknown, unknown)})
    return _noting_lanes_without_role(timeline, present(slices.lane[engine == Engine.NONE]))


def _noting_lanes_without_role(timeline: Timeline, lanes: list[int]) -> Timeline:
    labels = dict.fromkeys(timeline.lanes[lane].label for lane in lanes)
    notices = (f"lanes left without a role: {listed(labels)}",) if labels else ()
    return replace(timeline, notices=timeline.notices + notices)


def _rates(machine: Machine) -> dict[Role, Fraction]:
    return {
        Role.OFF_CHIP_READ: machine.read_rate,
        Role.OFF_CHIP_WRITE: machine.write_rate,
        Role.ON_CHIP_READ: machine.pls_rate,
        Role.ON_CHIP_WRITE: machine.pls_rate,
    }
