import pytest

import passlens
from passlens import PasslensError
from passlens.runtime.formats.text import parse_model
from passlens.runtime.passes.catalog import find_rule
from passlens.runtime.passes.user_rules import load_rules
from tests.oracle import assert_equivalent

MODEL = parse_model("""<ir_version: 10, opset_import: ["" : 18]>
g (float[N] x) => (float[N] y) { n = Neg(x)  i = Identity(n)  a = Abs(i)  y = Sqrt(a) }""")

RULE = '''from passlens import Node, Patch, Refusal, op, rule

@rule(op("Abs", op("Neg", "x")))
def {name}(match):
    """The sign is lost anyway."""
    node, x = match.root, match.value("x")
    return {answer}
'''
SKIP_NEG = 'Patch("No Neg.", remove=[node], add=[Node("Abs", (x,), node.outputs)])'


def rules_from(tmp_path, answer=SKIP_NEG, name="abs_of_neg", text=None):
    path = tmp_path / "mine.py"
    path.write_text(RULE.format(answer=answer, name=name) if text is None else text)
    return load_rules(path)


def test_a_rule_runs_among_the_built_in_passes(tmp_path):
    rules = rules_from(tmp_path)
    trace = passlens.optimize(MODEL, rules=rules)
    assert trace.model.op_counts() == {"Abs": 1, "Sqrt": 1}
    assert_equivalent(MODEL, trace.model)
    assert [step.name for step in trace.steps if step.changed] == ["remove_no_ops", "abs_of_neg"]
    assert "The sign is lost" in find_rule("abs_of_neg", rules).source


def test_a_rule_can_only_ask_questions():
    model = parse_model("""<ir_version: 10, opset_import: ["" : 18]>
        g (float[N] x) => (float[N] y) <float k = {2}> { m = Mul(x, k)  y = Elu(m) }""")
    seen = []

    @passlens.rule(passlens.op("Elu", passlens.op("Mul", "x", "k", as_="mul")))
    def look(match):
        seen.append(match)

    passlens.optimize(model, "none", rules=[look])
    match, graph = seen[0], seen[0].graph
    answers = {
        "attribute": graph.attribute(match.root, "alpha") == 1,
        "constant": graph.constant(match.value("k")) == 2,
        "consumers": graph.consumers("m") == [match.root],
        "elem_type": graph.elem_type("m") == 1,
        "fresh": graph.fresh("m") == "m_1",
        "opset": graph.opset == 18,
        "producer": graph.producer("m") is match["mul"],
        "shape": graph.shape("m") == ("N",),
    }
    assert answers == {name: True for name in dir(graph) if not name.startswith("_")}
    assert not graph.constant("k").flags.writeable
    assert ("mul" in match, "add" in match) == (True, False)


@pytest.mark.parametrize("arguments", [("Pow", "x", 2), ("Clip", ..., "x"), (None,), ((),)])
def test_a_faulty_pattern_is_refused(arguments):
    with pytest.raises(PasslensError, match=r"op\("):
        passlens.op(*arguments)


def test_an_edited_file_is_read_again(tmp_path):
    rules_from(tmp_path, name="one")
    assert [rule.name for rule in rules_from(tmp_path, name="two")] == ["two"]


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ("1 / 0", 'rule "abs_of_neg" failed on Abs "a" at line 7 of mine.py: ZeroDivisionError'),
        ("node", "it returned Node, not a Patch"),
        ("Patch([node])", "is a sentence"),
        ('Patch("No.", [node])', "takes 2 positional arguments"),
        ('Patch("No.", remove=node)', "Patch.remove takes a list of nodes"),
        ('Patch("No.", add=[Node("Abs", x, node.outputs)])', "tuples of value names"),
        ('Patch("No.", rewire={node: x})', "maps value names"),
        ('Patch("No.")', "changes nothing"),
        ('match["missing"]', 'There is no name "missing"'),
        ('Patch("No.", remove=[node], add=[Node("Abs", ("y",), ("a",))])', '"abs_of_neg".*cycle'),
    ],
)
def test_a_faulty_rule_is_named(tmp_path, answer, message):
    with pytest.raises(PasslensError, match=message):
        passlens.optimize(MODEL, rules=rules_from(tmp_path, answer))


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ('Patch("No.", remove=[node])', 'is also read by Sqrt "y"'),
        ('Patch("No.", remove=[node], add=[Node("Abss", (x,), ("a",))])', 'Did you mean "Abs"'),
        ('Patch("No.", remove=[node], rewire={"a": "ghost"})', "nothing defines"),
        ('Patch("No.", add=[Node("Abs", (x,), ("y",))])', "defined twice"),
    ],
)
def test_an_unsafe_patch_is_a_near_miss(tmp_path, answer, reason):
    trace = passlens.optimize(MODEL, rules=rules_from(tmp_path, answer))
    step = next(step for step in trace.steps if step.name == "abs_of_neg")
    assert not step.changed
    assert reason in step.refusals[0].reason


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def f(:", "at line 1 of mine.py: SyntaxError"),
        ("\nimport no_such_module", "at line 2 of mine.py: ModuleNotFoundError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("x = 1", "defines no rule"),
        ("from passlens import rule\n@rule\ndef f(match): pass", "A rule needs a pattern"),
    ],
)
def test_a_faulty_file_is_named(tmp_path, text, message):
    with pytest.raises(PasslensError, match=message):
        rules_from(tmp_path, text=text)


def test_a_missing_file_and_a_taken_name(tmp_path):
    with pytest.raises(PasslensError, match="Cannot read the rule file"):
        load_rules(tmp_path / "absent.py")
    with pytest.raises(PasslensError, match='"cse" is taken'):
        passlens.optimize(MODEL, rules=rules_from(tmp_path, name="cse"))
