"""One trace of a job with what joining needs to know of it, and smaller forms that join alike."""

from dataclasses import dataclass, replace

import msgspec
import numpy as np

from gpnpu_perf.trace.capture.collectives import Collective, Collectives, collectives_of
from gpnpu_perf.trace.capture.graph import without_path
from gpnpu_perf.trace.capture.job import clocks, ranks, runs
from gpnpu_perf.trace.timeline import (
    Args,
    Array,
    Core,
    Facts,
    Lane,
    Role,
    Slices,
    StringPool,
    Timeline,
)
from gpnpu_perf.trace.timeline.model import Unit


@dataclass(frozen=True)
class Member:
    timeline: Timeline
    collectives: Collectives
    #: Per lane, the core whose clock it keeps. Only the ranks of a merged file differ in this.
    clock_core: Array

    @staticmethod
    def of(timeline: Timeline) -> "Member":
        timeline = ranks.with_stated_ranks(without_path(timeline))
        return Member(timeline, collectives_of(timeline), _clock_cores(timeline))

    def with_ranks(self, numbers: list[int]) -> "Member":
        cores = (replace(c, rank=n) for c, n in zip(self.timeline.cores, numbers, strict=False))
        return replace(self, timeline=replace(self.timeline, cores=tuple(cores)))

    def clocks_of_cores(self) -> list[int]:
        slices, clock = self.timeline.slices, np.zeros(len(self.timeline.cores), np.int64)
        clock[slices.core[slices.core >= 0]] = self.clock_core[slices.lane[slices.core >= 0]]
        return list(clock.tolist())

    def device_only(self) -> "Member":
        """Its slices with a role, without args. `collectives` and `ranks` read no more."""
        timeline = self.timeline
        if runs.JOB in timeline.attributes:  # its args have the matches
            return self
        rows = np.flatnonzero(timeline.slices.role != Role.NONE)
        slices, strings = timeline.slices.take(rows), StringPool()
        # A pool of its own lets go of every text that only the args and the host's slices used.
        used, name = np.unique(slices.name, return_inverse=True)
        names = strings.intern_all(map(timeline.strings.get, used.tolist()))
        slices = replace(slices, name=names[name], category=np.full(len(rows), -1, np.int32))
        lean = Timeline(strings, timeline.lanes, slices, Args(strings, len(rows)))
        emptied = {f: getattr(lean, f) for f in ("strings", "slices", "args", "flows", "counters")}
        found = replace(self.collectives, rows=np.searchsorted(rows, self.collectives.rows))
        lean = replace(timeline, **emptied, sub_ns=None, parents=None)
        return Member(lean, found, self.clock_core)


class Sketch(msgspec.Struct):
    """A member as plain data: its collectives, and the first and last activity of each core.

    Sketches join to the same clocks and matches as the whole traces do.
    """

    cores: tuple[Core, ...]
    clocks_of_cores: list[int]
    unit: Unit
    ticks_per_second: int
    origin_ns: int
    dialect: str
    facts: Facts
    notes: tuple[str, ...]
    attributes: dict[str, str]
    names: list[str]
    slices: list[list[int]]  # the columns start, end, name, role and core
    collectives: list[list[int]]  # and rows, kind and step
    kinds: list[Collective]

    @staticmethod
    def of(member: Member) -> "Sketch":
        timeline, every, found = member.timeline, member.timeline.slices, member.collectives
        is_kept = every.role == Role.COLLECTIVE
        for core in range(len(timeline.cores)):
            run = np.flatnonzero((every.core == core) & (every.role != Role.REGION))
            is_kept[run[[every.start[run].argmin(), every.end[run].argmax()]]] = True
        rows = np.flatnonzero(is_kept)
        kept = every.take(rows)
        names, name = np.unique(kept.name, return_inverse=True)
        attributes = {k: v for k, v in timeline.attributes.items() if k in (runs.JOB, "hostnames")}
        attributes["baseTimeNanoseconds"] = str(clocks.base_time_ns(timeline))
        info = ranks.distributed_info(timeline)  # without its lists of each group's ranks
        return Sketch(
            timeline.cores,
            member.clocks_of_cores(),
            timeline.unit,
            timeline.ticks_per_second,
            timeline.origin_ns,
            timeline.dialect,
            timeline.facts,
            timeline.notes,
            attributes | {"distributedInfo": msgspec.json.encode(info).decode()},
            [timeline.strings.get(text) if text >= 0 else "" for text in names.tolist()],
            [column.tolist() for column in (kept.start, kept.end, name, kept.role, kept.core)],
            [c.tolist() for c in (np.searchsorted(rows, found.rows), found.kind, found.step)],
            found.kinds,
        )

    def member(self, name: str) -> Member:
        """Each core has one lane."""
        start, end, text, role, core = (np.array(column, np.int64) for column in self.slices)
        rows, kind, step = (np.array(column, np.int64) for column in self.collectives)
        strings = StringPool()
        timeline = Timeline(
            strings,
            tuple(Lane(each.name) for each in self.cores),
            Slices.of(core, start, end, strings.intern_all(self.names)[text], -1, role, core),
            Args(strings, len(start)),
            name=name,
            **{field: getattr(self, field) for field in _OF_THE_TIMELINE},
        )
        found = Collectives(rows, kind, self.kinds, step)
        return Member(timeline, found, np.array(self.clocks_of_cores, np.int64))


_OF_THE_TIMELINE = set(Sketch.__struct_fields__) & Timeline.__dataclass_fields__.keys() - {"slices"}


def _clock_cores(timeline: Timeline) -> Array:
    """Nsight and XLA have one clock for a file. A Kineto file has one for each host process."""
    slices, clock = timeline.slices, np.zeros(len(timeline.lanes), np.int64)
    if not timeline.facts.has_clock_per_process or len(timeline.cores) < 2:
        return clock
    process = np.array([lane.process for lane in timeline.lanes], np.int64)
    hosts, first_core = ranks.hosts_of_cores(timeline), dict[int, int]()
    for core in range(len(timeline.cores)):
        first = first_core.setdefault(hosts[core], core) if core in hosts else core
        device = np.unique(process[slices.lane[slices.core == core]])
        clock[np.isin(process, [*device, hosts.get(core, -2)])] = first
    return clock
