"""Timelines to a segment's Parquet files, and back."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.common.files import note_input
from gpnpu_perf.sql.tables import arrow
from gpnpu_perf.sql.tables.gpnpu import BUILDERS, IDS_PER_TRACE, columns_of
from gpnpu_perf.sql.tables.perfetto import VALUE_TYPES, Columns
from gpnpu_perf.store import layout
from gpnpu_perf.store.columnar import Header, header_of, timeline_from
from gpnpu_perf.store.index import Entry, Segment
from gpnpu_perf.store.layout import write_parquet
from gpnpu_perf.trace.dialects.native import upgraded
from gpnpu_perf.trace.timeline import ArgBlock, Args, Array, Kind, Role, StringPool, Timeline

# Parquet spends time on each row of a column that may be NULL, and args are most of the rows.
_NEVER_NULL = {"_args": ("id", "arg_set_id", "prefix", "name", "value_type", "trace")}
# What a timeline is read back from.
_COLUMNS = {
    layout.HEADER: ["json"],
    layout.NESTED_ARGS: ["arg_set_id", "name", "json", "first_leaf_id"],
    "slice": ["track_id", "start_time", "end_time", "name", "category", "gpnpu_role", "core_id"],
    "_args": ["arg_set_id", "name", "int_value", "string_value", "real_value", "value_type"],
    "flow": ["slice_out", "slice_in"],
    "counter": ["track_id", "ts", "value"],
}
_TEXTS = ("name", "json", "category", "gpnpu_role", "string_value", "value_type")


def write_segment(folder: Path, traces: Sequence[tuple[Entry, Timeline]]) -> str:
    """Returns the name that its files have."""
    name = f"{traces[0][0].number:06d}-{os.urandom(4).hex()}"
    numbered = [(timeline, entry.number * IDS_PER_TRACE) for entry, timeline in traces]
    for table in layout.TABLES:
        path = layout.file_of(folder, table, name)
        path.parent.mkdir(exist_ok=True)
        write_parquet(path, _row_groups(table, numbered), _NEVER_NULL.get(table, ()))
    return name


def _row_groups(table: str, traces: Sequence[tuple[Timeline, int]]) -> Iterator[Columns]:
    """The row groups of a table, split so that a reader can skip what it does not need.

    Reports filter by role or kind across traces. Unpacking reads Perfetto's tables trace by trace.
    """
    parts = (_stored_columns(timeline, table, first_id) for timeline, first_id in traces)
    if not table.startswith("_gpnpu_"):
        yield from parts
        return
    whole = _concatenated(list(parts))
    if table == "_gpnpu_slice":
        roles = [each.slices.role[each.slices.role > 0] for each, _ in traces]
        yield from _grouped(whole, np.concatenate(roles))
    elif table == "_gpnpu_busy":
        yield from _grouped(whole, arrow.codes(whole["kind"]))
    else:
        yield whole


def _concatenated(parts: Sequence[Columns]) -> Columns:
    nulls = cache(pa.nulls)  # half of the facts are absent from any one kind of trace

    def joined(columns: list[pa.Array]) -> pa.Array:
        if all(column.null_count == len(column) for column in columns):
            return nulls(sum(map(len, columns)), columns[0].type)
        return pa.concat_arrays([arrow.compacted(column) for column in columns])

    return {name: joined([part[name] for part in parts]) for name in parts[0]}


def _grouped(whole: Columns, key: Array) -> Iterator[Columns]:
    for value in np.flatnonzero(np.bincount(key)) if len(key) else [0]:
        rows = arrow.numbers(np.flatnonzero(key == value))
        yield {
            name: column.take(rows) if column.null_count < len(column) else column[: len(rows)]
            for name, column in whole.items()
        }


def _stored_columns(timeline: Timeline, table: str, first_id: int) -> Columns:
    if table not in BUILDERS:
        columns = (_header if table == layout.HEADER else _nested_args)(timeline, first_id)
        return columns | {"trace": arrow.repeated(timeline.name, len(columns["id"]))}
    columns = columns_of(timeline, table, first_id)
    if table == "slice":
        slices = timeline.slices
        roles = [role.name.lower() if role else None for role in Role]
        columns["start_time"] = arrow.numbers(slices.start)
        columns["end_time"] = arrow.numbers(slices.end)
        columns["gpnpu_role"] = arrow.labels(roles, slices.role)
        columns["core_id"] = arrow.ids(slices.core, first_id)
    return columns


def _header(timeline: Timeline, first_id: int) -> Columns:
    json = msgspec.json.encode(header_of(timeline)).decode()
    return {"id": arrow.values([first_id], int), "json": arrow.labels([json])}


def _nested_args(timeline: Timeline, first_id: int) -> Columns:
    """Args that are JSON objects or arrays. `args` has them flattened, from `first_leaf_id` on."""
    args = timeline.args
    owner, tags, bits = (args if args.holds(Kind.JSON) else replace(args, parts=())).rows()
    # A tag is the key's string id, shifted left by 3, with the value's Kind in the low bits.
    nested = np.flatnonzero(tags & 7 == Kind.JSON)
    return {
        "id": arrow.ids(np.arange(len(nested)), first_id),
        "arg_set_id": arrow.ids(owner[nested], first_id),
        "name": arrow.texts(tags[nested] >> 3, timeline.strings),
        "json": arrow.texts(bits[nested].astype(np.int32), timeline.strings),
        "first_leaf_id": arrow.ids(np.full(len(nested), len(owner) - len(nested)), first_id),
    }


def read_timelines(
    folder: Path, segment: Segment, entries: Iterable[Entry]
) -> Iterator[tuple[Entry, Timeline]]:
    try:
        with ExitStack() as stack:
            files = {}
            for table, columns in _COLUMNS.items():
                path = layout.file_of(folder, table, segment.name)
                texts = [name for name in columns if name in _TEXTS]
                note_input(path)
                file = stack.enter_context(path.open("rb"))
                files[table] = pq.ParquetFile(file, read_dictionary=texts)
            for entry in entries:
                first_id = entry.number * IDS_PER_TRACE
                yield entry, _timeline(entry.trace, partial(_Rows, files, first_id))
    except (OSError, pa.ArrowException, msgspec.DecodeError, KeyError, IndexError) as error:
        raise GpnpuError(segment.damage(folder, error)) from None


class _Rows:
    """One trace's rows of a table. No row group mixes traces, so its least id names its trace."""

    def __init__(self, files: dict[str, pq.ParquetFile], first_id: int, table: str) -> None:
        file, self._first_id = files[table], first_id
        groups = [
            group
            for group in range(file.num_row_groups)
            if 0
            <= file.metadata.row_group(group).column(0).statistics.min - first_id
            < IDS_PER_TRACE
        ]
        if groups:
            self.table = file.read_row_groups(groups, _COLUMNS[table], use_threads=False)
        else:  # pyarrow 18 cannot read an empty list of groups
            self.table = pa.Table.from_batches([], file.schema_arrow).select(_COLUMNS[table])

    def numbers(self, column: str, null: float = 0) -> Array:
        values = self.table[column].combine_chunks()
        return _filled(values, np.float64 if pa.types.is_floating(values.type) else np.int64, null)

    def indices(self, column: str) -> Array:
        return self.numbers(column, self._first_id - 1) - self._first_id

    def codes(self, column: str, code_of: Callable[[str], int], null: int = -1) -> Array:
        pieces = [np.empty(0, np.int32)]
        for chunk in self.table[column].chunks:
            codes = np.array([*map(code_of, chunk.dictionary.to_pylist()), null], np.int32)
            pieces.append(codes[_filled(chunk.indices, np.int32, -1)])
        return np.concatenate(pieces)


