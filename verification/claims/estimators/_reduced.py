"""The function that solvers descend, in plain NumPy: the objective with one side solved."""

from dataclasses import dataclass

import numpy as np

from skwlra._models.riemannian.problem import Problem
from verification._literal import Array
from verification.claims.estimators._formula import Factors, Formula
from verification.claims.estimators._problems import Matrix


@dataclass(frozen=True)
class Reduced:
    """f(V, μ) of docs/guarantee.md. A point is the factor, with the offsets as a last column.

    Only the solvers' coordinates come from skwlra: their unit, their origin and their side.
    """

    matrix: Matrix
    formula: Formula
    unit: float
    centers: Array
    is_transposed: bool

    @classmethod
    def of(cls, matrix: Matrix, problem: Problem, formula: Formula) -> "Reduced":
        measured = problem.measured
        return cls(matrix, formula, measured.unit, measured.center, problem.is_transposed)

    @property
    def is_free(self) -> bool:
        """Whether the factor is any matrix, or else has orthonormal columns."""
        return self.formula.penalty == "nuclear" and self.formula.lam > 0

    @property
    def moves_offsets(self) -> bool:
        return self.formula.center is not None and not self.is_transposed

    @property
    def _factor_unit(self) -> float:
        """A free factor carries half of the data's unit."""
        return float(self.unit ** (self.is_free / 2))

    def factors(self, point: Array) -> Factors:
        """In the user's units."""
        factor, formula = point[:, :-1] * self._factor_unit, self.formula
        if self.is_transposed:
            mean, V = formula.solve_columns(self.matrix, factor)
            return Factors(mean, np.zeros(len(factor)), factor, V)
        mean = (self.centers + point[:, -1] * formula.scales * self.unit) * self.moves_offsets
        return Factors(mean, *formula.solve_rows(self.matrix, mean, factor), factor)

    def value(self, point: Array) -> float:
        return self.formula.of_factors(self.matrix, *self.factors(point)) / self.unit**2

    def gradient(self, point: Array) -> Array:
        """The solved side adds nothing. Where only the span matters, this is Riemannian already."""
        by = self.formula.derivatives(self.matrix, *self.factors(point))
        by_factor = (by.Z if self.is_transposed else by.V) * self._factor_unit
        by_offsets = by.mean * self.formula.scales * self.unit
        last = by_offsets if self.moves_offsets else np.zeros(len(point))
        return np.column_stack([by_factor, last]) / self.unit**2

    def step(self, origin: Array, end: Array) -> Array:
        """The tangent vector that the retraction takes from `origin` to `end`."""
        step = end - origin
        if not self.is_free:
            V, moved = origin[:, :-1], end[:, :-1]
            step[:, :-1] = moved @ np.linalg.pinv(V.T @ moved) - V
        return step

    def tangents(self, point: Array) -> Array:
        """Orthonormal rows that span the flattened steps which a solver may take."""
        size, rank = len(point), point.shape[1] - 1
        fixed = point[:, : 0 if self.is_free else rank]
        if self.is_transposed and self.formula.center is not None:  # the offsets take a constant
            fixed = np.column_stack([fixed, np.ones(size)])
        others = np.linalg.svd(fixed)[0][:, fixed.shape[1] :].T
        of_factor = np.kron(others, np.eye(rank, rank + 1))
        of_offsets = np.kron(np.eye(size), np.eye(rank + 1)[-1:])
        return np.vstack([of_factor, of_offsets]) if self.moves_offsets else of_factor
