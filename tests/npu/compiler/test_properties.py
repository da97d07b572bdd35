"""What holds for any network on any machine."""

import random

import pytest

from gpnpu_perf.machine import load_machine
from gpnpu_perf.npu.compiler import compile_onnx
from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.check import check
from gpnpu_perf.npu.sim import simulate
from tests.npu.compiler.models import bytes_of, floor_of, random_network

SEEDS = range(30)


@pytest.fixture(params=SEEDS)
def case(request, tmp_path):
    """A machine, and a function that compiles one random network for any machine."""
    rng = random.Random(request.param)
    path = random_network(request.param, tmp_path / "random.onnx")
    machine = load_machine(
        pes=rng.choice([64, 100, 256, 1024, 4096]),
        macs_per_pe=rng.choice([1, 8, 16, 24]),
        lrm_size=rng.choice([3000, 4096]),
        ocm_size=rng.choice([256, 300, 700, 2048]) * 1024,
        ext_read_bw=rng.choice(["2GBps", "32GBps"]),
    )
    quantize = rng.choice([None, "int8"])
    return machine, lambda target: compile_onnx(path, target, quantize=quantize)


def test_the_kernel_is_sound_and_no_faster_than_its_floor(case):
    machine, compiled_for = case
    kernel = compiled_for(machine)
    result = check(kernel, machine)
    assert result.ok, str(result)
    assert simulate(kernel, machine).cycles >= floor_of(kernel, machine)
    needed = sum(t.nbytes for t in kernel.tensors if t.purpose == "constant")
    results = sum(t.nbytes for t in kernel.tensors if t.purpose == "output")
    assert bytes_of(kernel, p.Load) >= needed
    assert bytes_of(kernel, p.Store) >= results > 0


@pytest.mark.thorough
def test_more_bandwidth_gives_the_same_kernel_and_is_never_slower(case):
    machine, compiled_for = case
    kernel, cycles = compiled_for(machine), []
    for rate in (1, 16, 17, 500):
        faster = machine.with_settings(
            ext_read_bw=rate * 10**9,
            ext_write_bw=rate * 10**9,
            ddr_axi_width=8 * rate,
            pls_bytes_per_cycle=4 * rate,
        )
        cycles.append(simulate(kernel, faster).cycles)
    assert compiled_for(faster) == kernel
    assert cycles == sorted(cycles, reverse=True)


@pytest.mark.thorough
def test_more_ocm_is_never_slower(case):
    machine, compiled_for = case
    larger = [machine.with_settings(ocm_size=kb * 1024) for kb in (256, 400, 1024, 1500, 16384)]
    runs = [simulate(compiled_for(one), one) for one in larger]
    default = load_machine().ext_read_bw
    cycles = [simulate(r.kernel, r.machine.with_settings(ext_read_bw=default)).cycles for r in runs]
    assert cycles == sorted(cycles, reverse=True)
    # Sub-batches are chosen at the default bandwidth, and a near tie may turn at this one.
    allowed = 1 if runs[0].kernel.batch == 1 else 1.05
    for number, run in enumerate(runs):
        assert run.cycles <= allowed * min(one.cycles for one in runs[: number + 1])
