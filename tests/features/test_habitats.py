import joblib
import numpy as np
import pandas as pd
import pytest
from helpers import dice
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import StandardScaler

import featurelung as fl

DARK, MIDDLE, BRIGHT = -700, -300, 50


def tumour(*means, seed=0, noises=None, width=8, patient=None):
    """Return a scan whose tumour is a row of blocks of these densities."""
    rng = np.random.default_rng(seed)
    noises = noises or [20] * len(means)
    blocks = [rng.normal(m, n, (4, 8, width)) for m, n in zip(means, noises, strict=True)]
    pixels = np.concatenate(blocks, axis=2)
    masks = {"tumour": np.pad(np.ones(pixels.shape, bool), 1)}
    return fl.LungImage(np.pad(pixels, 1), masks=masks, units="hu", spacing=1, patient=patient)


def block(image, number, width=8):
    mask = np.zeros(image.shape, bool)
    mask[..., 1 + number * width : 1 + (number + 1) * width] = True
    return mask & image.masks["tumour"]


def by_mean(**settings):
    return fl.Habitats("tumour", features=["tumour_intensity_mean"], **settings)


TRAINING = [tumour(BRIGHT, DARK, MIDDLE, seed=seed) for seed in range(3)]


@pytest.mark.parametrize("seed", range(3))
def test_habitats_split_the_region_and_run_from_dark_to_bright(seed):
    habitats = by_mean(random_state=seed).fit(TRAINING)
    (image,) = habitats.transform([tumour(MIDDLE, BRIGHT, DARK, seed=9)])
    masks = [image.masks[name] for name in habitats.mask_names]
    assert habitats.mask_names == ["tumour_habitat1", "tumour_habitat2", "tumour_habitat3"]
    np.testing.assert_array_equal(np.sum(masks, axis=0), image.masks["tumour"])
    assert all(dice(mask, block(image, k)) > 0.8 for mask, k in zip(masks, (2, 0, 1), strict=True))
    np.testing.assert_allclose(habitats.centres_[:, 0], [DARK, MIDDLE, BRIGHT], atol=50)


@pytest.mark.parametrize("extractor", [None, fl.GLCMFeatures(features=["joint_entropy"])])
def test_texture_alone_can_make_a_habitat(extractor):
    scans = [tumour(MIDDLE, MIDDLE - 10, noises=(1, 200), seed=seed) for seed in range(3)]
    image = fl.Habitats("tumour", 2, extractor=extractor).fit_transform(scans)[0]
    assert dice(image.masks["tumour_habitat1"], block(image, 1)) > 0.85


def test_the_order_of_the_training_images_changes_nothing():
    first, second = (fl.Habitats("tumour").fit(scans) for scans in (TRAINING, TRAINING[::-1]))
    np.testing.assert_allclose(first.centres_, second.centres_)


def test_a_patient_with_many_or_large_scans_weighs_no_more():
    others = [tumour(DARK, patient="a"), tumour(BRIGHT, patient="b")]
    large = [tumour(-150, width=40, seed=seed, patient="c") for seed in range(4)]
    centres = by_mean(n_habitats=2).fit(others + large).centres_[:, 0]
    np.testing.assert_allclose(centres, [DARK, (BRIGHT - 150) / 2], atol=5)


def test_a_refit_or_a_saved_copy_gives_its_own_masks(tmp_path):
    habitats, scan = by_mean(), tumour(MIDDLE)
    with pytest.raises(NotFittedError):
        habitats.transform([scan])
    (before,) = habitats.fit(TRAINING).transform([scan])
    joblib.dump(habitats, tmp_path / "habitats.joblib")
    (after,) = habitats.fit([tumour(MIDDLE, 0, 300)]).transform([scan])
    (loaded,) = joblib.load(tmp_path / "habitats.joblib").transform([scan])
    whole = scan.masks["tumour"]
    assert (after.masks["tumour_habitat1"] == whole).all()
    assert all((image.masks["tumour_habitat2"] == whole).all() for image in (before, loaded))


def measurers(names):
    members = [
        ("volume", fl.VolumeFeatures()),
        ("shape", fl.MorphologyFeatures(features=["volume"])),
        ("intensity", fl.IntensityFeatures()),
    ]
    yield fl.ExtractorUnion(members, regions=names, maps=[fl.MeanFilter(3)])
    yield make_union(*(clone(m).set_params(region=name) for _, m in members for name in names))


@pytest.mark.parametrize("measurer", list(measurers(by_mean().mask_names)))
def test_a_lacking_habitat_has_no_size_and_the_training_median(measurer):
    model = make_pipeline(by_mean(), clone(measurer)).set_output(transform="pandas")
    training = model.fit(TRAINING).transform(TRAINING)
    table = model.transform([tumour(MIDDLE, BRIGHT), tumour(-950, MIDDLE)])
    assert np.isfinite(table).all(axis=None)
    lacking = table.iloc[0].filter(like="habitat1")
    assert not lacking.filter(like="volume").any()
    assert lacking.filter(like="intensity").to_dict() == pytest.approx(
        training.filter(like="habitat1_intensity").median().to_dict()
    )


