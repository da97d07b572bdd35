"""What an argument stands for: trace files, a store, a run in memory, or a kernel to simulate."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from gpnpu_perf.common.errors import GpnpuError, listed, notify
from gpnpu_perf.common.files import PathLike, peek_input, read_text
from gpnpu_perf.inputs.kernels import (
    KernelLike,
    Model,
    is_model,
    is_script,
    load_kernel,
    options_for,
    show_warnings,
)
from gpnpu_perf.machine import load_machine
from gpnpu_perf.store.address import store_address
from gpnpu_perf.trace import ReadOptions, reading
from gpnpu_perf.trace.discovery import file_of, trace_files
from gpnpu_perf.trace.formats.source import Source, head_text
from gpnpu_perf.trace.timeline import Timeline

if TYPE_CHECKING:
    from gpnpu_perf.store.reading import Stored


class HasTimeline(Protocol):
    @property
    def timeline(self) -> Timeline: ...


TraceLike: TypeAlias = "Timeline | HasTimeline | KernelLike"
Traces: TypeAlias = "TraceLike | Iterable[Traces]"

_KERNEL_FORMAT = re.compile(r'"format"\s*:\s*"gpnpu-kernel"')
_KERNEL_HEAD_BYTES = 4096  # we write the format first, and sorted keys put it second
# In the manifest of a capture that we wrote, and of one that we also merged or replayed.
_HOSTED = (b'"hosted":true', b'\\"hosted\\":true')
_LATER_STAGES = (b"gpnpuJob", b"this run is a prediction")


@dataclass(frozen=True)
class InputOptions:
    """How to read the traces among the arguments, and how to simulate the kernels."""

    reading: ReadOptions = field(default_factory=ReadOptions)  # its machine runs the kernels too
    model: dict[str, Any] = field(default_factory=dict)  # keywords of `load_kernel`
    deployment: dict[str, Any] = field(default_factory=dict)  # keywords of `Deployment`
    is_for_duckdb: bool = False  # which then loads while the traces are read


def resolved(
    traces: Traces, options: InputOptions, beside: Traces = ()
) -> list[PathLike | Timeline]:
    """Each argument as a path to read, or as a timeline. Kernels and models are simulated.

    `beside` has all of the command's arguments, if `traces` are only some of them.
    """
    if not (arguments := list(flattened(traces))):
        raise GpnpuError("no trace was given. Name a file, a folder, a glob or a store.")
    every = [*flattened(beside)] or arguments
    kernels = list(filter(_is_kernel, every))
    _require_scripts_meant(kernels, len(every))
    if options.is_for_duckdb and not kernels:  # a script's folder must not get in its imports' way
        from gpnpu_perf.sql.duck.connecting import connect_ahead

        connect_ahead()
    if not kernels and (options.model or options.deployment):
        names = ", ".join([*options.model, *options.deployment])
        notify(f"{names} can have no effect, since no kernel or model was given")
    if len(kernels) == len(every) and (options.reading.lanes or options.reading.peak_flops):
        notify("--lanes and --peak-flops have no effect, since a kernel is simulated")

    def one(given: Any) -> PathLike | Timeline:
        if any(given is kernel for kernel in kernels):
            model = options_for(given, kernels, options.model)
            return _simulated(given, replace(options, model=model))
        if isinstance(given, str | os.PathLike):
            return given
        timeline = timeline_in(given, options.reading)
        # A timeline's own notes were shown when it was read.
        return timeline if timeline is given else with_notes_shown(timeline)

    return list(map(one, arguments))


def flattened(traces: Traces) -> Iterator[TraceLike]:
    if isinstance(traces, Iterable) and not isinstance(traces, str | os.PathLike):
        for trace in traces:
            yield from flattened(trace)
    else:
        yield traces


def with_notes_shown(timeline: Timeline) -> Timeline:
    """Tell the user what was repaired or assumed in reading it, and hand the timeline on."""
    for message in (*timeline.notices, *timeline.notes):
        notify(f"{timeline.name}: {message}")
    return timeline


def timeline_in(run: object, options: ReadOptions) -> Timeline:
    """Of a run that is in memory, on which the options can have no effect."""
    timeline = run if isinstance(run, Timeline) else getattr(run, "timeline", None)
    if not isinstance(timeline, Timeline):
        raise GpnpuError(
            f"a {type(run).__name__} is not a trace. Pass a path, or what simulate() returns."
        )
    if options != ReadOptions():
        notify(f"{timeline.name}: it is in memory, so the lanes or machine given are ignored")
    return timeline


def open_store(folder: Path, selector: str | None, options: ReadOptions) -> "Stored":
    from gpnpu_perf.store.reading import Stored

    if options != ReadOptions():
        notify(
            f"{folder}: --lanes and machine flags do not change stored traces. "
            "Give them to `store add` with the original files, which it then reads again"
        )
    stored = Stored(folder, selector)
    if names := [entry.trace for entry in stored.entries if entry.is_read_otherwise_now]:
        notify(
            f"{folder}: an earlier release read {listed(names, 3)}, so some collectives, regions "
            "and links may be missing. Add each trace again, with the flags that it had"
        )
    return stored


def files_of(given: PathLike) -> list[str]:
    """The traces in a folder, a glob or an archive, or else the file itself."""
    return without_our_outputs(trace_files(given))


def without_our_outputs(files: Sequence[str]) -> list[str]:
    """Less each converted, merged or predicted trace whose capture is among the files too."""
    stages = {file: _stage(file) for file in files} if len(files) > 1 else {}
    if len(set(stages.values())) < 2:
        return list(files)
    from gpnpu_perf.trace.capture.job.runs import is_made_from

    @lru_cache(2)
    def peeked(file: str) -> Timeline | None:
        """In a context of its own it is no input, so a command may write its output again."""
        with suppress(GpnpuError):  # reading it in earnest says why
            return Context().run(reading.read_trace, file)
        return None

    def is_output(file: str) -> bool:
        sources = (peeked(other) for other in files if stages[other] < stages[file])
        output = peeked(file) if stages[file] > min(stages.values()) else None
        return output is not None and any(s and is_made_from(output, s) for s in sources)

    outputs = list(filter(is_output, stages))
    if outputs:
        notify(f"made by gpnpu-perf from the other traces, so skipped: {listed(outputs, 5)}")
    return [file for file in files if file not in outputs]


def _stage(file: str) -> int:
    """0 for a profiler's own file, and one more for each of writing, merging and replaying it."""
    with suppress(GpnpuError):
        if (path := file_of(file)).is_file():  # to look into a pipe would use up its start
            with peek_input(path) as opened:
                head = Source(opened, path.name).head
            if any(mark in head for mark in _HOSTED):
                return 1 + sum(mark in head for mark in _LATER_STAGES)
    return 0


