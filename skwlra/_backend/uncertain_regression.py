"""Every row's Gaussian posterior given the columns', or the reverse."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import numpy as np

from skwlra._backend import twins
from skwlra._backend.cells import in_cells, standardized
from skwlra._backend.gaussians import Gaussians, pack, packed_length, spans, triangle, unpack
from skwlra._backend.kernels.cholesky import system_length
from skwlra._backend.kernels.posterior import solve_gaussians
from skwlra._backend.kernels.simd import VECTOR_BYTES, buffers
from skwlra._backend.uncertain_design import FLOAT64, Sums, UncertainDesign
from skwlra._data.entries import Entries
from skwlra._data.source import Block, Source
from skwlra._utils.route import twinned
from skwlra._utils.threads import Threads
from skwlra._utils.typing import Array


class Solved(NamedTuple):
    lines: Gaussians
    log_determinants: Array

    @classmethod
    def empty(cls, count: int, size: int, *, covariances: bool) -> "Solved":
        length = packed_length(size) * covariances
        return cls(Gaussians(np.empty((count, size)), np.empty((count, length))), np.zeros(count))

    def take(self, span: slice) -> "Solved":
        return Solved(self.lines.take(span), self.log_determinants[span])


def _right_sides(sums: Sums, size: int) -> Array:
    """Σ w·E[(a − the other side's offset)·design]."""
    sides, length = sums.first[:, :size], packed_length(size)
    return sides - sums.second[:, length : length + size] if sums.first.shape[1] > size else sides


@twinned(twins.posterior.solve_gaussians)
def _solve(grams: Array, factors: Array, prior: Array, sides: Array, out: Solved) -> None:
    size, lanes = sides.shape[1], VECTOR_BYTES // FLOAT64.itemsize
    sizes = system_length(size, lanes), lanes * (size + 1), size + 1, lanes * size * (size + 3)
    solve_gaussians(
        np.ascontiguousarray(grams),
        np.ascontiguousarray(factors),
        prior,
        np.ascontiguousarray(sides),
        buffers(FLOAT64, *sizes),
        out.lines.means,
        out.lines.covariances,
        out.log_determinants,
    )


def inverted(packed: Array, size: int) -> Array:
    """The unpacked inverses of positive definite matrices. Any other gets NaN."""
    count, length = packed.shape
    out = Solved.empty(count, size, covariances=True)
    _solve(packed, np.ones(count), np.zeros(length), np.zeros((count, size)), out)
    return unpack(out.lines.covariances, size)


def widened(precision: Array, doubts: Array | None, lines: Array | slice) -> Array:
    """The `precision`, or one for each of the `lines`, if packed `doubts` add to its inverse."""
    if doubts is None:
        return precision
    size = len(precision)
    return np.linalg.solve(np.eye(size) + precision @ unpack(doubts[lines], size), precision)


def times(means: Array, precision: Array) -> Array:
    """Each line's mean times the `precision`, or times its own."""
    return means @ precision if precision.ndim == 2 else np.vecdot(precision, means[..., None, :])


def _infer(sums: Sums, factors: Array, precision: Array, means: Array, out: Solved) -> None:
    """Fill `out`, for weights times `factors` and a prior of that `precision` about `means`."""
    sides = factors[:, None] * _right_sides(sums, precision.shape[-1]) + times(means, precision)
    grams, prior = sums.second, pack(precision)
    if prior.ndim == 2:  # the kernel takes one prior for all lines
        length = prior.shape[1]
        grams, prior = grams[:, :length] + prior / factors[:, None], np.zeros(length)
    _solve(grams, factors, prior, sides, out)


def squared_errors(sums: Sums, lines: Gaussians) -> Array:
    """Each line's Σ w·E[(a − prediction)²]."""
    size, length = lines.size, packed_length(lines.size)
    errors = sums.squares - 2 * np.einsum("il,il->i", lines.means, _right_sides(sums, size))
    if sums.first.shape[1] > size:
        errors += sums.second[:, length + size] - 2 * sums.first[:, size]
    own = UncertainDesign(lines, size, False).second
    own *= sums.second[:, :length]
    return np.maximum(errors + own @ triangle(size)[2], 0.0)


def _with_entry(sums: Sums, design: Array, values: Array, weights: Array) -> Sums:
    """With one more entry in each line, all of the same certain `design`."""
    second, first = sums.second.copy(), sums.first.copy()
    second[:, : packed_length(len(design))] += np.outer(weights, pack(np.outer(design, design)))
    first[:, : len(design)] += np.outer(weights * values, design)
    return Sums(second, first, sums.squares)


def solve_from_sums(
    sums: Sums,
    factors: Array,
    precision: Array,
    means: Array,
    threads: Threads,
    own_precisions: Sequence[tuple[Array, Array]] = (),
    doubts: Array | None = None,
) -> tuple[Solved, Array]:
    """The posteriors of lines with a prior mean each, and their Σ w·E[(a − prediction)²].

    Each pair (g, p) of `own_precisions` adds p_i·g·gᵀ to the prior `precision` of line i.
    Packed `doubts` add to the inverse of `precision`.
    """
    solved = Solved.empty(*means.shape, covariances=True)

    @np.errstate(over="ignore", invalid="ignore")  # on whichever thread runs it
    def solve(span: slice) -> Array:
        own = informed = Sums(*(term[span] for term in sums))
        for axis, weights in own_precisions:
            informed = _with_entry(
                informed, axis, means[span] @ axis, weights[span] / factors[span]
            )
        prior = widened(precision, doubts, span)
        _infer(informed, factors[span], prior, means[span], solved.take(span))
        return squared_errors(own, solved.lines.take(span))

    return solved, np.concatenate(list(threads.map(solve, spans(*sums.second.shape))))


def _row_terms(rows: Gaussians, rank: int, column_size: int) -> tuple[Array, Array]:
    design = rows.means[:, :rank]
    if column_size > rank:
        design = np.column_stack([design, np.ones(len(design))])
    first, second, _ = triangle(column_size)
    return rows.covariances, design[:, first] * design[:, second]


def _column_terms(
    columns: Gaussians, row_size: int, design: UncertainDesign
) -> tuple[Array, Array]:
    seen_by_rows = design.second[:, : packed_length(row_size)] * triangle(row_size)[2]
    return seen_by_rows, columns.covariances * triangle(columns.size)[2]


def variance_terms(
    rows: Gaussians, columns: Gaussians, rank: int, design: UncertainDesign | None = None
) -> list[tuple[Array, Array]]:
    """A cell's variance is the sum of two dot products: for the row's doubt, and the column's."""
    design = design or UncertainDesign(columns, rank, rows.size > rank)
    sides = _row_terms(rows, rank, columns.size), _column_terms(columns, rows.size, design)
    return list(zip(*sides, strict=True))


@dataclass(frozen=True)
class UncertainRegression:
    """Bayesian regressions of rows in memory on the `columns`, under one prior."""

    scaling: Array
    columns: Gaussians
    rank: int
    prior_precision: Array
    prior_mean: Array

    @property
    def size(self) -> int:
        return len(self.prior_mean)

    def __reduce__(self) -> tuple:
        # Without the design, which each process pads for its own processor.
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    @cached_property
    def design(self) -> UncertainDesign:
        return UncertainDesign(self.columns, self.rank, self.size > self.rank)

    def _infer(self, sums: Sums, out: Solved, entries: Entries, rows: Array | slice) -> None:
        means = self.prior_mean + (0.0 if entries.row_shifts is None else entries.row_shifts[rows])
        precision = widened(self.prior_precision, entries.row_doubts, rows)
        _infer(sums, np.ones(len(sums.first)), precision, means, out)

    def solve(self, source: Source, *, covariances: bool = True) -> Solved:
        design = self.design
        solved = Solved.empty(source.shape[0], self.size, covariances=covariances)

        @np.errstate(over="ignore", invalid="ignore")  # callers check, on another thread
        def solve(block: Block) -> None:
            for rows, sums in design.short_sums(block, self.scaling):
                self._infer(sums, solved.take(rows), block.entries, rows)

        list(source.map(solve))
        return solved

    def predict(self, means: Array, columns: Array) -> Array:
        """The mean of each row's cell in one of the `columns`."""
        other, rank = self.columns.means[columns], self.rank
        products = np.einsum("il,il->i", means[:, :rank], other[:, :rank])
        return products + means[:, rank:].sum(axis=1) + other[:, rank:].sum(axis=1)

    def predict_cells(self, entries: Entries, means: Array) -> Array:
        """The mean of each entry's signal, from those of the rows."""
        rank, other = self.rank, self.columns.means
        left, right = np.ones((len(means), rank + 2)), np.ones((len(other), rank + 2))
        left[:, :rank], left[:, -2] = means[:, :rank], means[:, rank:].sum(axis=1)
        right[:, :rank], right[:, -1] = other[:, :rank], other[:, rank:].sum(axis=1)
        return in_cells(entries, left, right)

    def cell_moments(self, entries: Entries, rows: Gaussians) -> tuple[Array, Array, Array]:
        """That mean, and the parts of its variance that are due to the row and to the column."""
        terms = variance_terms(rows, self.columns, self.rank, self.design)
        of_rows, of_columns = (np.maximum(in_cells(entries, *pair), 0.0) for pair in terms)
        return self.predict_cells(entries, rows.means), of_rows, of_columns

    def cavities(self, entries: Entries, rows: Gaussians) -> tuple[Array, Array]:
        """Nearly `left_out`, from the rows' posteriors, for k² operations an entry and not k³.

        It takes each entry's mean design out of its row, and leaves the column's doubt in.
        """
        values, weights = standardized(entries, self.scaling)
        means, _, of_columns = self.cell_moments(entries, rows)
        first, second, repeats = triangle(self.size)
        design = self.design.first
        of_rows = in_cells(
            entries, rows.covariances, design[:, first] * design[:, second] * repeats
        )
        remainders = np.maximum(1 - weights * of_rows, np.finfo(float).eps)
        return (values - means) / remainders, np.maximum(of_rows, 0.0) / remainders + of_columns

    def left_out(self, entries: Entries, design: UncertainDesign) -> tuple[Array, Array]:
        """Each standardised entry less its prediction from the rest of its row, and the variance
        of that prediction. Neither depends on the entry's own weight, nor the second on its value.
        """
        errors, rows = standardized(entries, self.scaling)[0], entries.row_indices()
        variances, rights = np.empty(entries.size), _column_terms(self.columns, self.size, design)
        for own, sums in design.left_out_sums(entries, self.scaling):
            solved = Solved.empty(len(own), self.size, covariances=True)
            columns = entries.indices[own]
            self._infer(sums, solved, entries, rows[own])
            errors[own] -= self.predict(solved.lines.means, columns)
            terms = zip(_row_terms(solved.lines, self.rank, self.columns.size), rights, strict=True)
            variances[own] = sum(np.vecdot(left, right[columns]) for left, right in terms)
        return errors, np.maximum(variances, 0.0)
