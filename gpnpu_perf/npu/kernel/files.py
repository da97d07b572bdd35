"""Kernel files: versioned JSON, and Python scripts that build one."""

import inspect
import runpy
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import msgspec

from gpnpu_perf.common.errors import GpnpuError, unknown_name, unreadable_version
from gpnpu_perf.common.files import PathLike, note_input, open_input, read_text, write_text
from gpnpu_perf.common.progress import without_progress
from gpnpu_perf.common.quantities import (
    number_or_text,
    parse_number,
    parse_size,
    parse_switch,
    parsed,
)
from gpnpu_perf.npu.kernel.builder import KernelBuilder
from gpnpu_perf.npu.kernel.model import Kernel
from gpnpu_perf.npu.kernel.program import Amount, Compute, Instruction, Tensor
from gpnpu_perf.trace.graph.gpnpu import operators_in_name

FORMAT = "gpnpu-kernel"
FORMAT_VERSION = 1
_PARSERS: dict[type, Callable[[object], object]] = {
    bool: parse_switch,
    int: parse_size,
    float: parse_number,
    str: str,
}


class _Header(msgspec.Struct):
    format: str = ""
    version: int = 0


class _KernelFile(_Header, kw_only=True, forbid_unknown_fields=True):
    name: str
    pes: Amount = 1024
    macs_per_pe: Amount = 16
    notes: tuple[str, ...] = ()
    batch: Amount = 1
    tokens: Amount = 0
    tensors: tuple[Tensor, ...]
    program: tuple[Instruction, ...]


def save_kernel(kernel: Kernel, path: PathLike) -> None:
    """Write JSON with a tensor or an instruction on each line, so that files diff well."""
    content: dict[str, Any] = {"format": FORMAT, "version": FORMAT_VERSION}
    content |= {key: getattr(kernel, key) for key in ("name", "pes", "macs_per_pe", "notes")}
    if (kernel.batch, kernel.tokens) != (1, 0):
        content |= {"batch": kernel.batch, "tokens": kernel.tokens}
    lines = [f'"{key}": {_encode(value)}' for key, value in content.items()]
    for key, items in (("tensors", kernel.tensors), ("program", kernel.program)):
        lines.append(f'"{key}": [\n' + ",\n".join(f"  {_encode(item)}" for item in items) + "\n]")
    write_text(path, "{\n" + ",\n".join(lines) + "\n}\n")


def read_kernel_json(path: PathLike) -> Kernel:
    text = read_text(path)
    remedy = "Correct it, or write it again with save_kernel()."
    try:
        _require_known_format(text)
        file = msgspec.json.decode(text, type=_KernelFile, strict=False)
        program = tuple(map(_with_operators, file.program))
        facts = file.pes, file.macs_per_pe, file.notes, file.batch, file.tokens
        return Kernel(file.name, file.tensors, program, *facts)
    except msgspec.ValidationError as error:
        raise GpnpuError(f"{path}: not a valid kernel: {error}. {remedy}") from None
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        cause = error if text.strip() else "the file is empty"
        raise GpnpuError(f"{path}: not valid JSON: {cause}. {remedy}") from None
    except GpnpuError as error:
        raise GpnpuError(f"{path}: {error}") from None


def _with_operators(step: Instruction) -> Instruction:
    if isinstance(step, Compute) and step.layer and not step.operators:
        return msgspec.structs.replace(step, operators=operators_in_name(step.name, step.layer))
    return step


def run_kernel_script(path: PathLike, parameters: Mapping[str, object] | None = None) -> Kernel:
    """Run a Python file, and take its `kernel`, its `build()`, or its only kernel or builder.

    `parameters` are the keywords of `build`.
    """
    open_input(path).close()
    folder = str(Path(path).resolve().parent)
    sys.path.insert(0, folder)
    try:
        # The script may print, ask or stop in a debugger. Our stdout is for results.
        with without_progress(), redirect_stdout(sys.stderr):
            names = runpy.run_path(str(path), run_name="gpnpu_kernel")
            kernel = _kernel_among(names, parameters or {})
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
        place = f"{path}:{frames[-1].lineno}" if frames else str(path)
        if isinstance(error, GpnpuError):
            raise GpnpuError(f"{place}: {error}") from None
        raise GpnpuError(f"{place}: {type(error).__name__}: {error}. Fix the script.") from error
    finally:
        if folder in sys.path:  # the script may have changed the list too
            sys.path.remove(folder)
    for module in list(sys.modules.values()):  # those that it imports from its folder are inputs
        if isinstance(file := getattr(module, "__file__", None), str) and file.startswith(folder):
            note_input(file)
    return kernel


def _kernel_among(names: dict[str, Any], parameters: Mapping[str, object]) -> Kernel:
    found = names.get("kernel", names.get("build"))
    if parameters and not callable(found) and not callable(found := names.get("build")):
        raise GpnpuError(
            f"it takes no parameters. Build the kernel in `def build({min(parameters)}=...)`."
        )
    if callable(found):
        found = found(**_arguments_for(found, parameters))
    for kind in (Kernel, KernelBuilder):
        candidates = {id(value): value for value in names.values() if isinstance(value, kind)}
        if found is None and candidates:
            found = next(iter(candidates.values())) if len(candidates) == 1 else False
    if isinstance(found, KernelBuilder):
        return found.build()
    if not isinstance(found, Kernel):
        raise GpnpuError("it does not define exactly one kernel. End it with: kernel = k.build()")
    return found


def _arguments_for(build: Callable[..., object], given: Mapping[str, object]) -> dict[str, object]:
    """A text, as from the command line, takes the type of its parameter's default."""
    declared, arguments = inspect.signature(build).parameters, dict(given)
    for name, value in given.items():
        if name not in declared:
            raise GpnpuError(unknown_name("kernel parameter", name, declared))
        if isinstance(value, str):
            parse = _PARSERS.get(type(declared[name].default), number_or_text)
            arguments[name] = parsed(parse, value, f"kernel.{name}")
    for name, one in declared.items():
        is_needed = one.default is one.empty and one.kind not in (
            one.VAR_POSITIONAL,
            one.VAR_KEYWORD,
        )
        if is_needed and name not in given:
            raise GpnpuError(
                f"'{name}' has no default. Give it one, or add --set kernel.{name}=VALUE."
            )
    return arguments


def _require_known_format(text: str) -> None:
    is_object = not text.lstrip().startswith("[")
    header = msgspec.json.decode(text, type=_Header, strict=False) if is_object else _Header()
    if header.format != FORMAT:
        raise GpnpuError(
            f'not a kernel file, since it lacks "format": "{FORMAT}". '
            "If it is a trace, use `gpnpu-perf analyze`."
        )
    if not 1 <= header.version <= FORMAT_VERSION:
        raise GpnpuError(
            f"{unreadable_version(header.version, FORMAT_VERSION)}, or correct the version."
        )


def _encode(value: object) -> str:
    return msgspec.json.encode(value).decode()
