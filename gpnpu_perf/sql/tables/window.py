"""A part of a run, and the SQL that limits the `gpnpu_*` views to it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from gpnpu_perf.common.errors import GpnpuError, listed, notify, unknown_name
from gpnpu_perf.common.quantities import Time, parse_time
from gpnpu_perf.sql.lang.text import literal

Bound = int | float | str | None


@dataclass(frozen=True)
class PerCore:
    """A window of its own for each core, in ticks. Other cores are left out."""

    bounds: tuple[tuple[int, int, int], ...]  # a core's id, the start and the end


Window = str | tuple[Bound, Bound]


@dataclass(frozen=True)
class Part:
    """One core or all, over the whole run or over one window, region or step."""

    core: str | None = None
    window: Window | PerCore | None = None
    region: str | None = None
    step: str | int | None = None  # its device work; by its name, or the number that ends that

    def __post_init__(self) -> None:
        given = [name for name in ("step", "window", "region") if getattr(self, name) is not None]
        if len(given) > 1:
            raise GpnpuError(f"a {given[0]} and a {given[1]} were both given. Use one of them.")

    @property
    def limits_time(self) -> bool:
        return (self.window, self.region, self.step) != (None, None, None)

    def __str__(self) -> str:
        words = {
            "the window": self.window,
            "region": self.region,
            "step": self.step,
            "core": self.core,
        }
        return " of ".join(f"{word} {name}" for word, name in words.items() if name is not None)


WHOLE = Part()

_LATEST = 1 << 62
_EVERY_TIME = f"""SELECT core_id, CAST({-_LATEST} AS BIGINT) AS window_start,
  CAST({_LATEST} AS BIGINT) AS window_end FROM _gpnpu_machine"""


def is_rank(core: object) -> bool:
    """A core such as `rank 3` has that name only in its job, and so is on the job's clock."""
    return str(core).startswith("rank ")


def bounds_of(window: Window | PerCore) -> tuple[Time, Time]:
    """The start and end of 'A:B' or of a pair. An end that is left out is open."""
    assert not isinstance(window, PerCore)  # users give no such window
    bounds = window.split(":") if isinstance(window, str) else list(window)
    try:
        start, end = ("" if bound is None else str(bound).strip() for bound in bounds)
        return parse_time(start or 0), parse_time(end or _LATEST)
    except ValueError:
        raise GpnpuError(
            f"the window '{window}' is not START:END. Give both in the trace's unit, as in "
            "40000:120000, or with a unit, as in 20us:1.5ms."
        ) from None


def windows_sql(part: Part, occurrence: int = 1) -> str:
    """SQL for the window of each core in the part. `occurrence` counts regions of one name."""
    if part.step is not None:
        sql = _of_step(str(part.step).strip())
    elif part.region is not None:
        sql = _of_region(str(part.region), occurrence)
    elif part.window is not None:
        sql = _between(part.window)
    else:
        sql = _EVERY_TIME
    if part.core is None:
        return sql
    return f"""SELECT core_id, window_start, window_end FROM ({sql}) AS windows
WHERE core_id IN (SELECT core_id FROM _gpnpu_machine WHERE core = {literal(str(part.core))})"""


def _between(window: Window | PerCore) -> str:
    if isinstance(window, PerCore):
        return " UNION ALL ".join(
            f"SELECT core_id, CAST({start} AS BIGINT) AS window_start, CAST({end} AS BIGINT) "
            f"AS window_end FROM _gpnpu_machine WHERE core_id = {core}"
            for core, start, end in window.bounds
        )
    low, high = map(_ticks, bounds_of(window))
    return f"SELECT core_id, {low} AS window_start, {high} AS window_end FROM _gpnpu_machine"


TYPICAL = "typical"  # in place of a step's name


