"""Roles for any chip's trace, from a TOML file of rules.

The files in `producers/` are built in. Each says how to recognise its producer's traces, and goes
through the same code as a user's.
"""

from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from gpnpu_perf.common.errors import GpnpuError, listed
from gpnpu_perf.trace.capture import hardware
from gpnpu_perf.trace.capture.collectives import IDENTITY, INPUT_BYTES
from gpnpu_perf.trace.capture.devices import arrows_between, ids_in, with_notes
from gpnpu_perf.trace.dialects.lanes_file.fields import Fields, process_label
from gpnpu_perf.trace.dialects.lanes_file.matching import Matches, match
from gpnpu_perf.trace.dialects.lanes_file.pairs import arrows_of, with_spans
from gpnpu_perf.trace.dialects.lanes_file.rules import LanesFile, read_lanes_file, with_rates
from gpnpu_perf.trace.dialects.lanes_file.units import in_stated_unit, lacking_clock
from gpnpu_perf.trace.options import ReadOptions
from gpnpu_perf.trace.timeline import Array, Column, Core, Facts, Flows, Role, Timeline
from gpnpu_perf.trace.timeline.grouping import present

__all__ = ["assign", "assign_with_built_in", "built_in_for", "extend", "is_for", "read_lanes_file"]

DIALECT = "lanes"
_MOST_LANES_LISTED = 20


def built_in_for(timeline: Timeline) -> LanesFile | None:
    return next((file for file in _built_in() if is_for(file, timeline)), None)


@cache
def _built_in() -> list[LanesFile]:
    paths = sorted(Path(__file__).with_name("producers").glob("*.toml"))
    return [replace(read_lanes_file(path), producer=path.stem) for path in paths]


def is_for(file: LanesFile, timeline: Timeline) -> bool:
    fields = Fields(timeline)
    return not file.signs or any(fields.has(sign) for sign in file.signs)


def assign(timeline: Timeline, file: LanesFile, options: ReadOptions) -> Timeline:
    """Roles from the file alone."""
    notices = _unit_ignored(file) if timeline.cores else []
    file = _with_header(file, timeline)
    timeline = in_stated_unit(timeline, file, options)
    timeline = with_spans(timeline, file.spans)
    found = match(timeline, file, _new_core(timeline, file, options), extends=False)
    facts = Facts(
        is_clock_assumed=timeline.facts.is_clock_assumed,
        is_profile=file.reads_host_events,
    )
    timeline = replace(timeline, dialect=file.producer or DIALECT, facts=facts)
    timeline = _with_matches(timeline, file, found)
    if not timeline.cores and not file.producer:
        remedy = "Match" if file.extends is not False else "Drop extends = false, or match"
        raise GpnpuError(
            f"{file.name} finds no compute or transfer in it. {remedy} its rules to these lanes: "
            f"{_lanes(timeline, timeline.slices.lane)}."
        )

    if (unclaimed := found.rule == 0).any():
        lanes = _lanes(timeline, timeline.slices.lane[unclaimed])
        notices.append(f"slices left without a role: {unclaimed.sum():,}, on {lanes}")
    notices += _unused(timeline, file, found)
    timeline = _with_facts(_with_arrows(timeline, file), file, found, keep_others=False)
    notices = [] if file.producer else notices  # they are for the file's author
    return replace(_with_unknown_bytes(timeline, file), notices=(*timeline.notices, *notices))


def assign_with_built_in(timeline: Timeline, file: LanesFile, options: ReadOptions) -> Timeline:
    """A user's file adds to the built-in one for the trace, if there is one."""
    built_in = built_in_for(timeline)
    if built_in is None:
        return assign(timeline, file, options)
    built_in = replace(
        built_in, unit=file.unit or built_in.unit, clock=file.clock or built_in.clock
    )
    known = assign(timeline, built_in, options)
    if not known.cores:
        return assign(timeline, file, options)
    return extend(known, replace(file, unit=None, clock=None), options)


def extend(timeline: Timeline, file: LanesFile, options: ReadOptions) -> Timeline:
    """The file's rules and peaks, on top of the roles that the timeline has."""
    file = _with_header(file, timeline)
    if file.peaks and timeline.facts.is_clock_assumed:
        raise lacking_clock(file)
    if file.peaks or file.hosted is not None:
        cores = (_with_stated(core, file, timeline.ticks_per_second) for core in timeline.cores)
        rate = timeline.ticks_per_second
        flagged = (
            core if core.settings else hardware.of_device(core, options, rate) for core in cores
        )
        timeline = replace(timeline, cores=tuple(flagged))
    timeline = with_spans(timeline, file.spans)
    found = match(timeline, file, _new_core(timeline, file, options), extends=True)
    is_new = (found.role == Role.COMPUTE) & (timeline.slices.role != Role.COMPUTE)
    timeline = _with_matches(timeline, file, found)
    if timeline.unit != "cycle":  # in a capture, compute reads memory without saying how much
        timeline = timeline.with_args({"bytes_unknown": Column.of_integers(is_new, is_new)})
    notices = _unit_ignored(file) + _unused(timeline, file, found)
    timeline = _with_facts(_with_arrows(timeline, file), file, found, keep_others=True)
    return replace(timeline, notices=(*timeline.notices, *notices))


def _with_header(file: LanesFile, timeline: Timeline) -> LanesFile:
    """A peak or clock stays unknown where the header lacks it, or gives no such quantity."""
    fields = Fields(timeline)
    for key, template in file.from_header.items():
        found = [fields.header(placeholder.field) for placeholder in template.placeholders]
        if all(found) and not (key == "clock" and file.clock):
            with suppress(GpnpuError):
                file = with_rates(file, {key: template.filled([texts[0] for texts in found])})
    return file


