"""What each event of a host is, and which call launched each of a device's activities."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from functools import cached_property, partial

import msgspec
import numpy as np

from gpnpu_perf.trace.capture.devices import (
    in_categories,
    in_run_order,
    is_one_of,
    latest_before,
    process_of_slices,
)
from gpnpu_perf.trace.capture.launches import correlation_ids, with_same_id
from gpnpu_perf.trace.capture.loops.nesting import innermost, parents
from gpnpu_perf.trace.capture.patterns import Regex, load_patterns
from gpnpu_perf.trace.timeline import UNFINISHED, Array, Role, Slices, Timeline, is_transfer
from gpnpu_perf.trace.timeline.grouping import (
    Lookup,
    distinct,
    is_among,
    meanings_of,
    members_named,
    present,
    sorted_by,
    texts_that,
)
from gpnpu_perf.trace.timeline.loops.search import count_up_to

# The args that `host_facts.py` explains. These are on the host's slices.
KIND = "gpnpu_host_kind"
HOST_ID = "gpnpu_host_id"
OWNER = "gpnpu_owner"
THREAD = "gpnpu_thread"
PARENT = "gpnpu_parent"
IS_STEP = "gpnpu_is_step"
SHAPE = "gpnpu_shape"
PHASE = "gpnpu_phase"
TOKENS = "gpnpu_tokens"
SET_UP = "gpnpu_set_up"  # also on the activities that set-up launches

# On the device's activities.
HOST = "gpnpu_host"
DEVICE = "gpnpu_device"
HOST_OP = "gpnpu_host_op"
LAUNCH_ID = "gpnpu_launch_id"
OP_ID = "gpnpu_op_id"
ANNOTATION_ID = "gpnpu_annotation_id"
MODULE_ID = "gpnpu_module_id"
SOURCE_ID = "gpnpu_source_id"
ITERATION = "gpnpu_iteration"

# A dialect may state these.
RUN = "gpnpu_run"  # the same number on a call of a module and on the host's event that launched it
STATED_STEP = "gpnpu_stated_step"  # on a step that the device recorded
USER_SOURCE = "gpnpu_user_source"  # the file and line of an activity in the user's own code

REFERENCES = (LAUNCH_ID, OP_ID, ANNOTATION_ID, MODULE_ID, SOURCE_ID)
OF_STEPS = (IS_STEP, ITERATION, PHASE, TOKENS, SET_UP)
ALL = (KIND, HOST_ID, OWNER, THREAD, PARENT, SHAPE, HOST, DEVICE, HOST_OP, *REFERENCES, *OF_STEPS)


class _Patterns(msgspec.Struct, forbid_unknown_fields=True):
    op_categories: list[str]
    annotation_categories: list[str]
    range_categories: list[str]
    call_categories: list[str]
    python_categories: list[str]
    profiler_step: Regex
    shape_args: list[str]
    autograd_op: Regex
    autograd_thread: Regex
    module: Regex
    frame: Regex
    library_frame: Regex


PATTERNS = load_patterns(__file__, _Patterns)


class Nesting:
    """Slices of one kind as a tree on each thread. Arguments and results are slices, or -1."""

    def __init__(self, slices: Slices, of_kind: Array) -> None:
        rows = np.flatnonzero(of_kind)
        self._slices = slices
        order = sorted_by(slices.lane[rows], slices.start[rows], -slices.end[rows])
        self._row_or_none = np.append(rows[order], -1)
        self.rows = self._row_or_none[:-1]
        thread = slices.lane[self.rows].astype(np.int64)
        self._columns = thread.data, slices.start[self.rows].data, slices.end[self.rows].data
        self._parent = parents(*self._columns)

    @property
    def parent(self) -> Array:
        """Per entry of `rows`, the slice of this kind that encloses it."""
        return np.asarray(self._row_or_none[self._parent])

    def around(self, rows: Array, thread: Array | None = None) -> Array:
        """The innermost slice around each of `rows`: on its own thread, or else on `thread`."""
        slices, (threads, start, end) = self._slices, self._columns
        on = slices.lane[rows] if thread is None else thread
        asking = np.flatnonzero((rows >= 0) & (on >= 0)) if len(self.rows) else rows[:0]
        found, rows, on = np.full(len(rows), -1), rows[asking], on[asking].astype(np.int64)
        begun = count_up_to(threads, start, on.data, slices.start[rows].data)
        stretches = on.data, begun.data, slices.end[rows].data
        found[asking] = self._row_or_none[innermost(threads, end, self._parent.data, *stretches)]
        return found

    @cached_property
    def outermost(self) -> Array:
        """Per slice of the timeline, the top of its tree. A last entry serves -1."""
        top = np.full(len(self._slices) + 1, -1, np.int32)
        is_top = self._parent < 0
        top[self.rows] = self.rows[is_top][np.cumsum(is_top) - 1]
        return top


class HostKind(IntEnum):
    """Traces store the lower-case names."""

    NONE = 0
    STEP = 1
    ANNOTATION = 2
    RANGE = 3  # NVTX: the profiler knows no ops, so a range is both an op and an annotation
    MODULE = 4
    SOURCE = 5  # a call of a Python function in the user's own code
    OP = 6
    CALL = 7  # into the device's runtime
    DEVICE = 8  # not the host's: a step or a call of a module, as the device recorded it


OPS = (HostKind.OP, HostKind.RANGE)
ANNOTATIONS = (HostKind.ANNOTATION, HostKind.RANGE)


class HostEvents:
    """Arrays have an entry per slice, unless they say otherwise. A thread is a lane."""

    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        self._nestings: dict[tuple[HostKind, ...], Nesting] = {}

    @cached_property
    def slices(self) -> Slices:
        slices = self.timeline.slices
        if not self.timeline.args.has("gpnpu_role"):
            return slices
        return replace(slices, lane=_thread_of_lanes(self.timeline)[slices.lane])

    @cached_property
    def process(self) -> Array:
        return process_of_slices(self.timeline).astype(np.int64)

    @cached_property
    def work(self) -> Array:
        """The indices of the devices' activities, and of TPU transfers in flight."""
        role = self.slices.role
        return np.flatnonzero((role == Role.COMPUTE) | (role == Role.BLOCKED) | is_transfer(role))

    @cached_property
    def kind(self) -> Array:
        if self.timeline.facts.states_host_events:
            return members_named(self.timeline, self.timeline.args.column(KIND).texts(), HostKind)
        kind = self._kinds_by_category()
        kind[self.slices.end == UNFINISHED] = HostKind.NONE
        return kind

    @cached_property
    def launch(self) -> Array:
        """The host's call that launched an activity, or -1."""
        flows, slices = self.timeline.flows, self.slices
        launch = np.full(len(slices), -1)
        source, sink = flows.source[flows.source >= 0], flows.sink[flows.source >= 0]
        # Where clocks disagree, work starts before its launch, and a file has that arrow reversed.
        backward = is_one_of(self.timeline, slices.category[sink], PATTERNS.call_categories)
        source, sink = np.where(backward, sink, source), np.where(backward, source, sink)
        drawn = (slices.role[sink] != Role.NONE) & (slices.core[source] < 0)
        drawn &= slices.end[source] != UNFINISHED
        source, sink = source[drawn], sink[drawn]
        # A runtime call and the driver call inside it may both have an arrow. The outer one wins.
        last_first = np.argsort(-slices.start[source], kind="stable")
        launch[sink[last_first]] = source[last_first]
        return self._with_launches_of_calls(launch) if self.timeline.args.has(RUN) else launch

    @cached_property
    def module_calls(self) -> Array:
        """The indices of the calls of XLA modules, in run order."""
        return in_run_order(self.timeline, self.timeline.args.column("gpnpu_module").present)

    @cached_property
    def main_thread(self) -> Array:
        """Per lane: for an autograd thread, the thread that it works for. Otherwise -1."""
        return _main_threads(self)

    def nesting(self, *kinds: HostKind) -> Nesting:
        if kinds not in self._nestings:
            self._nestings[kinds] = Nesting(self.slices, is_among(self.kind, kinds))
        return self._nestings[kinds]

    def named(self, among: Array, fits: Callable[[str], object]) -> Array:
        """Those of the slices `among` (a mask) whose name fits."""
        found, rows = among.copy(), np.flatnonzero(among)
        found[rows] = texts_that(self.timeline, self.slices.name[rows], fits)
        return found

    def _kinds_by_category(self) -> Array:
        kind = np.zeros(len(self.slices), np.int8)
        for categories, meant in (
            (PATTERNS.op_categories, partial(_step_or, HostKind.OP)),
            (PATTERNS.annotation_categories, partial(_step_or, HostKind.ANNOTATION)),
            (PATTERNS.range_categories, partial(_step_or, HostKind.RANGE)),
            (PATTERNS.call_categories, lambda _: HostKind.CALL),
            (PATTERNS.python_categories, _kind_of_frame),
        ):
            rows = np.flatnonzero(in_categories(self.timeline, categories))
            kind[rows] = meanings_of(self.timeline, self.slices.name[rows], meant, np.int8)
        kind[self.launch[self.launch >= 0]] = HostKind.CALL
        if self.timeline.args.has(STATED_STEP):
            kind[self.timeline.args.column(STATED_STEP).present] = HostKind.DEVICE
        return kind

    def _with_launches_of_calls(self, launch: Array) -> Array:
        """Where the host launches a whole call of a module, each op of it gets that launch."""
        timeline, slices, calls = self.timeline, self.slices, self.module_calls
        run = correlation_ids(timeline, RUN)
        on_host = np.flatnonzero((run != 0) & (slices.core < 0))
        of_call = np.append(with_same_id(timeline, run, calls, on_host), -1)
        if (of_call < 0).all():
            return launch
        is_work = np.zeros(len(slices), bool)
        is_work[self.work] = launch[self.work] < 0
        rows = in_run_order(timeline, is_work)
        call = latest_before(slices, calls, rows)
        launch[rows] = np.where(slices.start[rows] <= slices.end[calls[call]], of_call[call], -1)
        return launch