def _of_step(name: str) -> str:
    """`4` is the step named so, else `ProfilerStep#4` or `step 4`: any whose name ends in it."""
    if name == TYPICAL:
        return """SELECT core_id, device_start AS window_start, device_end AS window_end
FROM gpnpu_with_typical_step!(gpnpu_flagged_steps!(NULL)) AS steps WHERE typical = 1"""
    ends_so = f"substr(step, length(rtrim(step, '0123456789')) + 1) = {literal(name)}"
    return f"""SELECT core_id, device_start AS window_start, device_end AS window_end FROM (
  SELECT *, row_number() OVER (PARTITION BY core_id ORDER BY step <> {literal(name)}, number) AS fit
  FROM gpnpu_steps_named!(NULL) AS steps WHERE lower(step) = lower({literal(name)}) OR {ends_so}
) AS fitting WHERE fit = 1"""


STEP_NAMES = "SELECT step FROM gpnpu_step WHERE kernels > 0 GROUP BY step ORDER BY min(number)"


def unknown_step(step: str | int, names: Sequence[str]) -> GpnpuError:
    if not names:
        return GpnpuError("the trace has no steps. `query steps` says how to record them.")
    return GpnpuError(f"no step named '{step}' launches any work. Choose from: {listed(names)}.")


def _of_region(name: str, occurrence: int) -> str:
    return f"""SELECT core_id, start_time AS window_start, end_time AS window_end FROM (
  SELECT core_id, start_time, end_time,
    row_number() OVER (PARTITION BY core_id ORDER BY start_time, end_time DESC) AS occurrence
  FROM _gpnpu_slice WHERE role = 'region' AND name = {literal(name)}
) AS occurrences WHERE occurrence = {occurrence}"""


REGION_COUNTS = """SELECT name, max(occurrences) FROM (
  SELECT name, count(*) AS occurrences, min(start_time) AS first_time
  FROM _gpnpu_slice WHERE role = 'region' AND name IS NOT NULL GROUP BY core_id, name
) AS per_core GROUP BY name ORDER BY min(first_time), name"""


def choose_region(wanted: str, counts: Sequence[tuple[str, int]]) -> tuple[str, int]:
    """The region that a user means: by its name, its number, or a part of its name.

    NAME#3 is the third of that name.
    """
    occurrences = dict(counts)
    numbered = None if wanted in occurrences else re.fullmatch(r"(.+)#([1-9]\d{0,8})", wanted)
    wanted, occurrence = (numbered[1], int(numbered[2])) if numbered else (wanted, 1)
    number = re.escape(re.sub(r"^region:?\s*", "", wanted))
    matches = (
        [name for name in occurrences if name == wanted]
        or [name for name in occurrences if re.fullmatch(rf"region: {number} / \d+", name)]
        or [name for name in occurrences if wanted.lower() in name.lower()]
    )
    if not matches:
        raise GpnpuError(unknown_name("region", wanted, occurrences))
    if len(matches) > 1:
        raise GpnpuError(f"'{wanted}' fits several regions: {listed(matches)}. Name one in full.")
    name, count = matches[0], occurrences[matches[0]]
    if occurrence > count:
        raise GpnpuError(f"region '{name}' occurs {count:,} times. Choose #1 to #{count}.")
    if count > 1 and not numbered:
        notify(f"'{name}' occurs {count:,} times; this is the first. '{wanted}#2' is the second")
    return name, occurrence


def _ticks(time: Time) -> str:
    if not time.in_seconds:
        return f"CAST({min(round(time.amount), _LATEST)} AS BIGINT)"
    seconds = min(float(time.amount), 1e6)  # in picoseconds, any more would overflow
    return f"CAST(round({literal(seconds)} * ticks_per_second) AS BIGINT)"


def outside_the_run(window: object, start: int, end: int, unit: str) -> GpnpuError:
    return GpnpuError(
        f"the window '{window}' holds none of the run, which lasts from {unit} {start:,} to "
        f"{end:,}. Choose START:END inside that, with START first. A time may have a unit, as in "
        "20us:1ms."
    )
