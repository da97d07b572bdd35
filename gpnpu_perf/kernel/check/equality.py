"""The proof that two kernels without hazards have the same dataflow.

A step is taken to be a function of its name, its cost and the bytes that it reads. So steps pair
up whatever their order, and whatever the names and addresses of the buffers between them. Only
the reference says which bytes are padding.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace

from gpnpu_perf.kernel import program as p
from gpnpu_perf.kernel.check.findings import Difference, Site
from gpnpu_perf.kernel.check.memo import once_per_kernel
from gpnpu_perf.kernel.check.provenance import (
    Run,
    Value,
    blanked,
    first_mismatch,
    follow_bytes,
    padding_of,
)
from gpnpu_perf.kernel.model import Kernel
from gpnpu_perf.kernel.ranges import Span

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

    def __init__(self, kernel: Kernel) -> None:
        self.name = kernel.name
        self.identities: dict[tuple[Hashable, Operands], int] = {}
        self.calls: list[list[_Call]] = []  # by identity
        self.paddings: dict[Hashable, dict[tuple[tuple[Span, ...], ...], None]] = {}
        self.outputs = follow_bytes(kernel, self._identify)

    def _identify(self, position: int, step: p.Step, operands: Operands) -> int:
        work = _work_of(step)
        identity = self.identities.setdefault((work, operands), len(self.calls))
        if identity == len(self.calls):
            self.calls.append([])
            self.paddings.setdefault(work, {})[tuple(map(padding_of, operands))] = None
        self.calls[identity].append(_Call(position, step, operands))
        return identity


@once_per_kernel
def _reference_of(kernel: Kernel) -> _Reference:
    return _Reference(kernel)


def differences(kernel: Kernel, against: Kernel) -> list[Difference]:
    if unlike := list(_unlike_tensors(kernel, against)):
        return unlike
    return _counted(_Comparison(kernel, _reference_of(against)).differences())


class _Comparison:
    def __init__(self, kernel: Kernel, reference: _Reference) -> None:
        self.reference = reference
        self.matches: Counter[int] = Counter()
        self.strays: list[_Call] = []  # stray n has the identity ~n
        self.outputs = follow_bytes(kernel, self._identify)

    def differences(self) -> Iterator[Difference]:
        unmatched = (
            call
            for identity, calls in enumerate(self.reference.calls)
            for call in calls[self.matches[identity] :]
        )
        missing: defaultdict[str, deque[_Call]] = defaultdict(deque)
        for call in sorted(unmatched, key=lambda call: call.position):
            missing[call.step.name].append(call)
        for stray in self.strays:
            namesakes = missing[stray.step.name]
            twin = namesakes.popleft() if namesakes else None
            if not _follow_from_strays(stray.operands):
                yield self._explain(stray, twin)
        for call in (call for calls in missing.values() for call in calls):
            message = f"{call.site} of '{self.reference.name}' has no counterpart here."
            yield Difference("missing_step", message, other=call.site)
        for name, ours in self.outputs.items():
            contrast = self._contrast(ours, self.reference.outputs[name])
            if contrast and not _follow_from_strays([ours]):
                yield Difference("output", f"The output '{name}' {contrast}")

    def _identify(self, position: int, step: p.Step, operands: Operands) -> int:
        work, reference = _work_of(step), self.reference
        for padding in self._paddings_to_try(work, operands):
            identity = reference.identities.get((work, tuple(map(blanked, operands, padding))))
            if identity is not None and self.matches[identity] < len(reference.calls[identity]):
                self.matches[identity] += 1
                return identity
        self.strays.append(_Call(position, step, operands))
        return -len(self.strays)

    def _paddings_to_try(
        self, work: Hashable, operands: Operands
    ) -> Iterator[tuple[tuple[Span, ...], ...]]:
        yield ((),) * len(operands)
        yield from self.reference.paddings.get(work, ())

    def _explain(self, stray: _Call, twin: _Call | None) -> Difference:
        there = f"'{self.reference.name}'"
        if twin is None:
            message = f"{stray.site} has no counterpart in {there}."
            return Difference("extra_step", message, stray.site)
        if _work_of(stray.step) == _work_of(twin.step):
            for view, ours, theirs in zip(
                stray.step.reads, stray.operands, twin.operands, strict=True
            ):
                if contrast := self._contrast(ours, theirs):
                    message = f"In {stray.site}, the operand '{view.tensor}' {contrast}"
                    return Difference("operand", message, stray.site, twin.site)
        message = f"{stray.site} differs in cost or in operand sizes from {twin.site} of {there}."
        return Difference("extra_step", message, stray.site, twin.site)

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
        call = self.strays[~identity] if identity < 0 else self.reference.calls[identity][0]
        return f"{span} of the result of {call.site}"


def _work_of(step: p.Step) -> Hashable:
    sizes = tuple([view.nbytes for view in step.reads]), tuple([v.nbytes for v in step.writes])
    if isinstance(step, p.Compute):
        return step.name, sizes, step.mac, step.alu, step.macs
    assert isinstance(step, p.AllToAll)
    return step.name, sizes, step.cycles


def _follow_from_strays(values: Iterable[Value]) -> bool:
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
