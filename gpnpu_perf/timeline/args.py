"""The args of all slices, kept as compact rows and turned into columns only on demand."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpnpu_perf.timeline.loops.arg_rows import ArgCursor, BlockReader
from gpnpu_perf.timeline.loops.strings import StringPool

Array = NDArray[Any]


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
        chosen = np.arange(len(offsets) - 1) if sets is None else sets
        return ArgBlock(
            chosen.astype(np.int32),
            np.array(offsets, np.int64),
            np.array(tags, np.int32),
            np.array(values, np.int64),
        )

    @cached_property
    def distinct_tags(self) -> Array:
        present = np.zeros(int(self.tags.max(initial=0)) + 1, np.uint8)
        BlockReader(self).mark_tags(present.data)
        return np.flatnonzero(present)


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
        return np.asarray(self.kinds != Kind.ABSENT)

    def integers(self) -> tuple[Array, Array]:
        """The values stored as integers (0 elsewhere), and which slices have one."""
        valid = (self.kinds == Kind.INT) | (self.kinds == Kind.UINT)
        return self.values * valid, valid

    def texts(self) -> Array:
        """String ids, with -1 where the value is not text."""
        return np.where(self.kinds == Kind.TEXT, self.values, -1).astype(np.int32)

    def numbers(self, strings: StringPool) -> tuple[Array, Array]:
        """Like `integers`, but also rounding reals and reading numbers written as text."""
        values, valid = self.integers()
        real = np.flatnonzero(self.kinds == Kind.REAL)
        reals = self.values[real].view(np.float64)
        sound = np.abs(reals) < 2.0**62
        values[real[sound]], valid[real[sound]] = np.rint(reals[sound]), True
        text = np.flatnonzero(self.kinds == Kind.TEXT)
        ids, inverse = np.unique(self.values[text], return_inverse=True)
        parsed = [_whole_number(strings.get(index)) for index in ids.tolist()]
        values[text] = np.array([number or 0 for number in parsed], np.int64)[inverse]
        valid[text] = np.array([number is not None for number in parsed], bool)[inverse]
        return values, valid


@dataclass(frozen=True)
class Args:
    """Blocks of args. Where two give a slice the same key, the later one wins."""

    strings: StringPool
    count: int  # of slices
    blocks: tuple[ArgBlock, ...] = ()

    def has(self, key: str) -> bool:
        return bool(self._blocks_with(self.strings.find(key)))

    def kinds_of(self, key: str) -> set[Kind]:
        tags = self._distinct_tags()
        return {Kind(tag & 7) for tag in tags[tags >> 3 == self.strings.find(key)].tolist()}

    def keys(self) -> list[str]:
        return [self.strings.get(key) for key in np.unique(self._distinct_tags() >> 3).tolist()]

    def column(self, key: str) -> Column:
        column = Column(np.zeros(self.count, np.int8), np.zeros(self.count, np.int64))
        key_id = self.strings.find(key)
        for block in self._blocks_with(key_id):
            BlockReader(block).pick(key_id, column.kinds.data, column.values.data)
        return column

    def with_columns(self, columns: Mapping[str, Column], sets: Array | None = None) -> "Args":
        """Add or override args. Columns have a value per slice, or per entry that `sets` picks."""
        size = len(next(iter(columns.values())).kinds)
        present = {key: np.flatnonzero(column.kinds) for key, column in columns.items()}
        widths = sum((column.present for column in columns.values()), np.zeros(size, np.int32))
        offsets = np.concatenate([[0], np.cumsum(widths, dtype=np.int64)])
        tags, values = np.empty(offsets[-1], np.int32), np.empty(offsets[-1], np.int64)
        cursor = offsets[:-1].copy()
        for key, column in columns.items():
            owners = present[key] if len(present[key]) < size else slice(None)
            rows = cursor[owners]
            tags[rows] = column.kinds[owners] | np.int32(self.strings.intern(key) << 3)
            values[rows] = column.values[owners]
            cursor[owners] += 1
        chosen = np.arange(size, dtype=np.int32) if sets is None else sets.astype(np.int32)
        return self.with_block(ArgBlock(chosen, offsets, tags, values))

    def with_dicts(self, dicts: Iterable[Mapping[str, Any]], sets: Array | None = None) -> "Args":
        """Add args from a dict per slice, or per entry that `sets` picks. For small counts."""
        return self.with_block(ArgBlock.of_dicts(dicts, self.strings, sets))

    def with_block(self, block: ArgBlock) -> "Args":
        return replace(self, blocks=(*self.blocks, block)) if len(block.tags) else self

    def without(self, *keys: str) -> "Args":
        unwanted = [self.strings.find(key) for key in keys if self.has(key)]
        if not unwanted:
            return self
        blocks = []
        for block in self.blocks:
            kept = ~np.isin(block.tags >> 3, unwanted)
            offsets = np.concatenate([[0], np.cumsum(kept)])[block.offsets]
            blocks.append(ArgBlock(block.sets, offsets, block.tags[kept], block.values[kept]))
        return replace(self, blocks=tuple(blocks))

    def take(self, indices: Array) -> "Args":
        """The args of these slices, in this order. Index -1 gives a slice with none."""
        blocks = (replace(b, sets=np.append(b.sets, np.int32(-1))[indices]) for b in self.blocks)
        return Args(self.strings, len(indices), tuple(blocks))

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
        total, first, blocks = sum(part.count for part in parts), 0, []
        for part in parts:
            for block in part.blocks:
                sets = np.full(total, -1, np.int32)
                sets[first : first + part.count] = block.sets
                blocks.append(replace(block, sets=sets))
            first += part.count
        return Args(parts[0].strings, total, tuple(blocks))

    def _blocks_with(self, key: int) -> list[ArgBlock]:
        return [b for b in self.blocks if key >= 0 and (b.distinct_tags >> 3 == key).any()]

    def _distinct_tags(self) -> Array:
        return np.concatenate([np.empty(0, np.int64), *(b.distinct_tags for b in self.blocks)])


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
