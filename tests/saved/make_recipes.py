"""Save the recipes and a network segmenter in the current format. Run it once for each format.

Thresholds stand in for the shipped DeepLab, SegNet and U-Net, whose weights would fill megabytes.
"""

import tempfile
from pathlib import Path
from unittest import mock

import joblib
import numpy as np
from onnx import TensorProto, helper, numpy_helper
from sklearn.pipeline import make_pipeline
from typer.testing import CliRunner

import featurelung as fl
from featurelung._estimator import FORMAT_VERSION
from featurelung.cli.app import app
from featurelung.io.pictures import write_png
from featurelung.segmentation import network


def threshold_network(name):
    """Call what is dark lung, and what is not black lesion."""
    slopes, offsets = ([-20], [10]) if name == "unet" else ([-20, 20], [15, -7])
    graph = helper.make_graph(
        [helper.make_node("Conv", ["input", "slopes", "offsets"], ["output"])],
        name,
        [helper.make_tensor_value_info("input", TensorProto.FLOAT, [1, 1, "height", "width"])],
        [helper.make_tensor_value_info("output", TensorProto.FLOAT, None)],
        [
            numpy_helper.from_array(np.float32(slopes).reshape(-1, 1, 1, 1), "slopes"),
            numpy_helper.from_array(np.float32(offsets), "offsets"),
        ],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
    regions = '["lung"]' if name == "unet" else '["lung", "lesion"]'
    helper.set_model_props(model, {"featurelung": f'{{"regions": {regions}, "image_size": 96}}'})
    return model.SerializeToString()


def trained(data, pictures, modality):
    """Return the model that `featurelung train` writes."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = [f"{row}.png" for row in range(len(pictures))]
        for file, picture in zip(files, pictures, strict=True):
            write_png(folder / file, picture)
        data.frame.assign(image=files).to_csv(folder / "manifest.csv", index=False)
        arguments = ["train", name, "--out", name, "--splits", "1", "--modality", modality]
        arguments += ["--any-image"]
        assert CliRunner().invoke(app, arguments).exit_code == 0
        return joblib.load(folder / "model.joblib")


def fitted_after(segmenter):
    features = fl.ExtractorUnion([("shape", fl.ShapeFeatures()), ("glcm", fl.GLCMFeatures())])
    model = make_pipeline(segmenter, features, fl.ELMClassifier(5, random_state=0))
    return model.fit(pictures, data.target)


data = fl.make_phantoms(8, 2, size=96, random_state=0)
pictures = [np.rint(i.pixels).astype(np.uint8) for i in fl.IntensityWindow().transform(data.images)]
with mock.patch.object(network, "shipped", threshold_network):
    models = {modality: trained(data, pictures, modality) for modality in ("ct", "xray")}
    models["amin2021"] = fl.recipes.amin2021("svm").set_params(select__n_generations=2)
    models["amin2021"].fit(pictures, data.target, select__groups=data.patients)
    models["segnet"] = fitted_after(fl.SegNetSegmenter())
images = [
    np.rint(image.pixels).astype(np.uint8)
    for image in fl.IntensityWindow().transform(
        fl.make_phantoms(4, 1, size=96, random_state=1).images
    )
]
saved = {
    "models": models,
    "images": images,
    "scores": {
        name: getattr(model, "predict_proba", getattr(model, "decision_function", None))(images)
        for name, model in models.items()
    },
}
joblib.dump(saved, Path(__file__).with_name(f"format{FORMAT_VERSION}_recipes.joblib"), compress=9)
