"""Studies of whole scans, with sites, covariates and numbers as outcomes."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import featurelung as fl

ROWS = FunctionTransformer(lambda images: np.array([image.pixels[0] for image in images]))


def records(rows, **columns):
    """Return images whose first row of pixels is the given row."""
    cells = pd.DataFrame(columns).to_dict("records")
    return [
        fl.LungImage(np.tile(row, (2, 1)), metadata=m) for row, m in zip(rows, cells, strict=True)
    ]


def radiomics(last):
    image = fl.ComBat(fl.IntensityFeatures("nodule"), batch="site")
    union = fl.ExtractorUnion([("image", image), ("clinic", fl.CovariateFeatures(["age", "sex"]))])
    return make_pipeline(fl.AnnotatedMask("nodule"), union, StandardScaler(), last)


@pytest.fixture(scope="module")
def scans():
    return fl.make_phantoms(24, 8, size=64, sample="scan", random_state=0)


@pytest.fixture(scope="module")
def study(scans):
    search = GridSearchCV(
        radiomics(LogisticRegression()), {"logisticregression__C": [0.1, 1]}, cv=2
    )
    models = {"=mine & co": search, "elm": radiomics(fl.ELMClassifier(random_state=0))}
    return fl.evaluate(models, scans, leave_out="site", by="sex", refit=True, n_resamples=200)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    signal = np.repeat(rng.normal(size=60), 2)
    columns = {"x": signal + rng.normal(0, 0.5, 120), "noise": rng.normal(size=120)}
    return pd.DataFrame({**columns, "patient": np.arange(120) // 2, "label": signal > 0})


@pytest.mark.parametrize("adjusted", ["adjusted", "unadjusted"])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("", {}),
        ("_batchref", {"reference": 1}),
        ("_meanonly", {"mean_only": True}),
        ("_noeb", {"empirical_bayes": False}),
    ],
)
def test_combat_equals_the_r_implementation(real_data, adjusted, name, settings):
    expected = pd.read_csv(real_data / f"combat/parametric_{adjusted}{name}_r.csv").to_numpy().T
    given = pd.read_csv(real_data / "combat/testdata.csv", header=None).tail(200).to_numpy(float).T
    images = records(given, site=[1] * 5 + [2] * 5, ill=[1, 0] * 5)
    combat = fl.ComBat(ROWS, keep=["ill"] if adjusted == "adjusted" else [], **settings)
    np.testing.assert_allclose(combat.fit_transform(images), expected, atol=1e-6, rtol=0)


def test_combat_adapts_to_a_new_site_and_spares_constant_and_missing_features():
    rng = np.random.default_rng(0)
    site = np.repeat([0, 1, 2], 200)
    rows = rng.normal(size=(600, 6)) * (1 + site[:, None]) + 5 * site[:, None]
    rows[:, 0] = 7
    images = records(rows, site=site)
    combat = fl.ComBat(ROWS).fit(images[:400])
    before = combat.transform(images[:400])
    with pytest.raises(fl.ImageError, match="adapt"):
        combat.transform(images[400:])
    with pytest.raises(ValueError, match="from 1 images"):
        combat.adapt(images[-1:])
    after = combat.adapt(images).transform(images)
    np.testing.assert_array_equal(after[:400], before)
    np.testing.assert_allclose(after[400:].mean(axis=0), before.mean(axis=0), atol=0.3)
    np.testing.assert_allclose(after[400:].std(axis=0), before.std(axis=0), atol=0.2)
    gaps = FunctionTransformer(
        lambda X: np.where((r := ROWS.transform(X)) == rows[0], np.nan, r)[:, 1:]
    )
    assert (
        np.isnan(fl.ComBat(gaps).fit_transform(images)).any(axis=1).tolist()
        == [True] + [False] * 599
    )


def test_covariates_refuse_what_they_cannot_read():
    def rows(fitted, given, **settings):
        step = fl.CovariateFeatures(["c"], **settings).fit(
            records(np.ones((len(fitted), 2)), c=fitted)
        )
        return step.transform(records(np.ones((len(given), 2)), c=given)).tolist()

    assert rows(["1", "2"], ["2"], categorical=["c"]) == [[0, 1]]
    assert np.isnan(rows(["a", "b"], [""], on_missing="nan")).all()
    for cells, message in (
        (["61", "63,5"], "no number"),
        (["61", "n/a"], "no number"),
        (["61", ""], "no value"),
    ):
        with pytest.raises(fl.ImageError, match=message):
            rows(cells, cells)
    with pytest.warns(UserWarning, match="not seen in fit"):
        assert rows(["F", "M"], ["X"]) == [[0, 0]]
    for fitted, given in ((["F", "M"], ["m"]), (["North", "north"], ["North"])):
        with pytest.raises(ValueError, match="also spelled"):
            rows(fitted, given)


def test_each_site_is_tested_by_a_model_of_the_others(study, scans):
    assert study.headline == "leave one site out"
    predictions = study.headline_predictions()
    sites = scans.frame["site"].to_numpy()[predictions["row"]]
    assert sorted(predictions["row"]) == list(range(24))
    assert predictions.groupby(sites)["split"].nunique().tolist() == [1, 1, 1]
    assert (study.splits["train_images"] + study.splits["test_images"] == 24).all()
    assert "without their labels" in str(study)
    assert set(study.findings.query("is_warning")["check"]) == {"few events", "small batch"}
    assert len(pickle.loads(pickle.dumps(study.models["elm"])).predict(scans.images)) == 24


def test_a_site_of_one_patient_does_not_stop_the_study():
    site = ["a", "b"] * 6 + ["rare"]
    frame = pd.DataFrame({"label": [0, 0, 1, 1] * 3 + [1], "patient": range(13), "site": site})
    data = fl.Dataset(records(np.random.default_rng(0).normal(size=(13, 4)), site=site), frame)
    model = make_pipeline(fl.ComBat(ROWS), LogisticRegression())
    assert len(fl.evaluate(model, data, cv=3, n_resamples=0).predictions) == 13


def test_a_site_too_small_for_combat_is_named():
    site = ["a", "b"] * 20 + ["rare"] * 2
    frame = pd.DataFrame({"label": [0, 0, 1, 1] * 10 + [0, 1], "patient": range(42), "site": site})
    data = fl.Dataset(records(np.random.default_rng(0).normal(size=(42, 4)), site=site), frame)
    model = make_pipeline(fl.ComBat(fl.IntensityFeatures(None)), LogisticRegression())
    findings = fl.evaluate(model, data, leave_out="site", audit=False).findings
    (sentence,) = findings.query("check == 'small batch' and is_warning")["sentence"]
    assert "rare from only 2 patients" in sentence


def test_subgroups_are_scored_apart(study, scans):
    predictions = study.headline_predictions("elm")
    is_right = predictions["label"] == predictions["predicted"]
    expected = is_right.groupby(scans.frame["sex"].to_numpy()[predictions["row"]]).mean()
    found = study.subgroups.query("model == 'elm' and by == 'sex' and metric == 'accuracy'")
    found = found[found["level"] == "patient"].set_index("group")
    assert found["value"].to_dict() == pytest.approx(expected.to_dict())
    assert found["n_patients"].sum() == 24


def test_volume_alone_stands_beside_a_model_of_a_region(study, scans):
    sizes = np.log1p([i.annotations["nodule"].sum() * np.prod(i.spacing) for i in scans.images])
    tested = study.baseline_predictions.query(
        "model == 'elm' and baseline == 'volume alone' and level == 'image' and split == 0"
    )
    is_tested = np.isin(np.arange(24), tested["row"])
    plain = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced"))
    plain.fit(sizes[~is_tested, None], scans.target[~is_tested])
    np.testing.assert_allclose(
        tested["score_lesion"], plain.predict_proba(sizes[is_tested, None])[:, 1]
    )
    assert "and elm do not clearly beat volume alone" in study.verdict[0]
    assert str(study).count("volume alone") == str(study).count("covariates alone") == 1
    assert study.compare("elm", "volume alone").loc["auc"].notna().all()


def test_the_files_of_a_paper(study, tmp_path):
    names = {path.relative_to(tmp_path).as_posix() for path in study.save(tmp_path)}
    assert {
        "figures/roc.pdf",
        "figures/2_elm_confusion.png",
        "tables/2_elm_by_subgroup.tex",
    } <= names
    assert r"=mine \& co" in (tmp_path / "tables/scores.tex").read_text()
    assert set(pd.read_csv(tmp_path / "tables/predictions.csv")["model"]) == {"'=mine & co", "elm"}
    methods = (tmp_path / "tables/methods.txt").read_text()
    assert "24 scans of 24 patients" in methods
    assert "A search on 2 inner splits" in methods


def test_a_number_as_the_outcome(scans, tmp_path):
    model = make_pipeline(
        fl.CovariateFeatures(["age"]), fl.GeneticSelector(n_generations=1), Ridge()
    )
    result = fl.evaluate(model, scans, label="age", cv=3, n_resamples=100)
    assert result.headline_metrics().loc["r2", "value"] > 0.99
    assert "rank correlation of" in result.verdict[0]
    result.to_html(tmp_path / "report.html")
    result.to_json(tmp_path / "metrics.json")
    with pytest.raises(ValueError, match="needs numbers"):
        fl.evaluate(model, scans)


def test_a_plain_table_and_predefined_folds(table, tmp_path):
    folds = PredefinedSplit(table["patient"] % 3)
    data = table.assign(split=np.where(table["patient"] < 50, "train", "test"))
    result = fl.evaluate(LogisticRegression(), data, cv=folds, n_resamples=100)
    assert result.models["LogisticRegression"].feature_names_in_.tolist() == ["x", "noise"]
    assert result.splits["test_patients"].tolist() == [17, 17, 16, 10]
    assert result.importances["feature"][0] == "x"
    result.to_html(tmp_path / "report.html")


def test_compare_is_paired(table):
    def on(column):
        return make_pipeline(FunctionTransformer(lambda X: X[[column]]), LogisticRegression())

    result = fl.evaluate(
        {"x": on("x"), "twin": on("x"), "noise": on("noise")}, table, cv=3, audit=False
    )
    auc = {name: result.headline_metrics(name).loc["auc"] for name in result.models}
    better, same = (result.compare("x", other).loc["auc"] for other in ("noise", "twin"))
    assert 0 < better["low"] < better["value"] == pytest.approx(auc["x"].value - auc["noise"].value)
    assert same["low"] < same["value"] == 0 < same["high"]
    assert same["high"] < auc["x"].high - auc["x"].low
