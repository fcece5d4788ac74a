import io
import sys
import wave
from dataclasses import replace

import numpy as np
import pytest
import soundfile

import passlens
from passlens import PasslensError
from tests.models import text_model

STEREO = np.array([[0.5, 0.0], [-0.5, 0.25], [-1.0, -1.0]])


def sound(samples=STEREO, rate=8000, form="WAV", subtype="PCM_16"):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=form)
    return file.getvalue()


def listener(inputs):
    return text_model(f"g ({inputs}) => (int64[] y) {{ y = Shape(x) }}")


def read(inputs, content, **options):
    notes, model = [], listener(inputs) if isinstance(inputs, str) else inputs
    return passlens.read_inputs(model, content, on_note=notes.append, **options), " ".join(notes)


@pytest.mark.parametrize(
    "kind", ["WAV PCM_U8", "WAV PCM_24", "WAV FLOAT", "WAVEX PCM_32", "FLAC PCM_16", "FLAC PCM_24"]
)
def test_every_kind_of_sample_gives_the_same_waveform(kind):
    feeds, note = read("float[n,t] x", sound(STEREO, 8000, *kind.split()))
    assert feeds["x"].tolist() == [[0.25, -0.125, -1]]
    assert "2 channels at 8,000 Hz, averaged to mono. The model states no sample rate" in note


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        ("float[n,2,t]", [STEREO.T.tolist()]),
        ("float[n,t,2]", [STEREO.tolist()]),
        ("float[n,channels,t]", [STEREO.T.tolist()]),
        ("float[n,1,t]", [[[0.25, -0.125, -1]]]),
        ("int16[t]", [8192, -4096, -32768]),
        ("float[1,10]", [[0.25, -0.125, -1, *[0] * 7]]),
    ],
)
def test_the_waveform_takes_the_inputs_layout_and_type(declared, expected):
    assert read(f"{declared} x", sound())[0]["x"].tolist() == expected


def test_integer_samples_of_another_writer_stay_exact():
    samples = np.array([-32768, -1, 0, 1, 32767], "<i2")
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, 16000, 0, "NONE", ""))
        writer.writeframes(samples.tobytes())
    assert read("int16[t] x", file.getvalue())[0]["x"].tolist() == samples.tolist()


@pytest.mark.parametrize("rate", [8000, 44100])
def test_resampling_keeps_the_pitch_and_drops_what_would_alias(rate):
    def tone(hertz, rate):
        return 0.4 * np.sin(2 * np.pi * hertz * np.arange(rate // 2) / rate)

    content = sound(tone(440, rate) + tone(15000, rate) * (rate > 30000), rate, subtype="FLOAT")
    model = replace(listener("float[t] x, int64 sr"), metadata=(("sample_rate", "16000"),))
    feeds, note = read(model, content)
    np.testing.assert_allclose(feeds["x"][500:-500], tone(440, 16000)[500:-500], atol=1e-3)
    assert (feeds["sr"], "resampled to 16,000 Hz" in note) == (16000, True)
    assert len(read(model, content, sample_rate=4000)[0]["x"]) == 2000


@pytest.mark.parametrize(
    ("inputs", "content", "message"),
    [
        ("float[n,80,3000] x", sound(), "no waveform"),
        ("float[n,bins,frames] x", sound(), "no waveform"),
        ("float[n,t] x, float[n,t] other", sound(), "Say which input"),
        ("float[n,4,t] x", sound(), 'has 2 channels, but "x" takes 4'),
        ("float[n,t] x", sound()[:20], "cannot be read as WAV or FLAC"),
        ("float[n,t] x", sound(STEREO[:0]), "no samples"),
    ],
    ids=range(6),
)
def test_refusals(inputs, content, message):
    with pytest.raises(PasslensError, match=message):
        read(inputs, content)


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    content = sound()
    monkeypatch.setitem(sys.modules, "soundfile", None)
    with pytest.raises(PasslensError, match=r'pip install "passlens\[audio\]"'):
        read("float[t] x", content)
