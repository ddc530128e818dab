"""A study's conclusions do not depend on guesses, on offsets between folds, or on class weights."""

import numpy as np
import pandas as pd
import pytest
from honesty import PROTOCOLS, guard_alarms, refitted_coverage, skewed_coverage
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import LassoCV, LogisticRegression
from sklearn.metrics import brier_score_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV, LeaveOneOut
from sklearn.pipeline import make_pipeline

import featurelung as fl

QUICK = {"audit": False, "n_resamples": 200}


def hospitals(seed, signal, shares=(0.15, 0.5, 0.85), n=70):
    rng = np.random.default_rng(seed)
    label = rng.random(n * len(shares)) < np.repeat(shares, n)
    return pd.DataFrame(
        {
            "patient": [f"p{number}" for number in range(len(label))],
            "site": np.repeat(["a", "b", "c"][: len(shares)], n),
            "label": label.astype(int),
            "x": rng.normal(size=len(label)) + signal * label,
            "noise": rng.normal(size=len(label)),
        }
    )


def test_the_auc_counts_only_pairs_within_a_split():
    result = fl.evaluate(LogisticRegression(), hospitals(0, 0.8), leave_out="site", **QUICK)
    splits = [rows for _, rows in result.predictions.groupby("split")]
    areas = [roc_auc_score(rows["label"], rows["score_1"]) for rows in splits]
    pairs = [rows["label"].sum() * (1 - rows["label"]).sum() for rows in splits]
    found = result.headline_metrics()["value"]
    assert found["auc"] == pytest.approx(np.average(areas, weights=pairs))
    everyone = result.predictions
    assert found["auc"] > roc_auc_score(everyone["label"], everyone["score_1"]) + 0.1
    assert found["brier"] == pytest.approx(brier_score_loss(everyone["label"], everyone["score_1"]))


def test_two_models_of_noise_are_not_told_apart():
    models = {
        "plain": LogisticRegression(),
        "weighted": LogisticRegression(class_weight="balanced"),
    }
    p_values = [
        fl.evaluate(models, hospitals(seed, 0), leave_out="site", **QUICK)
        .compare("plain", "weighted")
        .loc["auc", "p_value"]
        for seed in range(5)
    ]
    assert min(p_values) > 0.05


def test_a_real_gain_has_a_small_p_value():
    models = {
        name: make_pipeline(fl.MRMRSelector(1), LogisticRegression(C=penalty))
        for name, penalty in (("free", 1), ("stuck", 1e-9))
    }
    result = fl.evaluate(models, hospitals(0, 2, (0.3,), 200).drop(columns="site"), cv=5, **QUICK)
    assert result.compare("free", "stuck").loc["balanced_accuracy", "p_value"] < 0.02


def test_splits_of_one_patient_are_centred_and_it_is_said():
    table = hospitals(0, 0, (0.5,), 40)
    result = fl.evaluate(LogisticRegression(C=1e-4), table, cv=LeaveOneOut(), **QUICK)
    assert roc_auc_score(result.predictions["label"], result.predictions["score_1"]) < 0.05
    assert result.headline_metrics().loc["auc", "value"] > 0.2
    assert "small splits" in set(result.findings["check"])


def test_a_site_that_gives_the_label_away_is_taken_out_of_the_score():
    table = hospitals(0, 0)
    table["x"] += 3 * table["site"].factorize()[0]
    result = fl.evaluate(LogisticRegression(), table, cv=5, **QUICK)
    assert result.headline_metrics().loc["auc", "low"] > 0.6
    assert result.within_sites["low"].item() < 0.5 < result.within_sites["high"].item()
    assert any(sentence.startswith("Within sites") for sentence in result.verdict)


def test_a_site_spelt_in_two_ways_is_refused():
    table = hospitals(0, 1).replace({"site": {"b": "A"}})
    with pytest.raises(ValueError, match="also spelled"):
        fl.evaluate(LogisticRegression(), table, leave_out="site", **QUICK)


def test_the_table_of_extract_gives_only_its_features_and_its_good_rows(phantoms):
    frame = phantoms.frame.assign(mrn=(phantoms.target == "lesion") * 1000 + np.arange(20))
    images = [fl.LungImage(np.zeros((64, 64)) + 40, units="hu"), *phantoms.images[1:]]
    measuring = make_pipeline(fl.WatershedLungMask(), fl.GLCMFeatures(features=["contrast"]))
    table = fl.extract(measuring, fl.Dataset(images, frame), any_image=True)
    result = fl.evaluate(LogisticRegression(), table, cv=2, **QUICK)
    assert list(result.cohort.features) == ["lung_glcm_contrast"]
    assert result.left_out[["reason", "n_rows"]].to_numpy().tolist() == [["no lung", 1]]


@pytest.mark.parametrize("classifier", ["logistic", "logitboost", "elm"])
def test_the_recipes_give_risks_and_balanced_decisions(classifier):
    model = fl.recipes.radiomics("nodule", classifier)[3:]
    result = fl.evaluate(model, hospitals(0, 1.5, (0.1,), 1500), cv=3, **QUICK)
    share, found = result.predictions["label"].mean(), result.headline_metrics()["value"]
    assert result.predictions["score_1"].mean() == pytest.approx(share, abs=0.025)
    assert abs(found["sensitivity"] - found["specificity"]) < 0.17


