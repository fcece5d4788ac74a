import numpy as np
import pytest

import passlens
from passlens import PasslensError
from tests.models import text_model

PIPELINE = """g (float[n,1] width_cm_, string[n,1] site, int64[n] count) => (float[n,1] y)
    { y = Neg(width_cm_) }"""


def read(text, model=PIPELINE):
    notes = []
    feeds = passlens.read_inputs(text_model(model), text.encode(), on_note=notes.append)
    return {name: values.tolist() for name, values in feeds.items()}, " ".join(notes)


@pytest.mark.parametrize(
    "text",
    [
        "width_cm_,site,count\n5.5,north,1\n4.25,007,2\n",
        "COUNT;Site;Width (cm)\r\n1;north;5,5\r\n\r\n2;007;4,25\r\n;;\r\n",
        'Survey, site by site\n\n,"site",count,width cm,label\n0,north,1,5.5,"a,b"\n1,007,2,4.25\n',
        "sep=|\nsite | count | width_cm_\nnorth | 1 | 5.5\n# moved\n007 | 2 | 4.25\n",
        "site\tcount\twidth_cm_\nnorth\t1\t5.5\n007\t2\t4.25\nTotal\t3\t9.75\n",
        "site  count width_cm_\nnorth 1 5.5\nsite count width_cm_\n007   2 4.25\n",
        '[{"Site": "north", "count": 1, "width cm": 5.5}, '
        '{"width cm": 4.25, "count": 2, "Site": "007"}]',
    ],
)
def test_columns_go_by_their_names_however_the_table_was_saved(text):
    expected = {"width_cm_": [[5.5], [4.25]], "site": [["north"], ["007"]], "count": [1, 2]}
    assert read(text)[0] == expected


def test_the_note_says_what_was_used_dropped_and_missing():
    feeds, note = read("Title\nid,SITE,width_cm_\n7,north,\n8,west,2\n")
    np.testing.assert_equal(feeds, {"site": [["north"], ["west"]], "width_cm_": [[np.nan], [2]]})
    assert note == (
        'Used 2 rows, and the columns "SITE" for "site", "width_cm_". Left out column 1 ("id"), '
        'line 1 ("Title"). It has no column for "count". "width_cm_" is NaN where its value is '
        "missing, on line 3."
    )


def test_categories_take_the_models_spelling_or_are_named_as_unknown():
    model = text_model(
        """g (float[n] a, string[n] site) => (float[n,2] y)
        { y = ai.onnx.ml.OneHotEncoder<cats_strings = ["west", "s\u00fcd"]>(site) }""",
        domains=("ai.onnx.ml",),
    )
    notes, table = [], "a,site\n1,WEST\n2,su\u0308d\n3,west.\n"
    feeds = passlens.read_inputs(model, table.encode(), on_note=notes.append)
    assert feeds["site"].tolist() == ["west", "s\u00fcd", "west."]
    assert 'read "WEST"' in notes[1]
    assert 'no category "west."' in notes[2]


def test_an_exact_name_settles_inputs_that_differ_only_in_case():
    model = "g (float[n] a, float[n] A) => (float[n] y) { y = Add(a, A) }"
    assert read("A,a\n1,2\n", model)[0] == {"A": [1], "a": [2]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("site,count\nnorth,1\nwest,x\n", 'Line 3, column 2 is "x", not a number'),
        ("site,count\nnorth,\n", "Line 2, column 2 is empty"),
        ("site,count\nnorth,1.5\n", "whole numbers only"),
        ("site,width_cm_\nnorth,5,5\n", "Line 2 has 3 values, but line 1 names 2"),
        ("site;width_cm_\nnorth;1.234\n", "ambiguous"),
        ("Site,SITE,count\na,b,1\n", 'Columns 1 and 2 are both named like "site"'),
        ("site,width_cm_\nnorth,1\nSource: survey\n", 'Line 3 holds only "Source: survey"'),
        ("site,count\n", "no rows below"),
        ("5.5,north,1\n", "put those names above their columns"),
        ('[{"site": "a", "count": 1}, {"site": "b"}]', 'Record 1 has no "count"'),
    ],
)
def test_what_is_unclear_is_refused_with_its_place(text, message):
    with pytest.raises(PasslensError, match=message):
        read(text)
