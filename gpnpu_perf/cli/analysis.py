"""The commands that answer questions about a run, or show it."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated, Any, TypeVar, Unpack

import typer

from gpnpu_perf.api import analysis as api
from gpnpu_perf.api.options import (
    Engine,
    Options,
    Predicting,
    Querying,
    Selecting,
    Target,
)
from gpnpu_perf.cli.flags import (
    FormatFlag,
    RunArgument,
    output_flag,
    pairs,
)
from gpnpu_perf.cli.output import (
    CHECK_FAILED,
    emit,
    say,
    show_object,
    show_rows,
    show_sections,
    terminal_width,
)
from gpnpu_perf.common.errors import GpnpuError, notify
from gpnpu_perf.common.files import require_ours
from gpnpu_perf.common.quantities import parse_count, parse_number, parsed
from gpnpu_perf.render.diff import diff_lines
from gpnpu_perf.render.findings import findings_text
from gpnpu_perf.render.summary import summary_text
from gpnpu_perf.render.text import Format, Records

_PICTURE, _PAGE = "timeline.png", "report.html"
_EDITS = "Edits, made in this order"
T = TypeVar("T")


def _edit(metavar: str, meaning: str) -> Any:
    return typer.Option(metavar=metavar, help=meaning, rich_help_panel=_EDITS)


def analyze_command(
    trace: Annotated[
        str, typer.Argument(metavar="TRACE", help="A trace, a job's folder, a kernel or a model.")
    ],
    form: FormatFlag = "table",
    **options: Unpack[Querying],
) -> None:
    """One screen: how far the run is from its floor, where the time goes, and what to change.

    Where there are steps, it shows the typical one. Other formats give the whole run's reports.

    Example: gpnpu-perf analyze trace.pb
    """
    if form == "table":
        overview = api.overview(trace, Options(options))
        has_flags = bool(options.keys() - Engine.__annotations__)  # `advise` takes all the others
        emit(summary_text(overview, trace, terminal_width() or 80, has_flags))
    else:
        show_sections(api.analysis_rows(trace, Options(options)), form)


def diff_command(
    before: Annotated[
        str, typer.Argument(metavar="BEFORE", help="The trace, kernel or model to start from.")
    ],
    after: Annotated[str, typer.Argument(metavar="AFTER", help="The one after the change.")],
    by: Annotated[
        api.By | None, typer.Option(help="Compare each of these, and not the regions.")
    ] = None,
    fail_above: Annotated[
        str | None,
        typer.Option(
            metavar="PERCENT",
            help="Exit 1 if AFTER is slower by more than this. With --by, also if a row is.",
        ),
    ] = None,
    min_share: Annotated[
        str,
        typer.Option(metavar="PERCENT", help="Judge only ops with this much of all ops' time."),
    ] = api.MIN_SHARE,
    form: FormatFlag = "table",
    **options: Unpack[Selecting],
) -> None:
    """What changed and why: by region and wait, or by op, host op or step.

    Example: gpnpu-perf diff before.pb after.pb --fail-above 1%
    """
    found = api.diff(before, after, by=by, fail_above=fail_above, min_share=min_share, **options)
    _show_diff(found, form)
    for failure in found.failures:
        say(f"failed: {failure}")
    if found.failures:
        raise typer.Exit(CHECK_FAILED)


def _show_diff(found: api.Diff, form: Format) -> None:
    if form == "table":
        emit("\n".join(diff_lines(found, terminal_width())))
    elif form == "json" and found._by is None:
        names = ("before", "after", "change", "share", "measure", "unit", "notes")
        tables = {name: rows.records() for name, rows in found._tables.items()}
        show_object({name: getattr(found, name) for name in names} | tables, form)
    else:
        for note in found.notes:
            notify(note)
        if found._by is None:
            show_sections(found._tables, form)
        else:
            show_rows(found._tables["rows"], form)


def advise_command(
    traces: RunArgument,
    limit: Annotated[int, typer.Option(metavar="COUNT", help="How many findings.")] = 5,
    output: Annotated[str | None, output_flag("Write the trace with a Critical path lane.")] = None,
    form: FormatFlag = "table",
    **options: Unpack[Selecting],
) -> None:
    """Say what to change, with the evidence and the saving, the largest first.

    Savings are by replay on a GPNPU and on a GPU's capture or job, and else upper bounds.

    Example: gpnpu-perf advise trace.pb -o with-path.pb
    """
    advice = api.advise(traces, limit=limit, output=output, **options)
    findings = list(map(asdict, advice))
    if form == "table":
        together = advice.together and asdict(advice.together)
        emit(findings_text(findings, together, advice.remarks, terminal_width()))
    else:
        for remark in advice.remarks:
            notify(remark)
        show_rows(Records([{"rank": rank} | one for rank, one in enumerate(findings, 1)]), form)


def whatif_command(
    traces: RunArgument,
    fix: Annotated[
        list[str] | None,
        _edit("KIND", "Make the changes of this kind that `advise` finds, such as launch_bound."),
    ] = None,
    earlier: Annotated[
        list[str] | None,
        _edit(
            "OP[=PLACE]",
            "Issue a copy at a region's start, 'before OP', 'after OP' or 'cycle N'. "
            "With no place, as early as it can be.",
        ),
    ] = None,
    split: Annotated[list[str] | None, _edit("OP=BANDS", "Cut a copy into bands.")] = None,
    pack: Annotated[
        list[str] | None, _edit("OP=BITS", "Store so many bits for each byte of a load.")
    ] = None,
    unpack_cycles: Annotated[
        str | None, _edit("CYCLES", "A PE's ALU cycles for each byte it unpacks. Default: 2.")
    ] = None,
    scale: Annotated[
        list[str] | None, _edit("OP=FACTOR", "Multiply an operation's time, or a copy's bytes.")
    ] = None,
    remove: Annotated[list[str] | None, _edit("OP", "Leave an operation out.")] = None,
    graph: Annotated[
        bool,
        typer.Option(
            "--graph",
            help="Launch each step of a capture at once, as a CUDA graph does.",
            rich_help_panel=_EDITS,
        ),
    ] = False,
    traced_on: Annotated[
        str | None,
        typer.Option(
            metavar="PRESET|FILE",
            help="The machine that a Quadric trace ran on, or that a kernel runs on first.",
        ),
    ] = None,
    output: Annotated[list[str] | None, output_flag("Write the predicted trace.")] = None,
    form: FormatFlag = "table",
    machine: Target = None,
    **options: Unpack[Predicting],
) -> None:
    """Predict what a change would gain, by replaying a trace or a job.

    On a capture, OP is the name of a kernel, copy, collective, runtime call, host op or annotation, or a part of one, or a glob. It takes --fix, --scale, --remove and --graph.

    On a GPNPU, machine flags change the machine that the trace ran on. OP is a slice's name, NAME#2 for the second of that name, a pattern, a region, 'step N' or 'flow N'.

    Example: gpnpu-perf whatif trace.pb --ddr-axi-width 128 --split "load input=8"
    """  # noqa: E501
    from gpnpu_perf.render.prediction import prediction_text

    cycles = (
        None if unpack_cycles is None else parsed(parse_number, unpack_cycles, "--unpack-cycles")
    )
    places = (text.partition("=") for text in earlier or ())
    prediction = api.whatif(
        traces,
        machine,
        fix=fix or (),
        earlier={copy.strip(): place.strip() or None for copy, _, place in places},
        split=_amounts("--split", split, parse_count),
        pack=_amounts("--pack", pack, parse_number),
        unpack_cycles=cycles,
        scale=_amounts("--scale", scale, parse_number),
        remove=remove or (),
        graph=graph,
        traced_on=traced_on,
        output=output,
        **options,
    )
    for note in prediction.notes:
        notify(note)
    emit(prediction_text(prediction, output or [], form, terminal_width()))


def _amounts(
    flag: str, given: list[str] | None, parse: Callable[[object], T]
) -> dict[str | int, T]:
    amounts: dict[str | int, T] = {}
    for text in given or ():
        operation, _, amount = text.rpartition("=")
        try:
            amounts[operation.strip()] = parse(amount if operation else "")
        except ValueError as expected:
            raise GpnpuError(
                f"{flag} got '{text}'. Write an operation, =, and {expected}."
            ) from None
    return amounts


def plot_command(
    traces: Annotated[list[str], typer.Argument(metavar="TRACE...", help="A panel for each.")],
    output: Annotated[str | None, output_flag(f"A .png or .svg file. Default: {_PICTURE}.")] = None,
    notes: Annotated[
        list[str] | None,
        typer.Option(
            "--note",
            metavar="WHERE=TEXT",
            help="Your own note, at a time, at A:B or on a slice's name. "
            "2@WHERE puts it on the second panel only. May be repeated.",
        ),
    ] = None,
    arrows: Annotated[api.Arrows, typer.Option(help="Which dependencies to draw.")] = "gaps",
    memory: Annotated[
        bool, typer.Option("--memory", help="Add a map of OCM and LRM, address against time.")
    ] = False,
    **options: Unpack[Selecting],
) -> None:
    """Draw traces on one shared window, with their longest gaps, their causes and the floor.

    Example: gpnpu-perf plot before.pb after.pb --region 7 --note "fc=Waits for weights"
    """
    if output is None:
        require_ours(output := _PICTURE, "Name the picture with -o.")
    api.plot(
        traces, output=output, notes=pairs("--note", notes), arrows=arrows, memory=memory, **options
    )
    say(f"wrote {output}")


UiOption = Annotated[str, typer.Option(metavar="URL", help="The Perfetto UI to use.")]


def report_command(
    traces: Annotated[
        list[str], typer.Argument(metavar="TRACE...", help="One trace or job, or before and after.")
    ],
    output: Annotated[str | None, output_flag(f"The page. Default: {_PAGE}.")] = None,
    ui: UiOption = api.PUBLIC_UI,
    **options: Unpack[Selecting],
) -> None:
    """Write one HTML page to send on: the verdict, where the time goes, and the advice.

    Example: gpnpu-perf report before.pb after.pb -o change.html
    """
    if output is None:
        require_ours(output := _PAGE, "Name the page with -o.")
    api.report(traces, output=output, ui=ui, **options)
    say(f"wrote {output}")


def open_command(
    traces: RunArgument,
    finding: Annotated[
        int | None, typer.Option(metavar="N", help="Start on this finding of `advise`.")
    ] = None,
    plain: Annotated[
        bool, typer.Option("--plain", help="Only the trace: no advice or pinned tracks.")
    ] = False,
    ui: UiOption = api.PUBLIC_UI,
    timeout: Annotated[
        int, typer.Option(metavar="SECONDS", help="How long to wait for a browser. 0 is forever.")
    ] = api.PATIENCE_SECONDS,
    no_browser: Annotated[
        bool, typer.Option("--no-browser", help="Only print the link, and wait for its use.")
    ] = False,
    **options: Unpack[Selecting],
) -> None:
    """Open a trace in the Perfetto UI, on its worst gap. It is not uploaded.

    The critical path, the findings and the longest gaps are pinned on top.

    Example: gpnpu-perf open trace.pb --finding 1
    """
    api.open_trace(
        traces,
        finding=finding,
        plain=plain,
        ui=ui,
        browser=not no_browser,
        timeout=timeout,
        **options,
    )
