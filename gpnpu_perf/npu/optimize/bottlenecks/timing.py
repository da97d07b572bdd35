"""Copies that come at the wrong time: too late, too soon, in the way, or all in one piece."""

from bisect import bisect_left
from collections.abc import Iterator
from functools import cache
from itertools import pairwise

from gpnpu_perf.common.errors import listed
from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.model import once_per_kernel
from gpnpu_perf.npu.kernel.rewrites import (
    coalesce_copies,
    double_buffer,
    issue_earlier,
    issue_later,
    preload_chunks,
    split_copy,
)
from gpnpu_perf.npu.optimize.bottlenecks.bottleneck import (
    Bottleneck,
    Call,
    Change,
    band_counts,
    held_by,
    moving,
    packed,
    quoted,
    stalls_by_holder,
    stalls_by_name,
    total,
    where,
)
from gpnpu_perf.npu.optimize.simulated import Opening, Simulated, Stall
from gpnpu_perf.trace.graph.in_order import WaitKind

_MOST_MOVED = 32
_MOST_CHUNKS = 16
_FEWEST_REPEATS, _MOST_REPEATS = 3, 100_000
_LONGEST_EXAMINED = 64


def late_loads(now: Simulated) -> Iterator[Bottleneck]:
    """The core waits for a run of loads, though DDR was idle before it."""
    waits = stalls_by_holder(now, p.Load)
    openings = list(now.openings(p.Load, 0, len(now.program)))
    idle_before = [0]
    for opening in openings:
        idle_before.append(idle_before[-1] + opening.room)
    for chain in _chains(now, p.Load):
        stalls = [stall for load in chain for stall in waits.get(load, ())]
        if total(stalls) < now.least_saving:
            continue
        count = bisect_left(openings, now.start[chain[0]], key=lambda opening: opening.begin)
        if idle := idle_before[count]:
            worst = max(chain, key=lambda load: total(waits.get(load, ())))
            others = len({stall.holder for stall in stalls}) - 1
            evidence = (
                f"The core waits {total(stalls):,} cycles for {quoted(now, [worst])}"
                f"{f' and {others:,} more' if others else ''}, though DDR was idle for "
                f"{idle:,} cycles before."
            )
            bound = min(total(stalls), idle)
            changes = _changes(now, chain, openings, count, bound)
            yield Bottleneck("late_issue", worst, stalls, bound, evidence, changes)


def _chains(now: Simulated, kind: type[p.Transfer]) -> list[list[int]]:
    """The copies on the path, in runs that keep their queue busy."""
    chains: list[list[int]] = []
    for copy in now.critical(kind):
        if chains and now.end[chains[-1][-1]] == now.start[copy]:
            chains[-1].append(copy)
        else:
            chains.append([copy])
    return chains


@once_per_kernel
def _chain_of_each(now: Simulated) -> dict[int, list[int]]:
    """The core may wait for every copy of a chain, but only its start and its end can move.

    load  | a | b | c |          If f starts sooner, on a part of `a`, the core only waits
    core      |f| |g| |h|        longer for `b`. And `b` cannot start sooner by itself.
    """
    chains = (chain for kind in p.ROUTES for chain in _chains(now, kind))
    return {copy: chain for chain in chains for copy in chain}


