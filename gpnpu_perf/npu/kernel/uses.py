"""The views of a program as columns, and which of them meet in the same bytes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

import numpy as np

from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.loops.memory import earlier_uses, views_in
from gpnpu_perf.trace.graph.loops.walks import first_of_each_group
from gpnpu_perf.trace.timeline import Array


def column(records: Iterable[object], field: str) -> Array:
    return np.fromiter(map(attrgetter(field), records), np.int64)


@dataclass(frozen=True)
class Uses:
    """A *use* is one view of one step. Uses are in program order, a step's reads first."""

    position: Array  # of its step
    is_write: Array
    memory: Array  # a number for its tensor, or whatever else its addresses count in
    low: Array
    high: Array

    @staticmethod
    def of(
        program: Sequence[p.Instruction], names: Iterable[str] = ()
    ) -> "tuple[Uses, list[p.View]]":
        """Tensors are numbered as in `names`, and any others by first use."""
        views, rows = views_in(program, p.Step, {name: at for at, name in enumerate(names)})
        position, is_write, memory, low, high = rows.reshape(-1, 5).T
        return Uses(position, is_write == 1, memory, low, high), views

    def take(self, rows: Array) -> "Uses":
        columns = self.position, self.is_write, self.memory, self.low, self.high
        return Uses(*(one[rows] for one in columns))

    @cached_property
    def meetings(self) -> tuple[Array, Array]:
        """Pairs of a use and an earlier one.

        Each use meets the writes whose bytes it finds. A write also meets the reads since those.
        """
        number = np.arange(len(self.memory))
        last_write = np.full(self.memory.max(initial=0) + 1, -1)
        np.maximum.at(last_write, self.memory[self.is_write], number[self.is_write])
        facts = self.memory, self.low, self.high, self.is_write, number < last_write[self.memory]
        order = self.memory.argsort(kind="stable")
        rows = np.column_stack(facts).astype(np.int64)[order]
        later, earlier = order[earlier_uses(rows.ravel().data).reshape(-1, 2).T]
        return later, earlier

    def sharing_data(self) -> Array:
        """Rows of a read and a write that fills it, or of a result in place and its operand."""
        later, earlier = self.meetings
        shares = ~self.is_write[later] | (self.position[later] == self.position[earlier])
        return np.column_stack([later[shares], earlier[shares]])


@dataclass(frozen=True)
class Groups:
    """The sets of uses that links join, in the order of their first, and the span of each."""

    of_use: Array
    first: Array
    low: Array
    high: Array

    @staticmethod
    def of(links: Array, low: Array, high: Array) -> "Groups":
        firsts = first_of_each_group(len(low), links.astype(np.int64).ravel().data)
        first, of_use = np.unique(firsts, return_inverse=True)
        lowest, highest = low[first], high[first]
        np.minimum.at(lowest, of_use, low)
        np.maximum.at(highest, of_use, high)
        return Groups(of_use, first, lowest, highest)
