"""Language models: prefill and decode in each exporter's form, with the cache kept in place."""

import json

import pytest

import gpnpu_perf as gp
from gpnpu_perf.cli.app import run as run_command
from gpnpu_perf.npu.kernel import program as p
from tests.npu.compiler.decoders import FORMS, Decoder, step
from tests.npu.compiler.models import bytes_of, from_text, macs_of

SMALL = Decoder()
RATE = float(gp.load_machine().read_rate)


@pytest.fixture(params=FORMS)
def form(request):
    return request.param


@pytest.fixture
def model(form, tmp_path):
    return SMALL.save(tmp_path / "decoder.onnx", form)


def expected_macs(new, past):
    attention = 2 * SMALL.layers * SMALL.width * (new + past)
    return new * (SMALL.matrix_elements + attention)


@pytest.mark.parametrize("past", [1, 8000])
def test_decode_reads_weights_and_cache_once_and_writes_one_position(form, model, past):
    kernel = gp.load_kernel(model, dims=step(1, past))
    bytes_per_weight = 0.5 + 4 / 32 if form == "genai-int4" else 4
    needed = SMALL.matrix_elements * bytes_per_weight + 4 * SMALL.cache_elements(past)
    run = gp.simulate(kernel)
    assert run.exact
    assert needed <= bytes_of(kernel, p.Load) <= 1.01 * needed
    assert bytes_of(kernel, p.Store) == 4 * (SMALL.vocabulary + SMALL.cache_elements(1))
    assert run.cycles <= 1.05 * needed / RATE
    assert macs_of(kernel) == expected_macs(1, past)


@pytest.mark.parametrize(("new", "past", "batch"), [(64, 0, 1), (16, 100, 3)])
def test_prefill_writes_every_new_position(model, new, past, batch):
    kernel = gp.load_kernel(model, dims=step(new, past, batch))
    assert gp.check(kernel).ok
    assert macs_of(kernel) == batch * expected_macs(new, past)
    results = new * SMALL.vocabulary + SMALL.cache_elements(new)
    assert bytes_of(kernel, p.Store) == 4 * batch * results
    assert (kernel.batch, kernel.tokens) == (batch, batch * new)


@pytest.mark.parametrize(
    ("options", "weight", "cache"),
    [
        ({"quantize": "fp16"}, 2, 2),
        ({"quantize": "int4"}, 0.5, 1),
        ({"input_type": {"past_*": "int8"}}, 4, 1),
    ],
)
@pytest.mark.parametrize("form", ["optimum", "genai"])
def test_the_cache_is_stored_as_narrow_as_it_is_quantized(model, options, weight, cache):
    kernel = gp.load_kernel(model, dims=step(1, 4000), **options)
    needed = SMALL.matrix_elements * weight + SMALL.cache_elements(4000) * cache
    assert bytes_of(kernel, p.Load) == pytest.approx(needed, rel=0.01)
    assert bytes_of(kernel, p.Store) == 4 * SMALL.vocabulary + SMALL.cache_elements(1) * cache


@pytest.mark.parametrize("form", ["genai"])
def test_of_a_preallocated_cache_only_the_filled_part_is_read(model):
    filled = gp.load_kernel(model, dims=step(1, 8192) | {"total_sequence_length": 101})
    assert bytes_of(filled, p.Load) == bytes_of(gp.load_kernel(model, dims=step(1, 100)), p.Load)
    with pytest.raises(gp.GpnpuError, match="9 positions in all are not 1 new and up to 4 past"):
        gp.load_kernel(model, dims=step(1, 4) | {"total_sequence_length": 9})


def test_only_the_sizes_that_nothing_implies_are_asked_for(model):
    with pytest.raises(gp.GpnpuError, match=r"for batch_size, sequence_length, past_\w+\. Pass"):
        gp.load_kernel(model)


@pytest.mark.parametrize("form", ["genai-int4"])
def test_the_summary_gives_tokens_a_second_for_a_model_and_its_saved_kernel(model, capsys):
    dims = [f"--dim={name}={size}" for name, size in step(4, 10, batch=2).items()]
    saved = str(model.with_suffix(".json"))
    assert not run_command(["compile", str(model), *dims, "-o", saved])
    for arguments in ([str(model), *dims], [saved]):
        capsys.readouterr()
        assert not run_command(["sim", *arguments, "--format", "json"])
        summary = json.loads(capsys.readouterr().out)
        assert summary["tokens_per_second"] == pytest.approx(
            8e6 / summary["microseconds"], rel=1e-3
        )


