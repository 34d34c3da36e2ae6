"""The rows' ridge regressions on a fixed design: the Python side of the row kernels."""

from dataclasses import dataclass

import numpy as np

from skwlra._blocks import Block
from skwlra._kernels.hessian import gauss_newton_blocks
from skwlra._kernels.orthogonal import leave_one_out, solve_rows_stably
from skwlra._kernels.rows import solve_rows, sum_residuals, truncated_losses
from skwlra._kernels.simd import VECTOR_BYTES, aligned_zeros, padded, padded_width
from skwlra._typing import Array

# A pivot this far below its diagonal element leaves the normal equations about four digits in
# float32 and ten in float64. Such rows are solved again by orthogonalisation.
_LEAST_PIVOT_RATIO = {4: 1e-3, 8: 1e-6}
# Leaves a score of zero to all purposes, and is finite in float32.
LARGEST_RIDGE = 1e30
_FLOAT64 = np.dtype(np.float64)


def scratch(size: int, dtype: np.dtype) -> Array:
    """An aligned buffer for a kernel."""
    return aligned_zeros(1, size, dtype)[0]


@dataclass(frozen=True)
class Regression:
    """min_z Σ_j w_ij·(a_ij − z·v_j)² + Σ_l ridge_l·z_l² for each row i.

    `table` standardises the entries. The columns of the design have unit length or are zero, which
    lets the kernels tell a faint direction from rounding noise.
    """

    table: Array
    design: Array
    padded_design: Array
    ridge: Array

    @classmethod
    def of(cls, table: Array, design: Array, ridge: Array, dtype: np.dtype) -> "Regression":
        design = np.ascontiguousarray(design, dtype=np.float64)
        return cls(table, design, padded(design, dtype), np.minimum(ridge, LARGEST_RIDGE))

    @property
    def size(self) -> int:
        return len(self.ridge)

    def solve(self, block: Block) -> Array:
        """The scores of a block's rows, padded like the design."""
        dtype, width = self.padded_design.dtype, self.padded_design.shape[1]
        lanes = VECTOR_BYTES // dtype.itemsize
        sizes = (
            lanes * (width + 1) * width,
            lanes * ((width + 1) * (width + 2) // 2 + lanes),
            lanes,
            block.longest_row,
            block.longest_row,
        )
        scores = aligned_zeros(len(block.rows), width, dtype)
        trusted = np.empty(len(block.rows), dtype=np.bool_)
        solve_rows(
            block.entries.arrays,
            block.rows,
            self.table,
            self.padded_design,
            self.ridge,
            _LEAST_PIVOT_RATIO[dtype.itemsize],
            tuple(scratch(size, dtype) for size in sizes),
            scores,
            trusted,
        )
        if not trusted.all():
            scores[~trusted, : self.size] = self._solve_stably(block, block.rows[~trusted])
        return scores

    def _solve_stably(self, block: Block, rows: Array) -> Array:
        scores = np.empty((len(rows), self.size))
        buffers = self._orthogonal_scratch(block)
        solve_rows_stably(
            block.entries.arrays, rows, self.table, self.design, self.ridge, buffers, scores
        )
        return scores

    def _orthogonal_scratch(self, block: Block, *more: int) -> tuple[Array, ...]:
        stride = block.longest_row + self.size + VECTOR_BYTES
        sizes = ((self.size + 1) * stride, (self.size + 1) * self.size, *more)
        return tuple(scratch(size, _FLOAT64) for size in sizes)

    def residual_sums(
        self, block: Block, scores: Array, leverage: Array
    ) -> tuple[float, Array, Array]:
        """The loss, and the `products` and `sums` of `sum_residuals`."""
        products = aligned_zeros(len(self.design), scores.shape[1], scores.dtype)
        sums = np.zeros((3, len(products)))
        loss = sum_residuals(
            block.entries.arrays,
            block.rows,
            self.table,
            self.padded_design,
            scores,
            leverage,
            products,
            sums,
        )
        return loss, products, sums

    def truncated_losses(self, block: Block, scores: Array) -> Array:
        """The loss with the first 0, 1, …, `size` coordinates of the scores."""
        losses = np.zeros(self.size + 1)
        truncated_losses(
            block.entries.arrays, block.rows, self.table, self.padded_design, scores, losses
        )
        return losses

    def leave_one_out(self, block: Block, importance: Array) -> Array:
        """Each row's weighted sum of squared leave-one-entry-out errors, and of weights."""
        sums = np.zeros((len(block.rows), 2))
        leave_one_out(
            block.entries.arrays,
            block.rows,
            self.table,
            self.design,
            self.ridge,
            importance,
            self._orthogonal_scratch(block, self.size, block.longest_row, block.longest_row),
            sums,
        )
        return sums

    def gauss_newton_blocks(self, block: Block, pairs: Array) -> tuple[Array]:
        """A block's share of the Gauss-Newton matrix, packed as the kernel describes."""
        n_columns, width = len(self.design), padded_width(len(pairs), _FLOAT64)
        blocks = aligned_zeros(n_columns * (n_columns + 1) // 2, width, _FLOAT64)
        sizes = (self.size + 1, width, block.longest_row, block.longest_row)
        gauss_newton_blocks(
            block.entries.arrays,
            block.rows,
            self.table,
            self.design,
            self.ridge,
            pairs,
            self._orthogonal_scratch(block, *sizes),
            blocks,
        )
        return (blocks,)
