"""What the dialects share: a process per device, its slices in run order, and arrows from args."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from gpnpu_perf.trace.capture.patterns import Regex
from gpnpu_perf.trace.timeline import (
    UNFINISHED,
    Array,
    Column,
    Flows,
    Kind,
    Lane,
    Slices,
    StringPool,
    Timeline,
)
from gpnpu_perf.trace.timeline.grouping import (
    Lookup,
    factorize,
    is_among,
    present,
    ragged_indices,
    sorted_by,
)
from gpnpu_perf.trace.timeline.layout import by_start

#: The arg that says which link an off-chip transfer crosses, if not just the device's memory.
LINK = "gpnpu_link"
HOST, PEER, UNKNOWN_LINK = "host", "peer", "unknown"


def core_of_slices(timeline: Timeline, processes: Sequence[int]) -> Array:
    """Each slice's core, where core n is the process `processes[n]`. Other slices get -1."""
    core_of_process = {process: core for core, process in enumerate(processes)}
    of_lane = np.array([core_of_process.get(lane.process, -1) for lane in timeline.lanes], np.int32)
    return of_lane[timeline.slices.lane]


def process_of_slices(timeline: Timeline) -> Array:
    return np.array([lane.process for lane in timeline.lanes], np.int32)[timeline.slices.lane]


def distinct_names(names: Sequence[str]) -> list[str]:
    """Cores need different names. Those that repeat are numbered: `GPU:0 #1`, `GPU:0 #2`."""
    uses, seen, distinct = Counter(names), Counter[str](), []
    for name in names:
        seen[name] += 1
        distinct.append(f"{name} #{seen[name]}" if uses[name] > 1 else name)
    return distinct


def on_lanes(timeline: Timeline, pattern: Regex, cores: Sequence[int]) -> Array:
    """Which slices belong to one of `cores`, and lie on a lane whose whole name fits `pattern`."""
    if not cores:
        return np.zeros(len(timeline.slices), bool)
    labels = (" ".join(lane.label.split()) for lane in timeline.lanes)
    fits = np.array([bool(pattern.fullmatch(label)) for label in labels], bool)
    is_wanted = np.zeros(len(timeline.cores) + 1, bool)  # the last entry serves core -1
    is_wanted[cores] = True
    return np.asarray(fits[timeline.slices.lane] & is_wanted[timeline.slices.core])


def is_one_of(timeline: Timeline, string_ids: Array, texts: Sequence[str]) -> Array:
    """Which entries of a column of string ids, such as the slices' names, are among `texts`."""
    wanted = [found for text in texts if (found := timeline.strings.find(text)) >= 0]
    return is_among(string_ids, wanted)


def in_run_order(timeline: Timeline, wanted: Array) -> Array:
    """The wanted slices that end, by core and then by start.

    Of those that start together the shortest is first, since clock corrections can squeeze a
    run of ops into the instant before the next.
    """
    slices = timeline.slices
    rows = np.flatnonzero(wanted & (slices.end != UNFINISHED))
    start, core = slices.start[rows], slices.core[rows]
    if ((start[1:] > start[:-1]) & (core[1:] == core[:-1]) | (core[1:] > core[:-1])).all():
        return rows
    return np.asarray(rows[sorted_by(core, start, slices.end[rows])])


def latest_before(slices: Slices, earlier: Array, rows: Array) -> Array:
    """For each row, the index in `earlier` of its core's last slice to start by then, or -1."""
    by_core = Lookup(slices.core[earlier], slices.start[earlier])
    return by_core.last(slices.core[rows], slices.start[rows])


def in_categories(timeline: Timeline, categories: Sequence[str]) -> Array:
    return is_one_of(timeline, timeline.slices.category, categories)


def with_role(timeline: Timeline, rows: Array, role: ArrayLike) -> Timeline:
    """Set the role of some slices. `Timeline.with_roles` settles all of them at the end."""
    roles = timeline.slices.role.copy()
    roles[rows] = role
    return replace(timeline, slices=replace(timeline.slices, role=roles))


def with_notes(timeline: Timeline, *notes: str) -> Timeline:
    return replace(timeline, notes=(*timeline.notes, *notes))


