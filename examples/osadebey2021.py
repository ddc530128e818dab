"""Osadebey et al. 2021: the three-stage lung mask, and what each stage adds."""

from common import load, options, show

import featurelung as fl

settings = options(__doc__)
segmenters = {
    "all stages": fl.ThreeStageLungMask(),
    "without the gate": fl.ThreeStageLungMask(gate=False),
    "without the quality check": fl.ThreeStageLungMask(check_quality=False),
    "without contour refinement": fl.ThreeStageLungMask(refine=False),
    "without the component check": fl.ThreeStageLungMask(check_components=False),
    "Otsu's threshold alone": fl.OtsuLungMask(),
}
rows = {name: {} for name in segmenters}
for source in (
    ["phantoms"] if settings.quick else ["covid-ct-external", "lung-ct-kaggle", "lung-ct-lctsc"]
):
    images = [
        image
        for image in load(source, settings.quick, "test").images
        if "lung" in image.annotated_regions
    ]
    for name, segmenter in segmenters.items():
        rows[name][source] = fl.segmentation_metrics(segmenter.transform(images), n_jobs=-1)[
            "patient_dice"
        ]
show(
    "Dice on the test splits, pooled within each patient. The paper's tables are unavailable.", rows
)