def capture_number(timeline: Timeline) -> int:
    """One that no other capture is likely to have. Its low 20 bits are 0, for things in it."""
    capture = repr((timeline.origin_ns, int(timeline.slices.start.sum()), timeline.attributes))
    return zlib.crc32(capture.encode(errors="replace")) << 20


def _thread_of_lanes(timeline: Timeline) -> Array:
    """Per lane, its thread's first lane. Our writers may spread a thread over several lanes."""
    lanes = timeline.lanes
    stated, (thread, known) = np.full(len(lanes), -1), timeline.args.column(THREAD).integers()
    stated[timeline.slices.lane[known]] = thread[known]
    first: dict[object, int] = {}
    keys = zip(((lane.process, lane.label) for lane in lanes), stated.tolist(), strict=True)
    return np.array([first.setdefault(key, index) for index, key in enumerate(keys)], np.int32)


def _step_or(kind: HostKind, name: str) -> HostKind:
    return HostKind.STEP if PATTERNS.profiler_step.fullmatch(name) else kind


def _kind_of_frame(name: str) -> HostKind:
    if PATTERNS.module.match(name):
        return HostKind.MODULE
    is_users = PATTERNS.frame.match(name) and not PATTERNS.library_frame.match(name)
    return HostKind.SOURCE if is_users else HostKind.NONE


