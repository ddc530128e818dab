import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    LeaveOneGroupOut,
    StratifiedKFold,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC

import featurelung as fl
from featurelung.selection.base import Rows

QUICK = {"n_splits": 3, "n_resamples": 50}


def pipeline(*tail):
    return make_pipeline(
        fl.WatershedLungMask(),
        fl.IntensityFeatures(),
        StandardScaler(),
        *(tail or [fl.ELMClassifier(random_state=0)]),
    )


def warned(result):
    # Two dozen phantoms are always too few for the features; that warning has a test of its own.
    return set(result.findings.query("is_warning")["check"]) - {"few events"}


def with_pixels(data, change):
    return replace(
        data,
        images=[
            fl.LungImage(change(image.pixels.copy(), label), patient=image.patient)
            for image, label in zip(data.images, data.target, strict=True)
        ],
    )


@pytest.fixture(scope="module")
def cohort():
    return fl.make_phantoms(24, 3, size=128, random_state=1)


@pytest.fixture(scope="module")
def result(cohort):
    selector = fl.GeneticSelector(n_generations=2, random_state=0)
    return fl.evaluate(
        {"elm": pipeline(selector, fl.ELMClassifier(random_state=0)), "svm": pipeline(SVC())},
        cohort,
        **QUICK,
    )


@pytest.fixture
def groups_seen(monkeypatch):
    seen, original = [], Rows.of
    monkeypatch.setattr(Rows, "of", lambda X, groups: seen.append(groups) or original(X, groups))
    return seen


def test_tables_agree_with_the_predictions(result):
    assert result.headline == "holdout 0.7"
    assert set(result.metrics["level"]) == {"image", "patient"}
    assert len(result.splits) == 2 * 2 * 3
    assert (result.splits["train_patients"] + result.splits["test_patients"] == 24).all()
    pooled = (
        result.headline_predictions("svm")
        .groupby(["split", "patient", "label"])["score_lesion"]
        .mean()
        .reset_index()
    )
    auc = result.headline_metrics("svm").loc["auc"]
    assert (
        auc["low"]
        <= auc["value"]
        == pytest.approx(roc_auc_score(pooled["label"], pooled["score_lesion"]))
    )
    assert auc["value"] > 0.9
    assert set(result.selection["model"]) == {"elm"}
    assert result.selection["feature"].str.startswith("lung_intensity").all()


def test_the_audit_is_quiet_on_clean_phantoms(result):
    assert warned(result) == set()
    assert {
        "slice-level split",
        "shuffled labels",
        "image size",
        "thumbnail",
        "outside the lungs",
        "masks",
    } <= set(result.findings["check"])


def test_the_audit_finds_a_corner_mark(cohort):
    def mark(pixels, label):
        pixels[2:5, 2:5] += 1000 * (label == "lesion")
        return pixels

    assert warned(fl.evaluate(pipeline(), with_pixels(cohort, mark), **QUICK)) == {
        "outside the lungs"
    }


def test_the_audit_finds_sizes_copies_and_annotations(cohort):
    sized = with_pixels(cohort, lambda pixels, label: pixels[label == "lesion" :])
    sized.images[0] = fl.LungImage(sized.images[30].pixels)
    sized.images[1] = fl.LungImage(sized.images[40].pixels + 1)
    assert {"image size", "duplicates", "look-alikes"} <= warned(
        fl.evaluate(pipeline(), sized, **QUICK)
    )
    leaky = make_pipeline(
        fl.AnnotatedMask("lung"),
        fl.AnnotatedMask("lesion"),
        fl.ShapeFeatures("lesion"),
        fl.ELMClassifier(),
    )
    assert "annotations" in warned(fl.evaluate(leaky, cohort, **QUICK))


def test_random_labels_score_near_chance_by_patient_and_high_by_slice():
    data = fl.make_phantoms(160, 2, size=96, random_state=2).subset(np.repeat(np.arange(320), 2))
    data.frame["label"] = np.repeat(np.random.default_rng(0).permutation(["a", "b"] * 80), 4)
    memoriser = make_pipeline(
        fl.WatershedLungMask(),
        fl.IntensityFeatures(None),
        StandardScaler(),
        KNeighborsClassifier(1),
    )
    result = fl.evaluate(memoriser, data, n_resamples=200)
    score = result.headline_metrics().loc["balanced_accuracy"]
    assert score["low"] < 0.5 < score["high"]
    assert "not clearly above chance" in result.verdict[0]
    assert (
        result.findings.set_index("check").loc["slice-level split", "value"] > score["value"] + 0.1
    )


