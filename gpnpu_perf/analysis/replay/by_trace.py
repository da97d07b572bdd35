"""Advice and predictions for any trace, by the method that suits its chip."""

from dataclasses import replace
from typing import Any

from gpnpu_perf.analysis.replay.changes import Changes, Scope
from gpnpu_perf.analysis.replay.finding import (
    MOST_FINDINGS,
    UPPER_BOUND,
    Advice,
    Fix,
    Together,
    basis_of,
    ranked,
    ranks_of,
)
from gpnpu_perf.analysis.replay.graph import compute_findings, device_findings, host_findings
from gpnpu_perf.analysis.replay.graph.capture import Capture
from gpnpu_perf.analysis.replay.graph.edits import Edit
from gpnpu_perf.analysis.replay.graph.engine_findings import EngineJudge
from gpnpu_perf.analysis.replay.graph.engines import Engines, predict_engines
from gpnpu_perf.analysis.replay.graph.judging import Judge
from gpnpu_perf.analysis.replay.graph.prediction import (
    CapturePrediction,
    caveats,
    predict_bound,
    predict_capture,
)
from gpnpu_perf.analysis.replay.kernel.advice import kernel_fixes
from gpnpu_perf.analysis.replay.kernel.prediction import (
    Prediction,
    combinable,
    predict_fixed,
    predict_kernels,
)
from gpnpu_perf.analysis.replay.kernel.recorded import is_gpnpu, require_whole_program
from gpnpu_perf.analysis.sessions import session_over
from gpnpu_perf.common.errors import GpnpuError, notify
from gpnpu_perf.common.progress import progress
from gpnpu_perf.sql.session import Session, no_roles_message
from gpnpu_perf.sql.tables.window import Part
from gpnpu_perf.trace.capture.engines import has_engines
from gpnpu_perf.trace.capture.graph import is_capture
from gpnpu_perf.trace.timeline import Timeline

_WITH_A_HOST = (
    host_findings.launches,
    host_findings.syncs,
    host_findings.host_copies,
    host_findings.loaders,
    host_findings.slow_host_ops,
    device_findings.collectives,
    device_findings.stragglers,
)
_WITH_NO_HOST = (device_findings.exposed_transfers, device_findings.idle_time)


@progress("Replaying")
def prediction_for(
    timeline: Timeline, changes: Changes, part: Part, *, machine_is_stated: bool
) -> Prediction | CapturePrediction:
    """Only the operations in `part` are changed. The times are those of the whole run."""
    if changes.fix and not timeline.cores:
        raise GpnpuError(no_roles_message(timeline))
    if is_capture(timeline) or has_engines(timeline) or (changes.fix and not is_gpnpu(timeline)):
        if changes.earlier or changes.split or changes.pack or changes.alters_machine:
            raise GpnpuError(
                f"{timeline.name}: it is not a GPNPU trace, so machine flags, --pack, --earlier "
                "and --split do not apply. Change a capture with --fix, --scale, --remove and "
                "--graph."
            )
        if changes.fix:
            return _fixed_capture(timeline, changes, part)
        if has_engines(timeline):
            return predict_engines(Engines(timeline, Scope(timeline, part)), changes, ())
        if timeline.lacks_much_work():
            raise GpnpuError(
                f"{timeline.name}: the profiler lost some of its kernels, so it cannot be "
                "replayed. Capture it again."
            )
        with session_over(timeline) as session:
            return predict_capture(Capture(timeline, Scope(timeline, part), session), changes, ())
    require_whole_program(timeline)
    if changes.graph:
        raise GpnpuError(
            f"{timeline.name}: a GPNPU has no launches, so --graph does not apply. Leave it out."
        )
    if changes.alters_machine and part.limits_time:
        raise GpnpuError(
            f"a machine cannot change for {part} alone. Leave out the machine flags, or the part."
        )
    if not timeline.facts.is_simulated and not machine_is_stated:
        notify("here machine flags say what to predict. --traced-on says what the trace ran on")
    if changes.fix:
        return _fixed_kernel(timeline, changes, part)
    return predict_kernels(timeline, changes, Scope(timeline, part))


def _fixed_kernel(timeline: Timeline, changes: Changes, part: Part) -> Prediction:
    if changes.scale or changes.remove or changes.earlier or changes.split or changes.pack:
        raise GpnpuError(
            f"{timeline.name}: --fix rewrites its program, so no other edit can name a step. "
            "Write the predicted trace with -o, and edit that."
        )
    rebuilt, fixes = kernel_fixes(timeline, Scope(timeline, part), MOST_FINDINGS)
    fixes, notes = _asked_for(changes, ranked(fixes), timeline)
    return replace(predict_fixed(rebuilt, fixes, changes), notes=notes)


