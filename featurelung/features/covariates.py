"""What the manifest says of an image, as features."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import field
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from featurelung._estimator import SEQUENCE, one_of, parameters
from featurelung._warnings import DataWarning
from featurelung.execution.call import raise_first
from featurelung.image.record import LungImage, as_images
from featurelung.image.steps import ImageEstimator
from featurelung.io.errors import ImageError, listing
from featurelung.io.tables import check_spelling


@parameters
class CovariateFeatures(TransformerMixin, ImageEstimator):
    """Numbers and categories from each image's `metadata`, such as age and sex.

    A column of numbers stays one column. A column of text gets a column of 0 and 1 for each
    category that was seen in `fit`; a new category is all zeros, with a warning. No pixel is read.

    Parameters
    ----------
    columns : sequence of str
        Columns of the manifest, or what a DICOM header gives, such as "kernel".
    categorical : sequence of str
        Those of them that are categories although they hold numbers, such as a stage.
    on_missing : {"error", "nan"}
        What an empty cell gives. After "nan", put an imputer in the pipeline.

    Attributes
    ----------
    categories_ : dict
        The sorted categories of each column that has them.

    See Also
    --------
    ExtractorUnion, recipes.with_ending

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> cells = [{"age": "61", "sex": "F"}, {"age": "47", "sex": "M"}]
    >>> images = [fl.LungImage(np.zeros((8, 8)), metadata=row) for row in cells]
    >>> fl.CovariateFeatures(["age", "sex"]).set_output(transform="pandas").fit_transform(images)
        age  sex_F  sex_M
    0  61.0    1.0    0.0
    1  47.0    0.0    1.0
    """

    columns: Sequence[str] = field(kw_only=False)
    categorical: Sequence[str] = ()
    on_missing: str = "error"

    _parameter_constraints = {
        "columns": SEQUENCE,
        "categorical": SEQUENCE,
        "on_missing": [one_of("error", "nan")],
    }

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find out which columns are numbers, and the categories of the others."""
        self._check_parameters()
        images = as_images(X)
        self.categories_: dict[str, list[str]] = {}
        for column in self.columns:
            cells = self._cells(images, column).dropna()
            if cells.empty:
                raise ValueError(f"No image has a value for {column!r}. Add it to the manifest.")
            # "63,5" is a number that is refused, not one category among a hundred.
            if column in self.categorical or not cells.str.fullmatch(r"[-+.,\d]*\d(e.*)?").any():
                check_spelling(cells.rename(column), lambda row: images[cast(int, row)].name)
                self.categories_[column] = sorted(set(cells))
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return one row for each image."""
        check_is_fitted(self)
        images = as_images(X)
        blocks = [
            self._indicators(images, name)
            if name in self.categories_
            else self._numbers(images, name)
            for name in self.columns
        ]
        return np.column_stack([np.empty((len(images), 0)), *blocks])

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return each number's column name, and for a category `column_category`."""
        check_is_fitted(self)
        names = [
            column if category is None else f"{column}_{category}"
            for column in self.columns
            for category in self.categories_.get(column) or [None]  # type: ignore[list-item]
        ]
        return np.array(names, dtype=object)

    def _cells(self, images: list[LungImage], column: str) -> pd.Series:
        cells = metadata_column(images, column, is_required=self.on_missing == "error")
        return pd.Series(cells, dtype="str")

    def _numbers(self, images: list[LungImage], column: str) -> np.ndarray:
        cells = self._cells(images, column)
        numbers = pd.to_numeric(cells, errors="coerce").to_numpy(float)
        _refuse(
            (
                images[row],
                f"has {cells[row]!r} for {column!r}, which is no number. Correct it, leave the cell"
                " empty, or list the column in categorical=",
            )
            for row in np.flatnonzero(~np.isfinite(numbers) & cells.notna())
        )
        return numbers

    def _indicators(self, images: list[LungImage], column: str) -> np.ndarray:
        cells, categories = self._cells(images, column), self.categories_[column]
        if new := sorted(set(cells.dropna()) - set(categories)):
            check_spelling(
                pd.Series([*categories, *new], name=column), lambda _: "CovariateFeatures"
            )
            warnings.warn(
                f"The {column} {listing(new)} was not seen in fit, and counts as none of"
                f" {listing(categories)}.",
                DataWarning,
                stacklevel=2,
            )
        indicators = np.column_stack([cells == category for category in categories])
        return np.where(cells.isna().to_numpy()[:, None], np.nan, indicators)


def metadata_column(images: list[LungImage], column: str, *, is_required: bool) -> list[Any]:
    """Return each image's value as text, and `None` where it has none."""
    values = [image.metadata.get(column) for image in images]
    cells = [None if pd.isna(value) else str(value).strip() or None for value in values]
    cause = (
        f"has no value for {column!r}. Fill in that column of a manifest, or pass metadata= to"
        " LungImage. For ComBat in predict, pass site= or --site"
    )
    if is_required:
        _refuse((image, cause) for image, cell in zip(images, cells, strict=True) if cell is None)
    return cells


def _refuse(causes: Iterable[tuple[LungImage, str]]) -> None:
    raise_first([(image, ImageError(image.name, cause)) for image, cause in causes])
