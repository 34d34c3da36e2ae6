"""New rows whose entries contradict one another, as where a total no longer adds up.

A loading that was fitted to n entries errs by 1/√n of their noise. So a residual of over √n noises
moves its row's scores by more than their spread, through that error alone. No training entry had
one, since n squares add up to n variances. Given such an entry, the noise's posterior is no longer
narrow either: its variance grows to r²/n.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from skwlra._data.entries import Entries
from skwlra._utils.typing import Array

# The first lightens most of a row, whose scores have gone astray. The second restores the entries
# that had no part in that, and the third weighs the others by their true residuals.
_ROUNDS = 3


def reconciled(
    entries: Entries,
    residuals_of: Callable[[Entries], Array],
    residuals: Array,
    bounds: Array,
    sizes: Array,
) -> Entries:
    """With lighter weights where the squares of the `residuals` exceed their `bounds`.

    A large row may be as much noisier. `sizes` are its entries' squares over their whole variances.
    """
    widths = entries.row_sums(sizes) / np.maximum(np.diff(entries.indptr), 1)
    bounds = bounds * entries.by_entry(np.maximum(widths, 1.0))
    if not (is_beyond := residuals**2 > bounds).any():
        return entries
    is_doubted = entries.row_sums(1.0 * is_beyond) > 0
    own, rows = entries.by_entry(is_doubted), entries.take_rows(np.flatnonzero(is_doubted))
    residuals, weights = residuals[own], entries.new_weights()
    for left in reversed(range(_ROUNDS)):
        weights[own] = rows.new_weights() / np.fmax(residuals**2 / bounds[own], 1.0)
        if left:
            residuals = residuals_of(replace(rows, weights=weights[own]))
    return replace(entries, weights=weights)
