"""What a fit asks of a likelihood with a canonical link."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np

from skwlra._backend.linked_regression import LinkedRegression
from skwlra._backend.regression import Regression
from skwlra._data.entries import Entries
from skwlra._data.source import Block, Source, skips_zeros
from skwlra._optim.losses.base import Loss
from skwlra._utils.typing import Array


class Likelihood(Loss):
    """The deviance of values y with the log density y·η − A(η) + c(y), for a *predictor* η.

    It is the square of the deviance residual, so `values` and `factors` are those of a squared
    loss. Functions of η and of means keep their argument's precision.
    """

    is_robust = False
    name: ClassVar[str]
    bounds: ClassVar[tuple[float, float]]  # of the values
    meaning: ClassVar[str]  # of those, for messages
    largest: ClassVar[float] = np.inf  # a predictor beyond it counts as this one

    @abstractmethod
    def link(self, means: Array) -> Array:
        """The η of those means."""

    @abstractmethod
    def means(self, predictors: Array) -> Array:
        """A′(η)."""

    @abstractmethod
    def moments(self, predictors: Array) -> tuple[Array, Array, Array]:
        """A(η), the mean A′(η) and the variance A″(η), in arrays that may be one and the same."""

    @abstractmethod
    def secants(self, values: Array, means: Array) -> Array:
        """Halley's curvature A″ + (y − A′)·A‴ / 2A″. It averages A″, and bounds a step by 2."""

    @abstractmethod
    def saturated(self, values: Array) -> Array:
        """The greatest y·η − A(η), which is zero at y = 0."""

    def deviances(self, values: Array, predictors: Array) -> Array:
        halves = (
            self.saturated(values)
            - values * np.minimum(predictors, self.largest)
            + self.moments(predictors)[0]
        )
        return 2 * np.maximum(halves, 0.0)

    def values(self, squares: Array) -> Array:
        return squares

    def factors(self, squares: Array) -> Array:
        return np.ones_like(squares)

    def applied_to(self, regression: Regression, typical: Array | float = 0.0) -> Regression:
        return LinkedRegression.around(regression, self)

    def check(self, entries: Entries) -> None:
        (least, most), values = self.bounds, entries.values
        if values.size and (values.min() < least or values.max() > most):
            at = int(np.argmax((values < least) | (values > most)))
            raise ValueError(
                f'loss="{self.name}" needs {self.meaning}, but X has {values[at]:g} in column '
                f"{entries.indices[at]}. Do not centre or scale X first, and mark missing cells "
                "as NaN."
            )

    def check_all(self, source: Source) -> None:
        source.sum(_checked, self.check)


@skips_zeros()
def _checked(block: Block, check: Any) -> tuple[int]:
    check(block.own_entries)
    return (0,)
