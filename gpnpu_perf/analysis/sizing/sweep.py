"""A sweep: each point simulated through a store, a row for each, and notes on the plateaus."""

import math
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

from gpnpu_perf.analysis.sizing.grid import (
    BOTH_WAYS,
    COST,
    DIM,
    Cost,
    Point,
    Variant,
    pareto_front,
    parse_costs,
    require_given_once,
)
from gpnpu_perf.analysis.sizing.kernel_cache import KernelCache
from gpnpu_perf.analysis.sizing.parameters import built_for_each, keywords_per_point
from gpnpu_perf.common.errors import GpnpuError, notify, unknown_name
from gpnpu_perf.common.files import PathLike
from gpnpu_perf.inputs.kernels import PARAMETER, KernelLike, is_model, load_kernel
from gpnpu_perf.npu import sim
from gpnpu_perf.npu.kernel import Kernel
from gpnpu_perf.sql import Result
from gpnpu_perf.sql.tables.trace_set import OF_HIGHER_FLOOR
from gpnpu_perf.store.adding import Outcome, add
from gpnpu_perf.store.candidates import (
    Candidate,
    Tags,
    as_text,
    checked_tags,
    digest_of,
    file_digest,
)
from gpnpu_perf.store.index import Entry
from gpnpu_perf.store.workers import workers_at
from gpnpu_perf.store.writer import writer_of
from gpnpu_perf.trace.timeline import Timeline

NEARLY_FASTEST = 1.05
RATE, LATENCY = "inferences_per_second", "latency_microseconds"
Row = Mapping[str, Any]
_SAME = 1e-4  # rounding to whole cycles can move a result this much
# Each setting of the memory, and the bandwidth that it scales.
_OF_THE_MEMORY = {
    BOTH_WAYS: "ext_read_bw",
    "ext_read_bw": "ext_read_bw",
    "ext_write_bw": "ext_write_bw",
    "ddr_efficiency": "ext_read_bw",
}
_OF_THE_BUS = ("ddr_axi_width", "axi_efficiency")
_LIMITS = {
    "compute": "the array's compute is the limit",
    "memory": "the memory's bandwidth is the limit",
    "bus": "the bus (ddr_axi_width) is the limit",
    "host": "the host (host_microseconds, host_bw and host_threads) is the limit",
}
# Rough costs of a point, from which the store sizes each worker's batches.
_SECONDS_PER_POINT, _SECONDS_PER_INSTRUCTION, _COMPILING_SECONDS = 0.02, 5e-5, 0.3
_KERNELS_KEPT = 4  # by each worker, for its batch of points


def run_sweep(
    kernel: KernelLike,
    compiling: Mapping[str, Any],
    points: Sequence[Point],
    store: PathLike | None,
    level: sim.Level,
    tags: Tags,
    jobs: int | None,
    scheduler: str | None,
    costs: str | Iterable[str] = (),
) -> Result:
    """`compiling` has the keywords of `load_kernel`. With no `store`, a temporary one serves."""
    if level not in sim.LEVELS:
        raise GpnpuError(unknown_name("timeline level", level, sim.LEVELS))
    if store is None and scheduler is not None:
        raise GpnpuError("--scheduler needs a store that the workers share. Add -o STORE.")
    formulas = parse_costs(costs, points)
    # The figures are the same at every level, so a trace that nobody keeps can be the smallest.
    level = "coarse" if store is None else level
    candidates = list(_candidates(kernel, compiling, points, level, checked_tags(tags)))
    with ExitStack() as stack:
        folder = Path(store or stack.enter_context(tempfile.TemporaryDirectory()))
        workers = stack.enter_context(workers_at(scheduler, jobs))
        writer = stack.enter_context(writer_of(folder))
        outcomes = add(writer, candidates, workers, "Sweeping", _tell_each_note_once)
    rows = _summary_rows(points, outcomes, kept=store is not None)
    for note in _plateau_notes(points, rows, is_compiled=is_model(kernel)):
        notify(note)
    for note in _assumption_notes(points, outcomes):
        notify(note)
    if is_model(kernel) and (spill_note := _spill_note(str(kernel), compiling, points, outcomes)):
        notify(spill_note)
    if formulas:
        rows = _with_costs(points, rows, formulas)
    return Result.of_rows(list(rows[0]), [list(row.values()) for row in rows])


def _tell_each_note_once(notes: list[tuple[str, str]]) -> None:
    """A simulation's note names the machine or the type that it is about, so it needs no trace."""
    for note in dict.fromkeys(note for _, note in notes):
        notify(note)


