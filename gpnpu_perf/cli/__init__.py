"""The command line: parse, call the API, print."""

from gpnpu_perf.cli.app import main

__all__ = ["main"]
