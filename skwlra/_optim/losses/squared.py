"""w·r², which the kernels minimise as it is."""

import numpy as np

from skwlra._backend.regression import Regression
from skwlra._optim.losses.base import Loss
from skwlra._utils.typing import Array


class Squared(Loss):
    is_squared, is_robust = True, False

    def values(self, squares: Array) -> Array:
        return squares

    def factors(self, squares: Array) -> Array:
        return np.ones_like(squares)

    def applied_to(self, regression: Regression, typical: Array | float = 0.0) -> Regression:
        return regression
