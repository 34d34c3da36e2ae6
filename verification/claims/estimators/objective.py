"""The objective of `RiemannianWLRA`: the gradient that its solvers follow, and `objective_`."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from skwlra import RiemannianWLRA
from skwlra._optim.point import Point
from verification._claim import Claim, Context, Finding
from verification._literal import Array, qf
from verification.claims.estimators._findings import worst_case
from verification.claims.estimators._problems import RANK, Matrix, draw, riemannian_cases
from verification.claims.estimators._reading import fitted, problem_and_formula
from verification.claims.estimators._reduced import Reduced

_TALL, _WIDE = (16, 7), (7, 16)
# About the cube root of the machine's precision, which suits central differences.
_STEP = 1e-5
# For the one setting whose attributes determine the objective only at a minimum.
_TIGHT = {"tol": 1e-12, "polish": "gauss-newton", "max_iter": 29}
# Elsewhere they determine it wherever a fit stops.
_BRIEF = {"max_iter": 4}


def _differences(function: Callable[[Array], float], at: Array) -> Array:
    steps = _STEP * np.eye(at.size).reshape(at.size, *at.shape)
    rises = [function(at + step) - function(at - step) for step in steps]
    return np.reshape(rises, at.shape) / (2 * _STEP)


def _gradient_error(
    matrix: Matrix, parameters: dict[str, Any], rng: np.random.Generator, *, transposed: bool
) -> float:
    """Of the value and of every partial derivative, at a random point."""
    problem, formula = problem_and_formula(matrix, parameters)
    if problem.is_transposed != transposed:
        raise AssertionError(f"A matrix of shape {matrix.X.shape} is solved from the other side.")
    literal = Reduced.of(matrix, problem, formula)
    factor = rng.standard_normal((problem.solved.source.shape[1], RANK))
    if transposed and formula.center is not None:  # the offsets take a constant at no cost
        factor -= factor.mean(axis=0)
    has_offsets = formula.center is not None and not transposed
    offsets = has_offsets * rng.normal(size=len(factor))
    point = Point.of(factor if literal.is_free else qf(factor), offsets)

    # The formula takes any factor. Where only its span matters, its gradient is the Riemannian one.
    found, expected = problem.solved.evaluate(point), _differences(literal.value, point.stacked)
    in_gradient = np.linalg.norm(found.gradient.stacked - expected) / np.linalg.norm(expected)
    return float(np.maximum(in_gradient, abs(found.value / literal.value(point.stacked) - 1)))


def _gradient(context: Context, *, transposed: bool) -> Finding:
    rng = context.rng("estimator-gradient-wide" if transposed else "estimator-gradient-tall")
    # A matrix with row offsets is never transposed.
    kind: tuple = (_WIDE, (None, "columns")) if transposed else (_TALL,)
    errors = (
        (_gradient_error(matrix, parameters, rng, transposed=transposed), parameters)
        for ratio in (100.0, None, 1e4, 10.0)[: context.count(1, 4)]
        for matrix, parameters in riemannian_cases(rng, *kind, weight_ratio=ratio)
    )
    return worst_case("relative error", errors, 1e-6)


def _reported_error(model: RiemannianWLRA, matrix: Matrix) -> float:
    _, formula = problem_and_formula(matrix, model.get_params() | {"lam": model.lam_})
    P, offsets = model.embedding_ @ model.components_, (model.mean_, model.row_offsets_)
    free = model.components_.T if model.lam_ == 0 else None
    total = formula.loss(matrix, model.mean_ + model.row_offsets_[:, None] + P * model.scale_)
    total += formula.penalty_of(P) + formula.shrinkage(*offsets, free)
    return abs(model.objective_ * np.count_nonzero(matrix.W) / total - 1)


def _fits(rng: np.random.Generator) -> Iterator[tuple[Matrix, dict[str, Any]]]:
    yield from riemannian_cases(rng, _TALL)
    yield from riemannian_cases(rng, _WIDE)
    # Without a penalty, an SVD solves these.
    yield from riemannian_cases(rng, _TALL, observed=1.0, weight_ratio=None)
    for penalty in ("frobenius", "nuclear"):
        yield draw(rng, _TALL, "columns"), {"lam": "auto", "penalty": penalty}


def _reported(context: Context) -> Finding:
    rng, errors = context.rng("estimator-objective"), []
    for _ in range(context.count(1, 5)):
        for matrix, parameters in _fits(rng):
            # With lam = 0, mean_ takes in the scores' mean unshrunk, and no attribute says how much
            # that was. At a minimum, it is whatever leaves the least shrinkage.
            needs_minimum = parameters["lam"] == 0 and parameters["center"] == "both"
            stopping = _TIGHT if needs_minimum else _BRIEF
            model = fitted(RiemannianWLRA(**parameters | stopping), matrix, rng)
            if model.converged_ or not needs_minimum:
                errors.append((_reported_error(model, matrix), parameters))
    return worst_case("relative error", errors, 1e-8)


CLAIMS: list[Claim] = [
    Claim(
        "estimator-gradient-tall",
        "RiemannianWLRA",
        "The solvers' value, and their gradient in V and the offsets, are the documented "
        "objective's, for every penalty, centring and scaling.",
        "finite differences",
        "observed",
        lambda context: _gradient(context, transposed=False),
    ),
    Claim(
        "estimator-gradient-wide",
        "RiemannianWLRA",
        "The transposed objective of a wide matrix has the documented objective's value and "
        "gradient too.",
        "finite differences",
        "observed",
        lambda context: _gradient(context, transposed=True),
    ),
    Claim(
        "estimator-objective",
        "RiemannianWLRA",
        "objective_ is the documented objective at the fitted attributes.",
        "simulation",
        "observed",
        _reported,
    ),
]
