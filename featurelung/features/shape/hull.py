"""The convex hull of a mask's marching-cubes surface.

Its vertices lie halfway between voxels, so in half voxels they are whole numbers, and which side of
a face a point lies on is exact.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from featurelung._jit import kernel

_NONE = -(2**40)
# Four points that any voxel's surface holds, and their faces, anticlockwise from outside.
_SEED = np.array([[-1, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]])
_SEED_FACES = (0, 2, 1), (0, 1, 3), (1, 2, 3), (2, 0, 3)


class Hull(NamedTuple):
    """Its measures, in millimetres."""

    volume: float
    area: float
    diameter: float


def convex_hull(first: np.ndarray, last: np.ndarray, spacing: np.ndarray) -> Hull:
    """Measure the hull, from the x of both ends of each row (z, y), -1 where it is empty."""
    z, y = divmod(last.argmax(), last.shape[1])
    candidates = _candidates(first, last)
    # Scattered rather than in order, a new point hides only a few faces.
    scattered = np.argsort(np.arange(len(candidates)) * 0.618034 % 1)
    points = np.concatenate([_SEED + 2 * np.array([z, y, last[z, y]]), candidates[scattered]])
    most = 2 * len(points)
    faces, planes = np.empty((most, 3), np.int64), np.empty((4, most))
    n_faces = _wrap(points, faces, planes, np.empty(most, bool), np.empty((3 * most, 2), np.int64))
    unit, normals = spacing / 2, planes[:3, :n_faces].T
    cell = math.prod(unit)
    return Hull(
        planes[3, :n_faces].sum() * cell / 6,
        np.sqrt(np.square(normals) @ np.square(cell / unit)).sum() / 2,
        _diameter(points[np.bincount(faces[:n_faces].ravel()).nonzero()] * unit),
    )


def _candidates(first: np.ndarray, last: np.ndarray) -> np.ndarray:
    """Return some of the surface's vertices that include all those of the hull.

    A vertex of the hull is an outermost vertex along x, and a corner of the outlines through it
    along y and z. That leaves a few hundred of a tumour's tens of thousands.
    """
    depth, height = (2 * length + 1 for length in last.shape)
    # Towards higher x, and mirrored, towards lower.
    reach = np.full((2, depth, height), _NONE)
    _spread(last, last, reach[0])
    _spread(-first, last, reach[1])
    along_z = _corners(reach.transpose(0, 2, 1).copy()).transpose(0, 2, 1)
    found = np.flatnonzero(_corners(reach) & along_z)
    is_mirrored, z, y = np.unravel_index(found, reach.shape)
    return np.array([z - 1, y - 1, (1 - 2 * is_mirrored) * reach.take(found)]).T


@kernel
def _spread(ends: np.ndarray, last: np.ndarray, reach: np.ndarray) -> None:
    """Note how far along x the vertices around each row's end reach."""
    for z in range(ends.shape[0]):
        for y in range(ends.shape[1]):
            if last[z, y] >= 0:
                i, j, end = 2 * z + 1, 2 * y + 1, 2 * ends[z, y]
                reach[i, j] = end + 1
                for beside in ((i - 1, j), (i + 1, j), (i, j - 1), (i, j + 1)):
                    reach[beside] = max(reach[beside], end)


def _corners(heights: np.ndarray) -> np.ndarray:
    """Return where each row's upper convex outline has a corner."""
    is_corner = np.zeros(heights.shape, bool)
    width = heights.shape[-1]
    _mark_corners(heights.reshape(-1, width), is_corner.reshape(-1, width), np.empty(width, int))
    return is_corner


@kernel
def _mark_corners(heights: np.ndarray, is_corner: np.ndarray, stack: np.ndarray) -> None:
    for row in range(len(heights)):
        height, n = heights[row], 0
        for k in range(len(height)):
            if height[k] == _NONE:
                continue
            while n > 1:
                i, j = stack[n - 2], stack[n - 1]
                if (height[j] - height[i]) * (k - i) > (height[k] - height[i]) * (j - i):
                    break
                n -= 1
            stack[n] = k
            n += 1
        for corner in range(n):
            is_corner[row, stack[corner]] = True


@kernel
def _wrap(
    points: np.ndarray,
    faces: np.ndarray,
    planes: np.ndarray,
    is_hidden: np.ndarray,
    edges: np.ndarray,
) -> int:
    """Fill in the hull's triangles and their planes, and count them. `points` start with _SEED.

    Each further point removes the faces that it lies beyond, and is joined to the rim of the hole.
    """
    n_faces = 0
    for a, b, c in _SEED_FACES:
        _set_face(points, a, b, c, faces, planes, n_faces)
        n_faces += 1
    for new in range(len(_SEED), len(points)):
        z, y, x = float(points[new, 0]), float(points[new, 1]), float(points[new, 2])
        for face in range(n_faces):
            height = planes[0, face] * z + planes[1, face] * y + planes[2, face] * x
            is_hidden[face] = height > planes[3, face]
        n_edges = 0
        for face in range(n_faces - 1, -1, -1):
            if is_hidden[np.uint64(face)]:
                n_faces -= 1
                for corner in range(3):
                    edges[n_edges, 0] = faces[face, corner - 1]
                    edges[n_edges, 1] = faces[face, corner]
                    n_edges += 1
                a, b, c = faces[n_faces, 0], faces[n_faces, 1], faces[n_faces, 2]
                _set_face(points, a, b, c, faces, planes, face)
        for edge in range(n_edges):
            a, b, is_shared = edges[edge, 0], edges[edge, 1], False
            for other in range(n_edges):
                is_shared |= (edges[other, 0] == b) & (edges[other, 1] == a)
            if not is_shared:
                _set_face(points, a, b, new, faces, planes, n_faces)
                n_faces += 1
    return n_faces


@kernel
def _set_face(
    points: np.ndarray, a: int, b: int, c: int, faces: np.ndarray, planes: np.ndarray, face: int
) -> None:
    """Note a triangle, its outward normal as long as twice its area, and its plane's offset."""
    faces[face, 0], faces[face, 1], faces[face, 2], planes[3, face] = a, b, c, 0.0
    for axis in range(3):
        i, j = axis - 2, axis - 1
        ab_i, ab_j = points[b, i] - points[a, i], points[b, j] - points[a, j]
        ac_i, ac_j = points[c, i] - points[a, i], points[c, j] - points[a, j]
        planes[axis, face] = ab_i * ac_j - ab_j * ac_i
        planes[3, face] += planes[axis, face] * points[a, axis]


@kernel
def _diameter(points: np.ndarray) -> float:
    longest = 0.0
    for i in range(len(points)):
        for j in range(i):
            squared = 0.0
            for axis in range(3):
                gap = points[i, axis] - points[j, axis]
                squared += gap * gap
            if squared > longest:
                longest = squared
    return math.sqrt(longest)
