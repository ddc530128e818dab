"""Making features blind to a known change of the image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field
from typing import Any

import numpy as np
from scipy.linalg import orth
from sklearn.utils.validation import check_is_fitted

from featurelung._estimator import SEQUENCE, parameters, real
from featurelung.features.wrappers.base import ExtractorWrapper
from featurelung.image.record import as_images

# A mean shift is well known from this many images.
_MOST_COPIES = 100


@parameters
class NuisanceProjection(ExtractorWrapper):
    """Standardise an extractor's features, and remove what some changes of the image do to them.

    Machines sharpen, smooth and add noise, each in its own measure. `fit` applies each change to
    copies of up to 100 training images, and finds the direction in which it moves the features on
    average. Rows lose their component along these directions, so a classifier cannot lean on
    them. Unlike `ComBat`, it needs neither a site column nor images from the new site, and it helps
    only against the changes that you name.

    Parameters
    ----------
    changes : list of image steps
        Such as `[UnsharpMask(4), GaussianFilter(1)]`.
    shrinkage : float
        This share of the features' mean deviation is added to each one's, so that the rare bins of
        a histogram are not blown up. Leave it 0 where features have different units.

    Attributes
    ----------
    mean_, scale_ : array of n_features
    directions_ : array of (n_features, n_changes)
        Orthonormal, in standardised units.

    See Also
    --------
    ComBat, StableFeatures

    Examples
    --------
    >>> import featurelung as fl
    >>> images = fl.make_phantoms(6, 1, size=64, random_state=0).images
    >>> blind = fl.NuisanceProjection(fl.GLCMFeatures(None), [fl.GaussianFilter(1)]).fit(images)
    >>> shift = blind.transform(fl.GaussianFilter(1).transform(images)) - blind.transform(images)
    >>> bool(abs(shift.mean(axis=0)).max() < 1e-9)
    True
    """

    changes: Sequence[Any] = field(kw_only=False)
    shrinkage: float = 0.0

    _parameter_constraints = {
        "changes": SEQUENCE,
        "shrinkage": [real(0)],
    }

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Fit and transform, measuring each image once."""
        self._check_parameters()
        images = as_images(X)
        rows = self._fit_rows(images, y)
        self.mean_, deviation = np.nanmean(rows, axis=0), np.nanstd(rows, axis=0)
        scale = deviation + self.shrinkage * deviation.mean()
        self.scale_ = np.where(scale > 1e-12 * np.abs(self.mean_), scale, 1.0)
        chosen = np.unique(np.linspace(0, len(images) - 1, _MOST_COPIES).astype(int))
        originals = [images[row] for row in chosen]
        shifts = [
            np.nanmean(self._rows(change.transform(originals)) - rows[chosen], axis=0) / self.scale_
            for change in self.changes
        ]
        self.directions_ = orth(np.reshape(shifts, (-1, rows.shape[1])).T)
        return self._project(rows)

    def transform(self, X: Any) -> np.ndarray:
        """Return the standardised rows, without their components along `directions_`."""
        check_is_fitted(self)
        return self._project(self._rows(as_images(X)))

    def _project(self, rows: np.ndarray) -> np.ndarray:
        scores = (rows - self.mean_) / self.scale_
        return scores - scores @ self.directions_ @ self.directions_.T
