"""One label map for each scan, which a user corrects in 3D Slicer or ITK-SNAP and hands back.

No two labels overlap, so that painting over one is all that an edit takes.
"""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np
from isal import igzip

from featurelung.image.loaded import LoadedImage, Masks
from featurelung.image.mask_file import MaskFile
from featurelung.image.overlay import COLOURS
from featurelung.image.placement import place
from featurelung.io import files
from featurelung.io.errors import ImageError, reading
from featurelung.io.labels import Segment
from featurelung.segmentation.sides import left_lung

# A manifest names a label map in the column `corrected_mask`.
CORRECTED = "corrected"
# Each label is painted over those before it, which leaves the lesion's as its ground glass.
LABELS = {"right_lung": 1, "left_lung": 2, "ground_glass": 3, "consolidation": 4, "tumour": 5}

_REGIONS = {name: "lesion" if name == "ground_glass" else name for name in LABELS}


def write_label_map(image: LoadedImage, path: Path) -> None:
    """Write the lungs and findings of an evenly spaced scan as `.seg.nrrd`, on its file's grid."""
    names = [name for name in LABELS if _REGIONS[name] in image.masks]
    labels = np.zeros(image.shape, np.uint8)
    for name in names:
        for plane, mask in zip(labels, image.masks[_REGIONS[name]], strict=True):
            if mask.any():
                np.maximum(plane, mask.view(np.uint8) * np.uint8(LABELS[name]), out=plane)
    grid, layout = image.grid, image.given.source.header.layout
    if image.given.source.header.grid is not None:
        labels, grid = layout.to_stored(labels), grid.turned(layout.inverse())
    lines = [
        "NRRD0004",
        "type: unsigned char",
        "dimension: 3",
        "space: left-posterior-superior",
        f"sizes: {' '.join(map(str, labels.shape[::-1]))}",
        f"space directions: {' '.join(map(_vector, grid.steps[::-1]))}",
        "kinds: domain domain domain",
        "encoding: gzip",
        f"space origin: {_vector(grid.origin)}",
        "Segmentation_MasterRepresentation:=Binary labelmap",
        "Segmentation_ContainedRepresentationNames:=Binary labelmap|",
        "Segmentation_ReferenceImageExtentOffset:=0 0 0",
    ]
    for index, name in enumerate(names):
        fields = {
            "ID": name,
            "Name": name.replace("_", " "),
            "LabelValue": LABELS[name],
            "Layer": 0,
            "Color": " ".join(f"{value / 255:.3f}" for value in COLOURS[_REGIONS[name]]),
            "Extent": " ".join(f"0 {side - 1}" for side in labels.shape[::-1]),
        }
        lines += [f"Segment{index}_{key}:={value}" for key, value in fields.items()]
    # SimpleITK would write the same, but takes ten times as long to compress it.
    with path.open("wb") as file:
        file.write("\n".join([*lines, "", ""]).encode())
        file.write(igzip.compress(np.ascontiguousarray(labels).data.cast("B"), 1, mtime=0))


def itk_snap_labels() -> str:
    """Return the label descriptions that ITK-SNAP imports, as it reads no names from a map."""
    lines = ['0 0 0 0 0 0 0 "Clear Label"']
    for name, value in LABELS.items():
        colour = " ".join(map(str, COLOURS[_REGIONS[name]]))
        lines.append(f'{value} {colour} 1 1 1 "{name.replace("_", " ")}"')
    return "\n".join([*lines, ""])


def read_label_map(path: Path, image: LoadedImage) -> Masks:
    """Return the regions of a corrected label map. A segment that was added is one too."""
    masks: dict[str, np.ndarray] = {}
    for name, label in _segments(path).items():
        masks[name] = place(MaskFile(path, label), image.given.source, CORRECTED)
    if masks.keys().isdisjoint(("right_lung", "left_lung")):
        raise ImageError(
            image.label,
            f"its corrected_mask ({path}) has no right or left lung, so it is no label map of"
            " 'featurelung segment'. Give another tool's regions as <region>_mask and"
            " <region>_label",
        )
    nothing = np.zeros(image.shape, bool)
    lesion = masks.pop("ground_glass", nothing) | masks.setdefault("consolidation", nothing)
    masks["lesion"] = lesion | masks.get("lesion", nothing)
    masks["lung"] = masks.get("lung", nothing) | masks["lesion"]
    for name in masks.keys() & LABELS:
        masks["lung"] |= masks[name]
    # A finding's label does not say its side.
    left = left_lung(image, masks["lung"]) | masks.get("left_lung", nothing)
    left = np.greater(left, masks.get("right_lung", nothing))
    return masks | {"left_lung": left, "right_lung": masks["lung"] ^ left}


def _segments(path: Path) -> dict[str, int | str]:
    """Return each region's label: by the names that the file states, or else by our values."""
    with reading(path):
        reader = files.reader_of(path)
        segments = list(reader.read_segments(path)) if hasattr(reader, "read_segments") else []
        if segments:
            _check_all_named(path, reader.decode_layers(path), segments)
            names = [_column_name(segment) for segment in segments]
            labels: list[int | str] = [segment.name for segment in segments]
        else:
            ours = {value: name for name, value in LABELS.items()}
            stored = reader.decode(path)
            labels = [int(value) for value in np.unique(stored[stored != 0])]
            names = [ours.get(int(value), f"label_{value}") for value in labels]
    if len(set(names)) < len(names):
        raise ImageError(str(path), f"has two segments of one name, in {names}. Rename one")
    return dict(zip(names, labels, strict=True))


def _check_all_named(path: Path, values: np.ndarray, segments: list[Segment]) -> None:
    """An editor that keeps the header as it is adds a label without adding its name."""
    if unnamed := set(np.unique(values[values != 0]).tolist()) - {s.number for s in segments}:
        raise ImageError(
            str(path),
            f"holds the label {min(unnamed):g}, which its header does not name. Save the map as"
            " .nii.gz, and give that file as the corrected_mask",
        )


def _column_name(segment: Segment) -> str:
    return re.sub(r"\W+", "_", segment.name.casefold()).strip("_") or f"label_{segment.number:g}"


def _vector(values: np.ndarray) -> str:
    return f"({','.join(map(repr, values.tolist()))})"
