"""Blocks that outgrow OCM run a few heads or channels at a time, and do the same work."""

import random

import pytest

import gpnpu_perf as gp
from gpnpu_perf.machine import load_machine
from gpnpu_perf.npu.kernel import program as p
from tests.npu.compiler.decoders import FORMS, Decoder, step
from tests.npu.compiler.models import bytes_of, from_text, macs_of, steps_of, transformer

ROOMY = load_machine(ocm_size="1GB")


def moved(kernel):
    return bytes_of(kernel, p.Load) + bytes_of(kernel, p.Store)


def is_sliced(kernel):
    return any("[1/" in tensor.name for tensor in kernel.tensors)


def moved_over_needed(path, machine=None, purposes=("input", "constant", "output"), **options):
    """With room for everything, a kernel moves its weights, inputs and outputs once."""
    kernel, whole = (gp.load_kernel(path, one, **options) for one in (machine, ROOMY))
    assert is_sliced(kernel) and not is_sliced(whole)
    assert gp.check(kernel, machine).ok
    assert macs_of(kernel) == macs_of(whole)
    for purpose in purposes:
        sizes = [sum(t.nbytes for t in k.tensors if t.purpose == purpose) for k in (kernel, whole)]
        assert sizes[0] == pytest.approx(sizes[1], rel=0.01)
    return moved(kernel) / moved(whole)


@pytest.mark.parametrize(
    ("tokens", "quantize", "most"),
    [(4096, "int8", 1), (8192, "int8", 1.1), (2048, None, 1.2), (4096, None, 3)],
)
def test_attention_over_thousands_of_tokens_moves_little(tmp_path, tokens, quantize, most):
    path = transformer(tmp_path, tokens, width=512, heads=8)
    assert moved_over_needed(path, quantize=quantize, dims={"batch": 1}) <= most


def test_float_layers_of_whisper_tinys_shape_spill_nothing(tmp_path):
    path = transformer(tmp_path, 1500, width=384, heads=6, hidden=1536, layers=2)
    assert moved_over_needed(path, dims={"batch": 1}) == 1


@pytest.mark.parametrize("form", FORMS)
def test_a_prompt_is_sliced_through_rotary_embeddings_gates_and_caches(tmp_path, form):
    path = Decoder(layers=1, vocabulary=64).save(tmp_path / "model.onnx", form)
    # Slices share the rotary tables, which a whole layer may hold twice.
    assert moved_over_needed(path, purposes=("input", "output"), dims=step(768, 0)) < 1.5


def test_channels_that_depend_on_each_other_stay_together(tmp_path):
    graph = (
        "(float[2048,128] x) => (float[] y) { h = MatMul (x, a)  g = OP (h)  y = MatMul (g, b) }"
    )
    weights = {"a": (128, 2048), "b": (2048, 128)}
    for op, expected in (("Relu", True), ("Softmax", False), ("Transpose", False)):
        kernel = gp.load_kernel(from_text(tmp_path, graph.replace("OP", op), **weights))
        assert is_sliced(kernel) == expected
        assert (bytes_of(kernel, p.Store) == 4 * 2048 * 128) == expected


def test_each_partial_sum_is_paid_for(tmp_path):
    graph = "(float[2048,128] x) => (float[] y) { h = MatMul (x, a)  [sum] y = MatMul (h, b) }"
    path = from_text(tmp_path, graph, a=(128, 2048), b=(2048, 128))
    sliced, whole = (gp.load_kernel(path, machine) for machine in (None, ROOMY))
    alu = [sum(step.alu for step in steps_of(kernel, p.Compute)) for kernel in (sliced, whole)]
    more_slices = [region.name for region in steps_of(sliced, p.Enter)].count("sum") - 1
    sweeps = 2048 * 128 // ROOMY.pes
    assert alu[0] - alu[1] == more_slices * sweeps * (ROOMY.finish_cycles + 1) > 0


@pytest.mark.parametrize("seed", range(8))
def test_any_transformer_is_sound_and_moves_no_less_than_it_must(tmp_path, seed):
    rng = random.Random(seed)
    heads, size = rng.choice([2, 3, 7]), rng.choice([24, 64])
    path = transformer(
        tmp_path,
        rng.choice([197, 300]),
        heads * size,
        heads,
        hidden=rng.choice([500, 1024]),
        packed=rng.random() < 0.5,
    )
    machine = load_machine(pes=256, ocm_size=rng.choice([400, 700, 1200]) * 1024)
    options = {"quantize": rng.choice([None, "fp16", "int8"]), "dims": {"batch": rng.randint(1, 3)}}
    kernel, whole = (gp.load_kernel(path, one, **options) for one in (machine, ROOMY))
    assert gp.check(kernel, machine).ok
    assert macs_of(kernel) == macs_of(whole)
    assert bytes_of(kernel, p.Store) >= bytes_of(whole, p.Store)
