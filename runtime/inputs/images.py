"""Tensors from pictures."""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from passlens.runtime.errors import one_line, unknown_name
from passlens.runtime.graph.model import Value
from passlens.runtime.graph.tensor import Array
from passlens.runtime.graph.value_types import Dim, Shape, format_shape
from passlens.runtime.inputs.dimensions import dim_name
from passlens.runtime.inputs.fitting import TensorError, fit, integer_limits, tensor_type
from passlens.runtime.limits import MB, TENSOR_MB

FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
"""Pillow knows many more, some of which it hands to other programs."""
SUFFIXES = ("png", "jpg", "jpeg", "bmp", "gif", "tif", "tiff", "webp", "ppm", "pgm")

LAYOUTS = {2: ("HW", "NF"), 3: ("CHW", "HWC", "NHW"), 4: ("NCHW", "NHWC")}
"""By rank. F is a square grey picture in one row."""
_MODES: dict[Dim, str] = {1: "L", 3: "RGB", 4: "RGBA"}


@dataclass(frozen=True)
class Normalization:
    """Each value becomes (pixel - mean) / stddev, with pixels from 0 to 255."""

    label: str
    mean: tuple[float, ...]
    stddev: tuple[float, ...]


NORMALIZATIONS = {
    "unit": Normalization("0 to 1", (0,), (255,)),
    "raw": Normalization("0 to 255", (0,), (1,)),
    "signed": Normalization("−1 to 1", (127.5,), (127.5,)),
    "imagenet": Normalization("ImageNet", (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
}


@dataclass(frozen=True)
class ImageOptions:
    """What is left as None follows from the input's type and shape."""

    layout: str | None = None
    normalization: str | None = None
    bgr: bool = False
    invert: bool = False
    crop: bool = False
    """Keep the proportions and cut the edges, instead of stretching."""


def layouts_for(declared: Value) -> list[str]:
    """The layouts that the input's shape allows, likeliest first."""
    shape = _shape(declared)

    def unlikeliness(layout: str) -> int | None:
        dims = dict(zip(layout, shape, strict=True))
        if "F" in dims:
            return 0 if isinstance(n := dims["F"], int) and math.isqrt(n) ** 2 == n else None
        if layout == "HW" and not isinstance(dims["H"], int) and isinstance(dims["W"], int):
            return None  # A batch of feature rows.
        if dims["H"] == 1 or dims["W"] == 1:
            return None
        if "C" not in dims:
            return 2
        if isinstance(dims["C"], int):
            return {3: 0, 1: 0, 4: 1}.get(dims["C"])
        return 3

    ranks = {
        layout: rank
        for layout in LAYOUTS.get(len(shape), ())
        if (rank := unlikeliness(layout)) is not None
        and (layout[0] != "N" or shape[0] == 1 or not isinstance(shape[0], int))
    }
    return sorted(ranks, key=ranks.__getitem__)


def default_normalization(declared: Value) -> str:
    return "raw" if integer_limits(tensor_type(declared).elem_type) else "unit"


def _shape(declared: Value) -> Shape:
    shape = tensor_type(declared).shape
    return (None,) * 4 if shape is None else shape


def open_image(content: bytes) -> Image.Image:
    """Upright, as a viewer shows it."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            image = ImageOps.exif_transpose(Image.open(io.BytesIO(content), formats=FORMATS))
    except UnidentifiedImageError:
        raise TensorError(f"It is not a picture in one of {', '.join(FORMATS)}.") from None
    except Exception as error:  # Pillow's decoders raise a dozen kinds.
        raise TensorError(f"The picture cannot be decoded: {one_line(error)}") from error
    if image.mode == "F":
        raise TensorError("Its pixels are floats, whose range is unknown. Save them as .npy.")
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip instead of scaling.
        return Image.fromarray(np.rint(np.asarray(image).clip(0, 65535) / 257).astype(np.uint8))
    return image


def preview(content: bytes) -> Image.Image:
    return ImageOps.fit(_in_mode(open_image(content), "RGB"), (136, 136), Image.Resampling.BOX)


def read_image(
    content: bytes, declared: Value, dims: Mapping[str, int], options: ImageOptions
) -> Array:
    """A symbolic height or width comes from `dims`, or else stays as it is in the picture."""
    layouts, shape = layouts_for(declared), _shape(declared)
    layout = options.layout or next(iter(layouts), "")
    if layout not in layouts:
        advice = f"Use {' or '.join(layouts)}." if layouts else "Give its values as .npy."
        raise TensorError(
            f'"{declared.name}" takes {format_shape(shape)}, which is not the shape of one '
            f"{options.layout + ' ' if options.layout else ''}picture. {advice}"
        )
    sizes = {
        letter: dim if isinstance(dim, int) else dims.get(dim_name(dim, axis))
        for axis, (letter, dim) in enumerate(zip(layout, shape, strict=True))
    }
    if flat := sizes.get("F"):
        sizes["H"] = sizes["W"] = math.isqrt(flat)
    image = _in_mode(open_image(content), _MODES.get(sizes.get("C", 1), "RGB"))
    size = (sizes.get("W") or image.width, sizes.get("H") or image.height)
    TENSOR_MB.check(math.prod(size) * 32 / MB, f"A picture of {size[0]}×{size[1]}")
    if options.crop:
        image = ImageOps.fit(image, size, Image.Resampling.BILINEAR)
    else:
        image = image.resize(size, Image.Resampling.BILINEAR)

    pixels = _normalized(np.atleast_3d(np.asarray(image, np.float64)), declared, options)
    if flat:
        return fit(pixels.reshape(1, flat), declared)
    axes = {"N": 1, "H": size[1], "W": size[0], "C": pixels.shape[2]}
    pixels = pixels if layout.endswith("C") else pixels.transpose(2, 0, 1)
    return fit(pixels.reshape([axes[axis] for axis in layout]), declared)


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    try:
        if image.has_transparency_data and mode != "RGBA":
            # Transparent pixels hide arbitrary colours; on a page they show as white.
            image = Image.alpha_composite(
                Image.new("RGBA", image.size, "white"), image.convert("RGBA")
            )
        return image.convert(mode)
    except (ValueError, TypeError) as error:
        raise TensorError(f"Its colours ({image.mode}) cannot be read. Save it as RGB.") from error


def _normalized(pixels: Array, declared: Value, options: ImageOptions) -> Array:
    name = options.normalization or default_normalization(declared)
    if name not in NORMALIZATIONS:
        raise unknown_name("normalization", name, NORMALIZATIONS)
    scheme, channels = NORMALIZATIONS[name], pixels.shape[2]
    if len(scheme.mean) not in (1, channels):
        raise TensorError(f"{scheme.label} normalization is for 3 channels, not {channels}.")
    if options.invert:
        pixels[..., :3] = 255 - pixels[..., :3]
    pixels = (pixels - scheme.mean) / scheme.stddev
    return pixels[..., [2, 1, 0, 3][:channels]] if options.bgr and channels > 1 else pixels