def test_a_wanted_sensitivity_is_reached_on_new_patients():
    table = hospitals(0, 1, (0.3,), 900)
    result = fl.evaluate(LogisticRegression(), table, cv=3, positive=1, sensitivity=0.9, **QUICK)
    assert result.headline_metrics().loc["sensitivity", "value"] == pytest.approx(0.9, abs=0.04)
    assert result.splits["threshold"].nunique() == 3


def test_shuffling_the_voxels_costs_only_a_model_of_texture():
    rng, ill = np.random.default_rng(0), np.arange(40) % 2 == 1
    values = np.sort(rng.normal(0, 50, (40, 400)))
    pixels = [
        (row if is_ill else rng.permutation(row)) for row, is_ill in zip(values, ill, strict=True)
    ]
    region = {"nodule": np.ones((20, 20), bool)}
    images = [fl.LungImage(p.reshape(20, 20), annotations=region, units="hu") for p in pixels]
    data = fl.Dataset(images, pd.DataFrame({"label": ill.astype(int), "patient": range(40)}))
    features = fl.GLCMFeatures("nodule", features=["correlation"])
    model = make_pipeline(fl.AnnotatedMask("nodule"), features, LogisticRegression())
    result = fl.evaluate({"it": model}, data, cv=2, n_resamples=200)
    assert result.compare("it", "shuffled voxels").loc["auc", "value"] > 0.3
    assert result.verdict[0].startswith("In AUC, it beats volume alone (0.50)")


@pytest.mark.parametrize("signal", [0, 1.2])
def test_intervals_cover_when_the_model_is_refitted(signal):
    found = refitted_coverage(40, signal, PROTOCOLS["Five folds"], 40, n_resamples=200)
    assert min(found.values()) >= 0.92


def test_intervals_cover_skewed_errors():
    assert skewed_coverage(30, 0, PROTOCOLS["Five folds"], 40, n_resamples=200)["mae"] >= 0.9


@pytest.mark.parametrize(("width", "rate"), [(5, 0.01), (50, 0.05), (300, 0.01)])
def test_the_guard_keeps_its_rate(width, rate):
    assert guard_alarms(100, width, "Normal", rate, 8) < 1.5 * rate


def test_a_copy_of_the_label_and_a_failed_search_are_warned_of():
    table = hospitals(0, 1).assign(group=lambda table: 1 - table["label"])
    search = GridSearchCV(LogisticRegression(), {"C": [-1, 1]}, cv=2)
    with pytest.warns():
        findings = fl.evaluate(search, table, cv=2, **QUICK).findings
    assert set(findings["check"][findings["is_warning"]]) == {"outcome as feature", "search"}


def test_a_sampler_and_the_lasso_in_one_pipeline(tmp_path):
    imblearn = pytest.importorskip("imblearn")
    selector = SelectFromModel(LassoCV())
    steps = selector, imblearn.over_sampling.SMOTE(random_state=0), LogisticRegression()
    table = hospitals(0, 2).replace({"label": {0: "benign", 1: "malignant"}})
    result = fl.evaluate({"it": imblearn.pipeline.make_pipeline(*steps)}, table, cv=2, **QUICK)
    assert result.headline_metrics().loc["auc", "value"] > 0.85
    result.save(tmp_path)
    sheet = pd.read_csv(tmp_path / "tables/clear.csv", index_col="item")["answer for it"]
    assert "SMOTE" in sheet[30]
    assert "SMOTE" not in sheet[34]


def test_rows_without_an_outcome_are_counted(study):
    table = pd.read_csv(study)
    table.assign(finding=table["label"].mask(table.index < 2)).to_csv(study, index=False)
    with pytest.warns(fl.DataWarning):
        data = fl.load_dataset(study, label="finding")
    model = make_pipeline(fl.IntensityFeatures(None), fl.ELMClassifier(random_state=0))
    left_out = fl.evaluate(model, data, cv=2, **QUICK).left_out
    assert left_out[["reason", "n_rows"]].to_numpy().tolist() == [["no outcome", 2]]


@pytest.mark.parametrize("is_margin_telling", [False, True])
def test_the_size_of_a_crop_is_warned_of_only_beyond_its_regions(is_margin_telling):
    rng, ill, images = np.random.default_rng(0), np.arange(80) % 2, []
    for is_ill in ill:
        side = rng.integers(4, 40) if is_margin_telling else rng.integers(4, 20) + 14 * is_ill
        margin = 3 + 3 * is_ill if is_margin_telling else max(3, (26 - side) // 2)
        mask = np.pad(np.ones((side, side), bool), margin)
        images.append(fl.LungImage(rng.uniform(0, 255, mask.shape), annotations={"nodule": mask}))
    data = fl.Dataset(images, pd.DataFrame({"label": ill, "patient": range(80)}))
    model = make_pipeline(
        fl.AnnotatedMask("nodule"), fl.ShapeFeatures("nodule"), fl.ELMClassifier()
    )
    findings = fl.evaluate(model, data, cv=2, n_resamples=0).findings.set_index("check")
    assert findings.loc["image size", "is_warning"] == is_margin_telling
