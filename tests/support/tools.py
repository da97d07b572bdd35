"""What the tests need from outside. Run this file to get Chromium."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

BROWSER = "GPNPU_PERF_TEST_BROWSER"
REAL_TRACES = "GPNPU_PERF_TEST_TRACES"


def real_traces():
    """The folder of other producers' files, which may not be committed. It may be absent."""
    return Path(os.environ.get(REAL_TRACES) or Path(__file__).parents[3] / "shared" / "traces")


def chromium():
    names = [os.environ.get(BROWSER), "chromium", "chromium-browser", "google-chrome"]
    return next((found for name in names if name and (found := shutil.which(name))), None)


def install_chromium():
    if not (shutil.which("apt-get") and hasattr(os, "geteuid") and os.geteuid() == 0):
        sys.exit(f"The tests need Chromium. Install it, or set {BROWSER} to a Chrome binary.")
    quiet = {"check": True, "stdout": subprocess.DEVNULL}
    subprocess.run(["apt-get", "update"], **quiet)
    subprocess.run(["apt-get", "install", "--yes", "--no-install-recommends", "chromium"], **quiet)


if __name__ == "__main__":
    if not chromium():
        install_chromium()
    print(chromium())
