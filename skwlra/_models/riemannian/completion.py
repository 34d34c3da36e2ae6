"""The scores of rows whose holes hold their conditional means, and the errors of such fills."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from skwlra._backend.cells import in_cells, matrix_of, standardized
from skwlra._backend.gaussians import pack, unpack
from skwlra._backend.regression import Regression
from skwlra._backend.uncertain_design import UncertainDesign
from skwlra._backend.uncertain_regression import inverted
from skwlra._data.entries import Entries
from skwlra._data.source import Block
from skwlra._data.trusted_range import TrustedRange
from skwlra._models.riemannian.row_sizes import RowSizes
from skwlra._optim.losses import Loss
from skwlra._utils.typing import Array


class _Completed(NamedTuple):
    scores: Array
    held: Block  # the entries as the factor model weighs them
    residuals: Array  # under the factor model
    shares: Array  # of each entry, that which is no hole


@dataclass(frozen=True)
class Completion:
    """Everything is in the solvers' units."""

    usual: Regression  # the fit's own
    prior: Regression  # whose solution is a factor model's posterior mean
    loss: Loss
    ridge: Array  # on the components
    trusted_range: TrustedRange
    informative: Array  # the columns that say anything of a row
    sizes: RowSizes | None

    def scores(self, entries: Entries) -> Array:
        entries = self.trusted_range.within(entries)
        return self._completed(entries, *standardized(entries, self.usual.scaling)).scores

    def _completed(self, entries: Entries, values: Array, weights: Array) -> _Completed:
        """The filled row is the posterior mean plus the entries' residuals, and is projected."""
        design, rank = self.usual.design, len(self.ridge)
        own = entries.new_weights() * (weights > 0)
        if self.sizes:  # a narrower prior is the same as lighter entries
            own *= entries.by_entry(self.sizes.widths(entries, weights))
        held = Block.of(replace(entries, weights=own))
        scores = self.prior.solve(held).astype(np.float64)
        residuals = values - in_cells(entries, scores, design)
        # An entry that is light or wild is in part a hole, and one that says nothing is all hole.
        shares = np.minimum(weights, 1.0) * self.loss.factors(weights * residuals**2)
        shares *= self.informative[entries.indices]
        scores[:, -rank:] += matrix_of(entries, shares * residuals) @ design[:, -rank:]
        scores[:, -rank:] /= 1 + self.ridge
        return _Completed(scores, held, residuals, shares)

    def left_out(self, entries: Entries) -> tuple[Array, Array]:
        """Each entry less its fill, and the variance of that over its column's noise.

        An entry that equals the factor model's prediction from the rest is as good as a hole. So
        the fit without it is the whole fit, less its leverage times that prediction's error.
        """
        values, weights = standardized(entries, self.usual.scaling)
        whole = self._completed(entries, values, weights * self.trusted_range.covers(entries))
        errors, spreads = self.prior.left_out(whole.held)
        misses = values - in_cells(entries, whole.scores, self.usual.design)
        return misses + errors * self._leverages(whole), (1 + spreads) / weights

    def _leverages(self, whole: _Completed) -> Array:
        """The derivative of each entry's fit by that entry."""
        entries, design, size = whole.held.entries, self.prior.design, self.prior.size
        precisions, rank = standardized(entries, self.prior.scaling)[1], len(self.ridge)
        precisions *= self.loss.factors(precisions * whole.residuals**2)
        pairs, projected = UncertainDesign.certain(design).second, np.arange(size) >= size - rank
        grams = matrix_of(entries, precisions) @ pairs + pack(np.diag(self.prior.ridge))
        seen = unpack(matrix_of(entries, whole.shares) @ pairs, size) * projected[:, None]
        moves = ((np.eye(size) - seen) @ inverted(grams, size)).reshape(len(grams), -1)
        shrunk = design / (1 + np.pad(self.ridge, (size - rank, 0)))
        products = (shrunk[:, :, None] * design[:, None]).reshape(len(design), -1)
        direct = np.vecdot(shrunk * projected, design)[entries.indices]
        return precisions * in_cells(entries, moves, products) + whole.shares * direct
