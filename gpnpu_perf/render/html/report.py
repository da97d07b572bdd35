"""One HTML page about a trace, or about before and after. It follows the three answers."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from gpnpu_perf.analysis.diff import Diff, compare, compare_by
from gpnpu_perf.analysis.report import TITLES, Report, report_on
from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.common.files import PathLike
from gpnpu_perf.render import diff as changes
from gpnpu_perf.render.findings import finding_flags, finding_heading, findings_footnote
from gpnpu_perf.render.html import charts, figures, page
from gpnpu_perf.render.html.anonymity import Anonymiser
from gpnpu_perf.render.html.excerpt import handover
from gpnpu_perf.render.html.lanes import Lanes
from gpnpu_perf.render.sentences import device_facts, step_words
from gpnpu_perf.render.summary import Screen
from gpnpu_perf.render.ui.handover import origin_of
from gpnpu_perf.sql import Result
from gpnpu_perf.sql.lang.catalog import saved_query
from gpnpu_perf.sql.tables.window import WHOLE, Part, is_rank
from gpnpu_perf.trace.timeline import Timeline
from gpnpu_perf.trace.timeline.model import Clock

_NO_ROLES = "no slice has a role, so there is no verdict. `gpnpu-perf lanes` drafts the rules"
_MOST_NOTES = 3
_WIDTH = 170  # letters, for what was made for a screen


def report_page(timelines: Sequence[Timeline], part: Part, ui: str) -> str:
    if len(timelines) > 2:
        raise GpnpuError(
            f"a report is about one trace, or before and after, and {len(timelines):,} were "
            "given. Name fewer; `plot` and `query` take more."
        )
    origin_of(ui)
    anonymiser = Anonymiser(timelines)
    timelines = [anonymiser.timeline(timeline) for timeline in timelines]
    part = replace(part, region=part.region and anonymiser.text(part.region))
    if len(timelines) == 2 and timelines[0].name == timelines[1].name:
        pairs = zip(timelines, ("before", "after"), strict=True)
        timelines = [replace(run, name=f"{run.name} ({word})") for run, word in pairs]
    title = " → ".join(timeline.name for timeline in timelines)
    return page.document(title, _body(timelines, part, ui))


def require_page_name(path: PathLike) -> None:
    if Path(path).suffix.lower() not in (".html", ".htm", ""):
        raise GpnpuError(f"{path}: a report is an HTML page. End its name in .html.")


def _body(timelines: Sequence[Timeline], part: Part, ui: str) -> Iterator[str]:
    diff = compare(timelines[0], timelines[1], part) if len(timelines) == 2 else None
    reports = [report_on(timeline, part) for timeline in timelines]
    last = reports[-1]
    if diff:
        yield page.paragraph(changes.headline(diff), "lead")
        yield page.paragraph(" ".join(changes.explanation(diff)), "")
        yield from (page.paragraph(note, "aside") for note in diff.notes)
    elif last.overview:
        yield page.paragraph(_verdict(last), "lead")
    yield page.paragraph(f"Only {part}." * (part != WHOLE), "aside")
    for timeline in timelines:
        notes = [*timeline.notes, *timeline.notices]
        notes += [] if timeline.cores else [_NO_ROLES]
        whose = f"{timeline.name}: " if diff else "Note: "
        caveats = [page.paragraph(whose + note, "warning") for note in dict.fromkeys(notes)]
        yield from caveats[:_MOST_NOTES]
        if more := caveats[_MOST_NOTES:]:
            yield page.folded(f"{len(more):,} more", more)
    if diff:
        yield page.section(changes.parts_title(diff), figures.change(diff))
    elif last.overview:
        screen = Screen(last.overview, _WIDTH)
        yield page.section("Where the time goes", figures.breakdown(last.overview, screen))
    yield from _timelines(reports, ui)
    yield page.section("What is left to change" if diff else "What to change", _advice(last))
    yield page.section("Roofline", figures.roofline(reports))
    yield page.section("Steps", figures.steps(reports))
    yield page.section("Ranks", figures.ranks(reports))
    if diff:
        yield page.section("Tables of the change", _tables_of_change(diff, timelines, part))
    for word, report, _ in figures.sides(reports):
        yield page.section(f"Tables of {word.lower()}" if word else "Tables", _tables(report))


def _verdict(report: Report) -> str:
    return " ".join(Screen(report.overview, _WIDTH).verdict()) if report.overview else ""


def _timelines(reports: Sequence[Report], ui: str) -> Iterator[str]:
    """On one axis, each from its own start. Only the last one's findings are in the advice."""
    clock = Clock.shared_by([report.timeline for report in reports])
    scales = [float(clock.per_tick_of(report.timeline)) for report in reports]
    longest = max(r.span.length * scale for r, scale in zip(reports, scales, strict=True))
    engines = [name for *_, run in figures.sides(reports) for name in figures.engines_of(run)]
    engines = list(dict.fromkeys(engines))  # so that each has one colour in both
    words = ("Before", "After") if len(reports) == 2 else ("",)
    for word, report, scale in zip(words, reports, scales, strict=True):
        lanes, overview = Lanes(report, longest / scale, engines), report.overview
        rows = [*(lanes.findings() if report is reports[-1] else ()), *lanes.rows()]
        chart = charts.rows_chart(rows, charts.time_ticks(longest, clock.unit), style="lanes")
        title = step_words(overview.run) if overview and overview.step else "Timeline"
        body = [page.paragraph(_verdict(report) * bool(word), "aside"), chart]
        body.append(charts.legend(lanes.colours))
        yield page.section(word or title, body, handover(report, ui))


