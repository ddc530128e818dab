"""The connected parts of a scan's mask, found without a volume of labels."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from featurelung.image.arrays import bounding_box


class Patches:
    """The connected patches of each slice of a mask, and which of them lie on each other.

    Labels for a whole scan would take four times the mask's memory. This table takes next to
    none, and lets a caller cut links before patches are joined into parts.

    Attributes
    ----------
    level, area : arrays
        Each patch's slice, and its number of pixels.
    lower, upper : arrays
        The pairs of patches that overlap on neighbouring slices.
    """

    def __init__(self, mask: np.ndarray) -> None:
        self.mask = mask
        self.box = bounding_box(mask)[1:]
        levels, links = [np.empty(0, int)], [np.empty((2, 0), int)]
        previous_level, previous, previous_patches = -2, np.empty(0), np.empty(0, int)
        for level, labels, patches in self._slices():
            levels.append(np.full(len(patches), level))
            if level == previous_level + 1:
                shared = (labels > 0) & (previous > 0)
                pairs = np.unique((previous[shared] - 1) * len(patches) + labels[shared] - 1)
                below, above = np.divmod(pairs, len(patches))
                links.append(np.stack([previous_patches[below], patches[above]]))
            previous_level, previous, previous_patches = level, labels, patches
        self.level = np.concatenate(levels)
        self.lower, self.upper = np.concatenate(links, axis=1)
        self.area = self.count(lambda level: mask[level])

    def parts(self, is_cut: np.ndarray | bool = False) -> np.ndarray:
        """Return the number of the 3D part that each patch belongs to, without the cut links."""
        kept = ~np.broadcast_to(is_cut, self.lower.shape)
        links = np.ones(kept.sum()), (self.lower[kept], self.upper[kept])
        return connected_components(coo_array(links, (len(self.level),) * 2), directed=False)[1]

    def count(self, chosen: Callable[[int], np.ndarray]) -> np.ndarray:
        """Return how many of each patch's pixels are among those chosen for its slice."""
        counts = np.zeros(len(self.level), int)
        for level, labels, patches in self._slices():
            hits = labels[chosen(level)[self.box]]
            counts[patches] = np.bincount(hits, minlength=len(patches) + 1)[1:]
        return counts

    def erase(self, is_dropped: np.ndarray) -> None:
        """Clear some patches in the mask itself. The table no longer describes it after that."""
        for level, labels, patches in self._slices() if is_dropped.any() else ():
            self.mask[level][self.box] = np.append(False, ~is_dropped[patches])[labels]

    def _slices(self) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yield each level with a patch, its labels within the box, and its patches' numbers."""
        first = 0
        for level in np.flatnonzero(self.mask.any(axis=(1, 2))):
            n_labels, labels = cv2.connectedComponents(self.mask[level][self.box].view(np.uint8))
            yield int(level), labels, np.arange(first, first + n_labels - 1)
            first += n_labels - 1
