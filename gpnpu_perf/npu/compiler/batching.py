"""Runs the first layers of a batch a few samples at a time, so that activations stay on chip.

A layer that takes the whole batch reads its weights once, but its activations grow with the batch
and spill to DDR. Early layers have large activations and small weights, so they run once per
sub-batch, with their weights kept in OCM. Sub-batches merge as the
activations shrink: with sizes 1, 2 and 4, layers A, B and C run as A A B A A B C. Where they never
shrink, as in a transformer, the whole model runs once per sub-batch.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import accumulate, takewhile

from gpnpu_perf.npu.compiler.fusion import Fused, Group, joined
from gpnpu_perf.npu.compiler.graph import RECURRENT, Node, Value, ceil_div
from gpnpu_perf.npu.compiler.memory import live_bytes
from gpnpu_perf.npu.compiler.tiling import Plan

MAX_SUB_BATCHES = 64
# The shares of OCM to try for one sub-batch. The rest is for weights and for waiting results.
_BUDGETS = (1, 0.6, 0.35)

_Sizes = tuple[int, ...]  # per group, the samples that it takes at once; they never fall


def batch_plans(
    fused: Fused,
    batch: int,
    plan: Callable[[Fused], Plan],
    sliced_plans: Callable[[Fused, Plan], Iterable[Plan]],
) -> list[Plan]:
    """Plans for many choices of sub-batches, whole and in slices. One sample that fits has one."""
    search = _Search(fused, batch, plan)
    best = search.best_sizes()
    if batch == 1 and not search.plan_of(best).spilled_bytes:
        return [search.plan_of(best)]
    # With slices a larger sub-batch fits OCM, and more of a smaller one stays in LRM.
    evens = list(dict.fromkeys(map(search.even, search.balanced)))
    nearest = evens.index(min((one for one in evens if one in search.plans), key=search.cost))
    sliced: list[Plan] = []
    for sizes in evens[max(nearest - 1, 0) :]:
        found = list(sliced_plans(search.split(sizes), search.plan_of(sizes)))
        sliced += found
        if all(one.spilled_bytes for one in (search.plan_of(sizes), *found)):
            break
    if best not in evens and search.plan_of(best).spilled_bytes:
        sliced += sliced_plans(search.split(best), search.plan_of(best))
    return [*search.plans.values(), *sliced]


class _Search:
    def __init__(self, fused: Fused, batch: int, plan: Callable[[Fused], Plan]) -> None:
        self._fused, self._batch, self._plan, self._scales = fused, batch, plan, _scales(fused)
        self.plans: dict[_Sizes, Plan] = {}
        separable = (_is_separable(group, batch, self._scales) for group in fused.groups)
        #: How many of the first groups can take a part of the batch.
        self.separable = sum(takewhile(bool, separable)) if batch > 1 else 0
        #: Ascending sizes that leave no small last sub-batch to load all weights for.
        self.balanced = sorted({ceil_div(batch, count) for count in range(1, MAX_SUB_BATCHES + 1)})
        self._rest = (batch,) * (len(fused.groups) - self.separable)

    def even(self, size: int) -> _Sizes:
        return (size,) * self.separable + self._rest

    def split(self, sizes: _Sizes) -> Fused:
        is_whole = sizes == self.even(self._batch)
        return self._fused if is_whole else _split(self._fused, self._batch, sizes, self._scales)

    def plan_of(self, sizes: _Sizes) -> Plan:
        if sizes not in self.plans:
            self.plans[sizes] = self._plan(self.split(sizes))
        return self.plans[sizes]

    def cost(self, sizes: _Sizes) -> float:
        return self.plan_of(sizes).cost

    def best_sizes(self) -> _Sizes:
        batch, cost, even = self._batch, self.cost, self.even
        best = even(batch)
        whole = self.plan_of(best)
        if not self.separable:
            return best
        if whole.spilled_bytes:
            groups = self._fused.groups[: self.separable]
            fitting = (_sizes_within(n, groups, batch, whole) + self._rest for n in _BUDGETS)
            best = min(fitting, key=cost)
            # Loading weights again, where OCM cannot keep them, can cost more than a spill.
            shorter = (tuple(n if n < top else batch for n in best) for top in sorted(set(best)))
            best = min([*shorter, best], key=cost)
        most, powers = 1 << (batch - 1).bit_length(), [batch]
        while (most := most // 2) >= _smallest(batch):
            previous = even(powers[-1])
            powers.append(most)
            best = min(best, tuple(map(min, best, even(most))), even(most), key=cost)
            if cost(even(most)) > cost(previous) and not self.plan_of(previous).spilled_bytes:
                break
        near = min(powers, key=lambda size: cost(even(size)))
        others = [even(size) for size in self.balanced if near <= 2 * size < 4 * near]
        return self._refined(min([best, *others], key=cost))

    def _refined(self, best: _Sizes) -> _Sizes:
        """Move a size by one sample while that helps: five maps of 14 x 14 just fill 1,024 PEs."""
        while True:
            sizes = best[: self.separable]
            near = [
                tuple(new if n == old else n for n in sizes) + self._rest
                for old in sorted(set(sizes))
                for new in (old - 1, old + 1)
                if _smallest(self._batch) <= new <= self._batch
            ]
            previous, best = best, min([best, *near], key=self.cost)
            if best == previous:
                return best


def _smallest(batch: int) -> int:
    return 1 << (ceil_div(batch, MAX_SUB_BATCHES) - 1).bit_length()


def _sizes_within(share: float, groups: list[Group], batch: int, whole: Plan) -> _Sizes:
    """The largest sub-batches whose live activations fit a share of OCM."""
    live = live_bytes([tiling.layer for tiling in whole.tilings])
    sizes = [batch] * len(groups)
    for index, group in enumerate(groups):
        fitting = int(share * whole.memory.ocm_room * batch / (live.get(group.name) or 1))
        if fitting < batch:
            sizes[index] = max(1 << max(fitting.bit_length() - 1, 0), _smallest(batch))
    return tuple(accumulate(reversed(sizes), min))[::-1]


def _scales(fused: Fused) -> set[str]:
    """The quantization scales that are found at run time. Each sub-batch finds its own."""
    scales: set[str] = set()
    for node in (node for group in fused.groups for node in group.nodes):
        if node.op == "DynamicQuantizeLinear":
            scales.update(value.name for value in node.outputs[1:])
        elif all(value.is_constant or value.name in scales for value in node.inputs):
            scales.update(value.name for value in node.outputs)
    return scales


def _is_separable(group: Group, batch: int, scales: set[str]) -> bool:
    """Whether each sample's results depend on that sample alone."""
    for node in group.nodes:
        values = (*node.inputs, *node.stored_inputs, *node.outputs)
        shapes = [one.shape for one in values if not one.is_constant and one.name not in scales]
        if not all(shape and shape[0] % batch == 0 for shape in shapes) or _mixes_samples(node):
            return False
    return True


