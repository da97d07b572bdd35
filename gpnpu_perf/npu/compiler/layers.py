"""A layer: operators that are fused to run together, and the buffers that it reads and writes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from gpnpu_perf.machine import Machine
from gpnpu_perf.npu.compiler.graph import Node, ceil_div
from gpnpu_perf.npu.kernel.program import Purpose, Rows, View, Window

_STENCILS = ("Conv", "MaxPool", "AveragePool", "LpPool")  # a quantized form is its plain one by now


@dataclass(frozen=True)
class Stencil:
    """How a layer's result depends on its input map, so that layers can be fused.

    Sizes are in pixels. Maps are taken to lie pixel by pixel, with a pixel's channels together.
    A step is cut only between sweeps of the array, since a sweep cut in two would cost twice.
    The short sweep comes first: it is as much work as any, and waits for the least input.
    """

    height: int  # of the input
    width: int
    result_pixels: int
    result_width: int
    stride: int  # in rows, as are the next two
    above: int  # that a window starts above its own row
    window: int
    is_pointwise: bool

    def needed(self, first: int, stop: int) -> tuple[int, int]:
        """The input pixels that some result pixels need, as a span."""
        if self.is_pointwise:
            return first, stop
        top, bottom = (
            at // self.result_width * self.stride - self.above for at in (first, stop - 1)
        )
        top = min(max(top, 0), self.height - 1)
        return top * self.width, min(max(bottom + self.window, top + 1), self.height) * self.width

    def exchange_rows(self, source: View, pes: int) -> Rows | None:
        """A row for each sweep that made the input, so that none waits for two of them."""
        pixels = self.height * self.width
        if source.nbytes % pixels:
            return None
        row = _sweep_window(source, pixels, pes)
        return Rows(ceil_div(pixels, pes), (row,), (row,))

    def sweep_rows(
        self, reads: Sequence[View], source: View, writes: Sequence[View], pes: int
    ) -> Rows | None:
        """For a layer of one step: a row for each sweep."""
        if any(view.nbytes % self.result_pixels for view in writes):
            return None
        count = ceil_div(self.result_pixels, pes)
        edges = [max(self.result_pixels - left * pes, 0) for left in range(count, -1, -1)]
        results = tuple(_sweep_window(view, self.result_pixels, pes) for view in writes)
        return Rows(count, self._windows(reads, source, edges), results)

    def tile_rows(
        self, reads: Sequence[View], source: View, writes: Sequence[View], index: int, count: int
    ) -> Rows:
        """For one of `count` steps that each make an equal tile of the result: a single row."""
        # Tiles are cut at any byte, so the pixel at each edge may belong to both of its tiles.
        first = max(self.result_pixels * index // count - 1, 0)
        edges = [first, ceil_div(self.result_pixels * (index + 1), count)]
        results = tuple(Window(view.nbytes, view.nbytes) for view in writes)
        return Rows(1, self._windows(reads, source, edges), results)

    def _windows(self, reads: Sequence[View], source: View, edges: list[int]) -> tuple[Window, ...]:
        """The smallest evenly moving window that covers each row's needs. Other reads are whole."""
        pixels, spans = self.height * self.width, list(map(self.needed, edges, edges[1:]))
        stride = source.nbytes * (edges[-1] - edges[-2]) // self.result_pixels
        start = min(source.nbytes * low // pixels - n * stride for n, (low, _) in enumerate(spans))
        end = max(
            ceil_div(source.nbytes * high, pixels) - n * stride for n, (_, high) in enumerate(spans)
        )
        moving = Window(stride, end - start, start)
        return tuple(moving if view == source else Window(0, view.nbytes) for view in reads)


def _sweep_window(view: View, pixels: int, pes: int) -> Window:
    """Each sweep's bytes of a map, such that the last sweep is a full one."""
    size = view.nbytes // pixels * pes
    return Window(size, size, -(-view.nbytes % size))


def stencil_of(nodes: Sequence[Node], machine: Machine) -> Stencil | None:
    """For a layer that starts with a 2-D convolution or pool of one sample."""
    first = nodes[0]
    if first.op not in _STENCILS or machine.array_pixels or machine.window_lanes:
        return None
    source, result = first.inputs[0], first.outputs[0].shape
    if len(source.shape) != 4 or source.shape[0] != 1 or len(source.stored) != 1:
        return None
    # If the input is used in any other way too, or the result changes shape, pixels do not line up.
    others = [value for node in nodes for value in node.stored_inputs][1:]
    if source.is_constant or any(value.name == source.stored[0].name for value in others):
        return None
    if any(value.shape != result for node in nodes for value in node.outputs):
        return None
    attributes = first.attributes
    size = attributes.get("kernel_shape") or first.inputs[1].shape[2:]
    window = (size[0] - 1) * attributes.get("dilations", [1])[0] + 1
    above, stride = attributes.get("pads", [0])[0], attributes.get("strides", [1])[0]
    if attributes.get("auto_pad", b"").startswith(b"SAME"):  # cover either way of padding
        above, window = window - 1, 2 * window - 1
    is_pointwise = max(size) == 1 and source.shape[2:] == result[2:] and stride == 1
    pixels = result[2] * result[3]
    _, _, height, width = source.shape
    return Stencil(height, width, pixels, result[3], stride, above, window, is_pointwise)


def conversion_rows(read: View, written: View, bits: tuple[int, int], lanes: int) -> Rows | None:
    """For a tile whose elements only change width: a row for each sweep of `lanes` elements."""
    source, result = (lanes * width // 8 for width in bits)
    if any(lanes * width % 8 for width in bits):
        return None
    count = ceil_div(written.nbytes, result)
    if count != ceil_div(read.nbytes, source):
        return None
    return Rows(count, (Window(source, source),), (Window(result, result),))


@dataclass(frozen=True, eq=False)
class Buffer:
    """Bytes that outlive a tile. Buffers compare by identity, so two may share a name."""

    name: str
    nbytes: int
    purpose: Purpose = "scratch"
    padding: int = 0  # how many of its last bytes are padding


@dataclass
class Layer:
    name: str
    operators: list[str]
    reads: dict[Buffer, int]  # how many bytes of each, with the weights first
    writes: list[Buffer]
    mac: int  # cycles on the MAC units
    alu: int  # cycles on the ALUs
    macs: int = 0  # useful multiply-accumulates, without padding
    factors: list[list[Buffer]] = field(default_factory=list)  # the two sides of a product
    groups: int = 1  # independent products, each over its own part of both factors
    rounds: int = 1  # time steps, each of which needs the whole of the second factor
    gathers: Buffer | None = None  # the input whose elements must move between PEs
    note: str = ""
    stencil: Stencil | None = None  # how its result depends on the input that it gathers
    converts: tuple[int, int] | None = None  # bits before and after, if that is all that it does
    updates: dict[Buffer, Buffer] = field(default_factory=dict)  # a result, and what it may replace
