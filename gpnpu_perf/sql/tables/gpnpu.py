"""DuckDB's tables under the `gpnpu_*` views, built from timelines when a query needs them."""

import threading
from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from gpnpu_perf.common.threads import side_by_side
from gpnpu_perf.sql.tables import arrow, perfetto, schema
from gpnpu_perf.sql.tables.perfetto import Builder, Columns
from gpnpu_perf.sql.tables.schema import Wanted
from gpnpu_perf.trace.capture import host as keys
from gpnpu_perf.trace.capture import memory
from gpnpu_perf.trace.timeline import Array, Column, Kind, Role, Timeline
from gpnpu_perf.trace.timeline.grouping import distinct, is_among
from gpnpu_perf.trace.timeline.loops.unions import unite
from gpnpu_perf.trace.timeline.model import rescale

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

IDS_PER_TRACE = 1 << 32
_TEXTS_PER_PASS = 4  # each holds 9 bytes a slice until the pass is over


def _key_columns(timeline: Timeline, first_id: int, core: Array) -> Columns:
    return {
        "trace": arrow.repeated(timeline.name, len(core)),
        "core": arrow.labels([each.name for each in timeline.cores], core),
        "core_id": arrow.numbers(np.add(core, first_id, dtype=np.int64)),
    }


def _machine(timeline: Timeline, first_id: int, wanted: Wanted) -> Columns:
    slices, cores = timeline.slices, timeline.cores
    # Regions and slices with no role go to a spare place at the end.
    owner = np.where(slices.role == np.int8(Role.REGION), -1, slices.core)
    start, end = np.full(len(cores) + 1, np.iinfo(np.int64).max), np.zeros(len(cores) + 1, np.int64)
    np.minimum.at(start, owner, slices.start)
    np.maximum.at(end, owner, slices.end)
    columns = _key_columns(timeline, first_id, np.arange(len(cores)))
    columns |= {"start_time": arrow.numbers(start[:-1]), "end_time": arrow.numbers(end[:-1])}
    for name, kind in schema.TRACE_COLUMNS.items():
        columns[name] = arrow.values([getattr(timeline, name)] * len(cores), kind)
    for name, kind in schema.CORE_COLUMNS.items():
        columns[name] = arrow.values([getattr(core, name) for core in cores], kind)
    for name in schema.SETTING_COLUMNS:
        settings = [core.settings.get(name) for core in cores]
        columns[name] = arrow.values([s if isinstance(s, int) else None for s in settings], int)
    return columns


def _slice(timeline: Timeline, first_id: int, wanted: Wanted) -> Columns:
    slices = timeline.slices
    indices = np.flatnonzero(slices.role != Role.NONE)
    slices = slices.take(indices) if len(indices) < len(slices) else slices
    role = slices.role
    columns = _key_columns(timeline, first_id, slices.core)
    columns["id"] = arrow.numbers(indices + first_id if first_id else indices)
    columns["lane"] = arrow.labels([lane.label for lane in timeline.lanes], slices.lane)
    columns["name"] = arrow.texts(slices.name, timeline.strings)
    for place, name in enumerate(("role", "scope", "direction")):
        choices = [schema.ROLE_COLUMNS[each][place] if each else None for each in Role]
        columns[name] = arrow.labels(choices, role)
    columns["start_time"] = arrow.numbers(slices.start)
    columns["end_time"] = arrow.numbers(slices.end)
    return columns | _facts(timeline, columns, wanted)


def _facts(timeline: Timeline, plain: Columns, wanted: Wanted) -> Columns:
    """The columns of `_slice` that come from args. `plain` are the others."""
    count, args = len(plain["id"]), timeline.args
    absent = {int: arrow.nulls_like(plain["id"]), str: arrow.nulls_like(plain["trace"])}
    keys = {fact: next(filter(args.has, fact.keys), "") for fact in schema.facts_among(wanted)}
    columns = {fact.column: absent[fact.kind] for fact in keys}
    rows = np.flatnonzero(timeline.slices.role) if count < args.count else None
    # Numbers stay where they are picked, so texts get passes of their own, which are then freed.
    for kind, most in ((int, len(keys)), (str, _TEXTS_PER_PASS)):
        present = [fact for fact, key in keys.items() if key and fact.kind is kind]
        while facts := present[:most]:
            picked = args.columns(*(keys[fact] for fact in facts), rows=rows)
            arrays = side_by_side(partial(_typed, timeline, kind), picked, count)
            columns |= {fact.column: array for fact, array in zip(facts, arrays, strict=True)}
            del present[:most]
    return columns


