"""Score and time PixelSegmenter, and write the tables of the manual.

python benchmarks/teaching.py [lesions] [speed] [--effusions FOLDER]
"""

import argparse
import time

import numpy as np
from harness import data_folder, markdown, publish
from skimage.feature import multiscale_basic_features
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier

import featurelung as fl
from featurelung.image.arrays import spread_evenly

PAGE = "docs/accuracy.md"


class Forest:
    """scikit-image's trainable segmentation, helped by our calibration and lung mask."""

    def fit(self, images):
        rng, rows, classes = np.random.default_rng(0), [], []
        for image in fl.HounsfieldCalibrator().transform(images):
            chosen = rng.choice(np.flatnonzero(image.masks["lung"]), 2500)
            features = multiscale_basic_features(image.pixels)
            rows.append(features.reshape(-1, features.shape[-1])[chosen])
            classes.append(image.annotations["lesion"].ravel()[chosen])
        # The depth is that of scikit-image's example.
        self.forest = RandomForestClassifier(50, max_depth=10, random_state=0)
        self.forest.fit(np.vstack(rows), np.hstack(classes))
        return self

    def segment(self, image):
        image = fl.HounsfieldCalibrator().transform([image])[0].load()
        lung, lesion = image.masks["lung"], np.zeros(image.shape, bool)
        if lung.any():
            lesion[lung] = self.forest.predict(multiscale_basic_features(image.pixels)[lung])
        return lesion


def external_patients():
    data = fl.load_dataset(data_folder() / "covid-ct-external")
    return {name: data.subset(data.patients == name).images for name in sorted(set(data.patients))}


def twelve_slices(patients, held):
    """Return four slices of each other patient, spread evenly over those with a lesion."""
    chosen = []
    for name, images in patients.items():
        if name != held:
            ill = [image for image in images if image.annotations["lesion"].any()]
            chosen += [ill[index] for index in spread_evenly(4, len(ill))]
    return chosen


def dice(images, region, masks=None):
    truth = [image.annotations[region] for image in images]
    masks = masks or [image.masks[region] for image in images]
    return fl.segmentation_metrics(truth, masks)["dice"]


def lesions(network):
    patients, scores = external_patients(), {}
    lung_only = clone(network).set_params(regions=("lung",))
    for held, images in patients.items():
        slices = twelve_slices(patients, held)
        found = {"DeepLab": dice(network.transform(images), "lesion")}
        for name, first in (("DeepLab", network), ("its lung mask alone", lung_only)):
            taught = fl.PixelSegmenter("lesion").fit(first.transform(slices))
            segmented = taught.transform(first.transform(images))
            found[f"`PixelSegmenter` after {name}"] = dice(segmented, "lesion")
        forest = Forest().fit(lung_only.transform(slices))
        masks = [forest.segment(image) for image in lung_only.transform(images)]
        found["scikit-image and a forest, in that lung mask"] = dice(images, "lesion", masks)
        for name, score in found.items():
            scores.setdefault(name, {})[held] = score
    rows = [
        {"Segmenter": name}
        | {held: f"{score:.3f}" for held, score in own.items()}
        | {"Mean": f"{np.mean([*own.values()]):.3f}"}
        for name, own in scores.items()
    ]
    publish(PAGE, "lesions", markdown(rows))


def cpu_seconds(function):
    """Return the least of three runs, each without what the one before remembered."""
    times = []
    for _ in range(3):
        fl.clear_cache()
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return min(times)


def speed():
    patients = external_patients()
    held = next(iter(patients))
    slices, network = twelve_slices(patients, held), fl.DeepLabSegmenter()
    new = [image for image in twelve_slices(patients, None) if image.patient == held]

    def with_masks(images, regions):
        return [
            fl.LungImage(
                image.pixels,
                masks={region: image.masks[region] for region in regions},
                annotations=image.annotations,
                patient=image.patient,
            )
            for image in network.transform(images)
        ]

    # Without an earlier lesion mask there is nothing to fall back on, so the classifier must run.
    known, unknown = with_masks(slices, ["lung"]), with_masks(new, ["lung"])
    taught, forest = fl.PixelSegmenter("lesion").fit(known), Forest().fit(known)
    runs = {
        "`PixelSegmenter`": (
            lambda: fl.PixelSegmenter("lesion").fit(known),
            lambda: [image.masks for image in taught.transform(unknown)],
        ),
        "The same, with DeepLab's time": (
            lambda: fl.PixelSegmenter("lesion").fit(network.transform(slices)),
            lambda: [image.masks for image in taught.transform(network.transform(new))],
        ),
        "scikit-image and a forest": (
            lambda: Forest().fit(known),
            lambda: [forest.segment(image) for image in unknown],
        ),
    }
    rows = [
        {
            "Segmenter": name,
            "Teaching from twelve slices": f"{cpu_seconds(fit):.1f} s",
            "A slice of 512 px": f"{1000 * cpu_seconds(segment) / len(new):.0f} ms",
        }
        for name, (fit, segment) in runs.items()
    ]
    publish("docs/performance.md", "teaching", markdown(rows))


def effusions(folder, network):
    scans = fl.load_dataset(folder, sample="scan").images
    scans = network.transform([scan for scan in scans if "effusion" in scan.annotated_regions])
    rows = []
    for held in sorted(scans, key=lambda scan: -np.count_nonzero(scan.annotations["effusion"])):
        finder = fl.PixelSegmenter("effusion", margin_mm=50, labelled="whole")
        (scan,) = finder.fit([other for other in scans if other is not held]).transform([held])
        drawn, found = scan.annotations["effusion"], scan.masks["effusion"]
        voxel_ml = np.prod(scan.spacing) / 1000
        rows.append(
            {
                "Patient": scan.patient,
                "Drawn, mL": f"{drawn.sum() * voxel_ml:.0f}",
                "Found, mL": f"{found.sum() * voxel_ml:.0f}",
                "Dice": f"{2 * np.sum(drawn & found) / (drawn.sum() + found.sum()):.2f}",
            }
        )
    publish(PAGE, "effusions", markdown(rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help="lesions, speed or both")
    parser.add_argument("--effusions", help="the folder of lung-ct-scans")
    parser.add_argument("--cache", default=True, help="a folder for DeepLab's masks")
    arguments = parser.parse_args()
    network = fl.DeepLabSegmenter(memory=arguments.cache)
    if "lesions" in arguments.tables:
        lesions(network)
    if "speed" in arguments.tables:
        speed()
    if arguments.effusions:
        effusions(arguments.effusions, network)
