"""Which of a mask file's values or segments are the region."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from featurelung.io.errors import UnsupportedError, listing

Label = int | str | None


@dataclass(frozen=True, eq=False)
class Segment:
    """One value of a label map, segment or ROI."""

    number: float
    name: str = ""

    def __str__(self) -> str:
        return f"{self.number:g}" + (f" ({self.name!r})" if self.name else "")


def choose(segments: Collection[Segment], label: Label) -> list[Segment]:
    """Return the segment with a name, or else with a number; all of them for `None`."""
    if label is None:
        return list(segments)
    named = [segment for segment in segments if isinstance(label, str)]
    text = str(label).strip()
    found = (
        [segment for segment in named if segment.name == text]
        or [segment for segment in named if segment.name.strip().casefold() == text.casefold()]
        or [segment for segment in segments if f"{segment.number:g}" == text.removesuffix(".0")]
    )
    if len(found) > 1:
        raise UnsupportedError(
            f"has several labels {label!r}: {describe(found)}. Choose by what tells them apart"
        )
    if not found:
        raise UnsupportedError(f"has no label {label!r}. Its labels are: {describe(segments)}")
    return found


def describe(segments: Collection[Segment]) -> str:
    """List segments for a message."""
    return listing([str(segment) for segment in segments], 60) or "none"


def select(values: np.ndarray, label: Label = None) -> np.ndarray:
    """Return where a label map has a label, or any; and where probabilities reach one half."""
    if values.dtype.kind not in "buif" or (values.dtype.kind in "if" and not values.min() > -0.5):
        raise UnsupportedError(
            "has negative or missing values, so it is no mask. Give 0 outside the region, and"
            " whole numbers inside"
        )
    if values.dtype.kind == "f":
        if not np.array_equal(values, np.rint(values)) and values.max() > 1.5:
            raise UnsupportedError(
                "holds neither whole numbers nor probabilities, so it is no mask. Threshold it"
            )
        values = np.floor(values + 0.5)
    if label is None:
        return values != 0
    (segment,) = choose([Segment(value) for value in np.unique(values[values != 0])], label)
    return values == segment.number