def _typed(timeline: Timeline, kind: type, column: Column) -> pa.Array:
    if kind is int:
        return arrow.numbers(column.values, column.is_integer)
    ids, is_text = column.values.astype(np.int32), column.are(Kind.TEXT)
    ids *= is_text
    return arrow.decoded(arrow.numbers(ids, is_text), timeline.strings)


def _busy(timeline: Timeline, first_id: int, wanted: Wanted) -> Columns:
    slices = timeline.slices
    kinds = schema.busy_kinds_among(wanted)
    masks = [sum(1 << role for role in roles) for roles in kinds.values()]
    is_wanted = np.array([any(mask >> role & 1 for mask in masks) for role in Role])
    rows = np.flatnonzero(is_wanted[slices.role])
    order = rows[np.argsort(slices.start[rows], kind="stable")]
    core, role, start, end = slices.core, slices.role, slices.start, slices.end
    kind, core, start, end = unite(
        order.data, core.data, role.data, start.data, end.data, masks, len(timeline.cores)
    )
    return _key_columns(timeline, first_id, core) | {
        "kind": arrow.labels(list(kinds), kind),
        "start_time": arrow.numbers(start),
        "end_time": arrow.numbers(end),
    }


def _dependency(timeline: Timeline, first_id: int, wanted: Wanted) -> Columns:
    flows, core = timeline.flows, timeline.slices.core
    kept = (flows.source >= 0) & (core[flows.sink] >= 0)
    return _key_columns(timeline, first_id, core[flows.sink[kept]]) | {
        "source_id": arrow.ids(flows.source[kept], first_id),
        "sink_id": arrow.ids(flows.sink[kept], first_id),
    }


def _counter(timeline: Timeline, first_id: int, wanted: Wanted) -> Columns:
    counters, lanes = timeline.counters, timeline.lanes
    core_of_group = {core.group: i for i, core in reversed(list(enumerate(timeline.cores)))}
    core_of_lane = [
        core_of_group.get(timeline.group_of(index), -1) if lane.is_counter else -1
        for index, lane in enumerate(lanes)
    ]
    core = np.array(core_of_lane, np.int32)[counters.lane]
    kept = (core >= 0) & np.isfinite(counters.value)
    time = rescale(counters.ns[kept], Fraction(timeline.ticks_per_second, 10**9))
    return _key_columns(timeline, first_id, core[kept]) | {
        "name": arrow.labels([lane.label for lane in lanes], counters.lane[kept]),
        "time": arrow.numbers(time),
        "value": arrow.numbers(counters.value[kept]),
    }


def _integers(timeline: Timeline, rows: Array, *keys: str) -> list[Array]:
    """Args of some slices, with -1 where they lack one."""
    return [np.where(c.kinds, c.values, -1) for c in timeline.args.columns(*keys, rows=rows)]


def _of_args(timeline: Timeline, rows: Array, kind: type, /, **keys: str) -> Columns:
    """Args of some slices as named columns, from one pass."""
    picked = zip(keys, timeline.args.columns(*keys.values(), rows=rows), strict=True)
    return {name: _typed(timeline, kind, column) for name, column in picked}


def _work(timeline: Timeline) -> Array:
    """The slices with a role, regions and lost time apart, on the cores that have a host."""
    slices = timeline.slices
    hosted = np.array([*(core.hosted for core in timeline.cores), False])
    if not hosted.any():
        return np.empty(0, np.int64)
    return np.flatnonzero(
        hosted[slices.core] & (slices.role != Role.REGION) & (slices.role != Role.LOST)
    )


def _listed(timeline: Timeline, work: Array) -> Array:
    return np.flatnonzero(timeline.args.column(keys.KIND).present) if len(work) else work


