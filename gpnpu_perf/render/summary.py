"""The one screen that `analyze` prints: the verdict, where the time goes, and what to change."""

import shlex
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gpnpu_perf.analysis.job import run_of
from gpnpu_perf.analysis.overview import Overview
from gpnpu_perf.analysis.part import ALL
from gpnpu_perf.analysis.summary import Record
from gpnpu_perf.common.errors import listed
from gpnpu_perf.common.quantities import TIME_UNITS
from gpnpu_perf.render.findings import finding_heading
from gpnpu_perf.render.names import shortened_names
from gpnpu_perf.render.sentences import (
    IDLE_CAUSES,
    floor_words,
    memory_sentence,
    part_words,
    step_words,
    straggler_sentence,
)
from gpnpu_perf.render.table import Figure, as_table, display_unit, printable, time_text

_MOST_LINES, _WIDEST = 30, 100
_MOST_PARTS, _FEW = 9, 3  # rows of the breakdown, and of any other table
_NAME_WIDTH = 26
_MAY_BE_CUT = ("Longest", "Idle while")  # the titles of tables that may lose their last rows
_NEGLIGIBLE = 0.005  # of the run: it would show as 0%
_WORTH_A_TABLE = 0.02
_FLOOR, _UNKNOWN, _ABOVE = "█", "?", "░"
_KEY = {_FLOOR: "floor", _UNKNOWN: "unknown cost", _ABOVE: "above the floor"}
_OF_THE_RUNTIME = ("preamble", "epilogue")
_FEWER_BYTES = ("reloaded", "round_trip")
_NEED_A_WORD = ("set_up", "not_recorded")


def summary_text(overview: Overview | None, trace: str, width: int, has_flags: bool) -> str:
    """`trace` is as the user typed it. `has_flags` says that the next command needs more."""
    if overview is None:
        return "No core is active in this part of the run."
    return "\n".join(Screen(overview, min(width, _WIDEST)).lines(trace, has_flags))


