"""Non-negative regressions in which some cells are only known to lie below their value.

For noise whose √w·r has the deviation σ, such a cell adds −2σ²·log Φ(z) to the loss, where z is
√w·(limit − fitted value) / σ. That is Tobin's likelihood (1958). It is convex in the fitted value,
and never more curved than the w·r² of an exact value. The rows are solved by Newton's method, and
the columns take a step of EM.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_ndtr

from skwlra._backend.cells import in_cells, standardized
from skwlra._backend.gap_prior import GapRegression
from skwlra._backend.gaussians import spans
from skwlra._backend.nonnegative import Alternated, NonnegativeRegression
from skwlra._backend.regression import LeftOut, Regression
from skwlra._backend.truncation import FARTHEST, hazard
from skwlra._data.entries import Entries
from skwlra._data.scaling import FACTOR
from skwlra._data.source import Block
from skwlra._utils.typing import Array

# In σ². A row is solved once a step gains less, which leaves it within 1e-6 standard errors. An
# inexact solve stops at a third of one, from which Newton's method lands within about a hundredth.
_EXACT, _INEXACT = 1e-12, 0.1
# Of a row's sum of squares: a step of 1e-10 of its values, which rounding alone can cause.
_ROUNDING = 1e-20
# In the tail of Φ each step divides the gain by e, so 28 reach `_EXACT`. The rest are for limits
# that come into play one by one.
_MOST_STEPS = 100
# A line search ends at this share of its first slope, as Nocedal and Wright advise for an accurate
# one. Halving alone would exhaust the digits of float64 in that many trials.
_FLAT, _MOST_TRIALS = 0.1, 53


class Limits(NamedTuple):
    """The marked cells among some entries, in the solvers' units."""

    at: Array  # their positions
    values: Array
    weights: Array
    deviations: Array

    @classmethod
    def of(cls, entries: Entries, values: Array, weights: Array, scale: float) -> "Limits":
        """One of no weight says nothing, and is left out."""
        sides = 0 if entries.sides is None else entries.sides
        at = np.flatnonzero((sides != 0) & (weights > 0))
        return cls(at, values[at], weights[at], scale / np.sqrt(weights[at]))

    def margins(self, fitted: Array) -> Array:
        return (self.values - fitted) / self.deviations

    def losses(self, fitted: Array) -> Array:
        return -2 * self.weights * self.deviations**2 * log_ndtr(self.margins(fitted))

    def squares(self, fitted: Array) -> Array:
        """The expected w·r² of the values that were not seen."""
        margins = self.margins(fitted)
        return self.weights * self.deviations**2 * (1 - margins * hazard(margins))

    def derivatives(self, fitted: Array) -> tuple[Array, Array]:
        """The slope and the curvature of half of each loss, over its weight.

        The slope is also how far the value that was not seen is expected below the fitted one.
        """
        margins = self.margins(fitted)
        hazards = hazard(margins)
        curvatures = np.where(margins < -FARTHEST, 1.0, hazards * (hazards + margins))
        return self.deviations * hazards, np.clip(curvatures, _EXACT, 1.0)


def _step_lengths(limits: Limits, rows: Array, fitted: Array, moves: Array, rest: Array) -> Array:
    """The share of each row's Newton step at which its objective stops falling, at most one.

    `rows`, `fitted` and `moves` belong to the limits. `rest` is the curvature of all other terms
    along the step. The slope at the start is at most minus the whole curvature.
    """

    def sums(terms: Array) -> Array:
        return np.bincount(rows, limits.weights * moves * terms, len(rest))

    first, curvatures = limits.derivatives(fitted)
    gains = rest + sums(moves * curvatures)
    low, (high, lengths) = np.zeros(len(rest)), np.ones((2, len(rest)))
    for _ in range(_MOST_TRIALS):
        pulls, curvatures = limits.derivatives(fitted + lengths[rows] * moves)
        slopes = lengths * rest + sums(pulls - first) - gains
        done = (slopes <= _FLAT * gains) & ((slopes >= -_FLAT * gains) | (lengths == 1))
        if (done := done | (gains <= 0)).all():
            return lengths
        low, high = np.where(slopes < 0, lengths, low), np.where(slopes > 0, lengths, high)
        with np.errstate(divide="ignore", invalid="ignore"):
            newton = lengths - slopes / (rest + sums(moves * curvatures))
        inside = (low < newton) & (newton < high)
        lengths = np.where(done, lengths, np.where(inside, newton, (low + high) / 2))
    return np.where(done, lengths, low)


