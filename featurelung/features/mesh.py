"""The marching-cubes surface of a mask and its convex hull, without building the mesh."""

from __future__ import annotations

from functools import cache

import numpy as np

from featurelung._jit import kernel

_NONE = -(2**40)


def volume_and_area(mask: np.ndarray, spacing: np.ndarray) -> tuple[float, float]:
    """Return what the mesh encloses, and its area.

    Each cube of eight neighbouring voxels holds one of 256 patches, so counting them is enough.
    The volume is the flux of the field (z, 0, 0), to which a patch adds more the higher it lies.
    """
    padded = np.zeros([length + 2 for length in mask.shape], np.uint8)
    padded[1:-1, 1:-1, 1:-1] = mask
    planes = padded.reshape(len(padded), -1)
    counts, heights = tallies = np.zeros((2, 256), np.int64)
    _count_cubes(planes, padded.shape[2], tallies, np.zeros_like(planes[0]))
    patch_of, normals, centres = _triangles()
    flux = normals[:, 0] @ (counts[patch_of] * centres + heights[patch_of])
    voxel = spacing.prod()
    areas = np.sqrt(np.square(normals) @ np.square(voxel / spacing))
    return abs(flux) * voxel, areas @ counts[patch_of]


@cache
def _triangles() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each triangle's patch, its normal as long as its area, and its centre's z."""
    from skimage.measure import marching_cubes

    patches = []
    for patch in range(1, 255):
        cube = (patch >> np.arange(8) & 1).reshape(2, 2, 2)
        vertices, faces, _, _ = marching_cubes(cube, 0.5, method="lorensen")
        patches.append(vertices[faces].astype(float))
    patch_of = np.repeat(np.arange(1, 255), [len(patch) for patch in patches])
    a, b, c = np.concatenate(patches).transpose(1, 0, 2)
    return patch_of, np.cross(b - a, c - a) / 2, (a + b + c)[:, 0] / 3


@kernel
def _count_cubes(planes: np.ndarray, width: int, tallies: np.ndarray, patches: np.ndarray) -> None:
    """Count the cubes of each patch, and sum their z. Bit 4z + 2y + x is the corner (z, y, x)."""
    n_cubes = planes.shape[1] - width - 1
    for z in range(1, len(planes)):
        a, b, c, d = planes[z], planes[z, 1:], planes[z, width:], planes[z, width + 1 :]
        for x in range(n_cubes):
            patches[x] = patches[x] >> 4 | a[x] << 4 | b[x] << 5 | c[x] << 6 | d[x] << 7
        for x in range(n_cubes):
            if 0 < patches[x] < 255:
                tallies[0, patches[x]] += 1
                tallies[1, patches[x]] += z


def hull_candidates(first: np.ndarray, last: np.ndarray) -> np.ndarray:
    """Return some of the mesh's vertices, in voxels, that include all those of its convex hull.

    `first` and `last` are the x of the ends of each row (z, y) of the mask, -1 if it is empty.
    A vertex of the hull is an outermost vertex along x, and a corner of the outlines through it
    along y and z. That leaves a few hundred of a tumour's tens of thousands.
    """
    points = []
    for sign, ends in ((1, last), (-1, first)):
        # In half voxels, since the vertices lie halfway between voxels.
        reach = np.full([2 * length + 1 for length in ends.shape], _NONE)
        _spread(sign * ends, last, reach)
        z, y = np.nonzero(_corners(reach) & _corners(reach.T.copy()).T)
        points.append(np.array([z - 1, y - 1, sign * reach[z, y]]).T)
    return np.concatenate(points) / 2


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
    _mark_corners(heights, is_corner, np.empty(heights.shape[1], np.int64))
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
