"""New rows whose entries contradict one another, as where a total no longer adds up.

A loading that was fitted to n entries errs by 1/√n of their noise. So a residual of over √n noises
moves its row's scores by more than their spread, through that error alone. No training entry had
one, since n squares add up to n variances. Given such an entry, the noise's posterior is no longer
narrow either: its variance grows to r²/n.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from skwlra._data.entries import Entries, row_positions
from skwlra._utils.typing import Array

# The first lightens most of a row, whose scores have gone astray. The second restores the entries
# that had no part in that, and the third weighs the others by their true residuals.
_ROUNDS = 3


@np.errstate(over="ignore", invalid="ignore", divide="ignore")  # an entry may have no weight
def reconciled(
    entries: Entries,
    doubted: Array,
    residuals_of: Callable[[Entries], Array],
    limits_of: Callable[[Entries], tuple[Array, Array]],
) -> Entries:
    """With lighter weights in the `doubted` rows, where squared residuals exceed their bounds.

    `limits_of` gives each entry's bound, and its square over its whole variance. A row that is
    large by the latter may be as much noisier.
    """
    if not len(doubted):
        return entries
    rows = lighter = entries.take_rows(doubted)
    bounds, sizes = limits_of(rows)
    bounds *= rows.by_entry(np.maximum(rows.row_sums(sizes) / np.diff(rows.indptr), 1.0))
    for _ in range(_ROUNDS):
        excesses = np.fmax(residuals_of(lighter) ** 2 / bounds, 1.0)
        lighter = replace(rows, weights=rows.new_weights() / excesses)
    weights = entries.new_weights()
    weights[row_positions(entries.indptr, doubted)[0]] = lighter.weights
    return replace(entries, weights=weights)
