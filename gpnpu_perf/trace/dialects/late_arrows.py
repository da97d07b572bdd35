"""Arrows from a slice that begins after their sink does, as a flag is set during the wait for it.

Perfetto's formats cannot hold that direction. So the two ends get one number in these args, by
which `_gpnpu_dependency.sql` and our reader turn the arrow back.
"""

from dataclasses import replace

import numpy as np

from gpnpu_perf.trace.timeline import Array, Column, Flows, Role, Timeline

_SOURCE, _SINK = "gpnpu_late_source", "gpnpu_early_sink"


def marked(timeline: Timeline) -> Timeline:
    slices, source, sink = timeline.slices, timeline.flows.source, timeline.flows.sink
    late = np.flatnonzero((source >= 0) & (slices.start[source] > slices.start[sink]))
    late = late[(slices.role[sink[late]] == Role.BLOCKED) & (slices.core[source[late]] >= 0)]
    if not len(late):
        return timeline
    columns, group = {}, _groups(source[late], sink[late], len(slices))
    for key, rows in ((_SOURCE, source[late]), (_SINK, sink[late])):
        number = np.full(len(slices), -1)
        number[rows] = group
        columns[key] = Column.of_integers(number, number >= 0)
    return timeline.with_args(columns)


def _groups(source: Array, sink: Array, slices: int) -> Array:
    """A number per arrow. A slice holds only one, so arrows that share an end share the number.

    flag 1 ─▶ wait a          All three arrows get the number of wait a.
    flag 1 ─▶ wait b
    flag 2 ─▶ wait b
    """
    from gpnpu_perf.trace.graph.loops.walks import first_of_each_group  # few traces need it

    links = np.column_stack([sink, source + slices]).astype(np.int64)  # a slice may be both ends
    return np.asarray(first_of_each_group(2 * slices, links.ravel().data)[sink])


def turned_back(timeline: Timeline) -> Timeline:
    if not timeline.args.has(_SOURCE):
        return timeline
    source, sink = timeline.flows.source, timeline.flows.sink
    as_source, as_sink = timeline.args.columns(_SOURCE, _SINK)
    turned = (source >= 0) & as_sink.present[source] & as_source.present[sink]
    turned &= as_sink.values[source] == as_source.values[sink]
    flows = Flows(np.where(turned, sink, source), np.where(turned, source, sink))
    return replace(timeline, flows=flows, args=timeline.args.without(_SOURCE, _SINK))
