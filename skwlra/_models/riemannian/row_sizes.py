"""How the size of a row's scores goes with the weight of its entries.

A light row is noisy, and a component may be no more than noise, as that of a large column is. The
scores' variance over all rows then says little about a heavy one.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from skwlra._backend.cells import standardized
from skwlra._backend.regression import Regression
from skwlra._data.entries import Entries
from skwlra._selection.search import CLEAR
from skwlra._utils.typing import Array


def _levels(entries: Entries, ratios: Array) -> Array:
    """Each row's geometric mean of its weights' `ratios` to their columns' typical ones."""
    logs = np.log(ratios, out=np.zeros(len(ratios)), where=ratios > 0)
    return np.exp(entries.row_sums(logs) / np.maximum(entries.row_sums(1.0 * (ratios > 0)), 1))


class RowSizes(NamedTuple):
    """A row's squared scores, over those of all rows, are `common + noise / level`."""

    common: float
    noise: float
    typical_weights: Array  # of each column, in the solvers' units

    @classmethod
    def of(
        cls, entries: Entries, scores: Array, regression: Regression, typical: Array
    ) -> "RowSizes | None":
        """By greatest likelihood, or None unless heavy rows are clearly smaller."""
        squares = scores**2
        squares = squares[:, squares.any(axis=0)]
        sizes = np.sum(squares / squares.mean(axis=0), axis=1)
        weights = standardized(entries, regression.scaling)[1]
        levels = _levels(entries, weights / typical[entries.indices])[sizes > 0]
        if len(sizes := sizes[sizes > 0]) < 2:
            return None

        def deviance(log_ratio: float) -> float:
            shapes = 1 + np.exp(log_ratio) / levels
            return np.log(shapes).sum() + len(sizes) * np.log(np.mean(sizes / shapes))

        # No row can tell ratios apart that lie beyond all their levels.
        best = minimize_scalar(deviance, bounds=np.log([levels.min(), levels.max()]))
        if squares.shape[1] * (deviance(-np.inf) - best.fun) < CLEAR**2:
            return None
        common = 1 / np.mean(1 + np.exp(best.x) / levels)
        return cls(float(common), float(common * np.exp(best.x)), typical)

    def widths(self, entries: Entries, weights: Array) -> Array:
        """Of each row's prior. A light row's is no wider, since what it has more of is noise."""
        levels = _levels(entries, weights / self.typical_weights[entries.indices])
        return np.minimum(self.common + self.noise / levels, 1.0)
