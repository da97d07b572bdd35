"""Writes the generated pages, and puts each example's real output and pictures into the manual.

A page's `sh` and `python` blocks run in order, in one empty folder that has `examples/`. A `text`
block right after one is its standard output. If that quote ends in a line `...`, it keeps its
number of lines. `console` blocks are not run.

Run it as `python docs/refresh.py [PAGE...]`.
"""

import contextlib
import io
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

from PIL import Image

from gpnpu_perf.cli.app import run

DOCS = Path(__file__).resolve().parent
ROOT = DOCS.parent
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
EXAMPLE = re.compile(r"^(```(sh|python)\n((?s:.*?))^```\n)(?:\n```text\n((?s:.*?))^```\n)?", re.M)
MORE = "...\n"
NEEDS_A_SHELL = re.compile(r" (\|\|?|&&?|>|<<)")

# Other people's captures cannot be redistributed. Without them, their examples stay as they are.
CAPTURES = {
    "eager.json.gz": "pytorch/mlp_eager.json.gz",
    "attention.json.gz": "npus/neuron_attention_baseline.json.gz",
    "fused.json.gz": "npus/neuron_attention_fused.json.gz",
    "decode.json.gz": "serving/vllm_decode.json.gz",
    "ranks/": "pytorch/dlrm",
    "logs/": "tpu_v6e_host_offload.xplane.pb",
}


def captures_in(code):
    return [name for name in CAPTURES if name in code.split()]


def copy_capture(name, real_traces):
    source = real_traces / CAPTURES[name]
    if source.is_dir():
        shutil.copytree(source, name, dirs_exist_ok=True)
    else:
        target = Path(name, source.name) if name.endswith("/") else Path(name)
        target.parent.mkdir(exist_ok=True)
        shutil.copyfile(source, target)


def run_commands(code):
    """Plain gpnpu-perf commands run in this process, which saves their start-up."""
    if NEEDS_A_SHELL.search(code) or not code.startswith("gpnpu-perf "):
        bash = ["bash", "-eo", "pipefail", "-c", code]
        print(subprocess.run(bash, check=True, stdout=subprocess.PIPE, text=True).stdout, end="")
        return
    for command in re.split(r"^gpnpu-perf ", code.replace("\\\n", ""), flags=re.M)[1:]:
        if status := run(shlex.split(command, comments=True)):
            raise subprocess.CalledProcessError(status, f"gpnpu-perf {command}")


def refreshed(page, folder, real_traces=None):
    """The page's text, with the output that its examples give when they run in `folder`."""
    variables = {}

    def with_real_output(example):
        block, language, code, quote = example.groups()
        for name in captures_in(code):
            if real_traces is None:
                return example[0]
            copy_capture(name, real_traces)
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            if language == "python":
                exec(code, variables)
            else:
                run_commands(code)
        if quote is None:
            return block
        lines = [line.rstrip() + "\n" for line in printed.getvalue().splitlines()]
        if quote.endswith(MORE):
            lines[quote.count("\n") - 1 :] = [MORE]
        return f"{block}\n```text\n{''.join(lines)}```\n"

    shutil.copytree(ROOT / "examples", folder / "examples")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    settings = {"PATH": path, "COLUMNS": "88", "MPLBACKEND": "agg"}
    with contextlib.chdir(folder), mock.patch.dict(os.environ, settings):
        return EXAMPLE.sub(with_real_output, page.read_text("utf-8"))


def keep_pictures(text, folder):
    for name in re.findall(r"\]\(images/([\w-]+\.png)\)", text):
        if not (folder / name).exists():  # a screenshot, or its example did not run
            continue
        with Image.open(folder / name) as picture:
            small = picture.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
        small.save(DOCS / "images" / name, optimize=True)


def main():
    for path, text in runpy.run_path(str(DOCS / "make_reference.py"))["pages"]():
        path.write_text(text, "utf-8")
    real_traces = os.environ.get("GPNPU_PERF_TEST_TRACES")
    if not real_traces:
        print("GPNPU_PERF_TEST_TRACES is not set, so the examples on real captures do not run.")
    for page in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
        with tempfile.TemporaryDirectory() as folder:
            text = refreshed(
                page, Path(folder), Path(real_traces).resolve() if real_traces else None
            )
            keep_pictures(text, Path(folder))
        page.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
