"""The modified SegNet of Shafi and Chinnappan 2024."""

from __future__ import annotations

from featurelung._estimator import SHARE, one_of, parameters
from featurelung.segmentation.network import NetworkSegmenter


@parameters
class SegNetSegmenter(NetworkSegmenter):
    """Attach the masks "lung" and "lesion" to CT slices with SegNet.

    The paper's equations are unavailable, so its pooling and its head are our reading. The
    parameters below shape a new network; by default they follow the weights, or else the paper.

    Parameters
    ----------
    pooling : {"stochastic", "max"}, optional
        Mixed stochastic pooling, or the original SegNet's.
    gamma : float, optional
        The share of stochastic pooling; the rest is mean pooling.
    head : {"hardtanh_softplus", "linear"}, optional
        The paper's last activation, or none.

    See Also
    --------
    DeepLabSegmenter

    References
    ----------
    Shafi and Chinnappan 2024, PLoS ONE 19(5), doi:10.1371/journal.pone.0302507.

    Examples
    --------
    >>> import featurelung as fl
    >>> data = fl.make_phantoms(2, 1, random_state=0)
    >>> images = fl.SegNetSegmenter().transform(data.images)
    >>> fl.segmentation_metrics(images, region="lung")["dice"] > 0.9
    True
    """

    pooling: str | None = None
    gamma: float | None = None
    head: str | None = None

    _name = "segnet"
    _paper = {"width": 1.0, "pooling": "stochastic", "gamma": 1.0, "head": "hardtanh_softplus"}
    _parameter_constraints = {
        "pooling": [one_of("stochastic", "max"), None],
        "gamma": [SHARE, None],
        "head": [one_of("hardtanh_softplus", "linear"), None],
    }
