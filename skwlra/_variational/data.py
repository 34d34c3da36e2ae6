"""The data in the units in which columns share a prior, by rows and by columns."""

from dataclasses import dataclass, replace

import numpy as np

from skwlra._blocks import Blocks
from skwlra._entries import Entries
from skwlra._kernels.table import WEIGHT, make_table
from skwlra._standardization import Standardization, moments_of, standardize
from skwlra._transposed import transposed_entries
from skwlra._typing import Array
from skwlra._variational.noise import column_noise

# With fewer entries than this in the average column, noise="auto" is common.
_LEAST_ENTRIES = 10
_WEIGHT_CAP, _MOST_CAP_ROUNDS = 4.0, 30


@dataclass(frozen=True)
class Data:
    rows: Blocks
    columns: Blocks  # standardised already
    standardization: Standardization  # its `scale` times `unit` is each column's typical size
    center: str | None
    per_column: bool
    # Each column's centre, from the median centre. With μ it is the offset that the prior is about.
    shifts: Array
    # The logarithm of each column's noise variance, up to a constant, if one level fits all.
    trend: Array
    log_constant: float  # what the bound lacks of a log density in the user's units

    @property
    def offsets(self) -> tuple[bool, bool]:
        """Whether the rows and the columns have any."""
        return self.center == "both", self.center is not None


def _capped_weights(entries: Entries) -> Entries:
    """Weights cut to a few times their column's mean, lest one entry set its centre and size."""
    if entries.weights is None:
        return entries
    weights, columns = entries.weights, entries.indices
    counts = np.maximum(np.bincount(columns, minlength=entries.n_columns), 1)
    means = np.bincount(columns, weights, entries.n_columns) / counts
    for _ in range(_MOST_CAP_ROUNDS):
        weights = np.minimum(weights, (_WEIGHT_CAP * means).astype(weights.dtype)[columns])
        before, means = means, np.bincount(columns, weights, entries.n_columns) / counts
        if np.all(means >= before / 2):
            break
    return replace(entries, weights=weights)


def _column_scales(measured: Standardization, centered: bool) -> Array:
    """Each column's size over `unit`, shrunk towards the others' where it has few entries."""
    freedom = np.maximum(measured.counts - centered, 0)
    sizes = np.maximum(measured.sizes / measured.unit, 1e-120)
    usable = (freedom > 0) & (measured.sizes > 0)
    if not usable.any():
        return np.ones_like(sizes)
    squares = np.where(usable, measured.counts * sizes**2, 0.0)
    precisions = column_noise(freedom * usable, squares, np.zeros_like(sizes), None).precisions
    return np.where(usable, precisions**-0.5, np.median(precisions[usable] ** -0.5))


def prepare(blocks: Blocks, center: str | None, noise: str) -> Data:
    entries, threads = blocks.entries, blocks.threads
    capped = Blocks.of(_capped_weights(entries), threads)
    measured = standardize(capped, center and "columns", None)
    counts, seen = measured.counts, measured.counts > 0
    per_column = noise == "columns" or (noise == "auto" and counts[seen].mean() >= _LEAST_ENTRIES)
    scale, unit = measured.scale, measured.unit
    if per_column and center != "both":  # a row's offset is in one unit for all its columns
        scale = _column_scales(measured, center is not None)
    typical_center = np.median(measured.center[seen])
    centers = np.where(seen, measured.center, typical_center)
    typical_weights = measured.mean_weights / entries.weight_unit
    table = make_table(centers, 1 / (scale * unit), 1 / typical_weights)

    [moments] = blocks.sum(moments_of, table)
    relative = (
        np.full(len(counts), moments[:, 1] @ typical_weights / entries.size) / typical_weights
    )
    np.divide(moments[:, 1], counts, out=relative, where=seen)
    standardization = replace(
        measured,
        center=centers,
        scale=scale,
        table=table,
        weight_factors=1 / measured.mean_weights,
        mean_weights=relative * measured.mean_weights,
        masses=moments[:, 1:3].T,
    )
    trend = np.log(table[:, WEIGHT]) - 2 * np.log(scale)
    log_weights = 0.0 if entries.weights is None else np.log(entries.weights).sum(dtype=np.float64)
    log_densities = log_weights + counts @ (trend - 2 * np.log(unit) - np.log(2 * np.pi))
    return Data(
        rows=blocks,
        columns=Blocks.of(transposed_entries(blocks, standardization, np.float64), threads),
        standardization=standardization,
        center=center,
        per_column=bool(per_column),
        shifts=np.clip((centers - typical_center) / (scale * unit), -1e8, 1e8),
        trend=trend - np.median(trend[seen]),
        log_constant=float(log_densities / 2),
    )
