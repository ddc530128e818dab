"""Which kind of image a file shows, from its header and its pixels, and a model is for."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from featurelung.execution.parallel import map_images
from featurelung.image.loaded import LoadedImage
from featurelung.image.record import LungImage, as_images
from featurelung.inference.modality.network import KINDS, probabilities, thumbnail
from featurelung.inference.resolver import resolve
from featurelung.io.errors import ImageError
from featurelung.segmentation.network import SHIPPED, NetworkSegmenter
from featurelung.segmentation.otsu import OtsuLungMask
from featurelung.segmentation.three_stage import ThreeStageLungMask
from featurelung.segmentation.watershed import WatershedLungMask

_N_SLICES = 9
# What DICOM's Modality leaves open. Any other code, such as MR or PT, leaves only "other".
_RADIOGRAPHS = ("CR", "DX", "DR", "RG", "RF", "XA", "PX")
_UNSTATED = ("", "OT", "SC")
# Refusing a good image and inverting one are worse than passing a doubtful one.
_WEIGHTS = np.array([1, 1, 0.5, 0.5, 0.5])


def recognise_modality(X: Any, *, n_jobs: int | None = None) -> np.ndarray:
    """Tell which images are an axial chest CT, which a frontal chest X-ray, and which neither.

    A DICOM header rules out the other modality, and MRI or PET altogether. A small network
    judges the rest from the pixels as the file has them, since a head or a coronal view has the
    modality CT too. A scan is judged as a whole, from nine of its slices, and each of its slices
    gets the scan's answer. Slices of the neck and abdomen count as "ct".

    Parameters
    ----------
    X : list of records, paths or arrays
        The images or scans.
    n_jobs : int, optional
        Images read at once.

    Returns
    -------
    array of str
        "ct", "xray", "inverted ct" or "inverted xray" (bones are dark), "blank" or "other".

    See Also
    --------
    expected_modality : What a model is for.

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> chest = fl.make_phantoms(1, 1, random_state=0).images[0]
    >>> noise = np.random.default_rng(0).random((128, 128))
    >>> fl.recognise_modality([chest, noise]).tolist()
    ['ct', 'other']
    """
    wholes, owners = whole_scans(as_images(X))
    return np.array(map_images(kind_of, wholes, n_jobs=n_jobs), dtype=object)[owners]


def expected_modality(model: Any) -> str | None:
    """Return the kind of image that a pipeline is for, which its lung segmenter tells.

    Parameters
    ----------
    model : estimator
        A pipeline, a search or a segmenter, fitted or not, from any release.

    Returns
    -------
    "ct", "xray" or None
        `None` if no step finds the lungs with our weights or rules. Such a model may be for
        patches, one's own regions or any other image.

    See Also
    --------
    recognise_modality : What an image is.

    Examples
    --------
    >>> import featurelung as fl
    >>> fl.expected_modality(fl.recipes.default("xray"))
    'xray'
    >>> print(fl.expected_modality(fl.GLCMFeatures(region=None)))
    None
    """
    for part in resolve(model).parts:
        if isinstance(part, OtsuLungMask | ThreeStageLungMask | WatershedLungMask):
            return "ct"
        if isinstance(part, NetworkSegmenter) and "lung" in part.regions:
            # A CT network calibrates what it sees, but a U-Net can be taught any picture.
            is_taught = part.weights != SHIPPED or part.epochs > 0
            return None if is_taught and part._modality == "xray" else part._modality
    return None


def whole_scans(images: list[LungImage]) -> tuple[list[LungImage], list[int]]:
    """Return the distinct scans and pictures before any step, and each image's place among them."""
    places: dict[object, int] = {}
    wholes: list[LungImage] = []
    for image in images:
        source = image.source.scan or image.source
        if places.setdefault(source, len(wholes)) == len(wholes):
            wholes.append(LungImage(source, units=image._given.units))
    return wholes, [places[image.source.scan or image.source] for image in images]


def kind_of(image: LoadedImage) -> str:
    """Return what `recognise_modality` says of one scan or picture."""
    stated = str(image.metadata.get("modality", "")).upper()
    if stated not in ("CT", *_RADIOGRAPHS, *_UNSTATED):
        return "other"
    views = [image] if image.ndim == 2 else _readable_slices(image)
    thumbnails = [small for view in views if (small := thumbnail(view.pixels, view.units)).any()]
    if not thumbnails:
        return "blank"
    is_hu = views[0].units == "hu"
    may_be_ct, may_be_xray = stated not in _RADIOGRAPHS, stated != "CT" and not is_hu
    is_possible = [may_be_ct, may_be_xray, may_be_ct and not is_hu, may_be_xray, True]
    return decide(probabilities(np.stack(thumbnails)), np.array(is_possible))


def decide(slices: np.ndarray, is_possible: np.ndarray | bool = True) -> str:
    """Return the kind for the probabilities of a picture or of a scan's slices."""
    # What the header rules out counts as "other": a CT's localiser looks like an X-ray.
    shares = slices.mean(axis=0) * is_possible
    shares[-1] = 1 - shares[:-1].sum()
    return KINDS[int(np.argmax(shares * _WEIGHTS))]


def _readable_slices(scan: LoadedImage) -> list[LoadedImage]:
    """Return evenly spread slices. One broken file of a series need not fail the others."""
    sources = scan.given.source.slices()
    spread = np.unique(np.linspace(0, len(sources), _N_SLICES + 2)[1:-1].astype(int))
    views = [LungImage(sources[index], units=scan.given.units).load() for index in spread]
    readable = []
    for view in views:
        with suppress(ImageError):
            _ = view.pixels
            readable.append(view)
    return readable or views
