"""What the gaps are held to under lam="auto", and how firmly.

A χ² takes its weights as given, and so is a poor guide to the gaps. A Bayesian factor model learns
each column's noise and how many factors the data bears. Each gap counts as an entry at its
conditional mean under that model.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.stats import chi2

from skwlra._backend.factor_model import FactorModel
from skwlra._backend.gap_prior import GapPrior, row_totals
from skwlra._backend.row_depths import RowTotals
from skwlra._data.entries import Entries
from skwlra._data.scaling import WEIGHT
from skwlra._data.source import Source
from skwlra._models.nmf.descent import WINDOW, Descent, Factorization
from skwlra._models.nmf.starts import START_TOL, split_means
from skwlra._models.nmf.weight_bias import weight_biases
from skwlra._prediction.heavy_rows import heaviest_weights
from skwlra._robust.far_rows import WILD
from skwlra._robust.winsorizing import winsorized_residuals
from skwlra._selection.search import CLEAR
from skwlra._utils.progress_bar import ProgressBar
from skwlra._utils.typing import Array

# A gap of B times an entry's weight lets at most 1/(4·B) of the noise's variance through from the
# rest of its row. At this B, that adds 0.5% to the error of the column's mean.
_HEAVIEST = 25.0
# The model's components for each factor. That leaves room for whatever a χ² spends on its heaviest
# columns alone.
_ROOM = 2
# A sample on which a squared error is known to 1%, and whose loadings absorb a tenth of the noise
# at most.
_SAMPLED_CELLS, _ROWS_PER_COMPONENT = 200_000, 10
# Enough for a χ² to within tens of percent, which is all that the weights ask of it.
_PASSES = 6 * WINDOW
# So many cuts by `_HEAVIEST` take a weight below the rounding of float32.
_MOST_CUTS = 6

# From rows, their scaling and a bound on the rank, to a model.
FitModel = Callable[[Source, Array, int], FactorModel]


def prior_for_gaps(
    fit_model: FitModel,
    problem: Factorization,
    rank: int,
    rng: np.random.Generator,
    bar: ProgressBar,
) -> tuple[GapPrior, Array]:
    """With some profiles to start from.

    A model whose own residuals are clearly above the noise must not spoil the fit of the entries.
    Its weights fall until theirs are not, which is Morozov's discrepancy principle.
    """
    model, extremes = _of_usual_rows(fit_model, problem.source, problem.scaling, _ROOM * rank)
    start = split_means(rank, rng, np.maximum(model.means, 0) * (problem.source.column_counts > 0))
    free = Descent.of(problem, start).run(_PASSES, START_TOL, bar, inexact=True)
    prior, limit = _weighed(model, extremes, free)
    for _ in range(_MOST_CUTS if limit < np.inf else 0):
        held = Descent.of(replace(problem, prior=prior).on(problem.source), start)
        if held.run(_PASSES, START_TOL, bar, inexact=True).loss() <= limit * problem.source.size:
            break
        prior = prior._replace(weights=prior.weights / _HEAVIEST)
    return prior, start


def prior_for_later_gaps(fit_model: FitModel, fitted: Descent) -> GapPrior:
    """For the new rows of a fit to complete ones. Long rows need only a light and rough model.

    An entry of leverage h lets the share h of the noise into its fill. Below 1/`_HEAVIEST` that is
    soon negligible, and h times the usual weight still holds the shortest rows.
    """
    source, rank = fitted.problem.source, fitted.at.profiles.shape[1]
    leverage = rank / source.shape[1]
    share = min(max((_HEAVIEST * leverage) ** 2, leverage), 1.0)
    bound = math.ceil(share * _ROOM * rank)
    found = _of_usual_rows(fit_model, _sample(source, bound), fitted.problem.scaling, bound)
    prior = _weighed(*found, fitted)[0]
    return prior._replace(weights=prior.weights * share)


def with_refitted_prior(
    fit_model: FitModel, problem: Factorization, profiles: Array
) -> Factorization:
    """For a resample, whose gaps would otherwise tie it to the training rows' fit."""
    prior, source, scaling = problem.prior, problem.source, problem.scaling.copy()
    if prior is None or source.size == math.prod(source.shape):
        return problem
    clean = source
    if problem.loss.is_robust:
        deviations = np.full(len(scaling), problem.loss.scale)
        arguments = problem.regression(profiles), deviations
        clean = problem.on(source).source.transformed(_winsorized, *arguments)
    scaling[:, WEIGHT] = scaling[:, WEIGHT].max()  # a column that says nothing has none
    model, extremes = _of_usual_rows(fit_model, clean, scaling, _ROOM * profiles.shape[1])
    means = model.means + prior.means - prior.model.means
    prior = prior._replace(model=model, means=means, depth_extremes=extremes)
    return replace(problem, prior=prior).on(source)


