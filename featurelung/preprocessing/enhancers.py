"""The four enhancements of Azam et al. 2023, which bring out vessels and bronchial walls.

The paper leaves their details open, so each class's docstring states our reading.
"""

from __future__ import annotations

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter

from featurelung._estimator import integer, parameters, real
from featurelung.image.arrays import boundary, cluster_levels, stack_slices, to_unit_range
from featurelung.image.hounsfield import LUNG_WINDOW
from featurelung.image.loaded import LoadedImage
from featurelung.image.steps import ImageStep

# ImageJ's Fire colours, at every eighth grey level.
_FIRE_STOPS = (
    [0, 0, 1, 25, 49, 73, 98, 122, 146, 162, 173, 184, 195, 207, 217, 229, 240, 252] + [255] * 14,
    [0] * 13 + [14, 35, 57, 79, 101, 117, 133, 147, 161, 175, 190, 205, 219, 234, 248] + [255] * 4,
    [0, 61, 96, 130, 165, 192, 220, 227, 210, 181, 151, 122, 93, 64, 35, 5]
    + [0] * 11
    + [35, 98, 160, 223, 255],
)
FIRE = np.column_stack(
    [np.interp(np.arange(256) / 8, range(32), stops) for stops in _FIRE_STOPS]
).astype(np.uint8)


