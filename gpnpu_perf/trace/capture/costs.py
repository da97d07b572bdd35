"""What a PyTorch op must compute and move, from its recorded shapes, as args of its activities."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import msgspec
import numpy as np

from gpnpu_perf.trace.capture import formulas, hardware
from gpnpu_perf.trace.capture.formulas import ARGS, Call, Cost, Tensor, UnknownCost
from gpnpu_perf.trace.capture.host import HOST_OP, LAUNCH_ID, OP_ID
from gpnpu_perf.trace.capture.kinds import CATEGORY, ON_MATRICES, PRECISION
from gpnpu_perf.trace.capture.patterns import Regex, load_patterns
from gpnpu_perf.trace.timeline import Array, Column, Core, NewArgs, Role, Timeline
from gpnpu_perf.trace.timeline.args import SparseColumn
from gpnpu_perf.trace.timeline.grouping import (
    distinct_rows,
    factorize,
    factorize_rows,
    group_slices,
    integers_at,
    is_among,
    look_up,
    texts_at,
    texts_that,
)

FLOPS, BYTES, PEAK = "gpnpu_op_flops", "gpnpu_op_bytes", "gpnpu_op_peak"
SHAPE, DTYPE, NOTE = "gpnpu_op_shape", "gpnpu_op_dtype", "gpnpu_op_note"
_MOST = 1 << 56  # operations or bytes of one call; more is a damaged record
_MOST_OPERANDS = 4
_BORROWED = "in a graph: its op and shape are those of an eager launch of the same kernel and grid"
# A grid does not show a matmul's depth, but its time does. One shape varies less than this.
_MOST_RATIO_TO_EAGER = 1.3
_FUSED = "a fused kernel: its FLOPs are unknown, and its bytes are those of its arguments"


class _Patterns(msgspec.Struct, forbid_unknown_fields=True):
    graph_launch: Regex
    fused_kernel: Regex
    fused_indexing: Regex
    fused_shrinking: Regex
    fused_creating: Regex
    #: By formula: an op's name, and its signature.
    by_name: dict[str, dict[str, str]]
    #: By formula: a signature, and the aten ops that have it.
    by_signature: dict[str, dict[str, str]]


_PATTERNS = load_patterns(__file__, _Patterns)


@dataclass(frozen=True)
class _Facts:
    """The args of one kind of call. None is unknown."""

    flops: int | None = None
    nbytes: int | None = None
    peak: int | None = None  # operations a second
    shape: str | None = None
    dtype: str | None = None
    note: str | None = None


def with_op_costs(timeline: Timeline) -> Timeline:
    """The timeline with these args, deferred. It must have its host facts and devices' names."""
    keys = (FLOPS, BYTES, PEAK, SHAPE, DTYPE, NOTE)
    timeline = timeline.with_deferred_args(keys, partial(_cost_columns, timeline))
    lent = (*keys, HOST_OP, CATEGORY)
    return timeline.with_deferred_args(lent, partial(_columns_in_graphs, timeline, lent))


def _cost_columns(timeline: Timeline) -> NewArgs:
    """Each call's cost, shared among the kernels that it launched, and the peak that applies."""
    rows, call, op_of_call = _calls_with_kernels(timeline)
    if not len(rows):
        return {}
    slices, strings = timeline.slices, timeline.strings
    category, precision = map(Column.texts, timeline.args.columns(CATEGORY, PRECISION, rows=rows))
    is_tf32 = texts_that(timeline, precision, "tf32".__eq__)
    uses_tf32 = np.bincount(call, is_tf32) > 0
    record, records = group_slices(timeline, op_of_call, ARGS)
    kind, kinds = distinct_rows(record[call], uses_tf32[call].astype(int), slices.core[rows])
    facts = [
        _facts(records[at], bool(tf32), timeline.cores[core], timeline.ticks_per_second)
        for at, tf32, core in kinds
    ]
    # A matmul's work is in its matrix kernels. Its memsets and copies only take time.
    on_matrices = texts_that(timeline, category, ON_MATRICES.__contains__)
    works = np.where(np.bincount(call, on_matrices)[call] > 0, on_matrices, category >= 0)
    weight = (slices.end[rows] - slices.start[rows] + 1.0) * works

    def integers(name: str, *, shared: bool) -> SparseColumn:
        stated = (getattr(f, name) for f in facts)
        values = np.array([-1 if n is None else n for n in stated], np.int64)[kind]
        values = np.where(values >= 0, _shares(values, call, weight), -1) if shared else values
        return integers_at(rows, values)

    def texts(name: str) -> SparseColumn:
        return texts_at(rows, strings.intern_all(getattr(f, name) for f in facts)[kind])

    return {
        FLOPS: integers("flops", shared=True),
        BYTES: integers("nbytes", shared=True),
        PEAK: integers("peak", shared=False),
        SHAPE: texts("shape"),
        DTYPE: texts("dtype"),
        NOTE: texts("note"),
    }


