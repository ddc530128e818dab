"""Write our values on the IBSI phantom beside the reference values, into docs/features.md."""

import numpy as np
import pandas as pd
from harness import data_folder, markdown, publish

import featurelung as fl

BINS = {"n_levels": 6, "value_range": (0.5, 6.5)}
TEXTURES = {
    "GLCM": "co-occurrence",
    "GLRLM": "run length",
    "GLSZM": "size zone",
    "NGTDM": "tone difference",
    "NGLDM": "dependence",
}


def compare(family, values, references):
    return [
        {"Family": family, "Feature": name, "IBSI": f"{expected:g}", "Ours": f"{value:.3g}"}
        for value, name, expected in zip(
            values, references["feature"], references["value"], strict=True
        )
    ]


if __name__ == "__main__":
    folder = data_folder() / "ibsi"
    images = fl.read_images(folder / "phantom.nii.gz")
    masks = [image.pixels > 0 for image in fl.read_images(folder / "mask.nii.gz")]
    images = [
        fl.LungImage(image.pixels, masks={"lung": mask})
        for image, mask in zip(images, masks, strict=True)
    ]
    table = pd.read_csv(folder / "reference_values.csv")
    planar = table[table["aggregation"].isin(["2D", "2D, averaged"])]
    voxels = np.concatenate([image.pixels[image.masks["lung"]] for image in images])
    rows = compare(
        "Intensity",
        fl.IntensityFeatures(None).fit_transform([voxels[None]])[0],
        table[table["family"].str.contains("statistical")],
    )
    for family, words in TEXTURES.items():
        values = getattr(fl, f"{family}Features")(**BINS).fit_transform(images).mean(axis=0)
        rows += compare(family, values, planar[planar["family"].str.contains(words)])
    publish("docs/features.md", "ibsi", markdown(rows))
