import mahotas
import numpy as np
import pytest
from helpers import WITHOUT_EXTRAS, count_calls, measure, named, run_python
from scipy import ndimage, spatial
from skimage.draw import ellipse
from skimage.filters import gabor_kernel
from skimage.measure import perimeter_crofton
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import SVC

import featurelung as fl
from featurelung.image.sources import ArraySource
from featurelung.model_selection.routing import fit_by_patient


def oval(down, across):
    mask = np.zeros((200, 200), bool)
    mask[ellipse(100, 100, down, across)] = True
    return mask


@pytest.mark.parametrize("seed", range(6))
def test_shape_equals_peers(seed):
    mask = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(50, 60)), seed / 2) > 0
    corners = np.concatenate([np.argwhere(mask) + corner for corner in np.ndindex(2, 2)])
    area, hull, perimeter = mask.sum(), spatial.ConvexHull(corners).volume, perimeter_crofton(mask)
    expected = [
        area,
        perimeter,
        4 * np.pi * area / perimeter**2,
        hull,
        area / hull,
        ndimage.label(mask, np.ones((3, 3)))[1],
    ]
    np.testing.assert_allclose(measure(fl.ShapeFeatures(), mask * 1, mask), expected)


def test_a_disc_in_millimetres_on_oblong_pixels():
    mask = oval(40, 80)
    values = named(fl.ShapeFeatures(millimetres=True), mask * 1, mask, spacing=(1.0, 0.5))
    assert [values["area_mm2"], values["perimeter_mm"], values["circularity"]] == pytest.approx(
        [np.pi * 1600, np.pi * 80, 1], rel=0.02
    )
    with pytest.raises(ValueError, match="spacing"):
        measure(fl.ShapeFeatures(millimetres=True), mask * 1, mask)


def test_lesion_share_of_the_lung():
    lung, lesion = np.zeros((2, 10, 10), bool)
    lung[:8], lesion[6:] = True, True
    image = fl.LungImage(np.zeros((10, 10)), masks={"lung": lung, "lesion": lesion})
    row = fl.ShapeFeatures("lesion").set_output(transform="pandas").fit_transform([image]).iloc[0]
    assert (row["lesion_shape_area"], row["lesion_shape_lung_share"]) == (40, 0.25)


def test_gabor_bank_equals_plain_convolution():
    rng = np.random.default_rng(0)
    pixels, mask = rng.normal(100, 20, (40, 50)), rng.random((40, 50)) < 0.5
    sigma = 0.5621719 / 0.2
    bell = gabor_kernel(0, sigma_x=sigma, sigma_y=sigma).real
    rows, columns = np.indices(bell.shape) - len(bell) // 2
    expected = []
    for angle in np.radians([0, 60, 120]):
        kernel = bell * np.exp(2j * np.pi * 0.2 * (columns * np.cos(angle) - rows * np.sin(angle)))
        size = (
            np.abs(ndimage.convolve(pixels + 0j, kernel - bell * kernel.sum() / bell.sum()))[mask]
            / bell.sum()
        )
        expected += [size.mean(), size.std()]
    np.testing.assert_allclose(
        measure(fl.GaborFeatures(frequencies=(0.2,), n_angles=3), pixels, mask), expected, rtol=1e-4
    )


def test_haar_bands_equal_block_differences():
    pixels = np.random.default_rng(0).normal(size=(16, 24))
    values = named(fl.WaveletFeatures(wavelet="haar", level=1), pixels)
    horizontal = (pixels[::2] - pixels[1::2]).reshape(8, 12, 2).sum(axis=2) / 2
    assert values["haar_level1_horizontal_mean_absolute"] == pytest.approx(
        np.abs(horizontal).mean(), rel=1e-5
    )
    assert values["haar_level1_horizontal_root_mean_square"] == pytest.approx(
        np.mean(horizontal**2) ** 0.5, rel=1e-5
    )


def test_zernike_equals_mahotas_and_ignores_turns_and_size():
    small, large = oval(12, 24), oval(45, 90)
    row = measure(fl.ZernikeFeatures(), small * 1, small)
    radius = np.hypot(*(np.argwhere(small) - 100).T).max() + 0.5
    np.testing.assert_allclose(row, mahotas.features.zernike_moments(small, radius, 8), atol=1e-9)
    np.testing.assert_allclose(measure(fl.ZernikeFeatures(), large.T * 1, large.T), row, atol=0.06)


def test_union_equals_scikit_learns_and_reads_once(phantoms, monkeypatch):
    images = fl.WatershedLungMask().transform(phantoms.images[:3])
    parts = [
        fl.GLCMFeatures(memory=False),
        fl.IntensityFeatures(memory=False),
        fl.ShapeFeatures(memory=False),
    ]
    expected = make_union(*parts).fit_transform(images)
    reads = count_calls(monkeypatch, ArraySource, "open")
    union = fl.ExtractorUnion(list(zip("abc", parts, strict=True))).set_output(transform="pandas")
    table = union.fit_transform(images)
    np.testing.assert_array_equal(table, expected)
    assert len(reads) == 3
    assert table.columns[0] == "lung_glcm_joint_maximum"
    assert union.set_params(a="drop", c="drop").fit_transform(images).shape == (3, 18)


def test_deep_features_equal_timm():
    timm, torch = pytest.importorskip("timm"), pytest.importorskip("torch")
    pixels = np.random.default_rng(0).integers(0, 256, (64, 64))
    row = measure(fl.DeepFeatures(model="resnet18", image_size=64, value_range=(0, 255)), pixels)
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    mean, deviation = (
        np.reshape(model.pretrained_cfg[name], (1, 3, 1, 1)) for name in ("mean", "std")
    )
    expected = model(torch.tensor((pixels / 255 - mean) / deviation).float()).detach().numpy()[0]
    np.testing.assert_allclose(row, expected, atol=0.02)


def test_missing_extras_are_named():
    script = """
import numpy as np, featurelung as fl
data = fl.make_phantoms(2, 1, size=64)
for fit in (
    lambda: fl.DeepFeatures(None).fit(data.images),
    lambda: fl.DeepLabSegmenter(epochs=1).fit(data.images),
    lambda: fl.CNNClassifier(region=None).fit(data.images, data.target),
    lambda: fl.ELMClassifier(pruning="op").fit(np.eye(2), [0, 1]),
):
    try:
        fit()
    except ImportError as error:
        print(error)
"""
    printed = run_python("-c", WITHOUT_EXTRAS + script)
    assert (printed.count("featurelung[torch]"), printed.count("featurelung[hpelm]")) == (3, 1)


def test_a_union_passes_the_patients_to_a_member_that_asks_for_them(phantoms):
    class Asking(fl.IntensityFeatures):
        def fit(self, X, y=None, groups=None):
            self.groups_ = groups
            return super().fit(X, y)

    union = fl.ExtractorUnion([("asking", Asking(None)), ("shape", fl.ShapeFeatures(None))])
    patients = np.asarray(phantoms.patients)
    model = fit_by_patient(make_pipeline(union, SVC()), phantoms.images, phantoms.target, patients)
    np.testing.assert_array_equal(model[0].named_transformers["asking"].groups_, patients)
