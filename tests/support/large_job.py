"""A job of any size, whose ranks repeat those of a few that the job model played."""

import gzip
import json
from dataclasses import dataclass

from tests.support.job_model import NCCL, US, play

RANKS_PER_HOST, CLOCK_STEP_NS = 8, 3_000_000


@dataclass(frozen=True)
class Planted:
    straggler: int
    events: int  # of a rank
    collectives: int
    waiting: list[int]  # each rank's, in ns


def write_large_job(job, folder, size):
    """The model's straggler occurs once. Each host's clock is wrong by another amount."""
    folder.mkdir()
    traces = [rank.trace() for rank in play(job)]
    straggler = 2 * size // 3
    played = [
        job.ranks - 1 if rank == straggler else rank % (job.ranks - 1) for rank in range(size)
    ]
    arrivals, bodies = [], []
    for trace in traces:
        events = trace["traceEvents"]
        kernels = [e for e in events if e["tid"] == NCCL and e["cat"] == "kernel"]
        for kernel in kernels:
            kernel["args"]["Group size"] = size
        arrivals.append([round(kernel["ts"] * US) for kernel in kernels])
        bodies.append(gzip.compress(f', "traceEvents": {json.dumps(events)}}}'.encode(), 1))
    for rank, like in enumerate(played):
        header = {
            "schemaVersion": 1,
            "distributedInfo": {"backend": "nccl", "rank": rank, "world_size": size},
            "baseTimeNanoseconds": 10**18 + CLOCK_STEP_NS * (rank // RANKS_PER_HOST),
        }
        # A gzip file may have several members, so each body is compressed once.
        start = gzip.compress(json.dumps(header)[:-1].encode())
        (folder / f"rank{rank}.json.gz").write_bytes(start + bodies[like])
    last = sum(map(max, zip(*(arrivals[like] for like in set(played)), strict=True)))
    waiting = [last - sum(arrivals[like]) for like in played]
    return Planted(straggler, len(traces[0]["traceEvents"]), len(arrivals[0]), waiting)
