"""PNG, JPEG, BMP and GIF: pixels without geometry."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from PIL import BmpImagePlugin, ExifTags, GifImagePlugin, Image, JpegImagePlugin, PngImagePlugin

from featurelung.io.errors import UnsupportedError
from featurelung.io.grid import Layout
from featurelung.io.header import Header
from featurelung.io.values import to_grey

_PNG, _JPEG, _GIF = b"\x89P", b"\xff\xd8", b"GI"
# Pillow's own size guard, in Image.open, would speak before ours.
_OPENERS: dict[bytes, Callable[[Path], Image.Image]] = {
    _PNG: PngImagePlugin.PngImageFile,
    _JPEG: JpegImagePlugin.JpegImageFile,
    _GIF: GifImagePlugin.GifImageFile,
}
_EXIF_FLIPS = {2: (2,), 3: (1, 2), 4: (1,), 5: (), 6: (2,), 7: (1, 2), 8: (1,)}


def read_header(path: Path) -> Header:
    """Read a picture's size as a viewer shows it."""
    with _open(path) as image:
        if image.format == "GIF" and getattr(image, "is_animated", False):
            raise UnsupportedError("is an animated GIF. Save each frame as a PNG file")
        orientation = image.getexif().get(ExifTags.Base.Orientation) if "exif" in image.info else 1
        return turned_header((1, image.height, image.width), orientation, "grey")


def turned_header(stored: tuple[int, ...], orientation: int | None, units: str | None) -> Header:
    """Describe pictures with an EXIF or TIFF orientation."""
    if orientation is None or orientation not in _EXIF_FLIPS:
        return Header(stored, units)
    layout = Layout((0, 2, 1) if orientation > 4 else (0, 1, 2), _EXIF_FLIPS[orientation])
    shape = tuple(stored[axis] for axis in layout.axes)
    return Header(shape, units, layout=layout, exif_orientation=orientation)


def decode(path: Path) -> np.ndarray:
    """Return the stored grey levels as one slice."""
    return to_grey(decode_channels(path))


def decode_channels(path: Path) -> np.ndarray:
    """Return (1, height, width, channels): grey, RGB or RGBA."""
    content = path.read_bytes()
    # Pillow refuses a truncated JPEG, which OpenCV fills with grey, but lacks 16-bit colour.
    if content.startswith((_JPEG, _GIF)):
        with _open(path) as image:
            decoded = image if image.mode == "L" else image.convert("RGBA")
            return np.atleast_3d(np.asarray(decoded))[None]
    pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError("its pixels do not decode")
    pixels = np.atleast_3d(pixels)[None]
    return pixels if pixels.shape[3] == 1 else pixels[..., [2, 1, 0, 3][: pixels.shape[3]]]


def decode_palette(path: Path) -> np.ndarray | None:
    """Return a palette picture's indices as one slice, or `None` for any other."""
    with _open(path) as image:
        return np.asarray(image)[None] if image.mode == "P" else None


def is_lossy(path: Path) -> bool:
    """Tell whether saving has changed the values."""
    with _open(path) as image:
        return image.format == "JPEG"


def write_png(path: Path, pixels: np.ndarray, exif_orientation: int = 1) -> None:
    """Write grey or RGB bytes."""
    exif = Image.Exif()
    if exif_orientation > 1:
        exif[ExifTags.Base.Orientation] = exif_orientation
    Image.fromarray(pixels).save(path, "png", compress_level=1, exif=exif or None)


def _open(path: Path) -> Image.Image:
    with path.open("rb") as file:
        return _OPENERS.get(file.read(2), BmpImagePlugin.BmpImageFile)(path)
