"""Fitted profiles, and their answer to any rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from skwlra._backend.cells import in_cells, standardized
from skwlra._backend.gap_prior import GapPrior
from skwlra._backend.nonnegative import NonnegativeRegression
from skwlra._backend.regression import Regression
from skwlra._data.entries import Entries
from skwlra._data.opening import source_of
from skwlra._data.scaling import WEIGHT, make_scaling
from skwlra._data.source import Block, Source, skips_zeros
from skwlra._models.nmf.descent import scored, with_prior
from skwlra._models.nmf.losses import noise_of
from skwlra._optim.losses import Loss
from skwlra._optim.losses.divergence import Divergence
from skwlra._prediction.heavy_rows import RowLaw, with_credible_weights
from skwlra._prediction.leave_one_out import Errors
from skwlra._prediction.ridge_rows import RidgeModel
from skwlra._utils.typing import Array


@dataclass(frozen=True)
class NonnegativeModel(RidgeModel):
    """Its `components` have any length, and its `ridge` is for profiles of length one."""

    prior: GapPrior | None
    averages: Array | float = 1.0  # of the training rows' contributions

    @classmethod
    def of(
        cls,
        components: Array,
        unit: float,
        ridge: Array,
        weight_factors: Array,
        loss: Loss,
        prior: GapPrior | None,
        averages: Array | float = 1.0,
    ) -> "NonnegativeModel":
        mean, scale = np.zeros_like(components[0]), np.ones_like(components[0])
        return cls(
            components, mean, scale, unit, ridge, None, weight_factors, loss, prior, averages
        )

    @property
    def lengths(self) -> Array:
        """Of the profiles, in the solvers' units. An empty one counts as one."""
        lengths = np.linalg.norm(self.components.astype(np.float64) / self.unit, axis=1)
        return np.where(lengths > 0, lengths, 1.0)

    @property
    def typical_scores(self) -> Array:
        """Those of the average training row, on the `directions`."""
        return self.averages * self.lengths

    @property
    def directions(self) -> Array:
        return self.components.T.astype(np.float64) / self.unit / self.lengths

    def scaling(self, weight_unit: float | Array) -> Array:
        # The profile of a column that had no entry is a guess, which says nothing of a row.
        known = True if self.prior is None else self.prior.weights > 0
        known = known & noise_of(self.loss).informative(self.components)
        return make_scaling(0.0, 1 / self.unit, self.weight_factors * weight_unit * known)

    def regression(
        self, weight_unit: float | Array, dtype: np.dtype, contributions: Array | float = 1.0
    ) -> Regression:
        """`contributions` are those of a typical row, over the `averages`."""
        arguments = self.scaling(weight_unit), self.directions, self.ridge, dtype
        plain = with_prior(NonnegativeRegression.of(*arguments), self.prior)
        return self.loss.applied_to(plain, contributions * self.typical_scores)

    def scored(self, source: Source, weight_unit: float | Array) -> Source:
        """The rows, ready for a `regression`."""
        return scored(source, self.prior, self.scaling(weight_unit), self.loss.is_robust)

    def transform(self, source: Source, weight_unit: float | Array) -> Any:
        if not source.is_local:  # Dask, whose parts are scored only once they are asked for
            return source.stack_parts(len(self.ridge), self.transform, weight_unit)
        source = self._credible(source, weight_unit)
        return super().transform(self.scored(source, weight_unit), weight_unit)

    def _credible(self, source: Source, weight_unit: float | Array) -> Source:
        """An exposure counts trials, and is taken at its word."""
        are_precisions = source.is_weighted and not isinstance(self.loss, Divergence)
        if not (self.prior and self.prior.heaviest is not None and are_precisions):
            return source
        model, factors = self.prior.model, self.scaling(weight_unit)[:, WEIGHT]
        scaling = make_scaling(0.0, 1 / self.unit, factors / model.noises, model.means)
        heaviest = np.divide(self.prior.heaviest, factors, 0 * factors, where=factors > 0)
        return source.transformed(with_credible_weights, heaviest, RowLaw(scaling, model.loadings))

    def in_data_units(self, scores: Array) -> Array:
        return super().in_data_units(scores / self.lengths / self.unit)

    def errors_of(self, noise: float, weight_unit: float | Array) -> Callable[[Entries], Errors]:
        errors = noise_of(self.loss).errors_of(self, noise, weight_unit)
        return lambda entries: errors(self.scored(source_of(entries), weight_unit).entries)

    def _only_projects(self, *_: object) -> bool:
        return False


def _sums(contributions: Array) -> Array:
    """Of each factor's contributions, and of their squares."""
    wide = contributions.astype(np.float64)
    return np.stack([wide.sum(axis=0), np.sum(wide**2, axis=0)])


def _last_pass_on_nonzeros(block: Block, model: NonnegativeModel, regression: Any) -> tuple:
    scores = regression.solve(block)
    contributions = model.in_data_units(scores)
    return contributions, _sums(contributions), regression.column_losses(block, scores)


@skips_zeros(_last_pass_on_nonzeros)
def last_pass(block: Block, model: NonnegativeModel, regression: Regression) -> tuple:
    """The contributions, their `_sums` over rows with entries, and each column's plain loss."""
    entries, scores = block.own_entries, regression.solve(block).astype(np.float64)
    values, weights = standardized(entries, regression.scaling)
    fitted = in_cells(entries, scores, regression.design)
    losses = noise_of(model.loss).chi2_terms(entries, values, weights, fitted)
    contributions = model.in_data_units(scores)
    return contributions, _sums(contributions[block.lengths > 0]), entries.column_sums(losses)
