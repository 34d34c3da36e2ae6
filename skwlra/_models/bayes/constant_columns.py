"""Columns whose entries are all equal, which a fit sets aside and then solves from its rows.

Their noise would fall to nothing. Their loadings would then be so sure as to make every component
dear, and both would mislead the priors that the other columns share.
"""

from dataclasses import replace

import numpy as np

from skwlra._backend.gaussians import Gaussians
from skwlra._models.bayes.data import Data
from skwlra._models.bayes.sweep import LEAST_VARIANCE, State, columns_under


def with_constant_columns(data: Data, state: State) -> State:
    """Each is solved as if it had no noise, and new values meet that of a usual column."""
    if (usual := state.noise.usual) is None:
        return state
    exact = np.where(data.set_aside, 1 / LEAST_VARIANCE, usual)
    solved, own = columns_under(data, state, exact), data.set_aside[:, None]
    means = np.where(own, solved.means, state.columns.means)
    covariances = np.where(own, solved.covariances, state.columns.covariances)
    noise = replace(state.noise, precisions=usual)
    return replace(state, columns=Gaussians(means, covariances), noise=noise)
