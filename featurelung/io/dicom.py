"""DICOM images, through pydicom."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import pixels, uid
from pydicom.dataset import Dataset
from pydicom.pixels.utils import get_expected_length

from featurelung._warnings import DataWarning
from featurelung.io.errors import NoImageError, UnsupportedError
from featurelung.io.grid import Grid
from featurelung.io.header import DicomRole, Header, Spacing
from featurelung.io.values import invert, rescale, to_grey

_MASK_KINDS = {"SEG": "a DICOM SEG", "RTSTRUCT": "an RTSTRUCT"}
_KINDS = {"CR": "radiograph", "DX": "radiograph", "PT": "PET"}
_PROJECTIONS = {"MIP", "MINIP", "MIN IP", "CT_SOM5 MIP", "VRT", "PROJECTION IMAGE"}
# Tags by which the images of one series differ when they cover the same place twice.
_ACQUISITION = ("AcquisitionNumber", "TemporalPositionIdentifier", "ConvolutionKernel", "ImageType")
# Where an enhanced file keeps the tags that a classic one has at its top.
_GROUPS = {
    "ImagePositionPatient": "PlanePositionSequence",
    "ImageOrientationPatient": "PlaneOrientationSequence",
    "ReferencedSegmentNumber": "SegmentIdentificationSequence",
    "SourceImageSequence": "DerivationImageSequence",
    "ConvolutionKernel": "CTReconstructionSequence",
    **dict.fromkeys(
        ("PixelSpacing", "SliceThickness", "SpacingBetweenSlices"), "PixelMeasuresSequence"
    ),
    **dict.fromkeys(
        ("RescaleSlope", "RescaleIntercept", "RescaleType"), "PixelValueTransformationSequence"
    ),
}
_IGNORE_PYDICOM = ("ignore", None, UserWarning, re.compile(r"pydicom\b"), 0)


@contextmanager
def tolerant() -> Iterator[None]:
    """Silence pydicom's remarks on values that break the standard and can still be read.

    `catch_warnings` would undo the filters of other threads, so only our own entry comes and goes.
    """
    filters: Any = warnings.filters
    filters.insert(0, _IGNORE_PYDICOM)
    try:
        yield
    finally:
        with suppress(ValueError):
            filters.remove(_IGNORE_PYDICOM)


def read_dataset(path: Path, *, with_pixels: bool = True) -> Dataset:
    """Parse a file, with or without its preamble."""
    data = pydicom.dcmread(path, stop_before_pixels=not with_pixels, force=True)
    if "TransferSyntaxUID" not in data.file_meta:
        is_implicit = data.original_encoding[0]
        syntax = uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
        data.file_meta.TransferSyntaxUID = syntax
    return data


@tolerant()
def read_header(path: Path) -> Header:
    """Read the geometry, units, patient id and role of an image."""
    data = read_dataset(path, with_pixels=False)
    _refuse_other_objects(path, data)
    kind = _kind(data)
    grid = _stored_grid(data, frame_order(data))
    facts: dict[str, Any] = {
        "units": _units(data, kind),
        "patient": str(data.get("PatientID") or "").strip() or None,
        "metadata": _metadata(data),
        "frame_of_reference": data.get("FrameOfReferenceUID") or None,
        "uids": (str(data.get("SOPInstanceUID", "")),),
    }
    shape = (n_frames(data), data.Rows, data.Columns)
    header = (
        Header.on_grid(grid, **facts) if grid else Header(shape, spacing=_spacing(data), **facts)
    )
    stack = None
    if kind != "radiograph" and shape[0] == 1 and data.get("Modality") in ("CT", "MR", "PT"):
        stack = (header.patient, kind, shape)
    role = DicomRole(
        kind,
        study=str(data.get("StudyInstanceUID", "")),
        series=str(data.get("SeriesInstanceUID", "")),
        stack=stack,
        acquisition=tuple(str(data.get(name)) for name in _ACQUISITION),
        instance=float(data.get("InstanceNumber") or 0),
    )
    return replace(header, dicom=role)


@tolerant()
def decode(path: Path) -> np.ndarray:
    """Return the frames along their normal, in the modality's units and with black lowest."""
    data = read_dataset(path)
    order = frame_order(data)
    stored = decode_frames(data, order)
    frames = [_modality_values(data, *pair) for pair in zip(stored, order, strict=True)]
    is_native = not data.file_meta.TransferSyntaxUID.is_compressed
    if is_native and len(data.get("PixelData", b"")) > get_expected_length(data) + data.Columns:
        message = f"{path} holds more pixels than its header describes. Check how it looks."
        warnings.warn(message, DataWarning, stacklevel=2)
    return frames[0][None] if len(frames) == 1 else np.stack(frames)


