"""The rows' Poisson regressions with the identity link, whose scores cannot be negative."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import xlogy

from skwlra._backend.cells import in_cells, matrix_of, standardized
from skwlra._backend.count_rows import LEAST_RATE, CountRows
from skwlra._backend.gap_prior import GapPrior
from skwlra._backend.gaussians import spans
from skwlra._backend.kernels.simd import padded
from skwlra._backend.nonnegative import Alternated
from skwlra._backend.regression import Regression
from skwlra._backend.uncertain_design import FLOAT64
from skwlra._data.entries import Entries
from skwlra._data.scaling import WEIGHT, make_scaling
from skwlra._data.source import Block
from skwlra._utils.typing import Array


def deviances(values: Array, rates: Array) -> Array:
    halves = xlogy(values, values / np.maximum(rates, LEAST_RATE)) - values + rates
    return 2 * np.maximum(halves, 0.0)


def _positive_counts(values: Array, weights: Array) -> Entries:
    (n_rows, n_columns), keys = values.shape, np.flatnonzero(values * weights > 0)
    indptr = np.searchsorted(keys, n_columns * np.arange(n_rows + 1))
    return Entries(indptr, keys % n_columns, values.take(keys), weights.take(keys), n_columns)


class _Part(NamedTuple):
    span: slice
    rows: CountRows
    weights: Any  # a matrix, before the scaling's factors. None stands for all ones.


@dataclass(frozen=True)
class CountRegression(Regression):
    """The problem of `CountRows`. Its scaling has no centres, offsets or caps.

    Under a `prior`, each gap counts as an entry at its expected value, with the prior's weight. A
    logarithm has no sum over all cells from which to subtract, so those gaps are visited.
    """

    prior: GapPrior | None
    check: Callable[[Entries], None]  # of new rows' values
    with_zeros: bool = False  # in the cells that a block leaves out

    @classmethod
    def around(cls, scaling: Array, design: Array, ridge: Array, *others: Any) -> "CountRegression":
        # A count in an empty column is shared among the factors, so that the column can recover.
        faint = np.sqrt(LEAST_RATE) * design.max(axis=0)
        lifted = np.where(design.any(axis=1, keepdims=True), design, faint)
        return cls(scaling, design, ridge, padded(lifted, FLOAT64), *others)

    def __reduce__(self) -> tuple:
        others = self.prior, self.check, self.with_zeros
        return self.around, (self.scaling, self.design, self.ridge, *others)

    def for_nonzeros(self) -> Regression:
        return replace(self, with_zeros=True)

    @cached_property
    def _unit_scaling(self) -> Array:
        return make_scaling(0.0, 1.0, np.ones(len(self.design)))

    @cached_property
    def _weighted_design(self) -> Array:
        return self.design * self.scaling[:, [WEIGHT]]

    def cells(self, entries: Entries) -> tuple[Array, Array]:
        """The standardised values and weights of all cells, with those of the prior in the gaps."""
        values, weights = np.zeros((2, *entries.shape))
        if self.prior is not None and entries.size < values.size:
            assert entries.row_shifts is not None
            values, weights = self.prior.counts(entries.row_shifts)
        keys = entries.keys()
        values.ravel()[keys], weights.ravel()[keys] = standardized(entries, self.scaling)
        return values, weights

    def rows_of_cells(self, values: Array, weights: Array) -> CountRows:
        problem = self._unit_scaling, self._padded_design, self.ridge, weights @ self.design
        return CountRows(_positive_counts(values, weights), *problem)

    def _is_plain(self, entries: Entries) -> bool:
        """Whether all rows have the same weights."""
        complete = entries.size == entries.shape[0] * entries.n_columns
        return self.with_zeros or (complete and entries.weights is None)

    def _fills_gaps(self, entries: Entries) -> bool:
        has_gaps = entries.size < entries.shape[0] * entries.n_columns
        return has_gaps and self.prior is not None and not self.with_zeros

    def _parts(self, entries: Entries) -> Iterator[_Part]:
        """A few rows at a time, since each has a Gram matrix, and may have its gaps filled."""
        fills, n_rows = self._fills_gaps(entries), entries.shape[0]
        for span in spans(n_rows, max(self.size**2, fills * entries.n_columns)):
            own = entries.between(span.start, min(span.stop, n_rows))
            if fills:
                values, weights = self.cells(own)
                yield _Part(span, self.rows_of_cells(values, weights), weights)
                continue
            if self._is_plain(own):
                matrix, exposures = None, self._weighted_design.sum(axis=0)
                exposures = np.tile(exposures, (own.shape[0], 1))
            else:
                matrix = matrix_of(own, own.new_weights())
                exposures = matrix @ self._weighted_design
            rows = CountRows(own, self.scaling, self._padded_design, self.ridge, exposures)
            yield _Part(span, rows, matrix)

    def solve(self, block: Block) -> Array:
        self.check(entries := block.chosen_entries)
        scores = np.zeros((len(block.rows), self.size))
        for span, rows, _ in self._parts(entries):
            scores[span] = rows.solve(scores[span])[0]
        return scores

    def alternate(self, block: Block, guess: Array, *, inexact: bool = False) -> Alternated:
        """Solve consecutive rows. If `inexact`, it is enough to improve on the guess.

        For each column and factor, the `sides` are the counts that are expected to come from that
        factor, and the `grams` are its exposure Σ w·z. An empty row adds nothing.
        """
        scores, value = np.empty(guess.shape), 0.0
        exposures, ratios = np.zeros((2, *self.design.shape))
        for span, rows, weights in self._parts(block.own_entries):
            scores[span], values = rows.solve(guess[span], inexact=inexact)
            counted = (block.lengths[span] > 0) | self.with_zeros
            own, filled = scores[span] * counted[:, None], np.flatnonzero(counted)
            value += values[filled].sum()
            ratios += rows.sums(filled, own[filled], "columns").columns
            totals = own.sum(axis=0) if weights is None else weights.T @ own
            exposures += rows.scaling[:, [WEIGHT]] * totals
        return Alternated(scores, value, exposures, ratios * self._padded_design[:, : self.size])

    def _entry_losses(self, entries: Entries, scores: Array) -> tuple[Array, Array]:
        """Each entry's weighted deviance, and its weighted rate."""
        values, weights = standardized(entries, self.scaling)
        rates = in_cells(entries, scores, self.design)
        return weights * deviances(values, rates), weights * rates

    def column_losses(self, block: Block, scores: Array) -> Array:
        """Each column's weighted deviance, over any zeros too."""
        losses, rates = self._entry_losses(entries := block.own_entries, scores)
        if not self.with_zeros:
            return entries.column_sums(losses)
        of_all_cells = 2 * self._weighted_design @ scores.sum(axis=0)
        return np.maximum(entries.column_sums(losses - 2 * rates) + of_all_cells, 0.0)

    def penalty(self, block: Block, scores: Array) -> float:
        """What the rows' objective has beside their loss."""
        if not self._fills_gaps(entries := block.own_entries):
            return float(np.sum(scores**2 @ self.ridge))
        value = -self._entry_losses(entries, scores)[0].sum()
        for span, rows, _ in self._parts(entries):
            own = scores[span][filled := np.flatnonzero(block.lengths[span])]
            value += rows.values(filled, own, rows.sums(filled, own, "logs").logs).sum()
        return max(float(value), 0.0)
