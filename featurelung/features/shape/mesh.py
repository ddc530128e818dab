"""The marching-cubes surface of a mask, without building the mesh."""

from __future__ import annotations

import math
from functools import cache, lru_cache

import numpy as np

from featurelung._jit import kernel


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
    area, flux, flux_per_slice = _patch_measures(*spacing.tolist())
    return abs(flux @ counts + flux_per_slice @ heights), area @ counts


@lru_cache(64)
def _patch_measures(*spacing: float) -> tuple[np.ndarray, ...]:
    """Return each patch's area, its flux at z = 0, and what each slice higher adds to that."""
    patch_of, normals, centres = _triangles()
    voxel = math.prod(spacing)
    areas = np.sqrt(np.square(normals) @ np.square(np.divide(voxel, spacing)))
    by_triangle = areas, voxel * normals[:, 0] * centres, voxel * normals[:, 0]
    return tuple(np.bincount(patch_of, values, 256) for values in by_triangle)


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
