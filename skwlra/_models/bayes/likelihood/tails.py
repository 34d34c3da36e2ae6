"""Student's t noise, with a level for each row.

An entry's precision is multiplied by its own λ ~ Gamma(ν/2, ν/2), and by its row's ρ ~ Gamma(a, a).
`squares` are the entries' expected squared residuals, times their precisions without those two.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, gammaln

from skwlra._data.entries import Entries
from skwlra._utils.typing import Array

# With ν = 2, a row withstands a third of its entries being wild.
_DEGREES_OF_FREEDOM, _SHAPES = np.geomspace(2, 128, 25), np.geomspace(1, 4**7, 15)
# Of the histogram of squares from which ν is chosen: the range of the logarithm, and the bins.
_LOG_RANGE, _BINS = (-6.0, 14.0), 80
_LEAST_FACTOR = 1e-100


class PrecisionFactors(NamedTuple):
    of_entries: Array  # E[λ]
    of_rows: Array  # E[ρ]
    sums: Array  # each row's Σ λ·square, from which its ρ came


def _log_constant(dof: Array | float) -> Array:
    """Of the t density, over that of the normal one."""
    return gammaln((dof + 1) / 2) - gammaln(dof / 2) - np.log(dof / 2) / 2


@dataclass(frozen=True)
class Tails:
    """Its fields are stored."""

    dof: float = 4.0  # ν
    row_shape: float = 16.0  # a

    def _factors(self, squares: Array) -> Array:
        return np.maximum((self.dof + 1) / (self.dof + squares), _LEAST_FACTOR)

    def scales(
        self, entries: Entries, squares: Array, of_rows: Array, temperatures: Array
    ) -> PrecisionFactors:
        """A step of coordinate ascent from the rows' ρ. `temperatures` widen their scales."""
        squares = squares / entries.by_entry(temperatures) if temperatures.max() > 1 else squares
        sums = entries.row_sums(self._factors(squares * entries.by_entry(of_rows)) * squares)
        of_rows = (2 * self.row_shape + np.diff(entries.indptr)) / (2 * self.row_shape + sums)
        return PrecisionFactors(self._factors(squares * entries.by_entry(of_rows)), of_rows, sums)

    def bound(self, entries: Entries, squares: Array, scales: PrecisionFactors) -> float:
        """What the bound has beside the Gaussian terms, whose squares are weighted by λ·ρ."""
        dof, prior, halves = self.dof, self.row_shape, np.diff(entries.indptr) / 2
        weighted = squares * entries.by_entry(scales.of_rows) * scales.of_entries
        logs = np.log(scales.of_entries * (dof / (dof + 1))).sum()
        of_entries = entries.size * _log_constant(dof) + ((dof + 1) * logs + weighted.sum()) / 2
        shapes, means = prior + halves, scales.of_rows
        log_means = digamma(shapes) - np.log(shapes / means)
        entropies = (
            shapes - np.log(shapes / means) + gammaln(shapes) + (1 - shapes) * digamma(shapes)
        )
        priors = prior * np.log(prior) - gammaln(prior) + (prior - 1) * log_means - prior * means
        return float(of_entries + np.sum(halves * log_means + priors + entropies))

    @staticmethod
    def evidences(entries: Entries, squares: Array, scales: PrecisionFactors) -> Array:
        """For each ν and then each a that may be chosen, the terms of the bound that differ."""
        squares = squares * entries.by_entry(scales.of_rows)
        logs, (low, high) = np.log(np.maximum(squares, np.exp(_LOG_RANGE[0]))), _LOG_RANGE
        bins = np.minimum((logs - low) * (_BINS / (high - low)), _BINS).astype(np.intp)
        counts, sums = np.bincount(bins), np.bincount(bins, logs)
        typical = np.exp(sums / np.maximum(counts, 1))[:, None]
        by_dof = _log_constant(_DEGREES_OF_FREEDOM) - (_DEGREES_OF_FREEDOM + 1) / 2 * np.log1p(
            typical / _DEGREES_OF_FREEDOM
        )
        halves = np.diff(entries.indptr)[:, None] / 2
        distinct, repeats = np.unique(halves, return_counts=True)
        by_shape = repeats @ (gammaln(_SHAPES + distinct[:, None]) - gammaln(_SHAPES))
        by_shape -= halves.sum() * np.log(_SHAPES)
        by_shape -= np.sum(
            (_SHAPES + halves) * np.log1p(scales.sums[:, None] / 2 / _SHAPES), axis=0
        )
        return np.append(counts @ by_dof, by_shape)

    @classmethod
    def best(cls, evidences: Array) -> "Tails":
        by_dof, by_shape = np.split(evidences, [len(_DEGREES_OF_FREEDOM)])
        return cls(float(_DEGREES_OF_FREEDOM[by_dof.argmax()]), float(_SHAPES[by_shape.argmax()]))
