"""Documents on the user's own disk, a folder each. docs/formats.md describes the format."""

from __future__ import annotations

import json
import os
import shutil
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path

import platformdirs

from passlens.app.document import Document, sample_document
from passlens.runtime.editing.editor import Editor, restage, staged_recipe
from passlens.runtime.errors import PasslensError, one_line
from passlens.runtime.formats.atomic import write_file
from passlens.runtime.graph.statistics import stored_tensors
from passlens.runtime.limits import MB, SAVED_MB

FORMAT, VERSION = "passlens-work", 1
FOLDER_VARIABLE = "PASSLENS_WORK_DIR"
INDEX, MODEL, RECIPE, STAGED = "work.json", "model.onnx", "recipe.json", "staged.json"
DECLINED = "declined"
"""An empty file. Work that is older is listed, but not offered at the start."""


@dataclass(frozen=True)
class WorkRecord:
    """What `work.json` holds: enough to list a document without opening it."""

    name: str
    stamp: str = ""
    time: float = 0.0
    sample: str = ""
    upload: bool = False
    edits: int = 0
    last_edit: str = ""
    drafts: dict[str, str] = field(default_factory=dict)
    """By the number of edits that come before each."""

    @classmethod
    def of(cls, document: Document) -> WorkRecord:
        steps = (*document.editor.steps, *(document.editor.staged or ()))
        drafts = document.drafts
        return cls(
            document.name,
            document.stamp,
            time.time(),
            document.sample or "",
            document.is_upload,
            len(steps),
            steps[-1].rewrites[-1].reason if steps else "",
            {
                str(at): drafts[model]
                for at, model in enumerate(document.history)
                if model in drafts
            },
        )

    @property
    def is_plain_upload(self) -> bool:
        """Whether the user has it elsewhere too, so that it may make room for other work."""
        return self.upload and not self.edits and not self.drafts


def work_folder() -> Path:
    chosen = os.environ.get(FOLDER_VARIABLE)
    return Path(chosen or platformdirs.user_data_path("passlens", False) / "work").expanduser()


@dataclass(frozen=True)
class SavedWork:
    root: Path

    def records(self) -> dict[str, WorkRecord]:
        """By id. One that cannot be read is listed too, and says why when it is opened."""
        found = {}
        for folder in self._folders():
            try:
                found[folder.name] = _read_record(folder)
            except PasslensError:
                if (folder / INDEX).exists():
                    found[folder.name] = WorkRecord(f"Unreadable work {folder.name}")
        return found

    def undeclined(self) -> list[str]:
        since = path.stat().st_mtime if (path := self.root / DECLINED).exists() else 0
        return [id for id, record in self.records().items() if record.time > since]

    def decline(self) -> None:
        with suppress(OSError):
            (self.root / DECLINED).touch()

    def size(self) -> int:
        return sum(map(_size, self._folders()))

    def write(self, document: Document, record: WorkRecord) -> None:
        folder, original = self.root / document.id, document.history[0]
        texts = {RECIPE: document.editor.recipe(), STAGED: staged_recipe(document.editor)}
        texts[INDEX] = json.dumps(
            {"format": FORMAT, "version": VERSION, **asdict(record)}, indent=2
        )
        size = sum(map(len, texts.values()))
        if not document.sample:
            size += sum(t.nbytes for t in stored_tensors(original) if not t.unavailable)
        try:
            self._make_room(size, document.id)
            self.root.mkdir(0o700, parents=True, exist_ok=True)
            folder.mkdir(exist_ok=True)
            if not document.sample and not (folder / MODEL).exists():
                original.save(folder / MODEL)
            for name, text in texts.items():
                if text:
                    write_file(folder / name, text)
                else:
                    (folder / name).unlink(missing_ok=True)
        except OSError as error:
            raise PasslensError(f'Cannot write to "{self.root}": {error.strerror}.') from error

    def read(self, id: str) -> Document:
        """The edits are made again, and so checked again. If one is refused, the files stay."""
        record = _read_record(folder := self.root / id)
        try:
            if record.sample:
                document = sample_document(record.sample)
            else:
                document = Document(record.name, Editor(folder / MODEL), is_upload=record.upload)
            document.editor.replay(folder / RECIPE)
            if (folder / STAGED).exists():
                restage(document.editor, folder / STAGED)
        except PasslensError as error:
            raise PasslensError(f'The work in "{folder}" cannot be opened. {error}') from error
        drafts = ((model, record.drafts.get(str(at))) for at, model in enumerate(document.history))
        document.drafts = {model: text for model, text in drafts if isinstance(text, str)}
        document.id, document.stamp, document.kept = id, record.stamp, document.content
        return document

    def remove(self, id: str) -> None:
        shutil.rmtree(self.root / id, ignore_errors=True)

    def clear(self) -> None:
        for folder in self._folders():
            self.remove(folder.name)

    def _folders(self) -> list[Path]:
        """Only those with the name of an id, in case the root holds other things too."""
        return list(self.root.glob("[0-9a-f]" * 16))

    def _make_room(self, size: int, id: str) -> None:
        """Remove the oldest plain uploads, but only if that is enough. Edits are never removed."""
        sizes = {folder.name: _size(folder) for folder in self._folders() if folder.name != id}
        records = sorted(self.records().items(), key=lambda item: item[1].time)
        spare = [other for other, record in records if record.is_plain_upload and other in sizes]
        size += sum(sizes.values())
        SAVED_MB.check((size - sum(map(sizes.__getitem__, spare))) / MB, "With it, the saved work")
        for other in spare:
            if size > SAVED_MB.value * MB:
                self.remove(other)
                size -= sizes[other]


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.glob("[!.]*"))


def _read_record(folder: Path) -> WorkRecord:
    path = folder / INDEX
    try:
        stored = json.loads(path.read_bytes())
        if (stored["format"], stored["version"]) != (FORMAT, VERSION):
            raise PasslensError(
                f'"{path}" has format version {stored["version"]!r:.20}, but this passlens reads '
                f"{VERSION}. Upgrade passlens."
            )
        values, blank = {f.name: stored[f.name] for f in fields(WorkRecord)}, WorkRecord("")
        for name, value in values.items():
            if not isinstance(value, type(getattr(blank, name))):
                raise TypeError(f'"{name}" has the wrong type')
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise PasslensError(f'"{path}" is damaged: {one_line(error)}') from error
    return WorkRecord(**values)
