"""The three answers about one core's typical step, or its run. `analyze` puts them on a screen."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from gpnpu_perf.analysis.part import ALL, busiest
from gpnpu_perf.analysis.replay.finding import Advice
from gpnpu_perf.analysis.summary import Record, Summary, has_host, suitable_reports
from gpnpu_perf.common.errors import GpnpuError, without_notes
from gpnpu_perf.inputs.arguments import InputOptions
from gpnpu_perf.inputs.runs import one_run
from gpnpu_perf.sql import Result, Session
from gpnpu_perf.sql.lang.catalog import parse, saved_query
from gpnpu_perf.sql.session import Request
from gpnpu_perf.sql.tables.window import Part, PerCore
from gpnpu_perf.trace.timeline import Core

#: Up to these sizes, advice takes about a second. A GPNPU's kernel is simulated for each change.
_QUICK_ON_A_GPNPU, _QUICK_ELSEWHERE = 3_000, 200_000
_MOST_FINDINGS = 5
_NOT_SHOWN = ("regions", "lanes", "gaps")
_OF_THE_RUN = ("steps", "memory", "ranks", "counters")
_OF_THE_FOCUS = ("breakdown", "envelope", "ops", "roofline", "layers", "host_ops", "idle")
_SET_UP = """SELECT trace, core, sum(end_time - start_time) AS duration FROM gpnpu_set_up
WHERE is_idle = 1 GROUP BY trace, core"""
_STRETCHES = (
    "SELECT trace, core, core_id, device_start, device_end FROM gpnpu_step WHERE typical = 1"
)
_UNKNOWN_COSTS = """SELECT trace, core, part, CAST(unknown_cost AS BIGINT) AS unknown_cost
FROM gpnpu_compute_parts!() AS parts JOIN gpnpu_machine USING (core_id)"""


@dataclass(frozen=True)
class Overview:
    run: Summary  # with no `breakdown` or ops
    set_up: int  # how long the run waits for set-up, if it has a typical step
    step: Record | None  # the typical one
    focus: Summary  # of that step, or else the run
    unknown_costs: dict[str, int]  # by part of the focus's compute, where there is any
    waits: list[Record]  # rows of `stalls` by operation, on an NPU
    findings: Advice | None  # None if advice would be slow, or cannot be had
    device: Core | None  # None in a store
    shown: Part  # the focus

    def phases(self) -> list[tuple[Record, int]]:
        """For each phase of a server, its typical step and how many are steady."""
        steps = self.run.having("steps", "phase")
        counts = Counter(step["phase"] for step in steps if step["steady"])
        return [(step, counts[step["phase"]]) for step in steps if step["typical"]]


def overview_of(session: Session, part: Part) -> Overview | None:
    """None if no core is active."""

    def of_focus() -> tuple[Part, dict[str, Result]]:
        shown = _typical_stretch(session, part) or part
        return shown, suitable_reports(session, shown, (*_NOT_SHOWN, *_OF_THE_RUN))

    focused, of_run = session.both(
        of_focus, lambda: suitable_reports(session, part, (*_NOT_SHOWN, *_OF_THE_FOCUS))
    )
    if (run := Summary.of(of_run)) is None:
        return None
    shown, reports = focused
    requests: dict[str, Request] = {}
    if shown != part:
        requests["set_up"] = parse("analyze", _SET_UP), None, part
    if "ops" in reports:
        requests["costs"] = parse("analyze", _UNKNOWN_COSTS), None, shown
    else:
        requests["waits"] = saved_query("stalls"), {"operations": 1}, part
    rows = {name: _of_core(run.floor, found) for name, found in session.run_all(requests).items()}
    timelines = (t for t in session.traces.loose if run.floor.get("trace") in (None, t.name))
    devices = (core for t in timelines for core in t.cores if core.name == run.floor["core"])
    ranks = (
        core for t in session.traces.loose for core in t.cores if f"rank {core.rank}" == part.core
    )
    return Overview(
        run,
        sum(row["duration"] for row in rows.get("set_up", ())),
        run.typical_step() if shown != part else None,
        Summary.of(reports) or run,
        {row["part"]: row["unknown_cost"] for row in rows.get("costs", ()) if row["unknown_cost"]},
        _with_regions(rows.get("waits", [])),
        _quick_advice(session, part),
        next(devices, None) or next(ranks, None),
        shown,
    )


def _typical_stretch(session: Session, part: Part) -> Part | None:
    """That of the busiest core's typical step. A part that the user chose is shown whole."""
    overlap = session.run(saved_query("overlap"), None, part).records()
    if part.limits_time or not overlap or not has_host(session, part):
        return None
    for step in _of_core(busiest(overlap), session.run(_STRETCHES, None, part)):
        stretch = PerCore(((step["core_id"], step["device_start"], step["device_end"]),))
        # The core stays, since a rank's id and times are those of its job, and not of its file.
        return replace(part, window=stretch)
    return None


def _of_core(core: Mapping[str, Any], result: Result) -> list[Record]:
    rows = (row for row in result.records() if row["core"] == core["core"])
    return [row for row in rows if core.get("trace") in (None, row.get("trace"))]


def _with_regions(stalls: list[Record]) -> list[Record]:
    """All the waits for one operation together, the longest first, with the region of most."""
    regions = {
        (row["cause"], row["waiting_on"]): row["region"]
        for row in sorted(stalls, key=lambda row: row["stalled"] or 0)
        if row["region"] != ALL
    }
    waits = (row for row in stalls if row["region"] == ALL and row["stalled"] and row["waiting_on"])
    return [
        row | {"region": regions.get((row["cause"], row["waiting_on"]))}
        for row in sorted(waits, key=lambda row: -row["stalled"])
    ]


def _quick_advice(session: Session, part: Part) -> Advice | None:
    timelines = list(session.traces.loose)
    size = sum(len(timeline.slices) for timeline in timelines)
    is_gpnpu = any(timeline.facts.is_gpnpu for timeline in timelines)
    if not timelines or size > (_QUICK_ON_A_GPNPU if is_gpnpu else _QUICK_ELSEWHERE):
        return None
    from gpnpu_perf.analysis.replay.by_trace import advice_for

    # The caveats on a replay are for `advise` to give.
    with suppress(GpnpuError), without_notes():
        return advice_for(one_run(timelines, InputOptions()), part, _MOST_FINDINGS)
    return None
