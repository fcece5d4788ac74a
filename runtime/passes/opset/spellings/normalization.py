"""The normalizations, in means and square roots."""

from __future__ import annotations

from onnx import TensorProto

from passlens.runtime.passes.opset.builder import Builder, CannotSpell
from passlens.runtime.passes.opset.spelling import spelling


def normalize(
    build: Builder, x: str, axes: list[int], epsilon: float, *, centered: bool = True
) -> tuple[str, str, str]:
    """`x` normalized, in its own type, and its mean and deviation in float32 or wider."""
    own, wide = build.elem_type, build.working_type()
    x, mean = build.cast(x, own, wide), ""
    if centered:
        mean = build("ReduceMean", x, axes=axes)
        x = build("Sub", x, mean)
    variance = build("ReduceMean", build("Pow", x, 2.0), axes=axes)
    deviation = build("Sqrt", build("Add", variance, epsilon))
    return build.cast(build("Div", x, deviation), wide, own), mean, deviation


def scale_and_shift(build: Builder, x: str, scale: str, bias: str) -> str:
    scaled = build("Mul", x, scale)
    return build("Add", scaled, bias) if bias else scaled


def _trailing_axes(build: Builder) -> list[int]:
    axis = build.get("axis", -1)
    return list(range(axis if axis < 0 else axis - build.rank(build.node.inputs[0]), 0))


@spelling("LayerNormalization")
def spell_out_layer_norm(build: Builder) -> list[str]:
    """LayerNormalization subtracts the mean and divides by the deviation, in float32 at least."""
    x, scale, bias = build.inputs(3)
    y, mean, deviation = normalize(build, x, _trailing_axes(build), build.get("epsilon", 1e-5))
    y = build.cast(y, build.type_of(x), build.type_of(scale))
    results = [scale_and_shift(build, y, scale, bias)]
    if build.wants(1) or build.wants(2):
        stash = build.get("stash_type", TensorProto.FLOAT)
        statistics = (mean, build("Reciprocal", deviation))
        results += (build.cast(value, build.elem_type, stash) for value in statistics)
    return results


@spelling("RMSNormalization SimplifiedLayerNormalization")
def spell_out_rms_norm(build: Builder) -> str:
    """RMSNormalization divides by the root of the mean square, in float32 at least."""
    x, scale = build.inputs(2)
    epsilon = build.get("epsilon", 1e-5)
    y, _, _ = normalize(build, x, _trailing_axes(build), epsilon, centered=False)
    return build("Mul", build.cast(y, build.type_of(x), build.type_of(scale)), scale)


def _per_channel(build: Builder, value: str) -> str:
    return build("Reshape", value, [-1] + [1] * (build.rank(build.node.inputs[0]) - 2))


@spelling("InstanceNormalization")
def spell_out_instance_norm(build: Builder) -> str:
    """InstanceNormalization normalizes each channel over its spatial axes."""
    x, scale, bias = build.inputs(3)
    y, _, _ = normalize(build, x, list(range(2, build.rank(x))), build.get("epsilon"))
    return scale_and_shift(build, y, _per_channel(build, scale), _per_channel(build, bias))


@spelling("GroupNormalization")
def spell_out_group_norm(build: Builder) -> str:
    """GroupNormalization normalizes the channels of each group together."""
    x, scale, bias = build.inputs(3)
    grouped = build("Reshape", x, [0, build.get("num_groups"), -1])
    y, _, _ = normalize(build, grouped, [2], build.get("epsilon"))
    if build.graph.opset < 21:  # Then there was a scale for each group.
        columns = (build("Reshape", value, [-1, 1]) for value in (scale, bias))
        return build("Reshape", scale_and_shift(build, y, *columns), build("Shape", x))
    y = build("Reshape", y, build("Shape", x))
    return scale_and_shift(build, y, _per_channel(build, scale), _per_channel(build, bias))


@spelling("BatchNormalization")
def spell_out_batch_norm(build: Builder) -> str:
    """At inference, BatchNormalization is one factor and one offset for each channel."""
    if build.get("training_mode") or any(build.node.outputs[1:]) or not build.get("spatial", 1):
        raise CannotSpell("is set up for training")
    x, *parameters = build.node.inputs
    own, wide = build.type_of(x), build.working_type()
    scale, bias, mean, variance = (build.cast(p, build.type_of(p), wide) for p in parameters)
    factor = build("Div", scale, build("Sqrt", build("Add", variance, build.get("epsilon"))))
    offset = build("Sub", bias, build("Mul", mean, factor))
    factor, offset = (_per_channel(build, value) for value in (factor, offset))
    return build.cast(scale_and_shift(build, build.cast(x, own, wide), factor, offset), wide, own)


@spelling("Softmax LogSoftmax")
def spell_out_softmax(build: Builder) -> str:
    """Softmax is Exp over its sum, shifted by the maximum so that Exp cannot overflow."""
    (x,), axis = build.node.inputs, build.get("axis")
    axes = [axis] if build.graph.opset >= 13 else _trailing_axes(build)
    shifted = build("Sub", x, build("ReduceMax", x, axes=axes))
    weights = build("Exp", shifted)
    total = build("ReduceSum", weights, axes=axes)
    if build.node.op == "Softmax":
        return build("Div", weights, total)
    return build("Sub", shifted, build("Log", total))


@spelling("GlobalAveragePool GlobalMaxPool")
def spell_out_global_pool(build: Builder) -> str:
    """A global pool is a reduction over the spatial axes."""
    (x,) = build.node.inputs
    reduction = "ReduceMax" if build.node.op == "GlobalMaxPool" else "ReduceMean"
    return build(reduction, x, axes=list(range(2, build.rank(x))))
