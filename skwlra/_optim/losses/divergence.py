"""The Poisson deviance of a fitted matrix that holds the rates themselves."""

from skwlra._backend.count_regression import CountRegression
from skwlra._backend.gap_prior import GapRegression
from skwlra._backend.regression import Regression
from skwlra._optim.losses.poisson import Poisson
from skwlra._optim.losses.squared import Squared
from skwlra._utils.typing import Array


class AnyCounts(Poisson):
    """Rates that are not exponentials may be in any unit."""

    bounds, meaning = (0.0, float("inf")), "counts, which are never negative"


class Divergence(Squared):
    """Twice the generalised Kullback-Leibler divergence, for factors that cannot be negative.

    It is the square of the deviance residual. Its `scale` is the least rate by which a hidden
    count is judged, since one at a rate of zero would have an infinite deviance.
    """

    is_squared = False

    def applied_to(self, regression: Regression, typical: Array | float = 0.0) -> Regression:
        prior = regression.prior if isinstance(regression, GapRegression) else None
        problem = regression.scaling, regression.design, regression.ridge
        return CountRegression.around(*problem, prior, AnyCounts().check)
