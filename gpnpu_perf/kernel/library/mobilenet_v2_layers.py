"""MobileNetV2's 52 convolutions, and how the stock kernel's regions divide them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise

# Per stage: expansion, output channels, blocks, and the first block's stride.
STAGES = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]

# Per region: its convolutions, and the bytes of their weight tensors. The totals are published,
# with regions 3 and 4 as one and 256 B of quantization parameters in region 2's.
REGIONS = {
    2: (range(0, 6), 19_712 - 256),
    3: (range(6, 8), 4_500),
    4: (range(8, 30), 249_536 - 4_500),
    5: (range(30, 45), 1_308_928),
    6: (range(45, 52), 1_195_520),
}


@dataclass(frozen=True)
class Conv:
    name: str
    inputs: int  # channels
    outputs: int
    side: int  # of the output map
    taps: int = 1
    stride: int = 1
    depthwise: bool = False
    adds_residual: bool = False

    @property
    def parameters(self) -> int:
        return self.outputs * self.taps * (1 if self.depthwise else self.inputs)

    @property
    def macs(self) -> int:
        return self.parameters * self.side**2

    @property
    def input_bytes(self) -> int:
        return self.inputs * (self.side * self.stride) ** 2

    @property
    def output_bytes(self) -> int:
        return self.outputs * self.side**2


def _convolutions() -> Iterator[Conv]:
    channels, side, block = 32, 112, 0
    yield Conv("stem", 3, channels, side, taps=9, stride=2)
    for expansion, outputs, blocks, first_stride in STAGES:
        for index in range(blocks):
            block, wide, stride = block + 1, channels * expansion, 1 if index else first_stride
            if expansion > 1:
                yield Conv(f"block{block}.expand", channels, wide, side)
            side //= stride
            yield Conv(f"block{block}.depthwise", wide, wide, side, 9, stride, depthwise=True)
            yield Conv(f"block{block}.project", wide, outputs, side, adds_residual=index > 0)
            channels = outputs
    yield Conv("head", channels, 1280, side)


def shares(total: int, weights: list[int]) -> list[int]:
    """Whole parts of `total` in proportion to `weights`."""
    edges = [total * edge // sum(weights) for edge in accumulate(weights, initial=0)]
    return [high - low for low, high in pairwise(edges)]


CONVS = list(_convolutions())
WEIGHT_BYTES = [
    nbytes
    for layers, total in REGIONS.values()
    for nbytes in shares(total, [CONVS[layer].parameters for layer in layers])
]
