"""Large traces for the benchmarks."""

import gzip
import json

import numpy as np

from benchmarks import job
from gpnpu_perf import KernelBuilder, simulate
from gpnpu_perf.trace.timeline import Args, Column, Core, Lane, Role, Slices, StringPool, Timeline
from gpnpu_perf.trace.timeline import Process as Group
from tests.support.job_model import Job, play
from tests.support.quadric import write_vendor_trace

_LAYERS, _SLICES_PER_TILE = 50, 14
_IDS = ("id", "correlation", "External id", "Ev Idx", "Python id", "Python parent id")


def long_kernel(slices):
    """Layers of tiles that go from DDR through the array and back, for about so many slices."""
    k = KernelBuilder("long")
    tiles = round(slices / _SLICES_PER_TILE / _LAYERS)
    for layer in range(_LAYERS):
        nbytes = 2048 + 96 * layer
        source = k.constant(f"weights {layer}", tiles * nbytes)
        target = k.output(f"output {layer}", tiles * 512)
        result = k.tensor(f"result {layer}", 512, "lrm")
        with k.region(f"layer {layer}"), k.loop(tiles) as index:
            tile = k.read(k.load(index.tile(source)))
            k.compute(f"matmul {layer}", reads=[tile], writes=[result], mac=150, alu=20 + layer)
            k.store(k.write(result), index.tile(target))
    return k.build()


def write_long_vendor_trace(path, slices):
    """One run in the vendor's dialect, repeated end to end with flow ids of its own each time."""
    run = simulate(long_kernel(35_000), check=False)
    events = json.loads(write_vendor_trace(run, path).read_text())["traceEvents"]
    once = [event for event in events if event["ph"] == "X"]
    ids = max(event["args"].get("flow_id", 0) for event in once)
    steps = {"start_cycle": run.cycles, "end_cycle": run.cycles, "flow_id": ids, "dependency": ids}

    def repeated(event, turn):
        args = {
            key: value + turn * steps[key] if key in steps and (value or "cycle" in key) else value
            for key, value in event["args"].items()
        }
        return event | {"ts": args["start_cycle"] * 1e6 / run.machine.clock, "args": args}

    with path.open("w") as file:
        file.write(json.dumps([event for event in events if event["ph"] != "X"])[:-1])
        for turn in range(round(slices / len(once))):
            file.write(", " + json.dumps([repeated(event, turn) for event in once])[1:-1])
        file.write("]")


def lean_timeline(slices):
    """Four args a slice once written, and no arrows: little for a reader to do but read."""
    random, strings = np.random.default_rng(0), StringPool()
    lane = np.arange(slices) % 4
    pause, length = random.integers(1, 2000, slices), random.integers(100, 3000, slices)
    end = np.cumsum((pause + length).reshape(-1, 4), axis=0).ravel()
    names = strings.intern_all(f"op {number}" for number in range(200))
    roles = np.array([Role.COMPUTE, Role.OFF_CHIP_READ, Role.OFF_CHIP_WRITE, Role.ON_CHIP_READ])
    columns = {"bytes": 16 * length, "flow_id": np.arange(slices)}
    return Timeline(
        strings,
        tuple(Lane(name, 0, tid=1 + n) for n, name in enumerate(["MAC", "in", "out", "local"])),
        Slices.of(lane, end - length, end, random.choice(names, slices), -1, roles[lane], 0),
        Args(strings, slices).with_columns({k: Column.of_integers(v) for k, v in columns.items()}),
        processes=(Group(1, "Core 0"),),
        cores=(Core("Core 0", read_peak=16.0, write_peak=16.0),),
    )


