import pickle

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline

import featurelung as fl
from featurelung.metrics.agreement import intraclass_correlation

RADIUS = np.linalg.norm(np.indices((24, 24, 24)) - 12, axis=0)
FEATURES = fl.ExtractorUnion(
    [
        ("shape", fl.MorphologyFeatures("ball", features=["volume"])),
        ("intensity", fl.IntensityFeatures("ball")),
    ]
)


def balls(second=lambda index, size: None):
    rng, images = np.random.default_rng(0), []
    for index, size in enumerate(np.linspace(5, 10, 12)):
        pixels = np.where(size > RADIUS, -100 * (index % 4), -900) + rng.normal(0, 10, RADIUS.shape)
        sizes = {"ball": size, "again": second(index, size)}
        outlines = {name: own > RADIUS for name, own in sizes.items() if own}
        images.append(fl.LungImage(pixels, annotations=outlines, spacing=1))
    return images


def model(*steps, **settings):
    return make_pipeline(fl.AnnotatedMask("ball"), *steps, fl.StableFeatures(FEATURES, **settings))


def test_keeps_the_stable_columns_with_their_names():
    images = balls()
    fitted = pickle.loads(pickle.dumps(model().fit(images)))
    names = set(fitted[-1].get_feature_names_out())
    assert names > {"ball_morphology_volume", "ball_intensity_median"}
    assert "ball_intensity_minimum" not in names
    plain = make_pipeline(fl.AnnotatedMask("ball"), FEATURES).fit_transform(images)
    np.testing.assert_array_equal(fitted.transform(images), plain[:, fitted[-1].support_])


@pytest.mark.parametrize("region", [None, "ball"])
def test_the_outline_changes_after_resampling_and_before_trimming(region):
    steps = fl.Resampler(spacing=1.5), fl.ResegmentMask("ball", (-600, None))
    expected = fl.check_features(
        make_pipeline(fl.AnnotatedMask("ball"), *steps, FEATURES), balls(), "ball"
    )
    np.testing.assert_allclose(model(*steps, region=region).fit(balls())[-1].icc_, expected["icc"])


def test_a_second_reader_is_compared_where_there_is_one():
    settings = {"region": "ball", "second_reader": "again"}
    images = balls(lambda index, size: size + 1 if index % 2 else None)
    drawn = images[1::2]
    tables = [
        FEATURES.fit_transform(
            [fl.LungImage(i.pixels, masks={"ball": i.annotations[name]}, spacing=1) for i in drawn]
        )
        for name in ("ball", "again")
    ]
    icc = model(min_icc=0.1, **settings).fit(images)[-1].icc_
    np.testing.assert_allclose(icc, intraclass_correlation(np.array(tables)))
    # The same images with another second outline must not be answered from the cache.
    assert set(model(**settings).fit(balls(lambda index, size: size))[-1].icc_) == {1}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"second_reader": "again"}, "needs region="),
        ({"region": "ball", "second_reader": "again"}, "'again' annotation, but got 0"),
        ({"min_icc": 1}, "No feature reaches min_icc"),
        ({"region": "cube"}, "no 'cube' mask"),
    ],
)
def test_what_cannot_be_judged_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        model(**settings).fit(balls())
