"""The evidence lower bound of `BayesianWLRA`.

A fit undoes a sweep that lowers the bound, so `history_["elbo"]` could not fall whatever a sweep
did. These checks run plain sweeps instead, and compute the bound again.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise, product
from typing import Any

import numpy as np
from scipy.optimize import minimize

from skwlra import BayesianWLRA
from skwlra._backend.gaussians import Gaussians
from skwlra._models.bayes.components import first_state
from skwlra._models.bayes.data import Data, prepare
from skwlra._models.bayes.prior import Prior
from skwlra._models.bayes.sweep import State, sweep
from verification._claim import Claim, Context, Finding
from verification._trials import worst
from verification.claims.estimators._findings import worst_case
from verification.claims.estimators._posterior import Model
from verification.claims.estimators._problems import CENTERS, NOISES, RANK, Matrix, draw
from verification.claims.estimators._reading import (
    fitted,
    lines,
    literal_model,
    source,
    stored_model,
)

_KINDS: tuple[dict[str, Any], ...] = (
    {"shape": (30, 10), "weight_ratio": 100.0},
    {"shape": (12, 25), "weight_ratio": None},
    {"shape": (60, 8), "weight_ratio": None},  # long columns, whose sizes have variances
    {"shape": (80, 60), "observed": 0.12},  # sparse enough for the sums to go entry by entry
)
# The rows' last update, which the stored posterior has and `elbo_` has not, gains about this much.
_TOL = 1e-7
# The model's range for the logarithm of the Gamma prior's shape.
_LOG_SHAPES = (-3.0, 9.0)


def _over_sweeps(
    context: Context,
    name: str,
    n_sweeps: int,
    figure: Callable[[Matrix, Data, list[State]], float],
) -> Iterator[tuple[float, dict[str, Any]]]:
    """The `figure` of each run, for each entry. A run starts with a component too many."""
    rng = context.rng(name)
    for kind, center, noise in product(_KINDS * context.count(1, 5), CENTERS, NOISES):
        matrix = draw(rng, center=center, noise=noise, **kind)
        data = prepare(source(matrix), center, noise)
        states = [first_state(data, RANK + 1, rng)]
        for _ in range(n_sweeps):
            states.append(sweep(data, states[-1]))
        per_entry = figure(matrix, data, states) / np.count_nonzero(matrix.W)
        yield per_entry, {"center": center, "noise": noise, **kind}


def _greatest_fall(matrix: Matrix, data: Data, states: list[State]) -> float:
    """Infinite for a run that gains nothing, since standing still would otherwise pass."""
    bounds = np.array([state.elbo for state in states[1:]])
    return worst(-np.diff(bounds)) if bounds[-1] > bounds[0] else np.inf


def _rises(context: Context) -> Finding:
    falls = _over_sweeps(context, "bayesian-bound-rises", context.count(20, 60), _greatest_fall)
    return worst_case("fall for each entry", falls, 1e-10)


def _model_at(data: Data, state: State) -> tuple[Model, np.ndarray]:
    """The state in the user's units, and the σ_j² that its precisions of one stand for."""
    known = data.standardization
    scales = known.scale * known.unit
    sizes = scales**2 / known.weight_factors
    noise = sizes / state.noise.precisions
    return literal_model(state.rank, data.center, known.center, scales, state.columns, noise), sizes


def _of_columns(data: Data, columns: Gaussians, rank: int, prior: Prior | None = None) -> float:
    """Their divergence from a `prior`, or from the best. What they borrow is taken from skwlra."""
    shifted = lines(columns)
    shifted.means[:, rank:] += data.shifts[:, None]
    if not (data.own_variances.any() or data.size_variances.any()):
        return shifted.divergence(shifted.means.mean(axis=0))
    known = data.own_variances, rank, data.size_variances
    if prior is None:
        return shifted.least_divergence(*known)
    return shifted.divergence_from(prior.mean, prior.covariance, *known)


def _greatest_error(matrix: Matrix, data: Data, states: list[State]) -> float:
    errors = []
    for before, after in pairwise(states):
        prior = before.row_prior.mean, before.row_prior.covariance
        rows = _model_at(data, before)[0].solve_rows(matrix, *prior)
        model, sizes = _model_at(data, after)
        of_columns = _of_columns(data, after.columns, after.rank, after.column_prior)
        bound = model.bound(matrix, rows, of_columns)
        if data.noise == "columns":
            log_shape, level, slope = after.noise.parameters
            typical = sizes * np.exp(level + slope * data.trend)
            bound += model.noise_terms(matrix, np.exp(log_shape), typical)
        errors.append(abs(after.elbo - bound))
    return worst(errors)


def _of_sweeps(context: Context) -> Finding:
    errors = _over_sweeps(context, "bayesian-bound-sweeps", 5, _greatest_error)
    return worst_case("error for each entry", errors, 1e-8)


def _best_noise_terms(model: Model, matrix: Matrix, trend: np.ndarray) -> float:
    """A fit does not keep its Gamma prior, whose typical σ_j² follows the size and the `trend`."""
    log_sizes = np.log(model.scales**2 * matrix.mean_weights)
    log_sizes -= log_sizes.mean()

    def loss(parameters: np.ndarray) -> float:
        log_shape, level, slope = parameters
        typical = np.exp(level + log_sizes + slope * trend)
        return -model.noise_terms(matrix, np.exp(log_shape), typical)

    start = 2.0, np.log(model.noise_variances).mean(), 0.5
    return -float(minimize(loss, start, bounds=[_LOG_SHAPES, (None, None), (0, 1)]).fun)


def _reported(context: Context) -> Finding:
    rng, errors = context.rng("bayesian-bound-reported"), []
    for _, center, noise in product(range(context.count(1, 10)), CENTERS, NOISES):
        matrix = draw(rng, (60, 15), center, noise)
        estimator = fitted(BayesianWLRA(center=center, noise=noise, tol=_TOL), matrix, rng)
        model, stored = stored_model(estimator), estimator._row_model
        data = prepare(source(matrix), center, noise)
        columns = Gaussians(stored.column_means, stored.column_covariances)
        rows = lines(Gaussians(**estimator._state["rows"]))
        bound = model.bound(matrix, rows, _of_columns(data, columns, stored.rank))
        if noise == "columns":
            bound += _best_noise_terms(model, matrix, data.trend)
        error = worst(
            abs(elbo - bound) for elbo in (estimator.elbo_, estimator.history_["elbo"][-1])
        )
        errors.append((error / np.count_nonzero(matrix.W), {"center": center, "noise": noise}))
    return worst_case("error for each entry", errors, 1e-5)


CLAIMS: list[Claim] = [
    Claim(
        "bayesian-bound-rises",
        "BayesianWLRA",
        "Plain sweeps, of which none is undone, never lower the evidence lower bound.",
        "simulation",
        "observed",
        _rises,
    ),
    Claim(
        "bayesian-bound-sweeps",
        "BayesianWLRA",
        "The bound that a sweep returns is the documented model's, in the user's units.",
        "simulation",
        "observed",
        _of_sweeps,
    ),
    Claim(
        "bayesian-bound-reported",
        "BayesianWLRA",
        "elbo_ is the bound of the posterior that the fitted model holds.",
        "simulation",
        "observed",
        _reported,
    ),
]