def _mixes_samples(node: Node) -> bool:
    if node.op == "Transpose":
        return bool(node.attributes.get("perm", [1])[0] != 0)
    if node.op in ("Gemm", "MatMul"):  # the rows of a second factor are summed over
        right = node.inputs[1]
        return bool(node.attributes.get("transA")) or not (right.is_constant or right.shape[2:])
    if node.op == "Gather" and node.inputs[0].is_constant:
        return False
    axis = node.attributes.get("axis", 0 if node.op == "Gather" else None)
    return node.op in RECURRENT or axis in (0, -len(node.inputs[0].shape))


def _split(fused: Fused, batch: int, sizes: _Sizes, scales: set[str]) -> Fused:
    """Each group once per sub-batch. A tensor is stored in the parts that its first layer takes."""
    size_of = {one.name: batch for one in fused.inputs if not one.shape or one.shape[0] % batch}
    for group, size in zip(fused.groups, sizes, strict=True):
        for node in group.nodes:
            for value in (*node.stored_inputs, *node.outputs):
                size_of.setdefault(value.name, size)

    def cut(samples: range, size: int) -> list[range]:
        """Each larger size cuts first, since it may be no multiple of this one."""
        parts = [samples]
        for level in sorted({n for n in sizes if n >= size}, reverse=True):
            parts = [some for part in parts for some in _sub_batches(part, level)]
        return parts

    def share(value: Value, samples: range) -> Value:
        if len(samples) == batch or value.is_constant or value.name in scales:
            return value
        shape = (value.shape[0] // batch * len(samples), *value.shape[1:])
        return replace(value, shape=shape, parts=())

    def parts_of(value: Value, samples: range) -> list[Value]:
        size = size_of.get(value.name, batch)
        if value.is_constant or size == batch:
            return [value]
        return [
            replace(share(value, some), name=_named(value.name, some))
            for some in cut(samples, size)
        ]

    def for_samples(values: tuple[Value, ...], samples: range) -> Iterator[Value]:
        for value in values:
            parts = [part for stored in value.stored for part in parts_of(stored, samples)]
            view = share(value, samples)
            is_view = value.parts or parts[1:]
            yield joined(view, parts) if is_view else replace(view, name=parts[0].name)

    def groups_for(samples: range, levels: list[int]) -> Iterator[Group]:
        *earlier, level = levels
        for some in _sub_batches(samples, level):
            yield from groups_for(some, earlier) if earlier else ()
            for group in (one for one, n in zip(fused.groups, sizes, strict=True) if n == level):
                nodes = [
                    replace(
                        node,
                        inputs=tuple(for_samples(node.inputs, some)),
                        outputs=tuple(for_samples(node.outputs, some)),
                    )
                    for node in group.nodes
                ]
                yield Group(group.name, nodes)

    every = range(batch)
    results = fused.results | {
        _named(name, some): _named(label, some)
        for name, label in fused.results.items()
        for some in cut(every, size_of.get(name, batch))
    }
    inputs = [part for value in fused.inputs for part in parts_of(value, every)]
    return Fused(inputs, list(groups_for(every, sorted(set(sizes)))), results)


def _sub_batches(samples: range, size: int) -> list[range]:
    return [samples[start : start + size] for start in range(0, len(samples), size)]


def _named(name: str, samples: range) -> str:
    return f"{name}[{samples.start}:{samples.stop}]"
