"""Time that goes to no new data: bytes that move again, instruction fills and padding."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.rewrites import (
    drop_padding,
    drop_round_trip,
    hold_factor,
    keep_resident,
    warm_instruction_cache,
)
from gpnpu_perf.npu.optimize.bottlenecks.bottleneck import (
    Bottleneck,
    Call,
    Change,
    quoted,
    stalls_by_holder,
    total,
    where,
)
from gpnpu_perf.npu.optimize.simulated import Repeated, Simulated, Stall, least_ddr_bytes
from gpnpu_perf.trace.graph.in_order import WaitKind

_MOST_TENSORS = 8
_NEARBY = 64  # positions before a factor's first copy, in which to look for the other factor
_PLACES_TRIED = 3
_WORTH_A_DESCRIPTOR = 4096  # bytes of padding in the middle of a copy


def repeated_copies(now: Simulated) -> Iterator[Bottleneck]:
    """A bottleneck per tensor, or per product, whose repeated copies the core waits for."""
    for kind in (p.Load, p.Read):
        waits, critical = stalls_by_holder(now, kind), set(now.critical(kind))
        for repeated in now.repeated(kind)[:_MOST_TENSORS]:
            # Round trips between LRM and OCM are left to the plans.
            is_trip = kind is p.Load and repeated.back > repeated.again
            if not (is_trip or repeated.again) or waits.keys().isdisjoint(repeated.copies):
                continue
            # Where both factors of a product are copied again, one change keeps both.
            factors = [repeated.name] if is_trip else factors_with(now, repeated)
            group = [one for one in now.repeated(kind) if one.name in factors and one.again]
            group = [repeated] if is_trip else group
            if group[0] is not repeated:
                continue
            copies = {at for tensor in group for at in tensor.copies + tensor.senders * is_trip}
            stalls = [stall for at in sorted(copies) for stall in waits.get(at, ())]
            # Without those copies, the others overlap better too, which may save as much again.
            moving = sum(map(now.length, copies if is_trip else copies & critical))
            yield Bottleneck(
                "round_trip" if is_trip else "reloaded",
                stalls[0].holder,
                stalls,
                min(2 * moving, now.cycles - now.lasting_floor),
                _evidence(now, group, is_trip),
                _trip_changes(now, repeated) if is_trip else _reload_changes(now, group, factors),
            )


def factors_with(now: Simulated, repeated: Repeated) -> list[str]:
    """The name of these copies, and of up to two others that feed the steps that they feed."""

    def user(position: int) -> str | None:
        found = now.user_of(position)
        return None if found is None else now.step_at(found).name

    kind = type(now.copy_at(repeated.copies[0]))
    sizes, first = Counter[str](), dict[str, int]()
    for at in now.positions_of(kind):
        if at <= repeated.copies[-1]:
            name = now.copy_at(at).name
            sizes[name] += now.copy_at(at).nbytes
            first.setdefault(name, at)
    start, own = first[repeated.name] - _NEARBY, user(repeated.copies[0])
    near = (name for name, _ in sizes.most_common() if first[name] >= start)
    feeding = (name for name in near if user(first[name]) == own)
    return list(dict.fromkeys([repeated.name, *islice(feeding, 3)]))[:3]


def is_one_tile(now: Simulated, repeated: Repeated) -> bool:
    """Whether every copy brings the same bytes. Keeping them then needs no other order of steps."""
    return repeated.nbytes - repeated.again <= now.copy_at(repeated.copies[0]).nbytes


def holding(name: str, memory: p.Space) -> Change:
    words = (
        f"Reorder the product so that what '{name}' brings stays in {memory.upper()}, and the "
        "other factor streams past it."
    )
    return Change(words, [Call(hold_factor, name, {"memory": memory})], reorders=True)


def _evidence(now: Simulated, group: list[Repeated], is_trip: bool) -> str:
    is_read = isinstance(now.copy_at(group[0].copies[0]), p.Read)
    seen = " ".join(
        f"'{one.name}' brings back {one.back:,} B that the kernel itself has stored."
        if is_trip
        else f"'{one.name}' moves {one.nbytes:,} B, of which {one.again:,} B it has moved before."
        for one in group
    )
    if is_read:
        return seen
    return (
        f"{seen} The kernel moves {now.ddr_bytes:,} B to and from DDR, and needs only "
        f"{least_ddr_bytes(now.program):,} B."
    )


def _trip_changes(now: Simulated, trip: Repeated) -> Iterator[Change]:
    stored = now.kernel.tensor_named[now.copy_at(trip.copies[0]).reads[0].tensor]
    store = "" if stored.purpose == "output" else ", and drop its store"
    words = f"Keep what '{trip.name}' brings back in OCM{store}."
    yield Change(words, [Call(drop_round_trip, trip.name)])


def _reload_changes(now: Simulated, group: list[Repeated], factors: list[str]) -> Iterator[Change]:
    memory = p.ROUTES[type(now.copy_at(group[0].copies[0]))][1]
    names = [tensor.name for tensor in group]
    words = (
        f"Keep the bytes of {' and '.join(map(repr, names))} in {memory.upper()}, and reuse them."
    )
    yield Change(words, [Call(keep_resident, names if names[1:] else names[0])])
    if not all(is_one_tile(now, tensor) for tensor in group):
        yield from (holding(factor, memory) for factor in factors)


def instruction_holes(now: Simulated) -> Iterator[Bottleneck]:
    waits: dict[int, int] = {}
    for stall in now.stalls:
        if stall.kind != WaitKind.FETCH and stall.holder < stall.step:
            waits[stall.step] = waits.get(stall.step, 0) + stall.end - stall.start
    fills = [stall for stall in now.stalls if stall.kind == WaitKind.FETCH]
    line = now.machine.icache_fill_cycles
    hidden = {
        place: [fill for fill in fills if fill.step > place][: -(-waited // line)]
        for place, waited in waits.items()
        if fills and 2 * waited > line
    }
    places = sorted(filter(hidden.get, hidden), key=lambda at: -len(hidden[at]))[:_PLACES_TRIED]
    if places:
        stalls = hidden[places[0]]
        evidence = (
            f"The core stops {len(stalls):,} times to fetch code, {total(stalls):,} cycles in "
            f"all, after it has waited {waits[places[0]]:,} cycles for data."
        )
        changes = (_warming(now, place, hidden[place], fills) for place in places)
        yield Bottleneck(
            "instruction_holes", stalls[0].step, stalls, total(stalls), evidence, changes
        )


def padding(now: Simulated) -> Iterator[Bottleneck]:
    if not any(tensor.padding for tensor in now.kernel.tensors):
        return
    padded = {at: size for at in now.critical(p.Transfer) if (size := _padding_bytes(now, at))}
    waits = stalls_by_holder(now, p.Transfer)
    cycles = sum(now.length(at) * size // now.copy_at(at).nbytes for at, size in padded.items())
    if cycles and waits:
        worst = max(padded, key=padded.__getitem__)
        evidence = (
            f"{sum(padded.values()):,} B on the critical path are padding, in "
            f"{quoted(now, padded)}."
        )
        call = Call(drop_padding, "*", {"min_bytes": _WORTH_A_DESCRIPTOR})
        changes = iter([Change("Leave the padding out of all copies.", [call])])
        moving = [Stall(worst, now.start[worst], now.end[worst], WaitKind.DEPENDENCY, worst, worst)]
        yield Bottleneck("padding", worst, waits.get(worst, moving), cycles, evidence, changes)


def _warming(now: Simulated, place: int, hidden: list[Stall], fills: list[Stall]) -> Change:
    options = {}
    if hidden[-1] is not fills[-1]:
        options["steps"] = now.named(dict.fromkeys(fill.step for fill in hidden))
    call = Call(warm_instruction_cache, now.named_places([place]), options)
    code = f"the code of {quoted(now, dict.fromkeys(fill.step for fill in hidden))}"
    return Change(f"Touch {code} {where(now, [place])}, where the core waits anyway.", [call])


def _padding_bytes(now: Simulated, position: int) -> int:
    tensors = now.kernel.tensor_named
    return sum(
        size
        for view in now.copy_at(position).reads
        for _, size in tensors[view.tensor].padding_in(view.offset, view.nbytes)
    )
