"""Normal scores: a rising map for each column, which makes it look Gaussian."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import exprel, ndtr, ndtri

from skwlra._backend.clusters import Cells
from skwlra._models.tables.mixture import Mixture
from skwlra._utils.typing import Array

_SCORES = np.linspace(-4, 4, 41)
_KNOTS = ndtr(_SCORES)
_NODES, _NODE_WEIGHTS = hermegauss(9)
_WIDEST = 10.0
# Each step of EM leaves about the gaps' share of the error: 0.9³⁰ is 4%.
_STEPS = 30
# The share of a column's range by which standardising may have moved a value.
ROUNDING = float(np.finfo(np.float32).eps)


def with_tails(knots: Array, bounds: Array, count: float) -> Array:
    """Quantiles of `count` values and their scores, continued towards the values' two `bounds`."""
    low = -_upper_tail(-knots[:, ::-1], -bounds[0], count)[:, ::-1]
    return np.hstack([low, knots, _upper_tail(knots, bounds[1], count)])


def _upper_tail(knots: Array, bound: float, count: float) -> Array:
    """That of a normal column, or if the slope grows with the value, of a shifted log-normal one.

    The slope and its growth come from the last two units of scores between the extreme values. So
    no single value can steepen it, and the flat stretch of a pile of zeros is not taken for growth.
    It slows in proportion to the room that is left below the bound, and a pile at the bound leaves
    none. It ends with `_SCORES`, where a prediction has gone astray.
    """
    values, scores = knots
    last = scores[max(int(np.searchsorted(values, values[-1])) - 1, 0)]
    first = scores[min(int(np.searchsorted(values, values[0], "right")), len(values) - 1)]
    step, room = min((last - first) / 2, 1.0), bound - values[-1]
    marks = last - step * np.arange(2, -1, -1)
    inner, outer = np.diff(np.interp(marks, scores, values))
    if step <= 0 or outer <= 0 or room <= ROUNDING * (values[-1] - values[0]):
        return np.empty((2, 0))
    growth = max(outer - inner, 0.0) / ((outer + inner) / 2)
    # A stretch of k spacings has the relative variance 1/k. This is James and Stein's shrinkage.
    variance = np.sum(1 / (count * np.maximum(np.diff(ndtr(marks)), np.finfo(float).eps)))
    growth *= 1 - variance / max(growth**2, variance)
    beyond = _SCORES[np.searchsorted(_SCORES, scores[-1], "right") :] - scores[-1]
    rises = outer / step * (1 + growth / 2) * beyond * exprel(growth * beyond)
    return knots[:, -1:] + np.stack([rises * exprel(-rises / room), beyond])


