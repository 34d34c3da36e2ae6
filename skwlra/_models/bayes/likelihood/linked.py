"""Likelihoods with a link, by Gaussian variational inference.

A Gaussian *site* stands in for each entry. It has the slope and the curvature of the entry's
expected log density, so moving the sites is a natural gradient step on the bound (Khan and Lin,
AISTATS 2017). A predictor is taken to be normal, with its posterior mean and variance.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from skwlra._backend.gaussians import Gaussians, pack, triangle
from skwlra._backend.uncertain_design import Sums
from skwlra._backend.uncertain_regression import (
    Solved,
    UncertainRegression,
    squared_errors,
    times,
    widened,
)
from skwlra._data.entries import Entries
from skwlra._data.opening import source_of
from skwlra._data.scaling import CENTER, WEIGHT
from skwlra._models.bayes.likelihood.binomial import Expected, Trials, expected
from skwlra._models.bayes.likelihood.damping import damped
from skwlra._models.bayes.likelihood.local import (
    EntryPosteriors,
    Likelihood,
    LikelihoodSums,
    WorkingEntries,
)
from skwlra._models.bayes.prior import Prior
from skwlra._optim import losses
from skwlra._utils.typing import Array

_MOST_STEPS = 60
# A row has settled once a whole step would change its bound by less. That is the gain from moving
# its mean by a seventieth of a deviation.
_SETTLED = 1e-4
# A site lies at most this far from its predictor, so that its square keeps ten digits. That adds a
# thousandth of an ordinary entry's precision to one that had less than that chance.
_FARTHEST = 1e3
_LEAST_PRECISION = 1e-100
# Beyond this, float64 cannot tell a count from the next.
_MOST_COUNTED = losses.Poisson.bounds[1]


def _weights(problem: UncertainRegression, entries: Entries) -> Array:
    """The user's, since the noise's precision is fixed at one."""
    return problem.scaling[entries.indices, WEIGHT] * entries.new_weights()


def _check_size(entries: Entries, weights: Array) -> None:
    if np.any(weights > _MOST_COUNTED / np.maximum(entries.values, 1)):
        raise ValueError(
            f"X and its weights stand for more than {_MOST_COUNTED:.0e} events or trials in one "
            "cell, which float64 cannot count. Mark sentinel values as NaN, or use "
            'loss="squared" on the logarithms.'
        )


def _sites(found: Expected, means: Array) -> Array:
    """Their precisions, and those times their values. Steps are straight lines in these two."""
    least = np.abs(found.slopes) / _FARTHEST + _LEAST_PRECISION
    precisions = np.maximum(found.curvatures, least)
    return np.stack([precisions, precisions * means + found.slopes])


def _working(sites: Array, weights: Array, n_rows: int) -> WorkingEntries:
    return WorkingEntries(sites[1] / sites[0], sites[0] / weights, np.ones(n_rows))


def predictors(
    problem: UncertainRegression, entries: Entries, rows: Gaussians
) -> tuple[Array, Array]:
    """The mean and the variance of each entry's."""
    means, of_rows, of_columns = problem.cell_moments(entries, rows)
    return means + problem.scaling[entries.indices, CENTER], of_rows + of_columns


def _divergences(problem: UncertainRegression, entries: Entries, solved: Solved) -> Array:
    """Of each row's posterior from its prior, up to a constant."""
    rows, precision = solved.lines, widened(problem.prior_precision, entries.row_doubts, np.s_[:])
    moves = rows.means - problem.prior_mean
    moves -= 0.0 if entries.row_shifts is None else entries.row_shifts
    traces = np.vecdot(rows.covariances, pack(precision) * triangle(rows.size)[2])
    return (np.vecdot(times(moves, precision), moves) + traces - solved.log_determinants) / 2


