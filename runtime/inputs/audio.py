"""Waveforms from WAV and FLAC files."""

from __future__ import annotations

import io
import math
import re
from numbers import Integral
from typing import NamedTuple

import numpy as np

from passlens.runtime.errors import missing_extra, one_line
from passlens.runtime.graph.model import Model, Value
from passlens.runtime.graph.tensor import Array
from passlens.runtime.graph.value_types import TensorType, format_shape
from passlens.runtime.inputs.delimited import OnNote
from passlens.runtime.inputs.dimensions import Dims, declared_shape, dim_name
from passlens.runtime.inputs.fitting import TensorError, fit, integer_limits, tensor_type
from passlens.runtime.limits import MB, TENSOR_MB
from passlens.runtime.wording import counted

SUFFIXES = ("wav", "flac")
MOST_CHANNELS = 8
_RATE_NAME = re.compile(r"sr|(audio_)?sampl(e|ing)[_ ]?rate", re.IGNORECASE)


class _Axes(NamedTuple):
    time: int
    channel: int | None


def sound_feeds(
    content: bytes,
    model: Model,
    target: Value | None,
    dims: Dims,
    sample_rate: int | None,
    on_note: OnNote,
) -> dict[str, Array]:
    """The waveform, and its rate for a model that has an input for that."""
    target = target or _waveform_input(model)
    sample_rate = stated_rate(model) if sample_rate is None else sample_rate
    feeds = {target.name: read_sound(content, target, dims, sample_rate, on_note)}
    for value in model.graph.inputs:
        if _RATE_NAME.fullmatch(value.name):
            rate = sample_rate or rate_of(content)
            feeds[value.name] = fit(np.array(rate), value)
            on_note(f'"{value.name}" is set to {rate}.')
    return feeds


def stated_rate(model: Model) -> int | None:
    """The sample rate in the model's metadata. ONNX itself has no place for one."""
    stated = (text for key, text in model.metadata if _RATE_NAME.fullmatch(key))
    return next((int(text) for text in stated if re.fullmatch(r"[1-9]\d{2,6}", text)), None)


def rate_of(content: bytes) -> int:
    return _decode(content, frames=0)[1]


def read_sound(
    content: bytes, declared: Value, dims: Dims, sample_rate: int | None, on_note: OnNote
) -> Array:
    """Floats run from −1 to 1, and integers over their type's range, whatever the file holds."""
    if sample_rate is not None and not (isinstance(sample_rate, Integral) and sample_rate > 0):
        raise TensorError(f"The sample rate must be a positive number of hertz, not {sample_rate}.")
    if (axes := _axes(declared)) is None:
        raise TensorError(
            f'"{declared.name}" takes {format_shape(declared_shape(declared.type))}, which is no '
            "waveform. For features such as a spectrogram, run the model's own feature extractor "
            "and save its result as .npy."
        )
    sizes = [
        dim if isinstance(dim, int) else dims.get(dim_name(dim, axis))
        for axis, dim in enumerate(declared_shape(declared.type))
    ]
    wave, rate = _decode(content)
    if not len(wave):
        raise TensorError("It holds no samples.")
    done = [f"Read {len(wave) / rate:.2f} s of {counted(wave.shape[1], 'channel')} at {rate:,} Hz"]

    channels = 1 if axes.channel is None else sizes[axes.channel] or wave.shape[1]
    if channels != wave.shape[1]:
        if 1 not in (channels, wave.shape[1]):
            raise TensorError(
                f'It has {wave.shape[1]} channels, but "{declared.name}" takes {channels}.'
            )
        wave = wave.mean(1, keepdims=True).repeat(channels, 1)
        done.append("averaged to mono" if channels == 1 else f"copied to {channels} channels")
    if sample_rate not in (None, rate):
        wave = _resampled(wave, rate, sample_rate)
        done.append(f"resampled to {sample_rate:,} Hz")
    if (length := sizes[axes.time] or len(wave)) != len(wave):
        TENSOR_MB.check(8 * length * channels / MB, "The padded sound")
        done.append(f"{'cut' if length < len(wave) else 'padded'} to {counted(length, 'sample')}")
        wave = np.pad(wave[:length], [(0, max(length - len(wave), 0)), (0, 0)])
    doubt = " The model states no sample rate: if it was trained on another, give that one."
    on_note(f"{', '.join(done)}.{doubt if sample_rate is None else ''}")

    shape = [
        length if at == axes.time else channels if at == axes.channel else 1
        for at in range(len(sizes))
    ]
    channels_last = axes.channel is not None and axes.channel > axes.time
    return fit(_scaled(wave if channels_last else wave.T, declared).reshape(shape), declared)