def test_gaps_stay_where_they_are_asked_for_or_are_no_habitats():
    habitats = by_mean().fit(TRAINING)
    training, lacking = habitats.transform(TRAINING), habitats.transform([tumour(BRIGHT)])
    with_gaps = fl.IntensityFeatures("tumour_habitat1", on_empty="nan").fit(training)
    assert np.isnan(with_gaps.transform(lacking)).all()
    with pytest.warns(fl.DataWarning, match="lack a habitat"):
        fl.IntensityFeatures("tumour_habitat1").fit(training + lacking)
    nothing = {"tumour": block(TRAINING[0], 9)}
    empty = fl.LungImage(TRAINING[0].pixels, masks=nothing, units="hu")
    with pytest.warns(UserWarning, match="tumour mask is empty"):
        assert np.isnan(fl.IntensityFeatures("tumour").fit(training).transform([empty])).all()
    of_a_habitat = fl.IntensityFeatures("tumour_habitat1").fit(training)
    with pytest.warns(UserWarning, match="habitat1 mask is empty"):
        assert np.isnan(of_a_habitat.transform(habitats.transform([empty]))).all()
    assert np.isfinite(of_a_habitat.transform(lacking)).all()


@pytest.mark.filterwarnings("ignore::featurelung.DataWarning")
def test_a_scan_whose_whole_region_is_empty_has_that_status():
    def drawn(image, mask):
        return fl.LungImage(image.pixels, annotations={"tumour": mask}, units="hu", spacing=1)

    scans = [drawn(image, image.masks["tumour"]) for image in TRAINING]
    scans.append(drawn(TRAINING[0], block(TRAINING[0], 9)))
    steps = fl.AnnotatedMask("tumour"), by_mean(), fl.IntensityFeatures("tumour_habitat1")
    model = make_pipeline(*steps, LogisticRegression()).fit(scans[:3], [0, 1, 1])
    for table in (
        fl.predict(model, scans, any_image=True),
        fl.extract(clone(model[:-1]), scans, any_image=True),
    ):
        assert list(table["status"]) == ["ok", "ok", "ok", "empty region"]


@pytest.mark.filterwarnings("ignore:Some scans lack")
def test_evaluate_learns_them_in_each_fold_from_its_training_patients(monkeypatch):
    labels = np.arange(12) % 2
    scans = [
        tumour(*[DARK, MIDDLE, BRIGHT][label:], seed=seed, width=4, patient=str(seed))
        for seed, label in enumerate(labels)
    ]
    habitats, seen, fit = by_mean(), [], fl.Habitats.fit
    monkeypatch.setattr(
        fl.Habitats, "fit", lambda self, X, y=None: seen.append(len(X)) or fit(self, X, y)
    )
    members = [("volume", fl.VolumeFeatures()), ("glcm", fl.GLCMFeatures(features=["contrast"]))]
    features = fl.ExtractorUnion(members, regions=habitats.mask_names)
    model = make_pipeline(habitats, features, StandardScaler(), LogisticRegression())
    data = fl.Dataset(scans, pd.DataFrame({"label": labels, "patient": [s.patient for s in scans]}))
    result = fl.evaluate(model, data, cv=3, positive=1)
    assert seen[:3] == [8, 8, 8]
    # The darkest habitat's volume tells the classes apart, and the contrasts are noise.
    assert (result.predictions["predicted"] == result.predictions["label"]).mean() > 0.8


def test_slices_have_habitats_too():
    slices = [part for scan in TRAINING for part in scan.slices()]
    images = by_mean().fit_transform(slices)
    assert not images[0].masks["tumour_habitat1"].any()
    assert dice(images[2].masks["tumour_habitat1"], block(images[2], 1)) > 0.8


def test_what_cannot_be_clustered_is_said():
    flat = [tumour(MIDDLE, noises=[0])]
    with pytest.warns(fl.DataWarning, match="only 1 kinds of window"):
        (image,) = fl.Habitats("tumour").fit_transform(flat)
    assert (image.masks["tumour_habitat1"] == image.masks["tumour"]).all()
    with pytest.raises(ValueError, match="nothing to learn"):
        fl.Habitats("tumour").fit(TRAINING[0].slices()[:1])
    with pytest.raises(ValueError, match="tumour_intensity_mean"):
        fl.Habitats("tumour", features=["mean"]).fit(TRAINING)
    with pytest.raises(ValueError, match="has no maps"):
        fl.Habitats("tumour", extractor=fl.ShapeFeatures()).fit(TRAINING)
    with pytest.raises(ValueError, match="is 2D"):
        by_mean().fit(TRAINING).transform(TRAINING[0].slices())[2].load().mask("tumour_habitat1")
