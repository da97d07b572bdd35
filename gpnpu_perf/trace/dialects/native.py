"""What makes a trace ours: roles, exact times and peaks, carried in args.

Args reach SQL in every version of trace_processor and from both formats, which other
metadata does not. So the manifest is an arg too, on the first slice.
"""

from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Annotated

import msgspec
import numpy as np

from gpnpu_perf.common.errors import GpnpuError, unreadable_version
from gpnpu_perf.trace.capture.graph import with_path
from gpnpu_perf.trace.dialects.producers import FACTS
from gpnpu_perf.trace.options import ReadOptions
from gpnpu_perf.trace.timeline import (
    QUADRIC,
    SIMULATOR,
    UNFINISHED,
    Array,
    Column,
    Core,
    Facts,
    Kind,
    Role,
    Timeline,
)
from gpnpu_perf.trace.timeline.grouping import members_named
from gpnpu_perf.trace.timeline.model import Unit, rescale

# Adding an arg leaves the format's version as it is, since older readers pass over it. The
# *revision* says which args and facts a writer knew. `upgraded` works out those that it lacked, and
# only there may a fact be taken from a name or a note.
REVISION = 3
#: The revision since which files of a dialect are read as they are now. A Perfetto file of GPU
#: packets had no roles before, and so no dialect.
_READ_AS_NOW_SINCE: dict[object, int] = {"kineto": 3, "xla": 3, "nsight": 3, "rocprof": 3, None: 3}
_FORMERLY_QUADRIC = "vendor"


def is_read_otherwise(dialect: object, revision: int) -> bool:
    """Whether a stored trace's file would now get other roles, which no upgrade can supply."""
    return revision < _READ_AS_NOW_SINCE.get(dialect, 0)


def may_have_host(dialect: object) -> bool:
    """For a store's index, which has the dialect of each trace and not its facts."""
    return dialect not in (SIMULATOR, QUADRIC, _FORMERLY_QUADRIC, None)


def upgraded(timeline: Timeline, revision: int, *, is_stored: bool = False) -> Timeline:
    """Each revision's steps run once. A timeline that is current comes back as the same object."""
    if revision >= REVISION:
        return timeline
    if timeline.dialect == _FORMERLY_QUADRIC:  # trace_processor would read the old name in the file
        timeline = replace(timeline, dialect=QUADRIC, loadable_file=None)
    is_assumed = any(note.startswith("assumed a clock of 1 GHz wher") for note in timeline.notes)
    facts = replace(FACTS.get(timeline.dialect, Facts()), is_clock_assumed=is_assumed)
    timeline = replace(timeline, facts=facts)
    if timeline.dialect == "xla":
        from gpnpu_perf.trace.dialects.xla import statements

        timeline = statements.with_device_side(replace(timeline, loadable_file=None))
        timeline = statements.with_host_side(timeline) if revision < 2 else timeline
    if revision < 2:
        return _from_first_revision(timeline, is_stored)
    from gpnpu_perf.trace.capture.host import IS_STEP, HostEvents
    from gpnpu_perf.trace.capture.host_facts import with_host_facts
    from gpnpu_perf.trace.capture.kinds import with_kinds

    if not facts.is_profile:
        return timeline
    unmarked = replace(timeline, args=timeline.args.without(IS_STEP), loadable_file=None)
    return with_kinds(with_host_facts(HostEvents(unmarked)))


def _from_first_revision(timeline: Timeline, is_stored: bool) -> Timeline:
    from gpnpu_perf.trace.capture.facts import with_capture_facts, with_graph

    if any(note.startswith("the trace is incomplete") for note in timeline.notes):
        timeline = replace(timeline, incomplete=True)
    if timeline.facts.is_gpnpu and timeline.level != "coarse":
        from gpnpu_perf.trace.graph.gpnpu import ON_MACS

        on_macs = partial(_on_macs, timeline)
        timeline = timeline.with_deferred_args([ON_MACS], lambda: {ON_MACS: on_macs()})
    if timeline.facts.is_profile:
        timeline = with_path(with_capture_facts(timeline, ReadOptions()))
    if timeline.args.has("layer"):
        timeline = _with_operators(timeline)
    return with_graph(timeline) if is_stored else timeline


