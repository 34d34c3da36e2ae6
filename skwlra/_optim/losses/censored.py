"""The squared loss, for data in which some cells hold a detection limit."""

from skwlra._backend.censored import CensoredRegression
from skwlra._backend.regression import Regression
from skwlra._optim.losses.squared import Squared
from skwlra._utils.typing import Array


class Censored(Squared):
    """For non-negative regressions. Its `scale` is the noise, by which a limit is blurred."""

    def applied_to(self, regression: Regression, typical: Array | float = 0.0) -> Regression:
        return CensoredRegression.around(regression, self.scale)
