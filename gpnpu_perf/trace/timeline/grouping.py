"""Grouping and finding slices with no Python loop over them.

A capture has millions of slices but few distinct ones, so Python runs once per group of equals.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from enum import IntEnum

import numpy as np

from gpnpu_perf.trace.timeline import Array, Column, Kind, Timeline
from gpnpu_perf.trace.timeline.args import SparseColumn
from gpnpu_perf.trace.timeline.layout import by_start
from gpnpu_perf.trace.timeline.loops.search import count_up_to, number_in_range


def factorize(values: Array) -> tuple[Array, Array]:
    """Number the distinct integers in order: each entry's number, and one entry per number."""
    low, high = (int(values.min()), int(values.max())) if len(values) else (0, 0)
    if high - low > 4 * len(values):
        numbers = np.searchsorted(ordered := distinct(values), values)
        examples = np.empty(len(ordered), np.int64)
        examples[numbers[::-1]] = np.arange(len(values))[::-1]
        return numbers, examples
    return number_in_range(np.ascontiguousarray(values, np.int64).data, low, high)


def distinct(values: Array) -> Array:
    """As `np.unique`, whose hash table is some thirty times as slow on many different integers."""
    ordered = np.sort(values)
    return np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])


def present(numbers: Array) -> list[int]:
    """The distinct values among small numbers that are 0 or more, such as cores or lanes."""
    if len(numbers) and numbers.min() == numbers.max():
        return [int(numbers[0])]
    return [int(number) for number in np.flatnonzero(np.bincount(numbers))]


def is_among(values: Array, few: Iterable[int]) -> Array:
    """As `np.isin`, and faster for a handful of numbers."""
    found = np.zeros(values.shape, bool)
    for number in few:
        found |= values == int(number)
    return found


def sorted_by(group: Array, time: Array, tie_break: Array) -> Array:
    """The order by group, then time, then tie-break. Faster than lexsort on nearly sorted times."""
    order = by_start(time, -tie_break)
    if len(group) and (low := int(group.min())) < (high := int(group.max())):
        if low >= 0 and high < 1 << 16:  # NumPy sorts such numbers by radix
            group = group.astype(np.uint8 if high < 1 << 8 else np.uint16)
        order = order[np.argsort(group[order], kind="stable")]
    return order


def group_slices(
    timeline: Timeline, rows: Array, keys: Sequence[str] = (), *, by_name: bool = True
) -> tuple[Array, list[dict[str, object]]]:
    """Group slices by their name and the args `keys`: each row's group, and each group's values.

    A group's dict has `name`, and those of the keys that its slices have.
    """
    strings, args = timeline.strings, timeline.args
    blocks = [block for block, _ in args.blocks_with(*keys)]
    # First pass: slices with the same name and the same stored sets of args are surely equal.
    if any(len(block.offsets) > len(rows) for block in blocks):  # few of them share a set
        same_sets = examples = np.arange(len(rows))
    else:
        columns = [timeline.slices.name[rows]] * by_name + [block.sets[rows] for block in blocks]
        columns.sort(key=lambda c: -int(c.max(initial=0)))  # the finest first spares a sort
        same_sets, examples = factorize_rows(columns or [np.zeros(len(rows), np.int8)])
    # Second pass: read the args of one example each, and merge those with equal values.
    keys = list(filter(args.has, dict.fromkeys(keys)))
    values = dict(zip(keys, args.columns(*keys, rows=rows[examples]), strict=True))
    if by_name:
        values["name"] = Column.of_texts(timeline.slices.name[rows[examples]])
    columns = [part for c in values.values() for part in (c.kinds, np.where(c.kinds, c.values, 0))]
    group, examples = factorize_rows(columns or [np.zeros(len(examples), np.int8)])
    groups: list[dict[str, object]] = [{"name": ""} for _ in examples]
    for key, column in values.items():
        stored = column.values[examples]
        forms = zip(stored.tolist(), stored.view(np.float64).tolist(), strict=True)
        for entry, kind, (bits, real) in zip(
            groups, column.kinds[examples].tolist(), forms, strict=True
        ):
            if kind:
                is_text = kind in (Kind.TEXT, Kind.JSON)
                entry[key] = strings.get(bits) if is_text else real if kind == Kind.REAL else bits
    return group[same_sets], groups


def with_group_args(
    timeline: Timeline, rows: Array, group: Array, args: Sequence[Mapping[str, object]]
) -> Timeline:
    """Give each of `rows` the args of its group."""
    sets = np.full(len(timeline.slices), -1, np.int32)
    sets[rows] = group
    return replace(timeline, args=timeline.args.with_dicts(args, sets))


def ragged_indices(lengths: Array, picked: Array) -> Array:
    """For lists of these lengths laid end to end, the indices of each picked list's items.

    With lengths [2, 3] and picked [1, 0], they are [2, 3, 4, 0, 1].
    """
    counts = lengths[picked]
    shift = (np.cumsum(lengths) - lengths)[picked] - (np.cumsum(counts) - counts)
    return np.asarray(np.repeat(shift, counts) + np.arange(counts.sum()))


