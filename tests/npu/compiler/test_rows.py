"""Fusing trusts the rows that the compiler declares, so they are held to each tap of each pixel."""

import random
from itertools import product

import gpnpu_perf as gp
from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.rows import band_of
from tests.npu.compiler.models import from_text, steps_of

CHANNELS = 4  # of one byte each


def taps_on_axis(length, size, stride, dilation, before, after):
    """Per position of the result, the positions of the input that it uses."""
    span = (size - 1) * dilation + 1
    starts = range(-before, length + after - span + 1, stride)
    return [[at for at in range(s, s + span, dilation) if 0 <= at < length] for s in starts]


def random_axis(rng):
    size = rng.choice([1, 1, 2, 3, 5])
    pads = (rng.randint(0, size // 2) for _ in "ab")
    return rng.randint(12, 40), size, rng.choice([1, 1, 2, 3]), rng.choice([1, 1, 2]), *pads


def test_a_row_of_a_window_layer_declares_every_pixel_that_it_needs(tmp_path):
    cut = 0
    for seed in range(40):
        rng = random.Random(seed)
        axes = random_axis(rng), random_axis(rng)
        (height, width), sizes, strides, dilations, before, after = zip(*axes, strict=True)
        attributes = (
            f"<kernel_shape={list(sizes)}, strides={list(strides)}, "
            f"dilations={list(dilations)}, pads={[*before, *after]}>"
        )
        layer = rng.choice([f"Conv {attributes} (a, v)", f"MaxPool {attributes} (a)"])
        graph = f"""(float[1,1,{height},{width}] x) => (float[] y) {{
            a = Conv (x, w)  [window] b = {layer}  y = GlobalMaxPool (b) }}"""
        path = from_text(tmp_path, graph, w=[CHANNELS, 1, 1, 1], v=[CHANNELS, CHANNELS, *sizes])
        machine = gp.load_machine().with_settings(pes=rng.choice([16, 64, 256]))
        kernel = gp.load_kernel(path, machine, quantize="int8")
        (step,) = (one for one in steps_of(kernel, p.Compute) if one.layer == "window")
        source = step.rows.reads[[view.tensor for view in step.reads].index("a")]
        (result,) = step.rows.writes
        for pixel, (rows, columns) in enumerate(product(*(taps_on_axis(*one) for one in axes))):
            sweep = (pixel * CHANNELS - result.start) // result.stride
            start = source.start + sweep * source.stride
            for row, column in product(rows, columns):
                first = (row * width + column) * CHANNELS
                assert start <= first <= start + source.nbytes - CHANNELS, (seed, pixel)
        cut += step.rows.count > 1 and source.nbytes < height * width * CHANNELS
    assert cut >= 20


def test_the_short_sweep_comes_first_so_that_work_starts_on_the_least_input(tmp_path):
    graph = "(float[1,1,10,10] x) => (float[] y) { a = Conv (x, w)  y = GlobalMaxPool (a) }"
    path = from_text(tmp_path, graph, w=[CHANNELS, 1, 1, 1])
    kernel = gp.load_kernel(path, gp.load_machine().with_settings(pes=32), quantize="int8")
    for step in (steps_of(kernel, p.AllToAll)[0], steps_of(kernel, p.Compute)[1]):
        bands = (band_of(step, row, row + 1) for row in range(step.rows.count))
        assert [band.reads[-1].nbytes for band in bands] == [4, 32, 32, 32]


def test_a_conversion_and_the_exchange_after_it_have_a_row_for_each_sweep(tmp_path):
    graph = "(float[1,1,10,10] x) => (float[] y) { a = Conv (x, w)  y = GlobalMaxPool (a) }"
    path = from_text(tmp_path, graph, w=[CHANNELS, 1, 1, 1])
    kernel = gp.load_kernel(path, gp.load_machine().with_settings(pes=16), quantize="int8")
    floats, integers = (p.Window(16 * 4, 16 * 4),), (p.Window(16, 16),)
    assert steps_of(kernel, p.Compute)[0].rows == p.Rows(7, floats, integers)
    short_first = (p.Window(16, 16, start=-12),)
    assert steps_of(kernel, p.AllToAll)[0].rows == p.Rows(7, short_first, short_first)
