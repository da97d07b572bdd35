"""Naming steps and places in a program without loops.

Steps:   "load x" (all of that name), "load x#2" (the second), "load *", "load x .. load z",
         a region's name (all inside it), a position, or a list of those.
Places:  "before STEP", "after STEP", "start of REGION", "end of REGION", or a position.
         A bare name is the start of that region, or else before that step.
"""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from numbers import Integral

from gpnpu_perf.common.errors import unknown_name
from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.model import Kernel
from gpnpu_perf.npu.kernel.rewrites.refusal import RewriteError
from gpnpu_perf.npu.kernel.unroll import expand

Selector = str | int
Selection = Selector | Iterable[Selector]
Kinds = type[p.Step] | tuple[type[p.Step], ...]
Names = dict[str, list[int]]

_NUMBERED = re.compile(r"(.*)#(\d{1,9})", re.DOTALL)
_PLACE = re.compile(r"(before|after|start of|end of) (.*)", re.DOTALL)


def step_at(kernel: Kernel, position: int) -> Selector:
    """The selector of the step at a position of the unrolled kernel, such as 'read input#3'."""
    return Index(list(expand(kernel.program))).selector(position)


def place_at(kernel: Kernel, position: int) -> Selector:
    """The place just before a position of the unrolled kernel, such as 'start of layer 2'."""
    return Index(list(expand(kernel.program))).place_selector(position)


class Index:
    """The steps and regions of a program, by name."""

    def __init__(self, program: Sequence[p.Instruction]) -> None:
        self._program = program
        self._steps: Names = defaultdict(list)
        self._regions: Names = defaultdict(list)
        self._leave_of: dict[int, int] = {}
        open_regions = []
        for position, one in enumerate(program):
            if isinstance(one, p.Step):
                self._steps[one.name].append(position)
            elif isinstance(one, p.Enter):
                self._regions[one.name].append(position)
                open_regions.append(position)
            else:
                self._leave_of[open_regions.pop()] = position

    def steps(self, selection: Selection, kinds: Kinds, noun: str) -> list[int]:
        """The positions of the selected steps of these kinds, in the order given."""
        positions: list[int] = []
        for selector in listed(selection):
            found = [at for at in self._select(selector) if isinstance(self._program[at], kinds)]
            if not found:
                raise RewriteError(f"{selector!r} selects no {noun}. Name a {noun}.")
            positions += found
        if not positions:
            raise RewriteError(f"the selection is empty. Name a {noun}.")
        return list(dict.fromkeys(positions))

    def step(self, selector: Selector, kinds: Kinds, noun: str) -> int:
        return _only(self.steps(selector, kinds, noun), selector, "steps")

    def place(self, selector: Selector) -> int:
        """The position of the instruction that a new one would go in front of."""
        if not isinstance(selector, str):
            return self._position(selector, len(self._program))
        side, name = "before", selector
        if _named(self._regions, selector):
            side = "start of"
        elif not _named(self._steps, selector) and (match := _PLACE.fullmatch(selector)):
            side, name = match.groups()
        if side in ("before", "after"):
            return self.step(name, p.Step, "step") + (side == "after")
        entries = _named(self._regions, name)
        if not entries:
            raise RewriteError(unknown_name("region", name, self._regions))
        enter = _only(entries, name, "regions")
        return enter + 1 if side == "start of" else self._leave_of[enter]

    def selector(self, position: int) -> Selector:
        """The way that a person would select this step."""
        step = self._program[self._position(position, len(self._program) - 1)]
        if not isinstance(step, p.Step):
            raise RewriteError(f"position {position} is a region's edge. Choose a step.")
        return self._label(self._steps, step.name, position)

    def place_selector(self, position: int) -> Selector:
        """The way that a person would name the place in front of this position."""
        self._position(position, len(self._program))
        previous = self._program[position - 1] if position else None
        following = self._program[position] if position < len(self._program) else None
        label = str(position)
        if isinstance(previous, p.Enter):
            label = f"start of {self._label(self._regions, previous.name, position - 1)}"
        elif isinstance(following, p.Step):
            label = f"before {self.selector(position)}"
        elif isinstance(previous, p.Step):
            label = f"after {self.selector(position - 1)}"
        try:
            return label if self.place(label) == position else position
        except RewriteError:
            return position

    def _label(self, names: Names, name: str, position: int) -> Selector:
        namesakes = names[name]
        label = name if len(namesakes) == 1 else f"{name}#{bisect_right(namesakes, position)}"
        return label if _named(names, label) == [position] else position

    def _select(self, selector: Selector) -> Sequence[int]:
        if not isinstance(selector, str):
            return [self._position(selector, len(self._program) - 1)]
        if steps := _named(self._steps, selector):
            return steps
        if entries := _named(self._regions, selector):
            return [at for enter in entries for at in range(enter, self._leave_of[enter])]
        if " .. " in selector:
            first, _, last = selector.partition(" .. ")
            start, stop = min(self._select(first)), max(self._select(last)) + 1
            kind = type(self._program[start])
            same_kind = kind is type(self._program[stop - 1])
            between = range(start, stop)
            return [at for at in between if not same_kind or type(self._program[at]) is kind]
        matches = [
            at for name, ats in self._steps.items() if fnmatchcase(name, selector) for at in ats
        ]
        if not matches:
            raise RewriteError(self._unknown(selector))
        return sorted(matches)

    def _position(self, selector: object, highest: int) -> int:
        if not isinstance(selector, Integral) or not 0 <= int(selector) <= highest:
            raise RewriteError(
                f"{selector!r} selects nothing. Give a name, or a position from 0 to {highest}."
            )
        return int(selector)

    def _unknown(self, selector: str) -> str:
        match = _NUMBERED.fullmatch(selector)
        if match and (namesakes := self._steps.get(match[1]) or self._regions.get(match[1])):
            return f"there is no '{selector}'. Choose from #1 to #{len(namesakes)}."
        return unknown_name("step or region", selector, [*self._steps, *self._regions])


def listed(selection: Selection) -> list[Selector]:
    if isinstance(selection, str) or not isinstance(selection, Iterable):
        return [selection]
    return list(selection)


def _named(names: Names, selector: str) -> list[int]:
    if selector not in names and (match := _NUMBERED.fullmatch(selector)):
        number = int(match[2])
        return names.get(match[1], [])[number - 1 : number] if number else []
    return names.get(selector, [])


def _only(positions: list[int], selector: Selector, nouns: str) -> int:
    if len(positions) > 1:
        raise RewriteError(
            f"{selector!r} selects {len(positions):,} {nouns}, and one is needed. "
            "Give a name and a number, as in 'name#1'."
        )
    return positions[0]
