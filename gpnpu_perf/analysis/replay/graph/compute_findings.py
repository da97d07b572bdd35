"""Findings in which a GPU's or TPU's own kernels could be faster, and remarks where they cannot.

A kernel's slowness is blamed on one cause only, so that two findings do not claim the same time.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gpnpu_perf.analysis.replay.finding import ALONE, UPPER_BOUND, Fix
from gpnpu_perf.analysis.replay.graph.edits import Edit
from gpnpu_perf.analysis.replay.graph.judging import NAMES, Judge, counted, times
from gpnpu_perf.analysis.replay.remedies import remedy
from gpnpu_perf.sql.lang.catalog import parse, saved_query
from gpnpu_perf.trace.capture import costs, hardware, kinds
from gpnpu_perf.trace.capture.graph.streams import PATTERNS
from gpnpu_perf.trace.capture.host import HOST_OP, SET_UP, HostKind, Nesting
from gpnpu_perf.trace.capture.patterns import Regex
from gpnpu_perf.trace.graph import NONE
from gpnpu_perf.trace.timeline import Array, Role, is_transfer
from gpnpu_perf.trace.timeline.grouping import Lookup, factorize, texts_that

_FAR_FROM_ROOFLINE = 0.7  # of its peak. A well-tuned kernel reaches little more
#: With nothing left to fuse or pad, libraries' kernels reach between this and the share above.
_USUAL_AT_LEAST = 0.35
_SMALL_MICROSECONDS = 20  # a kernel takes a few µs to fill a GPU and drain it, whatever it does
_LARGE_MICROSECONDS = 500  # by then that is a percent or two, and more rows gain nothing
_OUT_OF_ORDER = 0.5  # of the bandwidth. A plain op that reads its data in order reaches more
_ALIGNED = 8  # 16-bit elements in the 16 bytes that tensor cores' kernels load at once
_LONGEST_CHAIN = 64  # Inductor's `max_fusion_size`
_LONGEST_ATTENTION = 12  # kernels: scaling, masks, casts and dropout, with room to spare
_MOST_TENSOR_GAIN = 16  # an A100's bf16 peak over its fp32 peak, for a GPU with no published ones
_BUSY = 0.8  # of the run. With less, the host bounds a server's step more than any kernel
_WORTH_A_REMARK = 0.05  # of the run. Nobody asks why a smaller part is not faster
_SMALL_BATCH = 64  # tokens. Twice as many stay under a GPU's ridge, about 150 FLOPs a byte or more
_LARGE_BATCH = 512  # tokens. That is over the ridge of any GPU for 16 bits
_OPS_EXAMINED = 1000
_SLICES_OF_OPS = """SELECT CASE WHEN op_shape IS NULL THEN name ELSE op_name END AS op,
  coalesce(op_shape, in_module, '') AS variant, coalesce(op_dtype, '') AS dtype, list(id) AS ids
