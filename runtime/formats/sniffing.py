"""File type detection from the first bytes."""

from __future__ import annotations

import re

import onnx

from passlens.runtime.formats.textfile import decode_text

_FIELDS = "|".join(onnx.ModelProto.DESCRIPTOR.fields_by_name)
_COMMENTS = r"(?:\s|#[^\n\r]*+)*+"
_TEXT_FORMS = {
    "JSON": re.compile(r"\s*\{\s*[\"}]"),
    "textproto": re.compile(rf"{_COMMENTS}(?:{_FIELDS})\s*[:{{]"),
    "ONNX text": re.compile(rf"{_COMMENTS}(?:<{_COMMENTS}(?:\w+\s*:|>)|(?:\w+|\"[^\"]*\")\s*\()"),
}

LFS_POINTER = b"version https://git-lfs"
PYTORCH = "is a PyTorch file. Export the model with torch.onnx.export, and open the .onnx file."
KERAS = "is a Keras or HDF5 file. Convert it with tf2onnx, and open the .onnx file."
_SIGNATURES = {
    rb"\s*\Z": "is empty. Download or export it again.",
    LFS_POINTER: "is a Git LFS pointer, not the model. Run `git lfs pull`.",
    rb"\x80[\x02-\x05]": PYTORCH,
    rb".{4}\0{4}\{\s*\"": (
        "is a safetensors file, which holds weights but no graph. Export the model to ONNX."
    ),
    rb".{4}TFL3": "is a TFLite model. Convert it with tf2onnx, and open the .onnx file.",
    rb".{4}ORTM": "is in onnxruntime's .ort format. Open the .onnx file that it was made from.",
    rb"\x89HDF": KERAS,
    rb"GGUF": "is a GGUF file, not ONNX. Export the original model to ONNX.",
    rb"\x93NUMPY": "is a NumPy array. It can be an input, but it is not a model.",
    rb"\x1f\x8b|BZh|\xfd7zXZ|7z\xbc\xaf|.{257}ustar": "is an archive. Unpack it, or make it a zip.",
}


def text_form(data: bytes) -> str | None:
    """Which of ONNX's text forms `data` starts like, if any."""
    if data.startswith(b"\x08"):
        return None
    head = decode_text(data[: 2**16])
    return next((form for form, start in _TEXT_FORMS.items() if start.match(head)), None)


def explain_foreign(data: bytes) -> str | None:
    """What the file is and what to do about it, to follow its name in a sentence."""
    head = data[:1024]
    if re.match(r"(?i)\s*<(!doctype html|!--|html|head|body)", decode_text(head)):
        return (
            "is an HTML page, not a model. Download the file itself, by its raw or download link."
        )
    return next(
        (say for start, say in _SIGNATURES.items() if re.match(start, head, re.DOTALL)), None
    )


def looks_truncated(data: bytes) -> bool:
    """A binary model starts with its IR version, a small number."""
    return len(data) > 1 and data[0] == 0x08 and data[1] < 64
