"""The args of all slices, kept as compact rows and turned into columns only on demand."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpnpu_perf.common.threads import side_by_side, stretches
from gpnpu_perf.trace.timeline.loops.arg_rows import ArgCursor, BlockReader, count_args, place_args
from gpnpu_perf.trace.timeline.loops.strings import StringPool

Array = NDArray[Any]
_MARK_BITS = 32


class Kind(IntEnum):
    """What an arg's 64 bits hold. TEXT and JSON hold a string id; JSON is a nested value."""

    ABSENT = 0
    INT = 1
    REAL = 2
    TEXT = 3
    BOOL = 4
    JSON = 5
    UINT = 6
    POINTER = 7


@dataclass(frozen=True)
class ArgBlock:
    """Sets of args, and the set that each slice uses. Many slices may share one."""

    sets: Array  # int32 per slice; -1 for none
    offsets: Array  # int64: set n is rows offsets[n] to offsets[n + 1]
    tags: Array  # int32 per row: the key's string id << 3 | Kind
    values: Array  # int64 per row

    @staticmethod
    def of_dicts(
        dicts: Iterable[Mapping[str, Any]], strings: StringPool, sets: Array | None = None
    ) -> "ArgBlock":
        offsets, tags, values = [0], [], []
        for entries in dicts:
            for key, value in entries.items():
                kind, bits = _encode(value, strings)
                tags.append(strings.intern(key) << 3 | kind)
                values.append(bits)
            offsets.append(len(tags))
        set_of = np.arange(len(offsets) - 1) if sets is None else sets
        return ArgBlock(
            set_of.astype(np.int32),
            np.array(offsets, np.int64),
            np.array(tags, np.int32),
            np.array(values, np.int64),
        )

    @staticmethod
    def empty(count: int) -> "ArgBlock":
        """For so many slices with no args."""
        return ArgBlock.of_dicts([], StringPool(), np.full(count, -1))

    @staticmethod
    def joined(blocks: Iterable["ArgBlock"]) -> "ArgBlock":
        """One block for the slices of these in turn. They share a string pool."""
        none, first_set, first_row = ArgBlock.empty(0), 0, 0
        parts = [(none.sets, none.offsets, none.tags, none.values)]
        for block in blocks:
            sets = np.where(block.sets >= 0, block.sets + np.int32(first_set), np.int32(-1))
            parts.append((sets, block.offsets[1:] + first_row, block.tags, block.values))
            first_set, first_row = first_set + len(block.offsets) - 1, first_row + len(block.tags)
        return ArgBlock(*map(np.concatenate, zip(*parts, strict=True)))

    @cached_property
    def _index(self) -> "_KeyIndex":
        return _KeyIndex(replace(self, sets=np.empty(0, np.int32)))

    @property
    def distinct_tags(self) -> Array:
        return self._index.distinct_tags

    @property
    def key_ids(self) -> frozenset[int]:
        return self._index.key_ids

    def with_sets(self, sets: Array) -> "ArgBlock":
        """The same rows for other slices. What is known of their keys is shared."""
        block = replace(self, sets=sets)
        vars(block)["_index"] = self._index
        return block

    def pick(self, column_of_key: Mapping[int, int], kinds: Array, values: Array) -> None:
        """Overwrite the entries of those slices that have a key. Its column is a row of each."""
        index, keys = self._index, list(column_of_key)
        columns = np.full(len(index.bit_of_key), -1, np.int32)
        columns[keys] = list(column_of_key.values())
        marks = index.marks.data, int(np.bitwise_or.reduce(index.bit_of_key[keys]))
        results = kinds.ravel().data, values.ravel().data
        pick = partial(BlockReader(self).pick, *marks, columns.data, *results)
        side_by_side(pick, stretches(len(self.sets)), len(self.sets))

    def __reduce__(self) -> tuple[Any, ...]:
        return ArgBlock, (self.sets, self.offsets, self.tags, self.values)


class _KeyIndex:
    """Which keys a block's rows have. Each part is worked out when it is first read."""

    def __init__(self, block: ArgBlock) -> None:
        self._block = block

    @cached_property
    def distinct_tags(self) -> Array:
        present = np.zeros(int(self._block.tags.max(initial=0)) + 1, np.uint8)
        BlockReader(self._block).mark_tags(present.data)
        return np.flatnonzero(present)

    @cached_property
    def key_ids(self) -> frozenset[int]:
        return frozenset((self.distinct_tags >> 3).tolist())

    @cached_property
    def bit_of_key(self) -> Array:
        """Where there are more keys than bits, some share one."""
        keys = sorted(self.key_ids)
        bits = np.zeros(keys[-1] + 1, np.uint32)
        bits[keys] = 1 << np.arange(len(keys)) % _MARK_BITS
        return bits

    @cached_property
    def marks(self) -> Array:
        """Per set, the bits of its keys. Most sets lack a given key, so their rows go unread."""
        marks = np.empty(len(self._block.offsets) - 1, np.uint32)
        mark = partial(BlockReader(self._block).mark_keys, self.bit_of_key.data, marks.data)
        side_by_side(mark, stretches(len(marks)), len(marks))
        return marks


