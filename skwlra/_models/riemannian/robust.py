"""The scale of the noise for a fit under a robust loss."""

from dataclasses import replace

import numpy as np

from skwlra._backend.cells import in_cells, standardized
from skwlra._backend.regression import Regression
from skwlra._data.source import Block
from skwlra._optim.losses import Loss
from skwlra._optim.losses.student import HALF_WIDTH
from skwlra._optim.objective import Evaluation, Objective
from skwlra._optim.point import Point
from skwlra._robust.far_rows import WILD
from skwlra._robust.reweighting import ReweightedRegression, with_values
from skwlra._robust.scale import NoiseScale
from skwlra._robust.winsorizing import column_bulks, winsorized_residuals
from skwlra._utils.typing import Array


def _unknowns(objective: Objective, rank: int) -> int:
    (m, n), offsets = objective.source.shape, objective.offsets
    return rank * (m + n - rank) + n * offsets.fits_columns + m * len(offsets.row_ridges)


def _greatest_bias(block: Block, regression: Regression, medians: Array, widths: Array) -> float:
    """Of √w·r beyond the columns' bulks: the part of the residuals that a second fit takes up."""
    entries, columns = block.own_entries, block.own_entries.indices
    values, weights = standardized(entries, regression.scaling)
    residuals = values - in_cells(entries, regression.solve(block), regression.design)
    left = with_values(entries, np.arange(entries.size), residuals, regression.scaling)
    biases = in_cells(entries, regression.solve(Block.of(left)), regression.design)
    is_far = np.abs(entries.values - medians[columns]) > widths[columns]
    return float(np.max(np.sqrt(weights) * np.abs(biases), where=is_far, initial=0.0))


def noise_scale(clean: Objective, fit: Evaluation) -> float:
    """The deviation of √w·r, from the fit to the data without its wild values.

    It is raised until no row gains by giving up values that are not wild. An entry pulls with at
    most Student's steepest slope, which must hold a far row against the penalty. And the loss of an
    entry that is given up must exceed the penalty on each entry of a large row.
    """
    source, regression = clean.source, clean.regression(fit.point)[0]
    scale = NoiseScale.of(source, _unknowns(clean, fit.point.rank))
    bias = max(source.map(_greatest_bias, regression, *column_bulks(source)))
    least = max(scale.variance(source, regression) ** 0.5, bias / (HALF_WIDTH / 2))
    # At a value of WILD that loss is width·log(1 + WILD²/width), and the logarithm changes slowly.
    penalty = WILD**2 * clean.lam * np.trace(fit.gram) / source.size
    width = penalty / max(np.log1p((WILD / HALF_WIDTH / least) ** 2), 1.0)
    return max(least, float(width) ** 0.5 / HALF_WIDTH)


def pooled_loss(batch: Objective, point: Point, share: float) -> Loss:
    """With the scale of a stream's rows so far, once a batch with that `share` of entries joins.

    The batch is measured on a winsorised copy. One that is wild throughout counts for
    the residual that has half its weight, so that only a lasting change moves the scale far.
    """
    source, regression, before = batch.source, batch.regression(point)[0], batch.loss.scale**2
    assert isinstance(regression, ReweightedRegression)
    scale = NoiseScale.of(source, source.filled_shape[0] * regression.size)
    rough = max(scale.robust_variance(source, regression), before)
    deviations = np.full(source.shape[1], rough**0.5)
    copy = source.transformed(winsorized_residuals, regression, deviations)
    variance = min(scale.variance(copy, regression.plain), HALF_WIDTH**2 * before)
    return replace(batch.loss, scale=(before + share * (variance - before)) ** 0.5)
