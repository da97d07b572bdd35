"""What a lanes file makes of two slices: work between two marks, and an arrow between two flags."""

from dataclasses import replace
from functools import reduce

import numpy as np

from gpnpu_perf.trace.capture.devices import process_of_slices
from gpnpu_perf.trace.dialects.lanes_file.fields import Fields
from gpnpu_perf.trace.dialects.lanes_file.rules import Arrow, Span
from gpnpu_perf.trace.timeline import UNFINISHED, Array, Flows, Lane, Slices, Timeline
from gpnpu_perf.trace.timeline.grouping import Lookup, factorize, factorize_rows


def with_spans(timeline: Timeline, spans: list[Span]) -> Timeline:
    lanes = {lane.name for lane in timeline.lanes}  # a converted trace has its spans already
    return reduce(_with_span, (span for span in spans if span.name not in lanes), timeline)


def _with_span(timeline: Timeline, span: Span) -> Timeline:
    """A new slice from each opening mark to its process's next closing one, on a lane of its own.

        marks   1    0     1   0   0     1    0
        spans        [.....]   [.........]

    A trace may begin or end between two marks, and that part is left out.
    """
    fields, slices = Fields(timeline), timeline.slices
    opening, closing = fields.fitting(span.first), fields.fitting(span.second)
    process = process_of_slices(timeline)
    opening = opening[np.argsort(slices.start[opening], kind="stable")]
    closer = Lookup(process[closing], slices.start[closing], closing).first(
        process[opening], slices.start[opening] + 1
    )
    closer, earliest = np.unique(closer, return_index=True)
    opening, closer = opening[earliest[closer >= 0]], closer[closer >= 0]
    lane, examples = factorize(process[opening].astype(np.int64))
    lanes = [Lane(span.name, number) for number in process[opening[examples]].tolist()]
    name = timeline.strings.intern(span.name)
    added = Slices.of(lane + len(timeline.lanes), slices.start[opening], slices.start[closer], name)
    return replace(timeline, lanes=(*timeline.lanes, *lanes)).with_slices(added)


def arrows_of(timeline: Timeline, arrow: Arrow) -> Flows:
    """Between slices of one core that have the same key, taken in the order in which they end."""
    fields, slices = Fields(timeline), timeline.slices
    ends = np.flatnonzero((slices.core >= 0) & (slices.end != UNFINISHED))
    ends = ends[np.argsort(slices.end[ends], kind="stable")]
    sources, sinks = fields.fitting(arrow.first, ends), fields.fitting(arrow.second, ends)
    if not (len(sources) and len(sinks)):
        return Flows()
    rows = np.append(sources, sinks)
    code, texts = fields.filled(arrow.key.placeholders, arrow.key.filled, {}, rows)
    key = factorize_rows([slices.core[rows], code])[0]
    of_sources, of_sinks = key[: len(sources)], key[len(sources) :]
    if arrow.is_latest:
        source = Lookup(of_sources, slices.end[sources], sources).last(of_sinks, slices.end[sinks])
    else:
        source = Lookup(of_sources, _turns(of_sources), sources).exactly(of_sinks, _turns(of_sinks))
    has_key = np.array([text is not None for text in texts], bool)[code[len(sources) :]]
    kept = (source >= 0) & (source != sinks) & has_key
    return Flows(source[kept], sinks[kept])


def _turns(key: Array) -> Array:
    """How many earlier entries have each entry's key."""
    order, turn = np.argsort(key, kind="stable"), np.empty(len(key), np.int64)
    turn[order] = np.arange(len(key)) - np.searchsorted(key[order], key[order])
    return turn
