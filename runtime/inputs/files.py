"""Reading input values and weights from files: NumPy, ONNX, JSON, tables, pictures, sound."""

from __future__ import annotations

import io
import math
import os
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, TypeAlias

import onnx
from numpy.lib import format as npy

from passlens.runtime.errors import LimitError, PasslensError, one_line, unknown_name
from passlens.runtime.formats.archive import is_zip
from passlens.runtime.formats.textfile import decode_text, read_bytes
from passlens.runtime.graph.model import Model, Value
from passlens.runtime.graph.tensor import Array
from passlens.runtime.inputs import audio, images, nested_lists
from passlens.runtime.inputs.columns import read_columns, read_records
from passlens.runtime.inputs.delimited import OnNote, ignore_note
from passlens.runtime.inputs.fitting import Reader, TensorError, fit, tensor_type
from passlens.runtime.inputs.images import ImageOptions
from passlens.runtime.inputs.tables import read_table
from passlens.runtime.limits import MB, TENSOR_MB
from passlens.runtime.wording import counted

TensorSource: TypeAlias = str | os.PathLike[str] | bytes

TEXT_SUFFIXES = ("json", "csv", "tsv", "txt")
SUFFIXES = ("npy", "npz", "pb", *TEXT_SUFFIXES, *images.SUFFIXES, *audio.SUFFIXES)
_PICTURE = re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*", re.DOTALL)
_SOUND = re.compile(rb"(RIF[FX]|RF64)....WAVE|fLaC", re.DOTALL)
_PICKLE = re.compile(rb"\x80[\x02-\x05]")
_PICKLED = (
    "It holds pickled Python objects, which can run code when they are read. "
    "Save a plain numeric or string array with numpy.save."
)


def read_tensor(
    source: TensorSource,
    declared: Value,
    *,
    name: str = "",
    dims: Mapping[str, int] | None = None,
    image: ImageOptions | None = None,
    sample_rate: int | None = None,
    on_note: OnNote = ignore_note,
) -> Array:
    """The values in a file, with the type and shape of `declared`.

    `source` is a path, or the bytes of a file called `name`. From a file of several tensors, the
    one named as `declared` is taken. `dims` and `image` say how to read a picture, and sound is
    resampled to `sample_rate`. `on_note` is told what was used of a table or a recording.
    """
    content, name = _content(source, name)
    with _reading(name):
        found = _tensors(content, name, dims, image, sample_rate, on_note)
        if not isinstance(found, dict):
            return found(declared)
        if len(found) == 1:
            return found.popitem()[1](declared)
        if declared.name not in found:
            raise unknown_name("tensor", declared.name, found)
        return found[declared.name](declared)


def read_feeds(
    source: TensorSource,
    model: Model,
    *,
    name: str = "",
    dims: Mapping[str, int] | None = None,
    image: ImageOptions | None = None,
    sample_rate: int | None = None,
    target: Value | None = None,
    on_note: OnNote = ignore_note,
) -> dict[str, Array]:
    """Values for some or all of the model's inputs, by name.

    They come from an .npz file, JSON or a table that names them, from a folder of `input_N.pb` as
    in ONNX's test data, or from any tensor file if the model has a single input. With a `target`,
    a file's only tensor is for that input, unless it has the name of another.
    """
    required = model.graph.required_inputs
    found: Reader | dict[str, Reader]
    if not isinstance(source, bytes) and os.path.isdir(source):  # noqa: PTH112 (never raises)
        name, found = str(source), _test_data(Path(source))
    else:
        content, name = _content(source, name)
        with _reading(name):
            if is_sound(content, name):
                return audio.sound_feeds(content, model, target, dims or {}, sample_rate, on_note)
            found = _tensors(content, name, dims, image, sample_rate, on_note, model)
    inputs = {value.name: value for value in model.graph.inputs}
    with _reading(name):
        if not isinstance(found, dict):
            found = {target.name if target else "arr_0": found}
        elif target and len(found) == 1 and not found.keys() & inputs.keys():
            found = {target.name: found.popitem()[1]}
        if found.keys() == {f"arr_{i}" for i in range(len(found))} - inputs.keys():
            if len(found) != len(required):
                raise TensorError(
                    f"It holds {counted(len(found), 'unnamed tensor')}, but the model takes "
                    f"{len(required)}: {', '.join(value.name for value in required)}. Save them "
                    "under those names or, in a table, put those names above their columns."
                )
            found = {value.name: found[f"arr_{i}"] for i, value in enumerate(required)}
        if stray := [key for key in found if key not in inputs]:
            raise unknown_name("input", stray[0], inputs)
    feeds = {}
    for key, reader in found.items():
        with _reading(name, key):
            feeds[key] = reader(inputs[key])
    return feeds


def parse_tensor(text: str, declared: Value) -> Array:
    """Values typed as rows of numbers or as nested lists."""
    if not text.lstrip().startswith("["):
        return read_table(text, declared, typed=True)
    is_json = '"' in text or tensor_type(declared).elem_type == onnx.TensorProto.STRING
    document = nested_lists.parse_json(text) if is_json else nested_lists.parse_printed(text)
    return nested_lists.tensor_from_json(document, declared)


def is_picture(content: bytes, name: str) -> bool:
    return bool(_PICTURE.match(content)) or _suffix(name) in images.SUFFIXES