def _filled(values: pa.Array, dtype: type, null: float) -> Array:
    """As NumPy, with `null` for NULL. `to_numpy` would import pandas and make integers floats."""
    if not len(values):
        return np.empty(0, dtype)
    valid, data = values.buffers()
    rows = slice(values.offset, values.offset + len(values))
    filled: Array = np.frombuffer(data, dtype, rows.stop)[rows].copy()
    if values.null_count:
        filled[np.unpackbits(np.frombuffer(valid, np.uint8), bitorder="little")[rows] == 0] = null
    return filled


def _timeline(name: str, rows_of: Callable[[str], _Rows]) -> Timeline:
    header = msgspec.json.decode(rows_of(layout.HEADER).table["json"][0].as_py(), type=Header)
    strings = StringPool()
    strings.intern("")
    rows, flows, samples = rows_of("slice"), rows_of("flow"), rows_of("counter")
    roles = rows.codes("gpnpu_role", lambda role: Role[role.upper()], Role.NONE)
    columns = {
        "slices.lane": rows.indices("track_id").astype(np.int32),
        "slices.start": rows.numbers("start_time"),
        "slices.end": rows.numbers("end_time"),
        "slices.name": rows.codes("name", strings.intern),
        "slices.category": rows.codes("category", strings.intern),
        "slices.role": roles.astype(np.int8),
        "slices.core": rows.indices("core_id").astype(np.int32),
        "flows.source": flows.indices("slice_out"),
        "flows.sink": flows.indices("slice_in"),
        "counters.lane": samples.indices("track_id").astype(np.int32),
        "counters.ns": samples.numbers("ts") - header.origin_ns,
        "counters.value": samples.numbers("value", np.nan),
    }
    block = _arg_block(rows_of("_args"), rows_of(layout.NESTED_ARGS), strings, len(roles))
    args = Args(strings, len(roles)).with_block(block)
    timeline = timeline_from(header, columns.__getitem__, args, name=name)
    return upgraded(timeline, header.revision, is_stored=True)


def _arg_block(plain: _Rows, nested: _Rows, strings: StringPool, slices: int) -> ArgBlock:
    if nested.table.num_rows:
        plain.table = plain.table.slice(0, nested.indices("first_leaf_id")[0])
    kinds = plain.codes("value_type", VALUE_TYPES.index)
    bits = np.select(
        [kinds == Kind.TEXT, kinds == Kind.REAL],
        [
            plain.codes("string_value", strings.intern),
            plain.numbers("real_value", np.nan).view(np.int64),
        ],
        plain.numbers("int_value"),
    )
    owners = np.append(plain.indices("arg_set_id"), nested.indices("arg_set_id"))
    tags = np.append(
        plain.codes("name", strings.intern) << 3 | kinds,
        nested.codes("name", strings.intern) << 3 | np.int32(Kind.JSON),
    )
    values = np.append(bits, nested.codes("json", strings.intern))
    order = np.argsort(owners, kind="stable")
    offsets = np.append(0, np.cumsum(np.bincount(owners, minlength=slices)))
    return ArgBlock(np.arange(slices, dtype=np.int32), offsets, tags[order], values[order])
