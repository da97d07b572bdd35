"""Commands and functions take the same things: options, parts of a run, and kernels for traces."""

import inspect
import shutil
from pathlib import Path
from typing import get_args

import pytest
from typer.main import get_command

import gpnpu_perf as gp
from gpnpu_perf.cli.app import build_app, command_names
from gpnpu_perf.trace.capture import job
from tests.support.ranks import Job

FUNCTIONS = {
    "sim": gp.simulate,
    "compile": gp.compile_model,
    "lanes": gp.draft_lanes,
    "open": gp.open_trace,
    "store add": gp.add_to_store,
    "store remove": gp.remove_from_store,
    "store list": gp.connect,
}
KEYWORDS = {"no_browser": "browser", "fifo": "stream"}
ONLY_ON_A_SCREEN = {"form", "print_only", "export"}
READING_A_RUN = ["query", "shell", "analyze", "advise", "whatif", "diff", "plot", "report", "open"]


def flags_by_command():
    commands = dict(get_command(build_app(command_names())).commands)
    commands |= {f"store {name}": one for name, one in commands.pop("store").commands.items()}
    return {
        name: {flag.name for flag in command.params if flag.param_type_name == "option"}
        for name, command in commands.items()
    }


def keywords_of(function):
    """The named ones and those of its set. A bare **settings vouches for nothing."""
    return {
        name
        for p in inspect.signature(function).parameters.values()
        for name in (
            [name for kind in get_args(p.annotation) for name in kind.__annotations__]
            if p.kind == p.VAR_KEYWORD
            else [p.name]
        )
    }


def test_each_flag_has_its_keyword():
    for name, flags in flags_by_command().items():
        if name == "shell":
            keywords = keywords_of(gp.connect) | keywords_of(gp.Connection.query)
        elif name == "queries":
            keywords = keywords_of(gp.saved_queries)
        else:
            keywords = keywords_of(FUNCTIONS.get(name) or getattr(gp, name))
        assert {KEYWORDS.get(flag, flag) for flag in flags - ONLY_ON_A_SCREEN} <= keywords, name


def test_each_command_that_reads_a_run_takes_a_part_and_a_kernel():
    flags = flags_by_command()
    for name in READING_A_RUN:
        assert {"core", "window", "region", "step", "quantize", "cores"} <= flags[name], name


@pytest.fixture
def folder(tmp_path, monkeypatch, pytestconfig):
    for name in ("dense.py", "race.py"):
        shutil.copy(pytestconfig.rootpath / "examples" / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    gp.save_kernel(gp.simulate("dense.py", output="dense.pb").kernel, "dense.json")
    return tmp_path


@pytest.mark.parametrize("line", ["analyze {}", "query floor {}", "whatif {}", "diff dense.pb {}"])
@pytest.mark.thorough
def test_a_kernel_gives_what_its_trace_gives(cli, folder, line):
    names = ("dense.pb", "dense.py", "dense.json")
    traced, *others = (cli(*line.format(name).split(), "--format=json").json for name in names)
    assert others == [traced, traced]


@pytest.mark.thorough
def test_a_kernel_takes_the_options_of_sim(cli, folder):
    options = {"cores": 2, "ext_read_bw": "4GBps"}
    assert gp.query("floor", "dense.py", **options).total.max() == (
        gp.simulate("dense.py", **options).cycles
    )
    assert gp.query("floor", gp.load_kernel("dense.py")).equals(gp.query("floor", "dense.pb"))
    assert "hazard: " in cli("analyze", "race.py").err
    assert gp.diff("dense.pb", "dense.py", fail_above="1%", ext_read_bw="1GBps").failures


def test_a_script_that_is_not_named_is_not_run(cli, folder):
    (logs := folder / "logs").mkdir()
    for name in ("a.pb", "b.pb"):
        shutil.copy("dense.pb", logs / name)
    (logs / "train.py").write_text("open('ran', 'w').close()")
    (logs / "notes.py").write_text("import gpnpu_perf; open('ran', 'w').close()")
    for traces, status in [
        ("logs", 0),
        ("logs/*", 0),
        ("logs/*.py", 2),
        ("logs/a.pb logs/train.py", 2),  # as the shell expands a glob
        ("logs/a.pb logs/b.pb logs/notes.py", 2),
    ]:
        assert cli("query", "floor", *traces.split()).status == status, traces
        assert not (folder / "ran").exists(), traces


def test_a_core_limits_a_query_to_its_rows(folder, engine):
    with gp.connect("dense.py", cores=2, engine=engine) as db:
        for report in ("overlap", "gaps", "lanes"):
            every = db.query(report)
            wanted = every[every.core == "Core 1"].reset_index(drop=True)
            assert len(wanted) and db.query(report, core="Core 1").equals(wanted), report
        with pytest.raises(gp.GpnpuError, match="unknown core 'Core 2'"):
            db.query("gaps", core="Core 2")


@pytest.mark.thorough
def test_analyze_of_one_core_keeps_the_floor_that_it_shares(folder):
    every, one = (gp.analyze("dense.py", cores=2, core=core)["floor"] for core in (None, "Core 1"))
    assert len(one) == 2
    assert one.equals(every[every.core != "Core 0"].reset_index(drop=True))


@pytest.mark.thorough
def test_a_rank_keeps_its_figures_when_it_is_the_only_core(cli, tmp_path):
    Job(size=2, steps=2, slow_rank=1).write_all(tmp_path)
    ranks = cli("query", "ranks", tmp_path, "--format=json").json
    assert ranks[1]["caused_wait"] > 0
    assert cli("query", "ranks", tmp_path, "--core", "rank 1", "--format=json").json == ranks[1:]
    for core in ("rank 1", "GPU:1"):  # as `advise` names it, and as its own file does
        assert gp.analyze(tmp_path, core=core)["floor"].core.tolist() == [core]


@pytest.mark.thorough
def test_the_window_of_a_finding_is_accepted_everywhere(cli, folder):
    finding = gp.advise("dense.pb")[0]
    part = ("--window", f"{finding.start_time}:{finding.end_time}", "--core", finding.core)
    for line in ("query gaps", "analyze", "advise", "whatif", "diff dense.pb", "plot"):
        assert cli(*line.split(), "dense.pb", *part).status == 0, line


@pytest.mark.parametrize("line", ["advise -o out.pb", "convert -o out.pb", "whatif --graph"])
def test_a_job_is_put_together_once(cli, tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    (ranks := tmp_path / "ranks").mkdir()
    Job(size=2, steps=2).write_all(ranks)
    joined, join = [], job.join
    monkeypatch.setattr(job, "join", lambda files: joined.append(len(files)) or join(files))
    assert (cli(*line.split(), ranks).status, joined) == (0, [2])


def test_whatif_builds_a_script_with_its_parameters():
    script, given = Path(__file__).parents[2] / "examples" / "attention.py", {"kernel.tokens": 512}
    assert gp.whatif(script, set=given).cycles == gp.simulate(script, set=given).cycles
