"""The bias of a column's weighted mean, where the weights follow the values."""

import numpy as np

from skwlra._backend.cells import standardized
from skwlra._data.entries import Entries
from skwlra._robust.weights import WEIGHT_CAP
from skwlra._selection.search import CLEAR
from skwlra._utils.typing import Array

# In typical weights: for a weighted mean, and for a level one. In the second, only entries with
# over ten times the typical error bar count for less.
_CAPS = WEIGHT_CAP, 10.0**-2


def weight_biases(entries: Entries, scaling: Array, values: Array) -> Array:
    """By how much the level mean of some `values`, one for each entry, exceeds the weighted one.

    It counts as far as it is clear, by the test of DuMouchel and Duncan (1983).
    """
    weights, columns = standardized(entries, scaling)[1], entries.indices
    logs = entries.column_sums(np.log(weights + np.finfo(float).tiny))
    typical = np.exp(logs[columns] / np.bincount(columns)[columns])
    means, pulls = [], []
    for cap in _CAPS:
        capped = np.minimum(weights, cap * typical) + np.finfo(float).tiny
        shares = capped / entries.column_sums(capped)[columns]
        means.append(entries.column_sums(shares * values))
        pulls.append(shares * (values - means[-1][columns]))
    apart, scatter = means[1] - means[0], entries.column_sums((pulls[1] - pulls[0]) ** 2)
    return np.maximum(apart**2 - CLEAR**2 * scatter, 0.0) / np.where(apart**2 > 0, apart, 1.0)
