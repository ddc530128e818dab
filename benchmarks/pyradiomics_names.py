"""PyRadiomics' names of features, which flash-radiomics shares, as our columns."""

import re

FAMILIES = {"firstorder": "intensity", "gldm": "ngldm"}
WITHOUT_COLUMN = ("firstorder_TotalEnergy", "glcm_MCC")
# Beyond these, only the spelling changes; docs/pyradiomics.md has the same table.
RENAMED = {
    "10Percentile": "percentile_10",
    "90Percentile": "percentile_90",
    "RootMeanSquared": "root_mean_square",
    "Entropy": "histogram_entropy",
    "Uniformity": "histogram_uniformity",
    "JointEnergy": "angular_second_moment",
    "MaximumProbability": "joint_maximum",
    "SumSquares": "joint_variance",
    "Id": "inverse_difference",
    "Idn": "normalised_inverse_difference",
    "Idm": "inverse_difference_moment",
    "Idmn": "normalised_inverse_difference_moment",
    "Imc1": "information_correlation_1",
    "Imc2": "information_correlation_2",
    "RunVariance": "run_length_variance",
    "ZoneVariance": "zone_size_variance",
    "DependenceVariance": "dependence_count_variance",
}
REWORDED = {
    "gray": "grey",
    "_area": "_zone",
    "size_zone": "zone_size",
    "level_run_": "level_",
    "level_zone_": "level_",
    "small_dependence": "low_dependence",
    "large_dependence": "high_dependence",
    "dependence_non": "dependence_count_non",
}


def our_name(name):
    """Turn `glcm_ClusterShade` into `glcm_cluster_shade`."""
    family, feature = name.split("_")
    words = re.sub(r"(?<!^)(?=[A-Z])", "_", feature).lower()
    for theirs, ours in REWORDED.items():
        words = words.replace(theirs, ours)
    words = re.sub(r"(.*)_normalized", r"normalised_\1", words)
    return f"{FAMILIES.get(family, family)}_{RENAMED.get(feature, words)}"
