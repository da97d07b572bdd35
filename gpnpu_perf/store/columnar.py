"""A timeline as a header and named columns, and back. The store and the cache both keep these."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

import msgspec

from gpnpu_perf.trace.dialects.native import REVISION
from gpnpu_perf.trace.timeline import (
    Args,
    Array,
    Core,
    Counters,
    Facts,
    Flows,
    Lane,
    Process,
    Slices,
    Timeline,
)
from gpnpu_perf.trace.timeline.model import Unit

_TABLES = {"slices": Slices, "flows": Flows, "counters": Counters}


class Header(msgspec.Struct):
    """The fields of a timeline that are not columns."""

    lanes: tuple[Lane, ...]
    processes: tuple[Process, ...]
    cores: tuple[Core, ...]
    unit: Unit
    ticks_per_second: int
    origin_ns: int
    dialect: str
    level: str
    cut_at: int | None
    notes: tuple[str, ...]
    attributes: dict[str, str]
    arg_prefix: str
    incomplete: bool = False
    facts: Facts = Facts()
    revision: int = 1  # see `dialects.native`


_HEADER_FIELDS = set(Header.__struct_fields__) - {"revision"}


def header_of(timeline: Timeline, revision: int = REVISION) -> Header:
    return Header(**{name: getattr(timeline, name) for name in _HEADER_FIELDS}, revision=revision)


def columns_in(timeline: Timeline) -> dict[str, Array]:
    """All but its args, under names such as `slices.start`."""
    return {
        f"{table}.{field.name}": getattr(getattr(timeline, table), field.name)
        for table, kind in _TABLES.items()
        for field in fields(kind)
    }


def timeline_from(
    header: Header, column: Callable[[str], Array], args: Args, **others: Any
) -> Timeline:
    """`column` gives each one by its name in `columns_in`. `others` are further fields."""
    for table, kind in _TABLES.items():
        others[table] = kind(*(column(f"{table}.{field.name}") for field in fields(kind)))
    stated = {name: getattr(header, name) for name in _HEADER_FIELDS}
    return Timeline(args.strings, args=args, **stated, **others)
