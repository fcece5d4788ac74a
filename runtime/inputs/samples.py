"""Many sets of inputs, from a folder, a zip or uploads. Each is read only when it is used."""

from __future__ import annotations

import io
import os
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

import numpy as np

from passlens.runtime.errors import LimitError, PasslensError, one_line, unknown_name
from passlens.runtime.execution.feeds import FeedChecker
from passlens.runtime.execution.tensor_summary import arrays_in, count_non_finite
from passlens.runtime.formats.archive import DAMAGE, is_zip
from passlens.runtime.formats.textfile import decode_text, read_bytes
from passlens.runtime.graph.model import Model
from passlens.runtime.graph.value_types import TensorType
from passlens.runtime.inputs.dimensions import Dims, declared_shape, dim_kinds, dim_name
from passlens.runtime.inputs.files import SUFFIXES, read_feeds, read_tensor
from passlens.runtime.inputs.generation import generate_inputs
from passlens.runtime.inputs.images import ImageOptions
from passlens.runtime.inputs.text import text_feeds, text_inputs
from passlens.runtime.inputs.tokenizer import Tokenizer, find_tokenizer
from passlens.runtime.limits import MB, TENSOR_MB, ZIP_FILES
from passlens.runtime.wording import counted, listed

Place: TypeAlias = str | os.PathLike[str]
SampleSource: TypeAlias = Place | Iterable[Place | tuple[str, bytes] | Mapping[str, Any]]
"""A folder, a zip or a file; or a list of those, of uploads as (name, content), or of feeds."""

_GENERATED = 8
_MOST_PARTS = 32
_MOST_NAMED = 5
_VERIFIED = 4
_NUMBERS = re.compile(r"[-+\d\s.,;\[\]]*")
_CLUTTER = re.compile(r"(^|/)(\.[^/]|__MACOSX/|Thumbs\.db$|desktop\.ini$)")


@dataclass(frozen=True, eq=False)
class Sample:
    name: str
    read: Callable[[], dict[str, Any]] = field(repr=False)
    """A value for every input that needs one."""

    def __str__(self) -> str:
        return f'the sample "{self.name}"'


@dataclass(frozen=True, eq=False)
class Samples:
    samples: tuple[Sample, ...]
    notes: tuple[str, ...] = ()
    """What was left out, filled in or changed."""
    generated: bool = False

    def for_verifying(self) -> list[dict[str, Any]]:
        """A few real ones, on which the optimized float model must give the original's results."""
        return [] if self.generated else [sample.read() for sample in self.samples[:_VERIFIED]]


def generated_samples(model: Model, dims: Dims | None = None) -> Samples:
    reads = (partial(generate_inputs, model, dims, seed) for seed in range(_GENERATED))
    samples = (Sample(f"generated {number}", read) for number, read in enumerate(reads, 1))
    return Samples(tuple(samples), generated=True)


def read_samples(
    source: SampleSource,
    model: Model,
    *,
    dims: Dims | None = None,
    image: ImageOptions | None = None,
    sample_rate: int | None = None,
    tokenizer: Tokenizer | Place | None = None,
    on_progress: Callable[[float | None, str], None] = lambda fraction, text: None,
) -> Samples:
    """Reads each sample once, and raises a PasslensError that names those that do not fit.

    A file is one sample, and so is each line of a text and each folder of `input_N.pb`.
    """
    reader = _Reader(model, dims, image, sample_rate, tokenizer)
    samples = tuple(reader.find(source))
    if not samples:
        where = f' in "{os.fspath(source)}"' if isinstance(source, str | os.PathLike) else ""
        raise PasslensError(
            f"There are no samples{where}. They are read from {', '.join(SUFFIXES)} files."
        )
    misfits = []
    for done, sample in enumerate(samples):
        on_progress(done / len(samples), "Reading the samples")
        try:
            sample.read()
        except LimitError:
            raise
        except PasslensError as error:
            named = f'"{sample.name}"' in str(error)
            misfits.append(str(error) if named else f'Cannot use "{sample.name}". {error}')
    if misfits:
        count = f"{len(misfits):,} of {counted(len(samples), 'sample')}"
        verb = "does" if len(misfits) == 1 else "do"
        more = ["And more."] * (len(misfits) > _MOST_NAMED)
        raise PasslensError(" ".join([f"{count} {verb} not fit.", *misfits[:_MOST_NAMED], *more]))
    if len(samples) == 1 and len(parts := _split_batch(samples[0], model)) > 1:
        note = f"The batch of the only sample was split into {len(parts)}, to hold some back."
        return Samples(parts, (*reader.notes(), note))
    return Samples(samples, reader.notes())


