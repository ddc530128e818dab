"""Save small fitted models in the current format. Run it once for each format version."""

from pathlib import Path

import joblib
from sklearn.pipeline import make_pipeline

import featurelung as fl
from featurelung._estimator import FORMAT_VERSION

data = fl.make_phantoms(8, 2, size=96, random_state=0)
light = [
    name
    for name in fl.__all__
    if name.endswith("Features") and name not in ("DeepFeatures", "MLDNFeatures")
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
images = [image.pixels for image in data.images[1:4]]
probabilities = {name: model.predict_proba(images) for name, model in models.items()}
saved = {"models": models, "images": images, "probabilities": probabilities}
joblib.dump(saved, Path(__file__).with_name(f"format{FORMAT_VERSION}.joblib"), compress=9)