class DeferredBlock:
    """A block that is worked out when one of its keys is first read.

    `superset` is a cheaper one with the same values and further keys. It serves for columns.
    """

    def __init__(
        self,
        keys: Sequence[str],
        make: Callable[[], ArgBlock],
        superset: "ArgBlock | DeferredBlock | None" = None,
    ) -> None:
        self.keys, self.superset = tuple(keys), superset
        self._source: Callable[[], ArgBlock] | ArgBlock = make

    @property
    def block(self) -> ArgBlock:
        source = self._source
        if not isinstance(source, ArgBlock):
            source = self._source = source()  # which also frees what it was made from
            self.superset = None
        return source

    def __reduce__(self) -> tuple[Any, ...]:
        return self.block.__reduce__()


@dataclass(frozen=True)
class Column:
    """One key's value for every slice."""

    kinds: Array
    values: Array

    @staticmethod
    def of_integers(values: ArrayLike, where: ArrayLike = True) -> "Column":
        return Column._of(Kind.INT, np.asarray(values, np.int64), where)

    @staticmethod
    def of_reals(values: ArrayLike, where: ArrayLike = True) -> "Column":
        return Column._of(Kind.REAL, np.array(values, np.float64).view(np.int64), where)

    @staticmethod
    def of_texts(ids: ArrayLike, where: ArrayLike = True) -> "Column":
        """From string ids, where -1 is no value."""
        values = np.asarray(ids, np.int64)
        return Column._of(Kind.TEXT, values, (values >= 0) & np.asarray(where, bool))

    @staticmethod
    def _of(kind: Kind, values: Array, where: ArrayLike) -> "Column":
        present = np.broadcast_to(np.asarray(where, bool), values.shape)
        return Column(present * np.int8(kind), values)

    @property
    def present(self) -> Array:
        return self.kinds.astype(bool)

    @property
    def is_integer(self) -> Array:
        return np.asarray(self.are(Kind.INT) | self.are(Kind.UINT))

    def are(self, kind: Kind) -> Array:
        return np.asarray(self.kinds == int(kind))  # for an enum, NumPy would widen the column

    def integers(self) -> tuple[Array, Array]:
        """The values stored as integers (0 elsewhere), and which slices have one."""
        valid = self.is_integer
        return self.values * valid, valid

    def texts(self) -> Array:
        """String ids, with -1 where the value is not text."""
        return np.where(self.are(Kind.TEXT), self.values.astype(np.int32), -1)

    def numbers(self, strings: StringPool) -> tuple[Array, Array]:
        """Like `integers`, but also rounding reals and reading numbers written as text."""
        values, valid = self.integers()
        if self.kinds.max(initial=0) <= Kind.INT:
            return values, valid
        real = np.flatnonzero(self.are(Kind.REAL))
        reals = self.values[real].view(np.float64)
        sound = np.abs(reals) < 2.0**62
        values[real[sound]], valid[real[sound]] = np.rint(reals[sound]), True
        text = np.flatnonzero(self.are(Kind.TEXT))
        ids, inverse = np.unique(self.values[text], return_inverse=True)
        parsed = [_whole_number(strings.get(index)) for index in ids.tolist()]
        values[text] = np.array([number or 0 for number in parsed], np.int64)[inverse]
        valid[text] = np.array([number is not None for number in parsed], bool)[inverse]
        return values, valid


@dataclass(frozen=True)
class SparseColumn:
    """One key's value for some slices. `column` has an entry for each of `rows`."""

    rows: Array
    column: Column


NewArgs = Mapping[str, Column | SparseColumn]


