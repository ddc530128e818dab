"""Maps of a nodule beside flash-radiomics, and of both lungs, in CPU time on one core."""

import logging
import resource
import time
from functools import partial

import numpy as np
import SimpleITK
from harness import data_folder, markdown, publish, race, require
from pyradiomics_names import our_name

import featurelung as fl

NODULE = "LIDC-IDRI-0001_R_1.nii.gz"
EXTRACTORS = {
    "firstorder": partial(fl.IntensityFeatures, histogram=True),
    "glcm": fl.GLCMFeatures,
    "glrlm": fl.GLRLMFeatures,
    "glszm": fl.GLSZMFeatures,
    "gldzm": fl.GLDZMFeatures,
    "gldm": fl.NGLDMFeatures,
    "ngtdm": fl.NGTDMFeatures,
}
# The peer's MCC takes far longer than its other GLCM maps together, and we have none.
GLCM_NAMES = """Autocorrelation JointAverage ClusterProminence ClusterShade ClusterTendency Contrast
    Correlation DifferenceAverage DifferenceEntropy DifferenceVariance JointEnergy JointEntropy Imc1
    Imc2 Idm Idmn Id Idn InverseVariance MaximumProbability SumAverage SumEntropy SumSquares"""
COMPARED = {
    "firstorder": "Entropy",
    "glcm": "JointEntropy",
    "glrlm": "RunEntropy",
    "glszm": "ZoneEntropy",
    "gldm": "DependenceEntropy",
    "ngtdm": "Strength",
}


def flash_maps(family, radius, scan, mask):
    """Return the peer's maps, without the HDF5 file that its `execute` would also write."""
    from flash_radiomics.featureextractor import RadiomicsFeatureExtractor

    peer = RadiomicsFeatureExtractor(
        backend="cpu", num_threads=1, binWidth=25, kernelRadius=radius, additionalInfo=False
    )
    peer.disableAllFeatures()
    peer.enableFeaturesByName(**{family: GLCM_NAMES.split() if family == "glcm" else []})
    return peer.extract_from_preprocessed(peer.preprocess_case(scan, mask, spatialMode=True))


def our_table(extractor, image, radius):
    return fl.feature_maps(extractor, image, radius).table


def share_equal(table, maps, family, scan):
    """Return the share of voxels at which one feature agrees to five digits."""
    name = f"{family}_{COMPARED[family]}"
    theirs = SimpleITK.GetArrayFromImage(SimpleITK.Resample(maps[f"original_{name}"], scan))
    voxels = tuple(np.array(table.index.tolist()).T)
    return np.isclose(table[f"nodule_{our_name(name)}"], theirs[voxels], 1e-5, 1e-6).mean()


def nodule():
    logging.disable(logging.WARNING)
    folder = data_folder() / "lung-ct-nodules"
    arrays = [
        SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(folder / part / NODULE))
        for part in ("images", "nodule")
    ]
    scan, mask = map(SimpleITK.GetImageFromArray, arrays)
    image = fl.LungImage(arrays[0], masks={"nodule": arrays[1]}, units="hu")
    for family in COMPARED:
        extractor = EXTRACTORS[family]("nodule", bin_width=25, value_range="aligned", n_jobs=1)
        for radius in (1, 2):
            (table, maps), (ours, theirs) = race(
                partial(our_table, extractor, image, radius),
                partial(flash_maps, family, radius, scan, mask),
                clock=time.process_time,
            )
            share = share_equal(table, maps, family, scan)
            yield {
                "Family": type(extractor).__name__.removesuffix("Features"),
                "Radius": radius,
                "Maps": f"{table.shape[1]} against {len(maps)}",
                "Ours, voxels a second": f"{float(f'{len(table) / ours:.2g}'):,.0f}",
                "flash-radiomics": f"{float(f'{len(table) / theirs:.2g}'):,.0f}",
                "Ratio": f"{theirs / ours:.1f}x",
                "Equal at": require(share > 0.95, f"{share:.1%}"),
            }


def lungs():
    """Time the maps from the files on. Memory is the whole process's, so this runs first."""
    folder = data_folder() / "lung-ct-lctsc"
    scan = fl.LungImage(folder / "scan0.nii.gz", masks={"lung": folder / "scan0_lung.nii.gz"})
    (scan,) = fl.Resampler(spacing=2).transform([scan])
    members = [(name, kind(bin_width=25)) for name, kind in EXTRACTORS.items()]
    cube = np.ones((3, 3, 3), np.float32)
    compiling = fl.LungImage(cube, masks={"lung": cube}, units="hu")
    fl.feature_maps(fl.ExtractorUnion(members), compiling)
    for name, chosen in {"GLCM": members[1:2], "All seven families": members}.items():
        start = time.process_time()
        n_voxels, n_maps = our_table(fl.ExtractorUnion(chosen, n_jobs=1), scan, 1).shape
        yield {
            "Both lungs at 2 mm": name,
            "Maps": n_maps,
            "Voxels": f"{n_voxels:,}",
            "Seconds": f"{time.process_time() - start:.1f}",
            "Peak memory, GB": f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f}",
        }


if __name__ == "__main__":
    publish("docs/performance.md", "lung maps", markdown(list(lungs())))
    publish("docs/performance.md", "nodule maps", markdown(list(nodule())))
