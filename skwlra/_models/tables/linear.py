"""Fitting the estimator that the imputer wraps."""

from typing import Any

from scipy.sparse import csr_array

from skwlra._backend.cells import matrix_of
from skwlra._data.source import Source
from skwlra._prediction.protocols import Learner, PosteriorModel
from skwlra._utils.typing import Array

INDICATOR_TOL = 1e-3
# A fit that is only scored may leave this gain for each entry, which is 1% of its error.
TRIAL_TOL = 1e-2
# A pilot only has to tell a half of a great distance from none of it.
_PILOT_RANK, _PILOT_SWEEPS = 16, 15


def fit_model(model: Any, source: Source) -> None:
    """A user's subclass may read X in its own `fit`, so it gets matrices."""
    if source.is_lazy or type(model).fit.__module__.startswith("skwlra."):
        model.fit(source)
        return
    entries = source.entries

    def matrix(numbers: Array) -> csr_array:
        return matrix_of(entries, numbers)

    arguments = {"weights": matrix(entries.user_weights()) if source.is_weighted else None}
    if entries.sides is not None:
        arguments |= {"below": matrix(entries.sides < 0), "above": matrix(entries.sides > 0)}
    absent, model.absent = model.absent, "missing"  # this matrix stores its zeros
    model.fit(matrix(entries.values), **arguments)
    model.absent = absent


def pilot(learner: Learner, source: Source) -> PosteriorModel:
    """A model that is good enough to tell a wild value from an explained one."""
    rank = min(_PILOT_RANK, *source.shape)
    return learner.fit(source, rank, _PILOT_SWEEPS, TRIAL_TOL, related=False)
