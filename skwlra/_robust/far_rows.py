"""Rows whose far values bear each other out, as those of a bright source do.

A robust solve starts from the typical row, beside which all such values look wild, and rejecting
them is a local minimum. Least squares is the other start. It follows wild values too, so it is
judged by its prediction of each entry from the rest of the row.
"""

from collections.abc import Callable

import numpy as np

from skwlra._data.entries import Entries
from skwlra._utils.typing import Array

# In deviations. One normal value in 16,000 lies further out.
WILD = 4.0


def are_borne_out(
    entries: Entries, squares: Array, left_out: Callable[[Entries], tuple[Array, Array]]
) -> Array:
    """The rows whose entries predict half of what a robust fit misses, with errors not wild.

    `squares` are that fit's squared residuals, in variances of the noise. `left_out` gives some
    rows' squared errors under least squares in the same unit, and their expected values. It takes
    two wild values, since the other entries do not predict a single one.
    """
    found = entries.row_sums(1.0 * (squares > WILD**2)) > 1
    if found.any():
        doubted = entries.take_rows(np.flatnonzero(found))
        errors, expected = left_out(doubted)
        halved = doubted.row_sums(errors) < entries.row_sums(squares)[found] / 2**2
        ordinary = doubted.row_sums(errors / expected) < WILD**2 * np.diff(doubted.indptr)
        found[found] = halved & ordinary
    return found
