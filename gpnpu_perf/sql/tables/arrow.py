"""NumPy columns as Arrow arrays, without a copy and without importing pandas."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from gpnpu_perf.trace.timeline import Array, StringPool

_BATCH_ROWS = 122_880  # DuckDB gives each batch to one thread
_TYPES = {"i1": pa.int8(), "i4": pa.int32(), "i8": pa.int64(), "f8": pa.float64()}


def numbers(values: Array, valid: Array | None = None) -> pa.Array:
    values = np.ascontiguousarray(values)
    bits = None
    if valid is not None and not valid.all():
        bits = pa.py_buffer(np.packbits(valid, bitorder="little"))
    kind = _TYPES[values.dtype.str[1:]]
    return pa.Array.from_buffers(kind, len(values), [bits, pa.py_buffer(values)])


def ids(values: Array, first_id: int) -> pa.Array:
    """Indices as ids, with NULL for -1."""
    return numbers(values.astype(np.int64) + first_id, values >= 0)


def texts(indices: Array, strings: StringPool) -> pa.Array:
    """Texts by their ids in a pool, with NULL for -1."""
    if indices.min(initial=0) >= 0:
        return decoded(numbers(indices.astype(np.int32, copy=False)), strings)
    return decoded(numbers(np.maximum(indices, 0, dtype=np.int32), indices >= 0), strings)


def repeated(text: str | None, count: int) -> pa.Array:
    strings = StringPool()
    strings.intern(text or "")
    valid = np.zeros(count, bool) if text is None else None
    return decoded(numbers(np.zeros(count, np.int32), valid), strings)


def nulls_like(like: pa.Array) -> pa.Array:
    """A column of NULLs. It shares the values of `like`, which nobody reads."""
    if pa.types.is_dictionary(like.type):
        return pa.DictionaryArray.from_arrays(nulls_like(like.indices), like.dictionary, safe=False)
    bits = pa.py_buffer(np.zeros(len(like) // 8 + 1, np.uint8))
    return pa.Array.from_buffers(like.type, len(like), [bits, like.buffers()[1]])


def decoded(codes: pa.Array, strings: StringPool) -> pa.Array:
    offsets, data = strings.buffers()
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    dictionary = pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)
    return pa.DictionaryArray.from_arrays(codes, dictionary, safe=False)


def labels(choices: Sequence[str | None], indices: Array | None = None) -> pa.Array:
    """`choices[index]` for each index, or else the choices themselves."""
    strings = StringPool()
    chosen = strings.intern_all(choices)
    if not len(strings):
        strings.intern("")  # a NULL has id 0 too
    if indices is None:
        return texts(chosen, strings)
    are_distinct = len(strings) == len(choices) and None not in choices
    return texts(indices if are_distinct else chosen.take(indices), strings)


def plain_texts(items: Sequence[str | None]) -> pa.Array:
    spelled = [(item or "").encode(errors="replace") for item in items]
    valid = np.packbits(np.array([item is not None for item in items], bool), bitorder="little")
    offsets = np.cumsum([0, *map(len, spelled)], dtype=np.int64)
    buffers = [pa.py_buffer(each) for each in (valid, offsets, b"".join(spelled))]
    return pa.Array.from_buffers(pa.large_string(), len(spelled), buffers)


def values(items: Sequence[Any], kind: type) -> pa.Array:
    """A short list of one kind (int, float or str), in which None is NULL."""
    if kind is str:
        return labels(items)
    filled = np.array([item or 0 for item in items], np.int64 if kind is int else np.float64)
    return numbers(filled, np.array([item is not None for item in items], bool))


def codes(texts: pa.DictionaryArray) -> Array:
    """Each row's place in the dictionary. That of a NULL is any number."""
    if not len(texts):
        return np.empty(0, np.int32)
    return np.frombuffer(texts.buffers()[1], np.int32, len(texts), 4 * texts.offset)


def compacted(column: pa.Array) -> pa.Array:
    """Texts without the rest of their pool, which would go into a file with them."""
    if not pa.types.is_dictionary(column.type) or column.dictionary.nbytes < len(column) // 4:
        return column
    if column.null_count == len(column):
        return pa.DictionaryArray.from_arrays(column.indices, column.dictionary[:0], safe=False)
    used = column.indices.unique().drop_null()
    renumbered = np.zeros(len(column.dictionary), np.int32)
    renumbered[np.from_dlpack(used).astype(np.intp)] = np.arange(len(used))
    indices = numbers(renumbered).take(column.indices)
    return pa.DictionaryArray.from_arrays(indices, column.dictionary.take(used), safe=False)


def table(columns: Mapping[str, pa.Array]) -> pa.Table:
    whole = pa.Table.from_arrays(list(columns.values()), list(columns))
    return pa.Table.from_batches(whole.to_batches(_BATCH_ROWS), whole.schema)


def with_plain_texts(rows: pa.Table) -> pa.Table:
    return rows.cast(plain_schema(rows.schema))


def plain_schema(schema: pa.Schema) -> pa.Schema:
    return pa.schema(
        column.with_type(pa.large_string()) if pa.types.is_dictionary(column.type) else column
        for column in schema
    )