def _owners_of_cores(timeline: Timeline, work: Array) -> list[Array]:
    owners, core = _integers(timeline, work, keys.HOST, keys.DEVICE), timeline.slices.core[work]
    return [
        np.concatenate([distinct(each[core == index]) for each in owners])
        for index in range(len(timeline.cores) if len(work) else 0)
    ]


def _host(timeline: Timeline, first_id: int, wanted: Wanted) -> Columns:
    slices, work = timeline.slices, _work(timeline)
    listed = _listed(timeline, work)
    [owner] = _integers(timeline, listed, keys.OWNER)
    of_cores = [listed[is_among(owner, each)] for each in _owners_of_cores(timeline, work)]
    rows = np.concatenate([listed[:0], *of_cores])
    core = np.repeat(np.arange(len(of_cores)), [len(each) for each in of_cores])
    host_id, thread, is_step, tokens = _integers(
        timeline, rows, keys.HOST_ID, keys.THREAD, keys.IS_STEP, keys.TOKENS
    )
    texts = _of_args(timeline, rows, str, kind=keys.KIND, parent=keys.PARENT, shape=keys.SHAPE)
    texts |= _of_args(timeline, rows, str, phase=keys.PHASE, set_up=keys.SET_UP)
    return _key_columns(timeline, first_id, core) | {
        "id": arrow.numbers(rows + first_id),
        "host_id": arrow.numbers(host_id),
        "thread": arrow.numbers(thread),
        "kind": texts["kind"],
        "name": arrow.texts(slices.name[rows], timeline.strings),
        "parent": texts["parent"],
        "shape": texts["shape"],
        "is_step": arrow.numbers(np.maximum(is_step, 0)),
        "phase": texts["phase"],
        "tokens": arrow.ids(tokens, 0),
        "set_up": texts["set_up"],
        "start_time": arrow.numbers(slices.start[rows]),
        "end_time": arrow.numbers(slices.end[rows]),
    }


def _launch(timeline: Timeline, first_id: int, wanted: Wanted) -> Columns:
    slices, rows = timeline.slices, _work(timeline)
    launch = _launch_rows(timeline, rows)
    [in_flight] = _integers(timeline, rows, "gpnpu_in_flight")
    references = {key.removeprefix("gpnpu_"): key for key in (keys.ITERATION, *keys.REFERENCES)}
    return _key_columns(timeline, first_id, slices.core[rows]) | {
        "id": arrow.numbers(rows + first_id),
        "name": arrow.texts(slices.name[rows], timeline.strings),
        "in_flight": arrow.numbers((in_flight > 0).astype(np.int64)),
        "start_time": arrow.numbers(slices.start[rows]),
        "end_time": arrow.numbers(slices.end[rows]),
        "launch_start": arrow.numbers(slices.start[launch], launch >= 0),
        "launch_end": arrow.numbers(slices.end[launch], launch >= 0),
        **_of_args(timeline, rows, str, host_op=keys.HOST_OP, op_source="source"),
        **_of_args(timeline, rows, int, **references),
    }


def _launch_rows(timeline: Timeline, work: Array) -> Array:
    """Each activity's launch. Merged ranks repeat each other's ids, but not their owners."""
    launch, listed = np.full(len(work), -1), _listed(timeline, work)
    wanted, host = _integers(timeline, work, keys.LAUNCH_ID, keys.HOST)
    ids, owner = _integers(timeline, listed, keys.HOST_ID, keys.OWNER)
    for process in distinct(host[wanted >= 0]).tolist():
        asking = np.flatnonzero((host == process) & (wanted >= 0))
        if len(events := np.flatnonzero(owner == process)):
            events = events[np.argsort(ids[events], kind="stable")]
            found = events.take(np.searchsorted(ids[events], wanted[asking]), mode="clip")
            launch[asking] = np.where(ids[found] == wanted[asking], listed[found], -1)
    return launch


def _allocation(timeline: Timeline, first_id: int, wanted: Wanted) -> Columns:
    core, known = timeline.args.column(memory.CORE).integers()
    rows = np.flatnonzero(known & (core >= 0) & (core < len(timeline.cores)))
    return _key_columns(timeline, first_id, core[rows]) | {
        "id": arrow.numbers(rows + first_id),
        "time": arrow.numbers(timeline.slices.start[rows]),
        **_of_args(timeline, rows, int, **memory.NUMBERS),
        **_of_args(timeline, rows, str, purpose=memory.PURPOSE),
    }


