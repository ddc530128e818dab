"""The marching-cubes surface of a mask, without building the mesh."""

from __future__ import annotations

from functools import cache

import numpy as np

from featurelung._jit import kernel
from featurelung.features.stack import Stack, span, starts_of


def volumes_and_areas(stack: Stack, spacings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return what the mesh of each mask encloses, and its area.

    Each cube of eight neighbouring voxels holds one of 256 patches, so counting them is enough.
    The volume is the flux of the field (z, 0, 0), to which a patch adds more the higher it lies.
    """
    flat, (_, height, width) = stack.mask.view(np.uint8).ravel(), stack.mask.shape
    tallies = np.zeros((len(spacings), 2, 256), np.int64)
    _count_cubes(flat, height, width, stack.bounds, tallies)
    return _add_patches(tallies, spacings, *_triangles())


@cache
def _triangles() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return where each patch's triangles start, their normals as long as their areas, and z."""
    from skimage.measure import marching_cubes

    patches = []
    for patch in range(1, 255):
        cube = (patch >> np.arange(8) & 1).reshape(2, 2, 2)
        vertices, faces, _, _ = marching_cubes(cube, 0.5, method="lorensen")
        patches.append(vertices[faces].astype(float))
    starts = starts_of([0, *map(len, patches)])
    a, b, c = np.concatenate(patches).transpose(1, 0, 2)
    return starts, np.ascontiguousarray(np.cross(b - a, c - a) / 2), (a + b + c)[:, 0] / 3


@kernel
def _count_cubes(
    flat: np.ndarray, height: int, width: int, bounds: np.ndarray, tallies: np.ndarray
) -> None:
    """Count the cubes of each patch, and sum their z. Bit 4z + 2y + x is the corner (z, y, x)."""
    patches = np.zeros(height * width, np.uint8)
    for mask in range(len(tallies)):
        for z in range(1, bounds[mask + 1] - bounds[mask] + 1):
            a = flat[(bounds[mask] + z) * len(patches) :]
            b, c, d = a[1:], a[width:], a[width + 1 :]
            for x in range(len(patches)):
                patches[x] = patches[x] >> 4 | a[x] << 4 | b[x] << 5 | c[x] << 6 | d[x] << 7
            for x in range(len(patches)):
                if 0 < patches[x] < 255:
                    tallies[mask, 0, patches[x]] += 1
                    tallies[mask, 1, patches[x]] += z


@kernel
def _add_patches(
    tallies: np.ndarray,
    spacings: np.ndarray,
    starts: np.ndarray,
    normals: np.ndarray,
    centres: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    volumes, areas = np.zeros(len(tallies)), np.zeros(len(tallies))
    for mask in range(len(tallies)):
        dz, dy, dx = spacings[mask, 0], spacings[mask, 1], spacings[mask, 2]
        flux = 0.0
        for patch in range(1, 255):
            count, heights = tallies[mask, 0, patch], tallies[mask, 1, patch]
            for triangle in span(starts, patch):
                z, y, x = normals[triangle, 0], normals[triangle, 1], normals[triangle, 2]
                flux += z * (count * centres[triangle] + heights)
                z, y, x = z * dy * dx, y * dz * dx, x * dz * dy
                areas[mask] += count * np.sqrt(z * z + y * y + x * x)
        volumes[mask] = abs(flux) * dz * dy * dx
    return volumes, areas
