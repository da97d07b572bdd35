"""Runs attention a few heads at a time, and a feed-forward block a few channels at a time.

Both start with projections, whose columns stay apart until a last product sums over them. So a
slice of the columns can go all the way before the next is made, and only one slice is on chip:

    x ─┬─ q k v [1/2] ─ attention [1/2] ─ · wo [1/2] ─ + residual ─┐
       └─ q k v [2/2] ─ attention [2/2] ─ · wo [2/2] ───────────── + ─ y

Each weight is still read once. The running sum has 32 bits, and is updated in place. Where that is
larger than the heads' results, these wait for the last product instead, which then runs whole.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import gcd

from gpnpu_perf.npu.compiler import costs
from gpnpu_perf.npu.compiler.fusion import OUTPUT, Fused, Group, joined
from gpnpu_perf.npu.compiler.graph import OPERATORS, Kind, Node, Value, ceil_div, kind_of
from gpnpu_perf.npu.compiler.precision import Precision
from gpnpu_perf.npu.compiler.tiling import Plan

MAX_SLICES = 32
SUM_BITS = 32
_CHANNELS_AT_ONCE = 32  # a narrower slice would be padded
# The shares of OCM to try for one slice. The rest is for the block's input and its result.
_BUDGETS = (0.6, 0.42, 0.3, 0.2, 0.14)
_LARGE_BUDGETS = (0.85, 1.2)  # if the input must spill, each slice loads it again, so few are best


@dataclass(frozen=True)
class _Block:
    """Groups, by their numbers, in which no channel depends on those of another slice."""

    members: list[int]  # in an order that they can run in
    summing: int | None  # the product over all of their channels, if it can be done in parts
    units: int  # heads, or runs of channels: what a slice is made of
    nbytes: int  # of the members' results
    is_attention: bool


def sliced_plans(
    fused: Fused, whole: Plan, precision: Precision, plan: Callable[[Fused], Plan]
) -> Iterator[Plan]:
    """Plans with ever more slices, until nothing spills and more of them no longer help."""
    blocks = _Finder(fused.groups, precision).blocks()
    gathered = [replace(one, summing=None) if one.is_attention else one for one in blocks]
    tried: list[list[tuple[_Block, int]]] = [[]]
    fitting: list[Plan] = []
    for choice, shares in product((gathered, blocks), (_BUDGETS, _LARGE_BUDGETS)):
        for share in shares:
            counts = (_count(one, int(share * whole.memory.ocm_room)) for one in choice)
            cuts = [(one, count) for one, count in zip(choice, counts, strict=True) if count > 1]
            if cuts in tried:
                continue
            tried.append(cuts)
            yield (sliced := plan(_sliced(fused, cuts)))
            if fitting and sliced.cost > fitting[-1].cost:
                return
            fitting += [] if sliced.spilled_bytes else [sliced]
        if fitting:
            return


def _count(block: _Block, room: int) -> int:
    """The fewest slices that each fit the room."""
    units_at_once = max(room * block.units // block.nbytes, 1)
    return min(ceil_div(block.units, units_at_once), MAX_SLICES)


class _Finder:
    def __init__(self, groups: list[Group], precision: Precision) -> None:
        self._groups, self._precision = groups, precision
        self._maker = {v.name: at for at, group in enumerate(groups) for v in _results(group)}
        self._readers: defaultdict[int, set[int]] = defaultdict(set)  # of a group's results
        for at, group in enumerate(groups):
            for value in (value for node in group.nodes for value in node.stored_inputs):
                if self._maker.get(value.name, at) != at:
                    self._readers[self._maker[value.name]].add(at)

    def blocks(self) -> list[_Block]:
        found: list[_Block] = []
        taken: set[int | None] = set()
        for find in (self._attention, self._feed_forward):
            for block in filter(None, map(find, range(len(self._groups)))):
                if block.units > 1 and taken.isdisjoint(used := _span(block)):
                    found.append(block)
                    taken.update(used)
        return found

    def _attention(self, at: int) -> _Block | None:
        node = self._groups[at].nodes[0]
        factors = node.inputs[:3]
        if node.op != "Attention" or any(len(one.shape) < 3 for one in factors):
            return None
        size = factors[2].shape[-1]
        members = self._sources(factors, lambda one: _keeps_heads(one, size))
        if not members or not self._can_run_at(at, members := [*members, at]):
            return None
        rows, columns = zip(*self._projections(members), strict=True)
        heads = gcd(*(one.shape[-3] for one in factors), *(width // size for width in columns))
        summing = min(self._readers[at], default=at)
        first = self._groups[summing].nodes[0]
        sums = _is_projection(first) and self._maker.get(first.inputs[0].name) == at
        sums = sums and _rows(first) in rows and self._can_sum(summing, members)
        return _Block(members, summing if sums else None, heads, self._bytes(members), True)

    def _feed_forward(self, at: int) -> _Block | None:
        node = self._groups[at].nodes[0]
        members = self._sources(node.inputs[:1], _keeps_channels) if _is_projection(node) else []
        if not members or not self._can_sum(at, members):
            return None
        rows, columns = zip(*self._projections(members), strict=True)
        channels, sums = gcd(node.inputs[0].shape[-1], *columns), node.outputs[0].elements
        if set(rows) != {_rows(node)} or 8 * self._bytes(members) <= SUM_BITS * sums:
            return None
        units = channels // gcd(channels, _CHANNELS_AT_ONCE)
        return _Block(members, at, units, self._bytes(members), False)

    def _sources(self, values: Sequence[Value], keeps_apart: Callable[[Node], bool]) -> list[int]:
        """The groups from projections to these values. Empty if anything else feeds them."""
        found: set[int] = set()
        pending = list(values)
        while pending:
            for value in (one for one in pending.pop().stored if one.elements):
                if (at := self._maker.get(value.name)) is None:
                    return []
                if at in found:
                    continue
                found.add(at)
                nodes = self._groups[at].nodes
                rest = nodes[1:] if _is_projection(nodes[0]) else nodes
                if not all(node.op in OPERATORS and keeps_apart(node) for node in rest):
                    return []
                pending += (v for n in rest for v in n.inputs if _is_full_size(v, n))
        # Projections of one input run as one layer, so they come first.
        return sorted(found, key=lambda at: (any(at in self._readers[one] for one in found), at))

    def _can_run_at(self, at: int, members: list[int]) -> bool:
        """Whether nothing earlier needs the members' results, and none needs one of them whole."""
        for member in members:
            if any(one < at and one not in members for one in self._readers[member]):
                return False
            first = self._groups[member].nodes[0]
            if _is_projection(first) and self._is_made_by(first.inputs[:1], members):
                return False
        return True

    def _can_sum(self, at: int, members: list[int]) -> bool:
        others = [value for node in self._groups[at].nodes for value in node.inputs][1:]
        return self._can_run_at(at, members) and not self._is_made_by(others, members)

    def _is_made_by(self, values: Sequence[Value], members: list[int]) -> bool:
        return any(self._maker.get(one.name) in members for v in values for one in v.stored)

    def _projections(self, members: list[int]) -> Iterator[tuple[int, int]]:
        """The rows and columns of each one's result."""
        firsts = (self._groups[at].nodes[0] for at in members)
        return ((_rows(one), one.outputs[0].shape[-1]) for one in firsts if _is_projection(one))

    def _bytes(self, members: list[int]) -> int:
        results = (value for at in members for value in self._groups[at].nodes[-1].outputs)
        return ceil_div(sum(v.elements * self._precision.activation_bits(v) for v in results), 8)


