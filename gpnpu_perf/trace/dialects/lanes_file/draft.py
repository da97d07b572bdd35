"""A first lanes file for a trace of an unknown producer, guessed from the words in its names.

A lane's name outranks its slices' names, since a DMA is often named for the layer that it serves:

    lane DMA            [conv1/weights]             a transfer, by the lane
    lane warp 0         [load_A][compute][store]    each by its name
    lane Vector         [add][WAIT_FLAG]            compute by the lane; a wait is one anywhere
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np

from gpnpu_perf.trace.capture.patterns import load_patterns
from gpnpu_perf.trace.dialects.lanes_file.fields import Fields
from gpnpu_perf.trace.dialects.lanes_file.language import MAX_STARS, Pattern
from gpnpu_perf.trace.dialects.lanes_file.pairs import with_spans
from gpnpu_perf.trace.dialects.lanes_file.rules import Span
from gpnpu_perf.trace.timeline import Array, Timeline

_MOST_LISTED = 4  # names in one rule; for more, the rule has the word that they share
_MOST_VALUES = 2000  # of a field, the ones with the most time are read, which bounds the work
_LONGEST_NAME = 60
_MARK_SHARE = 0.01  # a mark is an instant: all of them fill less of the run than this
_MARK_WORDS = 3  # a longer name is a function's, such as a lock's `__enter__`
_TRANSFERS = ("off_chip_read", "off_chip_write", "on_chip_read", "collective")
_SPAN = "between marks"


class _Words(msgspec.Struct, forbid_unknown_fields=True):
    host: list[str]
    summary: list[str]
    kind_args: list[str]
    bytes_args: list[str]
    marks: list[tuple[str, str]]
    roles: dict[str, list[str]]


_WORDS = load_patterns(__file__, _Words)


@dataclass(frozen=True)
class Guess:
    field: str
    patterns: list[str]
    role: str
    reason: str  # in our own words only, since it becomes a comment

    @property
    def condition(self) -> str:
        patterns = _toml(self.patterns if len(self.patterns) > 1 else self.patterns[0])
        if self.field.startswith("args."):
            return f"args = {{ {_toml(self.field.removeprefix('args.'))} = {patterns} }}"
        return f"{self.field} = {patterns}"


@dataclass
class Draft:
    settings: list[str] = field(default_factory=list)  # paragraphs of TOML
    guesses: list[Guess] = field(default_factory=list)

    @property
    def text(self) -> str:
        rules = (
            f'# Guess: {guess.reason}.\n[[rule]]\n{guess.condition}\nrole = "{guess.role}"'
            + '\ncause = "{name}"' * (guess.role == "blocked")
            for guess in self.guesses
        )
        opening = (
            "# A draft. Check each guess: a slice takes the first rule that fits it.\n"
            "version = 1\nextends = false"
        )
        return "\n\n".join([opening, *self.settings, *rules]) + "\n"


def draft_for(timeline: Timeline) -> Draft:
    """It has no guesses if no slice in the trace has a length."""
    marks = _marks(timeline)
    if marks:
        first, second = ({"name": Pattern((name,))} for name in marks)
        timeline = with_spans(timeline, [Span(first, second, _SPAN)])
    guesser = _Guesser(timeline)
    if marks:
        guesser.take(Guess("lane", [_SPAN], "compute", "the work lies between the two marks"))
    guesser.guess()
    settings = [_unit(timeline), *guesser.one_core(), *_amounts(timeline)]
    if marks:
        settings.append(
            "# Guess: these two instants come in pairs, so they mark a call's start and end.\n"
            f"[[span]]\nfrom = {{ name = {_toml(marks[0])} }}\n"
            f'to = {{ name = {_toml(marks[1])} }}\nname = "{_SPAN}"'
        )
    return Draft(settings, guesser.guesses)


class _Guesser:
    """Each guess is tried as a rule, so that later ones see only the slices that it leaves."""

    def __init__(self, timeline: Timeline) -> None:
        self._fields, self._timeline = Fields(timeline), timeline
        self._length = np.maximum(timeline.slices.end - timeline.slices.start, 0)
        self._free = np.flatnonzero(self._length)
        self._rows_by_role: dict[str, Array] = defaultdict(lambda: np.empty(0, np.int64))
        self.guesses: list[Guess] = []

    def guess(self) -> None:
        for name in ("labels", "process"):
            self._by_words(name, {"none": _WORDS.host}, "so it is taken for the host")
        for name in ("process", "lane"):
            self._by_words(name, {"none": _WORDS.summary}, "so it is taken to repeat other lanes")
        keys = self._timeline.args.keys()
        kinds = [f"args.{k}" for k in keys if k.isprintable() and _word_in(k, _WORDS.kind_args)]
        for name in ("name", *kinds):
            self._by_words(name, {"blocked": _WORDS.roles["blocked"]})
        # Work between marks has the instructions of a call inside it.
        roles = dict(_WORDS.roles)
        if len(self._rows_by_role["compute"]):
            del roles["compute"]
        roles["blocked"] = roles.pop("blocked")  # last, since `DMA from Sync` is a DMA's lane
        for name in ("lane", "category", *kinds, "name"):
            self._by_words(name, roles)
        if not len(self._rows_by_role["compute"]):
            self._busiest_lanes_compute()

    def take(self, guess: Guess) -> None:
        rows = self._fields.fitting({guess.field: Pattern.of(guess.patterns, "")}, self._free)
        if len(rows):
            self._free = np.setdiff1d(self._free, rows, assume_unique=True)
            self._rows_by_role[guess.role] = np.append(self._rows_by_role[guess.role], rows)
            self.guesses.append(guess)

    def one_core(self) -> Iterator[str]:
        process = np.array([lane.process for lane in self._timeline.lanes], np.int64)
        holding = {
            role: set(np.unique(process[self._timeline.slices.lane[rows]]).tolist())
            for role, rows in self._rows_by_role.items()
        }
        moving = set().union(*(at for role, at in holding.items() if role in _TRANSFERS))
        computing = holding.get("compute", set())
        if moving - computing and (len(computing) == 1 or moving.isdisjoint(computing)):
            yield (
                "# Guess: compute and transfers are in different processes, which make one core.\n"
                'core = "Core 0"'
            )

    def _by_words(self, name: str, roles: dict[str, list[str]], so: str = "") -> None:
        families: dict[tuple[str, str], list[str]] = defaultdict(list)
        busiest = self._busiest(name)
        for family in busiest:
            found = ((role, _word_in(family, words)) for role, words in roles.items())
            if guess := next(((role, word) for role, word in found if word), None):
                families[guess].append(_pattern_for(family))
        for (role, word), patterns in sorted(
            families.items(), key=lambda f: list(roles).index(f[0][0])
        ):
            patterns = list(dict.fromkeys(patterns))
            patterns = (
                patterns if len(patterns) <= _MOST_LISTED else [f"*{word.replace(' ', '*')}*"]
            )
            place = (
                "an arg" if name.startswith("args.") else f"the {name.replace('labels', 'label')}"
            )
            reason = ", ".join(filter(None, [f'{place} has the word "{word}"', so]))
            guess_made = Guess(name, patterns, role, reason)
            if role != "none" or self._leaves_some(guess_made):
                self.take(guess_made)

    def _leaves_some(self, guess: Guess) -> bool:
        where = {guess.field: Pattern.of(guess.patterns, "")}
        return len(self._fields.fitting(where, self._free)) < len(self._free)

    def _busiest_lanes_compute(self) -> None:
        reason = "no name says which work computes, and this lane is the busiest"
        if lanes := self._busiest("lane"):
            self.take(Guess("lane", [_pattern_for(lanes[0])], "compute", reason))
        elif self.guesses and all(guess.role in ("none", "region") for guess in self.guesses):
            self.guesses[-1] = replace(self.guesses[-1], role="compute", reason=reason)

    def _busiest(self, name: str) -> list[str]:
        """The field's values among the slices that are left, by falling time."""
        code, values = self._fields.values(name, self._free)
        time = np.bincount(code, self._length[self._free], len(values))
        order = np.argsort(-time, kind="stable")[:_MOST_VALUES].tolist()
        return list(dict.fromkeys(text for value in order for text in values[value]))


