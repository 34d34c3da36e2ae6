"""The robust losses' gradients, the bound under Student's noise, and cells with a limit."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product

import numpy as np
from scipy import stats
from scipy.integrate import quad
from scipy.special import huber

from skwlra import RiemannianWLRA
from skwlra._data.input import read_entries
from skwlra._models.bayes.components import first_state
from skwlra._models.bayes.data import prepare
from skwlra._models.bayes.likelihood.limits import Limited
from skwlra._models.bayes.likelihood.tails import Tails
from skwlra._models.bayes.sweep import sweep
from verification._claim import Claim, Context, Finding
from verification._literal import Array
from verification.claims.estimators._findings import worst_case
from verification.claims.estimators._problems import CENTERS, NOISES, RANK, Matrix, draw
from verification.claims.estimators._reading import fitted, source

# Of a residual in deviations, as the manual gives them.
_LOSSES: dict[str, Callable[[Array], Array]] = {
    "huber": lambda z: 2 * huber(1.6, z),
    "student": lambda z: 9 * np.log1p(z**2 / 9),
}
_STEP = 1e-6


def _with_outliers(matrix: Matrix, rng: np.random.Generator) -> Matrix:
    spikes = (rng.random(matrix.X.shape) < 0.04) * rng.normal(0, 5, matrix.X.shape)
    return replace(matrix, X=matrix.X + spikes * np.nanstd(matrix.X))


def _distance_from_stationary(model: RiemannianWLRA, matrix: Matrix) -> float:
    """The error of `objective_`, or the greatest central difference, both relative."""
    (m, n), unit = matrix.X.shape, model._state["unit"]
    scale, roots = model._state["loss"][1], np.sqrt(matrix.W / matrix.W[matrix.W > 0].mean())

    def value(flat: Array) -> float:
        Z, V, mean = np.split(flat, [RANK * m, RANK * (m + n)])
        P = Z.reshape(m, RANK) @ V.reshape(RANK, n)
        z = roots * np.nan_to_num(matrix.X / unit - mean - P) / scale
        sizes = np.linalg.svd(P, compute_uv=False)[:RANK]
        penalty = sizes @ sizes if model.penalty == "frobenius" else 2 * sizes.sum() / unit
        return float(scale**2 * _LOSSES[model.loss](z).sum() + model.lam_ * penalty)

    parts = model.embedding_ / unit, model.components_, model.mean_ / unit
    point = np.concatenate([part.ravel() for part in parts])
    here, steps = value(point), _STEP * np.eye(len(point))
    slope = max(abs(value(point + step) - value(point - step)) for step in steps) / (2 * _STEP)
    reported = model.objective_ * np.count_nonzero(matrix.W) / unit**2
    return max(slope / here, abs(reported / here - 1))


def _gradients(context: Context) -> Finding:
    rng, cases = context.rng("robust-gradient"), []
    shapes = ((30, 16), (14, 32)) * context.count(1, 3)
    for shape, loss, penalty in product(shapes, _LOSSES, ("frobenius", "nuclear")):
        matrix = _with_outliers(draw(rng, shape, "columns", observed=0.9), rng)
        lam = 0.02 if penalty == "frobenius" else 0.1 * float(np.nanstd(matrix.X))
        settings: dict = {"loss": loss, "penalty": penalty, "lam": lam}
        model = fitted(RiemannianWLRA(RANK, tol=1e-12, max_iter=1000, **settings), matrix, rng)
        cases.append((_distance_from_stationary(model, matrix), settings | {"shape": shape}))
    return worst_case("relative gradient", cases, 1e-3)


def _student_rises(context: Context) -> Finding:
    rng, cases = context.rng("student-bound-rises"), []
    for center, noise in product(CENTERS, NOISES * context.count(1, 3)):
        matrix = _with_outliers(draw(rng, (40, 15), center, noise), rng)
        data = prepare(source(matrix), center, noise, robust=True)
        state, bounds = first_state(data, RANK + 1, rng), []
        for _ in range(15):  # ν and a are chosen approximately, so here they stay
            state = replace(sweep(data, state), likelihood=data.likelihood)
            bounds.append(state.elbo / data.rows.size)
        fall = np.max(-np.diff(bounds)) if bounds[-1] > bounds[0] else np.inf
        cases.append((float(fall), {"center": center, "noise": noise}))
    return worst_case("fall for each entry", cases, 1e-10)


def _student_terms(context: Context) -> Finding:
    """For one row of known residuals, the evidence is an integral over its level alone."""
    rng, cases = context.rng("student-bound-terms"), []
    for freedom, shape in product((2.0, 6.0), (3.0, 50.0)):
        residuals, tails = rng.standard_t(freedom, 8), Tails(freedom, shape)
        entries, squares, levels = read_entries(residuals[None]), residuals**2, np.ones(1)
        for _ in range(200):
            scales = tails.scales(entries, squares, levels, np.ones(1))
            levels = scales.of_rows
        gaussian = -np.sum(levels * scales.of_entries * squares + np.log(2 * np.pi)) / 2
        ours = gaussian + tails.bound(entries, squares, scales)

        def literal(
            logs: Array, r: Array = residuals, nu: float = freedom, a: float = shape
        ) -> float:
            """Minus the bound for a Gamma posterior of the level, with each λ at its best."""
            level = stats.gamma(np.exp(logs[0]), scale=np.exp(logs[1] - logs[0]))
            mean_log = level.expect(np.log)
            prior = level.expect(stats.gamma(a, scale=1 / a).logpdf) + level.entropy()
            return -(stats.t(nu).logpdf(r * np.sqrt(level.mean())).sum() + 4 * mean_log + prior)

        at = np.log([shape + 4, levels[0]])
        gain = max(
            literal(at) - literal(at + step) for step in 0.01 * np.vstack([np.eye(2), -np.eye(2)])
        )
        cases.append((max(abs(ours + literal(at)), gain), {"freedom": freedom, "shape": shape}))
    return worst_case("error of the bound", cases, 1e-6)


def _limit_error(mean: float, variance: float, noise: float, side: float, blur: float) -> float:
    """Of the probability, the site, the moments and the noise's gradient, by integration."""
    cell = Limited(*(np.array([each]) for each in (mean, variance, noise, 0.3, side, blur)))

    def moments(spread: float, width: float) -> Array:
        def density(x: float, power: int) -> float:
            chance = stats.norm.cdf(side * (x - 0.3) / np.sqrt(width + 1e-300))
            return x**power * np.exp(-((x - mean) ** 2) / (2 * spread)) * chance

        ends = mean + 12 * np.sqrt(spread) * np.array([-1, 1])
        mass, first, second = (quad(density, *ends, (p,), points=[0.3])[0] for p in range(3))
        return np.array(
            [mass / np.sqrt(2 * np.pi * spread), first / mass, second / mass - (first / mass) ** 2]
        )

    mass, *of_signal = moments(variance, noise + blur)
    (value,), (precision,) = cell.sites()
    joined = 1 / (1 / variance + precision)
    slope = np.log(moments(variance, noise / (1 + 1e-4) + blur)[0] / mass) / 1e-4
    errors = [
        cell.log_probabilities()[0] - np.log(mass),
        *(np.array([joined * (mean / variance + precision * value), joined]) - of_signal),
        *(np.ravel(cell.moments()) - moments(variance + noise, blur)[1:]),
        1e-2 * ((1 - cell.noise_squares()[0]) / 2 - slope),  # a difference is less exact
    ]
    return float(np.abs(errors).max())


