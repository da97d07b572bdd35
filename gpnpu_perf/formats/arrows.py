"""Arrows as the writers need them: an id per edge, listed under the places that carry it."""

import numpy as np

from gpnpu_perf.timeline import Array, Timeline


def drawable_edges(timeline: Timeline) -> tuple[Array, Array]:
    """Sources and sinks. Perfetto draws from the slice that begins first, so that is the source."""
    known = timeline.flows.source >= 0
    source, sink = timeline.flows.source[known], timeline.flows.sink[known]
    backward = timeline.slices.start[source] > timeline.slices.start[sink]
    return np.where(backward, sink, source), np.where(backward, source, sink)


def links_by_place(starts_at: Array, ends_at: Array, places: int) -> tuple[Array, Array]:
    """Offsets per place into a list of flow ids: an id where it starts, minus it where it ends."""
    ids = np.arange(1, len(starts_at) + 1)
    place = np.concatenate([starts_at, ends_at])
    offsets = np.zeros(places + 1, np.int32)
    if len(place):
        np.cumsum(np.bincount(place, minlength=places), out=offsets[1:])
    return offsets, np.concatenate([ids, -ids])[np.argsort(place, kind="stable")]


def positions(order: Array) -> Array:
    """The inverse of a permutation."""
    position = np.empty(len(order), np.int32)
    position[order] = np.arange(len(order), dtype=np.int32)
    return position
