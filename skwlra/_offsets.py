"""Row and column offsets on their own, and how far to shrink them."""

from dataclasses import dataclass

import numpy as np

from skwlra._kernels.columns import offset_sweep
from skwlra._kernels.table import with_offsets
from skwlra._source import Block, Source
from skwlra._standardization import Standardization
from skwlra._typing import Array

_MOST_SWEEPS = 30
_RIDGE_TOLERANCE = 0.02
# In entries of average weight.
_FIRST_RIDGE, _LEAST_RIDGE = 3.0, 1e-6
# The low-rank part counts as noise here, and a strong one would shrink real offsets away. Offsets
# that are not real cost at most 1/(4·ridge) of the noise variance.
_LARGEST_RIDGE = 10.0


@dataclass(frozen=True)
class Shrinkage:
    """The penalties of `center="both"`, on the offsets b_i·o_j + μ_j of standardised data.

    They are row_ridge·‖b‖² and column_ridge·‖μ − g·o‖², where the global mean g is free.
    """

    direction: Array  # o, of unit length: what a constant looks like once columns are scaled
    row_ridge: float
    column_ridge: float

    def deviations(self, column_offsets: Array) -> Array:
        """μ − g·o at the best g."""
        return column_offsets - self.direction * (self.direction @ column_offsets)


def sweep_rows(
    block: Block, table: Array, shrinkage: Shrinkage
) -> tuple[Array, Array, float, float]:
    """A block's best row offsets, then the columns' Σ w·r, the loss and the freedom used."""
    offsets, pulls = np.empty(len(block.rows)), np.zeros(len(table))
    loss, freedom = offset_sweep(
        block.entries.arrays,
        block.rows,
        table,
        shrinkage.direction,
        shrinkage.row_ridge,
        offsets,
        pulls,
    )
    return offsets, pulls, loss, freedom


def _sweep_sums(block: Block, table: Array, shrinkage: Shrinkage) -> tuple:
    offsets, *rest = sweep_rows(block, table, shrinkage)
    return offsets.sum(), offsets @ offsets, *rest


def offset_direction(scale: Array) -> tuple[Array, float]:
    """The unit vector o along 1/scale, and the constant that is o once divided by `scale`."""
    shares = scale.min() / scale.astype(np.float64)
    length = float(np.linalg.norm(shares))
    return shares / length, float(scale.min()) / length


def fit_offsets(blocks: Source, standardization: Standardization) -> tuple[Shrinkage, Array]:
    """The shrinkage and column offsets of the model without a low-rank part.

    Each ridge is the noise variance over the variance of its offsets. Both are estimated by
    MacKay's evidence updates, between sweeps of backfitting.
    """
    n_rows, n_columns = blocks.shape
    direction, _ = offset_direction(standardization.scale)
    mass, n_observed = standardization.masses[0], standardization.n_observed
    # A row offset acts through o_j², which is 1/n on average.
    ridge_units = np.array([1 / n_columns, 1.0])
    ridges = _FIRST_RIDGE * ridge_units
    offsets = np.zeros(n_columns)
    for _ in range(_MOST_SWEEPS):
        shrinkage = Shrinkage(direction, *ridges)
        table = with_offsets(standardization.table, offsets)
        row_sum, row_squares, pulls, loss, row_freedom = blocks.sum(_sweep_sums, table, shrinkage)
        shares = mass / (mass + shrinkage.column_ridge)
        step = (pulls - shrinkage.column_ridge * shrinkage.deviations(offsets)) / (
            mass + shrinkage.column_ridge
        )
        loss = max(loss - step @ (2 * pulls - mass * step), 0.0)
        # The rows' common offset belongs to the global mean.
        offsets = offsets + step + direction * row_sum / n_rows

        freedoms = np.array([row_freedom, shares.sum()])
        squares = np.array([row_squares, np.sum(shrinkage.deviations(offsets) ** 2)])
        noise = loss / max(n_observed - freedoms.sum(), 1.0)
        previous = ridges
        ridges = np.clip(
            noise * freedoms / np.maximum(squares, 1e-100),
            _LEAST_RIDGE * ridge_units,
            _LARGEST_RIDGE * ridge_units,
        )
        if np.allclose(ridges, previous, rtol=_RIDGE_TOLERANCE, atol=0):
            break
    return Shrinkage(direction, *ridges), offsets
