"""Row and column offsets, and how far to shrink them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from skwlra._backend.light import offset_sweep
from skwlra._backend.regression import Regression
from skwlra._data.scaling import with_offsets
from skwlra._data.source import Block, Source
from skwlra._data.standardization import Measured
from skwlra._robust.scale import rounding_variance
from skwlra._utils.typing import Array

_MOST_SWEEPS = 30
_RIDGE_TOLERANCE = 0.02
# In entries of average weight.
_FIRST_RIDGE = 3.0
# The low-rank part counts as noise here, and a strong one would hide real offsets. Offsets that
# are not real cost at most 1/(4·ridge) of the noise variance.
_LARGEST_RIDGE = 10.0


class Variances(NamedTuple):
    """What is known before any component is fitted."""

    rows: float  # of b
    columns: float  # of μ
    noise: float  # at most
    signal: float  # of the components' part of a cell, at most


@dataclass(frozen=True)
class Offsets:
    """The offsets b_i·o_j + μ_j of standardised data, for every value of `center`.

    Their penalty is row_ridge·‖b‖² + column_ridge·‖μ − g·o‖², where the global mean g is free.
    A row's b is the first coordinate of its regression, and μ is part of the point.
    """

    fits_columns: bool
    # o, of unit length: what a constant looks like once columns are scaled. None stands for b = 0.
    direction: Array | None = None
    row_ridge: float = 0.0
    column_ridge: float = 0.0
    variances: Variances | None = None  # from which the ridges follow, unless those are fixed

    def under_noise(self, noise: float) -> "Offsets":
        """Each ridge is that variance over the variance of its offsets."""
        assert self.variances is not None
        rows, columns = self.variances[:2]
        return replace(self, row_ridge=noise / rows, column_ridge=noise / columns)

    def under_measured(self, noise: float) -> "Offsets":
        """For a robust loss, which would give up a whole line to save a dearer offset."""
        return self.under_noise(min(noise, self.variances.noise)) if self.variances else self

    def beside(self, lam: float, lam_power: int, shape: tuple[int, int]) -> "Offsets":
        """With the noise that `lam` stands for. A larger one would make offsets dearer than
        components, and a component would then be spent on holding them.

        The best Frobenius lam for one component is its noise over its signal, times 1/m + 1/n.
        """
        if self.variances is None:
            return self
        (m, n), (noise, signal) = shape, self.variances[2:]
        even = noise / signal * (1 / m + 1 / n) * (signal * m * n) ** (lam_power / 2)
        return self.under_noise(noise * lam / (lam + even))

    @property
    def row_ridges(self) -> list[float]:
        """One for each coordinate that a row's regression has beside its scores."""
        return [] if self.direction is None else [self.row_ridge]

    @property
    def free_direction(self) -> Array | None:
        """The n×1 design of unpenalised row offsets. V is kept orthogonal to it, as is optimal."""
        return None if self.direction is None or self.row_ridge > 0 else self.direction[:, None]

    def for_nonzeros(self) -> "Offsets | None":
        """Row offsets are found from every cell."""
        return self if self.direction is None else None

    def residuals_of(self, regression: Regression) -> Regression:
        """The regression whose `power_step` takes these offsets from the values."""
        return regression

    def design(self, V: Array) -> Array:
        return V if self.direction is None else np.column_stack([self.direction, V])

    def deviations(self, column_offsets: Array) -> Array:
        """μ − g·o at the best g."""
        assert self.direction is not None
        return column_offsets - self.direction * (self.direction @ column_offsets)

    def penalty(self, column_offsets: Array, gram: Array) -> float:
        """`gram` is that of all the coordinates of the rows."""
        if self.direction is None:
            return 0.0
        deviations = self.deviations(column_offsets)
        return self.row_ridge * gram[0, 0] + self.column_ridge * (deviations @ deviations)

    def gradient(self, column_offsets: Array, loss_gradient: Array) -> Array:
        """The objective's gradient by μ, which is zero where μ is not fitted."""
        if not self.fits_columns:
            return np.zeros_like(loss_gradient)
        if self.direction is None:
            return loss_gradient
        return loss_gradient + 2 * self.column_ridge * self.deviations(column_offsets)

    def sweep_rows(self, block: Block, scaling: Array) -> tuple[Array, Array, float, float]:
        """A block's best b alone, then the columns' Σ w·r, the loss and the degrees of freedom."""
        offsets, sums = np.empty(len(block.rows)), np.zeros(len(scaling))
        data, problem = (block.entries.arrays, block.rows), (self.direction, self.row_ridge)
        loss, dof = offset_sweep(*data, scaling, *problem, offsets, sums)
        return offsets, sums, loss, dof

    def of_rows(self, block: Block, scaling: Array) -> tuple[Array, Array]:
        """That b, and o. Unshrunk offsets are means that standardisation has already removed."""
        if self.direction is None or self.row_ridge == 0:
            return np.zeros(len(block.rows)), np.zeros(len(scaling))
        return self.sweep_rows(block, scaling)[0], self.direction


def _sweep_sums(block: Block, scaling: Array, offsets: Offsets) -> tuple:
    of_rows, *rest = offsets.sweep_rows(block, scaling)
    return of_rows.sum(), of_rows @ of_rows, *rest


def offset_direction(scale: Array) -> tuple[Array, float]:
    """The unit vector o along 1/scale, and the constant that is o once divided by `scale`."""
    shares = scale.min() / scale.astype(np.float64)
    length = float(np.linalg.norm(shares))
    return shares / length, float(scale.min()) / length


def fit_offsets(
    source: Source, standardization: Measured, center: str | None
) -> tuple[Offsets, Array, float]:
    """The offsets for `center`, and μ and the loss in the model without a low-rank part.

    Each ridge is the noise variance over the variance of its offsets. Both are estimated by
    MacKay's evidence updates, between sweeps of backfitting.
    """
    n_rows, n_columns = source.shape
    mass, n_observed = standardization.masses[0], standardization.n_observed
    if center != "both":
        loss = float(mass @ standardization.scaled_sizes**2)
        return Offsets(center is not None), np.zeros(n_columns), loss
    direction, _ = offset_direction(standardization.scale)
    # A row offset acts through o_j², which is 1/n on average.
    ridge_units = np.array([1 / n_columns, 1.0])
    ridges = _FIRST_RIDGE * ridge_units
    offsets = np.zeros(n_columns)
    for _ in range(_MOST_SWEEPS):
        model = Offsets(True, direction, *ridges)
        scaling = with_offsets(standardization.scaling, offsets)
        row_sum, row_squares, sums, loss, row_dof = source.sum(_sweep_sums, scaling, model)
        shares = mass / (mass + model.column_ridge)
        step = (sums - model.column_ridge * model.deviations(offsets)) / (mass + model.column_ridge)
        loss = max(loss - step @ (2 * sums - mass * step), 0.0)
        # The rows' common offset belongs to the global mean.
        offsets = offsets + step + direction * row_sum / n_rows

        dofs = np.array([row_dof, shares.sum()])
        squares = np.array([row_squares, np.sum(model.deviations(offsets) ** 2)])
        noise = max(loss / max(n_observed - dofs.sum(), 1.0), rounding_variance(source.dtype))
        variances = np.maximum(squares / dofs, noise / (_LARGEST_RIDGE * ridge_units))
        previous, ridges = ridges, noise / variances
        if np.allclose(ridges, previous, rtol=_RIDGE_TOLERANCE, atol=0):
            break
    found = Variances._make(map(float, [*variances, noise, noise]))
    return Offsets(True, direction, variances=found).under_noise(found.noise), offsets, loss
