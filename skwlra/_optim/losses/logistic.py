"""The binomial likelihood of shares, whose log odds are the predictor. Weights count trials."""

import numpy as np
from scipy.special import expit, logit, xlogy

from skwlra._optim.losses.likelihood import Likelihood
from skwlra._utils.typing import Array


class Logistic(Likelihood):
    name, bounds, meaning = "logistic", (0.0, 1.0), "answers or shares between 0 and 1"

    def link(self, means: Array) -> Array:
        return logit(means)

    def means(self, predictors: Array) -> Array:
        return expit(predictors)

    def moments(self, predictors: Array) -> tuple[Array, Array, Array]:
        odds = np.exp(-np.abs(predictors))  # of the less likely answer
        likelier = 1 / (1 + odds)
        means = np.where(predictors > 0, likelier, odds * likelier)
        return np.maximum(predictors, 0) + np.log1p(odds), means, odds * likelier**2

    def secants(self, values: Array, means: Array) -> Array:
        return (values + means) / 2 - values * means

    def saturated(self, values: Array) -> Array:
        return xlogy(values, values) + xlogy(1 - values, 1 - values)