class Screen:
    """The page takes its verdict, parts and notes from here too."""

    def __init__(self, overview: Overview, width: int) -> None:
        self.overview, self.width = overview, width
        self.run, self.focus = overview.run, overview.focus
        self.whole, *self.parts = self.focus.own["breakdown"]
        self.total, self.unit = self.whole["duration"], self.whole["unit"]
        self.is_capture = "ops" in self.focus.own
        self.runtime = sum(p["duration"] for p in self.parts if p["part"] in _OF_THE_RUNTIME)
        self.shown_unit, self.ticks = display_unit(self.unit, self.total)
        if self.shown_unit == "ps":
            self.shown_unit, self.ticks = "ns", TIME_UNITS["ns"]

    def lines(self, trace: str, has_flags: bool) -> Iterator[str]:
        straggler = straggler_sentence(self.run, self.overview.findings)
        verdict = list(self.verdict())
        head = self._wrapped(*verdict)
        head += ["", *self._bars(), *self._wrapped(*self.notes())]
        tail = self._wrapped(self._first_change(), straggler * (straggler not in verdict))
        tail = ["", *tail, self._next_command(trace, has_flags)]
        yield from head[: _MOST_LINES - len(tail)]
        # The details take the room that is left, the most useful first.
        room = _MOST_LINES - len(head) - len(tail)
        facts = (
            self._lower_floor(),
            memory_sentence(self.run),
            self._other_cores(),
            self._counters(),
        )
        for block in (
            self._phases(),
            self._idle() or self._waits(),
            self._layers() or self._ops() or self._regions(),
            self._wrapped(" ".join(filter(None, facts))),
        ):
            if block and (len(block) < room or (room > 3 and block[0].startswith(_MAY_BE_CUT))):
                yield from ("", *block[: room - 1])
                room -= len(block) + 1
        yield from tail

    def verdict(self) -> Iterator[str]:
        findings = self.overview.findings
        leads = not findings or any(
            each.kind == "straggler" and each.saving >= findings[0].saving for each in findings
        )
        if leads and (straggler := straggler_sentence(self.run, findings)):
            yield straggler
        subject = self._core()
        if self.overview.step:
            total = self.run.floor["total"]
            parts = [(self.overview.set_up, "set_up"), (self.run.overlap["unknown"], "lost")]
            apart = "".join(
                f", {time / total:.0%} of it {part_words(part)}"
                for time, part in sorted(parts, reverse=True)
                if time >= _WORTH_A_TABLE * total
            )
            yield f"{subject}: {time_text(total, self.unit)} in all{apart}."
            subject = step_words(self.run)
        limit, unknown = self.focus.limit, sum(self.overview.unknown_costs.values())
        text = f"{subject}: {self.length(self.total)}"
        if mfu := (self.overview.step or {}).get("mfu"):
            text += f" at {mfu:.0%} MFU" if mfu >= 0.01 else " at under 1% MFU"
        if limit["higher_floor"]:
            text += f", {floor_words(limit)}"
        elif unknown:
            share = unknown / self.focus.overlap["compute"]
            text += f", with no floor, since {share:.0%} of its compute is of unknown cost"
        yield f"{text}."

    def _core(self) -> str:
        name, trace, device = (
            self.run.floor["core"],
            self.run.floor.get("trace"),
            self.overview.device,
        )
        if any(other.get("trace") != trace for other in self.run.other_cores):
            rank = device.rank if device and self.run.ranks else None
            name += f" of {_short(Path(str(trace)).name, 40) if rank is None else f'rank {rank}'}"
        model = device and device.settings.get("name", device.device_name)
        return f"{name} ({model})" if model else str(name)

    def shown_parts(self) -> list[Record]:
        """The largest parts in their order, with the runtime's as one, and then the rest."""
        parts = [part for part in self.parts if part["part"] not in _OF_THE_RUNTIME]
        parts.append({"kind": "runtime", "part": "preamble, epilogue", "duration": self.runtime})
        largest = sorted(parts, key=lambda part: -part["duration"])[:_MOST_PARTS]
        parts = [p for p in parts if p in largest and p["duration"] > _NEGLIGIBLE * self.total]
        rest = self.total - sum(part["duration"] for part in parts)
        return parts + [{"kind": "", "part": "the rest", "duration": rest}] * (
            100 * rest > self.total
        )

    def _bars(self) -> list[str]:
        """A bar is as long as its part, and solid for what the part adds to the run's floor."""
        if not (parts := self.shown_parts()):
            return []
        rows, pieces = [], []
        for part in parts:
            is_compute, floor, time = part["kind"] == "compute", part.get("floor"), part["duration"]
            unknown = self.overview.unknown_costs.get(part["part"], 0) * is_compute
            known = min(floor or 0, time) - unknown
            if is_compute and part is not parts[0] and not self.is_capture:
                known = 0  # the busiest engine could hide this one
            pieces.append((known, known + unknown, time))
            name = "" if part["part"] == "compute" else printable(part_words(part["part"]))
            least = Figure("?") if 2 * unknown > time else self._scaled(floor) if floor else None
            rows.append(
                [part["kind"] or "", _short(name, _NAME_WIDTH), *self._time_and_share(time), least]
            )
        table = as_table(["", "", self.shown_unit, "share", "floor"], rows, {}, None)
        titles, _, *lines = table.splitlines()
        scale = max(self.width - len(titles) - 2, 0) / max(piece[-1] for piece in pieces)
        bars = []
        for piece in pieces:
            known, counted, length = (round(time * scale) for time in piece)
            bars.append((_FLOOR * known).ljust(counted, _UNKNOWN).ljust(length, _ABOVE))
        key = "   ".join(f"{mark} {word}" for mark, word in _KEY.items() if mark in "".join(bars))
        drawn = (
            f"{line:{len(titles)}}  {bar}".rstrip() for line, bar in zip(lines, bars, strict=True)
        )
        return [titles, *drawn, *[key.rjust(self.width)] * (key[:1] not in ("", _ABOVE))]

    def notes(self) -> Iterator[str]:
        """Only those that change how to read the verdict or the bars."""
        limit, unknown = self.focus.limit, sum(self.overview.unknown_costs.values())
        floor = limit["higher_floor"]
        if floor and unknown > _WORTH_A_TABLE * floor:
            yield f"The floor counts {self.length(unknown)} of unknown cost at its full time."
        findings = self.overview.findings or ()
        saved = sum(each.saving for each in findings if each.kind in _FEWER_BYTES)
        if saved and limit["limited_by"] == "memory" and self.total - saved < (floor or 0):
            yield "The floor counts bytes that need not move, so a better kernel can beat it."
        exchanging = self.focus.overlap["collective"]
        if floor and exchanging > floor:
            yield f"The floor leaves out collectives, which take {self.length(exchanging)}."
        if unknown and not floor:
            yield "`query roofline` says why the costs are unknown."
        if floor and self.runtime > _WORTH_A_TABLE * self.total:
            rest = self.total - self.runtime
            ratio = f", {rest / floor:,.2f} times the floor" * (rest >= floor)
            yield f"Without the runtime's part, the kernel takes {self.length(rest)}{ratio}."
        engines = [part for part in self.parts if part["kind"] == "compute" and not self.is_capture]
        if any(part["floor"] - part["duration"] > _NEGLIGIBLE * self.total for part in engines[1:]):
            yield "Shared time goes to the busier engine. An engine's floor is its busy time."
        yield from (f"Compute: {part['note']}." for part in engines if part["note"])
        reason = (limit["note"] or "").partition("; ")[0]
        # No profiler states a GPU kernel's bytes, and the kernels' floors need none.
        is_news = limit["floor"] or not (self.is_capture and (floor or "bytes unknown" in reason))
        if reason and is_news and "unknown cost" not in reason:
            yield f"{'Note' if limit['floor'] else 'No memory floor'}: {reason}."
        for row in self.focus.having("idle", "note"):
            if row["cause"] == "already_queued" and row["host_op"] == ALL:
                yield f"Note: {row['note']}."
        for part in self.parts:
            if part["part"] in _NEED_A_WORD and (part["share"] or 0) >= 0.1:
                yield f"{part_words(part['part']).capitalize()}: {part['note']}."

    def _first_change(self) -> str:
        if not (findings := self.overview.findings):
            # A server's first remark is its bound, with the changes that no replay can judge.
            remarks = () if findings is None else findings.remarks
            return remarks[0] if remarks and self.overview.phases() else ""
        first = findings[0]
        named = first.operation and first.operation not in first.change
        places = [_short(first.operation or "", 40)] * bool(named)
        if first.source:  # a file loses its folders, but an ONNX node's slashes are its name
            places.append(
                Path(first.source).name if ".py" in first.source else _short(first.source, 40)
            )
        where = f" See {' at '.join(places)}." if places else ""
        text = f"First change. {finding_heading(asdict(first))}. {first.change}"
        return textwrap.shorten(text + where, 4 * self.width - 40, placeholder=" ...")

    def _next_command(self, trace: str, has_flags: bool) -> str:
        overlap = self.run.overlap
        is_mostly_lost = (
            overlap["idle"] is not None and 2 * overlap["unknown"] > overlap["duration"]
        )
        command = "query steps" if is_mostly_lost else "advise"
        line = f"Next{', with the same flags' * has_flags}: gpnpu-perf {command} "
        typed = printable(shlex.quote(trace))
        return line + (typed if len(line + typed) <= self.width else "TRACE")

    def _phases(self) -> list[str]:
        phases = self.overview.phases()
        unit, ticks = display_unit(self.unit, max((step["p99"] for step, _ in phases), default=0))
        rows = [
            [
                step["phase"],
                count,
                step["tokens_per_second"] and round(step["tokens_per_second"]),
                *(Figure(f"{step[f'p{p}'] / ticks:,.2f}") for p in (50, 90, 99)),
            ]
            for step, count in phases
        ]
        return self._table(
            ["Phase", "steps", "tokens/s", *(f"p{p} {unit}" for p in (50, 90, 99))], rows
        )

    def _idle(self) -> list[str]:
        named = [row for row in self.focus.having("idle", "duration") if row["host_op"] != ALL]
        rows = [
            [row["host_op"], IDLE_CAUSES[row["cause"]], *self._time_and_share(row["duration"])]
            for row in sorted(named, key=lambda row: -row["duration"])[:_FEW]
            if row["duration"] >= _WORTH_A_TABLE * self.total
        ]
        if all(row[0] == "(no op)" for row in rows):  # the bars have said as much
            return []
        return self._table(["Idle while the host is in", "cause", self.shown_unit, "share"], rows)

    def _waits(self) -> list[str]:
        waits = [row for row in self.overview.waits[:_FEW] if row["share"] >= _WORTH_A_TABLE / 2]
        waits = [row for row in waits if row["cause"] not in _OF_THE_RUNTIME]
        regions = any(row["region"] for row in waits)
        rows = [
            [
                row["waiting_on"],
                *[_short(row["region"] or "-", 20)] * regions,
                *self._time_and_share(row["stalled"]),
            ]
            for row in waits
        ]
        return self._table(
            ["Longest waits", *["mostly in"] * regions, self.shown_unit, "share"], rows
        )

    def _layers(self) -> list[str]:
        layers = sorted(self.focus.having("layers", "layer"), key=lambda layer: -layer["cycles"])
        rows = [
            [
                row["layer"],
                *self._time_and_share(row["cycles"]),
                _percent(row["utilisation"]),
                row["bound"],
            ]
            for row in layers[: _FEW + 2]
        ]
        title = f"Longest of {len(layers):,} layers"
        return self._table([title, self.shown_unit, "share", "MAC use", "bound"], rows)

    def _regions(self) -> list[str]:
        regions = sorted(self.focus.own["overlap"][1:], key=lambda region: -region["duration"])
        tells = self.focus.overlap["compute"] is not None
        rows = [
            [
                row["region"],
                *self._time_and_share(row["duration"]),
                *([_percent(row["compute"] / row["duration"])] if tells else []),
            ]
            for row in regions[: _FEW + 2]
            if row["duration"] > _NEGLIGIBLE * self.total
        ]
        title = f"Longest of {len(regions):,} regions"
        titles = [title, self.shown_unit, "share", *["compute"] * tells]
        return self._table(titles, rows) if len(regions) > 1 else []

    def _ops(self) -> list[str]:
        """In the program's own terms where the capture has those, and otherwise as kernels."""
        focus = self.focus
        ops = focus.having("host_ops", "calls")
        title, count, time = "Longest host ops", "calls", "device_time"
        if sum(op["share"] or 0 for op in ops) <= 0.5 or focus.having("envelope", "module"):
            ops, title, count, time = focus.having("ops", "op"), "Longest ops", "count", "self"
        ops = [op for op in ops[: _FEW + 1] if op[time] >= _NEGLIGIBLE * self.total]
        limits = [_of_peak(op, focus.having("roofline", "efficiency")) for op in ops]
        rows = [
            [op["op"], op[count], *self._time_and_share(op[time]), *[limit] * any(limits)]
            for op, limit in zip(ops, limits, strict=True)
        ]
        return self._table(
            [title, count, self.shown_unit, "share", *["of peak"] * any(limits)], rows
        )

    def _lower_floor(self) -> str:
        """What would limit an NPU next."""
        floor, is_memory = self.focus.floor, self.focus.limit["limited_by"] == "memory"
        kind, time = (
            ("compute", floor["compute_floor"]) if is_memory else ("memory", floor["floor"])
        )
        if self.is_capture or (time or 0) <= _NEGLIGIBLE * self.total:
            return ""
        return f"Its {kind} floor is {self.length(time)}."

    def _counters(self) -> str:
        ranges = [
            f"{_short(row['counter'], _NAME_WIDTH)} {_plain(row['minimum'])} to "
            + _plain(row["maximum"])
            for row in self.run.having("counters", "counter")
            if row["region"] == ALL and row["maximum"] != row["minimum"]
        ]
        return f"Counters: {listed(ranges, 2)}." if ranges else ""

    def _other_cores(self) -> str:
        if not (others := self.run.other_cores):
            return ""
        totals = sorted(core["total"] for core in others)
        if len(self.run.ranks) > len(others) + 1:  # a large job's other ranks were not read
            totals = sorted(map(run_of, self.run.ranks))
            totals.remove(min(totals, key=lambda total: abs(total - self.run.floor["total"])))
        text = "1 more core" if len(totals) == 1 else f"{len(totals):,} more cores"
        if all(core["compute_floor"] == 0 for core in others):
            text += ", with no compute"
        elif all(core["unit"] == self.unit for core in others):
            ends = (time_text(total, self.unit) for total in (totals[0], totals[-1]))
            text += f", of {' to '.join(dict.fromkeys(ends))}"
        traces = {core.get("trace") for core in others} - {self.run.floor.get("trace")}
        if traces and not self.run.ranks:
            text += f" (other traces: {listed(sorted(Path(str(t)).name for t in traces), 2)})"
        return f"{text}: see --core."

    def _wrapped(self, *sentences: str) -> list[str]:
        return [
            line
            for text in sentences
            for line in textwrap.wrap(printable(text), self.width, break_on_hyphens=False)
        ]

    def _scaled(self, ticks: int) -> Figure:
        return Figure(f"{ticks:,}" if self.ticks == 1 else f"{ticks / self.ticks:,.2f}")

    def length(self, ticks: int) -> str:
        return f"{self._scaled(ticks)} {self.shown_unit}"

    def _time_and_share(self, ticks: int) -> tuple[Figure, Figure]:
        return self._scaled(ticks), _percent(ticks / (self.total or 1))

    def _table(self, titles: Sequence[str], rows: list[list[Any]]) -> list[str]:
        """The first column holds names, and gets the room that the others leave."""
        if not rows:
            return []
        figures = as_table(["", *titles[1:]], [["", *row[1:]] for row in rows], {}, None)
        names = [printable(row[0] or "-") for row in rows]
        short = shortened_names(
            names, max(self.width - max(map(len, figures.splitlines())) - 2, 12)
        )
        rows = [[short[name], *row[1:]] for name, row in zip(names, rows, strict=True)]
        title, _, *lines = as_table(titles, rows, {}, None).splitlines()
        return [title, *lines]


def _of_peak(op: Record, roofline: list[Record]) -> str | None:
    """A host op has a row of `roofline` for each shape. They are weighed by their time."""
    rows = [r for r in roofline if (r["op"], r["module"]) == (op["op"], op.get("module"))]
    if not rows:
        return None
    share = _percent(sum(row["floor"] for row in rows) / sum(row["duration"] for row in rows))
    return f"{share} {max(rows, key=lambda row: row['duration'])['bound']}"


def _percent(share: float | None) -> Figure:
    return Figure(f"{share or 0:.0%}")


def _plain(number: float) -> str:
    return f"{number:,.3f}".rstrip("0").rstrip(".")


def _short(text: str, most: int) -> str:
    return shortened_names([text], most)[text]
