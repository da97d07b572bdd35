"""A wait on the critical path, and the changes that might shorten it."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from gpnpu_perf.common.errors import listed
from gpnpu_perf.npu.kernel import Kernel
from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.model import once_per_kernel
from gpnpu_perf.npu.optimize.simulated import Opening, Simulated, Stall
from gpnpu_perf.trace.graph.in_order import WaitKind

Kind = Literal[
    "late_issue",
    "queue_full",
    "store_and_forward",
    "in_order_queue",
    "unoverlapped",
    "instruction_holes",
    "padding",
    "narrow_bus",
    "reloaded",
    "round_trip",
    "input_type",
    "output_type",
    "unused_output",
    "spill",
    "packing",
    "batch",
]
# A machine's set-up cost of a copy may be 0 only because it is unknown, so bands stay large.
_SMALLEST_BAND = 4096


@dataclass(frozen=True)
class Call:
    """A rewrite and its arguments after the kernel."""

    rewrite: Callable[..., Kernel]
    subject: Any
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Change:
    words: str
    calls: Sequence[Call]
    holds: dict[p.Space, int] = field(default_factory=dict)  # bytes that must be free for longer
    reorders: bool = False  # whether the compute steps then run in another order


@dataclass(frozen=True)
class Bottleneck:
    kind: Kind
    subject: int  # the step to blame
    stalls: Sequence[Stall]
    bound: int  # about the most cycles that a change can save here
    evidence: str
    changes: Iterator[Change]  # the likeliest first; made only if they are tried
    is_spread: bool = False  # over all its stalls, and not worst at the subject's

    def key(self, now: Simulated) -> Hashable:
        """A name for this bottleneck that stays the same while other changes shift the steps."""
        return self.kind, now.index.selector(self.subject), len(self.stalls) > 1


def total(stalls: Iterable[Stall]) -> int:
    return sum(stall.end - stall.start for stall in stalls)


@once_per_kernel
def stalls_by_holder(now: Simulated, *kinds: type) -> dict[int, list[Stall]]:
    """The waits for copies of these kinds. Callers share the result."""
    found: dict[int, list[Stall]] = {}
    for stall in now.stalls:
        if stall.kind != WaitKind.FETCH and isinstance(now.program[stall.holder], kinds):
            found.setdefault(stall.holder, []).append(stall)
    return found


def stalls_by_name(now: Simulated) -> dict[str, list[Stall]]:
    """The waits for the copies of each name."""
    found: dict[str, list[Stall]] = {}
    for copy, stalls in stalls_by_holder(now, p.Transfer).items():
        found.setdefault(now.copy_at(copy).name, []).extend(stalls)
    return found


def held_by(now: Simulated, positions: Iterable[int]) -> dict[p.Space, int]:
    """The on-chip bytes that copies fill."""
    holds: dict[p.Space, int] = {}
    for copy in map(now.copy_at, positions):
        if (space := p.ROUTES[type(copy)][1]) != "ddr":
            holds[space] = holds.get(space, 0) + copy.nbytes
    return holds


def quoted(now: Simulated, positions: Iterable[int]) -> str:
    return listed((f"'{now.index.selector(at)}'" for at in positions), most=2)


def moving(now: Simulated, rewrite: Callable[..., Kernel], places: dict[int, int]) -> Call:
    """The call that issues each copy at its place."""
    positions = sorted(places)
    targets = [places[at] for at in positions]
    to = now.named_places(targets[:1] if len(set(targets)) == 1 else targets)
    return Call(rewrite, now.named_run(positions), {"to": to})


def where(now: Simulated, places: Iterable[int]) -> str:
    first, *others = sorted(set(places))
    label = now.index.place_selector(first)
    words = f"before step {label}"
    if isinstance(label, str):
        side, _, name = label.removeprefix("start ").partition(" ")
        words = f"at the start of '{name}'" if side == "of" else f"{side} '{name}'"
    return f"at {len(others) + 1} places, the first {words}" if others else words


def band_counts(now: Simulated, copy: int) -> list[int]:
    """Into how many bands to try to split a copy. Each takes an ELS slot."""
    most = min(max(now.machine.els_slots, 2), 16, now.copy_at(copy).nbytes // _SMALLEST_BAND)
    return [count for count in dict.fromkeys((most, most // 2, min(most, 2))) if count > 1]


def packed(
    now: Simulated, allowed: Mapping[int, range], openings: Iterable[Opening], enough: int
) -> dict[int, int]:
    """A place for each copy that fits at one of its allowed places, until `enough` cycles have.

    Copies are taken in the order given, and go into the latest opening that has room.
    """
    latest_first = sorted(openings, reverse=True)
    members: dict[Opening, list[int]] = {opening: [] for opening in latest_first}
    used = dict.fromkeys(latest_first, 0)
    for copy, places in allowed.items():
        for opening in latest_first:
            if (
                used[opening] + now.length(copy) <= opening.room
                and len(members[opening]) < now.machine.els_slots
                and opening.places.start in places
            ):
                members[opening].append(copy)
                used[opening] += now.length(copy)
                enough -= now.length(copy)
                break
        if enough <= 0:
            break
    return {
        copy: min(now.place_in(opening, used[opening]), allowed[copy].stop - 1)
        for opening, copies in members.items()
        for copy in copies
    }
