"""The files of a formula give a linear model's scores, with nothing but arithmetic."""

import math
import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import featurelung as fl

QUICK = {"cv": 2, "audit": False, "n_resamples": 0, "refit": True}
COLUMNS = ["volume", "tiny", "age", "constant", "noise"]


def patients(seed, n=120):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(n, 5)), columns=COLUMNS)
    signal = table["volume"] + table["tiny"] + rng.normal(size=n)
    table = table.assign(
        volume=np.exp(8 + table["volume"]), tiny=table["tiny"] * 1e-7, constant=3.0
    )
    return table.assign(
        patient=[f"p{number}" for number in range(n)],
        label=np.where(signal > 1, "covid", "normal"),
        grade=np.array(["a", "b", "c"])[np.digitize(signal, [-1, 1.5])],
        size=signal,
        days=rng.exponential(500 * np.exp(-signal / 2)),
        died=rng.random(n) < 0.7,
    )


def ending(classifier, select=None):
    return fl.recipes.radiomics("nodule", classifier, select)[3:]


def from_csv(folder, table):
    terms = pd.read_csv(next(folder.glob("tables/*formula.csv")), index_col="feature")
    intercept, terms = terms.iloc[0], terms.iloc[1:]
    x = table[terms.index].fillna(terms["if_missing"])
    x = np.arcsinh((x - terms["centre"]) / terms["scale"]).fillna(x)
    scores = terms.columns.drop(["centre", "scale", "if_missing"])
    return x @ terms[scores] + intercept[scores]


@pytest.mark.parametrize("select", [None, "mrmr", "lasso"])
def test_the_recipes_risks_and_decisions(select, tmp_path):
    model = ending("logistic", select)
    result = fl.evaluate({"it": model}, patients(0), features=COLUMNS, **QUICK)
    result.save(tmp_path)
    new, fitted = patients(1)[COLUMNS], result.models["it"]
    scores = from_csv(tmp_path, new)["score"]
    np.testing.assert_allclose(expit(scores), fitted.predict_proba(new)[:, 0], atol=1e-8)
    cut = float(re.search(r"covid where the score is above (\S+)\.$", result.formula().reading)[1])
    assert ((scores > cut) == (fitted.predict(new) == "covid")).all()
    assert "constant" not in result.formula().terms.index


def test_the_printed_formula_is_arithmetic():
    result = fl.evaluate(
        {"it": ending("ridge")}, patients(0), label="size", features=COLUMNS, **QUICK
    )
    new = patients(1)[COLUMNS][:1]
    text = str(result.formula()).partition("\n\n")[0].partition(" = ")[2]
    found = eval(f"({text})", {"asinh": math.asinh}, new.iloc[0].to_dict())
    assert found == pytest.approx(result.models["it"].predict(new)[0], abs=1e-8)


def test_a_threshold_for_a_sensitivity_is_in_the_formula(tmp_path):
    model = make_pipeline(StandardScaler(), LogisticRegression())
    result = fl.evaluate({"it": model}, patients(0), features=COLUMNS, sensitivity=0.9, **QUICK)
    result.save(tmp_path)
    new = patients(1)[COLUMNS]
    cut = float(result.formula().reading.rpartition(" ")[2][:-1])
    assert cut < -0.2
    is_called = result.models["it"].predict(new) == "covid"
    assert ((from_csv(tmp_path, new)["score"] > cut) == is_called).all()


def test_three_classes_after_imputation_and_a_projection(tmp_path):
    model = make_pipeline(SimpleImputer(), StandardScaler(), PCA(3), LogisticRegression())
    result = fl.evaluate({"it": model}, patients(0), label="grade", features=COLUMNS, **QUICK)
    result.save(tmp_path)
    new = patients(1)[COLUMNS].mask(np.eye(120, 5, dtype=bool))
    expected = result.models["it"].decision_function(new)
    np.testing.assert_allclose(from_csv(tmp_path, new), expected, atol=1e-7)


def test_a_cox_model_has_its_baseline(tmp_path):
    outcome = {"time": "days", "event": "died", "horizon": 365}
    result = fl.evaluate({"it": ending("cox")}, patients(0), features=COLUMNS, **outcome, **QUICK)
    result.save(tmp_path)
    new = patients(1)[COLUMNS]
    lasting = float(re.search(r"1 - (\S+) \*\*", result.formula().reading)[1])
    expected = result.models["it"].predict_survival(new, [365])[:, 0]
    np.testing.assert_allclose(lasting ** np.exp(from_csv(tmp_path, new)["risk"]), expected, 1e-7)


def test_images_with_a_missing_covariate(tmp_path):
    data = fl.make_phantoms(12, 6, size=48, sample="scan", random_state=0)
    ages = [None, *data.frame["age"][1:]]
    images = [
        fl.LungImage(i.pixels, annotations=i.annotations, spacing=i.spacing, metadata={"age": age})
        for i, age in zip(data.images, ages, strict=True)
    ]
    recipe = fl.recipes.radiomics("nodule")
    model = fl.recipes.with_ending(recipe, covariates=["age"])
    result = fl.evaluate({"it": model}, fl.Dataset(images, data.frame), **QUICK)
    result.save(tmp_path)
    table = fl.extract(recipe, images).assign(age=np.array(ages, float))
    expected = result.models["it"].predict_proba(images)[:, 1]
    np.testing.assert_allclose(expit(from_csv(tmp_path, table)["score"]), expected, atol=1e-7)


@pytest.mark.parametrize(
    "model",
    [
        ending("logitboost"),
        make_pipeline(StandardScaler(), PolynomialFeatures(), LogisticRegression()),
    ],
)
def test_any_other_model_has_none(model, tmp_path):
    result = fl.evaluate({"it": model}, patients(0), features=COLUMNS, **QUICK)
    with pytest.raises(ValueError, match="it has no formula, since"):
        result.formula()
    assert not any("formula" in path.name for path in result.save(tmp_path))
