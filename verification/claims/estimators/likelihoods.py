"""The Poisson and logistic losses: their formulas, their gradients, and their default fits."""

import warnings
from itertools import product
from typing import Any

import numpy as np
import sympy
from scipy import stats
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, PoissonRegressor

from skwlra import RiemannianWLRA
from skwlra._optim.losses import LIKELIHOODS
from verification._claim import Claim, Context, Finding
from verification._literal import Array
from verification.claims.estimators._findings import worst_case
from verification.claims.laws._draws import draw
from verification.claims.laws._errors import A_FEW_PERCENT, A_LITTLE, NOTHING, Errors

_RANK, _STEP, _OFFSET_RIDGE = 2, 1e-5, 1 / 2.5**2
_MEANS: dict[Any, Any] = {"poisson": np.exp, "logistic": expit}
_MOST_CELLS = 6000


def _drawn(loss: str, predictors: Array, rng: np.random.Generator) -> Array:
    means = _MEANS[loss](predictors)
    return (rng.poisson(means) if loss == "poisson" else rng.binomial(1, means)).astype(float)


def _planted(loss: Any, rng: np.random.Generator) -> Array:
    return _drawn(loss, 0.7 * rng.normal(size=(30, _RANK)) @ rng.normal(size=(_RANK, 14)), rng)


def _deviances(loss: str, values: Array, means: Array) -> Array:
    density = stats.poisson.logpmf if loss == "poisson" else stats.bernoulli.logpmf
    return 2 * (density(values, values) - density(values, means))


def _formulas(context: Context) -> Finding:
    y, eta = sympy.symbols("y eta", real=True)
    cumulants = {"poisson": sympy.exp(eta), "logistic": sympy.log(1 + sympy.exp(eta))}
    rng, cases = context.rng("likelihood-formulas"), []
    for name, cumulant in cumulants.items():
        mean, variance, third = (cumulant.diff(eta, order) for order in (1, 2, 3))
        halley = variance + (y - mean) * third / (2 * variance)
        values, predictors, loss = rng.random(50), rng.normal(0, 3, 50), LIKELIHOODS[name]
        expected = sympy.lambdify((y, eta), [cumulant, mean, variance, halley, eta])
        means = loss.means(predictors)
        ours = [*loss.moments(predictors), loss.secants(values, means), loss.link(means)]
        error = np.abs(np.divide(ours, expected(values, predictors)) - 1).max()
        cases.append((float(error), {"loss": name}))
    return worst_case("relative error", cases, 1e-8)


def _distance_from_stationary(model: RiemannianWLRA, X: Array, W: Array) -> float:
    """The error of `objective_`, or the greatest central difference, both relative."""
    (m, n), seen, loss = X.shape, ~np.isnan(X), model.loss
    weights, values = W * seen / W[seen].mean(), np.nan_to_num(X)
    overall = (np.sum(weights * values) + 1 / 2) / (weights.sum() + 1)
    trials = max(1, 1 / 2 / (overall if loss == "poisson" else min(overall, 1 - overall)))
    typical = (np.sum(weights * values, axis=0) + trials * overall) / (weights.sum(axis=0) + trials)
    centers = np.log(typical if loss == "poisson" else typical / (1 - typical))
    even = (1 / m + 1 / n) * (np.sqrt(m * n) if model.penalty == "nuclear" else 1)
    variance = model._state["stream"]["variances"][0] / n if model.center == "both" else 1
    row_ridge = model.lam_ / (model.lam_ + even) / variance  # which skwlra measures

    def value(flat: Array) -> float:
        Z, V, mean, of_rows = np.split(flat, np.cumsum([_RANK * m, _RANK * n, n]))
        P, of_rows = Z.reshape(m, _RANK) @ V.reshape(_RANK, n), of_rows * (model.center == "both")
        sizes = np.linalg.svd(P, compute_uv=False)[:_RANK]
        penalty = model.lam_ * (sizes @ sizes if model.penalty == "frobenius" else 2 * sizes.sum())
        penalty += _OFFSET_RIDGE * np.sum((mean - centers) ** 2) + row_ridge * of_rows @ of_rows
        means = _MEANS[loss](mean + of_rows[:, None] + P)
        return float(np.sum(weights * _deviances(loss, values, means)) + penalty)

    parts = model.embedding_, model.components_, model.mean_, model.row_offsets_
    point = np.concatenate([part.ravel() for part in parts])
    here, steps = value(point), _STEP * np.eye(len(point))
    slope = max(abs(value(point + step) - value(point - step)) for step in steps) / (2 * _STEP)
    return max(slope / here, abs(model.objective_ * seen.sum() / here - 1))


def _gradients(context: Context) -> Finding:
    rng, cases = context.rng("likelihood-gradient"), []
    kinds = (("frobenius", 0.05, "columns"), ("nuclear", 1.0, "both")) * context.count(1, 4)
    for loss, (penalty, lam, center) in product(_MEANS, kinds):
        X = _planted(loss, rng)
        X[rng.random(X.shape) < 0.15], W = np.nan, rng.lognormal(0, 0.5, X.shape)
        settings: dict = {"loss": loss, "penalty": penalty, "lam": lam, "center": center}
        model = RiemannianWLRA(_RANK, tol=1e-12, random_state=0, **settings)
        with warnings.catch_warnings(action="ignore"):  # the figure is the judge
            model.fit(X, weights=W)
        cases.append((_distance_from_stationary(model, X, W), settings))
    return worst_case("relative gradient", cases, 1e-5)


