"""The baseline of Section 4."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skwlra._backend.kernels.rate import Rate
from skwlra._data.entries import Entries
from skwlra._models.riemannian.paper.history import SGDResult
from skwlra._models.riemannian.paper.run import check_rank_and_penalty, run_sgd
from skwlra._models.riemannian.paper.sampling import weighted_cells
from skwlra._models.riemannian.paper.start import Point
from skwlra._utils.checks import check_number
from skwlra._utils.typing import Seed


def deterministic_sgd(
    A: Any,
    W: Any,
    k: int,
    lambda_: float,
    *,
    n_steps: int,
    K: float = 1e4,
    init: tuple[ArrayLike, ArrayLike, ArrayLike] | None = None,
    samples: tuple[ArrayLike, ArrayLike] | None = None,
    record_every: int | None = None,
    random_state: Seed = None,
) -> SGDResult:
    """The baseline of Yang, Xu and Wu's Section 4: Riemannian SGD with learning rates in 1/t.

    It has the objective, the random draws and the O(k²) step of `adaptive_sgd`. Only its learning
    rates are deterministic. With a the largest squared entry of A, they are::

        ρ₀  = max(‖x₀‖², a/(4λ))
        Φ   = max((λ + 2√λ + 1)·a, sqrt(32kaλ + 8k(2 + λ²)(2λρ₀ + (π² + 12)/6)))
        η_t = 1 / ((t + 1)·K·Φ),    t = 0, 1, …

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
        The penalty λ > 0.
    n_steps : int
        The number of steps, which may be 0.
    K : float, default=1e4
        K > 0, which divides every learning rate. The default is Section 4's, and suits data of
        that size: small problems need a far smaller K to move. No bound on K is enforced.
    init : tuple (U, x, V) of shapes (m, k), (k,) and (n, k), optional
        The initial iterate. The default is that of `adaptive_sgd`.
    samples : tuple (rows, cols) of integer arrays, optional
        The cells to visit in place of random draws: at least `n_steps`, all of positive weight.
    record_every : int, optional
        Record every such step in the history. The first and last are always recorded. A record
        costs a pass over the data.
    random_state : int, RandomState or Generator, optional
        Seeds the draws and the SVD. One seed gives the same ones here and in `adaptive_sgd`.

    Returns
    -------
    SGDResult
        The last iterate `U`, `x` and `V`, and the `history`, as for `adaptive_sgd`.

    Raises
    ------
    ValueError
        If an argument is invalid.
    FloatingPointError
        If the objective or its gradient overflows, for huge entries or a tiny `K`.

    See Also
    --------
    adaptive_sgd : Algorithm 3.20, which Section 4 compares with this one.

    Notes
    -----
    The paper cites this method as [XYW25, Algorithm 3.13] and does not print its schedule. The
    one above is read from the authors' implementation (DetSGD.py at
    https://github.com/pqyang9/Adaptive-SGD), and has not been checked against the text of
    [XYW25]. The gradient is the paper's (3.12), whereas that code projects Vᵀ in place of V.

    Examples
    --------
    >>> import numpy as np
    >>> from skwlra import deterministic_sgd
    >>> A = np.outer([1.0, 2.0, 3.0, 4.0], [1.0, 0.5, 2.0])
    >>> A[0, 2] = A[3, 1] = np.nan
    >>> result = deterministic_sgd(A, None, 1, 1e-6, n_steps=9, K=1, record_every=3, random_state=0)
    >>> rates = result.history["learning_rate"]
    >>> result.history["step"], rates[0] / rates
    (array([0, 3, 6, 9]), array([ 1.,  4.,  7., 10.]))
    >>> bool(result.history["loss"][-1] < result.history["loss"][0])
    True
    """
    k, lambda_ = check_rank_and_penalty(k, lambda_)
    K = check_number("K", K)
    try:
        return run_sgd(
            A,
            W,
            k,
            lambda_,
            lambda entries, start: deterministic_rate(entries, start, lambda_, K),
            n_steps=n_steps,
            init=init,
            samples=samples,
            record_every=record_every,
            random_state=random_state,
        )
    except FloatingPointError:
        # The iteration's own advice is about kappa.
        raise FloatingPointError(
            "The objective or its gradient overflowed. Scale the data down, or raise K."
        ) from None


def deterministic_rate(entries: Entries, start: Point, lambda_: float, K: float) -> Rate:
    """The rule η_t = 1/((t + 1)·K·Φ). What lies under a zero weight does not count towards a."""
    x = start[1]
    k = len(x)
    with np.errstate(over="ignore"):  # the run reports an overflow
        a, rho = float(np.square(weighted_cells(entries).values).max()), float(x @ x)
    rho0 = max(rho, a / (4 * lambda_))
    reach = 2 * lambda_ * rho0 + (math.pi**2 + 12) / 6
    phi = max(
        (lambda_ + 2 * math.sqrt(lambda_) + 1) * a,
        math.sqrt(32 * k * a * lambda_ + 8 * k * (2 + lambda_ * lambda_) * reach),
    )
    return Rate(initial=1 / (K * phi), per_gradient=0.0, per_step=1.0, power=1.0)