def _winsorized(entries: Entries, *arguments: Any) -> Entries:
    with np.errstate(divide="ignore"):  # by the weight of such a column
        return replace(winsorized_residuals(entries, *arguments), row_shifts=None)


def _sample(source: Source, rank: int) -> Source:
    return source.some_rows(
        max(_SAMPLED_CELLS // source.shape[1], _ROWS_PER_COMPONENT * (rank + 1))
    )


def _of_usual_rows(
    fit_model: FitModel, source: Source, scaling: Array, rank: int
) -> tuple[FactorModel, Array]:
    """A model, and the `RowTotals.extremes` of the rows that it was fitted to.

    Among shares of a whole, one blank sample would loosen every relation. So a row is left out if
    its total is wild, and has more deviance than all ordinary rows together.
    """

    def fitted(rows: Source) -> tuple[FactorModel, RowTotals]:
        model = fit_model(rows, scaling, rank)
        parts = _sample(rows, rank).map_parts(_totals, model, scaling)
        return model, RowTotals(*map(np.concatenate, zip(*parts, strict=True)))

    model, totals = fitted(source)
    known = totals.deviances[totals.deviances > 0]
    if known.max(initial=0.0) > WILD**2:
        bound = max(len(known) * np.median(known) / chi2.median(1), WILD**2)
        if known.max() > bound:
            model, totals = fitted(source.transformed(_within, model, scaling, bound))
    return model, totals.extremes()


def _totals(part: Source, model: FactorModel, scaling: Array) -> RowTotals:
    return row_totals(part.entries, model, scaling)


def _within(entries: Entries, model: FactorModel, scaling: Array, bound: float) -> Entries:
    is_usual = row_totals(entries, model, scaling).deviances <= bound
    return entries.at(np.flatnonzero(entries.by_entry(is_usual)))


def _weighed(model: FactorModel, extremes: Array, free: Descent) -> tuple[GapPrior, float]:
    """With weights beside those of the entries, whose usual loss the `free` fit has measured.

    A gap weighs as much as a measurement with the model's error bar. It also weighs enough to keep
    the rest of its row's misfit to a hundredth of the column's variance. Together, a column's gaps
    never outweigh its entries by more than `_HEAVIEST`.

    The number is the most loss to allow an entry, and is infinite if the model keeps within it.
    """
    problem, usual = free.problem, model.usual_weights
    own = model.noises / usual + model.uncertainties
    counts, whole = problem.source.column_counts, own + np.sum(model.loadings**2, axis=1)
    means = model.means + _biases(model, problem)
    densities = counts / problem.source.filled_shape[0]
    variances, least = problem.noise.in_gaps(means, densities, own / whole)
    modelled = np.average(model.noises / variances, weights=counts)
    level = _noise_level(free, modelled)
    noises, limit = level * variances, CLEAR**2 * level
    most = _HEAVIEST * usual * densities
    holding = np.minimum(noises * _HEAVIEST / whole, most)
    weights = np.clip(noises / own, holding, most)
    # Only the first kind of weight follows a row's own.
    least_factor = float(np.median(holding[counts > 0] / weights[counts > 0]))
    heaviest = heaviest_weights(problem.source) * problem.scaling[:, WEIGHT]
    prior = GapPrior(means, weights, model, least, least_factor, heaviest, extremes)
    return prior, limit if modelled > limit else np.inf


def _biases(model: FactorModel, problem: Factorization) -> Array | float:
    """What the model loses to weights that follow the values, and so its own errors."""
    if not problem.source.is_weighted:
        return 0.0
    entries, scaling = _sample(problem.source, model.loadings.shape[1]).entries, problem.scaling
    return weight_biases(entries, scaling, model.left_out(entries, scaling)[0])


def _noise_level(free: Descent, modelled: float) -> float:
    """An entry's usual loss. A fit with no degree of freedom leaves that to the model.

    The logarithm of χ²/ν has the variance 2/ν. That of the model's is taken to have one.
    """
    problem, rank = free.problem, free.at.profiles.shape[1]
    freedom = max(problem.source.size - problem.n_unknowns(rank), 0)
    share = freedom / (freedom + 2)
    measured = max(free.size / max(freedom, 1), np.finfo(float).eps ** 2)
    return measured**share * modelled ** (1 - share)
