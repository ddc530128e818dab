"""Maps that are kept for the region's voxels alone, and laid on the image's grid when asked."""

from __future__ import annotations

import difflib
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from featurelung.execution.parallel import map_slices
from featurelung.image.arrays import box_within, grow_box, whole_box
from featurelung.image.loaded import LoadedImage
from featurelung.image.region import HU_RANGE, Region
from featurelung.io.atomic import written_whole
from featurelung.io.errors import ImageError
from featurelung.io.grid import Box, Grid

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

# Around the region, the picture shows this share of its longer side.
_MARGIN = 0.15


class FeatureMaps(Mapping[str, np.ndarray]):
    """What `feature_maps` returns: like a dict, from each column's name to its map.

    `maps[name]` is an array of the image's shape, with NaN outside the region. It is made each time
    it is asked for, so that only the region's values take memory.

    See Also
    --------
    feature_maps, Habitats

    Examples
    --------
    >>> import featurelung as fl
    >>> (scan,) = fl.make_phantoms(1, 12, size=96, sample="scan", random_state=0).images
    >>> (scan,) = fl.AnnotatedMask("nodule").transform([scan])
    >>> maps = fl.feature_maps(fl.NGTDMFeatures("nodule"), scan)
    >>> list(maps)[:2]
    ['nodule_ngtdm_coarseness', 'nodule_ngtdm_contrast']
    >>> maps["nodule_ngtdm_contrast"].shape
    (12, 96, 96)
    """

    def __init__(
        self,
        values: np.ndarray,
        names: Sequence[str],
        region: Region,
        background: LoadedImage | None = None,
    ) -> None:
        image = region.image
        self._values, self._columns = values, {name: k for k, name in enumerate(names)}
        self._box, self._mask = region.box, region.mask
        self._label, self._shape, self._grid = image.label, image.shape, _grid_in_viewer(image)
        source = image.given.source
        self._layout = source.header.layout if source.header.grid else None
        # One small picture is kept for `plot`, rather than the whole scan.
        self._view = _view_of(region)
        shown = background or image
        self._background = np.array(shown.crop(self._view)) if len(values) else None
        self._is_hu = shown.units == "hu"

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each voxel of the region, indexed by (z, y, x), and the extractor's columns."""
        import pandas as pd

        codes = [
            (indices + span.start).astype(np.int32)
            for indices, span in zip(np.nonzero(self._mask), self._box, strict=True)
        ]
        levels, axes = [range(side) for side in self._shape], list("zyx"[-len(self._shape) :])
        index = pd.MultiIndex(levels, codes, names=axes, verify_integrity=False)
        return pd.DataFrame(self._values, index, list(self), copy=False)

    def __getitem__(self, name: str) -> np.ndarray:
        return self._in_box(name, whole_box(self._shape), self._values.dtype)

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __repr__(self) -> str:
        return f"<FeatureMaps of {self._label}: {len(self)} maps of {len(self._values):,} voxels>"

    def save(
        self,
        folder: str | os.PathLike[str],
        names: Sequence[str] | None = None,
        *,
        crop: bool = False,
        overwrite: bool = False,
    ) -> list[Path]:
        """Write each map as `<name>.nii.gz`, in float32, so that it overlays the scan in a viewer.

        Parameters
        ----------
        folder : path
            Where to write. It is made if need be.
        names : sequence of str, optional
            By default every map.
        crop : bool
            Write only the region's box. By default the files have the image's grid, and unless it
            was resampled, the voxels lie in the order of its file.
        overwrite : bool
            Whether existing files may be replaced. If not, nothing is written when one exists.

        Returns
        -------
        list of Path
        """
        from featurelung.io import nifti

        if not self._grid.is_regular:
            raise ImageError(
                self._label,
                "has uneven or tilted slices, which viewers of NIfTI cannot follow. Resample it"
                " first, by Resampler(spacing=...) or --spacing",
            )
        names = self._chosen(names)
        paths = [Path(folder, re.sub(r"[^\w.+-]", "_", name) + ".nii.gz") for name in names]
        if not overwrite and (taken := next(filter(Path.exists, paths), None)):
            raise FileExistsError(f"{taken} exists. Pass overwrite=True to replace it.")
        extent = self._box if crop and len(self._values) else whole_box(self._shape)
        grid = self._grid.crop((slice(0, 1), *extent)[-3:])
        stored_grid = grid.turned(self._layout.inverse()) if self._layout else grid

        def write(number: int) -> None:
            with written_whole(paths[number]) as draft:
                nifti.write(draft, self._stored_slices(names[number], extent), stored_grid)

        list(map_slices(write, len(paths)))
        return paths

    def plot(self, names: Sequence[str] | None = None) -> Figure:
        """Draw some or all maps over the image, on the slice that holds most of the region.

        Colours run from the 2nd to the 98th percentile of a map's values in the whole region.
        """
        from featurelung.features.maps.picture import Panel, draw_panels

        if self._background is None:
            raise ImageError(self._label, "has an empty mask, so there is no map to draw")
        names = self._chosen(names)
        background = self._background.reshape(self._background.shape[-2:])
        stem, titles = _split_common_start(names)
        panels = [
            Panel(
                title,
                self._in_box(name, self._view, np.float32).reshape(background.shape),
                *np.percentile(self._column(name), (2, 98)),
            )
            for name, title in zip(names, titles, strict=True)
        ]
        place = f"slice {self._view[0].start}" if len(self._shape) == 3 else "image"
        greys = HU_RANGE if self._is_hu else (float(background.min()), float(background.max()))
        return draw_panels(
            f"{Path(self._label).name}  {stem}".strip(),
            Panel(place, background, *greys),
            panels,
            self._grid.spacing[1] / self._grid.spacing[2],
        )

    def _chosen(self, names: Sequence[str] | None) -> list[str]:
        chosen = list(self) if names is None else [names] if isinstance(names, str) else list(names)
        for name in chosen:
            self._column(name)
        return chosen

    def _column(self, name: str) -> np.ndarray:
        if name not in self._columns:
            ending_so = [known for known in self if known.endswith(f"_{name}")]
            alike = ending_so or difflib.get_close_matches(str(name), self) or list(self)
            raise KeyError(f"There is no map {name!r}. The nearest names are {alike[:3]}.")
        return self._values[:, self._columns[name]]

    def _in_own_box(self, name: str, dtype: np.typing.DTypeLike) -> np.ndarray:
        values = np.full(self._mask.shape, np.nan, dtype)
        values[self._mask] = self._column(name)
        return values

    def _in_box(self, name: str, box: Box, dtype: np.typing.DTypeLike) -> np.ndarray:
        """Return a map in any box that meets the region's."""
        values = np.full([span.stop - span.start for span in box], np.nan, dtype)
        shared = tuple(
            slice(max(span.start, own.start), min(span.stop, own.stop))
            for span, own in zip(box, self._box, strict=True)
        )
        own_part = self._in_own_box(name, dtype)[box_within(shared, self._box)]
        values[box_within(shared, box)] = own_part
        return values

    def _stored_slices(self, name: str, extent: Box) -> Iterator[np.ndarray]:
        """Yield a map's slices in the order of the image's file; no whole volume is ever made."""
        values = self._in_own_box(name, np.float32)
        values = values if values.ndim == 3 else values[None]
        margins = [
            (own.start - span.start, span.stop - own.stop)
            for own, span in zip(self._box, extent, strict=True)
        ]
        margins = [(0, 0), *margins][-3:]
        if self._layout:
            turns = self._layout.inverse()
            values = turns.to_standard(values)
            margins = [
                margins[old][::-1] if new in turns.flips else margins[old]
                for new, old in enumerate(turns.axes)
            ]
        (before, after), *around = margins
        blank = np.pad(np.empty(values.shape[1:], np.float32), around)
        blank.fill(np.nan)
        yield from [blank] * before
        yield from (np.pad(plane, around, constant_values=np.nan) for plane in values)
        yield from [blank] * after


