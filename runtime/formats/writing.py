"""Saving models, in the form that the file's extension names."""

from __future__ import annotations

import itertools
import os
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import IO

from google.protobuf import json_format, text_format
from google.protobuf.message import EncodeError
from onnx import TensorProto

from passlens.runtime.errors import ModelError, PasslensError
from passlens.runtime.formats.atomic import replacing, write_file
from passlens.runtime.formats.external import models_reading
from passlens.runtime.formats.streaming import serialized_pieces
from passlens.runtime.formats.text import print_model
from passlens.runtime.graph.encoding import encode_model, mark_external, raw_bytes
from passlens.runtime.graph.model import Model
from passlens.runtime.graph.statistics import stored_tensors
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.limits import MB

INLINE_BYTES = 1900 * MB
"""Protobuf ends at 2 GB, and the graph needs room too."""
SMALLEST_EXTERNAL_BYTES = 1024
"""Shapes and other small constants stay in the model, where shape inference can read them."""
ALIGNMENT = 4096

_TEXT_FORMS: dict[str, Callable[[Model], str]] = {
    **dict.fromkeys((".onnxtxt", ".onnxtext"), print_model),
    **dict.fromkeys((".json", ".onnxjson"), lambda m: json_format.MessageToJson(m.to_proto())),
    **dict.fromkeys(
        (".textproto", ".txtpb", ".pbtxt", ".prototxt"),
        lambda m: text_format.MessageToString(m.to_proto()),
    ),
}


def needs_data_file(model: Model) -> bool:
    return sum(t.nbytes for t in stored_tensors(model) if not t.unavailable) > INLINE_BYTES


def save(model: Model, path: str | os.PathLike[str]) -> None:
    if not isinstance(path, str | os.PathLike):
        raise PasslensError(
            f"save takes a path, not a {type(path).__name__}. "
            "For the bytes, use to_proto().SerializeToString()."
        )
    target = Path(os.path.expanduser(path))  # noqa: PTH111  As `load` does. It never raises.
    suffix = target.suffix.lower()
    if suffix in _TEXT_FORMS:
        if needs_data_file(model):
            raise ModelError(f"The model is too large for {suffix}. Save it as .onnx.")
        write_file(target, _TEXT_FORMS[suffix](model))
    elif suffix == ".zip":
        with replacing(target) as file:
            _write_zip(model, f"{target.stem}.onnx", file)
    elif needs_data_file(model):
        _save_with_data(model, target)
    else:
        with replacing(target) as file:
            file.writelines(serialized_pieces(model))


def download_name(model: Model, stem: str) -> str:
    return f"{stem}.zip" if needs_data_file(model) else f"{stem}.onnx"


def download_bytes(model: Model) -> bytes:
    """The model as one file: plain ONNX, or a zip with its data file if it needs one."""
    if not needs_data_file(model):
        return b"".join(serialized_pieces(model))
    with tempfile.TemporaryFile() as file:
        _write_zip(model, "model.onnx", file)
        file.seek(0)
        return file.read()


def _save_with_data(model: Model, target: Path) -> None:
    """The data goes under a name not yet taken, so the old pair is whole until the new one is."""
    paths = (target.parent / name for name in _data_names(model, target.name))
    data = next(path for path in paths if not os.path.lexists(path) and not models_reading(path))
    superseded = [path for path in _own_data_files(target) if path.name not in _awaited(model)]
    try:
        with replacing(target) as model_file, replacing(data) as data_file:
            model_file.write(_write_data(model, data.name, data_file))
    except PasslensError:
        data.unlink(missing_ok=True)
        raise
    for old in superseded:
        if not models_reading(old):  # A copy of the old model may be the one that was opened.
            with suppress(OSError):  # Windows keeps a file that is still mapped.
                old.unlink()


def _data_names(model: Model, model_name: str) -> Iterator[str]:
    names = (f"{model_name}.{n}.data" if n else f"{model_name}.data" for n in itertools.count())
    awaited = _awaited(model)
    return (name for name in names if name not in awaited)


def _awaited(model: Model) -> set[str]:
    """The files that missing weights name. In a new one of that name they would find others'."""
    missing = (TensorProto.FromString(t.rest) for t in stored_tensors(model) if t.unavailable)
    entries = (entry for proto in missing for entry in proto.external_data)
    return {PureWindowsPath(entry.value).name for entry in entries if entry.key == "location"}


def _own_data_files(target: Path) -> list[Path]:
    """The data files that an earlier save to `target` made, and that it still names."""
    if not target.is_file() or target.stat().st_size > 256 * MB:
        return []
    content = target.read_bytes()
    return [
        path
        for path in target.parent.glob("*.data")
        if path.name.startswith(f"{target.name}.") and path.name.encode() in content
    ]


def _write_zip(model: Model, name: str, file: IO[bytes]) -> None:
    location = next(_data_names(model, name))
    with zipfile.ZipFile(file, "w") as archive:
        with archive.open(location, "w", force_zip64=True) as data_file:
            serialized = _write_data(model, location, data_file)
        archive.writestr(name, serialized)


def _write_data(model: Model, location: str, file: IO[bytes]) -> bytes:
    """Stream the weights into `file`, and return the serialized model that points at them."""
    end = 0

    def divert(tensor: Tensor, proto: TensorProto) -> bool:
        nonlocal end
        is_text = tensor.elem_type == TensorProto.STRING
        if is_text or tensor.unavailable or tensor.nbytes < SMALLEST_EXTERNAL_BYTES:
            return False
        end += file.write(bytes(-end % ALIGNMENT))
        mark_external(proto, location=location, offset=end, length=tensor.nbytes)
        end += file.write(raw_bytes(tensor))
        return True

    try:
        return encode_model(model, divert).SerializeToString()
    except EncodeError as error:
        raise ModelError("Even without its weights, the model is over ONNX's 2 GB.") from error
