"""Opens an image file with all of its bits."""

import re
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile, ImageOps

from ..errors import InputError
from .pixels import Picture, Unscaled, as_picture

_DEEP_COLOUR = re.compile(r"(RGB[AX]?);16([BLN])")
_NATIVE_ORDER = "B" if sys.byteorder == "big" else "L"


def open_picture(file: Path) -> Picture:
    try:
        with Image.open(file) as stored:
            if layout := _deep_colour_layout(stored):
                return _open_deep_colour(file, *layout)
            return as_picture(ImageOps.exif_transpose(stored))
    except (Image.DecompressionBombError, OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{file} cannot be read as an image: {error}") from error


def _deep_colour_layout(stored: ImageFile.ImageFile) -> tuple[str, str] | None:
    """The bands and the byte order, if it has colours of 16 bits."""
    if stored.format not in ("PNG", "PPM", "TIFF"):
        return None
    codec, _, _, arguments = stored.tile[0]
    if codec == "ppm" and stored.mode == "RGB" and isinstance(arguments, tuple) and arguments[-1] > 255:
        return "RGB", "B"
    found = _DEEP_COLOUR.match(str(arguments[0] if isinstance(arguments, tuple) else arguments))
    return (found[1], found[2].replace("N", _NATIVE_ORDER)) if found else None


def _open_deep_colour(file: Path, bands: str, order: str) -> Unscaled:
    """Pillow keeps only the high byte of such colours. Told the opposite byte order, it gives the low one."""
    high, low = (_decoded_as(file, f"{bands};16{told}") for told in (order, "L" if order == "B" else "B"))
    values = np.moveaxis(high.astype(np.uint16) << 8 | low, -1, 0)
    return Unscaled.of(values[:3], values[3] / 65535 if len(values) == 4 else None)


def _decoded_as(file: Path, layout: str) -> np.ndarray:
    with Image.open(file) as stored:
        for place, tile in enumerate(stored.tile):
            if tile.codec_name == "ppm":
                stored.tile[place] = tile._replace(codec_name="raw", args=layout)
            else:
                rest = tile.args[1:] if isinstance(tile.args, tuple) else ()
                stored.tile[place] = tile._replace(args=(layout, *rest))
        return np.asarray(ImageOps.exif_transpose(stored))
