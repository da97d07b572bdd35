"""A script's parameters, through each command, and the memory map of what it builds."""

import json
import runpy
from pathlib import Path

import pytest

from gpnpu_perf import check, load_kernel, optimize, plot, simulate, whatif
from gpnpu_perf.analysis.memory_map import memory_maps
from gpnpu_perf.analysis.panels import panels_of
from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.sql.tables.window import Part

EXAMPLES = Path(__file__).parents[3] / "examples"
SCRIPT = str(EXAMPLES / "attention.py")
build = runpy.run_path(SCRIPT)["build"]


def test_a_parameter_is_set_like_a_setting():
    wanted = simulate(build(tokens=1024, buffers=1), ocm_size="1MB").cycles
    given = {"kernel.tokens": "1KB", "kernel.buffers": 1, "ocm_size": "1MB"}
    assert simulate(SCRIPT, set=given).cycles == wanted != simulate(SCRIPT).cycles


def test_check_sets_parameters_for_the_first_kernel_only():
    assert check(SCRIPT, against=SCRIPT, set={"kernel.buffers": 3}).ok
    assert not check(SCRIPT, against=SCRIPT, set={"kernel.tokens": 512}).ok


def test_a_point_that_is_refused_or_does_not_fit_gets_a_note(cli):
    flags = ["--vary", "kernel.tile=100,2048,4096", "--set", "kernel.buffers=1", "-j", "1"]
    refused, fits, large = json.loads(cli("sweep", SCRIPT, *flags, "--format", "json").out)
    assert (fits["kernel.tile"], fits["cycles"]) == (2048, simulate(build(4096, 2048, 1)).cycles)
    assert "tiles of 100" in refused["note"] and "LRM" in large["note"]


def test_optimize_keeps_the_best_point_and_its_schedule_builds_it(tmp_path):
    vary, fixed = {"kernel.tile": [100, 256, 512]}, {"kernel.tokens": 1024}
    best = optimize(SCRIPT, vary=vary, budget=2, set=fixed, output=tmp_path / "schedule.py")
    cycles = {tile: optimize(build(1024, tile), budget=2).cycles for tile in (256, 512)}
    assert cycles[best.parameters["kernel.tile"]] == best.cycles == min(cycles.values())
    assert simulate(tmp_path / "schedule.py").cycles == best.cycles


@pytest.mark.parametrize(
    ("kernel", "parameters", "message"),
    [
        (SCRIPT, {"tiles": 1}, "Did you mean 'tile'"),
        (SCRIPT, {"tile": "large"}, "kernel.tile"),
        (EXAMPLES / "dense.py", {"tile": 1}, "takes no parameters"),
        ("mobilenet_v2", {"tile": 1}, "for a .py kernel"),
    ],
)
def test_a_wrong_parameter_is_explained(kernel, parameters, message):
    with pytest.raises(GpnpuError, match=message):
        load_kernel(kernel, parameters=parameters)


@pytest.mark.thorough
def test_the_memory_map_shows_the_buffers_taking_turns():
    kernel = build(tokens=1536, buffers=3)
    timeline = simulate(kernel).timeline
    ocm, lrm = memory_maps(timeline, panels_of([timeline], Part())[0][0])
    homes = [kernel.tensor_named[f"kv@{turn}"].address for turn in range(3)]
    assert [
        at for name, at in zip(ocm.names, ocm.address, strict=True) if name == "kv"
    ] == homes * 4
    assert set(lrm.names) == {"q", "kv", "weights", "sums", "o"}
    replayed = whatif(timeline).timeline
    assert memory_maps(replayed, panels_of([replayed], Part())[0][0])[1].names == lrm.names
    assert (ocm.size, lrm.size) == (8 << 20, 4 << 20)
    assert 2 << 16 <= ocm.peak <= kernel.footprint("ocm")
    drawn = plot(timeline, memory=True).axes[1]
    assert "kv" in [text.get_text() for text in drawn.texts]


def test_a_trace_with_no_addresses_has_no_memory_map():
    with pytest.raises(GpnpuError, match="no addresses"):
        plot(simulate(build(512), level="coarse"), memory=True)
