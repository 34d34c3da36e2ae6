"""How large a fit's fills of the real gaps are, which is known without the gaps' values.

Hidden entries are a poor sample of that. A row that is too short to hide an entry, or one of a few
whose scores a small lam leaves to the noise, may have fills of any size.
"""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from skwlra._backend.cells import in_cells, standardized
from skwlra._backend.regression import Regression
from skwlra._data.blocks import finest_blocks
from skwlra._data.source import Block
from skwlra._models.riemannian.clear_fills import clear_squares
from skwlra._models.riemannian.problem import Problem
from skwlra._optim.objective import Objective
from skwlra._optim.point import Point
from skwlra._selection.search import SETTLED
from skwlra._utils.typing import Array


class GapFills:
    """Sums of squares over the gaps of standardised data, in two metrics.

    The first has each column's typical weight. The second has each column in its own standard
    deviations, or a large one would hide what happens to all the rest.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem, source = problem, problem.solved.source
        self.n_gaps = math.prod(source.filled_shape) - source.size

    def may_be_too_large(self, objective: Objective, point: Point) -> bool:
        """Only under a lam that hardly shrinks a row of even entries."""
        is_weak = objective.lam < SETTLED * _strong_lam(objective, point)
        return bool(is_weak and objective.loss.is_squared and self.n_gaps and self._expected.all())

    def are_too_large(
        self, objective: Objective, point: Point, explained: float = 1.0, n_hidden: float = np.inf
    ) -> bool:
        """Whether they owe more to a small lam than suits a fit that has `explained` this share of
        some hidden entries.

        A fill p of a value a beats zero if p² < 2·a·p. For well shrunk fills, a·p is that share.
        The gaps' values may be unusually large, as where the highest readings are lost. So fills
        that the entries hold up against a strong ridge are taken at their word. No ridge on the
        rows would show poor loadings, so beyond its column's spread a fill must be clear of its
        standard error.
        """
        if not self.may_be_too_large(objective, point):
            return False
        allowed = max(2 * explained + np.sqrt(2 / self.n_gaps + 2 / n_hidden), SETTLED)
        halved = replace(objective, lam=_strong_lam(objective, point))
        weighted, even = self._sizes(objective, point, point.offsets)
        # The lam that holds them down may cost all that the fit explains of the entries.
        at_stake = max(allowed, explained * objective.source.size / self.n_gaps)
        if weighted - 2**2 * self._sizes(halved, point, 0 * point.offsets)[0] > at_stake:
            return True
        if even <= 1 + allowed:
            return False
        # Between forms the rows and the columns can move together, which no such error shows.
        if finest_blocks(self._problem.objective.source, 2 * point.rank):
            return True
        clear = clear_squares(objective, point, self._metrics[1], self._problem.is_transposed)
        return bool(even > (1 + allowed) * clear / self._expected[1])

    def _sizes(self, objective: Objective, point: Point, offsets: Array) -> Array:
        """The fills' sum of squares over that of the gaps' values, in each metric."""
        arguments = objective.regression(point)[0], offsets, np.sqrt(self._metrics)
        squares = objective.source.sum(_squared_fills, *arguments, self._problem.is_transposed)[0]
        return squares / self._expected

    @cached_property
    def _variances(self) -> Array:
        source, measured = self._problem.objective.source, self._problem.measured
        return source.sum(_column_squares, measured.scaling)[0] / np.maximum(measured.counts, 1)

    @cached_property
    def _metrics(self) -> Array:
        """A row of weights on the columns for each. A constant column has no size to go by."""
        variances = self._variances
        varies = variances > np.finfo(float).eps * variances.max()
        return varies * np.stack(
            [self._problem.typical_weights, 1 / np.where(varies, variances, 1)]
        )

    @cached_property
    def _expected(self) -> Array:
        """A gap is as large as its column's entries, and larger in a row whose entries are."""
        source, scaling = self._problem.objective.source, self._problem.measured.scaling
        return source.sum(_expected_squares, scaling, self._metrics, self._variances)[0]


def _strong_lam(objective: Objective, point: Point) -> float:
    """The ridge that halves the scores of a row of even entries."""
    return objective.density * np.linalg.norm(point.V, axis=0).max() ** 2


def _squared_fills(
    block: Block, regression: Regression, offsets: Array, all_roots: Array, by_row: bool
) -> tuple[list[float]]:
    """The sum over all cells, less that over the entries."""
    scores = np.column_stack([regression.solve(block).astype(np.float64), block.lengths > 0])
    design = np.column_stack([regression.design, offsets])

    def squares(roots: Array) -> float:
        left = scores * roots[block.rows + block.first_row, None] if by_row else scores
        right = design if by_row else design * roots[:, None]
        seen = in_cells(block.own_entries, left, right)
        return max(float(np.vdot(left.T @ left, right.T @ right) - seen @ seen), 0.0)

    return (list(map(squares, all_roots)),)


def _column_squares(block: Block, scaling: Array) -> tuple[Array]:
    entries = block.own_entries
    return (entries.column_sums(standardized(entries, scaling)[0] ** 2),)


def _expected_squares(
    block: Block, scaling: Array, metrics: Array, variances: Array
) -> tuple[Array]:
    entries, lengths = block.own_entries, block.lengths
    own, usual = standardized(entries, scaling)[0] ** 2, variances[entries.indices]
    sizes = entries.row_sums(np.divide(own, usual, np.zeros(len(own)), where=usual > 0))
    sizes = np.maximum(sizes, lengths) / np.maximum(lengths, 1)
    in_gaps = sizes.sum() - entries.column_sums(entries.by_entry(sizes))
    return (np.maximum(metrics @ (variances * in_gaps), 0.0),)
