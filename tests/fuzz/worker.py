"""One target under libFuzzer. Arguments after the target's name are libFuzzer's."""

import logging
import sys
import tempfile
import warnings
from pathlib import Path

import atheris


def main():
    logging.disable()
    with atheris.instrument_imports(include=["gpnpu_perf"]), tempfile.TemporaryDirectory() as temp:
        from tests.fuzz.targets import TARGETS

        target = TARGETS[sys.argv.pop(1)]
        for seed in target.seeds():  # the package imports lazily, and only now is it instrumented
            target.run(seed, Path(temp))
        warnings.simplefilter("error", RuntimeWarning)  # NumPy's overflows
        atheris.Setup(sys.argv, lambda data: target.run(data, Path(temp)) and None)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
