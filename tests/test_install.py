"""The main job, from an install outside the checkout that has none of the extras."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

import gpnpu_perf as gp
from gpnpu_perf.trace.timeline.loops.buffers import COMPILED
from tests.support import built_compiler

pytestmark = pytest.mark.install

ROOT = Path(__file__).parents[1]
UV = [sys.executable, "-m", "uv", "--quiet"]
NO_COMPILER, QUICK_COMPILER = {"CC": "false"}, {"CFLAGS": "-O0 -g0 -fwrapv"}
BUILT_COMPILER = {"CC": shlex.join([sys.executable, "-S", built_compiler.__file__])}
# It logs each input, and its "binary" is the C source.
COPYING_COMPILER = """
for word; do
    case "$last $word" in "-o "*) output=$word ;; *.[co]) input=$word ;; esac
    last=$word
done
cp $input $output && echo $input >> log
"""
# A wheel is built from the sdist, so the two quick cases touch all three forms. The first runs
# Cython, but takes the binaries that `make dev` compiled. The slow cases compile their own.
CASES = [
    ("wheel", True),
    ("git", False),
    *(
        pytest.param(*case, marks=pytest.mark.slow)
        for case in [("wheel", False), ("sdist", True), ("sdist", False), ("git", True)]
    ),
]


def run(*command, env=(), **options):
    # A PYTHONPATH that names the checkout would hide the install.
    env = os.environ | {"PYTHONPATH": ""} | dict(env)
    options |= {"env": env, "capture_output": True, "text": True}
    return subprocess.run(list(map(str, command)), **options)


def succeed(*command, **options):
    done = run(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    succeed(*UV, "venv", "--python", sys.executable, folder)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def shared_c(tmp_path_factory):
    """Cython is most of a build's time, so the builds here share its output."""
    return {"GPNPU_PERF_TEST_CYTHON_CACHE": str(tmp_path_factory.mktemp("cython"))}


def clean_copy(clone):
    for name in succeed("git", "ls-files", "-z", cwd=ROOT).stdout.split("\0"):
        if (ROOT / name).is_file():
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, clone / name)
    return clone


def requirement(form, folder, env):
    """What a user would hand to pip, made from a clean copy of the working tree."""
    clone = clean_copy(folder / "clone")
    if form == "git":
        git = ["git", "-C", clone, "-c", "user.name=test", "-c", "user.email=test@localhost"]
        for arguments in (["init"], ["add", "."], ["commit", "--message", "test"]):
            succeed(*git, *arguments)
        return f"git+{clone.as_uri()}"
    succeed(*UV, "build", *["--sdist"] * (form == "sdist"), "-o", folder / "dist", clone, env=env)
    sdist = next((folder / "dist").glob("*.tar.gz"))
    with tarfile.open(sdist) as archive:  # Cython's cache would hide a missing declaration
        packed = {Path(*Path(name).parts[1:]) for name in archive.getnames()}
    assert {path.relative_to(clone) for path in clone.glob("gpnpu_perf/**/*.pxd")} <= packed
    return next((folder / "dist").glob("*.whl")) if form == "wheel" else sdist


@pytest.mark.parametrize(("form", "compiled"), CASES)
def test_the_main_job(form, compiled, environment, shared_c, tmp_path):
    compiler = BUILT_COMPILER if form == "wheel" and COMPILED else QUICK_COMPILER
    env = shared_c | (compiler if compiled else NO_COMPILER)
    install = ["pip", "install", "--python", environment, "--reinstall-package", "gpnpu-perf"]
    succeed(*UV, *install, requirement(form, tmp_path, env), env=env)
    command = environment / "bin" / "gpnpu-perf"
    succeed(command, "sim", "mobilenet_v2", "-o", "trace.pb", cwd=tmp_path)
    done = succeed(command, "query", "gaps.sql", "trace.pb", "--format=json", cwd=tmp_path)
    gaps = gp.query("gaps", gp.simulate("mobilenet_v2"))
    assert json.loads(done.stdout) == gaps.to_dict("records")
    assert ("not compiled" in done.stderr) != compiled

    assert "name: gpnpu-perf" in succeed(command, "--skill").stdout

    # Every feature that needs no extra finds its libraries.
    for line in ("store add runs trace.pb", "advise trace.pb --limit 1", "diff trace.pb trace.pb"):
        succeed(command, *line.split(), cwd=tmp_path)
    (tmp_path / "model.onnx").touch()
    for extra, line in (("plot", "plot trace.pb -o trace.png"), ("onnx", "sim model.onnx")):
        done = run(command, *line.split(), cwd=tmp_path)
        assert done.returncode == 2
        assert f"needs the '{extra}' extra" in done.stderr


@pytest.mark.slow
def test_a_second_install_compiles_only_what_changed(tmp_path):
    """An editable install builds in a folder of its own, as each build here does."""
    loop = tmp_path / "gpnpu_perf" / "trace" / "timeline" / "loops" / "one.py"
    loop.parent.mkdir(parents=True)
    (tmp_path / "queries").mkdir()
    for folder in loop.parents[:4]:
        (folder / "__init__.py").touch()
    loop.write_text("VALUE = 1\n")
    (loop.parent / "types.pxd").touch()
    shutil.copy(ROOT / "setup.py", tmp_path)
    (tmp_path / "cc").write_text(COPYING_COMPILER)

    def build(folder, **env):
        (tmp_path / "log").write_text("")
        command = sys.executable, "setup.py", "build_ext", "--build-lib", folder
        succeed(*command, cwd=tmp_path, env={"CC": "sh cc", "LDSHARED": "sh cc"} | env)
        binary = next((tmp_path / folder).glob("**/one.*")).read_text()
        inputs = map(Path, (tmp_path / "log").read_text().split())
        return {path.stem for path in inputs if path.suffix == ".c"}, binary

    compiled, binary = build("first")
    assert compiled == {"one", "_runtime"} and "VALUE = 1" in binary
    assert build("second") == (set(), binary)
    assert build("flags", CFLAGS="-O1")[0] == compiled
    loop.write_text("VALUE = 2\n")
    compiled, binary = build("edited")
    assert compiled == {"one"} and "VALUE = 2" in binary