def factorize_rows(columns: Sequence[Array]) -> tuple[Array, Array]:
    """`factorize` for rows of several columns."""
    numbers, examples = factorize(columns[0].astype(np.int64, copy=False))
    for column in columns[1:]:
        shared = column[examples][numbers] if len(examples) > 1 else column[examples]
        if (shared != column).any():  # this column splits some group
            part, parts = factorize(column.astype(np.int64, copy=False))
            numbers, examples = factorize(numbers * len(parts) + part)
    return numbers, examples


def distinct_rows(*columns: Array) -> tuple[Array, list[tuple[int, ...]]]:
    """Each row's kind, and each kind's values. Kinds are numbered in the order of their values."""
    kind, examples = factorize_rows(columns)
    return kind, list(zip(*(column[examples].tolist() for column in columns), strict=True))


def texts_that(timeline: Timeline, string_ids: Array, fits: Callable[[str], object]) -> Array:
    """Which of these texts fit, such as the names of some slices."""
    return meanings_of(timeline, string_ids, lambda text: bool(fits(text)), bool)


def meanings_of(
    timeline: Timeline, string_ids: Array, meaning_of: Callable[[str], int], dtype: type
) -> Array:
    """What each of these texts means. `meaning_of` is asked once for each distinct one."""
    is_used = np.zeros(len(timeline.strings) + 1, bool)  # the last entry serves -1
    is_used[places := string_ids.astype(np.intp, copy=False)] = True
    used = np.flatnonzero(is_used)
    meanings: Array = np.zeros(len(is_used), dtype)
    ids = np.where(used < len(is_used) - 1, used, -1).tolist()
    meanings[used] = [meaning_of(timeline.strings.get(text)) for text in ids]
    return np.asarray(meanings.take(places))


def members_named(timeline: Timeline, string_ids: Array, enum: type[IntEnum]) -> Array:
    """The member of `enum` whose lower-case name each text is, or 0."""
    member_of_text = np.zeros(len(timeline.strings) + 1, np.int8)
    for member in enum:
        member_of_text[timeline.strings.find(member.name.lower())] = member
    member_of_text[-1] = 0
    return member_of_text.take(string_ids)


def spread(timeline: Timeline, rows: Array, values: Array) -> Array:
    """An entry per slice: the values at `rows`, and -1 elsewhere."""
    whole = np.full(len(timeline.slices), -1, np.int64)
    whole[rows] = values
    return whole


def integers_at(rows: Array, values: Array) -> SparseColumn:
    """An arg that those of `rows` have whose value is 0 or more."""
    return SparseColumn(rows, Column.of_integers(values, values >= 0))


def texts_at(rows: Array, string_ids: Array) -> SparseColumn:
    return SparseColumn(rows, Column.of_texts(string_ids))


def look_up(keys: Array, known: Array) -> Array:
    """For each key, the first place in `known` that holds it, or -1."""
    return Lookup(known, np.zeros_like(known)).first(keys, np.zeros_like(keys))


class Lookup:
    """Events with a key and a time. Results are the events' `ids`, by default their places."""

    def __init__(self, key: Array, time: Array, ids: Array | None = None) -> None:
        self._key, self._time = (np.ascontiguousarray(c, np.int64) for c in (key, time))
        if ((key[1:] > key[:-1]) | (key[1:] == key[:-1]) & (time[1:] >= time[:-1])).all():
            order = np.arange(len(key))
        else:
            order = np.lexsort((time, key))
            self._key, self._time = self._key[order], self._time[order]
        self._ids = np.append(order if ids is None else ids[order], -1)

    def count(self, key: Array, time: Array) -> Array:
        """Differences of these count a key's events between two times."""
        asked = (np.ascontiguousarray(column, np.int64).data for column in (key, time))
        return count_up_to(self._key.data, self._time.data, *asked)

    def last(self, key: Array, time: Array, back: int = 0) -> Array:
        """The key's last event up to and at that time, or -1. The later event wins a tie.

        With `back`, it is that many events earlier.
        """
        return self._if_own(key, np.maximum(self.count(key, time) - 1 - back, -1))

    def first(self, key: Array, time: Array) -> Array:
        """The key's first event at or after that time, or -1."""
        return self._if_own(key, self.count(key, time - 1))

    def last_that(
        self, fits: Callable[[Array, Array], Array], key: Array, since: Array, until: Array
    ) -> Array:
        """The key's last event from `since` to `until` that fits, or -1.

        `fits` is given places in `key`, and an event for each.
        """
        found = np.full(len(key), -1)
        first, place = self.count(key, since - 1), self.count(key, until)
        asking = np.flatnonzero(place > first)
        while len(asking):
            place[asking] -= 1
            event = self._ids[place[asking]]
            is_fit = fits(asking, event)
            found[asking[is_fit]] = event[is_fit]
            asking = asking[~is_fit & (place[asking] > first[asking])]
        return found

    def exactly(self, key: Array, time: Array) -> Array:
        """The key's first event at that very time, or -1."""
        before = self.count(key, time - 1)
        return np.where(self.count(key, time) > before, self._ids[before], -1)

    def _if_own(self, key: Array, place: Array) -> Array:
        if not len(self._key):
            return np.full(len(place), -1)
        return np.where(self._key.take(place, mode="clip") == key, self._ids[place], -1)