def _is_kernel(given: object) -> bool:
    """Only the argument itself counts, so nothing in a folder, glob or archive is ever run."""
    if not isinstance(given, str | os.PathLike):
        if isinstance(given, Timeline) or hasattr(type(given), "timeline"):
            return False
        from gpnpu_perf.npu.kernel import Kernel, KernelBuilder

        return isinstance(given, Kernel | KernelBuilder)
    path = Path(given)
    if os.path.isfile(path):  # noqa: PTH113 (it never raises)
        if path.suffix.lower() != ".json":
            return path.suffix.lower() in (".py", ".onnx")
        with suppress(GpnpuError), peek_input(path) as file:  # reading it in earnest says why not
            text = head_text(file.read(_KERNEL_HEAD_BYTES))
            return bool(_KERNEL_FORMAT.search(re.split(r'"(?:ph|traceEvents)"', text)[0]))
        return False
    if os.path.lexists(path) or path.suffix or glob.has_magic(str(given)) or store_address(given):
        return False
    from gpnpu_perf.npu.kernel.library import built_in_names

    return str(given).partition(":")[0].lower() in built_in_names()


def _require_scripts_meant(kernels: Sequence[object], arguments: int) -> None:
    """The shell turns `logs/*` into names, and a training script among them must not run.

    trace.json train.py             refused: it does not use this package
    0.json 1.json kernel.py         refused: several traces and a script are a folder's files
    trace.json kernel.py            before and after
    """
    is_mixed = arguments > max(2, len(kernels))
    for given in kernels if arguments > 1 else ():
        if is_script(given) and (is_mixed or "gpnpu_perf" not in read_text(str(given))):
            raise GpnpuError(
                f"{given}: this script may have come from a glob, so it was not run. Leave it out, "
                "or if it is a kernel, write its trace with `sim` first."
            )


def _simulated(kernel: KernelLike, options: InputOptions) -> Timeline:
    from gpnpu_perf.npu import sim

    machine = load_machine(options.reading.target, **options.reading.settings)
    deployment = sim.Deployment(**options.deployment)
    loaded = load_kernel(kernel, machine, **options.model)
    run = sim.simulate(loaded, machine, "standard", check=True, deployment=deployment)
    show_warnings(run)
    if not isinstance(kernel, str | os.PathLike):
        return run.timeline
    runs_once = is_model(kernel) and deployment.cores == deployment.repeat == 1
    model = Model(kernel, options.model, loaded.batch) if runs_once else None
    return replace(run.timeline, name=str(kernel), model=model)
