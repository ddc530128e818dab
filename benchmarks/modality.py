"""How often the modality recogniser errs: python benchmarks/modality.py [--debian FOLDER]

FOLDER holds Debian's invesalius-examples, insighttoolkit5-examples and opencv-doc, unpacked with
`dpkg -x`, whose heads and photographs the network has never seen. With --weights and --left-out,
it scores a network of training/modality.py on the data sets that it did not learn from.
"""

import argparse
import sys
import tarfile
from collections import Counter
from itertools import groupby
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

import featurelung as fl
from featurelung.inference.modality.network import probabilities, thumbnail
from featurelung.inference.modality.recogniser import decide

sys.path.insert(0, str(Path(__file__).parents[1] / "training"))
from modality_examples import CT_SETS, DATA, LCTSC, XRAY_SITES, paths, read_volume


def read(files):
    return [cv2.imread(str(file), cv2.IMREAD_GRAYSCALE) for file in files]


def lung_slices(name, split):
    """Return a data set's X-rays, or its slices that show lung."""
    if name == LCTSC:
        pairs = zip(paths(name, split), paths(name, split, "lung_mask"), strict=True)
        return [
            one
            for scan, mask in pairs
            for one in read_volume(scan)[read_volume(mask).any(axis=(1, 2))]
        ]
    pictures = read(paths(name, split))
    if name in ("covid-ct-medseg", "covid-ct-external"):
        segmented = fl.WatershedLungMask().transform(pictures)
        return [image.pixels for image in segmented if image.masks["lung"].any()]
    return pictures


def reformats(volume, axis):
    """Return coronal (axis 1) or sagittal (axis 2) sections, head up."""
    indices = (np.linspace(0.32, 0.68, 8) * volume.shape[axis]).astype(int)
    return [cv2.resize(volume.take(i, axis)[::-1].astype("f4"), (400, 340)) for i in indices]


def unseen_chests():
    by_case = groupby(paths("covid-ct-external", "test"), lambda path: path.name.split("_")[0])
    volumes = [np.stack(read(files)) for _, files in by_case]
    series = np.stack([image.pixels for image in fl.read_images(DATA / "dicom/chest-series")])
    return [*volumes, series, *map(read_volume, paths(LCTSC, "test"))]


def counter_examples(debian):
    rng, chests = np.random.default_rng(0), unseen_chests()
    masks = paths("covid-ct-external", "test", "lung_mask") + paths("shenzhen", "test", "lung_mask")
    yield "coronal CT", [one for volume in chests for one in reformats(volume, 1)]
    yield "sagittal CT", [one for volume in chests for one in reformats(volume, 2)]
    yield "masks", [mask for mask in read(masks) if mask.any()]
    yield "noise", [rng.integers(0, 256, (side, side), "u1") for side in range(32, 512, 16)]
    if debian:
        with tarfile.open(next(debian.rglob("Cranium.inv3"))) as project:
            name = next(name for name in project.getnames() if name.endswith("matrix.dat"))
            head = np.frombuffer(project.extractfile(name).read(), "i2").reshape(-1, 256, 256)
        yield "head CT in HU", list(head[::2])
        yield "head CT, brain window", [one.clip(0, 80).astype("u1") for one in head[::2]]
        yield "head MRI", read(debian.rglob("Brain*Slice*[!3k].png"))
        yield "photographs", read(debian.glob("**/opencv-doc/examples/data/*.[jp][pn]g"))


def score(pictures, weights):
    thumbnails = np.stack([thumbnail(one, fl.LungImage(one).units) for one in pictures])
    return Counter(decide(row[None]) for row in probabilities(thumbnails, weights))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--debian", type=Path)
    parser.add_argument("--weights", type=Path)
    parser.add_argument("--left-out", nargs="+")
    arguments = parser.parse_args()
    weights = arguments.weights and arguments.weights.read_bytes()
    everything = (*CT_SETS, LCTSC, "covid-ct-external", *XRAY_SITES)
    counts = {}
    for name in arguments.left_out or everything:
        for split in ("train",) if arguments.left_out else ("train", "test"):
            if pictures := lung_slices(name, split):
                counts[f"{name}, {split}"] = score(pictures, weights)
                if name in XRAY_SITES:
                    counts[f"{name}, {split}, inverted"] = score([~x for x in pictures], weights)
    if not arguments.left_out:
        counts |= {
            name: score(found, weights) for name, found in counter_examples(arguments.debian)
        }
    print(pd.DataFrame(counts).T.fillna(0).astype(int).to_string())
