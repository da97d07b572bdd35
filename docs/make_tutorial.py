"""Runs the examples in tutorial.md, and puts their real output and pictures into it.

A `text` block right after an `sh` or `python` block is that block's output.
"""

import contextlib
import io
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

PAGE = Path(__file__).resolve().parent / "tutorial.md"
EXAMPLE = re.compile(r"^(```(sh|python)\n((?s:.*?))^```\n)(\n```text\n(?s:.*?)^```\n)?", re.M)


def output_of(kind, code, names):
    if kind == "python":
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(code, names)
        return printed.getvalue()
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", code],
        env=os.environ | {"PATH": path, "COLUMNS": "90"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if done.returncode:
        sys.exit(f"{code}\n{done.stdout}")
    return done.stdout


def main():
    names = {}

    def refreshed(example):
        block, kind, code, old = example.groups()
        output = output_of(kind, code, names)
        return f"{block}\n```text\n{output}```\n" if old else block

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        text = EXAMPLE.sub(refreshed, PAGE.read_text("utf-8"))
        for name in re.findall(r"\]\(images/([\w-]+\.png)\)", text):
            with Image.open(name) as picture:
                small = picture.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
            small.save(PAGE.parent / "images" / name, optimize=True)
    PAGE.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
