"""The rows' generalised linear regressions, by Newton's method: reweighted least squares."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from skwlra._backend import twins
from skwlra._backend.cells import in_cells, matrix_of
from skwlra._backend.gaussians import pack, packed_length, spans, triangle
from skwlra._backend.kernels.cholesky import system_length
from skwlra._backend.kernels.linked import EXACT, SAFE_MOVE, solve_linked, truncate_linked
from skwlra._backend.kernels.linked_cells import group_length, grouped
from skwlra._backend.kernels.linked_columns import TILE
from skwlra._backend.kernels.simd import VECTOR_BYTES, aligned_zeros, buffers, padded_width
from skwlra._backend.regression import Regression
from skwlra._data.entries import Entries
from skwlra._data.scaling import CENTER, OFFSET, WEIGHT
from skwlra._data.source import Block
from skwlra._utils.route import twinned
from skwlra._utils.typing import Array

# A row that starts with rates far too high loses one from their logarithm in each step.
_MOST_STEPS = 100
# In deviance, which is about one for each entry. Two Newton steps from here reach `EXACT`.
_ROUGH = 1e-2
# The likelihoods that the kernel knows.
_IS_LOGISTIC = {"poisson": False, "logistic": True}
_SINGLE, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)


class Family(Protocol):
    """See `Likelihood`."""

    @property
    def name(self) -> str: ...

    @property
    def largest(self) -> float: ...

    def moments(self, predictors: Array) -> tuple[Array, Array, Array]: ...

    def secants(self, values: Array, means: Array) -> Array: ...

    def saturated(self, values: Array) -> Array: ...

    def deviances(self, values: Array, predictors: Array) -> Array: ...

    def check(self, entries: Entries) -> None: ...


class Request(NamedTuple):
    """How far to solve some rows, and which sums over them the columns need."""

    dtype: np.dtype
    slack: float = EXACT  # by which a row's objective may be off
    most_steps: int = 0
    with_products: bool = False
    with_curvatures: bool = False
    # Unless this is zero, the sums take slope / (1 + Σ w·variance / row_mass) in place of z.
    row_mass: float = 0.0


class Solved(NamedTuple):
    """Some rows at their scores. Residuals are w·(y − mean).

    Curvatures are those before the last Newton step.
    """

    scores: Array
    losses: Array  # without the `saturated_loss`
    slopes: Array  # each row's Σ residual·v − ridge·z
    products: Array  # each column's Σ residual·(z, 1)
    curvatures: Array  # its packed Σ w·secant·(z, 1)(z, 1)ᵀ


def row_variances(entries: Entries, precisions: Array, design: Array, ridge: Array) -> Array:
    """Of each entry's predictor, as a regression on its row's entries leaves it."""
    pairs = twins.linked.pairs(design)
    inverses = twins.linked.inverses(matrix_of(entries, precisions) @ pairs, ridge)
    return in_cells(entries, pack(inverses) * triangle(len(ridge))[2], pairs)


@dataclass(frozen=True)
class LinkedRegression(Regression):
    """min_z Σ_j w_ij·deviance(y_ij, offset_j + z·v_j) + Σ_l ridge_l·z_l² for each row i.

    The values are read as they are. The `scaling` holds the offsets, and factors on the weights.
    """

    family: Family
    with_zeros: bool = False  # in the cells that a block leaves out

    @classmethod
    def around(cls, plain: Regression, family: Family, with_zeros: bool = False) -> Regression:
        return cls(
            plain.scaling, plain.design, plain.ridge, plain._padded_design, family, with_zeros
        )

    def __reduce__(self) -> tuple:
        plain = Regression.of(self.scaling, self.design, self.ridge, self._padded_design.dtype)
        return self.around, (plain, self.family, self.with_zeros)

    def for_nonzeros(self) -> Regression:
        return replace(self, with_zeros=True)

    @cached_property
    def offsets(self) -> Array:
        return self.scaling[:, CENTER] + self.scaling[:, OFFSET]

    @cached_property
    def _columns(self) -> dict[np.dtype, tuple[Array, Array, Array]]:
        lines, factors = np.column_stack([self.design, self.offsets]), self.scaling[:, WEIGHT]
        return {
            dtype: (lines.astype(dtype), grouped(lines, dtype), factors.astype(dtype))
            for dtype in (_SINGLE, _DOUBLE)
        }

    def saturated_loss(self, block: Block) -> float:
        """The part of the deviance that no fit changes. Zeros add nothing to it."""
        has_hidden = self.with_zeros and block.hidden is not None
        hidden = self._saturated_loss(block.hidden) if has_hidden else 0.0
        return self._saturated_loss(block.chosen_entries) - hidden

    def _saturated_loss(self, entries: Any) -> float:
        terms = self.family.saturated(entries.values.astype(np.float64, copy=False))
        terms = terms if entries.weights is None else terms * entries.weights
        return 2 * float(terms @ self.scaling[:, WEIGHT].take(entries.indices))

    def _staging(self, block: Block, dtype: np.dtype) -> tuple[tuple, tuple[int, int, int]]:
        """A kernel's first arguments, and the room for a row's values, weights and design."""
        group, hidden = group_length(dtype), block.hidden if self.with_zeros else None
        length = ((len(self.design) if self.with_zeros else block.longest_row) // group + 1) * group
        indptr, indices = (hidden or block.entries).arrays[:2]
        cells = block.entries.arrays, (indptr if hidden else indptr[:0], indices), block.rows
        own_design = 0 if self.with_zeros else length * (self.size + 1)
        return (*cells, self._columns[dtype]), (length, length, own_design)

    @twinned(twins.linked.solve)
    def _solve(self, block: Block, guess: Array, request: Request) -> tuple[Array, ...]:
        """The fields of `Solved`."""
        (n_columns, size), dtype = self.design.shape, request.dtype
        n_pairs, group = packed_length(size + 1), group_length(dtype)
        width, pairs_width = padded_width(size + 1, dtype), padded_width(n_pairs, dtype)
        stride = width * request.with_products + pairs_width * request.with_curvatures
        arguments, staged = self._staging(block, dtype)
        length = staged[0]
        sizes = *staged, *[length] * 3, width, group * n_pairs
        tile, lanes = (TILE * length, TILE * length, TILE * stride), VECTOR_BYTES // 8
        system = system_length(size, lanes), lanes * (size + 1), size, size
        room = *buffers(dtype, *sizes, *tile), *buffers(_DOUBLE, *system), np.empty(length, np.intp)
        scores, of_rows = np.array(guess, _DOUBLE, order="C"), np.empty((len(guess), size + 1))
        of_columns = aligned_zeros(n_columns, stride, dtype)
        solve_linked(
            *arguments,
            self.ridge,
            (_IS_LOGISTIC[self.family.name], self.with_zeros, width),
            (request.slack, request.most_steps, float(np.finfo(dtype).eps)),
            room,
            scores,
            float(request.row_mass),
            (of_rows, of_columns),
        )
        sums = of_columns[:, : size + 1], of_columns[:, width : width + n_pairs]
        return scores, of_rows[:, 0], of_rows[:, 1:], *sums

    def _precision(self, block: Block, slack: float) -> np.dtype:
        """Single, where rounding the rows' Σ y·η, of about y·log(y), is within their slack."""
        totals = block.entries.row_totals[block.rows] * self.scaling[:, WEIGHT].max()
        noise = np.finfo(_SINGLE).eps * np.linalg.norm(totals * np.log(2 + totals))
        return _SINGLE if noise < slack * len(totals) else _DOUBLE

    def solved(self, block: Block, guess: Array, slack: float, **sums: Any) -> Solved:
        """From a `guess`, to scores whose objective is within about `slack` of its least."""
        dtype = self._precision(block, slack)
        request = Request(dtype, max(slack, EXACT), _MOST_STEPS, **sums)
        return Solved(*self._solve(block, guess, request))

    def _at(self, block: Block, scores: Array, dtype: np.dtype, **sums: Any) -> Solved:
        return Solved(*self._solve(block, scores, Request(dtype, **sums)))

    def roughly(self, block: Block) -> Array:
        self.family.check(block.chosen_entries)
        return self.solved(block, np.zeros((len(block.rows), self.size)), _ROUGH).scores

    def solve(self, block: Block) -> Array:
        return self.solve_from(block, self.roughly(block))

    def solve_from(self, block: Block, guess: Array) -> Array:
        return self.solved(block, guess, 0.0).scores.astype(block.entries.dtype, copy=False)

    def predictors(self, entries: Entries, scores: Array) -> Array:
        return in_cells(entries, scores, self.design) + self.offsets[entries.indices]

    def left_out_predictors(self, entries: Entries) -> Array:
        """Each entry's, after one Newton step of its row without it (Pregibon, 1981).

        Where that step is too long to be trusted, the row is solved again.
        """
        scores = self.solve(Block.of(entries))
        predictors = self.predictors(entries, scores)
        _, means, variances = self.family.moments(predictors)
        weights = entries.new_weights() * self.scaling[entries.indices, WEIGHT]
        reaches = weights * row_variances(entries, weights * variances, self.design, self.ridge)
        remainders = np.maximum(1 - reaches * variances, EXACT)
        moves = reaches * (means - entries.values) / remainders
        found, far = predictors + moves, np.flatnonzero(np.abs(moves) > SAFE_MOVE)
        rows, lengths = entries.row_indices()[far], np.diff(entries.indptr)
        for span in spans(len(far), lengths.max(initial=0)):
            own, copies = far[span], entries.take_rows(rows[span])
            others = copies.without(copies.indptr[:-1] + own - entries.indptr[rows[span]])
            exact, columns = (
                self.solve_from(Block.of(others), scores[rows[span]]),
                entries.indices[own],
            )
            found[own] = np.einsum("il,il->i", exact, self.design[columns]) + self.offsets[columns]
        return found

    @twinned(twins.linked.truncated)
    def _truncated(self, block: Block, scores: Array) -> Array:
        dtype, losses = self._precision(block, _ROUGH), np.zeros(self.size + 1)
        arguments, staged = self._staging(block, dtype)
        kind = _IS_LOGISTIC[self.family.name], self.with_zeros
        room = buffers(dtype, *staged, group_length(dtype) * len(losses))
        truncate_linked(*arguments, kind, room, np.array(scores, _DOUBLE, order="C"), losses)
        return losses

    def truncated_losses(self, block: Block, scores: Array) -> Array:
        """They are good enough for shares."""
        return np.maximum(self._truncated(block, scores) + self.saturated_loss(block), 0.0)

    def whole_loss(self, block: Block, scores: Array, truncated: Array) -> float:
        return max(self._at(block, scores, _DOUBLE).losses.sum() + self.saturated_loss(block), 0.0)

    def power_step(
        self,
        block: Block,
        row_offsets: Array,
        offset_design: Array,
        weight_cap: float,
        row_mass: float = np.inf,
    ) -> Array:
        """For M = W ∘ (Y − the means of the offsets alone). Its weights are not capped."""
        design = np.column_stack([self.design, offset_design])
        wider = replace(self, design=design, ridge=np.zeros(self.size + 1))
        scores = np.column_stack([np.zeros((len(row_offsets), self.size)), row_offsets])
        found = wider._at(block, scores, _SINGLE, with_products=True, row_mass=row_mass)
        return found.products[:, : self.size]
