"""The searches and groupings of columns agree with plain Python and NumPy."""

from bisect import bisect_right

import numpy as np
import pytest

from gpnpu_perf.trace.timeline.grouping import Lookup, distinct, factorize, sorted_by


@pytest.mark.parametrize("count", [0, 1, 2, 300])
@pytest.mark.parametrize("in_order", [False, True])
def test_a_lookup_counts_wherever_the_last_search_ended(count, in_order):
    rng = np.random.default_rng(count)
    events, asked = (rng.integers(-2, 30, (size, 2)) // [9, 1] for size in (count, 200))
    if in_order:
        events, asked = (pairs[np.lexsort(pairs.T[::-1])] for pairs in (events, asked))
    lookup, known = Lookup(*events.T), sorted(events.tolist())
    assert lookup.count(*asked.T).tolist() == [bisect_right(known, at) for at in asked.tolist()]
    for (key, time), found in zip(asked, lookup.last(*asked.T), strict=True):
        fits = [(t, place) for place, (k, t) in enumerate(events) if k == key and t <= time]
        assert found == max(fits, default=(0, -1))[1]


@pytest.mark.parametrize("spread", [1, 50, 1000, 10**12])
@pytest.mark.parametrize("least", [-7, 0])
def test_numbering_and_sorting_over_any_range(spread, least):
    values, time, tie = np.random.default_rng(0).integers(0, [[spread], [9], [3]], (3, 400)) + least
    wanted, places = np.unique(values, return_inverse=True)
    numbers, examples = factorize(values)
    assert numbers.tolist() == places.tolist()
    assert values[examples].tolist() == distinct(values).tolist() == wanted.tolist()
    assert sorted_by(values, time, tie).tolist() == np.lexsort((tie, time, values)).tolist()
