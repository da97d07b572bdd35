"""The compiler's passes, in order: read, fuse, split, lower, plan, and schedule."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from gpnpu_perf.common.errors import GpnpuError, listed
from gpnpu_perf.common.files import PathLike, open_input
from gpnpu_perf.machine import Machine, load_machine
from gpnpu_perf.npu.compiler.attention import with_attention_fused
from gpnpu_perf.npu.compiler.batching import batch_plans
from gpnpu_perf.npu.compiler.caches import tokens_of, with_caches_in_place
from gpnpu_perf.npu.compiler.costs import pool_width
from gpnpu_perf.npu.compiler.dimensions import batch_of, symbols_of
from gpnpu_perf.npu.compiler.fusion import Fused, fuse
from gpnpu_perf.npu.compiler.graph import OPERATORS, Graph
from gpnpu_perf.npu.compiler.lowering import lower
from gpnpu_perf.npu.compiler.precision import Precision, Types
from gpnpu_perf.npu.compiler.reading import parse, read_graph
from gpnpu_perf.npu.compiler.schedule import schedule
from gpnpu_perf.npu.compiler.slicing import sliced_plans
from gpnpu_perf.npu.compiler.tiling import Plan, plan_layers
from gpnpu_perf.npu.kernel import Kernel
from gpnpu_perf.npu.sim import engine

_MB = 1 << 20
_ROUGH_ERROR = 0.06  # between two plans' rough costs, as seen on MiniLM and ResNet-50
_MOST_RIVALS, _RIVAL_STEPS = 4, 10_000  # that many tiles take about three seconds to build


@dataclass(frozen=True)
class Options:
    """The keywords of `compile_onnx`."""

    quantize: str | None = None  # costs a float model as if it were int8, int4 or fp16
    dims: Mapping[str, int] | None = None  # the values of symbolic sizes
    allow_unknown: bool = False  # costs unknown operators as elementwise
    # How DDR holds those tensors: one type, or a type per name.
    input_type: Types = None
    output_type: Types = None


def compile_onnx(path: PathLike, machine: Machine, **options: Any) -> Kernel:
    """A kernel that runs an ONNX model on `machine`. Only shapes are read, not weights."""
    with _model(path, machine, Options(**options)) as model:
        return model.fastest(model.finalists(machine), machine)[1]


class Spills(NamedTuple):
    share: float  # of the DDR traffic
    machine: Machine  # with enough OCM for there to be none
    kernel: Kernel  # compiled for that machine


def spills_of(
    path: PathLike, machine: Machine, allow_unknown_ops: bool = False, **options: Any
) -> Spills | None:
    """What a model spills, if more OCM can end that. The keywords are those of `load_kernel`.

    The size is in whole MB. It is found by planning the model again, so it is known to suffice.
    """
    with _model(path, machine, Options(allow_unknown=allow_unknown_ops, **options)) as model:

        def spilling(target: Machine) -> Plan | None:
            plans = model.finalists(target)
            is_open = len({bool(one.spilled_bytes) for one in plans}) > 1
            plan = model.fastest(plans, target)[0] if is_open else plans[0]
            return plan if plan.spilled_bytes else None

        def suffices(megabytes: int) -> bool:
            return not spilling(machine.with_settings(ocm_size=megabytes * _MB))

        if not machine.keeps_activations or not (plan := spilling(machine)):
            return None
        low = high = machine.ocm_size // _MB + 1
        while not suffices(high):
            low, high = high + 1, 2 * high
        least = low + bisect_left(range(low, high), True, key=suffices)
        larger = machine.with_settings(ocm_size=least * _MB)
        _, kernel = model.fastest(model.finalists(larger), larger)
        return Spills(plan.spilled_bytes / plan.ddr_bytes, larger, kernel)


@dataclass(frozen=True)
class _Model:
    name: str
    graph: Graph
    precision: Precision

    def finalists(self, machine: Machine) -> list[Plan]:
        """The plans that their rough costs cannot tell apart, as many as are quick to build."""

        def plan(fused: Fused) -> Plan:
            return plan_layers(lower(fused, machine, self.precision), machine)

        sliced = partial(sliced_plans, precision=self.precision, plan=plan)
        plans = batch_plans(
            fuse(self.graph, machine, self.precision), self.graph.batch, plan, sliced
        )
        best, *others = sorted(plans, key=lambda one: one.cost)
        close = [one for one in others if one.cost < (1 + _ROUGH_ERROR) * best.cost]
        totals = accumulate(one.steps for one in close[:_MOST_RIVALS])
        return [best, *(one for one, n in zip(close, totals, strict=False) if n <= _RIVAL_STEPS)]

    def fastest(self, plans: list[Plan], machine: Machine) -> tuple[Plan, Kernel]:
        """Timed at the default machine's rates, since a schedule must not depend on bandwidth."""
        graph = self.graph
        reference = load_machine(pes=machine.pes, macs_per_pe=machine.macs_per_pe)
        notes, tokens = _notes(graph, machine, self.precision), tokens_of(graph)

        def built(plan: Plan) -> tuple[Plan, Kernel]:
            k = schedule(self.name, plan, machine)
            return plan, k.build(notes=notes, batch=graph.batch, tokens=tokens)

        def cost(entry: tuple[Plan, Kernel]) -> float:
            plan, kernel = entry
            return (
                engine.schedule(engine.stream_of(kernel), kernel, reference).cycles
                + plan.traffic_penalty
            )

        return min(map(built, plans), key=cost) if plans[1:] else built(plans[0])


