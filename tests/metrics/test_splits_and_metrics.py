import itertools

import numpy as np
import pytest
from sklearn import metrics
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier

import featurelung as fl
from featurelung.evaluation.audit.images import thumbnail


@pytest.mark.parametrize("n_patients", [5, 12, 40, 300])
@pytest.mark.parametrize("train_size", [0.5, 0.7])
def test_holdout_keeps_patients_apart(n_patients, train_size):
    patients = np.repeat(np.arange(n_patients), np.random.default_rng(0).integers(3, 9, n_patients))
    y, splitter = patients % 2, fl.PatientHoldout(train_size, 4, random_state=0)
    splits = list(splitter.split(patients[:, None], y, patients))
    assert (
        len({tuple(train) for train, _ in splits})
        == splitter.get_n_splits(patients[:, None], y, patients)
        == 4
    )
    for train, test in splits:
        assert sorted([*train, *test]) == list(range(len(y)))
        assert not set(patients[train]) & set(patients[test])
        assert set(y[train]) == set(y[test]) == {0, 1}
        if n_patients > 5:
            assert len(train) / len(y) == pytest.approx(train_size, abs=0.03)
            assert y[train].mean() == pytest.approx(y.mean(), abs=0.04)
    np.testing.assert_array_equal(
        next(splitter.split(patients[:, None], y, patients))[0], splits[0][0]
    )


def test_holdout_with_one_huge_patient_repeats_nothing():
    patients = np.repeat(list("abcd"), [100, 30, 20, 10])
    splitter = fl.PatientHoldout(0.5, 50)
    sizes = [len(train) for train, _ in splitter.split(np.zeros((160, 1)), None, patients)]
    possible = [sum(c) for n in (2, 3) for c in itertools.combinations([100, 30, 20, 10], n)]
    assert sorted(sizes) == sorted(possible)
    assert sizes[0] == 60
    assert splitter.get_n_splits(np.zeros((160, 1)), None, patients) == 10


def test_holdout_reads_patients_from_records_or_says_how_to_get_them(phantoms):
    ((train, test),) = fl.PatientHoldout().split(phantoms.images, phantoms.target)
    assert not set(phantoms.patients[train]) & set(phantoms.patients[test])
    with pytest.raises(ValueError, match="group_similar"):
        list(fl.PatientHoldout().split([image.pixels for image in phantoms.images]))
    with pytest.raises(ValueError, match="train_size"):
        list(fl.PatientHoldout(70).split(phantoms.images))


def test_group_similar_joins_copies_and_neighbours(phantoms):
    groups = fl.group_similar(
        [image.pixels for image in phantoms.images] + [phantoms.images[0].pixels * 0.1 + 200]
    )
    assert groups[0] == groups[-1]
    assert np.mean(groups[:-1:2] == groups[1::2]) >= 0.8
    assert len(set(groups)) > 5


def test_group_similar_on_real_images(real_data):
    data = fl.load_dataset(real_data / "lung-ct-cancer")
    X = [thumbnail(image.pixels) for image in data.images]
    scores = cross_val_score(
        KNeighborsClassifier(1),
        X,
        data.target,
        groups=fl.group_similar(data.images),
        cv=GroupKFold(),
        scoring="balanced_accuracy",
    )
    assert scores.mean() <= 0.75
    assert (
        np.bincount(fl.group_similar(fl.load_dataset(real_data / "chest-xray-tb").images)).max()
        < 10
    )


