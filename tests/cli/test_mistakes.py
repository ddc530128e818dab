"""What people do at their first try gets a right result, or a message that says what to do."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import featurelung as fl

MODEL = make_pipeline(fl.IntensityFeatures(None), LogisticRegression(max_iter=1000))


def scans_with_ids(folder, column):
    for row, volume in enumerate(np.random.default_rng(0).normal(size=(12, 3, 8, 8))):
        np.save(folder / f"{row}.npy", volume)
    lines = [f"{row}.npy,{'ab'[row // 6]},p{row // 2}" for row in range(12)]
    (folder / "manifest.csv").write_text("\n".join([f"image,label,{column}", *lines]))
    return fl.load_dataset(folder, sample="scan")


def test_a_column_that_would_join_scans_is_named_and_not_guessed(tmp_path):
    with pytest.warns(fl.FeaturelungWarning, match="mrn"):
        assert len(set(scans_with_ids(tmp_path, "MRN").patients)) == 12
    assert len(set(fl.load_dataset(tmp_path, sample="scan", patient="MRN").patients)) == 6


@pytest.mark.parametrize(("column", "warns"), [("case", True), ("patient", False)])
def test_scans_that_stand_in_for_patients_are_warned_of(tmp_path, column, warns):
    result = fl.evaluate(MODEL, scans_with_ids(tmp_path, column), cv=2, n_resamples=0)
    assert any("each scan counts as a patient" in text for text in result.warnings) == warns


def test_the_table_of_extract_needs_no_tidying():
    table = pd.DataFrame({"patient": range(20), "label": ["a", "b"] * 10, "volume": [0, 1] * 10})
    table = table.assign(nodule_mask="m.nii", nodule_label="GTV", status="ok", reason=np.nan)
    (model,) = fl.evaluate(LogisticRegression(), table, cv=2, audit=False).models.values()
    assert list(model.feature_names_in_) == ["volume"]


def test_measurements_ask_for_a_regressor():
    table = pd.DataFrame({"patient": range(20), "label": np.linspace(1, 5, 20), "volume": 1})
    with pytest.raises(ValueError, match="--classifier ridge"):
        fl.evaluate(LogisticRegression(), table)
