"""An item-to-item term for the most popular columns: the EASE of Steck (2019)."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri, spotrf, spotri
from scipy.sparse import csr_array

from skwlra._backend.cells import matrix_of
from skwlra._backend.gaussians import spans
from skwlra._backend.products import pair_counts, sparse_times
from skwlra._data.entries import Entries, find_keys
from skwlra._data.source import Source
from skwlra._prediction.pattern import Pattern
from skwlra._prediction.top_n import Scorer
from skwlra._utils.typing import Array

# Its matrix is dense, and takes the cube of this to invert.
_MOST_COLUMNS = 4000
# Up to this condition number, an inverse in float32 keeps three digits.
_SINGLE_CONDITION = 1e4


def popular_columns(source: Source, share: float = 1.0) -> Array:
    """With a `share`, only as many as have that much of their interactions, and their equals."""
    counts = source.column_counts
    popular = np.argsort(-counts, kind="stable")[:_MOST_COLUMNS]
    totals = np.cumsum(counts[popular])
    least = counts[popular[np.searchsorted(totals, share * totals[-1])]]
    return np.sort(popular[counts[popular] >= max(least, 1)])


def indicators(entries: Entries, head: Array) -> csr_array:
    return matrix_of(entries, np.ones(entries.size, np.float32))[:, head]


def _co_counts(part: Source, head: Array) -> tuple[Array]:
    return (pair_counts(indicators(part.entries, head)),)


def co_counts(source: Source, head: Array) -> Array:
    """How many rows have both of two columns, on and below the diagonal."""
    return source.sum_parts(_co_counts, head)[0]


def regress(gram: Array, ridge: float) -> Array:
    """Each column's ridge regression on all the others, from their `co_counts`."""
    single = (
        gram.sum(axis=0) + gram.sum(axis=1) - gram.diagonal()
    ).max() < _SINGLE_CONDITION * ridge
    factorize, invert = (spotrf, spotri) if single else (dpotrf, dpotri)
    system: Array = gram.astype(np.float32 if single else np.float64).T
    system[np.diag_indices_from(system)] += ridge
    inverse = invert(factorize(system, overwrite_a=True)[0], overwrite_c=True)[0]
    lower = inverse.T.astype(np.float32, copy=False)
    factors = -1 / np.diagonal(lower)
    for span in spans(len(lower), len(lower)):  # in strips, whose transposes stay in the cache
        lower[: span.stop, span] += lower[span, : span.stop].T
    lower *= factors
    np.fill_diagonal(lower, 0)
    return lower


@dataclass(frozen=True)
class Neighbours:
    """Stored by field."""

    head: Array
    coefficients: Array
    share: float  # of those columns' scores

    def predict(self, entries: Entries) -> Array:
        return sparse_times(indicators(entries, self.head), self.coefficients)

    def blended(self, values: Array, pattern: Pattern, rows: Array, columns: Array) -> Array:
        """The factors' `values` for some cells of the training matrix, with this term's share."""
        flat, (places, found) = values.flatten(), find_keys(self.head, columns.ravel())
        cells = np.flatnonzero(found)
        cells = cells[np.argsort(rows.flat[cells], kind="stable")]
        for span in spans(len(cells), 1):
            distinct, which = np.unique(rows.flat[cells[span]], return_inverse=True)
            for part in spans(len(distinct), len(self.head)):
                own = slice(*np.searchsorted(which, [part.start, part.stop]))
                at, predicted = cells[span][own], self.predict(pattern.rows(distinct[part]))
                flat[at] += self.share * (predicted[which[own] - part.start, places[at]] - flat[at])
        return flat.reshape(values.shape)

    def scorer(self, columns: Array) -> Scorer:
        """From the factors' own vectors for the columns."""
        columns = columns.copy()
        columns[self.head] *= 1 - self.share
        return Scorer(columns, self.head, lambda entries: self.share * self.predict(entries))
