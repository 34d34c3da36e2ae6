"""The logarithm of Student's t density. The further out an outlier is, the less it pulls."""

import numpy as np

from skwlra._optim.losses.base import Loss
from skwlra._utils.typing import Array

# The residual that has half its weight, in deviations. On normal noise it keeps 97% of the squared
# loss's efficiency. Of a t distribution it is the scale times the root of the degrees of freedom.
HALF_WIDTH = 3.0


class Student(Loss):
    def values(self, squares: Array) -> Array:
        width = (HALF_WIDTH * self.scale) ** 2
        return width * np.log1p(squares / width)

    def factors(self, squares: Array) -> Array:
        width = (HALF_WIDTH * self.scale) ** 2
        return width / (width + squares)
