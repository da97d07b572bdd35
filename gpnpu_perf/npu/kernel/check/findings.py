"""What a check reports."""

from dataclasses import dataclass
from typing import Literal

from gpnpu_perf.common.shown import Shown
from gpnpu_perf.npu.kernel.program import Space, Step

HazardKind = Literal[
    "unordered_read",
    "overwritten_in_flight",
    "overwritten_while_live",
    "uninitialised_read",
    "unwritten_output",
    "overflow",
    "stream_during_all_to_all",
    "endless_wait",
    "race_between_cores",
]
DifferenceKind = Literal[
    "operand", "extra_step", "missing_step", "output", "tensor", "tiling", "unproved"
]


@dataclass(frozen=True)
class Site:
    """One execution of an instruction."""

    name: str
    source: str  # file:line
    position: int  # in the unrolled program; a trace's `step` arg

    @staticmethod
    def of(step: Step, position: int) -> "Site":
        return Site(step.name, step.source, position)

    def __str__(self) -> str:
        line = f"{self.source}, " if self.source else ""
        return f"'{self.name}' ({line}step {self.position})"


@dataclass(frozen=True)
class Bytes:
    space: Space
    address: int
    nbytes: int
    tensor: str

    def __str__(self) -> str:
        return f"{self.nbytes:,} B of '{self.tensor}' at {self.space.upper()} {self.address:,}"


@dataclass(frozen=True)
class Hazard:
    """A way in which the output can be wrong. A repeated one is described by its first time."""

    kind: HazardKind
    message: str
    fix: str
    bytes: Bytes | None
    step: Site | None  # the offender; None for what is wrong when the kernel ends
    other: Site | None  # the earlier instruction that it collides with
    count: int = 1

    def __str__(self) -> str:
        return f"{self.message}{_times(self.count)} {self.fix}"


@dataclass(frozen=True)
class Difference:
    """Where the dataflow first differs from the other kernel's. Consequences are not listed."""

    kind: DifferenceKind
    message: str
    step: Site | None = None
    other: Site | None = None  # in the other kernel
    count: int = 1

    def __str__(self) -> str:
        return f"{self.message}{_times(self.count)}"


@dataclass(frozen=True, repr=False)
class CheckResult(Shown):
    """The result of `check`. Printing a hazard or a difference explains it."""

    hazards: tuple[Hazard, ...]
    differences: tuple[Difference, ...] = ()

    @property
    def ok(self) -> bool:
        return not self.hazards and not self.differences

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return "\n".join(map(str, (*self.hazards, *self.differences))) or "ok"


def _times(count: int) -> str:
    return f" This happens {count:,} times." if count > 1 else ""
