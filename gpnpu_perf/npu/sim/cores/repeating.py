"""A kernel that runs several inferences, one after another, with its weights kept in OCM.

A constant that is kept gets a place of its own above the kernel's other tensors. The first
inference loads it there, later ones do not load it, and all read it from there.
"""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from gpnpu_perf.npu.kernel import Kernel
from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.model import once_per_kernel
from gpnpu_perf.npu.kernel.placement import end_to_end
from gpnpu_perf.npu.kernel.ranges import RangeMap
from gpnpu_perf.npu.kernel.unroll import is_strided, unrolled_program

REGION = "inference"
_OTHER = ""  # in place of a constant's name: any bytes that are not a constant's


@dataclass(frozen=True)
class RepeatedKernel:
    kernel: Kernel
    first_steps: int  # in the first inference; the others are all alike
    kept: frozenset[str]  # tensors in OCM that only the first inference fills


@once_per_kernel
def repeated(kernel: Kernel, repeat: int, ocm_size: int) -> RepeatedKernel:
    """`repeat` is at least 2. Each inference is a region, and ends when all its DMAs have."""
    first: Sequence[p.Instruction]
    later: Sequence[p.Instruction]
    if resident := _with_weights_kept(kernel, ocm_size):
        tensors, first, later = resident.tensors, resident.first, resident.later
    else:
        tensors, first = kernel.tensors, kernel.program
        if _last_copies(first) is None:
            first = unrolled_program(kernel)
        later = list(_in_a_loop(first))
    first, loop = _inference(first), p.Loop(repeat - 1, _inference(later))
    whole = dataclasses.replace(kernel, tensors=tensors, program=(*first, loop))
    return RepeatedKernel(whole, _step_count(first), resident.kept if resident else frozenset())


def _inference(program: Sequence[p.Instruction]) -> tuple[p.Instruction, ...]:
    """The next inference uses the same buffers, so nothing may still be moving when it starts."""
    steps = [step for step in p.written_once(program) if isinstance(step, p.Step)]
    after, pc = _last_copies(program) or (), steps[-1].pc if steps else 0
    drain = (p.Barrier(name="end of inference", after=after, pc=pc),) if steps else ()
    return (p.Enter(REGION), *program, *drain, p.Leave())


def _last_copies(program: Sequence[p.Instruction]) -> tuple[int, ...] | None:
    """The flow ids of the last load and the last store, or None if no wait can name them."""
    transfers = [step for step in p.written_once(program) if isinstance(step, p.Transfer)]
    last = {type(step): step for step in transfers if isinstance(step, p.Load | p.Store)}.values()
    meant = {step.flow: step for step in transfers if step.flow}
    if any(meant.get(step.flow) is not step for step in last):
        return None
    return tuple(step.flow for step in last)


def _in_a_loop(block: Sequence[p.Instruction]) -> Iterator[p.Instruction]:
    """The same instructions for the inside of one more loop, which moves no view."""

    def kept_in_place(view: p.View) -> p.View:
        return replace(view, strides=(0, *view.strides)) if view.strides else view

    for step in block:
        if isinstance(step, p.Loop):
            step = p.Loop(step.count, tuple(_in_a_loop(step.body)))
        elif isinstance(step, p.Step) and is_strided(step):
            step = p.with_views(step, kept_in_place)
        yield step


def _step_count(block: Sequence[p.Instruction]) -> int:
    return sum(s.count * _step_count(s.body) if isinstance(s, p.Loop) else 1 for s in block)


@dataclass(frozen=True)
class _Resident:
    tensors: tuple[p.Tensor, ...]
    first: list[p.Instruction]  # the first inference
    later: list[p.Instruction]  # each of the others
    kept: frozenset[str]  # the tensors in OCM that hold the kept weights


def _with_weights_kept(kernel: Kernel, ocm_size: int) -> _Resident | None:
    """None if no constant fits."""
    sizes = [tensor.nbytes for tensor in kernel.tensors if tensor.purpose == "constant"]
    if not sizes or min(sizes) > ocm_size:
        return None
    program = unrolled_program(kernel)
    uses = _Uses(kernel, program)
    top, kept = _choose(kernel, uses, ocm_size)
    if not kept:
        return None
    tensors, homes = dict(kernel.tensor_named), {}
    # In DDR's order, so that constants which one copy moves together stay neighbours.
    constants = sorted((tensors[name] for name in kept), key=lambda tensor: tensor.address)
    for name, address in end_to_end(constants, top).items():
        home = homes[name] = p.UniqueNames(tensors).claim(f"{name}@kept")
        tensors[home] = replace(
            tensors[name], name=home, space="ocm", address=address, purpose="scratch"
        )

    loads = set()
    for position, views in uses.views.items():
        if views[0].tensor in kept:
            at_home = tuple(replace(view, tensor=homes[view.tensor]) for view in views)
            if isinstance(step := program[position], p.Load):
                loads.add(position)
                program[position] = replace(step, writes=at_home)
            else:
                program[position] = replace(step, reads=at_home)
    used = p.tensors_used(program)
    return _Resident(
        tuple(t for t in tensors.values() if t.space != "ocm" or t.name in used),
        list(_without(program, loads & uses.reloads)),
        list(_without(program, loads)),
        frozenset(homes.values()),
    )


