"""The convex hull of a mask's marching-cubes surface.

Its vertices lie halfway between voxels, so in half voxels they are whole numbers, and which side of
a face a point lies on is exact.
"""

from __future__ import annotations

import math

import numpy as np

from featurelung._jit import inlined, kernel
from featurelung.features.stack import span

_NONE = -(2**40)
# Four points that any voxel's surface holds, and their faces, anticlockwise from outside.
_SEED = np.array([[-1, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]])
_SEED_FACES = (0, 2, 1), (0, 1, 3), (1, 2, 3), (2, 0, 3)


def convex_hulls(
    runs: np.ndarray, starts: np.ndarray, shapes: np.ndarray, spacings: np.ndarray
) -> np.ndarray:
    """Return each hull's volume, area and diameter, from its mask's runs as (z, y, x, length)."""
    points, point_starts = _candidates(runs, starts, shapes)
    most = 2 * (point_starts[1:] - point_starts[:-1]).max()
    faces, planes = np.empty((most, 3), np.int64), np.empty((4, most))
    is_hidden, edges = np.empty(most, bool), np.empty((3 * most, 2), np.int64)
    measures = np.zeros((len(spacings), 3))
    for mask, unit in enumerate(spacings / 2):
        own = points[point_starts[mask] : point_starts[mask + 1]]
        n_faces = _wrap(own, faces, planes, is_hidden, edges)
        _measure(own, faces[:n_faces], planes, unit, measures[mask])
    return measures


@kernel
def _candidates(
    runs: np.ndarray, starts: np.ndarray, shapes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """List for each mask the _SEED, and some vertices that include all those of the hull.

    A vertex of the hull is an outermost vertex along x, and a corner of the outlines through it
    along y and z. That leaves a few hundred of a tumour's tens of thousands.
    """
    points = np.empty((10 * len(runs) + len(_SEED) * len(shapes) + 1, 3), np.int64)
    point_starts, n_points = np.zeros(len(starts), np.int64), 0
    for mask in range(len(shapes)):
        for seed in range(len(_SEED)):
            for axis in range(3):
                points[n_points, axis] = _SEED[seed, axis] + 2 * runs[starts[mask], axis]
            n_points += 1
        depth, height = 2 * shapes[mask, 0] + 1, 2 * shapes[mask, 1] + 1
        reach, stack = np.empty(depth * height, np.int64), np.empty(depth + height, np.int64)
        is_corner = np.empty(len(reach), np.int64)
        # Towards higher x, and mirrored, towards lower.
        for sign in (1, -1):
            for place in range(len(reach)):
                reach[place], is_corner[place] = _NONE, 0
            for run in span(starts, mask):
                end = 2 * sign * (runs[run, 2] + (runs[run, 3] - 1) * (sign > 0))
                place = (2 * runs[run, 0] + 1) * height + 2 * runs[run, 1] + 1
                reach[place] = max(reach[place], end + 1)
                for beside in (place - height, place + height, place - 1, place + 1):
                    reach[beside] = max(reach[beside], end)
            for z in range(depth):
                for corner in range(_list_corners(reach, z * height, 1, height, stack)):
                    is_corner[z * height + stack[corner]] = 1
            for y in range(height):
                for corner in range(_list_corners(reach, y, height, depth, stack)):
                    z = stack[corner]
                    points[n_points, 0], points[n_points, 1] = z - 1, y - 1
                    points[n_points, 2] = sign * reach[z * height + y]
                    n_points += is_corner[z * height + y]
        point_starts[mask + 1] = n_points
    return points, point_starts


@inlined
def _list_corners(reach: np.ndarray, first: int, step: int, length: int, stack: np.ndarray) -> int:
    """List in `stack` the corners of a line's upper convex outline, and return their number."""
    n = 0
    for k in range(length):
        here = reach[np.uint64(first + k * step)]
        if here == _NONE:
            continue
        while n > 1:
            i, j = stack[np.uint64(n - 2)], stack[np.uint64(n - 1)]
            base, last = reach[np.uint64(first + i * step)], reach[np.uint64(first + j * step)]
            if (last - base) * (k - i) > (here - base) * (j - i):
                break
            n -= 1
        stack[np.uint64(n)] = k
        n += 1
    return n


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
    # Scattered rather than in order, a new point hides only a few faces.
    n_new = len(points) - len(_SEED)
    stride = int(0.618034 * n_new)
    while math.gcd(stride, n_new) > 1:
        stride += 1
    for turn in range(n_new):
        new = len(_SEED) + turn * stride % n_new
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


@inlined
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
def _measure(
    points: np.ndarray, faces: np.ndarray, planes: np.ndarray, unit: np.ndarray, out: np.ndarray
) -> None:
    """Fill in the volume, the area and the diameter."""
    cell = unit[0] * unit[1] * unit[2]
    volume = area = longest = 0.0
    is_used, vertices = np.zeros(len(points), np.uint16), np.empty((len(points), 3))
    for face in range(len(faces)):
        squared = 0.0
        for axis in range(3):
            squared += (planes[axis, face] * cell / unit[axis]) ** 2
            is_used[faces[face, axis]] = 1
        volume, area = volume + planes[3, face], area + math.sqrt(squared)
    n_vertices = 0
    for point in range(len(points)):
        if is_used[point]:
            z, y, x = (
                points[point, 0] * unit[0],
                points[point, 1] * unit[1],
                points[point, 2] * unit[2],
            )
            for other in range(n_vertices):
                dz, dy, dx = vertices[other, 0] - z, vertices[other, 1] - y, vertices[other, 2] - x
                longest = max(longest, dz * dz + dy * dy + dx * dx)
            vertices[n_vertices, 0], vertices[n_vertices, 1], vertices[n_vertices, 2] = z, y, x
            n_vertices += 1
    out[0], out[1], out[2] = volume * cell / 6, area / 2, math.sqrt(longest)
