"""Turns each group of fused nodes into a Layer: its cycles, and the buffers that it uses."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from gpnpu_perf.common.errors import GpnpuError, unknown_name
from gpnpu_perf.machine import Machine
from gpnpu_perf.npu.compiler import costs
from gpnpu_perf.npu.compiler.costs import products_of
from gpnpu_perf.npu.compiler.fusion import OUTPUT, Fused, Group
from gpnpu_perf.npu.compiler.graph import (
    NOTHING_TO_RUN,
    OPERATORS,
    Kind,
    Node,
    Value,
    ceil_div,
    kind_of,
)
from gpnpu_perf.npu.compiler.layers import Buffer, Layer, stencil_of
from gpnpu_perf.npu.compiler.precision import Precision

BIAS_BYTES = 4
# A smaller constant that layers share is packed with each one's weights, which saves a transfer.
MIN_SHARED_ELEMENTS = 4096
# A scale or shift by channel after a product folds into its weights and bias.
_AFFINE = ("BatchNormalization", "Add", "Sub", "Mul", "Div")
# After a product these are free: the machine's `finish_cycles` already pay for them.
_PART_OF_FINISHING = ("Cast", "QuantizeLinear")


def lower(fused: Fused, machine: Machine, precision: Precision) -> list[Layer]:
    lowering = _Lowering(fused, machine, precision)
    lowered = [(group, lowering.layer_of(group)) for group in fused.groups]
    lowered = [(group, layer) for group, layer in lowered if layer.writes]
    if not lowered:
        raise GpnpuError(NOTHING_TO_RUN)
    readers = Counter(buffer for _, layer in lowered for buffer in layer.reads)
    layers: list[Layer] = []
    follows_convolution = False
    for group, layer in lowered:
        first = group.nodes[0]
        is_window = machine.overlaps_windows and costs.is_for_window_engine(first, machine)
        if is_window and follows_convolution:
            layers[-1] = _overlapped(layers[-1], layer, readers, machine)
        elif group.beside:
            layers[-1] = _on_one_input(layers[-1], layer, readers)
        else:
            layers.append(layer)
        follows_convolution = not is_window and first.op in ("Conv", "ConvTranspose")
    return layers


def _overlapped(array: Layer, window: Layer, readers: Counter[Buffer], machine: Machine) -> Layer:
    """A layer of the window engine runs beside the convolution before it, as one layer.

        array   | conv        | conv  |
        window  | pool |      | depthwise |

    The pair takes as long as the slower one.
    """
    both = _merged(array, window, readers)
    mac = max(array.mac, window.mac, ceil_div(both.macs, machine.pes * machine.macs_per_pe))
    alu = max(array.mac + array.alu, window.mac + window.alu, mac) - mac
    return replace(both, mac=mac, alu=alu)


def _on_one_input(first: Layer, second: Layer, readers: Counter[Buffer]) -> Layer:
    """Two projections as one product with the weights of both, so that the input is read once."""
    factors = [first.factors[0], first.factors[1] + second.factors[1]]
    name = f"{first.name} + {second.name}"
    return replace(_merged(first, second, readers), name=name, factors=factors)


def _merged(first: Layer, second: Layer, readers: Counter[Buffer]) -> Layer:
    """A result that only the second layer reads is never stored."""
    reads = dict(first.reads)
    for buffer, nbytes in second.reads.items():
        if buffer not in first.writes:
            reads[buffer] = max(reads.get(buffer, 0), nbytes)
    stored = [one for one in first.writes if one not in second.reads or readers[one] > 1]
    return replace(
        first,
        operators=first.operators + second.operators,
        reads=reads,
        writes=stored + second.writes,
        mac=first.mac + second.mac,
        alu=first.alu + second.alu,
        macs=first.macs + second.macs,
    )


class _Lowering:
    """Groups must come in the order they run."""

    def __init__(self, fused: Fused, machine: Machine, precision: Precision) -> None:
        self._machine, self._precision, self._results = machine, precision, fused.results
        self._activations = machine.free_activations.replace(",", " ").split()
        for name in self._activations:
            if name not in OPERATORS:
                raise GpnpuError(
                    f"free_activations has an {unknown_name('operator', name, OPERATORS)}"
                )
        self._constants: dict[tuple[str, int], Buffer] = {}
        self._own_weights = ""  # the name for those of the group that is being lowered
        self._buffers = {
            value.name: Buffer(value.name, _nbytes(value.elements, value.bits), "input")
            for value in fused.inputs
        }
        # Only tensors used outside their own layer need a buffer.
        self._shared: set[str] = set()
        readers: defaultdict[str, set[str]] = defaultdict(set)
        for group in fused.groups:
            for value in (value for node in group.nodes for value in node.stored_inputs):
                if value.is_constant and value.elements >= MIN_SHARED_ELEMENTS:
                    readers[value.name].add(group.name + group.part)
            made = {value.name for node in group.nodes for value in node.outputs}
            self._shared |= {v.name for node in group.nodes for v in node.stored_inputs} - made
        self._shared_weights = {name for name, layers in readers.items() if len(layers) > 1}

    def layer_of(self, group: Group) -> Layer:
        first, *rest = nodes = group.nodes
        operators = [first.op, *(node.op for node in rest if node.op != OUTPUT)]
        layer = Layer(group.name, operators, {}, [], mac=0, alu=self._machine.layer_cycles)
        self._own_weights = f"{group.name}.weights{group.part}"
        if kind_of(first) is Kind.PRODUCT:
            self._multiply(layer, nodes)
        else:
            self._read(layer, nodes, 0)
            if self._machine.elementwise_lanes:  # an engine applies its activation on the way out
                rest = [node for node in rest if node.op not in self._activations]
            layer.alu += self._alu_cycles([first, *rest])
        if kind_of(first) is not Kind.ELEMENTWISE and first.op != OUTPUT:
            layer.gathers = next(iter(self._buffers_read(layer, first.inputs)), None)
            layer.stencil = stencil_of(nodes, self._machine)
        if first.op in _PART_OF_FINISHING and len(nodes) == 1:
            layer.converts = first.inputs[0].bits, first.outputs[0].bits
        if first.op not in OPERATORS:
            layer.note = f"unknown operator {first.op}, costed as elementwise"
        self._write(layer, nodes)
        if group.accumulates:
            result, factors = layer.writes[-1], [one for side in layer.factors for one in side]
            terms = (one for one, n in layer.reads.items() if one.nbytes == n == result.nbytes)
            if term := next((one for one in terms if one not in factors), None):
                layer.updates = {result: term}
        return layer

    def _multiply(self, layer: Layer, nodes: list[Node]) -> None:
        first, products, machine = nodes[0], products_of(nodes[0]), self._machine
        product, count = products[0], len(products) + 1  # each product brings one more factor
        factors, extras = first.inputs[:count], first.inputs[count:]
        bits = max(self._factor_bits(value) for value in factors)
        weights = sum(self._factor_bytes(value) for value in factors if value.is_constant)
        padding = 0
        if factors[1].is_constant and product.depth:
            channels, depth = product.padded(bits, machine)
            padding = weights * channels * depth // (product.channels * product.depth) - weights
        folded = _folded(nodes, product.channels) if weights and len(products) == 1 else []
        is_attention = first.op == "Attention"  # its other inputs are masks, and no bias
        biases = [value for value in extras if value.is_constant and not is_attention]
        bias = sum(_nbytes(value.elements, self._precision.bias_bits(value)) for value in biases)
        bias = max(bias, product.channels * BIAS_BYTES if folded else 0)
        rest = nodes[1 + len(folded) :]
        counted = [value for value in (*factors, *biases) if value.is_constant]
        others = replace(first, inputs=tuple(v for v in first.inputs if v not in counted))
        if names := [value.name for value in factors if value.name in self._shared_weights]:
            self._read(layer, [others, *rest], bias)
            constants = self._constant("+".join(names), weights, padding)
            layer.reads = {constants: constants.nbytes} | layer.reads
        else:
            constants = self._read(layer, [others, *rest], weights + bias, padding)
        layer.factors = [
            self._buffers_read(layer, side, constants) for side in (factors[:1], factors[1:])
        ]
        layer.groups, layer.rounds = product.groups, product.rounds
        layer.macs = sum(product.macs for product in products)
        layer.mac = sum(product.mac_cycles(bits, machine) for product in products)
        layer.alu += sum(one.draining_cycles(bits, machine) for one in products)
        layer.alu += costs.finishing_cycles(first, products, machine)
        free = (*self._activations, *_PART_OF_FINISHING)
        layer.alu += self._alu_cycles([node for node in rest if node.op not in free])

    def _alu_cycles(self, nodes: list[Node]) -> int:
        return sum(costs.alu_cycles(node, self._machine) for node in nodes)

    def _buffers_read(
        self, layer: Layer, values: Sequence[Value], constants: Buffer | None = None
    ) -> list[Buffer]:
        stored = (one for value in values for one in value.stored)
        found = (constants if one.is_constant else self._buffers.get(one.name) for one in stored)
        return [buffer for buffer in dict.fromkeys(found) if buffer and buffer in layer.reads]

    def _read(self, layer: Layer, nodes: list[Node], weights: int, padding: int = 0) -> Buffer:
        """Record what the nodes read from outside. Their own constants share one buffer."""
        reads: dict[Buffer, int] = {}
        looks_up = False
        for node in nodes:
            for position, value in enumerate(node.inputs):
                picked = whole = value.elements or 1
                if kind_of(node) is Kind.SELECT and position == 0:
                    picked = min(whole, node.outputs[0].elements)
                for part in value.stored:
                    if part.is_constant and part.elements > 1:  # a scalar is part of the code
                        nbytes = self._stored_bytes(part) + part.scale_bytes
                        if part.name in self._shared_weights and picked == whole:
                            reads[self._constant(part.name, nbytes)] = nbytes
                        else:
                            weights += ceil_div(nbytes * picked, whole)
                            looks_up |= picked < whole
                    elif buffer := self._buffers.get(part.name):
                        share = ceil_div(buffer.nbytes * picked, whole)
                        reads[buffer] = max(reads.get(buffer, 0), share)
        constants = self._constant(self._own_weights, weights, padding)
        if looks_up:  # each sub-batch picks other rows of the table, so it has a buffer of its own
            constants = replace(constants)
        reads = {constants: constants.nbytes} | reads
        layer.reads = {buffer: nbytes for buffer, nbytes in reads.items() if nbytes}
        return constants

    def _constant(self, name: str, nbytes: int, padding: int = 0) -> Buffer:
        fresh = Buffer(name, nbytes + padding, "constant", padding)
        return self._constants.setdefault((name, fresh.nbytes), fresh)

    def _write(self, layer: Layer, nodes: list[Node]) -> None:
        for value in (value for node in nodes for value in node.outputs if value.elements):
            if value.name in self._results:
                nbytes = _nbytes(value.elements, value.bits)
                layer.writes.append(Buffer(self._results[value.name], nbytes, "output"))
            elif value.name in self._shared:
                self._buffers[value.name] = Buffer(value.name, self._stored_bytes(value))
                layer.writes.append(self._buffers[value.name])

    def _factor_bits(self, value: Value) -> int:
        precision = self._precision
        return (
            precision.weight_bits(value) if value.is_constant else precision.activation_bits(value)
        )

    def _factor_bytes(self, value: Value) -> int:
        return _nbytes(value.elements, self._factor_bits(value)) + value.scale_bytes

    def _stored_bytes(self, value: Value) -> int:
        return _nbytes(value.elements, self._precision.activation_bits(value))


def _folded(nodes: list[Node], channels: int) -> list[Node]:
    """The scales and shifts by channel that directly follow a product."""
    folded: list[Node] = []
    for previous, node in pairwise(nodes):
        varying = [value.name for value in node.inputs if not value.is_constant]
        by_channel = all(v.elements in (1, channels) for v in node.inputs if v.is_constant)
        if node.op not in _AFFINE or varying != [previous.outputs[0].name] or not by_channel:
            break
        folded.append(node)
    return folded


def _nbytes(elements: int, bits: int) -> int:
    return ceil_div(elements * bits, 8)
