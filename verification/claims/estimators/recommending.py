"""The objective of `ImplicitWLRA`, and the cost of a prior with features."""

from itertools import product

import numpy as np

from skwlra import ImplicitWLRA
from skwlra._backend.gaussians import pack
from skwlra._models.bayes.side.features import Features
from skwlra._models.bayes.side.prior import Side
from verification._claim import Claim, Context, Finding
from verification.claims.estimators._findings import worst_case


def _clicks(context: Context) -> Finding:
    rng, cases = context.rng("implicit-stationary"), []
    shapes = ((40, 25), (20, 45)) * context.count(1, 3)
    for shape, lam, weighted in product(shapes, (0.5, 3.0), (False, True)):
        X = rng.poisson(0.4 * np.outer(*(rng.exponential(size=count) for count in shape)))
        W = rng.uniform(0.6, 2, shape) if weighted else None
        model = ImplicitWLRA(3, lam=lam, confidence=2.5, tol=1e-11, max_iter=500, random_state=rng)
        roots = np.sqrt(model.fit(X, weights=W).singular_values_)
        Z, V = model.embedding_ / roots, model.components_.T * roots
        C, errors = np.where(X > 0, 2.5 * X * (1 if W is None else W), 1), Z @ V.T - (X > 0)
        value = np.sum(C * errors**2) + lam * (np.sum(Z**2) + np.sum(V**2))
        slopes = np.vstack([C * errors @ V + lam * Z, (C * errors).T @ Z + lam * V])
        misreport = abs(model.objective_ * np.count_nonzero(X) / value - 1)
        settings = {"shape": shape, "lam": lam, "weighted": weighted}
        cases.append((max(np.abs(slopes).max() / np.sqrt(value), misreport), settings))
    return worst_case("relative gradient", cases, 1e-4)


def _side_cost(context: Context) -> Finding:
    """With the coefficients integrated out, the lines have a matrix-normal prior."""
    rng, cases = context.rng("features-bound"), []
    for (count, width), size in product(((30, 4), (12, 20)), (1, 3) * context.count(1, 3)):
        F, roots = rng.normal(size=(count, width)), rng.normal(0, 0.3, (count, size, size + 2))
        F, covariances = F - F.mean(axis=0), roots @ roots.mT
        means, logs = (
            rng.normal(F @ rng.normal(size=(width, size))),
            np.linalg.slogdet(covariances)[1],
        )
        side = Side((), np.eye(size)).with_groups([Features.of(F)])
        for _ in range(3):
            side, cost = side.refitted(means, pack(covariances.sum(axis=0)), logs.sum())
        between, precision = (
            np.eye(count) + F @ F.T / side.terms[0].ridge,
            np.linalg.inv(side.covariance),
        )
        # The lines' own spread is priced under Σ alone, since they are independent of A.
        squares = means.T @ np.linalg.solve(between, means) + covariances.sum(axis=0)
        volumes = size * np.linalg.slogdet(between)[1] - count * np.linalg.slogdet(precision)[1]
        expected = (np.vdot(precision, squares) - count * size + volumes - logs.sum()) / 2
        cases.append((abs(cost / expected - 1), {"shape": (count, width), "size": size}))
    return worst_case("relative error", cases, 1e-8)


CLAIMS: list[Claim] = [
    Claim(
        "implicit-stationary",
        "ImplicitWLRA",
        "A tight fit is a stationary point of the documented objective over all cells, whose value "
        "is objective_.",
        "simulation",
        "observed",
        _clicks,
    ),
    Claim(
        "features-bound",
        "BayesianWLRA",
        "With features, the prior's term in the bound is that of the documented model, with the "
        "coefficients integrated out.",
        "simulation",
        "observed",
        _side_cost,
    ),
]