@pytest.mark.parametrize("n_classes", [2, 4])
def test_classification_metrics_equal_scikit_learn(n_classes):
    rng = np.random.default_rng(0)
    y = rng.integers(0, n_classes, 300)
    scores = rng.integers(1, 6, (300, n_classes)) + 2.0 * np.eye(n_classes)[y]
    scores /= scores.sum(axis=1, keepdims=True)
    predicted, average = scores.argmax(axis=1), "binary" if n_classes == 2 else "macro"
    ours = fl.classification_metrics(y, predicted, scores)
    expected = {
        "accuracy": metrics.accuracy_score(y, predicted),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, predicted),
        "sensitivity": metrics.recall_score(y, predicted, average=average),
        "precision": metrics.precision_score(y, predicted, average=average),
        "f1": metrics.f1_score(y, predicted, average=average),
        "mcc": np.mean(
            [metrics.matthews_corrcoef(y == k, predicted == k) for k in range(n_classes)]
        ),
        "specificity": np.mean(
            [np.mean(predicted[y != k] != k) for k in range(n_classes == 2, n_classes)]
        ),
        "auc": metrics.roc_auc_score(
            y, scores[:, 1] if n_classes == 2 else scores, multi_class="ovr"
        ),
    }
    assert {name: ours[name] for name in expected} == pytest.approx(expected)


def test_the_positive_class_is_the_disease():
    truth, predicted = ["covid", "covid", "normal"], ["covid", "normal", "normal"]
    ours = fl.classification_metrics(truth, predicted, [0.1, 0.6, 0.9])
    assert (ours["sensitivity"], ours["specificity"], ours["auc"]) == (0.5, 1, 1)
    assert fl.classification_metrics(truth, predicted, [0.9, 0.4, 0.1], positive="covid") == ours
    assert fl.classification_metrics(truth, predicted, positive="normal")["sensitivity"] == 1
    assert np.isnan(fl.classification_metrics(["normal"], ["normal"])["sensitivity"])


def test_segmentation_metrics_worked_examples():
    ours = fl.segmentation_metrics(np.array([[0] * 8 + [1, 1]]), np.array([[0] * 6 + [1, 1, 0, 1]]))
    names = ("global_accuracy", "mean_accuracy", "mean_iou", "weighted_iou", "dice", "iou")
    assert [ours[name] for name in names] == pytest.approx(
        [0.7, 0.625, 0.4583, 0.5833, 0.4, 0.25], abs=5e-5
    )
    square = np.pad(np.ones((100, 100)), 206)
    assert fl.segmentation_metrics(square, np.roll(square, 3, axis=0))["mean_boundary_f1"] == 1
    assert (
        fl.segmentation_metrics(square, np.roll(square, (7, 7), axis=(0, 1)))["boundary_f1"] < 0.2
    )
    assert fl.segmentation_metrics(square * 0, square * 0)["dice"] == 1


def test_patient_dice_pools_within_a_patient():
    full, empty = np.ones((4, 4)), np.zeros((4, 4))
    ours = fl.segmentation_metrics([full, full, full], [full, empty, full], groups=["a", "a", "b"])
    assert (ours["patient_dice"], ours["dice"]) == pytest.approx(((2 / 3 + 1) / 2, 0.8))


def test_segmentation_metrics_of_scans_pool_their_slices():
    truth, predicted = np.random.default_rng(0).random((2, 4, 20, 20)) > 0.5
    truth[0] = predicted[0] = False
    whole = fl.segmentation_metrics([truth], [predicted])
    assert whole["dice"] == 2 * np.sum(truth & predicted) / (truth.sum() + predicted.sum())
    assert whole["boundary_f1"] == fl.segmentation_metrics(truth[1:], predicted[1:])["boundary_f1"]
    scans = fl.make_phantoms(2, 4, size=64, sample="scan", random_state=0).images
    assert fl.segmentation_metrics(fl.AnnotatedMask().transform(scans))["patient_dice"] == 1


@pytest.mark.parametrize(
    ("ill", "well"),
    [
        ("benign", "normal"),
        ("Malignant cases", "Normal cases"),
        ("CT_COVID", "CT_NonCOVID"),
        ("covid", "covid_negative"),
        ("Mass", "NoFinding"),
        ("abnormal", "normal"),
        (1.0, 0.0),
        ("b", "a"),
    ],
)
def test_usual_names_of_the_negative_class(ill, well):
    assert fl.classification_metrics([ill, well], [ill, ill])["sensitivity"] == 1
