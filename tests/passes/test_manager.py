from dataclasses import replace

import pytest

import passlens
from passlens import Node, PasslensError, Patch, op, rule
from passlens.runtime.formats.text import parse_model
from passlens.runtime.graph.model import Graph, Model, Value
from passlens.runtime.graph.value_types import TensorType
from passlens.runtime.passes.catalog import PASSES, find_rule
from passlens.runtime.passes.history import node_histories
from tests.oracle import assert_equivalent


def parse(text, opset=18):
    return parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]>\n{text}')


MESSY = parse("""
g (float[N,2,3] x, bool c) => (float[3,N,2] y) {
  two = Constant<value_float = 2.0>()  four = Mul(two, two)  a = Identity(x)  b = Mul(a, four)
  t = Transpose<perm = [1, 2, 0]>(b)  u = Transpose<perm = [1, 2, 0]>(t)  dead = Exp(u)
  y = If(c) <then_branch = p () => (float[3,N,2] r) { i = Identity(u)  r = Relu(i) },
             else_branch = q () => (float[3,N,2] s) { s = Neg(u) }>
}""")

GELU = """
g (float[N,4] x) => (float[N,4] y) <float r = {1.4142135}, float one = {1}, float half = {0.5}> {
  a = Div(x, r)  b = Erf(a)  c = Add(b, one)  d = Mul(x, c)  y = Mul(d, half)
}"""


def node_named(model, label):
    return next(node for node in model.graph.walk() if node.label == label)


def test_steps_join_up_and_say_what_went_and_came():
    trace = passlens.optimize(MESSY)
    assert [step.before for step in trace.steps] == [MESSY, *(s.after for s in trace.steps[:-1])]
    for step in trace.steps:
        ids = {node.id for node in step.before.graph.walk()}
        for rewrite in step.rewrites:
            ids = ids - {node.id for node in rewrite.removed} | {node.id for node in rewrite.added}
            assert find_rule(rewrite.rule).doc
        assert ids == {node.id for node in step.after.graph.walk()}
        assert step.changed == bool(step.rewrites)


def test_every_prefix_of_a_step_is_a_working_model():
    for step in passlens.optimize(MESSY).steps:
        for count in range(1, len(step.rewrites) + 1):
            assert_equivalent(MESSY, step.after_rewrites(count))


def test_a_pass_never_sees_the_same_model_twice():
    seen = [(step.name, step.before) for step in passlens.optimize(MESSY).steps]
    assert len(set(seen)) == len(seen)


def test_cse_merges_a_whole_repeated_chain_in_one_step():
    chains = " ".join(f"{c}{at + 1} = Sin({c}{at})" for c in "ab" for at in range(30))
    body = f"a0 = Cos(x)  b0 = Cos(x)  {chains}  y = Add(a30, b30)"
    trace = passlens.optimize(parse(f"g (float[2] x) => (float[2] y) {{ {body} }}"), passes=["cse"])
    assert [len(step.rewrites) for step in trace.steps] == [31, 0]


def test_level_none_does_nothing():
    trace = passlens.optimize(MESSY, "none")
    assert (trace.model, trace.steps) == (MESSY, ())


def test_passes_run_in_the_given_order_and_are_reported_as_they_end():
    seen = []
    trace = passlens.optimize(MESSY, passes=["cse", "lift_constants"], on_step=seen.append)
    assert [step.name for step in seen[:2]] == ["cse", "lift_constants"]
    assert tuple(seen) == trace.steps


def test_raising_the_opset_is_a_pass_that_can_be_left_out():
    model = parse(GELU)
    assert passlens.optimize(model, "all").model.op_counts() == {"Gelu": 1}
    others = [p.name for p in PASSES if p.name != "raise_opset"]
    assert passlens.optimize(model, "all", passes=others).model is model
    trace = passlens.optimize(model, passes=["raise_opset", "fuse_activations"])
    assert (trace.model.opset, trace.model.op_counts()) == (20, {"Gelu": 1})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"passes": ["fold_constant"]}, 'Did you mean "fold_constants"'),
        ({"passes": ["remove_identity"]}, 'a rule, not a pass. Did you mean "remove_no_ops"'),
        ({"passes": "cse"}, "takes a list"),
        ({"level": "extnded"}, 'Did you mean "extended"'),
        ({"rules": rule(op("Relu"))(len)}, r"rules=\[len\]"),
        ({"rules": [len]}, "is not a rule"),
    ],
)
def test_bad_arguments_are_explained(arguments, message):
    with pytest.raises(PasslensError, match=message):
        passlens.optimize(MESSY, **arguments)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Relu(y)  y = Relu(a)", "cycle"),
        ("y = Relu(x)  y = Neg(x)", "a second time"),
        ("y = Relu(ghost)", "nothing defines"),
        ("t = Transpose<perm = 3>(x)  y = Relu(t)", "perm"),
    ],
)
def test_a_broken_model_is_refused_with_its_problem(body, message):
    with pytest.raises(PasslensError, match=message):
        passlens.optimize(parse(f"g (float[2] x) => (float[2] y) {{ {body} }}"))


