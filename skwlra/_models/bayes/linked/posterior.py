"""A fitted posterior's rates or probabilities, with their error bars and left-out deviances."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from skwlra._backend.cells import standardized
from skwlra._backend.gaussians import Gaussians
from skwlra._data.entries import Entries
from skwlra._data.source import Source
from skwlra._models.bayes.likelihood.linked import Linked
from skwlra._models.bayes.linked.data import LINKED, check_settings
from skwlra._models.bayes.posterior import Posterior
from skwlra._prediction.leave_one_out import Errors
from skwlra._utils.typing import Array

_TINY = np.finfo(float).tiny


@dataclass(frozen=True)
class LinkedPosterior(Posterior):
    """Its centres, means, variances and covariance are those of the predictors."""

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
        return entries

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


def restored(fields: dict[str, Any]) -> Posterior:
    """The posterior of the kind that has these `fields`."""
    return (LinkedPosterior if "loss" in (fields["likelihood"] or ()) else Posterior)(**fields)
