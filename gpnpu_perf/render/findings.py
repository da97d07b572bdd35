"""Advice as numbered paragraphs."""

import shlex
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from gpnpu_perf.analysis.replay.finding import LEAST_SHARE, UPPER_BOUND
from gpnpu_perf.render.table import display_unit, printable
from gpnpu_perf.sql.tables.window import is_rank

_TITLES = {
    "late_issue": "Late issue while DDR idles",
    "queue_full": "Full descriptor queue",
    "store_and_forward": "Store-and-forward",
    "in_order_queue": "Blocked behind an in-order queue",
    "unoverlapped": "Unoverlapped transfer",
    "launch_bound": "Bound by launches",
    "reloaded": "Bytes copied more than once",
    "round_trip": "Round trip through off-chip memory",
    "input_type": "Float input",
    "output_type": "Wide outputs",
    "unused_output": "An output that may be unused",
    "spill": "Spills to DDR",
    "packing": "Weights that could be packed, at a loss of precision",
    "batch": "Small batch",
    "starved": "Starved by a wait",
    "take_turns": "Engines take turns",
    "no_op": "Time with no op",
    "far_from_roofline": "Far from the roofline",
    "warm_up": "Set-up in the capture",
    "unfused": "Unfused kernels",
    "precision": "Slow precision",
}
_FOOTNOTES = {
    "replay": "Savings are by replay, each with the changes to the program above it made.",
    "replay alone": "A saving marked 'alone' is for that change by itself.",
    "upper bound": "'At most' marks an upper bound, and its window is the worst case.",
}
_INDENT = " " * 11


def findings_text(
    findings: Sequence[Mapping[str, Any]],
    together: Mapping[str, Any] | None,
    remarks: Sequence[str],
    width: int | None,
) -> str:
    blocks = [_block(rank, finding, width) for rank, finding in enumerate(findings, 1)]
    if not findings and not remarks:
        blocks.append("No advice: no change that was tried shortens the run noticeably.")
    paragraphs = [*remarks, findings_footnote(findings)] if findings else [*remarks]
    if remarks and not findings:
        paragraphs.append("No change that can be replayed shortens the run noticeably.")
    if together:
        ranks = together["ranks"]
        which = "All" if len(ranks) == len(findings) else f"Findings {', '.join(map(str, ranks))}"
        paragraphs.append(f"{which} together: {_saving_in_words(together)}.")
    return "\n\n".join([*blocks, *(_filled(text, "", "", width) for text in paragraphs)])


def findings_footnote(findings: Sequence[Mapping[str, Any]]) -> str:
    """What the savings rest on."""
    bases = {finding["basis"] for finding in findings}
    notes = [note for basis, note in _FOOTNOTES.items() if basis in bases]
    error, share = findings[0]["replay_error"], findings[0]["fixed_delay_share"]
    if findings[0]["basis"] == UPPER_BOUND and error is None and share is None:
        notes.append("The first is measured in the trace, and nothing is replayed.")
    else:
        notes.append(f"`whatif --fix {findings[0]['kind']}` replays the first.")
    if error is not None:
        notes.append(f"The unchanged replay is {f'off by {error:+.2%}' if error else 'exact'}.")
    if share is not None:
        notes.append(f"Replayed as fixed delay: {fixed_delay_in_words(share)}.")
    return " ".join(notes)


def fixed_delay_in_words(share: float) -> str:
    return f"{share:.1%} of the run" + ", which the capture does not explain" * (share >= 0.0005)


def finding_heading(finding: Mapping[str, Any]) -> str:
    """What is wrong, and what the change saves."""
    kind = finding["kind"]
    title = _TITLES.get(kind, kind.replace("_", " ").capitalize())
    return f"{title}: {_saving_in_words(finding)}{' alone' * (finding['basis'] == 'replay alone')}"


def _saving_in_words(gain: Mapping[str, Any]) -> str:
    """Per step where a step gains, and of the run where that gains more, as in its first steps."""
    unit, step_share = gain["unit"], gain["step_share"]
    verb = "saves at most" if gain["basis"] == "upper bound" else "saves"
    if step_share is None:
        return f"{verb} {_time(gain['saving'], unit)} ({gain['share']:.1%})"
    of_run = f"{_time(gain['saving'], unit)} of the run ({gain['share']:.1%})"
    if step_share < LEAST_SHARE:
        return f"{verb} {of_run}"
    per_step = f"{verb} {_time(gain['step_saving'], unit)} a step ({step_share:.1%})"
    return f"{per_step} and {of_run}" if gain["share"] > 1.5 * step_share else per_step


def _time(time: int, unit: str) -> str:
    """An estimate has three or four digits: 5.08 ms, and not 5,078.0 µs."""
    shown, ticks = display_unit(unit, 10 * time)
    decimals = 0 if ticks == 1 else 1 if time >= 10 * ticks else 2
    return f"{time / ticks:,.{decimals}f} {shown}"


def finding_flags(finding: Mapping[str, Any]) -> str:
    """They select its place. Without the rank, each file would take the times as its own."""
    core = f"--core {shlex.quote(finding['core'])} " * is_rank(finding["core"])
    return f"{core}--window {finding['start_time']}:{finding['end_time']}"


def _block(rank: int, finding: Mapping[str, Any], width: int | None) -> str:
    place = [finding_flags(finding)]
    place += [f"in '{finding['region']}'"] * bool(finding["region"])
    rows = {
        "Seen": finding["evidence"],
        "Where": ", ".join(place),
        "Source": finding["source"],
        "Change": finding["change"],
        "Memory": finding["memory"],
        "Copies": _copies(finding),
    }
    lines = [_filled(finding_heading(finding), f"{rank}. ", "   ", width)]
    lines += [
        _filled(text, f"   {label:<8}", _INDENT, width) for label, text in rows.items() if text
    ]
    return "\n".join(lines)


def break_even_in_words(setup: int | None) -> str:
    if setup is None:
        return "lasts at any set-up cost of a copy up to a million cycles"
    return f"vanishes at a set-up cost of {setup:,} cycles a copy"


def _copies(finding: Mapping[str, Any]) -> str | None:
    if (added := finding["added_copies"]) is None:
        return None
    count = f"{abs(added):,} {'more' if added > 0 else 'fewer'}" if added else "No more"
    return f"{count}. The saving {break_even_in_words(finding['break_even_setup'])}."


def _filled(text: str, first: str, rest: str, width: int | None) -> str:
    return textwrap.fill(
        printable(text),
        max(width or 10_000, 30),
        initial_indent=first,
        subsequent_indent=rest,
        break_on_hyphens=False,
    )
