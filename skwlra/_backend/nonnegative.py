"""The rows' regressions with scores that cannot be negative. All arithmetic is in float64."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from skwlra._backend import twins
from skwlra._backend.cells import matrix_of, standardized
from skwlra._backend.gaussians import pack, spans
from skwlra._backend.kernels.bounded import solve_bounded
from skwlra._backend.kernels.cholesky import system_length
from skwlra._backend.kernels.simd import VECTOR_BYTES, buffers
from skwlra._backend.regression import LeftOut, Regression
from skwlra._backend.uncertain_design import FLOAT64, UncertainDesign
from skwlra._backend.zero_filled import ShiftedSparse
from skwlra._data.scaling import FACTOR, WEIGHT
from skwlra._data.source import Block
from skwlra._utils.route import twinned
from skwlra._utils.typing import Array


@twinned(twins.bounded.solve_nonnegative)
def solve_nonnegative(
    grams: Array, sides: Array, ridge: Array, points: Array, *, inexact: bool = False
) -> Array:
    """Move each point to the z ≥ 0 of most 2·b·z − zᵀ(G + diag(ridge))·z, and return those gains.

    `grams` has a packed G for each row b of `sides`, or one for all. If `inexact`, the points only
    get closer.
    """
    size, lanes = len(ridge), VECTOR_BYTES // FLOAT64.itemsize
    system, vectors, gains = system_length(size, lanes), lanes * (size + 2), np.empty(len(points))
    scratch = buffers(FLOAT64, system, vectors, vectors, system, vectors, size + vectors)
    grams, sides = np.ascontiguousarray(grams), np.ascontiguousarray(sides)
    solve_bounded(grams, sides, ridge, inexact, scratch, points, gains)
    return gains


class Alternated(NamedTuple):
    """Solved rows, and what the columns' regressions need of them."""

    scores: Array
    value: float  # the loss and the rows' penalty
    grams: Array
    sides: Array


@dataclass(frozen=True)
class NonnegativeRegression(Regression):
    """Its scaling has no centres or offsets."""

    @cached_property
    def _moments(self) -> UncertainDesign:
        return UncertainDesign.certain(self.design)

    def _is_plain(self, block: Block) -> bool:
        """Whether all rows have one Gram matrix, as they do if all cells have the same weight."""
        entries, weights = block.entries, block.entries.weights
        if entries.size < entries.shape[0] * entries.shape[1] or np.ptp(self.scaling[:, WEIGHT]):
            return False
        return weights is None or bool(weights[0] == weights[-1] and np.ptp(weights) == 0)

    def _weight(self, block: Block) -> float:
        """That of every cell of a plain block."""
        weights = block.entries.weights
        return self.scaling[0, WEIGHT] * (1.0 if weights is None else float(weights[0]))

    def for_nonzeros(self) -> Regression | None:
        if type(self) is not NonnegativeRegression or np.ptp(self.scaling[:, WEIGHT]):
            return None
        return _ZeroFilled(self.scaling, self.design, self.ridge, self._padded_design)

    def _value_matrix(self, block: Block) -> Any:
        return block.own_entries.values.reshape(len(block.rows), -1)

    def _column_squares(self, values: Any) -> Array:
        return np.einsum("ij,ij->j", values, values, dtype=float)

    def _solve(self, block: Block, scores: Array, inexact: bool = False) -> float:
        if self._is_plain(block):
            weight, factors = self._weight(block), self.scaling[:, FACTOR]
            values = self._value_matrix(block)
            gram = pack(weight * self.design.T @ self.design)[None]
            sides = values @ (self.design * (weight * factors)[:, None])
            squares = weight * self._column_squares(values) @ factors**2
            return (
                squares - solve_nonnegative(gram, sides, self.ridge, scores, inexact=inexact).sum()
            )
        value, first = 0.0, block.rows[0]
        for rows, sums in self._moments.short_sums(block, self.scaling):
            own = scores[rows.start - first : rows.stop - first]
            value += (sums.squares - solve_nonnegative(*sums[:2], self.ridge, own)).sum()
        return value

    def solve(self, block: Block) -> Array:
        scores = np.zeros((len(block.rows), self.size))
        self._solve(block, scores)
        return scores

    def alternate(self, block: Block, guess: Array, *, inexact: bool = False) -> Alternated:
        """Solve consecutive rows. If `inexact`, it is enough to improve on the guess.

        That saves time only where the rows share their Gram matrix, and other rows are exact.
        """
        scores = guess.astype(np.float64)
        value = self._solve(block, scores, inexact)
        if self._is_plain(block):
            factors, weights = (
                self.scaling[:, [FACTOR]],
                np.full((len(self.design), 1), self._weight(block)),
            )
            sides = weights * factors * (self._value_matrix(block).T @ scores)
            return Alternated(scores, value, weights * pack(scores.T @ scores), sides)
        parts = (
            UncertainDesign.certain(scores[span]).column_sums(
                block._replace(rows=block.rows[span]), self.scaling
            )
            for span in spans(len(scores), self.size**2, least=len(self.design))
        )
        grams, sides = next(parts)
        for more in parts:
            grams += more[0]
            sides += more[1]
        return Alternated(scores, value, grams, sides)

    def penalty(self, block: Block, scores: Array) -> float:
        """What the rows' objective has beside their loss."""
        return float(np.sum(scores**2 @ self.ridge))

    def left_out(self, block: Block) -> LeftOut:
        """The spreads are those without the bounds, which are no smaller."""
        entries = block.chosen_entries
        errors = standardized(entries, self.scaling)[0]
        for own, sums in self._moments.left_out_sums(entries, self.scaling):
            scores = np.zeros((len(own), self.size))
            solve_nonnegative(*sums[:2], self.ridge, scores)
            errors[own] -= np.einsum("el,el->e", scores, self.design[entries.indices[own]])
        return LeftOut(errors, super().left_out(block).spreads)


@dataclass(frozen=True)
class _ZeroFilled(NonnegativeRegression):
    """It solves and alternates, on blocks that leave out their zeros."""

    def _is_plain(self, block: Block) -> bool:
        return True

    def _value_matrix(self, block: Block) -> Any:
        entries = block.own_entries
        return matrix_of(entries, entries.values)

    def _column_squares(self, values: Any) -> Array:
        return np.bincount(values.indices, np.square(values.data, dtype=float), values.shape[1])

    def column_losses(self, block: Block, scores: Array) -> Array:
        """Each column's Σ w·r², over its zeros too."""
        matrix = ShiftedSparse(block.own_entries, self.scaling)
        gains = 2 * matrix.transposed_times(scores) - self.design @ (scores.T @ scores)
        squares = matrix.column_squares() - np.einsum("jl,jl->j", self.design, gains)
        return self.scaling[:, WEIGHT] * np.maximum(squares, 0.0)
