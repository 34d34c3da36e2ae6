"""Normal scores: a rising map for each column, which makes it look Gaussian."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import ndtr, ndtri

from skwlra._backend.clusters import Cells
from skwlra._utils.typing import Array

_KNOTS = ndtr(np.linspace(-4, 4, 41))
_NODES, _NODE_WEIGHTS = hermegauss(9)
_WIDEST = 10.0


@dataclass(frozen=True)
class NormalScores:
    """Straight between its knots. Columns that are not listed stay as they are. Stored by field."""

    knots: dict[int, Array]  # values, and their scores

    @classmethod
    def of(cls, cells: Cells) -> "NormalScores":
        knots = {}
        for at, (values, sites) in enumerate(zip(cells.values.T, cells.sites.T, strict=True)):
            ordered = np.sort(values[sites > 0])
            if len(ordered) < 3:
                continue
            own = np.unique(ordered[np.r_[0, (_KNOTS * len(ordered)).astype(int), -1]])
            if len(own) > 2:
                ranks = sum(np.searchsorted(ordered, own, side) for side in ("left", "right"))
                knots[at] = np.stack([own, ndtri(ranks / (2 * len(ordered)))])
        return cls(knots)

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

    def backward(self, scores: Array) -> Array:
        values = scores.copy()
        for at, knots in self.knots.items():
            values[:, at] = np.interp(scores[:, at], *knots[::-1])
        return values

    def slopes(self, values: Array) -> Array:
        """How much the values change over one unit of the scores, about each of `values`."""
        slopes = np.ones(values.shape)
        for at, knots in self.knots.items():
            scores = np.interp(values[:, at], *knots)
            low, high = (np.clip(scores + half, *knots[1, [0, -1]]) for half in (-0.5, 0.5))
            rises = np.interp(high, *knots[::-1]) - np.interp(low, *knots[::-1])
            slopes[:, at] = np.maximum(rises / (high - low), 1e-12)
        return slopes

    def ends(self, width: int) -> Array:
        """The least and the greatest value that each column's scores tell apart."""
        ends = np.outer([-np.inf, np.inf], np.ones(width))
        for at, knots in self.knots.items():
            ends[:, at] = knots[0, [0, -1]]
        return ends

    def expected(self, means: Array, variances: Array, wanted: Array) -> Array:
        """The mean value of each `wanted` cell, whose score is Gaussian."""
        values = means.copy()
        for at, knots, rows in self._among(wanted):
            nodes = means[rows, at] + np.outer(_NODES, np.sqrt(np.abs(variances[rows, at])))
            values[rows, at] = _NODE_WEIGHTS @ np.interp(nodes, *knots[::-1]) / _NODE_WEIGHTS.sum()
        return values


def extended(values: Array, knots: Array) -> Array:
    """Beyond the knots it goes on with a slope of one."""
    return np.interp(values, *knots) + values - np.clip(values, knots[0, 0], knots[0, -1])
