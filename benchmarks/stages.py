"""Each stage through its public estimator, beside its fastest peer, on one core."""

import sys
import time
import warnings
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
import peers
from harness import data_folder, markdown, publish, race, real_slices, require
from scipy import signal
from skimage import io
from sklearn.datasets import make_classification
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import StandardScaler, scale
from sklearn.svm import SVC

import featurelung as fl
from featurelung.features.patterns.mldn import compass_masks

SIDES = {64: 32, 512: 12, 2048: 2}
MATRICES = (fl.GLCMFeatures, fl.GLRLMFeatures, fl.GLSZMFeatures, fl.NGTDMFeatures, fl.NGLDMFeatures)
SELECTION = {"population_size": 20, "n_generations": 10, "cv": 3, "scoring": "accuracy"}


@dataclass
class ImageStage:
    """`ours` maps records to results, and `peer` one slice and its mask to a result."""

    name: str
    peer_name: str
    ours: object
    peer: object
    compare: object


def pixels_after(step):
    return lambda images: [image.pixels for image in step.fit_transform(images)]


def within(ours, theirs, tolerance):
    error = np.max(np.abs(np.subtract(ours, theirs))) / np.max(np.abs(theirs))
    return require(error < tolerance, f"equal to {error:.0e}")


def compare_dice(ours, theirs, slices):
    first, second = (
        fl.segmentation_metrics([mask for _, mask in slices], found)["dice"]
        for found in (ours, theirs)
    )
    return require(first > second - 0.01, f"Dice {first:.3f} against {second:.3f}")


def compare_wiener(ours, theirs, slices):
    inner = np.s_[:, 1:-1, 1:-1]
    correlation = np.corrcoef(np.array(ours)[inner].ravel(), np.array(theirs)[inner].ravel())[0, 1]
    return require(correlation > 0.98, f"median for mean; r = {correlation:.3f}")


def compare_codes(ours, theirs, slices):
    moved = np.abs(ours - theirs).sum() / np.sum(theirs) / 2
    return require(moved < 0.01, f"{moved:.2%} of codes differ")


def image_stages():
    union = fl.ExtractorUnion([(kind.__name__, kind(memory=False)) for kind in MATRICES])
    names = union.get_feature_names_out().tolist()
    contrast, strength, zones = map(
        names.index, ("lung_glcm_contrast", "lung_ngtdm_strength", "lung_glszm_zone_entropy")
    )

    def compare_pictologics(ours, theirs, slices):
        keys = [next(key for key in theirs[0] if code in key) for code in ("1X9X", "GU8N")]
        return within(
            ours[:, [strength, zones]], [[row[key] for key in keys] for row in theirs], 1e-6
        )

    return [
        ImageStage(
            "GLCM, 25 features",
            "scikit-image, 6 features",
            fl.GLCMFeatures(memory=False).fit_transform,
            peers.glcm,
            lambda ours, theirs, _: within(
                ours[:, [11, 12, 15, 10, 18]], np.delete(theirs, 4, axis=1), 1e-9
            ),
        ),
        ImageStage(
            "Five matrix families, `ExtractorUnion`",
            "Pictologics",
            union.fit_transform,
            peers.pictologics_textures,
            compare_pictologics,
        ),
        ImageStage(
            "Five matrix families, `ExtractorUnion`",
            "Nyxus",
            union.fit_transform,
            peers.nyxus_textures,
            lambda ours, theirs, _: within(
                ours[:, contrast], [row["GLCM_CONTRAST_AVE"].item() for row in theirs], 1e-3
            ),
        ),
        ImageStage(
            "MRELBP, four radii",
            "scikit-image, plain LBP",
            fl.MRELBPFeatures(memory=False).fit_transform,
            peers.lbp,
            lambda *_: "other descriptors",
        ),
        ImageStage(
            "MLDN",
            "OpenCV and NumPy",
            fl.MLDNFeatures(memory=False).fit_transform,
            partial(
                peers.ldn,
                mask_sets=[
                    compass_masks(sigma).astype(np.float32) for sigma in (None, 0.5, 1, 1.5)
                ],
            ),
            compare_codes,
        ),
        ImageStage(
            "Improved Wiener",
            "`scipy.signal.wiener`",
            pixels_after(fl.ImprovedWienerFilter()),
            lambda pixels, _: signal.wiener(pixels.astype(float), 3),
            compare_wiener,
        ),
        ImageStage(
            "Gabor, four angles",
            "OpenCV",
            pixels_after(fl.GaborFilter()),
            lambda pixels, _, kernels=peers.gabor_kernels(): peers.gabor(pixels, kernels),  # noqa: B008
            lambda ours, theirs, _: within(ours, theirs, 1e-5),
        ),
        ImageStage(
            "Watershed lung mask",
            "scikit-image",
            lambda images: [
                image.masks["lung"]
                for image in fl.WatershedLungMask(memory=False).transform(images)
            ],
            lambda pixels, _: peers.watershed_lungs(pixels),
            compare_dice,
        ),
    ]


