"""Advice on a capture of another chip. It cannot be replayed, so each saving is an upper bound."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpnpu_perf.sql import Session
from gpnpu_perf.sql.catalog import saved_query
from gpnpu_perf.timeline import Array, Role, Timeline, is_transfer
from gpnpu_perf.tune.finding import Finding
from gpnpu_perf.tune.search import LEAST_SHARE

_FAR_FROM_ROOFLINE = 0.7
_OPS_EXAMINED = 1000
_NUMBER = re.compile(r"\.\d+$")  # XLA numbers the ops of one kind
_REMEDIES = {
    "exposed_transfer": "Start it sooner, under compute, or keep the data where it is used.",
    "exposed_collective": "Overlap it with compute, or shard so that less is exchanged.",
    "no_op_in_call": "Do more work in each call. A call's start and end cost time with no op.",
    "no_op": "Keep the device fed: launch without waiting for results, and batch small work.",
    "compute": "Use shapes and types that fill the matrix unit.",
    "memory": "Fuse it with its neighbours, or use a layout that reads whole tiles.",
}


def advice_by_bounds(timeline: Timeline, core: int, limit: int) -> list[Finding]:
    session = Session([timeline])
    try:
        capture = _Capture(timeline, core, session)
        findings = [*capture.exposed(), *capture.idle(), *capture.far_from_roofline()]
    finally:
        session.close()
    worthwhile = (one for one in findings if one.share >= LEAST_SHARE)
    return sorted(worthwhile, key=lambda one: -one.saving)[:limit]


class _Capture:
    def __init__(self, timeline: Timeline, core: int, session: Session) -> None:
        self.timeline, self.slices, self.session = timeline, timeline.slices, session
        self.core = timeline.cores[core].name
        self.role = np.where(self.slices.core == core, self.slices.role, Role.NONE)
        active = (self.role != Role.NONE) & (self.role != Role.REGION)
        self.run = int(self.slices.start[active].min()), int(self.slices.end[active].max())
        # What an async copy costs is the time in its start and done ops.
        in_flight = timeline.args.column("gpnpu_in_flight").present
        self.moves = (is_transfer(self.role) & ~in_flight) | (self.role == Role.BLOCKED)

    def exposed(self) -> Iterator[Finding]:
        rows, compute = np.flatnonzero(self.moves), self._union(self.role == Role.COMPUTE)
        names, name_of = np.unique(self.slices.name[rows], return_inverse=True)
        stems = [_NUMBER.sub("", self.timeline.strings.get(name)) for name in names.tolist()]
        kinds, kind_of = np.unique(np.array(stems, object), return_inverse=True)
        bare = _outside(compute, self.slices.start[rows], self.slices.end[rows])
        group = kind_of[name_of]
        for kind in np.argsort(-np.bincount(group, bare), kind="stable")[:_OPS_EXAMINED].tolist():
            members = rows[group == kind]
            worst = int(members[np.argmax(bare[group == kind])])
            runs = _count(len(members), "run")
            what = "collective" if self.role[worst] == Role.COLLECTIVE else "transfer"
            evidence = f"This much of '{kinds[kind]}' ({runs}) has no compute over it."
            saving = int(_outside(compute, *self._union(members)).sum())
            remedy = _REMEDIES[f"exposed_{what}"]
            yield self._at(worst, "exposed_transfer", saving, evidence, remedy)

    def idle(self) -> Iterator[Finding]:
        starts, ends = self._union(self.moves | (self.role == Role.COMPUTE))
        low, high = np.append(self.run[0], ends), np.append(starts, self.run[1])
        modules = self.timeline.args.column("gpnpu_module").texts()
        calls = (self.role == Role.REGION) & (modules >= 0)
        for row in self._rows("envelope"):
            if row["no_op"]:
                times = _count(row["calls"], "call")
                own = calls & (modules == self.timeline.strings.find(row["module"]))
                inside = high - low - _outside(self._union(own), low, high)
                evidence = f"No op runs for this long in {times} of '{row['module']}'."
                gap, remedy = np.argmax(inside), _REMEDIES["no_op_in_call"]
                window = (int(low[gap]), int(high[gap]))
                yield self._over(window, "no_op", row["no_op"], evidence, remedy, row["module"])
        between = _outside(self._union(calls), low, high)
        gap, count = np.argmax(between), np.count_nonzero(between)
        where = " between calls" * bool(calls.any())
        evidence = f"The device runs no op{where} for this long, in {_count(int(count), 'gap')}."
        window = (int(low[gap]), int(high[gap]))
        yield self._over(window, "no_op", int(between.sum()), evidence, _REMEDIES["no_op"])

    def far_from_roofline(self) -> Iterator[Finding]:
        modules = self.timeline.args.column("gpnpu_in_module").texts()
        strings, lengths = self.timeline.strings, self.slices.end - self.slices.start
        rows = self._rows("roofline", limit=_OPS_EXAMINED)
        for row in rows:
            far = row["efficiency"] is not None and row["efficiency"] < _FAR_FROM_ROOFLINE
            if far and row["duration"] >= LEAST_SHARE * (self.run[1] - self.run[0]):
                own = (self.role == Role.COMPUTE) & (self.slices.name == strings.find(row["op"]))
                own &= modules == (strings.find(row["module"]) if row["module"] else -1)
                peak = "peak FLOPs" if row["bound"] == "compute" else "peak HBM bandwidth"
                evidence = (
                    f"'{row['op']}' ({_count(int(own.sum()), 'run')}) reaches "
                    f"{row['efficiency']:.0%} of the {peak}, by XLA's own counts."
                )
                saving, remedy = row["duration"] - row["floor"], _REMEDIES[row["bound"]]
                longest = int(np.argmax(lengths * own))
                yield self._at(longest, "far_from_roofline", saving, evidence, remedy)

    def _rows(self, query: str, **params: object) -> list[dict[str, Any]]:
        rows = self.session.run(saved_query(query), params).records()
        return [row for row in rows if row["core"] == self.core]

    def _union(self, chosen: Array) -> tuple[Array, Array]:
        start, end = self.slices.start[chosen], self.slices.end[chosen]
        order = np.argsort(start, kind="stable")
        start, reach = start[order], np.maximum.accumulate(end[order])
        opens = start > np.append(-1, reach)[:-1]
        return start[opens], reach[np.roll(opens, -1)]

    def _at(self, index: int, kind: str, saving: int, evidence: str, change: str) -> Finding:
        """A finding whose worst case is one slice."""
        window = (int(self.slices.start[index]), int(self.slices.end[index]))
        name, args = self.timeline.strings.get(self.slices.name[index]), self.timeline.args
        source = args.of(index).get("source")
        return self._over(window, kind, saving, evidence, change, name, source and str(source))

    def _over(
        self,
        window: tuple[int, int],
        kind: str,
        saving: int,
        evidence: str,
        change: str,
        operation: str | None = None,
        source: str | None = None,
    ) -> Finding:
        slices, middle = self.slices, sum(window) // 2
        around = (self.role == Role.REGION) & (slices.start <= middle) & (middle < slices.end)
        inner = min(
            np.flatnonzero(around), key=lambda at: slices.end[at] - slices.start[at], default=None
        )
        return Finding(
            kind=kind,
            saving=saving,
            share=saving / max(self.run[1] - self.run[0], 1),
            basis="upper bound",
            evidence=evidence,
            change=change,
            memory=None,
            operation=operation,
            source=source,
            region=None if inner is None else self.timeline.strings.get(slices.name[inner]),
            start_time=window[0],
            end_time=window[1],
            core=self.core,
            unit=self.timeline.unit,
        )


def _outside(union: tuple[Array, Array], low: Array, high: Array) -> Array:
    """How much of each span from `low` to `high` a union leaves uncovered."""
    starts, ends = union
    so_far = np.append(0, np.cumsum(ends - starts))

    def covered_before(times: Array) -> Array:
        count = np.searchsorted(starts, times)
        return np.asarray(so_far[count] - np.maximum(np.append(0, ends)[count] - times, 0))

    return np.asarray(high - low - (covered_before(high) - covered_before(low)))


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
