import json
import random
from pathlib import Path

import numpy as np
import pytest

from passlens import Editor, GraphBuilder, PasslensError
from passlens.runtime.editing.edit import KINDS
from tests.editing.models import BRANCHES, CHAIN, editor, result

VERSION_1 = Path(__file__).parent / "recipes" / "version_1.json"


def recipe(*entries, **fields):
    return json.dumps({"format": "passlens-recipe", "version": 1, "steps": entries, **fields})


def test_a_version_1_file_replays_and_has_every_edit():
    editing = Editor()
    editing.replay(VERSION_1)
    assert result(editing, counts=[[-2, 4], [1, 0]]) == [[-3, 1], [3, -1]]
    assert {rewrite.rule for step in editing.steps for rewrite in step.rewrites} == KINDS.keys()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recipe_saved_on_windows(encoding):
    editing = Editor()
    editing.replay(VERSION_1.read_text("utf-8").replace("\n", "\r\n").encode(encoding))
    assert len(editing.steps) == 23


def test_a_fresh_export_keeps_its_own_weights():
    first = editor(CHAIN)
    first.weight_to_input("w")
    first.delete_node(first.model.graph.nodes[-1])
    first.input_to_weight("w")
    retrained = editor(CHAIN.replace("10, 20", "1, 2").replace("[leak] a =", "p = Abs (x) a ="))
    retrained.replay(first.recipe())
    assert result(retrained, x=[[2, 2]]) == [[3, 4]]


def test_a_name_that_now_means_another_op_is_refused_and_nothing_is_replayed():
    first = editor(CHAIN)
    first.rename_node("leak", "first")
    first.delete_node("y")
    other = editor(CHAIN.replace("Neg", "Abs"))
    with pytest.raises(PasslensError, match=r'Step 2 .* made on a Neg, but finds Abs "y"'):
        other.replay(first.recipe())
    assert (other.steps, other.undone, other.staged) == ((), (), None)


def test_every_kind_of_value_is_kept_exactly():
    branch = GraphBuilder().subgraph()
    branch.output(branch.node("Neg", "x"))
    first = editor(BRANCHES)
    first.add_node("If", "flag", then_branch=branch, else_branch=branch)
    first.add_node("Constant", value_floats=[0.1, float("inf")])
    arrays = [np.float32([0.1, -0.0]), np.float32([np.nan]), np.float16([0.1]), np.array(["é", ""])]
    arrays += [np.uint64([2**64 - 1]), np.int64([2**63 - 1]), np.zeros((0, 2)), np.array([True])]
    for number, array in enumerate([*arrays, np.arange(2000.0)]):
        first.add_weight(f"w{number}", array)
    second = editor(BRANCHES)
    second.replay(first.recipe())
    assert second.model.to_proto().SerializeToString() == first.model.to_proto().SerializeToString()
    assert '"values": [0.1, -0.0]' in first.recipe()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not JSON"),
        (b"\n", "is empty"),
        (recipe(version="1"), 'Write "version": 1'),
        ("{}", "not a recipe"),
        (recipe(version=3), "Upgrade passlens"),
        (recipe(steps=None), "no list"),
        (recipe({"edit": "delete_nod"}), 'Step 1 .*Did you mean "delete_node"'),
        (recipe({"edit": "delete_node"}), '"node" of delete_node is missing'),
        (recipe({"edit": "delete_node", "node": 3}), '"node" of delete_node cannot be 3'),
        (recipe({"edit": "delete_node", "node": "y", "reconect": 0}), '"reconnect"'),
        (recipe({"edit": "rename_node", "node": "y", "name": "\ud800"}), "not valid Unicode"),
        (recipe({"edit": "set_weight", "name": "w", "values": {"onnx": "!"}}), "damaged"),
        (recipe({"edit": "remove_output", "name": "y", "together": []}), '"together"'),
        ({"steps": []}, "not dict"),
        ("missing.json", "no file"),
    ],
)
def test_a_bad_recipe_says_why(text, message):
    with pytest.raises(PasslensError, match=message):
        editor(CHAIN).replay(text)


ODD = [None, True, 0, -1, 1.5, 10**30, "", "x", "y", [], [[]], ["y"], {}, {"onnx": ""}, "\0"]


def mutate(data, rng):
    """Replace or drop one member somewhere in `data`."""
    key = rng.choice(list(data) if isinstance(data, dict) else range(len(data)))
    if isinstance(data[key], dict | list) and data[key] and rng.random() < 0.8:
        mutate(data[key], rng)
    elif rng.random() < 0.2:
        del data[key]
    else:
        data[key] = rng.choice(ODD)


@pytest.mark.parametrize("seed", range(4))
def test_a_mutated_recipe_replays_or_is_refused(seed):
    rng, refused = random.Random(seed), 0
    for _ in range(60):
        if rng.random() < 0.3:
            content = bytearray(VERSION_1.read_bytes())
            content[rng.randrange(len(content))] = rng.randrange(256)
        else:
            document = json.loads(VERSION_1.read_text("utf-8"))
            mutate(rng.choice(document["steps"]), rng)
            content = json.dumps(document).encode()
        editing = Editor(verify=False)
        try:
            editing.replay(bytes(content))
        except PasslensError:
            refused += 1
            assert editing.steps == ()
    assert refused > 30
