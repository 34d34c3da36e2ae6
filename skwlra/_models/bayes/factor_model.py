"""A posterior as a plain factor model, for estimators that only ask what gaps should hold."""

import numpy as np

from skwlra._backend.factor_model import FactorModel
from skwlra._data.scaling import FACTOR, WEIGHT
from skwlra._data.source import Source
from skwlra._models.bayes.ascent import ROUGH_TOL
from skwlra._models.bayes.data import prepare
from skwlra._models.bayes.learner import quick_posterior
from skwlra._models.bayes.memory import most_rank
from skwlra._optim.monitor import Monitor
from skwlra._utils.typing import Array

# The defaults of BayesianWLRA.
MAX_ITER, _TOL = 500, 1e-4


def fit_factor_model(source: Source, scaling: Array, rank: int) -> FactorModel:
    """Of at most that rank, in the units of `scaling`."""
    data, bound = prepare(source, "columns", "auto"), min(rank, most_rank(None, source))
    # Only gaps make the long, flat valleys in which a rough fit would stop too soon.
    tol = ROUGH_TOL if source.size == np.prod(source.shape) else _TOL
    posterior = quick_posterior(data, bound, Monitor(MAX_ITER, tol)).trusting(source)
    scale, factors = posterior.scale * scaling[:, FACTOR], scaling[:, WEIGHT] / source.weight_unit
    (loadings, own), usual = posterior.prior_loadings(), posterior.usual_weights * factors
    noises = factors / posterior.weight_factors
    # No weight counts for more than its cap.
    uncertainties = np.maximum(own - noises / usual, noises / (posterior.weight_caps * factors))
    trusted = dict(posterior.trusted_range or {})
    trusted |= {name: trusted[name] * scaling[:, FACTOR] for name in ("centers", "radii")}
    means, variances = posterior.offsets * scaling[:, FACTOR], scale**2 * [noises, uncertainties]
    known = variances[0], variances[1], usual, trusted, posterior.conflict_bounds
    return FactorModel(means, loadings * scale[:, None], *known)
