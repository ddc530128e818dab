"""What the modality recogniser learns from: public `train` images, and drawn counter-examples."""

from __future__ import annotations

import os
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import groupby
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pydicom
import SimpleITK
from scipy import ndimage

import featurelung as fl
from featurelung.image.arrays import resize, to_unit_range
from featurelung.inference.modality.network import KINDS, shrink

DATA = Path(os.environ["FEATURELUNG_DATA"])
SIZE = 128
CT_SETS = ("covid-ct-medseg", "covid-ct-sirm", "lung-ct-kaggle", "lung-ct-tumour", "lung-ct-cancer")
XRAY_SITES = ("shenzhen", "montgomery")
LCTSC = "lung-ct-lctsc"

Draw = Callable[[np.random.Generator], np.ndarray]
_ROWS, _COLUMNS = np.mgrid[-1 : 1 : SIZE * 1j, -1 : 1 : SIZE * 1j].astype(np.float32)
_CHEST_WINDOWS = ((-1350, 150), (-1000, 400), (-1000, 400), (-160, 240), (-1024, 1600))
_HEAD_WINDOWS = ((-1000, 400), (-1000, 400), (-1024, 1600), (-160, 240), (0, 80), (0, 80))
_MASKS = (
    ("covid-ct-medseg", "lung_mask"),
    ("covid-ct-sirm", "lesion_mask"),
    ("lung-ct-kaggle", "lung_mask"),
    ("lung-ct-tumour", "tumour_mask"),
    ("shenzhen", "lung_mask"),
)
_PHOTOS = (
    "astronaut.png brick.png camera.png cell.png chelsea.png chessboard_GRAY.png clock_motion.png"
    " coffee.png coins.png grass.png gravel.png horse.png hubble_deep_field.jpg ihc.png moon.png"
    " motorcycle_left.png page.png phantom.png retina.jpg rocket.jpg text.png"
)


@dataclass(frozen=True)
class Source:
    """One origin of examples, with its share of the draws."""

    kind: str
    share: float
    draw: Draw


def example(source: Source, rng: np.random.Generator) -> tuple[np.ndarray, int]:
    """Return a thumbnail as some export might give it, and its index in `KINDS`."""
    picture, kind = _exported(source.draw(rng), rng), source.kind
    if rng.random() < 0.25:
        picture, kind = 1 - picture, kind if kind == "other" else f"inverted {kind}"
    return shrink(np.ascontiguousarray(picture[:, :: rng.choice((1, -1))])), KINDS.index(kind)


def sources(templates: Path, left_out: set[str]) -> list[Source]:
    """Return all origins of examples but the data sets and X-ray sites that are left out."""
    slices = [[_read(path) for path in paths(name)] for name in CT_SETS if name not in left_out]
    xrays = [[_read(path) for path in paths(site)] for site in XRAY_SITES if site not in left_out]
    volumes = [] if "covid-ct-medseg" in left_out else _medseg_volumes()
    if LCTSC not in left_out:
        scans = [_small_volume(read_volume(path)) for path in paths(LCTSC)]
        slices += [[one for scan in scans for one in scan]] * 2
        volumes += scans
    phantoms = [image.pixels for image in fl.make_phantoms(40, 3, size=SIZE, random_state=7).images]
    masks = [[_read(path) for path in paths(name, column=mask)[::4]] for name, mask in _MASKS]
    photos = [_read(Path(str(files("skimage.data") / name)), 512) for name in _PHOTOS.split()]
    brain = read_volume(templates / "ch2.nii.gz").astype(np.float32) / 255
    skull = _as_head_ct(brain, read_volume(templates / "ch2bet.nii.gz") > 0)
    heads = [_head_ct(name) for name in ("693_J2KI.dcm", "J2K_pixelrep_mismatch.dcm")]

    def any_of(sets: list[list[np.ndarray]], rng: np.random.Generator) -> np.ndarray:
        return _pick(_pick(sets, rng), rng)

    return [
        Source("ct", 0.33, lambda rng: _as_ct(any_of(slices, rng), rng)),
        Source("ct", 0.02, lambda rng: _as_ct(_pick(phantoms, rng), rng)),
        Source("ct", 0.02, _toy_chest),
        Source("xray", 0.2, lambda rng: _as_xray(any_of(xrays, rng), rng)),
        Source("other", 0.15, lambda rng: _as_ct(_reformat(_pick(volumes, rng), rng), rng, 0.3)),
        Source("other", 0.06, lambda rng: _as_head(_drawn_head(rng), rng)),
        Source("other", 0.03, lambda rng: _as_head(_pick(heads, rng), rng)),
        Source("other", 0.04, lambda rng: _as_head(_section(skull, rng), rng)),
        Source("other", 0.03, lambda rng: _framed(_section(brain, rng), rng, (0.8, 1.2), 180)),
        Source("other", 0.1, lambda rng: _collage(photos, rng)),
        Source("other", 0.04, lambda rng: _as_mask(any_of(masks, rng), rng)),
        Source("other", 0.02, lambda rng: _no_chest(any_of(xrays, rng), rng)),
        Source("other", 0.02, lambda rng: _written(np.zeros((SIZE, SIZE), np.float32), rng, 14)),
        Source("other", 0.04, _clutter),
    ]


