"""A fitted model of rates or probabilities, and its left-out errors."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from skwlra._backend.linked_regression import LinkedRegression
from skwlra._data.entries import Entries
from skwlra._data.source import Block, Source
from skwlra._optim.losses import Likelihood
from skwlra._prediction.leave_one_out import Errors
from skwlra._prediction.rate_ceilings import held_scores
from skwlra._prediction.ridge_rows import RidgeModel
from skwlra._utils.typing import Array


@dataclass(frozen=True)
class LinkedModel(RidgeModel):
    loss: Likelihood
    log_ceilings: Array | None = None  # of the rates in gaps

    def transform(self, source: Source, weight_unit: float | Array) -> Array:
        if self.log_ceilings is None or source.nonzeros is not None:
            return super().transform(source, weight_unit)
        regression = self.regression(weight_unit, source.dtype)
        return source.stack(regression.size, self._held_block, regression, self.log_ceilings)

    def _held_block(self, block: Block, regression: LinkedRegression, logs: Array) -> Array:
        scores = held_scores(block, regression, logs, has_offsets=self.row_ridge is not None)
        return self.in_data_units(scores)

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
