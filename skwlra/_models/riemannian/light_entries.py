"""How much more the light entries of each column scatter than its heavy ones.

Entries with huge error bars should be as good as gaps. Their hidden errors are nearly all noise,
which drowns those of the rest, and cannot show whether a fit follows it.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import fdtri, ndtr

from skwlra._backend.cells import standardized
from skwlra._data.scaling import WEIGHT
from skwlra._data.source import Block, Source
from skwlra._data.standardization import Measured
from skwlra._robust.weights import WEIGHT_CAP, geometric_mean_weights
from skwlra._selection.search import CLEAR
from skwlra._utils.typing import Array


def _moments(block: Block, scaling: Array, middles: Array) -> tuple[Array, Array, Array]:
    """Σ 1, Σ x and Σ x² of the heavy entries, the weighted sums of the rest, and their number."""
    entries = block.own_entries
    values, weights = standardized(entries, scaling)
    is_light = weights < middles[entries.indices]
    heavy, light = (
        np.array([entries.column_sums(own * values**power) for power in range(3)])
        for own in (~is_light, is_light * weights)
    )
    return heavy, light, entries.column_sums(1.0 * is_light)


def _means_and_squares(moments: Array) -> tuple[Array, Array]:
    means = moments[1] / moments[0]
    return means, np.maximum(moments[2] - means * moments[1], 0.0)


class LightEntries(NamedTuple):
    """In the solvers' units."""

    # Each column's geometric mean, which a few cells cannot move. It is higher where the light
    # entries would otherwise have more squared error than the heavy ones under `WEIGHT_CAP`.
    typical_weights: Array
    noise: float  # the variance of √w·x that light entries have beyond that of heavy ones
    share: float  # of the light entries among all
    row_variance: float  # the sum of the heavy entries' mean squares, which no component exceeds

    @classmethod
    def of(cls, source: Source, measured: Measured) -> "LightEntries":
        if measured.equal_weights:
            return cls(np.ones(len(measured.counts)), 0.0, 0.0, 1.0)
        typical = geometric_mean_weights(source) * measured.scaling[:, WEIGHT]
        heavy, light, counts = source.sum(_moments, measured.scaling, typical)
        if not (known := (heavy[0] > 1) & (counts > 1) & (light[0] > 0)).any():
            return cls(typical, 0.0, 0.0, 1.0)
        heavy, light, counts = heavy[:, known], light[:, known], counts[known]
        (means, squares), (light_means, light_squares) = map(_means_and_squares, (heavy, light))
        variances, noises = squares / (heavy[0] - 1), light_squares / (counts - 1)
        # Where weights follow the values, the two groups also lie apart.
        apart = np.maximum((means - light_means) ** 2 - CLEAR**2 * noises / light[0], 0.0)
        # As much as chance allows, by an F test.
        most = (variances + apart) * fdtri(counts - 1, heavy[0] - 1, ndtr(CLEAR))
        levels = np.divide(noises, WEIGHT_CAP * most, np.zeros(len(most)), where=most > 0)
        levels = np.minimum(levels, measured.masses[0, known] / measured.counts[known])
        typical[known] = np.maximum(typical[known], levels)
        noise = max((counts @ noises - light[0] @ most) / counts.sum(), 0.0)
        total = np.sum(variances + means**2) + np.sum(measured.scaled_sizes[~known] ** 2)
        return cls(typical, float(noise), float(counts.sum() / source.size), float(total) or 1.0)
