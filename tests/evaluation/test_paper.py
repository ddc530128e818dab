"""What an author pastes into a paper is complete, and true."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import VotingClassifier
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import LassoCV, LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import featurelung as fl
from featurelung.evaluation.report import steps
from featurelung.evaluation.report.methods import methods_paragraphs, settings_of
from featurelung.evaluation.verdict import said_once

QUICK = {"cv": 2, "audit": False, "n_resamples": 20}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    label = np.arange(60) % 3 == 0
    return pd.DataFrame(
        {
            "patient": [f"p{n}" for n in range(60)],
            "name": [f"Person {n}" for n in range(60)],
            "label": np.where(label, "lesion", "clear"),
            "site": np.where(np.arange(60) < 20, "north", "south"),
            "split": np.where(np.arange(60) % 4 == 1, "test", "train"),
            "age": np.where(np.arange(60) < 6, np.nan, np.arange(60) + 20),
            "x": rng.normal(size=60) + 2 * label,
            "y": rng.normal(size=60),
        }
    )


def test_the_table_of_patients(table):
    result = fl.evaluate(LogisticRegression(), table, features=["x", "y"], **QUICK)
    found = result.patients
    assert list(found) == ["All", "site north", "site south", "Training", "Test"]
    assert found.loc["Patients"].tolist() == ["60", "20", "40", "45", "15"]
    assert found.loc["Outcome", "Test"] == "10 clear, 5 lesion"
    assert found.loc["age: missing"].tolist()[:3] == ["6 (10%)", "6 (30%)", "0 (0%)"]
    assert found.loc["age, median (quartiles)", "site south"] == "59.5 (49.8 to 69.2)"
    assert "Person" not in found.to_csv()


def test_the_methods_of_a_radiomics_study(tmp_path):
    data = fl.make_phantoms(12, 6, size=48, sample="scan", random_state=0)
    features = fl.ExtractorUnion(
        [("glcm", fl.GLCMFeatures("nodule", bin_width=25)), ("runs", fl.GLRLMFeatures("nodule"))],
        maps=[fl.LoGFilter(3)],
    )
    pipeline = make_pipeline(
        fl.AnnotatedMask("nodule"),
        fl.Resampler(spacing=2),
        features.set_params(glcm__memory=tmp_path / "cache"),
        fl.MRMRSelector(3),
        SVC(class_weight="balanced", tol=0.01),
    )
    model = FixedThresholdClassifier(CalibratedClassifierCV(pipeline, cv=2), threshold=0.3)
    result = fl.evaluate({"it": model}, data, left_out={"error": 2}, **QUICK)
    result.save(tmp_path)
    text = (tmp_path / "tables/methods.txt").read_text()
    for words in (
        *("linear resampling to 2 mm", "bins of width 25 from -1000 HU", "32 equal bins"),
        *("Laplacian of Gaussian with sigma 3 mm", "82 features", "selection of 3 by minimum"),
        *("rbf kernel, C = 1", "tol = 0.01", "weighted equally", "sigmoid", "threshold was 0.3"),
        *('2 as "error"', "Nadeau and Bengio"),
    ):
        assert text.count(words) == 1, words
    settings = (tmp_path / "tables/settings.json").read_text()
    assert json.loads(settings)["evaluation"]["n_resamples"] == 20
    assert '"threshold": 0.3' in settings
    assert '"n_levels": 32' in settings
    assert str(tmp_path) not in settings + text
    sheet = pd.read_csv(tmp_path / "tables/clear.csv", index_col="item")["answer for it"]
    assert sheet.notna().all()
    assert sheet[22] == "Linear resampling to 2 mm."
    assert "Laplacian" in sheet[24]


def test_what_models_share_is_said_once(table):
    def model(classifier):
        return make_pipeline(StandardScaler(), SelectFromModel(LassoCV(cv=2)), classifier)

    vote = VotingClassifier([("a", SVC()), ("b", LogisticRegression())])
    models = {"one": model(LogisticRegression()), "two": model(SVC()), "vote": vote}
    result = fl.evaluate(models, table, features=["x", "y"], **QUICK)
    _, one, two, vote, _ = methods_paragraphs(result)
    assert "SelectFromModel (estimator = sklearn's LassoCV" in one
    assert one.count("The model was") == 1
    assert two.startswith('"two" was like "one", but for this. The model was a support')
    assert "VotingClassifier (estimators = a support vector machine" in vote
    assert "standardisation" not in vote
    assert sum("balanced accuracy" in sentence for sentence in result.verdict) == 1
    json.dumps(settings_of(result), allow_nan=False)


@pytest.mark.parametrize(
    "name", [name for phrases in steps._PHRASES.values() for name in phrases if hasattr(fl, name)]
)
def test_each_phrase_fits_its_class(name):
    needs = {"CovariateFeatures": [["age"]], "NuisanceProjection": [None, [fl.GammaCurve(2)]]}
    is_wrapper = name in ("ComBat", "StableFeatures")
    phrase = steps.phrase_of(getattr(fl, name)(*needs.get(name, [None] * is_wrapper)))
    assert not set("{}[]") & set(phrase)
    assert name not in phrase or name == "ComBat"


def test_a_subclass_is_not_described_as_its_parent():
    class Mine(fl.GaussianFilter):
        pass

    assert steps.phrase_of(Mine(2)).endswith("Mine (sigma = 2)")


def test_findings_that_differ_in_numbers_are_joined():
    findings = pd.DataFrame(
        {
            "model": ["a", "b", "b", None],
            "sentence": ["It has 3 of 9.", "It has 4 of 9.", "It lacks img1.", "All is 1."],
        }
    )
    assert list(said_once(findings, is_named=True)) == [
        "a and b: It has 3 and 4 of 9.",
        "b: It lacks img1.",
        "All is 1.",
    ]
