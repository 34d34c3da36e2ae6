"""A stream's first rows, which are kept and fitted in full until they determine the model.

A fit to too few entries gets the wrong lam, and components that sit on a few columns each. Steps
on later batches mend neither, whereas from a sound fit they come close to the optimum.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from skwlra._data.entries import Entries
from skwlra._data.opening import source_of
from skwlra._data.source import Source
from skwlra._models.riemannian.fit import Fit, fit
from skwlra._models.riemannian.settings import Settings
from skwlra._models.riemannian.starter import Earlier
from skwlra._utils.progress_bar import ProgressBar
from skwlra._utils.typing import Array

# Entries for each unknown of V and the offsets. Five do for equal weights and even columns, and the
# rest is a margin for steep weights, rare columns and short rows.
_ENOUGH = 20
# From one fit to the next. All of them together then cost about twice the last.
_GROWTH = 2
# A share of repeated entries that is too small to mislead the choice of lam.
_FEW_REPEATS = 0.02


def _are_enough(entries: Entries | Source, rank: int) -> bool:
    # Empty rows count, or a stream of them would fill the memory.
    return max(entries.size, entries.shape[0]) >= _ENOUGH * entries.shape[1] * (rank + 1)


@dataclass(frozen=True)
class EarlyRows:
    """All rows so far, in CSR order. Its fields are stored."""

    indptr: Array
    indices: Array
    values: Array
    weights: Array | None  # the user's, in float64
    n_fitted: int  # the entries at the latest full fit

    @classmethod
    def after(cls, source: Source, rank: int) -> "EarlyRows | None":
        """None if there is no need to keep them."""
        if _are_enough(source, rank):
            return None
        fitted = source.entries
        weights = None if fitted.weights is None else fitted.user_weights()
        indptr, indices, values = (array.copy() for array in fitted.arrays[:3])  # may be the user's
        return cls(indptr, indices, values, weights, fitted.size)

    def joined(self, batch: Entries, weight_unit: float | Array) -> "EarlyRows":
        """With a batch whose stored weights, times `weight_unit`, are the user's."""
        weights = None
        if self.weights is not None or batch.weights is not None:
            units = np.broadcast_to(np.float64(weight_unit), batch.n_columns)[batch.indices]
            before = np.ones(len(self.values)) if self.weights is None else self.weights
            weights = np.append(before, batch.new_weights() * units)
        return EarlyRows(
            np.append(self.indptr, self.indptr[-1] + batch.indptr[1:]),
            np.append(self.indices, batch.indices),
            np.append(self.values, batch.values),
            weights,
            self.n_fitted,
        )

    def are_due(self, n_columns: int, rank: int) -> bool:
        """Whether to fit them again."""
        cells = self._cells(n_columns)
        return cells.size >= _GROWTH * self.n_fitted or _are_enough(cells, rank)

    def _cells(self, n_columns: int) -> Entries:
        return Entries(self.indptr, self.indices, self.values, None, n_columns)

    def _entries(self, n_columns: int) -> Entries:
        cells = self._cells(n_columns)
        if self.weights is None:
            return cells
        unit = 2.0 ** (math.frexp(self.weights.max())[1] - 1)
        with np.errstate(under="ignore"):
            weights = (self.weights / unit).astype(cells.dtype)
        weights = np.maximum(weights, np.finfo(cells.dtype).smallest_normal)
        return replace(cells, weights=weights, weight_unit=unit)

    def fit(self, like: Source, settings: Settings, lam: float, rng: np.random.Generator) -> Fit:
        """A fit from a fresh start, with the threads of `like`. `lam` is the stream's so far."""
        entries, earlier = self._entries(like.shape[1]), None
        with ProgressBar(settings.verbose) as bar:
            # On a second pass over the data, a hidden entry would have a copy in plain sight.
            distinct = _distinct_rows(entries) if settings.lam is None else entries
            if distinct.size < (1 - _FEW_REPEATS) * entries.size:
                if distinct.shape[0] >= settings.rank:
                    found = fit(source_of(distinct, like.threads), settings, None, rng, bar)
                    model, lam = found.factors.model, found.lam
                    earlier = Earlier(model.components, found.factors.singular_values, model.mean)
                settings = replace(settings, lam=lam)
            return fit(source_of(entries, like.threads), settings, earlier, rng, bar)


def _distinct_rows(entries: Entries) -> Entries:
    firsts: dict[tuple[bytes, bytes], int] = {}
    for row, span in enumerate(map(slice, entries.indptr[:-1], entries.indptr[1:])):
        firsts.setdefault((entries.indices[span].tobytes(), entries.values[span].tobytes()), row)
    return entries.take_rows(np.fromiter(firsts.values(), np.int64))
