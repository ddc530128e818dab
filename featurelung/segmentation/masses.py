"""Telling a scan's tumours from consolidation, and from what only one slice makes look like one."""

from __future__ import annotations

import numpy as np

from featurelung.image.distances import has_distances, rim_of
from featurelung.image.loaded import LoadedImage
from featurelung.segmentation.density import consolidation_in, local_means
from featurelung.segmentation.parts import Patches

# Of a tumour, the network is sure of at least this share.
_LEAST_SURE_SHARE = 1 / 3


def settle_masses(
    masks: dict[str, np.ndarray], sure: np.ndarray, least_radius_mm: float, scan: LoadedImage
) -> None:
    """Decide in 3D what is tumour, and make the other masks agree. They are changed in place.

    Until now the lung may lack its tumours, and the lesion may overlap them.
    """
    lung, lesion, tumour = masks["lung"], masks["lesion"], masks["tumour"]
    masks["consolidation"] = dense = consolidation_in(lesion, scan)
    levels = np.flatnonzero(tumour.any(axis=(1, 2)))
    if not len(levels):
        return
    # Each part of a mass follows the majority around it, so its name cannot alternate by slice.
    mass = np.zeros(scan.shape, bool)
    for level in np.flatnonzero(dense.any(axis=(1, 2)) | tumour.any(axis=(1, 2))):
        mass[level] = dense[level] | tumour[level]
    for place, share in local_means(mass, tumour.__getitem__, scan):
        tumour[place] = mass[place] & (share > 0.5)
        dense[place] = mass[place] & (dense[place] | ~tumour[place])
        lesion[place] |= dense[place]
    _erase_unlikely(tumour, sure, least_radius_mm, scan)
    for level in np.flatnonzero(tumour.any(axis=(1, 2))):
        lung[level] |= tumour[level]
        lesion[level] &= ~tumour[level]
        dense[level] &= ~tumour[level]


def _erase_unlikely(
    tumour: np.ndarray, sure: np.ndarray, least_radius_mm: float, scan: LoadedImage
) -> None:
    """Vessels, scars and the partial volume of ribs are thin along some axis, or doubtful."""
    patches = Patches(tumour)
    if not len(patches.level):
        return
    part = patches.parts()
    n_sure = np.bincount(part, patches.count(sure.__getitem__))
    is_dropped = n_sure < _LEAST_SURE_SHARE * np.bincount(part, patches.area)
    if len(tumour) > 1:
        bottom, top = patches.extents(part)
        is_dropped |= bottom == top
    if has_distances(scan):
        rim = rim_of(tumour, least_radius_mm, scan)
        is_dropped |= np.bincount(part, patches.count(lambda level: ~rim[level])) == 0
    patches.erase(is_dropped[part])
