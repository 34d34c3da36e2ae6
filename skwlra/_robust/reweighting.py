"""Row regressions under any loss, as a sequence of weighted least-squares problems."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np

from skwlra._backend.cells import in_cells, standardized
from skwlra._backend.nonnegative import Alternated, NonnegativeRegression
from skwlra._backend.regression import LeftOut, Regression
from skwlra._data.entries import Entries
from skwlra._data.scaling import CENTER, FACTOR, OFFSET
from skwlra._data.source import Block
from skwlra._robust.annealing import next_temperatures
from skwlra._robust.far_rows import WILD, are_borne_out
from skwlra._utils.typing import Array

_MOST_STEPS = 60
# An exact solve ends once a step gains this share of a row's loss.
_EXACT = {4: 1e-7, 8: 1e-12}
TRIAL_INEXACTNESS = 1e-3
# A weight that stays positive in float32.
_LEAST_FACTOR = 1e-20


class EntryLoss(Protocol):
    @property
    def scale(self) -> float: ...

    def values(self, squares: Array) -> Array: ...

    def factors(self, squares: Array) -> Array: ...


def with_values(entries: Entries, positions: Array, standard: Array, scaling: Array) -> Entries:
    """The entries with other values at some positions, which are given in the solvers' units."""
    scaling, moved = scaling[entries.indices[positions]].T, entries.values.copy()
    moved[positions] = (standard + scaling[OFFSET]) / scaling[FACTOR] + scaling[CENTER]
    return replace(entries, values=moved)


