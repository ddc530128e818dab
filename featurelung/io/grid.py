"""Where voxels lie in the patient. Axes run (z, y, x); points are LPS millimetres, as in DICOM."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

Box = tuple[slice, ...]

# Headers round positions. This share of a voxel is rounding, and more is a real difference.
_ROUNDING = 0.15
_CORNERS = np.array(list(itertools.product((0.0, 1.0), repeat=3)))


@dataclass(frozen=True)
class Layout:
    """The turns between a stored (z, y, x) array and the standard axial view."""

    axes: tuple[int, ...] = (0, 1, 2)
    flips: tuple[int, ...] = ()

    def to_standard(self, stored: np.ndarray) -> np.ndarray:
        """Return slices from feet to head, front at the top, the patient's left at the right."""
        turned = stored.transpose(self.axes)
        return np.flip(turned, self.flips) if self.flips else turned

    def to_stored(self, standard: np.ndarray) -> np.ndarray:
        """Undo `to_standard`."""
        return self.inverse().to_standard(standard)

    def inverse(self) -> Layout:
        """Return the turns that undo these."""
        axes = tuple(self.axes.index(axis) for axis in range(3))
        return Layout(axes, tuple(self.axes[axis] for axis in self.flips))


@dataclass(frozen=True, eq=False)
class Grid:
    """A stack of parallel slices.

    Attributes
    ----------
    shape : (slices, height, width)
    origin : array of 3
        The centre of the first voxel.
    steps : 3 x 3 array
        The move to the next slice, row and column. A tilted gantry makes the first one oblique.
    offsets : array, optional
        For unevenly spaced slices, each one's distance from the origin, counted in steps.
    """

    shape: tuple[int, ...]
    origin: np.ndarray
    steps: np.ndarray
    offsets: np.ndarray | None = None

    @classmethod
    def plain(cls, shape: Sequence[int], spacing: Sequence[float] = (1, 1, 1)) -> Grid:
        """Return an upright grid at the origin, for voxels whose place is not known."""
        return cls(tuple(shape), np.zeros(3), np.diag(np.asarray(spacing, float))[:, ::-1])

    @classmethod
    def of_slices(cls, first: Grid, origins: np.ndarray) -> Grid | None:
        """Stack slices like `first` at the ordered origins; `None` if these are not in a line."""
        shape = (len(origins), *first.shape[1:])
        if len(origins) == 1:
            return replace(first, shape=shape, origin=origins[0])
        step = (origins[-1] - origins[0]) / (len(origins) - 1)
        steps = np.array([step, *first.steps[1:]])
        places = (origins - origins[0]) @ np.linalg.inv(steps)
        if np.abs(places[:, 1:]).max() > 0.5:
            return None
        is_even = np.abs(places[:, 0] - np.arange(len(origins))).max() <= _ROUNDING
        return cls(shape, origins[0], steps, None if is_even else places[:, 0])

    @cached_property
    def inverse(self) -> np.ndarray:
        """The matrix that turns a move in millimetres into steps."""
        # By cofactors: LAPACK takes as long to be called as a nodule takes to be resampled.
        z, y, x = self.steps.tolist()
        return np.array([_cross(y, x), _cross(x, z), _cross(z, y)]).T / self.signed_volume()

    def signed_volume(self) -> float:
        """Return a voxel's cubic millimetres, or their negative. A flat voxel is refused."""
        z, y, x = self.steps.tolist()
        volume = _dot(z, _cross(y, x))
        if not abs(volume) > 0:
            raise ValueError("its geometry gives the voxels no volume")
        return volume

    @cached_property
    def normal(self) -> np.ndarray:
        """The unit vector at a right angle to the slices, towards the later ones."""
        z, y, x = self.steps.tolist()
        normal = _cross(x, y)
        return np.array(normal) / math.copysign(math.hypot(*normal), _dot(normal, z))

    @cached_property
    def gap(self) -> float:
        """The millimetres of one step from slice to slice, along the normal."""
        return _dot(self.steps[0].tolist(), self.normal.tolist())

    @property
    def heights(self) -> np.ndarray:
        """Each slice's place along the normal, in millimetres."""
        return self.origin @ self.normal + self.places(0) * self.gap

    @cached_property
    def spacing(self) -> tuple[float, float, float]:
        """Millimetres between slices (NaN if that varies), rows and columns."""
        gap = self.gap if self.offsets is None else np.nan
        down, across = (math.hypot(*step) for step in self.steps[1:].tolist())
        # NIfTI stores single precision, and each format should give the same numbers.
        return float(f"{gap:.7g}"), float(f"{down:.7g}"), float(f"{across:.7g}")

    @property
    def drift(self) -> tuple[float, float]:
        """The rows and columns by which a tilted gantry shifts the last slice against the first."""
        slices, rows, columns = self.normal.dot(self.inverse).tolist()
        return rows * (-self.extent[0] / slices), columns * (-self.extent[0] / slices)

    @property
    def is_regular(self) -> bool:
        """Whether the slices are evenly spaced and stand straight above each other."""
        return self.offsets is None and np.abs(self.drift).max() < 0.5

    @property
    def extent(self) -> tuple[float, ...]:
        """How many steps lie between the first and the last voxel of each axis."""
        depth, height, width = self.shape
        return depth - 1.0 if self.offsets is None else self.offsets[-1], height - 1.0, width - 1.0

    def places(self, axis: int) -> np.ndarray:
        """Return the distance of each slice, row or column from the origin, in steps."""
        if axis == 0 and self.offsets is not None:
            return self.offsets
        return np.arange(self.shape[axis], dtype=float)

    def slice_index(self, places: np.ndarray) -> np.ndarray:
        """Return the fractional slice numbers of distances in steps."""
        if self.offsets is None or len(self.offsets) == 1:
            return places
        beyond = places - np.clip(places, self.offsets[0], self.offsets[-1])
        inside = np.interp(places, self.offsets, np.arange(len(self.offsets)))
        return inside + beyond / np.diff(self.offsets).min()

    def indices(self, points: np.ndarray) -> np.ndarray:
        """Return the fractional (z, y, x) of points, which lie along the last axis."""
        indices = (points - self.origin) @ self.inverse
        indices[..., 0] = self.slice_index(indices[..., 0])
        return indices

    @property
    def centre(self) -> np.ndarray:
        """The point halfway between the outermost voxels."""
        return self.origin + np.array(self.extent).dot(self.steps) / 2

    def corners(self) -> np.ndarray:
        """Return the centres of the eight outermost voxels."""
        return self.origin + _CORNERS * self.extent @ self.steps

    def crop(self, box: Box) -> Grid:
        """Return the grid of a box of voxels."""
        z, y, x = (range(side)[span] for side, span in zip(self.shape, box, strict=True))
        shape, start, offsets = (len(z), len(y), len(x)), np.array([z[0], y[0], x[0]], float), None
        if shape == self.shape:
            return self
        if self.offsets is not None:
            start[0] = self.offsets[z[0]]
            offsets = self.offsets[box[0]] - start[0] if shape[0] > 1 else None
        return Grid(shape, self.origin + start.dot(self.steps), self.steps, offsets)

    def plane(self, index: int) -> Grid:
        """Return the grid of one slice."""
        return self.crop((slice(index, index + 1), slice(None), slice(None)))

    def turned(self, layout: Layout) -> Grid:
        """Return the grid of the array that `layout.to_standard` gives."""
        shape = tuple(self.shape[axis] for axis in layout.axes)
        origin, steps, offsets = self.origin, self.steps.take(layout.axes, 0), self.offsets
        for axis in layout.flips:
            last = self.extent[layout.axes[axis]]
            origin = origin + last * steps[axis]
            steps[axis] *= -1
            if axis == 0 and offsets is not None:
                offsets = last - offsets[::-1]
        return Grid(shape, origin, steps, offsets)

    def standard_layout(self) -> Layout:
        """Match each of the patient's axes with the stored axis that is nearest to it."""
        cosines = [
            [length / math.hypot(*step) for length in step[::-1]] for step in self.steps.tolist()
        ]
        z, y, x = ([abs(cosine) for cosine in along] for along in zip(*cosines, strict=True))
        axes = max(
            itertools.permutations(range(3)),
            key=lambda order: z[order[0]] + y[order[1]] + x[order[2]],
        )
        if 1 in self.shape and self.shape[axes[0]] != 1:
            # One coronal or sagittal picture has no axial view.
            flat = self.shape.index(1)
            return Layout((flat, *(axis for axis in range(3) if axis != flat)))
        if self.offsets is not None and axes[0] != 0:
            return Layout()
        return Layout(axes, tuple(new for new, old in enumerate(axes) if cosines[old][new] < 0))

    def matches(self, other: Grid) -> bool:
        """Tell whether both grids have the same voxels in the same places."""
        if self is other:
            return True
        corners = _CORNERS * [side - 1 for side in self.shape]
        return self.shape == other.shape and bool(
            np.abs(self.indices(other.corners()) - corners).max() <= _ROUNDING
        )

    def __str__(self) -> str:
        size = " x ".join(map(str, self.shape[::-1]))
        spacing = " x ".join(f"{length:.3g}" for length in np.linalg.norm(self.steps, axis=1)[::-1])
        low, high = (
            ", ".join(f"{value + 0:.1f}" for value in end(self.corners(), axis=0))
            for end in (np.min, np.max)
        )
        return f"{size} voxels of {spacing} mm from ({low}) to ({high})"


def _cross(a: Sequence[float], b: Sequence[float]) -> tuple[float, float, float]:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


def _dot(a: Sequence[float], b: Sequence[float]) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