def test_a_concatenation_that_no_attention_reads_is_no_cache(tmp_path):
    graph = """(float[1,8,16] x, float[1,1,16] more) => (float[] all, float[] y) {
        all = Concat <axis=1> (x, more)  y = MatMul (all, w) }"""
    kernel = gp.load_kernel(from_text(tmp_path, graph, w=[16, 4]))
    assert bytes_of(kernel, p.Store) == 4 * 9 * (16 + 4)
    assert kernel.tokens == 0


@pytest.mark.parametrize(
    "attention",
    [
        """turned = Transpose <perm=[0,1,3,2]> (wide_k)  k = Transpose <perm=[0,1,3,2]> (x)
        all_k = Concat <axis=3> (turned, k)  all_v = Concat <axis=2> (wide_v, x)
        scores = MatMul (x, all_k)  y = MatMul (scores, all_v)
        back = Transpose <perm=[0,1,3,2]> (all_k)""",
        'y, back, all_v = Attention (x, x, x, "", wide_k, wide_v)',
    ],
)
def test_a_cache_that_is_cast_or_transposed_on_the_way_stays_in_place(tmp_path, attention):
    graph = f"""(float[1,8,1,64] x, float16[1,8,300,64] past_k, float16[1,8,300,64] past_v)
        => (float[] y, float16[] keys, float16[] values) {{
        wide_k = Cast <to=1> (past_k)  wide_v = Cast <to=1> (past_v)  {attention}
        keys = Cast <to=10> (back)  values = Cast <to=10> (all_v) }}"""
    kernel = gp.load_kernel(from_text(tmp_path, graph, 23))
    assert gp.check(kernel).ok
    assert bytes_of(kernel, p.Load) == pytest.approx(2 * 2 * 300 * 512, rel=0.02)
    assert bytes_of(kernel, p.Store) == 4 * 512 + 2 * 2 * 512


def test_only_the_needed_rows_of_rotary_tables_among_the_inputs_are_read(tmp_path):
    graph = """(float[1,3,64] x, int64[1,3] at, float[8192,32] c, float[8192,32] s) => (float[] y) {
        y = com.microsoft.RotaryEmbedding (x, at, c, s) }"""
    kernel = gp.load_kernel(from_text(tmp_path, graph))
    assert bytes_of(kernel, p.Load) == 3 * (4 * 64 + 8 + 2 * 4 * 32)


def test_packed_weights_of_another_depth_are_refused(tmp_path):
    graph = """(float[1,60] x) => (float[] y) {
        y = com.microsoft.MatMulNBits <K=64, N=8, bits=4, block_size=32> (x, w, s) }"""
    with pytest.raises(gp.GpnpuError, match=r"MatMulNBits node 'y'.*K = 60"):
        gp.load_kernel(from_text(tmp_path, graph, w=[8, 2, 4], s=[16]))


@pytest.mark.parametrize(
    ("cache", "attributes", "past", "position_bytes"),
    [
        ("float16[1,2,1024,64]", "", 999, 256),
        ("float16[1,2,1024,64]", ", local_window_size=128", 127, 256),
        ("float16[1,2,128,64]", ", local_window_size=128, sliding_window_cache=1", 127, 256),
        ("int8[1,2,1024,64]", ", kv_cache_bit_width=8", 999, 128),
        ("uint8[1,2,1024,32]", ", kv_cache_bit_width=4", 999, 64),
        ("uint8[1,2,1024,size]", ", kv_cache_bit_width=4", 999, 64),
    ],
)
def test_a_windowed_or_packed_cache_moves_only_what_it_holds(
    tmp_path, cache, attributes, past, position_bytes
):
    graph = f"""(float16[1,1,512] q, float16[1,1,128] k, float16[1,1,128] v,
                   {cache} pk, {cache} pv) => (float16[1,1,512] o, {cache} nk, {cache} nv)
        <int32[1] lengths = {{999}}, int32 total = {{1000}}> {{
        o, nk, nv = com.microsoft.GroupQueryAttention <num_heads=8, kv_num_heads=2 {attributes}>
            (q, k, v, pk, pv, lengths, total) }}"""
    kernel = gp.load_kernel(from_text(tmp_path, graph), quantize="none")
    assert macs_of(kernel) == 2 * 512 * (past + 1)
    # The new keys and values are loaded once, for the product and to be stored.
    assert bytes_of(kernel, p.Load) == 1024 + 2 * 256 + 2 * past * position_bytes
    assert bytes_of(kernel, p.Store) == 1024 + 2 * position_bytes
