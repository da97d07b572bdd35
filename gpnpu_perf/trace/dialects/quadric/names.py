"""Quadric's names. Few spellings are published, so single words match, in any case."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from enum import IntEnum

import msgspec
import numpy as np

from gpnpu_perf.trace.capture.devices import distinct_names, process_of_slices
from gpnpu_perf.trace.capture.patterns import Regex, load_patterns
from gpnpu_perf.trace.timeline import Array, Core, Kind, Process, Timeline
from gpnpu_perf.trace.timeline.grouping import factorize_rows, meanings_of, present


class Engine(IntEnum):
    NONE = 0
    REGIONS = 1
    MAC = 2
    COARSE = 3  # compute, with blocked time inside
    ELS = 4
    PLS = 5
    QLS = 6
    IFU = 7
    BLOCKED = 8
    ALU = 9


class _Memories(msgspec.Struct, forbid_unknown_fields=True):
    levels: list[list[str]]
    forwards: Regex
    backwards: Regex
    both_ways: Regex


class _Patterns(msgspec.Struct, forbid_unknown_fields=True):
    published_lanes: list[list[str]]
    region_name: Regex
    core_number: Regex
    core_args: list[str]
    engines: dict[str, str]
    general_lanes: dict[str, str]
    whole_lanes: dict[str, str]
    directions: dict[str, list[str]]
    memories: _Memories
    args: dict[str, Regex]


LOAD, STORE = 1, 2
PATTERNS = load_patterns(__file__, _Patterns)
_UNITS, _GENERAL, _WHOLE = (
    {word: Engine[name.upper()] for word, name in table.items()}
    for table in (PATTERNS.engines, PATTERNS.general_lanes, PATTERNS.whole_lanes)
)
_DIRECTIONS = dict.fromkeys(PATTERNS.directions["load"], LOAD) | dict.fromkeys(
    PATTERNS.directions["store"], STORE
)
_LEVELS = {word: level for level, each in enumerate(PATTERNS.memories.levels) for word in each}
_WORD = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# Two known words with nothing between them, as in ELSLOAD.
_JOINED = re.compile(f"({'|'.join(_UNITS)})({'|'.join(_DIRECTIONS)})")


def words(text: str) -> list[str]:
    found = [word.lower() for word in _WORD.findall(text)]
    joined = [_JOINED.fullmatch(word) for word in found]
    return [p for word, j in zip(found, joined, strict=True) for p in (j.groups() if j else [word])]


def engine_of_lane(name: str) -> Engine:
    whole = " ".join(words(PATTERNS.core_number.sub(" ", name)))
    engine = _first_meaning(name, _UNITS) or _first_meaning(name, _GENERAL)
    return Engine(engine or _WHOLE.get(whole) or _engine_between_memories(name))


def is_published_lane(name: str) -> bool:
    return words(PATTERNS.core_number.sub(" ", name)) in PATTERNS.published_lanes


def lane_names(timeline: Timeline) -> list[str]:
    """Each lane's name, with those of the lanes and process above it if it names no engine."""
    names = []
    for index, lane in enumerate(timeline.lanes):
        parent = timeline.lanes[lane.parent].label if lane.parent >= 0 else timeline.group_of(index)
        inherits = not engine_of_lane(lane.label) and engine_of_lane(parent)
        names.append(f"{parent} {lane.label}" if inherits else lane.label)
    return names


def engines(timeline: Timeline) -> Array:
    """Per slice. A slice's name counts only for an engine that has no lane of its own."""
    slices = timeline.slices
    engine = np.array(list(map(engine_of_lane, lane_names(timeline))), np.int8)[slices.lane]
    placed = set(present(engine))
    if placed & {Engine.MAC, Engine.ALU}:
        placed |= {Engine.MAC, Engine.ALU}
    laneless = {word: unit for word, unit in _UNITS.items() if unit not in placed}

    def engine_named(text: str) -> int:
        if Engine.REGIONS not in placed and PATTERNS.region_name.match(text):
            return Engine.REGIONS
        between = _engine_between_memories(text)
        return _first_meaning(text, laneless) or (0 if between in placed else between)

    for texts in (slices.name, slices.category):
        _fill_unknown(engine, timeline, texts, engine_named)
    if ((engine == Engine.MAC) | (engine == Engine.ALU)).any():
        engine[engine == Engine.COARSE] = Engine.NONE
    return engine


