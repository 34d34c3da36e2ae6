"""Fits that rest on rows of ties, such as rows of zeros.

Such rows pin a component's scores so closely that huge loadings on it fit a column's few other
entries for less than a component of its own would cost. Those loadings then ruin the gaps.
"""

from dataclasses import replace

import numpy as np

from skwlra._models.bayes.data import Data
from skwlra._models.bayes.sweep import State
from skwlra._models.bayes.ties import tie_doubts
from skwlra._selection.search import CLEAR


def rests_on_ties(data: Data, state: State) -> bool:
    """Whether a tied column's signal in one typical row outweighs all its entries together."""
    rank, measured = state.rank, data.standardization
    loadings = state.columns.means[:, :rank]
    signals = np.vecdot(loadings @ state.row_prior.covariance[:rank, :rank], loadings)
    sizes = np.maximum(measured.scaled_sizes, 1.0)
    is_astray = signals > (measured.counts + CLEAR**2) * sizes**2
    return bool(is_astray.any() and data.ties[is_astray].any())


def with_noise_floor(data: Data) -> Data:
    """No column's noise may then fall below its `tie_doubts`."""
    doubts = tie_doubts(data.ties, data.rows.column_counts)
    floors = doubts * data.standardization.scaled_sizes**2
    return replace(data, least_noise=np.maximum(data.least_noise, floors))
