"""Check every reference value and map of IBSI 1 and 2, and write the counts into the docs."""

import numpy as np
import pandas as pd
from harness import data_folder, markdown, publish
from sklearn.pipeline import make_pipeline

import featurelung as fl

OWN_RANGE = {"n_levels": 32, "value_range": "region"}
AIR, LUNG = (-1000, 400), (-500, 400)

# For each configuration: its steps, its bins, and the bins of its intensity-volume histogram.
CONFIGURATIONS = {
    "digital_phantom": ([], {"bin_width": 1, "value_range": "region"}, {"ivh_n_levels": 6}),
    "A": ([fl.ResegmentMask("roi", LUNG)], {"bin_width": 25}, {}),
    "B": ([fl.Resampler(spacing=(2, 2)), fl.ResegmentMask("roi", LUNG)], OWN_RANGE, {}),
    "C": (
        [fl.Resampler(spacing=2), fl.ResegmentMask("roi", AIR)],
        {"bin_width": 25},
        {"ivh_bin_width": 2.5},
    ),
    "D": ([fl.Resampler(spacing=2), fl.ResegmentMask("roi", max_deviations=3)], OWN_RANGE, {}),
    "E": (
        [
            fl.Resampler(spacing=2, interpolation="cubic"),
            fl.ResegmentMask("roi", AIR, max_deviations=3),
        ],
        OWN_RANGE,
        {"ivh_n_levels": 1000},
    ),
}
MATRICES = {
    "Co-occurrence matrix": fl.GLCMFeatures,
    "Run length matrix": fl.GLRLMFeatures,
    "Size zone matrix": fl.GLSZMFeatures,
    "Distance zone matrix": fl.GLDZMFeatures,
    "Neighbourhood grey tone difference matrix": fl.NGTDMFeatures,
    "Neighbouring grey level dependence matrix": fl.NGLDMFeatures,
}
# IBSI lists these families in another order than our columns. The rest match by position.
MORPHOLOGY_TAGS = """volume vol_approx area_mesh av comp_1 comp_2 sph_dispr sphericity asphericity
diam pca_maj_axis pca_min_axis pca_least_axis pca_elongation pca_flatness vol_dens_aabb
area_dens_aabb vol_dens_aee area_dens_aee vol_dens_conv_hull area_dens_conv_hull com integ_int
moran_i geary_c"""
STATISTICS_TAGS = "mean var skew kurt median min p10 p90 max iqr range mad rmad medad cov qcod"
HISTOGRAM_TAGS = "mode entropy uniformity max_grad max_grad_g min_grad min_grad_g"
INTENSITY_TAGS = [
    *(f"stat_{tag}" for tag in f"{STATISTICS_TAGS} energy rms".split()),
    *(f"ih_{tag}" for tag in f"{STATISTICS_TAGS} {HISTOGRAM_TAGS}".split()),
    *("loc_peak_loc", "loc_peak_glob"),
    *(f"ivh_{tag}" for tag in ("v10", "v90", "i10", "i90", "diff_v10_v90", "diff_i10_i90", "auc")),
]

ZERO, PERIODIC, FLAT = {"padding": "zero"}, {"padding": "periodic"}, {"by_slice": True}
SMALL_GABOR = {"sigma": 10, "wavelength": 4, "aspect_ratio": 0.5, **ZERO}
LARGE_GABOR = {"sigma": 20, "wavelength": 8, "aspect_ratio": 2.5}
# The phantoms' voxels are 2 mm wide.
MAPS = {
    **{
        f"1.a.{number}": ("checkerboard", fl.MeanFilter(30, padding=padding))
        for number, padding in enumerate(["zero", "nearest", "periodic", "mirror"], 1)
    },
    "1.b.1": ("impulse", fl.MeanFilter(30, **ZERO, **FLAT)),
    "2.a": ("impulse", fl.LoGFilter(3, **ZERO)),
    "2.b": ("checkerboard", fl.LoGFilter(5)),
    "2.c": ("checkerboard", fl.LoGFilter(5, **FLAT)),
    **{
        f"3.{letter}.{number}": (phantom, fl.LawsFilter(kernels, **options, **variant))
        for letter, phantom, kernels, options in [
            ("a", "impulse", "E5L5S5", ZERO),
            ("b", "checkerboard", "E3W5R5", {}),
            ("c", "checkerboard", "L5S5", FLAT),
        ]
        for number, variant in enumerate([{"pooling": None}, {}, {"energy_distance": 14}], 1)
    },
    "4.a.1": ("impulse", fl.GaborResponse(**SMALL_GABOR, angle=60, n_angles=1, **FLAT)),
    "4.a.2": ("impulse", fl.GaborResponse(**SMALL_GABOR, n_angles=4)),
    "4.b.1": ("sphere", fl.GaborResponse(**LARGE_GABOR, angle=225, n_angles=1, **FLAT)),
    "4.b.2": ("sphere", fl.GaborResponse(**LARGE_GABOR, n_angles=8)),
    "5.a.1": ("impulse", fl.WaveletResponse("LHL", wavelet="db2", pooling=None, **ZERO)),
    "5.a.2": ("impulse", fl.WaveletResponse("LHL", wavelet="db2", **ZERO)),
    "6.a.1": ("sphere", fl.WaveletResponse("HHL", wavelet="coif1", pooling=None, **PERIODIC)),
    "6.a.2": ("sphere", fl.WaveletResponse("HHL", wavelet="coif1", **PERIODIC)),
    "7.a.1": ("checkerboard", fl.WaveletResponse("LLL", wavelet="haar", level=2)),
    "7.a.2": ("checkerboard", fl.WaveletResponse("HHH", wavelet="haar", level=2)),
    **{f"8.a.{n}": ("checkerboard", fl.SimoncelliFilter(n, **PERIODIC)) for n in (1, 2, 3)},
    "9.a": ("impulse", fl.RieszFilter((1, 0, 0), base=fl.LoGFilter(3), **ZERO)),
    "9.b.1": ("sphere", fl.RieszFilter((0, 2, 0), base=fl.LoGFilter(3), **ZERO)),
    "10.b.1": (
        "pattern_1",
        fl.RieszFilter((0, 2, 0), base=fl.SimoncelliFilter(1), padding="nearest"),
    ),
}


