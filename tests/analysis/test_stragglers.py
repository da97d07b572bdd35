"""What a summary says of the ranks that hold a job up."""

import pytest

from gpnpu_perf.analysis.summary import Summary
from gpnpu_perf.render.sentences import straggler_sentence


def sentence(late, waiting=1_000, **of_late_ones):
    """`late` has how often some of 64 ranks are last."""
    usual = {"unit": "ns", "compute": 90_000, "exposed": 5_000, "idle": 5_000}
    ranks = [
        usual
        | {"waiting_for_others": waiting // (1 + rank)}
        | {"rank": rank, "times_last": late.get(rank, 0), "caused_wait": 100 * late.get(rank, 0)}
        | (of_late_ones if rank in late else {})
        for rank in range(64)
    ]
    return straggler_sentence(Summary({}, [], ranks), None)


@pytest.mark.parametrize(
    ("times", "ending"),
    [
        ({"compute": 91_000}, "of 100 collectives."),
        ({"compute": 94_000}, "It computes 4,000 ns longer than the median rank."),
        ({"compute": 91_000, "idle": 8_000}, "It is idle 3,000 ns longer than the median rank."),
    ],
)
def test_one_straggler_is_compared_with_the_median_rank(times, ending):
    text = sentence({9: 90, 3: 10}, **times)
    assert text.startswith("Rank 9 is the straggler: last of 64 at 90 of 100 collectives.")
    assert text.endswith(ending)


def test_a_long_wait_is_told_apart_from_the_transfers():
    assert sentence({9: 90}, waiting=40_000).endswith(
        "Rank 0 spends 40.00 µs of its collectives waiting for later ranks."
    )


def test_a_slow_host_is_named_whole():
    assert sentence(dict.fromkeys(range(8, 16), 25) | {40: 1}) == (
        "Ranks 8, 9, 10, 11, 12, 13, 14, 15 are the stragglers: one of them is last of 64 at "
        "200 of 201 collectives."
    )


def test_ranks_that_are_last_by_turns_are_no_stragglers():
    assert sentence(dict.fromkeys(range(64), 3) | {5: 6}) == (
        "No one rank holds the job up. The worst, rank 5, is last of 64 at 6 of 195 collectives."
    )
