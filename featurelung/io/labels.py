"""Which of a mask file's values or segments are the region."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from featurelung.io.errors import UnsupportedError, listing

Label = int | str | None
ALL = "all"

# Under a scaled header, whole numbers come back this far off.
_SCALING_ERROR = 0.05


@dataclass(frozen=True, eq=False)
class Segment:
    """One value of a label map, segment or ROI. `outside` is the file's value for no region."""

    number: int
    name: str = ""
    outside: int | None = None

    @property
    def is_background(self) -> bool:
        """Whether the file says that this is what lies around its regions."""
        return self.number == self.outside or self.name.strip().casefold() == "background"

    def __str__(self) -> str:
        return f"{self.number}" + (f" ({self.name!r})" if self.name else "")


class SharedLabel(int):
    """A value among the files of a scan's slices, which any one of them may lack."""


def is_all(label: Label) -> bool:
    """Tell whether a label asks for every segment."""
    return isinstance(label, str) and label.strip().casefold() == ALL


def choose(segments: Collection[Segment], label: Label) -> list[Segment]:
    """Return the segment with a name, or else with a number; every one for "all".

    No label stands for the only segment.
    """
    regions = [segment for segment in segments if not segment.is_background]
    if label is None:
        if len(regions) > 1:
            raise UnsupportedError(
                f"has the segments {describe(regions)}. Choose one, or {ALL!r}, with"
                " the manifest's <region>_label column, or else --segment, segment= or"
                " MaskFile(path, label); each_label= gives a row for each"
            )
        return regions
    named = [segment for segment in segments if isinstance(label, str)]
    text = str(label).strip()
    found = (
        [segment for segment in named if segment.name == text]
        or [segment for segment in named if segment.name.strip().casefold() == text.casefold()]
        or [segment for segment in segments if str(segment.number) == text.removesuffix(".0")]
    )
    if len(found) > 1:
        raise UnsupportedError(
            f"has several labels {label!r}: {describe(found)}. Choose by what tells them apart"
        )
    if not found and not is_all(label):
        raise UnsupportedError(f"has no label {label!r}. Its labels are: {describe(segments)}")
    return found or regions


def labels_of(segments: Collection[Segment]) -> list[int | str]:
    """Return a label that chooses each region: its name if that is its own, else its number."""
    names = [segment.name.strip() for segment in segments]
    return [
        name if name and names.count(name) == 1 else segment.number
        for name, segment in zip(names, segments, strict=True)
        if not segment.is_background
    ]


def describe(segments: Collection[Segment]) -> str:
    """List segments for a message."""
    return listing([str(segment) for segment in segments], 60) or "none"


def select(values: np.ndarray, label: Label = None) -> np.ndarray:
    """Return where a label map has a label, or any; and where probabilities reach one half."""
    if label is None or is_all(label):
        return whole_numbers(values) != 0
    return LabelMap(values).select(label)


class LabelMap:
    """The values of a mask file, which are checked and listed once for all its labels."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = whole_numbers(values, allows_negative=True)
        self._segments: list[Segment] | None = None

    def select(self, label: int | str) -> np.ndarray:
        """Return where it has one label."""
        if isinstance(label, SharedLabel):
            return self.values == int(label)
        self._segments = self._segments or segments_in(self.values)
        (segment,) = choose(self._segments, label)
        return self.values == segment.number


def segments_in(values: np.ndarray) -> list[Segment]:
    """Return the labels among whole numbers."""
    return [Segment(int(value)) for value in np.unique(values[values > 0])]


def whole_numbers(values: np.ndarray, allows_negative: bool = False) -> np.ndarray:
    """Return a label map's values, and probabilities as 0 and 1.

    With `allows_negative`, the outside may have one negative value.
    """
    is_mask = values.dtype.kind in "bu"
    if values.dtype.kind in "if":
        lowest = values.min()
        is_mask = lowest > -0.5 or (allows_negative and (values[~(values > -0.5)] == lowest).all())
    if not is_mask:
        raise UnsupportedError(
            "has negative or missing values, so it is no mask. Give 0 outside the region, and"
            " whole numbers inside"
        )
    if values.dtype.kind != "f":
        return values
    rounded = np.where(values == 0.5, 1, np.rint(values))
    if values.max() > 1.5 and np.abs(values - rounded).max() > _SCALING_ERROR:
        raise UnsupportedError(
            "holds neither whole numbers nor probabilities, so it is no mask. Threshold it"
        )
    return rounded
