"""The compiled passes over a program's bytes, against lists with an entry for each byte."""

import random
from itertools import product

import numpy as np
import pytest

from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.loops.memory import Origins
from gpnpu_perf.npu.kernel.placement import first_fit
from gpnpu_perf.npu.kernel.rewrites.dataflow import connected_groups, dependencies
from gpnpu_perf.npu.kernel.uses import Groups

SIZE = 300  # with short views, enough pieces that a map must grow


def random_span(rng):
    nbytes = rng.choice([1, 2, 3, 5, 5, 40])
    return rng.randint(0, SIZE - nbytes), nbytes


@pytest.mark.parametrize("seed", range(4))
def test_a_step_depends_on_the_last_writers_and_on_the_readers_of_what_it_overwrites(seed):
    rng = random.Random(seed)

    def views():
        return tuple(p.View(rng.choice("ab"), *random_span(rng)) for _ in range(rng.randint(0, 2)))

    def cells(views):
        return {(view.tensor, at) for view in views for at in range(*p.span_of(view))}

    steps = [p.Compute(name="f", reads=views(), writes=views()) for _ in range(300)]
    writer, readers, expected = {}, {}, [[]]
    for position, step in enumerate(steps, 1):
        earlier = {writer[cell] for cell in cells(step.reads + step.writes) if cell in writer}
        for cell in cells(step.reads):
            readers.setdefault(cell, set()).add(position)
        for cell in cells(step.writes):
            earlier |= readers.pop(cell, set())
            writer[cell] = position
        expected.append(sorted(earlier - {position}))
    assert dependencies([p.Enter("region"), *steps]) == expected


@pytest.mark.parametrize("seed", range(4))
def test_groups_are_those_of_a_walk_over_the_links(seed):
    rng = np.random.default_rng(seed)
    links, low = rng.integers(0, 200, (130, 2)), rng.integers(0, 1000, 200)
    groups = Groups.of(links, low, low + 1)
    for number, members in enumerate(connected_groups(range(200), links.tolist())):
        assert np.flatnonzero(groups.of_use == number).tolist() == sorted(members)
        assert groups.low[number] == low[members].min()
        assert groups.high[number] == low[members].max() + 1


def test_copies_pass_origins_on_and_a_value_has_the_fewest_runs():
    rng, origins = random.Random(0), []
    memories, cells = [Origins(origins), Origins(origins)], [[(None, 0)] * SIZE for _ in "ab"]
    for _ in range(600):
        side, (at, nbytes) = rng.randrange(2), random_span(rng)
        if rng.random() < 0.5:
            origin = rng.choice(["x", (1, 0), None])
            memories[side].fill(at, nbytes, origin, at)
            cells[side][at : at + nbytes] = [
                (origin, n * bool(origin)) for n in range(at, at + nbytes)
            ]
        else:
            to = rng.choice([at, rng.randint(0, SIZE - nbytes)])
            memories[side].copy(at, nbytes, memories[1 - side], to)
            cells[1 - side][to : to + nbytes] = cells[side][at : at + nbytes]
        at, nbytes = random_span(rng)
        runs = []
        for origin, offset in cells[side][at : at + nbytes]:
            if runs and runs[-1][1] == origin and (not origin or sum(runs[-1][::2]) == offset):
                runs[-1][0] += 1
            else:
                runs.append([1, origin, offset])
        assert memories[side].value(at, nbytes) == tuple(map(tuple, runs))


@pytest.mark.parametrize("longest_life", [3, 60])
def test_each_buffer_gets_the_lowest_bytes_that_are_free_for_its_life(longest_life):
    rng = np.random.default_rng(longest_life)
    nbytes, born, order = rng.integers(1, 6, 80), rng.integers(0, 30, 80), rng.permutation(80)
    dies = born + rng.integers(0, longest_life, 80)
    address, taken = first_fit(nbytes, born, dies, order), set()
    for one in order:
        life = range(born[one], dies[one] + 1)
        used = {cell for cell, position in taken if position in life}
        lowest = next(at for at in range(999) if used.isdisjoint(range(at, at + nbytes[one])))
        assert address[one] == lowest
        taken.update(product(range(lowest, lowest + nbytes[one]), life))
