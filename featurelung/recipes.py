"""Ready pipelines. Each is a plain `Pipeline`, so `set_params` and searches reach every step."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, RobustScaler, StandardScaler
from sklearn.svm import SVC

import featurelung as fl
from featurelung._docstrings import documented_like
from featurelung.execution.cache import Memory
from featurelung.inference.resolver import set_resources

SELECTORS = ("genetic", "lasso", "mrmr", "redundancy", "stable")

_BYTES = (0, 256)


def default(modality: str = "ct", *, n_jobs: int | None = None, memory: Memory = True) -> Pipeline:
    """Return the pipeline to start with for CT slices or chest X-rays.

    It was chosen to carry over to other hospitals, needs no PyTorch, weighs the classes equally and
    gives probabilities.

    Parameters
    ----------
    modality : {"ct", "xray"}, default "ct"
        The kind of image.
    n_jobs : int, optional
        Images read at once. -1 uses every core.
    memory : bool or path, default True
        Where masks and rows are cached: in this process, nowhere, or in a folder.

    Returns
    -------
    Pipeline
        Its last steps are "features" and "classify".

    See Also
    --------
    recipes.radiomics, recipes.texture, recipes.whole_lung

    Notes
    -----
    For CT, it calibrates the slice, segments it with DeepLab, takes a window of -1000 to 100 HU at
    256 px, and smooths by one pixel. It measures the lesion's area, perimeter and share, and the
    lung's intensity and GLCM, and ends in LogitBoost stumps. Intensities are grey levels of that
    window, so that a scan and its PNG export measure alike. Smoothing removes the detail in which
    kernels differ, and stumps are not led astray by features far outside their training range.

    For X-rays, it takes a percentile window at 512 px, segments with the U-Net, and crops to the
    lungs at 384 px. It measures MLDN and curvature histograms, and ends in logistic regression. The
    finest detail tells most about tuberculosis, but also differs most between machines. So
    `NuisanceProjection` removes what sharpening, blur, noise and a gamma do to the features, and
    curvature at coarser scales wins back what that costs.

    Neither splits the data inside `fit`.

    Examples
    --------
    >>> import featurelung as fl
    >>> train, test = (fl.make_phantoms(8, 2, size=128, random_state=seed) for seed in (0, 1))
    >>> model = fl.recipes.default().fit(train.images, train.target)
    >>> model.score(test.images, test.target) > 0.8
    True
    """
    return _pipeline(
        _choose("modality", modality, {"ct": _default_ct, "xray": _default_xray}), n_jobs, memory
    )


@documented_like(default)
def radiomics(
    region: str,
    classifier: Any = "logistic",
    select: Any = None,
    *,
    features: str = "ibsi",
    sample: str = "scan",
    n_jobs: int | None = None,
    memory: Memory = True,
    random_state: Any = 0,
) -> Pipeline:
    """Return a model of your own region, from all of IBSI's feature families.

    A scan is resampled to 1 mm, and gives 168 features of shape, intensity and texture. They are
    scaled so that no outlier can outweigh the rest.

    Parameters
    ----------
    region : str
        The annotation to measure: the manifest's `<region>_mask` column.
    classifier : {"logistic", "svm", "logitboost", "elm", "ridge", "cox", "boosted_cox"}
        Or any estimator. "ridge" predicts a number, and the last two survival. "svm" gives no
        probabilities.
    select : {None, "genetic", "lasso", "mrmr", "redundancy", "stable"} or estimator
        What chooses the features: `GeneticSelector`, `LassoSelector`, `MRMRSelector` or
        `RedundancySelector` as the step "select", or `StableFeatures` around the step "features".
        `evaluate` tells a selector the patients; to `fit`, pass `select__groups=patients`.
    features : {"ibsi", "wide"}
        "wide" measures intensity and texture again on LoG maps of 1, 2 and 3 mm and on the eight
        bands of a wavelet, which makes 1,763 features. In 2D it takes the four bands alone.
    sample : {"scan", "slice"}
        "slice" is for 2D images, which need no spacing: they are measured on their own pixels, with
        `ShapeFeatures` for the shape, and without intensity peaks.
    random_state : int, optional
        For the ELM and the genetic selector.

    Returns
    -------
    Pipeline
        With the steps "mask", "resample", "features", "scale", "select" and "classify".

    See Also
    --------
    recipes.with_ending

    Notes
    -----
    The SVM is scikit-learn's `SVC`. For its probabilities, put `CalibratedClassifierCV` around the
    whole pipeline, on folds that keep patients apart.

    Examples
    --------
    >>> import featurelung as fl
    >>> model = fl.recipes.radiomics("nodule", classifier="logitboost")
    >>> model["features"].get_feature_names_out()[0]
    'nodule_morphology_volume'
    """
    is_scan = _choose("sample", sample, {"scan": lambda: True, "slice": lambda: False})
    union = _union(
        shape=fl.MorphologyFeatures(region) if is_scan else fl.ShapeFeatures(region),
        intensity=fl.IntensityFeatures(region, histogram=True, peaks=is_scan, ivh=True),
        glcm=fl.GLCMFeatures(region),
        glrlm=fl.GLRLMFeatures(region),
        glszm=fl.GLSZMFeatures(region),
        gldzm=fl.GLDZMFeatures(region),
        ngtdm=fl.NGTDMFeatures(region),
        ngldm=fl.NGLDMFeatures(region),
    )
    union.maps = _choose(
        "features", features, {"ibsi": lambda: None, "wide": partial(_maps, is_scan)}
    )
    steps = [
        ("mask", fl.AnnotatedMask(region)),
        ("resample", fl.Resampler(spacing=1) if is_scan else "passthrough"),
        *_ending(union, classifier, select, random_state),
    ]
    return _pipeline(steps, n_jobs, memory)


@documented_like(radiomics)
def with_ending(
    recipe: Pipeline,
    classifier: Any = None,
    select: Any = None,
    *,
    covariates: Sequence[str] = (),
    batch: str | None = None,
    random_state: Any = 0,
) -> Pipeline:
    """Return a copy of a recipe that ends as `radiomics` does, which suits any table of features.

    Parameters
    ----------
    recipe : Pipeline
        It has a step "features". Its own classifier and selector stay unless others are given.
    covariates : sequence of str, optional
        Columns of the manifest to add as features. A gap gets the training patients' median.
    batch : str, optional
        A column, such as "site", between whose values `ComBat` harmonises the image's features.

    Returns
    -------
    Pipeline
        With the recipe's steps up to "features", and then "scale", "select" and "classify".

    See Also
    --------
    recipes.radiomics, ComBat, CovariateFeatures

    Examples
    --------
    >>> import featurelung as fl
    >>> fl.recipes.with_ending(fl.recipes.texture(), "elm", "mrmr")["select"]
    MRMRSelector(outcome='classes')
    """
    own = clone(recipe).named_steps
    if "features" not in own:
        raise ValueError("This recipe has no step 'features' to select from or to classify.")
    classifier = own["classify"] if classifier is None else classifier
    if select is None and hasattr(own.get("select"), "fit"):
        select = own["select"]
    before = list(own.items())[: list(own).index("features")]
    features = own["features"]
    if batch is not None:
        # A nonlinear scaling after ComBat would mark the batches anew.
        features = fl.ComBat(make_pipeline(features, _tail_scaler()), batch=batch)
    if covariates:
        imputer = SimpleImputer(strategy="median", keep_empty_features=True)
        clinic = make_pipeline(fl.CovariateFeatures(covariates, on_missing="nan"), imputer)
        features = _union(image=features, covariates=clinic)
    pipeline = Pipeline(before + _ending(features, classifier, select, random_state))
    return pipeline if batch is None else pipeline.set_params(scale=StandardScaler())


@documented_like(default)
def texture(*, n_jobs: int | None = None, memory: Memory = True) -> Pipeline:
    """Return a model of patches and crops, which measures all of each and needs no segmenter.

    It takes the intensity statistics at five scales, and three texture matrices on fine bins over
    the range of lung. The images must all be in HU, or all be grey on one scale.

    The matrices are the GLCM, GLRLM and GLSZM. Their bins of 16 HU, from -1050 to -550, are meant
    for emphysema. The classifier is logistic regression.

    Returns
    -------
    Pipeline
        With the steps "features", "scale" and "classify".

    See Also
    --------
    recipes.default

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> rng = np.random.default_rng(0)
    >>> patches = [rng.normal(-850, noise, (32, 32)) for noise in [20, 60] * 10]
    >>> fl.recipes.texture().fit(patches, ["even", "mottled"] * 10).predict(patches[:2]).tolist()
    ['even', 'mottled']
    """
    scales = {
        f"sigma{sigma}": make_pipeline(fl.GaussianFilter(sigma), fl.IntensityFeatures(None))
        for sigma in (1, 2, 4, 8)
    }
    bins: dict[str, Any] = {"region": None, "value_range": _BYTES}
    matrices = make_pipeline(
        # Vessels and the chest wall would otherwise take most of the bins.
        fl.IntensityWindow((-1050, -550), percentiles=(0.5, 90)),
        _union(
            glcm=fl.GLCMFeatures(**bins),
            glrlm=fl.GLRLMFeatures(**bins),
            glszm=fl.GLSZMFeatures(**bins),
        ),
    )
    steps = [
        ("features", _union(sigma0=fl.IntensityFeatures(None), **scales, fine=matrices)),
        ("scale", _tail_scaler()),
        ("classify", fl.LogisticClassifier(C=0.3, class_weight="balanced", max_iter=1000)),
    ]
    return _pipeline(steps, n_jobs, memory)


@documented_like(default)
def whole_lung(*, n_jobs: int | None = None, memory: Memory = True) -> Pipeline:
    """Return a model for one label a CT scan, from the lung's volumes, density and 3D texture.

    It needs measured HU and evenly spaced slices, and no drawn region. It has been tested only on
    phantoms, for want of a labelled cohort of whole scans.

    The features are six volumes, the mean density, the normalised LAA-950 and P15, and 46 of the
    GLCM, GLRLM and NGTDM. Texture is measured after a 3 mm mean filter on a 2 mm grid, which
    lessens the kernel's effect on it but does not remove it. The classifier is logistic regression.

    Returns
    -------
    Pipeline
        With the steps "segment", "sides", "features", "scale" and "classify".

    See Also
    --------
    measure_lungs

    Examples
    --------
    >>> import featurelung as fl
    >>> fl.recipes.whole_lung()["features"].get_feature_names_out()[:2].tolist()
    ['lung_volume_ml', 'left_lung_volume_ml']
    """
    findings = ("lesion", "consolidation", "tumour")
    matrices = {"glcm": fl.GLCMFeatures, "glrlm": fl.GLRLMFeatures, "ngtdm": fl.NGTDMFeatures}
    # Texture is measured on a smoothed, common grid, or it would tell kernels apart.
    texture = [
        ("smooth", fl.MeanFilter(3)),
        ("resample", fl.Resampler(spacing=2)),
        ("matrices", _union(**{n: kind(value_range=(-1000, 400)) for n, kind in matrices.items()})),
    ]
    features = _union(
        **{r: fl.VolumeFeatures(r) for r in ("lung", "left_lung", "right_lung", *findings)},
        density=fl.DensitometryFeatures(
            features=("mean_hu", "laa950_normalised", "p15_hu_normalised")
        ),
        texture=Pipeline(texture),
    )
    steps = [
        ("segment", fl.DeepLabSegmenter(regions=("lung", *findings))),
        ("sides", fl.LungSides()),
        ("features", features),
        ("scale", _tail_scaler()),
        ("classify", fl.LogisticClassifier(C=0.3, class_weight="balanced", max_iter=1000)),
    ]
    return _pipeline(steps, n_jobs, memory)


@documented_like(default)
def amin2021(
    classifier: str = "elm",
    *,
    n_jobs: int | None = None,
    memory: Memory = True,
    random_state: Any = 0,
) -> Pipeline:
    """Return the method of Amin et al. 2021 for CT, ending in "svm", "logitboost" or "elm".

    Pass `select__groups=patients` to `fit`, so that the selector's folds keep patients apart.

    The steps are a Gabor filter, watershed lungs, DeepLab lesions, 18 GLCM and 3 shape features,
    and genetic selection.

    Parameters
    ----------
    classifier : {"elm", "svm", "logitboost"}
        The last step. "svm" gives no probabilities.
    random_state : int, optional
        Seeds the random choices, so that the result can be repeated.

    Returns
    -------
    Pipeline

    See Also
    --------
    GeneticSelector, recipes.default

    References
    ----------
    Amin et al. 2021, Computers, Materials & Continua 68(2), doi:10.32604/cmc.2021.014199.

    Examples
    --------
    >>> import featurelung as fl
    >>> list(fl.recipes.amin2021().named_steps)[-4:]
    ['features', 'scale', 'select', 'classify']
    """
    classifiers: dict[str, Callable[[], Any]] = {
        "svm": SVC,
        "logitboost": lambda: fl.LogitBoostClassifier(100, 0.44478, max_leaf_nodes=350),
        "elm": lambda: fl.ELMClassifier(200, alpha=1.0, random_state=random_state),
    }
    features = _union(
        glcm=fl.GLCMFeatures("lesion", features="amin", n_levels=8, value_range=_BYTES),
        shape=fl.ShapeFeatures("lesion", features=("area", "perimeter", "circularity")),
    )
    steps = [
        ("units", fl.HounsfieldCalibrator()),
        ("filter", fl.GaborFilter()),
        ("lung", fl.WatershedLungMask()),
        ("lesion", fl.DeepLabSegmenter(regions=("lesion",))),
        ("window", fl.IntensityWindow()),
        ("features", features),
        ("scale", StandardScaler()),
        (
            "select",
            fl.GeneticSelector(
                n_generations=100, tournament_size=2, scoring="accuracy", random_state=random_state
            ),
        ),
        ("classify", _choose("classifier", classifier, classifiers)),
    ]
    return _pipeline(steps, n_jobs, memory)


@documented_like(default)
def azam2023(
    enhancer: str | None = "cluster",
    network: str = "attention_lstm",
    *,
    width: float = 1.0,
    image_size: int = 224,
    epochs: int = 100,
    n_jobs: int | None = None,
    memory: Memory = True,
    random_state: Any = 0,
) -> Pipeline:
    """Return the method of Azam et al. 2023 for CT. Fitting needs the `[torch]` extra.

    The steps are Otsu's lung mask, a median filter, an enhancer and the network.

    Parameters
    ----------
    enhancer : {"cluster", "color", "hessian", "region", None}
        `None` gives the network the plain masked image.
    network : {"attention_lstm", "cnn"}
        The CNN with attention and an LSTM, or alone.
    width, image_size, epochs : float, int, int
        The network's. The defaults are the paper's.
    random_state : int, optional
        Seeds the random choices, so that the result can be repeated.

    Returns
    -------
    Pipeline

    See Also
    --------
    AttentionLSTMClassifier, CNNClassifier

    References
    ----------
    Azam et al. 2023, Biomedicines 11(1), doi:10.3390/biomedicines11010133.

    Examples
    --------
    >>> import featurelung as fl
    >>> fl.recipes.azam2023("hessian")["enhance"]
    HessianEnhancer()
    """
    enhancers: dict[str | None, Callable[[], Any]] = {
        "cluster": fl.ClusterEnhancer,
        "color": fl.ColorCodingEnhancer,
        "hessian": fl.HessianEnhancer,
        "region": fl.RegionGrowingEnhancer,
        None: lambda: "passthrough",
    }
    classifier = _choose(
        "network", network, {"attention_lstm": fl.AttentionLSTMClassifier, "cnn": fl.CNNClassifier}
    )
    classifier.set_params(
        value_range=(0, 255),
        width=width,
        image_size=image_size,
        epochs=epochs,
        random_state=random_state,
    )
    steps = [
        ("units", fl.HounsfieldCalibrator()),
        ("lung", fl.OtsuLungMask(erosion=2)),
        ("window", fl.IntensityWindow()),
        # Where all variance counts as noise, the Wiener filter is the paper's median filter.
        ("median", fl.ImprovedWienerFilter(noise=255.0**2)),
        ("enhance", _choose("enhancer", enhancer, enhancers)),
        ("classify", classifier),
    ]
    return _pipeline(steps, n_jobs, memory)


@documented_like(default)
def shafi2024(
    *,
    backbones: tuple[str, ...] = ("resnet50", "vgg16"),
    width: float = 1.0,
    image_size: int = 224,
    epochs: int = 50,
    n_jobs: int | None = None,
    memory: Memory = True,
    random_state: Any = 0,
) -> Pipeline:
    """Return the method of Shafi and Chinnappan 2024 for CT. Fitting needs the `[torch]` extra.

    Pass `classify__groups=patients` to `fit` for early stopping on validation patients.

    The steps are the improved Wiener filter, SegNet, 6,151 MLDN, MRELBP, shape and deep features,
    and the hybrid SqueezeNet.

    Parameters
    ----------
    backbones : tuple of str
        The models of `DeepFeatures`, which are downloaded once.
    image_size : int
        What the backbones see.
    width, epochs : float, int
        The classifier's.
    random_state : int, optional
        Seeds the random choices, so that the result can be repeated.

    Returns
    -------
    Pipeline

    See Also
    --------
    HybridSqueezeNetClassifier, SegNetSegmenter

    References
    ----------
    Shafi and Chinnappan 2024, PLoS ONE 19(5), doi:10.1371/journal.pone.0302507.

    Examples
    --------
    >>> import featurelung as fl
    >>> list(fl.recipes.shafi2024().named_steps)
    ['units', 'denoise', 'segment', 'features', 'classify']
    """
    features = _union(
        mldn=fl.MLDNFeatures(),
        mrelbp=fl.MRELBPFeatures(output="entropy"),
        shape=fl.ShapeFeatures(features=("area", "perimeter", "convex_area")),
        **{name: fl.DeepFeatures(model=name, image_size=image_size) for name in backbones},
    )
    steps = [
        ("units", fl.HounsfieldCalibrator()),
        ("denoise", fl.ImprovedWienerFilter()),
        ("segment", fl.SegNetSegmenter()),
        ("features", features),
        (
            "classify",
            fl.HybridSqueezeNetClassifier(width=width, epochs=epochs, random_state=random_state),
        ),
    ]
    return _pipeline(steps, n_jobs, memory)


def _default_ct() -> list[tuple[str, Any]]:
    features = _union(
        lesion=fl.ShapeFeatures("lesion", features=("area", "perimeter", "lung_share")),
        intensity=fl.IntensityFeatures(),
        glcm=fl.GLCMFeatures(value_range=_BYTES),
    )
    return [
        ("units", fl.HounsfieldCalibrator()),
        ("segment", fl.DeepLabSegmenter()),
        # What every lung window keeps, on one grid, so that a scan and its export measure alike.
        ("window", fl.IntensityWindow((-1000, 100))),
        ("resize", fl.Resampler(size=256, trim_margin=True)),
        # Sharp and soft kernels differ in the finest detail.
        ("smooth", fl.GaussianFilter(1)),
        ("features", features),
        ("classify", fl.LogitBoostClassifier(100, 0.05, max_leaf_nodes=2, class_weight="balanced")),
    ]


def _default_xray() -> list[tuple[str, Any]]:
    patterns = _union(
        mldn=fl.MLDNFeatures(sigmas=(0.5, 1.0, 3.5), square_root=True),
        curvature=fl.CurvatureFeatures(square_root=True),
    )
    # The ways in which one hospital's machine and export differ from the next one's.
    machines = [
        fl.UnsharpMask(4.5, amount=1.5),
        fl.GaussianFilter(1),
        fl.GaussianNoise(3),
        fl.GammaCurve(2),
    ]
    return [
        ("resize", fl.Resampler(size=512, trim_margin=True)),
        ("window", fl.IntensityWindow()),
        ("segment", fl.UNetSegmenter()),
        ("crop", fl.Resampler(size=384, region="lung")),
        ("features", fl.NuisanceProjection(patterns, machines, shrinkage=0.1)),
        ("classify", fl.LogisticClassifier(C=0.01, class_weight="balanced", max_iter=1000)),
    ]


def _maps(is_scan: bool) -> list[Any]:
    # LoG is sized in millimetres, which a picture need not have.
    blobs = [fl.LoGFilter(sigma) for sigma in (1, 2, 3) if is_scan]
    bands = map("".join, product("LH", repeat=3 if is_scan else 2))
    return [*blobs, *(fl.WaveletResponse(band, pooling=None) for band in bands)]


def _ending(
    features: Any, classifier: Any, select: Any, random_state: Any
) -> list[tuple[str, Any]]:
    weights: dict[str, Any] = {"class_weight": "balanced"}
    classifiers: dict[str, Callable[[], Any]] = {
        "logistic": lambda: fl.LogisticClassifier(C=0.03, max_iter=1000, **weights),
        "svm": lambda: SVC(kernel="linear", C=0.003, **weights),
        "logitboost": lambda: fl.LogitBoostClassifier(100, 0.05, max_leaf_nodes=4, **weights),
        "elm": lambda: fl.ELMClassifier(random_state=random_state, **weights),
        "ridge": lambda: Ridge(alpha=30),
        "cox": fl.CoxModel,
        "boosted_cox": fl.BoostedCoxModel,
    }
    head = _given_or_chosen("classifier", classifier, classifiers)
    outcome = "classes" if is_classifier(head) else "number" if is_regressor(head) else None
    selectors: dict[str | None, Callable[[], Any]] = {
        None: lambda: "passthrough",
        "genetic": lambda: fl.GeneticSelector(outcome=outcome, random_state=random_state),
        "lasso": lambda: fl.LassoSelector(outcome=outcome),
        "mrmr": lambda: fl.MRMRSelector(outcome=outcome),
        "redundancy": fl.RedundancySelector,
        "stable": lambda: "passthrough",
    }
    if select == "stable":
        features = fl.StableFeatures(features, random_state=random_state)
    return [
        ("features", features),
        ("scale", _tail_scaler()),
        ("select", _given_or_chosen("select", select, selectors)),
        ("classify", head),
    ]


def _tail_scaler() -> Pipeline:
    # Many features span orders of magnitude: arcsinh is linear near the median, and a log beyond.
    tails = FunctionTransformer(np.arcsinh, feature_names_out="one-to-one")
    return make_pipeline(RobustScaler(), tails, StandardScaler())


def _union(**extractors: Any) -> Any:
    return fl.ExtractorUnion(list(extractors.items()))


def _choose(parameter: str, value: Any, options: Mapping[Any, Callable[[], Any]]) -> Any:
    if value not in options:
        raise ValueError(f"{parameter} must be one of {list(options)}. Got {value!r} instead.")
    return options[value]()


def _given_or_chosen(parameter: str, value: Any, options: Mapping[Any, Callable[[], Any]]) -> Any:
    return value if hasattr(value, "fit") else _choose(parameter, value, options)


def _pipeline(steps: list[tuple[str, Any]], n_jobs: int | None, memory: Memory) -> Pipeline:
    pipeline = Pipeline(steps)
    set_resources(pipeline, n_jobs, memory)
    return pipeline
