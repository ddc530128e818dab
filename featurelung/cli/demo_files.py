"""The synthetic studies that `featurelung demo` writes, on which the manual's examples run."""

from __future__ import annotations

from pathlib import Path

import numpy as np

import featurelung as fl
from featurelung.datasets.phantoms import with_follow_up
from featurelung.io import nifti
from featurelung.io.pictures import write_png
from featurelung.io.tables import write_table

_N_SLICES = 3


def write_slices(folder: Path) -> Path:
    """Save lung-window PNG files with a manifest, and again in class folders; return the first."""
    data = fl.make_phantoms(20, _N_SLICES, random_state=0)
    names = []
    for row, image in enumerate(fl.IntensityWindow().transform(data.images)):
        label, number = data.frame["label"][row], row % _N_SLICES
        names.append(f"images/{image.patient}_{number}.png")
        for name in (f"phantoms/{names[-1]}", f"slices/{label}/{image.patient}/{number}.png"):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            write_png(folder / name, np.rint(image.pixels).astype(np.uint8))
    manifest = folder / "phantoms" / "manifest.csv"
    write_table(data.frame.assign(image=names)[["image", "label", "patient"]], manifest)
    return manifest


def write_scans(folder: Path) -> None:
    """Save whole scans from three sites, each with a nodule's mask, and two manifests of them."""
    data = fl.make_phantoms(18, 24, sample="scan", size=128, random_state=0)
    columns = {"image": "ct", "nodule_mask": "nodule"}
    for scan in data.images:
        image = scan.load()
        volumes = {"ct": image.pixels, "nodule": image.annotations["nodule"].view(np.uint8)}
        for kind, volume in volumes.items():
            (folder / "scans" / kind).mkdir(parents=True, exist_ok=True)
            nifti.write(folder / "scans" / kind / f"{scan.patient}.nii.gz", volume, image.grid)
    paths = {name: f"{kind}/" + data.frame["patient"] + ".nii.gz" for name, kind in columns.items()}
    followed = with_follow_up(data.images, data.frame, np.random.default_rng(0))
    for name, frame in {"study": data.frame, "survival": followed}.items():
        table = frame.assign(**paths)
        write_table(table[["image", *table.columns.drop("image")]], folder / f"scans/{name}.csv")
