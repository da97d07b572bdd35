"""A layer: operators that run as one step, and the buffers that it reads and writes."""

from dataclasses import dataclass, field

from gpnpu_perf.kernel.program import Purpose


@dataclass(frozen=True, eq=False)
class Buffer:
    name: str
    nbytes: int
    purpose: Purpose = "scratch"
    padding: int = 0  # its last bytes


@dataclass
class Layer:
    name: str
    operators: list[str]
    reads: dict[Buffer, int]  # how many bytes of each, with the weights first
    writes: list[Buffer]
    mac: int  # cycles
    alu: int
    macs: int = 0
    factors: list[Buffer] = field(default_factory=list)  # the two sides of a product
    groups: int = 1  # parts of the factors that never meet
    gathers: Buffer | None = None  # the input of which a PE needs other PEs' elements
    note: str = ""