def _grid_in_viewer(image: LoadedImage) -> Grid:
    """Return the image's grid. A viewer knows only the file's spacing, whatever a user stated."""
    grid, stored = image.grid, image.given.source.header.grid
    if stored is None or image.given.spacing is None:
        return grid
    stated = LoadedImage(image.given).grid
    to_stored = stated.inverse @ stored.steps
    origin = stored.origin + (grid.origin - stated.origin) @ to_stored
    return Grid(grid.shape, origin, grid.steps @ to_stored)


def _view_of(region: Region) -> Box:
    """Return the region's box and a margin, on the slice that holds most of it."""
    *_, height, width = region.mask.shape
    margin = math.ceil(_MARGIN * max(height, width))
    view = grow_box(region.box[-2:], (margin, margin), region.image.shape[-2:])
    if region.mask.ndim == 2 or not region.area:
        return view
    index = region.box[0].start + int(np.argmax([np.count_nonzero(p) for p in region.mask]))
    return slice(index, index + 1), *view


def _split_common_start(names: list[str]) -> tuple[str, list[str]]:
    """Return the words with which all of several names start, and the rest of each."""
    words = [name.split("_") for name in names]
    shared = takewhile(
        lambda same: len(set(same)) == 1, zip(*(w[:-1] for w in words), strict=False)
    )
    count = len(list(shared)) if len(names) > 1 else 0
    return " ".join(words[0][:count]), [" ".join(name[count:]) for name in words]
