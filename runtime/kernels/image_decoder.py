"""Decoding image files."""

from __future__ import annotations

import io

import numpy as np

from passlens.runtime.kernels.allocation import check_allocation
from passlens.runtime.kernels.arguments import check_choice
from passlens.runtime.kernels.registry import Array, kernel

_FORMATS = ("BMP", "JPEG", "JPEG2000", "TIFF", "PNG", "WEBP", "PPM")
"""Those that the standard lists. Some of Pillow's others start external programs."""


@kernel("ImageDecoder", since=20)
def decode_image(encoded: Array, *, pixel_format: str = "RGB") -> Array:
    from PIL import Image  # Slow to import, and few models need it.

    check_choice("pixel_format", pixel_format, ("RGB", "BGR", "Grayscale"))
    try:
        with Image.open(io.BytesIO(encoded.tobytes()), formats=_FORMATS) as image:
            check_allocation((image.height, image.width, 4), np.uint8)
            pixels = np.asarray(image.convert("L" if pixel_format == "Grayscale" else "RGB"))
    except (OSError, Image.DecompressionBombError) as error:
        raise ValueError("the bytes are not a whole image in a supported format") from error
    return np.atleast_3d(pixels[..., ::-1] if pixel_format == "BGR" else pixels)
