"""Rows whose far values bear each other out, as those of a bright source do.

A robust solve starts from the typical row, beside which all such values look wild, and rejecting
them is a local minimum. Least squares is the other start. It follows wild values too, so it is
judged by its prediction of each entry from the rest of the row.
"""

import numpy as np

from skwlra._data.entries import Entries
from skwlra._utils.typing import Array

# In deviations. One normal value in 16,000 lies further out.
WILD = 4.0


def are_borne_out(entries: Entries, robust: Array, left_out: Array, variances: Array) -> Array:
    """The rows whose entries predict half of what a robust fit misses, with errors not wild.

    `robust` are that fit's squared residuals, and `left_out` the squared errors of least squares,
    whose `variances` are expected. No single value can pass, since the others do not predict it.
    """
    halved = entries.row_sums(left_out) < entries.row_sums(robust) / 2**2
    return halved & (entries.row_sums(left_out / variances) < WILD**2 * np.diff(entries.indptr))
