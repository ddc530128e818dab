"""What a manifest's row or a class folder's file stands for, before it becomes rows of a study."""

from __future__ import annotations

from dataclasses import dataclass, field

from featurelung.image.mask_file import MaskFile
from featurelung.image.sources import Source

SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "test", "testing"}


@dataclass
class Sample:
    """A picture or a scan, its cells in the study's table, and its patient's folder."""

    source: Source
    cells: dict[str, str]
    annotations: dict[str, MaskFile] = field(default_factory=dict)
    patient_folder: str | None = None


def check_split(path: object, split: str, splits: set[str]) -> None:
    """Refuse a split that the study lacks."""
    if split not in splits:
        raise ValueError(
            f"{path} has no split {split!r}. Its splits are: {', '.join(sorted(splits)) or 'none'}."
        )
