"""A file to a timeline. The content decides the format, never the name."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache

from gpnpu_perf.common.errors import GpnpuError, notify
from gpnpu_perf.common.files import PathLike, open_input
from gpnpu_perf.common.progress import progress
from gpnpu_perf.trace.capture.engines import with_engine_facts, with_engine_path
from gpnpu_perf.trace.capture.graph import CRITICAL
from gpnpu_perf.trace.dialects import ReadOptions, assign_roles, native
from gpnpu_perf.trace.discovery import file_of
from gpnpu_perf.trace.formats import chrome, perfetto
from gpnpu_perf.trace.formats.loops.events import TooDeep
from gpnpu_perf.trace.formats.loops.json_text import MAX_NESTING
from gpnpu_perf.trace.formats.registry import Format, format_of, formats
from gpnpu_perf.trace.formats.source import Source, is_archive
from gpnpu_perf.trace.timeline import Timeline
from gpnpu_perf.trace.timeline.loops.buffers import COMPILED

_EXACT_IN_A_DOUBLE_NS = 10**14  # trace_processor reads JSON's times as doubles


@dataclass(frozen=True)
class Parsed:
    """What a file holds, before any option or dialect has a say."""

    timeline: Timeline
    revision: int  # see `dialects.native`
    differences: str  # what trace_processor reads otherwise, and how often
    trace_processor_loses_slices: bool


def read_trace(path: PathLike, options: ReadOptions | None = None) -> Timeline:
    """Its `notices` and `notes` say what was repaired or assumed; showing them is the caller's."""
    with opened(path) as source:
        return interpret(parse(source, str(path)), options or ReadOptions())


@contextmanager
def opened(path: PathLike) -> Iterator[Source]:
    """An error in reading it gets the file's name."""
    _mention_if_uncompiled()
    real = file_of(path)
    with open_input(real) as file, progress(f"Reading {real.name}"):
        try:
            yield Source(file, real.name, real)
        except GpnpuError as error:
            raise GpnpuError(f"{path}: {error}") from None
        except TooDeep:
            raise GpnpuError(
                f"{path}: a value in it is nested past the limit of {MAX_NESTING} levels. "
                "Flatten that value."
            ) from None
        except MemoryError:
            raise GpnpuError(
                f"{path}: not enough memory to read it. Free some, or capture a shorter run."
            ) from None


def parse(source: Source, name: str) -> Parsed:
    """The format gives the slices."""
    file_format = format_of(source.head)
    if file_format is None:
        raise GpnpuError(_why_unreadable(source))
    timeline, revision = replace(_read(source, file_format), name=name), native.REVISION
    if is_native := native.is_native(timeline):
        timeline, revision = native.restored(timeline)
    if source.path and _perfetto_reads_all(source, file_format, timeline, is_native):
        timeline = replace(timeline, loadable_file=source.path.resolve())
    # A tid of 0 is read as the file states it, so there is nothing to check or to do.
    news = (f"{what}: {n:,}" for what, n in (+source.differences).items() if "tid 0" not in what)
    return Parsed(timeline, revision, "; ".join(news), source.trace_processor_loses_slices)


def interpret(parsed: Parsed, options: ReadOptions) -> Timeline:
    """The dialect gives the slices their roles, and `capture` what follows."""
    timeline = native.upgraded(parsed.timeline, parsed.revision)
    is_worked_out = bool(timeline.cores)  # when we wrote it

    timeline = assign_roles(timeline, options)

    if not is_worked_out and any(core.hosted for core in timeline.cores):
        from gpnpu_perf.trace.capture.facts import with_capture_facts, with_graph

        timeline = with_graph(with_capture_facts(timeline, options))
    if not is_worked_out or options.lanes is not None:
        timeline = with_engine_facts(timeline)
    elif not timeline.args.has(CRITICAL):  # a stream's, or one from before such paths were found
        timeline = with_engine_path(timeline)
    return _with_differences(timeline, parsed)


def _read(source: Source, file_format: Format) -> Timeline:
    timeline = file_format.read(source)
    notices = tuple(f"{what}: {count:,}" for what, count in source.counts.items() if count)
    if not len(timeline.slices) and not len(timeline.counters.ns):
        damage = [*source.losses, *(n for n in notices if "invalid" in n or "malformed" in n)]
        if damage:
            raise GpnpuError(f"no whole event is in it; {damage[0]}.")
    is_at_risk = file_format is perfetto.FORMAT and source.trace_processor_loses_slices
    return replace(
        timeline,
        incomplete=bool(source.losses),
        slices_at_risk=len(timeline.slices) * is_at_risk,
        notes=(*timeline.notes, *source.losses),
        notices=(*timeline.notices, *notices),
    )


def _with_differences(timeline: Timeline, parsed: Parsed) -> Timeline:
    """With roles, the reports are what is read, and they are the same on both engines."""
    engines_differ = parsed.trace_processor_loses_slices and timeline.loadable_file is not None
    if (timeline.cores and not engines_differ) or not (counts := parsed.differences):
        return timeline
    notice = f"trace_processor reads this file differently. For DuckDB and the reports, {counts}"
    return replace(timeline, notices=(*timeline.notices, notice))


def _perfetto_reads_all(
    source: Source, file_format: Format, timeline: Timeline, is_native: bool
) -> bool:
    """It drops overlapping slices from others' JSON, and refuses much that we repair."""
    if source.losses or not source.size or source.compressions not in ([], ["gzip"]):
        return False
    if source.trace_processor_loses_slices and not source.has_other_packets:
        return False
    if file_format is chrome.FORMAT:
        times_are_exact = timeline.unit != "ns" or timeline.origin_ns < _EXACT_IN_A_DOUBLE_NS
        return is_native and times_are_exact and not source.counts.total()
    return is_native or file_format is perfetto.FORMAT


def _why_unreadable(source: Source) -> str:
    if source.losses:
        return "its compressed data is cut short or damaged. Copy or capture it again."
    if not source.head.strip():
        return "the file is empty. Write or capture the trace again."
    if is_archive(source.head):
        return "this archive is in a pipe, or in another archive. Save it as a file, and pass that."
    if source.name.endswith((".onnx", ".py")):
        return "this is a kernel or model, not a trace. Simulate it first with `gpnpu-perf sim`."
    titles = [known.title for known in formats() if known.title]
    *others, last = titles[::-1]  # the most general comes last there
    return (
        f"not a trace, or cut within its first bytes. Pass {', '.join(others)} or {last}, "
        "plain or under gzip, zstd, zip or tar."
    )


@cache
def _mention_if_uncompiled() -> None:
    if not COMPILED:
        notify("the readers are not compiled, so they are slow. Reinstall with a C compiler")
