"""The rows' regressions of an unweighted matrix that stores only the cells that are not zero.

All rows then share one Gram matrix, and the standardised matrix is a sparse one less a row of
shifts. So a pass takes time for the stored entries, and none for the zeros.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skwlra._backend.cells import matrix_of
from skwlra._data.entries import Entries
from skwlra._data.scaling import CENTER, FACTOR, OFFSET, WEIGHT
from skwlra._data.source import Block
from skwlra._utils.typing import Array


class ShiftedSparse:
    """The standardised matrix A of some stored entries and the zeros between them, in float64."""

    def __init__(self, entries: Entries, scaling: Array) -> None:
        factors = scaling[:, FACTOR]
        self._sparse = matrix_of(entries, entries.values * factors.take(entries.indices))
        self._shifts = scaling[:, CENTER] * factors + scaling[:, OFFSET]
        self.shape = entries.shape

    def times(self, right: Array) -> Array:
        return self._sparse @ right - self._shifts @ right

    def transposed_times(self, left: Array) -> Array:
        return self._sparse.T @ left - np.multiply.outer(self._shifts, left.sum(axis=0))

    def column_squares(self) -> Array:
        columns, (n_rows, n_columns) = self._sparse.indices, self.shape
        squares = (self._sparse.data - self._shifts.take(columns)) ** 2
        n_zeros = n_rows - np.bincount(columns, minlength=n_columns)
        return np.bincount(columns, squares, n_columns) + n_zeros * self._shifts**2


@dataclass(frozen=True)
class ZeroFilledRegression:
    """What a first-order descent needs of a `Regression`, for blocks of the stored entries."""

    scaling: Array
    design: Array
    ridge: Array
    dtype: np.dtype

    @property
    def size(self) -> int:
        return len(self.ridge)

    @cached_property
    def _weighted_design(self) -> Array:
        return self.design * self.scaling[:, [WEIGHT]]

    @cached_property
    def _gram(self) -> Array:
        return self.design.T @ self._weighted_design

    @cached_property
    def _inverse(self) -> Array:
        system = self._gram + np.diag(self.ridge)
        roots = np.sqrt(np.where(np.diagonal(system) > 0, np.diagonal(system), 1.0))
        scales = np.outer(roots, roots)  # or a huge ridge would drown the other components
        return np.linalg.pinv(system / scales, hermitian=True) / scales

    def _matrix(self, block: Block) -> ShiftedSparse:
        return ShiftedSparse(block.chosen_entries, self.scaling)

    def solve(self, block: Block) -> Array:
        scores = self._matrix(block).times(self._weighted_design) @ self._inverse
        return scores.astype(self.dtype, copy=False)

    def inexact_sums(
        self, block: Block, guess: Array, inexactness: float, *, with_totals: bool
    ) -> tuple[Array, float, Array, Array]:
        scores = self.solve(block)
        loss, products, sums = self.residual_sums(block, scores, np.empty(0))
        return scores, loss, products, sums[0]

    def residual_sums(
        self, block: Block, scores: Array, leverage: Array
    ) -> tuple[float, Array, Array]:
        matrix, weights = self._matrix(block), self.scaling[:, WEIGHT]
        left = np.column_stack([scores, np.ones(len(scores))])
        observed, fitted = matrix.transposed_times(left), self.design @ (left[:, :-1].T @ left)
        explained = np.vdot(self._weighted_design, (2 * observed - fitted)[:, :-1])
        loss = max(float(weights @ matrix.column_squares() - explained), 0.0)
        products = weights[:, None] * (observed - fitted)
        sums = np.vstack([products[:, -1], self.leverage_sums(block, leverage)])
        return loss, products[:, :-1], sums

    def leverage_sums(self, block: Block, leverage: Array) -> Array:
        weights = self.scaling[:, WEIGHT]
        return np.stack([weights * leverage.sum(), weights**2 * (leverage @ leverage)])

    def truncated_losses(self, block: Block, scores: Array) -> Array:
        matrix, scores = self._matrix(block), scores.astype(np.float64, copy=False)
        sides = np.einsum("il,il->l", matrix.times(self._weighted_design), scores)
        pairs = self._gram * (scores.T @ scores)
        gains = 2 * sides - np.diagonal(pairs) - 2 * np.tril(pairs, -1).sum(axis=1)
        total = self.scaling[:, WEIGHT] @ matrix.column_squares()
        return np.maximum(total - np.append(0.0, np.cumsum(gains)), 0.0)

    def whole_loss(self, block: Block, scores: Array, truncated: Array) -> float:
        return truncated[-1]

    def power_step(
        self,
        block: Block,
        row_offsets: Array,
        offset_design: Array,
        weight_cap: float,
        row_mass: float = np.inf,
    ) -> Array:
        matrix, weights = self._matrix(block), np.minimum(self.scaling[:, [WEIGHT]], weight_cap)
        right = weights * self.design
        scores = matrix.times(right) - np.outer(row_offsets, offset_design @ right)
        scores /= 1 + weights.sum() / row_mass
        return weights * (
            matrix.transposed_times(scores) - np.outer(offset_design, row_offsets @ scores)
        )
