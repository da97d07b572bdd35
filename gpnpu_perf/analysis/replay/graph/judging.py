"""What a change would save, by a replay or as an upper bound, and where in the run it applies."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from gpnpu_perf.analysis.part import core_of
from gpnpu_perf.analysis.replay.changes import Scope
from gpnpu_perf.analysis.replay.finding import (
    ALONE,
    LEAST_SHARE,
    UPPER_BOUND,
    Fix,
    Place,
    finding_at,
)
from gpnpu_perf.analysis.replay.graph.capture import Capture
from gpnpu_perf.analysis.replay.graph.edits import Edit
from gpnpu_perf.analysis.replay.graph.prediction import Replay, Times
from gpnpu_perf.analysis.replay.remedies import remedy
from gpnpu_perf.sql import Query, Session
from gpnpu_perf.sql.lang.catalog import parse
from gpnpu_perf.trace.capture.host import PHASE, USER_SOURCE, context_of
from gpnpu_perf.trace.capture.patterns import Regex, load_patterns
from gpnpu_perf.trace.graph import NONE
from gpnpu_perf.trace.timeline import Array, Role, Timeline

MOST_TRIED = 5  # of each kind, only the places with the most time are judged


class _Names(msgspec.Struct, forbid_unknown_fields=True):
    aten_kernel: Regex
    fused_optimizer: Regex
    softmax: Regex
    layout: Regex
    no_matrix_product: Regex
    quantized: Regex
    aten_op: Regex
    batched_matmul: Regex
    reads_a_value: Regex
    fusable_optimizer: Regex
    loader_with_workers: Regex
    frees: Regex
    facts: dict[str, Regex]


NAMES = load_patterns(__file__, _Names)
_PHASES = parse(
    "advise", "SELECT core, phase, tokens FROM gpnpu_step WHERE typical > 0 ORDER BY typical"
)
_BUSY = parse(
    "advise",
    """SELECT core,
      sum(busy.end_time - busy.start_time) / max(run.end_time - run.start_time) AS share
    FROM gpnpu_busy AS busy JOIN gpnpu_machine AS run USING (core)
    WHERE kind = 'active' GROUP BY core""",
)


class Judge:
    """Changes keep to the scope, and savings are the whole run's.

    With no `capture` there is nothing to replay, and the run is that of one core.
    """

    def __init__(
        self, timeline: Timeline, scope: Scope, session: Session, capture: Capture | None
    ) -> None:
        self.timeline, self.scope, self.capture, self._session = timeline, scope, capture, session
        #: The core of the findings that look at one.
        self.core = min(scope.windows) if capture else core_of(timeline, scope.part)
        #: What bounds the run, and what needs no change. Whatever looks for findings adds them.
        self.remarks: list[str] = []
        slices = timeline.slices
        self._role = np.where(slices.core == self.core, slices.role, np.int8(Role.NONE))

    @cached_property
    def facts(self) -> list[str]:
        """What kind of program this is, in the words by which a remedy is chosen."""
        timeline, name = self.timeline, self.timeline.slices.name
        names = list(map(timeline.strings.get, np.flatnonzero(np.bincount(name + 1)[1:]).tolist()))
        facts = [fact for fact, sign in NAMES.facts.items() if any(map(sign.search, names))]
        if timeline.facts.is_compiled:  # PyTorch's ops may be there, but XLA runs them
            facts = ["xla", *(fact for fact in facts if fact != "pytorch")]
        facts += [step["phase"] for step in self.served_steps[:1] if step["phase"]]
        return facts + ["serving"] * bool({"vllm", "sglang"} & set(facts))

    @cached_property
    def served_steps(self) -> list[dict[str, Any]]:
        """The `phase` and `tokens` of a server's typical steps, the longest phase first."""
        return self.rows(_PHASES) if self.timeline.args.has(PHASE) else []

    def records(self, query: Query | Path, **params: object) -> list[dict[str, Any]]:
        """A query's rows in the scope."""
        return self._session.run(query, params, self.scope.stretch).records()

    def rows(self, query: Query | Path, **params: object) -> list[dict[str, Any]]:
        """Those for `core`."""
        core = self.timeline.cores[self.core].name
        return [row for row in self.records(query, **params) if row["core"] == core]

    def busy_share(self) -> float:
        return float(sum(row["share"] or 0 for row in self.rows(_BUSY)))

    def remedy(self, kind: str, *facts: str) -> str:
        return remedy(kind, [*self.facts, *facts])

    def scaled(
        self,
        kind: str,
        rows: Array,
        factor: Array | float,
        evidence: str,
        change: str,
        basis: str = UPPER_BOUND,
        worst: int | None = None,
    ) -> Fix[Edit]:
        """These kernels take less time. With a host, a replay shows how much of that counts."""
        place = self.place_of(self.longest(rows) if worst is None else worst)
        if capture := self.capture:
            edit = Edit("scale", capture.parts.body[capture.streams.of_slices(rows)], factor)
            return self.replayed(kind, [edit], evidence, place, basis, change=change)
        length = self.timeline.slices.end[rows] - self.timeline.slices.start[rows]
        return self.bounded(kind, round((length * (1 - factor)).sum()), evidence, place, change)

    def replayed(
        self,
        kind: str,
        edits: Sequence[Edit],
        evidence: str,
        place: Place,
        basis: str = ALONE,
        *,
        change: str | None = None,
    ) -> Fix[Edit]:
        assert self.capture
        run, step = self._replay(edits)
        about = kind, basis, run.saving, run.traced, evidence, change or self.remedy(kind)
        share = self.capture.fixed_delay_share
        return Fix(finding_at(self.timeline, place, *about, fixed_delay_share=share, **step), edits)

    def is_steady(self, fix: Fix[Edit]) -> bool:
        """A change that gains only in the steps that set-up disturbs gains nothing after it."""
        finding = fix.finding
        if finding.kind in ("warm_up", "slow_host_op") or finding.step_share is None:
            return True
        if self.scope.part.limits_time:  # the typical step may lie outside the part
            return True
        assert self.capture
        return finding.step_share >= LEAST_SHARE or not self.capture.loses_time_to_set_up

    def together(self, fixes: Sequence[Fix[Edit]]) -> tuple[Times, dict[str, Any]]:
        """The run with all their changes, and a finding's fields for the typical step."""
        if self.capture:
            return self._replay([edit for fix in fixes for edit in fix.edits])
        start, end = self.run()
        return Times(end - start, max(end - start - sum(f.finding.saving for f in fixes), 0)), {}

    def _replay(self, edits: Sequence[Edit]) -> tuple[Times, dict[str, Any]]:
        assert self.capture
        (edited := self.capture.unedited()).apply(edits)
        replay = Replay(self.capture, edited)
        if not (step := replay.period):
            return replay.whole, {}
        share = step.saving / max(step.traced, 1)
        return replay.whole, {"step_saving": step.saving, "step_share": share}

    def bounded(
        self, kind: str, saving: int, evidence: str, place: Place, change: str
    ) -> Fix[Edit]:
        start, end = self.run()
        about = kind, UPPER_BOUND, saving, end - start, evidence, change
        return Fix(finding_at(self.timeline, place, *about))

    def run(self) -> tuple[int, int]:
        slices, active = self.timeline.slices, ~np.isin(self._role, (Role.NONE, Role.REGION))
        return int(slices.start[active].min()), int(slices.end[active].max())

    def place_of(self, row: int, operation: str | None = None) -> Place:
        """A slice's place. With a host, that is in the code that runs or launches it."""
        slices, capture = self.timeline.slices, self.capture
        start, end, core = int(slices.start[row]), int(slices.end[row]), slices.core[row]
        if not capture:
            sources = (
                self.timeline.args.column(key).texts()[row] for key in (USER_SOURCE, "source")
            )
            source = next((self.timeline.strings.get(text) for text in sources if text >= 0), None)
            return self.place_over(start, end, self.name(row))._replace(source=source)
        events, streams = capture.events, capture.streams
        context = context_of(events, np.array([events.launch[row] if core >= 0 else row]))
        if core < 0:
            cores = streams.core[streams.process == events.process[row]]
            core = cores[np.isin(cores, list(self.scope.windows))][0]
        source = self.name(context.source[0]) or self.name(context.module[0])
        operation = operation or self.name(context.op[0])
        return Place(core, start, end, operation, source, self.name(context.annotation[0]))

    def place_over(self, start: int, end: int, operation: str | None) -> Place:
        """A stretch of `core`, in the innermost region around its middle."""
        slices, middle = self.timeline.slices, (start + end) // 2
        around = (self._role == Role.REGION) & (slices.start <= middle) & (middle < slices.end)
        inner = min(np.flatnonzero(around), key=(slices.end - slices.start).item, default=NONE)
        return Place(self.core, start, end, operation, None, self.name(int(inner)))

    def name(self, row: int) -> str | None:
        return None if row == NONE else self.timeline.strings.get(self.timeline.slices.name[row])

    def longest(self, rows: Array) -> int:
        slices = self.timeline.slices
        return int(rows[(slices.end[rows] - slices.start[rows]).argmax()])


def largest(group: Array, amount: Array) -> list[int]:
    """The few groups with the largest sums, the largest first."""
    return list(np.argsort(-np.bincount(group, amount), kind="stable")[:MOST_TRIED].tolist())


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"
