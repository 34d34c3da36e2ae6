"""Training entries so wild that a fit under Student's noise leaves them out, as it would new ones.

Heavy tails bound such an entry's pull on the factors, but not on the rest. A single one makes the
tails as heavy as they can be, and adds to its column's size, from which short columns borrow.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np

from skwlra._data.source import Source
from skwlra._data.trusted_range import TrustedRange
from skwlra._models.bayes.ascent import ROUGH_TOL
from skwlra._models.bayes.data import Data
from skwlra._models.bayes.learner import quick_posterior
from skwlra._models.bayes.posterior import Posterior
from skwlra._optim.monitor import Monitor
from skwlra._robust.strays import Strays, distances_from, trusted_radii
from skwlra._utils.typing import Array


def without_untrusted(
    source: Source, prepared: Callable[[Source], Data], rank: int, max_iter: int
) -> Source:
    """Without the entries beyond the others' `TrustedRange`, unless a pilot fit predicts them."""
    medians, widths, _, counts, is_group = Strays.of(source)
    if not counts[~is_group].any():
        return source
    posterior = quick_posterior(prepared(source), rank, Monitor(max_iter, ROUGH_TOL))
    predicted = reduce(np.maximum, source.map_parts(_farthest_predicted, posterior, medians))
    radii = trusted_radii(source, medians, np.maximum(widths, predicted))
    radii = np.where(is_group, np.inf, radii)
    near = source.transformed(TrustedRange(medians, radii, np.zeros_like(radii)).within)
    shares = (posterior.trusting(near).trusted_range or {})["explained_shares"]
    return source.transformed(TrustedRange(medians, radii, shares).within)


@np.errstate(over="ignore", invalid="ignore")  # an error that overflows is no prediction
def _farthest_predicted(part: Source, posterior: Posterior, medians: Array) -> Array:
    """Of the entries of whose distance the rest of their row predicts a half."""
    entries = part.entries.exact()
    errors = posterior.errors_of(part.weight_unit)(part.entries)[0]
    distances = distances_from(entries, medians)
    return entries.column_maxima(distances * (2 * np.abs(errors) < distances))