def test_intervals_resample_patients_and_not_slices(cohort):
    data = cohort.subset(np.arange(0, 72, 3))
    data.frame["label"] = np.random.default_rng(0).permutation(data.target)
    once, repeated = (
        fl.evaluate(
            pipeline(KNeighborsClassifier(1)),
            d,
            cv=LeaveOneGroupOut(),
            audit=False,
            n_resamples=100,
        ).metrics
        for d in (data, data.subset(np.repeat(np.arange(24), 5)))
    )
    pd.testing.assert_frame_equal(once, repeated)


def test_labels_that_vary_within_a_patient(cohort):
    data = replace(cohort, frame=cohort.frame.assign(patient=[f"p{i // 6}" for i in range(72)]))
    result = fl.evaluate(pipeline(), data, **QUICK)
    assert set(result.metrics["level"]) == {"image"}  # No scan is free of the disease.
    assert result.level == "image"
    assert "labels vary" in set(result.findings["check"])
    assert "shuffled labels" not in set(result.findings["check"])


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("cv", [None, StratifiedKFold(3), fl.PatientHoldout(random_state=0)])
def test_inner_splits_keep_patients_apart(cohort, cv, routing, groups_seen):
    search = GridSearchCV(
        pipeline(fl.GeneticSelector(n_generations=0), SVC()),
        {"svc__C": [1, 2]},
        cv=cv,
        error_score="raise",
    )
    shuffled = cohort.subset(np.random.default_rng(0).permutation(72))
    with sklearn.config_context(enable_metadata_routing=routing):
        result = fl.evaluate(
            search, shuffled, train_sizes=[0.7], n_splits=1, audit=False, n_resamples=0
        )
    assert len(groups_seen) > 2
    for groups in groups_seen:
        assert set(np.unique(groups, return_counts=True)[1]) == {3}
        assert not set(groups) & set(result.predictions["patient"])


def test_calibration_around_a_pipeline(cohort):
    result = fl.evaluate(
        CalibratedClassifierCV(pipeline(SVC())),
        cohort,
        train_sizes=[0.7],
        n_splits=1,
        n_resamples=0,
    )
    assert result.predictions["is_probability"].all()
    assert result.headline_metrics().loc["auc", "value"] > 0.8


def test_test_rows_are_never_trained_on(cohort):
    data = replace(cohort, frame=cohort.frame.assign(split=["test"] * 18 + ["train"] * 54))
    result = fl.evaluate(pipeline(), data, refit=True, audit=False, **QUICK)
    assert result.headline == "test split"
    assert (
        (result.predictions["row"] < 18) == (result.predictions["protocol"] == "test split")
    ).all()
    assert result.splits["train_images"].max() == 54
    (model,) = result.models.values()
    assert warned(fl.evaluate_fitted(model, data, audit=False)) == set()
    assert warned(fl.evaluate_fitted(model, cohort, audit=False)) == {
        "training images",
        "shared patients",
    }
    data.frame.loc[17, "split"] = "train"
    with pytest.raises(ValueError, match="both training and test rows: phantom005"):
        fl.evaluate(pipeline(), data)


def test_without_ids(cohort):
    data = fl.Dataset(
        [fl.LungImage(image.pixels) for image in cohort.images], cohort.frame[["label"]]
    )
    with pytest.raises(ValueError, match="group_similar"):
        fl.evaluate(pipeline(), data)
    assert "stand-in ids" in warned(
        fl.evaluate(pipeline(), data, groups="similar", audit=False, **QUICK)
    )


def test_plots_draw_on_given_axes(result, cohort):
    from matplotlib.figure import Figure

    plots = [
        fl.plot_confusion,
        fl.plot_roc,
        fl.plot_calibration,
        fl.plot_selection,
        fl.plot_importances,
    ]
    *axes, last = Figure().subplots(1, 6)
    assert all(
        plot(result, ax=ax) is ax and ax.has_data() for plot, ax in zip(plots, axes, strict=True)
    )
    assert fl.plot_masks(fl.WatershedLungMask().transform(cohort.images[:1])[0], ax=last).has_data()
    assert [text.get_text() for text in last.get_legend().get_texts()] == ["lung"]
    assert (
        sum(int(text.get_text()) for text in axes[0].texts)
        == result.splits.query("model == 'elm' and protocol == 'holdout 0.7'")[
            "test_patients"
        ].sum()
    )


