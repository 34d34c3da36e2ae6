"""Copies of the data whose wild values are moved in: towards their column, or towards a fit."""

from dataclasses import replace
from typing import Any

import numpy as np

from skwlra._backend.cells import in_cells, standardized
from skwlra._data.entries import Entries
from skwlra._data.source import Block, Source
from skwlra._robust.far_rows import WILD
from skwlra._robust.reweighting import with_values
from skwlra._robust.scale import MEDIAN_SIZE, column_modes, sampled_entries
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


def median_variances(entries: Entries, errors: Array) -> Array:
    """Each column's variance of √w·error, by its lower median. The ties count as one error of zero.

    So it is not misled by a fit that takes the zeros of a table of counts for all that is right.
    """
    untied = entries.values != (modes := column_modes(entries))[entries.indices]
    has_ties = np.flatnonzero(~np.isnan(modes))
    sizes = (np.sqrt(entries.user_weights()) * np.abs(errors))[untied]
    columns, sizes = np.append(entries.indices[untied], has_ties), np.append(sizes, 0.0 * has_ties)
    medians, counts = column_medians(columns, -sizes, entries.n_columns)
    # A few may all be wild.
    medians = np.where(counts < _FEW, np.maximum(medians, np.median(medians[counts > 0])), medians)
    return np.nan_to_num(medians / MEDIAN_SIZE) ** 2


def winsorized_residuals(entries: Entries, regression: Any, deviations: Array) -> Entries:
    """Each wild value is replaced by one that lies a single deviation from the rows' robust fit."""
    values, weights = standardized(entries, regression.scaling)
    fitted = in_cells(entries, regression.debiased(Block.of(entries)), regression.design)
    residuals, usual = values - fitted, deviations[entries.indices] / np.sqrt(weights)
    wild = np.flatnonzero(np.abs(residuals) > WILD * usual)
    near = fitted[wild] + np.sign(residuals[wild]) * usual[wild]
    return with_values(entries, wild, near, regression.scaling) if len(wild) else entries
