"""The builder's memory of which DMA filled or is still reading which bytes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from gpnpu_perf.kernel.program import Step, Transfer, View, blocks, is_no_wait
from gpnpu_perf.kernel.ranges import RangeMap


class FlowTracker:
    def __init__(self) -> None:
        self.loop_counts: list[int] = []
        self._fills: defaultdict[str, RangeMap[int]] = defaultdict(RangeMap)
        self._readers: dict[str, dict[type, RangeMap[int]]] = {}
        self._kinds: dict[int, type] = {}

    def needed_by(self, kind: type, reads: Sequence[View], writes: Sequence[View]) -> list[int]:
        """The flows that filled what a step reads, and those still using what it overwrites."""
        needed = [flow for view in reads for flow in self._flows(self._fills, view)]
        for view in writes:
            users = [*self._flows(self._fills, view), *self.readers_of(view)]
            needed += [flow for flow in users if self._kinds[flow] is not kind]
        return sorted(set(needed))

    def readers_of(self, view: View) -> Iterator[int]:
        """Per queue, the last DMA that reads these bytes without blocking the core."""
        for ranges in self._readers.get(view.tensor, {}).values():
            if pieces := ranges.overlapping(*self._extent(view)):
                yield max(flow for _, _, flow in pieces)

    def record(self, step: Step) -> None:
        flow = step.flow if isinstance(step, Transfer) and not is_no_wait(step) else 0
        self._kinds[flow] = type(step)
        for view in step.writes:
            self._fills[view.tensor].assign(*self._extent(view), flow)
        if flow and not blocks(step):
            for view in step.reads:
                queues = self._readers.setdefault(view.tensor, {})
                queues.setdefault(type(step), RangeMap()).assign(*self._extent(view), flow)

    def _flows(self, ranges: dict[str, RangeMap[int]], view: View) -> list[int]:
        if view.tensor not in ranges:
            return []
        return [flow for _, _, flow in ranges[view.tensor].overlapping(*self._extent(view)) if flow]

    def _extent(self, view: View) -> tuple[int, int]:
        """The bytes that a view covers over all iterations."""
        end = view.offset + view.nbytes
        for stride, count in zip(view.strides, self.loop_counts, strict=False):
            end += stride * (count - 1)
        return view.offset, end