def _candidates(
    given: KernelLike,
    compiling: Mapping[str, Any],
    points: Sequence[Point],
    level: sim.Level,
    tags: dict[str, str],
) -> Iterator[Candidate]:
    keywords = _keywords_per_variant(given, compiling, points)
    if points[0].variant.parameters:
        yield from _candidates_of_script(given, keywords, points, level, tags)
        return
    # Loading on a machine with ample memory finds faults in the model itself, which stop the
    # sweep. A model that only fails to fit one machine gets a note in that point's row.
    roomy = points[0].machine.with_settings(ocm_size="1024GB", lrm_size="1MB")
    kernel = load_kernel(given, roomy, **keywords[points[0].variant])
    source: Kernel | Path = kernel
    seconds = _SECONDS_PER_POINT
    if is_model(given):
        source, seconds = Path(str(given)).absolute(), seconds + _COMPILING_SECONDS
    content = file_digest(source) if isinstance(source, Path) else digest_of(kernel)
    options, name = digest_of(level, version("gpnpu-perf")), as_text(kernel.name)
    kernels = KernelCache(source, _KERNELS_KEPT)
    for point in points:
        own, deployment = keywords[point.variant], point.deployment
        digest = digest_of(content, own, point.machine, deployment)
        entry = Entry(
            as_text(f"{name}@{point.label}"), name, digest, options, {"kernel": name} | tags
        )
        steps = len(kernel.program) * deployment.cores * deployment.repeat
        simulating = partial(_simulated, kernels, own, point, level)
        yield Candidate(entry, simulating, seconds + _SECONDS_PER_INSTRUCTION * steps)


def _candidates_of_script(
    script: KernelLike,
    keywords: Mapping[Variant, dict[str, Any]],
    points: Sequence[Point],
    level: sim.Level,
    tags: dict[str, str],
) -> Iterator[Candidate]:
    """The script runs here, since a worker need not have what it imports."""
    kernels = built_for_each(script, keywords)
    name = next(as_text(one.name) for one in kernels.values() if isinstance(one, Kernel))
    for variant, same in groupby(points, lambda point: point.variant):
        own = tags | checked_tags({PARAMETER + key: value for key, value in variant.parameters})
        if isinstance(kernel := kernels[variant], Kernel):
            yield from _candidates(
                kernel, {}, [replace(p, variant=Variant()) for p in same], level, own
            )
        else:
            for point in same:
                entry = Entry(
                    as_text(f"{name}@{point.label}"), name, digest_of(point.label), "", own
                )
                yield Candidate(entry, partial(_refused, kernel), 0)


def _refused(reason: str) -> Timeline:
    raise GpnpuError(reason)


def _keywords_per_variant(
    given: KernelLike, compiling: Mapping[str, Any], points: Sequence[Point]
) -> dict[Variant, dict[str, Any]]:
    """The keywords of `load_kernel`: those that are fixed, and those that a point changes."""
    first, fixed_dims = points[0], dict(compiling.get("dims") or {})
    if first.variant == Variant():
        return {first.variant: dict(compiling)}
    if first.variant == Variant(parameters=first.variant.parameters):
        return keywords_per_point(compiling, points)
    if first.variant.parameters or not is_model(given):
        raise GpnpuError(
            "batch, quantize and dim.NAME change how a model is compiled. Sweep an .onnx model, "
            "or vary cores, repeat and a script's kernel.NAME."
        )
    from gpnpu_perf.npu.compiler.pipeline import batch_axis
    from gpnpu_perf.npu.compiler.precision import Precision

    fixed = [DIM + name for name in fixed_dims] + ["quantize"] * bool(compiling.get("quantize"))
    axis = None if first.variant.batch is None else batch_axis(str(given))
    require_given_once(fixed, first.typed)
    require_given_once([*fixed, *first.typed], [DIM + axis] if axis else [])
    keywords = {}
    for variant in {point.variant for point in points}:
        quantize = variant.quantize or compiling.get("quantize")
        Precision.of(first.machine, quantize, None, None)  # a wrong word stops the sweep
        dims = fixed_dims | dict(variant.dims) | ({axis: variant.batch} if axis else {})
        keywords[variant] = {**compiling, "quantize": quantize, "dims": dims}
    return keywords


def _simulated(
    kernels: KernelCache, compiling: Mapping[str, Any], point: Point, level: sim.Level
) -> Timeline:
    kernel = kernels.for_machine(point.machine, compiling)
    return sim.simulate(kernel, point.machine, level, deployment=point.deployment).timeline