@parameters
class _Enhancer(ImageStep):
    region: str | None = "lung"

    _parameter_constraints = {"region": [str, None]}

    def _enhance(self, grey: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Enhance grey levels from 0 to 255, with statistics from a mask that is not empty."""
        raise NotImplementedError

    def _enhanced(self, image: LoadedImage, channels: tuple[int, ...] = ()) -> np.ndarray:
        mask = image.mask(self.region)
        if not mask.any():
            return np.zeros(mask.shape + channels, np.float32)
        return self._enhance(_grey_levels(image), mask)


class _GreyEnhancer(_Enhancer):
    def _pixels(self, image: LoadedImage) -> np.ndarray:
        return self._enhanced(image)

    def _units(self, image: LoadedImage) -> str:
        return "grey"

    def _rgb(self, image: LoadedImage) -> None:
        return None


class _ColourEnhancer(_Enhancer):
    def _rgb(self, image: LoadedImage) -> np.ndarray:
        if image.ndim == 3:
            return stack_slices(image.shape[0], lambda index: self._rgb(image.slice(index)))
        return self._enhanced(image, (3,)).astype(np.uint8) * image.mask(self.region)[..., None]


@parameters
class HessianEnhancer(_GreyEnhancer):
    """Brighten ridges: (D - λ) / D, with λ the lower eigenvalue of the Hessian of the slice D.

    Parameters
    ----------
    region : str or None
        The mask within which the result is stretched to 0..255.
    sigma : float
        The scale of the Gaussian derivatives, which read 4 sigma away.

    See Also
    --------
    ClusterEnhancer, CurvatureFeatures

    Notes
    -----
    This is our reading of the paper. The divisor is at least one grey level, and the 5th to 99.5th
    percentiles of the result are stretched to 0..255.

    References
    ----------
    Azam et al. 2023, Biomedicines 11(1), doi:10.3390/biomedicines11010133.

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> image = fl.LungImage(np.pad(np.full((2, 2), 200), 7, constant_values=20))
    >>> round(float(fl.HessianEnhancer(region=None).transform([image])[0].pixels.max()))
    255
    """

    sigma: float = 2.5

    _parameter_constraints = {"sigma": [real(0, 100, "right")]}

    def _enhance(self, grey: np.ndarray, mask: np.ndarray) -> np.ndarray:
        radius = int(4 * self.sigma + 0.5)
        impulse = (np.arange(-radius, radius + 1) == 0).astype(float)
        smooth, slope, curve = (
            gaussian_filter(impulse, self.sigma, order, mode="constant") for order in range(3)
        )
        curve -= curve.sum() * smooth  # A truncated kernel would see curvature in flat areas.
        xx, yy, xy = (
            cv2.sepFilter2D(grey, -1, across, down, borderType=cv2.BORDER_REFLECT)
            for across, down in ((curve, smooth), (smooth, curve), (slope, slope))
        )
        ridges = 1 - ((xx + yy) / 2 - np.hypot((xx - yy) / 2, xy)) / np.maximum(grey, 1)
        return _stretch(ridges, mask, (5, 99.5))


@parameters
class RegionGrowingEnhancer(_GreyEnhancer):
    """Keep the region's bright structures, such as vessels, and turn the rest black.

    Parameters
    ----------
    region : str or None
        The mask within which the slice is stretched to 0..255.
    threshold : float
        Stretched values from here up are kept, and the rest is black.
    saturation : float
        The brightest share of the region that the stretch makes white. At 0, one dense spot
        would push every vessel below the threshold.

    See Also
    --------
    ClusterEnhancer, ColorCodingEnhancer, HessianEnhancer

    Notes
    -----
    This is our reading of the paper: it keeps every pixel that reaches the threshold, since growing
    literally from each lung's dark centre would stop at once.

    References
    ----------
    Azam et al. 2023, Biomedicines 11(1), doi:10.3390/biomedicines11010133.

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> image = fl.LungImage(np.pad(np.full((2, 2), 200), 7, constant_values=20))
    >>> int(np.count_nonzero(fl.RegionGrowingEnhancer(region=None).transform([image])[0].pixels))
    4
    """

    threshold: float = 220
    saturation: float = 0.05

    _parameter_constraints = {"threshold": [real(0, 255, "both")], "saturation": [real(0, 1)]}

    def _enhance(self, grey: np.ndarray, mask: np.ndarray) -> np.ndarray:
        stretched = _stretch(grey, mask, (0, 100 - 100 * self.saturation))
        return stretched * (stretched >= self.threshold)


@parameters
class ClusterEnhancer(_ColourEnhancer):
    """Colour the region with ImageJ's Fire, and paint each pixel its k-means centroid in `.rgb`.

    Parameters
    ----------
    region : str or None
        The mask from which the statistics come. `None` is the whole image.
    n_clusters : int
        The number of colours.

    See Also
    --------
    ColorCodingEnhancer, HessianEnhancer, RegionGrowingEnhancer

    Notes
    -----
    This is our reading of the paper. The clusters are those of the RGB values.

    References
    ----------
    Azam et al. 2023, Biomedicines 11(1), doi:10.3390/biomedicines11010133.

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> image = fl.LungImage(np.pad(np.full((2, 2), 200), 7, constant_values=20))
    >>> fl.ClusterEnhancer(region=None).transform([image])[0].rgb.shape
    (16, 16, 3)
    """

    n_clusters: int = 3

    _parameter_constraints = {"n_clusters": [integer(2, 256)]}

    def _enhance(self, grey: np.ndarray, mask: np.ndarray) -> np.ndarray:
        levels = np.rint(grey).astype(np.uint8)
        clusters, centroids = cluster_levels(
            FIRE, np.bincount(levels[mask], minlength=256), self.n_clusters
        )
        return np.rint(centroids).astype(np.uint8)[clusters].take(levels, axis=0)


@parameters
class ColorCodingEnhancer(_ColourEnhancer):
    """Paint bright objects red with a green outline, and pixels below the mean black, in `.rgb`.

    Parameters
    ----------
    region : str or None
        The mask from which the statistics come. `None` is the whole image.
    n_deviations : float
        Bright is this many standard deviations above the region's mean.

    See Also
    --------
    ClusterEnhancer, HessianEnhancer, RegionGrowingEnhancer

    Notes
    -----
    This is our reading of the paper.

    References
    ----------
    Azam et al. 2023, Biomedicines 11(1), doi:10.3390/biomedicines11010133.

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> image = fl.LungImage(np.pad(np.full((2, 2), 200), 7, constant_values=20))
    >>> fl.ColorCodingEnhancer(region=None).transform([image])[0].rgb[7, 7].tolist()
    [255, 0, 0]
    """

    n_deviations: float = 2.0

    _parameter_constraints = {"n_deviations": [real(0)]}

    def _enhance(self, grey: np.ndarray, mask: np.ndarray) -> np.ndarray:
        stretched = _stretch(grey, mask)
        mean, deviation = stretched[mask].mean(), stretched[mask].std()
        rgb = cv2.cvtColor(
            np.rint(stretched * (stretched >= mean)).astype(np.uint8), cv2.COLOR_GRAY2RGB
        )
        bright = mask & (stretched > mean + self.n_deviations * deviation)
        # The outline lies around an object, or thin vessels would be all outline.
        rgb[boundary(~bright, at_edge=False)] = 0, 255, 0
        rgb[bright] = 255, 0, 0
        return rgb


def _grey_levels(image: LoadedImage) -> np.ndarray:
    """Return 0..255: the lung window for HU, and 0..1 or deeper grey scaled to eight bits."""
    if image.units == "hu":
        return 255 * to_unit_range(image.pixels, *LUNG_WINDOW)
    low, high = float(image.pixels.min()), float(image.pixels.max())
    if low < 0 or high > 255:
        return 255 * to_unit_range(image.pixels, low, high)
    return np.multiply(image.pixels, 255 if high <= 1 else 1, dtype=np.float32)


def _stretch(
    values: np.ndarray, mask: np.ndarray, percentiles: tuple[float, float] = (0, 100)
) -> np.ndarray:
    """Map percentiles inside the mask to 0 and 255. A region flat but for rounding is black."""
    inside = values[mask]
    low, high, top = np.percentile(inside, (*percentiles, 100))
    high = next((value for value in (high, top) if value - low > 1e-5), low)
    return 255 * to_unit_range(values, low, high)
