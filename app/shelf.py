"""The list of uploaded and edited models, which outlives the tabs that had them open."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field

from passlens.app.document import Document, new_id
from passlens.app.saved_work import SavedWork, WorkRecord
from passlens.runtime.errors import PasslensError

IN_MEMORY = 3
"""Of the documents that can be had again, from the disk or by uploading, this many stay."""


@dataclass
class Shelf:
    """Tabs work on copies, as editors do on a file. None overwrites what another has added."""

    disk: SavedWork | None = None
    """None on a shared server."""
    _held: dict[str, tuple[WorkRecord, Document]] = field(default_factory=dict)
    _emptied: set[str] = field(default_factory=set)
    """The ids that went because a tab undid all their edits."""
    _lock: threading.RLock = field(default_factory=threading.RLock)

    def __post_init__(self) -> None:
        self.offered = set(self.disk.undeclined() if self.disk else ())
        """The ids of the work from last time, until the user takes it up or declines."""

    def decline(self) -> None:
        self.offered.clear()
        if self.disk:
            self.disk.decline()

    def records(self) -> dict[str, WorkRecord]:
        """By id, the newest first."""
        with self._lock:
            found = {id: record for id, (record, _) in self._held.items()}
            for id, record in (self.disk.records() if self.disk else {}).items():
                if id not in found or record.time > found[id].time:
                    found[id] = record
        return dict(sorted(found.items(), key=lambda item: -item[1].time))

    def open(self, id: str) -> Document:
        with self._lock:
            if not (record := self.records().get(id)):
                raise PasslensError("This work has been removed.")
            if id in self._held and self._held[id][0] is record:
                return self._held[id][1].copy()
        assert self.disk, "What is listed and not held is on disk."
        return self.disk.read(id)

    def keep(self, document: Document) -> None:
        """Take in whatever is new in `document`."""
        with self._lock:
            content = document.content
            if content == document.kept and not self._was_undone_elsewhere(document):
                return
            is_wanted = document.is_upload or document.has_edits
            if document.stamp:
                listed = self.records().get(document.id)
                if listed and listed.stamp != document.stamp:
                    document.id = new_id()  # Another tab went on from the same version.
                elif not is_wanted:
                    self.remove(document.id)
                    self._emptied.add(document.id)
            elif is_wanted:
                document.id = new_id()  # So may another copy of a document that was never listed.
            document.kept, document.not_saved = content, ""
            document.stamp = new_id() if is_wanted else ""
            if is_wanted:
                self._put(document)

    def remove(self, id: str) -> None:
        with self._lock:
            self._held.pop(id, None)
            if self.disk:
                self.disk.remove(id)

    def clear(self) -> None:
        with self._lock:
            self._held.clear()
            if self.disk:
                self.disk.clear()

    def _was_undone_elsewhere(self, document: Document) -> bool:
        """Whether the shelf has lost edits that this copy still shows."""
        if document.id not in self._held:
            return bool(document.stamp) and document.id in self._emptied
        record, held = self._held[document.id]
        return record.stamp != document.stamp and document.history[-1] not in held.history

    def _put(self, document: Document) -> None:
        record = WorkRecord.of(document)
        self._emptied.discard(document.id)
        if self.disk:
            try:
                self.disk.write(document, record)
            except PasslensError as error:
                document.not_saved = str(error)
        self._held.pop(document.id, None)
        self._held[document.id] = record, document.copy()
        spare = [
            id
            for id, (record, held) in self._held.items()
            if record.is_plain_upload or (self.disk and not held.not_saved)
        ]
        for id in spare[:-IN_MEMORY]:
            del self._held[id]
