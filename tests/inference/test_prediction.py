"""However a model is wrapped, it keeps its safeguards, and Python answers as the command does."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import write_series
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import LassoCV, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import featurelung as fl
from featurelung.inference.training_record import training_record

QUICK = {"cv": 2, "audit": False, "n_resamples": 0, "refit": True}


def plain(*tail, **settings):
    steps = fl.WatershedLungMask(), fl.IntensityFeatures(**settings), StandardScaler()
    return make_pipeline(*steps, *tail, LogisticRegression())


def fitted(model, data, **options):
    return fl.evaluate({"it": model}, data, **QUICK | options).models["it"]


@pytest.fixture(scope="module")
def slices():
    return fl.make_phantoms(20, 2, size=64, random_state=0)


@pytest.mark.parametrize(
    "model",
    [
        plain(SelectFromModel(LassoCV(), max_features=3, threshold=-np.inf)),
        VotingClassifier([("a", plain()), ("b", plain(histogram=True))], voting="soft"),
        StackingClassifier([("a", plain()), ("b", plain(histogram=True))]),
        CalibratedClassifierCV(plain(), cv=2),
        GridSearchCV(plain(), {"logisticregression__C": [0.1, 1]}, cv=2),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_wrapped_model_withholds_what_the_plain_one_does(model, slices):
    first = slices.images[0]
    noise = np.random.default_rng(0).normal(0, 90, first.shape)
    odd = [np.full(first.shape, 40.0), first.pixels + noise]
    inputs = [first, *(fl.LungImage(pixels, units="hu", spacing=first.spacing) for pixels in odd)]
    answers = fl.SlicePooler.from_fitted(fitted(model, slices)).answer(inputs)
    assert answers["status"].tolist() == ["ok", "no lung", "unfamiliar"]
    assert answers["label"].notna().tolist() == [True, False, False]


def test_another_fit_forgets_the_training_set(slices):
    model = fitted(plain(), slices)
    assert len(training_record(model)["patients"]) > 0
    assert training_record(model.fit(slices.images[:8], slices.target[:8])) == {}


def test_a_saved_model_names_no_folder(slices, tmp_path):
    assert str(tmp_path).encode() not in pickle.dumps(fitted(plain(memory=tmp_path), slices))


def test_without_a_cache_each_fold_segments_an_image_once(slices):
    class Counting(fl.Segmenter):
        def _segment(self, image):
            calls.append(image.shape)
            return {"lung": image.pixels < -400}

    calls = []
    model = make_pipeline(Counting(), fl.IntensityFeatures(memory=False), LogisticRegression())
    fl.evaluate(model, slices, cv=5, audit=False, n_resamples=0)
    assert len(calls) == 5 * len(slices)


def test_a_broken_file_costs_only_its_row(slices, tmp_path):
    (tmp_path / "broken.png").write_text("no picture")
    model = fitted(plain(), slices)
    table = fl.predict(model, [tmp_path / "broken.png", *slices.images[:3]], any_image=True)
    assert table["status"].tolist() == ["error", "ok", "ok", "ok"]
    assert table["label"][1:].tolist() == model.predict(slices.images[:3]).tolist()


def test_a_model_that_saw_no_healthy_scan_scores_scans_but_labels_none(slices):
    ill_patients = slices.frame.assign(patient=np.arange(40) // 4)
    scans = fl.make_phantoms(2, 6, size=64, sample="scan", random_state=1).images
    model = fitted(plain(), fl.Dataset(slices.images, ill_patients))
    table = fl.predict(model, scans, by_scan=True, any_image=True)
    assert set(table["status"]) == {"score only"}
    assert table["label"].isna().all()
    assert table["probability_lesion"].notna().all()


def test_the_regions_of_one_scan_are_never_averaged(tmp_path):
    data = fl.make_phantoms(10, 6, size=48, sample="scan", random_state=0)
    steps = fl.AnnotatedMask("nodule"), fl.IntensityFeatures("nodule"), LogisticRegression()
    model, scan = fitted(make_pipeline(*steps), data), data.images[0]
    np.save(tmp_path / "ct.npy", scan.pixels)
    for name in ("nodule", "lung"):
        np.save(tmp_path / f"{name}.npy", scan.annotations[name])
    rows = pd.DataFrame({"image": "ct.npy", "nodule_mask": ["nodule.npy", "lung.npy"]})
    rows.to_csv(tmp_path / "manifest.csv", index=False)
    tables = [
        fl.predict(model, tmp_path / "manifest.csv", by_scan=by_scan, any_image=True)
        for by_scan in (False, True)
    ]
    assert tables[0]["probability_lesion"].nunique() == 2
    assert tables[1]["status"].tolist() == ["several regions"]
    assert tables[1]["label"].isna().all()


def test_a_pooler_scores_survival_by_concordance():
    data = fl.make_phantoms(16, 4, size=48, sample="scan", survival=True, random_state=0)
    model = make_pipeline(fl.IntensityFeatures(None), fl.CoxModel(alpha=1))
    pooler = fl.SlicePooler(model, sample="scan").fit(data.images, data.target)
    expected = fl.concordance_index(data.target, pooler.predict(data.images))
    assert pooler.score(data.images, data.target) == pytest.approx(expected)


@pytest.mark.filterwarnings("error::featurelung.FeaturelungWarning")
def test_another_hospital_gives_folders_with_a_seg_and_names_its_site(tmp_path):
    data = fl.make_phantoms(12, 4, size=48, sample="scan", random_state=0)
    harmonised = fl.ComBat(fl.IntensityFeatures("nodule"))
    model = fitted(make_pipeline(fl.AnnotatedMask("nodule"), harmonised, fl.ELMClassifier()), data)
    expected = []
    for number, scan in enumerate(data.images[:4]):
        folder = tmp_path / f"p{number}"
        write_series(
            folder / "ct", scan.pixels + 30, series=f"1.2.{number}", PatientID=f"p{number}"
        )
        drawn = fl.read_scan(folder / "ct", masks={"nodule": scan.annotations["nodule"]})
        fl.write_masks([drawn], folder, format="seg")
        known = {"annotations": scan.annotations, "metadata": {"site": "east"}, "units": "hu"}
        expected.append(fl.LungImage(scan.pixels + 30, **known))
    with pytest.warns(fl.DataWarning, match="from only 4 patients") as shown:
        table = fl.predict(model, tmp_path, adapt=True, site="east", any_image=True)
    assert len(shown) == 1
    assert set(table["nodule_label"]) == {"nodule"}
    model[1].adapt(model[0].transform(expected))
    np.testing.assert_allclose(
        table["probability_lesion"], model.predict_proba(expected)[:, 1], 1e-5
    )
