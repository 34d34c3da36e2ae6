"""A fitted model's answer to any rows: scores, and leave-one-entry-out errors."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from skwlra._backend.regression import Regression
from skwlra._data.entries import Entries
from skwlra._data.scaling import WEIGHT, make_scaling
from skwlra._data.source import Block, Source, skips_zeros
from skwlra._optim.losses import Loss
from skwlra._optim.offsets import offset_direction
from skwlra._prediction.leave_one_out import Errors
from skwlra._prediction.loadings import Loadings
from skwlra._utils.blas import serial_blas
from skwlra._utils.typing import Array

# Cells of a complete matrix that are centred at a time, which then stay in the cache.
CELLS_AT_ONCE = 2**18


def _checked(scores: Array) -> Array:
    if not np.isfinite(scores).all():
        raise ValueError(
            f"The scores overflow {scores.dtype}: X or its weights are too large for this "
            "model. Check that they are in the units of the training data, or use float64."
        )
    return scores


@dataclass(frozen=True)
class RidgeModel:
    """The `RowModel` of orthonormal components. The first three fields are fitted attributes."""

    components: Array
    mean: Array
    scale: Array
    unit: float  # rows are solved as (x − mean) / (scale·unit), which is of size one
    ridge: Array  # infinite for a component that the penalty removed
    row_ridge: float | None  # None without row offsets
    weight_factors: Array  # turn each column's weights into the ones beside which `ridge` counts
    loss: Loss

    @property
    def loadings(self) -> Loadings:
        width = len(self.components) + (self.row_ridge is not None)
        return Loadings(self.components, self.mean, self.scale, width, self.loss.means)

    @property
    def _units(self) -> Array:
        """What turns each column's values from the solvers' unit into the data's."""
        return self.scale.astype(np.float64) * self.unit

    def regression(self, weight_unit: float | Array, dtype: np.dtype) -> Regression:
        """The problem of rows whose stored weights, times `weight_unit`, are the user's."""
        scaling = make_scaling(self.mean, 1 / self._units, self.weight_factors * weight_unit)
        design, ridge = self.components.T * np.isfinite(self.ridge), self.ridge
        if self.row_ridge is not None:
            design = np.column_stack([offset_direction(self.scale)[0], design])
            ridge = np.append(self.row_ridge, ridge)
        return self.loss.applied_to(Regression.of(scaling, design, ridge, dtype))

    def in_data_units(self, scores: Array) -> Array:
        """A regression's scores as `transform` returns them, with any row offset last."""
        result = np.empty(scores.shape, scores.dtype)
        size, rank = scores.shape[1], len(self.ridge)
        with np.errstate(over="ignore"):
            result[:, :rank] = scores[:, size - rank : size] * np.float64(self.unit)
            if self.row_ridge is not None:
                result[:, -1] = scores[:, 0] * np.float64(
                    self.unit * offset_direction(self.scale)[1]
                )
        return _checked(result)

    def in_solvers_units(self, scores: Array) -> Array:
        """The reverse of `in_data_units`."""
        result = scores / np.float64(self.unit)
        if self.row_ridge is not None:
            result[:, -1] /= offset_direction(self.scale)[1]
        return np.roll(result, scores.shape[1] - len(self.ridge), axis=1).astype(scores.dtype)

    def transform(self, source: Source, weight_unit: float | Array) -> Array:
        if self._projects(source, weight_unit):
            return self._projected(source.entries.values.reshape(source.shape))
        regression = self.regression(weight_unit, source.dtype)
        return source.stack(regression.size, self._transform_block, regression)

    def _projects(self, source: Source, weight_unit: float | Array) -> bool:
        plain = not source.is_lazy and self.loss.is_squared
        return plain and self._only_projects(source.entries, weight_unit)

    def reconstruct(self, part: Source, weight_unit: float | Array) -> Array:
        return self.loadings.rows(self.transform(part, weight_unit))

    def _only_projects(self, entries: Entries, weight_unit: float | Array) -> bool:
        """Whether the rows' regressions come down to one product of matrices, as in PCA."""
        if self.ridge.any() or self.row_ridge is not None or entries.size < np.prod(entries.shape):
            return False
        equal_cells = entries.weights is None or np.ptp(entries.weights) == 0
        return bool(equal_cells and np.ptp(self.weight_factors * weight_unit) == 0)

    def _projected(self, rows: Array) -> Array:
        mean = self.mean.astype(np.float64)
        design = self.components.T / self.scale.astype(np.float64)[:, None]
        scores = np.empty((len(rows), len(self.components)), rows.dtype)
        count = max(CELLS_AT_ONCE // len(mean), 64)
        with serial_blas.lifted(), np.errstate(over="ignore", invalid="ignore"):
            # Centring afterwards saves a copy, and costs little accuracy if the means are small.
            late = rows.dtype == np.float64 and np.abs(mean / self.scale).max() < 100 * self.unit
            shift = mean @ design
            for part in (slice(first, first + count) for first in range(0, len(rows), count)):
                np.matmul(rows[part] if late else rows[part] - mean, design, out=scores[part])
                if late:
                    scores[part] -= shift
                _checked(scores[part])
        return scores

    @skips_zeros()
    def _transform_block(self, block: Block, regression: Regression) -> Array:
        return self.in_data_units(regression.solve(block))

    def errors_of(self, noise: float, weight_unit: float | Array) -> Callable[[Entries], Errors]:
        """For `LeaveOneOut`. `noise` is the variance of √w·r, in the solvers' units."""
        regression, units = self.regression(weight_unit, np.dtype(np.float64)), self._units

        def errors(entries: Entries) -> Errors:
            found, exact = regression.left_out(Block.of(entries)), entries.exact()
            columns = exact.indices
            weights = exact.new_weights() * regression.scaling[columns, WEIGHT]
            with np.errstate(divide="ignore"):  # in a column of which the model knows nothing
                deviations = np.sqrt(noise * (1 + found.spreads) / weights)
            return Errors(found.errors * units[columns], deviations * units[columns])

        return errors

    def hole_errors(self, noise: float, weight_unit: float | Array) -> Callable[[Entries], Errors]:
        """The same beside the fills of `reconstruct`, for `score`."""
        return self.errors_of(noise, weight_unit)

    def residual_errors(
        self, noise: float, caps: Array, weight_unit: float | Array
    ) -> Callable[[Entries], Errors]:
        """The same for `residuals`, with no entry heavier than its column's cap in the user's unit.

        A regression with p unknowns predicts a typical row no more precisely than Σ w / p, however
        precise that row's own entries are. A likelihood's weights are no precisions.
        """
        errors_of, caps = self.errors_of(noise, weight_unit), np.where(caps > 0, caps, np.inf)
        if not (self.loss.is_squared or self.loss.is_robust):
            return errors_of
        caps = caps / weight_unit
        return lambda entries: errors_of(
            replace(entries, weights=np.minimum(entries.new_weights(), caps[entries.indices]))
        )