def _on_macs(timeline: Timeline) -> Column:
    """Of the simulator's two compute lanes, the MACs' is the upper one, whatever its name."""
    slices, lanes = timeline.slices, timeline.lanes
    computes = slices.role == Role.COMPUTE
    used = np.unique(slices.lane[computes]).tolist()
    if timeline.facts.is_simulated and len(used) == 2:
        of_macs = [min(used, key=lambda lane: (lanes[lane].order, lane))]
    else:
        of_macs = [lane for lane in used if "mac" in lanes[lane].label.lower()]
    return Column.of_integers(np.ones(len(slices)), computes & np.isin(slices.lane, of_macs))


def _with_operators(timeline: Timeline) -> Timeline:
    from gpnpu_perf.trace.graph.gpnpu import operators_in_name

    slices, strings = timeline.slices, timeline.strings
    layer = timeline.args.column("layer").texts()
    rows = np.flatnonzero((slices.role == Role.COMPUTE) & (layer >= 0) & (slices.name >= 0))
    pairs, pair_of = np.unique([slices.name[rows], layer[rows]], axis=1, return_inverse=True)
    texts = (operators_in_name(*map(strings.get, pair)) or None for pair in pairs.T.tolist())
    operators = np.full(len(slices), -1)
    operators[rows] = strings.intern_all(texts)[pair_of.ravel()]
    if not (operators >= 0).any():
        return timeline
    # trace_processor must see the new arg too, so it gets a converted file.
    timeline = timeline.with_args({"operators": Column.of_texts(operators)})
    return replace(timeline, loadable_file=None)


FORMAT_VERSION = 1
_MANIFEST, ROLE, CORE = "gpnpu_trace", "gpnpu_role", "gpnpu_core"
_STORED_FIELDS = (
    "unit",
    "ticks_per_second",
    "origin_ns",
    "dialect",
    "facts",
    "level",
    "cut_at",
    "incomplete",
    "notes",
)


class _Version(msgspec.Struct):
    version: int


class _Manifest(_Version):
    unit: Unit
    ticks_per_second: Annotated[int, msgspec.Meta(ge=10**6, le=10**12)]
    origin_ns: Annotated[int, msgspec.Meta(ge=-(2**62), le=2**62)]
    dialect: str
    level: str
    cut_at: int | None
    notes: tuple[str, ...]
    cores: tuple[Core, ...]
    slices: int
    attributes: dict[str, str]
    incomplete: bool = False
    facts: Facts = Facts()
    revision: int = 1


def is_native(timeline: Timeline) -> bool:
    return timeline.args.has(_MANIFEST) or timeline.args.has(ROLE)


def stamped(timeline: Timeline, slices_in_all: int | None = None) -> Timeline:
    """The timeline with all that a reader needs in its args.

    For a trace that is written in parts, `slices_in_all` is its count, and 0 after the first part.
    """
    slices, unit = timeline.slices, timeline.unit
    args = timeline.args.without(_MANIFEST, ROLE, CORE)
    if not len(slices) or not (timeline.cores or timeline.notes or unit != "ns"):
        return replace(timeline, args=args)
    if unit != "ns":
        end = Column.of_integers(slices.end, slices.end != UNFINISHED)
        args = args.with_columns(
            {f"start_{unit}": Column.of_integers(slices.start), f"end_{unit}": end}
        )
    labels = [
        {ROLE: role.name.lower(), CORE: core}
        for core in range(len(timeline.cores))
        for role in Role
    ]
    args = args.with_dicts(
        labels, np.where(slices.core >= 0, slices.core * len(Role) + slices.role, -1)
    )
    if slices_in_all == 0:
        return replace(timeline, args=args)
    manifest = _Manifest(
        FORMAT_VERSION,
        **{name: getattr(timeline, name) for name in _STORED_FIELDS},
        cores=timeline.cores,
        slices=slices_in_all or len(slices),
        attributes=timeline.attributes,
        revision=REVISION,
    )
    holder = np.full(len(slices), -1, np.int32)
    holder[_first_slice(timeline)] = 0
    args = args.with_dicts([{_MANIFEST: msgspec.json.encode(manifest).decode()}], holder)
    return replace(timeline, args=args)


