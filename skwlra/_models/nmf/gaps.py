"""What the gaps are held to under lam="auto", and how firmly.

A χ² takes its weights as given, and so is a poor guide to the gaps. A Bayesian factor model learns
each column's noise and how many factors the data bears. Each gap counts as an entry at its
conditional mean under that model.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from skwlra._backend.factor_model import FactorModel
from skwlra._backend.gap_prior import GapPrior
from skwlra._data.entries import Entries
from skwlra._data.scaling import FACTOR, WEIGHT
from skwlra._data.source import Source
from skwlra._models.nmf.columns import HEAVIEST, Columns
from skwlra._models.nmf.descent import WINDOW, Descent, Factorization
from skwlra._models.nmf.starts import START_TOL, split_means
from skwlra._robust.weights import geometric_mean_weights
from skwlra._utils.progress_bar import ProgressBar
from skwlra._utils.typing import Array

# A sample of a complete table on which a squared error is known to 1%, and whose profiles absorb a
# twentieth of the noise at most.
SAMPLED_CELLS, ROWS_PER_FACTOR = 200_000, 20
# Enough for a χ² to within tens of percent, which is all that a prior asks of it.
BRIEF = 6 * WINDOW


def sampled_rows(source: Source, rank: int) -> Source:
    return source.some_rows(max(SAMPLED_CELLS // source.shape[1], ROWS_PER_FACTOR * rank))


class Priors(Protocol):
    """How one kind of noise finds its `GapPrior`."""

    def for_gaps(
        self, problem: Factorization, rank: int, rng: np.random.Generator, bar: ProgressBar
    ) -> tuple[GapPrior, Array]:
        """With some profiles to start from."""

    def for_later_gaps(self, fitted: Descent, rng: np.random.Generator) -> GapPrior:
        """For the new rows of a model whose training rows were complete."""


@dataclass(frozen=True)
class ConditionalMeans:
    """The `Priors` of additive noise."""

    # From rows, their scaling and a bound on the rank, to a model and the columns' usual weights.
    fit_model: Callable[[Source, Array, int], tuple[FactorModel, Array]]

    def _model(self, source: Source, scaling: Array, rank: int) -> tuple[FactorModel, Array]:
        """Twice the rank leaves room for whatever a χ² spends on its heaviest columns alone."""
        return self.fit_model(source, scaling, 2 * rank)

    def for_gaps(
        self, problem: Factorization, rank: int, rng: np.random.Generator, bar: ProgressBar
    ) -> tuple[GapPrior, Array]:
        model, usual = self._model(problem.source, problem.scaling, rank)
        start = split_means(
            rank, rng, np.maximum(model.means, 0.0) * (problem.source.column_counts > 0)
        )
        free = Descent.of(problem, start).run(BRIEF, START_TOL, bar, inexact=True)
        return _weighed(model, usual, free), start

    def for_later_gaps(self, fitted: Descent, rng: np.random.Generator) -> GapPrior:
        """Long rows get lighter gaps, since the model has seen few such rows.

        An entry of leverage h lets the share h of the noise into its fill. Below 1/`HEAVIEST` that
        is soon negligible, and h times the usual weight still holds the shortest rows.
        """
        problem, rank = fitted.problem, fitted.at.profiles.shape[1]
        rows = sampled_rows(problem.source, rank)
        prior = _weighed(*self._model(rows, problem.scaling, rank), fitted)
        leverage = min(rank / rows.filled_shape[1], 1.0)
        share = np.clip((HEAVIEST * leverage) ** 2, leverage, 1.0)
        return prior._replace(weights=prior.weights * share)


def _weighed(model: FactorModel, usual: Array, free: Descent) -> GapPrior:
    """With weights beside those of the entries, whose noise the `free` fit has measured.

    A gap weighs as much as a measurement with the model's error bar. It also weighs enough to keep
    the rest of its row's misfit to a hundredth of the column's variance. Together, a column's gaps
    never outweigh its entries by more than `HEAVIEST`.
    """
    counts, n_rows = free.problem.source.column_counts, free.problem.source.filled_shape[0]
    own = model.noises / usual + model.uncertainties
    whole = own + np.sum(model.loadings**2, axis=1)
    noise = _noise_variance(free, float(np.average(model.noises, weights=counts)))
    most = HEAVIEST * usual * counts / n_rows
    weights = np.minimum(noise * np.maximum(1 / own, HEAVIEST / whole), most)
    return GapPrior(model.means + _biases(model, free), weights, model)


def _errors(entries: Entries, model: FactorModel, scaling: Array) -> Entries:
    errors = model.left_out(entries, scaling)[0] / scaling[entries.indices, FACTOR]
    return replace(entries, values=errors, sides=None)


def _biases(model: FactorModel, free: Descent) -> Array | float:
    """What the model loses to weights that follow the values, and so its own errors."""
    problem, scaling = free.problem, free.problem.scaling
    if not problem.source.is_weighted:
        return 0.0
    rows = sampled_rows(problem.source, free.at.profiles.shape[1])
    errors = rows.transformed(_errors, model, scaling)
    return Columns.of(errors, scaling, geometric_mean_weights(rows) * scaling[:, WEIGHT]).shifts


def _noise_variance(free: Descent, modelled: float) -> float:
    """Of √w·r. A fit with no degree of freedom has measured nothing, and the model's stands.

    The logarithm of χ²/ν has the variance 2/ν. That of the model's is taken to have one.
    """
    problem, rank = free.problem, free.at.profiles.shape[1]
    freedom = max(problem.source.size - problem.n_unknowns(rank), 0)
    share = freedom / (freedom + 2)
    measured = max(free.size / max(freedom, 1), np.finfo(float).eps ** 2)
    return measured**share * modelled ** (1 - share)
