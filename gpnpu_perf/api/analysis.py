"""The answers about a run: summary, diff, advice and what-if, and the views that show them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack, get_args

from gpnpu_perf.analysis.diff import Diff, compare, compare_by
from gpnpu_perf.analysis.diff.by_name import By
from gpnpu_perf.analysis.diff.runs import LEAST_SHARE, regressions
from gpnpu_perf.analysis.overview import Overview, overview_of
from gpnpu_perf.analysis.sessions import analysing
from gpnpu_perf.analysis.story import Arrows
from gpnpu_perf.analysis.summary import Analysis, suitable_reports
from gpnpu_perf.api.options import (
    Cores,
    Inputs,
    Options,
    Predicting,
    Querying,
    Reading,
    Selecting,
    session_on,
)
from gpnpu_perf.api.traces import Outputs, planned_traces, write_traces
from gpnpu_perf.common.errors import GpnpuError, import_extra, notify
from gpnpu_perf.common.files import PathLike, keeping_inputs, plan_outputs, write_text
from gpnpu_perf.common.progress import progress
from gpnpu_perf.common.quantities import parse_choice, parse_percentage, parsed
from gpnpu_perf.inputs.arguments import Traces, flattened
from gpnpu_perf.inputs.kernels import MachineLike
from gpnpu_perf.inputs.runs import one_run, runs_of
from gpnpu_perf.render.diff import regression_text
from gpnpu_perf.render.plot.files import require_picture_name, save_picture
from gpnpu_perf.sql import Result
from gpnpu_perf.trace.timeline import Timeline

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from gpnpu_perf.analysis.replay.finding import Advice
    from gpnpu_perf.analysis.replay.graph.prediction import CapturePrediction
    from gpnpu_perf.analysis.replay.kernel.prediction import Prediction
    from gpnpu_perf.npu.kernel.rewrites.selectors import Selection, Selector

__all__ = ["Arrows", "By", "Diff"]

MIN_SHARE = f"{LEAST_SHARE:g}%"
PUBLIC_UI = "https://ui.perfetto.dev"
PATIENCE_SECONDS = 300


def analyze(trace: Traces, **options: Unpack[Querying]) -> Analysis:
    """A dict with a DataFrame per report. A notebook shows it as the verdict and `breakdown`.

    It always has `floor`, `regions`, `lanes`, `overlap`, `gaps` and `breakdown`. Where the trace
    suits them, it also has `envelope`, `ops`, `roofline`, `layers` and `counters`, a capture's
    `steps`, `host_ops`, `idle` and `memory`, and a job's `ranks` and `collectives`.
    """
    return Analysis(analysis_rows(trace, Options(options)))


@progress("Analyzing")
def analysis_rows(trace: Traces, options: Options) -> dict[str, Result]:
    part = options.part()
    with analysing(session_on(trace, options, "duckdb", newest_run=True)) as session:
        return suitable_reports(session, part)


@progress("Analyzing")
def overview(trace: Traces, options: Options) -> Overview | None:
    """What the screen of `analyze` shows."""
    part = options.part()
    with analysing(session_on(trace, options, "duckdb", newest_run=True, about=part)) as session:
        return overview_of(session, part)


@progress("Comparing")
def diff(
    before: Traces,
    after: Traces,
    *,
    by: By | None = None,
    fail_above: str | None = None,
    min_share: str = MIN_SHARE,
    **options: Unpack[Selecting],
) -> Diff:
    """What changed and why, by part and by region, and whether each wait vanished or only moved.

    With `by`, it compares each `op`, `host_op` or `step` instead. A trace may be a job's folder.
    With `fail_above`, such as "1%", the result's `failures` say what slowed by more than that.
    Only ops with `min_share` of all ops' time are judged.
    """
    given = Options(options)
    part, inputs = given.part(), given.inputs()
    by = by and parsed(partial(parse_choice, choices=get_args(By)), by, "by")
    limit = None if fail_above is None else parsed(parse_percentage, fail_above, "--fail-above")
    least_share = parsed(parse_percentage, min_share, "--min-share")
    if min_share != MIN_SHARE and (limit is None or by not in ("op", "host_op")):
        notify(
            "--min-share has no effect, since it needs --fail-above with --by op or --by host_op"
        )
    if limit is not None and part.window is not None:
        raise GpnpuError(
            "a window is as long before as after, so a slower run only fits less work in it. Use "
            "--region or --step with --fail-above."
        )
    sides = [list(flattened(side)) for side in (before, after)]
    old, new = (one_run(side, inputs, "ranks", beside=sides) for side in sides)
    found = compare(old, new, part) if by is None else compare_by(old, new, by, part)
    if limit is None:
        return found
    slower = regressions(found, limit, least_share)
    return replace(found, failures=tuple(regression_text(s, found.unit, limit) for s in slower))


@keeping_inputs()
def advise(
    trace: Traces, *, limit: int = 5, output: Outputs = None, **options: Unpack[Selecting]
) -> "Advice":
    """What to change, the largest saving first: by replay, or else as upper bounds.

    The result is a list of findings, and its `together` is what all their changes save at once.
    `output` is a trace to write, with a `Critical path` lane.
    """
    from gpnpu_perf.analysis.replay.by_trace import advice_for
    from gpnpu_perf.analysis.replay.path_lane import with_path_lane

    given, paths = Options(options), planned_traces(output)
    part = given.part()
    timeline = one_run(trace, given.inputs(), about=part)
    if paths:
        write_traces(with_path_lane(timeline), paths)
    return advice_for(timeline, part, limit)


def with_critical_path(trace: Traces, **options: Unpack[Inputs]) -> Timeline:
    """The trace with a `Critical path` lane on top. `query("critical_path", trace)` totals it."""
    from gpnpu_perf.analysis.replay.path_lane import with_path_lane

    return with_path_lane(one_run(trace, Options(options).inputs()))


@keeping_inputs()
def whatif(
    trace: Traces,
    machine: MachineLike = None,
    *,
    fix: str | Sequence[str] = (),
    earlier: "Mapping[Selector, Selector | None] | None" = None,
    split: "Mapping[Selector, int] | None" = None,
    pack: "Mapping[Selector, float] | None" = None,
    unpack_cycles: float | None = None,
    scale: "Mapping[Selector, float] | None" = None,
    remove: "Selection" = (),
    graph: bool = False,
    traced_on: MachineLike = None,
    output: Outputs = None,
    **options: Unpack[Predicting],
) -> "Prediction | CapturePrediction":
    """Replay a trace with a change: `whatif("trace.pb", ddr_axi_width=128).cycles`.

    `fix` makes the changes that `advise` finds, of one kind or several: `fix="launch_bound"`.

    A capture, or the ranks of a job, takes `scale`, `remove` and `graph`, and gives a
    `CapturePrediction`: `whatif("capture.json.gz", graph=True).predicted`.

    On a GPNPU, `machine` and its settings change the machine that the trace ran on. `traced_on`
    names that one for a Quadric trace or a kernel. Edits are made in the order of the arguments.
    `output` is where to write the predicted trace.
    """
    from gpnpu_perf.analysis.replay.by_trace import prediction_for
    from gpnpu_perf.analysis.replay.changes import Changes
    from gpnpu_perf.npu.kernel.rewrites.selectors import listed

    given, paths = Options(options), planned_traces(output)
    part = given.part()
    as_traced = Options(given.take(Reading) | given.take(Cores) | {"machine": traced_on})
    timeline = one_run(trace, replace(as_traced.inputs(), model=given.model()), about=part)
    edits = (scale or {}, listed(remove), graph, earlier or {}, split or {})
    kinds = list(map(str, listed(fix)))
    changes = Changes(*edits, machine, given.settings(), kinds, pack or {}, unpack_cycles)
    prediction = prediction_for(timeline, changes, part, machine_is_stated=traced_on is not None)
    if paths:
        write_traces(prediction.timeline, paths)
    return prediction


@keeping_inputs()
@progress("Drawing")
def plot(
    *traces: Traces,
    output: PathLike | None = None,
    notes: Mapping[Any, str] | None = None,
    arrows: Arrows = "gaps",
    memory: bool = False,
    **options: Unpack[Selecting],
) -> "Figure":
    """A panel per trace or job, on one shared window. `output` is a `.png` or `.svg` to write.

    `notes` maps a time, a pair of times or a slice's name to a text. `arrows` draws the
    dependencies behind the longest `gaps`, `all` of them, or `none`. `memory` adds a map of OCM and
    LRM under each simulated run.
    """
    from gpnpu_perf.analysis.panels import panels_of

    given = Options(options)
    require_picture_name(output)
    plan_outputs(output)
    part = given.part()
    timelines = runs_of(traces, given.inputs(), part)
    import_extra("matplotlib", "plot", "drawing a trace")
    from gpnpu_perf.render.plot.drawing import draw

    (panels, axis), maps = panels_of(timelines, part, notes, arrows), []
    if memory:
        from gpnpu_perf.analysis.memory_map import memory_maps

        maps = list(map(memory_maps, timelines, panels))
    return save_picture(draw(panels, axis, maps), output)


@keeping_inputs()
@progress("Writing the report")
def report(
    *traces: Traces,
    output: PathLike | None = None,
    ui: str = PUBLIC_UI,
    **options: Unpack[Selecting],
) -> str:
    """A self-contained HTML page for one trace, or for before and after. `output` saves it.

    Its button hands the typical step's trace to the Perfetto UI at `ui`.
    """
    from gpnpu_perf.render.html.report import report_page, require_page_name

    given = Options(options)
    if output is not None:
        require_page_name(output)
        plan_outputs(output)
    part = given.part()
    timelines = runs_of(traces, given.inputs(), part)
    html = report_page(timelines, part, ui)
    if output is not None:
        write_text(output, html)
    return html


def open_trace(
    trace: Traces,
    *,
    finding: int | None = None,
    plain: bool = False,
    ui: str = PUBLIC_UI,
    browser: bool = True,
    timeout: float | None = PATIENCE_SECONDS,
    **options: Unpack[Selecting],
) -> None:
    """Print a link to the trace in the Perfetto UI, open it, and return once the UI has the trace.

    The UI starts on the worst gap, or on the `finding` of that number, with the critical path and
    the findings pinned. `plain` leaves those out. The bytes go only to this computer's browser.
    """
    from gpnpu_perf.analysis.landing import landing_of, require_one_view
    from gpnpu_perf.render.ui.handover import origin_of, show_in_ui

    given = Options(options)
    origin_of(ui)
    require_one_view(part := given.part(), finding)
    landing = landing_of(one_run(trace, given.inputs(), about=part), part, finding, plain=plain)
    show_in_ui(landing, ui, browser=browser, timeout=timeout)
