"""What a column with few entries borrows from the others: its size, and a prior for its level."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.stats import median_abs_deviation

from skwlra._data.source import Block, Source
from skwlra._data.standardization import Measured
from skwlra._models.bayes.noise import column_noise
from skwlra._models.bayes.restriction import restriction_factors, uncensored
from skwlra._utils.typing import Array

# Borrowing can remove at most 1/n of the squared error in a column of n effective entries, and it
# ties the column to the others' unit. So it fades out, and is nil where it could gain under 2%.
_LONG = 30
# A column is taken to be small by chance only up to these odds against it.
_GREATEST_ODDS = 1e6
# Dropout can hide all that varies in a column. Sizes within this factor are then taken as equal.
_TRUNCATION = 10.0
# In a column's own sizes. A prior this wide is flat, and the square still adds to one in float64.
_FARTHEST = 1e7


class Borrowing(NamedTuple):
    scale: Array  # each column's size, over the `unit` of all
    levels: Array  # its centre, from the median centre, in its own size
    # The prior of a column's offset is about this plus μ, and has this variance beside the shared.
    shifts: Array
    own_variances: Array
    size_variances: Array  # of the logarithm of `scale`
    pooling: float  # from 0 where the columns share nothing that has a unit, to 1


def effective_counts(source: Source) -> Array:
    """Each column's weight, in units of its heaviest entry's. No column may be empty."""
    if not source.is_weighted:
        return source.column_counts.astype(np.float64)
    totals, greatest = np.zeros((2, source.shape[1]))
    for own_totals, own_greatest in source.map(_weights):
        totals, greatest = totals + own_totals, np.maximum(greatest, own_greatest)
    return totals / greatest


def _weights(block: Block) -> tuple[Array, Array]:
    entries = block.own_entries
    weights = entries.new_weights().astype(np.float64)
    return entries.column_sums(weights), entries.column_maxima(weights)


def log_weight_sum(source: Source) -> float:
    return source.sum(_log_weights)[0] if source.is_weighted else 0.0


def _log_weights(block: Block) -> tuple[float]:
    return (np.log(block.own_entries.new_weights()).sum(dtype=np.float64),)


def borrowing(
    source: Source,
    measured: Measured,
    counts: Array,
    *,
    centered: bool,
    one_unit: bool,
    explained: bool,
    truncated: bool,
    related: bool,
) -> Borrowing:
    """For the `measured` columns of `source`, of those effective `counts`.

    Even long columns borrow if the user has said that they are in `one_unit`, if their levels are
    `explained` by features, or if dropout has `truncated` them, so that their own values mislead.
    Otherwise none borrows unless the columns may be `related`, by a common unit and origin.
    """
    pooling = 1.0 if one_unit or explained or truncated else float(related * _need(counts.mean()))
    needs = np.maximum(related * _need(counts), pooling)
    size_variances = np.zeros(len(counts))
    if not (one_unit or truncated):
        measured, size_variances = _unrestricted(source, measured, centered)
    scale = measured.scale if one_unit else _sizes(source, measured, centered, needs, related)
    if truncated:
        logs = np.log(scale / np.median(scale))
        scale = scale * np.exp(-logs * _garrote(logs, np.log(_TRUNCATION) ** 2))
    with np.errstate(over="ignore"):
        levels = (measured.center - np.median(measured.center)) / (scale * measured.unit)
    levels = np.clip(levels, -_FARTHEST, _FARTHEST)
    spread = median_abs_deviation(levels, scale="normal") ** 2
    # No normal sample goes beyond this, the universal threshold of Donoho and Johnstone.
    limits = 2 * np.log(len(levels) + 1) * (spread + 1 / counts)
    trust = needs if explained else needs * _garrote(levels, limits)
    # A column that does not borrow has a prior about its own mean that is worth one entry (Kass
    # and Wasserman, JASA 90, 1995). Long columns then teach the fit nothing about levels, so a
    # short one among them is told their spread.
    own_variances = 1 - trust + trust * (1 - pooling) * spread
    # Where all columns are short, the errors of their sizes are part of the prior that they teach.
    size_variances *= 1 - pooling
    return Borrowing(
        scale, levels, trust * levels, own_variances * centered, size_variances, pooling
    )


def _need(counts: Array) -> Array:
    return np.clip(_LONG / counts - 1, 0.0, 1.0)


def _garrote(deviations: Array, squared_limits: Array | float) -> Array:
    """One within the limits, and beyond them falling as the weights of a t distribution do."""
    return squared_limits / np.maximum(deviations**2, squared_limits)


def _unrestricted(source: Source, measured: Measured, centered: bool) -> tuple[Measured, Array]:
    """With the sizes that the columns would have in all rows, and without their limits, and the
    variances of their logarithms.
    """
    factors, variances = restriction_factors(source, measured, centered=centered)
    measured = replace(measured, sizes=measured.sizes * factors)
    return uncensored(source, measured) if centered and source.has_limits else measured, variances


def _sizes(
    source: Source, measured: Measured, centered: bool, needs: Array, related: bool
) -> Array:
    """Each column's own, shrunk towards the others' under a Gamma prior that they teach."""
    dof = np.maximum(measured.counts - centered, 0)
    sizes = np.maximum(measured.sizes / measured.unit, 1e-120)
    usable = (dof > 0) & (measured.sizes > 0)
    if not usable.any():
        return np.ones_like(sizes)
    known = dof * usable, np.where(usable, measured.counts * sizes**2, 0.0)
    precisions = column_noise(*known, np.zeros_like(sizes), None).precisions
    # The prior's tail is too light for units far apart, so shrink only as far as chance explains.
    shrunk = np.minimum(precisions**-0.5, 2 * sizes * _GREATEST_ODDS ** (1 / np.maximum(dof, 1)))
    sizes = sizes * (shrunk / sizes) ** needs
    if usable.all():
        return sizes
    units = _units_by_weights(source, measured, known)
    # Where the others' sizes s differ, E[1/s] / E[1/s²] is the guess with the least relative error,
    # and swamps no small column. A lone entry among related columns shows no sign of being small.
    others = (sizes / units)[usable]
    cautious = np.average(others, weights=(others.min() / others) ** 2)
    usual = units * np.where(related & (dof == 0), np.median(others), cautious)
    # It gets the mean deviation that one more entry of the usual size would give.
    return np.where(usable, sizes, usual / (1 + dof))


def _units_by_weights(source: Source, measured: Measured, known: tuple[Array, Array]) -> Array:
    """A column's error bars tell its unit, as far as the `known` columns' sizes follow theirs.

    Where weights vary within columns, a few tell it roughly. Their logarithms are taken as normal,
    so that their variance is twice the gap between the logarithm of their mean and their own mean.
    The guess is then the one with the least relative error, as for the sizes.
    """
    counts, logs = source.column_counts, np.log(measured.mean_weights / source.weight_unit)
    trend = np.median(logs) - logs
    power = column_noise(*known, trend, None).parameters[2] / 2 if trend.any() else 0.0
    gap = (counts @ logs - log_weight_sum(source)) / np.sum(counts - 1)
    return np.exp(power * (trend - (known[0] == 0) * (1 + 3 * power) * gap / counts))
