"""Columns whose entries are all equal, which a fit sets aside and then solves from its rows.

Their noise would fall to nothing. Their loadings would then be so sure as to make every component
dear, and both would mislead the priors that the other columns share.
"""

from dataclasses import replace

import numpy as np

from skwlra._backend.gaussians import Gaussians
from skwlra._models.bayes.data import Data
from skwlra._models.bayes.sweep import LEAST_VARIANCE, State, columns_under
from skwlra._utils.typing import Array


def _chances(data: Data) -> Array:
    """How many columns of each one's length would be constant by chance, and at most one.

    Ratings tie often, and measurements never. A few other columns say nothing of that.
    """
    counts, varies = data.rows.column_counts, ~data.set_aside
    share = data.ties[varies].sum() / counts[varies].sum()
    return np.clip(len(counts) * share ** (counts - 1) * ~data.constant, LEAST_VARIANCE, 1.0)


def with_constant_columns(data: Data, state: State) -> State:
    """Each has the noise of a usual column, and is solved under that times its `_chances`."""
    if (usual := state.noise.usual) is None:
        return state
    solved, own = columns_under(data, state, usual / _chances(data)), data.set_aside[:, None]
    means = np.where(own, solved.means, state.columns.means)
    covariances = np.where(own, solved.covariances, state.columns.covariances)
    noise = replace(state.noise, precisions=usual)
    return replace(state, columns=Gaussians(means, covariances), noise=noise)