def _rows(context: Context) -> Finding:
    rng, cases, lam = context.rng("likelihood-rows"), [], 0.05
    # At this tol, rounding may end the line search of L-BFGS with a warning.
    exact: dict[str, Any] = {"fit_intercept": False, "tol": 1e-12, "solver": "newton-cholesky"}
    for loss in _MEANS:
        X = _planted(loss, rng)
        model = RiemannianWLRA(_RANK, lam=lam, loss=loss, center=None, random_state=0).fit(X)
        glm = LogisticRegression(C=1 / lam, **exact)
        if loss == "poisson":
            glm = PoissonRegressor(alpha=lam / X.shape[1], **exact)
        for row in np.flatnonzero(np.ptp(X, axis=1)):
            expected = glm.fit(model.components_.T, X[row]).coef_.ravel()
            error = np.abs(model.embedding_[row] - expected).max() / model.embedding_.std()
            cases.append((float(error), {"loss": loss, "row": int(row)}))
    return worst_case("relative error", cases, 1e-5)


def broken_laws(seed: int, loss: Any) -> list[str] | None:
    """For a problem of the laws, with its standardised values as predictors. None if large."""
    problem, rng = draw(seed, "RiemannianWLRA"), np.random.default_rng(seed)
    if problem.train.seen.size > _MOST_CELLS:
        return None
    center, level = np.median(problem.train.values, axis=0), rng.normal(0, 1, len(problem.spread))
    train, new = (
        _drawn(loss, np.clip((rows.values - center) / problem.spread, -3, 3) + level, rng)
        for rows in (problem.train, problem.new)
    )
    seen = problem.train.seen
    plain = (np.sum(train * seen, axis=0) + 1 / 2) / (seen.sum(axis=0) + 1)

    def errors(values: Array, known: Array, means: Array) -> Errors:
        ours, theirs = (
            np.sum(_deviances(loss, values, each) * ~known * seen.any(axis=0), axis=1)
            for each in (means, plain)
        )
        return Errors(ours / theirs.sum(), 2)

    def fitted(X: Array, random_state: int = 0) -> RiemannianWLRA:
        return RiemannianWLRA(problem.rank, loss=loss, random_state=random_state).fit(X)

    X, rows = np.where(seen, train, np.nan), np.where(problem.new.seen, new, np.nan)

    def in_gaps(model: RiemannianWLRA, more: int = 0) -> Errors:
        means = model.reconstruct(np.pad(rows, ((0, 0), (0, more)), constant_values=np.nan))
        return errors(new, problem.new.seen, means[:, : X.shape[1]])

    def differ(first: Errors, second: Errors, tolerance: float) -> bool:
        return first.exceeds(second, tolerance) or second.exceeds(first, tolerance)

    model, few = fitted(X), rng.random(new.shape).argsort(axis=1) < 2
    base, short = in_gaps(model), errors(new, few, model.reconstruct(np.where(few, new, np.nan)))
    with_empty = in_gaps(fitted(np.pad(X, (0, 1), constant_values=np.nan)), more=1)
    broken = {
        "plain": base.exceeds(errors(new, problem.new.seen, plain), NOTHING),
        "short rows": short.exceeds(errors(new, few, plain), A_LITTLE),
        "empty lines": differ(base, with_empty, A_LITTLE),
        "seed": differ(base, in_gaps(fitted(X, 1)), A_FEW_PERCENT),
        "order": differ(base, in_gaps(fitted(X[::-1])), A_FEW_PERCENT),
        "cliffs": differ(base, in_gaps(fitted(X[1:])), A_LITTLE),
    }
    return [law for law, fails in broken.items() if fails]


def _laws(context: Context) -> Finding:
    first = int(context.rng("likelihood-laws").integers(10**6, 10**7))
    seeds, results = context.seeds or range(first, first + context.count(4, 60)), {}
    for seed in seeds:
        with warnings.catch_warnings(action="ignore"):
            results[seed] = broken_laws(seed, list(_MEANS)[seed % 2])
    judged = {seed: laws for seed, laws in results.items() if laws is not None}
    notes = [f"Seed {seed} breaks: {', '.join(laws)}." for seed, laws in judged.items() if laws]
    names = [law for laws in judged.values() for law in laws]
    share = 1 - max(map(names.count, names), default=0) / len(judged)
    return Finding(f"least share of {len(judged)} problems", share, ">=", 0.98, notes=notes)


CLAIMS: list[Claim] = [
    Claim(
        "likelihood-formulas",
        "RiemannianWLRA",
        "Each likelihood's mean, variance and curvature are those that sympy derives.",
        "simulation",
        "observed",
        _formulas,
    ),
    Claim(
        "likelihood-gradient",
        "RiemannianWLRA",
        "Under a likelihood, a tight fit is a stationary point of the documented objective, whose "
        "value is objective_.",
        "finite differences",
        "observed",
        _gradients,
    ),
    Claim(
        "likelihood-rows",
        "RiemannianWLRA",
        "Each row's scores are scikit-learn's Poisson or logistic regression on the components.",
        "simulation",
        "observed",
        _rows,
    ),
    Claim(
        "likelihood-laws",
        "RiemannianWLRA",
        "A default fit of counts or answers is no worse than plain, also in short rows, and hardly "
        "depends on the seed, the order, empty lines or one row.",
        "simulation",
        "observed",
        _laws,
    ),
]