@dataclass(frozen=True)
class Args:
    """Blocks of args. Where two give a slice the same key, the later one wins."""

    strings: StringPool
    count: int  # of slices
    parts: tuple[ArgBlock | DeferredBlock, ...] = ()

    @property
    def blocks(self) -> tuple[ArgBlock, ...]:
        """Every block, so the deferred ones are worked out now."""
        return tuple(map(_block_of, self.parts))

    def blocks_with(self, *keys: str) -> list[tuple[ArgBlock, dict[int, int]]]:
        """The blocks that give any of these keys, each with the id and place of those keys."""
        ids, found = list(map(self.strings.find, keys)), []
        for part in self.parts:
            places = {
                ids[place]: place
                for place, key in enumerate(keys)
                if ids[place] >= 0 and (isinstance(part, ArgBlock) or key in part.keys)
            }
            if not places:
                continue
            block = _block_of(_readable(part))
            if places := {key: place for key, place in places.items() if key in block.key_ids}:
                found.append((block, places))
        return found

    def has(self, key: str) -> bool:
        return bool(self.blocks_with(key))

    def holds(self, kind: Kind) -> bool:
        return bool((_distinct_tags(self.blocks) & 7 == kind).any())

    def keys(self) -> list[str]:
        ids = set((_distinct_tags(self.blocks) >> 3).tolist())  # np.unique would import numpy.ma
        return [self.strings.get(key) for key in sorted(ids)]

    def column(self, key: str, rows: Array | None = None) -> Column:
        return self.columns(key, rows=rows)[0]

    def columns(self, *keys: str, rows: Array | None = None) -> list[Column]:
        """A column for each of these distinct keys. One pass over the args serves them all.

        With `rows`, the columns are for those slices alone. Row -1 has no args.
        """
        shape = len(keys), self.count if rows is None else len(rows)
        kinds, values = np.zeros(shape, np.int8), np.zeros(shape, np.int64)
        for block, places in self.blocks_with(*keys) if shape[1] else ():
            (block if rows is None else _taken(rows, block)).pick(places, kinds, values)
        return list(map(Column, kinds, values))

    def with_columns(self, columns: NewArgs, sets: Array | None = None) -> "Args":
        """Add or override args. Columns have a value per slice, or per entry that `sets` picks."""
        size = next((len(c.kinds) for c in columns.values() if isinstance(c, Column)), self.count)
        every = cache(partial(np.arange, size))
        offsets, given = np.zeros(size + 2, np.int64), []
        for key, new in columns.items():
            rows, column = (every(), new) if isinstance(new, Column) else (new.rows, new.column)
            owners, values = (np.ascontiguousarray(a, np.int64).data for a in (rows, column.values))
            kinds = np.ascontiguousarray(column.kinds, np.int8).data
            count_args(owners, kinds, offsets[2:].data)
            given.append((self.strings.intern(key), owners, kinds, values))
        # Entry n + 1 is where set n begins, and becomes where it ends as its rows are written.
        total = np.cumsum(offsets, out=offsets)[-1]
        tags, bits = np.empty(total, np.int32), np.empty(total, np.int64)
        for each in given:
            place_args(*each, offsets[1:].data, tags.data, bits.data)
        set_of = np.arange(size, dtype=np.int32) if sets is None else sets.astype(np.int32)
        return self.with_block(ArgBlock(set_of, offsets[:-1], tags, bits))

    def with_dicts(self, dicts: Iterable[Mapping[str, Any]], sets: Array | None = None) -> "Args":
        """Add args from a dict per slice, or per entry that `sets` picks. For small counts."""
        return self.with_block(ArgBlock.of_dicts(dicts, self.strings, sets))

    def with_block(self, block: ArgBlock) -> "Args":
        return replace(self, parts=(*self.parts, block)) if len(block.tags) else self

    def with_deferred(self, keys: Sequence[str], make: Callable[[], NewArgs]) -> "Args":
        """Add costly args. `make` gives their columns, and runs only if one of them is read."""
        self.strings.intern_all(keys)
        empty = Args(self.strings, self.count)

        def block() -> ArgBlock:
            columns = make()
            made = empty.with_columns(columns).blocks if columns else ()
            return made[0] if made else ArgBlock.empty(empty.count)

        return replace(self, parts=(*self.parts, DeferredBlock(keys, block)))

    def without(self, *keys: str) -> "Args":
        unwanted = [found for key in keys if (found := self.strings.find(key)) >= 0]

        def stripped(part: ArgBlock | DeferredBlock) -> ArgBlock:
            block = _block_of(part)
            if block.key_ids.isdisjoint(unwanted):
                return block
            is_kept = np.ones(max(block.key_ids) + 1, np.uint8)
            is_kept[list(block.key_ids.intersection(unwanted))] = 0
            return ArgBlock(block.sets, *BlockReader(block).rows_of_keys(is_kept.data))

        parts: list[ArgBlock | DeferredBlock] = []
        for part in self.parts if unwanted else ():
            if isinstance(part, ArgBlock):
                had = list(map(self.strings.get, sorted(part.key_ids)))
            else:
                had = list(part.keys)
            left = [key for key in had if key not in keys]
            if left == had:
                parts.append(part)
            elif left:  # the rows are copied only for one who wants them all
                parts.append(DeferredBlock(left, partial(stripped, part), _readable(part)))
        return replace(self, parts=tuple(parts)) if unwanted else self

    def with_texts(self, changed: Callable[[Array], Array]) -> "Args":
        """`changed` takes the string ids of text values, and gives those that replace them."""

        def reworded(block: ArgBlock) -> ArgBlock:
            rows = np.flatnonzero(block.tags & 7 == int(Kind.TEXT))
            if np.array_equal(new := changed(old := block.values[rows]), old):
                return block
            (values := block.values.copy())[rows] = new
            return replace(block, values=values)

        return replace(self, parts=self._changed(reworded))

    def take(self, indices: Array) -> "Args":
        """The args of these slices, in this order. Index -1 gives a slice with none."""
        return Args(self.strings, len(indices), self._changed(partial(_taken, indices)))

    def rows(self) -> tuple[Array, Array, Array]:
        """Slice, tag and value of every arg, by slice."""
        most = sum(int(np.append(np.diff(b.offsets), 0)[b.sets].sum()) for b in self.blocks)
        return self.cursor().flatten(self.count, most)

    def cursor(self) -> ArgCursor:
        return ArgCursor(self.blocks, len(self.strings))

    def of(self, index: int) -> dict[str, Any]:
        """One slice's args as Python values."""
        found = {}
        for block in self.blocks:
            if (arg_set := block.sets[index]) >= 0:
                rows = slice(block.offsets[arg_set], block.offsets[arg_set + 1])
                pairs = zip(block.tags[rows].tolist(), block.values[rows].tolist(), strict=True)
                for tag, bits in pairs:
                    found[self.strings.get(tag >> 3)] = _decode(tag & 7, bits, self.strings)
        return found

    @staticmethod
    def concatenate(parts: Sequence["Args"]) -> "Args":
        """The args of several runs of slices that share a string pool."""
        total, first = sum(part.count for part in parts), 0

        def placed(first: int, block: ArgBlock) -> ArgBlock:
            sets = np.full(total, -1, np.int32)
            sets[first : first + len(block.sets)] = block.sets
            return block.with_sets(sets)

        blocks: list[ArgBlock | DeferredBlock] = []
        for part in parts:
            blocks += part._changed(partial(placed, first))
            first += part.count
        return Args(parts[0].strings, total, tuple(blocks))

    def _changed(
        self, change: Callable[[ArgBlock], ArgBlock]
    ) -> tuple[ArgBlock | DeferredBlock, ...]:
        """Each block after a change. A deferred one stays deferred."""

        def later(part: ArgBlock | DeferredBlock, keys: Sequence[str]) -> DeferredBlock:
            superset = None if (read := _readable(part)) is part else later(read, keys)
            return DeferredBlock(keys, lambda: change(_block_of(part)), superset)

        return tuple(change(p) if isinstance(p, ArgBlock) else later(p, p.keys) for p in self.parts)


