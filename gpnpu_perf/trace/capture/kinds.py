"""What kind of work each kernel or XLA op is, and what its name says of how it does that work."""

import re
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Literal, TypeVar

import msgspec
import numpy as np

from gpnpu_perf.common.symbols import function_name, signature
from gpnpu_perf.trace.capture.host import HOST_OP
from gpnpu_perf.trace.capture.patterns import Regex, load_patterns
from gpnpu_perf.trace.timeline import NewArgs, Role, Timeline
from gpnpu_perf.trace.timeline.args import SparseColumn
from gpnpu_perf.trace.timeline.grouping import group_slices, integers_at, texts_at

CATEGORY, FUSED_BY = "gpnpu_category", "gpnpu_fused_by"
TENSOR_CORES, PRECISION = "gpnpu_tensor_cores", "gpnpu_precision"

Category = Literal[
    "matmul", "convolution", "attention", "normalization", "elementwise", "reduction", "other"
]
ON_MATRICES = ("matmul", "convolution", "attention")
_MOST_PARTS = 16  # of a name. Later ones are details, such as a matmul's epilogue
_Value = TypeVar("_Value")


class _Patterns(msgspec.Struct, forbid_unknown_fields=True):
    aten_ops: list[tuple[Category, Regex]]
    aten_loop: Regex
    hlo_ops: list[tuple[Category, Regex]]
    kernels: list[tuple[Category, Regex]]
    fused_by: list[tuple[str, Regex]]
    tensor_cores: list[tuple[bool, Regex]]
    precision: list[tuple[str, Regex]]


@cache
def _patterns() -> _Patterns:
    return load_patterns(__file__, _Patterns)


@dataclass(frozen=True)
class Kernel:
    """None is what the name does not say. The last two are only for work on matrices."""

    category: Category
    fused_by: str | None = None  # `compiler` or `hand`
    tensor_cores: bool | None = None
    precision: str | None = None


def with_kinds(timeline: Timeline) -> Timeline:
    """The timeline with these args on its compute, deferred. It must have its host facts."""
    keys = (CATEGORY, FUSED_BY, TENSOR_CORES, PRECISION)
    return timeline.with_deferred_args(keys, partial(_kind_columns, timeline))


def _kind_columns(timeline: Timeline) -> NewArgs:
    rows = np.flatnonzero(timeline.slices.role == Role.COMPUTE)
    if not len(rows):
        return {}
    group, records = group_slices(timeline, rows, (HOST_OP, "hlo_category", "hlo_op"))
    describe = _of_xla if timeline.facts.is_compiled else _of_launch
    kernels = [describe({key: str(text) for key, text in record.items()}) for record in records]

    def texts(field: str) -> SparseColumn:
        ids = timeline.strings.intern_all(getattr(kernel, field) for kernel in kernels)
        return texts_at(rows, ids[group])

    on_cores = np.array([-1 if k.tensor_cores is None else k.tensor_cores for k in kernels], int)
    return {
        CATEGORY: texts("category"),
        FUSED_BY: texts("fused_by"),
        TENSOR_CORES: integers_at(rows, on_cores[group]),
        PRECISION: texts("precision"),
    }


def _of_launch(record: dict[str, str]) -> Kernel:
    return kernel_named(record["name"], record.get(HOST_OP, ""))


def kernel_named(name: str, op: str = "") -> Kernel:
    """An ATen op does one thing, so it decides. Any other may wrap a whole layer, so it comes last.

    ampere_sgemm_64x32_nn    under aten::cudnn_convolution    convolution
    layer_norm_fwd           under _LayerNormLinear           normalization
    _fwd_kernel              under _attention                 attention
    """
    patterns = _patterns()
    category = _first(patterns.aten_ops, op)
    if category in ON_MATRICES and patterns.aten_loop.match(function_name(name)):
        category = "elementwise"
    return _described(name, category or _category_of(name) or _category_of(op) or "other")


def _of_xla(record: dict[str, str]) -> Kernel:
    """On a TPU the slice is the HLO op. On a GPU it is a kernel, which names its HLO op."""
    name, place = record["name"], record.get(HOST_OP, "")
    hlo = f"{record.get('hlo_category', '')};{record.get('hlo_op', name)};{place}"
    category = _first(_patterns().hlo_ops, hlo) or _category_of(name) or _category_of(place)
    return replace(_described(name, category or "other"), fused_by="compiler")


@cache
def _category_of(name: str) -> Category | None:
    """The function decides, or if it is a mere wrapper, its first argument that tells."""
    return _first(_patterns().kernels, *re.findall(r"[^<>(), ]+", signature(name))[:_MOST_PARTS])


@cache
def _described(name: str, category: Category) -> Kernel:
    patterns, whole = _patterns(), signature(name)
    by_kind = "hand" if category in ("attention", "normalization") else None
    fused_by = _first(patterns.fused_by, whole) or by_kind
    if category not in ON_MATRICES:
        return Kernel(category, fused_by)
    return Kernel(
        category, fused_by, _first(patterns.tensor_cores, whole), _first(patterns.precision, whole)
    )


def _first(rules: list[tuple[_Value, Regex]], *texts: str) -> _Value | None:
    """The value of the first rule that fits, trying all rules on each text in turn."""
    return next((value for text in texts for value, regex in rules if regex.search(text)), None)