def paths(name: str, split: str = "train", column: str = "image") -> list[Path]:
    """Return the files of a data set or X-ray site."""
    if name == "lung-ct-cancer":  # It has no manifest, and so no test rows.
        return sorted((DATA / name).glob("*/*")) if split == "train" else []
    folder = DATA / ("chest-xray-tb" if name in XRAY_SITES else name)
    rows = pd.read_csv(folder / "manifest.csv")
    is_wanted = (rows["split"] == split) & (rows["site"] == name if "site" in rows else True)
    return [folder / file for file in rows.loc[is_wanted, column].dropna()]


def read_volume(path: Path) -> np.ndarray:
    """Return a volume as (z, y, x)."""
    return SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(path))


def _read(path: Path, size: int = SIZE) -> np.ndarray:
    picture = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
    return resize(picture, (size, size)).astype(np.float32) / 255


def _small_volume(volume: np.ndarray) -> np.ndarray:
    return np.stack([resize(one.astype(np.float32), (SIZE, SIZE)) for one in volume])


def _medseg_volumes() -> list[np.ndarray]:
    by_volume = groupby(paths("covid-ct-medseg"), lambda path: path.name.split("_")[0])
    volumes = [np.stack([_read(path) for path in slices]) for _, slices in by_volume]
    # Thin slices give the reformats that look real.
    return volumes + [volume for volume in volumes if len(volume) > 60] * 3


def _head_ct(name: str) -> np.ndarray:
    data = pydicom.dcmread(str(files("pydicom.data") / "test_files" / name))
    hounsfield = pydicom.pixels.apply_modality_lut(data.pixel_array, data)
    return resize(hounsfield.astype(np.float32).clip(-1024), (SIZE, SIZE))


def _pick(items: list, rng: np.random.Generator):  # noqa: ANN202
    return items[rng.integers(len(items))]


def _framed(
    picture: np.ndarray,
    rng: np.random.Generator,
    field: tuple[float, float],
    degrees: float,
    shift: float = 0.06,
    height: float = 1,
) -> np.ndarray:
    """Show a share `field` of the picture's side, a little off centre, turned and stretched."""
    side = len(picture)
    scale = rng.uniform(*field) * side / SIZE * np.exp(rng.normal(0, 0.07, 2)) * (1, height)
    angle = np.radians(rng.uniform(-degrees, degrees))
    matrix = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * scale
    offset = side / 2 + rng.normal(0, shift * side, 2) - matrix @ (SIZE / 2, SIZE / 2)
    return cv2.warpAffine(
        picture,
        np.column_stack([matrix, offset]),
        (SIZE, SIZE),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderValue=float(picture.min()),
    )


