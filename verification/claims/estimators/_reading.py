"""Fitting skwlra's estimators, and reading what the literal formulas need from them."""

import warnings
from typing import Any, TypeVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from skwlra import BayesianWLRA, RiemannianWLRA
from skwlra._backend.gaussians import Gaussians, unpack
from skwlra._data.input import read_entries
from skwlra._data.opening import source_of
from skwlra._data.source import Source
from skwlra._models.bayes.pilot import find_outliers
from skwlra._models.riemannian.problem import Problem
from skwlra._models.riemannian.settings import check_settings
from verification._literal import Array
from verification.claims.estimators._formula import Formula
from verification.claims.estimators._posterior import Lines, Model
from verification.claims.estimators._problems import Matrix

Estimator = TypeVar("Estimator", bound=Any)


def fitted(estimator: Estimator, matrix: Matrix, rng: np.random.Generator) -> Estimator:
    """A claim judges a fit by its own figure, whether or not the fit met `tol`."""
    estimator.set_params(random_state=int(rng.integers(2**32)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return estimator.fit(matrix.X, weights=matrix.weights)


def source(matrix: Matrix) -> Source:
    return source_of(read_entries(matrix.X, matrix.weights))


def problem_and_formula(matrix: Matrix, parameters: dict[str, Any]) -> tuple[Problem, Formula]:
    """What `RiemannianWLRA` would solve, and the same in NumPy.

    The formula takes only the offsets' two ridges from skwlra, which estimates them from the data.
    """
    model = RiemannianWLRA(**parameters)
    parameters = model.get_params()
    problem = Problem.of(source(matrix), check_settings(parameters, find_outliers)).with_lam(
        parameters["lam"]
    )
    ridges = problem.objective.offsets.row_ridge, problem.objective.offsets.column_ridge
    return problem, Formula.of(matrix, parameters, ridges)


def lines(gaussians: Gaussians) -> Lines:
    return Lines(gaussians.means.copy(), unpack(gaussians.covariances, gaussians.size))


def literal_model(
    rank: int,
    center: str | None,
    centers: Array,
    scales: Array,
    columns: Gaussians,
    noise: Array,
) -> Model:
    """skwlra keeps each μ_j from its column's own centre."""
    origin, literal = float(np.median(centers)), lines(columns)
    literal.means[:, rank:] += ((centers - origin) / scales)[:, None]
    return Model(rank, center, origin, scales, literal, noise)


def stored_model(estimator: BayesianWLRA) -> Model:
    stored = estimator._row_model
    columns = Gaussians(stored.column_means, stored.column_covariances)
    rank, noise = estimator.n_active_components_, estimator.noise_variance_
    return literal_model(rank, estimator.center, stored.center, stored.scale, columns, noise)
