"""The JSON form of `protos/event_stream.proto`."""

import difflib
import re
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from gpnpu_perf.common.errors import GpnpuError, unknown_name, unreadable_version
from gpnpu_perf.common.quantities import (
    TIME_UNITS,
    parse_choice,
    parse_count,
    parse_frequency,
    parse_number,
    parse_time_unit,
)
from gpnpu_perf.trace.timeline import Role
from gpnpu_perf.trace.timeline.model import Unit

FORMAT_VERSION = 1
DEFAULT_CORE = "Core 0"
ROLES: dict[str | int, Role] = {key: role for role in Role for key in (role.name.lower(), role)}
UNITS: tuple[Unit, ...] = ("cycle", "ns", "ps")

_MAX_NESTING = 32
# What a producer may have meant as `start` or `time`, which would otherwise count as 0.
_LIKE_A_START = re.compile(r"^(ts?|t0|at|from|cycle|tick)$|st[art]{2}|sart|begin|tim|tme", re.I)
_OPENING = re.compile(rb"""\s*\{\s*["']?header["']?\s*:""", re.IGNORECASE)
_ABOUT_TIME = re.compile(r"unit|clock|clk|freq|hz|time_?scale|tick|period")

_Count = Annotated[int, Meta(ge=0, le=2**62)]
_Id = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
_Label = Annotated[str, Meta(max_length=200)]
_Peak = Annotated[float, Meta(ge=0, le=1e15)]


class Peaks(msgspec.Struct, forbid_unknown_fields=True):
    read: _Peak = 0
    write: _Peak = 0
    memory: _Peak = 0
    flops: _Peak = 0


class Header(msgspec.Struct, forbid_unknown_fields=True):
    """`read_header` makes one from what was typed."""

    version: _Count = FORMAT_VERSION
    unit: Unit | Literal[0, 1, 2] = "cycle"
    clock: _Count = 0
    peaks: Peaks = msgspec.field(default_factory=Peaks)

    @property
    def unit_name(self) -> Unit:
        return UNITS[self.unit] if isinstance(self.unit, int) else self.unit


