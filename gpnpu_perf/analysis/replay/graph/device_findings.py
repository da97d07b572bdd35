"""Findings in which transfers, idle time, set-up or another rank are the cost.

With no host to replay, a finding rests on a report, and its saving is an upper bound.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gpnpu_perf.analysis.replay.finding import LEAST_SHARE, UPPER_BOUND, Fix
from gpnpu_perf.analysis.replay.graph.capture import Capture
from gpnpu_perf.analysis.replay.graph.edits import Edit
from gpnpu_perf.analysis.replay.graph.judging import Judge, counted, largest, times
from gpnpu_perf.analysis.replay.graph.selection import shortened
from gpnpu_perf.sql.lang.catalog import parse, saved_query
from gpnpu_perf.trace.capture.collectives import POINT_TO_POINT
from gpnpu_perf.trace.capture.graph.build import meetings_of
from gpnpu_perf.trace.capture.graph.streams import latest_per
from gpnpu_perf.trace.capture.host import SET_UP
from gpnpu_perf.trace.timeline import Role
from gpnpu_perf.trace.timeline.grouping import factorize

_OPS_EXAMINED = 1000
_BETWEEN_KERNELS = 10e-6  # seconds. Even a GPU with a full queue pauses for a few µs
_HERE = Path(__file__).parent
_SET_UP = parse(
    "advise",
    """SELECT core, set_up, CAST(sum(end_time - start_time) AS BIGINT) AS time,
      first(start_time ORDER BY start_time - end_time, start_time) AS start_time,
      first(end_time ORDER BY start_time - end_time, start_time) AS end_time
    FROM gpnpu_set_up GROUP BY ALL ORDER BY time DESC, set_up""",
)


def exposed_transfers(judge: Judge) -> Iterator[Fix[Edit]]:
    core = judge.timeline.cores[judge.core].name
    for row in judge.rows(_HERE / "exposed.sql", core=core, limit=_OPS_EXAMINED):
        is_collective = judge.timeline.slices.role[row["worst"]] == Role.COLLECTIVE
        change = judge.remedy("exposed_collective" if is_collective else "exposed_transfer")
        runs, place = counted(row["runs"], "run"), judge.place_of(row["worst"])
        evidence = f"This much of '{row['op']}' ({runs}) has no compute over it."
        yield judge.bounded("exposed_transfer", row["exposed"], evidence, place, change)


def idle_time(judge: Judge) -> Iterator[Fix[Edit]]:
    core = judge.timeline.cores[judge.core].name
    gaps = {row["module"]: row for row in judge.rows(_HERE / "idle.sql", core=core)}
    windows = {module: (row["start_time"], row["end_time"]) for module, row in gaps.items()}
    modules = [row for row in judge.rows(saved_query("envelope")) if row["module"] is not None]
    for row in modules:
        module, calls = row["module"], counted(row["calls"], "call")
        evidence = f"No op runs for this long in {calls} of '{module}'."
        # A call's idle time can lie wholly before the run's first op or after its last.
        place = judge.place_over(*windows.get(module, judge.run()), module)
        change = judge.remedy("no_op", "in a call")
        yield judge.bounded("no_op", row["no_op"], evidence, place, change)
    if outside := gaps.get(None):
        where, count = " between calls" * bool(modules), counted(outside["gaps"], "gap")
        evidence = f"The device runs no op{where} for this long, in {count}."
        place = judge.place_over(*windows[None], None)
        mean = outside["idle"] / outside["gaps"] / judge.timeline.ticks_per_second
        change = judge.remedy("no_op", *["short"] * (mean < _BETWEEN_KERNELS))
        yield judge.bounded("no_op", outside["idle"], evidence, place, change)


def set_up(judge: Judge) -> Iterator[Fix[Edit]]:
    """The profiler's own stalls are nothing to change, so they get a remark."""
    if not judge.timeline.args.has(SET_UP):
        return
    taken = {row["set_up"]: row for row in judge.rows(_SET_UP)}
    start, end = judge.run()
    if (stalls := taken.pop("profiler", None)) and stalls["time"] >= LEAST_SHARE * (end - start):
        judge.remarks.append(
            f"The profiler's own stalls take {stalls['time'] / (end - start):.0%} of the run. A "
            "run with no profiler has none, so no saving counts them."
        )
    if worst := next(iter(taken.values()), None):
        kinds = " and ".join(kind.replace("_", " ") for kind in taken)
        evidence = f"The capture holds {kinds}, which a warm program does not repeat."
        place = judge.place_over(worst["start_time"], worst["end_time"], None)
        if judge.capture:
            yield judge.replayed("warm_up", judge.capture.warm_up(), evidence, place)
        else:
            time = sum(row["time"] for row in taken.values())
            yield judge.bounded("warm_up", time, evidence, place, judge.remedy("warm_up"))


def collectives(judge: Judge, capture: Capture) -> Iterator[Fix[Edit]]:
    streams, graph = capture.streams, capture.graph
    activity = np.flatnonzero(
        streams.is_collective & (capture.in_scope & ~capture.is_set_up)[streams.rows]
    )
    rows = streams.rows[activity]
    stated = judge.timeline.args.column("gpnpu_collective_name").texts()[rows]
    names = np.where(stated >= 0, stated, capture.slices.name[rows])
    kinds, examples = factorize(names.astype(np.int64))
    transfer = (graph.end - graph.start)[capture.parts.body[activity]]
    for kind in largest(kinds, transfer):
        runs, name = (
            rows[kinds == kind],
            shortened(judge.timeline.strings.get(names[examples[kind]])),
        )
        evidence = f"The run waits for the transfers of '{name}', which runs {times(len(runs))}."
        place = judge.place_of(runs[transfer[kinds == kind].argmax()], name)
        edits = capture.scale_work(runs, 0)
        yield judge.replayed("exposed_collective", edits, evidence, place, UPPER_BOUND)


def stragglers(judge: Judge, capture: Capture) -> Iterator[Fix[Edit]]:
    streams, meetings = capture.streams, meetings_of(capture.streams)
    activity, count = meetings.activity, len(meetings.last_arrival)
    wait = (meetings.go - streams.start[activity]) * meetings.waits_for_all
    # A pipeline's stages wait for each other's messages by design.
    names = judge.timeline.args.column("gpnpu_collective_name").texts()[streams.rows[activity]]
    wait[np.isin(names, judge.timeline.strings.intern_all(POINT_TO_POINT))] = 0
    if not wait.any():
        return
    last = activity[latest_per(meetings.meeting, streams.start[activity], count)]
    caused = np.bincount(meetings.meeting, wait, count)
    caused *= capture.in_scope[streams.rows[last]]
    core = largest(streams.core[last], caused)[0]
    is_late = (streams.core[last] == core) & (caused > 0)
    if is_late.any():
        leaving = (streams.core[activity] == core) & capture.in_scope[streams.rows[activity]]
        evidence = (
            f"{judge.timeline.cores[core].name} is the last to reach {is_late.sum():,} of the "
            f"{count:,} collectives. The saving is that of the other ranks, if it kept up. "
            "They would still wait for the next slowest."
        )
        edits = capture.leave_collectives(activity[leaving])
        edits.append(Edit("ignore", streams.rows[streams.core == core]))
        place = judge.place_of(streams.rows[last[np.argmax(caused * is_late)]])
        yield judge.replayed("straggler", edits, evidence, place)
