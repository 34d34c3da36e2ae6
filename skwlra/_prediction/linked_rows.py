"""A fitted model of rates or probabilities, and its left-out errors."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from skwlra._backend.linked_regression import LinkedRegression
from skwlra._data.entries import Entries
from skwlra._optim.losses import Likelihood
from skwlra._prediction.leave_one_out import Errors
from skwlra._prediction.ridge_rows import RidgeModel
from skwlra._utils.typing import Array


@dataclass(frozen=True)
class LinkedModel(RidgeModel):
    loss: Likelihood

    def errors_of(self, noise: float, weight_unit: float | Array) -> Callable[[Entries], Errors]:
        """Deviance residuals. The likelihood fixes the noise, and a weight counts observations."""
        regression = self.regression(weight_unit, np.dtype(np.float64))
        assert isinstance(regression, LinkedRegression)
        units = np.broadcast_to(weight_unit, len(self.mean))

        def errors(entries: Entries) -> Errors:
            predictors, values = regression.left_out_predictors(entries), entries.values
            sizes = np.sqrt(self.loss.deviances(values, predictors))
            weights = entries.new_weights() * units[entries.indices]
            return Errors(np.copysign(sizes, values - self.loss.means(predictors)), weights**-0.5)

        return errors