class Slice(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    core: _Label = ""
    lane: _Label = ""
    name: str = ""
    role: str | int = 0
    start: _Count = 0
    end: _Count = 0
    issued: _Count | None = None
    bytes: _Count | None = None
    flops: _Count | None = None
    id: _Id = 0
    after: tuple[_Id, ...] = ()
    args: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.role not in ROLES:
            self.role = _role_as_typed(self.role)
        if self.args and not _is_shallow(self.args, _MAX_NESTING):
            raise ValueError("it is nested too deeply")
        if self.end < self.start:
            raise ValueError("its `end` is missing or before its `start`")
        if self.issued is not None and self.issued > self.start:
            raise ValueError("it is `issued` after its `start`")


class Counter(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    core: _Label = ""
    name: _Label = ""
    time: _Count = 0
    value: float = 0


class Event(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    header: Header | None = None
    slice: Slice | None = None
    counter: Counter | None = None


_TIMED = (("slice", Slice, "start", "end"), ("counter", Counter, "time", "value"))
_ROLE_NAMES = [role.name.lower() for role in Role]
decode = msgspec.json.Decoder(Event, strict=False).decode


def parse(line: bytes, unknown_keys: set[str] | None = None) -> Header | Slice | Counter:
    """Raises ValueError with the cause. Keys that it passes over are added to `unknown_keys`."""
    unknown: dict[str, Any] = {}
    try:
        try:
            event = decode(line)
        except msgspec.ValidationError:
            content = _without_nulls(msgspec.json.decode(line))
            unknown = _set_unknown_aside(content)
            event = msgspec.convert(content, Event, strict=False)
    except msgspec.DecodeError as error:
        raise ValueError(str(error)[:200]) from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    found = event.slice or event.counter or event.header
    if found is None or (event.slice, event.counter, event.header).count(None) != 2:
        raise ValueError("an event has one of `slice`, `counter` and `header`")
    if unknown_keys is not None:
        unknown_keys.update(unknown)
    return found


def _set_unknown_aside(event: Any) -> dict[str, Any]:
    """Take out the keys that the format lacks, and return them. A slice keeps them as args.

    They stay, and make the line a bad one, if they may stand for a time that it does not give:
    {"ts": 5, "dur": 3} is no slice from 0 to 0.
    """
    if not isinstance(event, dict):
        return {}
    for kind, schema, start, needed in _TIMED:
        if isinstance(fields := event.get(kind), dict) and needed in fields:
            places = ((event, Event.__struct_fields__), (fields, schema.__struct_fields__))
            if start not in fields and any(map(_LIKE_A_START.search, fields)):
                return {}
            unknown = {k: at.pop(k) for at, known in places for k in list(at) if k not in known}
            if kind == "slice" and unknown and isinstance(fields.setdefault("args", {}), dict):
                fields["args"] = unknown | fields["args"]
            return unknown
    return {}


def _role_as_typed(role: str | int) -> str:
    try:
        return parse_choice(role, _ROLE_NAMES)
    except ValueError:
        raise ValueError(unknown_name("role", str(role)[:40], _ROLE_NAMES).rstrip(".")) from None


def _is_shallow(value: Any, levels: int) -> bool:
    inner = value.values() if isinstance(value, dict) else value
    nested = (each for each in inner if isinstance(each, dict | list))
    return levels > 0 and all(_is_shallow(each, levels - 1) for each in nested)


def _without_nulls(value: Any) -> Any:
    """In protobuf's JSON, null is a field's default."""
    if not isinstance(value, dict):
        return value
    return {k: v if k == "args" else _without_nulls(v) for k, v in value.items() if v is not None}


@dataclass(frozen=True)
class Stated:
    header: Header = field(default_factory=Header)
    scale: int = 1  # the stream's unit in the header's: 1000 for microseconds, kept as ns
    ignored: tuple[str, ...] = field(default=(), compare=False)


def is_header(line: bytes) -> bool:
    return _OPENING.match(line) is not None


def read_header(line: bytes) -> Stated:
    """A header as people type it. What bears on the times must be right, and the rest may go.

    Raises ValueError if the times would be in doubt, and GpnpuError if it is too new.
    """
    try:
        event = _members(msgspec.json.decode(line))
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"it is not valid JSON ({str(error)[:100]})") from None
    given = _members(event.pop("header", {}))
    version = _field(given, "version", parse_count, FORMAT_VERSION)
    if version > FORMAT_VERSION:
        raise GpnpuError(f"{unreadable_version(version, FORMAT_VERSION)}.")
    unit, scale = _field(given, "unit", _unit, ("cycle", 1))
    clock = _field(given, "clock", _clock, 0)
    peaks, ignored = _peaks(given.pop("peaks", {}), scale)
    for key in (*given, *event):
        if _ABOUT_TIME.search(key) or difflib.get_close_matches(key, ["unit", "clock"], cutoff=0.7):
            raise ValueError(f"it has `{key[:40]}`, where it takes `unit` and `clock`")
        ignored.append(f"`{key[:40]}` is unknown")
    return Stated(Header(FORMAT_VERSION, unit, clock, peaks), scale, tuple(ignored))


def _members(value: object) -> dict[str, Any]:
    """Keys in any letter case. In protobuf's JSON, null is a field's default."""
    if not isinstance(value, dict):
        raise ValueError("it is not an object")
    return {key.strip().lower(): each for key, each in value.items() if each is not None}


def _field(given: dict[str, Any], key: str, parse: Any, default: Any) -> Any:
    if key not in given:
        return default
    value = given.pop(key)
    try:
        return parse(value)
    except ValueError as expected:
        raise ValueError(f"`{key}` is '{str(value)[:40]}', but must be {expected}") from None


def _unit(value: object) -> tuple[Unit, int]:
    if type(value) is int and 0 <= value < len(UNITS):  # the enum's number
        return UNITS[value], 1
    if str(value).strip().lower() in ("cycle", "cycles"):
        return "cycle", 1
    try:
        picoseconds = TIME_UNITS[parse_time_unit(value)]
    except ValueError as expected:
        raise ValueError(f"cycle, {expected}") from None
    return ("ps", 1) if picoseconds == 1 else ("ns", picoseconds // 1000)


def _clock(value: object) -> int:
    clock = 0 if value in (0, "0") else parse_frequency(value)
    if clock > 9 * 10**9:
        raise ValueError("from 1 MHz to 9 GHz")
    return clock


def _peaks(value: object, scale: int) -> tuple[Peaks, list[str]]:
    sound: dict[str, float] = {}
    ignored = []
    if not isinstance(value, dict):
        return Peaks(), ["`peaks` is not an object"]
    given = _members(value)
    for key in list(given):
        try:
            if key not in Peaks.__struct_fields__:
                raise ValueError(f"the peak `{key[:40]}` is unknown")
            if (peak := _field(given, key, parse_number, 0) / scale) > 1e15:
                raise ValueError(f"the peak `{key}` is too large")
            sound[key] = peak
        except ValueError as cause:
            ignored.append(str(cause))
    if sound.get("memory") and (sound.get("read") or sound.get("write")):
        ignored.append("the peak `memory` stands beside `read` or `write`")
        del sound["memory"]
    return Peaks(**sound), ignored
