"""Models for the compiler's tests and its benchmark."""

import random
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from gpnpu_perf.npu.kernel import program as p

LIGHT_FOLDER = Path(onnx.__file__).parent / "backend/test/data/light"
LIGHT = (
    "bvlc_alexnet",
    "densenet121",
    "inception_v1",
    "inception_v2",
    "resnet50",
    "shufflenet",
    "squeezenet",
    "vgg19",
    "zfnet512",
)
MINILM_DIMS = {"batch_size": 1, "sequence_length": 128}


def light(name):
    return LIGHT_FOLDER / f"light_{name}.onnx"


def download_minilm(file):
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"))


def from_text(folder, graph, opset=18, **weights):
    """Save a graph in ONNX's text syntax. Each weight is a shape, and has no data."""
    header = f'<ir_version: 9, opset_import: ["" : {opset}, "com.microsoft" : 1, "acme" : 1]>'
    model = onnx.parser.parse_model(f"{header} model {graph}")
    for name, shape in weights.items():
        model.graph.initializer.add(name=name, dims=shape, data_type=TensorProto.FLOAT)
    path = folder / "model.onnx"
    path.write_bytes(model.SerializeToString())
    return path


def transformer(folder, tokens, width, heads, hidden=0, layers=1, packed=False):
    """Attention with its projections. With `hidden`, whole layers: norms, residuals and all."""
    weights, lines, x = {}, [], "x"

    def product(result, source, rows, columns):
        weights.update({f"w{result}": (rows, columns), f"b{result}": (columns,)})
        lines.append(f"m{result} = MatMul ({source}, w{result})")
        lines.append(f"{result} = Add (m{result}, b{result})")

    def norm(result, source):
        weights[f"g{result}"] = (width,)
        lines.append(f"{result} = LayerNormalization ({source}, g{result})")
        return result

    for n in range(layers):
        source = norm(f"n{n}", x) if hidden else x
        if packed:
            product(f"qkv{n}", source, width, 3 * width)
            lines.append(f"q{n}, k{n}, v{n} = Split <axis=2, num_outputs=3> (qkv{n})")
        for name, axes in (("q", "0,2,1,3"), ("k", "0,2,3,1"), ("v", "0,2,1,3")):
            if not packed:
                product(f"{name}{n}", source, width, width)
            lines.append(f"r{name}{n} = Reshape ({name}{n}, heads)")
            lines.append(f"t{name}{n} = Transpose <perm=[{axes}]> (r{name}{n})")
        lines.append(f"s{n} = MatMul (tq{n}, tk{n})  p{n} = Softmax (s{n})")
        lines.append(f"a{n} = MatMul (p{n}, tv{n})  ta{n} = Transpose <perm=[0,2,1,3]> (a{n})")
        lines.append(f"ra{n} = Reshape (ta{n}, flat)")
        product(f"o{n}", f"ra{n}", width, width)
        x, given = f"o{n}", x
        if hidden:
            lines.append(f"mid{n} = Add ({given}, {x})")
            product(f"up{n}", norm(f"nmid{n}", f"mid{n}"), width, hidden)
            lines.append(f"h{n} = Relu (up{n})")
            product(f"down{n}", f"h{n}", hidden, width)
            lines.append(f"{(x := f'x{n}')} = Add (mid{n}, down{n})")
    graph = f"""(float[batch,{tokens},{width}] x) => (float[] {x})
        <int64[4] heads = {{0,0,{heads},{width // heads}}}, int64[3] flat = {{0,0,{width}}}>
        {{ {" ".join(lines)} }}"""
    return from_text(folder, graph, **weights)


