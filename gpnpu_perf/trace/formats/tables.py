"""Profiles that are tables of records: JSON or Parquet to columns, and columns to a timeline.

A table's layout is a msgspec Struct with members of the types `Count`, `Id`, `bool` and `Text`.
Only the members that we read are declared. Each becomes a column of int64, where a text is its
string id, or -1 if it is empty.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.trace.formats.source import Source
from gpnpu_perf.trace.timeline import Args, Array, Column, Flows, Lane, Slices, StringPool, Timeline
from gpnpu_perf.trace.timeline.grouping import distinct_rows

MAX_COUNT = 1 << 53  # of ticks or bytes, so that sums of a few fit 64 bits
_MAX_JSON_BYTES = 8 << 30  # it is held in memory whole
_MAX_ROWS = 200_000_000
_MAX_LANES = 100_000

Count = Annotated[int, msgspec.Meta(ge=-1, le=MAX_COUNT)]
Id = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
#: Releases differ in whether such a value is a text, a number or a list.
Text = str | int | tuple[str | int | tuple[str | int, ...], ...] | None
Table = dict[str, Array]

_Document = TypeVar("_Document")


class Record(msgspec.Struct, gc=False, frozen=True):
    """The base of a layout."""


def decoded(source: Source, layout: type[_Document], title: str) -> _Document:
    data = bytearray()
    for piece in source.pieces:
        data += piece
        if len(data) > _MAX_JSON_BYTES:
            raise GpnpuError(f"it is {title}, and over the limit of 8 GB. Profile a shorter run.")
    return decoded_bytes(data, layout, title)


def decoded_bytes(data: bytes | bytearray, layout: type[_Document], title: str) -> _Document:
    encoding = json.detect_encoding(data)
    try:
        if encoding == "utf-8":
            with suppress(msgspec.DecodeError, UnicodeError):  # sound text needs no copy
                return msgspec.json.decode(data, type=layout, strict=False)
        return msgspec.json.decode(data.decode(encoding, "replace"), type=layout, strict=False)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise GpnpuError(
            f"it is {title}, but cut short or damaged ({error}). Copy or export it again."
        ) from None


def table_of(records: Sequence[Record], layout: type[Record], strings: StringPool) -> Table:
    table = {}
    for member in _flat_members(layout):
        values = map(attrgetter(member.name), records)
        if member.type == Text:
            table[member.name] = _text_ids(list(values), strings)
        else:
            table[member.name] = np.fromiter(values, np.int64, len(records))
    return table


def parquet_table(
    source: Source, layout: type[Record], names: Mapping[str, str], strings: StringPool
) -> Table:
    """`names` has the file's name for a member, where that differs."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    members = {names.get(member.name, member.name): member for member in _flat_members(layout)}
    texts = [name for name, member in members.items() if member.type == Text]
    try:
        with source.as_file() as path:
            with pq.ParquetFile(path) as file:
                stored, details = set(file.schema_arrow.names), file.metadata
            if absent := [name for name, m in members.items() if m.required and name not in stored]:
                raise GpnpuError(f"{source.name} has no column {absent[0]}. Export it again.")
            if details.num_rows > _MAX_ROWS:
                raise GpnpuError(
                    f"{source.name} is over the limit of {_MAX_ROWS:,} rows. Profile a shorter run."
                )
            groups = map(details.row_group, range(details.num_row_groups))
            source.require_within_limits(sum(g.total_byte_size + 8 * g.num_rows for g in groups))
            flat = {column.path for column in details.schema}  # a list's path has more parts
            with pq.ParquetFile(path, read_dictionary=flat.intersection(texts)) as file:
                content = file.read([name for name in members if name in stored])
        content.validate(full=True)
        table = {}
        for name, member in members.items():
            default = -1 if member.required or member.type == Text else member.default
            column = table[member.name] = np.full(content.num_rows, default, np.int64)
            at = 0
            for chunk in content[name].chunks if name in stored else ():
                if chunk.null_count < len(chunk):
                    _fill(column[at : at + len(chunk)], chunk, member.type == Text, strings)
                at += len(chunk)
            if member.type == Count and column.max(initial=0) > MAX_COUNT:
                raise OverflowError(f"{name} is out of range")
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        cause = str(error).strip().partition("\n")[0][:100].rstrip(".")
        raise GpnpuError(
            f"{source.name} is cut short or damaged ({cause}). Copy or export it again."
        ) from None
    return table


