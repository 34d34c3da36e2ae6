"""Fitting the estimator that the imputer wraps."""

from numbers import Integral
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from skwlra._data.source import Source
from skwlra._models.bayes.learner import rough_posterior
from skwlra._models.bayes.memory import most_rank
from skwlra._models.bayes.posterior import Posterior
from skwlra._utils.typing import Array

ROUGH_TOL = 1e-3
# A fit that is only graded may leave this gain for each entry, which is 1% of its error.
_TRIAL_TOL = 1e-2
# A pilot only has to tell a half of a great distance from none of it.
_PILOT_RANK, _PILOT_SWEEPS = 16, 15


def fit_model(model: Any, source: Source) -> None:
    """A user's subclass may read X in its own `fit`, so it gets matrices."""
    if source.is_lazy or type(model).fit.__module__.startswith("skwlra."):
        model.fit(source)
        return
    entries = source.entries

    def matrix(numbers: Array) -> csr_array:
        return csr_array((numbers, entries.indices, entries.indptr), entries.shape)

    arguments = {"weights": matrix(entries.user_weights()) if source.is_weighted else None}
    if entries.sides is not None:
        arguments |= {"below": matrix(entries.sides < 0), "above": matrix(entries.sides > 0)}
    absent, model.absent = model.absent, "missing"  # this matrix stores its zeros
    model.fit(matrix(entries.values), **arguments)
    model.absent = absent


def pilot(source: Source) -> Posterior:
    rank = min(_PILOT_RANK, *source.shape)
    return rough_posterior(
        source, "columns", rank, np.random.default_rng(0), _PILOT_SWEEPS, _TRIAL_TOL
    )


def refit(model: Any, source: Source) -> Posterior:
    """A quick fit like that of a fitted `BayesianWLRA`, for hidden entries to judge."""
    asked = int(model.n_components) if isinstance(model.n_components, Integral) else None
    return rough_posterior(
        source,
        model.center,
        most_rank(asked, source),
        np.random.default_rng(0),
        model.max_iter,
        max(model.tol, _TRIAL_TOL),
        model.noise_,
        robust=model.loss == "student",
    )
