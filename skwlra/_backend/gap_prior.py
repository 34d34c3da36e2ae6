"""Non-negative regressions in which each gap counts as an entry at the value expected of it.

The gaps of sparse rows are never visited. Their sums are those over all cells, less those over the
entries. Dense rows are filled in, a few at a time.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from skwlra._backend import twins
from skwlra._backend.cells import in_cells, matrix_of, standardized
from skwlra._backend.factor_model import FactorModel, prior_widths
from skwlra._backend.gaussians import pack, packed_length, spans
from skwlra._backend.kernels.posterior import spread_entries
from skwlra._backend.nonnegative import Alternated, NonnegativeRegression, solve_nonnegative
from skwlra._backend.regression import LeftOut, Regression
from skwlra._backend.row_depths import RowTotals
from skwlra._backend.uncertain_design import Sums, UncertainDesign
from skwlra._data.entries import Entries
from skwlra._data.scaling import make_scaling
from skwlra._data.source import Block, add_up
from skwlra._utils.route import twinned
from skwlra._utils.typing import Array

_spread_entries = twinned(twins.posterior.spread_entries)(spread_entries)


@np.errstate(divide="ignore", over="ignore")
def _variances(model: FactorModel, entries: Entries, scaling: Array) -> Array:
    weights, columns = standardized(entries, scaling)[1], entries.indices
    return model.noises[columns] / weights + model.uncertainties[columns]


def row_totals(entries: Entries, model: FactorModel, scaling: Array) -> RowTotals:
    """The model only adds to its means, where the factors would follow any multiple of a row."""
    values, variances = standardized(entries, scaling)[0], _variances(model, entries, scaling)
    means, columns = np.maximum(model.means, 0.0), entries.indices
    if entries.sides is not None:  # only a low limit says much
        values = np.where(entries.sides, np.minimum(values, means[columns]), values)
    shares = model.loadings / np.where(means > 0, means, np.inf)[:, None]
    return RowTotals.of(entries, values, means[columns], variances, shares)


def _at_usual_depth(entries: Entries, depths: Array) -> Entries:
    """A dim row is then as much noisier as counts would be."""
    if np.all(depths == 1):
        return entries
    own = entries.by_entry(depths)
    weights = entries.new_weights() * np.minimum(own, 1.0)
    return replace(entries, values=entries.values / own, weights=weights)


class GapPrior(NamedTuple):
    """Adds weight·(expected value − fitted value)² for each gap, in the solvers' units."""

    means: Array  # of each column's gaps
    weights: Array
    model: FactorModel  # whose loadings move those means from row to row
    least_rates: Array  # to which the expected values of counts are raised
    # A row's gaps are as light or heavy as its entries are beside the usual ones, down to this.
    least_factor: float
    heaviest: Array | None = None  # each column's greatest training weight
    depth_extremes: Array | None = None  # the training rows' `RowTotals.extremes`

    @classmethod
    def restored(cls, model: dict[str, Any], **others: Any) -> "GapPrior":
        return cls(model=FactorModel(**model), **others)

    @property
    def stored(self) -> dict[str, Any]:
        return self._asdict() | {"model": self.model._asdict()}

    def reweighted(self, factor: float) -> "GapPrior":
        """For entries whose weights are all multiplied by that."""
        noises, usual = self.model.noises * factor, self.model.usual_weights * factor
        model = self.model._replace(noises=noises, usual_weights=usual)
        heaviest = None if self.heaviest is None else self.heaviest * factor
        return self._replace(weights=self.weights * factor, model=model, heaviest=heaviest)

    def scored(
        self,
        entries: Entries,
        scaling: Array,
        under_loss: Callable[[Regression], Any] | None = None,
    ) -> Entries:
        """The same entries, whose `row_shifts` hold each row's factor and then its coefficients.

        Those are its depth, which multiplies the means, and its scores.
        """
        logs, counts = map(entries.row_sums, self.model.log_weights(entries, scaling))
        depths = self._depths(entries, scaling)
        usual = _at_usual_depth(entries, depths)
        scores = self.model.scores(usual, scaling, under_loss) * depths[:, None]
        factors = self._factors(logs, counts, prior_widths(scores))
        return replace(entries, row_shifts=np.column_stack([factors, depths, scores]))

    def _depths(self, entries: Entries, scaling: Array) -> Array:
        """One strong factor may make a total extreme too. So a depth must halve the squared errors
        with which the row's entries predict each other, allowing for its own degree of freedom.
        """
        if self.depth_extremes is None:
            return np.ones(entries.shape[0])
        depths = row_totals(entries, self.model, scaling).depths(self.depth_extremes)
        if len(far := np.flatnonzero(depths != 1)):
            rows, counts = entries.take_rows(far), np.diff(entries.indptr)[far]
            precisions = 1 / _variances(self.model, rows, scaling)

            def squares(own: Array) -> Array:
                errors = self.model.left_out(_at_usual_depth(rows, own), scaling)[0]
                return own**2 * rows.row_sums(precisions * errors**2)

            plain = squares(np.ones(len(far))) * (1 - 1 / counts) ** 2
            depths[far] = np.where(2 * squares(depths[far]) < plain, depths[far], 1.0)
        return depths

    def left_out(self, entries: Entries, scaling: Array, shifts: Array) -> tuple[Array, Array]:
        """Each entry's expected value as a gap, and how its row's scores then move.

        The rows have those `shifts`, and keep their depths.
        """
        usual, own = _at_usual_depth(entries, shifts[:, 1]), entries.by_entry(shifts[:, 1])
        misses, white = self.model.left_out(usual, scaling)
        biases = (self.means - self.model.means)[entries.indices]
        expected = standardized(usual, scaling)[0] - misses + biases
        return own * expected, own[:, None] * self.model.moves(white)

    def left_out_factors(self, entries: Entries, scaling: Array, scores: Array) -> Array:
        """That of each entry's row without it, which then has those `scores`."""
        logs, counts = (
            entries.by_entry(entries.row_sums(each)) - each
            for each in self.model.log_weights(entries, scaling)
        )
        return self._factors(logs, counts, prior_widths(scores))

    def _factors(self, logs: Array, counts: Array, widths: Array) -> Array:
        """The least one holds a gap within its column's variance, which is wider in a large row."""
        return np.maximum(np.exp(logs / np.maximum(counts, 1)), self.least_factor / widths)

    @property
    def basis(self) -> Array:
        """A row's expected values are this, times its coefficients."""
        return np.column_stack([self.means, self.model.loadings])

    def counts(self, shifts: Array) -> tuple[Array, Array]:
        """The values and the weights of gaps in all cells, of rows with those `row_shifts`."""
        rates = np.maximum(shifts[:, 1:] @ self.basis.T, shifts[:, 1:2] * self.least_rates)
        return rates, shifts[:, :1] * self.weights