@dataclass(frozen=True)
class NormalScores:
    """Straight between its knots. Columns that are not listed stay as they are."""

    knots: dict[int, Array]  # values, and their scores
    farthest: float = np.inf  # the score of the greatest of all training rows

    @classmethod
    def of(cls, cells: Cells, bounds: Array, is_level: Array | None) -> "NormalScores":
        """`bounds` has the least and the greatest value that each column can take.

        A value's score comes from its rank among all rows. Gaps that depend on other columns are
        no fair sample, so EM places them, by one Gaussian of the scores. That needs `is_level`,
        which is None for a table too wide for it. Only the observed values are then ranked.
        """
        values, ranks, counts = {}, {}, np.sum(cells.sites > 0, axis=0)
        for at in np.flatnonzero(counts > 2).tolist():
            ordered = np.sort(cells.values[cells.sites[:, at] > 0, at])
            own = np.unique(ordered[np.r_[0, (_KNOTS * len(ordered)).astype(int), -1]])
            if len(own) > 2:
                values[at] = own
                ranks[at] = np.mean(
                    [np.searchsorted(ordered, own, s) for s in ("left", "right")], 0
                )
        found = cls({at: np.stack([values[at], ndtri(ranks[at] / counts[at])]) for at in values})
        if is_level is not None:
            found = found._among_all_rows(cells, ranks, is_level)
        knots = {at: with_tails(own, bounds[:, at], counts[at]) for at, own in found.knots.items()}
        return cls(knots, float(-ndtri(0.5 / len(cells.sites))))

    def _among_all_rows(
        self, cells: Cells, ranks: dict[int, Array], is_level: Array
    ) -> "NormalScores":
        """To each knot's observed rank, add the gaps that are expected below it."""
        found, holes, n_rows = self, cells.sites == 0, len(cells.sites)
        if not holes[:, list(ranks)].any():
            return self
        model = Mixture.single(view := self.forward(cells), is_level)
        for _ in range(_STEPS):
            means, variances = model.predict(view, variances=True)
            assert variances is not None
            knots, move = dict(found.knots), 0.0
            for at, (values, scores), rows in found._among(holes):
                stds = np.sqrt(np.maximum(variances[rows, at], 1e-12))
                below = ranks[at] + ndtr((scores[:, None] - means[rows, at]) / stds).sum(axis=1)
                knots[at] = np.stack([values, ndtri(below / n_rows)])
                move = max(move, np.abs(below - n_rows * ndtr(scores)).max())
            found = NormalScores(knots)
            if move < 0.5:  # no rank has changed
                break
            model = model.refined(view := found.forward(cells), 1)
        return found

    def forward(self, cells: Cells) -> Cells:
        """A cell that is only roughly known has its error bar mapped too."""
        if not self.knots:
            return cells
        values, sites = cells.values.copy(), cells.sites.copy()
        for at, knots in self.knots.items():
            values[:, at] = np.interp(values[:, at], knots[0], knots[1])
        for at, knots, rows in self._among((sites > 0) & (sites < np.inf)):
            bars = np.minimum(sites[rows, at] ** -0.5, _WIDEST)
            low, high = (extended(cells.values[rows, at] + side * bars, knots) for side in (-1, 1))
            sites[rows, at] *= (2 * bars / np.maximum(high - low, 1e-12)) ** 2
        return Cells(values, sites)

    def _among(self, marked: Array) -> Iterator[tuple[int, Array, Array]]:
        """Each listed column that has `marked` cells, with its knots and those cells' rows."""
        for at in np.flatnonzero(marked.any(axis=0)).tolist():
            if at in self.knots:
                yield at, self.knots[at], np.flatnonzero(marked[:, at])

    @cached_property
    def smoothed(self) -> "NormalScores":
        """The shifted log-normal margins that agree with these at the scores −2, 0 and 2.

        A column that is tied across two of those stays as it is.
        """
        knots = {}
        for at, own in self.knots.items():
            low, middle, high = np.interp([-2, 0, 2], *own[::-1])
            if low < middle < high:
                growth = np.log((high - middle) / (middle - low)) / 2
                slope = (high - middle) / 2 / exprel(2 * growth)
                knots[at] = np.stack([middle + slope * _SCORES * exprel(growth * _SCORES), _SCORES])
        return NormalScores(knots, self.farthest)

    def with_margins(self, margins: dict[int, Array]) -> "NormalScores":
        """For a model's draws. In some columns, `margins` has knots from those to the values."""
        return NormalScores(self.knots | {at: knots[::-1] for at, knots in margins.items()})

    def backward(self, scores: Array) -> Array:
        values = scores.copy()
        for at, knots in self.knots.items():
            values[:, at] = np.interp(scores[:, at], *knots[::-1])
        return values

    def slopes(self, values: Array, wanted: Array) -> Array:
        """How much the values change over one unit of the scores, about each `wanted` cell."""
        slopes = np.ones(values.shape)
        for at, (known, scores), rows in self._among(wanted):
            ends = np.add.outer([-0.5, 0.5], np.interp(values[rows, at], known, scores))
            ends = np.minimum(np.maximum(ends, scores[0]), scores[-1])
            low, high = np.interp(ends, scores, known)
            slopes[rows, at] = np.maximum((high - low) / (ends[1] - ends[0]), 1e-12)
        return slopes

    def ends(self, width: int) -> Array:
        """The least and the greatest value that each column's scores tell apart."""
        ends = np.outer([-np.inf, np.inf], np.ones(width))
        for at, knots in self.knots.items():
            ends[:, at] = knots[0, [0, -1]]
        return ends

    def expected(self, means: Array, variances: Array, wanted: Array) -> Array:
        """The mean value of each `wanted` cell, whose score is Gaussian.

        No model has seen a score beyond the `farthest`, and the guessed tail magnifies errors.
        """
        values, means = means.copy(), np.clip(means, -self.farthest, self.farthest)
        for at, knots, rows in self._among(wanted):
            nodes = means[rows, at] + np.outer(_NODES, np.sqrt(np.abs(variances[rows, at])))
            values[rows, at] = _NODE_WEIGHTS @ np.interp(nodes, *knots[::-1]) / _NODE_WEIGHTS.sum()
        return values


def extended(values: Array, knots: Array) -> Array:
    """Beyond the knots it goes on with a slope of one."""
    return np.interp(values, *knots) + values - np.clip(values, knots[0, 0], knots[0, -1])
