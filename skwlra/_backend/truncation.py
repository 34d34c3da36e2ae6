"""Gaussians that are cut off at bounds."""

import numpy as np
from scipy.special import erfcx, ndtr
from scipy.stats import truncnorm

from skwlra._utils.typing import Array

# In standard deviations. Beyond these, a probability rounds to one, and a draw to its bound.
_WIDEST_DRAW, _FARTHEST_BOUND = 8.0, 1e6
# Beyond this many deviations, differences of the hazard's terms are all rounding.
FARTHEST = 1e3


def hazard(z: Array) -> Array:
    """φ(z) / Φ(z)."""
    return np.sqrt(2 / np.pi) / erfcx(-np.minimum(z, 30.0) / np.sqrt(2))


def truncated(draws: Array, means: Array, stds: Array, lows: Array, highs: Array) -> Array:
    """Each draw, moved to the same quantile of its Gaussian between the bounds.

    Unlike clipping this leaves nothing on a bound, and unlike drawing each cell again it keeps
    the dependence between cells.
    """
    quantiles = ndtr(np.clip((draws - means) / stds, -_WIDEST_DRAW, _WIDEST_DRAW))
    with np.errstate(over="ignore"):
        bounds = (np.stack([lows, highs]) - means) / stds
    low, high = np.clip(bounds, -_FARTHEST_BOUND, _FARTHEST_BOUND)
    moved, has_room = low.copy(), low < high
    moved[has_room] = truncnorm.ppf(quantiles[has_room], low[has_room], high[has_room])
    return np.clip(means + stds * moved, lows, highs)