@dataclass(frozen=True)
class GapRegression(NonnegativeRegression):
    """Rows with gaps must carry the prior's scores, from `GapPrior.scored`."""

    prior: GapPrior

    @classmethod
    def around(cls, plain: Regression, prior: GapPrior) -> Regression:
        return cls(plain.scaling, plain.design, plain.ridge, plain._padded_design, prior)

    @cached_property
    def _plain(self) -> Any:
        return NonnegativeRegression(self.scaling, self.design, self.ridge, self._padded_design)

    def __reduce__(self) -> tuple:
        return self.around, (self._plain, self.prior)

    def for_nonzeros(self) -> Regression | None:
        return self._plain.for_nonzeros()

    @cached_property
    def _prior_scaling(self) -> Array:
        return make_scaling(0.0, 1.0, self.prior.weights)

    @cached_property
    def _basis(self) -> Array:
        return self.prior.basis

    @cached_property
    def _of_all_cells(self) -> Sums:
        """The last two are a linear and a quadratic form in those coefficients."""
        weighted, design = self._basis.T * self.prior.weights, self.design
        second = pack(design.T * self.prior.weights @ design)
        return Sums(second, weighted @ design, weighted @ self._basis)

    def _is_complete(self, block: Block) -> bool:
        return bool(np.all(block.lengths == len(self.design)))

    def _expected(self, block: Block) -> tuple[Array, Array, Block]:
        """The rows' factors and coefficients, and their entries as the prior would have them."""
        entries = block.own_entries
        assert entries.row_shifts is not None
        factors, coefficients = entries.row_shifts[:, :1], entries.row_shifts[:, 1:].copy()
        values, weights = (
            in_cells(entries, coefficients, self._basis),
            entries.by_entry(factors[:, 0]),
        )
        expected = replace(entries, values=values, weights=weights)
        return factors, coefficients, Block(expected, block.rows - block.rows[0], block.longest_row)

    def _gap_sums(self, block: Block) -> Iterator[Sums]:
        """For the same few rows at a time as `short_sums`."""
        whole, (factors, coefficients, expected) = self._of_all_cells, self._expected(block)
        has_gaps = block.lengths < len(self.design)  # others would keep rounding errors
        for rows, seen in self._moments.short_sums(expected, self._prior_scaling):
            own, counted = factors[rows] * coefficients[rows], has_gaps[rows, None]
            squares = np.einsum("ia,ia->i", own @ whole.squares, coefficients[rows])
            yield Sums(
                counted * (factors[rows] * whole.second - seen.second[:, : len(whole.second)]),
                counted * (own @ whole.first - seen.first),
                counted[:, 0] * (squares - seen.squares),
            )

    def _solve(self, block: Block, scores: Array, inexact: bool = False) -> float:
        if self._is_complete(block):
            return super()._solve(block, scores, inexact)
        value, first = 0.0, block.rows[0]
        of_entries = self._moments.short_sums(block, self.scaling)
        for (rows, sums), gaps in zip(of_entries, self._gap_sums(block), strict=True):
            span = slice(rows.start - first, rows.stop - first)
            grams = sums.second[:, : packed_length(self.size)] + gaps.second
            gains = solve_nonnegative(grams, sums.first + gaps.first, self.ridge, scores[span])
            value += (sums.squares + gaps.squares - gains) @ (block.lengths[span] > 0)
        return value

    def _column_sums(self, block: Block, scores: Array) -> tuple[Array, Array]:
        """Over the gaps of the rows that have entries, so that empty ones change nothing."""
        weights, (factors, coefficients, expected) = self.prior.weights, self._expected(block)
        scores = scores * (block.lengths > 0)[:, None]
        grams = np.outer(weights, pack(scores.T @ (factors * scores)))
        sides = weights[:, None] * (self._basis @ (coefficients.T @ (factors * scores)))
        for span in spans(len(scores), self.size**2, least=len(self.design)):
            rows = expected._replace(rows=expected.rows[span])
            seen = UncertainDesign.certain(scores[span]).column_sums(rows, self._prior_scaling)
            grams -= seen[0]
            sides -= seen[1]
        return grams, sides

    def alternate(self, block: Block, guess: Array, *, inexact: bool = False) -> Alternated:
        if self._is_complete(block):
            return super().alternate(block, guess, inexact=inexact)
        if self._moments.is_dense(block):
            scores, parts = guess.astype(np.float64), spans(len(block.rows), len(self.design))
            sums = (self._alternate_filled(block, part, scores[part]) for part in parts)
            return Alternated(scores, *add_up(sums))
        found = super().alternate(block, guess, inexact=inexact)
        grams, sides = self._column_sums(block, found.scores)
        return found._replace(grams=found.grams + grams, sides=found.sides + sides)

    def _alternate_filled(self, block: Block, part: slice, scores: Array) -> tuple:
        """Solve for the `scores` of a `part` of the rows, and return the rest of `Alternated`."""
        block, moments = block._replace(rows=block.rows[part]), self._moments
        assert block.entries.row_shifts is not None
        shifts, counted = block.entries.row_shifts[block.rows], block.lengths > 0
        weights = shifts[:, :1] * self.prior.weights
        products = weights * (shifts[:, 1:] @ self._basis.T)
        dense = weights, products, np.empty((len(scores), 1))
        _spread_entries(block.entries.arrays, block.rows, self.scaling, *dense)
        values = products / np.maximum(weights, np.finfo(float).tiny)
        gains = solve_nonnegative(
            weights @ moments.second, products @ moments.first, self.ridge, scores
        )
        own = UncertainDesign.certain(scores * counted[:, None])
        value = (np.vecdot(products, values) - gains) @ counted
        return value, weights.T @ own.second, products.T @ own.first

    def penalty(self, block: Block, scores: Array) -> float:
        if self._is_complete(block):
            return super().penalty(block, scores)
        factors, coefficients, expected = self._expected(block)
        left = np.column_stack([coefficients, scores]) * (block.lengths > 0)[:, None] * factors**0.5
        right, entries = np.column_stack([self._basis, -self.design]), expected.entries
        squares = np.sum(right @ (left.T @ left) * right, axis=1)
        squares -= entries.column_sums(in_cells(entries, left, right) ** 2)
        return super().penalty(block, scores) + max(self.prior.weights @ squares, 0.0)

    def left_out(self, block: Block) -> LeftOut:
        """An entry that is left out becomes a gap, and no longer informs the other gaps."""
        entries, size = block.chosen_entries, self._basis.shape[1]
        # Each entry has a matrix from the prior's scores to those of this regression.
        width = size * max(size, self.size) * block.longest_row
        parts = (np.arange(len(block.rows))[span] for span in spans(len(block.rows), width))
        errors = [self._left_out_errors(entries.between(rows[0], rows[-1] + 1)) for rows in parts]
        return LeftOut(np.concatenate(errors), Regression.left_out(self, block).spreads)

    @cached_property
    def _couplings(self) -> Array:
        """What a gap of each column adds to a row's side, for each of the prior's scores."""
        weighted = self.prior.weights[:, None] * self.design
        return (weighted[:, :, None] * self.prior.model.loadings[:, None]).reshape(
            len(weighted), -1
        )

    def _left_out_errors(self, entries: Entries) -> Array:
        prior, weights, rows = self.prior, self.prior.weights, entries.row_indices()
        shifts = prior.scored(entries, self.scaling).row_shifts
        assert shifts is not None
        expected, moves = prior.left_out(entries, self.scaling, shifts)
        factors = prior.left_out_factors(entries, self.scaling, shifts[rows, 2:] + moves)[:, None]
        shifts[:, 0] = 1.0
        sums = self._gap_sums(Block.of(replace(entries, row_shifts=shifts)))
        second, first, _ = map(np.concatenate, zip(*sums, strict=True))
        seen = matrix_of(entries, np.ones(entries.size)) @ self._couplings
        couplings = (self._couplings.sum(axis=0) - seen).reshape(len(seen), self.size, -1)
        first = first[rows] + np.einsum("ela,ea->el", couplings[rows], moves)
        errors = standardized(entries, self.scaling)[0]
        for own, rest in self._moments.left_out_sums(entries, self.scaling):
            columns, found = entries.indices[own], np.zeros((len(own), self.size))
            grams = second[rows[own]] + weights[columns, None] * self._moments.second[columns]
            sides = first[own] + (weights[columns] * expected[own])[:, None] * self.design[columns]
            grams, sides = factors[own] * grams, factors[own] * sides
            solve_nonnegative(rest.second + grams, rest.first + sides, self.ridge, found)
            errors[own] -= np.einsum("el,el->e", found, self.design[columns])
        return errors
