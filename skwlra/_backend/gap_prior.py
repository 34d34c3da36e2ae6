"""Non-negative regressions in which each gap counts as a light entry at its column's mean.

The gaps are never visited. Their sums are those over all cells, less those over the entries.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from skwlra._backend.cells import in_cells, standardized
from skwlra._backend.gaussians import pack, packed_length, spans
from skwlra._backend.nonnegative import Alternated, NonnegativeRegression, solve_nonnegative
from skwlra._backend.regression import LeftOut, Regression
from skwlra._backend.uncertain_design import Sums, UncertainDesign
from skwlra._data.scaling import make_scaling
from skwlra._data.source import Block
from skwlra._utils.typing import Array


class GapPrior(NamedTuple):
    """Adds weight·(mean − fitted value)² for each gap of a column, in the solvers' units."""

    means: Array
    weights: Array


def _mask(block: Block) -> Block:
    """With a weight of one on each entry that is not hidden."""
    entries = block.entries
    if entries.weights is None:
        return block
    if block.hidden is None:
        return block._replace(entries=replace(entries, weights=None))
    return block._replace(entries=replace(entries, weights=entries.weights > 0))


@dataclass(frozen=True)
class GapRegression(NonnegativeRegression):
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
        """It reads each entry as the prior of its cell."""
        return make_scaling(0.0, 0.0, self.prior.weights, -self.prior.means)

    @cached_property
    def _of_all_cells(self) -> Sums:
        (means, weights), design = self.prior, self.design
        return Sums(pack(design.T * weights @ design), weights * means @ design, weights @ means**2)

    def _lengths(self, block: Block) -> Array:
        return block.lengths - (0 if block.hidden is None else np.diff(block.hidden.indptr))

    def _is_complete(self, block: Block) -> bool:
        return bool(np.all(self._lengths(block) == len(self.design)))

    def _gap_sums(self, block: Block) -> Iterator[Sums]:
        """For the same few rows at a time as `short_sums`."""
        whole, first = self._of_all_cells, block.rows[0]
        has_gaps = self._lengths(block) < len(self.design)  # others would keep rounding errors
        for rows, seen in self._moments.short_sums(_mask(block), self._prior_scaling):
            own = has_gaps[rows.start - first : rows.stop - first]
            second = whole.second - seen.second[:, : packed_length(self.size)]
            yield Sums(
                own[:, None] * second,
                own[:, None] * (whole.first - seen.first),
                own * (whole.squares - seen.squares),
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
        (means, weights), mask = self.prior, _mask(block)
        scores = scores * (block.lengths > 0)[:, None]
        grams = np.outer(weights, pack(scores.T @ scores))
        sides = np.outer(weights * means, scores.sum(axis=0))
        for span in spans(len(scores), self.size**2, least=len(self.design)):
            rows = mask._replace(rows=mask.rows[span])
            seen = UncertainDesign.certain(scores[span]).column_sums(rows, self._prior_scaling)
            grams -= seen[0]
            sides -= seen[1]
        return grams, sides

    def alternate(self, block: Block, guess: Array, *, inexact: bool = False) -> Alternated:
        found = super().alternate(block, guess, inexact=inexact)
        if self._is_complete(block):
            return found
        grams, sides = self._column_sums(block, found.scores)
        return found._replace(grams=found.grams + grams, sides=found.sides + sides)

    def penalty(self, block: Block, scores: Array) -> float:
        if self._is_complete(block):
            return super().penalty(block, scores)
        (means, weights), entries = self.prior, _mask(block).own_entries
        filled, columns = scores[block.lengths > 0], entries.indices
        squares = np.sum(self.design @ (filled.T @ filled) * self.design, axis=1)
        squares += means * (len(filled) * means - 2 * self.design @ filled.sum(axis=0))
        seen = (
            entries.new_weights() * (means[columns] - in_cells(entries, scores, self.design)) ** 2
        )
        in_gaps = max(weights @ (squares - entries.column_sums(seen)), 0.0)
        return super().penalty(block, scores) + in_gaps

    def left_out(self, block: Block) -> LeftOut:
        """An entry that is left out becomes a gap."""
        entries, (means, weights) = block.chosen_entries, self.prior
        errors, rows = standardized(entries, self.scaling)[0], entries.row_indices()
        second, first, _ = map(np.concatenate, zip(*self._gap_sums(Block.of(entries)), strict=True))
        for own, sums in self._moments.left_out_sums(entries, self.scaling):
            columns, scores = entries.indices[own], np.zeros((len(own), self.size))
            grams = second[rows[own]] + weights[columns, None] * self._moments.second[columns]
            sides = first[rows[own]] + (weights * means)[columns, None] * self.design[columns]
            solve_nonnegative(sums.second + grams, sums.first + sides, self.ridge, scores)
            errors[own] -= np.einsum("el,el->e", scores, self.design[columns])
        return LeftOut(errors, Regression.left_out(self, block).spreads)
