"""Using a data set's own masks, on purpose."""

from __future__ import annotations

from dataclasses import field

from featurelung._estimator import parameters
from featurelung.image.loaded import LoadedImage, Masks
from featurelung.image.steps import ImageStep


@parameters
class AnnotatedMask(ImageStep):
    """Promote an annotation to a mask that extractors can use.

    New images have no annotations, and a lesion annotation usually gives the label away, so
    scores obtained with it are no estimate of practice. The audit says when it is used.

    Parameters
    ----------
    region : str
    """

    region: str = field(default="lung", kw_only=False)

    _parameter_constraints = {"region": [str]}
    _reads_annotations = True

    def _masks(self, image: LoadedImage) -> Masks:
        if self.region not in image.annotations:
            raise ValueError(
                f"has no {self.region!r} annotation. Fill in its {self.region}_mask cell in the "
                "manifest, pass annotations= to LungImage, or use a segmenter"
            )
        return {**image.masks, self.region: image.annotations[self.region]}