def _split_batch(whole: Sample, model: Model) -> tuple[Sample, ...]:
    """Such as the rows of one table. Empty unless all inputs have a free batch of one size."""
    feeds, kinds = whole.read(), dim_kinds(model)
    for value in (value for value in model.graph.inputs if value.name in feeds):
        shape = declared_shape(value.type) if isinstance(value.type, TensorType) else ()
        if not shape or isinstance(shape[0], int) or kinds.get(dim_name(shape[0], 0)) != "batch":
            return ()
    if len(sizes := {len(values) for values in feeds.values()}) != 1:
        return ()
    rows = sizes.pop()
    count = min(rows, _MOST_PARTS)
    parts = ({k: v[at::count] for k, v in feeds.items()} for at in range(count))
    return tuple(
        Sample(f"{whole.name}, part {number}", partial(dict, part))
        for number, part in enumerate(parts, 1)
    )


@dataclass
class _Reader:
    model: Model
    dims: Dims | None
    image: ImageOptions | None
    sample_rate: int | None
    given_tokenizer: Tokenizer | Place | None
    skipped: list[str] = field(default_factory=list)
    filled_in: dict[str, None] = field(default_factory=dict)
    remarks: dict[str, str] = field(default_factory=dict)
    """What the file readers said, and of which file they first did."""

    @cached_property
    def tokenizer(self) -> Tokenizer:
        given = self.given_tokenizer
        return given if isinstance(given, Tokenizer) else find_tokenizer(self.model, given)

    def notes(self) -> tuple[str, ...]:
        notes = [f'"{name}": {text}' for text, name in self.remarks.items()]
        if self.skipped:
            names = listed([f'"{name}"' for name in self.skipped[:_MOST_NAMED]])
            notes.append(f"Left out {counted(len(self.skipped), 'file')} of other kinds: {names}.")
        if self.filled_in:
            names = listed([f'"{name}"' for name in self.filled_in][:_MOST_NAMED])
            inputs = counted(len(self.filled_in), "input")
            notes.append(f"Samples lack {inputs}, for which values were generated: {names}.")
        return tuple(notes)

    def find(self, source: SampleSource) -> Iterator[Sample]:
        alone = isinstance(source, str | os.PathLike | Mapping) or not isinstance(source, Iterable)
        items: Any = [source] if alone else source
        for number, item in enumerate(items, 1):
            match item:
                case Mapping():
                    # A generator may fill the same arrays again for its next sample.
                    feeds = item if items is source and hasattr(items, "__len__") else _copy(item)
                    yield self._sample(f"number {number}", partial(dict, feeds))
                case (str(name), bytes(content)):
                    yield from self._in_file(name, partial(bytes, content), content)
                case str() | os.PathLike() if os.path.isdir(item):  # noqa: PTH112 (never raises)
                    yield from self._in_folder(Path(item))
                case str() | os.PathLike():
                    if not os.path.exists(item):  # noqa: PTH110 (never raises)
                        raise PasslensError(f'There is no folder or file "{item}" of samples.')
                    yield from self._in_file(str(item), partial(read_bytes, item), Path(item))
                case _:
                    raise PasslensError(
                        "Samples are a folder, a zip, or a list of files or of mappings from "
                        f"input names to values, not {type(item).__name__}."
                    )

    def _in_folder(self, folder: Path) -> Iterator[Sample]:
        paths = {p.relative_to(folder).as_posix(): p for p in folder.rglob("*") if not p.is_dir()}
        return self._among({name: partial(read_bytes, path) for name, path in paths.items()})

    def _in_file(
        self, name: str, content: Callable[[], bytes], whole: Path | bytes
    ) -> Iterator[Sample]:
        if name.lower().endswith(".npz") or not (is_zip(whole) or name.lower().endswith(".zip")):
            return self._among({name: content}, chosen=True)
        try:
            archive = zipfile.ZipFile(io.BytesIO(whole) if isinstance(whole, bytes) else whole)
        except DAMAGE as error:
            raise PasslensError(f'"{name}" cannot be unpacked: {one_line(error)}') from error
        members = [member for member in archive.infolist() if not member.is_dir()]
        ZIP_FILES.check(len(members), f'"{name}"')
        return self._among(
            {m.filename.replace("\\", "/"): partial(_unpack, archive, m) for m in members}
        )

    def _among(
        self, files: Mapping[str, Callable[[], bytes]], chosen: bool = False
    ) -> Iterator[Sample]:
        """A file that the user has `chosen` by name is never left out."""
        for name in sorted(n for n in files if chosen or not _CLUTTER.search(n)):
            path, content = PurePosixPath(name), files[name]
            suffix = path.suffix[1:].lower()
            if not chosen and re.fullmatch(r"(in|out)put_\d+\.pb", path.name):
                if path.name == "input_0.pb":
                    yield self._sample(name, partial(self._test_data, path, files))
            elif not chosen and (suffix not in SUFFIXES or path.name == "tokenizer.json"):
                self.skipped.append(name)
            elif suffix == "txt" and (lines := self._lines(content)):
                for number, line in lines.items():
                    place = f"{name}, line {number}" if len(lines) > 1 else name
                    yield self._sample(place, partial(self._text, place, line))
            else:
                yield self._sample(name, partial(self._file, name, content))

    def _lines(self, content: Callable[[], bytes]) -> dict[int, str]:
        """By number, if the file is words for a model that takes tokens."""
        if text_inputs(self.model) is None:
            return {}
        try:
            text = decode_text(content())
        except PasslensError:
            return {}  # Reading it as a sample gives the reason.
        lines = [] if _NUMBERS.fullmatch(text) else text.splitlines()
        return {number: line.strip() for number, line in enumerate(lines, 1) if line.strip()}

    def _text(self, name: str, line: str) -> dict[str, Any]:
        on_note = partial(self._remark, name)
        return text_feeds(self.model, [line], self.tokenizer, self.dims, on_note)

    def _file(self, name: str, content: Callable[[], bytes]) -> dict[str, Any]:
        return read_feeds(
            content(),
            self.model,
            name=name,
            dims=self.dims,
            image=self.image,
            sample_rate=self.sample_rate,
            on_note=partial(self._remark, name),
        )

    def _test_data(
        self, first: PurePosixPath, files: Mapping[str, Callable[[], bytes]]
    ) -> dict[str, Any]:
        feeds = {}
        for at, value in enumerate(self.model.graph.required_inputs):
            if (name := str(first.with_name(f"input_{at}.pb"))) in files:
                feeds[value.name] = read_tensor(files[name](), value, name=name)
        return feeds

    def _remark(self, name: str, text: str) -> None:
        if len(self.remarks) < _MOST_NAMED:
            self.remarks.setdefault(text, name)

    def _sample(self, name: str, read: Callable[[], Mapping[str, Any]]) -> Sample:
        def complete() -> dict[str, Any]:
            given, inputs = read(), [value.name for value in self.model.graph.inputs]
            if not given:
                raise PasslensError("It holds no input.")
            if stray := [key for key in given if key not in inputs]:
                raise unknown_name("input", stray[0], inputs)
            given = FeedChecker(self.model.graph).converted(given)
            for key, value in given.items():
                if any(count_non_finite(array)[0] for array in arrays_in(value)):
                    raise PasslensError(f'Its "{key}" holds NaN.')
            if all(value.name in given for value in self.model.graph.required_inputs):
                return given
            feeds = generate_inputs(self.model, self.dims, given=given)
            self.filled_in |= {k: None for k, v in feeds.items() if k not in given and np.size(v)}
            return feeds

        return Sample(name, complete)


def _copy(feeds: Mapping[str, Any]) -> dict[str, Any]:
    return {name: v.copy() if isinstance(v, np.ndarray) else v for name, v in feeds.items()}


def _unpack(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    TENSOR_MB.check(member.file_size / MB, f'Unpacking "{member.filename}"')
    try:
        return archive.read(member)
    except DAMAGE as error:
        raise PasslensError(f"It cannot be unpacked: {one_line(error)}") from error
