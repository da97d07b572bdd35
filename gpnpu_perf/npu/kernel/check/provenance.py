"""Symbolic execution: where each byte that a step or an output receives came from.

Without hazards every timing moves the same bytes, so the steps can simply run in program order.
A memory holds no data, only the origin of each byte. Copies pass origins on, and a step on the
array is the origin of its results.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import cast, get_args

from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.check.findings import Difference, Site
from gpnpu_perf.npu.kernel.loops.memory import Origins
from gpnpu_perf.npu.kernel.model import Kernel, once_per_kernel
from gpnpu_perf.npu.kernel.ranges import Span
from gpnpu_perf.npu.kernel.rows import band_of, row_count
from gpnpu_perf.npu.kernel.unroll import expand

# An input or constant by name, a step's identity and which of its results, or None for padding.
Origin = str | tuple[int, int] | None
Run = tuple[int, Origin, int]  # so many consecutive bytes of an origin, from this offset
Value = tuple[Run, ...]  # in as few runs as possible, so that equal bytes compare equal
Identify = Callable[[int, p.Step, tuple[Value, ...]], int]
Sizes = tuple[tuple[int, ...], tuple[int, ...]]  # of a step's operands, and of its results


def follow_bytes(kernel: Kernel, identify: Identify, by_rows: Collection[str]) -> dict[str, Value]:
    """Returns the outputs. `identify` gives each compute step an identity from its operands.

    Of the steps that are named in `by_rows`, each row counts as a step of its own.
    """
    origins: list[Origin] = []
    memories = {space: Origins(origins) for space in get_args(p.Space)}
    tensors = kernel.tensor_named

    def read(view: p.View) -> Value:
        tensor = tensors[view.tensor]
        value: Value = memories[tensor.space].value(tensor.address + view.offset, view.nbytes)
        if tensor.padding:
            padding = tensor.padding_in(view.offset, view.nbytes)
            return blanked(value, [(at, at + size) for at, size in padding])
        return value

    for tensor in kernel.tensors:
        if tensor.purpose in ("input", "constant"):
            memories["ddr"].fill(tensor.address, tensor.nbytes, tensor.name, 0)
    for position, step in enumerate(expand(kernel.program)):
        if isinstance(step, p.Transfer):
            for view, written in zip(step.reads, step.writes, strict=True):
                source, target = tensors[view.tensor], tensors[written.tensor]
                memory, to = memories[target.space], target.address + written.offset
                memories[source.space].copy(source.address + view.offset, view.nbytes, memory, to)
                for at, size in source.padding and source.padding_in(view.offset, view.nbytes):
                    memory.fill(to + at, size, None, 0)
        elif isinstance(step, p.ArrayStep):
            parts = [step]
            if step.name in by_rows:
                parts = [band_of(step, row, row + 1) for row in range(row_count(step))]
            # All rows read before any writes, as the whole step does.
            identities = [identify(position, one, tuple(map(read, one.reads))) for one in parts]
            for part, identity in zip(parts, identities, strict=True):
                for index, view in enumerate(part.writes):
                    memories["lrm"].fill(kernel.address_of(view), view.nbytes, (identity, index), 0)
    outputs = (tensor for tensor in kernel.tensors if tensor.purpose == "output")
    return {tensor.name: read(p.View(tensor.name, 0, tensor.nbytes)) for tensor in outputs}


def padding_of(value: Value) -> tuple[Span, ...]:
    spans, at = [], 0
    for nbytes, origin, _ in value:
        if origin is None:
            spans.append((at, at + nbytes))
        at += nbytes
    return tuple(spans)


def blanked(value: Value, spans: Iterable[Span]) -> Value:
    """The value with these spans turned to padding."""
    if not spans:
        return value
    memory, end = Origins([]), 0
    for nbytes, origin, offset in value:
        memory.fill(end, nbytes, origin, offset)
        end += nbytes
    for low, high in spans:
        memory.fill(low, high - low, None, 0)
    return cast(Value, memory.value(0, end))


def first_mismatch(ours: Value, theirs: Value) -> tuple[int, Run, Run] | None:
    """The offset at which two values of one size first differ, and the bytes of each from there."""
    at = 0
    for index, (mine, other) in enumerate(zip(ours, theirs, strict=False)):
        if mine != other:
            if mine[1:] == other[1:]:  # one run stops sooner
                shared = min(mine[0], other[0])
                at += shared
                mine, other = _beyond(ours, index, shared), _beyond(theirs, index, shared)
            nbytes = min(mine[0], other[0])
            return at, (nbytes, *mine[1:]), (nbytes, *other[1:])
        at += mine[0]
    return None


def _beyond(value: Value, index: int, skipped: int) -> Run:
    nbytes, origin, offset = value[index]
    return (nbytes - skipped, origin, offset + skipped) if skipped < nbytes else value[index + 1]


@dataclass(frozen=True)
class _Namesakes:
    """The steps of one name in one kernel."""

    kernel: str
    first: Site
    steps: list[p.ArrayStep]
    sizes: Counter[Sizes]

    @property
    def declares_rows(self) -> bool:
        return all(step.rows for step in self.steps)

    def row_sizes(self) -> Counter[Sizes]:
        rows = (band_of(one, row, row + 1) for one in self.steps for row in range(row_count(one)))
        return Counter(map(sizes_of, rows))

    def total(self, cost: str) -> int:
        return sum(getattr(step, cost, 0) for step in self.steps)


def sizes_of(step: p.Step) -> Sizes:
    return tuple([view.nbytes for view in step.reads]), tuple([v.nbytes for v in step.writes])


def compare_tilings(kernel: Kernel, against: Kernel) -> tuple[frozenset[str], list[Difference]]:
    """The names of the steps to compare row by row, and the changes that cannot be proved.

    The equality check treats a step as opaque, so two small steps never equal one large one. Steps
    that declare their rows are compared row by row, and then the cuts between rows do not matter.
    """
    ours, theirs = _steps_by_name(kernel), _steps_by_name(against)
    by_rows, unprovable = set(), []
    for name, here in ours.items():
        there = theirs.get(name)
        if there is None or here.sizes == there.sizes:
            continue
        if here.declares_rows and there.declares_rows:
            by_rows.add(name)
        elif len(here.steps) == len(there.steps) or here.sizes.keys() == there.sizes.keys():
            continue  # a step is wrong, missing or repeated, which the comparison will report
        if reason := next(_obstacles(here, there), None):
            message = (
                f"{here.first} is tiled differently: {_steps_in_words(here)} here, and "
                f"{_steps_in_words(there)} in '{there.kernel}'. {reason}"
            )
            unprovable.append(Difference("tiling", message, here.first, there.first))
    return frozenset(by_rows), unprovable


def row_work(step: p.Step) -> Hashable:
    """What identifies the function that a single row computes. Its cycles are compared in sum."""
    return step.name, sizes_of(step), getattr(step, "cycles", None)


@once_per_kernel
def _steps_by_name(kernel: Kernel) -> dict[str, _Namesakes]:
    steps: defaultdict[str, list[p.ArrayStep]] = defaultdict(list)
    first: dict[str, Site] = {}
    for position, step in enumerate(expand(kernel.program)):
        if isinstance(step, p.ArrayStep):
            if step.name not in first:
                first[step.name] = Site.of(step, position)
            steps[step.name].append(step)
    return {
        name: _Namesakes(kernel.name, first[name], same, Counter(map(sizes_of, same)))
        for name, same in steps.items()
    }


def _obstacles(here: _Namesakes, there: _Namesakes) -> Iterator[str]:
    if not (here.declares_rows and there.declares_rows):
        lacking = [
            where
            for where, side in (("here", here), (f"in '{there.kernel}'", there))
            if not side.declares_rows
        ]
        yield (
            f"It declares no rows {' or '.join(lacking)}, so any byte of its result may depend on "
            "any byte of its operands. If it works row by row, give it rows= in both kernels."
        )
    ours, theirs = here.row_sizes(), there.row_sizes()
    if ours.keys() != theirs.keys():
        mine, other = (next(iter(a - b or a)) for a, b in ((ours, theirs), (theirs, ours)))
        yield (
            f"A row {_sizes_in_words(mine)} here, and {_sizes_in_words(other)} there. Only cuts "
            "between rows can be compared: the check cannot see inside a row, and a cut through "
            "a product's depth changes the order of its sums."
        )
    # Each step's cost may be rounded by a cycle. Missing rows are for the comparison to report.
    rounding = max(len(here.steps), len(there.steps))
    for cost in ("mac", "alu", "macs") if ours == theirs else ():
        if abs(here.total(cost) - there.total(cost)) > rounding:
            yield (
                f"Their {cost}= adds up to {here.total(cost):,} here and {there.total(cost):,} "
                "there, so they are not the same work."
            )


def _steps_in_words(side: _Namesakes) -> str:
    count = len(side.steps)
    sizes = _sizes_in_words(sizes_of(side.steps[0]))
    return (
        f"one step that {sizes}" if count == 1 else f"{count:,} steps, of which the first {sizes}"
    )


def _sizes_in_words(sizes: Sizes) -> str:
    reads, writes = (" + ".join(f"{size:,}" for size in side) or "0" for side in sizes)
    return f"reads {reads} B and writes {writes} B"
