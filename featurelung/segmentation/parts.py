"""The connected parts of a scan's mask, found slice by slice."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from featurelung.execution.parallel import map_slices
from featurelung.image.arrays import bounding_box


class _Plane(NamedTuple):
    """A slice's labels within the mask's box, and the numbers of the patches labelled 1, 2, ..."""

    level: int
    labels: np.ndarray
    patches: np.ndarray


class Patches:
    """The connected patches of each slice of a mask, and which of them lie on each other.

    A slice's labels mostly fit in a byte, where a volume's would take four, and a caller can cut
    links before patches are joined into parts.

    Attributes
    ----------
    level, area : arrays
        Each patch's slice, and its number of pixels.
    lower, upper : arrays
        The pairs of patches that overlap on neighbouring slices.
    """

    def __init__(self, mask: np.ndarray) -> None:
        span, *box = bounding_box(mask)
        self.mask, self.box = mask, tuple(box)
        self._planes: list[_Plane] = []
        levels: list[int] = []
        found = map_slices(lambda i: _label(mask[span][i][self.box]), span.stop - span.start)
        for level, (labels, count) in enumerate(found, span.start):
            if count:
                self._planes.append(_Plane(level, labels, len(levels) + np.arange(count)))
                levels += [level] * count
        self.level = np.array(levels, int)
        pairs = [(a, b) for a, b in pairwise(self._planes) if b.level == a.level + 1]
        links = map_slices(lambda i: _links(*pairs[i]), len(pairs))
        self.lower, self.upper = np.concatenate([np.empty((2, 0), int), *links], axis=1)
        self.area = self._tally(lambda plane: None)

    def parts(self, is_cut: np.ndarray | bool = False) -> np.ndarray:
        """Return the number of the 3D part that each patch belongs to, without the cut links."""
        kept = ~np.broadcast_to(is_cut, self.lower.shape)
        links = np.ones(kept.sum()), (self.lower[kept], self.upper[kept])
        return connected_components(coo_array(links, (len(self.level),) * 2), directed=False)[1]

    def extents(self, part: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the lowest and the highest level of each of the parts that `parts` gave."""
        bottom, top = np.full(part.max() + 1, self.level.max()), np.zeros(part.max() + 1, int)
        np.minimum.at(bottom, part, self.level)
        np.maximum.at(top, part, self.level)
        return bottom, top

    def count(self, chosen: Callable[[int], np.ndarray]) -> np.ndarray:
        """Return how many of each patch's pixels are among those chosen for its slice."""
        return self._tally(lambda plane: chosen(plane.level)[self.box].view(np.uint8))

    def pixels(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the rows and columns of each patch in turn, as indices into its whole slice."""
        top, left = (span.start for span in self.box)
        for plane in self._planes:
            rows, columns = np.divmod(np.flatnonzero(plane.labels > 0), plane.labels.shape[1])
            order = np.argsort(plane.labels[rows, columns], kind="stable")
            for chosen in np.split(order, np.cumsum(self.area[plane.patches])[:-1]):
                yield rows[chosen] + top, columns[chosen] + left

    def erase(self, is_dropped: np.ndarray, record: np.ndarray | None = None) -> None:
        """Clear some patches in the mask itself, and mark them in a record.

        The table no longer describes the mask after that.
        """
        for level, labels, patches in self._planes:
            if not (is_kept := ~is_dropped[patches]).all():
                kept = np.append(False, is_kept)[labels.astype(int)]
                if record is not None:
                    record[level][self.box] |= self.mask[level][self.box] ^ kept
                self.mask[level][self.box] = kept

    def _tally(self, chosen: Callable[[_Plane], np.ndarray | None]) -> np.ndarray:
        def in_plane(index: int) -> np.ndarray:
            plane = self._planes[index]
            n = len(plane.patches)
            return cv2.calcHist([plane.labels], [0], chosen(plane), [n], [1, n + 1]).ravel()

        return np.concatenate([[], *map_slices(in_plane, len(self._planes))]).astype(int)


def _label(mask: np.ndarray) -> tuple[np.ndarray, int]:
    """Return a slice's labels in the smallest type that OpenCV counts, and how many there are."""
    count, labels = cv2.connectedComponents(mask.view(np.uint8))
    return labels.astype(np.uint8 if count <= 256 else np.float32), count - 1


def _links(below: _Plane, above: _Plane) -> np.ndarray:
    """Return the pairs of overlapping patches, as the columns of two rows."""
    labels = np.stack([below.labels.ravel(), above.labels.ravel()])
    # Labels come in long runs, so only the places where either changes are worth a look.
    starts = np.append(0, np.flatnonzero((labels[:, 1:] != labels[:, :-1]).any(axis=0)) + 1)
    lower, upper = labels[:, starts[labels[:, starts].all(axis=0)]].astype(int) - 1
    lower, upper = np.divmod(np.unique(lower * len(above.patches) + upper), len(above.patches))
    return np.stack([below.patches[lower], above.patches[upper]])
