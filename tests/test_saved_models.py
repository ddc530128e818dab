import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT

import featurelung as fl
from featurelung import _estimator
from featurelung._estimator import FORMAT_VERSION, restore

SAVED = ROOT / "tests" / "saved"
FORMATS = (1, 2, 3)
# A network's sums differ between processors, which can move a pixel of a mask.
EXACT, WITH_A_NETWORK = 1e-6, 0.02


@pytest.mark.parametrize("version", FORMATS)
def test_models_of_every_format_still_open(version):
    saved = joblib.load(SAVED / f"format{version}.joblib")
    for name, model in saved["models"].items():
        np.testing.assert_allclose(
            model.predict_proba(saved["images"]),
            saved["probabilities"][name],
            rtol=0,
            atol=WITH_A_NETWORK if name in ("pictures", "hybrid") else EXACT,
            err_msg=name,
        )


@pytest.mark.parametrize("version", FORMATS)
def test_recipes_of_every_format_give_their_old_answers(version):
    saved = joblib.load(SAVED / f"format{version}_recipes.joblib")
    for name, model in saved["models"].items():
        score = getattr(model, "predict_proba", None) or model.decision_function
        np.testing.assert_allclose(
            score(saved["images"]), saved["scores"][name], atol=WITH_A_NETWORK, err_msg=name
        )


@pytest.mark.parametrize("version", FORMATS[1:])
def test_models_of_scans_give_their_old_answers(version):
    model, scans, expected = joblib.load(SAVED / f"format{version}.joblib")["scan model"]
    images = [fl.LungImage(**arguments) for arguments in scans]
    np.testing.assert_allclose(model.predict_proba(images), expected, rtol=0, atol=EXACT)


@pytest.mark.parametrize("version", FORMATS[1:])
def test_models_that_know_their_training_set_give_their_old_answers(version):
    saved = joblib.load(SAVED / f"format{version}_studies.joblib")
    images = [fl.LungImage(**arguments) for arguments in saved["inputs"]]
    for name, model in saved["models"].items():
        pooler = fl.SlicePooler.from_fitted(model)
        expected = pd.DataFrame(saved["answers"][name]).drop(columns="reason")
        found = pooler.answer(images, withhold=False)[expected.columns]
        pd.testing.assert_frame_equal(
            found, expected, check_dtype=False, rtol=0, atol=EXACT, obj=name
        )
        assert pooler.answer(images)["status"].tolist() == saved["statuses"][name], name


def test_a_newer_format_is_refused():
    with pytest.raises(ValueError, match="Upgrade featurelung"):
        restore("GLCMFeatures", FORMAT_VERSION + 1)


class OwnFilter(fl.GaborFilter):
    pass


@pytest.mark.parametrize("kind", [fl.GaborFilter, OwnFilter])
def test_a_state_passes_through_each_later_format(kind, monkeypatch):
    def upgrade(self, state, version):
        return state | {"angles": (*state["angles"], version)}

    saved = pickle.dumps(kind(angles=(0,)))
    monkeypatch.setattr(fl.GaborFilter, "_upgrade", upgrade)
    assert pickle.loads(saved).angles == (0,)
    monkeypatch.setattr(_estimator, "FORMAT_VERSION", FORMAT_VERSION + 2)
    loaded = pickle.loads(saved)
    assert vars(loaded) == kind(angles=(0, FORMAT_VERSION, FORMAT_VERSION + 1)).get_params()


def test_a_saved_segmenter_reads_no_shipped_file(phantoms, monkeypatch):
    saved = pickle.dumps(fl.DeepLabSegmenter().fit(phantoms.images))
    monkeypatch.delattr("featurelung.segmentation.network.shipped")
    assert pickle.loads(saved).transform(phantoms.images)[2].masks["lesion"].any()
