"""Real inputs for the quantization benchmark, as FOLDER/{calibration,evaluation}/KIND/N.npz.

The texts are sentences of Python's language reference, and the images are parts of the photographs
that come with scikit-image. No sentence or photograph is in both folders.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from PIL import Image

import passlens
from benchmarks.recent_models import SMOLLM
from passlens.runtime.formats.hub import HubFile

PARTS = ("calibration", "evaluation")
TOKENIZERS = {"text": "sentence-transformers/all-MiniLM-L6-v2", "prompts": SMOLLM}
SENTENCES = 64
PHOTOGRAPHS = {
    "calibration": ("chelsea.png", "rocket.jpg", "camera.png", "brick.png", "ihc.png", "grass.png"),
    "evaluation": ("astronaut.png", "coffee.png", "motorcycle_left.png", "coins.png"),
}
CROPS = ((0, 0, 1, 1), (0, 0, 0.7, 0.7), (0.3, 0.3, 1, 1), (0.2, 0.1, 0.8, 0.7))


def sample_folder(root: Path, part: str, kind: str, model: Path) -> Path:
    """It is filled on first use. `kind` is "images", or one of TOKENIZERS."""
    if not (folder := root / part / kind).exists():
        samples = list(images(part) if kind == "images" else texts(part, kind, model))
        folder.mkdir(parents=True)
        for number, feeds in enumerate(samples):
            np.savez(folder / f"{number:03}.npz", **feeds)
    return folder


def texts(part: str, kind: str, path: Path) -> Iterator[dict[str, Any]]:
    prose = " ".join(" ".join(topics.values()).split())
    sentences = sorted(set(re.findall(r"[A-Z][a-z]+ [A-Za-z ,'-]{50,220}\.", prose)))
    start, model = PARTS.index(part) * SENTENCES, passlens.load(path)
    file = HubFile.parse(f"hf://{TOKENIZERS[kind]}/tokenizer.json").download()
    tokenizer = passlens.load_tokenizer(model, file)
    for sentence in np.random.default_rng(0).permutation(sentences)[start : start + SENTENCES]:
        yield passlens.read_inputs(model, text=str(sentence), tokenizer=tokenizer)


def images(part: str) -> Iterator[dict[str, Any]]:
    import skimage

    for name in PHOTOGRAPHS[part]:
        picture = Image.open(Path(skimage.__file__).with_name("data") / name).convert("RGB")
        for crop in CROPS:
            pixels = picture.crop(tuple(np.multiply(crop, picture.size * 2))).resize((224, 224))
            scaled = (np.asarray(pixels) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
            yield {"pixel_values": scaled.transpose(2, 0, 1)[None].astype(np.float32)}
