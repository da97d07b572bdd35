"""From a name, a script, a JSON file or an ONNX model to a kernel."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from gpnpu_perf.common.errors import GpnpuError, notify
from gpnpu_perf.common.files import PathLike
from gpnpu_perf.common.progress import progress
from gpnpu_perf.machine import Machine, load_machine

if TYPE_CHECKING:  # every command loads this file, and most never meet a kernel
    from gpnpu_perf.npu.kernel import Kernel, KernelBuilder
    from gpnpu_perf.npu.sim import Run

KernelLike: TypeAlias = "Kernel | KernelBuilder | PathLike"
MachineLike = Machine | PathLike | None

PARAMETER = "kernel."  # in front of the name of a script's parameter, among the settings
_MOST_HAZARDS_SHOWN = 5


@dataclass(frozen=True)
class Model:
    """An ONNX file and the keywords of `load_kernel`, with which advice compiles it again."""

    path: PathLike
    options: Mapping[str, Any]
    batch: int

    def compiled(self, machine: Machine, **changes: Any) -> "Kernel":
        return load_kernel(self.path, machine, **{**self.options, **changes})


def is_model(kernel: object) -> bool:
    return isinstance(kernel, str | os.PathLike) and Path(kernel).suffix.lower() == ".onnx"


def is_script(kernel: object) -> bool:
    return isinstance(kernel, str | os.PathLike) and Path(kernel).suffix.lower() == ".py"


def options_for(
    kernel: object, kernels: Sequence[object], given: Mapping[str, Any]
) -> dict[str, Any]:
    """Among a command's kernels, parameters are for the scripts, and the rest for the models."""

    def is_meant(name: str) -> bool:
        is_kind = is_script if name == "parameters" else is_model
        return is_kind(kernel) or not any(map(is_kind, kernels))

    return {name: value for name, value in given.items() if is_meant(name)}


def load_kernel(
    kernel: KernelLike,
    machine: MachineLike = None,
    *,
    quantize: str | None = None,
    dims: Mapping[str, int] | None = None,
    allow_unknown_ops: bool = False,
    input_type: str | Mapping[str, str] | None = None,
    output_type: str | Mapping[str, str] | None = None,
    parameters: Mapping[str, object] | None = None,
) -> "Kernel":
    """A built-in's name, a `.py` file (which is run), a kernel `.json` or an `.onnx` model.

    `parameters` are for a script's `build()`. The other arguments are for a model, which is
    compiled for `machine`.
    """
    from gpnpu_perf.npu.kernel import Kernel, KernelBuilder
    from gpnpu_perf.npu.kernel.files import read_kernel_json, run_kernel_script

    if parameters and not is_script(kernel):
        raise GpnpuError(
            f"{PARAMETER}{min(parameters)} is for a .py kernel whose build() takes it. Name such a "
            "script, or leave it out."
        )
    if isinstance(kernel, Kernel | KernelBuilder):
        built = kernel if isinstance(kernel, Kernel) else kernel.build()
        return built.fitted_to(load_machine(machine))
    path = Path(kernel)
    if is_model(path):
        from gpnpu_perf.npu.compiler import compile_onnx

        with progress("Compiling"):
            return compile_onnx(
                path,
                load_machine(machine),
                quantize=quantize,
                dims=dims,
                allow_unknown=allow_unknown_ops,
                input_type=input_type,
                output_type=output_type,
            )
    if quantize or dims:
        raise GpnpuError(f"{kernel}: --quantize and --dim are for .onnx models. Leave them out.")
    if input_type or output_type:
        raise GpnpuError(f"{kernel}: input and output types are for .onnx models. Leave them out.")
    if allow_unknown_ops:
        notify("--allow-unknown-ops has no effect, since the kernel is not an .onnx model")
    if is_script(path):
        return run_kernel_script(kernel, parameters).fitted_to(load_machine(machine))
    if path.suffix.lower() in (".pb", ".pftrace"):
        raise GpnpuError(
            f"{kernel}: this is a trace, not a kernel. Pass it to `analyze` or `whatif`."
        )
    if path.suffix or len(path.parts) > 1 or path.is_file():
        return read_kernel_json(kernel)
    from gpnpu_perf.npu.kernel.library import built_in

    return built_in(str(kernel))


def show_warnings(run: "Run") -> None:
    for note in run.notes:
        notify(note)
    for hazard in run.hazards[:_MOST_HAZARDS_SHOWN]:
        notify(f"hazard: {hazard.message} {hazard.fix}")
    if len(run.hazards) > _MOST_HAZARDS_SHOWN:
        notify(f"{len(run.hazards):,} hazards in all. `gpnpu-perf check` lists them")