def _fixed_capture(timeline: Timeline, changes: Changes, part: Part) -> CapturePrediction:
    with session_over(timeline) as session:
        judge = _judge(timeline, part, session)
        fixes, notes = _asked_for(changes, _fixes(judge), timeline)
        if judge.capture:
            prediction = predict_capture(judge.capture, changes, fixes)
        elif isinstance(judge, EngineJudge) and judge.engines:
            edits = [edit for fix in fixes for edit in fix.edits]
            prediction = predict_engines(judge.engines, changes, edits)
        elif changes.scale or changes.remove or changes.graph:
            raise GpnpuError(
                f"{timeline.name}: its findings are measured bounds, which no edit can be added "
                "to. Give --fix alone."
            )
        else:
            prediction = predict_bound(timeline, judge.together(fixes)[0])
    return replace(prediction, notes=(*prediction.notes, *notes))


def _asked_for(
    changes: Changes, fixes: list[Fix[Any]], timeline: Timeline
) -> tuple[list[Fix[Any]], tuple[str, ...]]:
    """The findings of the kinds in `--fix`, and a note on each."""
    asked = {rank: fixes[rank - 1] for rank in ranks_of(changes.fix, fixes, timeline.name)}
    notes = (
        f"finding {rank} ({fix.finding.kind}"
        + ", which a later one builds on" * (fix.finding.kind not in changes.fix)
        + ", an upper bound" * (fix.finding.basis == UPPER_BOUND)
        + f"): {fix.finding.change.rstrip('.')}"
        for rank, fix in asked.items()
    )
    return list(asked.values()), tuple(notes)


@progress("Replaying")
def advice_for(timeline: Timeline, part: Part, limit: int) -> Advice:
    """What is found in `part`. The savings are those of the whole run."""
    if not isinstance(limit, int) or limit < 1:
        raise GpnpuError(f"the limit is {limit!r}, but must be a whole number from 1.")
    if not timeline.cores:
        raise GpnpuError(no_roles_message(timeline))
    return (_kernel_advice if is_gpnpu(timeline) else _capture_advice)(timeline, part, limit)


def _kernel_advice(timeline: Timeline, part: Part, limit: int) -> Advice:
    require_whole_program(timeline)
    rebuilt, fixes = kernel_fixes(timeline, Scope(timeline, part), limit)
    fixes = ranked(fixes)[:limit]
    advice = Advice(fix.finding for fix in fixes)
    joined = {rank: fixes[rank - 1] for rank, fits in enumerate(combinable(fixes), 1) if fits}
    if len(joined) > 1:
        run = predict_fixed(rebuilt, list(joined.values()))
        gain = run.saving, run.saving / max(run.replayed_cycles, 1)
        advice.together = Together(tuple(joined), basis_of(joined.values()), timeline.unit, *gain)
    return advice


def _capture_advice(timeline: Timeline, part: Part, limit: int) -> Advice:
    with session_over(timeline) as session:
        judge = _judge(timeline, part, session)
        for note in caveats(judge.capture) if judge.capture else ():
            notify(f"{timeline.name}: {note}")
        fixes = _fixes(judge)[:limit]
        advice = Advice(fix.finding for fix in fixes)
        advice.remarks = tuple(judge.remarks)
        if len(fixes) > 1:
            (run, step), ranks = judge.together(fixes), tuple(range(1, len(fixes) + 1))
            gain = run.saving, run.saving / max(run.traced, 1)
            advice.together = Together(ranks, basis_of(fixes), timeline.unit, *gain, **step)
    if judge.capture and not advice:  # which would have stated the share
        share = judge.capture.fixed_delay_share
        notify(f"{timeline.name}: replayed as fixed delay: {share:.1%} of the run")
    return advice


def _judge(timeline: Timeline, part: Part, session: Session) -> Judge:
    scope = Scope(timeline, part)
    if has_engines(timeline):
        return EngineJudge(timeline, scope, session)
    return Judge(timeline, scope, session, _with_its_host(timeline, scope, session))


def _with_its_host(timeline: Timeline, scope: Scope, session: Session) -> Capture | None:
    """The capture's graph, if it shows what the host launches and what the host waits for."""
    if timeline.lacks_much_work():
        notify(f"{timeline.name}: lost kernels cannot be replayed, so advice is on the rest alone")
    elif is_capture(timeline) and timeline.facts.records_host_waits:
        capture = Capture(timeline, scope, session)
        if capture.streams.launched.any():
            return capture
    return None


def _fixes(judge: Judge) -> list[Fix[Edit]]:
    if capture := judge.capture:
        fixes = [fix for find in _WITH_A_HOST for fix in find(judge, capture)]
    elif isinstance(judge, EngineJudge):
        fixes = judge.fixes()
    else:
        fixes = [fix for find in _WITH_NO_HOST for fix in find(judge)]
    fixes += [*device_findings.set_up(judge), *compute_findings.kernels(judge)]
    return ranked(filter(judge.is_steady, fixes))