def _taken(indices: Array, block: ArgBlock) -> ArgBlock:
    if not len(block.sets):
        return block.with_sets(np.full(len(indices), -1, np.int32))
    sets = block.sets[indices]
    sets[indices < 0] = -1
    return block.with_sets(sets)


def _readable(part: ArgBlock | DeferredBlock) -> ArgBlock | DeferredBlock:
    """The cheapest block that has the part's columns."""
    return part if isinstance(part, ArgBlock) else part.superset or part


def _block_of(part: ArgBlock | DeferredBlock) -> ArgBlock:
    return part if isinstance(part, ArgBlock) else part.block


def _distinct_tags(blocks: Iterable[ArgBlock]) -> Array:
    return np.concatenate([np.empty(0, np.int64), *(block.distinct_tags for block in blocks)])


def _whole_number(text: str) -> int | None:
    try:
        number = int(text) if text.strip().isdigit() else round(float(text))
    except (ValueError, OverflowError):
        return None
    return number if abs(number) < 1 << 62 else None


def _encode(value: Any, strings: StringPool) -> tuple[Kind, int]:
    if isinstance(value, bool):
        return Kind.BOOL, int(value)
    if isinstance(value, int) and -(1 << 63) <= value < 1 << 64:
        return (Kind.INT, value) if value < 1 << 63 else (Kind.UINT, value - (1 << 64))
    if isinstance(value, float):
        return Kind.REAL, int(np.float64(value).view(np.int64))
    if isinstance(value, str):
        return Kind.TEXT, strings.intern(value)
    return Kind.JSON, strings.intern(json.dumps(value))


def _decode(kind: int, bits: int, strings: StringPool) -> Any:
    if kind == Kind.REAL:
        return float(np.int64(bits).view(np.float64))
    if kind == Kind.TEXT:
        return strings.get(bits)
    if kind == Kind.JSON:
        return json.loads(strings.get(bits))
    if kind == Kind.BOOL:
        return bool(bits)
    return bits if kind == Kind.INT else bits % (1 << 64)