@dataclass(frozen=True)
class Linked(Likelihood, ABC):
    """A value of weight w is the mean of w independent observations. The fields are stored."""

    loss: ClassVar[losses.Likelihood]

    @classmethod
    @abstractmethod
    def first(cls, means: Array, weights: Array, variance: float, *, common: bool) -> Self:
        """From the columns' mean values and weights, and a guess at the predictors' variance."""

    @abstractmethod
    def trials(self, entries: Entries, weights: Array) -> Trials: ...

    @abstractmethod
    def constant(self, trials: Trials) -> float:
        """What `expected` leaves out of the sum of the log probabilities."""

    @abstractmethod
    def observed(self, means: Array, variances: Array, columns: Array) -> Array:
        """From predictors' moments, those of their rates or probabilities, and then the mean
        variance of one observation about those."""

    @property
    def dispersions(self) -> Array:
        """The relative variance of each column's own noise on the rates."""
        return np.zeros(1)

    def for_dispersion(self, entries: Entries, trials: Trials, found: Expected) -> Array:
        return np.empty(0)

    @property
    def stored(self) -> dict[str, Any]:
        own = {name: value for name, value in vars(self).items() if value is not None}
        return {"loss": self.loss.name} | own

    def improved(self, tally: LikelihoodSums) -> Self:
        return self

    def settled(self, problem: UncertainRegression, entries: Entries) -> WorkingEntries:
        return self.resumed(problem, entries, None)

    def resumed(
        self, problem: UncertainRegression, entries: Entries, local: WorkingEntries | None
    ) -> WorkingEntries:
        """Each row climbs its own bound, halving any step that lowers it, and stops by itself."""
        n_rows, weights = entries.shape[0], _weights(problem, entries)
        _check_size(entries, weights)
        trials, positions = self.trials(entries, weights), np.arange(entries.size)
        if local is None:
            usual = problem.predict_cells(entries, np.tile(problem.prior_mean, (n_rows, 1)))
            guesses = trials.guesses(usual + problem.scaling[entries.indices, CENTER])
            tried = _sites(expected(trials, guesses, np.zeros(entries.size)), guesses)
        else:
            tried = weights * local.factors * np.stack([np.ones(entries.size), local.values])
        result, best, goals = tried.copy(), tried, tried
        bounds, steps = np.full(n_rows, -np.inf), np.ones(n_rows)
        for _ in range(_MOST_STEPS):
            working = _working(tried, weights[positions], len(steps)).applied_to(entries)
            solved = problem.solve(source_of(working))
            means, variances = predictors(problem, entries, solved.lines)
            found = expected(trials, means, variances)
            reached = entries.row_sums(found.logs) - _divergences(problem, entries, solved)
            rose, going = reached > bounds, np.abs(reached - bounds) > _SETTLED * steps
            taken = entries.by_entry(rose)
            best, goals = np.where(taken, tried, best), np.where(taken, _sites(found, means), goals)
            bounds = np.where(rose, reached, bounds)
            steps = np.where(rose, np.minimum(1.5 * steps, 1.0), steps / 2)
            result[:, positions] = best
            if not going.any():
                break
            if not going.all():
                kept = np.flatnonzero(entries.by_entry(going))
                best, goals, positions = best[:, kept], goals[:, kept], positions[kept]
                entries, trials = entries.take_rows(np.flatnonzero(going)), trials.take(kept)
                bounds, steps = bounds[going], steps[going]
            shares = entries.by_entry(steps)
            tried = (1 - shares) * best + shares * goals
        return _working(result, weights, n_rows)

    def posteriors(
        self, problem: UncertainRegression, entries: Entries, local: WorkingEntries, rows: Gaussians
    ) -> EntryPosteriors:
        return _LinkedEntries(self, problem, entries, local, rows)

    def column_step(
        self, before: Gaussians, found: tuple[Solved, Array], sums: Sums, design: Prior, n_rows: int
    ) -> tuple[Solved, Array]:
        solved = damped(before, found[0].lines, design, n_rows)
        return solved, squared_errors(sums, solved.lines)


@dataclass(frozen=True)
class _LinkedEntries(EntryPosteriors):
    likelihood: Linked

    @cached_property
    def _predictors(self) -> tuple[Array, Array]:
        return predictors(self.problem, self.entries, self.rows)

    @cached_property
    def _trials(self) -> Trials:
        return self.likelihood.trials(self.entries, _weights(self.problem, self.entries))

    @cached_property
    def _expected(self) -> Expected:
        return expected(self._trials, *self._predictors)

    def renewed(self) -> WorkingEntries:
        sites = _sites(self._expected, self._predictors[0])
        return _working(sites, _weights(self.problem, self.entries), self.entries.shape[0])

    def tally(self, renewed: WorkingEntries) -> LikelihoodSums:
        """The sites' squares are added back, so that the Gaussian sums count only their change."""
        (means, variances), entries, found = self._predictors, self.entries, self._expected
        precisions = renewed.factors * _weights(self.problem, entries)
        squares = precisions @ ((renewed.values - means) ** 2 + variances)
        return LikelihoodSums(
            found.logs.sum() + self.likelihood.constant(self._trials) + squares / 2,
            np.zeros(entries.n_columns),
            for_dispersion=self.likelihood.for_dispersion(entries, self._trials, found),
        )
