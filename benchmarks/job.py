"""Jobs of many ranks, in a folder and in a store.

Run: python -m benchmarks.job [long_ranks] [many_ranks]

`long_ranks` runs `ranks` on 8 and 64 ranks of 200,000 Kineto events. The larger job's files take
2.5 GB in the temporary folder. `many_ranks` has the tests' job model write 102 and 1,024 ranks of
over 20,000 events, which a local Dask cluster adds to stores. Every answer is checked against the
model's straggler.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import Table, chosen, medians, once, ours
from tests.support.job_model import Job
from tests.support.large_job import write_large_job

MODEL, MANY, MOST_TIME, MOST_MEMORY = Job(ranks=8, steps=25, layers=47), (102, 1024), 12, 10
EVENTS, SIZES, MOST_MB = 200_000, (8, 64), 2000
KERNELS_PER_LAYER, LAYER_US = 19, 1000  # and then one all-reduce
STRAGGLER, LATE_US, CLOCK_STEP_US = 5, 60, 3000
_EVENT = (
    '{{"ph": "X", "cat": "{}", "name": "{}", "pid": {}, "tid": {}, "ts": {}, "dur": {}, '
    '"args": {{"External id": {}, {}}}}}'
).format


def events(late_us, count=EVENTS):
    """An op, its launch and its kernel are three events, so a third of them run on the device."""
    shapes = '"Input Dims": [[4096, 1024], [1024, 1024]], "Input type": ["float", "float"]'
    sizes = '"Collective name": "allreduce", "In msg nelems": 65536, "dtype": "Float"'
    for n in range(count // 3):
        layer, place = divmod(n, KERNELS_PER_LAYER + 1)
        # Layers differ in length, as real ones do.
        begin = 10**6 + layer * (LAYER_US + 100) + layer * layer % 97
        start, launch = begin + 40 * place, f'"correlation": {n + 1}'
        yield _EVENT("cpu_op", "aten::mm", 900, 900, start - 30, 20, n, shapes)
        yield _EVENT("cuda_runtime", "cudaLaunchKernel", 900, 900, start - 25, 5, n, launch)
        details = f'{launch}, "device": 0, "stream": 7, "grid": [128, 1, 1], "block": [256, 1, 1]'
        if place < KERNELS_PER_LAYER:
            yield _EVENT("kernel", f"gemm_{place}", 0, 7, start, 35, n, details)
        else:
            timing = start + late_us, begin + LAYER_US - start - late_us
            yield _EVENT(
                "kernel", "ncclDevKernel_AllReduce", 0, 20, *timing, n, f"{details}, {sizes}"
            )


def write_job(folder, size):
    """Every host's clock is wrong by another amount."""
    bodies = {late: ",\n".join(events(late)) for late in (0, LATE_US)}
    for rank in range(size):
        header = {
            "schemaVersion": 1,
            "distributedInfo": {"rank": rank, "world_size": size},
            "baseTimeNanoseconds": 10**18 + 1000 * CLOCK_STEP_US * (rank // 8),
        }
        body = bodies[LATE_US * (rank == STRAGGLER)]
        (folder / f"rank{rank}.json").write_text(
            f'{json.dumps(header)[:-1]}, "traceEvents": [{body}]}}'
        )


def long_ranks():
    table = Table("Ranks", "Events", "To `ranks`", "A rank", "Target")
    per_rank = []
    for size in SIZES:
        with tempfile.TemporaryDirectory() as temp:
            write_job(Path(temp), size)
            (cost,) = medians(ours("query", "ranks", temp, "--format=json"), runs=1)
        collectives = EVENTS // 3 // (KERNELS_PER_LAYER + 1)
        caused = json.loads(cost.output)[STRAGGLER]["caused_wait"]
        assert caused == 1000 * LATE_US * collectives * (size - 1)
        per_rank.append(cost.seconds / size)
        met = cost.megabytes < MOST_MB and per_rank[-1] <= 1.2 * per_rank[0]
        cells = (f"{size * EVENTS:,}", cost, f"{per_rank[-1]:.2f} s")
        table.row(size, *cells, "Under 2 GB, and linear", met=met)
    return table.missed


def names_the_straggler(text, planted):
    lines = text.splitlines()
    is_short = len(lines) <= 30 and max(map(len, lines)) <= 80
    return is_short and f"Rank {planted.straggler} is the straggler" in text


def has_the_waits(text, planted):
    """A clock is estimated from ends that differ by up to 200 ns."""
    rows = json.loads(text)
    errors = (abs(row["waiting_for_others"] - planted.waiting[row["rank"]]) for row in rows)
    worst = max(rows, key=lambda row: row["caused_wait"])["rank"]
    are_all = len(rows) == len(planted.waiting)
    return are_all and worst == planted.straggler and max(errors) <= 400 * planted.collectives


def are_matched(text, planted):
    found = [(row["ranks"], row["last_rank"]) for row in json.loads(text)]
    return found == [(len(planted.waiting), planted.straggler)] * planted.collectives


def blames_the_straggler(text, planted):
    return any(f"rank {planted.straggler} is the last" in f["evidence"] for f in json.loads(text))


#: A command, what it is given, and the check of its output.
ON_MANY = (
    ("analyze", "store", names_the_straggler),
    ("query ranks --format=json", "store", has_the_waits),
    ("query collectives --format=json", "store", are_matched),
    ("advise --format=json", "store", blames_the_straggler),
    ("analyze", "folder", names_the_straggler),
)


def many_ranks():
    import distributed

    local = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with tempfile.TemporaryDirectory() as temp:
        planted = [write_large_job(MODEL, Path(temp, f"folder{size}"), size) for size in MANY]
        assert planted[0].events >= 20_000
        workers = os.cpu_count()
        with distributed.LocalCluster(n_workers=workers, threads_per_worker=1, **local) as cluster:
            adding = [
                once(
                    [
                        *ours("store", "add", f"{temp}/store{size}", f"{temp}/folder{size}"),
                        "--scheduler",
                        cluster.scheduler_address,
                    ]
                )
                for size in MANY
            ]
        print(f"\nEach rank has {planted[0].events:,} events.\n")
        table = Table("Work", *(f"{size:,} ranks" for size in MANY), "Time", "Memory", "Target")
        growth_row(table, f"`store add` on {workers} Dask workers; the client's memory", *adding)
        for command, given, is_right in ON_MANY:
            commands = (ours(*command.split(), f"{temp}/{given}{size}") for size in MANY)
            costs = medians(*commands, runs=3 if given == "store" else 1)
            assert all(is_right(c.output, p) for c, p in zip(costs, planted, strict=True)), command
            growth_row(table, f"`{command.partition(' --')[0]}` on a {given}", *costs)
    return table.missed


def growth_row(table, work, few, many):
    time, memory = many.seconds / few.seconds, many.megabytes / few.megabytes
    met = time <= MOST_TIME and memory <= MOST_MEMORY and many.megabytes < MOST_MB
    target = f"{MOST_TIME}×, {MOST_MEMORY}×, under 2 GB"
    table.row(work, few, many, f"{time:.1f}×", f"{memory:.1f}×", target, met=met)


if __name__ == "__main__":
    sys.exit(int(sum(part() for part in chosen(long_ranks, many_ranks)) > 0))
