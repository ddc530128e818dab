"""What a notebook shows of an image, a data set and a result."""

import io

import numpy as np
from PIL import Image
from sklearn.pipeline import make_pipeline

import featurelung as fl
from featurelung.image.overlay import COLOURS


def test_an_image_shows_its_masks(phantoms):
    scans = fl.make_phantoms(1, 4, size=64, sample="scan", random_state=0).images
    for image in (phantoms.images[0], scans[0]):
        plain, masked = (
            np.array(Image.open(io.BytesIO(record._repr_png_())))
            for record in (image, *fl.WatershedLungMask().transform([image]))
        )
        assert (masked == COLOURS["lung"]).all(axis=-1).sum() > 200
        assert not (plain == COLOURS["lung"]).all(axis=-1).any()


def test_a_data_set_and_a_result_keep_text_as_text(phantoms):
    data = fl.Dataset(phantoms.images, phantoms.frame.replace("clear", "<b>no"))
    model = make_pipeline(fl.IntensityFeatures(None), fl.ELMClassifier(random_state=0))
    result = fl.evaluate({"<i>": model}, data, cv=2, audit=False, n_resamples=10)
    assert "20 images, 10 patients" in data._repr_html_()
    assert "10 test patients" in result._repr_html_()
    for page in (data._repr_html_(), result._repr_html_()):
        assert "&lt;b&gt;no" in page
        assert "<b>" not in page
        assert "<i>" not in page
