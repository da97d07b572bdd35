"""A comparison, for people."""

from collections.abc import Iterator

from gpnpu_perf.analysis.diff import Diff
from gpnpu_perf.analysis.diff.pairing import Record, Times
from gpnpu_perf.analysis.part import ALL
from gpnpu_perf.render.layout import wrapped
from gpnpu_perf.render.names import shortened_names, without_boilerplate
from gpnpu_perf.render.sentences import floor_words, part_words
from gpnpu_perf.render.table import Figure, display_unit, printable, time_text
from gpnpu_perf.render.text import Records, formatted

MOST_ROWS = 16
TITLES = {"regions": "Regions", "waits": "Waits that changed"}
_MEASURES = {"period": "the typical step", "step": "the one step", "span": "length"}
_NEGLIGIBLE = 0.002  # of the run, or of its bytes
_ANOTHER_FLOOR = 1.05  # floors that differ by this factor get their figures
_WORTH_A_WORD = 0.05  # how much more than the run a part must slow, to stand in the headline


def headline(diff: Diff) -> str:
    if diff.before is None or diff.after is None:
        return "The runs cannot be compared as a whole."
    before, after = time_text(diff.before, diff.unit), time_text(diff.after, diff.unit)
    if not diff.change:
        return f"No change in {_MEASURES[diff.measure]}: {after}.{_slowest_part(diff)}"
    share = "" if diff.share is None else f" ({diff.share:+.2%})"
    word = "Slower" if diff.change > 0 else "Faster"
    change = time_text(abs(diff.change), diff.unit) + " a step" * (diff.measure != "span")
    return f"{word} by {change}{share}: from {before} to {after}.{_slowest_part(diff)}"


def _slowest_part(diff: Diff) -> str:
    least = 1 + max(diff.share or 0, 0) + _WORTH_A_WORD
    slowed = [part for part in diff._parts if part.after > least * part.before > 0]
    worst = max(slowed, key=lambda part: part.after / part.before, default=None)
    return f" But {printable(_growth(worst, diff.unit))}." if worst else ""


def explanation(diff: Diff) -> list[str]:
    """Where most of the change is, and what became of the traffic and the floor."""
    if (why := diff._why) is None:
        return []
    sentences = []
    if changed := changed_parts(diff):
        whole, *others = changed
        alike = [row for row in others if row["change"] * whole["change"] > 0]
        named = [row for row in alike[:3] if 10 * abs(row["change"]) >= abs(whole["change"])]
        unit, ticks = display_unit(diff.unit, whole["before"])
        digits = 2 * (ticks > 1)
        times = ", ".join(
            f"{row['part']} ({row['change'] / ticks:+,.{digits}f} {unit}"
            + (f", most of it in {row['waiting_on']})" if row.get("waiting_on") else ")")
            for row in named
        )
        if times and abs(whole["change"]) >= _NEGLIGIBLE * whole["before"]:
            sentences.append(f"Mostly {times}.")
            for row in named:
                busy: int = why.busy.get(row["part"], int(row["change"]))
                if 10 * abs(busy - row["change"]) > abs(row["change"]):
                    sentences.append(
                        f"{row['part']}'s busy time changed by {busy / ticks:+,.{digits}f} {unit}: "
                        "the difference is its overlap with other engines."
                    )
    if why.traffic and abs(moved := why.traffic[1] - why.traffic[0]) > _NEGLIGIBLE * why.traffic[0]:
        verb, step = "rose" if moved > 0 else "fell", " a step" * why.is_per_step
        sentences.append(f"Off-chip traffic {verb} by {_bytes_text(abs(moved))}{step}.")
    if all(floor["higher_ratio"] for floor in why.floors):
        was, now = (
            f"{f['higher_ratio']:,.2f} times its {f['limited_by']} floor" for f in why.floors
        )
        low, high = sorted(floor["higher_floor"] for floor in why.floors)
        if high > _ANOTHER_FLOOR * low:  # a faster run may be further from its lower floor
            was, now = map(floor_words, why.floors)
        sentences.append(f"It stays {now}." if was == now else f"It was {was}, and is {now}.")
    return sentences