@dataclass(frozen=True)
class CensoredRegression(Regression):
    """A block without a limit is left to `plain`."""

    plain: NonnegativeRegression
    scale: float  # σ

    @classmethod
    def around(cls, plain: Any, scale: float) -> "CensoredRegression":
        return cls(plain.scaling, plain.design, plain.ridge, plain._padded_design, plain, scale)

    def __reduce__(self) -> tuple:
        return self.around, (self.plain, self.scale)

    def for_nonzeros(self) -> Regression | None:
        """A source with limits has no `nonzeros`."""
        return self.plain.for_nonzeros()

    def _read(self, entries: Entries, scores: Array) -> tuple[Array, Array, Array, Limits]:
        """The values, the weights, the fitted values and the limits."""
        values, weights = standardized(entries, self.scaling)
        limits = Limits.of(entries, values, weights, self.scale)
        return values, weights, in_cells(entries, scores, self.design), limits

    def _entries(self, block: Block) -> Entries:
        """In float64, which the working values need."""
        entries = block.chosen_entries
        return replace(entries, values=entries.values.astype(np.float64, copy=False))

    def _working(
        self, entries: Entries, limits: Limits, fitted: Array, *, newton: bool = True
    ) -> Entries:
        """Exact entries with the slope of the loss, and its curvature or else EM's bound on it."""
        (slopes, curvatures), at = limits.derivatives(fitted[limits.at]), limits.at
        values, weights = entries.values.astype(np.float64), entries.weights
        if newton:
            slopes, weights = slopes / curvatures, entries.new_weights().astype(np.float64)
            weights[at] *= curvatures
        values[at] = (fitted[at] - slopes) / self.scaling[entries.indices[at], FACTOR]
        return replace(entries, values=values, weights=weights, sides=None)

    def quadratic(self, entries: Entries, scores: Array) -> Entries:
        """The exact entries whose loss agrees with that of `entries` to second order."""
        _, _, fitted, limits = self._read(entries, scores)
        return self._working(entries, limits, fitted)

    def _penalty_curvatures(self, entries: Entries, steps: Array, moves: Array) -> Array:
        """Along each row's step, which `moves` its entries' fitted values."""
        curvatures = steps**2 @ self.ridge
        if isinstance(self.plain, GapRegression) and entries.row_shifts is not None:
            weights = self.plain.prior.weights
            whole = np.sum(steps @ (self.design.T * weights @ self.design) * steps, axis=1)
            in_gaps = whole - entries.row_sums(weights[entries.indices] * moves**2)
            in_gaps *= entries.row_shifts[:, 0]
            curvatures += np.maximum(in_gaps, 0.0) * (np.diff(entries.indptr) < len(weights))
        return curvatures

    def _settle(self, entries: Entries, scores: Array, least_gain: float) -> Array:
        """Newton's method from `scores`, each row until it gains less than `least_gain`·σ²."""
        scores, rows = scores.astype(np.float64), np.arange(len(scores))
        for _ in range(_MOST_STEPS):
            values, weights, fitted, limits = self._read(entries, scores[rows])
            working, at = self._working(entries, limits, fitted), limits.at
            steps = self.plain.solve(Block.of(working)) - scores[rows]
            moves, owners = in_cells(entries, steps, self.design), entries.row_indices()[at]
            weights[at] = 0.0
            rest = entries.row_sums(weights * moves**2)
            rest += self._penalty_curvatures(entries, steps, moves)
            lengths = _step_lengths(limits, owners, fitted[at], moves[at], rest)
            scores[rows] = np.maximum(scores[rows] + lengths[:, None] * steps, 0.0)

            curvatures = limits.weights * limits.derivatives(fitted[at])[1]
            gains = rest + np.bincount(owners, curvatures * moves[at] ** 2, len(rows))
            least = least_gain * self.scale**2 + _ROUNDING * entries.row_sums(weights * values**2)
            going = (gains > least) & (np.bincount(owners, minlength=len(rows)) > 0)
            if not going.any():
                break
            entries, rows = entries.take_rows(np.flatnonzero(going)), rows[going]
        return scores

    def solve(self, block: Block) -> Array:
        """From zero, where a contribution stays if only limits bear on it."""
        if block.entries.sides is None:
            return self.plain.solve(block)
        return self._settle(self._entries(block), np.zeros((len(block.rows), self.size)), _EXACT)

    def alternate(self, block: Block, guess: Array, *, inexact: bool = False) -> Alternated:
        if block.entries.sides is None:
            return self.plain.alternate(block, guess, inexact=inexact)
        entries = self._entries(block)
        settled = self._settle(entries, guess, _INEXACT if inexact else _EXACT)
        _, _, fitted, limits = self._read(entries, settled)
        expected = Block.of(self._working(entries, limits, fitted, newton=False))
        found = self.plain.alternate(expected, settled)
        values, weights, fitted, _ = self._read(entries, found.scores)
        losses = weights * (values - fitted) ** 2
        losses[limits.at] = limits.losses(fitted[limits.at])
        return found._replace(value=losses.sum() + self.plain.penalty(expected, found.scores))

    def penalty(self, block: Block, scores: Array) -> float:
        return self.plain.penalty(block, scores)

    def left_out(self, block: Block) -> LeftOut:
        """Of the exact entries. For each, a row that has a limit is solved again without it."""
        if block.entries.sides is None:
            return self.plain.left_out(block)
        entries = self._entries(block)
        errors, spreads = self.plain.left_out(Block.of(self.quadratic(entries, self.solve(block))))
        exact, rows = entries.sides == 0, entries.row_indices()
        values = standardized(entries, self.scaling)[0]
        again = np.flatnonzero(exact & (entries.row_sums(np.where(exact, 0.0, 1.0)) > 0)[rows])
        for span in spans(len(again), block.longest_row):
            own = again[span]
            copies = entries.take_rows(rows[own])
            copies = copies.without(copies.indptr[:-1] + own - entries.indptr[rows[own]])
            if isinstance(self.plain, GapRegression):
                copies = self.plain.prior.scored(copies, self.scaling)
            predicted = self.solve(Block.of(copies)) * self.design[entries.indices[own]]
            errors[own] = values[own] - predicted.sum(axis=1)
        return LeftOut(errors[exact], spreads[exact])
