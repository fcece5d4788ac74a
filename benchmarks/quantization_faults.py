"""Whether `passlens diff` tells quantization noise from faults, in onnxruntime's quantized models.

Each model is quantized in each form. The sound result must show no fault. Then one mistake at a
time is planted in a layer drawn at random, and only that layer or its reader may be blamed.
"""

import argparse
import logging
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

import passlens
from benchmarks.tables import print_table
from passlens.runtime.checking.quantized.analysis import errors_by_layer
from passlens.runtime.checking.quantized.forms import Operand, operands_of
from passlens.runtime.execution.runs import Run
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.graph.wiring import Wiring

FORMS = ("qdq", "qoperator", "dynamic", "nbits", "float16")


def quantized_by_onnxruntime(model, form, samples=(), **options):
    from onnxruntime import quantization as peer

    class Reader(peer.CalibrationDataReader):
        feeds = iter(samples)

        def get_next(self):
            return next(self.feeds, None)

    if form == "float16":
        from onnxruntime.transformers.float16 import convert_float_to_float16

        return passlens.load(convert_float_to_float16(model.to_proto(), keep_io_types=True))
    if form == "nbits":
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        quantizer = MatMulNBitsQuantizer(
            model.to_proto(), block_size=32, is_symmetric=True, accuracy_level=4
        )
        quantizer.process()
        return passlens.load(quantizer.model.model)
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "float.onnx"), Path(folder, "quantized.onnx")
        model.save(source)
        if form == "dynamic":
            peer.quantize_dynamic(source, result, **{"per_channel": True, **options})
        else:
            layout = peer.QuantFormat.QDQ if form == "qdq" else peer.QuantFormat.QOperator
            options = {"per_channel": True, "activation_type": peer.QuantType.QUInt8, **options}
            peer.quantize_static(source, result, Reader(), quant_format=layout, **options)
        return passlens.load(result.read_bytes())


def weights_in(model):
    """Each quantized weight, as its reader and the names of its data, scale and zero point."""
    stored = model.graph.initializers
    for node in model.graph.nodes:
        for operand in operands_of(node):
            if node.op_type == "MatMulInteger":
                operand = operand._replace(scale=operand.data.replace("_quantized", "_scale"))
            weight = stored.get(operand.data)
            if not weight or len(weight.shape) < 2:
                continue
            if operand.scale in stored or weight.array.dtype == np.float16:
                yield node, operand


def activations_in(model):
    """Each reader of an activation that was quantized with a stored scale."""
    for node in model.graph.nodes:
        for operand in operands_of(node):
            stored = model.graph.initializers
            if operand.scale in stored and Wiring(model).producer(operand.data):
                yield node, operand


def with_values(model, name, change, only_for=None):
    """`model` with an initializer changed, for all its readers or for one."""
    old = model.graph.initializers[name].array
    new, nodes = Tensor.of(np.asarray(change(old.copy())).astype(old.dtype)), model.graph.nodes
    if only_for:
        inputs = tuple(f"{it} planted" if it == name else it for it in only_for.inputs)
        nodes = tuple(replace(n, inputs=inputs) if n is only_for else n for n in nodes)
        name += " planted"
    weights = {**model.graph.initializers, name: new}
    return replace(model, graph=replace(model.graph, nodes=nodes, initializers=weights))


