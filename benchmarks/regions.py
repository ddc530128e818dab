"""All of IBSI's feature families on regions of scans, beside Pictologics, on one core."""

import sys
import warnings
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
import peers
from harness import data_folder, markdown, publish, race, require
from sklearn.pipeline import make_pipeline

import featurelung as fl

# One feature of each family, and the code that IBSI gives it.
COMPARED = {
    "morphology_surface_area": "C0JK",
    "intensity_variance": "ECT3",
    "intensity_histogram_entropy": "TLU2",
    "glcm_merged_contrast": "ACUI",
    "glrlm_merged_run_entropy": "HJ9O",
    "glszm_zone_entropy": "GU8N",
    "gldzm_zone_entropy": "GBDU",
    "ngtdm_strength": "1X9X",
    "ngldm_dependence_entropy": "FCBV",
}


@dataclass
class Work:
    """`files` are pairs of a scan and its mask. `peer_response` is the peer's `response`."""

    name: str
    files: list
    spacing: float | None = None
    is_from_files: bool = False
    response: object = None
    peer_response: dict | None = None
    tolerance: float = 1e-4


def works():
    folder = data_folder()
    tumour = [(folder / "ibsi/ct-phantom/image.nii.gz", folder / "ibsi/ct-phantom/mask.nii.gz")]
    lungs = [(folder / "lung-ct-lctsc/scan0.nii.gz", folder / "lung-ct-lctsc/scan0_lung.nii.gz")]
    nodules = [
        (path, path.parents[1] / "nodule" / path.name)
        for path in sorted(folder.glob("lung-ct-nodules/images/*"))[:40]
    ]
    pooled = {"rotation_invariant": True}
    return [
        Work("IBSI's CT tumour", tumour),
        Work("The same at 2 mm", tumour, 2),
        Work("A nodule at 1 mm, from files", nodules, 1, is_from_files=True),
        Work("Both lungs at 1 mm", lungs, 1),
        Work(
            "The tumour's LoG map at 1 mm",
            tumour,
            1,
            False,
            fl.LoGFilter(1.5),
            {"type": "log", "sigma_mm": 1.5},
            tolerance=1e-2,  # The peer's kernel does not quite sum to zero, and ours does.
        ),
        Work(
            "Its Laws energy map",
            tumour,
            1,
            False,
            fl.LawsFilter("L5E5E5", energy_distance=7),
            {
                "type": "laws",
                "kernel": "L5E5E5",
                "compute_energy": True,
                "pooling": "max",
                **pooled,
            },
        ),
        Work(
            "Its wavelet map",
            tumour,
            1,
            False,
            fl.WaveletResponse("LLH", wavelet="db3"),
            {
                "type": "wavelet",
                "wavelet": "db3",
                "decomposition": "LLH",
                "pooling": "average",
                **pooled,
            },
        ),
    ]


def our_pipeline(work):
    bins = {"value_range": "region", "memory": False}
    extractors = {
        "shape": "drop" if work.response else fl.MorphologyFeatures("roi", memory=False),
        "intensity": fl.IntensityFeatures("roi", histogram=True, ivh=True, ivh_n_levels=32, **bins),
        "glcm": fl.GLCMFeatures("roi", merge_directions=True, **bins),
        "glrlm": fl.GLRLMFeatures("roi", merge_directions=True, **bins),
        "glszm": fl.GLSZMFeatures("roi", **bins),
        "gldzm": fl.GLDZMFeatures("roi", **bins),
        "ngtdm": fl.NGTDMFeatures("roi", **bins),
        "ngldm": fl.NGLDMFeatures("roi", **bins),
    }
    steps = [work.spacing and fl.Resampler(spacing=work.spacing), work.response]
    return make_pipeline(*filter(None, steps), fl.ExtractorUnion(list(extractors.items())))


def in_memory(scan, mask):
    image = fl.LungImage(scan, masks={"roi": mask}).load()
    return fl.LungImage(image.pixels, masks=image.masks, spacing=image.spacing, units="hu")


def measure_files(pipeline, files):
    fl.clear_cache()
    return pipeline.fit_transform([fl.LungImage(scan, masks={"roi": mask}) for scan, mask in files])


def contenders(work):
    """Return our pipeline, a function that runs it, and the peer's inputs."""
    pipeline = our_pipeline(work)
    if work.is_from_files:
        return pipeline, partial(measure_files, pipeline, work.files), work.files
    images = [in_memory(*pair) for pair in work.files]
    pairs = [peers.pictologics_images(image, "roi") for image in images]
    return pipeline, partial(pipeline.fit_transform, images), pairs


def compare(table, names, rows, tolerance):
    """Judge by the median region, since the two round masks apart where a voxel is half inside."""
    differences = [
        np.abs(column / [row.filter(like=code).item() for row in rows] - 1)
        for name, column in zip(names, table.T, strict=True)
        if (code := COMPARED.get(name.partition("roi_")[2]))
    ]
    largest = np.max(differences, axis=0)
    typical, worst = np.median(largest), largest.max()
    text = f"equal to {typical:.0e}" + (f", at worst {worst:.0e}" if len(rows) > 1 else "")
    return require(typical < tolerance and worst < 0.1, text)


def time_work(work):
    pipeline, ours, pairs = contenders(work)
    peer = partial(peers.pictologics_pipeline, work.spacing, work.peer_response)
    (table, _), seconds = race(ours, partial(peer(), pairs), 5)
    # It is timed with its default masks, the nearest voxel's, and compared with IBSI's like ours.
    rows = peer(mask_interpolation="linear")(pairs)
    mine, theirs = 1e3 * np.divide(seconds, len(work.files))
    return {
        "Work": work.name,
        "Features": f"{table.shape[1]} against {len(rows[0])}",
        "Ours, ms": f"{mine:.3g}",
        "Pictologics, ms": f"{theirs:.3g}",
        "Ratio": f"{theirs / mine:.1f}x",
        "Answers": compare(table, pipeline.get_feature_names_out(), rows, work.tolerance),
    }


if __name__ == "__main__":
    cv2.setNumThreads(1)
    warnings.simplefilter("ignore")
    # With words as arguments, only the rows that they name run, and no page is written.
    if words := sys.argv[1:]:
        for work in works():
            if any(word in work.name for word in words):
                print(*time_work(work).values(), sep=" | ", flush=True)
    else:
        publish("docs/performance.md", "regions", markdown([time_work(work) for work in works()]))