def _as_ct(
    picture: np.ndarray,
    rng: np.random.Generator,
    crops: float = 1,
    windows: Sequence[tuple[int, int]] = _CHEST_WINDOWS,
) -> np.ndarray:
    """Window, crop and turn a slice, whether it is in HU or from 0 to 1."""
    picture = picture.astype(np.float32)
    if picture.min() < -100:
        picture = to_unit_range(picture, *(_pick(windows, rng) * rng.uniform(0.85, 1.15, 2)))
    elif rng.random() < 0.15:
        picture = to_unit_range(picture, rng.uniform(0, 0.6) * picture.max(), picture.max())
    chance = rng.random() / crops
    if chance < 0.3:  # Close around the lungs.
        picture = _framed(picture, rng, (0.5, 0.8), 8, 0.03, height=rng.uniform(0.65, 1))
    elif chance < 0.38 and crops == 1:  # One side of the chest.
        top, left = int(rng.uniform(0.2, 0.36) * SIZE), int(rng.uniform(0, 0.1) * SIZE)
        half = picture[top : top + SIZE // 2, left : left + SIZE // 2]
        picture = cv2.resize(half, (SIZE, SIZE), interpolation=cv2.INTER_CUBIC)
    else:
        picture = _framed(picture, rng, (0.8, 1.25), 12, 0.04)
    if rng.random() < 0.2:  # Padding outside the field of view, darker than air.
        lift = rng.uniform(0, 1)
        picture = (picture + lift) / (1 + lift) * (np.hypot(_ROWS, _COLUMNS) < 1)
    # Arrays from NIfTI files are often saved on their side.
    return np.rot90(picture, rng.choice(4, p=(0.7, 0.1, 0.1, 0.1)))


def _as_xray(picture: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    picture = _framed(picture, rng, (0.7, 1.2), 12, 0.04)
    # Other hospitals' processing flattens or sharpens, and disease whitens the lungs.
    picture = picture - rng.uniform(0, 0.7) * (cv2.blur(picture, (25, 25)) - picture.mean())
    for _ in range(rng.integers(3)):
        haze = cv2.blur(
            _oval(*rng.uniform(-0.6, 0.6, 2), *rng.uniform(0.1, 0.5, 2)) * 1.0, (15, 15)
        )
        picture = picture + (0.8 * picture.max() - picture) * haze * rng.uniform(0, 0.8)
    return picture.astype(np.float32)


def _no_chest(xray: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a chest on its side, which no segmenter expects, or a small part of one."""
    if rng.random() < 0.5:
        return np.rot90(_as_xray(xray, rng), rng.integers(1, 4))
    return _framed(xray, rng, (0.2, 0.35), 180, 0.2)


def _as_mask(mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    mask = _framed(mask, rng, (0.6, 1.2), 15)
    second = _COLUMNS > 0 if rng.random() < 0.5 else _blotches(rng, 8) > 0.7
    return mask * np.where(second, _pick([1, 1, 0.5, 2], rng), 1).astype(np.float32)


def _section(volume: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    axis = rng.integers(3)
    index = int(rng.uniform(0.15, 0.85) * volume.shape[axis])
    return resize(volume.take(index, axis), (SIZE, SIZE))


def _reformat(volume: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a coronal or sagittal section through the body."""
    index = int(rng.uniform(0.3, 0.72) * SIZE)
    section = volume[:, index] if rng.random() < 0.6 else volume[:, :, index]
    start, stop = (rng.uniform((0, 0.8), (0.2, 1)) * len(section)).astype(int)
    section = section[start:stop][:: rng.choice((1, -1))]
    return cv2.resize(np.ascontiguousarray(section), (SIZE, SIZE), interpolation=cv2.INTER_CUBIC)


def _oval(x: float, y: float, across: float, down: float) -> np.ndarray:
    return np.square((_COLUMNS - x) / across) + np.square((_ROWS - y) / down) < 1


def _blotches(rng: np.random.Generator, cells: int) -> np.ndarray:
    coarse = rng.random((cells, cells), np.float32)
    return cv2.resize(coarse, (SIZE, SIZE), interpolation=cv2.INTER_CUBIC)


def _toy_chest(rng: np.random.Generator) -> np.ndarray:
    """Draw the discs in a disc that people try a program on."""
    across = rng.uniform(0.7, 0.95)
    down = across * _pick([1, 0.75], rng)
    pixels = np.where(_oval(0, 0, across, down), 40.0, -1000.0)
    y, radius = rng.uniform(-0.25, 0.1), rng.uniform(0.2, 0.36)
    for x in (-0.42, 0.42)[: rng.integers(1, 3)]:
        pixels[_oval(x * across, y * down, radius, radius * rng.uniform(1, 1.4))] = -850
    return (pixels + rng.standard_normal(pixels.shape) * _pick([0, 20], rng)).astype(np.float32)


def _drawn_head(rng: np.random.Generator) -> np.ndarray:
    """Draw a head in HU: scalp, skull and brain, and at the base sinuses and more bone."""
    across, down = rng.uniform(0.5, 0.9) * np.array([rng.uniform(0.75, 0.92), 1])
    radius = np.hypot(_COLUMNS / (across * (1 + rng.uniform(0, 0.15) * _ROWS)), _ROWS / down)
    radius += 0.05 * _blotches(rng, 5)
    outer = rng.uniform(0.88, 0.97)
    inner = outer - _pick([0.05, 0.08, 0.12, 0.2, 0.5], rng) * rng.uniform(0.8, 1.5)
    pixels = np.select([radius < inner, radius < outer, radius < 1], [25, 1100, 0], -1000.0)
    pixels += (radius < inner) * 20 * _blotches(rng, 20)
    gap, size = rng.uniform(0.05, 0.15), rng.uniform(0.02, 0.08)
    pixels[_oval(gap, 0, size, 3 * size) | _oval(-gap, 0, size, 3 * size)] = 5
    if rng.random() < 0.25:  # At the jaw there is no vault, but a vertebra and the airway.
        pixels[radius < 1] = np.where(_blotches(rng, 18) > 0.65, -90, 50)[radius < 1]
        jaw = (np.abs(radius - rng.uniform(0.6, 0.8)) < 0.06) & (rng.uniform(-0.5, 0.1) > _ROWS)
        ring = _oval(0, 0.3 * down, 0.2, 0.16) & ~_oval(0, 0.32 * down, 0.1, 0.08)
        pixels[(jaw | ring) & (_blotches(rng, 12) > 0.2)] = 900
        pixels[_oval(0, rng.uniform(-0.2, 0) * down, *rng.uniform(0.04, 0.14, 2))] = -1000
    elif rng.random() < 0.6:
        base = (radius < outer) & (rng.uniform(-0.5, 0.4) > _ROWS)
        pattern = _blotches(rng, rng.integers(10, 24))
        pattern = (pattern + pattern[:, ::-1]) / 2
        pixels[base & (np.abs(pattern - 0.5) < rng.uniform(0.02, 0.1))] = 900
        pixels[base & (pattern > rng.uniform(0.6, 0.9)) & (np.abs(_COLUMNS) < 0.6 * across)] = -1000
        if rng.random() < 0.5:
            x, y, size = rng.uniform(0.3, 0.45) * across, -0.55 * down, rng.uniform(0.06, 0.15)
            pixels[_oval(x, y, size, 1.2 * size) | _oval(-x, y, size, 1.2 * size)] = -1000
    return cv2.blur(pixels.astype(np.float32), (2, 2))


def _as_head_ct(mri: np.ndarray, is_brain: np.ndarray) -> np.ndarray:
    """Make HU of a T1 volume, in which bone and the sinuses are what is dark outside the brain."""
    head = ndimage.binary_closing(np.pad(mri > 0.12, 6, "edge"), iterations=5)[6:-6, 6:-6, 6:-6]
    head = np.stack([ndimage.binary_fill_holes(plane) for plane in head])
    is_dark = ndimage.binary_erosion(head, iterations=2, border_value=1) & ~is_brain & (mri < 0.2)
    is_air = ndimage.binary_opening(is_dark & (mri < 0.09), iterations=2)
    return np.select([is_air, is_dark, head], [-1000, 900, 100 * mri], -1000).astype(np.float32)


def _as_head(head: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Leave air around a head in HU, and often lay it on a head rest or a table."""
    head = _framed(head, rng, (1, 1.7), 10, 0.03)[:: rng.choice((1, -1))]
    if rng.random() < 0.7:
        curve = np.hypot(_COLUMNS * rng.uniform(0.3, 1.1), _ROWS) - rng.uniform(0.7, 0.95)
        is_rest = (np.abs(curve) < rng.uniform(0.01, 0.03)) & (_ROWS > 0) & (head < -500)
        head = np.where(is_rest, rng.uniform(-300, 600), head)
    return _as_ct(head, rng, 0.4, _HEAD_WINDOWS)


def _collage(photos: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Make many scenes of a few photographs, by pasting one onto another or onto a plain ground."""
    front, back = (_framed(_pick(photos, rng), rng, (0.2, 1.1), 180) for _ in range(2))
    if rng.random() < 0.4:
        return front
    return np.where(_blotches(rng, rng.integers(3, 8)) > 0.5, front, _pick([back, 0, 1], rng))


def _clutter(rng: np.random.Generator) -> np.ndarray:
    """Return noise of any grain, or overlapping shapes as in charts and photographs."""
    grain = _blotches(rng, _pick([3, 6, 12, 32, SIZE, SIZE], rng))
    if rng.random() < 0.4:
        return grain
    canvas = grain * np.float32(rng.uniform(0, 0.5))
    for _ in range(rng.integers(3, 40)):
        first, second = rng.integers(0, SIZE, (2, 2)).tolist()
        shape = _pick([cv2.line, cv2.rectangle], rng)
        shape(canvas, first, second, rng.random(), -1 if shape is cv2.rectangle else 1)
        cv2.circle(canvas, second, int(rng.integers(1, 14)), rng.random(), -1)
    return canvas


def _written(picture: np.ndarray, rng: np.random.Generator, n_lines: int) -> np.ndarray:
    """Burn text in: a page of it, or with few lines a viewer's notes."""
    ink, size = np.zeros((2 * SIZE, 2 * SIZE), np.uint8), rng.uniform(0.25, 0.6)
    for line in range(n_lines):
        length, x, y = rng.integers(8, 50), 5, 18 * line + 14
        if n_lines < 5:
            length, x, y = length // 4, _pick([2, 190], rng), _pick([12, 26, 236, 250], rng)
        text = "".join(rng.choice(list(string.ascii_letters + string.digits + " " * 9), length))
        cv2.putText(ink, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, size, 255)
    return np.maximum(picture, resize(ink, (SIZE, SIZE)) / np.float32(255))


def _exported(picture: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Change what says nothing of the kind: contrast, sharpness, noise and notes."""
    white = np.quantile(picture[::4, ::4], rng.uniform(0.75, 1)) if rng.random() < 0.15 else 0
    picture = to_unit_range(
        picture, picture.min(), white if white > picture.mean() > 0 else picture.max()
    )
    picture **= np.float32(np.exp(rng.normal(0, 0.3)))
    if rng.random() < 0.3:  # Along one axis too, or thick slices would give reformats away.
        picture = cv2.blur(picture, rng.integers(1, 5, 2).tolist())
    if rng.random() < 0.2:
        picture += rng.standard_normal(picture.shape, np.float32) * np.float32(rng.uniform(0, 0.05))
    return _written(picture, rng, 4) if rng.random() < 0.1 else picture