def directions(timeline: Timeline, is_transfer: Array) -> Array:
    """Per transfer: LOAD, STORE or 0. Else -1. A lane such as `Load/Store` says nothing."""
    of_lane = [_direction_named(name, alone=True) for name in lane_names(timeline)]
    direction = np.where(is_transfer, np.array(of_lane, np.int8)[timeline.slices.lane], -1)
    args, slices = timeline.args, timeline.slices
    for key in _args_for(timeline, "direction") + _args_for(timeline, "instruction"):
        unknown = np.flatnonzero(direction == 0)
        texts = args.column(key, unknown).texts()
        direction[unknown] = meanings_of(timeline, texts, _direction_named, np.int8)
    if not direction.all():
        _fill_from_flags_and_memories(direction, timeline)
    for texts in (slices.name, slices.category):
        _fill_unknown(direction, timeline, texts, _direction_named)
    return direction


def arg_for(timeline: Timeline, meaning: str) -> str:
    """How this trace spells the arg for the `dependency`, `pc` or `instruction`."""
    return next(iter(_args_for(timeline, meaning)), meaning)


def _args_for(timeline: Timeline, meaning: str) -> list[str]:
    """The args whose name has a word for that meaning, the shortest first."""
    keys = [
        key
        for key in timeline.args.keys()  # noqa: SIM118
        if any(map(PATTERNS.args[meaning].fullmatch, words(key)))
        and not any(map(PATTERNS.args["amount"].fullmatch, words(key)))
    ]
    return sorted(keys, key=len)


def _direction_named(text: str, *, alone: bool = False) -> int:
    """From `DDR->OCM` or the like, or else from a word. With `alone`, two words cancel out."""
    if move := _move_between_memories(text):
        return LOAD if move[0] < move[1] else STORE
    said = [_DIRECTIONS[word] for word in words(text) if word in _DIRECTIONS]
    return said[0] if said and not (alone and len(set(said)) > 1) else 0


def _move_between_memories(text: str) -> tuple[int, int] | None:
    """The levels of the source and the target, if the text names two memories and one way."""
    levels = [_LEVELS[word] for word in words(text) if word in _LEVELS]
    if len(levels) != 2 or levels[0] == levels[1] or PATTERNS.memories.both_ways.search(text):
        return None
    has_to = "to" in words(text)
    if PATTERNS.memories.backwards.search(text):  # "OCM from DDR", but "from DDR to OCM"
        is_in_order = has_to and words(text).index("to") > _position(text, "from")
        return (levels[0], levels[1]) if is_in_order else (levels[1], levels[0])
    return (levels[0], levels[1]) if has_to or PATTERNS.memories.forwards.search(text) else None


def _position(text: str, word: str) -> int:
    return words(text).index(word) if word in words(text) else len(text)


def _engine_between_memories(text: str) -> int:
    move = _move_between_memories(text)
    return Engine.NONE if move is None else Engine.ELS if 0 in move else Engine.PLS


def _fill_from_flags_and_memories(direction: Array, timeline: Timeline) -> None:
    """From an arg such as `is_store`, or from a pair such as `src` and `dst`."""
    args = timeline.args
    for key in args.keys():  # noqa: SIM118
        meant = _direction_named(key, alone=True)
        if meant and not set(words(key)) - {"is", *_DIRECTIONS}:
            flag = args.column(key)
            says = (direction == 0) & ((flag.kinds == Kind.BOOL) | (flag.kinds == Kind.INT))
            direction[says] = np.where(flag.values[says], meant, LOAD + STORE - meant)
    source, target = (np.zeros(len(direction), np.int8) for _ in range(2))
    for level, meaning in ((source, "source"), (target, "target")):  # each level, plus 1
        for key in _args_for(timeline, meaning):
            _fill_unknown(level, timeline, args.column(key).texts(), _level_from_one)
    says = (direction == 0) & (source > 0) & (target > 0) & (source != target)
    direction[says] = np.where(source < target, LOAD, STORE)[says]


def _level_from_one(text: str) -> int:
    return next((_LEVELS[word] + 1 for word in words(text) if word in _LEVELS), 0)


def _first_meaning(text: str, meanings: Mapping[str, int]) -> int:
    return next((meanings[word] for word in words(text) if word in meanings), 0)


