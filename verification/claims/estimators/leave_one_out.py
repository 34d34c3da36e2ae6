"""`score`, against solving each row again without each of its entries."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from skwlra import BayesianWLRA, RiemannianWLRA
from verification._claim import Claim, Context, Finding
from verification._literal import Array
from verification._trials import worst
from verification.claims.estimators._findings import worst_case
from verification.claims.estimators._problems import (
    CENTERS,
    NOISES,
    RANK,
    Matrix,
    draw,
    riemannian_cases,
)
from verification.claims.estimators._reading import fitted, problem_and_formula, stored_model

_SHAPE, _NEW_ROWS = (40, 8), 10
# The identity holds wherever a fit stops.
_PASSES, _SWEEPS = 5, 30
# This gives an entry a leverage near one, and is beyond the cap of `BayesianWLRA`.
_HEAVY = 1e4
# Without a penalty, a row that has barely enough entries can cost half of the digits.
_LIMIT = 1e-6


def _split(matrix: Matrix) -> tuple[Matrix, Matrix]:
    """Rows to fit, and rows to score. Those start with 0, 1, … entries, which is too few."""
    training, new = matrix.rows(np.s_[_NEW_ROWS:]), matrix.rows(np.s_[:_NEW_ROWS])
    most = np.append(np.arange(RANK + 2), np.full(_NEW_ROWS - RANK - 2, _SHAPE[1]))
    new = new.without(np.cumsum(new.W > 0, axis=1) > most[:, None])
    if new.weights is not None:
        weights = new.weights.copy()
        weights[-1, new.W[-1].argmax()] *= _HEAVY
        new = replace(new, weights=weights)
    return training, new


def _score_error(
    model: Any, new: Matrix, literal: Callable[[Matrix], Array], rng: np.random.Generator
) -> float:
    """Against rows that are solved by the `literal` formula, and by the model's own `transform`."""
    i, j = np.nonzero(new.W)
    copies = new.rows(i).without(j[:, None] == np.arange(new.X.shape[1]))
    own = model.inverse_transform(model.transform(copies.X, weights=copies.weights))
    errors = []
    for shares in (None, rng.random(len(new.X))):
        score = model.score(new.X, weights=new.weights, sample_weight=shares)
        counted = new.W[i, j] * (1 if shares is None else shares[i])
        for predictions in (literal(copies), own):
            squares = (new.X[i, j] - predictions[np.arange(len(j)), j]) ** 2
            errors.append(abs(score / np.average(squares, weights=counted) + 1))
    return worst(errors)


def _riemannian_error(
    matrix: Matrix, parameters: dict[str, Any], rng: np.random.Generator
) -> float:
    training, new = _split(matrix)
    model = fitted(RiemannianWLRA(**parameters, max_iter=_PASSES), training, rng)
    _, formula = problem_and_formula(training, parameters)
    V = model.components_.T
    if formula.penalty == "nuclear" and formula.lam > 0:  # its two factors are of equal size
        V = V * np.sqrt(model.singular_values_)

    def literal(rows: Matrix) -> Array:
        b, Z = formula.solve_rows(rows, model.mean_, V)
        return formula.fitted(model.mean_, b, Z @ V.T)

    return _score_error(model, new, literal, rng)


def _riemannian(context: Context) -> Finding:
    rng = context.rng("estimator-score")
    errors = (
        (_riemannian_error(matrix, parameters, rng), parameters | {"weight_ratio": ratio})
        for ratio in (10.0, None) * context.count(1, 5)
        for matrix, parameters in riemannian_cases(rng, _SHAPE, weight_ratio=ratio)
    )
    return worst_case("relative error", errors, _LIMIT)


def _bayesian_error(matrix: Matrix, parameters: dict[str, Any], rng: np.random.Generator) -> float:
    training, new = _split(matrix)
    estimator = fitted(BayesianWLRA(**parameters, max_iter=_SWEEPS), training, rng)
    # Only `transform` asks a row to bear out weights beyond the training's, and `score` does not.
    estimator._state["posterior"]["heaviest"] = None
    model, stored = stored_model(estimator), estimator._row_model

    def literal(rows: Matrix) -> Array:
        capped = replace(rows, weights=np.minimum(rows.W, stored.weight_caps))
        prior = np.zeros_like(stored.row_variances), np.diag(stored.row_variances)
        return model.predict(model.solve_rows(capped, *prior))

    return _score_error(estimator, new, literal, rng)


def _bayesian(context: Context) -> Finding:
    rng, errors = context.rng("bayesian-score"), []
    for ratio, center, noise in product((10.0, None) * context.count(1, 5), CENTERS, NOISES):
        matrix = draw(rng, _SHAPE, center, noise, weight_ratio=ratio)
        parameters: dict[str, Any] = {"center": center, "noise": noise}
        errors.append(
            (_bayesian_error(matrix, parameters, rng), parameters | {"weight_ratio": ratio})
        )
    return worst_case("relative error", errors, _LIMIT)


CLAIMS: list[Claim] = [
    Claim(
        "estimator-score",
        "RiemannianWLRA",
        "score equals solving each row again without each entry, for every penalty, centring and "
        "scaling.",
        "simulation",
        "observed",
        _riemannian,
    ),
    Claim(
        "bayesian-score",
        "BayesianWLRA",
        "score equals finding each row's posterior again without each entry. It takes a heavy "
        "row's weights at their word, which transform may not.",
        "simulation",
        "observed",
        _bayesian,
    ),
]