def _flat_members(layout: type[Record]) -> list[msgspec.structs.FieldInfo]:
    return [m for m in msgspec.structs.fields(layout) if m.type in (Count, Id, bool, Text)]


def _fill(column: Array, chunk: Any, is_text: bool, strings: StringPool) -> None:
    """From Arrow's buffers, since `to_numpy` imports pandas. A NULL leaves the default."""
    import pyarrow as pa

    if is_text and pa.types.is_list(chunk.type):
        column[:] = _text_ids(
            [tuple(map(str, items or ())) for items in chunk.to_pylist()], strings
        )
        return
    if is_text and not pa.types.is_dictionary(chunk.type):
        chunk = chunk.cast(pa.string()).dictionary_encode()
    numbers = (chunk.indices if is_text else chunk).cast(pa.int64())
    validity, data = numbers.buffers()
    rows = slice(numbers.offset, numbers.offset + len(numbers))
    valid = np.ones(len(numbers), bool)
    if validity is not None:
        valid = np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")[rows] > 0
    values = np.frombuffer(data, np.int64, rows.stop)[rows][valid]
    if is_text:
        values = _text_ids(chunk.dictionary.to_pylist(), strings)[values]
    column[valid] = values


def _text_ids(values: list[Any], strings: StringPool) -> Array:
    def text(value: Any) -> str:
        return ", ".join(map(str, value)) if isinstance(value, tuple) else str(value)

    ids = {v: -1 if v in (None, "", ()) else strings.intern(text(v)) for v in dict.fromkeys(values)}
    return np.fromiter(map(ids.__getitem__, values), np.int64, len(values))


def rows_of(table: Table, rows: Array) -> Table:
    return {name: column[rows] for name, column in table.items()}


def renamed(ids: Array, new_text: Callable[[str], str | None], strings: StringPool) -> Array:
    """String ids, with each distinct text changed once."""
    kind, distinct = distinct_rows(ids)
    return strings.intern_all(new_text(strings.get(text)) for (text,) in distinct)[kind]


def labelled(numbers: Array, pattern: str, strings: StringPool) -> Array:
    """String ids of `pattern` with each number in it."""
    kind, distinct = distinct_rows(numbers)
    return strings.intern_all(pattern.format(number) for (number,) in distinct)[kind]


@dataclass(frozen=True)
class Events:
    """Slices from one table. Texts are string ids, and a single value holds for all."""

    start: Array
    end: Array
    name: ArrayLike
    category: ArrayLike
    group: ArrayLike  # the top-level lane
    lane: ArrayLike
    folder: ArrayLike = -1  # a lane between those two
    args: Mapping[str, Column] = field(default_factory=dict)


def timeline_of(
    parts: Sequence[Events], flows: Flows, first_lanes: Sequence[str], strings: StringPool
) -> Timeline:
    """Slices are numbered part by part. Lanes go in the order of `first_lanes`, then by name."""

    def joined(name: str) -> Array:
        columns = (np.asarray(getattr(part, name), np.int64) for part in parts)
        return np.concatenate(list(map(np.broadcast_to, columns, (p.start.shape for p in parts))))

    def place(path: tuple[int, ...]) -> list[tuple[int, int, str]]:
        names = map(strings.get, path)
        return [(ranks.get(name, len(ranks)), len(name), name) for name in names]

    ranks = {name: rank for rank, name in enumerate(first_lanes)}
    kind, distinct = distinct_rows(*map(joined, ("group", "folder", "lane")))
    if len(distinct) > _MAX_LANES:
        raise GpnpuError(f"it is over the limit of {_MAX_LANES:,} lanes. Export it again.")
    paths = [tuple(text for text in path if text >= 0) for path in distinct]
    tree = sorted({path[:n] for path in paths for n in range(1, len(path) + 1)}, key=place)
    lane_at = {path: lane for lane, path in enumerate(tree)}
    lanes = tuple(
        Lane(strings.get(path[-1]), parent=lane_at.get(path[:-1], -1), order=lane + 1)
        for path, lane in lane_at.items()
    )
    lane = np.array([lane_at[path] for path in paths], np.int32)[kind]
    slices = Slices.of(lane, *map(joined, ("start", "end", "name", "category")))
    args = [Args(strings, len(part.start)) for part in parts]
    args = [a.with_columns(p.args) if p.args else a for a, p in zip(args, parts, strict=True)]
    return Timeline(strings, lanes, slices, Args.concatenate(args), flows=flows)