# Which thread works for which, and so where in the user's program each activity comes from.


# Launches in a row, with none by the main thread. A single one could be any background thread's.
_LEAST_TURN = 2


@dataclass(frozen=True)
class Context:
    """For each of some host slices, the innermost slice of each kind around it, or -1."""

    op: Array
    annotation: Array
    module: Array
    source: Array


def context_of(events: HostEvents, rows: Array) -> Context:
    """A backward pass runs on a thread of its own, with no Python stack or annotations.

    Its module and source are those of the forward op that it differentiates, if the capture links
    the two. What is still missing comes from the main thread, which waits in `backward()`.
    """
    op = events.nesting(*OPS).around(rows)
    forward = _forward_ops(events)[events.nesting(*OPS).outermost[op]]
    main = np.where(rows >= 0, events.main_thread[events.slices.lane[rows]], -1)

    def innermost(*kinds: HostKind, as_forward: bool) -> Array:
        nesting = events.nesting(*kinds)
        found = nesting.around(rows)
        if as_forward:
            found = np.where(found >= 0, found, nesting.around(forward))
        return np.where(found >= 0, found, nesting.around(rows, main))

    return Context(
        np.where(op >= 0, op, events.nesting(HostKind.RANGE).around(rows, main)),
        innermost(*ANNOTATIONS, as_forward=False),
        innermost(HostKind.MODULE, as_forward=True),
        innermost(HostKind.SOURCE, as_forward=True),
    )


def _forward_ops(events: HostEvents) -> Array:
    """Per outermost op of a backward pass, its forward op. A last entry serves -1."""
    flows, is_op = events.timeline.flows, events.kind == HostKind.OP
    linked = (flows.source >= 0) & is_op[flows.source] & is_op[flows.sink]
    forward = np.full(len(is_op) + 1, -1, np.int32)
    forward[events.nesting(*OPS).outermost[flows.sink[linked]]] = flows.source[linked]
    return forward