DEVICE_TABLES: dict[str, Builder] = {
    "_gpnpu_machine": _machine,
    "_gpnpu_slice": _slice,
    "_gpnpu_busy": _busy,
    "_gpnpu_dependency": _dependency,
    "_gpnpu_counter": _counter,
}
HOST_TABLES: dict[str, Builder] = {"_gpnpu_host": _host, "_gpnpu_launch": _launch}
MEMORY_TABLES: dict[str, Builder] = {"_gpnpu_allocation": _allocation}
BUILDERS = perfetto.BUILDERS | DEVICE_TABLES | HOST_TABLES | MEMORY_TABLES


def columns_of(
    timeline: Timeline, name: str, first_id: int, columns: Wanted = None, *, with_trace: bool = True
) -> perfetto.Columns:
    built = BUILDERS[name](timeline, first_id, columns)
    if with_trace and "trace" not in built:
        rows = len(next(iter(built.values())))
        built["trace"] = arrow.repeated(timeline.name, rows)
    return built


def table_of(
    timeline: Timeline, name: str, first_id: int, columns: Wanted = None, *, with_trace: bool = True
) -> pa.Table:
    return arrow.table(columns_of(timeline, name, first_id, columns, with_trace=with_trace))


class TimelineTables:
    """Builds a table, and its costly columns, when a query first needs them."""

    def __init__(self, timelines: Sequence[Timeline], several: bool) -> None:
        self._timelines, self.several = timelines, several
        self._given: dict[tuple[int, str], set[str]] = {}  # by connection and table
        self._built: dict[tuple[str, int], tuple[set[str], Columns]] = {}  # by table and first id
        # Reading args may add to a timeline's strings, so such tables are built one at a time.
        self._locks = {reads_args: threading.Lock() for reads_args in (True, False)}

    def provide(self, connection: "DuckDBPyConnection", name: str, columns: Wanted) -> None:
        """Make a table visible, with at least these columns."""
        costly, given = _costly_columns(name), self._given.get((id(connection), name))
        wanted = (given or set()) | (costly if columns is None else costly & {*columns})
        if wanted != given:
            with self._locks[name not in ("_gpnpu_machine", "_gpnpu_busy")]:
                self._define(connection, name, wanted)
            self._given[id(connection), name] = wanted

    def _define(self, connection: "DuckDBPyConnection", name: str, wanted: set[str]) -> None:
        connection.register(name, pa.concat_tables(self._parts(name, wanted, 0)))
        # DuckDB has an allocator of its own, so it cannot reuse what NumPy has freed.
        pa.system_memory_pool().release_unused()

    def _parts(self, name: str, wanted: set[str], shift: int) -> Iterable[pa.Table]:
        for index, timeline in enumerate(self._timelines):
            first_id = index * IDS_PER_TRACE + shift
            had, columns = self._built.get((name, first_id), (set(), {}))
            if columns and name == "_gpnpu_slice":
                columns = columns | _facts(timeline, columns, wanted - had)
            elif not columns or wanted - had:
                columns = columns_of(
                    timeline, name, first_id, had | wanted, with_trace=self.several
                )
            self._built[name, first_id] = had | wanted, columns
            yield arrow.table(_in_order(name, columns, wanted))


def _in_order(table: str, columns: Columns, wanted: set[str]) -> Columns:
    """The wanted facts stand as in the schema, whichever query asked for them first."""
    if table != "_gpnpu_slice":
        return columns
    facts = _costly_columns(table)
    plain = {name: column for name, column in columns.items() if name not in facts}
    return plain | {fact.column: columns[fact.column] for fact in schema.facts_among(wanted)}


def _costly_columns(table: str) -> set[str]:
    if table == "_gpnpu_slice":
        return {fact.column for fact in schema.FACTS}
    if table == "_gpnpu_busy":
        return set(map(schema.busy_marker, schema.BUSY_KINDS))
    return {"depth", "parent_id"} if table == "slice" else set()