def _limits(context: Context) -> Finding:
    rng, cases = context.rng("bayesian-limits"), []
    for side, blur in product((-1.0, 1.0) * context.count(1, 5), (0.0, 0.5)):
        settings = {
            "mean": rng.normal(),
            "variance": rng.uniform(0.3, 2),
            "noise": rng.uniform(0.1, 1),
        }
        settings |= {"side": side, "blur": blur}
        cases.append((_limit_error(**settings), settings))
    return worst_case("error", cases, 1e-5)


CLAIMS: list[Claim] = [
    Claim(
        "robust-gradient",
        "RiemannianWLRA",
        "Under a robust loss, a tight fit is a stationary point of the documented objective, "
        "whose value is objective_.",
        "finite differences",
        "observed",
        _gradients,
    ),
    Claim(
        "student-bound-rises",
        "BayesianWLRA",
        "Under Student's noise of fixed shape, plain sweeps never lower the bound.",
        "simulation",
        "observed",
        _student_rises,
    ),
    Claim(
        "student-bound-terms",
        "BayesianWLRA",
        "A row's terms of that bound are the documented model's, at their maximum.",
        "simulation",
        "observed",
        _student_terms,
    ),
    Claim(
        "bayesian-limits",
        "BayesianWLRA",
        "A sharp or blurred limit's probability, site, fill and pull on the noise are those that "
        "integration gives.",
        "simulation",
        "observed",
        _limits,
    ),
]
