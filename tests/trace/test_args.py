"""Columns of args agree with plain dicts, however the args were added, picked or removed."""

import pickle
import random

import numpy as np
import pytest

from gpnpu_perf.trace.timeline import Args, Column, StringPool
from gpnpu_perf.trace.timeline.grouping import integers_at

KEYS = [f"k{number}" for number in range(70)]  # more than a set's mark has bits


def as_dicts(args, rows=None):
    columns = args.columns(*KEYS, rows=rows)
    return [
        {key: int(c.values[at]) for key, c in zip(KEYS, columns, strict=True) if c.present[at]}
        for at in range(args.count if rows is None else len(rows))
    ]


@pytest.mark.parametrize("seed", range(8))
def test_columns_after_any_changes(seed):
    rng = random.Random(seed)
    wanted = [{key: rng.randrange(99) for key in rng.sample(KEYS, n % 9)} for n in range(40)]
    args = Args(StringPool(), len(wanted)).with_dicts(wanted)
    for _ in range(6):
        gone, (sparse, dense) = rng.sample(KEYS, 9), rng.sample(KEYS, 2)
        args = args.without(*gone)
        wanted = [{key: n for key, n in had.items() if key not in gone} for had in wanted]

        rows, values = np.array(rng.sample(range(40), 9)), np.arange(-1, 8)
        is_even = np.arange(40) % 2 == 0
        new = {sparse: integers_at(rows, values), dense: Column.of_integers(range(40), is_even)}
        args = args.with_deferred(list(new), new.copy) if seed % 2 else args.with_columns(new)
        for row, value in zip(rows[1:], values[1:], strict=True):
            wanted[row][sparse] = value
        for row in range(0, 40, 2):
            wanted[row][dense] = row

        rows = np.array(rng.choices(range(-1, 40), k=40))
        wanted = [dict(wanted[row]) if row >= 0 else {} for row in rows]
        assert as_dicts(args, rows) == wanted
        args = args.take(rows)
        assert as_dicts(args) == wanted
        assert not any(args.has(key) for key in set(gone) - set(new))
    assert [args.of(row) for row in range(40)] == wanted
    copied = pickle.loads(pickle.dumps(args.parts))
    assert as_dicts(Args(args.strings, 40, copied)) == wanted
