"""Zips of a model with its data files."""

from __future__ import annotations

import lzma
import shutil
import zipfile
import zlib
from pathlib import Path

from passlens.runtime.errors import ModelError, one_line
from passlens.runtime.formats.external import inside
from passlens.runtime.formats.sniffing import KERAS, PYTORCH
from passlens.runtime.formats.tokenizer_file import TOKENIZER_NAME
from passlens.runtime.limits import MB, UNZIPPED_MB, ZIP_FILES

# Best first: a folder with a model often holds a config.json too.
_MODEL_SUFFIXES = (
    (".onnx",),
    (".onnxtxt", ".onnxtext", ".onnxjson", ".textproto", ".txtpb", ".pbtxt", ".prototxt"),
    (".zip",),
    (".json", ".pb"),
)
DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
)


def is_zip(source: Path | bytes) -> bool:
    if isinstance(source, Path):
        try:
            with source.open("rb") as file:
                source = file.read(4)
        except OSError:
            return False  # Reading it as a model gives the reason.
    return source.startswith((b"PK\x03\x04", b"PK\x05\x06"))


def unzip(path: Path, folder: Path, subject: str) -> None:
    """Links are written as plain files, and zipfile stops each member at its declared size."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            names = {Path(member.filename).name for member in members}
            for telltale, explanation in (("data.pkl", PYTORCH), ("model.weights.h5", KERAS)):
                if telltale in names:
                    raise ModelError(f"{subject} {explanation}")
            ZIP_FILES.check(len(members), subject)
            UNZIPPED_MB.check(sum(m.file_size for m in members) / MB, f"Unpacking {subject}")
            for member in members:
                target = inside(folder, member.filename)
                target.parent.mkdir(parents=True, exist_ok=True)
                with archive.open(member) as packed, target.open("wb") as unpacked:
                    shutil.copyfileobj(packed, unpacked)
    except DAMAGE as error:
        raise ModelError(
            f"{subject} is a zip that cannot be unpacked: {one_line(error)}"
        ) from error


def is_model_name(name: str) -> bool:
    suffix = Path(name).suffix.lower()
    return Path(name).name != TOKENIZER_NAME and any(suffix in group for group in _MODEL_SUFFIXES)


def pick_model(folder: Path, subject: str) -> Path:
    """The one model under `folder`."""
    # macOS packs a "._" shadow of each file.
    files = sorted(p for p in folder.rglob("*") if p.is_file() and not p.name.startswith("._"))
    files = [path for path in files if path.name != TOKENIZER_NAME] or files
    if len(files) == 1:
        return files[0]
    for suffixes in _MODEL_SUFFIXES:
        found = [path for path in files if path.suffix.lower() in suffixes]
        if len(found) == 1:
            return found[0]
        if found:
            listed = ", ".join(str(path.relative_to(folder)) for path in found[:5])
            raise ModelError(f"{subject} holds {len(found)} models ({listed}). Open one at a time.")
    raise ModelError(f"{subject} holds no .onnx file. Add the model to its data files.")