def test_json_is_strict(result, tmp_path):
    result.to_json(tmp_path / "metrics.json")
    saved = json.loads((tmp_path / "metrics.json").read_text(), parse_constant=pytest.fail)
    assert (saved["verdict"], saved["positive"]) == (result.verdict, "lesion")


def test_report_in_a_browser(cohort, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if chromium is None:
        pytest.skip("Chromium is not on the PATH")
    hostile = "<script>document.title='run'</script>$\\x{$"
    data = replace(cohort, frame=cohort.frame.replace({"lesion": hostile}))
    selector = fl.GeneticSelector(n_generations=2, random_state=0)
    fl.evaluate(pipeline(selector, fl.ELMClassifier()), data, **QUICK).to_html(
        tmp_path / "report.html"
    )
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium)
        page, requests = browser.new_page(viewport={"width": 420, "height": 800}), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        assert page.title() == "featurelung report"
        assert page.locator("script").count() == 0
        assert hostile in page.inner_text("body")
        assert page.locator("h2").first.inner_text() == "Verdict"
        assert page.locator(".charts img").count() == 6
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 100)")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert [url for url in requests if not url.startswith("data:")] == [
            (tmp_path / "report.html").as_uri()
        ]
        browser.close()


def test_steps_inside_a_union_are_audited(cohort):
    leaky = make_pipeline(fl.AnnotatedMask("lesion"), fl.ShapeFeatures("lesion", features=["area"]))
    twins = fl.ExtractorUnion([(f"levels{n}", fl.GLCMFeatures(None, n_levels=n)) for n in (8, 16)])
    model = make_pipeline(make_union(leaky, twins), fl.ELMClassifier())
    assert warned(fl.evaluate(model, cohort, audit=False, **QUICK)) == {"annotations"}


def test_a_selector_inside_our_union_gets_the_patients(cohort, groups_seen):
    member = make_pipeline(fl.IntensityFeatures(None), fl.GeneticSelector(n_generations=0))
    model = make_pipeline(fl.ExtractorUnion([("selected", member)]), SVC())
    fl.evaluate(model, cohort, cv=2, audit=False, n_resamples=0)
    assert [len(set(groups)) for groups in groups_seen] == [12, 12]


def test_a_search_that_swaps_steps(cohort, groups_seen):
    selector = fl.GeneticSelector(n_generations=0)
    search = GridSearchCV(
        pipeline("passthrough", SVC()), {"passthrough": [selector, "passthrough"]}, cv=2
    )
    fl.evaluate(search, cohort, train_sizes=[0.7], n_splits=1, audit=False, n_resamples=0)
    assert groups_seen
    assert all(groups is not None for groups in groups_seen)


def test_a_models_own_threshold_decides(cohort):
    model = FixedThresholdClassifier(pipeline(), threshold=1.1).fit(cohort.images, cohort.target)
    result = fl.evaluate_fitted(model, cohort.subset(cohort.target == "lesion"), audit=False)
    assert set(result.predictions["predicted"]) == {"clear"}
    assert "of one class" in result.verdict[0]


def test_steps_that_are_not_ours(cohort):
    stack = FunctionTransformer(lambda images: np.array([image.pixels for image in images]))
    model = make_pipeline(stack, FunctionTransformer(lambda X: X.std(axis=1)[:, ::16]), SVC())
    assert len(fl.evaluate(model, cohort, cv=2, n_resamples=0).importances) == 8


@pytest.mark.parametrize("last", [OneVsRestClassifier(SVC()), SVC(decision_function_shape="ovo")])
def test_classifiers_made_of_pairs(cohort, last):
    data = replace(cohort, frame=cohort.frame.assign(label=np.repeat(list("abcd") * 6, 3)))
    result = fl.evaluate(pipeline(last), data, cv=2, n_resamples=0)
    assert result.predictions.filter(like="score_").shape == (72, 4)


def test_own_regions_raise_no_warning_unless_having_one_tells(cohort):
    model = make_pipeline(fl.AnnotatedMask("lung"), fl.IntensityFeatures(), SVC())
    found = fl.evaluate(model, cohort, cv=2, audit=False, n_resamples=0).findings
    assert "annotations" in set(found["check"])
    assert not found["is_warning"].any()


def test_listed_rows_are_refused_once_rows_are_set_aside(cohort):
    data = replace(cohort, frame=cohort.frame.assign(split=["test"] * 6 + ["train"] * 66))
    with pytest.raises(ValueError, match="by position"):
        fl.evaluate(pipeline(), data, cv=[(np.arange(6, 30), np.arange(30, 60))])
