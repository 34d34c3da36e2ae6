"""Rows of counts y with the rates μ = z·v, and Newton's method for their scores z ≥ 0.

The deviance is 2·Σ w·(y·log(y/μ) − y + μ). Its last term is linear in z, with the coefficients
Σ w·v, a row's *exposures*. The other terms need only the entries that are not zero.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skwlra._backend import twins
from skwlra._backend.gaussians import packed_length
from skwlra._backend.kernels.counts import sum_counts
from skwlra._backend.kernels.gram import chunk_length, tiling
from skwlra._backend.kernels.simd import aligned_zeros, buffers, padded
from skwlra._backend.kernels.staged import staging
from skwlra._backend.nonnegative import solve_nonnegative
from skwlra._backend.uncertain_design import FLOAT64
from skwlra._data.entries import Entries
from skwlra._utils.route import twinned
from skwlra._utils.typing import Array

# In the solvers' units. Its inverse square, times any count, is finite.
LEAST_RATE = 1e-100
# Of a row's counts. The bounded solver's own rounding is a tenth of this.
_EXACT = 1e-12
# A step leaves up to this share of each score, as in interior-point methods. Newton's method can
# only double a rate that has fallen too far, so this bounds the way back to four steps.
_KEPT = 0.1
# Doubling crosses the precision of float64 in 53 steps, and so does halving.
_MOST_STEPS = 100
# Steps of EM from equal shares, which cost under half of one of Newton's and cannot overshoot.
_FIRST_STEPS = 4

_sum_counts = twinned(twins.counts.sum_counts)(sum_counts)


class CountSums(NamedTuple):
    """As `sum_counts` defines them. Those that were not asked for are empty."""

    logs: Array
    slopes: Array
    grams: Array
    columns: Array


def count_sums(
    entries: Entries, rows: Array, scaling: Array, design: Array, scores: Array, *wanted: str
) -> CountSums:
    """The fields that are `wanted`, for a padded `design`. "grams" excludes "columns"."""
    (count, size), (n_columns, width) = scores.shape, design.shape
    out = (
        np.empty(count * ("logs" in wanted)),
        np.zeros((count * ("slopes" in wanted), width)),
        np.empty((count * ("grams" in wanted), packed_length(size))),
        aligned_zeros(n_columns * ("columns" in wanted), width, FLOAT64),
    )
    room = staging(int(np.diff(entries.indptr).max(initial=0)), np.empty(0))
    sizes = len(room[0]), (width + 1) * width, chunk_length(width, FLOAT64) * width
    problem = entries.arrays, rows, scaling, design, padded(scores, FLOAT64), LEAST_RATE
    _sum_counts(*problem, tiling(size, FLOAT64), room, buffers(FLOAT64, *sizes), out)
    return CountSums(out[0], out[1][:, :size], out[2], out[3][:, :size])


def most_likely(counts: Array, exposures: Array, ridge: Array) -> Array:
    """The x ≥ 0 of least 2·(exposure·x − count·log x) + ridge·x². Without exposure it is zero."""
    if ridge.any():
        exposures = (exposures + np.hypot(exposures, 2 * np.sqrt(ridge * counts))) / 2
    return counts / np.where(exposures > 0, exposures, np.inf)


@dataclass(frozen=True)
class CountRows:
    """min Σ_j w_ij·deviance(y_ij, z·v_j) + Σ_l ridge_l·z_l² over z ≥ 0, for each row i."""

    entries: Entries
    scaling: Array
    design: Array  # padded
    ridge: Array
    exposures: Array

    def sums(self, rows: Array, scores: Array, *wanted: str) -> CountSums:
        return count_sums(self.entries, rows, self.scaling, self.design, scores, *wanted)

    def values(self, rows: Array, scores: Array, logs: Array) -> Array:
        """The rows' objectives."""
        return 2 * logs + np.einsum(
            "il,il->i", 2 * self.exposures[rows] + self.ridge * scores, scores
        )

    def _first_scores(self, rows: Array) -> Array:
        scores = most_likely(np.ones(1), self.exposures[rows], self.ridge)
        for _ in range(_FIRST_STEPS):
            counts = scores * self.sums(rows, scores, "slopes").slopes
            scores = most_likely(counts, self.exposures[rows], self.ridge)
        return scores

    def solve(self, guess: Array, *, inexact: bool = False) -> tuple[Array, Array]:
        """The scores and their objectives. If `inexact`, one step improves on the `guess`."""
        scores, values = guess.astype(np.float64), np.empty(len(guess))
        if len(rows := np.flatnonzero(~(scores * self.exposures).any(axis=1))):
            scores[rows] = self._first_scores(rows)
        rows = np.arange(len(scores))
        for step in range(1 if inexact else _MOST_STEPS):
            rows = self._step(rows, scores, values, first=step == 0)
            if not len(rows):
                break
        return scores, values

    def _step(self, rows: Array, scores: Array, values: Array, *, first: bool) -> Array:
        """Move some rows towards the minima of their quadratic models. Return those not done."""
        own, exposures = scores[rows], self.exposures[rows]
        logs, slopes, grams, _ = self.sums(rows, own, "slopes", "grams", *["logs"] * first)
        if first:
            values[rows] = self.values(rows, own, logs)
        targets = own.copy()
        # The Gram matrix times the scores is the slopes.
        solve_nonnegative(grams, 2 * slopes - exposures, self.ridge, targets)
        gains = np.einsum("il,il->i", slopes - exposures - self.ridge * own, targets - own)
        totals = np.einsum("il,il->i", slopes, own)
        has_counts = slopes.any(axis=1)
        going = has_counts & (gains > _EXACT * totals)
        values[rows[~has_counts]] = 0.0
        scores[rows[~going]] = targets[~going]
        with np.errstate(divide="ignore"):  # it keeps less as it nears, which is superlinear
            kept = np.minimum(np.sqrt(gains[going] / totals[going]), _KEPT)
        moves = (1 - kept)[:, None] * (targets - own)[going]
        stuck = self._search(rows[going], moves, _EXACT * totals[going], scores, values)
        return np.setdiff1d(rows[going], stuck, assume_unique=True)

    def _search(
        self, rows: Array, moves: Array, rounding: Array, scores: Array, values: Array
    ) -> Array:
        """Halve each move until it gains, and make it. Return the rows for which none does."""
        for _ in range(_MOST_STEPS):
            if not len(rows):
                break
            trials = scores[rows] + moves
            found = self.values(rows, trials, self.sums(rows, trials, "logs").logs)
            good = found <= values[rows] + rounding
            scores[rows[good]], values[rows[good]] = trials[good], found[good]
            rows, moves, rounding = rows[~good], moves[~good] / 2, rounding[~good]
        return rows
