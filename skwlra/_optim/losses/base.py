"""What a fit asks of a loss."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from skwlra._backend.regression import Regression
from skwlra._robust.reweighting import ReweightedRegression
from skwlra._utils.typing import Array


@dataclass(frozen=True)
class Loss(ABC):
    """A concave function of each entry's w·r², which it equals where that is small."""

    scale: float = 1.0  # the deviation of √w·r among the good entries, in the solvers' units

    is_squared: ClassVar = False
    is_robust: ClassVar = True

    @abstractmethod
    def values(self, squares: Array) -> Array:
        """Each entry's loss."""

    @abstractmethod
    def factors(self, squares: Array) -> Array:
        """Its derivative. Weights times these give a squared loss that bounds it from above."""

    def means(self, predictors: Array) -> Array:
        """What the fitted matrix says of the values."""
        return predictors

    def applied_to(self, regression: Regression, typical: Array | float = 0.0) -> Regression:
        """The rows' regressions under this loss, which start from the `typical` scores."""
        return ReweightedRegression.around(regression, self, typical)