def _is_projection(node: Node) -> bool:
    if node.op not in ("Gemm", "MatMul", "MatMulNBits") or node.attributes.get("transA"):
        return False
    left, right = node.inputs[:2]
    is_matrix = len(right.shape) == 2 or node.op == "MatMulNBits"
    return is_matrix and right.is_constant and not left.is_constant


def _rows(projection: Node) -> int:
    return costs.products_of(projection)[0].result.pixels


def _keeps_channels(node: Node) -> bool:
    return kind_of(node) is Kind.ELEMENTWISE or node.op in ("Split", OUTPUT)


def _keeps_heads(node: Node, head_size: int) -> bool:
    """As a rotary embedding does, however it is spelt, and a norm of each head."""
    if kind_of(node) is Kind.REDUCE:
        return node.inputs[0].shape[-1:] == (head_size,) and node.op != "DynamicQuantizeLinear"
    return _keeps_channels(node) or node.op in ("Transpose", "Slice", "Concat", "Expand", "Tile")


def _is_full_size(value: Value, node: Node) -> bool:
    """Whether an activation has its own elements for each channel, and is not broadcast."""
    is_broadcast = kind_of(node) is Kind.ELEMENTWISE and value.elements < node.outputs[0].elements
    return not value.is_constant and not is_broadcast


def _results(group: Group) -> Iterator[Value]:
    return (value for node in group.nodes for value in node.outputs)


def _span(block: _Block) -> list[int]:
    return block.members if block.summing is None else [*block.members, block.summing]