@dataclass(frozen=True)
class ReweightedRegression(Regression):
    """At the rows' optimum, the last of those problems has the gradient of the loss itself."""

    plain: Regression  # the same under the squared loss
    loss: EntryLoss
    typical: Array | float  # the scores of a typical row, beside which wild values stand out

    @classmethod
    def around(cls, plain: Regression, *own: Any) -> Self:
        """`own` are the fields that follow `plain`."""
        return cls(plain.scaling, plain.design, plain.ridge, plain._padded_design, plain, *own)

    def __reduce__(self) -> tuple:
        return self.around, (self.plain, self.loss, self.typical)

    def _residuals(self, entries: Entries, values: Array, roots: Array, scores: Array) -> Array:
        return roots * (values - in_cells(entries, scores, self.design))

    def squares(self, entries: Entries, scores: Array) -> Array:
        values, weights = standardized(entries, self.scaling)
        return self._residuals(entries, values, np.sqrt(weights), scores) ** 2

    def _weighted(self, entries: Entries, squares: Array) -> tuple[Block, Array]:
        factors = np.maximum(self.loss.factors(squares), _LEAST_FACTOR)
        weights = factors if entries.weights is None else factors * entries.weights
        return Block.of(replace(entries, weights=weights)), factors

    def _settle(self, entries: Entries, scores: Array, inexactness: float) -> Array:
        """From `scores`. A row of zeros has no start yet, and may need both of `far_rows`."""
        is_new, scores = (
            np.count_nonzero(scores, axis=1) == 0,
            self._reweight(entries, scores, inexactness),
        )
        if not is_new.any():
            return scores
        squares = entries.by_entry(is_new) * self.squares(entries, scores) / self.loss.scale**2
        rows = np.flatnonzero(are_borne_out(entries, squares, self._plain_errors))
        if len(rows):
            far = entries.take_rows(rows)
            scores[rows] = self._reweight(far, self.plain.solve(Block.of(far)), inexactness)
        return scores

    def _plain_errors(self, entries: Entries) -> tuple[Array, Array]:
        errors, spreads = self.plain.left_out(Block.of(entries))
        return standardized(entries, self.scaling)[1] * (errors / self.loss.scale) ** 2, 1 + spreads

    def _reweight(self, entries: Entries, scores: Array, inexactness: float) -> Array:
        """Each row until it settles. A row of zeros is annealed from the typical one."""
        scores, rows = scores.astype(entries.dtype), np.arange(len(scores))
        inexactness, variance = max(inexactness, _EXACT[entries.dtype.itemsize]), self.loss.scale**2
        values, weights = standardized(entries, self.scaling)
        roots, temperatures = np.sqrt(weights), np.where(scores.any(axis=1), 1.0, np.inf)
        scores[np.isinf(temperatures)] = self.typical
        residuals = self._residuals(entries, values, roots, scores)
        for _ in range(_MOST_STEPS):
            squares = residuals**2
            if temperatures.max() > 1:
                temperatures = next_temperatures(temperatures, entries, squares / variance)
                squares = squares / entries.by_entry(temperatures)
            block, factors = self._weighted(entries, squares)
            scores[rows] = found = self.plain.solve(block)
            before, residuals = residuals, self._residuals(entries, values, roots, found)
            excess = factors * ((before - residuals) ** 2 - inexactness * (residuals**2 + variance))
            going = (entries.row_sums(excess) > 0) | (temperatures > 1)
            if not going.any():
                break
            if not going.all():
                kept = np.flatnonzero(entries.by_entry(going))
                entries, rows, temperatures = (
                    entries.take_rows(np.flatnonzero(going)),
                    rows[going],
                    temperatures[going],
                )
                values, roots, residuals = values[kept], roots[kept], residuals[kept]
        return scores

    def solve(self, block: Block, inexactness: float = 0.0) -> Array:
        return self._settle(
            block.chosen_entries, np.zeros((len(block.rows), self.size)), inexactness
        )

    def debiased(self, block: Block) -> Array:
        """The scores with a fit to their residuals added, which is Tukey's twicing.

        Where the ridge takes a share off the signal, only the square of that share is then lost.
        """
        scores = self.solve(block, TRIAL_INEXACTNESS)
        entries = self.working(block, scores)[0].entries
        twiced = 2 * standardized(entries, self.scaling)[0] - in_cells(entries, scores, self.design)
        return self.plain.solve(
            Block.of(with_values(entries, np.arange(entries.size), twiced, self.scaling))
        )

    def inexact_sums(
        self, block: Block, guess: Array, inexactness: float, *, with_totals: bool
    ) -> tuple[Array, float, Array, Array]:
        scores = self._settle(block.chosen_entries, guess, inexactness)
        loss, products, sums = self.residual_sums(block, scores, np.empty(0))
        return scores, loss, products, sums[0]

    def residual_sums(
        self, block: Block, scores: Array, leverage: Array
    ) -> tuple[float, Array, Array]:
        entries = block.chosen_entries
        squares = self.squares(entries, scores)
        working, _ = self._weighted(entries, squares)
        _, products, sums = self.plain.residual_sums(working, scores, leverage)
        return float(self.loss.values(squares).sum()), products, sums

    def alternate(self, block: Block, guess: Array, *, inexact: bool = False) -> Alternated:
        """As the plain regression's, if that is non-negative."""
        assert isinstance(self.plain, NonnegativeRegression)
        entries = block.chosen_entries
        settled = self._settle(entries, guess, TRIAL_INEXACTNESS * inexact).astype(np.float64)
        working = self.working(block, settled)[0]
        found = self.plain.alternate(working, settled)
        loss = self.loss.values(self.squares(entries, found.scores)).sum()
        return found._replace(value=loss + self.plain.penalty(working, found.scores))

    def working(self, block: Block, scores: Array) -> tuple[Block, Array]:
        entries = block.chosen_entries
        return self._weighted(entries, self.squares(entries, scores))

    def truncated_losses(self, block: Block, scores: Array) -> Array:
        """Squared ones, so that their shares are variances.

        They have the weights of the whole fit, under which no residual counts for more than a wild
        one. Huber's would still grow with an outlier.
        """
        entries = block.chosen_entries
        squares = self.squares(entries, scores)
        (working, factors), most = self._weighted(entries, squares), (WILD * self.loss.scale) ** 2
        weights = working.entries.new_weights() / np.maximum(factors * squares / most, 1.0)
        bounded = replace(entries, weights=np.maximum(weights, np.finfo(entries.dtype).tiny))
        return self.plain.truncated_losses(Block.of(bounded), scores)

    def whole_loss(self, block: Block, scores: Array, truncated: Array) -> float:
        return float(self.loss.values(self.squares(block.chosen_entries, scores)).sum())

    def left_out(self, block: Block) -> LeftOut:
        """The row's other entries keep the weights that they have with it."""
        working, factors = self.working(block, self.solve(block))
        errors, spreads = self.plain.left_out(working)
        return LeftOut(errors, spreads / factors)

    def gauss_newton_blocks(self, block: Block, panel: Any) -> tuple[Array]:
        return self.plain.gauss_newton_blocks(self.working(block, self.solve(block))[0], panel)
