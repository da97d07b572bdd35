"""The proof that two kernels without hazards have the same dataflow.

A step is taken to be a function of its name, its cost and the bytes that it reads. So steps pair
up whatever their order, and whatever the names and addresses of the buffers between them. Only
the reference says which bytes are padding.

The proof is by induction over this kernel's steps. Each step of the reference has an *identity*,
a number that stands for its function and the origins of its operands. A step here with the same
function and origins gets that identity, so it computes the same bytes. Any other step is
*unmatched*: it gets a negative identity, which nothing in the reference has. The kernels are equal
if every step is matched exactly once, and every output holds the same origins.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace

from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.check.findings import Difference, Site
from gpnpu_perf.npu.kernel.check.provenance import (
    Run,
    Value,
    blanked,
    compare_tilings,
    first_mismatch,
    follow_bytes,
    padding_of,
    row_work,
    sizes_of,
)
from gpnpu_perf.npu.kernel.model import Kernel, once_per_kernel
from gpnpu_perf.npu.kernel.ranges import Span

Operands = tuple[Value, ...]


@dataclass(frozen=True)
class _Call:
    position: int
    step: p.Step
    operands: Operands

    @property
    def site(self) -> Site:
        return Site.of(self.step, self.position)


class _Reference:
    """The steps of the kernel to be matched. Steps that compute the same share an identity."""

    def __init__(self, kernel: Kernel, by_rows: frozenset[str]) -> None:
        self.name, self.by_rows = kernel.name, by_rows
        self.identities: dict[tuple[Hashable, Operands], int] = {}
        self.calls: list[list[_Call]] = []  # by identity
        # Per function, each way in which its operands are padded.
        self.paddings: dict[Hashable, dict[tuple[tuple[Span, ...], ...], None]] = {}
        self.outputs = follow_bytes(kernel, self._identify, by_rows)

    def work_of(self, step: p.Step) -> Hashable:
        """What identifies the function that a step computes."""
        if step.name in self.by_rows:
            return row_work(step)
        if isinstance(step, p.Compute):
            return step.name, sizes_of(step), step.mac, step.alu, step.macs
        assert isinstance(step, p.AllToAll)
        return step.name, sizes_of(step), step.cycles

    def _identify(self, position: int, step: p.Step, operands: Operands) -> int:
        work = self.work_of(step)
        identity = self.identities.setdefault((work, operands), len(self.calls))
        if identity == len(self.calls):
            self.calls.append([])
            self.paddings.setdefault(work, {})[tuple(map(padding_of, operands))] = None
        self.calls[identity].append(_Call(position, step, operands))
        return identity


@once_per_kernel
def _reference_of(kernel: Kernel, by_rows: frozenset[str]) -> _Reference:
    return _Reference(kernel, by_rows)


def differences(kernel: Kernel, against: Kernel) -> list[Difference]:
    if unlike := list(_unlike_tensors(kernel, against)):
        return unlike
    by_rows, unprovable = compare_tilings(kernel, against)
    return unprovable or _counted(
        _Comparison(kernel, _reference_of(against, by_rows)).differences()
    )


class _Comparison:
    def __init__(self, kernel: Kernel, reference: _Reference) -> None:
        self.reference = reference
        self.matches: Counter[int] = Counter()
        self.unmatched: list[_Call] = []  # number n has the identity ~n
        self.outputs = follow_bytes(kernel, self._identify, reference.by_rows)

    def differences(self) -> Iterator[Difference]:
        left_over = (
            call
            for identity, calls in enumerate(self.reference.calls)
            for call in calls[self.matches[identity] :]
        )
        missing: defaultdict[str, deque[_Call]] = defaultdict(deque)
        for call in sorted(left_over, key=lambda call: call.position):
            missing[call.step.name].append(call)
        for extra in self.unmatched:
            namesakes = missing[extra.step.name]
            counterpart = namesakes.popleft() if namesakes else None
            if not _come_from_unmatched(extra.operands):
                yield self._explain(extra, counterpart)
        for call in (call for calls in missing.values() for call in calls):
            message = f"{call.site} of '{self.reference.name}' has no counterpart here."
            yield Difference("missing_step", message, other=call.site)
        for name, ours in self.outputs.items():
            contrast = self._contrast(ours, self.reference.outputs[name])
            if contrast and not _come_from_unmatched([ours]):
                yield Difference("output", f"The output '{name}' {contrast}")

    def _identify(self, position: int, step: p.Step, operands: Operands) -> int:
        work, reference = self.reference.work_of(step), self.reference
        for padding in self._paddings_to_try(work, operands):
            identity = reference.identities.get((work, tuple(map(blanked, operands, padding))))
            if identity is not None and self.matches[identity] < len(reference.calls[identity]):
                self.matches[identity] += 1
                return identity
        self.unmatched.append(_Call(position, step, operands))
        return -len(self.unmatched)

    def _paddings_to_try(
        self, work: Hashable, operands: Operands
    ) -> Iterator[tuple[tuple[Span, ...], ...]]:
        # Where the reference has padding, any bytes will do here, so they are blanked to compare.
        yield ((),) * len(operands)
        yield from self.reference.paddings.get(work, ())

    def _explain(self, extra: _Call, counterpart: _Call | None) -> Difference:
        there = f"'{self.reference.name}'"
        if counterpart is None:
            message = f"{extra.site} has no counterpart in {there}."
            return Difference("extra_step", message, extra.site)
        if self.reference.work_of(extra.step) == self.reference.work_of(counterpart.step):
            for view, ours, theirs in zip(
                extra.step.reads, extra.operands, counterpart.operands, strict=True
            ):
                if contrast := self._contrast(ours, theirs):
                    message = f"In {extra.site}, the operand '{view.tensor}' {contrast}"
                    return Difference("operand", message, extra.site, counterpart.site)
        message = (
            f"{extra.site} differs in cost or in operand sizes from {counterpart.site} of {there}."
        )
        return Difference("extra_step", message, extra.site, counterpart.site)

    def _contrast(self, ours: Value, theirs: Value) -> str | None:
        mismatch = first_mismatch(blanked(ours, padding_of(theirs)), theirs)
        if mismatch is None:
            return None
        offset, mine, other = mismatch
        return (
            f"has {self._describe(mine)} at offset {offset:,}, where '{self.reference.name}' has "
            f"{self._describe(other)}."
        )

    def _describe(self, run: Run) -> str:
        nbytes, origin, offset = run
        if origin is None:
            return f"{nbytes:,} B of padding"
        span = f"bytes {offset:,} to {offset + nbytes:,}"
        if isinstance(origin, str):
            return f"{span} of '{origin}'"
        identity = origin[0]
        call = self.unmatched[~identity] if identity < 0 else self.reference.calls[identity][0]
        return f"{span} of the result of {call.site}"


def _come_from_unmatched(values: Iterable[Value]) -> bool:
    """Whether a difference in these values only follows from one that is reported already."""
    origins = (origin for value in values for _, origin, _ in value)
    return any(isinstance(origin, tuple) and origin[0] < 0 for origin in origins)


def _unlike_tensors(kernel: Kernel, against: Kernel) -> Iterator[Difference]:
    """The host fills and reads tensors by name, so both kernels must have the same ones."""
    ours, theirs = (
        {t.name: f"{t.purpose} of {t.nbytes:,} B" for t in one.tensors if t.purpose != "scratch"}
        for one in (kernel, against)
    )
    for name in ours | theirs:
        if ours.get(name) != theirs.get(name):
            here, there = (side.get(name, "missing") for side in (ours, theirs))
            yield Difference("tensor", f"'{name}': {here} here, but {there} in '{against.name}'.")


def _counted(found: Iterable[Difference]) -> list[Difference]:
    repeats: dict[Hashable, list[Difference]] = {}
    for difference in found:
        site = difference.step or difference.other
        key = (difference.kind, site.name, site.source) if site else difference.message
        repeats.setdefault(key, []).append(difference)
    return [replace(same[0], count=len(same)) for same in repeats.values()]
