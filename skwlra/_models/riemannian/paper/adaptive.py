"""Algorithm 3.20."""

import math
from typing import Any

from numpy.typing import ArrayLike

from skwlra._backend.kernels.rate import Rate, rate_from_kappa
from skwlra._models.riemannian.paper.bounds import check_kappa
from skwlra._models.riemannian.paper.history import SGDResult
from skwlra._models.riemannian.paper.run import check_rank_and_penalty, run_sgd
from skwlra._utils.checks import check_number
from skwlra._utils.typing import Seed


def adaptive_sgd(
    A: Any,
    W: Any,
    k: int,
    lambda_: float,
    *,
    n_steps: int,
    kappa: float | None = None,
    alpha: float = 1.0,
    epsilon: float = 1 / 64,
    init: tuple[ArrayLike, ArrayLike, ArrayLike] | None = None,
    samples: tuple[ArrayLike, ArrayLike] | None = None,
    record_every: int | None = None,
    random_state: Seed = None,
) -> SGDResult:
    """Algorithm 3.20 of Yang, Xu and Wu: Riemannian SGD with adaptive learning rates.

    Minimises F = Σ w_ij (a_ij − p_ij)² + λ‖P‖² over P = U·diag(x)·Vᵀ, where U and V have
    orthonormal columns. Each step draws one cell with probability w_ij. The iterates are the
    paper's up to rounding, at O(k²) a step in place of two QR factorisations.

    Parameters
    ----------
    A : array-like or sparse matrix of shape (m, n)
        The data. NaN, and cells absent from a sparse matrix, are missing.
    W : array-like or sparse matrix of shape (m, n), (1, n) or (m, 1), or None
        Non-negative weights, normalised here to sum to 1 over the observed cells. None gives
        every observed cell the same weight.
    k : int
        The rank, at most min(m, n).
    lambda_ : float
        The penalty λ > 0. It competes with weights that sum to 1, so useful values are well
        below one over the number of observed cells.
    n_steps : int
        The number of steps, which may be 0.
    kappa : float, optional
        The first and largest learning rate. It must be below λ/(4k + 2λ²), which is (3.21), or
        below the sharper bound 1/(1 + 2λ). The default is 0.9 of (3.21), at which a small λ
        makes progress very slow.
    alpha : float, default=1.0
        α > 0 in the learning rate η_t = α / (β + Σ_{s<t} ‖∇g_s‖²)^(1/2 + ε), where β is such
        that η_0 = κ. A larger α keeps η near κ for longer.
    epsilon : float, default=1/64
        ε in the learning rate, with 0 < ε ≤ 1/2.
    init : tuple (U, x, V) of shapes (m, k), (k,) and (n, k), optional
        The initial iterate. The default is the rank-k SVD of A with its missing cells filled
        with the unweighted column means, computed without forming that matrix.
    samples : tuple (rows, cols) of integer arrays, optional
        The cells to visit in place of random draws: at least `n_steps`, all of positive weight.
    record_every : int, optional
        Record every such step in the history. The first and last are always recorded. A record
        costs a pass over the data and leaves the iterates as they are.
    random_state : int, RandomState or Generator, optional
        Seeds the draws and the SVD.

    Returns
    -------
    SGDResult
        `U`, `x` and `V` are the last iterate. `history` is a dict of arrays, ready for
        `pandas.DataFrame`: "step" (t), "objective" (F), "loss" (F̂, which is F without the
        penalty), "gradient_norm" (‖∇G‖), "learning_rate" (η_t) and "rho" (‖x‖²).

    Raises
    ------
    ValueError
        If an argument is invalid, or neither bound covers `kappa`.
    FloatingPointError
        If the squared gradient overflows, which takes entries of about 1e75.

    See Also
    --------
    confinement : The bounds on κ, and the ball in which x stays.
    deterministic_sgd : The baseline that Section 4 compares it with.

    Examples
    --------
    >>> import numpy as np
    >>> from skwlra import adaptive_sgd
    >>> A = np.outer([1.0, 2.0, 3.0, 4.0], [1.0, 0.5, 2.0])
    >>> A[0, 2] = A[3, 1] = np.nan
    >>> result = adaptive_sgd(A, None, 1, 1e-6, n_steps=20_000, kappa=0.01, random_state=0)
    >>> ((result.U * result.x) @ result.V.T).round(2)
    array([[1. , 0.5, 2. ],
           [2. , 1. , 4. ],
           [3. , 1.5, 6. ],
           [4. , 2. , 8. ]])
    >>> result.history["step"]
    array([    0, 20000])
    """
    k, lambda_ = check_rank_and_penalty(k, lambda_)
    rate = adaptive_rate(check_kappa(kappa, k, lambda_), alpha, epsilon)
    return run_sgd(
        A,
        W,
        k,
        lambda_,
        lambda entries, start: rate,
        n_steps=n_steps,
        init=init,
        samples=samples,
        record_every=record_every,
        random_state=random_state,
    )


def adaptive_rate(kappa: float, alpha: float, epsilon: float) -> Rate:
    """The rule (3.27) with β from (3.26). κ is not checked: `check_kappa` does that."""
    alpha, epsilon = check_number("alpha", alpha), check_number("epsilon", epsilon)
    if epsilon > 0.5:
        raise ValueError(f"epsilon must be at most 1/2, got {epsilon!r}.")
    rate = rate_from_kappa(kappa, alpha, epsilon)
    if math.isinf(rate.per_gradient):
        raise ValueError(f"alpha={alpha!r} is so far below kappa that beta underflows. Raise it.")
    return rate
