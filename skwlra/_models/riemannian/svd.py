"""The fit of a complete, equally weighted matrix without a penalty, which is its SVD."""

from functools import reduce

import numpy as np
from scipy.sparse.linalg import LinearOperator, svds

from skwlra._backend.zero_filled import ShiftedSparse
from skwlra._data.scaling import CENTER, FACTOR
from skwlra._data.source import Source
from skwlra._data.standardization import Measured
from skwlra._models.riemannian.adaptive import step_rule
from skwlra._models.riemannian.chi_squared import to_chi_squared
from skwlra._models.riemannian.descent import Run
from skwlra._models.riemannian.factors import SolvedFactors, row_model
from skwlra._models.riemannian.settings import Settings
from skwlra._optim.objective import Evaluation, Objective
from skwlra._optim.point import Point
from skwlra._optim.solvers.progress import Progress
from skwlra._optim.start import Start
from skwlra._prediction.ridge_rows import CELLS_AT_ONCE, RidgeModel
from skwlra._utils.blas import serial_blas
from skwlra._utils.typing import Array

# Of the largest eigenvalue. Squaring the matrix leaves one this small about six digits.
_RESOLVED = 1e-10
# With a shorter side beyond this, a few components are found sooner by iteration.
_LARGEST_DIRECT, _FEW = 2000, 0.02
# In standard deviations, and a bound within which squares neither overflow nor underflow.
_SMALL_CENTER, _LEAST_FACTOR = 10.0, 1e-100


class _Standardized:
    """The standardised matrix, formed only in part unless it has to be whole."""

    def __init__(self, objective: Objective) -> None:
        self.raw = objective.source.entries.values.reshape(objective.source.shape)
        scaling = objective.standardization.scaling
        self.center, self.factor = scaling[:, CENTER].copy(), scaling[:, FACTOR].copy()

    def rows(self, which: slice = slice(None)) -> Array:
        rows = self.raw[which] - self.center
        rows *= self.factor
        return rows

    def parts(self) -> list[slice]:
        n_rows, n_columns = self.raw.shape
        count = max(CELLS_AT_ONCE // n_columns, n_columns)
        return [slice(first, first + count) for first in range(0, n_rows, count)]

    def gram(self) -> Array:
        shifts = self.center * self.factor
        moderate = self.factor.min() > _LEAST_FACTOR and self.factor.max() < 1 / _LEAST_FACTOR
        # Centring afterwards saves a copy, and costs little accuracy if the centres are small.
        if self.raw.dtype == np.float64 and moderate and np.mean(shifts**2) < _SMALL_CENTER**2:
            products = (self.raw.T @ self.raw) * np.outer(self.factor, self.factor)
            return products - len(self.raw) * np.outer(shifts, shifts)
        return reduce(np.add, (rows.T @ rows for rows in map(self.rows, self.parts())))


def _from_gram(matrix: _Standardized, rank: int) -> tuple[Array, Array, float] | None:
    """For a tall matrix, by far the fastest way. None if rounding would show."""
    size = matrix.raw.shape[1]
    squares, axes = np.linalg.eigh(matrix.gram())
    squares, axes = squares[::-1], axes[:, ::-1]
    if squares[min(rank, size - 1)] <= _RESOLVED * squares[0]:
        return None
    return axes[:, :rank], squares[:rank], float(squares[rank:].sum())


def _decomposed(
    matrix: _Standardized, rank: int, rng: np.random.Generator
) -> tuple[Array, Array, float]:
    """The leading right singular vectors, the squared singular values, and the sum of the rest."""
    n_rows, n_columns = matrix.raw.shape
    shorter = min(n_rows, n_columns)
    iterate = shorter > _LARGEST_DIRECT and rank < _FEW * shorter
    if n_rows >= n_columns and not iterate and (found := _from_gram(matrix, rank)):
        return found
    whole = matrix.rows()
    if iterate and (total := float(np.vdot(whole, whole))):
        _, values, axes = svds(whole, rank, v0=rng.standard_normal(shorter))
        order = np.argsort(-values)
        if min(values.min() ** 2, total - values @ values) > _RESOLVED * values.max() ** 2:
            return axes[order].T, values[order] ** 2, total - values @ values
    if n_rows >= n_columns:
        whole = np.asarray(np.linalg.qr(whole, mode="r"))
    axes, values, _ = np.linalg.svd(whole.T, full_matrices=False)
    return axes[:, :rank], values[:rank] ** 2, float(values[rank:] @ values[rank:])


def _from_nonzeros(
    matrix: ShiftedSparse, rank: int, rng: np.random.Generator
) -> tuple[Array, Array, float]:
    """As `_decomposed`, by Lanczos iteration."""
    total = float(matrix.column_squares().sum())
    if total == 0:
        return np.eye(matrix.shape[1], rank), np.zeros(rank), 0.0
    products = matrix.times, matrix.transposed_times
    operator = LinearOperator(matrix.shape, *products, products[0], np.float64, products[1])
    _, values, axes = svds(operator, rank, v0=rng.standard_normal(min(matrix.shape)))
    order = np.argsort(-values)
    return axes[order].T, values[order] ** 2, max(total - values @ values, 0.0)


def can_decompose(source: Source) -> bool:
    """Whether the entries that an SVD needs are in memory."""
    return not source.is_lazy or source.nonzeros is not None


def _chi_squared(objective: Objective, model: RidgeModel, explained: Array, left: float) -> float:
    """The residual that is `left` is shared as the columns' unexplained sums of squares are."""
    measured, factors = objective.standardization, to_chi_squared(model)
    assert isinstance(measured, Measured)
    wholes = measured.counts * measured.scaled_sizes**2
    rests = np.maximum(wholes - explained, np.finfo(float).tiny)
    with np.errstate(over="ignore"):
        return float(left * (rests / rests.sum() @ factors)) if left else 0.0


def solve_by_svd(
    objective: Objective, settings: Settings, rng: np.random.Generator
) -> tuple[SolvedFactors, Run]:
    source, rank, progress = objective.source, settings.rank, Progress(1, settings.tol)
    n_columns = source.shape[1]
    with serial_blas.lifted():
        # Lanczos needs 2·rank + 1 vectors. Without room for those, the factors are as large as half
        # of the matrix with its zeros.
        if source.nonzeros is not None and 2 * rank + 1 < min(source.shape):
            sparse = ShiftedSparse(source.nonzeros.entries, objective.standardization.scaling)
            axes, squares, left = _from_nonzeros(sparse, rank, rng)
        else:
            axes, squares, left = _decomposed(_Standardized(objective), rank, rng)
    model = row_model(objective, Start(axes, np.sqrt(squares), np.zeros(n_columns)))
    scores = model.transform(objective.source, objective.source.weight_unit)
    gains = np.append(squares.sum() + left, squares)
    chi2 = _chi_squared(objective, model, axes**2 @ squares, left)
    factors = SolvedFactors.of(objective, model, scores, np.sqrt(squares), left, gains, chi2)

    point = Point.of(axes, np.zeros(n_columns))
    end = Evaluation(point, left, 0.0 * point, np.diag(squares), objective.even_leverage_sums)
    progress.record("svd", objective, end, 1.0)
    progress.judge(objective, end, 0.0)
    # What a stream that goes on from this fit begins with.
    rule = step_rule(settings.kappa, settings.alpha, settings.epsilon, objective, end)
    return factors, Run(end, progress, rule.kappa, rule.alpha)