def _calls_with_kernels(timeline: Timeline) -> tuple[Array, Array, Array]:
    """The activities of the op calls that run a kernel, in the order of their calls.

    Also each activity's call, and each call's slice. A call's copies and memsets count, as a
    matmul's time includes the clearing of its workspace.
    """
    slices = timeline.slices
    is_copy = is_among(slices.role, (Role.OFF_CHIP_READ, Role.OFF_CHIP_WRITE))
    rows = np.flatnonzero(is_copy | (slices.role == Role.COMPUTE))
    op, has_op = timeline.args.column(OP_ID, rows).integers()
    has_op &= (op >= 0) & (op < len(slices)) & (slices.core.take(op, mode="clip") < 0)
    rows, op = rows[has_op], op[has_op]
    has_kernel = np.zeros(len(slices), bool)
    has_kernel[op[~is_copy[rows]]] = True
    kept = np.flatnonzero(has_kernel[op])
    kept = kept[np.argsort(op[kept], kind="stable")]
    call, examples = factorize(op[kept])
    return rows[kept], call, op[kept[examples]]


def _shares(total: Array, call: Array, weight: Array) -> Array:
    """Each call's total, split among its activities by their weights.

    The running share is rounded, and not each part, so that the parts add up exactly.
    """
    is_first, is_last = np.diff(call, prepend=-1) != 0, np.diff(call, append=-1) != 0
    running = np.cumsum(weight)
    running -= (running - weight)[is_first][call]
    whole = running[is_last][call]
    so_far = np.where(running == whole, total, (total * running / whole).astype(np.int64))
    return np.asarray(so_far - np.where(is_first, 0, np.roll(so_far, 1)))


def _columns_in_graphs(timeline: Timeline, keys: tuple[str, ...]) -> NewArgs:
    """A graph records no ops, so its kernels take these args from their eager twins."""
    replayed, twin = _eager_twins(timeline)
    if not len(replayed):
        return {}
    lent = timeline.args.columns(*keys, rows=twin)
    columns = {key: SparseColumn(replayed, c) for key, c in zip(keys, lent, strict=True)}
    note = columns[NOTE].column.texts()
    note[note < 0] = timeline.strings.intern(_BORROWED)
    return columns | {NOTE: texts_at(replayed, note)}


