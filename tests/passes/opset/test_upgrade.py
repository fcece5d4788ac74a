import pytest

import passlens
from passlens.runtime.formats.text import parse_model
from passlens.runtime.passes.opset.upgrade import upgrade_model
from passlens.runtime.passes.opset.upgrade_operators import CannotUpgrade
from tests.oracle import assert_equivalent

CONSTANTS = """float[4] up = {1,1,1.5,2.5}, float[4] down = {1,1,0.7,0.6}, float[2] k = {1,2},
    float[4] both = {1,1,2,0.5}, float[0] none = {}, int64[4] sizes = {2,2,5,3},
    float[1,4] box = {0.5,0,3,2}, int64[1] first = {0}, int64[1,1,1,2] at = {3,1},
    float[1,1,1,2] new = {7,8}, float[2,1,2,2] w = {1,2,3,4,5,6,7,8},
    float root = {1.4142135}, float one = {1}, float half = {0.5}"""
GELU = "a = Div(x, root)  e = Erf(a)  b = Add(e, one)  c = Mul(x, b)  gelu = Mul(c, half)"
NORM = """m = ReduceMean<axes = [-1]>(x)  d = Sub(x, m)  q = Mul(d, d)
    v = ReduceMean<axes = [-1]>(q)  r = Sqrt(v)  norm = Div(d, r)"""
ATTENTION = """t = Transpose<perm = [0,1,3,2]>(x)  s = MatMul(x, t)
    p = Softmax<axis = 3>(s)  attended = MatMul(p, x)"""


def model_at(opset, body, rank=4, functions=""):
    return parse_model(f"""<ir_version: 8, opset_import: ["" : {opset}, "local" : 1]>
        g (float[2,2,4,4] x, bool flag) => (float[{",".join("?" * rank)}] y)
        <{CONSTANTS}> {{ {body} }}
        {functions}""")


@pytest.mark.parametrize("target", [14, 21])
@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, "y = BatchNormalization<spatial = 1>(x, k, k, k, k)"),
        (7, 'y = Upsample<scales = [1.0, 1.0, 1.5, 2.5], mode = "nearest">(x)'),
        (9, 'y = Upsample<mode = "linear">(x, up)'),
        (9, "y = Slice<starts = [1, -3], ends = [99, -1], axes = [2, 3]>(x)"),
        (9, "y = Slice<starts = [1], ends = [2]>(x)"),
        (9, "y, i = TopK<k = 2>(x)"),
        (9, "y, mask = Dropout<ratio = 0.3>(x)"),
        (9, "y = Scatter<axis = 3>(x, at, new)"),
        (10, "y = Clip<max = 0.5>(x)"),
        (10, "y = Pad<pads = [0,0,1,0,0,0,0,2], value = 1.5>(x)"),
        (10, 'y = Pad<pads = [0,0,1,0,0,0,0,2], mode = "reflect">(x)'),
        (10, "y = Resize(x, up)"),
        (10, "y = Resize(x, down)"),
        (10, 'y = Resize<mode = "linear">(x, both)'),
        (10, "y = RoiAlign<output_height = 2, output_width = 2>(x, box, first)"),
        (10, "y = ConvTranspose<strides = [2, 2], pads = [1,0,0,1]>(x, w)"),
        (11, "y = Resize(x, none, none, sizes)"),
        (11, "y = Softmax(x)"),
        (11, "y = LogSoftmax<axis = -2>(x)"),
        (11, "y = Hardmax<axis = 0>(x)"),
        (11, "y = Softmax<axis = 3>(x)"),
        (11, "u = Unsqueeze<axes = [0, -1]>(x)  s = Squeeze<axes = [0]>(u)  y = Squeeze(s)"),
        (11, "a, b = Split<axis = 2, split = [1, 3]>(x)  c, y = Split<axis = -1>(b)"),
        (11, "a = ReduceSum<axes = [1]>(x)  b = ReduceL2<axes = [-1]>(a)  y = ReduceMax(b)"),
        (
            11,
            """y = If(flag) <then_branch = t () => (float[?,?,?,?] a) { a = Softmax(x) },
                  else_branch = e () => (float[?,?,?,?] b) { b = ReduceMean<axes = [2]>(x) }>""",
        ),
    ],
)
def test_each_operator_keeps_its_meaning(opset, body, target):
    model = model_at(opset, body)
    upgraded, _ = upgrade_model(model, target)
    assert upgraded.opset == target
    assert_equivalent(model, upgraded)


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (16, "g = Transpose<perm = [0,2,3,1]>(x)  y = GridSample(x, g)"),
        (16, 'g = Transpose<perm = [0,2,3,1]>(x)  y = GridSample<mode = "bicubic">(x, g)'),
        (17, "g = Transpose<perm = [0,2,3,1]>(x)  y = DFT(g)"),
    ],
)
def test_newer_operators_keep_their_meaning(opset, body):
    model = model_at(opset, body)
    assert_equivalent(model, upgrade_model(model, 23)[0])


