"""Save small fitted models in the current format. Run it once for each format version."""

from pathlib import Path

import joblib
from sklearn.pipeline import make_pipeline

import featurelung as fl
from featurelung._estimator import FORMAT_VERSION

data = fl.make_phantoms(8, 2, size=96, random_state=0)
too_wide = ("Deep", "MLDN")
not_for_slices = ("Covariate", "Densitometry", "Morphology", "Stable", "Volume")
light = [
    name
    for name in fl.__all__
    if name.endswith("Features") and not name.startswith(too_wide + not_for_slices)
]
tiny = {"width": 0.05, "epochs": 2, "random_state": 0}
models = {
    "extractors": make_pipeline(
        fl.HounsfieldCalibrator(),
        fl.GaborFilter(),
        fl.WatershedLungMask(),
        fl.ExtractorUnion([(name, getattr(fl, name)()) for name in light]),
        fl.GeneticSelector(n_generations=1, cv=fl.PatientHoldout(), random_state=0),
        fl.ELMClassifier(20, random_state=0),
    ).fit(data.images, data.target, geneticselector__groups=data.patients),
    "boosting": make_pipeline(
        fl.OtsuLungMask(),
        fl.ImprovedWienerFilter(),
        fl.WaveletFilter(),
        fl.IntensityFeatures(),
        fl.LogitBoostClassifier(5),
    ).fit(data.images, data.target),
    "pictures": make_pipeline(
        fl.UNetSegmenter(weights=None, image_size=32, **tiny),
        fl.TotalVariationFilter(),
        fl.Resampler(size=64),
        fl.IntensityWindow(),
        fl.HessianEnhancer(region=None),
        fl.ClusterEnhancer(region=None),
        fl.AttentionLSTMClassifier(image_size=40, **tiny),
    ).fit(data.images, data.target),
    "hybrid": make_pipeline(
        fl.MLDNFeatures(None, grid=1), fl.HybridSqueezeNetClassifier(**tiny)
    ).fit(data.images, data.target),
}
models["pooled"] = fl.SlicePooler(fl.recipes.texture()).fit(data.images, data.target)
images = [image.pixels for image in data.images[1:4]]
probabilities = {name: model.predict_proba(images) for name, model in models.items()}

scans = fl.make_phantoms(12, 8, sample="scan", size=48, random_state=0)
bank = fl.ExtractorUnion(
    [("shape", fl.MorphologyFeatures("nodule")), ("zones", fl.GLDZMFeatures("nodule"))],
    maps=[fl.LoGFilter(8), fl.WaveletResponse()],
)
members = {
    "image": fl.ComBat(bank),
    "ring": fl.VolumeFeatures("nodule_ring"),
    "side": fl.DensitometryFeatures("left_lung"),
    "clinic": fl.CovariateFeatures(["age", "sex"]),
}
scan_model = make_pipeline(
    fl.AnnotatedMask("lung"),
    fl.AnnotatedMask("nodule"),
    fl.LungSides(),
    fl.Resampler(spacing=8, interpolation="cubic"),
    fl.GrowMask("nodule", 10, ring=True),
    fl.ResegmentMask("nodule", (-1000, 400)),
    fl.ExtractorUnion(list(members.items())),
    fl.ELMClassifier(20, random_state=0),
).fit(scans.images, scans.target)
# As the arguments of LungImage, since records are no part of a saved model.
new_scans = [
    {
        "source": scan.pixels,
        "annotations": dict(scan.annotations),
        "spacing": scan.spacing,
        "metadata": dict(scan.metadata),
    }
    for scan in scans.images[:2]
]
saved = {
    "models": models,
    "images": images,
    "probabilities": probabilities,
    "scan model": (scan_model, new_scans, scan_model.predict_proba(scans.images[:2])),
}
joblib.dump(saved, Path(__file__).with_name(f"format{FORMAT_VERSION}.joblib"), compress=9)