FROM gpnpu_slice WHERE role = 'compute' OR op_shape IS NOT NULL GROUP BY ALL"""
_WORK_OF_DECODES = """INCLUDE PERFETTO MODULE gpnpu.steps;
WITH marks AS MATERIALIZED (SELECT * FROM _gpnpu_step_marks!(NULL) AS found)
SELECT id FROM _gpnpu_work_in_steps!(marks) AS work JOIN marks USING (core_id, number)
WHERE id IS NOT NULL AND phase = 'decode'"""
_MATRIX = re.compile(r"(\d+)x(\d+)(?=,|$)")


def kernels(judge: Judge) -> Iterator[Fix[Edit]]:
    work = _Kernels(judge)
    if len(work.rows):
        yield from work.optimizer()
        yield from work.attention()
        yield from work.chains()
        yield from work.precision()
        yield from work.far_from_roofline()
        if "serving" in judge.facts:
            yield from work.quantization()
            yield from work.small_batch()
            judge.remarks[:0] = [work.serving_bound(), *work.missing_shapes()]


class _Kernels:
    """Masks have an entry per slice."""

    def __init__(self, judge: Judge) -> None:
        self.judge, self.timeline, self.slices = judge, judge.timeline, judge.timeline.slices
        slices, self.length = self.slices, self.slices.end - self.slices.start
        self._on_cores = np.flatnonzero(slices.core >= 0)
        self.is_examined = judge.scope.holds(slices.core, slices.start, slices.end)
        # The ranks of a job run one program, so a change to a kernel is made on all of them.
        self.is_examined &= slices.core >= 0 if judge.capture else slices.core == judge.core
        self.is_examined &= ~self.timeline.args.column(SET_UP).present
        self.is_free = self.is_examined & (slices.role == Role.COMPUTE)  # in no finding yet
        self.rows = np.flatnonzero(self.is_free)
        self.is_matmul = self._has(kinds.CATEGORY, "matmul")
        self.on_matrices = self.is_matmul | self._has(kinds.CATEGORY, "convolution")

    def optimizer(self) -> Iterator[Fix[Edit]]:
        """A fused optimizer passes over the parameters once, and launches next to nothing."""
        if not (capture := self.judge.capture):
            return
        events = capture.events
        is_update = events.named(events.kind != HostKind.NONE, PATTERNS.optimizer_step.match)
        update = Nesting(self.slices, is_update).around(events.launch[self.rows])
        rows, updates = self.rows[update != NONE], np.unique(update[update != NONE])
        self.is_free[rows] = False
        if len(rows) <= len(updates) or self._named(NAMES.fused_optimizer)[rows].any():
            return
        if self._has(kinds.FUSED_BY, "compiler")[rows].any() or self.on_matrices[rows].any():
            return
        name, _ = factorize(self.slices.name[rows].astype(np.int64))
        passes = np.bincount(name, self.length[rows])
        update_name = self.judge.name(updates[0]) or ""
        evidence = f"'{update_name}' launches {len(rows) // len(updates):,} kernels each time."
        edits = capture.scale_work(rows, passes.max() / max(passes.sum(), 1))
        edits += capture.scale_host(updates, 0, set_up=False)
        place = self.judge.place_of(self.judge.longest(updates), update_name)
        fits = ["fusable optimizer"] * bool(NAMES.fusable_optimizer.match(update_name))
        change = self.judge.remedy("unfused", "optimizer", *fits)
        yield self.judge.replayed("unfused", edits, evidence, place, UPPER_BOUND, change=change)

    def attention(self) -> Iterator[Fix[Edit]]:
        """A fused kernel never writes the scores out, so what lies between its matmuls goes.

        traced   [bmm][div][softmax  ][dropout][bmm]
        fused    [bmm][bmm]
        """
        slices = self.slices
        rows = self.rows[np.lexsort((slices.start[self.rows], slices.lane[self.rows]))]
        products = np.flatnonzero(self.on_matrices[rows])
        is_batched = self._launched_by(NAMES.batched_matmul)[rows[products]]
        softmaxes = np.cumsum(self._named(NAMES.softmax, rows))[products]
        fits = is_batched[:-1] & is_batched[1:] & (np.diff(softmaxes) == 1)
        fits &= (np.diff(products) <= _LONGEST_ATTENTION) & (
            np.diff(slices.lane[rows[products]]) == 0
        )
        if not fits.any():
            return
        is_inside = np.append(fits, False)[np.cumsum(self.on_matrices[rows]) - 1]
        between = rows[is_inside & ~self.on_matrices[rows]]
        ends = rows[np.append(products[:-1][fits], products[1:][fits])]
        self.is_free[between] = self.is_free[ends] = False
        evidence = (
            f"Attention runs as a bmm, a softmax and a bmm, {times(int(fits.sum()))}, and takes "
            f"{self._share(np.union1d(between, ends)):.0%} of the kernels' time. Fused, it is "
            "estimated to take as long as its two matmuls."
        )
        change = self.judge.remedy("unfused", "attention")
        yield self.judge.scaled("unfused", between, 0, evidence, change, ALONE)

    def chains(self) -> Iterator[Fix[Edit]]:
        """Joined kernels pass over their data once, so a chain takes as long as its longest.

        traced   [matmul][div][softmax  ][mul][matmul]
        joined   [matmul][softmax  ][matmul]
        """
        rows, chain = self._chained()
        if not len(rows):
            return
        self.is_free[rows] = False
        longest = np.lexsort((self.length[rows], chain))[np.cumsum(np.bincount(chain)) - 1]
        factor = np.zeros(len(rows))
        factor[longest] = 1
        evidence = (
            f"{len(rows):,} memory-bound kernels run in {counted(len(longest), 'chain')}, and take "
            f"{self._share(rows):.0%} of the kernels' time. Joined, each chain is estimated to "
            "take as long as its longest kernel."
        )
        change = self.judge.remedy("unfused")
        yield self.judge.scaled("unfused", rows, factor, evidence, change, ALONE)

    def _chained(self) -> tuple[Array, Array]:
        """The kernels that have a neighbour to join, and their chains' numbers from 0."""
        slices, capture = self.slices, self.judge.capture
        joins = self.is_free & self._has(
            kinds.CATEGORY, "elementwise", "normalization", "reduction"
        )
        # A compiler cannot look into a custom kernel, but takes PyTorch's own apart.
        is_fused = self.timeline.args.column(kinds.FUSED_BY).present
        joins &= ~is_fused | self._named(NAMES.aten_kernel)
        joins &= (
            self._named(NAMES.aten_kernel)
            | ("pytorch" not in self.judge.facts)
            | self._launched_by(NAMES.aten_op)
        )
        rows = np.flatnonzero((slices.role == Role.COMPUTE) | is_transfer(slices.role))
        rows = rows[np.lexsort((slices.start[rows], slices.lane[rows]))]
        keys = [slices.lane[rows], joins[rows]]
        if capture:  # nor does a chain reach over a step's end, a sync or into a backward pass
            streams, syncs = capture.streams, capture.streams.sync_calls
            activity = streams.of_slices(rows)
            passed = Lookup(capture.events.process[syncs], slices.end[syncs]).count
            keys += [capture.batches[activity], streams.thread[activity]]
            keys += [passed(streams.process[activity], streams.issued[activity])]
        opens = np.logical_or.reduce(
            [np.diff(key.astype(np.int64), prepend=-3) != 0 for key in keys]
        )
        place = np.arange(len(rows)) - np.flatnonzero(opens)[np.cumsum(opens) - 1]
        chain = np.cumsum(place % _LONGEST_CHAIN == 0)
        # One kernel over and over is a loop or a benchmark, and not the ops of a model.
        changes = np.diff(slices.name[rows], prepend=NONE) != 0
        kept = joins[rows] & (np.bincount(chain, changes & (place % _LONGEST_CHAIN > 0)) > 0)[chain]
        return rows[kept], np.unique(chain[kept], return_inverse=True)[1]

    def precision(self) -> Iterator[Fix[Edit]]:
        on_cores, is_known = self.timeline.args.column(kinds.TENSOR_CORES).integers()
        is_fp32 = self._has(kinds.PRECISION, "fp32") | self._has(costs.DTYPE, "fp32")
        slow = self.is_examined & self.on_matrices & is_fp32 & is_known & (on_cores == 0)
        rows = np.flatnonzero(slow & ~self._named(NAMES.no_matrix_product))
        peaks = self._peaks()
        half = peaks.get("bf16") or peaks.get("fp16", 0)
        gain = half / peaks["fp32"] if "fp32" in peaks else _MOST_TENSOR_GAIN
        if len(rows) and gain > 2:  # with no tensor cores, 16 bits run at most twice as fast
            self.is_free[rows] = False
            evidence = (
                f"{counted(len(rows), 'kernel')} multiply matrices in fp32 without the tensor "
                f"cores, and take {self._share(rows):.0%} of the kernels' time. The saving is for "
                f"16 bits, whose peak is {'up to ' * (not peaks)}{gain:.0f} times as high."
            )
            facts = ["tf32"] * ("tf32" in peaks or not peaks)
            change = self.judge.remedy("precision", *facts)
            yield self.judge.scaled("precision", rows, 1 / gain, evidence, change)

    def quantization(self) -> Iterator[Fix[Edit]]:
        """At best, 8 bits halve both a matmul's bytes and its time at the peak."""
        wide = self.is_examined & self.is_matmul & self._has(kinds.PRECISION, "bf16", "fp16")
        rows = np.flatnonzero(wide)
        # A quantized model leaves some layers wide on purpose.
        if (
            self.is_matmul
            & (self._named(NAMES.quantized) | self._has(kinds.PRECISION, "fp8", "int8"))
        ).any():
            return
        if len(rows) and (not self._peaks() or {"fp8", "int8"} & set(self._peaks())):
            evidence = (
                f"Matmuls with 16-bit weights take {self._share(rows):.0%} of the kernels' time. "
                "The saving is for 8 bits, which at best halve it."
            )
            change = self.judge.remedy("precision")
            yield self.judge.scaled("precision", rows, 0.5, evidence, change)

    def small_batch(self) -> Iterator[Fix[Edit]]:
        """A decode's matmuls wait for their weights, so twice the tokens may take no longer."""
        step = next((step for step in self.judge.served_steps if step["phase"] == "decode"), {})
        is_decode = self._in_decodes() if 0 < (step.get("tokens") or 0) <= _SMALL_BATCH else False
        if len(rows := np.flatnonzero(self.is_examined & self.is_matmul & is_decode)):
            evidence = (
                f"A decode step reads the weights for only {counted(step['tokens'], 'token')}, in "
                f"matmuls that take {self._share(rows):.0%} of the kernels' time. The saving is "
                "for the same tokens, in batches twice as large."
            )
            change = self.judge.remedy("small_batch")
            fix = self.judge.scaled("small_batch", rows, 0.5, evidence, change)
            # The change is to the server's load, and not to any op or line.
            yield replace(fix, finding=replace(fix.finding, operation=None, source=None))

    def _in_decodes(self) -> Array:
        fits = np.zeros(len(self.slices), bool)
        fits[[row["id"] for row in self.judge.records(parse("advise", _WORK_OF_DECODES))]] = True
        return fits

    def far_from_roofline(self) -> Iterator[Fix[Edit]]:
        """One finding for each remedy. The saving is the ops' time above their floors."""
        judge = self.judge
        ops = [op for op in judge.rows(saved_query("roofline"), limit=_OPS_EXAMINED) if op["floor"]]
        found = judge.records(parse("advise", _SLICES_OF_OPS)) if ops else []
        slices_of = {(row["op"], row["variant"], row["dtype"]): row["ids"] for row in found}
        by_change: dict[str, list[dict[str, Any]]] = defaultdict(list)
        usual: dict[str, list[dict[str, Any]]] = defaultdict(list)
        for op in sorted(ops, key=lambda op: op["floor"] - op["duration"]):
            key = op["op"], op["shape"] or op["module"] or "", op["dtype"] or ""
            rows = np.array(slices_of.get(key, ()), np.int64)
            op["rows"] = rows = rows[self.is_free[rows]]
            if not len(rows) or 2 * self.length[rows].sum() < op["duration"]:
                continue
            if facts := self._hindrance(op):
                by_change[judge.remedy("far_from_roofline", *facts)].append(op)
            elif self.on_matrices[rows].any() or self._text(kinds.FUSED_BY, rows[0]):
                usual[self._text(kinds.CATEGORY, judge.longest(rows))].append(op)
        for change, alike in by_change.items():
            rows = np.concatenate([op["rows"] for op in alike])
            factor = np.concatenate([np.full(len(op["rows"]), op["efficiency"]) for op in alike])
            self.is_free[rows] = False
            worst, evidence = judge.longest(alike[0]["rows"]), _roofline_evidence(alike)
            yield judge.scaled("far_from_roofline", rows, factor, evidence, change, worst=worst)
        self._remark_on(usual)

    def _hindrance(self, op: dict[str, Any]) -> list[str]:
        """The facts that choose an op's remedy. None if nothing that a user does would help."""
        rows, efficiency, facts = op["rows"], op["efficiency"], self.judge.facts
        main = self.judge.longest(rows)
        category = self._text(kinds.CATEGORY, main)
        if efficiency >= _FAR_FROM_ROOFLINE or category == "attention":
            return []
        if (
            category == "convolution"
            and "pytorch" in facts
            and self._named(NAMES.layout, rows).any()
        ):
            return ["layout"]
        if category == "matmul" and _is_unaligned(op["shape"] or "", op["dtype"]):
            return ["unaligned"]
        is_fused = bool(self._text(kinds.FUSED_BY, main))
        if efficiency >= _USUAL_AT_LEAST and (is_fused or self.on_matrices[main]):
            return []
        per_call = op["duration"] / op["count"] / self.timeline.ticks_per_second
        if per_call < _SMALL_MICROSECONDS / 1e6:
            return ["small"]
        if self.on_matrices[main]:
            return [category, "matrices"] + ["large"] * (per_call > _LARGE_MICROSECONDS / 1e6)
        is_custom = is_fused and not NAMES.aten_kernel.search(self.judge.name(main) or "")
        return ["fused"] if is_custom else ["lone"] * (efficiency < _OUT_OF_ORDER)

    def _remark_on(self, usual: dict[str, list[dict[str, Any]]]) -> None:
        near, busy = [], self.judge.busy_share() if usual else 0
        for category, ops in usual.items():
            rows = np.concatenate([op["rows"] for op in ops])
            reached = sum(op["floor"] for op in ops) / sum(op["duration"] for op in ops)
            if self._share(rows) * busy < _WORTH_A_REMARK:
                continue
            if category == "attention" and reached < _USUAL_AT_LEAST:
                self.judge.remarks.append(
                    f"Attention is one fused kernel already, at {reached:.0%} of the peak. "
                    "Only another attention backend, or other shapes, would change that."
                )
            elif reached >= _USUAL_AT_LEAST:
                is_blamed = (
                    self._has(kinds.CATEGORY, category)[self.rows] & ~self.is_free[self.rows]
                )
                rest = "the rest of " * bool(is_blamed.any())
                near.append(f"{rest}{category or 'other'} at {reached:.0%}")
        if near:
            self.judge.remarks.append(
                f"Near what such kernels reach, and so left alone: {', '.join(near)} of the peak."
            )

    def serving_bound(self) -> str:
        """A server's kernels mostly run in graphs, with no shapes, so its phase has to tell."""
        judge = self.judge
        shares = {
            category: self._share(
                np.flatnonzero(self.is_examined & self._has(kinds.CATEGORY, category))
            )
            for category in ("matmul", "attention")
        }
        busy = judge.busy_share()
        said = [f"The device is busy for {busy:.0%} of the run."]
        unexplained = judge.capture.fixed_delay_share if judge.capture else 0
        if unexplained > 1 - _BUSY:
            said.append("It idles with work queued, so it may run work that the capture lacks.")
        is_host_bound = busy + unexplained < _BUSY
        said += [remedy("serving", ["idle"])] * is_host_bound
        said.append(
            f"Matmuls take {shares['matmul']:.0%} of the kernels' time, and attention "
            f"{shares['attention']:.0%}."
        )
        if not is_host_bound:
            facts = [*{"vllm", "sglang"} & set(judge.facts)]
            facts += ["attention"] * (shares["attention"] > 0.2)
            phases = [_phase_facts(step) for step in judge.served_steps] or [[]]
            said += dict.fromkeys(remedy("serving", facts + phase) for phase in phases)
        return " ".join(said)

    def missing_shapes(self) -> Iterator[str]:
        rows = self.rows[self.is_matmul[self.rows]]
        share = self._share(rows[~self.timeline.args.column(costs.SHAPE, rows).present])
        if 2 * share > self._share(rows):
            yield (
                f"Matmuls with no recorded shapes take {share:.0%} of the kernels' time, so their "
                f"distance from the peak is not measured. {self.judge.remedy('shapes')}"
            )

    def _has(self, key: str, *values: str) -> Array:
        ids, fits = self.timeline.strings.intern_all(values), np.zeros(len(self.slices), bool)
        fits[self._on_cores] = np.isin(self.timeline.args.column(key, self._on_cores).texts(), ids)
        return fits

    def _text(self, key: str, row: int) -> str:
        [text] = self.timeline.args.column(key, np.array([row])).texts()
        return self.timeline.strings.get(text) if text >= 0 else ""

    def _named(self, pattern: Regex, rows: Array | None = None) -> Array:
        """Of `rows`, or else per slice, whether it is a kernel whose name has the pattern."""
        if rows is not None:
            return texts_that(self.timeline, self.slices.name[rows], pattern.search)
        fits = np.zeros(len(self.slices), bool)
        fits[self.rows] = self._named(pattern, self.rows)
        return fits

    def _launched_by(self, op: Regex) -> Array:
        ops = self.timeline.args.column(HOST_OP, self.rows).texts()
        fits = np.zeros(len(self.slices), bool)
        fits[self.rows[ops >= 0]] = texts_that(self.timeline, ops[ops >= 0], op.search)
        return fits

    def _share(self, rows: Array) -> float:
        return float(self.length[rows].sum() / max(self.length[self.rows].sum(), 1))

    def _peaks(self) -> dict[str, float]:
        core = self.timeline.cores[self.judge.core]
        device = hardware.published(core.device_name, core.capacity)
        return device.flops if device else {}


