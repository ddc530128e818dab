"""One estimator pools slices, and the figures score its decisions."""

from dataclasses import replace

import joblib
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import featurelung as fl

QUICK = {"cv": 2, "audit": False, "n_resamples": 0}


class Given(ClassifierMixin, BaseEstimator):
    """Takes the first column for the probability of the second class."""

    def __init__(self, own_threshold=0.5):
        self.own_threshold = own_threshold

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        return np.column_stack([1 - np.asarray(X)[:, 0], np.asarray(X)[:, 0]])

    def decision_function(self, X):
        return 10 * np.asarray(X)[:, 0]

    def predict(self, X):
        return self.classes_[(np.asarray(X)[:, 0] > self.own_threshold).astype(int)]


def pooled(model, probabilities, **settings):
    X = pd.DataFrame({"p": probabilities})
    pooler = fl.SlicePooler(model, **settings).fit(X, np.resize(["a", "b"], len(X)))
    return pooler.pool(pooler.answer(X), ["scan"] * len(X)).loc["scan"]


def plain(*tail):
    tail = tail or [LogisticRegression()]
    return make_pipeline(fl.WatershedLungMask(), fl.IntensityFeatures(), StandardScaler(), *tail)


@pytest.fixture(scope="module")
def slices():
    return fl.make_phantoms(8, 3, size=96, random_state=0)


@pytest.fixture(scope="module")
def scans():
    return fl.make_phantoms(8, 6, size=96, sample="scan", random_state=0)


@pytest.mark.parametrize(
    ("model", "label"),
    [
        (Given(), "a"),
        (FixedThresholdClassifier(Given(), threshold=0.3), "b"),
        (make_pipeline("passthrough", FixedThresholdClassifier(Given(), threshold=0.3)), "b"),
        (FixedThresholdClassifier(Given(), threshold=0.7, pos_label="a"), "b"),
        (FixedThresholdClassifier(Given(), threshold=3, response_method="decision_function"), "b"),
        (FixedThresholdClassifier(Given(), threshold=4, response_method="decision_function"), "a"),
        (Given(own_threshold=0.15), "b"),
    ],
)
def test_the_models_threshold_decides_on_the_mean(model, label):
    assert pooled(model, [0.1, 0.2, 0.8])["label"] == label


def test_a_focal_class_is_judged_by_its_top_fifth():
    probabilities = [0.1] * 8 + [0.7, 0.9]
    assert pooled(Given(), probabilities)["label"] == "a"
    found = pooled(Given(), probabilities, focal_class="b")
    assert (found["label"], found["n_pooled"]) == ("b", 2)
    assert found["probability_b"] == pytest.approx(0.8)


@pytest.mark.parametrize(
    "model",
    [
        FixedThresholdClassifier(plain(), threshold=1.1),
        plain(FixedThresholdClassifier(SVC(), threshold=99.0)),
        GridSearchCV(FixedThresholdClassifier(plain()), {"threshold": [1.1]}, cv=2),
    ],
)
def test_a_model_that_never_says_disease_scores_one_half(model, slices):
    metrics = fl.evaluate(model, slices, **QUICK).metrics.set_index(["metric", "level"])["value"]
    assert metrics["balanced_accuracy"].to_dict() == {"image": 0.5, "patient": 0.5}


