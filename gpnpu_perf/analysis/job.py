"""The reports on a job's ranks, and which ranks hold the job up."""

from dataclasses import dataclass, replace
from statistics import median_low
from typing import Any

from gpnpu_perf.inputs.runs import holds_several_ranks
from gpnpu_perf.sql import Result, Session
from gpnpu_perf.sql.lang.catalog import saved_query
from gpnpu_perf.sql.tables.window import Part

OF_A_JOB = ("ranks", "collectives")
_ALONE, _TOGETHER = 0.25, 0.8  # of all waiting: what one straggler causes, or else a few
_FEW = 1 / 8  # of the ranks, and of the collectives: more ranks than that are last by chance
_NOTICEABLE = 0.02  # of a rank's run


def job_reports(session: Session, part: Part) -> dict[str, Result]:
    """For all ranks, since the others explain one rank's waits. Empty unless ranks meet."""
    if not _may_be_job(session):
        return {}
    from gpnpu_perf.trace.capture.job.joining import WholeJob

    part, found = replace(part, core=None), {}
    whole = next((timeline.whole_job for timeline in session.traces.loose), None)
    for name in OF_A_JOB:
        if isinstance(whole, WholeJob):
            found[name] = whole.report(name, part)
        else:
            found[name] = session.run(saved_query(name), None, part)
        if found["ranks"].table["caused_wait"].null_count == len(found["ranks"]):
            return {}
    return found


def _may_be_job(session: Session) -> bool:
    timelines = session.traces.loose
    if session.traces.stored:
        return session.traces.stored.may_hold_jobs
    if len(timelines) == 1:
        return holds_several_ranks(timelines[0])
    from gpnpu_perf.trace.capture.job.runs import runs_among

    return len(runs_among(timelines)) == 1


@dataclass(frozen=True)
class Stragglers:
    """From the rows of `ranks`."""

    ranks: list[dict[str, Any]]  # the worst first; empty if many are last by turns
    #: `compute` or `idle`, if the worst has noticeably more of it than the median of the others.
    excess_of: str | None
    excess: int

    @staticmethod
    def among(ranks: list[dict[str, Any]]) -> "Stragglers":
        """Some rank must have caused a wait."""
        worst, *others = late = sorted(ranks, key=lambda rank: -(rank["caused_wait"] or 0))
        total = sum(rank["caused_wait"] or 0 for rank in ranks)
        count, caused = 1, worst["caused_wait"]
        while worst["caused_wait"] < _ALONE * total and caused < _TOGETHER * total:
            count, caused = count + 1, caused + late[count]["caused_wait"]
        collectives = sum(rank["times_last"] or 0 for rank in ranks)
        if count > max(1, _FEW * min(len(ranks), collectives)):
            return Stragglers([], None, 0)
        # Those that are nearly as late as the last one counted belong with it.
        alike = late[count - 1]["caused_wait"] / 2
        count += sum(count > 1 and (rank["caused_wait"] or 0) >= alike for rank in late[count:])
        excess, kind = max(
            (worst[kind] - median_low(rank[kind] for rank in others or ranks), kind)
            for kind in ("compute", "idle")
        )
        is_noticeable = excess >= _NOTICEABLE * run_of(worst)
        return Stragglers(late[:count], kind if is_noticeable else None, excess)


def run_of(rank: dict[str, Any]) -> int:
    return int(rank["compute"] + rank["exposed"] + rank["idle"])
