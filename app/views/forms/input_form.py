"""The form in which the user gives the open model's inputs their values."""

from __future__ import annotations

from functools import partial
from typing import Any

import streamlit as st

from passlens.app.input_values import ValueOrigin
from passlens.app.state import bound, workbench
from passlens.app.views.forms.prompt_form import prompt_form
from passlens.app.views.forms.value_grid import TEXT_EXAMPLE, TEXT_LABEL, fits_grid, value_grid
from passlens.app.widgets import plain, reporting_errors
from passlens.app.workbench import Workbench
from passlens.runtime.errors import PasslensError
from passlens.runtime.graph.model import Value
from passlens.runtime.graph.tensor import Array, Tensor
from passlens.runtime.graph.value_types import format_shape
from passlens.runtime.inputs import audio, files, images
from passlens.runtime.inputs.distributions import (
    KINDS,
    Generator,
    default_generator,
    generate,
)
from passlens.runtime.inputs.fitting import integer_limits, tensor_type
from passlens.runtime.inputs.grid import MAX_CELLS, from_grid, to_text
from passlens.runtime.inputs.images import NORMALIZATIONS, ImageOptions
from passlens.runtime.inputs.switches import optional_inputs
from passlens.runtime.inputs.text import text_inputs

APPLY = "Use these values"


def input_form() -> None:
    bench = workbench()
    inputs = {value.name: value for value in bench.model.graph.inputs}
    if not inputs:
        st.caption("This model has no inputs.")
        return
    with reporting_errors():
        _sizes(bench)
    _only_given(bench)
    names = list(inputs)
    value = inputs[st.selectbox("Input", names, key="input_name") if len(names) > 1 else names[0]]
    key = f"input {id(bench.document)} {value.name} {value.type}"
    with reporting_errors():
        _status(bench, value, key)
    try:
        tensor_type(value)
    except PasslensError as error:  # A sequence or a map, which none of the forms can give.
        st.caption(plain(error))
        return
    forms = {"Generate": _generate, "Grid": _grid, "Text": _text, "File": _file}
    textual = text_inputs(bench.model)
    ways = ["Prompt", *forms] if textual else list(forms)
    way = st.segmented_control("Change the values", ways, key="input_way")
    with reporting_errors():
        if textual and way == "Prompt":
            prompt_form(bench, textual)
        elif way in forms:
            forms[way](bench, value, key)


def _apply(bench: Workbench, feeds: dict[str, Array], source: ValueOrigin, note: str = "") -> None:
    bench.values.give(bench.model, feeds, source, note)
    st.rerun()


def _sizes(bench: Workbench) -> None:
    sizes, settled = bench.values.sizes(bench.model), bench.values.settled_sizes(bench.model)
    if not sizes:
        return
    row = st.container(horizontal=True)
    for name, size in sizes.items():
        row.number_input(
            plain(name),
            min_value=0,
            width=130,
            disabled=name in settled,
            help="Set by the values given. Reset them to change it." if name in settled else None,
            **bound(f"input_size {id(bench.document)} {name}", size, partial(_resize, bench, name)),
        )


def _resize(bench: Workbench, name: str, size: int) -> None:
    with reporting_errors():
        bench.values.resize(bench.model, {name: size})


def _only_given(bench: Workbench) -> None:
    values = bench.values
    chosen = values.any_chosen(bench.model)
    st.checkbox(
        "Verify on these inputs only",
        disabled=not chosen,
        help="Without this, verification adds generated inputs of many sizes and magnitudes. "
        "It applies once you set a size or give values.",
        **bound("only_given_inputs", values.only_given and chosen, values.verify_alone),
    )


def _status(bench: Workbench, value: Value, key: str) -> None:
    values, name = bench.values, value.name
    state = values.origin(bench.model, value)
    if name in (fitting := values.fitting(bench.model)):
        state = f"{format_shape(fitting[name].shape)}, {state}"
    row = st.container(horizontal=True, vertical_alignment="center")
    row.markdown(
        f"**{plain(name)}** :gray[{plain(value.type or '')}]  \n{plain('Values: ' + state)}",
        width="stretch",
    )
    if name in fitting and (note := values.notes.get(name)):
        st.caption(plain(note))
    if value in bench.model.graph.required_inputs and name in optional_inputs(bench.model):
        omit = partial(values.omit, bench.model, name)
        row.checkbox("Leave out", **bound(f"{key} omit", name in values.omitted, omit))
    if name in values.feeds and row.button("Reset", icon=":material/undo:", key=f"{key} reset"):
        values.reset(bench.model, name)
        st.session_state[f"{key} resets"] = st.session_state.get(f"{key} resets", 0) + 1
        st.rerun()


