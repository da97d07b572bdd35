"""A loop means what its unrolled body means."""

import dataclasses
import random
from pathlib import Path

import pytest

from gpnpu_perf import KernelBuilder, check, save_kernel, simulate
from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.npu.kernel import iterations
from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.unroll import unrolled_program
from tests.support.executor import execute
from tests.support.random_kernels import random_machine

TILE, TILES = 512, 64
SAMPLE = Path(__file__).parents[2] / "samples" / "kernel_v1_tiles.json"


def authored(seed, *, unrolled, careless=False):
    """Random copies and steps in nested loops, on plain, tiled, rotating and unnamed buffers."""
    k, rng = KernelBuilder("loops"), random.Random(seed)
    x, y = k.input("x", TILES * TILE), k.tensor("y", TILES * TILE, "ddr")
    rings = {space: k.buffers(space, TILE, space, rng.randint(1, 4)) for space in ("ocm", "lrm")}
    plain = {space: k.tensor(f"plain {space}", TILE, space) for space in rings}
    tiled = {space: k.tensor(f"tiled {space}", TILES * TILE, space) for space in rings}
    k.store(k.load(x, tiled["ocm"]), y)
    k.compute("clear", [], [plain["lrm"], tiled["lrm"], *rings["lrm"]], alu=1)
    for buffer in (plain["ocm"], *rings["ocm"]):
        k.load(x.part(0, TILE), buffer)
    kinds = ["plain", "ring", "ring"] + ["tiled"] * (seed % 2)

    def block(name, indices):
        rng = random.Random(name)

        def index():
            return sum(i * rng.choice([0, 1, 1, 2]) for i in indices) + rng.randint(0, 2)

        def buffer(space):
            kind = rng.choice(kinds)
            if kind == "tiled":
                return tiled[space].part(index() * TILE, TILE)
            return rings[space][index()] if kind == "ring" else plain[space]

        for number in range(rng.randint(2, 5)):
            action, mode = rng.randrange(11), rng.choice(["blocking", "buffered"])
            home = y.part(index() * TILE if seed % 2 else 0, TILE)
            if (action < 3 and len(indices) < 2) or (number == 1 and not indices):
                count = rng.randint(1, 4 if indices else 9)
                if unrolled:
                    for i in range(count):
                        block(f"{name} {number}", [*indices, i])
                else:
                    with k.loop(count) as i:
                        block(f"{name} {number}", [*indices, i])
            elif action < 4:
                k.load(rng.choice([x.part(index() * TILE, TILE), home]), buffer("ocm"))
            elif action == 4:
                k.read(buffer("ocm"), buffer("lrm"), mode=mode, after=[] if careless else None)
            elif action == 5:
                k.write(buffer("lrm"), buffer("ocm"), mode="no_wait" if careless else mode)
            elif action == 6:
                k.store(buffer("ocm"), home)
            elif action == 7:
                k.store(k.write(buffer("lrm"), mode=mode), home)
            elif action == 8:
                k.wait(buffer("ocm"))
            elif action == 9:
                tile = k.read(k.load(x.part(index() * TILE, TILE)), mode=mode)
                k.compute("g", [tile], [buffer("lrm")], alu=rng.randint(1, 40))
            else:
                k.compute("f", [buffer("lrm")], [buffer("lrm")], alu=rng.randint(1, 60))

    block(str(seed), [])
    k.store(k.load(y), k.output("out", y.nbytes))
    k.store(k.write(plain["lrm"]), k.output("state", TILE))
    return k.build()


@pytest.mark.parametrize("seed", range(25))
def test_a_loop_has_the_hazards_and_cycles_of_its_unrolled_body(seed):
    looped, unrolled = (authored(seed, unrolled=flag) for flag in (False, True))
    machine = random_machine(seed).with_settings(icache_fill_cycles=0)
    assert check(unrolled, machine).ok
    assert check(looped, machine, against=unrolled).ok
    assert simulate(looped, machine).cycles == simulate(unrolled, machine).cycles


def races(kernel):
    return {(hazard.kind, hazard.step.source) for hazard in check(kernel).hazards}


@pytest.mark.parametrize("seed", range(15))
def test_a_careless_loop_has_the_races_of_its_unrolled_body(seed):
    looped, unrolled = (authored(seed, unrolled=flag, careless=True) for flag in (False, True))
    assert races(looped) == races(unrolled)