def plant(model, kind, node, operand: Operand):
    """`model` with one mistake at `node`, or None if that kind does not suit it."""
    stored = model.graph.initializers
    data, scale, zero = (stored.get(name) for name in operand)
    square = data and len(data.shape) >= 2 and data.shape[0] == data.shape[1] > 1
    if kind == "weight scale x1.25":
        return with_values(model, operand.scale or operand.data, lambda it: it * 1.25)
    if kind == "one channel's scale x4" and scale and scale.size > 1:
        rows = scale.array.reshape(node.attributes.get("N", scale.size), -1)
        factors = np.where(np.arange(len(rows)) == rows.sum(1).argmax(), 4, 1)[:, None]
        return with_values(model, operand.scale, lambda it: (rows * factors).reshape(it.shape))
    if kind == "scales in reverse" and scale and scale.size > 1:
        return with_values(model, operand.scale, np.flip)
    if kind == "weight zero point +8" and zero:
        return with_values(model, operand.zero_point, lambda it: it + 8, node)
    if kind == "transposed weight" and square and node.op_type != "MatMulNBits":
        return with_values(model, operand.data, lambda it: it.swapaxes(0, 1))
    if kind == "wrong axis" and square and node.op == "DequantizeLinear" and scale.size > 1:
        moved = replace(node, attributes={"axis": 1 - node.attributes.get("axis", 1) % 2})
        nodes = tuple(moved if it is node else it for it in model.graph.nodes)
        return replace(model, graph=replace(model.graph, nodes=nodes))
    if kind == "swapped nibbles" and node.op_type == "MatMulNBits":
        return with_values(model, operand.data, lambda it: it << 4 | it >> 4)
    if kind == "read with scale x1.25":
        return with_values(model, operand.scale, lambda it: it * 1.25, node)
    if kind == "read with zero point +8" and zero:
        return with_values(model, operand.zero_point, lambda it: it ^ 8, node)
    if kind == "range / 16":
        return with_values(model, operand.scale, lambda it: it / 16)
    if kind == "range x32":
        return with_values(model, operand.scale, lambda it: it * 32)
    return None


KINDS = dict.fromkeys(
    (
        "weight scale x1.25",
        "one channel's scale x4",
        "scales in reverse",
        "weight zero point +8",
        "transposed weight",
        "wrong axis",
        "swapped nibbles",
    ),
    weights_in,
) | dict.fromkeys(
    ("read with scale x1.25", "read with zero point +8", "range / 16", "range x32"), activations_in
)


def planted(model, kind, random):
    """The faulty model and the node of the mistake, or None."""
    sites = list(KINDS[kind](model))
    for at in random.permutation(len(sites)):
        if faulty := plant(model, kind, *sites[at]):
            return faulty, sites[at][0]
    return None


def is_near(model, node, tensor, hops=8):
    """Whether `tensor` is what `node` reads, or is made within a few nodes after it."""
    wiring, values = Wiring(model), {*node.inputs[:1], *node.outputs}
    for _ in range(hops):
        values |= {out for name in values for n in wiring.consumers(name) for out in n.outputs}
    return tensor in values or tensor in node.inputs


def row(name, original, form, samples, feeds, repeats, log):
    source = (
        original if form in ("dynamic", "nbits", "float16") else passlens.optimize(original).model
    )
    sound = quantized_by_onnxruntime(source, form, samples)

    def faults(model):
        return errors_by_layer(Run(original, feeds), Run(model, feeds), generated=False)

    clean, counts, random = faults(sound), Counter(), np.random.default_rng(0)
    for kind in [*KINDS] * repeats:
        if not (found := planted(sound, kind, random)):
            continue
        errors = faults(found[0])
        right = [it for it in errors.faults if is_near(found[0], found[1], it.partner)]
        counts.update(planted=1, found=bool(right), strays=len(errors.faults) - len(right))
        said = right[0].explanation if right else f"MISSED, at {errors.accuracy.sqnr:.1f} dB"
        log(f"{name} {form}, {kind} at {found[1]}: {len(errors.faults)} blamed. {said}")
    return {
        "Model": f"{name}, {form}",
        "Layers": len(clean.layers),
        "False alarms": len(clean.faults),
        "Planted": counts["planted"],
        "Found": counts["found"],
        "Other layers blamed": counts["strays"],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("samples", type=Path, help="a folder of .npz files; the last is scored")
    parser.add_argument("--forms", nargs="+", default=FORMS, choices=FORMS)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--verbose", action="store_true")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    *samples, feeds = (dict(np.load(path)) for path in sorted(args.samples.glob("*.npz")))
    original, log = passlens.load(args.model), print if args.verbose else lambda line: None
    rows = [
        row(args.model.stem, original, form, samples, feeds, args.repeats, log)
        for form in args.forms
    ]
    print_table("Faults in quantized models", rows)


if __name__ == "__main__":
    main()
