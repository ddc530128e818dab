import pickle

import joblib
import numpy as np
import pytest
from helpers import ROOT

import featurelung as fl
from featurelung import _estimator
from featurelung._estimator import FORMAT_VERSION, restore

SAVED = ROOT / "tests" / "saved"
FORMATS = (1, 2)


@pytest.mark.parametrize("version", FORMATS)
def test_models_of_every_format_still_open(version):
    saved = joblib.load(SAVED / f"format{version}.joblib")
    for name, model in saved["models"].items():
        np.testing.assert_allclose(
            model.predict_proba(saved["images"]),
            saved["probabilities"][name],
            atol=0.02,
            err_msg=name,
        )


@pytest.mark.parametrize("version", FORMATS)
def test_recipes_of_every_format_give_their_old_answers(version):
    saved = joblib.load(SAVED / f"format{version}_recipes.joblib")
    for name, model in saved["models"].items():
        score = getattr(model, "predict_proba", None) or model.decision_function
        np.testing.assert_allclose(
            score(saved["images"]), saved["scores"][name], atol=0.02, err_msg=name
        )


@pytest.mark.parametrize("version", FORMATS[1:])
def test_models_of_scans_give_their_old_answers(version):
    model, scans, expected = joblib.load(SAVED / f"format{version}.joblib")["scan model"]
    images = [fl.LungImage(**arguments) for arguments in scans]
    np.testing.assert_allclose(model.predict_proba(images), expected, atol=0.02)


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
