"""The lanes of a simulated core, in the order shown."""

from enum import IntEnum

from gpnpu_perf.machine import Machine
from gpnpu_perf.timeline import Core, Lane, Process

CORE_NAME = "Core 0"
PROCESS = Process(1, CORE_NAME)


class On(IntEnum):
    REGIONS = 0
    MAC = 1
    ALU = 2
    COMPUTE = 3  # MAC and ALU together, at the coarse level
    BLOCKED = 4
    ELS_QUEUE = 5
    ELS_LOAD = 6
    ELS_STORE = 7
    PLS_LOAD = 8
    PLS_STORE = 9
    QLS = 10
    IFU = 11
    INSTRUCTIONS = 12
    QUEUE_DEPTH = 13
    DDR_RATE = 14
    OCM_IN_USE = 15


_SLICE_LANES = (
    "Profile Regions",
    "MAC",
    "ALU",
    "Compute",
    "Blocked",
    "ELS queue",
    "ELS load",
    "ELS store",
    "PLS load",
    "PLS store",
    "QLS",
    "IFU",
    "Instructions",
)
_COUNTER_LANES = ("ELS queue depth", "DDR bytes per cycle", "OCM in use")

LANES = (
    *(Lane(name, 0, order=i) for i, name in enumerate(_SLICE_LANES)),
    *(Lane(name, 0, order=i, is_counter=True) for i, name in enumerate(_COUNTER_LANES, 13)),
)


def core_of(machine: Machine) -> Core:
    return Core(CORE_NAME, CORE_NAME, **machine.peaks(), settings=machine.settings())
