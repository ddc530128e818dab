"""Statistics of wavelet sub-bands."""

from __future__ import annotations

import numpy as np
import pywt

from featurelung._estimator import integer, one_of, parameters
from featurelung.features.base import Extractor
from featurelung.features.matrices.formulas import entropy
from featurelung.image.region import Region

_BANDS = ("horizontal", "vertical", "diagonal")


@parameters
class WaveletFeatures(Extractor):
    """The mean absolute value, root mean square and energy entropy of each detail band.

    A coefficient counts if its block of pixels touches the mask. The blocks start at the
    region's bounding box, and a filter of length L reads L * 2**level pixels beyond it at most.

    Parameters
    ----------
    wavelet : str
        A discrete wavelet of PyWavelets.
    level : int
        The depth of the decomposition.

    See Also
    --------
    WaveletResponse, WaveletFilter

    Notes
    -----
    The entropy is that of the coefficients' shares of the band's energy. The columns read
    `db2_level1_horizontal_mean_absolute` and so on.

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> image = np.tile([0, 1], (8, 4))  # Upright stripes.
    >>> extractor = fl.WaveletFeatures(None, wavelet="haar", level=1).set_output(transform="pandas")
    >>> row = extractor.fit_transform([image]).iloc[0]
    >>> row.filter(like="mean_absolute").round(3).tolist()  # Horizontal, vertical, diagonal.
    [0.0, 1.0, 0.0]
    """

    wavelet: str = "db2"
    level: int = 3

    _parameter_constraints = {
        "wavelet": [one_of(*pywt.wavelist(kind="discrete"))],
        "level": [integer(1, 6)],
    }

    def _names(self) -> list[str]:
        return [
            f"{self.wavelet}_level{level}_{band}_{name}"
            for level in range(1, self.level + 1)
            for band in _BANDS
            for name in ("mean_absolute", "root_mean_square", "entropy")
        ]

    def _measure(self, region: Region) -> list[float]:
        margin = pywt.Wavelet(self.wavelet).dec_len // 2 * 2**self.level
        coarse = region.padded(margin) - np.float32(region.values.min())
        mask = np.pad(region.mask, margin)
        row = []
        for _ in range(self.level):
            coarse, bands = pywt.dwt2(coarse, self.wavelet, mode="periodization")
            mask = np.pad(mask, [(0, side % 2) for side in mask.shape])
            mask = mask[::2, ::2] | mask[1::2, ::2] | mask[::2, 1::2] | mask[1::2, 1::2]
            for band in bands:
                sizes = np.abs(band[mask], dtype=np.float64)
                energies = sizes * sizes
                row += [
                    sizes.mean(),
                    energies.mean() ** 0.5,
                    entropy(energies / (energies.sum() or 1)),
                ]
        return row
