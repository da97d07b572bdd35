"""A lanes file, read and validated."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from gpnpu_perf.common import quantities
from gpnpu_perf.common.errors import GpnpuError, unknown_name
from gpnpu_perf.common.files import PathLike, read_toml
from gpnpu_perf.trace.capture.collectives import GROUP_SIZE, IDENTITY
from gpnpu_perf.trace.capture.engines import ENGINE
from gpnpu_perf.trace.capture.host import STATED_STEP
from gpnpu_perf.trace.dialects.lanes_file.language import Formula, Pattern, Template, Where
from gpnpu_perf.trace.timeline import Role

# The tables of a lanes file as they are written, checked by msgspec.


# Each type's description completes the sentence "KEY must be ...".
_A_NAME = Meta(description="a name in quotes")
_A_GLOB = Meta(description='a pattern such as "Stream *", or a list of them')
_A_TABLE = Meta(description="a table")
_RULES = Meta(description='a list of tables. Add [[rule]], then lane = "..." and role = "compute"')
_ARG_GLOBS = Meta(description='a table of patterns, such as args = { "Task Type" = "AI_CORE" }')

_WHERES = Meta(description='a table of patterns, such as process = "Core *", or a list of them')
_A_FORMULA = Meta(description='a formula in quotes, such as "{args.rows} * 64"')

Glob = str | int | bool | Annotated[list[str | int], Meta(min_length=1)]
_Name = Annotated[Annotated[str, Meta(pattern=r"\S")] | None, _A_NAME]
_Glob = Annotated[Glob | None, _A_GLOB]
_Formula = Annotated[str | int | None, _A_FORMULA]
_Where = Annotated[dict[str, Any] | None, Meta(description='patterns, such as { name = "go" }')]
_Tables = Annotated[list[dict[str, Any]] | dict[str, Any], _WHERES]


class FileTable(Struct):
    recognise: _Tables = []
    note: _Tables = []
    span: _Tables = []
    arrow: _Tables = []
    keep_arrows: Any = None
    host_events: Any = None
    library: _Glob = None
    core: _Name = None
    hosted: Any = None
    shares_memory: Any = None
    extends: Any = None
    unit: _Name = None
    time_unit: _Name = None  # another name for `unit`
    clock: Any = None
    args: Annotated[dict[str, Any], _A_TABLE] = {}
    peaks: Annotated[dict[str, Any], _A_TABLE] = {}
    rule: Annotated[list[dict[str, Any]], _RULES] = []


class WhereTable(Struct):
    process: _Glob = None
    lane: _Glob = None
    name: _Glob = None
    category: _Glob = None
    labels: _Glob = None
    args: Annotated[dict[str, Glob], _ARG_GLOBS] = {}
    header: Annotated[dict[str, Glob], _ARG_GLOBS] = {}


class NoteTable(WhereTable):
    unless: _Where = None
    text: _Name = None


class SpanTable(Struct, rename={"first": "from", "second": "to"}):
    first: _Where = None
    second: _Where = None
    name: _Name = None


class ArrowTable(Struct, rename={"first": "from", "second": "to"}):
    first: _Where = None
    second: _Where = None
    same: _Name = None
    latest: Any = None


class RuleTable(WhereTable):
    unless: _Where = None
    role: _Name = None
    core: _Name = None
    engine: _Name = None
    cause: _Name = None
    waiting_on: _Name = None
    source: _Name = None
    layer: _Name = None
    tensor: _Name = None
    collective: _Name = None
    group_size: _Formula = None
    step: Any = None
    rank: _Formula = None
    bytes_unknown: Any = None
    bytes: _Formula = None
    flops: _Formula = None
    off_chip_read_bytes: _Formula = None
    off_chip_write_bytes: _Formula = None


class ArgsTable(Struct, omit_defaults=True):
    """The name of the arg that holds each fact."""

    bytes: _Name = None
    flops: _Name = None
    id: _Name = None
    after: _Name = None


class PeaksTable(Struct, omit_defaults=True):
    """Quantities with their units, which their own parsers check."""

    read: Any = None
    write: Any = None
    memory: Any = None
    flops: Any = None


_Table = TypeVar("_Table", bound=Struct)


def validated(content: dict[str, Any], schema: type[_Table], where: str) -> _Table:
    """`content` as a `schema`, with keys in any case.

    Keys are converted one at a time, so that an error can name the key and describe its type.
    """
    fields = {field.encode_name: field for field in msgspec.structs.fields(schema)}
    values = {}
    for typed, value in content.items():
        if (key := typed.lower()) not in fields:
            raise GpnpuError(f"in {where}, {unknown_name('key', key, fields)}")
        try:
            values[fields[key].name] = msgspec.convert(value, fields[key].type)
        except msgspec.ValidationError:
            expected = fields[key].type.__metadata__[-1].description
            raise GpnpuError(f"in {where}, {key} must be {expected}.") from None
    return schema(**values)


FORMAT_VERSION = 1
#: A rule's keys that state a fact, and the arg that holds each. A core and a rank go to no arg.
CORE, RANK = "core", "rank"
_TEXTS = {"engine": ENGINE, "collective": IDENTITY} | {
    key: key for key in ("cause", "waiting_on", "source", "layer", "tensor")
}
_AMOUNTS = {"group_size": GROUP_SIZE} | {
    key: key for key in ("bytes", "flops", "off_chip_read_bytes", "off_chip_write_bytes", RANK)
}
_SWITCHES = {"step": STATED_STEP, "bytes_unknown": "bytes_unknown"}
_PATTERN_KEYS = ("process", "lane", "name", "category", "labels")
_ROLES = {role.name.lower(): role for role in Role}
_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Rule:
    number: int
    role: Role | None  # None for a rule that only states facts, and leaves its slices to others
    core: Template | None  # None for the name of the slice's process
    where: Where
    unless: Where | None  # it is off in a trace with a slice that fits this
    facts: dict[str, Template | Formula]  # by arg

    @property
    def says_where(self) -> bool:
        """Whether it picks slices by more than their own name and args."""
        return not self.where.keys().isdisjoint(("process", "labels", "lane", "category"))


@dataclass(frozen=True)
class Note:
    where: Where
    unless: Where | None
    text: str


@dataclass(frozen=True)
class Span:
    first: Where
    second: Where
    name: str


@dataclass(frozen=True)
class Arrow:
    first: Where
    second: Where
    key: Template
    is_latest: bool  # from the last to end by then; otherwise from the nth to the nth


@dataclass(frozen=True, kw_only=True)
class LanesFile:
    name: str
    signs: list[Where]  # it is for traces with a slice that fits one of these, or for all
    notes: list[Note]
    spans: list[Span]
    arrows: list[Arrow]
    keeps_arrows: bool  # those that the trace has
    reads_host_events: bool
    library: Pattern | None  # the lines of a call stack that are not the user's
    rules: list[Rule]
    args: dict[str, str]  # per meaning, the arg that holds it
    peaks: dict[str, float]  # a second's worth, under the names of Core's fields
    shared_peak: bool
    shares_memory: bool  # the peaks are those of one memory for all cores
    hosted: bool | None  # None where the file does not say, here and below
    extends: bool | None  # it adds to the roles that a trace has without it
    unit: str | None  # of the trace's times: `cycle`, or a key of TIME_UNITS
    clock: int | None
    #: Peaks and a clock that the trace's header holds: `with_rates` takes them once filled in.
    from_header: dict[str, Template]
    producer: str | None = None  # the dialect's name, for a built-in file


def read_lanes_file(path: PathLike) -> LanesFile:
    content = read_toml(path, FORMAT_VERSION)
    try:
        return _lanes_file(Path(path).name, content)
    except GpnpuError as error:
        raise GpnpuError(f"{path}: {error}") from None


def _lanes_file(name: str, content: dict[str, Any]) -> LanesFile:
    top = validated(content, FileTable, "the file")
    extends = _switch(top.extends, "extends")
    facts = (top.peaks, top.args, top.hosted, top.shares_memory, top.clock, top.arrow, top.note)
    only_adds_facts = extends or (extends is None and any(facts))
    if not top.rule and not only_adds_facts:
        raise GpnpuError('no rules in it. Add [[rule]], then lane = "..." and role = "compute".')
    rules = []
    for number, content in enumerate(top.rule, 1):
        table = validated(content, RuleTable, f"rule {number}")
        try:
            rules.append(_rule(number, table, top.core))
        except GpnpuError as error:
            raise GpnpuError(f"rule {number}: {error}") from None
    args = validated(top.args, ArgsTable, "[args]")
    if (args.id is None) != (args.after is None):
        raise GpnpuError("arrows need both `id` and `after` in [args]. Add the other.")
    rates = msgspec.to_builtins(validated(top.peaks, PeaksTable, "[peaks]"))
    if "memory" in rates and rates.keys() & {"read", "write"}:
        raise GpnpuError("[peaks] has `memory`, which reads and writes share. Drop read and write.")
    rates |= {} if top.clock is None else {"clock": top.clock}
    from_header = {k: Template.of(v, k, {}) for k, v in rates.items() if "{header." in str(v)}
    has_steps = any(STATED_STEP in rule.facts for rule in rules)
    file = LanesFile(
        name=name,
        signs=[_patterns(sign, "[recognise]") for sign in _tables(top.recognise)],
        notes=[_note(validated(note, NoteTable, "[[note]]")) for note in _tables(top.note)],
        spans=[_span(validated(span, SpanTable, "[[span]]")) for span in _tables(top.span)],
        arrows=[_arrow(validated(table, ArrowTable, "[[arrow]]")) for table in _tables(top.arrow)],
        keeps_arrows=_switch(top.keep_arrows, "keep_arrows") is not False,
        reads_host_events=_switch(top.host_events, "host_events") or has_steps,
        library=None if top.library is None else Pattern.of(top.library, "library"),
        rules=rules,
        args=msgspec.to_builtins(args),
        peaks={},
        shared_peak="memory" in rates,
        shares_memory=bool(_switch(top.shares_memory, "shares_memory")),
        hosted=_switch(top.hosted, "hosted"),
        extends=extends,
        unit=_optional(_parse_unit, top.unit or top.time_unit, "unit"),
        clock=None,
        from_header=from_header,
    )
    if file.reads_host_events and not file.hosted:
        raise GpnpuError(
            "steps and host_events are for work that a host launches. Add hosted = true."
        )
    return with_rates(file, {key: rate for key, rate in rates.items() if key not in from_header})


def with_rates(file: LanesFile, rates: dict[str, Any]) -> LanesFile:
    """`rates` has the keys of [peaks], and `clock`."""
    peaks, clock = dict(file.peaks), file.clock
    for key, value in rates.items():
        if key == "clock":
            clock = quantities.parsed(quantities.parse_frequency, value, key)
            continue
        parse = quantities.parse_flops if key == "flops" else quantities.parse_bandwidth
        for name in ("read", "write") if key == "memory" else (key,):
            peaks[f"{name}_peak"] = float(quantities.parsed(parse, value, f"[peaks] {key}"))
    return replace(file, peaks=peaks, clock=clock)


def _tables(given: list[dict[str, Any]] | dict[str, Any]) -> list[dict[str, Any]]:
    return given if isinstance(given, list) else [given]


def _rule(number: int, table: RuleTable, default_core: str | None) -> Rule:
    where = _where(table)
    facts: dict[str, Template | Formula] = {}
    for key, value in msgspec.structs.asdict(table).items():
        if value is not None and key in _TEXTS:
            facts[_TEXTS[key]] = Template.of(value, key, where)
        elif value is not None and key in _AMOUNTS:
            facts[_AMOUNTS[key]] = Formula.of(str(value), key, where)
        elif key in _SWITCHES and _switch(value, key):
            facts[_SWITCHES[key]] = Formula.of("1", key, where)
    if table.role is None:
        facts |= {CORE: Template.of(table.core, CORE, where)} if table.core else {}
        if not facts:
            raise GpnpuError('it has no role. Add one, such as role = "compute".')
        return Rule(number, None, None, where, _unless(table.unless), facts)
    role = _ROLES.get(re.sub(r"[- ]", "_", table.role.strip().lower()))
    if role is None:
        raise GpnpuError(unknown_name("role", table.role, _ROLES))
    core = table.core or default_core
    named = Template.of(core, CORE, where) if core and role else None
    return Rule(number, role, named, where, _unless(table.unless), facts)


def _note(table: NoteTable) -> Note:
    if table.text is None:
        raise GpnpuError('a [[note]] has no text. Add text = "...".')
    return Note(_where(table), _unless(table.unless), table.text)


def _span(table: SpanTable) -> Span:
    if table.name is None:
        raise GpnpuError('a [[span]] has no name for rules to match. Add name = "call".')
    return Span(*_ends(table, "[[span]]"), table.name)


def _arrow(table: ArrowTable) -> Arrow:
    key = Template.of(table.same or "any", "[[arrow]] same", {})
    return Arrow(*_ends(table, "[[arrow]]"), key, bool(_switch(table.latest, "latest")))


def _ends(table: SpanTable | ArrowTable, title: str) -> tuple[Where, Where]:
    if not (table.first and table.second):
        raise GpnpuError(
            f'{title} needs `from` and `to`. Add both, as in from = {{ name = "go" }}.'
        )
    return _patterns(table.first, f"{title} from"), _patterns(table.second, f"{title} to")


def _unless(content: dict[str, Any] | None) -> Where | None:
    return None if content is None else _patterns(content, "unless")


def _patterns(content: dict[str, Any], title: str) -> Where:
    return _where(validated(content, WhereTable, title))


def _where(table: WhereTable) -> Where:
    """In the order in which `{1}`, `{2}` and so on count the stars."""
    globs = {key: getattr(table, key) for key in _PATTERN_KEYS}
    globs |= {f"args.{key}": glob for key, glob in table.args.items()}
    globs |= {f"header.{key}": glob for key, glob in table.header.items()}
    return {field: Pattern.of(glob, field) for field, glob in globs.items() if glob is not None}


def _parse_unit(value: object) -> str:
    if str(value).strip().lower() in ("cycle", "cycles"):
        return "cycle"
    try:
        return quantities.parse_time_unit(value)
    except ValueError as expected:
        raise ValueError(f"cycle, {expected}") from None


def _switch(value: object, key: str) -> bool | None:
    return _optional(quantities.parse_switch, value, key)


def _optional(parse: Callable[[object], _Value], value: object, key: str) -> _Value | None:
    return None if value is None else quantities.parsed(parse, value, key)
