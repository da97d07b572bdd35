"""The one screen that `analyze` prints."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gpnpu_perf.render.table import Figure, as_table, handy_unit, printable
from gpnpu_perf.render.text import HasRows, records_of

Record = dict[str, Any]

MOST_REGIONS, MOST_GAPS, MOST_CORES = 8, 5, 2
_NAME_WIDTH = 26


def summary(sections: Mapping[str, HasRows], width: int) -> str:
    reports = {name: records_of(rows) for name, rows in sections.items()}
    screens = []
    for floor in reports["floor"][:MOST_CORES]:
        own = {
            name: [
                r
                for r in rows
                if (r.get("trace"), r["core"]) == (floor.get("trace"), floor["core"])
            ]
            for name, rows in reports.items()
        }
        screens.append("\n".join(_Screen(own, width).lines()))
    if more := len(reports["floor"][MOST_CORES:]):
        screens.append(f"And {more:,} more cores: see `gpnpu-perf query floor` or --format json.")
    return "\n\n".join(screens)


class _Screen:
    def __init__(self, reports: Mapping[str, list[Record]], width: int) -> None:
        self.reports, self.width = reports, width
        self.floor = reports["floor"][0]
        self.unit, self.ticks = handy_unit(self.floor["unit"], self.floor["total"])

    def lines(self) -> Iterator[str]:
        for sentence in (self._headline(), self._overlap()):
            yield from textwrap.wrap(printable(sentence), self.width)
        yield from self._regions()
        yield from self._gaps()

    def _time(self, ticks: int) -> str:
        return f"{ticks:,}" if self.ticks == 1 else f"{ticks / self.ticks:,.3f}"

    def _headline(self) -> str:
        floor = self.floor
        core = f"{floor['trace']}, {floor['core']}" if "trace" in floor else floor["core"]
        text = f"{core}: {self._time(floor['total'])} {self.unit}"
        if floor["ratio"] is not None:
            text += (
                f", {floor['ratio']:,.2f} times its bandwidth floor of {self._time(floor['floor'])}"
            )
        return text + (f" ({floor['note']})." if floor["note"] else ".")

    def _overlap(self) -> str:
        run = self.reports["overlap"][0]
        compute, exposed, idle = (
            f"{run[part] / (run['duration'] or 1):.0%}" for part in ("compute", "exposed", "idle")
        )
        text = f"Overlap: {compute} compute, {exposed} exposed transfer, {idle} idle"
        hidden = (
            f"; {run['hidden'] / run['transfer']:.0%} of transfer hidden" if run["transfer"] else ""
        )
        return f"{text}{hidden}."

    def _regions(self) -> Iterator[str]:
        run, *regions = self.reports["overlap"]
        longest = sorted(regions, key=lambda region: -region["duration"])[:MOST_REGIONS]
        shown = [region for region in regions if region in longest] + [run]
        use = {(row["region"], row["lane"]): row["share"] for row in self.reports["lanes"]}
        busiest = sorted(
            (lane for region, lane in use if region == "(all)"),
            key=lambda lane: -(use["(all)", lane] or 0),
        )
        names = [_short(region["region"], _NAME_WIDTH) for region in shown]
        titles = ["region", self.unit, "compute", "exposed"]
        rows = [
            [
                name,
                self._scaled(region["duration"]),
                *(_percent(region[p], region["duration"]) for p in titles[2:]),
            ]
            for name, region in zip(names, shown, strict=True)
        ]
        for lane in busiest:
            title = _short(lane, 12)
            wider = [
                [*row, _percent(use[r["region"], lane], 1)]
                for row, r in zip(rows, shown, strict=True)
            ]
            if len(self._table([*titles, title], wider, None)[1]) <= self.width:
                titles, rows = [*titles, title], wider
        which = (
            f"The {len(longest)} longest of {len(regions):,} regions"
            if len(regions) > MOST_REGIONS
            else "Regions"
        )
        yield from ("", f"{which}, with the use of the busiest lanes")
        yield from self._table(titles, rows, self.width)

    def _gaps(self) -> Iterator[str]:
        rows = [
            [
                _short(gap["region"] or "-", 14),
                self._scaled(gap["start_time"]),
                self._scaled(gap["duration"]),
                gap["cause"],
                _short(gap["waiting_on"] or "-", max(self.width - 58, 12)),
            ]
            for gap in self.reports["gaps"][:MOST_GAPS]
        ]
        yield from ("", "Largest gaps in compute" if rows else "No gaps: the core always computes.")
        if rows:
            yield from self._table(
                ["region", "start", self.unit, "cause", "waiting_on"], rows, self.width
            )

    def _scaled(self, ticks: int) -> Figure:
        return Figure(self._time(ticks))

    def _table(
        self, titles: Sequence[str], rows: Sequence[Sequence[Any]], width: int | None
    ) -> list[str]:
        return as_table(titles, rows, {}, width).splitlines()


def _percent(part: float | None, whole: float) -> Figure:
    return Figure(f"{(part or 0) / (whole or 1):.0%}")


def _short(text: str, most: int) -> str:
    return (
        text if len(text) <= most else f"{text[: most // 2 - 1]}..{text[-((most + 1) // 2 - 1) :]}"
    )