def _phase_facts(step: dict[str, Any]) -> list[str]:
    """A matmul does about one FLOP a byte of weights for each token, whatever the phase."""
    tokens = step["tokens"] or 0
    size = ["few"] * (0 < tokens <= _SMALL_BATCH) + ["many"] * (tokens >= _LARGE_BATCH)
    return [step["phase"], *size]


def _is_unaligned(shape: str, dtype: str | None) -> bool:
    """By the last matrix, which is the weights. Any number of rows can be multiplied with it."""
    sizes = [int(size) for matrix in _MATRIX.findall(shape)[-1:] for size in matrix]
    return dtype not in ("fp32", "fp64") and any(size % _ALIGNED and size > 1 for size in sizes)


def _roofline_evidence(ops: list[dict[str, Any]]) -> str:
    op, others = ops[0], len(ops) - 1
    peak = "FLOPs" if op["bound"] == "compute" else "memory bandwidth"
    reaches = f"({counted(op['count'], 'run')}) reaches {op['efficiency']:.0%} of the"
    evidence = (
        f"'{op['op']}' on {op['shape']} {reaches} published peak {peak}."
        if op["shape"]
        else f"'{op['op']}' {reaches} peak {peak}, by the compiler's own counts."
    )
    alike = f" `query roofline` has {counted(others, 'more op')} like it." * bool(others)
    return f"{evidence}{alike} The saving is for reaching the peak."