def _waveform_input(model: Model) -> Value:
    """The only one that can be a waveform, or the only one of floats."""
    required = model.graph.required_inputs
    found = [value for value in required if isinstance(value.type, TensorType) and _axes(value)]
    found = (
        [value for value in found if tensor_type(value).dtype.kind == "f"] or found or [*required]
    )
    if len(found) != 1:
        names = ", ".join(value.name for value in found) or "none"
        raise TensorError(f"Say which input the sound is for. It could be: {names}.")
    return found[0]


def _axes(declared: Value) -> _Axes | None:
    """Time is the last axis that can be long. Beside it may be a batch of one, and channels."""
    shape = declared_shape(declared.type)
    long = [at for at, dim in enumerate(shape) if not isinstance(dim, int) or dim > MOST_CHANNELS]
    if not long or len(shape) > 3:
        return None
    channels = []
    for at, dim in enumerate(shape):
        is_named = isinstance(dim, str) and re.search(r"chan|^c$", dim, re.IGNORECASE)
        if at == long[-1] or dim == 1:
            continue
        if at not in long or is_named:
            channels.append(at)
        elif isinstance(dim, int) or (at and dim):  # Such as mel bins or frames.
            return None
    return _Axes(long[-1], channels[0] if channels else None) if len(channels) < 2 else None


def _decode(content: bytes, frames: int = -1) -> tuple[Array, int]:
    """The samples, as [time, channel], and their rate."""
    try:
        import soundfile
    except ImportError as error:
        raise missing_extra("Sound", "audio") from error
    try:
        with soundfile.SoundFile(io.BytesIO(content)) as file:
            TENSOR_MB.check(8 * file.frames * file.channels / MB, "The decoded sound")
            return file.read(frames, always_2d=True), file.samplerate
    except soundfile.LibsndfileError as error:
        reason = error.error_string or one_line(error)
        raise TensorError(f"It cannot be read as WAV or FLAC: {reason}") from error


def _resampled(wave: Array, rate: int, wanted: int) -> Array:
    """Cutting or extending the spectrum keeps every pitch that fits, and aliases none."""
    # Silence keeps the end from wrapping round to the start, and makes both lengths whole.
    step = rate // math.gcd(rate, wanted)
    padded = math.ceil((len(wave) + rate / 10) / step) * step
    length = padded * wanted // rate
    TENSOR_MB.check(16 * max(padded, length) * wave.shape[1] / MB, "The resampled sound")
    result = np.fft.irfft(np.fft.rfft(wave, padded, axis=0), length, axis=0) * (wanted / rate)
    return np.asarray(result[: math.ceil(len(wave) * wanted / rate)])


def _scaled(wave: Array, declared: Value) -> Array:
    if (limits := integer_limits(tensor_type(declared).elem_type)) is None:
        return wave
    low, high = limits
    if not 2**8 <= high - low + 1 <= 2**32:
        raise TensorError(f'"{declared.name}" is {declared.type}, which holds no samples of sound.')
    return np.asarray(np.rint((wave + 1) * ((high - low + 1) / 2) + low).clip(low, high))
