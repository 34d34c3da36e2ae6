"""The other libraries. Each function warms one up, and returns its fit's time and factors.

Each peer gets its input in the form that suits it, made before the clock starts.
"""

from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import numpy as np
from scipy.sparse import coo_matrix
from sklearn.utils import check_array
from sklearn.utils.extmath import randomized_svd
from threadpoolctl import threadpool_limits

from skwlra._utils.typing import Array
from verification.benchmarks._data import Problem
from verification.benchmarks._objective import Factors
from verification.benchmarks._options import Options
from verification.benchmarks._timing import timed

_WARM_UP_ENTRIES = 10**5


def _warm_and_time(fit: Callable[[int], Factors], iterations: int) -> tuple[float, Factors]:
    fit(1)
    return timed(lambda: fit(iterations))


def _for_cmfrec(problem: Problem) -> tuple[coo_matrix, Array | None]:
    rows, columns, values, weights = problem.cells
    if weights is not None:  # cmfrec's answer is wrong unless weighted input is sorted by column
        order = np.argsort(columns, kind="stable")
        rows, columns, values, weights = rows[order], columns[order], values[order], weights[order]
    return coo_matrix((values, (rows, columns)), shape=problem.X.shape), weights


def cmfrec_search(
    problem: Problem, options: Options, rank: int, cells: tuple[Array, Array], row_offsets: bool
) -> tuple[float, list[Array]]:
    """The time of default fits at seven values of lambda, and each one's prediction of `cells`."""
    from cmfrec import CMF

    X, weights = _for_cmfrec(problem)

    def predict(lam: float) -> Array:
        model = CMF(
            k=rank,
            lambda_=lam,
            user_bias=row_offsets,
            nthreads=options.threads,
            random_state=options.seed + 1,
            precompute_for_predictions=False,
            verbose=False,
        )
        return model.fit(X, W=weights).predict(*cells)

    predict(1.0)
    return timed(lambda: [predict(lam) for lam in (0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0)])


def cmfrec_als(
    problem: Problem, options: Options, rank: int, lam: float, sweeps: int = 20
) -> tuple[float, Factors]:
    """Minimise Σ (w / w̄)·r² + lam·(‖A‖² + ‖B‖²), by cmfrec's default method."""
    from cmfrec import CMF

    def fit(X: coo_matrix, weights: Array | None, n_sweeps: int) -> Factors:
        model = CMF(
            k=rank,
            lambda_=lam,
            niter=n_sweeps,
            user_bias=False,
            item_bias=False,
            center=False,
            use_float=bool(X.dtype == np.float32),
            nthreads=options.threads,
            random_state=options.seed + 1,  # seed 0 gives its default
            precompute_for_predictions=False,
            verbose=False,
        ).fit(X, W=weights)
        return Factors(model.A_, model.B_)

    X, weights = _for_cmfrec(problem)
    few = slice(_WARM_UP_ENTRIES)  # a sweep of a large matrix would take many seconds
    sample = coo_matrix((X.data[few], (X.row[few], X.col[few])))
    with threadpool_limits(1, user_api="blas"):  # its threads would compete with cmfrec's own
        fit(sample, None if weights is None else weights[few], 1)
        return timed(lambda: fit(X, weights, sweeps))


def _check_array(array: Array, force_all_finite: bool = True) -> Array:
    """wpca passes a keyword that scikit-learn has renamed."""
    return check_array(array, ensure_all_finite=force_all_finite)


def wpca_empca(problem: Problem, options: Options, rank: int) -> tuple[float, Factors]:
    from wpca import EMPCA

    assert problem.W is not None
    inverse_sigma = np.sqrt(problem.W)

    def fit(iterations: int) -> Factors:
        model = EMPCA(rank, max_iter=iterations, random_state=options.seed)
        scores = model.fit_transform(problem.X, weights=inverse_sigma)  # all that its `fit` does
        return Factors(scores, model.components_.T, model.mean_)

    with patch("wpca.utils.check_array", _check_array):
        return _warm_and_time(fit, EMPCA().max_iter)


class DenseCost:
    """Σ w·(a − U·diag(x)·Vᵀ)² + lam·‖x‖², which is the paper's G up to a factor."""

    def __init__(self, A: Array, W: Array, lam: float) -> None:
        self._A, self._W, self._lam = A, W, lam
        self._residual, self._weighted = np.empty_like(A), np.empty_like(A)
        self._point: list[Array] = []
        self._value = 0.0

    def value(self, U: Array, x: Array, V: Array) -> float:
        # The optimiser asks for the cost and the gradient where its line search has just been.
        if not (self._point and all(map(np.array_equal, self._point, (U, x, V)))):
            np.matmul(U * x, V.T, out=self._residual)
            self._residual -= self._A
            np.multiply(self._W, self._residual, out=self._weighted)
            self._value = float(np.vdot(self._weighted, self._residual) + self._lam * x @ x)
            self._point = [U.copy(), x.copy(), V.copy()]
        return self._value

    def gradient(self, U: Array, x: Array, V: Array) -> list[Array]:
        self.value(U, x, V)
        by_row, by_column = self._weighted @ V, (U.T @ self._weighted).T
        return [2 * by_row * x, 2 * (np.sum(U * by_row, axis=0) + self._lam * x), 2 * by_column * x]


def pymanopt_cg(
    problem: Problem, options: Options, rank: int, lam: float, iterations: int = 200
) -> tuple[float, Factors]:
    """Riemannian conjugate gradient on Stiefel × Euclidean × Stiefel, from the SVD."""
    import pymanopt
    from pymanopt.manifolds import Euclidean, Product, Stiefel

    assert problem.W is not None
    A, W = np.nan_to_num(problem.X), problem.W / problem.W[problem.W > 0].mean()
    manifold = Product([Stiefel(A.shape[0], rank), Euclidean(rank), Stiefel(A.shape[1], rank)])

    def fit(most: int) -> Factors:
        U, x, Vt = randomized_svd(A, rank, random_state=options.seed)
        # In this unit the three factors have like curvature. In the data's, x would hardly move.
        unit = x[0]
        cost = DenseCost(A / unit, W, lam)
        wrap: Any = pymanopt.function.numpy(manifold)
        task = pymanopt.Problem(
            manifold,
            wrap(lambda U, x, V: cost.value(U, x, V)),
            euclidean_gradient=wrap(lambda U, x, V: cost.gradient(U, x, V)),
        )
        optimizer = pymanopt.optimizers.ConjugateGradient(max_iterations=most, verbosity=0)
        U, x, V = optimizer.run(task, initial_point=[U, x / unit, Vt.T]).point
        return Factors(U * (x * unit), V)

    return _warm_and_time(fit, iterations)
