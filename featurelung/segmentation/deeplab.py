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

    Notes
    -----
    A slice given alone never depends on the others in its batch. On a scan, each voxel of a mass is
    first named tumour or consolidation as most of the mass around it is, so that the name cannot
    alternate between slices. A tumour must then pass the model card's limits.

    Like every CT segmenter, it then erases these parts of a scan's masks. Lung is judged against
    the highest large part, called the main part here, so the number of lungs plays no role. All but
    the last rule need "lung" among the `regions`.

    - Specks of lung: under 1% of the main part.
    - Stomach and bowel gas: mostly below -940 HU, and wholly below the main part's middle. Gas that
      touches the lung across a thick slice is first cut off, where the density jumps.
    - Other stray lung: under a tenth of the main part, and centred below its base or wholly above
      it.
    - Partial volume: a lesion of which nine tenths have the lung's end within 3 mm, or one slice,
      above or below.
    - Specks of lesion or tumour, where the spacing is known: smaller than a ball of 5 mm, or less
      than 4 mm high, unless the scan cuts them off.

    On thin slices, none is segmented between two lung-free ones within 12 mm. A finding that could
    hide in a skipped gap is too small to survive the clean-up.

    Training is the same for `SegNetSegmenter` and `UNetSegmenter`:

    - A scan teaches with all its slices, and an image only the regions annotated in it.
    - A patient is drawn as often as the square root of their number of slices.
    - The default loss averages the Dice of a batch with that of each image, so that small findings
      count.
    - Augmentation varies orientation, scale, field of view, surroundings, noise, sharpness, window
      and JPEG compression, and pastes lesions and tumours into healthy lungs. X-rays stay upright.
    - A checkpoint is named after the data and the settings, so the folds of a search can share its
      folder.
    - A CUDA GPU is used where there is one, but we have only run training on CPUs.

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
