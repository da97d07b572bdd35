"""Which rule takes each slice, and so its role, core and facts."""

from dataclasses import dataclass, replace

import numpy as np

from gpnpu_perf.trace.capture.devices import process_of_slices
from gpnpu_perf.trace.capture.engines import ENGINE
from gpnpu_perf.trace.dialects.lanes_file.fields import Fields, process_label
from gpnpu_perf.trace.dialects.lanes_file.language import Pattern, Template
from gpnpu_perf.trace.dialects.lanes_file.rules import CORE, RANK, LanesFile, Rule
from gpnpu_perf.trace.timeline import Array, Column, Core, Kind, Role, Timeline
from gpnpu_perf.trace.timeline.grouping import factorize

_MOST_RANKS = 1 << 24  # producers write a larger number for none


@dataclass(frozen=True)
class Matches:
    rule: Array  # per slice: the number of the first rule that fits, or 0
    role: Array
    core: Array
    cores: list[Core]
    facts: dict[str, Column]  # by arg
    unused: list[int]  # the numbers of rules that match nothing


def match(timeline: Timeline, file: LanesFile, template: Core, *, extends: bool) -> Matches:
    """Each new core is `template` under another name.

    With `extends`, a slice that no rule takes keeps the role and the core that it has.
    """
    slices, taken = timeline.slices, np.zeros(len(timeline.slices), np.int32)
    role = slices.role.copy() if extends else np.zeros(len(slices), np.int8)
    core = slices.core.copy() if extends else np.full(len(slices), -1, np.int32)
    cores = {known.name: known for known in timeline.cores} if extends else {}
    had_core, is_work = core >= 0, (role != Role.NONE) & (role != Role.REGION)
    fields, facts, unused = Fields(timeline), dict[str, Column](), []
    for rule in file.rules:
        if fields.has(rule.unless):
            continue
        is_free = taken == 0
        # A kernel often shares its name with the host's op and the range around it.
        if extends and not rule.says_where and rule.role not in (Role.NONE, Role.REGION):
            is_free &= is_work
        rows = fields.fitting(rule.where, np.flatnonzero(is_free))
        if not len(rows):
            unused.append(rule.number)
            continue
        _state_facts(fields, rule, rows, facts, file.library)
        if rule.role is None:
            continue
        taken[rows], role[rows] = rule.number, rule.role
        rows = rows[~had_core[rows]] if rule.core is None else rows
        if not (rule.role and len(rows)):
            core[rows] = -1
            continue
        code, names = _core_names(fields, rule, rows, facts.get(CORE), extends)
        for name, lane in zip(names, slices.lane[rows[factorize(code)[1]]].tolist(), strict=True):
            cores.setdefault(name, replace(template, name=name, group=timeline.group_of(lane)))
        number = {name: number for number, name in enumerate(cores)}
        core[rows] = np.array([number[name] for name in names], np.int32)[code]
    facts.pop(CORE, None)
    if ENGINE in facts:
        facts[ENGINE].kinds[np.isin(role, (Role.NONE, Role.REGION))] = Kind.ABSENT
    ranked = _with_ranks(list(cores.values()), timeline, core, facts.pop(RANK, None))
    return Matches(taken, role, core, ranked, facts, unused)


def _with_ranks(
    cores: list[Core], timeline: Timeline, core: Array, rank: Column | None
) -> list[Core]:
    """A core has the rank that the slices of its processes state, if they agree."""
    if rank is None:
        return cores
    process, ranked = process_of_slices(timeline), []
    for number, known in enumerate(cores):
        beside = np.isin(process, np.unique(process[core == number]))
        stated = np.unique(rank.values[rank.present & beside & (rank.values <= _MOST_RANKS)])
        ranked.append(replace(known, rank=int(stated[0])) if len(stated) == 1 else known)
    return ranked


def _core_names(
    fields: Fields, rule: Rule, rows: Array, earlier: Column | None, extends: bool
) -> tuple[Array, list[str]]:
    """Per row an index into the names, which come in the order of their lanes.

    `earlier` has the cores that rules with no role have stated, which come first.
    """
    timeline = fields.timeline
    lanes = timeline.slices.lane[rows].astype(np.int64)
    stated, texts = np.zeros(len(rows), np.int64), list[str | None]([None])
    if rule.core is not None:
        stated, texts = fields.filled(rule.core.placeholders, rule.core.filled, rule.where, rows)
    if earlier is not None:
        of_earlier, examples = factorize(earlier.texts()[rows].astype(np.int64))
        stated = np.where(earlier.present[rows], of_earlier + len(texts), stated)
        texts += map(timeline.strings.get, earlier.texts()[rows[examples]].tolist())
    known = _cores_of_lanes(timeline) if extends else {}
    # A range on the host is a region of the device, where there is only one.
    is_shared = extends and len(timeline.cores) == 1 and rule.role == Role.REGION
    otherwise = timeline.cores[0].name if is_shared else None
    code, examples = factorize(lanes * len(texts) + stated)
    return code, [
        texts[text] or known.get(lane, otherwise) or process_label(timeline, lane) or "Core 0"
        for lane, text in zip(lanes[examples].tolist(), stated[examples].tolist(), strict=True)
    ]


def _cores_of_lanes(timeline: Timeline) -> dict[int, str]:
    """The core that already has slices on each lane, or else on the lane's process."""
    slices = timeline.slices
    rows = np.flatnonzero(slices.core >= 0)
    rows = rows[factorize(slices.lane[rows])[1]]
    pairs = zip(slices.lane[rows].tolist(), slices.core[rows].tolist(), strict=True)
    stated = {lane: timeline.cores[core].name for lane, core in pairs}
    of_process = {timeline.lanes[lane].process: name for lane, name in stated.items()}
    of_process.pop(-1, None)
    lanes = enumerate(timeline.lanes)
    return {n: of_process[lane.process] for n, lane in lanes if lane.process in of_process} | stated


def _state_facts(
    fields: Fields, rule: Rule, rows: Array, facts: dict[str, Column], library: Pattern | None
) -> None:
    """The first rule to state a slice's fact wins. A slice that lacks a field gets none from it."""
    count, strings = len(fields.timeline.slices), fields.timeline.strings
    for arg, value in rule.facts.items():
        if arg not in facts:
            facts[arg] = Column(np.zeros(count, np.int8), np.zeros(count, np.int64))
        column = facts[arg]
        if not len(lacking := rows[column.kinds[rows] == Kind.ABSENT]):
            continue
        if isinstance(value, Template):
            code, texts = fields.filled(value.placeholders, value.filled, rule.where, lacking)
            texts = _users_lines(texts, library) if arg == "source" else texts
            kind, bits = Kind.TEXT, strings.intern_all(text or None for text in texts)
        else:
            code, amounts = fields.filled(value.placeholders, value.result, rule.where, lacking)
            kind, bits = Kind.INT, np.array([-1 if n is None else n for n in amounts], np.int64)
        column.kinds[lacking], column.values[lacking] = (bits[code] >= 0) * kind, bits[code]


def _users_lines(stacks: list[str | None], library: Pattern | None) -> list[str | None]:
    """Of each call stack, the first line outside the library, or else its last."""
    in_library = (library or Pattern(())).matcher()
    lines = ((stack or "").strip().split("\n") for stack in stacks)
    return [next((at for at in stack if in_library([at]) is None), stack[-1]) for stack in lines]
