from pathlib import Path

import pytest

import passlens
from passlens import Editor, PasslensError
from passlens.runtime.editing.text import editable_text
from tests.editing.models import BRANCHES, CHAIN, RETRAINED, editor, model, result, version_1

VERSION_2 = Path(__file__).parent / "recipes" / "version_2.json"


def edited(source, *replacements):
    editing = editor(source)
    text = editable_text(editing.model)
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    editing.set_text(text)
    return editing


@pytest.mark.parametrize(
    ("replacements", "expected"),
    [
        ([("Neg", "Abs")], [1, 6]),
        ([("y = Neg (b)", "c = Mul (b, b)\n y = Neg (c)")], [-1, -36]),
        ([(" w = ", " v = "), ("(w, a)", "(v, a)")], [1, -6]),
        ([("{10,20}", "{10,30}")], [-8, -34]),
    ],
)
def test_a_recipe_keeps_what_the_text_did_not_change(replacements, expected):
    first = edited(CHAIN, *replacements)
    retrained = editor(RETRAINED.replace("0.5", "1.0"))
    retrained.replay(first.recipe())
    assert result(retrained, x=[[-2, 4]]) == [expected]
    assert retrained.warnings == ()
    again = editor(CHAIN)
    again.replay(first.recipe())
    assert again.model.to_proto() == first.model.to_proto()


def test_constants_inside_an_edited_subgraph_are_kept_too():
    source = BRANCHES.replace("t = Neg (x)", "k = Constant <value = float {3}> () t = Mul (x, k)")
    first = edited(source, ("r = Relu (t)", "r = Neg (t)"))
    retrained = editor(source.replace("{3}", "{5}"))
    retrained.replay(first.recipe())
    assert result(retrained, x=[1, 2], flag=False) == [-5, -10]


def test_a_change_to_a_node_that_is_gone_is_refused():
    other = editor(CHAIN.replace("a =", "z =").replace(" a)", " z)").replace(" a,", " z,"))
    with pytest.raises(PasslensError, match='node "a", which this model lacks'):
        other.replay(edited(CHAIN, ("0.5", "2")).recipe())


def test_a_version_2_file_replays():
    editing = editor(RETRAINED)
    editing.replay(VERSION_2)
    assert result(editing, x=[[-2, 4]]) == [[-9, -36]]


def test_a_version_1_text_warns_where_it_puts_old_weights_back(tmp_path):
    same, retrained = editor(CHAIN), editor(RETRAINED)
    same.replay(version_1(tmp_path))
    assert same.warnings == ()
    with pytest.warns(UserWarning, match='its own values into "w"'):
        retrained.replay(version_1(tmp_path))
    assert result(retrained, x=[[0, 0]]) == [[10, 20]]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("{10,20}", "{10,20,3}"),
        ("{10,20}", "{10}"),
        ("0.5", "1e999"),
        ("ir_version: 8", "ir_version: 99999999999999999999"),
        (": 18", ": 99"),
        ("y = Neg (b)", "k = Constant <value = float[2] {1}> () y = Neg (b)"),
        ("y = Neg (b)", 'y = Neg (b) #passlens\n#passlens 1 {"at": 3}'),
    ],
)
def test_every_error_has_its_line(old, new):
    text = editable_text(model(CHAIN))
    line = text[: text.index(old)].count("\n") + new.count("\n") + 1
    with pytest.raises(PasslensError, match=f"^Line {line}: "):
        editor(CHAIN).set_text(text.replace(old, new))


@pytest.mark.parametrize("name", ["then-branch", "1st", "float", "inf", "a b/é"])
def test_a_subgraph_of_any_name_is_saved_and_edited_as_text(name, tmp_path):
    proto = model(BRANCHES).to_proto()
    proto.graph.node[1].attribute[0].g.name = name
    passlens.load(proto).save(tmp_path / "m.onnxtxt")
    editing = Editor(tmp_path / "m.onnxtxt", verify=False)
    assert editing.model.to_proto() == proto
    editing.set_text(editable_text(editing.model).replace("0.5", "2"))
    assert editing.model.graph.nodes[1].attributes["then_branch"].name == name
