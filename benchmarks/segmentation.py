"""Score the segmenters on the test splits, and write the tables of docs/accuracy.md.

It also writes one of DeepLab's card.
"""

from collections import Counter

import cv2
import numpy as np
from exports import saved_forms
from harness import data_folder, markdown, publish
from scipy import ndimage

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


def findings():
    regions = ("lung", "lesion", "consolidation", "tumour")
    segmenter = fl.DeepLabSegmenter(regions=regions)
    tumours = annotated("lung-ct-tumour", "tumour")
    inside, whole = Counter(), Counter()
    for image in segmenter.transform(tumours):
        truth = image.annotations["tumour"]
        inside[image.patient] += np.sum(truth & image.masks["lung"])
        whole[image.patient] += np.sum(truth)
    dense = annotated("covid-ct-sirm", "consolidation")
    return [
        {
            "Tumour, `lung-ct-tumour`": f"{dice(segmenter, tumours, 'tumour'):.3f}",
            "Share of the tumour in the lung mask": (
                f"{np.mean([inside[patient] / whole[patient] for patient in whole]):.3f}"
            ),
            "Consolidation, `covid-ct-sirm`": f"{dice(segmenter, dense, 'consolidation'):.3f}",
        }
    ]


def false_tumours():
    """Count the tumours in COVID-19 scans, in which none is annotated or expected."""
    segmenter = fl.DeepLabSegmenter(regions=("lung", "tumour"))
    images, rows = annotated("covid-ct-external", "lesion"), []
    for patient in sorted({image.patient for image in images}):
        # Each slice was saved on a scale of its own.
        slices = fl.HounsfieldCalibrator().transform([i for i in images if i.patient == patient])
        pixels = np.stack([image.pixels for image in slices])
        spacing = (5, *np.divide(360, pixels.shape[1:]).tolist())
        scan = fl.LungImage(pixels, units="hu", spacing=spacing)
        tumour = segmenter.transform([scan])[0].masks["tumour"]
        rows.append(
            {
                "Scan": patient,
                "Slices": len(slices),
                "False tumours": ndimage.label(tumour)[1],
                "Their volume, mL": f"{tumour.sum() * np.prod(spacing) / 1000:.1f}",
            }
        )
    return rows


def thin():
    data = fl.load_dataset(data_folder() / "covid-ct-medseg")
    images = data.subset(data.frame["patient"] == "B").images[100:260]
    scan = fl.LungImage(np.stack([image.pixels for image in images]), spacing=(1, 0.7, 0.7))
    rows = []
    for gap in (0, 3):
        masks = fl.DeepLabSegmenter(max_gap_mm=gap).transform([scan])[0].masks
        scores = {
            region: fl.segmentation_metrics([i.annotations[region] for i in images], list(found))
            for region, found in masks.items()
        }
        dices = {f"{name.title()} Dice": f"{score['dice']:.4f}" for name, score in scores.items()}
        rows.append({"`max_gap_mm`": gap, **dices})
    return rows


def kernels():
    paths = [data_folder() / "dicom" / name for name in ("chest-series", "chest-series-sharp")]
    scans = fl.DeepLabSegmenter().transform(paths)
    rows = fl.DensitometryFeatures().fit_transform(scans)
    return [
        {
            "Kernel": scan.metadata["kernel"],
            "LAA-950": f"{laa:.2%}",
            "Normalised": f"{laa_normalised:.2%}",
            "P15": f"{p15:.1f} HU",
            "P15, normalised": f"{p15_normalised:.1f} HU",
        }
        for scan, (_, laa, p15, laa_normalised, p15_normalised) in zip(scans, rows, strict=True)
    ]


def sides():
    folder = data_folder() / "rois" / "slicer"
    drawn = {
        f"{side}_lung": fl.MaskFile(folder / "Segmentation.seg.nrrd", f"{side} lung")
        for side in ("right", "left")
    }
    truth = dict(fl.LungImage(folder / "CTChest4.nrrd", masks=drawn).masks)
    truth = {"lung": truth["left_lung"] | truth["right_lung"], **truth}
    (scan,) = fl.LungSides().transform(fl.DeepLabSegmenter().transform([folder / "CTChest4.nrrd"]))
    return [
        {
            f"`{region}`": f"{fl.segmentation_metrics([mask], [scan.masks[region]])['dice']:.3f}"
            for region, mask in truth.items()
        }
    ]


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
    for table in (accuracy, findings, thin, xrays, robustness, calibration, kernels, sides):
        publish("docs/accuracy.md", table.__name__, markdown(table()))
    publish("featurelung/segmentation/weights/deeplab.md", "false", markdown(false_tumours()))
