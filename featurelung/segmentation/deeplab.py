"""The default CT segmenter."""

from __future__ import annotations

from featurelung._estimator import parameters
from featurelung.segmentation.network import NetworkSegmenter


@parameters
class DeepLabSegmenter(NetworkSegmenter):
    """Attach the masks "lung" and "lesion" with DeepLabv3+ on MobileNetV2.

    It takes CT slices in HU or in any window. The shipped weights need neither PyTorch nor a
    network connection, and are for non-commercial research; see `weights/deeplab.md`.

    Parameters
    ----------
    regions : sequence of str
        The masks to attach, and to learn.
    weights : "shipped", path or None
        A path is an ONNX file. `None` starts training from ImageNet's backbone.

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