def _words(text: str) -> str:
    """`PortRunning0` is ` port running 0 `."""
    found = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+", text[: 4 * _LONGEST_NAME])
    return f" {' '.join(found).lower()} "


def _word_in(text: str, words: Sequence[str]) -> str | None:
    spaced = _words(text)
    return next((word for word in words if f" {word} " in spaced), None)


def _pattern_for(text: str) -> str:
    """One that fits the name and its kin with other numbers. MTE2 and MTE3 are no kin."""
    text = text.strip()
    plain = "".join(c if c.isprintable() and c != "*" else "?" for c in text[:_LONGEST_NAME])
    parts = re.split(r"(?<![A-Z0-9])[0-9]+", plain, maxsplit=MAX_STARS - 1)
    return "*".join(parts) + "*" * (len(text) > _LONGEST_NAME)


def _toml(value: str | list[str]) -> str:
    return json.dumps(value, ensure_ascii=False)  # for printable text, JSON's strings are TOML's


def _marks(timeline: Timeline) -> tuple[str, str] | None:
    """Two names of instants that differ in one word, and come about equally often."""
    slices = timeline.slices
    time = np.bincount(slices.name + 1, np.maximum(slices.end - slices.start, 0))
    counts = Counter(dict(enumerate(np.bincount(slices.name + 1).tolist())))
    short = _MARK_SHARE * int(slices.end.max(initial=0))
    names = {
        _words(text): (text, count)
        for name, count in counts.most_common(_MOST_VALUES)
        if count and time[name] <= short and (text := timeline.strings.get(name - 1)).isprintable()
    }
    for words, (text, count) in names.items():
        for opening, closing in _WORDS.marks if len(words.split()) <= _MARK_WORDS else ():
            other = names.get(words.replace(f" {opening} ", f" {closing} "))
            if other and other[0] != text and "*" not in text + other[0] and count <= 2 * other[1]:
                return text, other[0]
    return None


def _unit(timeline: Timeline) -> str:
    """Chrome JSON counts microseconds, but many producers write their own ticks there."""
    slices = timeline.slices
    is_whole = timeline.arg_prefix == "args" and not (slices.start % 1000).any()
    if is_whole and timeline.attributes.get("displayTimeUnit") == '"ns"':
        return '# Guess: its times are whole, and it asks to be shown in ns.\nunit = "ns"'
    return '# If its times count something else, say what.\n# unit = "cycle"\n# clock = "1.2GHz"'


def _amounts(timeline: Timeline) -> Iterator[str]:
    keys = [key for key in timeline.args.keys() if key.isprintable()]  # noqa: SIM118 (no dict)
    lines = []
    for meaning, words in (("bytes", _WORDS.bytes_args), ("flops", ["flops", "flop"])):
        named = (key for word in words for key in keys if _words(key).endswith(f" {word} "))
        numeric = (k for k in named if timeline.args.column(k).numbers(timeline.strings)[1].any())
        if (key := next(numeric, None)) is not None:
            lines.append(f"# Guess: this arg holds a slice's {meaning}.\n{meaning} = {_toml(key)}")
    yield from ["\n".join(["[args]", *lines])] * bool(lines)
    yield '# For a floor, give the chip\'s off-chip bandwidth.\n# [peaks]\n# memory = "100GBps"'