def _with_matches(timeline: Timeline, file: LanesFile, found: Matches) -> Timeline:
    fields = Fields(timeline)
    notes = [n.text for n in file.notes if fields.has(n.where) and not fields.has(n.unless)]
    timeline = with_notes(timeline, *(note for note in notes if note not in timeline.notes))
    return timeline.with_roles(found.role, found.core, found.cores)


def _new_core(timeline: Timeline, file: LanesFile, options: ReadOptions) -> Core:
    stated = _with_stated(Core(""), file, timeline.ticks_per_second)
    return hardware.of_unknown_chip(stated, options, timeline.ticks_per_second)


def _with_stated(core: Core, file: LanesFile, ticks_per_second: int) -> Core:
    stated: dict[str, Any] = {name: peak / ticks_per_second for name, peak in file.peaks.items()}
    if stated.keys() & {"read_peak", "write_peak"}:
        stated["shared_peak"] = file.shared_peak
    return replace(core, hosted=core.hosted if file.hosted is None else file.hosted, **stated)


def _unit_ignored(file: LanesFile) -> list[str]:
    note = f"the unit in {file.name} is ignored, since the unit of this trace is known"
    return [note] if file.unit else []


def _unused(timeline: Timeline, file: LanesFile, found: Matches) -> list[str]:
    notices = []
    if unused := [str(number) for number in found.unused]:
        notices.append(f"rules of {file.name} that match nothing: {listed(unused, most=20)}")
    if absent := [f"'{key}'" for key in file.args.values() if not timeline.args.has(key)]:
        notices.append(f"args that {file.name} names and no slice has: {listed(absent)}")
    if file.clock and file.unit != "cycle":
        notices.append(f'the clock in {file.name} is ignored, since it lacks unit = "cycle"')
    return notices


def _with_facts(
    timeline: Timeline, file: LanesFile, found: Matches, *, keep_others: bool
) -> Timeline:
    """`bytes` and `flops` from the args that the file names, and over those what rules state."""
    for meaning in ("bytes", "flops"):
        if meaning in file.args:
            amount, known = timeline.args.column(file.args[meaning]).numbers(timeline.strings)
            known &= amount >= 0
            if not keep_others:
                timeline = replace(timeline, args=timeline.args.without(meaning))
            timeline = timeline.with_args({meaning: Column.of_integers(amount, known)})
    if IDENTITY in found.facts and "bytes" in found.facts:
        size, known = found.facts["bytes"].integers()
        known &= found.facts[IDENTITY].present
        timeline = timeline.with_args({INPUT_BYTES: Column.of_integers(size, known)})
    timeline = timeline.with_args(found.facts) if found.facts else timeline
    return _sharing_memory(timeline) if file.shares_memory else timeline


def _sharing_memory(timeline: Timeline) -> Timeline:
    """Only the cores that move bytes share it, so an idle one adds no row to `floor`."""
    amounts = timeline.args.columns("bytes", "off_chip_read_bytes", "off_chip_write_bytes")
    moves = np.any([amount.integers()[0] > 0 for amount in amounts], axis=0)
    users = set(present(timeline.slices.core[moves & (timeline.slices.core >= 0)]))
    cores = (replace(core, shares_memory=n in users) for n, core in enumerate(timeline.cores))
    return replace(timeline, cores=tuple(cores)) if len(users) > 1 else timeline


def _with_unknown_bytes(timeline: Timeline, file: LanesFile) -> Timeline:
    off_chip = {
        Role.OFF_CHIP_READ,
        Role.OFF_CHIP_WRITE,
        "off_chip_read_bytes",
        "off_chip_write_bytes",
    }
    if any(off_chip & {rule.role, *rule.facts} for rule in file.rules):
        return timeline
    # The file does not say where off-chip bytes move, which is not to say that none do.
    unknown = timeline.slices.role == Role.COMPUTE
    return timeline.with_args({"bytes_unknown": Column.of_integers(unknown, unknown)})


def _with_arrows(timeline: Timeline, file: LanesFile) -> Timeline:
    if not file.keeps_arrows:
        timeline = replace(timeline, flows=Flows())
    if file.producer or not file.keeps_arrows:  # its user can do nothing about them
        notices = tuple(notice for notice in timeline.notices if not notice.startswith("arrows "))
        timeline = replace(timeline, notices=notices)
    drawn = [arrows_of(timeline, arrow) for arrow in file.arrows]
    if "id" in file.args:
        given, wanted = (
            ids_in(timeline.args.column(file.args[meaning]), timeline.strings)
            for meaning in ("id", "after")
        )
        slices = timeline.slices  # what a wait is for may begin during it
        waits = (slices.role == Role.BLOCKED) & np.isin(np.arange(len(slices)), wanted.owner)
        slices = replace(slices, start=np.where(waits, slices.end, slices.start))
        arrows, unmatched = arrows_between(slices, given, wanted, across_cores=True)
        drawn.append(arrows)
        if unmatched and not file.producer:
            notice = f"dependencies on an id that no earlier slice has: {unmatched:,}"
            timeline = replace(timeline, notices=(*timeline.notices, notice))
    for arrows in drawn:
        known = timeline.flows.source * len(timeline.slices) + timeline.flows.sink
        new = ~np.isin(arrows.source * len(timeline.slices) + arrows.sink, known)
        timeline = timeline.with_flows(arrows.source[new], arrows.sink[new])
    return timeline


def _lanes(timeline: Timeline, lanes: Array) -> str:
    labels = (
        " / ".join(filter(None, (process_label(timeline, lane), timeline.lanes[lane].label)))
        for lane in np.unique(lanes).tolist()
    )
    return listed(dict.fromkeys(labels), most=_MOST_LANES_LISTED)
