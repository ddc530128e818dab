"""Files, volumes and DICOM series as records."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from featurelung._docstrings import documented_like
from featurelung.image.record import GivenMasks, LungImage
from featurelung.image.sources import Source, as_one, as_scan, read_sources, sources_of
from featurelung.io import files, folders
from featurelung.io.errors import ImageError, NoImageError, OnError

_REFERENCES = ["ReferencedSeriesSequence", "ReferencedFrameOfReferenceSequence"]


@documented_like(LungImage)
def read_scan(
    path: str | os.PathLike[str],
    series: str | None = None,
    *,
    masks: GivenMasks = None,
    annotations: GivenMasks = None,
    units: str | None = None,
    spacing: float | Sequence[float] | None = None,
    patient: str | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> LungImage:
    """Return a volume, a DICOM series or a folder of slices as one 3D record.

    Only headers are read here. A warning names what else a folder holds, and any gap in a series.

    Parameters
    ----------
    path : path
        A volume, or a folder with a series or with a picture for each slice.
    series : str, optional
        The UID of the series to take from a folder that holds several. By default the longest CT.

    Returns
    -------
    LungImage
        Its pixels are (z, y, x) in the standard axial view, and `.slices()` gives its 2D images.

    See Also
    --------
    read_images, MaskFile

    Notes
    -----
    DICOM is read as follows, here and by `read_images` and `load_dataset`.

    - The rescale or modality table is applied frame by frame. MONOCHROME1 is inverted, except in a
      CT's HU. Padding that is brighter than the image becomes its darkest value.
    - A CT whose rescale type is not HU, or whose rescale cannot reach air, is grey. For a screen
      capture, a missing rescale or the type "unspecified", the values decide.
    - An X-ray has its calibrated spacing, or else the detector's, or else none.
    - Slices are sorted by their position along the normal. Acquisitions that cover the same stretch
      become separate series, `UID-1` and `UID-2`, and are refused if no tag tells them apart.
    - Reports, plans, masks, RT doses, PET, localisers and non-axial reformats in a folder are left
      out, and so are a CT's captures, projections and monitoring slices.
    - `metadata` has `modality`, `manufacturer`, `kernel` and `slice_thickness_mm`.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import numpy as np
    >>> import featurelung as fl
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.save(pathlib.Path(folder, "ct.npy"), np.zeros((5, 8, 8)))
    ...     fl.read_scan(pathlib.Path(folder, "ct.npy"), spacing=(2.5, 0.7, 0.7)).shape
    (5, 8, 8)
    """
    source = as_scan(as_one(read_sources(Path(path), series)))
    if len(source.shape) == 2:
        raise ImageError(source.label, "is one picture, not a scan. LungImage(path) reads it")
    return LungImage(
        source,
        masks=masks,
        annotations=annotations,
        units=units,
        spacing=spacing,
        patient=patient,
        metadata=metadata,
    )


def read_images(
    path: str | os.PathLike[str], *, series: str | None = None, patient: str | None = None
) -> list[LungImage]:
    """Return a 2D record for each slice of a file, a volume, a DICOM series or a folder of images.

    Only headers are read here. A warning names what else a folder holds, and any gap in a series.

    Parameters
    ----------
    path : path
        A file or a folder.
    series : str, optional
        The UID of the series to take from a folder that holds several. By default the longest CT.
    patient : str, optional
        The id for every slice. By default a DICOM file's own.

    Returns
    -------
    list of LungImage
        A scan's slices come in the standard axial view, from feet to head.

    See Also
    --------
    read_scan, load_dataset

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import numpy as np
    >>> import featurelung as fl
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.save(pathlib.Path(folder, "ct.npy"), np.zeros((2, 8, 8)))
    ...     fl.read_images(folder)
    [<LungImage ct.npy[0]>, <LungImage ct.npy[1]>]
    """
    return [
        LungImage(image, patient=patient)
        for source in read_sources(Path(path), series)
        for image in source.slices()
    ]


def find_scans(
    path: Path, on_error: OnError | None = None, used: Collection[Path] = ()
) -> list[Source]:
    """Return every scan and picture in a file or under a folder, and warn of what is left out."""
    contents = folders.search(path, on_error, used=used)
    contents.warn()
    return sources_of(contents.found)


def masks_by_series(folder: Path) -> dict[str, list[Path]]:
    """Return the SEG and RTSTRUCT files under a folder, by the UID of the series they name."""
    import pydicom

    found: dict[str, list[Path]] = {}
    for path in folders.visible_files(folder.absolute()):
        try:
            if not files.is_picture(path):
                files.read_header(path)
        except NoImageError as error:
            if error.is_mask:
                tags = pydicom.dcmread(path, force=True, specific_tags=_REFERENCES).iterall()
                for series in {tag.value for tag in tags if tag.keyword == "SeriesInstanceUID"}:
                    found.setdefault(str(series), []).append(path)
        except ImageError:
            continue  # The search for scans reports it.
    return found