def _eager_twins(timeline: Timeline) -> tuple[Array, Array]:
    """The kernels in graphs that have a twin, and the twin of each.

    A twin is the same kernel with the same grid, in an op with shapes. All such must be in one op
    with one shape, and the kernel must take about as long as they do.

        eager    gemm, grid 64, mm 8x512, 10 µs    add, grid 8, add 8x512    add, grid 8, add 4096
        graph    gemm, grid 64, 11 µs: a twin      gemm, grid 64, 30 µs: no  add, grid 8: no
    """
    slices, args = timeline.slices, timeline.args
    if not args.has("grid") or not args.has(ARGS[0]):
        return np.empty(0, int), np.empty(0, int)
    rows = np.flatnonzero(slices.role == Role.COMPUTE)
    rows = rows[args.column("grid", rows).present]
    graph, launch, op = args.columns("graph id", LAUNCH_ID, OP_ID, rows=rows)
    launch_name = np.where(launch.present, slices.name[launch.values], -1)
    in_graph = texts_that(timeline, launch_name, _PATTERNS.graph_launch.search)
    in_graph |= graph.integers()[0] > 0
    is_eager = ~in_graph & op.present
    if not in_graph.any() or not is_eager.any():
        return rows[:0], rows[:0]
    layout = (column.values for column in args.columns("grid", "block", rows=rows))
    kernel, examples = factorize_rows([slices.core[rows], slices.name[rows], *layout])
    duration = slices.end[rows] - slices.start[rows]
    call, _ = group_slices(timeline, op.values[is_eager], ARGS[:2])

    def range_of(values: Array) -> tuple[Array, Array]:
        """Per row, the least and the most among the eager launches of its kernel."""
        least, most = np.full(len(examples), np.inf), np.full(len(examples), -np.inf)
        np.minimum.at(least, kernel[is_eager], values.astype(float))
        np.maximum.at(most, kernel[is_eager], values.astype(float))
        return least[kernel], most[kernel]

    shortest, longest = range_of(duration[is_eager])
    has_twin = in_graph & np.equal(*range_of(call))
    has_twin &= duration * _MOST_RATIO_TO_EAGER >= shortest
    has_twin &= duration <= longest * _MOST_RATIO_TO_EAGER
    return rows[has_twin], rows[is_eager][look_up(kernel[has_twin], kernel[is_eager])]


def _facts(record: dict[str, Any], uses_tf32: bool, core: Core, ticks_per_second: int) -> _Facts:
    if ARGS[0] not in record:
        return _Facts(note="shapes not recorded: profile with record_shapes=True")
    formula, signature = _formula_for(record["name"])
    call = Call(record, signature)
    shown = _shapes_text([tensor for tensor in call.arguments if tensor and tensor.shape])
    if formula is None:
        return _Facts(shape=shown, note="no formula for this op: see host_ops for its time")
    try:
        cost = formula(call)
    except UnknownCost as reason:
        return _Facts(shape=shown, note=str(reason))
    if max(cost.flops or 0, cost.nbytes) > _MOST:
        return _Facts(shape=shown, note="its recorded shapes are too large to be true")
    shown = _shapes_text(cost.operands)
    if not call.has_types:
        note = "NVTX ranges have no dtypes, so no bytes or peak: PyTorch's profiler records them"
        return _Facts(cost.flops, shape=shown, note=note)
    as_tf32 = uses_tf32 and cost.on_matrix_units and cost.dtype == "fp32"
    dtype = "tf32" if as_tf32 else cost.dtype
    peak = hardware.flops_per_second(
        core, dtype if cost.on_matrix_units else "fp32", ticks_per_second
    )
    caveat = _FUSED if cost.flops is None else None
    return _Facts(cost.flops, cost.nbytes, peak, shown, dtype, caveat)


def _formula_for(name: str) -> tuple[Callable[[Call], Cost] | None, str]:
    if not _PATTERNS.fused_kernel.match(name):
        return _known().get(name, (None, ""))
    formula = partial(
        formulas.fused,
        indexes=bool(_PATTERNS.fused_indexing.search(name)),
        shrinks=bool(_PATTERNS.fused_shrinking.search(name)),
        creates=bool(_PATTERNS.fused_creating.search(name)),
    )
    return formula, ""


@cache
def _known() -> dict[str, tuple[Callable[[Call], Cost], str]]:
    known = {
        op: (getattr(formulas, formula), signature)
        for formula, ops in _PATTERNS.by_name.items()
        for op, signature in ops.items()
    }
    return known | {
        f"aten::{op}{in_place}": (getattr(formulas, formula), signature)
        for formula, signatures in _PATTERNS.by_signature.items()
        for signature, ops in signatures.items()
        for op in ops.split()
        for in_place in ("", "_")
    }


def _shapes_text(tensors: list[Tensor]) -> str | None:
    """As in `8944x1024, 1024x2816`."""
    texts = ["x".join(map(str, tensor.shape)) or "1" for tensor in tensors]
    return ", ".join(texts[:_MOST_OPERANDS] + ["..."] * (len(texts) > _MOST_OPERANDS)) or None
