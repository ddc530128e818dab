"""Using a data set's own masks, on purpose."""

from __future__ import annotations

from dataclasses import field

from featurelung._estimator import parameters
from featurelung.image.loaded import LoadedImage, Masks
from featurelung.image.segmenter import clip_lesion
from featurelung.image.steps import ImageStep


@parameters
class AnnotatedMask(ImageStep):
    """Promote an annotation to a mask that extractors can use.

    Use it for regions that you draw on every image, such as a nodule. They are never clipped to
    the lung. Where only the ill have a lesion to draw, the mask gives the label away, and the
    audit says so.

    Parameters
    ----------
    region : str
        The name in `annotations`, or before `_mask` in the manifest.

    See Also
    --------
    MaskFile, ResegmentMask, GrowMask

    Examples
    --------
    >>> import featurelung as fl
    >>> scans = fl.make_phantoms(1, 8, size=64, sample="scan", random_state=0).images
    >>> list(fl.AnnotatedMask("nodule").transform(scans)[0].masks)
    ['nodule']
    """

    region: str = field(default="lung", kw_only=False)

    _parameter_constraints = {"region": [str]}

    def _promoted_annotations(self) -> tuple[str]:
        return (self.region,)

    def _masks(self, image: LoadedImage) -> Masks:
        if self.region not in image.given.annotations:
            raise ValueError(
                f"has no {self.region!r} annotation. List it in a manifest with its mask in the"
                f" column {self.region}_mask, or in Python pass annotations= to LungImage"
            )
        masks = {**image.masks, self.region: image.annotations[self.region]}
        return clip_lesion(masks, image.own_regions | {self.region})