def test_a_tuned_threshold_decides_by_patient():
    table = pd.DataFrame({"p": np.tile([0.05, 0.15, 0.25, 0.35], 6)})
    table = table.assign(label=table["p"] > 0.2, patient=np.arange(24) // 2)
    result = fl.evaluate(TunedThresholdClassifierCV(Given(), cv=2), table, **QUICK)
    assert result.headline_metrics().loc["accuracy", "value"] == 1


def test_what_is_scored_is_what_predicts(scans):
    rows = [
        (s, *row)
        for scan, row in zip(scans.images, scans.frame.values, strict=True)
        for s in scan.slices()
    ]
    frame = pd.DataFrame([row[1:] for row in rows], columns=scans.frame.columns)
    frame["split"] = np.where(frame["patient"] > "phantom003", "test", "train")
    data = fl.Dataset([row[0] for row in rows], frame)
    result = fl.evaluate(plain(), data, refit=True, **QUICK)
    (model,) = result.models.values()
    scored = result.headline_predictions(level="patient")
    pooler = fl.SlicePooler.from_fitted(model)
    np.testing.assert_allclose(pooler.predict_proba(scans.images[4:])[:, 1], scored["score_lesion"])
    assert pooler.predict(scans.images[4:]).tolist() == scored["predicted"].tolist()
    whole = fl.evaluate_fitted(model, scans.subset(range(4, 8)), n_resamples=0)
    np.testing.assert_allclose(whole.predictions["score_lesion"], scored["score_lesion"])


def test_the_pooler_is_an_estimator_of_scans(scans):
    pooler = fl.SlicePooler(plain(SVC()))
    scores = cross_val_score(pooler, scans.images, scans.target, cv=2, scoring="roc_auc")
    assert np.isfinite(scores).all()
    with_lung = [
        s for s in scans.images[0].slices() if plain()[0].transform([s])[0].masks["lung"].any()
    ]
    expected = pooler.fit(scans.images, scans.target).estimator_.decision_function(with_lung).mean()
    assert pooler.decision_function(scans.images[:1]) == pytest.approx([expected])
    assert len(fl.evaluate(pooler, scans, **QUICK).predictions) == 8


def test_an_image_without_lung_gets_no_label(slices):
    belly = fl.LungImage(np.full((96, 96), 40), units="hu")
    pooler = fl.SlicePooler(plain()).fit(slices.images, slices.target)
    answers = pooler.answer([slices.images[0], belly, belly])
    assert answers["status"].tolist() == ["ok", "no lung", "no lung"]
    found = pooler.pool(answers, ["x", "x", "y"])
    assert found["status"].tolist() == ["ok", "no lung"]
    assert found["probability_lesion"].iloc[0] == answers["probability_lesion"][0]
    assert pooler.pool(pooler.answer([]), []).empty
    with pytest.raises(ValueError, match="No lung was found"):
        pooler.predict([belly])


def test_each_pipeline_scores_as_it_would_alone(slices):
    belly = fl.LungImage(np.random.default_rng(0).normal(40, 9, (96, 96)), units="hu")
    data = replace(slices, images=[belly if i % 3 == 0 else x for i, x in enumerate(slices.images)])
    pipelines = {"lung": plain(), "whole": make_pipeline(fl.IntensityFeatures(None), SVC())}
    together = fl.evaluate(pipelines, data, **QUICK)
    assert together.predictions["model"].value_counts().to_dict() == {"whole": 24, "lung": 16}
    for name, pipeline in pipelines.items():
        alone = fl.evaluate({name: pipeline}, data, **QUICK)
        pd.testing.assert_frame_equal(alone.headline_metrics(), together.headline_metrics(name))


def test_no_prediction_depends_on_a_guessed_positive_class(slices, scans):
    def probabilities(healthy, ill, **settings):
        labels = np.where(slices.target == "clear", healthy, ill)
        frame = pd.DataFrame({"label": labels, "patient": np.arange(24) // 6})
        result = fl.evaluate(plain(), replace(slices, frame=frame), refit=True, **QUICK, **settings)
        assert f"The positive class is {ill}." in result.verdict
        pooler = fl.SlicePooler.from_fitted(*result.models.values())
        return pooler.answer(scans.images[:2])[f"probability_{ill}"]

    expected = probabilities("clear", "covid")
    np.testing.assert_allclose(probabilities("NoFinding", "covid"), expected, atol=1e-3)
    np.testing.assert_allclose(
        probabilities("other", "covid", positive="covid"), expected, atol=1e-3
    )
    for names in (("other", "covid"), ("survived", "dead"), ("other", "clear cell")):
        with pytest.raises(ValueError, match="--positive"):
            probabilities(*names)


def test_a_guessed_positive_class_is_named_as_one(slices):
    data = replace(slices, frame=slices.frame.replace({"clear": "other"}))
    assert "about the class other. The labels do not say" in str(
        fl.evaluate(plain(), data, **QUICK)
    )


def test_other_slices_of_training_patients_are_no_outside_test(slices, tmp_path):
    is_first = np.arange(24) % 3 == 0
    (model,) = fl.evaluate(plain(), slices.subset(is_first), refit=True, **QUICK).models.values()
    joblib.dump(model, tmp_path / "model.joblib")
    saved = (tmp_path / "model.joblib").read_bytes()
    assert not any("phantom0".encode(code) in saved for code in ("utf-8", "utf-32-le"))
    result = fl.evaluate_fitted(joblib.load(tmp_path / "model.joblib"), slices.subset(~is_first))
    assert result.findings.query("is_warning")[["check", "value"]].values.tolist() == [
        ["shared patients", 8]
    ]


def test_a_format_1_model_pools_as_it_did():
    saved = joblib.load(ROOT / "tests/saved/format1_recipes.joblib")
    model, scores = saved["models"]["ct"], saved["scores"]["ct"]
    for has_slice_labels, expected in ((False, scores[:, 1].mean()), (True, scores[:, 1].max())):
        model.training_record_["has_slice_labels"] = has_slice_labels
        pooler = fl.SlicePooler.from_fitted(model)
        found = pooler.pool(pooler.answer(saved["images"]), [0] * 4)
        assert found["probability_lesion"][0] == pytest.approx(expected, abs=0.02)
