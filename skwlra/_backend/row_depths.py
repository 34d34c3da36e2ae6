"""The depth of a non-negative row that is too dim or too bright for a model of the others.

A sample may be diluted, or counted for longer, by any factor, where a normal prior allows for only
a few deviations. So a row whose total the model cannot account for gets a depth of its own.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from skwlra._backend.cells import matrix_of
from skwlra._data.entries import Entries
from skwlra._utils.typing import Array

# Three deviations, as on Shewhart's control charts. A few training rows may show less.
_USUAL_DEVIANCE = 3.0**2


class RowTotals(NamedTuple):
    """Each row's total over the expected one, and the deviance of that ratio from one."""

    ratios: Array
    deviances: Array

    @classmethod
    @np.errstate(divide="ignore", invalid="ignore", over="ignore")
    def of(
        cls, entries: Entries, values: Array, means: Array, variances: Array, loadings: Array
    ) -> "RowTotals":
        """For entries of those `means` and noise `variances`, whose columns have those `loadings`
        on scores of unit size, as shares of their means.

        Each value is counted in the unit in which its noise is Poisson's. The total is then taken
        to be negative binomial, with the variance that the scores give it. One wild value makes no
        row bright.
        """
        units = np.nan_to_num(means / variances)
        counts, rates = units * values, units * means
        found, expected = np.maximum(entries.row_sums(counts), 0.0), entries.row_sums(rates)
        if len(bright := np.flatnonzero(found > expected)):
            filled = np.flatnonzero(np.diff(entries.indptr))
            excesses = np.zeros(len(found))
            excesses[filled] = np.maximum.reduceat(counts - rates, entries.indptr[filled])
            is_top = counts - rates == entries.by_entry(excesses)
            rest = [
                entries.row_sums(np.where(is_top, 0.0, each))[bright] for each in (counts, rates)
            ]
            found[bright] = np.fmin(found[bright], expected[bright] * np.fmax(rest[0] / rest[1], 1))
        spreads = np.sum((matrix_of(entries, rates) @ loadings) ** 2, axis=1)
        shapes = expected**2 / np.maximum(spreads, np.finfo(float).eps * expected)
        beyond = (found + shapes) * np.log1p((found - expected) / (expected + shapes))
        deviances = 2 * (xlogy(found, found / expected) - beyond)
        # Half a count more, as under Jeffreys's prior, leaves a row of zeros some depth.
        ratios = (found + 1 / 2) / (expected + 1 / 2)
        is_known = np.isfinite(deviances) & np.isfinite(ratios)
        return cls(np.where(is_known, ratios, 1.0), np.where(is_known, deviances, 0.0))

    def extremes(self) -> Array:
        """The greatest deviance of a dim row, and that of a bright one."""
        sides = self.ratios < 1, self.ratios > 1
        return np.array([self.deviances.max(initial=_USUAL_DEVIANCE, where=each) for each in sides])

    def depths(self, extremes: Array) -> Array:
        """One up to the training rows' `extremes`, and the whole ratio from twice those on."""
        bounds = np.where(self.ratios < 1, *extremes)
        return self.ratios ** np.clip(self.deviances / bounds - 1, 0.0, 1.0)
