"""Annealing: a robust loss starts at a wide scale, which falls to that of the noise."""

import numpy as np

from skwlra._data.entries import Entries
from skwlra._robust.scale import GEOMETRIC_MEAN
from skwlra._utils.typing import Array

# A temperature falls at least by this factor in each step, so that the annealing ends.
_LEAST_FALL = 3.0


def next_temperatures(temperatures: Array, entries: Entries, squares: Array) -> Array:
    """By what each row's squared residuals are next divided, which falls to one.

    `squares` are in units of the noise. Until a row is roughly fitted, all its entries would look
    wild at that scale, so they are judged by their own geometric mean.
    """
    logs = entries.row_sums(np.log(squares + GEOMETRIC_MEAN / 10))
    typical = np.exp(logs / np.maximum(np.diff(entries.indptr), 1)) / (2 * GEOMETRIC_MEAN)
    return np.maximum(np.minimum(temperatures / _LEAST_FALL, typical), 1.0)