def with_random_weights(source, target):
    """A copy of a model whose external weights are missing, which a runtime can run."""
    model, rng = onnx.load(source, load_external_data=False), np.random.default_rng(0)
    for tensor in model.graph.initializer:
        if tensor.data_location == TensorProto.EXTERNAL:
            shape = tuple(tensor.dims)
            values = rng.standard_normal(shape, np.float32) / np.sqrt(np.prod(shape[1:]))
            tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float32), tensor.name))
    clips = (node for node in model.graph.node if node.op_type == "Clip")
    limits = {name: 6.0 * index for node in clips for index, name in enumerate(node.input[1:])}
    for node in model.graph.node:
        if node.op_type == "Constant" and node.output[0] in limits:
            node.attribute[0].t.CopyFrom(
                numpy_helper.from_array(np.float32(limits[node.output[0]]))
            )
    onnx.save(model, target)
    return target


def quantized(source, target, form):
    """What onnxruntime's quantizer makes of a model: QDQ, QOperator or dynamic."""
    from onnxruntime import quantization

    if form == "dynamic":
        quantization.quantize_dynamic(source, target)
        return target
    (given,) = onnx.load(source).graph.input
    shape = [dim.dim_value for dim in given.type.tensor_type.shape.dim]
    samples = iter([{given.name: np.random.default_rng(0).standard_normal(shape, np.float32)}])

    class Samples(quantization.CalibrationDataReader):
        def get_next(self):
            return next(samples, None)

    quantization.quantize_static(source, target, Samples(), quantization.QuantFormat[form])
    return target


def random_network(seed, path):
    """Branching convolutions, with tensors from a few bytes to a few megabytes."""
    rng = random.Random(seed)
    shapes = {"x": (rng.choice([1, 2]), rng.choice([1, 3, 24]), *[rng.choice([5, 28, 56])] * 2)}
    nodes, weights = [], []

    def add(op, inputs, shape, **attributes):
        name = f"t{len(nodes)}"
        nodes.append(helper.make_node(op, inputs, [name], **attributes))
        shapes[name] = shape

    def weight(*shape):
        weights.append(TensorProto(name=f"w{len(weights)}", dims=shape, data_type=1))
        return weights[-1].name

    for _ in range(rng.randint(1, 14)):
        source = rng.choice(list(shapes)[-3:])
        batch, channels, side, _ = shape = shapes[source]
        peer = rng.choice([name for name in shapes if shapes[name] == shape])
        match rng.choice(["conv"] * 4 + ["Add", "Concat", "MatMul", "pool", "Softmax", "slice"]):
            case "conv":
                width, taps = rng.choice([1, 7, 48, 160]), rng.choice([1, 3])
                inputs = [source, weight(width, channels, taps, taps), weight(width)]
                add("Conv", inputs, (batch, width, side, side), pads=[taps // 2] * 4)
            case "Concat":
                add("Concat", [source, peer], (batch, 2 * channels, side, side), axis=1)
            case "pool" if side > 1:
                half = (batch, channels, side // 2, side // 2)
                add("MaxPool", [source], half, kernel_shape=[2, 2], strides=[2, 2])
            case "slice":
                add("Slice", [source], (batch, 1, side, side), starts=[0], ends=[1], axes=[1])
            case "Add" | "MatMul" as op:
                add(op, [source, peer], shape)
            case _:
                add("Softmax", [source], shape)
    results = dict.fromkeys([nodes[-1].output[0], *(rng.choice(nodes).output[0] for _ in "ab")])
    graph = helper.make_graph(
        nodes,
        "random",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shapes["x"])],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in results],
        weights,
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 9)]), path)
    return path


def steps_of(kernel, kind):
    return [step for step in kernel.program if isinstance(step, kind)]


def macs_of(kernel):
    return sum(step.macs for step in steps_of(kernel, p.Compute))


def bytes_of(kernel, kind):
    return sum(step.nbytes for step in steps_of(kernel, kind))


def floor_of(kernel, machine):
    """The cycles below which no schedule can go, from the kernel's totals alone."""
    return max(
        bytes_of(kernel, p.Load) / machine.read_rate,
        bytes_of(kernel, p.Store) / machine.write_rate,
        macs_of(kernel) / (machine.pes * machine.macs_per_pe),
    )
