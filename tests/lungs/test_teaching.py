import joblib
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.pipeline import make_pipeline

import featurelung as fl


def finder(*first, **settings):
    classifier = fl.LogitBoostClassifier(10, 0.6, 4)
    pixels = fl.PixelSegmenter("lesion", classifier=classifier, **settings)
    return make_pipeline(fl.AnnotatedMask("lung"), *first, pixels)


class DenseLung(fl.Segmenter):
    def _segment(self, image):
        return {"lesion": image.pixels > -700}


@pytest.fixture(scope="module")
def data():
    return fl.make_phantoms(6, 2, size=64, random_state=0)


def test_each_score_is_that_of_a_model_without_the_patient(data):
    result = fl.teach(finder(DenseLung()), data, cv=6)
    scores = result.scores.set_index("patient")
    assert list(scores["dice"].notna()) == [False, True] * 3
    is_held = data.patients == "phantom003"
    model = finder(DenseLung()).fit(data.subset(~is_held).images)
    for column, steps in (("dice", model), ("earlier_dice", model[:-1])):
        found = steps.transform(data.subset(is_held).images)
        expected = fl.segmentation_metrics(found, region="lesion")["dice"]
        assert scores.loc["phantom003", column] == pytest.approx(expected)
    assert f"Dice {scores['dice'].mean():.3f} on 3 held-out" in str(result)
    assert f"given scores {scores['earlier_dice'].mean():.3f}" in str(result)


def test_it_says_if_the_model_replaces_a_mask_that_scores_higher(data):
    result = fl.teach(finder(), data, cv=2)
    for earlier_dice, is_said in ((0.0, False), (1.0, True)):
        rival = fl.Teaching(result.model, result.scores.assign(earlier_dice=earlier_dice))
        assert ("use it instead" in str(rival)) == is_said


def test_test_rows_are_scored_and_never_learnt_from(data):
    marked = fl.Dataset(data.images, data.frame.assign(split=["train"] * 8 + ["test"] * 4))
    result = fl.teach(finder(), marked)
    assert list(result.scores["patient"]) == ["phantom004", "phantom005"]
    expected = finder().fit(data.images[:8])[-1].classifiers_
    assert joblib.hash(result.model[-1].classifiers_) == joblib.hash(expected)


@pytest.mark.parametrize(
    ("split", "cause"), [(["test"] * 12, "Every row"), (["train"] * 11 + ["test"], "phantom005")]
)
def test_splits_that_cannot_be_used(data, split, cause):
    with pytest.raises(ValueError, match=cause):
        fl.teach(finder(), fl.Dataset(data.images, data.frame.assign(split=split)))


def test_undrawn_slices_are_not_scored():
    scans = []
    for scan in fl.make_phantoms(4, 12, sample="scan", size=48, random_state=0).images[1::2]:
        lung, lesion = scan.annotations["lung"], scan.annotations["lesion"]
        level = np.arange(12)[:, None, None] == lesion.sum(axis=(1, 2)).argmax()
        drawn = {"lung": lung, "lesion": lesion & level}
        scans.append(
            fl.LungImage(scan.pixels, annotations=drawn, spacing=scan.spacing, patient=scan.patient)
        )
    result = fl.teach(finder(labelled="slices"), scans)
    assert (result.scores["found_pixels"] < 1.5 * result.scores["drawn_pixels"]).all()
    assert "not scored: look at whole scans" in str(result)


def test_one_patient_gives_a_model_and_no_score(data):
    with pytest.warns(fl.SafeguardWarning, match="could not be scored"):
        result = fl.teach(finder(), data.images[2:4])
    assert result.scores.empty
    assert "not scored" in str(result)
    assert result.model.transform(data.images[2:3])[0].masks["lesion"].any()


def test_saved_files(data, tmp_path):
    ids = np.repeat(["=1+1", "../a", "..\\a", "b", "c", "d"], 2)
    result = fl.teach(finder(), fl.Dataset(data.images, data.frame.assign(patient=ids)), cv=2)
    result.save(tmp_path)
    table = pd.read_csv(tmp_path / "scores.csv")
    assert not table["patient"].str.startswith("=").any()
    assert sorted(table["overlay"]) == sorted(path.name for path in tmp_path.glob("overlays/*"))
    assert Image.open(tmp_path / "overlays" / table["overlay"][0]).width == 2 * 512
    models = joblib.load(tmp_path / "segmenter.joblib"), result.model
    np.testing.assert_array_equal(*(m.transform(data.images)[2].masks["lesion"] for m in models))


def test_bad_arguments(data):
    with pytest.raises(ValueError, match="ends in one"):
        fl.teach(fl.OtsuLungMask(), data)
    with pytest.raises(ValueError, match="cv must"):
        fl.teach(finder(), data, cv=1)


def test_a_fold_without_background_strokes_is_left_out_and_named(data):
    images = []
    for number, image in enumerate(data.images[2:8:4]):
        lung, lesion = image.annotations["lung"], image.annotations["lesion"]
        drawn = {"lung": lung, "lesion": lesion} | ({"background": ~lesion} if number else {})
        images.append(fl.LungImage(image.pixels, annotations=drawn, patient=image.patient))
    with pytest.warns(fl.SafeguardWarning, match="fold is not scored.*background"):
        result = fl.teach(finder(), images)
    assert list(result.scores["patient"]) == ["phantom001"]
    assert "Only painted pixels" in str(result)
