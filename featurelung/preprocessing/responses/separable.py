"""Filters that are a product of one short kernel for each axis, and their right-angle rotations."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence

import cv2
import numpy as np

# A kernel of odd length for each of the last axes, in the array's order.
Kernels = Sequence[np.ndarray]


def convolve(padded: np.ndarray, kernels: Kernels, margins: Sequence[int]) -> np.ndarray:
    """Convolve the last axes of float32 voxels, and drop their margins."""
    *across, down, along = (np.ascontiguousarray(kernel[::-1], np.float32) for kernel in kernels)
    # The slices are filtered as one tall picture; where they meet lies in the margins.
    rows = np.ascontiguousarray(padded).reshape(-1, padded.shape[-1])
    response = cv2.sepFilter2D(rows, -1, along, down).reshape(padded.shape)
    response = without(response, margins[-2:])
    if not across:
        return response
    slices = cv2.filter2D(response.reshape(len(response), -1), -1, across[0][:, None])
    return without(slices.reshape(response.shape), (margins[0], 0, 0))


def without(padded: np.ndarray, margins: Sequence[int]) -> np.ndarray:
    """Return a view without the margins of the last axes."""
    return padded[(..., *(slice(margin, -margin or None) for margin in margins))]


def convolve_sum(
    padded: np.ndarray, terms: Iterable[Kernels], margins: Sequence[int]
) -> np.ndarray:
    """Convolve with a sum of separable filters."""
    first, *others = terms
    total = convolve(padded, first, margins)
    for kernels in others:
        total += convolve(padded, kernels, margins)
    return total


def convolve_pooled(padded: np.ndarray, kernels: Kernels, pooling: str | None) -> np.ndarray:
    """Convolve with a filter, or pool by "mean" or "max" over its 4 or 24 rotations.

    The margin of every axis is half the longest kernel.
    """
    reach = max(len(kernel) for kernel in kernels) // 2
    margins = [reach] * len(kernels)
    if pooling is None:
        return convolve(padded, kernels, margins)
    rotations = list(_rotations([np.pad(kernel, reach - len(kernel) // 2) for kernel in kernels]))
    if pooling == "mean":
        return convolve_sum(padded, _merged(rotations), margins) / np.float32(len(rotations))
    highest = None
    for term, signs in _up_to_sign(rotations):
        response = convolve(padded, term, margins)
        response = np.abs(response) if len(signs) == 2 else response * np.float32(signs.pop())
        highest = response if highest is None else np.maximum(highest, response, out=highest)
    return np.asarray(highest)


def _rotations(kernels: Kernels) -> Iterator[Kernels]:
    ndim = len(kernels)
    for order in itertools.permutations(range(ndim)):
        for flips in itertools.product((1, -1), repeat=ndim):
            n_swaps = sum(a > b for a, b in itertools.combinations(order, 2))
            if (n_swaps + flips.count(-1)) % 2 == 0:
                yield [kernels[axis][::flip] for axis, flip in zip(order, flips, strict=True)]


def _merged(terms: list[Kernels]) -> list[Kernels]:
    """Add up the terms that differ along one axis alone: a wavelet's 24 become three, or one."""
    for axis in range(len(terms[0])):
        groups: dict[tuple[bytes, ...], list[np.ndarray]] = {}
        for term in terms:
            others = _identity([*term[:axis], *term[axis + 1 :]])
            if others in groups:
                groups[others][axis] = groups[others][axis] + term[axis]
            else:
                groups[others] = list(term)
        terms = list(groups.values())
    return terms


def _up_to_sign(terms: list[Kernels]) -> Iterable[tuple[Kernels, set[float]]]:
    """Return each distinct filter and the signs that it has: Laws' 24 become six at most."""
    groups: dict[tuple[bytes, ...], tuple[Kernels, set[float]]] = {}
    for term in terms:
        signs = [np.sign(kernel[kernel != 0][0]) for kernel in term]
        positive = [sign * kernel for sign, kernel in zip(signs, term, strict=True)]
        groups.setdefault(_identity(positive), (positive, set()))[1].add(float(np.prod(signs)))
    return groups.values()


def _identity(kernels: Kernels) -> tuple[bytes, ...]:
    # Adding zero turns -0.0 into 0.0.
    return tuple((kernel.round(12) + 0.0).tobytes() for kernel in kernels)
