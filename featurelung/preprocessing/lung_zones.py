"""The thirds of the lung, and its core and peel."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from featurelung._estimator import POSITIVE, SEQUENCE, one_of, parameters
from featurelung.image.distances import has_distances, rim_of
from featurelung.image.loaded import LoadedImage, Masks
from featurelung.image.steps import ImageStep
from featurelung.preprocessing.masks import with_region

THIRDS = ("upper_lung", "middle_lung", "lower_lung")
DEPTHS = ("lung_core", "lung_peel")
PEEL_MM = 10.0


@parameters
class LungZones(ImageStep):
    """Split the mask "lung" into thirds of its height, and into a core and a peel.

    The masks are "upper_lung", "middle_lung" and "lower_lung", then "lung_core" and "lung_peel".
    The thirds are cut between slices, at the same levels for both lungs, and a scan that stops
    short of the apex or base moves them. A picture is taken for an upright X-ray and is cut between
    rows. One slice in HU has no thirds.

    Parameters
    ----------
    regions : sequence of str, optional
        The masks to attach. By default all that the image allows: core and peel need a spacing.
    peel_mm : float
        The peel is the lung within this distance of a voxel outside it, in 3D on a scan. The
        image's own edge is no surface.

    See Also
    --------
    LungSides : The left and the right lung.
    CombineMasks : One side's third, or the lesion in the peel.
    measure_lungs : Measures all of these.

    Examples
    --------
    >>> import numpy as np, featurelung as fl
    >>> lung = np.pad(np.ones((6, 6, 6)), 1)
    >>> scan = fl.LungImage(lung, masks={"lung": lung}, spacing=10)
    >>> masks = fl.LungZones().transform([scan])[0].masks
    >>> int(masks["upper_lung"].sum()), int(masks["lung_core"].sum())
    (72, 64)
    """

    regions: Sequence[str] | None = None
    peel_mm: float = PEEL_MM

    _parameter_constraints = {"regions": [*SEQUENCE, None], "peel_mm": [POSITIVE]}

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._check_each("regions", one_of(*THIRDS, *DEPTHS))

    def _masks(self, image: LoadedImage) -> Masks:
        lung, zones = image.mask("lung"), {}
        possible = THIRDS * has_height(image) + DEPTHS * has_distances(image)
        wanted = possible if self.regions is None else self.regions
        if not set(wanted).isdisjoint(THIRDS):
            if not has_height(image):
                raise ValueError("is one CT slice, which has no thirds. Give the whole scan")
            for name, span in thirds(image, lung).items():
                zones[name] = np.zeros(image.shape, bool)
                zones[name][span] = lung[span]
        if not set(wanted).isdisjoint(DEPTHS):
            outer = rim_of(lung, self.peel_mm, image)
            zones |= {"lung_core": lung ^ outer, "lung_peel": outer}
        masks = image.masks
        for name in wanted:
            masks = with_region(masks, name, zones[name])
        return masks


def has_height(image: LoadedImage) -> bool:
    """Tell whether the image's first axis runs along the body."""
    return image.shape[0] > 1 if image.ndim == 3 else image.units != "hu"


def thirds(image: LoadedImage, lung: np.ndarray) -> dict[str, slice]:
    """Return the slices of a scan, or the rows of a picture, whose centres lie in each third."""
    held = np.flatnonzero(lung.reshape(len(lung), -1).any(axis=1))
    if not len(held):
        return dict.fromkeys(THIRDS, slice(0, 0))
    places = image.grid.places(0) if image.ndim == 3 else np.arange(len(lung), dtype=float)
    half_gap = np.median(np.diff(places)) / 2 if len(places) > 1 else 0.5
    limits = np.linspace(places[held[0]] - half_gap, places[held[-1]] + half_gap, 4)
    cuts = np.searchsorted(places, limits).tolist()
    spans = map(slice, cuts[:-1], cuts[1:])
    # Slices rise towards the head, and rows go down from it.
    return dict(zip(THIRDS, list(spans)[:: -1 if image.ndim == 3 else 1], strict=True))
