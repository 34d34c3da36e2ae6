"""Low values that go missing: P(missing | x) = Φ(intercept_j − slope·x), for standardised x.

A missing cell is then one below the limit intercept_j / slope, blurred by 1 / slope. A short
column cannot tell its own limit, so the intercepts have a prior with heavy tails about one curve.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtri, softmax

from skwlra._backend.truncation import hazard
from skwlra._data.entries import Entries
from skwlra._models.bayes.likelihood.limits import Limited
from skwlra._selection.search import NEGLIGIBLE
from skwlra._utils.memory import check_result_fits
from skwlra._utils.typing import Array

# The side of a missing cell that `with_gaps` has made an entry.
DROPPED = -2
# From no dependence on the value to a sharp limit.
_LEAST_SLOPE, _MOST_SLOPE = 1e-3, 30.0
# A step changes the slope by at most this share, and moves a limit by at most so many blurs.
_SLOPE_STEP, _INTERCEPT_STEP = 0.3, 1.0
# The usual choice for a robust t distribution (Lange, Little and Taylor, JASA 84, 1989).
_DEGREES_OF_FREEDOM = 4.0
# In deviations of a normal prior, for quadrature.
_GRID = np.linspace(-6, 6, 121)
_BYTES_PER_CELL = 150


def with_gaps(entries: Entries, values: Array, weights: Array) -> Entries:
    """With an entry in every gap of the columns whose `values` are no NaN.

    `weights` are theirs, in the unit of the stored ones.
    """
    check_result_fits(entries.shape, _BYTES_PER_CELL)
    cells, kept = (
        (entries.row_indices(), entries.indices),
        np.tile(values == values, (entries.shape[0], 1)),
    )
    kept[cells] = True

    def filled(own: Array | int, others: Array, dtype: np.dtype | type) -> Array:
        matrix = np.empty(entries.shape, dtype)
        matrix[:], matrix[cells] = others, own
        return matrix[kept]

    dtype, sides = entries.dtype, 0 if entries.sides is None else entries.sides
    return replace(
        entries,
        indptr=np.append(0, np.cumsum(kept.sum(axis=1))),
        indices=np.nonzero(kept)[1],
        values=filled(entries.values, values, dtype),
        weights=None if entries.weights is None else filled(entries.weights, weights, dtype),
        sides=filled(sides, np.array(DROPPED), np.int8),
    )


def without_gaps(entries: Entries) -> Entries:
    assert entries.sides is not None
    return entries.at(np.flatnonzero(entries.sides != DROPPED))


class Curve(NamedTuple):
    """The intercepts are t distributed about `height` − slope·`levels`, of squared scale `spread`.

    With the columns' `levels` in one unit, that is a limit which they share.
    """

    levels: Array
    height: float
    spread: float
    reach: float = _SLOPE_STEP  # the share that a step may take, with the sign of the last step


@dataclass(frozen=True)
class Dropout:
    """Its fields are stored, but for the `curve`, which only the fit needs."""

    intercepts: Array
    slope: float
    curve: Curve | None = None

    @classmethod
    def first(cls, missing_shares: Array, levels: Array) -> "Dropout":
        intercepts = np.sqrt(2) * ndtri(np.clip(missing_shares, 1e-4, 1 - 1e-4))
        spread = 1 + np.var(intercepts + levels)
        return cls(intercepts, 1.0, Curve(levels, np.median(intercepts + levels), spread))

    def sums(
        self, seen: Entries, values: Array, columns: Array, gaps: Limited
    ) -> tuple[Array, float]:
        """Each column's Gauss-Newton terms, and the log probability of what was `seen`.

        The rows are the gradient by the intercept and the slope, and then their three products.
        Any value has a small chance to be seen, or one stray zero would flatten the whole curve.
        """
        totals = gaps.variances + gaps.noises
        widths = np.sqrt(1 + self.slope**2 * totals)
        of_gaps = (self.intercepts[columns] - self.slope * gaps.means) / widths
        of_seen = self.slope * values - self.intercepts[seen.indices]
        z, columns = np.append(of_seen, of_gaps), np.append(seen.indices, columns)
        by_intercept = np.append(np.full(len(values), -1.0), 1 / widths)
        by_slope = np.append(
            values, -(gaps.means + of_gaps * self.slope * totals / widths) / widths
        )
        pulls = hazard(z)
        logs = np.logaddexp(by_curve := log_ndtr(of_seen), np.log(NEGLIGIBLE))
        shares = np.append(np.exp(by_curve - logs), np.ones(len(of_gaps)))
        pulls, bends = shares * pulls, shares * np.clip(pulls * (pulls + z), 0.0, 1.0)
        terms = [pulls * by_intercept, pulls * by_slope, bends * by_intercept**2]
        terms += [bends * by_intercept * by_slope, bends * by_slope**2]
        sums = np.array([np.bincount(columns, term, seen.n_columns) for term in terms])
        return sums, float(logs.sum())

    def lost_level(self, mean: float, variance: float, size: float, count: int) -> Array:
        """The mean and the variance of a column's level, given that its `count` values were lost.

        `mean` and `variance` are its prior's, and `size` is the variance of a value about it.
        """
        assert self.curve is not None
        levels = mean + np.sqrt(variance) * _GRID
        width = np.sqrt(1 + self.slope**2 * size + self.curve.spread)
        logs = count * log_ndtr((self.curve.height - self.slope * levels) / width) - _GRID**2 / 2
        shares = softmax(logs)
        mean = shares @ levels
        return np.array([mean, shares @ (levels - mean) ** 2])

    def _departures(self, bends: Array) -> tuple[Curve, Array, Array]:
        """Of the intercepts from the curve, and the precisions that the t prior gives those."""
        curve = self.curve
        assert curve is not None
        departures = self.intercepts - curve.height + self.slope * curve.levels
        squares = departures**2 + 1 / (bends + 1 / curve.spread)
        return (
            curve,
            departures,
            (_DEGREES_OF_FREEDOM + 1) / (_DEGREES_OF_FREEDOM * curve.spread + squares),
        )

    def log_prior(self, sums: Array) -> float:
        """What integrating over the intercepts adds to the evidence, by Laplace's method."""
        _, departures, precisions = self._departures(sums[2])
        return -float(precisions @ departures**2 + np.log1p(sums[2] / precisions).sum()) / 2

    def stepped(self, sums: Array) -> "Dropout":
        """A Gauss-Newton step on the curve, the slope and the departures, and EM for the spread."""
        pulls, slope_pulls, bends, mixed, slope_bends = sums
        curve, departures, precisions = self._departures(bends)
        # Each intercept is eliminated, which leaves two equations for the height and the slope.
        totals, own_pulls = bends + precisions, pulls - precisions * departures
        along = np.stack([np.ones_like(bends), -curve.levels])
        coupling = precisions * along - np.outer([0.0, 1.0], mixed)
        system = (along * precisions) @ along.T - (coupling / totals) @ coupling.T
        system[1, 1] += slope_bends.sum()
        right = along @ (precisions * departures) + coupling @ (own_pulls / totals)
        right[1] += slope_pulls.sum()
        share, reach = np.linalg.lstsq(system, right)[0][1] / max(self.slope, 1.0), curve.reach
        if share / reach < -1:  # it would undo all of the last step and may cycle, so bisect
            reach /= 2
        reach = np.copysign(reach, share)
        step = min(share, reach, key=abs) * max(self.slope, 1.0)
        step = np.clip(self.slope + step, _LEAST_SLOPE, _MOST_SLOPE) - self.slope
        rise = (right[0] - system[0, 1] * step) / max(system[0, 0], np.finfo(float).eps)
        steps = np.array([np.clip(rise, -_INTERCEPT_STEP, _INTERCEPT_STEP), step])
        moves = np.clip(own_pulls / totals, -_INTERCEPT_STEP, _INTERCEPT_STEP)
        moves += steps @ coupling / totals
        departures = departures + moves - steps @ along
        spread = curve.spread * np.mean(precisions * (departures**2 + 1 / totals))
        curve = Curve(curve.levels, curve.height + steps[0], spread, reach)
        return Dropout(self.intercepts + moves, float(self.slope + step), curve)
