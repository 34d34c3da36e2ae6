"""Moving a posterior's random draws within bounds and detection limits."""

from typing import Any

import numpy as np

from skwlra._backend.truncation import truncated
from skwlra._data.source import Source
from skwlra._models.bayes.inferred import Inferred
from skwlra._utils.typing import Array


def within_bounds(
    posterior: Any,
    inferred: Inferred,
    part: Source,
    draws: Array,
    row_noise: Array,
    bounds: list[Array],
) -> Array:
    """The `draws` of a `Posterior`, each moved to the same quantile of its truncated Gaussian."""
    entries, rows = part.entries.exact(), inferred.rows
    keys, *moments, _ = inferred.limited_cells()
    cells = np.tile(np.isfinite(bounds).any(axis=0), (len(draws), 1))
    cells[entries.row_indices(), entries.indices] = False  # the imputer keeps what is observed
    cells.flat[keys] = True
    if not cells.any():
        return draws
    (i, j), scale = np.nonzero(cells), posterior.scale
    variances = posterior.variances(rows)[i, j] + posterior.noise_variances(j, None) * row_noise[i]
    means, stds = posterior.means(rows)[i, j], scale[j] * np.sqrt(variances)
    normals, lows, highs = (draws[i, j] - means) / stds, bounds[0][j], bounds[1][j]
    if inferred.step is not None and len(keys):
        at, limited = np.searchsorted(np.flatnonzero(cells), keys), inferred.step.limited
        limits, sharp = inferred.step.entries.values[inferred.step.at_limits], limited.blurs == 0
        # A sharp limit cuts the Gaussian that is known without it. A blurred one only shifts it.
        unlimited = posterior.center[j[at]] + scale[j[at]] * limited.means
        means[at] = np.where(sharp, unlimited, moments[0])
        variances = np.where(sharp, limited.variances + limited.noises, moments[1])
        stds[at] = scale[j[at]] * np.sqrt(variances)
        below, above = sharp & (limited.sides < 0), sharp & (limited.sides > 0)
        lows[at], highs[at] = limits_within(lows[at], highs[at], limits, below, above)
    draws[i, j] = truncated(means + stds * normals, means, stds, lows, highs)
    return draws


def limits_within(
    lows: Array, highs: Array, limits: Array, below: Array, above: Array
) -> tuple[Array, Array]:
    """Bounds that also respect the cells' own limits, which win where the two disagree."""
    lows = np.where(
        above, np.maximum(lows, limits), np.where(below, np.minimum(lows, limits), lows)
    )
    highs = np.where(
        below, np.minimum(highs, limits), np.where(above, np.maximum(highs, limits), highs)
    )
    return lows, highs
