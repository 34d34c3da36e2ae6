"""The correction that hidden entries make to the posterior's variances."""

from typing import NamedTuple

import numpy as np

from skwlra._backend.gaussians import Gaussians, pack
from skwlra._backend.uncertain_regression import variance_terms
from skwlra._models.bayes.prior import Prior
from skwlra._utils.typing import Array


class Calibration(NamedTuple):
    """Factors on the two parts of a cell's variance."""

    signal: float = 1.0
    noise: float = 1.0

    def of_signal(self, variances: Array, ceilings: Array) -> Array:
        """As if the entries were worth 1 / `signal` as much: a cell at its prior stays there."""
        shares = variances / np.maximum(np.maximum(ceilings, variances), np.finfo(float).tiny)
        return variances * self.signal / (1 - shares + self.signal * shares)


def prior_variances(prior: Prior, columns: Gaussians, rank: int) -> Array:
    """Of the signal in each column, for a row without entries."""
    row = Gaussians(prior.mean[None], pack(prior.covariance)[None])
    of_row, of_columns = (right @ left[0] for left, right in variance_terms(row, columns, rank))
    return of_row + of_columns
