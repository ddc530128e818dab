"""Check DeepLab on whole scans and on painted disease, and write the tables of its card.

It also writes what the normalised measures lose, in docs/accuracy.md. The scans are those of
`lung-ct-scans`; training/whole_scans.py says where they are looked for.
"""

import sys

import numpy as np
from harness import ROOT, markdown, publish
from scipy import ndimage

import featurelung as fl
from featurelung.image.distances import near_border

sys.path.append(str(ROOT / "training"))
import whole_scans

CARD = "featurelung/segmentation/weights/deeplab.md"
SEGMENTER = fl.DeepLabSegmenter(regions=("lung", "lesion", "tumour"))


def millilitres(mask, scan):
    return mask.sum() * np.prod(scan.spacing) / 1000


def scans(segmenter=SEGMENTER):
    rows = []
    for record in segmenter.transform(whole_scans.scans()):
        scan = record.load()
        found, effusion = scan.masks, scan.annotations.get("effusion")
        drawn = scan.annotations.get("tumour")
        if nodules := whole_scans.nodules(record):
            large = [n >= 0.5 for n in nodules if millilitres(n >= 0.5, scan) >= 0.5]
            drawn = np.any([np.zeros(scan.shape, bool), *large], axis=0)
        row = {
            "Scan": record.patient,
            "Trained on": "no" if record.patient in whole_scans.KEPT_ASIDE else "yes",
            "Tumour drawn, mL": "" if drawn is None else f"{millilitres(drawn, scan):.1f}",
            "Found, mL": f"{millilitres(found['tumour'], scan):.1f}",
            "Dice": "",
        }
        if drawn is not None and drawn.any():
            row["Dice"] = f"{fl.segmentation_metrics([drawn], [found['tumour']])['dice']:.2f}"
        for region in ("tumour", "lung"):
            share = "" if effusion is None else f"{found[region][effusion].mean():.1%}"
            row[f"Effusion called {region}"] = share
        rows.append(row)
    return sorted(rows, key=lambda row: (row["Trained on"], row["Scan"]))


def healthy(patient):
    """Return the HU, the lung and the spacing of a scan without disease."""
    (record,) = SEGMENTER.transform([s for s in whole_scans.scans() if s.patient == patient])
    scan = record.load()
    return scan.pixels.astype(np.float32), scan.masks["lung"], scan.spacing


def with_holes(pixels, lung, spacing, width_mm, share=0.2):
    """Paint holes whose mean chord is about `width_mm`, blurred as by a scanner."""
    noise = np.random.default_rng(0).standard_normal(pixels.shape, dtype=np.float32)
    field = ndimage.gaussian_filter(noise, 0.4 * width_mm / np.array(spacing))
    airy = lung & (pixels < -700)
    holes = airy & (field > np.quantile(field[airy], 1 - share * lung.sum() / airy.sum()))
    blend = ndimage.gaussian_filter(holes.astype(np.float32), 0.3 / np.array(spacing))
    return pixels + blend * (-1000 - pixels)


def painted(segmenter=SEGMENTER, patient="LIDC-IDRI-0009"):
    """The disease is painted in other ways than in training, on a patient who was kept aside."""
    pixels, lung, spacing = healthy(patient)
    rows, columns = np.ogrid[: lung.shape[1], : lung.shape[2]]
    middle = np.argwhere(lung.any(axis=0)).mean(axis=0)
    # The front and the side of the right lung fall 20 mm from the wall.
    air = near_border(lung, -20, spacing) & (columns < middle[1] - 30) & (rows < middle[0] + 30)
    cases = {
        "Nothing": pixels,
        "Emphysema, 40% in holes of 8 mm": with_holes(pixels, lung, spacing, 8, 0.4),
        "Ground glass everywhere, +250 HU": pixels + lung * 250 * np.clip(-pixels / 850, 0, 1),
        "Pneumothorax": np.where(air, np.random.default_rng(0).normal(-995, 10, air.shape), pixels),
    }
    images = [fl.LungImage(np.int16(case), spacing=spacing) for case in cases.values()]
    table = fl.measure_lungs(images, segmenter)
    return [
        {
            "Painted in": name,
            "Lung, mL": f"{row.lung_volume_ml:.0f}",
            "Lesion share": f"{row.lesion_share:.1%}",
            "LAA-950": f"{row.laa950:.1%}",
            "Doubts": row.doubts if isinstance(row.doubts, str) else "",
        }
        for name, row in zip(cases, table.itertuples(), strict=True)
    ]


def holes():
    pixels, lung, spacing = healthy("LIDC-IDRI-0009")
    rows = []
    for width in (2, 4, 8, 16):
        ill = with_holes(pixels, lung, spacing, width)
        scan = fl.LungImage(ill, masks={"lung": lung}, spacing=spacing)
        extractor = fl.DensitometryFeatures(features=("laa950", "laa950_normalised"))
        plain, normalised = extractor.fit_transform([scan])[0]
        rows.append(
            {"Holes": f"{width} mm", "LAA-950": f"{plain:.1%}", "Normalised": f"{normalised:.1%}"}
        )
    return rows


if __name__ == "__main__":
    for table in (scans, painted):
        publish(CARD, table.__name__, markdown(table()))
    publish("docs/accuracy.md", "holes", markdown(holes()))
