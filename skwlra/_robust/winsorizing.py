"""Copies of the data whose wild values are moved in: towards their column, or towards a fit."""

from dataclasses import replace
from typing import Any

import numpy as np

from skwlra._backend.cells import in_cells, standardized
from skwlra._data.entries import Entries
from skwlra._data.source import Block, Source
from skwlra._robust.far_rows import WILD, are_borne_out
from skwlra._robust.reweighting import with_values
from skwlra._robust.scale import sampled_entries
from skwlra._utils.typing import Array
from skwlra._utils.warn import warn_caller

# `WILD` in median distances from the median, each of which is two thirds of a deviation.
_WIDTH = 1.5 * WILD
# In deviations. Student's loss leaves a value beyond it under a hundredth of its weight.
GROSS = 30.0
# A column with fewer entries may be narrow by chance.
_FEW = 10


def column_medians(columns: Array, numbers: Array, n_columns: int) -> tuple[Array, Array]:
    """Each column's upper median, or NaN, and its count."""
    order = np.argsort(numbers)
    order = order[np.argsort(columns[order], kind="stable")]
    counts = np.bincount(columns, minlength=n_columns)
    medians, seen = np.full(n_columns, np.nan), counts > 0
    medians[seen] = numbers[order[(np.cumsum(counts) - (counts + 1) // 2)[seen]]]
    return medians, counts


def _clipped(entries: Entries, lows: Array, highs: Array) -> Entries:
    values = np.fmax(np.fmin(entries.values, highs[entries.indices]), lows[entries.indices])
    values = values.astype(entries.dtype)
    return entries if np.array_equal(values, entries.values) else replace(entries, values=values)


def column_bulks(source: Source, few: int = _FEW) -> tuple[Array, Array]:
    """Each column's median, and the distance from it beyond which a value looks wild.

    With under `few` entries beside its median, a column gets at least the usual distance.
    """
    sample, n_columns = sampled_entries(source), source.shape[1]
    medians = column_medians(sample.indices, sample.values, n_columns)[0]
    distances = np.abs(sample.values - medians[sample.indices])
    apart = distances > 0
    widths, counts = column_medians(sample.indices[apart], distances[apart], n_columns)
    if apart.any():
        widths = np.where(counts < few, np.fmax(widths, np.nanmedian(widths)), widths)
    return medians, _WIDTH * widths


def winsorized_columns(source: Source) -> Source:
    """With each value clipped to a few robust deviations about its column's median."""
    medians, widths = column_bulks(source)
    return source.transformed(_clipped, medians - widths, medians + widths)


def warn_if_mostly_tied(source: Source) -> None:
    """For a model whose noise is learnt from all entries, and not by `NoiseScale`."""
    sample = sampled_entries(source)
    medians, counts = column_medians(sample.indices, sample.values, sample.n_columns)
    apart = (sample.values != medians[sample.indices])[counts[sample.indices] >= _FEW]
    if 0 < 2 * apart.sum() < len(apart) and sample.sides is None:
        warn_caller(
            "Most entries of X equal their column's median, as the zeros of a table of counts do. "
            "A robust loss may take all the others for outliers. If they are not, use "
            'loss="squared".',
            UserWarning,
        )


def median_deviations(source: Source, regression: Any) -> Array:
    """Each column's deviation of √w·r, by its lower median.

    A robust fit may ignore a column that is far larger than the rest. Most of a column is not wild.
    """
    entries = sampled_entries(source)
    values, weights = standardized(entries, regression.scaling)
    scores = regression.debiased(Block.of(entries))
    sizes = np.sqrt(weights) * np.abs(values - in_cells(entries, scores, regression.design))
    medians = -column_medians(entries.indices, -sizes, entries.n_columns)[0]
    return np.nan_to_num(medians) * _WIDTH / WILD


def _score_gram(block: Block, regression: Any) -> tuple[Array]:
    scores = regression.debiased(block).astype(np.float64)
    entries = regression.working(block, scores)[0].entries
    masses = entries.row_sums(standardized(entries, regression.scaling)[1]) / entries.n_columns
    return ((scores.T * masses) @ scores,)


def loading_covariance(source: Source, regression: Any) -> Array:
    """Of an average column's loadings, over the variance of its noise."""
    return np.linalg.pinv(source.sum(_score_gram, regression)[0], hermitian=True)


def _fit(
    entries: Entries, regression: Any, deviations: Array, covariance: Array | None
) -> tuple[Array, Array, Array]:
    """The fitted values, the residuals, and their usual sizes.

    With a `loading_covariance`, rows that are borne out get their least-squares fit. Their scores
    are large, and magnify the errors of loadings that were fitted without them.
    """
    block, (values, weights) = Block.of(entries), standardized(entries, regression.scaling)
    fitted = in_cells(entries, regression.debiased(block), regression.design)
    usual = deviations[entries.indices] / np.sqrt(weights)
    if covariance is None:
        return fitted, values - fitted, usual

    def least_squares(rows: Entries) -> tuple[Array, Array]:
        """The fitted values, and the factors on their variances."""
        scores = regression.plain.solve(Block.of(rows))
        leverages = rows.by_entry(np.vecdot(scores @ covariance, scores).clip(0))
        growth = 1 + standardized(rows, regression.scaling)[1] * leverages
        return in_cells(rows, scores, regression.design), growth

    def left_out(rows: Entries) -> tuple[Array, Array]:
        errors, spreads = regression.plain.left_out(Block.of(rows))
        squares = (
            standardized(rows, regression.scaling)[1] * (errors / deviations[rows.indices]) ** 2
        )
        return squares, least_squares(rows)[1] * (1 + spreads)

    if (far := are_borne_out(entries, ((values - fitted) / usual) ** 2, left_out)).any():
        cells = entries.by_entry(far)
        fitted[cells], growth = least_squares(entries.take_rows(np.flatnonzero(far)))
        usual[cells] *= np.sqrt(growth)
    return fitted, values - fitted, usual


def without_gross(
    entries: Entries, regression: Any, deviations: Array, covariance: Array
) -> Entries:
    _, residuals, usual = _fit(entries, regression, deviations, covariance)
    gross = np.flatnonzero(np.abs(residuals) > GROSS * usual)
    return entries.without(gross) if len(gross) else entries


def winsorized_residuals(
    entries: Entries, regression: Any, deviations: Array, covariance: Array | None = None
) -> Entries:
    """Each wild value is replaced by one that lies a single deviation from the rows' robust fit."""
    fitted, residuals, usual = _fit(entries, regression, deviations, covariance)
    wild = np.flatnonzero(np.abs(residuals) > WILD * usual)
    near = fitted[wild] + np.sign(residuals[wild]) * usual[wild]
    return with_values(entries, wild, near, regression.scaling) if len(wild) else entries
