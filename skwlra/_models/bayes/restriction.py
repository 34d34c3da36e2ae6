"""Columns that look narrower than they are, because their rows are not typical or they are clipped.

A sensor that dies early has seen a small part of a trend. Its spread is then too small a unit for
the prior, which would hold its fills down, and so is the spread of a column of mostly limits.
"""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from skwlra._backend.cells import matrix_of, standardized
from skwlra._data.limit_counts import limit_counts
from skwlra._data.scaling import make_scaling
from skwlra._data.source import Block, Source
from skwlra._data.standardization import Measured, moments_of
from skwlra._selection.search import CLEAR
from skwlra._utils.typing import Array

# A median over so many is steady, and their sums cost less than a sweep of eight components.
_REFERENCES = 16


def _shared_sums(block: Block, scaling: Array, references: Array) -> tuple[Array, Array]:
    """Σ w, Σ w·y, Σ w·y² and Σ w² of each reference over each column's rows, and its Σ w·y⁴."""
    entries = block.own_entries
    y, w = (
        matrix_of(entries, each)[:, references].toarray() for each in standardized(entries, scaling)
    )
    terms = np.hstack([w, w * y, w * y**2, w**2])
    return matrix_of(entries, np.ones(entries.size)).T @ terms, np.sum(w * y**4, axis=0)


@np.errstate(divide="ignore", invalid="ignore")
def restriction_factors(
    source: Source, measured: Measured, *, centered: bool
) -> tuple[Array, Array]:
    """On each column's size, from how narrow the fullest columns are in its rows.

    This is the ratio estimator of survey sampling. Only what chance cannot explain counts, so most
    factors are exactly one. Second comes the variance of the logarithm of each size.
    """
    (n_rows, n_columns), sizes = source.shape, measured.sizes
    if source.size == n_rows * n_columns:
        return np.ones(n_columns), np.zeros(n_columns)
    factors = 1 / np.where(sizes > 0, sizes, np.inf), source.weight_unit / measured.mean_weights
    scaling = make_scaling(measured.center, *factors)
    # Among equally full columns, those with light tails have the steadier variances. The key is
    # rounded, so that equal tails stay equal in any unit.
    lightness = source.sum(moments_of, scaling)[0][:, -1].astype(np.float32)
    references = np.lexsort((-lightness, -measured.counts * (sizes > 0)))[:_REFERENCES]
    sums, fourths = source.sum(_shared_sums, scaling, references)
    mass, totals, squares, square_mass = np.hsplit(sums, 4)
    shares = squares / mass - centered * (totals / mass) ** 2  # of the references' variances
    freedom = mass**2 / square_mass - centered
    # A reference that is constant in those rows, such as the question that leads to them, is none.
    known = (freedom > 1) & (shares > np.finfo(float).eps ** 0.5 * squares / mass)
    own = references, np.arange(len(references))
    known[own] = False
    # The variance of a sample's variance is in proportion to the kurtosis less one.
    kurtoses = np.fmax(fourths * mass[own] / squares[own] ** 2, 3.0)
    # The least share that chance gives, by the cube root of Wilson and Hilferty (PNAS 17, 1931).
    variances = (kurtoses - 1) / (9 * freedom)
    least = np.fmax(1 - variances - CLEAR * np.sqrt(variances), 0.0) ** 3
    ratios = -np.log(shares * (1 + centered / freedom))
    logs = np.where(ratios > -np.log(least), ratios - np.log(least) ** 2 / ratios, 0.0)  # a garrote
    logs[~known] = np.nan
    medians = np.sort(logs, axis=1)[np.arange(n_columns), (known.sum(axis=1) - 1) // 2]
    # A reference's size would be off by its ratio, had it been measured in this column's rows.
    doubts = np.sum(ratios**2 / 4, axis=1, where=known) / known.sum(axis=1)
    sampling = (1 / measured.counts - 1 / n_rows) / 2  # for normal values in random rows
    return np.exp(np.nan_to_num(medians) / 2), np.fmax(doubts, sampling)


def uncensored(source: Source, measured: Measured) -> Measured:
    """With the sizes of normal columns whose values were clipped at their limits.

    However many limits a column has, they tell its size no better than two values would.
    """
    below, above = limit_counts(source)
    shares = np.stack([below, above]) / (measured.counts + 1)
    ends = ndtri(shares.clip(np.finfo(float).tiny)) * [[1], [-1]]
    densities = np.exp(-(ends**2) / 2) / np.sqrt(2 * np.pi) * [[1], [-1]]
    means = np.sum(ends * shares + densities, axis=0)
    squares = 1 + np.sum((ends**2 - 1) * shares + ends * densities, axis=0)
    counts = np.minimum(measured.counts, measured.counts - below - above + 2)
    return replace(measured, sizes=measured.sizes / np.sqrt(squares - means**2), counts=counts)
