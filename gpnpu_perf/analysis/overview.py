"""The three answers about one core's typical step, or its run. `analyze` puts them on a screen."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from gpnpu_perf.analysis.part import ALL
from gpnpu_perf.analysis.replay.finding import Advice
from gpnpu_perf.analysis.summary import Record, Summary, suitable_reports
from gpnpu_perf.common.errors import GpnpuError, without_notes
from gpnpu_perf.inputs.arguments import InputOptions
from gpnpu_perf.inputs.runs import one_run
from gpnpu_perf.sql import Session
from gpnpu_perf.sql.lang.catalog import parse, saved_query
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
    of_run = suitable_reports(session, part, (*_NOT_SHOWN, *_OF_THE_FOCUS))
    if (run := Summary.of(of_run)) is None:
        return None
    core = run.floor["core"]

    def of_core(rows: list[Record]) -> list[Record]:
        trace = run.floor.get("trace")
        return [row for row in rows if row["core"] == core and trace in (None, row.get("trace"))]

    # A part that the user chose is shown whole.
    step = None if part.limits_time else run.typical_step()
    shown, set_up = part, []
    if step:
        [found] = of_core(session.run(_STRETCHES).records())
        stretch = found["core_id"], found["device_start"], found["device_end"]
        shown = Part(window=PerCore((stretch,)))
        set_up = of_core(session.run(parse("analyze", _SET_UP), None, part).records())
    reports = suitable_reports(session, shown, (*_NOT_SHOWN, *_OF_THE_RUN))
    focus = Summary.of(reports) or run
    costs, waits = [], []
    if "ops" in reports:
        costs = of_core(session.run(parse("analyze", _UNKNOWN_COSTS), None, shown).records())
    else:
        waits = of_core(session.run(saved_query("stalls"), {"operations": 1}, part).records())
    timelines = (t for t in session.traces.loose if run.floor.get("trace") in (None, t.name))
    devices = (each for timeline in timelines for each in timeline.cores if each.name == core)
    return Overview(
        run,
        sum(row["duration"] for row in set_up),
        step,
        focus,
        {row["part"]: row["unknown_cost"] for row in costs if row["unknown_cost"]},
        _with_regions(waits),
        _quick_advice(session, part),
        next(devices, None),
        shown,
    )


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
