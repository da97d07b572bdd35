import json
import subprocess
import sys
from pathlib import Path

import pytest

import gpnpu_perf as gp

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_sim_writes_every_output_and_prints_one_object(cli, tmp_path):
    outputs = [tmp_path / "trace.pb", tmp_path / "trace.json"]
    flags = ["-o", outputs[0], "--timeline", outputs[1], "--ddr-axi-width", 128, "--format=json"]
    printed = cli("sim", "mobilenet_v2", *flags).json
    assert printed["exact"] is True
    assert printed["cycles"] == gp.simulate("mobilenet_v2", "qc-ultra-128").cycles
    assert gp.query("floor", *outputs).total.tolist() == [printed["cycles"]] * 2


def test_sim_of_a_racy_kernel_warns_and_marks_the_trace(cli, tmp_path):
    done = cli("sim", EXAMPLES / "race.py", "-o", tmp_path / "trace.pb", "--format=json")
    assert (done.status, done.json["exact"]) == (0, False)
    assert "race.py:7" in done.err
    marks = "SELECT 1 FROM slice JOIN track ON track.id = track_id WHERE track.name = 'Hazards'"
    assert len(gp.query(marks, tmp_path / "trace.pb", engine="duckdb")) == 1


@pytest.mark.parametrize(("variant", "status"), [("D", 0), ("no-flow-id", 1), ("tail-racy", 1)])
def test_check_exits_with_1_on_a_finding(cli, variant, status):
    done = cli("check", f"mobilenet_v2:{variant}", "--against", "mobilenet_v2", "--format=json")
    assert (done.status, bool(json.loads(done.out))) == (status, bool(status))


def test_queries_lists_each_file_with_its_columns(cli):
    files = (EXAMPLES.parent / "queries").glob("*.sql")
    listing = cli("queries").out
    assert all(file.stem in listing for file in files)
    assert "waiting_on" in listing


@pytest.mark.thorough
def test_analyze_fits_80_columns_and_names_the_longest_wait(cli, trace_of, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    screen = cli("analyze", trace_of()).out
    assert max(map(len, screen.splitlines())) <= 80
    assert "245,835" in screen
    assert "load fc.weights" in screen


def test_duckdb_does_not_hold_up_the_reading():
    script = """
import sys, threading
from gpnpu_perf.cli.app import run
def note(event, arguments):
    if event == "import" and arguments[0] == "duckdb":
        print(threading.current_thread() is threading.main_thread())
sys.addaudithook(note)
run(["query", "gaps", "missing.pb"])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["False"]
    assert done.stderr == "error: missing.pb: no such file. Check the path.\n"


def test_a_command_that_runs_no_sql_imports_no_engine(trace_of, tmp_path):
    lines = [["check", "mobilenet_v2"], ["convert", str(trace_of()), "-o", str(tmp_path / "a.pb")]]
    script = f"""
import sys
from gpnpu_perf.cli.app import run
print([run(line) for line in {lines}], {{"pyarrow", "duckdb"}} & sys.modules.keys())
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.endswith("[0, 0] set()\n")


def test_a_query_imports_nothing_slow_that_it_does_not_use(trace_of):
    command = [sys.executable, "-X", "importtime", "-m", "gpnpu_perf", "query", "gaps", trace_of()]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in listing.splitlines()}
    assert "duckdb" in imported
    assert not imported & {"pandas", "pydantic", "rich", "pyarrow.compute", "gpnpu_perf.npu.kernel"}
