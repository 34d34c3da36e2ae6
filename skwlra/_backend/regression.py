"""The rows' ridge regressions on a fixed design: the Python side of the row kernels.

The kernels need arrays padded to the vectors of the processor that runs them, and a Dask worker's
may differ from the client's. So padding stays in here: arguments and results are plain arrays.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from skwlra._backend import twins
from skwlra._backend.kernels.cholesky import system_length
from skwlra._backend.kernels.conjugate import CHUNK, sum_inexactly
from skwlra._backend.kernels.dual import solve_short_rows
from skwlra._backend.kernels.gram import chunk_length, tiling
from skwlra._backend.kernels.hessian import gauss_newton_blocks
from skwlra._backend.kernels.orthogonal import leave_one_out, solve_rows_stably
from skwlra._backend.kernels.rows import (
    LEAST_PIVOT_RATIO,
    power_step,
    solve_rows,
    sum_leverages,
    sum_residuals,
    truncated_losses,
)
from skwlra._backend.kernels.simd import VECTOR_BYTES, aligned_zeros, buffers, padded, padded_width
from skwlra._backend.kernels.staged import shortcut, staging
from skwlra._backend.zero_filled import ZeroFilledRegression
from skwlra._data.source import Block
from skwlra._utils.route import twinned
from skwlra._utils.typing import Array

# Leaves a score of zero to all purposes, and is finite in float32.
LARGEST_RIDGE = 1e30
# The dual form is faster for rows with up to this many entries for each component.
_SHORT_SHARE, _LEAST_DUAL_SIZE = 0.7, 24
# A row that needs more steps of conjugate gradients than a factorisation would cost is factorised.
_LEAST_STEPS, _SIZE_PER_STEP = 6, 4
# What rounding leaves of one less a leverage of one.
_LEAST_REMAINDER = 1e-14
_FLOAT64 = np.dtype(np.float64)


class LeftOut(NamedTuple):
    """Each entry beside its prediction from the rest of its row."""

    errors: Array  # standardised
    spreads: Array  # the prediction's variance, over that of the entry's own noise


@dataclass(frozen=True)
class Regression:
    """min_z Σ_j w_ij·(a_ij − z·v_j)² + Σ_l ridge_l·z_l² for each row i.

    `scaling` standardises the entries. The design's columns have unit length or are zero, which
    lets the kernels tell a faint direction from rounding noise.
    """

    scaling: Array
    design: Array
    ridge: Array
    _padded_design: Array

    @classmethod
    def of(cls, scaling: Array, design: Array, ridge: Array, dtype: np.dtype) -> "Regression":
        design = np.ascontiguousarray(design, dtype=np.float64)
        return cls(scaling, design, np.minimum(ridge, LARGEST_RIDGE), padded(design, dtype))

    def __reduce__(self) -> tuple:
        # Each process pads for its own processor.
        return self.of, (self.scaling, self.design, self.ridge, self.dtype)

    def for_nonzeros(self) -> Any:
        """The same problem, for blocks that leave out their zeros. A subclass needs its own."""
        if type(self) is not Regression:
            return None
        return ZeroFilledRegression(self.scaling, self.design, self.ridge, self.dtype)

    @property
    def size(self) -> int:
        return len(self.ridge)

    @property
    def dtype(self) -> np.dtype:
        """That of the data, and of the scores."""
        return self._padded_design.dtype

    @cached_property
    def _shortcut(self) -> Array:
        return shortcut(self.scaling, self.dtype)

    @cached_property
    def _shrinks(self) -> Array:
        """S of the dual form, for ridges that are all positive or all zero."""
        return np.sqrt(self.ridge.min() / self.ridge) if self.ridge.all() else np.ones(self.size)

    @cached_property
    def _dual_design(self) -> Array:
        return padded(self.design * self._shrinks, self.dtype)

    @twinned(twins.conjugate.inexact_sums)
    def inexact_sums(
        self, block: Block, guess: Array, inexactness: float, *, with_totals: bool
    ) -> tuple[Array, float, Array, Array]:
        """Scores whose objective may be about `inexactness` of itself too high, and their sums.

        Those are the loss, and each column's Σ w·r·z and Σ w·r. Ridges must be positive.
        """
        dtype, (n_columns, width) = self.dtype, self._padded_design.shape
        scores, reached = padded(guess, dtype), np.empty(len(block.rows), dtype=np.bool_)
        products, totals = aligned_zeros(n_columns, width, dtype), np.zeros(n_columns)
        room = staging(block.longest_row, self._shortcut)
        ridge, *scratch = buffers(dtype, *[width] * 5, CHUNK, len(room[1]))
        ridge[: self.size], ridge[self.size :] = self.ridge, 1.0
        data, sums = block.entries.arrays, (products, totals[: n_columns * with_totals])
        problem, stopping = (self.scaling, self._padded_design), (inexactness, self.most_steps)
        loss = sum_inexactly(
            data,
            block.rows,
            *problem,
            ridge,
            *stopping,
            room,
            tuple(scratch),
            scores,
            reached,
            *sums,
        )
        if not reached.all():
            rest = block._replace(rows=block.rows[~reached])
            scores[~reached] = exact = padded(self.solve(rest), dtype)
            loss += sum_residuals(data, rest.rows, *problem, exact, room, *sums)
        return scores[:, : self.size], loss, products[:, : self.size], totals

    @property
    def most_steps(self) -> int:
        return _LEAST_STEPS + self.size // _SIZE_PER_STEP

    @twinned(twins.rows.solve)
    def solve(self, block: Block) -> Array:
        """The scores of a block's rows, with `size` columns."""
        dtype, width = self.dtype, self._padded_design.shape[1]
        scores = aligned_zeros(len(block.rows), width, dtype)
        trusted = np.empty(len(block.rows), dtype=np.bool_)
        order = np.arange(len(block.rows))
        singular = not self.ridge.any()  # for short rows, which the dual form then rescues
        if singular or (self.size >= _LEAST_DUAL_SIZE and self.ridge.all()):
            lengths = block.lengths
            short = lengths < (self.size if singular else _SHORT_SHARE * self.size)
            if short.any():
                by_length = order[short][np.argsort(lengths[short], kind="stable")]
                self._solve_short(block, by_length, scores, trusted)
                order = order[~short]
        if len(order):
            self._solve_long(block, order, scores, trusted)
        if not trusted.all():
            scores[~trusted, : self.size] = self._solve_stably(block, block.rows[~trusted])
        return scores[:, : self.size]

    def solve_from(self, block: Block, guess: Array) -> Array:
        """The same, which a `guess` at the scores may speed up."""
        return self.solve(block)

    def _solve_long(self, block: Block, order: Array, scores: Array, trusted: Array) -> None:
        dtype, width = scores.dtype, scores.shape[1]
        lanes = VECTOR_BYTES // dtype.itemsize
        sizes = (
            lanes * (width + 1) * width,
            system_length(self.size, lanes),
            lanes * (self.size + 1),
            chunk_length(width, dtype) * width,
        )
        solve_rows(
            block.entries.arrays,
            block.rows,
            order,
            self.scaling,
            self._padded_design,
            self.ridge,
            LEAST_PIVOT_RATIO[dtype.itemsize],
            tiling(self.size, dtype),
            staging(block.longest_row, self._shortcut),
            buffers(dtype, *sizes),
            scores,
            trusted,
        )

    def _solve_short(self, block: Block, order: Array, scores: Array, trusted: Array) -> None:
        dtype, width, size = scores.dtype, scores.shape[1], self.size
        lanes = VECTOR_BYTES // dtype.itemsize
        stacked, per_entry = lanes * width * (size + 3), lanes * (size + 1)
        solve_short_rows(
            block.entries.arrays,
            block.rows,
            order,
            self.scaling,
            self._dual_design,
            np.full(size, self.ridge.min()),
            LEAST_PIVOT_RATIO[dtype.itemsize],
            buffers(dtype, lanes * width, stacked, system_length(size, lanes), *[per_entry] * 2),
            scores,
            trusted,
        )
        scores[:, :size] *= self._shrinks.astype(dtype)

    def _solve_stably(self, block: Block, rows: Array) -> Array:
        scores = np.empty((len(rows), self.size))
        scratch = self._orthogonal_scratch(block)
        solve_rows_stably(
            block.entries.arrays, rows, self.scaling, self.design, self.ridge, scratch, scores
        )
        return scores

    def _orthogonal_scratch(self, block: Block, *more: int) -> tuple[Array, ...]:
        stride = block.longest_row + self.size + VECTOR_BYTES
        sizes = ((self.size + 1) * stride, (self.size + 1) * self.size, *more)
        return buffers(_FLOAT64, *sizes)

    @twinned(twins.rows.residual_sums)
    def residual_sums(
        self, block: Block, scores: Array, leverage: Array
    ) -> tuple[float, Array, Array]:
        """The loss, each column's Σ w·r·z, and its Σ w·r on top of `leverage_sums`."""
        scores = padded(scores, self.dtype)
        products = aligned_zeros(len(self.design), scores.shape[1], scores.dtype)
        totals = np.zeros(len(products))
        loss = sum_residuals(
            block.entries.arrays,
            block.rows,
            self.scaling,
            self._padded_design,
            scores,
            staging(block.longest_row, self._shortcut),
            products,
            totals,
        )
        sums = np.vstack([totals, self.leverage_sums(block, leverage)])
        return loss, products[:, : self.size], sums

    @twinned(twins.rows.leverage_sums)
    def leverage_sums(self, block: Block, leverage: Array) -> Array:
        """Each column's Σ w·ℓ and Σ (w·ℓ)² as two rows, which are zero if `leverage` is empty."""
        sums = np.zeros((len(self.design), 2))
        if len(leverage):
            sum_leverages(block.entries.arrays, block.rows, self.scaling, leverage, sums)
        return sums.T

    @twinned(twins.rows.truncated_losses)
    def truncated_losses(self, block: Block, scores: Array) -> Array:
        """The loss with the first 0, 1, …, `size` coordinates of the scores."""
        scores, losses = padded(scores, self.dtype), np.zeros(self.size + 1)
        lanes = VECTOR_BYTES // scores.itemsize
        scratch = buffers(scores.dtype, lanes * len(losses), lanes**2, lanes**2)
        truncated_losses(
            block.entries.arrays,
            block.rows,
            self.scaling,
            self._padded_design,
            scores,
            staging(block.longest_row, self._shortcut),
            scratch,
            losses,
        )
        return losses

    def whole_loss(self, block: Block, scores: Array, truncated: Array) -> float:
        """The loss of the scores, whose `truncated_losses` are known."""
        return truncated[-1]

    def left_out(self, block: Block) -> LeftOut:
        """For the entries of the block's rows, in their order."""
        errors, leverages = self._errors_and_leverages(block)
        return LeftOut(errors, leverages / np.maximum(1 - leverages, _LEAST_REMAINDER))

    @twinned(twins.orthogonal.leave_one_out)
    def _errors_and_leverages(self, block: Block) -> tuple[Array, Array]:
        errors, leverages = np.zeros((2, block.lengths.sum()))
        leave_one_out(
            block.entries.arrays,
            block.rows,
            self.scaling,
            self.design,
            self.ridge,
            self._orthogonal_scratch(block, self.size),
            errors,
            leverages,
        )
        return errors, leverages

    @twinned(twins.hessian.gauss_newton_blocks)
    def gauss_newton_blocks(self, block: Block, panel: Any) -> tuple[Array]:
        """A block's share of the Gauss-Newton matrix, for the kernel's (pairs, first, stop)."""
        (pairs, first, stop), entries = panel, block.entries
        width = padded_width(len(pairs), _FLOAT64)
        blocks = aligned_zeros((stop * (stop + 1) - first * (first + 1)) // 2, width, _FLOAT64)
        sizes = (self.size + 1, width, block.longest_row, block.longest_row)
        rows = block.rows[block.lengths > 0]
        # This order brings most rows with the same columns together.
        starts, ends = entries.indptr[rows], entries.indptr[rows + 1]
        marks = entries.indices[np.stack([starts, (starts + ends) // 2, ends - 1])]
        gauss_newton_blocks(
            entries.arrays,
            rows[np.lexsort((*marks, ends - starts))],
            self.scaling,
            self.design,
            self.ridge,
            *panel,
            self._orthogonal_scratch(block, *sizes),
            blocks,
        )
        return (blocks[:, : len(pairs)],)

    @twinned(twins.rows.power_step)
    def power_step(
        self,
        block: Block,
        row_offsets: Array,
        offset_design: Array,
        weight_cap: float,
        row_mass: float = np.inf,
    ) -> Array:
        """MᵀM·design, for M = min(W, weight_cap) ∘ (A − row offsets). The ridge plays no part.

        Rows whose weights sum to more than about `row_mass` are scaled down.
        """
        basis = self._padded_design
        products = aligned_zeros(len(basis), basis.shape[1], basis.dtype)
        power_step(
            block.entries.arrays,
            block.rows,
            self.scaling,
            row_offsets,
            offset_design,
            weight_cap,
            row_mass,
            basis,
            staging(block.longest_row, self._shortcut),
            *buffers(basis.dtype, basis.shape[1]),
            products,
        )
        return products[:, : self.size]
