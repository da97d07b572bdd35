"""A capture's steps, unless the user names others: the marks that hold its work, or else its loop.

Which of them are steady, and which is typical, is decided in `sql/modules/steps.sql`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np

from gpnpu_perf.trace.capture.host import ANNOTATIONS, HostEvents, HostKind, Nesting
from gpnpu_perf.trace.capture.iterations import iterations_of
from gpnpu_perf.trace.capture.patterns import Regex, load_patterns
from gpnpu_perf.trace.timeline import Array, Role
from gpnpu_perf.trace.timeline.grouping import Lookup, factorize, is_among


class _Patterns(msgspec.Struct, forbid_unknown_fields=True):
    vllm_step: Regex
    sglang_step: Regex
    sglang_phases: dict[str, str]
    part_of_a_step: Regex


_PATTERNS = load_patterns(__file__, _Patterns)
_NUMBER = re.compile(r"\d+")
_CANDIDATES = 8  # of the ranges that repeat, only those with the most time are tried
_MOST = 0.5
#: A backward pass holds two thirds of a step. A range around the whole step misses the odd copy.
_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class FoundSteps:
    marks: Array  # the slices that are steps
    iteration: Array  # where there are none: per entry of `events.work`, its step from 1, or -1


def find_steps(events: HostEvents, set_up: Array) -> FoundSteps:
    """The first of these whose steps hold most of the work: marks that say that they are steps, a
    range around nearly all of each iteration, the kernels' own loop, and any other range.

        host     [forward][backward    ][Optimizer.step]  [forward][backward    ][Optimizer.step]
        kernels   a b c    d e f g h i   j                 a b c    d e f g h i   j

    Here `backward` holds most of the work, but the loop from a to j holds all of it.
    """
    is_steady, unnumbered = set_up[events.work] < 0, np.full(len(events.work), -1)
    work = _Work(events, events.work[is_steady])
    for marks in _stated_marks(events):
        if len(marks) and work.share_from_first(marks) >= _MOST:
            return FoundSteps(marks, unnumbered)
    ranges = (marks for marks in _repeating_ranges(events) if work.is_mostly_in(marks))
    best = max(ranges, key=work.share_from_first, default=events.work[:0])
    if len(best) and work.share_from_first(best) >= _NEARLY_ALL:
        return FoundSteps(best, unnumbered)
    iteration = iterations_of(events, is_steady)
    return FoundSteps(best[:0] if (iteration > 0).any() else best, iteration)


class _Work:
    """Some activities, which marks hold by the rule of `gpnpu_steps_named`."""

    def __init__(self, events: HostEvents, rows: Array) -> None:
        self._events, self._rows = events, rows

    def share_from_first(self, marks: Array) -> float:
        """Of the device's time from the first mark on. A program may load its weights before."""
        rows, is_inside, is_later = self._placed(marks)
        time = self._events.slices.end[rows] - self._events.slices.start[rows]
        return float(time[is_inside].sum() / whole) if (whole := time[is_later].sum()) else 1.0

    def is_mostly_in(self, marks: Array) -> bool:
        """Over the whole run too, by the kernels' time or by their number."""
        slices, (rows, is_inside, _) = self._events.slices, self._placed(marks)
        time = (slices.end[rows] - slices.start[rows]) * (slices.role[rows] == Role.COMPUTE)
        is_most = time[is_inside].sum() > _MOST * time.sum() or is_inside.sum() > _MOST * len(rows)
        return bool(is_most) and self.share_from_first(marks) > _MOST

    def _placed(self, marks: Array) -> tuple[Array, Array, Array]:
        """The activities, whether each is in a mark, and whether it follows its owner's first."""
        events, slices, rows = self._events, self._events.slices, self._rows
        launch, on_device = events.launch[rows], (events.kind[marks] == HostKind.DEVICE).any()
        at = rows
        if (launch >= 0).any() and not on_device:
            rows, at = rows[launch >= 0], launch[launch >= 0]
        # With no launches, nothing says which host an activity belongs to.
        owner = events.process * bool(on_device or (launch >= 0).any())
        mark = Lookup(owner[marks], slices.start[marks], marks).last(owner[at], slices.start[at])
        return rows, (mark >= 0) & (slices.start[at] < slices.end[mark]), mark >= 0


def _stated_marks(events: HostEvents) -> Iterator[Array]:
    yield np.flatnonzero((events.kind == HostKind.DEVICE) & (events.slices.role == Role.NONE))
    yield _outermost(events, events.named(is_among(events.kind, ANNOTATIONS), batch_named))
    yield np.flatnonzero(events.kind == HostKind.STEP)
    if len(events.module_calls):
        yield _largest_modules(events)


def _outermost(events: HostEvents, among: Array) -> Array:
    nesting = Nesting(events.slices, among)
    return np.asarray(nesting.rows[nesting.parent < 0])


def _largest_modules(events: HostEvents) -> Array:
    """On each core, the calls of the module with the most time."""
    slices, calls = events.slices, events.module_calls
    module, _ = factorize(events.timeline.args.column("gpnpu_module").values[calls])
    time = np.zeros((len(events.timeline.cores), module.max() + 1), np.int64)
    np.add.at(time, (slices.core[calls], module), (slices.end - slices.start)[calls])
    return np.asarray(calls[module == time.argmax(axis=1)[slices.core[calls]]])


def _repeating_ranges(events: HostEvents) -> Iterator[Array]:
    """The annotations that repeat, the longest in all first. Numbers in a name may differ."""
    slices, is_range = events.slices, is_among(events.kind, ANNOTATIONS)
    rows = np.flatnonzero(is_range & ~events.named(is_range, _PATTERNS.part_of_a_step.match))
    name, examples = factorize(slices.name[rows].astype(np.int64))
    texts = map(events.timeline.strings.get, slices.name[rows[examples]].tolist())
    families: dict[str, int] = {}
    numbers = [families.setdefault(_NUMBER.sub("#", text), len(families)) for text in texts]
    family = np.array(numbers, np.int64)[name]
    time = np.bincount(family, (slices.end - slices.start)[rows]) * (np.bincount(family) > 1)
    for candidate in np.argsort(-time, kind="stable")[:_CANDIDATES].tolist():
        in_family = np.zeros(len(slices), bool)
        in_family[rows[family == candidate]] = True
        tops = _outermost(events, in_family)
        # Each process of a job has its own copy of a range, which does not make it a repeat.
        if np.bincount(slices.lane[tops]).max() > 1:
            yield tops


class Batch(NamedTuple):
    """What a server's step works on."""

    phase: str | None  # `prefill`, `decode` or `mixed`
    tokens: int | None


def batch_named(name: str) -> Batch | None:
    """None unless this is vLLM's or SGLang's name for a step."""
    if found := _PATTERNS.vllm_step.match(name):
        phases = {(True, False): "prefill", (False, True): "decode", (True, True): "mixed"}
        parts = [int(part) for part in found.group("prefill_tokens", "decode_tokens") if part]
        phase = phases.get((int(found["prefills"]) > 0, int(found["decodes"]) > 0))
        return Batch(phase, sum(parts) if parts else None)
    if found := _PATTERNS.sglang_step.match(name):
        tokens = found["batch"] if found["mode"] == "DECODE" else found["tokens"]
        return Batch(_PATTERNS.sglang_phases.get(found["mode"]), int(tokens) if tokens else None)
    return None
