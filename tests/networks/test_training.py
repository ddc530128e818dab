import cv2
import joblib
import numpy as np
import pytest
from helpers import WITHOUT_EXTRAS, run_python
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import featurelung as fl
from featurelung.networks.augmentation import Example, _paste_tumour
from featurelung.networks.framing import ct_view

pytest.importorskip("torch")
onnx = pytest.importorskip("onnx")


def assert_predicts_alike_without_torch(model, X, folder):
    joblib.dump((model, X), folder / "saved.joblib")
    script = (
        "import joblib; model, X = joblib.load('saved.joblib'); joblib.dump(model.predict_proba(X),"
        " 'out')"
    )
    run_python("-c", WITHOUT_EXTRAS + script, cwd=folder)
    np.testing.assert_allclose(joblib.load(folder / "out"), model.predict_proba(X), atol=1e-6)


def test_fine_tuning_a_new_region_inside_a_pipeline(phantoms, tmp_path):
    images = [
        fl.LungImage(
            image.pixels,
            annotations={"lung": image.annotations["lung"], "bone": image.pixels > 200},
            patient=image.patient,
        )
        for image in phantoms.images
    ]
    segmenter = fl.DeepLabSegmenter(
        regions=("bone", "lung"),
        epochs=3,
        image_size=128,
        augment=False,
        learning_rate=3e-4,
        random_state=0,
    )
    with pytest.raises(NotFittedError):
        segmenter.transform(images)
    pipeline = make_pipeline(segmenter, fl.GLCMFeatures(), fl.ELMClassifier()).fit(
        images, phantoms.target
    )
    assert set(segmenter.transform(images)[0].masks) == {"bone", "lung"}
    assert fl.segmentation_metrics(segmenter.transform(images))["dice"] > 0.85
    assert segmenter.history_[-1]["loss"] < segmenter.history_[0]["loss"]
    assert len(segmenter.validation_patients_) == 2
    assert_predicts_alike_without_torch(pipeline, images[:3], tmp_path)


def test_a_scan_teaches_with_its_slices():
    scans = fl.make_phantoms(3, 4, size=64, sample="scan", random_state=0).images
    slices, is_held = fl.SegNetSegmenter(epochs=1)._annotated(scans, None, ["lung"], 0)
    lungs = np.concatenate([scan.annotations["lung"] for scan in scans])
    assert np.array_equal([image.annotations["lung"] for image in slices], lungs)
    assert sorted(is_held.reshape(3, 4).sum(axis=1)) == [0, 0, 4]


