"""Loading models from paths, bytes, samples and the hub, in each of ONNX's formats."""

from __future__ import annotations

import json
import os
import re
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import TypeAlias

import onnx
from google.protobuf import json_format, message, text_format

from passlens.runtime.errors import (
    LimitError,
    ModelError,
    PasslensError,
    one_line,
    unknown_name,
)
from passlens.runtime.formats.archive import is_model_name, is_zip, pick_model, unzip
from passlens.runtime.formats.external import DataFiles, inside
from passlens.runtime.formats.hub import HubFile, OnProgress, is_hub_address
from passlens.runtime.formats.sniffing import explain_foreign, looks_truncated, text_form
from passlens.runtime.formats.text import parse_proto
from passlens.runtime.formats.textfile import check_file, decode_text, read_bytes
from passlens.runtime.formats.tokenizer_file import FindTokenizer, tokenizer_finder, tokenizer_near
from passlens.runtime.graph.decoding import decode_model
from passlens.runtime.graph.model import Model
from passlens.sample_models import SAMPLES

Source: TypeAlias = Model | onnx.ModelProto | bytes | str | os.PathLike[str]

SAMPLE_PREFIX = "sample:"


class _Unrecognized(ModelError):
    """Bytes that are no model, and no other known kind of file."""


def load(source: Source, *, on_progress: OnProgress | None = None) -> Model:
    """Open a model from bytes, an `onnx.ModelProto`, a path, `sample:NAME` or a hub address.

    A file may be binary, ONNX text, JSON, textproto, or a zip of a model and its data files.
    `on_progress(fraction, text)` follows a download.
    """
    if isinstance(source, Model):
        return source
    if isinstance(source, onnx.ModelProto):
        if not source.HasField("graph"):
            raise ModelError("The ModelProto is empty: it holds no graph.")
        return decode_model(source)
    if isinstance(source, bytes | bytearray | memoryview):
        if is_zip(data := bytes(source)):
            return load_files({"model.zip": data})[0]
        return decode_model(_parse(data, "The data"))
    if isinstance(source, str) and is_hub_address(source):
        remote = HubFile.parse(source, on_progress)
        model = _load_file(path := remote.download(), DataFiles(path, remote.download_beside))
        return _with_tokenizer(model, replace(remote, on_progress=None).download_tokenizer)
    if isinstance(source, str) and source.startswith(SAMPLE_PREFIX):
        if (name := source.removeprefix(SAMPLE_PREFIX)) not in SAMPLES:
            raise unknown_name("sample", name, SAMPLES)
        return _load_file(SAMPLES[name].path)
    if isinstance(source, str) and re.match(r"https?://", source):
        raise ModelError(
            "Only Hugging Face's web addresses can be opened. Download the file first."
        )
    if not isinstance(source, str | os.PathLike):
        raise ModelError(f"A model is a path, bytes or a ModelProto, not {type(source).__name__}.")
    model = _load_file(path := Path(os.path.expanduser(source)))  # noqa: PTH111  It never raises.
    return _with_tokenizer(model, partial(tokenizer_near, Path(os.path.abspath(path))))  # noqa: PTH100


def source_name(source: str) -> str:
    """The name of the file that a path or an address leads to."""
    return (
        HubFile.parse(source).path.name
        if is_hub_address(source)
        else re.split(r"[/\\]", source)[-1]
    )


def load_files(files: Mapping[str, bytes]) -> tuple[Model, str]:
    """Open the one model among `files`, which include its data. Returns its name as well."""
    with _scratch_folder() as folder:
        for name, data in files.items():
            try:
                (Path(folder) / PureWindowsPath(name).name).write_bytes(data)
            except (OSError, ValueError) as error:
                raise ModelError(f'Cannot take the file "{name}": {one_line(error)}') from error
        path = pick_model(Path(folder), "The upload")
        try:
            model = _load_file(path, _matched_by_name(path))
        except _Unrecognized as error:
            if is_model_name(path.name):
                raise
            raise ModelError(
                f'"{path.name}" is not an ONNX model. If it holds weights, add their model too.'
            ) from error
        return _with_unpacked_tokenizer(model, path, Path(folder)), path.name


