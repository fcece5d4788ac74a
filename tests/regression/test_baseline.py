import random
import re
from pathlib import Path

import pytest

from passlens.runtime.errors import PasslensError
from passlens.runtime.formats.reading import load
from passlens.runtime.graph.model import Graph, Model, Node, Value
from passlens.runtime.graph.tensor import SparseTensor, Tensor
from passlens.runtime.graph.value_types import (
    MapType,
    OpaqueType,
    OptionalType,
    SequenceType,
    SparseType,
    TensorType,
)
from passlens.runtime.passes.manager import optimize
from passlens.runtime.passes.trace import Trace
from passlens.runtime.regression.baseline import (
    Pipeline,
    format_baseline,
    parse_baseline,
    read_baseline,
    record,
)
from passlens.runtime.regression.canonical import Labeller, same_form
from passlens.runtime.regression.canonical_diff import diff_forms

FORMATS = Path(__file__).with_name("formats")
VERSION_1 = (FORMATS / "version1.baseline").read_text("utf-8")
TRAPS = sorted((Path(__file__).parents[1] / "traps").glob("*.onnxtxt"))


def test_version_1_still_reads_and_matches_its_model():
    baseline = parse_baseline(VERSION_1)
    assert baseline.pipeline == Pipeline(passes=("cse",))
    assert [name for name, _ in baseline.steps] == ["original", "cse"]
    model = load(FORMATS / "every_line.onnxtxt")
    assert same_form(baseline.steps[0][1], Labeller(model).form(model))


@pytest.mark.parametrize("source", ["sample:tiny_transformer", *TRAPS], ids=lambda s: Path(s).stem)
def test_what_is_written_reads_back(source):
    baseline = record(optimize(source), Pipeline("all", None, ("a b",), ("basic",), 2))
    assert parse_baseline(format_baseline(baseline)) == baseline


@pytest.mark.parametrize(
    "declared",
    [
        None,
        OpaqueType("a.b", "c.d"),
        TensorType(0, (2,)),
        TensorType(99),
        TensorType(1, ("-1", -2, None, "...", "3", "(n, m)", "2*unk__3")),
        SequenceType(None),
        MapType(7, OptionalType(SparseType(1, ("n",)))),
    ],
    ids=str,
)
def test_every_kind_of_type_and_attribute_reads_back(declared):
    attributes = {
        "floats": (1.0, -0.0, 1e-9, 1e20, float("inf"), float("nan")),
        "a b": ("", "x,]", "x" * 300),
        "tensors": (Tensor.of([0.1, 1e16]), Tensor.of([], bool), Tensor.of([float("nan")] * 9)),
        "sparse": SparseTensor(values=Tensor.of([2.0]), indices=Tensor.of([1]), shape=(4,)),
    }
    node = Node("@model", ("x", "", "nowhere"), ("y", "", "z"), attributes)
    graph = Graph("g", (node,), (Value("x", declared),), (Value("y", declared),))
    baseline = record(Trace(Model(graph, {"": 18}, 8)), Pipeline())
    assert parse_baseline(format_baseline(baseline)) == baseline


def test_other_names_give_the_same_file():
    proto = load("sample:tiny_transformer").to_proto()
    text = format_baseline(record(optimize(proto, "all"), Pipeline()))
    inner = [weight.name for weight in proto.graph.initializer]
    inner += [node.output[0] for node in proto.graph.node[:-1]]
    numbers = random.Random(0).sample(range(10**6), len(inner))
    names = dict(zip(inner, map(str, numbers), strict=True))
    for weight in proto.graph.initializer:
        weight.name = names[weight.name]
    for node in proto.graph.node:
        node.name = ""
        for values in (node.input, node.output):
            values[:] = [names.get(name, name) for name in values]
    assert format_baseline(record(optimize(proto, "all"), Pipeline())) == text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_checkout_on_windows_changes_nothing(tmp_path, encoding):
    (path := tmp_path / "b").write_bytes(VERSION_1.replace("\n", " \r\n").encode(encoding))
    assert read_baseline(path) == parse_baseline(VERSION_1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (VERSION_1, "", "does not start with"),
        ("baseline 1", "baseline 3", "version 3.*Upgrade"),
        ("\nend", "", "cut short"),
        ("step cse", "<<<<<<< HEAD", r"line \d+: it has a merge conflict"),
        ("passes=cse", "command=rm", "line 2: it is not a pipeline"),
        ("%Clip1 =", "%Clip2 =", "%Clip1, which nothing defines"),
        ("&w1 =", "&w9 =", "nothing defines &w1"),
    ],
    ids=lambda text: text[:12],
)
def test_damage_is_named(old, new, message):
    with pytest.raises(PasslensError, match=message):
        parse_baseline(VERSION_1.replace(old, new))


def fuzz(seed, rounds):
    """Yields the mutants that still read, after comparing each with the intact file."""
    rng, intact = random.Random(seed), parse_baseline(VERSION_1)
    pieces = re.findall(r"%?\w+|.", VERSION_1, re.DOTALL)
    spare = [*pieces, "", "", "9" * 30, "-1", "nan", "é", "\\Uffffffff", "\\ud800"]
    labels = [piece for piece in pieces if piece.startswith("%")]
    for _ in range(rounds):
        mutant = list(pieces)
        for at in rng.sample(range(len(pieces)), rng.randint(1, 2)):
            mutant[at] = rng.choice(labels if mutant[at] in labels else spare)
        try:
            baseline = parse_baseline("".join(mutant))
            for (_, form), (_, other) in zip(baseline.steps, intact.steps, strict=False):
                if not same_form(form, other):
                    diff = diff_forms(form, other)
                    assert diff.descriptions
                    yield diff
        except PasslensError:
            continue


def test_a_damaged_file_gives_a_difference_or_a_message():
    assert 20 < len(list(fuzz(0, 800))) < 800
