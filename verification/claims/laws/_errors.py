"""Errors in the gaps, row by row, and comparisons that allow for sampling error."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import stats

from verification._literal import Array
from verification.claims.laws._problem import Problem, Rows

# The tolerances are readings of the laws' words. None was fitted to what the estimators do.
NOTHING = 0.02  # "changes only what it must", "at most"
A_FEW_PERCENT = 0.05  # "the same"
A_LITTLE = 0.1  # for a change of the data, which changes the best answer too
TWICE = 2.0
FEW_CELLS = 20  # below this, the RMS of normal errors is under half its expectation too often
_LIST_LENGTH = 10


class Reading(NamedTuple):
    holds: bool
    text: str


def at_most(what: str, value: float, limit: float) -> Reading:
    return Reading(bool(value <= limit), f"{what} is {value:.3g}, over {limit:.3g}")


def standard_errors(n_rows: int) -> float:
    """Three, and more by Student's t where few rows estimate them."""
    return float(stats.t.ppf(stats.norm.cdf(3), max(n_rows - 1, 1)))


def is_clearly_positive(terms: Array) -> bool:
    """Whether the mean of independent terms is above zero, beyond its sampling error."""
    if len(terms) < 2:
        return False
    return not terms.mean() <= standard_errors(len(terms)) * stats.sem(terms)


@dataclass(frozen=True)
class Errors:
    """Each row's loss, in units in which the plain answer's losses sum to one."""

    losses: Array
    power: int  # the loss is the error to this power

    @property
    def ratio(self) -> float:
        """The error over the plain answer's."""
        return float(np.nan_to_num(self.losses.sum(), nan=np.inf) ** (1 / self.power))

    def exceeds(self, other: "Errors", tolerance: float) -> bool:
        # One ruined row is never significant, since it makes its own standard error.
        if self.ratio > max(TWICE * other.ratio, other.ratio + 1 / TWICE):
            return True
        return is_clearly_positive(self.losses - (1 + tolerance) ** self.power * other.losses)


class Gaps:
    """Squared errors in the gaps of some rows, under the weights that those cells would have."""

    power = 2

    def __init__(self, problem: Problem, rows: Rows, standardize: bool = False) -> None:
        self.values, self.cells = rows.values, ~rows.seen & problem.train.seen.any(axis=0)
        units = problem.spread**2 if standardize and rows.weights is None else 1.0
        self._weights = self.cells * rows.W / units
        means = [problem.train.means()]
        if problem.kind["weights"] in ("by value", "relative"):
            # Such weights tell the weighted means which gaps will count, and no model knows that.
            means.append(problem.train.means(weighted=False))
        losses = [self._squares(each - self.values).sum() for each in means]
        self.plain = np.broadcast_to(means[np.argmax(losses)], rows.values.shape)
        self._unit = max(losses)
        expected = self._weights * problem.spread**2
        if expected.sum() ** 2 < FEW_CELLS * np.sum(expected**2):
            self._unit = max(self._unit, expected.sum())

    def errors(self, answer: Array) -> Errors:
        return Errors(self._squares(answer - self.values) / self._unit, self.power)

    def distance(self, first: Array, second: Array) -> float:
        """How far apart two answers are, over the plain answer's error."""
        return Errors(self._squares(first - second) / self._unit, self.power).ratio

    def _squares(self, differences: Array) -> Array:
        squares = self._weights * np.where(self.cells, differences, 0) ** 2
        return squares.sum(axis=1)[self.cells.any(axis=1)]


class Clicks:
    """One less the NDCG of each row's first ten recommendations. Plain is most popular first."""

    power = 1

    def __init__(self, problem: Problem, rows: Rows) -> None:
        self.cells, self._seen = (rows.values > 0) & ~rows.seen, rows.seen
        self.plain = np.broadcast_to(problem.train.seen.sum(axis=0), rows.seen.shape)
        self._unit = self._shortfalls(self.plain).sum()

    def errors(self, answer: Array) -> Errors:
        return Errors(self._shortfalls(answer) / self._unit, self.power)

    def distance(self, first: Array, second: Array) -> float:
        return float(np.abs(self.errors(first).losses - self.errors(second).losses).sum())

    def _shortfalls(self, scores: Array) -> Array:
        lists = np.argsort(np.where(self._seen, np.inf, -scores), axis=1, kind="stable")
        discounts = 1 / np.log2(2 + np.arange(_LIST_LENGTH))
        gains = np.take_along_axis(self.cells, lists[:, :_LIST_LENGTH], axis=1) @ discounts
        counts = np.minimum(self.cells.sum(axis=1), _LIST_LENGTH)
        return 1 - gains[counts > 0] / discounts.cumsum()[counts[counts > 0] - 1]
