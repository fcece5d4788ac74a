import sys

import pytest

import passlens
from passlens import PasslensError
from passlens.runtime.formats.reading import load_files
from passlens.runtime.formats.tokenizer_file import TokenizerFile
from passlens.runtime.inputs.text import top_tokens
from passlens.runtime.inputs.tokenizer import Tokenizer
from tests.formats.test_reading import zipped
from tests.language_models import save_with_tokenizer, successor, tokenizer_json

PLAIN, BERT = (Tokenizer(TokenizerFile("t", tokenizer_json(special=s))) for s in (False, True))
TEXTS = ["the cat sat", "cat"]


def read(model, text, tokenizer=PLAIN, **options):
    notes = []
    feeds = passlens.read_inputs(
        model, text=text, tokenizer=tokenizer, on_note=notes.append, **options
    )
    return {name: values.tolist() for name, values in feeds.items()}, " ".join(notes)


def test_an_encoders_batch_is_padded_on_the_right_and_pairs_have_types():
    model = successor(
        "int32[n,t] ids, bool[n,t] mask, int64[n,t] segment, int64[n,t] position", width=4
    )
    assert read(model, ["the ||| cat sat", "cat"], BERT)[0] == {
        "ids": [[2, 5, 3, 6, 7, 3], [2, 6, 3, 1, 1, 1]],
        "mask": [[1, 1, 1, 1, 1, 1], [1, 1, 1, 0, 0, 0]],
        "segment": [[0, 0, 0, 1, 1, 1], [0] * 6],
        "position": [[0, 1, 2, 3, 4, 5]] * 2,
    }


def test_a_decoders_batch_is_padded_on_the_left_and_its_cache_is_empty():
    model = successor(
        "int64[n,t] ids, int64[n,total] mask, int64[n,t] position_ids, float[n,p,9] past",
        ", float[n,total,9] present",
        "present = Concat<axis = 1>(past, logits)",
    )
    assert read(model, TEXTS)[0] == {
        "ids": [[5, 6, 7], [1, 1, 6]],
        "mask": [[1, 1, 1], [0, 0, 1]],
        "position_ids": [[0, 1, 2], [0, 0, 0]],
        "past": [[], []],
    }


def test_a_fixed_or_chosen_length_pads_or_cuts_and_says_so():
    feeds, note = read(successor("int64[1,4] ids"), "the cat sat", BERT)
    assert (feeds["ids"], "left out 1 token" in note) == ([[2, 5, 6, 3]], True)
    feeds, note = read(successor(), "cat", dims={"t": 3})
    assert (feeds["ids"], "Padded to 3 on the right." in note) == ([[6, 1, 1]], True)


def test_top_tokens_follow_the_last_real_token_or_fill_the_mask():
    feeds = passlens.read_inputs(model := successor(), text=[*TEXTS, "[MASK] sat"], tokenizer=PLAIN)
    (logits,) = passlens.InferenceSession(model).run(None, feeds)
    found = top_tokens(model, PLAIN, feeds, {"logits": logits, "hidden": logits[..., :4]})
    assert [(top.place, top.tokens[0][0]) for top in found] == [
        ("text 1, after 'sat'", "<b>down"),
        ("text 2, after 'cat'", "sat"),
        ("text 3, for '[MASK]'", "the"),
    ]


def test_the_tokenizer_is_found_one_folder_up_in_a_zip_and_in_an_upload(tmp_path):
    path = save_with_tokenizer(successor(), tmp_path)
    files = {"onnx/m.onnx": path.read_bytes(), "tokenizer.json": tokenizer_json()}
    for source in (path, zipped(files), load_files(files)[0]):
        assert passlens.load_tokenizer(source).decode([5, 6]) == "the cat"
    assert read(successor(), "sat", tmp_path)[0]["ids"] == [[7]]


def test_an_upload_never_takes_a_tokenizer_from_around_its_scratch_folder(tmp_path, monkeypatch):
    path = save_with_tokenizer(successor(), tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(PasslensError, match="there is none beside the model"):
        passlens.load_tokenizer(load_files({"m.onnx": path.read_bytes()})[0])


@pytest.mark.parametrize(
    ("model", "text", "message"),
    [
        (successor(rows=6), "the cat", "gives the id 6, but the model knows only 6 tokens"),
        (successor("int64[1,t] ids"), TEXTS, "takes 1 text, but was given 2"),
        (successor(), ["cat", " "], "Text 2 is empty"),
        ("sample:gemm_clip", "cat", "takes no token ids"),
        (
            successor("int64[n,t] ids, int64[n,t] position", nodes="p = Gather(table, position)"),
            "cat " * 10,
            "cannot take this text of 10 tokens",
        ),
    ],
)
def test_refusals(model, text, message):
    with pytest.raises(PasslensError, match=message):
        read(model, text)


def test_a_wrong_file_and_a_missing_extra_are_explained(monkeypatch):
    config = TokenizerFile("tokenizer_config.json", b'{"do_lower_case": true}')
    with pytest.raises(PasslensError, match="is not a usable tokenizer"):
        Tokenizer(config)
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(PasslensError, match=r'pip install "passlens\[text\]"'):
        Tokenizer(config)