def decode_frames(data: Dataset, frames: list[int]) -> Iterator[np.ndarray]:
    """Yield the stored values of some frames, and decode no others."""
    syntax = data.file_meta.TransferSyntaxUID
    try:
        is_supported = pixels.get_decoder(syntax).is_available
    except NotImplementedError:
        is_supported = False
    if not is_supported or (syntax == uid.JPEGExtended12Bit and data.BitsStored > 8):
        raise UnsupportedError(
            f"is encoded as {syntax.name}, which is not supported. Export it uncompressed"
        )
    if data.BitsAllocated == 1 and not syntax.is_compressed:
        return (_unpacked(data, frame) for frame in frames)
    return pixels.iter_pixels(data, indices=frames) if frames else iter(())


def _unpacked(data: Dataset, frame: int) -> np.ndarray:
    """Frames of one bit a pixel need not start on a byte."""
    size = data.Rows * data.Columns
    start, skipped = divmod(frame * size, 8)
    packed = np.frombuffer(data.PixelData, np.uint8, (skipped + size + 7) // 8, start)
    bits = np.unpackbits(packed, bitorder="little")
    return bits[skipped : skipped + size].reshape(data.Rows, data.Columns)


def frame_tag(data: Dataset, name: str, frame: int = 0) -> Any:
    """Return a frame's own value of a tag, else the shared one, else the file's, else `None`."""
    own = data.get("PerFrameFunctionalGroupsSequence")
    for groups in (own and own[frame], *data.get("SharedFunctionalGroupsSequence", ())):
        for item in groups.get(_GROUPS[name], ()) if groups else ():
            if item.get(name) is not None:
                return item.get(name)
    return data.get(name)


def n_frames(data: Dataset) -> int:
    """Return the number of frames."""
    return int(data.get("NumberOfFrames") or 1)


def frame_grid(data: Dataset, frame: int) -> Grid | None:
    """Return the grid of one frame, if it has a position, an orientation and a spacing."""
    origin, cosines, spacing = (
        frame_tag(data, name, frame)
        for name in ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing")
    )
    if not (origin and cosines and spacing):
        return None
    across, down = np.array(cosines, dtype=float).reshape(2, 3)
    gap = abs(float(frame_tag(data, "SliceThickness", frame) or 0)) or 1.0
    steps = np.array([gap * np.cross(across, down), spacing[0] * down, spacing[1] * across])
    if not abs(np.linalg.det(steps)) > 0:
        return None
    return Grid((1, data.Rows, data.Columns), np.array(origin, dtype=float), steps)


def frame_order(data: Dataset) -> list[int]:
    """Return the frames along their normal, or as stored if they have no positions."""
    frames = list(range(n_frames(data)))
    if len(frames) == 1 or not _has_frame_positions(data):
        return frames
    heights = _frame_origins(data) @ frame_grid(data, 0).normal  # type: ignore[union-attr]
    if np.diff(np.sort(heights)).min() < 0.01:
        raise UnsupportedError("has several frames at one position. Export one phase of the scan")
    return np.argsort(heights).tolist()


def _has_frame_positions(data: Dataset) -> bool:
    return "PerFrameFunctionalGroupsSequence" in data and frame_grid(data, 0) is not None


def _frame_origins(data: Dataset) -> np.ndarray:
    frames = range(n_frames(data))
    return np.array([frame_tag(data, "ImagePositionPatient", frame) for frame in frames], float)


def _stored_grid(data: Dataset, order: list[int]) -> Grid | None:
    first = frame_grid(data, 0)
    if first is None or len(order) == 1:
        return first
    if _has_frame_positions(data):
        return Grid.of_slices(first, _frame_origins(data)[order])
    gap = float(data.get("SpacingBetweenSlices") or 0)
    origins = first.origin + np.outer(order, gap * first.normal)
    return Grid.of_slices(first, origins) if gap > 0 else None


def _storage_class(data: Dataset) -> uid.UID:
    return uid.UID(data.get("SOPClassUID") or data.file_meta.get("MediaStorageSOPClassUID", ""))


def _refuse_other_objects(path: Path, data: Dataset) -> None:
    modality, storage = data.get("Modality"), _storage_class(data)
    if modality in _MASK_KINDS:
        raise NoImageError(str(path), _MASK_KINDS[modality], is_mask=True)
    if "BitsAllocated" not in data:
        if "Image Storage" in storage.name or not (modality or storage.keyword):
            raise ValueError("it ends before its pixels")
        raise NoImageError(str(path), f"DICOM's {storage.name.removesuffix(' Storage')}")
    if modality == "RTDOSE":
        raise NoImageError(str(path), "an RT dose")


def _kind(data: Dataset) -> str:
    modality = str(data.get("Modality", ""))
    if modality != "CT":
        return _KINDS.get(modality, modality or "of no modality")
    image_type = {str(word).strip() for word in np.atleast_1d(data.get("ImageType", ""))}
    if "LOCALIZER" in image_type:
        return "a localiser"
    if "Secondary Capture" in _storage_class(data).name or "SCREEN SAVE" in image_type:
        return "a screen capture"
    if image_type & _PROJECTIONS:
        return "a projection"
    cosines = np.array(frame_tag(data, "ImageOrientationPatient") or (1, 0, 0, 0, 1, 0), float)
    is_axial = abs(cosines[0] * cosines[4] - cosines[1] * cosines[3]) > 0.7
    return "CT" if is_axial or n_frames(data) > 1 else "not axial"


def _units(data: Dataset, kind: str) -> str | None:
    """Return "hu" only where the header promises them, and `None` where the values must tell."""
    if data.get("Modality") != "CT" or kind == "a localiser" or data.get("SamplesPerPixel") == 3:
        return "grey"
    table = data.get("ModalityLUTSequence")
    stated = table[0].get("ModalityLUTType") if table else frame_tag(data, "RescaleType")
    stated = str(stated or "").strip().upper()
    # "US" is unspecified, and some toolkits write it on every file.
    if stated not in ("", "HU", "US") and not stated.startswith(("HOUNS", "HU_")):
        return "grey"
    intercept = frame_tag(data, "RescaleIntercept")
    if table or intercept is None or stated == "US" or kind == "a screen capture":
        return None
    can_hold_air = data.PixelRepresentation == 1 or float(intercept) < -300
    return "hu" if can_hold_air else "grey"


def _spacing(data: Dataset) -> Spacing | None:
    """Prefer the spacing that is calibrated to the patient to the detector's."""
    for stated in (frame_tag(data, "PixelSpacing"), data.get("ImagerPixelSpacing")):
        if stated and np.min(stated) > 0:
            return tuple(np.broadcast_to(np.array(stated, dtype=float), 2).tolist())
    return None


def _metadata(data: Dataset) -> dict[str, Any]:
    kernel, thickness = frame_tag(data, "ConvolutionKernel"), frame_tag(data, "SliceThickness")
    facts = {
        "modality": str(data.get("Modality") or ""),
        "manufacturer": str(data.get("Manufacturer") or "").strip(),
        "kernel": kernel and "\\".join(np.atleast_1d(kernel)),
        "slice_thickness_mm": thickness and float(thickness),
    }
    return {name: value for name, value in facts.items() if value}


def _modality_values(data: Dataset, stored: np.ndarray, frame: int) -> np.ndarray:
    if data.PhotometricInterpretation == "PALETTE COLOR":
        stored = pixels.apply_color_lut(stored, data)
    if stored.ndim == 3:
        return to_grey(stored)

    def convert(values: np.ndarray) -> np.ndarray:
        if data.get("ModalityLUTSequence"):
            return pixels.apply_modality_lut(values, data)
        slope, intercept = (frame_tag(data, f"Rescale{n}", frame) for n in ("Slope", "Intercept"))
        return rescale(values, float(slope or 1), float(intercept or 0))

    values = convert(stored)
    is_inverse = (
        data.PhotometricInterpretation == "MONOCHROME1"
        or data.get("PresentationLUTShape") == "INVERSE"
    )
    # How a CT is displayed never changes its HU.
    if is_inverse and not (data.get("Modality") == "CT" and _units(data, _kind(data)) != "grey"):
        n_values = 2**data.BitsStored
        lowest = -n_values // 2 if data.PixelRepresentation else 0
        ends = convert(np.array([lowest, lowest + n_values - 1], dtype=stored.dtype))
        values = invert(values.astype(np.result_type(values, ends)), *map(float, ends))
    return _darken_padding(data, stored, values)


def _darken_padding(data: Dataset, stored: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Give padding that is brighter than the whole image the darkest value: it is no anatomy."""
    padding = data.get("PixelPaddingValue")
    if not isinstance(padding, int):
        return values
    limits = np.array([padding, data.get("PixelPaddingRangeLimit", padding)]).astype(stored.dtype)
    is_padding = (stored >= limits.min()) & (stored <= limits.max())
    if not is_padding.any() or is_padding.all() or values.flat[is_padding.argmax()] <= values.min():
        return values
    image = values[~is_padding]
    is_bright = values[is_padding].min() > image.max()
    return np.where(is_padding, image.min(), values) if is_bright else values