def _without(program: list[p.Instruction], loads: set[int]) -> Iterator[p.Instruction]:
    """Whoever waited for one of these loads waits instead for all that the load waited for.

    That is its dependencies and the load ahead of it, so every order that held before still does.
    """
    instead: dict[int, tuple[int, ...]] = {}
    ahead: tuple[int, ...] = ()  # the last load that stays
    owed: tuple[int, ...] = ()  # the waits of those left out since, on other queues
    for position, step in enumerate(program):
        if isinstance(step, p.Step) and not instead.keys().isdisjoint(step.after):
            after = {each for flow in step.after for each in instead.get(flow, (flow,))}
            step = replace(step, after=tuple(sorted(after)))
        if isinstance(step, p.Load) and position in loads:
            owed = _last_of_other_queues(program, owed + step.after)
            instead[step.flow] = owed + ahead
            continue
        if isinstance(step, p.Load):
            step, ahead, owed = replace(step, after=step.after + owed), (step.flow,), ()
        yield step


def _last_of_other_queues(program: list[p.Instruction], flows: Iterable[int]) -> tuple[int, ...]:
    last = {type(program[min(flow, len(program)) - 1]): flow for flow in sorted(flows)}
    return tuple(flow for kind, flow in last.items() if kind is not p.Load)


class _Origin(NamedTuple):
    constant: str
    shift: int  # from an offset in the OCM tensor to that in the constant


class _Uses:
    """Follows each constant's bytes from DDR through OCM."""

    def __init__(self, kernel: Kernel, program: list[p.Instruction]) -> None:
        self._kernel = kernel
        #: Per transfer that moves nothing but constants, the bytes of them that it moves.
        self.views: dict[int, tuple[p.View, ...]] = {}
        self.reloads: set[int] = set()  # loads of bytes that were loaded before
        self.loaded_bytes: Counter[str] = Counter()
        self.holds: defaultdict[str, set[str]] = defaultdict(set)  # per OCM tensor, at any time
        #: Constants that some transfer moves together are kept together, or not at all.
        self.group: dict[str, set[str]] = {_OTHER: {_OTHER}}
        self._origins: defaultdict[str, RangeMap[_Origin]] = defaultdict(RangeMap)
        self._loaded: defaultdict[str, RangeMap[bool]] = defaultdict(RangeMap)
        for position, step in enumerate(program):
            if isinstance(step, p.Load):
                self._load(position, step)
            elif isinstance(step, p.Write):
                for view in step.writes:
                    self._fill(view, _Origin(_OTHER, 0))
            elif isinstance(step, p.Read | p.Store):
                self._consume(position, step)

    def _load(self, position: int, load: p.Load) -> None:
        names, seen = [], set()
        for source, target in zip(load.reads, load.writes, strict=True):
            is_constant = self._kernel.tensor_named[source.tensor].purpose == "constant"
            names.append(name := source.tensor if is_constant else _OTHER)
            self._fill(target, _Origin(name, source.offset - target.offset))
            self.loaded_bytes[name] += source.nbytes
            span = p.span_of(source)
            seen |= {before for _, _, before in self._loaded[source.tensor].covering(*span, False)}
            self._loaded[source.tensor].assign(*span, True)
        # A load that is partly new would overwrite kept bytes while they are being read.
        self._join(names + [_OTHER] * (len(seen) > 1))
        self.views[position] = load.reads
        if seen == {True}:
            self.reloads.add(position)

    def _consume(self, position: int, step: p.Read | p.Store) -> None:
        views = []
        for view in step.reads:
            span, unfilled = p.span_of(view), _Origin(_OTHER, 0)
            origins = {each for _, _, each in self._origins[view.tensor].covering(*span, unfilled)}
            self.holds[view.tensor] |= {origin.constant for origin in origins}
            if len(origins) > 1:
                self._join([_OTHER, *(origin.constant for origin in origins)])
            constant, shift = min(origins)
            views.append(p.View(constant, view.offset + shift, view.nbytes))
        names, address_of = [view.tensor for view in views], self._kernel.address_of
        if _OTHER in names or any(
            address_of(a) + a.nbytes != address_of(b) for a, b in pairwise(views)
        ):
            names.append(_OTHER)
        self._join(names)
        self.views[position] = tuple(views)
        if isinstance(step, p.Store):  # a constant that is written changes between inferences
            self._join([_OTHER, *(view.tensor for view in step.writes)])

    def _fill(self, view: p.View, origin: _Origin) -> None:
        self._origins[view.tensor].assign(*p.span_of(view), origin)
        self.holds[view.tensor].add(origin.constant)

    def _join(self, names: list[str]) -> None:
        largest = max((self.group.setdefault(name, {name}) for name in names), key=len)
        for name in names:
            if (members := self.group[name]) is not largest:
                largest |= members
                self.group |= dict.fromkeys(members, largest)


def _choose(kernel: Kernel, uses: _Uses, ocm_size: int) -> tuple[int, set[str]]:
    """The constants to keep, and the end of the OCM that the other tensors still need."""
    named = kernel.tensor_named
    groups = list({id(g): g for g in uses.group.values() if _OTHER not in g}.values())
    # From the lowest up: a tensor is no longer needed once all that it ever holds is kept.
    stack = sorted((named[name].address + named[name].nbytes, name) for name in uses.holds)
    highest = {constant: end for end, name in stack for constant in uses.holds[name]}

    def size(constants: set[str]) -> int:
        return sum(named[name].nbytes for name in constants)

    def top(kept: set[str]) -> int:
        return next((end for end, name in reversed(stack) if not uses.holds[name] <= kept), 0)

    def priority(group: set[str]) -> tuple[float, int]:
        """First those that are loaded most often, and then those that leave room behind."""
        loads = sum(uses.loaded_bytes[name] for name in group) / size(group)
        return -loads, -max(highest[name] for name in group)

    kept: set[str] = set().union(*groups)
    if top(kept) + size(kept) > ocm_size:
        kept, kept_bytes = set(), 0
        for group in sorted(groups, key=priority):
            if top(kept | group) + kept_bytes + size(group) <= ocm_size:
                kept |= group
                kept_bytes += size(group)
    return top(kept), kept