def changed_parts(diff: Diff) -> list[Record]:
    """The leading core's whole and the parts that changed most, if any part changed."""
    if diff._why is None:
        return []
    rows = [row for row in diff._tables["breakdown"].records() if row["core"] == diff._why.core]
    rows[1:] = [row for row in rows[1:] if abs(row["change"]) > _NEGLIGIBLE * rows[0]["before"]]
    if not any(row["waiting_on"] for row in rows):
        rows = [{name: row[name] for name in row if name != "waiting_on"} for row in rows]
    return [row | {"part": part_words(row["part"])} for row in rows[:MOST_ROWS] if rows[1:]]


def parts_title(diff: Diff) -> str:
    return "What changed" + ", in the mean step" * bool(diff._why and diff._why.is_per_step)


def _bytes_text(size: int) -> str:
    power = min((len(str(size)) - 1) // 3, 4)
    return f"{size / 1000**power:,.1f} {' kMGT'[power]}B" if power else f"{size} bytes"


def largest_changes(diff: Diff, table: str) -> tuple[str, Records]:
    """A title, and as many rows as a reader can take in."""
    result = diff._tables[table]
    rows = result.records()
    sizes = [abs((row["after"] or 0) - (row["before"] or 0)) for row in rows]
    kept = sorted(sorted(range(len(rows)), key=lambda place: -sizes[place])[:MOST_ROWS])
    part = f": the {len(kept)} largest changes of {len(rows):,}" if len(kept) < len(rows) else ""
    return TITLES[table] + part, Records([rows[place] for place in kept], result.kinds)


def diff_lines(diff: Diff, width: int | None) -> Iterator[str]:
    yield from wrapped(headline(diff), width)
    for sentence in explanation(diff):
        yield from wrapped(printable(sentence), width)
    for note in diff.notes:
        yield from wrapped(printable(f"- {note}"), width)
    for block in diff_tables(diff, width):
        if isinstance(block, str):
            yield from ("", block)
        else:
            yield from ("", block[0], formatted(block[1], "table", width))


def diff_tables(diff: Diff, width: int | None) -> Iterator[tuple[str, Records] | str]:
    """Each table and its title, or a sentence in place of an empty one."""
    if diff._by is not None:
        yield largest_rows(diff, width)
        return
    if changed := changed_parts(diff):
        yield parts_title(diff), Records(changed, diff._tables["breakdown"].kinds)
    tables = list(TITLES)
    regions = diff._tables["regions"].table["region"].to_pylist()
    if changed and set(regions) == {ALL}:  # only the other cores' lengths would be news
        tables = ["regions"] * (len(regions) > 1)
    for table in tables:
        title, rows = largest_changes(diff, table)
        if rows.records:
            yield title, rows
        elif diff.change is not None and diff._shows_waits:
            yield "No wait changed by more than 0.1% of the run."


def largest_rows(diff: Diff, width: int | None) -> tuple[str, Records]:
    """Like `largest_changes`, for `by`. Names are shortened to the room that the figures leave."""
    result = diff._tables["rows"]
    rows = []
    for row in result.records()[:MOST_ROWS]:
        counts = dict.fromkeys(f"{row.pop(key):,.12g}" for key in ("count_before", "count_after"))
        rows.append(row | {"count": Figure(" to ".join(counts))})
    if width is not None:
        figures = formatted(Records([row | {"name": ""} for row in rows], result.kinds), "table")
        room = width + len("name") - max(map(len, figures.splitlines()))
        short = shortened_names((printable(row["name"]) for row in rows), max(room, 16))
        rows = [row | {"name": short[printable(row["name"])]} for row in rows]
    part = f": the {len(rows)} largest changes of {len(result):,}" * (len(rows) < len(result))
    return f"By {str(diff._by).replace('_', ' ')}{part}", Records(rows, result.kinds)


def regression_text(found: Times, unit: str, limit: float) -> str:
    if found.name is None:
        return f"the change is above the limit of {limit:g}%"
    return _growth(found, unit) + f", above the limit of {limit:g}%" * bool(found.before)


def _growth(found: Times, unit: str) -> str:
    name, after = without_boilerplate(found.name or ""), time_text(found.after, unit)
    if not found.before:
        return f"{name} is new, and takes {after}"
    return (
        f"{name} went from {time_text(found.before, unit)} to {after} "
        f"({found.after / found.before - 1:+,.1%})"
    )
