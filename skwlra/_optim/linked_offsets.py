"""Offsets on the scale of log rates or log odds, and how far to shrink them."""

from dataclasses import dataclass, replace

import numpy as np

from skwlra._backend.cells import standardized
from skwlra._backend.linked_regression import LinkedRegression
from skwlra._backend.regression import Regression
from skwlra._data.scaling import with_offsets
from skwlra._data.source import Block, Source
from skwlra._optim.losses import Likelihood
from skwlra._optim.offsets import MOST_SWEEPS, RIDGE_TOLERANCE, Offsets, Variances, offset_direction
from skwlra._robust.scale import degrees_of_freedom
from skwlra._utils.typing import Array

# A prior deviation of 2.5 keeps the offset of a unanimous or empty line finite, and moves no other
# (Gelman, Jakulin, Pittau and Su, Annals of Applied Statistics 2, 2008).
WEAK_RIDGE = 2.5**-2
# The rows' variance is then known to a tenth, or else they are so long that no ridge moves them.
_SAMPLED_CELLS, _LEAST_SAMPLED_ROWS = 250_000, 200


@dataclass(frozen=True, kw_only=True)
class LinkedOffsets(Offsets):
    """Their penalty is row_ridge·‖b‖² + column_ridge·‖μ‖²."""

    loss: Likelihood
    with_zeros: bool = False
    least_noise: float = 0.0  # which keeps a unanimous row finite
    level: float = 0.0  # every μ in a fit without components, at which b averages zero

    def under_noise(self, noise: float) -> "LinkedOffsets":
        """The columns keep their weak prior, since each has its own centre."""
        assert self.variances is not None
        return replace(self, row_ridge=max(noise, self.least_noise) / self.variances.rows)

    def for_nonzeros(self) -> Offsets:
        return replace(self, with_zeros=True)

    def residuals_of(self, regression: Regression) -> Regression:
        return LinkedRegression.around(regression, self.loss, self.with_zeros)

    def penalty(self, column_offsets: Array, gram: Array) -> float:
        return self.row_ridge * gram[0, 0] + self.column_ridge * (column_offsets @ column_offsets)

    def gradient(self, column_offsets: Array, loss_gradient: Array) -> Array:
        return (loss_gradient + 2 * self.column_ridge * column_offsets) * self.fits_columns

    def of_rows(self, block: Block, scaling: Array) -> tuple[Array, Array]:
        if self.direction is None:
            return super().of_rows(block, scaling)
        design, ridge = self.direction[:, None], np.array(self.row_ridges)
        regression = self.residuals_of(Regression.of(scaling, design, ridge, block.entries.dtype))
        assert isinstance(regression, LinkedRegression)
        return regression.roughly(block)[:, 0], self.direction

    def with_rows(
        self, source: Source, centers: Array, scaling: Array, event: float
    ) -> "LinkedOffsets":
        """With row offsets, whose variance is found by Fisher scoring on their working values.

        It is at least its own standard error. The noise is the dispersion about the offsets, with
        one more `event`, since unanimous data shows none.
        """
        n = len(centers)
        sample = source.some_rows(max(_SAMPLED_CELLS // n, _LEAST_SAMPLED_ROWS)).entries
        sample = sample.in_unit(source.weight_unit)
        block, weights = Block.of(sample), standardized(sample, scaling)[1]
        # A row offset acts through o_j² = 1/n.
        direction = offset_direction(np.ones(n))[0]
        offsets = replace(self, direction=direction, row_ridge=self.column_ridge / n)
        for _ in range(MOST_SWEEPS):
            level, ridge = offsets.level, offsets.row_ridge
            rows = offsets.of_rows(block, with_offsets(scaling, np.full(n, level)))[0]
            predictors = centers[sample.indices] + level + sample.by_entry(rows) * direction[0]
            _, means, variances = self.loss.moments(predictors)
            masses, total = sample.row_sums(weights * variances), variances.sum()
            shares = masses / (masses + n * ridge)
            left = degrees_of_freedom(sample.size, shares.sum()) / sample.size
            noise = (weights @ (sample.values - means) ** 2 + event**2) / (total * left + event)
            excess = rows @ rows - noise / ridge * (shares @ (1 - shares))
            variance = max(excess, noise / ridge * np.sqrt(2 * shares @ shares)) / (shares @ shares)
            found = variance, np.inf, noise, weights @ variances**2 / total
            # Newton's step, in which the columns' own prior holds the level of unanimous rows.
            held = self.column_ridge / ridge * len(rows) / source.shape[0]
            level += float((rows.sum() * direction[0] - held * level) / (shares.sum() + held))
            offsets = replace(offsets, variances=Variances._make(map(float, found)), level=level)
            offsets = offsets.under_noise(float(noise))
            if abs(offsets.row_ridge / ridge - 1) < RIDGE_TOLERANCE:
                break
        return replace(offsets, least_noise=offsets.noise / source.size)
