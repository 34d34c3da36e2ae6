"""Side information on rows or columns as a design matrix.

Numbers are standardised, and unordered categories are one-hot encoded.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack, issparse
from sklearn.preprocessing import OneHotEncoder

from skwlra._data.categories import FOREIGN, Categories
from skwlra._data.entries import Entries
from skwlra._data.input import column_labels, read_features, unlisted
from skwlra._data.input.columns import columns_of
from skwlra._data.opening import source_of
from skwlra._data.source import Source
from skwlra._data.trusted_range import TOO_FEW_FOR_SPREAD
from skwlra._models.bayes.side.table import FeatureTable
from skwlra._robust.strays import Strays
from skwlra._utils.typing import Array
from skwlra._utils.warn import warn_caller

_FEW = 10
# In standard deviations, and for sparse features in their greatest values.
_FARTHEST, _FARTHEST_SPARSE = 10.0, 3.0


def _trusted_ends(numbers: Array) -> Array:
    """Each feature's least and greatest value that counts.

    A code repeats one value, so far ones are also a group if they show a spread of their own.
    """
    is_known = ~np.isnan(numbers)
    if not is_known.any():
        return np.outer([-np.inf, np.inf], np.ones(numbers.shape[1]))
    indptr, columns = np.append(0, is_known.sum(axis=1).cumsum()), np.nonzero(is_known)[1]
    source = source_of(Entries(indptr, columns, numbers[is_known], None, numbers.shape[1]))
    strays = Strays.of(source)
    is_far, radii = np.abs(numbers - strays.medians) >= strays.radii, strays.radii
    for at in np.flatnonzero(strays.counts):
        n_distinct = len(np.unique(numbers[is_far[:, at], at]))
        if strays.is_group[at] or n_distinct > TOO_FEW_FOR_SPREAD:
            radii[at] = np.inf
    return strays.medians + np.outer([-1, 1], radii)


def _within(numbers: Array, ends: Array | None) -> Array:
    if ends is None:
        return numbers
    return np.where((numbers < ends[0]) | (numbers > ends[1]), np.nan, numbers)


@dataclass(frozen=True)
class FeatureReader:
    """Stored by field."""

    name: str
    labels: list[str] | None
    categories: dict[str, Any]
    centers: Array
    factors: Array
    moments: Any = None  # those of a `FeatureTable`
    ends: Array | None = None  # beyond which a number counts as missing

    @classmethod
    def of(cls, features: Any, name: str, X: Any, axis: int, seen: Array) -> "FeatureReader":
        """Numbers are standardised, and sparse ones are only scaled.

        Only the lines that are `seen` in X count, since the coefficients are known in their range.
        """
        categories = Categories.of(columns_of(features), name)
        if categories.skipped:
            warn_caller(
                f"Column {features.columns[categories.skipped[0]]!r} of {name} is left out. Dates, "
                "free text and identifiers are no features.",
                UserWarning,
            )
        encoded = categories.encoded(features, columns_of(features), None)
        numbers = read_features(encoded, name, X, axis, len(seen))[seen]
        ends = None
        if issparse(numbers):
            sizes = abs(numbers).max(axis=0).toarray().ravel()
            centers, counts = np.zeros_like(sizes), (numbers != 0).sum(axis=0)
            if sizes.any():  # a rare feature's values may all be small by chance
                usual = np.median(sizes[sizes > 0])
                sizes = np.where((counts < _FEW) & (sizes > 0), np.maximum(sizes, usual), sizes)
        else:
            ends = _trusted_ends(numbers)
            ends[:, list(categories.levels)] = [[-np.inf], [np.inf]]
            known = np.ma.masked_invalid(_within(numbers, ends))
            centers, peaks = known.mean(axis=0).filled(0.0), abs(known).max(axis=0).filled(0.0)
            sizes = (known / np.where(peaks > 0, peaks, 1.0)).std(axis=0).filled(0.0)
            sizes = np.where(sizes > 1e-12, sizes * peaks, 0.0)
            sizes[known.count(axis=0) <= TOO_FEW_FOR_SPREAD] = 0.0
            # A rare flag should not weigh more than a common one.
            is_flag = ((known == 0) | (known == 1)).all(axis=0).filled(False)
            sizes[is_flag & (sizes > 0)] = 0.5
        factors = 1 / np.where(sizes > 0, sizes, np.inf)
        factors[categories.skipped] = 0
        return cls(name, column_labels(features), vars(categories), centers, factors, ends=ends)

    def read(self, features: Any, X: Any, axis: int, length: int) -> FeatureTable:
        """A missing number counts as its mean, and a stray one or a new level as missing."""
        labels, categories = column_labels(features), Categories(**self.categories)
        if labels and self.labels and labels != self.labels:
            raise ValueError(
                f"{self.name} has the columns {labels}, and in fit it had {self.labels}."
            )
        encoded = categories.encoded(features, columns_of(features), None, self.name)
        numbers = read_features(encoded, self.name, X, axis, length)
        if numbers.shape[1] != len(self.factors):
            raise ValueError(
                f"{self.name} has {numbers.shape[1]} columns, and in fit it had "
                f"{len(self.factors)}."
            )
        if issparse(numbers) and not self.centers.any():
            numbers = csr_array(numbers * self.factors)
            numbers.data = np.clip(numbers.data, -_FARTHEST_SPARSE, _FARTHEST_SPARSE)
            matrix = hstack([numbers, np.ones((length, 1))], format="csr")
            return FeatureTable(matrix, np.zeros((length, 0), bool), np.zeros(0, int))
        numbers = _within(numbers.toarray() if issparse(numbers) else numbers, self.ends)
        parts = [
            np.clip(np.nan_to_num((numbers - self.centers) * self.factors), -_FARTHEST, _FARTHEST)
        ]
        missing, owners = np.isnan(numbers), np.arange(len(self.factors))
        missing[:, list(categories.levels)] |= numbers[:, list(categories.levels)] < 0
        if nominal := [at for at in categories.levels if at not in categories.ordered]:
            parts[0][:, nominal] = 0
            known = [np.arange(len(categories.levels[at])) for at in nominal]
            encoder = OneHotEncoder(categories=known, handle_unknown="ignore")
            codes = np.floor(np.nan_to_num(numbers[:, nominal], nan=FOREIGN))
            indicators = encoder.set_output(transform="default").fit_transform(codes)
            parts.append(np.sqrt(2) * csr_array(indicators))
            owners = np.append(owners, np.repeat(nominal, list(map(len, known))))
        parts.append(np.ones((length, 1)))
        # Indicators stay sparse, since a category may have any number of levels.
        matrix = hstack(parts, format="csr") if any(map(issparse, parts)) else np.hstack(parts)
        return FeatureTable(matrix, missing, owners, self.moments)


def read_side(features: Any, X: Any, source: Source, axis: int) -> tuple[Any, Any]:
    """The fields of their reader, and their table."""
    if features is None:
        return None, None
    name = ("row_features", "column_features")[axis]
    if source.is_lazy:
        raise ValueError(
            f"{name} needs X and its weights in memory, and not in Dask arrays. With "
            'absent="zero", pass X.toarray().'
        )
    features = unlisted(features) if axis == 1 else features
    seen = (source.column_counts if axis else np.diff(source.entries.indptr)) > 0
    reader = FeatureReader.of(features, name, X, axis, seen)
    table = reader.read(features, X, axis, len(seen))
    moments = table.take(seen).second_moments() if table.owners.size else None
    return vars(replace(reader, moments=moments)), replace(table, moments=moments)