def time_image_stage(stage):
    ratios = {}
    for side, count in SIDES.items():
        slices = real_slices(side, count)
        images = [fl.LungImage(pixels, masks={"lung": mask}, units="hu") for pixels, mask in slices]
        results, (ours, peer) = race(
            partial(stage.ours, images),
            lambda slices=slices: [stage.peer(*pair) for pair in slices],
            1.5,
        )
        ratios[f"{side} px"] = f"{peer / ours:.1f}x"
        if side == 512:
            times = {
                "Ours, ms": f"{1e3 * ours / count:.2f}",
                "Peer, ms": f"{1e3 * peer / count:.2f}",
            }
            agreement = stage.compare(*results, slices)
    return {
        "Stage": stage.name,
        "Peer": stage.peer_name,
        **times,
        **ratios,
        "Answers": agreement,
    }


def problem(n_rows, n_columns=60):
    X, y = make_classification(n_rows + 4000, n_columns, n_informative=10, random_state=0)
    X = scale(X)
    return X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]


def accuracies(ours, theirs):
    return require(ours > theirs - 0.015, f"unseen accuracy {ours:.3f} against {theirs:.3f}")


def long_race(ours, peer):
    """Return both results and CPU times, from one run each: the peer's takes many seconds."""
    ours()
    results, times = [], []
    for function in (ours, peer):
        start = time.process_time()
        results.append(function())
        times.append(time.process_time() - start)
    return results, times


short_race = partial(race, clock=time.process_time)


def selection(estimator, judge, seeds):
    X, y, new_X, new_y = problem(800)
    results, times = long_race(
        lambda: [
            fl.GeneticSelector(estimator, random_state=seed, **SELECTION).fit(X, y).support_
            for seed in seeds
        ],
        lambda: [
            np.array(peers.genetic_selector(judge, seed).fit(X, y).best_features_, bool)
            for seed in seeds
        ],
    )
    scores = [
        np.mean([judge.fit(X[:, kept], y).score(new_X[:, kept], new_y) for kept in found])
        for found in results
    ]
    return np.divide(times, len(seeds)), accuracies(*scores)


def boosters(n_leaves, peer):
    """Return both models, with LightGBM's least leaf, which is scikit-learn's too."""
    return fl.LogitBoostClassifier(100, 0.1, n_leaves, min_samples_leaf=20), peer(n_leaves)


def boosting(n_rows, n_columns, n_leaves, peer=peers.lightgbm):
    X, y, *new = problem(n_rows, n_columns)
    models, times = short_race(*(partial(model.fit, X, y) for model in boosters(n_leaves, peer)))
    return times, accuracies(*(model.score(*new) for model in models))


def boosted_predictions():
    X, y, *_ = problem(210_000)
    models = [model.fit(X[:10_000], y[:10_000]) for model in boosters(31, peers.lightgbm)]
    labels, times = short_race(*(partial(model.predict, X[10_000:]) for model in models))
    return times, accuracies(*(np.mean(found == y[10_000:]) for found in labels))


def elm():
    import hpelm

    X, y, new_X, new_y = problem(20_000)

    def peer():
        model = hpelm.ELM(60, 2)
        model.add_neurons(200, "sigm")
        model.train(X, np.eye(2)[y])
        return model

    (ours, theirs), times = short_race(
        partial(fl.ELMClassifier(200, random_state=0).fit, X, y), peer
    )
    return times, accuracies(
        ours.score(new_X, new_y), np.mean(theirs.predict(new_X).argmax(axis=1) == new_y)
    )


