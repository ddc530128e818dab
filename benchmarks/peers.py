"""Each stage as one would write it with other libraries. They work on the mask's bounding box."""

import cv2
import numpy as np
from scipy import ndimage
from skimage import feature, filters, measure, morphology, segmentation

GLCM_PROPERTIES = ("contrast", "dissimilarity", "homogeneity", "ASM", "energy", "correlation")


def cropped(pixels, mask):
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    box = np.s_[top : top + height, left : left + width]
    return pixels[box], mask[box]


def levels(pixels, mask):
    """Return 32 bins from -1000 to 400 HU, with 0 outside the mask, and the mask."""
    pixels, mask = cropped(pixels, mask)
    bins = np.clip((pixels + np.float32(1000)) / np.float32(43.75), 0, 31).astype(np.uint8) + 1
    return bins * mask, mask


def glcm(pixels, mask):
    counts = feature.graycomatrix(
        levels(pixels, mask)[0], [1], np.arange(4) * np.pi / 4, 33, symmetric=True
    )
    return [feature.graycoprops(counts[1:, 1:], name).mean() for name in GLCM_PROPERTIES]


def pictologics_textures(pixels, mask):
    from pictologics.features.texture import calculate_all_texture_features

    bins, mask = levels(pixels, mask)
    families = ["glcm", "glrlm", "glszm", "ngtdm", "ngldm"]
    return calculate_all_texture_features(
        bins[None].astype(float), mask[None].view(np.uint8), 32, families=families
    )


def pictologics_pipeline(spacing, response, mask_interpolation="nearest"):
    """Return a function from pairs of a scan and its mask to all features, with 32 bins."""
    from pictologics import RadiomicsPipeline

    families = ["intensity", "histogram", "ivh", "texture"] + ([] if response else ["morphology"])
    resampling = {"round_intensities": True, "mask_interpolation": mask_interpolation}
    steps = {
        "resample": spacing and {"new_spacing": (spacing,) * 3, **resampling},
        "filter": response and {"boundary": "mirror", **response},
        "discretise": {"method": "FBN", "n_bins": 32},
        "extract_features": {"families": families},
    }
    pipeline = RadiomicsPipeline().add_config(
        "all", [{"step": name, "params": given} for name, given in steps.items() if given]
    )
    return lambda pairs: [pipeline.run(*pair, config_names=["all"])["all"] for pair in pairs]


def pictologics_images(scan, region):
    """Return a scan and its mask as Pictologics holds them: (x, y, z), the voxels in float64."""
    from pictologics import Image

    arrays = scan.pixels.T.astype(float, order="C"), scan.masks[region].T.astype("u1", order="C")
    return [Image(array, scan.spacing[::-1], (0.0, 0.0, 0.0)) for array in arrays]


def nyxus_textures(pixels, mask):
    from nyxus import Nyxus

    bins, mask = levels(pixels, mask)
    families = [f"*ALL_{name}*" for name in ("GLCM", "GLRLM", "GLSZM", "NGTDM", "NGLDM")]
    return Nyxus(families, ibsi=True, n_feature_calc_threads=1).featurize(
        bins.astype(np.uint32), mask.astype(np.uint32)
    )


def lbp(pixels, mask):
    pixels, mask = cropped(pixels, mask)
    return [
        np.bincount(feature.local_binary_pattern(pixels, 8, radius, "uniform")[mask].astype(int))
        for radius in (2, 4, 6, 8)
    ]


def ldn(pixels, mask, mask_sets):
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    padded = np.pad(pixels, 8, "symmetric")[
        top : top + height + 16, left : left + width + 16
    ].astype(np.float32)
    mask = mask[top : top + height, left : left + width]
    cells = (np.arange(height)[:, None] * 4 // height * 4 + np.arange(width) * 4 // width)[mask]
    histograms = []
    for kernels in mask_sets:
        responses = np.stack(
            [cv2.filter2D(padded, -1, kernel)[8:-8, 8:-8][mask] for kernel in kernels], axis=1
        )
        counts = np.bincount(
            64 * cells + 8 * responses.argmax(axis=1) + responses.argmin(axis=1), minlength=1024
        )
        counts = counts.reshape(16, 8, 8)[:, ~np.eye(8, dtype=bool)]
        histograms.append(counts / np.maximum(counts.sum(axis=1, keepdims=True), 1))
    return np.ravel(histograms)


def gabor_kernels():
    kernels = [
        cv2.getGaborKernel((11, 11), 1.5, angle, 10, 1, 0, cv2.CV_32F)
        for angle in np.arange(4) * np.pi / 4
    ]
    return [kernel / kernel.sum() for kernel in kernels]


def gabor(pixels, kernels):
    pixels = pixels.astype(np.float32)
    return (
        sum(cv2.filter2D(pixels, -1, kernel, borderType=cv2.BORDER_REFLECT) for kernel in kernels)
        / 4
    )


def watershed_lungs(pixels):
    """Shojaii's markers, a Sobel flood, then opening, closing and hole filling."""
    scale = len(pixels) / 512
    labels = measure.label(segmentation.clear_border(pixels < -400))
    areas = np.bincount(labels.ravel())
    inner = np.isin(labels, 1 + np.argsort(areas[1:])[-2:])
    near = ndimage.binary_dilation(inner, iterations=max(1, round(10 * scale)))
    far = ndimage.binary_dilation(near, iterations=max(1, round(45 * scale)))
    lung = (
        segmentation.watershed(filters.sobel(pixels.astype(np.float32)), inner + 2 * (far & ~near))
        == 1
    )
    disc = morphology.disk(max(1, round(5 * scale)), decomposition="sequence")
    return ndimage.binary_fill_holes(morphology.closing(morphology.opening(lung, disc), disc))


def shape(mask):
    (region,) = measure.regionprops(mask.astype(np.uint8))
    return [
        region.area,
        region.perimeter,
        4 * np.pi * region.area / max(region.perimeter, 1) ** 2,
        region.area_convex,
        region.solidity,
    ]


def genetic_selector(estimator, seed=0):
    from sklearn_genetic import GAFeatureSelectionCV

    return GAFeatureSelectionCV(
        estimator,
        cv=3,
        scoring="accuracy",
        population_size=20,
        generations=10,
        verbose=False,
        refit=False,
        random_state=seed,
    )


def lightgbm(n_leaves):
    from lightgbm import LGBMClassifier

    return LGBMClassifier(n_estimators=100, num_leaves=n_leaves, n_jobs=1, verbose=-1)


def histogram_boosting(n_leaves):
    from sklearn.ensemble import HistGradientBoostingClassifier

    return HistGradientBoostingClassifier(max_leaf_nodes=n_leaves, early_stopping=False)