def with_lane_per_core(timeline: Timeline, rows: Array, name: str) -> tuple[Timeline, Array]:
    """Add a lane to the process of each core among `rows`. Also gives each row's new lane."""
    core, examples = factorize(timeline.slices.core[rows])
    beside = timeline.slices.lane[rows[examples]].tolist()
    added = [Lane(name, timeline.lanes[lane].process) for lane in beside]
    return replace(timeline, lanes=(*timeline.lanes, *added)), core + len(timeline.lanes)


# Arrows from args: one arg gives a slice its id, and another names the ids that it waits for.


_TOKEN = re.compile(r'[^\s,;\[\]"]+')
_TEXT_IDS = -(1 << 62)  # an id that is no number is this plus its string id


@dataclass(frozen=True)
class Ids:
    """Pairs of a slice and an id. A slice may have several."""

    owner: Array
    value: Array

    def where(self, kept: Array) -> "Ids":
        return self if kept.all() else Ids(self.owner[kept], self.value[kept])


def ids_in(column: Column, strings: StringPool) -> Ids:
    """An arg's ids: numbers or words, alone, in a JSON array or in a text such as "3, 0x4"."""
    if column.kinds.max(initial=0) <= Kind.INT:
        return Ids(plain := np.flatnonzero(column.present), column.values[plain])
    is_text = column.are(Kind.TEXT) | column.are(Kind.JSON)
    numbers, is_number = column.numbers(strings)
    plain, written = np.flatnonzero(is_number & ~is_text), np.flatnonzero(is_text)
    texts, text_of = np.unique(column.values[written], return_inverse=True)
    lists = [_TOKEN.findall(strings.get(text).replace("null", "")) for text in texts.tolist()]
    flat = np.array([_id_of(token, strings) for tokens in lists for token in tokens], np.int64)
    lengths = np.array([len(tokens) for tokens in lists], np.int64)
    owners, listed = np.repeat(written, lengths[text_of]), flat[ragged_indices(lengths, text_of)]
    return Ids(np.append(plain, owners), np.append(numbers[plain], listed))


def arrows_between(
    slices: Slices, given: Ids, wanted: Ids, *, across_cores: bool
) -> tuple[Flows, int]:
    """The arrows, and how many wanted ids found no slice. A slice's own core is asked first.

    Ids may be reused: one means the last slice to begin with it. Producers write 0 or -1 for none.
    """
    source = np.full(len(wanted.owner), -1)
    asked_on, given_on = slices.core[wanted.owner], slices.core[given.owner]
    for core in (number - 1 for number in present(asked_on + 1)):
        asking = asked_on == core
        source[asking] = latest_with_id(slices, given.where(given_on == core), wanted.where(asking))
    if across_cores:
        source[source < 0] = latest_with_id(slices, given, wanted.where(source < 0))
    found = source >= 0
    unmatched = ~found & (wanted.value != 0) & (wanted.value != -1)
    return Flows(source[found], wanted.owner[found]), int(unmatched.sum())


def latest_with_id(slices: Slices, given: Ids, wanted: Ids) -> Array:
    """Per wanted id, the last slice with that id to begin before the one that wants it, or -1."""
    code, examples = factorize(np.append(given.value, wanted.value))
    offered, asked = code[: len(given.owner)], code[len(given.owner) :]
    holder = np.full(len(examples), -1)
    holder[offered] = given.owner
    if np.count_nonzero(holder >= 0) == len(offered):  # no id is reused, so nothing needs sorting
        found = holder[asked]
        return np.where(_begins_before(slices, found, wanted.owner), found, -1)
    rank = np.empty(len(slices), np.int64)
    rank[by_start(slices.start, -slices.end)] = np.arange(len(slices))
    return Lookup(offered, rank[given.owner], given.owner).last(asked, rank[wanted.owner] - 1)


def _begins_before(slices: Slices, first: Array, second: Array) -> Array:
    """Of two that start together, the one that ends first does, or else the earlier row."""
    lead = slices.start[second] - slices.start[first]
    tied = np.flatnonzero(lead == 0)
    ends_later = slices.end[second[tied]] - slices.end[first[tied]]
    lead[tied] = np.where(ends_later, ends_later, second[tied] - first[tied])
    return np.asarray(lead > 0)


def _id_of(token: str, strings: StringPool) -> int:
    if re.fullmatch(r"0[xX][0-9a-fA-F]{1,15}", token):
        return int(token, 16)
    if re.fullmatch(r"-?[0-9]{1,18}", token):
        return int(token)
    return _TEXT_IDS + strings.intern(token)