def restored(timeline: Timeline) -> tuple[Timeline, int]:
    """The timeline that `stamped` was given, from one that was read in ns, and its revision."""
    of_manifest, of_role, of_core = timeline.args.columns(_MANIFEST, ROLE, CORE)
    manifest = _manifest_of(timeline, of_manifest)
    roles, core = members_named(timeline, of_role.texts(), Role), _cores(of_core, manifest)
    del of_manifest, of_role, of_core
    shift = timeline.origin_ns - manifest.origin_ns
    slices, finished = timeline.slices, timeline.slices.end != UNFINISHED
    start, end = _exact_times(timeline, shift, manifest)
    np.maximum(end, start, out=end)
    end[~finished] = UNFINISHED
    stored = {name: getattr(manifest, name) for name in _STORED_FIELDS}
    stored["notes"] += timeline.notes
    stored["incomplete"] |= timeline.incomplete or len(slices) < manifest.slices
    if len(slices) < manifest.slices and not timeline.notes:
        stored["notes"] += (
            f"the trace is incomplete: it has {len(slices):,} of its {manifest.slices:,} slices. "
            "Copy or write it again for the rest",
        )
    timeline = replace(
        timeline,
        **stored,
        slices=replace(slices, start=start, end=end),
        counters=replace(timeline.counters, ns=timeline.counters.ns + shift),
        attributes=manifest.attributes,
        sub_ns=None,
    )
    return timeline.with_roles(roles, core, manifest.cores), manifest.revision


def _cores(column: Column, manifest: _Manifest) -> Array:
    known = column.is_integer & (column.values >= 0) & (column.values < len(manifest.cores))
    return np.where(known, column.values.astype(np.int32), -1)


def _first_slice(timeline: Timeline) -> int:
    """The one that writers put first, so that even a cut file has the manifest."""
    earliest = np.flatnonzero(timeline.slices.start == timeline.slices.start.min())
    return int(earliest[np.argmax(timeline.slices.end[earliest].astype(np.uint64))])


def _manifest_of(timeline: Timeline, column: Column) -> _Manifest:
    texts = column.values[column.kinds == Kind.TEXT]
    if len(texts) > 1:
        raise GpnpuError("it is several traces joined into one file. Pass them as separate files.")
    if not len(texts):
        raise GpnpuError(
            f"gpnpu-perf wrote it, but the {_MANIFEST} arg of its first slice, which gives its "
            "unit and machine, is gone. Write it again, and use --window to see a part."
        )
    text = timeline.strings.get(int(texts[0]))
    try:
        version = msgspec.json.decode(text, type=_Version).version
        if version > FORMAT_VERSION:
            raise GpnpuError(f"{unreadable_version(version, FORMAT_VERSION)}.")
        return msgspec.json.decode(text, type=_Manifest)
    except (msgspec.DecodeError, RecursionError) as error:
        raise GpnpuError(f"its {_MANIFEST} arg is damaged ({error}). Write it again.") from None


def _exact_times(timeline: Timeline, shift: int, manifest: _Manifest) -> list[Array]:
    """Starts and ends in the manifest's unit."""
    edges, unit = (timeline.slices.start, timeline.slices.end), manifest.unit
    times = []
    if unit == "ns":
        times = [ns + shift for ns in edges]
    else:
        columns = timeline.args.columns(f"start_{unit}", f"end_{unit}")
        for ns, column in zip(edges, columns, strict=True):
            missing = np.flatnonzero(~column.is_integer)
            per_ns = Fraction(manifest.ticks_per_second, 10**9)
            column.values[missing] = rescale(ns[missing] + shift, per_ns)
            times.append(column.values)
    return [np.clip(ticks, 0, 1 << 62, out=ticks) for ticks in times]