def _main_threads(events: HostEvents) -> Array:
    slices, lanes = events.slices, events.timeline.lanes
    is_op = is_among(events.kind, OPS)
    is_node = events.named(is_op, PATTERNS.autograd_op.match)
    is_autograd = np.bincount(slices.lane[is_node], minlength=len(lanes)) > 0
    if (events.kind == HostKind.RANGE).any():
        is_autograd |= np.array([bool(PATTERNS.autograd_thread.search(n.label)) for n in lanes])
    # The thread that holds the steps, or else the one with the most ops.
    steps, ops = (
        np.bincount(slices.lane[counted], minlength=len(lanes))
        for counted in (events.kind == HostKind.STEP, is_op)
    )
    score, has_steps = 1e12 * steps + ops, steps > 0
    best: dict[int, int] = {}
    for lane in np.argsort(score, kind="stable").tolist():
        if score[lane] and (has_steps[lane] or not is_autograd[lane]):
            best[lanes[lane].process] = lane
    main = np.array([best.get(lane.process, -1) for lane in lanes], np.int64)
    main[main == np.arange(len(lanes))] = -1
    return np.where(is_autograd | _fills_ranges(events, np.where(is_autograd, -1, main)), main, -1)


@dataclass(frozen=True)
class Turns:
    """A row per turn: the ops and calls that a helper begins between two of its main thread's."""

    main: Array
    helper: Array
    start: Array
    end: Array
    idle_since: Array  # the end of the helper's turn before, or else `start`
    is_undisturbed: Array  # the main thread does nothing until its end

    def take(self, kept: Array) -> "Turns":
        return Turns(*(getattr(self, column.name)[kept] for column in fields(self)))


def turns_of(events: HostEvents, main_of: Array) -> Turns:
    """`main_of` has, per lane, the thread that it may work for, or -1."""
    slices, busy = (
        events.slices,
        np.flatnonzero(is_among(events.kind, (HostKind.OP, HostKind.CALL))),
    )
    helping = busy[main_of[slices.lane[busy]] >= 0] if (main_of >= 0).any() else busy[:0]
    if not len(helping):
        return Turns(helping, helping, helping, helping, helping, helping >= 0)
    helping = helping[np.lexsort((slices.start[helping], slices.lane[helping]))]
    helper, main = slices.lane[helping], main_of[slices.lane[helping]]
    edges = Lookup(np.tile(slices.lane[busy], 2), np.append(slices.start[busy], slices.end[busy]))
    pause = edges.count(main, slices.start[helping])
    firsts = np.flatnonzero((np.diff(pause, prepend=-1) != 0) | (np.diff(helper, prepend=-1) != 0))
    start, end = slices.start[helping[firsts]], np.maximum.reduceat(slices.end[helping], firsts)
    main, helper = main[firsts], helper[firsts]
    follows = np.append(False, helper[1:] == helper[:-1])
    idle_since = np.where(follows, np.minimum(np.roll(end, 1), start), start)
    return Turns(main, helper, start, end, idle_since, edges.count(main, end - 1) <= pause[firsts])


def _fills_ranges(events: HostEvents, main: Array) -> Array:
    """Per lane, whether it launches only in turns, one in each NVTX range of its `main` thread.

        main      [forward  a b c]  [backward  d          ]
        thread 2                                 e f g         takes a turn, so it works for main
        thread 3      h     i          j      k                runs beside it

    Plain NVTX ranges do not say which thread is the autograd engine's, but `backward()` blocks.
    """
    slices, found = events.slices, np.zeros(len(main), bool)
    if not (main >= 0).any() or not (events.kind == HostKind.RANGE).any():
        return found
    calls, turns = distinct(events.launch[events.launch >= 0]), turns_of(events, main)
    calls = calls[np.argsort(slices.start[calls], kind="stable")]
    thread = slices.lane[calls]
    turn = Lookup(turns.helper, turns.start).last(thread, slices.start[calls])
    around = events.nesting(HostKind.RANGE).around(calls, main[thread])
    for lane in present(thread[main[thread] >= 0]):
        on_lane = thread == lane
        in_one_range = np.diff(around[on_lane]) == 0
        found[lane] = (
            (around[on_lane] >= 0).all()
            and not np.diff(turn[on_lane])[in_one_range].any()
            and on_lane.sum() >= _LEAST_TURN * (1 + np.count_nonzero(~in_one_range))
        )
    return found
