"""A fitted posterior's rates or probabilities, with their error bars and left-out deviances."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skwlra._backend.cells import standardized
from skwlra._backend.gaussians import Gaussians
from skwlra._backend.row_depths import RowTotals
from skwlra._data.entries import Entries
from skwlra._data.source import Source
from skwlra._models.bayes.likelihood.counts import Counts
from skwlra._models.bayes.likelihood.linked import Linked
from skwlra._models.bayes.linked.data import LINKED, check_settings
from skwlra._models.bayes.posterior import Posterior
from skwlra._prediction.leave_one_out import Errors
from skwlra._utils.typing import Array

_TINY = np.finfo(float).tiny


@dataclass(frozen=True)
class LinkedPosterior(Posterior):
    """Its centres, means, variances and covariance are those of the predictors."""

    depth_extremes: Array | None = None  # for counts with row offsets, those of `RowTotals`

    @property
    def _likelihood(self) -> Linked:
        fields = dict(self.likelihood or {})
        return LINKED[fields.pop("loss")](**fields)

    @property
    def response(self) -> Callable[[Array], Array]:
        return self._likelihood.loss.means

    @property
    def noise_levels(self) -> Array:
        return self._likelihood.dispersions * np.ones(len(self.center))

    def squared_errors(self, entries: Entries, signals: Array) -> Array:
        predictors = self.offsets[entries.indices] + signals
        return entries.user_weights() * self._likelihood.loss.deviances(entries.values, predictors)

    def _usable(self, entries: Entries) -> Entries:
        loss = self._likelihood.loss
        check_settings(loss.name, limits=entries.sides is not None)
        loss.check(entries)
        return self._with_depths(entries)

    def trusting(self, source: Source) -> Posterior:
        """For counts with row offsets, with the `depth_extremes` of these training entries."""
        if not (self.row_offsets and isinstance(self._likelihood, Counts)):
            return super().trusting(source)
        extremes = np.max(list(source.map_parts(_depth_extremes, self)), axis=0)
        return Posterior.trusting(replace(self, depth_extremes=extremes), source)

    @np.errstate(over="ignore", invalid="ignore", divide="ignore")
    def totals(self, entries: Entries) -> RowTotals:
        """Of counts, beside the rates that each row's prior expects."""
        columns, rows = entries.indices, self._shifts(entries)
        rates = np.exp(self.center[columns] + self._problem(1.0).predict_cells(entries, rows))
        variances = (rates + self.noise_levels[columns] * rates**2) / entries.user_weights()
        return RowTotals.of(entries, entries.values, rates, variances, self.prior_loadings()[0])

    def _shifts(self, entries: Entries) -> Array:
        shifts = np.zeros((entries.shape[0], len(self.row_variances)))
        return shifts if entries.row_shifts is None else shifts + entries.row_shifts

    def _with_depths(self, entries: Entries) -> Entries:
        """The prior of a row's offset moves to any depth of its own."""
        if self.depth_extremes is None:
            return entries
        depths = self.totals(entries).depths(self.depth_extremes)
        if np.all(depths == 1):
            return entries
        shifts = self._shifts(entries)
        shifts[:, -1] += np.log(depths)
        return replace(entries, row_shifts=shifts)

    def _fitted_noise(self, columns: Array, weights: Array | None) -> Array:
        return self.noise_levels[columns] * self.noise_variances(columns, weights) + _TINY

    def noise_variances(self, columns: Array, weights: Array | None) -> Array:
        """In units of the variance of one observation."""
        return super()._fitted_noise(columns, weights)

    def reconstruct(
        self, part: Source, weight_unit: float | Array, with_variances: bool = False
    ) -> Array:
        rows, columns = self.rows(part, weight_unit), np.arange(len(self.center))
        found = self._likelihood.observed(self.means(rows), self.variances(rows), columns)
        return np.hstack(list(found)) if with_variances else found[0]

    def cell_moments(self, rows: Gaussians, i: Array, j: Array) -> Array:
        """What `reconstruct` gives with variances, for the cells (i, j) alone."""
        means = self.center[j] + self._problem(1.0).predict(rows.means[i], j)
        return self._likelihood.observed(means, self.cell_variances(rows, i, j), j)

    def errors_of(
        self, weight_unit: float | Array, ordinary: tuple[Array, Array] | None = None
    ) -> Callable[[Entries], Errors]:
        """Deviance residuals from the mean that a row gives without the entry's site.

        Their deviations allow for the doubt about that mean, and for a count's dispersion.
        """
        common, likelihood = self._problem(weight_unit), self._likelihood
        design, loss = common.design, likelihood.loss

        def errors(entries: Entries) -> Errors:
            problem = self._under(side := self._side_for(entries), common)
            entries, columns = (
                self._usable(side.shifted(entries) if side else entries),
                entries.indices,
            )
            working = likelihood.settled(problem, entries).applied_to(entries)
            misses, spreads = problem.left_out(working, design)
            means, doubts, noises = likelihood.observed(working.values - misses, spreads, columns)
            predictors = loss.link(np.clip(means, _TINY, np.nextafter(loss.bounds[1], 0)))
            sizes = np.sqrt(loss.deviances(entries.values, predictors))
            weights, plain = standardized(entries, problem.scaling)[1], loss.moments(predictors)[2]
            variances = np.maximum((doubts + noises / weights) / plain, 1 / weights)
            return Errors(np.copysign(sizes, entries.values - means), np.sqrt(variances))

        return errors


def _depth_extremes(part: Source, posterior: LinkedPosterior) -> Array:
    return posterior.totals(part.entries).extremes()


def restored(fields: dict[str, Any]) -> Posterior:
    """The posterior of the kind that has these `fields`."""
    return (LinkedPosterior if "loss" in (fields["likelihood"] or ()) else Posterior)(**fields)