def test_nodes_out_of_order_are_optimized():
    model = parse("g (float[2] x) => (float[2] y) { y = Neg(b)  b = Identity(a)  a = Relu(x) }")
    assert [n.op for n in passlens.optimize(model).model.graph.nodes] == ["Relu", "Neg"]


def test_rules_that_undo_each_other_come_to_an_end():
    @rule(op(("Relu", "Abs")))
    def flip(match):
        other = "Abs" if match.root.op == "Relu" else "Relu"
        return Patch("Flipped.", add=[replace(match.root, op_type=other)])

    model = parse("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    assert not passlens.optimize(model, passes=["flip"], rules=[flip]).converged


def test_a_long_chain_needs_no_recursion():
    count, kind = 3000, TensorType(1, ("N",))
    nodes = [Node("Tanh", (f"v{at}",), (f"v{at + 1}",)) for at in range(count)]
    nodes.append(Node("Cast", (f"v{count}",), ("y",), {"to": 1}))
    model = Model(Graph("g", (*nodes,), (Value("v0", kind),), (Value("y", kind),)), {"": 18}, 10)
    assert passlens.optimize(model, passes=["remove_no_ops"]).model.op_counts() == {"Tanh": count}


def test_inlined_functions_leave_the_model():
    model = parse_model("""<ir_version: 10, opset_import: ["" : 18, "lab" : 1]>
        g (float[2] x) => (float[2] y) { y = lab.Twice(x) }
        <domain: "lab", opset_import: ["" : 18]> Twice (a) => (b) { b = Add(a, a) }""")
    assert passlens.optimize(model).model.functions == ()


def test_history_of_a_removed_and_of_a_changed_node():
    trace = passlens.optimize(MESSY)
    (gone,) = node_histories(trace)[node_named(MESSY, "i").id]
    assert (gone.kind, trace.steps[gone.step_index].name) == ("removed", "remove_no_ops")
    (merged,) = node_histories(trace)[node_named(MESSY, "u").id]
    assert (merged.kind, [node.label for node in merged.related]) == ("changed", ["t"])
    assert node_histories(trace)[node_named(MESSY, "s").id] == []


def test_history_links_a_fused_node_with_its_parts():
    model = parse(GELU, opset=20)
    trace = passlens.optimize(model)
    (gelu,) = trace.model.graph.nodes
    (born,) = node_histories(trace)[gelu.id]
    assert (born.kind, set(born.related)) == ("added", set(model.graph.nodes))
    assert node_histories(trace)[node_named(model, "b").id][-1].related == (gelu,)


def test_history_follows_a_node_out_of_its_branch():
    model = parse("""g (float[2] x) => (float[2] y) <bool c = {1}> {
        y = If(c) <then_branch = p () => (float[2] r) { r = Relu(x) },
                   else_branch = q () => (float[2] s) { s = Neg(x) }> }""")
    trace = passlens.optimize(model)
    assert [e.kind for e in node_histories(trace)[node_named(model, "r").id]] == ["changed"]
    assert [e.kind for e in node_histories(trace)[node_named(model, "s").id]] == ["removed"]


def test_a_node_knows_why_it_was_not_fused():
    model = parse(GELU)
    trace = passlens.optimize(model)
    (miss,) = {miss.node.id: miss for step in trace.steps for miss in step.refusals}.values()
    assert miss.node.id in {node.id for node in model.graph.nodes}
    assert "needs opset 20: use level all" in miss.reason


def test_skip_leaves_out_a_pass_or_one_of_its_rules():
    def ran(*skip):
        steps = passlens.optimize(MESSY, skip=skip).steps
        return {step.name for step in steps}, {r.rule for step in steps for r in step.rewrites}

    passes, rules = ran()
    assert "fold_constants" in passes
    assert {"remove_identity", "merge_transposes"} <= rules
    passes, rules = ran("fold_constants", "remove_identity")
    assert "fold_constants" not in passes
    assert "remove_no_ops" in passes
    assert "merge_transposes" in rules
    assert not {"remove_identity", "fold_constant_node"} & rules
    with pytest.raises(PasslensError, match='Did you mean "remove_identity"'):
        ran("remove_identiy")
    with pytest.raises(PasslensError, match="takes a list"):
        passlens.optimize(MESSY, skip="cse")
