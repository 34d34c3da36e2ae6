"""A fitted model's answer to any rows: scores, and leave-one-entry-out errors."""

from dataclasses import dataclass

import numpy as np

from skwlra._kernels.table import make_table
from skwlra._offsets import offset_direction
from skwlra._regression import Regression
from skwlra._source import Block, Source
from skwlra._typing import Array


@dataclass(frozen=True)
class RowModel:
    """Everything that rows are solved against. The first three fields are fitted attributes."""

    components: Array
    mean: Array
    scale: Array
    unit: float
    ridge: Array  # infinite for a component that the penalty removed
    row_ridge: float | None  # None without row offsets
    weight_factors: Array

    def regression(self, weight_unit: float | Array, dtype: np.dtype) -> Regression:
        """The problem of rows whose stored weights, times `weight_unit`, are the user's."""
        factors = 1 / (self.scale.astype(np.float64) * self.unit)
        table = make_table(self.mean, factors, self.weight_factors * weight_unit)
        design, ridge = self.components.T * np.isfinite(self.ridge), self.ridge
        if self.row_ridge is not None:
            design = np.column_stack([offset_direction(self.scale)[0], design])
            ridge = np.append(self.row_ridge, ridge)
        return Regression.of(table, design, ridge, dtype)

    def in_data_units(self, scores: Array) -> Array:
        """A regression's scores as `transform` returns them, with any row offset last."""
        result = np.empty(
            (len(scores), len(self.ridge) + (self.row_ridge is not None)), scores.dtype
        )
        size, rank = result.shape[1], len(self.ridge)
        with np.errstate(over="ignore"):
            result[:, :rank] = scores[:, size - rank : size] * np.float64(self.unit)
            if self.row_ridge is not None:
                result[:, -1] = scores[:, 0] * np.float64(
                    self.unit * offset_direction(self.scale)[1]
                )
        if not np.isfinite(result).all():
            raise ValueError(
                f"The scores overflow {result.dtype}: X or its weights are too large for this "
                "model. Check that they are in the units of the training data, or use float64."
            )
        return result

    def transform(self, blocks: Source, weight_unit: float | Array) -> Array:
        regression = self.regression(weight_unit, blocks.dtype)
        return blocks.stack(regression.size, self._transform_block, regression)

    def _transform_block(self, block: Block, regression: Regression) -> Array:
        return self.in_data_units(regression.solve(block))

    def leave_one_out(self, blocks: Source, weight_unit: float | Array) -> Array:
        """Each row's Σ w·e² and Σ w, for the user's weights up to one common factor."""
        regression = self.regression(weight_unit, blocks.dtype)
        importance = self.weight_factors.min() / self.weight_factors
        return blocks.stack(2, regression.leave_one_out, importance)
