import joblib
import pandas as pd
import pytest
from command_line import run

import featurelung as fl


@pytest.mark.parametrize(
    ("words", "kind"),
    [(["--select"], fl.GeneticSelector), (["--select", "mrmr"], fl.MRMRSelector)],
)
def test_a_selector_named_before_the_data_is_saved_and_predicts(words, kind, study, tmp_path):
    options = ["--region", "lung", "--sample", "slice", "--splits", 1]
    run("train", *words, study, *options, "--out", tmp_path / "out")
    assert type(joblib.load(tmp_path / "out" / "model.joblib")["select"]) is kind
    run("predict", tmp_path / "out" / "model.joblib", study, "--out", tmp_path / "new.csv")
    assert set(pd.read_csv(tmp_path / "new.csv")["label"].dropna()) == {"clear", "lesion"}


def test_a_misspelt_selector_is_told_the_names(study, tmp_path):
    assert "mrmr" in run("train", study, "--select", "lass", "--out", tmp_path / "out", status=2)
