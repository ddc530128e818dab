"""Score the segmenters on the test splits, and write the tables of docs/segmenters.md."""

import cv2
import numpy as np
from exports import saved_forms
from harness import data_folder, markdown, publish

import featurelung as fl
from featurelung.image.arrays import bounding_box

CT = {
    "DeepLab": fl.DeepLabSegmenter(),
    "SegNet": fl.SegNetSegmenter(),
    "Three-stage": fl.ThreeStageLungMask(),
    "Watershed": fl.WatershedLungMask(),
    "Otsu": fl.OtsuLungMask(),
}
LUNG_SETS = ("covid-ct-external", "lung-ct-kaggle", "lung-ct-lctsc")
LESION_SETS = ("covid-ct-external", "covid-ct-sirm")


def annotated(name, region="lung"):
    images = fl.load_dataset(data_folder() / name, split="test").images
    return [image for image in images if region in image.annotated_regions]


def dice(segmenter, images, region="lung"):
    return fl.segmentation_metrics(segmenter.transform(images), region=region, n_jobs=-1)[
        "patient_dice"
    ]


def changed(images, change, change_mask=None):
    """Return the images with `change(pixels, lung)` applied, and by default to the lung too."""
    pairs = [(image, image.annotations["lung"]) for image in images]
    return [
        fl.LungImage(
            change(image.pixels, lung),
            annotations={"lung": (change_mask or change)(lung, lung)},
            patient=image.patient,
        )
        for image, lung in pairs
    ]


def accuracy():
    rows = []
    for name, segmenter in CT.items():
        lungs = {
            f"Lung, `{source}`": f"{dice(segmenter, annotated(source)):.3f}" for source in LUNG_SETS
        }
        lesions = {
            f"Lesion, `{source}`": (
                f"{dice(segmenter, annotated(source, 'lesion'), 'lesion'):.3f}"
                if hasattr(segmenter, "regions")
                else ""
            )
            for source in LESION_SETS
        }
        rows.append({"Segmenter": name, **lungs, **lesions})
    return rows


def robustness():
    scans = annotated("lung-ct-lctsc")
    lung_free = [image for image in scans if not image.annotations["lung"].any()]
    chests = [image for image in scans if image.annotations["lung"].mean() > 0.02]
    forms = list(zip(*(saved_forms(image.pixels) for image in scans), strict=True))
    changes = {
        "Upside down": changed(chests, lambda array, _: array[::-1]),
        "Transposed": changed(chests, lambda array, _: array.T),
        "Cropped to the lungs": changed(
            chests,
            lambda array, lung: array[
                bounding_box(cv2.dilate(lung.view(np.uint8), np.ones((9, 9))) > 0)
            ],
        ),
        "Smoothed": fl.GaborFilter().transform(chests),
    }
    rows = []
    for name, segmenter in CT.items():
        masks = [image.masks for image in segmenter.transform(scans)]
        lungs = [found["lung"] for found in masks]
        agreement = min(
            fl.segmentation_metrics(
                lungs, [image.masks["lung"] for image in segmenter.transform(form)]
            )["dice"]
            for form in forms
        )
        n_empty = sum(not image.masks["lung"].any() for image in segmenter.transform(lung_free))
        plain = dice(segmenter, chests)
        shares = [
            found["lesion"].sum() / found["lung"].sum()
            for found in masks
            if "lesion" in found and found["lung"].any()
        ]
        rows.append(
            {
                "Segmenter": name,
                "Worst saved form": f"{agreement:.3f}",
                **{
                    change: f"{dice(segmenter, images) - plain:+.3f}"
                    for change, images in changes.items()
                },
                "Lung-free slices left empty": f"{n_empty} of {len(lung_free)}",
                "Median lesion share": f"{np.median(shares):.2%}" if shares else "",
            }
        )
    return rows


def xrays():
    images = annotated("chest-xray-tb")

    def same(lung, _):
        return lung

    forms = {
        "As given": images,
        "16-bit": changed(images, lambda array, _: array * np.uint16(257), same),
        "An eighth of the contrast": changed(images, lambda array, _: array // 8 + 100, same),
        "Stretched to 512 by 768": changed(
            images, lambda array, _: array[:, np.arange(768) * 2 // 3]
        ),
        "Padded to 512 by 768": changed(
            images, lambda array, _: np.pad(array, ((0, 0), (128, 128)))
        ),
    }
    return [{name: f"{dice(fl.UNetSegmenter(), form):.3f}" for name, form in forms.items()}]


def calibration():
    images = [image for image in annotated("lung-ct-lctsc") if image.annotations["lung"].any()]
    errors = {}
    for name, window in {
        "-1350 to 150": (-1350, 150),
        "-1200 to 0": (-1200, 0),
        "-1000 to 400": (-1000, 400),
        "Min to max": None,
    }.items():
        differences = []
        for image in images:
            (grey,) = fl.IntensityWindow(
                window or (image.pixels.min(), image.pixels.max())
            ).transform([image])
            (estimate,) = fl.HounsfieldCalibrator().transform([np.rint(grey.pixels)])
            differences.append(np.abs(estimate.pixels - image.pixels)[image.annotations["lung"]])
        errors[name] = f"{np.median(np.concatenate(differences)):.0f} HU"
    return [errors]


if __name__ == "__main__":
    for table in (accuracy, xrays, robustness, calibration):
        publish("docs/segmenters.md", table.__name__, markdown(table()))
