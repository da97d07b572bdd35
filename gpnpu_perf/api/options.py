"""The sets of options that several functions and commands share, each declared once.

A function takes a set as `**options: Unpack[Set]`, and a command that does the same gets its flags.
Beside those listed, a function that takes `Settings` takes any machine setting by its name.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypedDict

from gpnpu_perf.common.errors import notify
from gpnpu_perf.common.files import PathLike
from gpnpu_perf.inputs.arguments import InputOptions, Traces
from gpnpu_perf.inputs.kernels import PARAMETER, MachineLike
from gpnpu_perf.machine import load_machine, preset_names
from gpnpu_perf.machine.model import setting_name
from gpnpu_perf.sql import EngineName
from gpnpu_perf.sql.tables.window import Part, Window
from gpnpu_perf.trace import ReadOptions

if TYPE_CHECKING:
    from gpnpu_perf.sql import Session


@dataclass(frozen=True)
class Flag:
    """How an option looks on the command line."""

    value: str  # what to type after it; empty for a switch
    meaning: str
    names: tuple[str, ...] = ()  # if they are not the keyword's
    choices: Any = None  # a function that lists what the shell offers on Tab


Target = Annotated[
    MachineLike,
    Flag(
        "PRESET|FILE", "Default: qc-ultra, unless a trace names one.", ("--target",), preset_names
    ),
]
Quantity = str | float | None
Types = str | Mapping[str, str] | None


class Settings(TypedDict, total=False):
    """Machine"""

    ddr_axi_width: Annotated[Quantity, Flag("BITS", "Such as 128.")]
    ext_read_bw: Annotated[Quantity, Flag("RATE", "Such as 32GBps.")]
    ext_write_bw: Annotated[Quantity, Flag("RATE", "Such as 32GBps.")]
    ocm_size: Annotated[Quantity, Flag("SIZE", "Such as 8MB.")]
    macs_per_pe: Annotated[Quantity, Flag("COUNT", "Such as 16.")]
    set: Annotated[
        Mapping[str, object], Flag("NAME=VALUE", "Any machine setting, or a script's kernel.NAME.")
    ]


class Model(TypedDict, total=False):
    """ONNX"""

    quantize: Annotated[str | None, Flag("TYPE", "Cost a float model as int8, int4 or fp16.")]
    dims: Annotated[
        Mapping[str, int] | None,
        Flag("NAME=SIZE", "Bind a symbolic size, or any INPUT.AXIS.", ("--dim",)),
    ]
    allow_unknown_ops: Annotated[bool, Flag("", "Cost unknown operators as elementwise.")]
    input_type: Annotated[Types, Flag("[NAME=]TYPE", "How DDR holds inputs.")]
    output_type: Annotated[Types, Flag("[NAME=]TYPE", "How DDR holds outputs.")]


class Cores(TypedDict, total=False):
    """Cores"""

    cores: Annotated[int, Flag("N", "Cores that share DDR. Default: 1.")]
    parallel: Annotated[
        Literal["batch", "layers"],
        Flag("HOW", "batch: an inference on each core (the default). layers: one between them."),
    ]
    repeat: Annotated[int, Flag("N", "Inferences in a row, for the steady state. Default: 1.")]


class _Interpreting(TypedDict, total=False):
    lanes: Annotated[PathLike | None, Flag("FILE", "A TOML file that gives lanes their roles.")]
    peak_flops: Annotated[str | None, Flag("RATE", "A GPU's or TPU's, such as 989TFLOPS.")]


NoCache = Annotated[bool, Flag("", "Read a large trace anew, and keep nothing of it.")]


class Reading(_Interpreting, total=False):
    """Reading"""

    no_cache: NoCache


class PartOfRun(TypedDict, total=False):
    """Part of a run"""

    core: Annotated[str | None, Flag("NAME", "Only this core, as the reports name it.")]
    window: Annotated[
        Window | None, Flag("A:B", "Only this time, in the trace's unit or as 20us:1ms.")
    ]
    region: Annotated[
        str | None, Flag("NAME", "Only this region: its name, its number, or NAME#2.")
    ]
    step: Annotated[
        str | int | None,
        Flag("NAME", "Only this step's device work: its name, its number or `typical`."),
    ]


class Engine(TypedDict, total=False):
    """Engine"""

    engine: Annotated[
        EngineName | None,
        Flag("duckdb|trace_processor", "Default: trace_processor for PerfettoSQL, else DuckDB."),
    ]
    trace_processor: Annotated[PathLike | None, Flag("PATH", "That engine's binary.")]


class Storing(TypedDict, total=False):
    """Store"""

    tags: Annotated[
        Mapping[str, object] | None,
        Flag("KEY=VALUE", "Becomes a column of `traces`. May be repeated.", ("--tag",)),
    ]
    jobs: Annotated[
        int | None, Flag("COUNT", "Local processes. Default: one a core.", ("-j", "--jobs"))
    ]
    scheduler: Annotated[
        str | None, Flag("ADDRESS", "Run on Dask. The workers must share the files.")
    ]


class _OnTarget(Settings, total=False):
    machine: Target


class Compiling(Settings, Model, total=False): ...


class Simulating(Compiling, Cores, total=False): ...


class Sweeping(Simulating, Storing, total=False): ...


class Adding(_OnTarget, _Interpreting, Storing, total=False): ...


class Inputs(Reading, _OnTarget, Simulating, total=False): ...


class Predicting(PartOfRun, Reading, Simulating, total=False): ...


class Selecting(PartOfRun, Inputs, total=False): ...


class Connecting(Engine, Inputs, total=False): ...


class Querying(Selecting, Engine, total=False): ...


#: Each has its title in the help and the manual as its docstring.
SETS: tuple[Any, ...] = (PartOfRun, Engine, Reading, Storing, Settings, Model, Cores)


class Options:
    """A call's options. Each set is taken out once, and the machine's settings are what is left."""

    def __init__(self, given: Mapping[str, object]) -> None:
        self._left: dict[str, Any] = dict(given)

    def take(self, kind: Any) -> dict[str, Any]:
        """Those of the set that were given."""
        taken = {name: self._left.pop(name, None) for name in kind.__annotations__}
        return {name: value for name, value in taken.items() if value is not None}

    def part(self) -> Part:
        return Part(**self.take(PartOfRun))

    def model(self) -> dict[str, Any]:
        """The keywords of `load_kernel`: a model's options, and a script's parameters."""
        settings = self._left["set"] = dict(self._left.get("set") or {})
        parameters = {
            name.removeprefix(PARAMETER): given.pop(name)
            for given in (self._left, settings)
            for name in list(given)
            if name.startswith(PARAMETER)
        }
        options = self.take(Model) | {"parameters": parameters}
        return {name: value for name, value in options.items() if value}

    def settings(self) -> dict[str, object]:
        """Take these last. A name that is no setting is refused where they are applied."""
        typed = self._left.pop("set", None) or {}
        named = {setting_name(name): value for name, value in typed.items()}
        for name in named.keys() & self._left.keys():
            notify(f"--{name.replace('_', '-')} has no effect, since --set gives {name} too")
        return {name: value for name, value in self._left.items() if value is not None} | named

    def reading(self) -> ReadOptions:
        reading, target = self.take(Reading), self._left.pop("machine", None)
        if (settings := self.settings()) or target is not None:
            load_machine(target, **settings)  # a mistake is refused even where it has no effect
        return ReadOptions(target=target, settings=settings, **reading)

    def inputs(self, *, for_duckdb: bool = True) -> InputOptions:
        model, deployment = self.model(), self.take(Cores)
        return InputOptions(self.reading(), model, deployment, for_duckdb)


def session_on(
    traces: Traces, options: Options, default: EngineName | None = None, **wanted: Any
) -> "Session":
    """`default` is the engine if the options name none. `wanted` is for `open_session`."""
    from gpnpu_perf.inputs.sessions import open_session

    choice = options.take(Engine)
    engine, binary = choice.get("engine", default), choice.get("trace_processor")
    if binary is not None and engine == "duckdb":
        notify(
            "--trace-processor has no effect, since the engine is DuckDB. "
            "Add --engine trace_processor"
        )
    inputs = options.inputs(for_duckdb=engine != "trace_processor")
    return open_session(traces, inputs, engine, binary, **wanted)