def is_sound(content: bytes, name: str) -> bool:
    return bool(_SOUND.match(content)) or _suffix(name) in audio.SUFFIXES


def _suffix(name: str) -> str:
    return Path(name).suffix[1:].lower()


def _content(source: TensorSource, name: str) -> tuple[bytes, str]:
    if isinstance(source, bytes):
        return source, name
    return read_bytes(Path(source)), name or os.fspath(source)


@contextmanager
def _reading(name: str, key: str = "") -> Iterator[None]:
    try:
        yield
    except LimitError:
        raise
    except PasslensError as error:
        subject = f'"{name}"' if name else "the file"
        purpose = f' for "{key}"' if key else ""
        raise TensorError(f"Cannot use {subject}{purpose}. {error}") from error


def _tensors(
    content: bytes,
    name: str,
    dims: Mapping[str, int] | None,
    image: ImageOptions | None,
    sample_rate: int | None,
    on_note: OnNote,
    model: Model | None = None,
) -> Reader | dict[str, Reader]:
    """A file's one tensor, or its tensors by name. Its first bytes count for more than its name.

    A table holds a tensor for each input of `model` that it has a column for.
    """
    suffix = _suffix(name)
    if not content:
        raise TensorError("It is empty.")
    if content.startswith(b"\x93NUMPY"):
        return lambda declared: fit(_read_npy(io.BytesIO(content)), declared)
    if is_zip(content):
        return _read_npz(content)
    if _PICKLE.match(content):
        raise TensorError(_PICKLED)
    if is_picture(content, name):
        options = image or ImageOptions()
        return lambda declared: images.read_image(content, declared, dims or {}, options)
    if is_sound(content, name):
        return partial(
            audio.read_sound, content, dims=dims or {}, sample_rate=sample_rate, on_note=on_note
        )
    if suffix == "pb":
        return lambda declared: fit(_read_proto(content), declared)
    if suffix in ("npy", "npz"):
        raise TensorError("It is not a NumPy file, despite its name. Write it with numpy.save.")
    if suffix and suffix not in (*TEXT_SUFFIXES, "tab", "dat"):
        raise TensorError(f"Tensors are read from {', '.join(SUFFIXES)} files, not from {suffix}.")
    text = decode_text(content)
    if suffix != "json" and not re.match(r'\s*(\{|\[\s*([-\d"\[\]{]|true|false))', text):
        columns = model and read_columns(text, model, on_note)
        return columns or partial(read_table, text, on_note=on_note)
    document = nested_lists.parse_json(text)
    read = partial(nested_lists.tensor_from_json, on_note=on_note)
    if (named := nested_lists.named_tensors(document)) is None:
        columns = model and read_records(document, model, on_note)
        return columns or partial(read, document)
    if not named:
        raise TensorError("It is empty.")
    return {key: partial(read, value) for key, value in named.items()}


def _test_data(folder: Path) -> dict[str, Reader]:
    found: dict[str, Reader] = {}
    while (path := folder / f"input_{len(found)}.pb").is_file():
        found[f"arr_{len(found)}"] = partial(read_tensor, path)
    if not found:
        raise TensorError(f'The folder "{folder}" has no input_0.pb. Name a file instead.')
    return found


@contextmanager
def _decoding(form: str) -> Iterator[None]:
    """NumPy, zipfile and protobuf each raise many kinds of error for a damaged file."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except PasslensError:
        raise
    except Exception as error:
        raise TensorError(f"It is not a sound {form}: {one_line(error)}") from error


def _read_npy(file: IO[bytes]) -> Array:
    with _decoding(".npy file"):
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        if read_header(file)[2].hasobject:
            raise TensorError(_PICKLED)
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)


def _read_npz(content: bytes) -> dict[str, Reader]:
    with _decoding(".npz file"):
        archive = zipfile.ZipFile(io.BytesIO(content))
    members = [member for member in archive.infolist() if "__MACOSX/" not in member.filename]
    if any(member.filename.endswith(".pkl") for member in members):
        raise TensorError(_PICKLED)
    if "xl/workbook.xml" in archive.namelist():
        raise TensorError("It is an Excel workbook. Save the sheet as CSV.")
    arrays = [member for member in members if member.filename.endswith(".npy")]
    if not arrays:
        raise TensorError("It is a zip file with no arrays in it. Write it with numpy.savez.")
    TENSOR_MB.check(sum(member.file_size for member in arrays) / MB, "The unpacked .npz file")

    def read(member: zipfile.ZipInfo, declared: Value) -> Array:
        with _decoding(".npz file"), archive.open(member) as file:
            values = _read_npy(file)
            file.read(1)  # The checksum is compared at the end.
        return fit(values, declared)

    return {member.filename.removesuffix(".npy"): partial(read, member) for member in arrays}


def _read_proto(content: bytes) -> Array:
    with _decoding("ONNX TensorProto"):
        proto = onnx.TensorProto.FromString(content)
        if not proto.data_type or any(size < 0 for size in proto.dims):
            raise TensorError("It is not an ONNX TensorProto: it has no element type or shape.")
        if onnx.external_data_helper.uses_external_data(proto):
            raise TensorError("Its values are in another file. Save the tensor with its data.")
        TENSOR_MB.check(math.prod(proto.dims) / MB, "The tensor")
        return onnx.numpy_helper.to_array(proto)