def write_capture(path, size):
    """One step of the model job, repeated. As in real files, a launch has two arrow events."""
    trace = play(Job(ranks=1, steps=1, layers=100, sync_events=False))[0].trace()
    metadata = [event for event in trace["traceEvents"] if event["ph"] == "M"]
    step = [event for event in trace["traceEvents"] if event["ph"] == "X"]
    length, events = max(event["dur"] for event in step) + 100, metadata
    launches = {event["args"]["correlation"] for event in step if event["pid"] == 0}
    for number in range(1, size):
        for event in step:
            own = event | {"ts": round(event["ts"] + number * length, 3)}
            own["name"] = event["name"].replace("Step#1", f"Step#{number}")
            own["args"] = event["args"] | {"External id": len(events)}
            events.append(own)
            if correlation := event["args"].get("correlation"):
                own["args"]["correlation"] += number * len(step)
            if correlation in launches:
                phase = {"ph": "f", "bp": "e"} if event["pid"] == 0 else {"ph": "s"}
                arrow = {"id": own["args"]["correlation"], "cat": "ac2g", "name": "ac2g"}
                events.append(phase | arrow | {key: own[key] for key in ("pid", "tid", "ts")})
        if len(events) >= size:
            break
    path.write_text(json.dumps(trace | {"traceEvents": events}, indent=1))
    return path


def write_repeated_capture(path, real, size):
    """A real PyTorch capture of one step, repeated end to end with fresh ids."""
    trace = json.loads(gzip.decompress(real.read_bytes()))
    metadata = [event for event in trace["traceEvents"] if event["ph"] == "M"]
    step = [event for event in trace["traceEvents"] if event["ph"] != "M"]
    length = max(e["ts"] + e.get("dur", 0) for e in step) - min(e["ts"] for e in step) + 100

    def repeated(event, turn):
        def with_fresh_ids(values):
            fresh = {key: values[key] + turn * 10**6 for key in _IDS if values.get(key)}
            return values | fresh

        event = with_fresh_ids(event) | {"ts": round(event["ts"] + turn * length, 3)}
        if event["name"].startswith("ProfilerStep#"):
            event["name"] = f"ProfilerStep#{turn}"
        return event | ({"args": with_fresh_ids(event["args"])} if "args" in event else {})

    with path.open("w") as file:
        del trace["traceEvents"]
        file.write(json.dumps(trace | {"traceEvents": metadata})[:-2])
        for turn in range(round(size / len(step))):
            file.write(", " + json.dumps([repeated(event, turn) for event in step])[1:-1])
        file.write("]}")
    return path


def write_ranks(folder, size):
    """Two ranks with half of the events each: ops, launches, kernels, steps and allocations."""
    folder.mkdir()
    slices, count = job.events(0, size * 9 // 20), size // 20
    layers = size * 9 // 20 // 3 // (job.KERNELS_PER_LAYER + 1)
    host, period = {"pid": 900, "tid": 900}, job.LAYER_US + 100
    steps = (
        {"ph": "X", "cat": "user_annotation", "name": f"ProfilerStep#{step}", **host}
        | {"ts": 10**6 - 40 + 10 * period * step, "dur": 10 * period}
        for step in range(layers // 10)
    )
    allocations = (
        {"ph": "i", "s": "t", "cat": "cpu_instant_event", "name": "[memory]", **host}
        | {"ts": 10**6 + n * layers * period // count}
        | {"args": {"Device Type": 1, "Device Id": 0, "Addr": 512 * (n // 2)} | change}
        for n in range(count)
        for change in [{"Bytes": -512 if n % 2 else 512, "Total Allocated": 512 * (1 - n % 2)}]
    )
    body = ",\n".join([*slices, *map(json.dumps, [*steps, *allocations])])
    for rank in range(2):
        header = {"schemaVersion": 1, "distributedInfo": {"rank": rank, "world_size": 2}}
        text = f'{json.dumps(header)[:-1]}, "traceEvents": [{body}]}}'
        (folder / f"rank{rank}.json").write_text(text)


def write_onnx_runtime_profile(path, size):
    """Runs of 200 nodes each."""
    events, place = [], {"ph": "X", "pid": 1, "tid": 1}
    for number in range(size):
        run, node = divmod(number, 200)
        if not node:
            events.append(
                place | {"cat": "Session", "name": "model_run", "ts": 2000 * run, "dur": 2000}
            )
        args = {"op_name": "Conv", "provider": "CPUExecutionProvider", "output_size": "4096"}
        timing = {"ts": 10 * number, "dur": 8, "args": args}
        events.append(place | {"cat": "Node", "name": f"conv{node}_kernel_time"} | timing)
    path.write_text(json.dumps(events))
