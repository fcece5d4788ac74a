"""The menu in which calibration samples are chosen."""

from __future__ import annotations

import os

import streamlit as st

from passlens.app.jobs import Job
from passlens.app.quantizing import NO_SAMPLES, Quantizing, SampleChoice, own_samples
from passlens.app.settings import settings
from passlens.app.streamlit_internals import release_uploads
from passlens.app.widgets import reporting_errors
from passlens.runtime.errors import PasslensError
from passlens.runtime.formats.tokenizer_file import TOKENIZER_NAME, TokenizerFile
from passlens.runtime.inputs.images import NORMALIZATIONS, ImageOptions
from passlens.runtime.inputs.samples import Samples, SampleSource
from passlens.runtime.inputs.tokenizer import Tokenizer
from passlens.runtime.wording import counted
from passlens.viz.labels import clip

KEY = "samples_menu"


def samples_menu(quantizing: Quantizing) -> None:
    # The label is part of a popover's identity, so what was chosen is told beside it.
    menu = st.popover("Samples", icon=":material/dataset:", key=KEY, on_change="rerun")
    if not menu.open:
        return
    with menu, st.container(width=460), reporting_errors():
        if chosen := _form(quantizing):
            quantizing.state.samples = chosen
            del st.session_state[KEY]
            st.rerun()


def samples_text(choice: SampleChoice, reading: Job[Samples]) -> str:
    if choice.source is None:
        return "generated inputs"
    count = counted(len(reading.result().samples), "sample") if reading.succeeded else "samples"
    return f"{count} from {choice.label}"


def _form(quantizing: Quantizing) -> SampleChoice | None:
    st.caption(
        "Real inputs, one a file: .npz, .npy, pictures, WAV, CSV or JSON, or text with one a line. "
        "A quarter of them are held back to score the result."
    )
    ways = ["Upload"] + ([] if settings().shared else ["Folder"])
    way = st.segmented_control(
        "Source", ways, default="Upload", required=True, label_visibility="collapsed"
    )
    own = own_samples(quantizing.bench.document.sample)
    with st.form("samples_form", border=False):
        if way == "Upload":
            files = st.file_uploader(
                f"Files, or a zip. For text, add a {TOKENIZER_NAME} if the model has none",
                accept_multiple_files=True,
            )
        else:
            path = st.text_input("A folder or a zip on this machine").strip().strip('"')
        image, sample_rate = _reading_options()
        row = st.container(horizontal=True)
        is_sent = row.form_submit_button("Use these samples", type="primary")
        if row.form_submit_button("Use generated inputs"):
            return NO_SAMPLES
        if own is not NO_SAMPLES and row.form_submit_button("Use the sample's"):
            return own
    if not is_sent:
        return None
    tokenizer = quantizing.bench.values.tokenizer
    source: SampleSource
    if way == "Upload":
        uploads = [(file.name, file.getvalue()) for file in files]
        if content := dict(uploads).get(TOKENIZER_NAME):
            tokenizer = Tokenizer(TokenizerFile(TOKENIZER_NAME, content))
        source = named = [upload for upload in uploads if upload[0] != TOKENIZER_NAME]
        if not named:
            raise PasslensError("Choose the files of samples first.")
        label = named[0][0] if len(named) == 1 else counted(len(named), "file")
        release_uploads(files)
    elif not path or settings().shared:
        raise PasslensError("Type the path of a folder first.")
    else:
        source = os.path.expanduser(path)  # noqa: PTH111  Never raises.
        label = os.path.basename(os.path.normpath(path))  # noqa: PTH119
    return SampleChoice(clip(label, 28), source, image, sample_rate, tokenizer)


def _reading_options() -> tuple[ImageOptions | None, int | None]:
    row = st.container(horizontal=True, vertical_alignment="bottom")
    normalization = row.selectbox(
        "Pictures",
        list(NORMALIZATIONS),
        index=None,
        format_func=lambda name: NORMALIZATIONS[name].label,
        placeholder="as the input suggests",
        help="How pixels are scaled. It must be what the model was trained with.",
    )
    rate = row.number_input("Sound, in Hz", 1, value=None, step=1000, placeholder="as stated")
    return ImageOptions(normalization=normalization) if normalization else None, rate