def _fill_unknown(
    found: Array, timeline: Timeline, texts: Array, meaning_of: Callable[[str], int]
) -> None:
    """Where `found` is still 0, put in what the slice's entry of `texts` means."""
    unknown = np.flatnonzero(found == 0)
    found[unknown] = meanings_of(timeline, texts[unknown], meaning_of, np.int8)


# Which core each slice of a Quadric trace is on: a process, or a number in a lane's name.


def with_cores(timeline: Timeline, engine: Array) -> tuple[Timeline, Array]:
    """Give every slice a core. Also gives `engine` for the slices that the timeline then has.

    Where the cores of a process share their lane of regions, each core gets a copy of them.
    """
    owner = _owners(timeline)
    number = _with_only_numbers(_core_numbers(timeline), owner + 1)
    is_work = (engine != Engine.NONE) & (engine != Engine.REGIONS)
    shared = np.flatnonzero((engine == Engine.REGIONS) & (number < 0))
    if (numbered := np.flatnonzero(is_work & (number >= 0))).size and shared.size:
        examples = numbered[factorize_rows([owner[numbered], number[numbered]])[1]]
        copies = [(shared[owner[shared] == owner[at]], number[at]) for at in examples.tolist()]
        rows = np.concatenate([copied for copied, _ in copies])
        number = np.concatenate([number, *(np.full(len(copied), n) for copied, n in copies)])
        timeline = timeline.with_slices(timeline.slices.take(rows), timeline.args.take(rows))
        engine, owner = np.append(engine, engine[rows]), np.append(owner, owner[rows])

    core, examples = factorize_rows([owner, number])
    places = list(zip(owner[examples].tolist(), number[examples].tolist(), strict=True))
    given = [process.name for process in timeline.processes]
    names = []
    for index, own_number in places:
        process = timeline.processes[index] if index >= 0 else Process(0)
        name = process.name if process.name and given.count(process.name) == 1 else None
        names.append(f"Core {own_number}" if own_number >= 0 else name or f"Core {process.pid}")
    # A core with no work is dropped later, so it must not make another's name look taken.
    working = present(core[np.flatnonzero(is_work)])
    for at, name in zip(working, distinct_names([names[at] for at in working]), strict=True):
        names[at] = name
    cores = tuple(
        Core(name, (given[index] or "") if index >= 0 else "")
        for name, (index, _) in zip(names, places, strict=True)
    )
    slices = replace(timeline.slices, core=core.astype(np.int32))
    return replace(timeline, slices=slices, cores=cores), engine


def _owners(timeline: Timeline) -> Array:
    """Each slice's process, or -1 where the processes are engines and not cores."""
    is_engine = [
        bool(engine_of_lane(process.name or "")) and not _is_a_core(timeline, index)
        for index, process in enumerate(timeline.processes)
    ]
    process = process_of_slices(timeline)
    return np.where(np.array([*is_engine, False])[process], -1, process)


def _is_a_core(timeline: Timeline, process: int) -> bool:
    """Whether its lanes are of several engines, whatever its own name."""
    lanes = (lane.label for lane in timeline.lanes if lane.process == process)
    return len(set(map(engine_of_lane, lanes)) - {Engine.NONE}) > 1


def _core_numbers(timeline: Timeline) -> Array:
    """Per slice: the number in its args, in its lane's name or in an engine's process; or -1."""
    of_lane = []
    for index, lane in enumerate(timeline.lanes):
        group = timeline.group_of(index)
        found = PATTERNS.core_number.search(lane.label)
        if not found and (engine_of_lane(group) or lane.process < 0):
            found = PATTERNS.core_number.search(group)
        of_lane.append(int(found[1] or found[2]) if found else -1)
    number = np.array(of_lane, np.int32)[timeline.slices.lane]
    for key in filter(timeline.args.has, PATTERNS.core_args):
        stated, known = timeline.args.column(key).numbers(timeline.strings)
        number = np.where(known & (number < 0) & (stated >= 0) & (stated < 10**4), stated, number)
    return number


def _with_only_numbers(number: Array, owner: Array) -> Array:
    """In a process with one core, slices that do not give its number are on it all the same."""
    numbered = np.flatnonzero(number >= 0)
    if not len(numbered):
        return number
    examples = numbered[factorize_rows([owner[numbered], number[numbered]])[1]]
    counts = np.bincount(owner[examples], minlength=int(owner.max(initial=0)) + 1)
    only = np.full(len(counts), -1)
    only[owner[examples]] = number[examples]
    return np.where(counts[owner] == 1, only[owner], number)