@contextmanager
def _model(path: PathLike, machine: Machine, options: Options) -> Iterator[_Model]:
    precision = Precision.of(machine, options.quantize, options.input_type, options.output_type)
    with _opened(path) as file:
        graph = read_graph(file, Path(path).parent, options.dims or {}, options.allow_unknown)
        graph = _without_wide_pools(with_attention_fused(with_caches_in_place(graph)), machine)
        yield _Model(Path(path).stem, graph, precision)


@contextmanager
def _opened(path: PathLike) -> Iterator[BinaryIO]:
    """Errors inside name the file."""
    with open_input(path) as file:
        try:
            yield file
        except GpnpuError as error:
            raise GpnpuError(f"{path}: {error}") from None


def _without_wide_pools(graph: Graph, machine: Machine) -> Graph:
    """The host runs a pool that is too wide: it gets the map as an output, and returns an input."""
    wide = [node for node in graph.nodes if 0 < machine.max_pool_width < pool_width(node)]
    if not wide:
        return graph
    pooled = {value.name: value for node in wide for value in node.outputs}
    nodes = [node for node in graph.nodes if node.outputs[0].name not in pooled]
    used = {value.name for node in nodes for value in node.inputs}
    results = {value.name: value for value in (*graph.outputs, *(one.inputs[0] for one in wide))}
    outputs = [value for name, value in results.items() if name not in pooled]
    note = f"the host runs the pools that are over {machine.max_pool_width} wide: "
    return replace(
        graph,
        inputs=[*graph.inputs, *(value for name, value in pooled.items() if name in used)],
        nodes=nodes,
        outputs=outputs,
        notes=[*graph.notes, note + listed([node.name for node in wide])],
    )


def _notes(graph: Graph, machine: Machine, precision: Precision) -> list[str]:
    notes = [f"an estimate: the cost model is calibrated on {machine.calibrated_on}"]
    notes += [*precision.notes, *graph.notes]
    if unknown := Counter(node.op for node in graph.nodes if node.op not in OPERATORS):
        counts = ", ".join(f"{op} ({count})" for op, count in unknown.items())
        notes.append(f"unknown operators are costed as elementwise: {counts}")
    return notes


def batch_axis(path: PathLike) -> str:
    """The name of the symbolic size that is a model's batch, as `--dim` takes it."""
    with _opened(path) as file:
        graph = parse(file).graph
    stored = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in stored]
    symbols = symbols_of(inputs)
    for name in symbols:
        if batch_of(inputs, {name: 2}) == 2 and batch_of(inputs, {name: 3}) == 3:
            return name
    remedy = f"Vary one of its sizes by name, such as dim.{symbols[0]}" if symbols else ""
    raise GpnpuError(
        f"{path}: its first input has no symbolic batch. "
        f"{remedy or 'Export it with a dynamic first axis, or vary cores'}."
    )