def _summary_rows(
    points: Sequence[Point], outcomes: Sequence[Outcome], *, kept: bool
) -> list[dict[str, Any]]:
    """`kept` says whether the traces stay in a store, so that rows may name them."""
    figures = [outcome.entry.summary for outcome in outcomes]
    fastest = max((figure[RATE] for figure in figures if figure.get(RATE)), default=None)
    rows = []
    for point, outcome, figure in zip(points, outcomes, figures, strict=True):
        seconds, rate, latency = map(figure.get, ("seconds", RATE, LATENCY))
        failed = outcome.status == "failed"
        row = {
            "cycles": figure.get("total"),
            "microseconds": seconds and round(seconds * 1e6, 3),
            "slowdown": rate and fastest / rate,
            "floor": figure.get("floor"),
            "ratio": figure.get("ratio"),
            "trace": outcome.entry.trace if kept and not failed else None,
            "note": outcome.note if failed else None,
            RATE: rate,
            LATENCY: latency and round(latency, 3),
            "limited_by": figure.get("limited_by"),
            **{name: figure.get(name) for name in OF_HIGHER_FLOOR},
        }
        rows.append(point.values | row)
    return rows


def _with_costs(
    points: Sequence[Point], rows: list[dict[str, Any]], costs: Sequence[Cost]
) -> list[dict[str, Any]]:
    """The rows with a column for each cost, and `pareto`. A point that does not run has no cost."""
    ran = [n for n, row in enumerate(rows) if row[RATE]]
    values = [[cost.of(points[n], rows[n]) for cost in costs] for n in ran]
    front = pareto_front([rows[n][RATE] for n in ran], values) if ran else []
    columns = [COST + cost.name for cost in costs]
    rows = [row | dict.fromkeys(columns) | {"pareto": False} for row in rows]
    for n, own, is_on_front in zip(ran, values, front, strict=True):
        rows[n] |= dict(zip(columns, own, strict=True)) | {"pareto": is_on_front}
    return rows


def is_one_inference(rows: Sequence[dict[str, Any]]) -> bool:
    """Whether each run is a single inference with no host, so that its length says it all."""
    ran = (row for row in rows if row.get(RATE) and row[RATE] > 0)
    return all(abs(row[RATE] * row["microseconds"] / 1e6 - 1) < 0.01 for row in ran)


def numbers_first(value: Any) -> tuple[bool, Any]:
    """A key to sort a setting's values by, since a script's parameter may take words too."""
    return isinstance(value, str), value


def smallest_fast_points(rows: list[dict[str, Any]], names: list[str]) -> list[dict[str, Any]]:
    """The nearly fastest points that no other such point undercuts in every setting."""
    if not all(type(row[name]) in (int, float) for row in rows for name in names):
        return []
    least: list[dict[str, Any]] = []
    # In this order a point can only be undercut by an earlier one, so one pass finds the front.
    for row in sorted(rows, key=lambda row: [row[name] for name in names]):
        suffices = row["slowdown"] and row["slowdown"] <= NEARLY_FASTEST
        if suffices and not any(all(low[n] <= row[n] for n in names) for low in least):
            least.append(row)
    return least


def _plateau_notes(
    points: Sequence[Point], rows: Sequence[Row], *, is_compiled: bool
) -> Iterator[str]:
    """Per setting and limit, a sentence on the widest range where the setting changes nothing."""
    ran = [
        (point, row) for point, row in zip(points, rows, strict=True) if row["cycles"] is not None
    ]
    for name in points[0].values:
        lines: dict[tuple[Any, ...], list[tuple[Point, Row]]] = {}
        for point, row in ran:
            others = tuple(value for other, value in point.values.items() if other != name)
            lines.setdefault(others, []).append((point, row))
        found: dict[str, list[tuple[int, Point, Point]]] = {}
        for line in lines.values():
            line.sort(key=lambda each: numbers_first(each[0].values[name]))
            for is_flat, group in groupby(
                pairwise(line), lambda pair: _same(pair[0][1], pair[1][1])
            ):
                if is_flat and (steps := list(group)):
                    (low, row), (high, _) = steps[0][0], steps[-1][1]
                    reason = _reason(name, low, row, is_compiled)
                    found.setdefault(reason, []).append((len(steps), low, high))
        for reason, plateaus in found.items():
            _, low, high = max(plateaus, key=lambda plateau: plateau[0])
            ends = low.values[name], high.values[name]
            alike = sum((a.values[name], b.values[name]) == ends for _, a, b in plateaus)
            where = ""
            if alike < len(lines):
                beside = ", ".join(f"{n}={low.typed[n]}" for n in low.values if n != name)
                where = f" at {beside}" + (f" (and {alike - 1} more)" if alike > 1 else "")
            span = f"from {low.typed[name]} to {high.typed[name]}"
            yield f"{name} changes nothing {span}{where}: {reason}"