def _with_tokenizer(model: Model, find: FindTokenizer) -> Model:
    tokenizer_finder.known.setdefault(model, find)
    return model


def _with_unpacked_tokenizer(model: Model, path: Path, folder: Path) -> Model:
    """It is read at once, as the folder will be gone."""
    found = tokenizer_near(path, folder)
    return _with_tokenizer(model, lambda: found) if found else model


def _matched_by_name(model: Path) -> DataFiles:
    """An upload has no subfolders, so a location's last part must do."""
    claimed: dict[str, Path] = {}

    def locate(location: str) -> Path:
        path = inside(model.parent, location)
        if claimed.setdefault(path.name, path) != path:
            raise ModelError(
                f'The model reads data files called "{path.name}" from several folders. '
                "Upload a zip that holds those folders."
            )
        return model.parent / path.name

    return DataFiles(model, locate)


def _load_file(path: Path, files: DataFiles | None = None, *, in_zip: bool = False) -> Model:
    subject = f'"{path.name}"'
    check_file(path)
    if not is_zip(path):
        files = files or DataFiles(path, lambda location: inside(path.parent, location))
        return decode_model(_parse(read_bytes(path), subject), files.find)
    if in_zip:
        raise ModelError(f"{subject} is a zip inside a zip. Unpack the outer one first.")
    with _scratch_folder() as folder:
        unzip(path, Path(folder), subject)
        inner = pick_model(Path(folder), subject)
        return _with_unpacked_tokenizer(_load_file(inner, in_zip=True), inner, Path(folder))


def _scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """Data files stay mapped after the folder is gone, so nothing needs clearing up later."""
    return tempfile.TemporaryDirectory(prefix="passlens-", ignore_cleanup_errors=True)


def _parse(data: bytes, subject: str) -> onnx.ModelProto:
    """The content decides the form: people rename files."""
    form = text_form(data)
    if form is None:
        try:
            proto = onnx.ModelProto.FromString(data)
        except message.DecodeError as error:
            if "depth" in str(error).lower():
                raise LimitError(f"{subject} nests deeper than protobuf can read.") from error
        else:
            if proto.HasField("graph") and (proto.ir_version or proto.opset_import):
                return proto
        if foreign := explain_foreign(data):
            raise ModelError(f"{subject} {foreign}")
        if looks_truncated(data):
            raise ModelError(
                f"{subject} starts like an ONNX model, but is cut short or damaged "
                f"({len(data):,} bytes). Download or export it again."
            )
        raise _Unrecognized(f"{subject} is not an ONNX model. Export the model as .onnx first.")

    if form == "JSON" and _lacks_graph(data):
        raise ModelError(f"{subject} is not a model: it is JSON with no ONNX graph in it.")
    try:
        proto = _parse_text(decode_text(data), form)
    except LimitError:
        raise
    except (PasslensError, text_format.Error, ValueError, TypeError) as error:
        raise ModelError(f"{subject} is not a valid model in {form}. {one_line(error)}") from error
    except RecursionError as error:
        raise LimitError(f"{subject} nests deeper than protobuf can read.") from error
    if not proto.HasField("graph"):
        raise ModelError(f"{subject} is {form}, but holds no ONNX graph.")
    return proto


def _lacks_graph(data: bytes) -> bool:
    """As the config.json and the tokenizer.json beside a model do."""
    try:
        return not isinstance(json.loads(decode_text(data)).get("graph"), dict)
    except (ValueError, RecursionError):
        return False  # The model's parser says where it is damaged.


def _parse_text(text: str, form: str) -> onnx.ModelProto:
    if form == "JSON":
        try:
            return json_format.Parse(text, onnx.ModelProto())
        except json_format.Error as error:  # Else a list of the fields around hides the cause.
            raise ModelError(
                re.sub(r"Failed to parse \w+ field: (?=Failed|Message)", "", str(error))
            ) from error
    if form == "textproto":
        return text_format.Parse(text, onnx.ModelProto())
    return parse_proto(text)
