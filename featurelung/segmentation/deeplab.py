"""The default CT segmenter."""

from __future__ import annotations

from featurelung._estimator import parameters
from featurelung.segmentation.network import NetworkSegmenter


@parameters
class DeepLabSegmenter(NetworkSegmenter):
    """Attach the masks "lung" and "lesion", and others on request, with DeepLabv3+.

    It takes CT slices and scans, in HU or in any window. A scan's masks are cleaned of gas, specks
    and partial volume, and its tumours are judged in 3D. The shipped weights need neither PyTorch
    nor a network connection, and are for non-commercial research, not for screening; see
    `weights/deeplab.md`.

    Parameters
    ----------
    regions : sequence of str
        The masks to attach, and to learn. The shipped weights give "lung" (tumours included),
        "lesion" (ground glass or consolidation), "consolidation" (its dense part) and "tumour".
    weights : "shipped", path or None
        A path is an ONNX file. `None` starts training from ImageNet's backbone.

    See Also
    --------
    PixelSegmenter, UNetSegmenter, measure_lungs

    References
    ----------
    Chen et al. 2018, arXiv:1802.02611, as used by Amin et al. 2021, Computers, Materials & Continua
    68(2), doi:10.32604/cmc.2021.014199.

    Examples
    --------
    >>> import featurelung as fl
    >>> data = fl.make_phantoms(2, 1, random_state=0)
    >>> images = fl.DeepLabSegmenter().transform(data.images)
    >>> fl.segmentation_metrics(images, region="lung")["dice"] > 0.9
    True
    """

    _name = "deeplab"
