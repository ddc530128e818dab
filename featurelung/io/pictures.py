"""PNG, JPEG, BMP, TIFF and npy: pixels without geometry."""

from __future__ import annotations

from pathlib import Path

import cv2
import numpy as np
from PIL import BmpImagePlugin, ExifTags, ImageOps, JpegImagePlugin, PngImagePlugin

from featurelung.io.header import Header

_LUMINANCE = np.array([0.299, 0.587, 0.114], dtype=np.float32)


def has_colour_axis(shape: tuple[int, ...]) -> bool:
    """Tell one RGB or RGBA picture from a stack of slices."""
    return len(shape) == 3 and shape[2] in (3, 4) and min(shape[:2]) > 4


def to_grey(rgb: np.ndarray) -> np.ndarray:
    """Return the one channel of grey saved as colour, or else the luminance."""
    if rgb.ndim == 2:
        return rgb
    red, green, blue = rgb[..., 0], rgb[..., 1], rgb[..., 2]
    return (
        red
        if np.array_equal(red, green) and np.array_equal(red, blue)
        else rgb[..., :3] @ _LUMINANCE
    )


def png_header(path: Path) -> Header:
    """Read a PNG file's size."""
    # Pillow's own size guard, in Image.open, would speak before ours.
    with PngImagePlugin.PngImageFile(path) as image:
        return Header((1, image.height, image.width), "grey")


def bmp_header(path: Path) -> Header:
    """Read a BMP file's size."""
    with BmpImagePlugin.BmpImageFile(path) as image:
        return Header((1, image.height, image.width), "grey")


def jpeg_header(path: Path) -> Header:
    """Read a JPEG file's size as a viewer shows it."""
    with JpegImagePlugin.JpegImageFile(path) as image:
        is_turned = image.getexif().get(ExifTags.Base.Orientation, 1) > 4
        height, width = image.size if is_turned else image.size[::-1]
        return Header((1, height, width), "grey")


def tiff_header(path: Path) -> Header:
    """Read a TIFF file's size; its pages are slices."""
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        if tiff.series[0].size > len(tiff.pages) * page.size:
            raise ValueError("it is a stack without a page for each slice")
        return Header((len(tiff.pages), page.imagelength, page.imagewidth))


def npy_header(path: Path) -> Header:
    """Read an array's shape."""
    shape = np.load(path, mmap_mode="r").shape
    if len(shape) == 2 or has_colour_axis(shape):
        return Header((1, shape[0], shape[1]))
    if len(shape) != 3:
        raise ValueError(f"its shape is {shape}, not (height, width) or (slices, height, width)")
    return Header(shape)


def decode_with_opencv(path: Path) -> np.ndarray:
    """Decode PNG, BMP or TIFF at full depth, which Pillow lacks for 16-bit colour."""
    succeeded, pages = cv2.imdecodemulti(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if not succeeded:
        raise ValueError("its pixels do not decode")
    return np.stack([page if page.ndim == 2 else to_grey(page[..., 2::-1]) for page in pages])


def decode_jpeg(path: Path) -> np.ndarray:
    """Decode with Pillow, which refuses a truncated file where OpenCV fills it with grey."""
    with JpegImagePlugin.JpegImageFile(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        return to_grey(np.asarray(image if image.mode == "L" else image.convert("RGB")))[None]


def decode_npy(path: Path) -> np.ndarray:
    """Load an array of numbers."""
    array = np.load(path)
    return to_grey(array)[None] if array.ndim == 2 or has_colour_axis(array.shape) else array


def write_png(path: Path, pixels: np.ndarray) -> None:
    """Write grey or RGB bytes."""
    path.write_bytes(
        cv2.imencode(".png", pixels if pixels.ndim == 2 else pixels[..., ::-1])[1].tobytes()
    )
