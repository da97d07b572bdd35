"""Operator fusion: sorts a graph's nodes into one group per layer.

An elementwise node joins the layer that makes its input, since that input is still in LRM.
Nodes that move no bytes, such as Reshape, are dropped: their users read the stored tensors.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpnpu_perf.machine import Machine
from gpnpu_perf.npu.compiler import costs
from gpnpu_perf.npu.compiler.graph import OPERATORS, Graph, Kind, Node, Value, kind_of
from gpnpu_perf.npu.compiler.precision import Precision
from gpnpu_perf.npu.kernel.program import UniqueNames

OUTPUT = "Identity"  # marks a model output; the model's own Identity nodes become aliases


@dataclass(frozen=True)
class Group:
    """The nodes of one layer. Groups with the same name share their code."""

    name: str
    nodes: list[Node]
    part: str = ""  # which slice of the layer it is. Groups of one name and part share weights
    beside: bool = False  # it runs on the tiles of the group before it, which has the same input
    accumulates: bool = False  # its result may overwrite what it adds to its product


@dataclass(frozen=True)
class Fused:
    inputs: list[Value]  # as DDR holds them
    groups: list[Group]  # in the order they run
    results: dict[str, str]  # a tensor that goes to DDR, and the model's name for it


def fuse(graph: Graph, machine: Machine, precision: Precision) -> Fused:
    precision.require_matches(graph.inputs, graph.outputs)
    fusion = _Fusion(graph, machine, precision)
    caches = {value.name for value in graph.caches}
    inputs = [fusion.add_input(value, is_cache=value.name in caches) for value in graph.inputs]
    for node in graph.nodes:
        fusion.add_node(node)
    results = {fusion.add_output(value): value.name for value in graph.outputs}
    return Fused(inputs, fusion.groups, results)


def joined(whole: Value, parts: Sequence[Value]) -> Value:
    """`whole` as a view of tensors that stay where they are."""
    stored = tuple(one for part in parts for one in part.stored)
    widest = max(stored, key=lambda one: one.bits)
    return replace(whole, bits=widest.bits, is_float=widest.is_float, parts=stored)


class _Fusion:
    def __init__(self, graph: Graph, machine: Machine, precision: Precision) -> None:
        self.groups: list[Group] = []
        self._machine, self._precision = machine, precision
        self._group_of: dict[str, int] = {}
        self._holders: dict[str, Value] = {}  # an alias, and the tensor that holds its bytes
        self._appended: dict[str, tuple[Value, Value]] = {}  # a cache: its (old, new) positions
        self._used = {value.name for node in graph.nodes for value in node.inputs}
        self._names, self._layer_names = UniqueNames(), UniqueNames()
        for value in (*graph.inputs, *(value for node in graph.nodes for value in node.outputs)):
            self._names.claim(value.name)

    def add_input(self, value: Value, *, is_cache: bool) -> Value:
        """The array converts an input that DDR holds at another width than the model works in."""
        stored = self._holders[value.name] = self._precision.stored_input(value, is_cache=is_cache)
        bits = self._precision.activation_bits(value)
        if stored.bits != bits and value.name in self._used and not is_cache:
            quantizes = bits == 8 < stored.bits and value.is_float
            verb, op, suffix = _QUANTIZING if quantizes else _CASTING
            name = self._names.claim(f"{value.name}.{suffix}")
            working = Value(name, value.shape, bits, value.is_float and not quantizes)
            self._place(Node(f"{verb} {value.name}", op, (stored,), (working,)))
            self._holders[value.name] = working
        return stored

    def add_node(self, node: Node) -> None:
        is_cache = node.inputs and node.inputs[0].name in self._appended
        source, node = node, replace(node, inputs=tuple(map(self._held, node.inputs)))
        result = node.outputs[0]
        if kind_of(node) is Kind.ALIAS:
            self._holders |= {output.name: node.inputs[0] for output in node.outputs}
            if is_cache:
                self._appended[result.name] = self._appended[source.inputs[0].name]
        elif kind_of(node) is Kind.APPEND:
            self._holders[result.name] = joined(result, node.inputs)
            self._appended[result.name] = (node.inputs[0], node.inputs[-1])
        elif node.op == "Concat" and self._can_write_in_place(node):
            self._holders[result.name] = joined(result, node.inputs)
        else:
            self._place(node)

    def add_output(self, value: Value) -> str:
        """Of a cache, only the new positions are written, in the type that the old ones have."""
        if value.name in self._appended:
            old, source = self._appended[value.name]
            stored = replace(old, shape=source.shape, parts=(), is_constant=False)
            if old is source:
                stored = replace(stored, bits=self._precision.activation_bits(source))
        else:
            source, stored = self._held(value), self._precision.stored_output(value)
        result = replace(stored, name=self._names.claim(value.name))
        self._place(Node(value.name, OUTPUT, (source,), (result,)))
        return result.name

    def _can_write_in_place(self, node: Node) -> bool:
        return self._machine.concat_in_place and not any(one.is_constant for one in node.inputs)

    def _held(self, value: Value) -> Value:
        holder = self._holders.get(value.name)
        return value if holder is None else replace(holder, shape=value.shape)

    def _place(self, node: Node) -> None:
        if not any(value.elements for value in node.outputs):
            return
        # A node can only join its last producer: an earlier one runs before all inputs exist.
        index = max(self._group_of.get(value.name, -1) for value in node.stored_inputs)
        if index < 0 or not _joins(node, self.groups[index].nodes[0]):
            index = len(self.groups)
            self.groups.append(Group(self._layer_names.claim(node.name), []))
        self.groups[index].nodes.append(node)
        self._group_of |= {value.name: index for value in node.outputs}


# An input's conversion: the verb in its layer's name, its operator, and its result's suffix.
_QUANTIZING = ("quantize", "QuantizeLinear", "int8")
_CASTING = ("cast", "Cast", "cast")


def _joins(node: Node, first: Node) -> bool:
    """Whether `node` can run on the tiles of the layer that starts with `first`."""
    if node.op == OUTPUT:
        return True
    if node.op not in OPERATORS or first.op not in OPERATORS:
        return False
    elements, available = costs.elements_worked_on(node), costs.elements_worked_on(first)
    if node.op.startswith("Reduce"):  # the second statistic of a normalisation that is spelt out
        return first.op.startswith("Reduce") and elements == available
    return kind_of(node) is Kind.ELEMENTWISE and elements <= available
