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
    width : float, optional
        The share of the paper's channels. By default the weights' own, or else 1.
    image_size : int, optional
        The body's longer side as the network sees it. By default the weights' own, or else 256.
    epochs : int
        Above 0, `fit` learns from the annotations, which needs the `[torch]` extra.
    batch_size, learning_rate : int, float
    loss : {"dice+entropy", "dice"}
    augment : bool
        Whether training varies the geometry, window, noise and lesions.
    validation_fraction : float
        The share of images held out as whole patients. Without ids, none is.
    patience : int or None
        Stop after this many epochs without a lower validation loss, and keep the best.
    checkpoint : path, optional
        A folder from which a stopped run resumes.
    random_state : int, optional
    verbose : bool
        Whether training shows its progress.
    memory : bool or path
        Where masks are remembered: in this process, nowhere, or in a folder.

    Attributes
    ----------
    weights_ : bytes
        The ONNX model. Written to a file, it serves as `weights`.
    history_ : list of dict
        After training, each epoch's `loss` and `validation_loss`.
    validation_patients_ : array
    """

    _name = "deeplab"