def test_tumours_are_pasted_inside_the_lung(phantoms):
    image, rng = phantoms.images[0], np.random.default_rng(0)
    lung, view = image.annotations["lung"], ct_view(image.pixels, "hu", 160)
    tumour = np.zeros(lung.shape, np.uint8)
    cv2.circle(tumour, np.argwhere(lung)[lung.sum() // 2, ::-1].tolist(), 5, 1, -1)
    donor = Example.of(view, {"lung": lung, "tumour": tumour}, None)
    donor.pixels[donor.targets["tumour"] > 0] = 230
    healthy = Example.of(view, {"lung": lung, "tumour": 0 * tumour}, None).unpack()
    for _ in range(20):
        pixels, targets = _paste_tumour(healthy, donor, rng)
        assert (targets["tumour"] <= targets["lung"] + 1e-6).all()
        assert np.median(pixels[targets["tumour"] > 0.5]) > 0.7


def test_training_from_scratch_and_refitting(phantoms, tmp_path):
    segmenter = fl.UNetSegmenter(
        weights=None, width=0.25, image_size=32, epochs=40, learning_rate=3e-3, random_state=0
    )
    before = segmenter.fit_transform(phantoms.images)
    score = fl.segmentation_metrics(before)["dice"]
    assert score > 0.8
    (tmp_path / "mine.onnx").write_bytes(segmenter.weights_)
    assert (
        fl.segmentation_metrics(
            fl.UNetSegmenter(weights=tmp_path / "mine.onnx").transform(phantoms.images)
        )["dice"]
        == score
    )
    after = segmenter.set_params(epochs=1).fit_transform(phantoms.images)
    assert fl.segmentation_metrics(after)["dice"] < score == fl.segmentation_metrics(before)["dice"]


def test_three_stage_trains_all_four_networks(phantoms, tmp_path):
    segmenter = fl.ThreeStageLungMask(epochs=1, learning_rate=1e-5, random_state=0).fit(
        phantoms.images[:8]
    )
    assert set(segmenter.history_) == {"gate", "binariser", "refiner", "checker"}
    segmenter.save_weights(tmp_path)
    assert (
        fl.segmentation_metrics(
            fl.ThreeStageLungMask(weights=tmp_path).transform(phantoms.images[8:])
        )["dice"]
        > 0.85
    )


@pytest.mark.parametrize(
    ("kind", "n_classes"),
    [("mask", 2), ("otsu", 2), ("foreground", 2), ("kmeans2", 2), ("kmeans3", 3)],
)
def test_three_stage_training_data(phantoms, kind, n_classes):
    from featurelung.segmentation.three_stage_inputs import lessons

    labels = [
        labels
        for image in phantoms.images
        for _, labels in lessons(kind, 0, image.load())["binariser"]
    ]
    assert np.unique(labels).tolist() == list(range(n_classes))


@pytest.mark.parametrize("side", [64, "free"])
def test_a_users_own_onnx_file(phantoms, tmp_path, side):
    def write(threshold):
        model = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["" : 18]>
            dark (float[1, 1, {side}, {side}{"2" * (side == "free")}] image)
            => (float[1, 1, h, w] logits) {{
                threshold = Constant <value = float {{{threshold}}}> ()
                logits = Sub(threshold, image)
            }}""")
        onnx.save(model, tmp_path / "own.onnx")

    image, segmenter = (
        phantoms.images[0],
        fl.DeepLabSegmenter(regions=("lung",), weights=tmp_path / "own.onnx"),
    )
    write(0.5)
    assert fl.segmentation_metrics(segmenter.fit_transform([image]))["sensitivity"] > 0.9
    write(-1.0)
    assert segmenter.transform([image])[0].masks["lung"].any()
    assert not segmenter.fit_transform([image])[0].masks["lung"].any()
    with pytest.raises(ValueError, match=r"not \(1, 2, height, width\)"):
        _ = segmenter.set_params(regions=("lung", "lesion")).fit_transform([image])[0].masks


@pytest.mark.parametrize(
    ("segmenter", "message"),
    [
        (fl.DeepLabSegmenter(weights=None), "needs epochs > 0"),
        (fl.DeepLabSegmenter(width=1), "weights were trained with 0.25"),
        (fl.DeepLabSegmenter(regions=("heart",)), "These weights find"),
        (fl.DeepLabSegmenter(regions=("heart",), epochs=1), "heart_mask column"),
        (fl.DeepLabSegmenter(weights=__file__), "not an ONNX model"),
        (fl.ThreeStageLungMask(training_data="otsu"), "needs epochs > 0"),
    ],
)
def test_settings_that_cannot_work_are_explained(phantoms, segmenter, message):
    with pytest.raises(ValueError, match=message):
        segmenter.fit(phantoms.images)


@pytest.mark.parametrize("kind", [fl.CNNClassifier, fl.AttentionLSTMClassifier])
def test_image_classifiers_learn(kind, tmp_path):
    data = fl.make_phantoms(60, 2, size=96, random_state=0)
    images = fl.AnnotatedMask("lung").transform(data.images)
    model = kind(
        crop=True,
        width=0.25,
        image_size=48,
        epochs=30,
        batch_size=8,
        dropout=0.1,
        class_weight="balanced",
        random_state=0,
    )
    model.fit(images[:96], data.target[:96])
    assert model.score(images[96:], data.target[96:]) > 0.8
    assert 5 < len(model.validation_patients_) < 15
    assert "validation_loss" in model.history_[-1]
    assert_predicts_alike_without_torch(model, images[:4], tmp_path)


def test_an_image_classifier_takes_whole_scans():
    data = fl.make_phantoms(6, 6, size=64, sample="scan", random_state=0)
    scans = fl.AnnotatedMask("lung").transform(data.images)
    model = fl.CNNClassifier(width=0.1, image_size=36, epochs=1, random_state=0)
    logits = np.log(model.fit(scans, data.target).predict_proba(scans))
    slices = [image for image in scans[0].slices() if image.masks["lung"].any()]
    with pytest.raises(fl.ImageError, match="whole scans"):
        model.predict(slices)
    model.ndim_ = 2
    areas = [image.masks["lung"].sum() for image in slices]
    expected = np.average(np.diff(np.log(model.predict_proba(slices)))[:, 0], weights=areas)
    assert logits.shape == (6, 2)
    assert np.diff(logits[0])[0] == pytest.approx(expected, abs=1e-5)


def test_the_ablations_settings_are_parameters(phantoms):
    settings = {
        "kernel_size": 2,
        "pooling": "average",
        "activation": "elu",
        "loss": "squared_error",
        "optimizer": "adamax",
    }
    first, second = (
        fl.CNNClassifier(
            region=None, width=0.1, image_size=32, epochs=2, random_state=0, **settings
        ).fit(phantoms.images, phantoms.target)
        for _ in range(2)
    )
    assert first.history_ == second.history_
    assert first.history_[0]["loss"] == pytest.approx(0.25, abs=0.15)


def test_hybrid_is_the_mean_of_its_networks(tmp_path):
    rng = np.random.default_rng(0)
    y = np.arange(240) % 3
    X = rng.normal(size=(240, 90)) + 1.5 * rng.normal(size=(3, 90))[y]
    model = fl.HybridSqueezeNetClassifier(width=0.25, epochs=30, random_state=0).fit(
        X[:180], y[:180], np.arange(180) // 6
    )
    assert model.score(X[180:], y[180:]) > 0.9
    assert_predicts_alike_without_torch(model, X[:5], tmp_path)
    together, both, alone = model.predict_proba(X), model.weights_, []
    for name in both:
        model.weights_ = {name: both[name]}
        alone.append(model.predict_proba(X))
        assert model.score(X[180:], y[180:]) > 0.6
    np.testing.assert_allclose(together, np.mean(alone, axis=0), atol=1e-9)
