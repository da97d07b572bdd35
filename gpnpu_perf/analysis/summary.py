"""Which reports suit a trace, and which of their rows matter most. `analyze` shows those."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from gpnpu_perf.analysis.job import OF_A_JOB, job_reports
from gpnpu_perf.analysis.part import ALL, busiest
from gpnpu_perf.common.shown import Shown
from gpnpu_perf.sql import Result, Session
from gpnpu_perf.sql.lang.catalog import parse, saved_query
from gpnpu_perf.sql.tables.schema import NOT_RECORDED, SHARED
from gpnpu_perf.sql.tables.window import Part, is_rank

if TYPE_CHECKING:
    import pandas as pd

Record = dict[str, Any]

_NO_OP = "(no op)"  # in `idle`, the time between the host's events
_ALWAYS = ("floor", "regions", "lanes", "overlap", "gaps", "breakdown")
_OF_ANY_CHIP = ("envelope", "ops", "roofline", "layers", "counters")
_OF_THE_HOST = ("steps", "host_ops", "idle")
#: The reports that only some traces support.
FURTHER = (*_OF_ANY_CHIP, *_OF_THE_HOST, "memory", *OF_A_JOB)
# A column per further report, which is not 0 if the trace has what that report needs.
_SUITS = """SELECT count(module) AS envelope, coalesce(max(hosted), 0) AS ops,
  count(flops + flops_peak) AS roofline,
  count(operators) AS layers,
  (SELECT count(*) FROM _gpnpu_counter JOIN gpnpu_machine USING (core_id) WHERE hosted = 1)
    AS counters
FROM gpnpu_slice JOIN gpnpu_machine USING (core_id)"""
_HAS_HOST = "SELECT count(*) AS events FROM gpnpu_host_slice"
_SLOWEST = ("breakdown", "idle", "steps")
_PARAMETERS = {"ops": {"merge": 1}, "roofline": {"merge": 1, "limit": 200}}


class Analysis(Shown, dict[str, "pd.DataFrame"]):
    """The result of `analyze`: a dict with a DataFrame for each report."""

    def __init__(self, results: Mapping[str, Result]) -> None:
        super().__init__({name: result.dataframe() for name, result in results.items()})
        self._results = results


def suitable_reports(
    session: Session, part: Part, without: Container[str] = ()
) -> dict[str, Result]:
    def run(names: Iterable[str], part: Part) -> dict[str, Result]:
        names = [name for name in names if name not in without]
        first = sorted(names, key=lambda name: name not in _SLOWEST)
        found = session.run_all({n: (saved_query(n), _PARAMETERS.get(n), part) for n in first})
        return {name: found[name] for name in names}

    suits = _counted(_SUITS, session, part)
    names = [*_ALWAYS, *(name for name in _OF_ANY_CHIP if name in suits)]
    # Whether these have figures shows only in running them.
    doubtful = {"roofline": "bound"} if "roofline" not in suits else {}
    doubtful |= {"memory": "peak_bytes"}
    if has_host(session, part):
        names += [*_OF_THE_HOST, *doubtful]
    found = {
        name: result
        for name, result in run(names, part).items()
        if name not in doubtful or has_values(result, doubtful[name])
    }
    # The memory that it shares with the others may be its limit. A rank with a file of its own
    # shares none, and its window is on the job's clock, which the files do not have.
    if part.core is not None and not (session.several and is_rank(part.core)):
        floors = session.run(saved_query("floor"), None, replace(part, core=None))
        if SHARED in (cores := floors.table["core"].to_pylist()):
            kept = floors.table.filter([core in (part.core, SHARED) for core in cores])
            found["floor"] = Result(kept, floors.kinds)
    # Plain Python, such as a data loader's, runs in no op but often in an annotation.
    if "idle" in found and _most_idle_in(found["idle"]) == _NO_OP:
        by_annotation = session.run(saved_query("idle"), {"by": "annotation"}, part)
        if _most_idle_in(by_annotation) not in (_NO_OP, None):
            found["idle"] = by_annotation
    return found if "ranks" in without else found | job_reports(session, part)


def has_host(session: Session, part: Part) -> bool:
    is_hosted = "ops" in _counted(_SUITS, session, part)
    return is_hosted and "events" in _counted(_HAS_HOST, session, part)


def _counted(sql: str, session: Session, part: Part) -> set[str]:
    rows = session.run(parse("analyze", sql), None, part).records()
    return {name for row in rows for name, count in row.items() if count}


def has_values(result: Result, column: str) -> bool:
    """A report that a trace cannot support has no rows, or rows with only a note."""
    return bool(result.table[column].null_count < len(result))


def _most_idle_in(idle: Result) -> str | None:
    """What the host runs for over half of the device's idle time."""
    named = (row for row in idle.records() if row["host_op"] not in (ALL, None))
    return next((row["host_op"] for row in named if row["share"] > 0.5), None)


@dataclass(frozen=True)
class Summary:
    """The reports' rows for the busiest core, which is the one that the summary is about."""

    own: Mapping[str, list[Record]]
    other_cores: list[Record]  # their rows of `floor`
    ranks: list[Record]  # empty unless the trace is a job
    shared: Record | None = None  # the row of `floor` for the cores that share its memory

    @staticmethod
    def of(reports: Mapping[str, Result]) -> "Summary | None":
        """None if no core is active."""
        rows = {name: result.records() for name, result in reports.items()}
        if not rows["floor"] or not rows["overlap"]:
            return None
        rows["gaps"] = [gap for gap in rows.get("gaps", ()) if gap["cause"] != NOT_RECORDED]
        cores = [floor for floor in rows["floor"] if floor["core"] != SHARED]
        leading = _core(busiest(rows["overlap"]))
        lead = next(floor for floor in cores if _core(floor) == leading)
        own = {n: [row for row in all_ if _core(row) == _core(lead)] for n, all_ in rows.items()}
        others = [floor for floor in cores if floor is not lead]
        shared = (row for row in rows["floor"] if _core(row) == (lead.get("trace"), SHARED))
        ranks = rows.get("ranks", [])
        is_one_job = len({rank.get("trace") for rank in ranks}) == 1
        return Summary(own, others, ranks if is_one_job else [], next(shared, None))

    @property
    def floor(self) -> Record:
        return self.own["floor"][0]

    @property
    def overlap(self) -> Record:
        """Of the whole run."""
        return self.own["overlap"][0]

    @property
    def limit(self) -> Record:
        """Its row of `floor`, or the shared one if their memory sets a higher floor."""
        shared = (
            self.shared if self.shared and self.shared["limited_by"] == "memory" else self.floor
        )
        return max(self.floor, shared, key=lambda row: row["higher_floor"] or 0)

    def having(self, report: str, column: str) -> list[Record]:
        return [row for row in self.own.get(report, []) if row[column] is not None]

    def whole_steps(self) -> list[Record]:
        """The steady steps of the typical step's phase."""
        phase = (self.typical_step() or {}).get("phase")
        return [s for s in self.having("steps", "steady") if s["steady"] and s["phase"] == phase]

    def typical_step(self) -> Record | None:
        return next(
            (step for step in self.having("steps", "typical") if step["typical"] == 1), None
        )

    def straggler(self) -> Record | None:
        """The rank for which the others wait longest."""
        late = (rank for rank in self.ranks if rank["caused_wait"])
        return max(late, key=lambda rank: rank["caused_wait"], default=None)


def device_stretch(step: Record) -> int:
    return int(step["compute"] + step["exposed"] + step["idle"])


def _core(row: Mapping[str, Any]) -> tuple[object, object]:
    return row.get("trace"), row.get("core")