@pytest.mark.parametrize(
    ("opset", "body", "words"),
    [
        (6, "y = Relu(x)", "only between opsets"),
        (7, "y = BatchNormalization<spatial = 0>(x, k, k, k, k)", "spatial=0"),
        (9, "y, a, b, c, d = BatchNormalization(x, k, k, k, k)", "outputs of training"),
        (9, "a, y = Dropout(x)", "returns its mask"),
        (9, "y = ImageScaler(x)", "is no operator of opset 9"),
        (10, "y = Resize(x, both)", "rounds one way"),
        (10, 'y = ConvTranspose<auto_pad = "SAME_UPPER">(x, w)', "its own padding"),
        (10, "a = local.Unknown(x)  y = Clip<min = 0.0>(a)", "element type"),
        (
            11,
            'y = Resize<coordinate_transformation_mode = "tf_half_pixel_for_nn">(x, none, up)',
            "tf_half_pixel_for_nn",
        ),
        (18, "y = GroupNormalization<num_groups = 2>(x, k, k)", "differently from opset 21"),
        (18, "y = RandomNormalLike(x)", "no longer load in onnxruntime"),
    ],
)
def test_what_is_unsure_is_refused(opset, body, words):
    with pytest.raises(CannotUpgrade, match=words):
        upgrade_model(model_at(opset, body), 23)


def test_a_declared_shape_that_the_new_opset_contradicts_is_refused():
    model = parse_model("""<ir_version: 9, opset_import: ["" : 19]>
        g (float[1,1,5] x) => (float[1,1,4] y) {
          y = MaxPool<kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1>(x)
        }""")
    with pytest.raises(CannotUpgrade, match="onnx would reject"):
        upgrade_model(model, 23)


def test_functions_rise_with_the_model():
    function = """<domain: "local", opset_import: ["" : 11]>
        F <axes> (a) => (c) {{ b = ReduceMean<{}>(a)  c = Softmax(b) }}"""
    model = model_at(11, "y = local.F(x)", functions=function.format("axes = [2]"))
    upgraded, _ = upgrade_model(model, 20)
    assert upgraded.functions[0].opsets[""] == 20
    assert_equivalent(model, upgraded)
    model = model_at(11, "y = local.F<axes = [2]>(x)", 4, function.format("axes: ints = @axes"))
    with pytest.raises(CannotUpgrade, match='in the function "F"'):
        upgrade_model(model, 20)


def test_constants_of_ir_version_3_do_not_become_defaults():
    model = parse_model("""<ir_version: 3, opset_import: ["" : 7]>
        g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}> { y = Add(x, w) }""")
    proto = upgrade_model(model, 17)[0].to_proto()
    assert (proto.ir_version, [value.name for value in proto.graph.input]) == (8, ["x"])


@pytest.mark.parametrize(
    ("body", "opset", "counts"),
    [
        ("y = Relu(x)", 11, {"Relu": 1}),
        (f"{NORM}  y = Add(norm, m)", 11, None),
        ("h = HardSigmoid<alpha = 0.1666667>(x)  y = Mul(x, h)", 14, {"HardSwish": 1}),
        (f"{NORM}  y = Relu(norm)", 17, {"LayerNormalization": 1, "Relu": 1}),
        (f"{NORM} {GELU} y = Max(norm, gelu)", 20, {"LayerNormalization": 1, "Gelu": 1, "Max": 1}),
        (f"{ATTENTION}  y = Relu(attended)", 23, {"Attention": 1, "Relu": 1}),
    ],
)
def test_level_all_rises_only_as_far_as_a_fusion_needs(body, opset, counts):
    model = model_at(11, body)
    assert passlens.optimize(model, "extended").model.opset == 11
    result = passlens.optimize(model, "all").model
    assert result.opset == opset
    assert result.op_counts() == (counts or model.op_counts())
    assert_equivalent(model, result)


def test_the_step_keeps_ids_and_weights_and_says_what_changed():
    trace = passlens.optimize(model_at(11, f"{GELU}  y = ReduceSum<axes = [1]>(gelu)"), "all")
    (step,) = (step for step in trace.steps if step.name == "raise_opset" and step.changed)
    before, after = step.before.graph, step.after.graph
    assert [node.id for node in after.nodes] == [node.id for node in before.nodes]
    assert all(after.initializers[name] is kept for name, kept in before.initializers.items())
    assert [rewrite.reason for rewrite in step.rewrites] == [
        "The opset rose from 11 to 20, for fuse_gelu (1).",
        'ReduceSum "y": from opset 13, axes = [1] is an input.',
    ]


def test_an_obstacle_to_one_opset_leaves_the_lower_ones():
    body = f"{GELU} {ATTENTION}  noise = RandomNormalLike(x)  y = Sum(gelu, attended, noise)"
    trace = passlens.optimize(model_at(11, body), "all")
    assert (trace.model.opset, trace.model.op_counts()["Gelu"]) == (20, 1)
    miss = next(m for step in trace.steps if step.name == "raise_opset" for m in step.refusals)
    assert miss.reason.startswith('The opset cannot rise from 11 to 23: RandomNormalLike "noise"')
    assert miss.node.label == "noise"
