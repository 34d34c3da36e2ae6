"""The shipped solvers against pymanopt, on Stiefel × Euclidean × Stiefel."""

import itertools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pymanopt
from pymanopt.manifolds import Euclidean, Product, Stiefel
from pymanopt.optimizers import ConjugateGradient
from sklearn.exceptions import ConvergenceWarning

from skwlra import RiemannianWLRA, adaptive_sgd, riemannian_sgd
from verification._claim import Claim, Context, Finding
from verification._literal import Array, Point
from verification._run_problems import LowRank


def _manifold(problem: LowRank) -> Product:
    (m, n), k = problem.A.shape, problem.k
    return Product([Stiefel(m, k), Euclidean(k), Stiefel(n, k)])


def _matrix(point: Sequence[Array]) -> Array:
    U, x, V = point
    return (U * x) @ V.T


def _euclidean_gradient(problem: LowRank, W: Array, point: Sequence[Array]) -> list[Array]:
    """Of Σ w(a − p)² + λ‖x‖². Projecting it is left to pymanopt."""
    U, x, V = point
    by_P = -2 * W * (problem.A - _matrix(point))
    return [by_P @ V * x, np.diag(U.T @ by_P @ V) + 2 * problem.lambda_ * x, by_P.T @ U * x]


def _for_pymanopt(problem: LowRank) -> pymanopt.Problem:
    manifold = _manifold(problem)

    @pymanopt.function.numpy(manifold)
    def cost(U: Array, x: Array, V: Array) -> float:
        return np.sum(problem.W * (problem.A - _matrix((U, x, V))) ** 2) + problem.lambda_ * x @ x

    @pymanopt.function.numpy(manifold)
    def gradient(U: Array, x: Array, V: Array) -> list[Array]:
        return _euclidean_gradient(problem, problem.W, (U, x, V))

    return pymanopt.Problem(manifold, cost, euclidean_gradient=gradient)


def _fit(problem: LowRank, rng: np.random.Generator, **settings: Any) -> RiemannianWLRA:
    model = RiemannianWLRA(problem.k, lam=problem.lam, center=None, tol=1e-14, **settings)
    model.set_params(random_state=int(rng.integers(2**31)))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(problem.A, weights=problem.W)


def _fitted_point(model: RiemannianWLRA) -> Point:
    return model.embedding_ / model.singular_values_, model.singular_values_, model.components_.T


def _iterate_error(problem: LowRank, epsilon: float, rng: np.random.Generator) -> float:
    n_steps, kappa, beta = 300, 0.03, 50.0
    start, samples = problem.random_point(rng), problem.samples(rng, n_steps)
    manifold, cells = _manifold(problem), zip(*samples, strict=True)

    def gradient(point: Sequence[Array], _: np.random.Generator) -> Any:
        only_cell = np.zeros_like(problem.W)
        only_cell[next(cells)] = 1.0
        ambient = _euclidean_gradient(problem, only_cell, point)
        return manifold.euclidean_to_riemannian_gradient(point, ambient)

    rule: dict[str, Any] = {"alpha": kappa * beta ** (0.5 + epsilon), "epsilon": epsilon}
    general = riemannian_sgd(manifold, gradient, start, n_steps=n_steps, beta=beta, **rule)
    rule |= {"kappa": kappa, "init": start, "samples": samples}
    fast = adaptive_sgd(problem.A, problem.W, problem.k, problem.lambda_, n_steps=n_steps, **rule)
    pairs = zip((fast.U, fast.x, fast.V), general.point, strict=True)
    return float(np.max([np.abs(ours - theirs).max() for ours, theirs in pairs]))


def _same_iterates(context: Context) -> Finding:
    rng, errors = context.rng("same iterates"), []
    sizes = [((6, 4), (3.0,)), ((5, 9), (4.0, 2.0)), ((12, 4), (4.0, 3.0, 2.0, 1.0))]
    cases = itertools.product(range(context.count(1, 10)), sizes, (1 / 64, 1 / 2))
    for _, (shape, singular_values), epsilon in cases:
        problem = LowRank.draw(rng, shape, singular_values, 0.01, noise=0.2, missing=0.2)
        errors.append(_iterate_error(problem, epsilon, rng))
    return Finding("largest difference in U, x or V", float(np.max(errors)), "<=", 1e-9)


def _same_optimum(context: Context) -> Finding:
    rng, errors = context.rng("same optimum"), []
    optimizer = ConjugateGradient(
        max_iterations=3000, min_gradient_norm=1e-8, min_step_size=1e-12, verbosity=0
    )
    for _, shape in itertools.product(range(context.count(1, 10)), [(30, 12), (12, 30)]):
        problem = LowRank.draw(rng, shape, (3.0, 1.5), 1e-3, noise=0.03, missing=0.2)
        reference = _for_pymanopt(problem)
        # A line search that ends without moving makes pymanopt divide 0 by 0, and then stop.
        with np.errstate(invalid="ignore", divide="ignore"):
            found = optimizer.run(reference, initial_point=list(problem.tilted_svd(rng)))
        expected = _matrix(found.point)
        for polish in ("lbfgs", None):
            model = _fit(problem, rng, polish=polish)
            difference = model.embedding_ @ model.components_ - expected
            errors.append(np.linalg.norm(difference) / np.linalg.norm(expected))
            errors.append(abs(model.objective_ / found.cost - 1))
    return Finding("relative difference in P or F", float(np.max(errors)), "<=", 1e-4)


def _same_gradient_norm(context: Context) -> Finding:
    """Fits that are stopped at once give points that are far from stationary."""
    rng, errors = context.rng("same gradient norm"), []
    for _, lambda_ in itertools.product(range(context.count(3, 30)), (1e-5, 1e-3, 0.1)):
        problem = LowRank.draw(rng, (25, 9), (9.0, 6.0, 3.0), lambda_, noise=0.3, missing=0.4)
        reference = _for_pymanopt(problem)
        model = _fit(problem, rng, polish=None, max_iter=1, kappa=0.01)
        fitted, anywhere = _fitted_point(model), problem.random_point(rng)[2]
        cases = [
            (fitted, model.gradient_norm_),
            (fitted, np.linalg.norm(problem.eliminated_gradient(fitted[2]))),
            (problem.completed(anywhere), np.linalg.norm(problem.eliminated_gradient(anywhere))),
        ]
        for point, eliminated in cases:
            whole = reference.manifold.norm(point, reference.riemannian_gradient(point))
            errors.append(abs(eliminated / whole - 1))
    return Finding("relative difference of the norms", float(np.max(errors)), "<=", 1e-8)


CLAIMS: list[Claim] = [
    Claim(
        "pymanopt-iterates",
        "Algorithm 3.20",
        "The compiled iterates are those of riemannian_sgd on pymanopt's product manifold.",
        "simulation",
        "observed",
        _same_iterates,
    ),
    Claim(
        "pymanopt-optimum",
        "Problem 3.3",
        "The estimator finds the optimum that pymanopt's conjugate gradient finds.",
        "simulation",
        "observed",
        _same_optimum,
    ),
    Claim(
        "pymanopt-eliminated-rows",
        "Problem 3.3",
        "With the rows solved, the gradient in V alone has the norm of ∇G.",
        "simulation",
        "observed",
        _same_gradient_norm,
    ),
]
