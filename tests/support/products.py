"""Tiled products and chains of layers, written naively, for the rewrites that move fewer bytes."""

import random
from contextlib import ExitStack

from gpnpu_perf.npu.kernel import KernelBuilder


def naive_matmul(order="ijk", tiles=(3, 4, 2), tile=256, mac=40):
    """Both factors are loaded for every product. Unless k is innermost, so are the sums."""
    m, n, depth = tiles
    k = KernelBuilder(f"matmul {order}")
    a, b = k.input("A", m * depth * tile), k.constant("B", depth * n * tile)
    c, sums = k.output("C", m * n * tile), k.tensor("sums", tile, "lrm")
    counts = {"i": m, "j": n, "k": depth}

    def multiply(i, j, d):
        left = k.read(k.load(a.part((i * depth + d) * tile, tile)))
        right = k.read(k.load(b.split(depth * n)[d * n + j]))
        k.compute("multiply", [left, right, sums], [sums], mac=mac)

    if order[-1] == "k":
        with k.loop(counts[order[0]]) as outer, k.loop(counts[order[1]]) as inner:
            i, j = (outer, inner) if order == "ijk" else (inner, outer)
            k.compute("clear", [], [sums], alu=1)
            with k.loop(depth) as d:
                multiply(i, j, d)
            k.store(k.write(sums), (i * n + j).tile(c))
        return k.build()
    with k.loop(m * n) as index:
        k.compute("clear", [], [sums], alu=1)
        k.store(k.write(sums), index.tile(c))
    with ExitStack() as loops:
        i, j, d = map({one: loops.enter_context(k.loop(counts[one])) for one in order}.get, "ijk")
        k.read(k.load((i * n + j).tile(c)), sums)
        multiply(i, j, d)
        k.store(k.write(sums), (i * n + j).tile(c))
    return k.build()


def layer_chain(tiles=(4, 4), windows=(1, 1), rows=24, row_bytes=16, *, declared=True, cycles=10):
    """Each layer goes from DDR to DDR in its own number of tiles, with halos for its window."""
    k = KernelBuilder("chain")
    height = rows + sum(windows) - len(windows)
    source = k.input("x", height * row_bytes)
    for number, (count, window) in enumerate(zip(tiles, windows, strict=True)):
        height -= window - 1
        purpose = "output" if number == len(tiles) - 1 else "scratch"
        target = k.tensor(f"y{number}", height * row_bytes, "ddr", purpose=purpose)
        with k.region(f"layer {number}"):
            weights = k.read(k.load(k.constant(f"w{number}", 32)))
            for index in range(count):
                first, stop = height * index // count, height * (index + 1) // count
                start, size = first * row_bytes, (stop - first) * row_bytes
                operand = k.read(k.load(source.part(start, size + (window - 1) * row_bytes)))
                result = k.tensor(f"y{number}@{index}", size, "lrm")
                shape = {"rows": stop - first, "shared": [weights], "window": window}
                mac = cycles * (stop - first)
                options = shape if declared else {}
                k.compute(f"f{number}", [operand, weights], [result], mac=mac, **options)
                k.store(k.write(result), target.part(start, size))
        source = target
    return k.build()


def matmul_then_norm(tiles=4, tile=16_384):
    """Loads the whole of its weights for each tile, and takes the products through DDR."""
    k = KernelBuilder("matmul then norm")
    x, w = k.input("x", tiles * tile), k.constant("w", 8 * tile)
    products, y = k.tensor("products", 4 * tiles * tile, "ddr"), k.output("y", tiles * tile)
    with k.loop(tiles) as index:
        rows, weights = k.read(k.load(index.tile(x))), k.read(k.load(w))
        sums = k.tensor("sums", 4 * tile, "lrm")
        k.compute("matmul", [rows, weights], [sums], mac=500)
        k.store(k.write(sums), index.tile(products))
    with k.loop(tiles) as index:
        result = k.tensor("result", tile, "lrm")
        k.compute("norm", [k.read(k.load(index.tile(products)))], [result], alu=200)
        k.store(k.write(result), index.tile(y))
    return k.build()


def random_reuser(seed):
    """Loads, reads, spills and updates random, overlapping parts of a few tensors."""
    rng, k = random.Random(f"reuser {seed}"), KernelBuilder(f"reuser {seed}")
    pool = [k.input("x", 256), k.constant("w", 256, padding=rng.choice([0, 0, 32]))]
    state, homes = k.tensor("state", 64, "lrm"), {}
    k.compute("start", [], [state], alu=1)

    def some_of(view):
        nbytes = rng.choice([n for n in (32, 64, 64, 128) if n <= view.nbytes])
        return view.part(32 * rng.randint(0, (view.nbytes - nbytes) // 32), nbytes)

    def fetch(view):
        staged = view if homes.get(view.tensor) == "ocm" else k.load(view)
        return k.read(some_of(staged), mode=rng.choice(["blocking", "buffered"]))

    for number in range(rng.randint(12, 24)):
        operands = [fetch(some_of(rng.choice(pool))) for _ in range(rng.randint(1, 2))]
        if rng.random() < 0.25:  # overwrites what a later step may want again
            k.compute("scale", operands[:1], operands[:1], alu=3)
        if rng.random() < 0.15:
            k.barrier()
            k.all_to_all("exchange", [state], [state], cycles=9)
        k.compute(rng.choice(["add", "mix"]), [*operands, state], [state], mac=rng.randint(1, 30))
        if rng.random() < 0.4:
            spills = [one for one in pool if one.tensor in homes]
            if spills and rng.random() < 0.5:  # update half of an old spill
                home = rng.choice(spills)
                source, target = state.part(0, 32), home.part(rng.choice([0, 32]), 32)
            else:
                homes[f"spill {number}"] = rng.choice(["ddr", "ocm"])
                source, target = state, k.tensor(f"spill {number}", 64, homes[f"spill {number}"])
                pool.append(target)
            if homes[target.tensor] == "ocm":
                k.write(source, target)
            else:
                k.store(k.write(source), target)
    k.store(k.write(state), k.output("out", 64))
    return k.build()
