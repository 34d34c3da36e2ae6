"""The Poisson likelihood of counts, whose rate is the exponential of the predictor."""

import numpy as np

from skwlra._backend.kernels.linked_cells import LARGEST_PREDICTOR
from skwlra._optim.losses.likelihood import Likelihood
from skwlra._utils.typing import Array


class Poisson(Likelihood):
    # Beyond that, float64 cannot count.
    name, bounds = "poisson", (0.0, 2.0**53)
    meaning = "counts, which are never negative nor above 2**53"
    largest = LARGEST_PREDICTOR

    def link(self, means: Array) -> Array:
        return np.log(means)

    def means(self, predictors: Array) -> Array:
        rates = np.clip(predictors, -self.largest, self.largest)
        return np.exp(rates, out=rates) if rates.ndim else np.exp(rates)

    def moments(self, predictors: Array) -> tuple[Array, Array, Array]:
        rates = self.means(predictors)
        return rates, rates, rates

    def secants(self, values: Array, means: Array) -> Array:
        return (values + means) / 2

    def saturated(self, values: Array) -> Array:
        return values * (np.log(values + (values == 0)) - 1)  # several times faster than xlogy