def phantom(name):
    folder = data_folder() / "ibsi"
    image, mask = (
        (folder / "phantom.nii.gz", folder / "mask.nii.gz")
        if name == "digital_phantom"
        else (folder / "ct-phantom" / "image.nii.gz", folder / "ct-phantom" / "mask.nii.gz")
    )
    return [fl.LungImage(image, masks={"roi": mask})]


def misses(references, ours):
    """Name the values that lie beyond their tolerance, once rounded to IBSI's three digits."""
    return {
        tag: abs(float(f"{ours[tag]:.3g}") - expected) > tolerance * (1 + 1e-9)
        or not np.isfinite(ours[tag])
        for tag, expected, tolerance in references.dropna().itertuples(index=False)
    }


def matrix(family, bins):
    """Return the extractor for a family such as "Run length matrix (2.5D, direction-merged)"."""
    name, how = family.removesuffix(")").split(" (")
    aggregation, _, directions = how.lower().partition(", ")
    merged = {"merge_directions": True} if directions in ("merged", "slice-merged") else {}
    return MATRICES[name]("roi", aggregation=aggregation, **merged, **bins)


def check_features(configuration):
    table = pd.read_csv(data_folder() / "ibsi" / "feature_values.csv")
    table = table[(table["config"] == configuration) & ~table["family"].str.startswith("Diagn")]
    steps, bins, ivh = CONFIGURATIONS[configuration]
    first_order = fl.IntensityFeatures("roi", histogram=True, peaks=True, ivh=True, **bins, **ivh)
    extractors = [("shape", fl.MorphologyFeatures("roi", features="all")), ("first", first_order)]
    tags = [*(f"morph_{tag}" for tag in MORPHOLOGY_TAGS.split()), *INTENSITY_TAGS]
    for family, rows in table[table["family"].str.contains(" matrix ")].groupby("family"):
        extractors.append((family, matrix(family, bins)))
        tags += list(rows["tag"])
    pipeline = make_pipeline(*steps, fl.ExtractorUnion(extractors))
    (row,) = pipeline.fit_transform(phantom(configuration))
    return misses(table[["tag", "value", "tolerance"]], dict(zip(tags, row, strict=True)))


def check_map(test):
    folder = data_folder() / "ibsi"
    name, response = MAPS[test]
    (ours,) = response.transform([folder / "filter-phantoms" / f"{name}.nii.gz"])
    expected = fl.read_scan(folder / "filter-maps" / f"{test.replace('.', '_')}-ValidCRM.nii.gz")
    return not np.abs(ours.pixels - expected.pixels).max() <= 0.01 * np.ptp(expected.pixels)


def check_filtered_ct(configuration):
    flat = configuration == "A"
    maps = [
        fl.MeanFilter(5),
        fl.LoGFilter(1.5),
        fl.LawsFilter("L5E5" if flat else "L5E5E5", energy_distance=7),
        fl.GaborResponse(5, wavelength=2, aspect_ratio=1.5, n_angles=8),
        fl.WaveletResponse("LH" if flat else "LLH", wavelet="db3"),
        fl.WaveletResponse("HH" if flat else "HHH", wavelet="db3", level=2),
        fl.SimoncelliFilter(1),
        fl.SimoncelliFilter(2),
    ]
    pipeline = make_pipeline(
        "passthrough" if flat else fl.Resampler(spacing=1, interpolation="cubic"),
        fl.ResegmentMask("roi", AIR),
        fl.ExtractorUnion(
            [("statistics", fl.IntensityFeatures("roi"))],
            maps=[response.set_params(by_slice=flat) for response in maps],
        ),
    )
    (row,) = pipeline.fit_transform(phantom(configuration))
    tags = [f"{test}.{configuration} {tag}" for test in range(1, 10) for tag in INTENSITY_TAGS[:18]]
    table = pd.read_csv(data_folder() / "ibsi" / "filter_values.csv", sep=";")
    table = table[table["filter_id"].str.endswith(configuration)]
    table["tag"] = table["filter_id"] + " " + table["feature_tag"]
    return misses(table[["tag", "consensus_value", "tolerance"]], dict(zip(tags, row, strict=True)))


if __name__ == "__main__":
    results = {
        **{
            f"IBSI 1, {'digital phantom' if len(name) > 1 else f'CT configuration {name}'}": (
                check_features(name)
            )
            for name in CONFIGURATIONS
        },
        "IBSI 2, response maps": {test: check_map(test) for test in MAPS},
        **{f"IBSI 2, filtered CT {name}": check_filtered_ct(name) for name in "AB"},
    }
    rows = [
        {
            "Reference": title,
            "Met": f"{len(missed) - sum(missed.values())} of {len(missed)}",
            "Missed": ", ".join(name for name in missed if missed[name]) or "none",
        }
        for title, missed in results.items()
    ]
    publish("docs/accuracy.md", "ibsi", markdown(rows))