def _advice(report: Report) -> Iterator[str]:
    findings = [asdict(finding) for finding in report.findings]
    for rank, finding in enumerate(findings, 1):
        core = finding["core"]
        where = [core] * (len(report.timeline.cores) > 1 and not is_rank(core))
        where += [finding["source"], f"`{finding_flags(finding)}`"]
        where += ["which is outside the timeline above"] * (rank not in report.places)
        rows = {"Seen": finding["evidence"], "Memory": finding["memory"]}
        yield (
            f'<div class="finding" id="finding-{rank}"><b>{rank}</b><div>'
            f"<h3>{page.escaped(finding_heading(finding))}</h3>"
            + page.paragraph(finding["change"], "")
            + page.facts(rows | {"Where": ", ".join(filter(None, where))}, "")
            + "</div></div>"
        )
    yield from (page.paragraph(remark, "") for remark in report.findings.remarks)
    if findings:
        yield page.paragraph(findings_footnote(findings), "aside")


def _tables_of_change(diff: Diff, timelines: Sequence[Timeline], part: Part) -> Iterator[str]:
    tables = [changes.largest_changes(diff, table) for table in changes.TITLES]
    if all(any(core.hosted for core in timeline.cores) for timeline in timelines):
        by_op = compare_by(timelines[0], timelines[1], "op", part)
        tables.append(changes.largest_rows(by_op, _WIDTH))
    return (page.folded(title, [page.table(rows, {})]) for title, rows in tables if rows.records)


def _tables(report: Report) -> Iterator[str]:
    """A long table has only the rows of the verdict's core."""
    assert report.overview and report.overview.device
    device = report.overview.device
    facts = page.facts(device_facts(report.timeline, device), "device")
    yield page.folded("Machine" if device.settings else "Device", [facts])
    for name, result in report.tables.items():
        query = saved_query(name)
        rows = [tuple(row.values()) for row in result.records() if row.get("core") == device.name]
        if len(result) > page.MOST_ROWS and len(rows) > 1:
            result = Result.of_rows(result.columns, rows, result.kinds)
        meanings = {column.name: column.meaning for column in query.columns}
        purpose = page.paragraph(f"{query.purpose} From `query {name}`.", "aside")
        yield page.folded(TITLES[name], [purpose, page.table(result, meanings)])
