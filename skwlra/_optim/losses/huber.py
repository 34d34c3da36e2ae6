"""Huber's loss: squared near zero, and linear beyond. An outlier pulls with a bounded force."""

import numpy as np

from skwlra._backend.regression import Regression
from skwlra._optim.losses.base import Loss
from skwlra._optim.losses.student import Student
from skwlra._robust.screening import ScreenedRegression
from skwlra._utils.typing import Array

# In deviations. On normal noise it keeps 97% of the squared loss's efficiency.
BEND = 1.6


class Huber(Loss):
    def values(self, squares: Array) -> Array:
        sizes = np.sqrt(squares)
        inner = np.minimum(sizes, BEND * self.scale)
        return inner * (2 * sizes - inner)

    def factors(self, squares: Array) -> Array:
        return BEND * self.scale / np.maximum(np.sqrt(squares), BEND * self.scale)

    def applied_to(self, regression: Regression, typical: Array | float = 0.0) -> Regression:
        return ScreenedRegression.around(regression, self, typical, Student(self.scale))