def _assumption_notes(points: Sequence[Point], outcomes: Sequence[Outcome]) -> Iterator[str]:
    """What the sweep holds fixed that makes a small machine look as good as a larger one."""
    ran = [
        (point, outcome.entry.summary)
        for point, outcome in zip(points, outcomes, strict=True)
        if outcome.entry.summary.get(RATE)
    ]
    if len({point.machine.ocm_size for point, _ in ran}) > 1 and not any(
        "repeat" in point.typed or point.deployment.is_pipeline for point, _ in ran
    ):
        yield (
            "each point loads all its weights, as a first inference does. To see what a larger "
            "OCM gains by keeping them, add --repeat 4"
        )
    for point, row in ran:
        if "ext_read_bw" in point.values and "ext_write_bw" not in point.typed:
            read, write = point.machine.ext_read_bw, point.machine.ext_write_bw
            spared = row["write_bytes"] * (1 / read - 1 / write)
            if spared > (NEARLY_FASTEST - 1) * row["seconds"]:
                yield (
                    f"writes stay at {write / 1e9:g}GBps while reads fall to "
                    f"{point.typed['ext_read_bw']}. For a memory that is as slow both ways, vary "
                    f"{BOTH_WAYS} in place of ext_read_bw"
                )
                break


def _spill_note(
    path: str, compiling: Mapping[str, Any], points: Sequence[Point], outcomes: Sequence[Outcome]
) -> str | None:
    """For the point that writes the most per inference, if ending its spills makes it faster."""
    from gpnpu_perf.npu.compiler.pipeline import spills_of

    figures = (outcome.entry.summary for outcome in outcomes)
    ran = [(point, row) for point, row in zip(points, figures, strict=True) if row.get(RATE)]
    if not ran:
        return None

    def written(entry: tuple[Point, Row]) -> tuple[int, float]:
        row = entry[1]  # rounded, so that the fastest of the points with one kernel is taken
        return round(row["write_bytes"] / (row[RATE] * row["seconds"]) / 1024), row[RATE]

    point, row = max(ran, key=written)
    keywords = _keywords_per_variant(path, compiling, points)[point.variant]
    if not (spills := spills_of(path, point.machine, **keywords)):
        return None
    unspilled = sim.simulate(spills.kernel, spills.machine, "coarse", deployment=point.deployment)
    rate, megabytes = unspilled.inferences_per_second, spills.machine.ocm_size >> 20
    if rate <= NEARLY_FASTEST * row[RATE]:
        return None
    where = ", ".join(f"{name}={point.typed[name]}" for name in point.values)
    return (
        f"spills lower the rate at {where}: {spills.share:.0%} of the DDR traffic is activations "
        f"that do not fit on chip. ocm_size={megabytes}MB ends them, and gives "
        f"{rate:,.1f} inferences a second, up from {row[RATE]:,.1f}"
    )


def _same(one: Row, other: Row) -> bool:
    """Latency may grow on a plateau, as it does when more cores share one full memory."""
    no_sooner = other[LATENCY] >= one[LATENCY] * (1 - _SAME)
    return math.isclose(one[RATE], other[RATE], rel_tol=_SAME) and bool(no_sooner)


def _reason(name: str, low: Point, row: Row, is_compiled: bool) -> str:
    machine = low.machine
    bus = f"{float(machine.bus_rate) * machine.clock / 1e9:,.1f} GB/s"
    if name in _OF_THE_MEMORY:
        if machine.memory_rate(getattr(machine, _OF_THE_MEMORY[name])) >= machine.bus_rate:
            return (
                f"the {machine.ddr_axi_width}-bit bus is the limit, at {bus} for each core. "
                "Raise ddr_axi_width too"
            )
    elif name in _OF_THE_BUS:
        fastest = machine.memory_rate(max(machine.ext_read_bw, machine.ext_write_bw))
        in_step = 1 if low.deployment.is_pipeline else low.deployment.cores
        if fastest <= machine.bus_rate * in_step:
            return "the memory is slower than the bus. Raise ext_read_bw and ext_write_bw too"
    elif name == "parallel" and low.deployment.cores == 1:
        return "one core has nothing to split"
    elif name == "repeat":
        return "the rate is steady already"
    elif name in ("ocm_size", "lrm_size"):
        if is_compiled:
            is_once = name == "ocm_size" and low.deployment.repeat == 1
            return "one inference needs no more" if is_once else "no more can stay on chip"
        return "the kernel fits already, and keeps the schedule that it was written with"
    return _LIMITS[row["limited_by"]]