def end_to_end():
    data = fl.load_dataset(data_folder() / "covid-ct-medseg")
    train, test = (data.subset(np.arange(start, 829, 4)) for start in (0, 2))
    paths, new_paths = ([str(image.source.path) for image in part.images] for part in (train, test))
    kernels = peers.gabor_kernels()

    def peer_features(files):
        rows = []
        for path in files:
            pixels = peers.gabor(io.imread(path), kernels) * (1500 / 255) - 1350
            lung = peers.watershed_lungs(pixels)
            rows.append(peers.glcm(pixels, lung) + peers.shape(lung) if lung.any() else [0] * 11)
        return np.array(rows)

    def peer():
        features = peer_features(paths)
        scaler = StandardScaler().fit(features)
        kept = np.array(
            peers.genetic_selector(SVC())
            .fit(scaler.transform(features), train.target)
            .best_features_,
            bool,
        )
        return scaler, kept, SVC().fit(scaler.transform(features)[:, kept], train.target)

    pipeline = make_pipeline(
        fl.HounsfieldCalibrator(),
        fl.GaborFilter(),
        fl.WatershedLungMask(memory=False),
        make_union(fl.GLCMFeatures(memory=False), fl.ShapeFeatures(memory=False)),
        StandardScaler(),
        fl.GeneticSelector(SVC(), random_state=0, **SELECTION),
        SVC(),
    )
    (_, (scaler, kept, model)), times = long_race(partial(pipeline.fit, paths, train.target), peer)
    theirs = model.score(scaler.transform(peer_features(new_paths))[:, kept], test.target)
    return times, accuracies(pipeline.score(new_paths, test.target), theirs)


MODEL_STAGES = [
    (
        "Genetic selection with `SVC`, 800 by 60",
        "sklearn-genetic-opt",
        partial(selection, SVC(), SVC(), range(3)),
    ),
    (
        "Genetic selection with ridge, 800 by 60",
        "the same with `RidgeClassifier`",
        partial(selection, None, RidgeClassifier(), range(3)),
    ),
    ("LogitBoost, 200 by 1,000, 8 leaves", "LightGBM", partial(boosting, 200, 1000, 8)),
    ("LogitBoost, 10,000 by 60, 31 leaves", "LightGBM", partial(boosting, 10_000, 60, 31)),
    (
        "LogitBoost, 10,000 by 60, 31 leaves",
        "`HistGradientBoostingClassifier`",
        partial(boosting, 10_000, 60, 31, peers.histogram_boosting),
    ),
    ("LogitBoost, 100,000 by 20, 8 leaves", "LightGBM", partial(boosting, 100_000, 20, 8)),
    ("LogitBoost, predicting 200,000 by 60, 31 leaves", "LightGBM", boosted_predictions),
    ("ELM, 20,000 by 60, 200 units", "hpelm", elm),
    ("208 files to a fitted model", "scikit-image, OpenCV, sklearn-genetic-opt", end_to_end),
]


def time_model_stage(name, peer_name, run):
    (ours, peer), agreement = run()
    times = {"Ours, s": f"{ours:.3f}", "Peer, s": f"{peer:.3f}", "Ratio": f"{peer / ours:.1f}x"}
    return {"Stage": name, "Peer": peer_name, **times, "Answers": agreement}


def time_extractors():
    slices = real_slices(512, 8)
    images = [fl.LungImage(pixels, masks={"lung": mask}, spacing=0.7) for pixels, mask in slices]
    rows = []
    not_for_slices = {f"{kind}Features" for kind in ("Covariate", "Morphology", "Stable", "Volume")}
    for name in sorted({name for name in fl.__all__ if name.endswith("Features")} - not_for_slices):
        extractor = getattr(fl, name)(memory=False).fit(images)
        (table, _), (seconds, _) = race(partial(extractor.transform, images), int, 1)
        rows.append(
            {
                "Extractor": f"`{name}`",
                "Columns": table.shape[1],
                "ms a slice": f"{1e3 * seconds / len(images):.2g}",
            }
        )
    return rows


if __name__ == "__main__":
    cv2.setNumThreads(1)
    warnings.simplefilter("ignore")
    # With words as arguments, only the stages that they name run, and no page is written.
    # With `models` or `images`, only those tables are written.
    words = sys.argv[1:]
    if words and words not in (["models"], ["images"]):
        for stage in image_stages():
            if any(word in stage.name for word in words):
                print(*time_image_stage(stage).values(), sep=" | ", flush=True)
        for stage in MODEL_STAGES:
            if any(word in stage[0] for word in words):
                print(*time_model_stage(*stage).values(), sep=" | ", flush=True)
    if words in ([], ["models"]):
        models = [time_model_stage(*stage) for stage in MODEL_STAGES]
        publish("docs/performance.md", "model stages", markdown(models))
    if words in ([], ["images"]):
        images = [time_image_stage(stage) for stage in image_stages()]
        publish("docs/performance.md", "image stages", markdown(images))
        publish("docs/performance.md", "costs", markdown(time_extractors()))
