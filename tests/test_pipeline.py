import os
import pickle

import joblib
import numpy as np
import pytest
import sklearn
from helpers import WITHOUT_EXTRAS, count_calls, run_python
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline, make_union

import featurelung as fl
from featurelung.io import files


def design_search(**options):
    pipeline = Pipeline(
        [
            ("units", fl.HounsfieldCalibrator()),
            ("segment", fl.DeepLabSegmenter()),
            ("denoise", fl.ImprovedWienerFilter()),
            (
                "features",
                make_union(
                    fl.MRELBPFeatures(),
                    fl.GLCMFeatures(region="lesion"),
                    fl.ShapeFeatures(region="lesion"),
                ),
            ),
            ("select", fl.GeneticSelector(n_generations=3, random_state=0)),
            ("classify", fl.ELMClassifier(random_state=0)),
        ]
    )
    holdout = fl.PatientHoldout(train_size=0.7, random_state=0)
    return GridSearchCV(
        pipeline, {"classify__n_hidden": [100, 200]}, cv=holdout, error_score="raise", **options
    )


def test_a_search_segments_each_image_once_and_runs_alike_everywhere(study, monkeypatch):
    data = fl.load_dataset(study)
    segmentations = count_calls(monkeypatch, fl.DeepLabSegmenter, "_segment")
    serial = design_search().fit(data.images, data.target, select__groups=data.patients)
    assert len(segmentations) == len(data.images)
    others = [design_search(n_jobs=2).fit(data.images, data.target, select__groups=data.patients)]
    with sklearn.config_context(enable_metadata_routing=True):
        others.append(design_search().fit(data.images, data.target, groups=data.patients))
    tabular = design_search()
    tabular.estimator.set_output(transform="pandas")
    others.append(tabular.fit(data.images, data.target, select__groups=data.patients))
    for search in others:
        np.testing.assert_array_equal(
            search.cv_results_["mean_test_score"], serial.cv_results_["mean_test_score"]
        )
        np.testing.assert_allclose(
            search.predict_proba(data.images), serial.predict_proba(data.images), atol=1e-9
        )
    assert list(tabular.best_estimator_[-1].feature_names_in_) == list(
        serial.best_estimator_[:-1].get_feature_names_out()
    )


def test_a_recipe_reads_each_image_once_in_a_search(study, monkeypatch):
    data, reads = fl.load_dataset(study), count_calls(monkeypatch, files, "decode")
    pipeline = fl.recipes.amin2021().set_params(select__n_generations=1)
    GridSearchCV(pipeline, {"classify__alpha": [1, 2, 3]}, cv=fl.PatientHoldout(n_splits=2)).fit(
        data.images, data.target
    )
    assert len(reads) == len(data.images)


def test_processes_share_a_memory_folder(phantoms, tmp_path):
    log = tmp_path / "log"

    class Logged(fl.WatershedLungMask):
        def _cache_key(self):
            return self.threshold, self.radius

        def _segment(self, image):
            with open(log, "a") as file:
                file.write(f"{os.getpid()}\n")
            return super()._segment(image)

    pipeline = make_pipeline(
        Logged(memory=tmp_path), fl.GLCMFeatures(memory=tmp_path), fl.ELMClassifier()
    )
    GridSearchCV(
        pipeline, {"elmclassifier__alpha": [1, 2, 3, 4]}, cv=fl.PatientHoldout(), n_jobs=2
    ).fit(phantoms.images, phantoms.target)
    assert len(log.read_text().split()) == len(phantoms.images)


@pytest.mark.parametrize("backend", ["loky", "multiprocessing"])
def test_process_backends(phantoms, backend):
    pipeline = make_pipeline(fl.WatershedLungMask(memory=False), fl.GLCMFeatures(memory=False))
    expected = pipeline.fit_transform(phantoms.images)
    with joblib.parallel_config(backend, n_jobs=2):
        np.testing.assert_array_equal(pipeline.transform(phantoms.images), expected)


def test_a_cluster_gives_the_same_rows_when_a_worker_dies(phantoms, tmp_path):
    distributed = pytest.importorskip("distributed")
    fuse, caller = tmp_path / "killed", os.getpid()

    class Fatal(fl.GLCMFeatures):
        def _measure(self, region):
            if os.getpid() != caller and not fuse.exists():
                fuse.touch()
                os._exit(1)
            return super()._measure(region)

    pipeline = make_pipeline(fl.DeepLabSegmenter(memory=False), Fatal(memory=False))
    expected = pipeline.fit_transform(phantoms.images)
    cluster = distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, distributed.Client(cluster), joblib.parallel_config("dask", n_jobs=-1):
        np.testing.assert_array_equal(pipeline.transform(phantoms.images), expected)
    assert fuse.exists()


def test_records_share_one_copy_of_the_weights():
    images = fl.DeepLabSegmenter().transform([f"{i}.png" for i in range(500)])
    assert len(pickle.dumps(images)) < 1.2 * len(pickle.dumps(images[:1]))


@pytest.mark.parametrize("recipe", ["default", "svm", "logitboost", "elm"])
def test_recipes_learn_and_predict_alike_without_torch(phantoms, study, recipe):
    pipeline = (
        fl.recipes.default()
        if recipe == "default"
        else fl.recipes.amin2021(recipe).set_params(select__n_generations=3)
    )
    paths = [image.source.path for image in fl.load_dataset(study).images[12:]]
    predicted = pipeline.fit(phantoms.images[:12], phantoms.target[:12]).predict(paths)
    assert np.mean(predicted == phantoms.target[12:]) > 0.7
    joblib.dump(pipeline, study.with_name("model.joblib"))
    script = "import joblib; print(*joblib.load(sys.argv[1]).predict(sys.argv[2:]))"
    assert (
        run_python("-c", WITHOUT_EXTRAS + script, study.with_name("model.joblib"), *paths).split()
        == predicted.tolist()
    )


def test_saved_models_name_no_private_module(phantoms):
    import pickletools

    search = design_search().fit(phantoms.images, phantoms.target)
    words = {
        argument
        for _, argument, _ in pickletools.genops(pickle.dumps(search))
        if isinstance(argument, str)
    }
    assert {word for word in words if word.startswith("featurelung")} == {"featurelung._estimator"}


def test_import_is_lazy():
    script = (
        "import sys, featurelung.cli.app; print(sorted({'numpy', 'sklearn', 'numba'} &"
        " set(sys.modules)))"
    )
    assert run_python("-c", script).strip() == "[]"


def test_default_recipe_on_another_hospital_and_across_file_formats(real_data):
    train = fl.load_dataset(real_data / "covid-ct-medseg")
    model = fl.recipes.default(n_jobs=2).fit(train.images, train.target)
    test = fl.load_dataset(real_data / "covid-ct-external")
    assert roc_auc_score(test.target == "covid", model.predict_proba(test.images)[:, 1]) > 0.9
    series = fl.read_images(real_data / "dicom" / "chest-series")
    exported = [
        np.rint(image.pixels).astype(np.uint8) for image in fl.IntensityWindow().transform(series)
    ]
    assert (
        np.mean(np.abs(model.predict_proba(series) - model.predict_proba(exported))[:, 1] <= 0.1)
        >= 0.9
    )