def _generate(bench: Workbench, value: Value, key: str) -> None:
    row = st.container(horizontal=True)
    kind = row.selectbox("Kind", KINDS, format_func=str.capitalize, key=f"{key} kind", width=130)
    start = default_generator(bench.model, value, kind)
    whole = integer_limits(tensor_type(value).elem_type) is not None

    def number(label: str, default: float | None, **more: Any) -> Any:
        step = 1 if whole or label == "Seed" else 0.1
        typed = None if default is None else type(step)(default)
        form = None if isinstance(step, int) else "%g"
        return row.number_input(
            label,
            value=typed,
            step=step,
            format=form,
            key=f"{key} {kind} {label}",
            width=130,
            **more,
        )

    low, high, seed = start.low, start.high, 0
    if kind == "normal" and not whole:
        mean, deviation = number("Mean", 0), number("Deviation", 1, min_value=1e-30)
        low, high = mean - deviation, mean + deviation
    elif kind == "range":
        low = number("From", low)
        wraps = high is not None and row.checkbox(
            "Stay valid", True, key=f"{key} wraps", help=f"Start over on reaching {high}."
        )
        high = high if wraps else None
    elif kind in ("normal", "uniform"):
        low, high = number("From", low), number("Below", high)
    if kind in ("normal", "uniform"):
        seed = number("Seed", 0, min_value=0)
    if st.button(APPLY, type="primary", key=f"{key} generate"):
        generator = Generator(kind, low, high, seed)
        values = generate(generator, value, bench.values.sizes(bench.model))
        _apply(bench, {value.name: values}, generator)


def _current(bench: Workbench, value: Value) -> Tensor:
    if (values := bench.inputs().get(value.name)) is not None:
        return Tensor.of(values)
    graph = bench.model.graph
    return graph.initializers.get(value.name) or graph.sparse_initializers[value.name].dense


def _grid(bench: Workbench, value: Value, key: str) -> None:
    tensor = _current(bench, value)
    if not fits_grid(tensor):
        st.caption(
            f"The grid takes 1 to {MAX_CELLS:,} real values, and this input has "
            f"{tensor.size:,}. Use a file or a generator."
        )
        return
    # The digest is in the key because edits must not outlive the values that they were made to.
    cells = value_grid(tensor.array, f"{key} grid {tensor.digest}", most_rows=6)
    if st.button(APPLY, type="primary", key=f"{key} use grid"):
        values = tensor.array if cells is None else from_grid(cells, tensor.shape, value)
        _apply(bench, {value.name: values}, "typed")


def _text(bench: Workbench, value: Value, key: str) -> None:
    tensor = _current(bench, value)
    shown = to_text(tensor.array) if fits_grid(tensor) else ""
    with st.form(f"{key} text form", border=False):
        text = st.text_area(TEXT_LABEL, shown, placeholder=TEXT_EXAMPLE, height=130)
        if st.form_submit_button(APPLY, type="primary"):
            _apply(bench, {value.name: files.parse_tensor(text, value)}, "typed")


def _file(bench: Workbench, value: Value, key: str) -> None:
    file = st.file_uploader(
        "NumPy, ONNX .pb, JSON, CSV, TSV, a picture, WAV or FLAC. An .npz file, JSON or a table "
        "with named columns can set several inputs.",
        key=f"{key} file {st.session_state.get(f'{key} resets', 0)}",  # Reset empties it.
    )
    if file is None:
        return
    content, options, rate = file.getvalue(), None, None
    if files.is_picture(content, file.name):
        options = _image_options(content, value, key)
    elif files.is_sound(content, file.name):
        rate = _sample_rate(bench, content, key)
    dims = bench.values.dims
    request = (file.file_id, options, rate, tuple(dims.items()) if options else ())
    if st.session_state.get(f"{key} read") != request:
        notes: list[str] = []
        feeds = files.read_feeds(
            content,
            bench.model,
            name=file.name,
            dims=dims,
            image=options,
            sample_rate=rate,
            target=value,
            on_note=notes.append,
        )
        st.session_state[f"{key} read"] = request
        _apply(bench, feeds, f"from {file.name}", " ".join(notes))


def _sample_rate(bench: Workbench, content: bytes, key: str) -> int | None:
    own = audio.rate_of(content)
    row = st.container(horizontal=True, vertical_alignment="bottom")
    rate = row.number_input(
        "The model's sample rate, in Hz",
        min_value=1,
        value=audio.stated_rate(bench.model),
        step=1000,
        placeholder=f"the file's {own:,}",
        key=f"{key} sample rate",
        width=220,
    )
    row.audio(content, "audio/flac" if content.startswith(b"fLaC") else "audio/wav")
    return rate


def _image_options(content: bytes, value: Value, key: str) -> ImageOptions:
    preview = images.preview(content)
    row = st.container(horizontal=True, vertical_alignment="bottom")
    row.image(preview, width=68)
    layout = row.selectbox("Layout", images.layouts_for(value), key=f"{key} layout", width=110)
    normalization = row.selectbox(
        "Normalization",
        list(NORMALIZATIONS),
        list(NORMALIZATIONS).index(images.default_normalization(value)),
        format_func=lambda name: NORMALIZATIONS[name].label,
        key=f"{key} normalization",
        width=140,
    )
    row = st.container(horizontal=True)
    return ImageOptions(
        layout,
        normalization,
        bgr=row.checkbox("BGR", key=f"{key} bgr"),
        invert=row.checkbox("Invert", key=f"{key} invert", help="Swap light and dark."),
        crop=row.checkbox("Crop", key=f"{key} crop", help="Cut the edges instead of stretching."),
    )
