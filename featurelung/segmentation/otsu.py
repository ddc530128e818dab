"""The thresholding lung mask of Azam et al. 2023."""

from __future__ import annotations

import cv2
import numpy as np

from featurelung._estimator import integer, parameters, real
from featurelung.image.arrays import disc, to_unit_range
from featurelung.image.loaded import LoadedImage, Masks
from featurelung.image.total_variation import denoise_total_variation
from featurelung.networks.framing import ct_view
from featurelung.segmentation.cleanup import LungSegmenter
from featurelung.segmentation.morphology import enclosed_air, fill_holes, otsu, to_source

_SIZE = 256


@parameters
class OtsuLungMask(LungSegmenter):
    """Attach the mask "lung": the holes in the body after Otsu's threshold. It needs no weights.

    Grey levels below the mean are blacked out first, which is our reading of the paper's unlisted
    contrast table. The trachea and bowel gas count as lung.

    The paper keeps only the largest body. We do not, so that one lung, touching lungs and close
    crops work.

    Parameters
    ----------
    weight : float
        The strength of the total-variation denoising that comes first; 0 skips it.
    erosion : int
        Pixels taken off the mask's rim. The paper's pipeline takes 2.

    See Also
    --------
    WatershedLungMask, DeepLabSegmenter

    References
    ----------
    Azam et al. 2023, Biomedicines 11(1), doi:10.3390/biomedicines11010133.

    Examples
    --------
    >>> import featurelung as fl
    >>> data = fl.make_phantoms(2, 1, random_state=0)
    >>> images = fl.OtsuLungMask().transform(data.images)
    >>> fl.segmentation_metrics(images, region="lung")["dice"] > 0.9
    True
    """

    weight: float = 0.1
    erosion: int = 0

    _parameter_constraints = {"weight": [real(0)], "erosion": [integer(0, 100)]}

    def _segment(self, image: LoadedImage) -> Masks:
        view = ct_view(image.pixels, image.units, _SIZE)
        smooth = denoise_total_variation(view.pixels, self.weight) if self.weight else view.pixels
        # The body fills the view, so a mean above this would black out fat as well.
        bright = otsu(to_unit_range(smooth, min(float(smooth.mean()), 0.4), 1))
        lung = to_source(fill_holes(enclosed_air(bright)), view)
        return {"lung": cv2.erode(lung.view(np.uint8), disc(self.erosion)).view(bool)}
