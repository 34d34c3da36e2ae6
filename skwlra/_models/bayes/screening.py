"""Training entries so wild that a fit under Student's noise leaves them out, as it would new ones.

Heavy tails bound such an entry's pull on the factors, but not on the rest. A single one makes the
tails as heavy as they can be, and adds to its column's size, from which short columns borrow.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np

from skwlra._data.entries import Entries
from skwlra._data.source import Block, Source
from skwlra._data.trusted_range import FARTHEST, TrustedRange
from skwlra._models.bayes.ascent import ROUGH_TOL
from skwlra._models.bayes.data import Data
from skwlra._models.bayes.learner import quick_posterior
from skwlra._models.bayes.posterior import Posterior
from skwlra._optim.monitor import Monitor
from skwlra._robust.winsorizing import column_bulks
from skwlra._utils.typing import Array

# Beside the median. Ten entries in all can outvote one, as in the law of wild values.
_FEW = 9


def without_untrusted(
    source: Source, prepared: Callable[[Source], Data], rank: int, max_iter: int
) -> Source:
    """Without the entries beyond the others' `TrustedRange`, unless a pilot fit predicts them."""
    medians, widths = map(np.nan_to_num, column_bulks(source, _FEW))
    [counts] = source.sum(_count_beyond, medians, _radii(source, medians, widths))
    # More than the sampling error of a column's count are a group, which heavy tails must describe.
    is_group = counts**2 > source.column_counts
    if not counts[~is_group].any():
        return source
    posterior = quick_posterior(prepared(source), rank, Monitor(max_iter, ROUGH_TOL))
    predicted = reduce(np.maximum, source.map_parts(_farthest_predicted, posterior, medians))
    radii = np.where(is_group, np.inf, _radii(source, medians, np.maximum(widths, predicted)))
    near = source.transformed(TrustedRange(medians, radii, np.zeros_like(radii)).within)
    shares = (posterior.trusting(near).trusted_range or {})["explained_shares"]
    return source.transformed(TrustedRange(medians, radii, shares).within)


def _distances(entries: Entries, medians: Array) -> Array:
    return np.abs(entries.values - medians[entries.indices])


def _farthest_within(block: Block, medians: Array, radii: Array) -> Array:
    entries = block.own_entries.exact()
    distances = _distances(entries, medians)
    return entries.column_maxima(distances * (distances <= radii[entries.indices]))


def _radii(source: Source, medians: Array, radii: Array) -> Array:
    """The entries within `radii` are trusted, and so is any in the range of trusted ones."""
    while True:
        wider = FARTHEST * reduce(np.maximum, source.map(_farthest_within, medians, radii))
        if np.all(wider <= radii):
            return np.where(wider > 0, radii, np.inf)  # ties show no range
        radii = np.maximum(radii, wider)


def _count_beyond(block: Block, medians: Array, radii: Array) -> tuple[Array]:
    entries = block.own_entries.exact()
    return (entries.column_sums(1.0 * (_distances(entries, medians) >= radii[entries.indices])),)


@np.errstate(over="ignore", invalid="ignore")  # an error that overflows is no prediction
def _farthest_predicted(part: Source, posterior: Posterior, medians: Array) -> Array:
    """Of the entries of whose distance the rest of their row predicts a half."""
    entries = part.entries.exact()
    errors = posterior.errors_of(part.weight_unit)(part.entries)[0]
    distances = _distances(entries, medians)
    return entries.column_maxima(distances * (2 * np.abs(errors) < distances))
