"""The means and scales of a stream's columns, of which its early rows may have shown little."""

from dataclasses import replace

import numpy as np

from skwlra._data.source import Source
from skwlra._data.standardization import Standardization, moments_of, standardize
from skwlra._optim.losses.student import HALF_WIDTH
from skwlra._prediction.ridge_rows import RidgeModel
from skwlra._robust.winsorizing import winsorized_columns
from skwlra._selection.search import CLEAR
from skwlra._utils.typing import Array


def with_new_columns(
    model: RidgeModel, batch: Source, is_new: Array, center: str | None, kind: str | None
) -> RidgeModel:
    """A column gets its mean and its `kind` of scale from the first batch that has it."""
    batch = winsorized_columns(batch) if model.loss.is_robust else batch
    measured, factors = standardize(batch, center and "columns", kind), model.weight_factors
    scale = measured.scale
    if kind == "weights":  # all columns have the same scale² / factor
        factors = np.where(is_new, 1 / measured.mean_weights, factors)
        scale = model.scale * np.sqrt(factors / model.weight_factors)
    mean = np.where(is_new, measured.center, model.mean).astype(model.mean.dtype)
    scale = np.where(is_new, scale, model.scale).astype(model.scale.dtype)
    return replace(model, mean=mean, scale=scale, weight_factors=factors)


def deviation_ratios(
    model: RidgeModel, batch: Source, weight_unit: float | Array, masses: Array
) -> Array:
    """Each column's standard deviation with the batch, over that of earlier rows of those `masses`.

    The model has the latter as its scale. Under a robust loss only a lasting change moves that far,
    as with the noise's scale.
    """
    batch = winsorized_columns(batch) if model.loss.is_robust else batch
    [moments] = batch.sum(moments_of, model.regression(weight_unit, batch.dtype).scaling)
    own = moments[:, 4] * model.unit**2
    if model.loss.is_robust:
        own = np.minimum(own, HALF_WIDTH**2 * moments[:, 1])
    squares, totals = masses + own, masses + moments[:, 1]
    is_known = (squares > 0) & np.isfinite(squares)
    return np.sqrt(np.divide(squares, totals, np.ones(len(totals)), where=is_known))


def pooled_means(
    means: Array, masses: Array, standardization: Standardization, moments: Array
) -> tuple[Array, float, float]:
    """The weighted `means` of earlier `masses` with a batch, their loss's rise, and an effect.

    That is Kish's design effect: how many times more the batch's means differ from the earlier ones
    than a random sample's might. The means are in the data's units, and `moments` in the solvers'.
    """
    units = standardization.scale * standardization.unit
    counts, own, _, sums, squares, _ = moments.T
    before = np.where(masses > 0, (means - standardization.center) / units, 0.0)
    pulls, tiny = sums - own * before, np.finfo(float).tiny
    moves, about = pulls / np.maximum(masses + own, tiny), squares - before * (sums + pulls)
    between = np.sum(moves * pulls * masses / np.maximum(own, tiny))
    by_chance = CLEAR**2 * np.sum(about / np.maximum(counts, 1), where=masses > 0)
    effect = between / by_chance if between > by_chance > 0 else 1.0
    rise = np.sum(about - moves * pulls)
    return standardization.center + (before + moves) * units, float(rise), float(effect)