@dataclass(frozen=True)
class _Slice:
    number: int
    count: int
    units: int  # in all slices

    @property
    def suffix(self) -> str:
        return f"[{self.number + 1}/{self.count}]"

    def share(self, amount: int) -> int:
        low, high = (self.units * edge // self.count for edge in (self.number, self.number + 1))
        return amount * high // self.units - amount * low // self.units

    def of(self, value: Value, axis: int = -1) -> Value:
        """Only products look at the axes. For the rest, the number of elements decides."""
        shape = [*(1 for _ in value.shape[1:]), self.share(value.elements)]
        if value.shape and value.shape[axis] % self.units == 0:
            shape = list(value.shape)
            shape[axis] = self.share(shape[axis])
        return replace(
            value,
            name=value.name + self.suffix,
            shape=tuple(shape),
            scale_bytes=self.share(value.scale_bytes),
            parts=tuple(map(self.of, value.parts)),
        )


def _sliced(fused: Fused, cuts: list[tuple[_Block, int]]) -> Fused:
    """Each block takes the place of its last group. Later groups read its results in parts."""
    ending_at = {max(_span(block)): (block, count) for block, count in cuts}
    inside = {at for block, _ in cuts for at in _span(block)}
    uses: defaultdict[str, int] = defaultdict(int)
    for node in (node for group in fused.groups for node in group.nodes):
        for value in node.stored_inputs:
            uses[value.name] += 1
    parts: dict[str, list[Value]] = {}
    results = dict(fused.results)

    def in_parts(value: Value) -> Value:
        if not any(one.name in parts for one in value.stored):
            return value
        return joined(value, [part for one in value.stored for part in parts.get(one.name, [one])])

    def reading_parts(group: Group) -> Group:
        nodes = [replace(node, inputs=tuple(map(in_parts, node.inputs))) for node in group.nodes]
        return replace(group, nodes=nodes)

    groups: list[Group] = []
    for at, group in enumerate(fused.groups):
        if at not in inside:
            groups.append(reading_parts(group))
        elif at in ending_at:
            block, count = ending_at[at]
            members = [reading_parts(fused.groups[one]) for one in block.members]
            slices = [_Slice(number, count, block.units) for number in range(count)]
            for part in slices:
                groups += _members_for(part, members)
                if block.summing is not None:
                    groups.append(_partial_sum(part, reading_parts(group), uses))
            for value in (value for member in members for value in _results(member)):
                parts[value.name] = [part.of(value) for part in slices]
                if label := fused.results.get(value.name):
                    results |= {value.name + part.suffix: label + part.suffix for part in slices}
    return Fused(fused.inputs, groups, results)


def _members_for(part: _Slice, members: list[Group]) -> Iterator[Group]:
    made = {value.name for member in members for value in _results(member)}

    def operand(node: Node, position: int, value: Value, columns: int) -> Value:
        if node.op == "Attention" and position < 3:
            return part.of(value, -3)
        by_column = value.is_constant and value.shape[-1:] == (columns,)
        is_weight = value.is_constant and _is_projection(node)
        is_made = any(one.name in made for one in value.stored)
        return part.of(value) if is_made or by_column or is_weight else value

    source = None
    for member in members:
        first, is_projection = member.nodes[0], _is_projection(member.nodes[0])
        columns = first.outputs[0].shape[-1] if is_projection else 0
        nodes = [
            replace(
                node,
                inputs=tuple(operand(node, *pair, columns) for pair in enumerate(node.inputs)),
                outputs=tuple(map(part.of, node.outputs)),
            )
            for node in member.nodes
        ]
        previous, source = source, first.inputs[0] if is_projection else None
        yield Group(member.name, nodes, part.suffix, beside=is_projection and source == previous)


def _partial_sum(part: _Slice, group: Group, uses: dict[str, int]) -> Group:
    """The first slice also adds the bias and the residual. The last does whatever follows."""
    first, *rest = group.nodes
    total = first.outputs[0]
    additions: list[Node] = []
    while rest and rest[0].op == "Add" and uses[total.name] == 1 and _adds_to(rest[0], total):
        additions.append(rest.pop(0))
        total = additions[-1].outputs[0]

    def sum_after(number: int) -> Value:
        name = total.name + replace(part, number=number).suffix
        return Value(name, total.shape, SUM_BITS, is_float=False)  # so that it is never narrowed

    factors = tuple(map(part.of, first.inputs[:2]))
    if part.number == 0:
        nodes = [replace(first, inputs=factors + first.inputs[2:]), *additions]
        nodes[-1] = replace(nodes[-1], outputs=(sum_after(0),))
    else:
        term = replace(first.outputs[0], name=f"{first.name}{part.suffix}.term")
        is_last = part.number == part.count - 1
        result = total if is_last else sum_after(part.number)
        add = Node(first.name, "Add", (term, sum_after(part.number - 1)), (result,))
        nodes = [replace(first, inputs=factors, outputs=(term,)), add, *(rest if is_last else ())]
    return Group(group.name, nodes, part.suffix, accumulates=True)


def _adds_to(addition: Node, total: Value) -> bool:
    is_operand = any(value.name == total.name for value in addition.inputs)
    return is_operand and addition.outputs[0].elements == total.elements
