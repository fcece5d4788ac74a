"""A tiny tokenizer, and models that take its ids."""

import json

import numpy as np

from tests.models import text_model

WORDS = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", "the", "cat", "sat", "<b>down"]


def tokenizer_json(*, special=False):
    """With `special`, it frames texts as BERT's does. Its stored padding must go unused."""

    def frame(*parts):
        kinds = {True: "SpecialToken", False: "Sequence"}
        return [{kinds[id in WORDS]: {"id": id, "type_id": type_id}} for id, type_id in parts]

    single = frame(("[CLS]", 0), ("A", 0), ("[SEP]", 0))
    template = {
        "type": "TemplateProcessing",
        "single": single,
        "pair": single + frame(("B", 1), ("[SEP]", 1)),
        "special_tokens": {
            word: {"id": word, "ids": [WORDS.index(word)], "tokens": [word]} for word in WORDS[2:4]
        },
    }
    padding = {"strategy": {"Fixed": 64}, "direction": "Right", "pad_to_multiple_of": None}
    vocab = {word: id for id, word in enumerate(WORDS)}
    settings = {
        "version": "1.0",
        "added_tokens": [],
        "padding": padding | {"pad_id": 1, "pad_type_id": 0, "pad_token": "[PAD]"},
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "post_processor": template if special else None,
        "model": {"type": "WordLevel", "vocab": vocab, "unk_token": "[UNK]"},
    }
    return json.dumps(settings).encode()


def successor(inputs="int64[n,t] ids, int64[n,t] mask", outputs="", nodes="", rows=9, width=None):
    """Its likeliest token after each word is the next in `WORDS`. A `width` makes it an encoder."""
    width = width or rows
    table = ", ".join(map(str, (np.roll(np.eye(rows, width), 1, 1) * 5).ravel()))
    return text_model(
        f"""g ({inputs}) => (float[n,t,{width}] logits{outputs})
        <float[{rows},{width}] table = {{{table}}}> {{ logits = Gather(table, ids) {nodes} }}"""
    )


def save_with_tokenizer(model, folder):
    (folder / "onnx").mkdir()
    (folder / "tokenizer.json").write_bytes(tokenizer_json())
    model.save(path := folder / "onnx" / "model.onnx")
    return path