@pytest.mark.parametrize("seed", range(1, 30, 2))
def test_a_loop_that_is_too_long_to_write_out_is_the_same_too(seed, monkeypatch):
    monkeypatch.setattr(iterations, "MOST_WRITTEN_OUT", 0)
    looped, unrolled = (authored(seed, unrolled=flag) for flag in (False, True))
    machine = random_machine(seed).with_settings(icache_fill_cycles=0)
    assert check(looped, against=unrolled).ok
    assert simulate(looped, machine).cycles == simulate(unrolled, machine).cycles
    assert execute(dataclasses.replace(looped, program=unrolled_program(looped)), 1) == execute(
        unrolled, 0
    )
    looped, unrolled = (authored(seed, unrolled=flag, careless=True) for flag in (False, True))
    assert races(looped) == races(unrolled)


def through_ddr(count, *, unrolled=False):
    """One loop stores tiles. Another loads each two tiles ahead, into a tensor of all of them."""
    k = KernelBuilder("two passes")
    x, y = k.input("x", count * 8), k.output("y", (count - 2) * 8)
    parked, tiles = k.tensor("parked", count * 8, "ddr"), k.tensor("tiles", count * 8, "ocm")

    def repeat(times, body):
        if unrolled:
            return [body(i) for i in range(times)]
        with k.loop(times) as i:
            return body(i)

    def work(i):
        k.load(parked.part((i + 2) * 8, 8), tiles.part((i + 2) * 8, 8))
        tile = k.read(tiles.part(i * 8, 8), after=k.flows_of(tiles.part(i * 8, 8)))
        k.compute("f", [tile], [tile], alu=30)
        k.store(k.write(tile), y.part(i * 8, 8))

    repeat(count, lambda i: k.store(k.load(x.part(i * 8, 8)), parked.part(i * 8, 8)))
    k.load(parked.part(0, 16), tiles.part(0, 16))
    repeat(count - 2, work)
    return k.build()


def test_a_million_iterations_over_tiles_stay_a_loop():
    kernel = through_ddr(1_000_000)
    assert len(list(p.written_once(kernel.program))) < 1000 and not kernel.notes


def test_waits_by_bytes_survive_a_file_and_repeats(monkeypatch, tmp_path):
    monkeypatch.setattr(iterations, "MOST_WRITTEN_OUT", 0)
    save_kernel(through_ddr(7), tmp_path / "saved.json")
    kernels = through_ddr(7, unrolled=True), tmp_path / "saved.json", SAMPLE
    runs = [simulate(kernel, dma_latency_cycles=400, repeat=3) for kernel in kernels]
    assert all(run.exact for run in runs) and len({run.cycles for run in runs}) == 1


def prefetching(count, buffers, **read_options):
    k = KernelBuilder("prefetch")
    x, y = k.input("x", (count + buffers) * TILE), k.output("y", count * TILE)
    ring = k.buffers("ring", TILE, "ocm", buffers)
    for ahead in range(buffers - 1):
        k.load(x.part(ahead * TILE, TILE), ring[ahead])
    with k.loop(count) as i:
        k.load(x.part((i + buffers - 1) * TILE, TILE), ring[i + buffers - 1])
        tile = k.read(ring[i], **{name: of(k, ring[i]) for name, of in read_options.items()})
        k.compute("f", [tile], [tile], alu=100)
        k.store(k.write(tile), i.tile(y))
    return k.build()


def test_a_million_iterations_stay_a_loop():
    kernel = prefetching(1_000_000, 3)
    assert len(list(p.written_once(kernel.program))) < 1000 and not kernel.notes
    assert kernel.footprint("ocm") <= (3 + 16) * TILE


def test_flow_ids_by_hand_follow_the_rotation():
    by_hand = prefetching(7, 3, after=lambda k, view: k.flows_of(view))
    assert simulate(by_hand).cycles == simulate(prefetching(7, 3)).cycles
    assert check(by_hand).ok
    assert not check(prefetching(7, 3, after=lambda k, view: [])).ok


def test_a_loop_makes_no_more_buffers_than_fit():
    k = KernelBuilder("large tiles")
    x, y = k.input("x", 20 * 3_000_000), k.output("y", 20 * 3_000_000)
    with k.loop(20) as i:
        k.store(k.load(i.tile(x)), i.tile(y))
    assert k.build().footprint("ocm") == 6_000_000 and check(k.build()).ok
    small = simulate(k.build(), ocm_size="4MB")
    assert small.cycles > simulate(k.build()).cycles and "reuses 1" in small.notes[0]


def test_there_is_at_least_one_buffer():
    with pytest.raises(GpnpuError, match="Choose 1 to"):
        KernelBuilder("k").buffers("ring", 8, "ocm", 0)
