"""From a copy without the wild values back to the data itself.

The solvers' weights average one, and `lam` is defined beside the mean of all the user's weights.
So weights, penalties and the noise's variance all change by one factor between the two.
"""

from dataclasses import replace

import numpy as np

from skwlra._data.scaling import WEIGHT
from skwlra._data.source import Block, Source
from skwlra._data.standardization import Measured, moments_of


def _total_weight(block: Block) -> tuple[float]:
    return (float(block.own_entries.new_weights().sum(dtype=np.float64)),)


def weight_ratio(clean: Source, source: Source) -> float:
    """That factor: the copy's mean weight over the data's."""
    if clean.size == source.size or not source.is_weighted:
        return 1.0
    ours, theirs = (each.sum(_total_weight)[0] / each.size for each in (clean, source))
    return float(ours / theirs)


def restored(measured: Measured, source: Source, ratio: float) -> Measured:
    """The copy's centres and scales, with the counts and weights of `source`."""
    if measured.n_observed == source.size:
        return measured
    scaling = measured.scaling.copy()
    scaling[:, WEIGHT] *= ratio
    with np.errstate(over="ignore", invalid="ignore"):  # in the gross values' own moments
        moments = source.sum(moments_of, scaling)[0].T
    factors = measured.weight_factors * ratio
    return replace(
        measured, scaling=scaling, weight_factors=factors, counts=moments[0], masses=moments[1:3]
    )