def _changes(
    now: Simulated, chain: list[int], openings: list[Opening], count: int, bound: int
) -> Iterator[Change]:
    """Whichever loads leave a run, the rest of it ends that much sooner."""
    openings = openings[:count]
    step = max(1, sum(map(now.length, chain)) // bound, -(-len(chain) // _MOST_MOVED))
    orders = [order[:_MOST_MOVED] for order in (chain[::-1], chain, chain[::step])]
    tried: list[dict[int, int]] = [{}]
    for enough in (bound, bound // 3):
        for order in orders:
            allowed = {load: range(now.producer(load) + 1, load) for load in order}
            tried.append(packed(now, allowed, openings, enough))
            if tried[-1] not in tried[:-1]:
                yield _change(now, tried[-1])
    # A load that is too long for any opening still gains from a head start.
    widest = sorted(openings, key=lambda opening: -opening.room)
    for loads, into in (
        (chain[:1], openings[-1:]),
        (chain[::-1], widest[:8]),
        (chain[::-1], widest[:1]),
    ):
        starts = (
            (load, max(now.place_in(opening, now.length(load)), now.producer(load) + 1))
            for load, opening in zip(loads, into, strict=False)
        )
        places = {load: place for load, place in starts if place < load}
        if places not in tried:
            tried.append(places)
            yield _change(now, places)


def _change(now: Simulated, places: dict[int, int]) -> Change:
    words = f"Issue {quoted(now, sorted(places))} {where(now, places.values())}."
    return Change(words, [moving(now, issue_earlier, places)], held_by(now, places))


def full_queues(now: Simulated) -> Iterator[Bottleneck]:
    """A bottleneck per burst: the descriptors that are issued between two compute steps."""
    computes, descriptors = now.positions_of(p.Compute), now.positions_of(p.Load, p.Store)
    edges = [-1, *computes, len(now.program)]
    by_burst: dict[int, list[Stall]] = {}
    for stall in now.stalls:
        if stall.kind == WaitKind.QUEUE_FULL:
            by_burst.setdefault(bisect_left(computes, stall.step), []).append(stall)
    for number, stalls in by_burst.items():
        first, stop = (bisect_left(descriptors, edges[number + side]) for side in (0, 1))
        burst = descriptors[first:stop]
        evidence = (
            f"All {now.machine.els_slots} ELS slots are taken, so the core stands for "
            f"{total(stalls):,} cycles while it issues {quoted(now, burst)}."
        )
        changes = _fewer_descriptors(now, burst, stalls)
        yield Bottleneck("queue_full", stalls[0].step, stalls, total(stalls), evidence, changes)


def inversions(now: Simulated) -> Iterator[Bottleneck]:
    """A bottleneck per copy that waits behind others of its queue, which are needed later."""
    first_use = cache(now.first_use)
    by_victim: dict[int, list[Stall]] = {}
    for stall in now.stalls:
        if stall.kind == WaitKind.IN_ORDER_QUEUE:
            victim = stall.wanted
            while type(now.program[victim]) is not type(now.program[stall.holder]) and victim >= 0:
                victim = int(now.times.holdups.dependency[victim])
            if victim > stall.holder and first_use(stall.holder) > first_use(victim):
                by_victim.setdefault(victim, []).append(stall)
    for victim, stalls in by_victim.items():
        blockers = sorted({stall.holder for stall in stalls})
        evidence = f"{in_order_evidence(now, victim, stalls)}, needed only later."
        uses = {blocker: first_use(blocker) for blocker in blockers}
        changes = _reorderings(now, victim, uses, stalls[-1].step)
        yield Bottleneck("in_order_queue", blockers[0], stalls, total(stalls), evidence, changes)


def in_order_evidence(now: Simulated, victim: int, stalls: list[Stall]) -> str:
    queues: dict[type, str] = {p.Read: "QLS", p.Write: "PLS"}
    return (
        f"The {queues.get(type(now.program[victim]), 'ELS')} is strictly in order, so "
        f"{quoted(now, [victim])} waits {total(stalls):,} cycles behind "
        f"{quoted(now, sorted({stall.holder for stall in stalls}))}"
    )


def _fewer_descriptors(now: Simulated, burst: list[int], stalls: list[Stall]) -> Iterator[Change]:
    slots = now.machine.els_slots
    run = max(_adjacent_runs(now, burst), key=len)
    free = max(slots - (len(burst) - len(run)), 1)
    for groups in dict.fromkeys((free, max(free // 2, 1))):
        if groups < len(run):
            call = Call(coalesce_copies, now.named_run(run), {"groups": groups})
            yield Change(f"Coalesce those {len(run)} adjacent copies into {groups}.", [call])
    # Without the stalls, the core gets everywhere that much sooner.
    computes, places = now.positions_of(p.Compute), {}
    later = computes[bisect_left(computes, burst[-1]) :]
    for stall in stalls:
        due = bisect_left(later, stall.end + total(stalls), key=now.reached.__getitem__)
        place = min([*later[due : due + 1], now.first_use(stall.step)])
        if place > burst[-1] + 1:
            places[stall.step] = place
    if places:
        words = f"Issue {quoted(now, places)} once slots are free, {where(now, places.values())}."
        yield Change(words, [moving(now, issue_later, places)])


def _adjacent_runs(now: Simulated, copies: list[int]) -> list[list[int]]:
    runs = [copies[:1]]
    for before, at in pairwise(copies):
        a, b = now.copy_at(before), now.copy_at(at)
        gap = now.kernel.address_of(b.reads[0]) - now.kernel.address_of(a.reads[0]) - a.nbytes
        if type(a) is type(b) and gap == 0:
            runs[-1].append(at)
        else:
            runs.append([at])
    return runs


def _reorderings(
    now: Simulated, victim: int, uses: dict[int, int], stalled: int
) -> Iterator[Change]:
    kind, last = type(now.copy_at(victim)), max(uses.values())
    allowed = {blocker: range(stalled + 1, uses[blocker] + 1) for blocker in reversed(uses)}
    if stalled < last:
        openings = now.openings(kind, stalled + 1, last)
        if places := packed(now, allowed, openings, now.cycles):
            words = (
                f"Issue {quoted(now, sorted(places))} later, where the queue is idle: "
                f"{where(now, places.values())}."
            )
            yield Change(words, [moving(now, issue_later, places)])
    if now.producer(victim) < min(uses):
        words = f"Issue {quoted(now, [victim])} first."
        call = moving(now, issue_earlier, {victim: min(uses)})
        yield Change(words, [call], held_by(now, [victim]))
    places = dict.fromkeys(uses, victim + 1)
    words = f"Issue {quoted(now, uses)} after {quoted(now, [victim])}."
    yield Change(words, [moving(now, issue_later, places)])


def exposed_reads(now: Simulated) -> Iterator[Bottleneck]:
    """Reads that hold the core, though they could run under its compute steps."""
    for read, stalls in stalls_by_holder(now, p.Read).items():
        stalls = [stall for stall in stalls if stall.kind == WaitKind.DEPENDENCY]
        if total(stalls) >= now.least_saving:
            source = now.producer(read)
            # Issued before its source has arrived, it would only block its queue.
            if (head_start := now.start[read] - now.end[source]) > 0 and source >= 0:
                evidence = (
                    f"The core waits {total(stalls):,} cycles for {quoted(now, [read])}, whose "
                    f"bytes were in OCM {head_start:,} cycles before."
                )
                changes = _preloads(now, read, source)
                yield Bottleneck(
                    "unoverlapped", read, stalls, min(total(stalls), head_start), evidence, changes
                )


def exposed_repeats(now: Simulated) -> Iterator[Bottleneck]:
    """Copies of one name, as in a loop over tiles."""
    chain_of = _chain_of_each(now)
    for name, stalls in stalls_by_name(now).items():
        copies = sorted({stall.holder for stall in stalls})
        chain = chain_of[copies[0]]
        if chain[0] < copies[0] and copies[-1] <= chain[-1]:
            continue  # their queue is busy from before the first until the last
        busy = now.reached[stalls[-1].step] - stalls[0].start - total(stalls[:-1])
        if len(copies) >= _FEWEST_REPEATS and busy > 0:
            evidence = (
                f"The core waits {len(copies):,} times for '{name}', {total(stalls):,} cycles in "
                "all, and does not compute meanwhile."
            )
            changes = _double_buffers(now, copies)
            yield Bottleneck(
                "unoverlapped", copies[0], stalls, min(total(stalls), busy), evidence, changes
            )


def exposed_tails(now: Simulated) -> Iterator[Bottleneck]:
    """Results that leave in one piece, after the work."""
    computes, chain_of = now.positions_of(p.Compute), _chain_of_each(now)
    for store, stalls in stalls_by_holder(now, p.Store).items():
        if not computes or stalls[-1].step < computes[-1] or total(stalls) < now.least_saving:
            continue
        evidence = f"The run waits {total(stalls):,} cycles for {quoted(now, [store])} to leave."
        # Its chain can start no sooner than the first of its bytes exists.
        bound = min(total(stalls), now.start[chain_of[store][0]] - now.first_made(store))
        yield Bottleneck("unoverlapped", store, stalls, bound, evidence, _early_exits(now, store))


def _preloads(now: Simulated, read: int, source: int) -> Iterator[Change]:
    openings = [
        Opening(max(opening.begin, now.end[source]), opening.deadline, opening.places)
        for opening in now.openings(p.Read, source + 1, read)
    ]
    rooms = sorted((opening.room for opening in openings if opening.room > 0), reverse=True)
    length, name, holds = now.length(read), quoted(now, [read]), held_by(now, [read])
    hidden = [min(length, count * room) for count, room in enumerate(rooms[:_MOST_CHUNKS], 1)]
    if not hidden:
        return
    best = hidden.index(max(hidden)) + 1
    # The later the chunks come, the less long LRM must be free for them.
    for count in dict.fromkeys((best, min(2 * best, len(hidden)), 1)):
        size = min(-(-length // count), rooms[count - 1])
        chosen = [opening for opening in openings if opening.room >= size][-count:]
        places = [now.place_in(opening, size) for opening in chosen]
        if count == 1:
            words = f"Issue {name} without waiting {where(now, places)}."
            yield Change(words, [moving(now, issue_earlier, {read: places[0]})], holds)
        else:
            words = f"Preload {name} in chunks, without waiting, {where(now, places)}."
            call = Call(preload_chunks, now.named([read]), {"at": now.named_places(places)})
            yield Change(words, [call], holds)


def _double_buffers(now: Simulated, copies: list[int]) -> Iterator[Change]:
    """The copy alone, and with the others that hold the core in the same loop."""
    stalled = stalls_by_holder(now, p.Transfer)
    by_name: dict[str, list[int]] = {}
    for copy in now.positions_of(p.Transfer):
        by_name.setdefault(now.copy_at(copy).name, []).append(copy)
    own = now.copy_at(copies[0]).name
    nearby = dict.fromkeys(now.copy_at(at).name for at in stalled if copies[0] <= at <= copies[-1])
    together = [name for name in nearby if len(by_name[name]) >= _FEWEST_REPEATS]
    for names in [together] if together == [own] else [together, [own]]:
        if sum(len(by_name[name]) for name in names) <= _MOST_REPEATS:
            holds: dict[p.Space, int] = {}
            for name in names:
                largest = max(map(now.copy_at, by_name[name]), key=lambda copy: copy.nbytes)
                space: p.Space = "ocm" if isinstance(largest, p.Load | p.Store) else "lrm"
                holds[space] = holds.get(space, 0) + largest.nbytes
            words = f"Double-buffer {listed(map(repr, names))}."
            yield Change(words, [Call(double_buffer, names if names[1:] else own)], holds)


def _early_exits(now: Simulated, store: int) -> Iterator[Change]:
    source = now.producer(store)
    route = [source, store] if source >= 0 and isinstance(now.program[source], p.Write) else [store]
    names = list(dict.fromkeys(now.copy_at(at).name for at in route))
    words = f"Issue {quoted(now, route)} as soon as the bytes are ready."
    yield Change(words, [Call(issue_earlier, now.named(route))])
    for bands in band_counts(now, store):
        for first in route[::-1]:
            split = Call(split_copy, now.named([first]), {"bands": bands})
            words = f"Send {quoted(now, [first])} in {bands} bands, each as soon as it is ready."
            yield Change(words, [split, Call(issue_earlier, names[route.index(first) :])])


def whole_copies(now: Simulated) -> Iterator[Bottleneck]:
    """Store-and-forward: a copy's first bytes are used only once its last has arrived."""
    waits, chain_of = stalls_by_holder(now, p.Load, p.Read, p.Write), _chain_of_each(now)
    ending = (at for at in waits if _is_small(now, now.end[chain_of[at][-1]] - now.end[at], at))
    for copy in sorted(ending, key=lambda at: -total(waits[at]))[:_LONGEST_EXAMINED]:
        if total(waits[copy]) < now.least_saving:
            break
        uses = list(now.consumers(copy))
        if not uses:
            continue
        first, (low, high), _ = uses[0]
        nbytes = now.copy_at(copy).nbytes
        if high - low < nbytes or isinstance(now.program[first], p.Transfer):
            need = f"needs only {high - low:,} B" if high - low < nbytes else "could pass them on"
            evidence = (
                f"The core waits {total(waits[copy]):,} cycles for all {nbytes:,} B of "
                f"{quoted(now, [copy])}, though {quoted(now, [first])} {need}."
            )
            bound = min(total(waits[copy]), now.end[uses[-1][0]] - now.start[first])
            changes = _splits(now, copy, first)
            yield Bottleneck("store_and_forward", copy, waits[copy], bound, evidence, changes)


def _is_small(now: Simulated, cycles: int, copy: int) -> bool:
    """Whether the copies behind one take so little time that they may go before it."""
    return cycles < max(now.length(copy) // 4, 1)


def _splits(now: Simulated, copy: int, first_use: int) -> Iterator[Change]:
    """Small copies behind it would wait for every band, and take the slots that bands need."""
    behind = [at for at in now.positions_of(type(now.copy_at(copy))) if copy < at < first_use]
    small = behind and _is_small(now, sum(map(now.length, behind)), copy)
    for bands in band_counts(now, copy):
        split = Call(split_copy, now.named([copy]), {"bands": bands})
        words = f"Split {quoted(now, [copy])} into {bands} bands"
        if small:
            ahead = moving(now, issue_earlier, dict.fromkeys(behind, copy))
            yield Change(f"{words}, and issue {quoted(now, behind)} before them.", [ahead, split])
        yield Change(f"{words}.", [split])
