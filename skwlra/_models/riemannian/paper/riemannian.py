"""The iteration (2.6) of Theorem 2.7, on any manifold."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from skwlra._backend.kernels.rate import Rate, learning_rate
from skwlra._utils.checks import check_integer, check_number
from skwlra._utils.memory import check_memory
from skwlra._utils.random import make_generator
from skwlra._utils.typing import Array, Seed


@dataclass(frozen=True, eq=False)
class RiemannianSGDResult:
    """The last iterate, and the history of the run."""

    point: Any
    history: dict[str, Array]


def riemannian_sgd(
    manifold: Any,
    stochastic_gradient: Callable[[Any, np.random.Generator], Any],
    x0: Any,
    *,
    n_steps: int,
    alpha: float,
    beta: float,
    epsilon: float,
    random_state: Seed = None,
) -> RiemannianSGDResult:
    """Theorem 2.7 of Yang, Xu and Wu: SGD with adaptive learning rates on a manifold.

    With g_t the stochastic gradient at x_t and R the retraction, it iterates (2.6)::

        x_{t+1} = R(x_t, −η_t·g_t),    η_t = α / (β + Σ_{s<t} ‖g_s‖²)^(1/2 + ε)

    Parameters
    ----------
    manifold : object
        A manifold of pymanopt, products included, or any object with the methods
        ``norm(point, tangent_vector)`` and ``retraction(point, tangent_vector)``. If it has
        ``zero_vector(point)`` too, the gradients' shapes are checked against that.
    stochastic_gradient : callable
        ``stochastic_gradient(point, rng)`` draws a sample with the `numpy.random.Generator` and
        returns its *Riemannian* gradient at `point`. On a product manifold that is a list or
        tuple with one part for each factor. It is called once a step, so it can also record the
        iterates.
    x0 : object
        The initial point, which must lie on the manifold.
    n_steps : int
        The number of steps, which may be 0.
    alpha, beta : float
        α > 0 and β > 0. The first and largest rate is α / β^(1/2 + ε), and the rate starts to
        fall once the squared gradient norms add up to about β.
    epsilon : float
        ε, with 0 < ε ≤ 1/2.
    random_state : int, RandomState or Generator, optional
        Seeds the generator that `stochastic_gradient` is given.

    Returns
    -------
    RiemannianSGDResult
        `point` is the last iterate. `history` is a dict of arrays with a row for each step,
        ready for `pandas.DataFrame`: "step" (t), "learning_rate" (η_t) and
        "stochastic_gradient_norm" (‖g_t‖, which need not tend to zero).

    Raises
    ------
    ValueError
        If an argument is invalid, or a gradient does not have a tangent vector's shape.
    FloatingPointError
        If a gradient is not finite, or a step overflows.

    See Also
    --------
    adaptive_sgd : The same iteration for weighted low-rank approximation, compiled.

    Notes
    -----
    For a smooth enough cost and independent samples, the gradient of the expected cost tends to
    zero almost surely, provided that the iterates are confined. On a compact manifold they always
    are. Elsewhere the first rate must not exceed the κ of a κ-confinement (Definition 2.5), which
    cannot be checked here.

    Examples
    --------
    The leading principal axis of a stream of rows, on the unit sphere.
    ``pymanopt.manifolds.Sphere(3)`` can take the place of this class.

    >>> import numpy as np
    >>> from skwlra import riemannian_sgd
    >>> class Sphere:
    ...     def norm(self, point, tangent_vector):
    ...         return np.linalg.norm(tangent_vector)
    ...     def retraction(self, point, tangent_vector):
    ...         moved = point + tangent_vector
    ...         return moved / np.linalg.norm(moved)
    >>> def gradient(x, rng):  # of −(row·x)²
    ...     row = rng.uniform(-1, 1, size=3) * [1.0, 3.0, 0.5]
    ...     return -2 * (row @ x) * (row - (row @ x) * x)
    >>> result = riemannian_sgd(
    ...     Sphere(), gradient, np.ones(3) / np.sqrt(3),
    ...     n_steps=5000, alpha=1.0, beta=10.0, epsilon=0.25, random_state=0,
    ... )
    >>> abs(result.point).round(1)
    array([0., 1., 0.])
    >>> list(result.history)
    ['step', 'learning_rate', 'stochastic_gradient_norm']
    """
    _check_interfaces(manifold, stochastic_gradient)
    n_steps = check_integer("n_steps", n_steps, 0)
    check_memory(16 * n_steps, f"n_steps of {n_steps}", "Take fewer steps at a time.")
    alpha, beta = check_number("alpha", alpha), check_number("beta", beta)
    power = 0.5 + check_number("epsilon", epsilon, most=0.5)
    rule = Rate(initial=alpha / beta**power, per_gradient=1 / beta, per_step=0.0, power=power)
    if not 0 < rule.initial < math.inf or math.isinf(rule.per_gradient):
        raise ValueError(
            f"alpha={alpha!r} and beta={beta!r} give a first learning rate of "
            f"{rule.initial}, or one that cannot decay. Bring them closer together."
        )
    if not _is_finite(x0):
        raise ValueError("x0 must be a point of the manifold, made of finite numbers.")
    rng = make_generator(random_state)
    shape = _shape(manifold.zero_vector(x0)) if hasattr(manifold, "zero_vector") else None

    point, accumulated = x0, 0.0
    rates, norms = np.empty(n_steps), np.empty(n_steps)
    for step in range(n_steps):
        gradient = stochastic_gradient(point, rng)
        norm = _checked_norm(manifold, point, gradient, shape, step)
        rate = learning_rate(rule, accumulated, step)
        point = manifold.retraction(point, _scaled(gradient, -rate))
        # Only now: a rate that depended on its own sample would bias the step.
        accumulated += norm * norm
        rates[step], norms[step] = rate, norm
    if not (math.isfinite(accumulated) and _is_finite(point)):
        raise FloatingPointError("The iteration overflowed. Scale the cost down, or lower alpha.")
    history = {"step": np.arange(n_steps), "learning_rate": rates}
    return RiemannianSGDResult(point, history | {"stochastic_gradient_norm": norms})


def _check_interfaces(manifold: Any, stochastic_gradient: Any) -> None:
    has_methods = all(callable(getattr(manifold, name, None)) for name in ("norm", "retraction"))
    if isinstance(manifold, type) or not has_methods:
        raise ValueError(
            "manifold must be an instance with the methods norm(point, tangent_vector) and "
            f"retraction(point, tangent_vector), as pymanopt's are, got {manifold!r}."
        )
    if not callable(stochastic_gradient):
        raise ValueError(
            f"stochastic_gradient must be a function of (point, rng), got {stochastic_gradient!r}."
        )


def _checked_norm(manifold: Any, point: Any, gradient: Any, shape: Any, step: int) -> float:
    if gradient is None:
        raise ValueError(f"stochastic_gradient returned None at step {step}, not a tangent vector.")
    # NumPy would broadcast a wrong shape, and pymanopt's Product drops factors without a word.
    if shape is not None and _shape(gradient) != shape:
        raise ValueError(
            f"stochastic_gradient must return a tangent vector of shape {shape}, "
            f"got {_shape(gradient)} at step {step}."
        )
    norm = float(manifold.norm(point, gradient))
    if not math.isfinite(norm):
        raise FloatingPointError(
            f"The gradient's norm is {norm} at step {step}. Check stochastic_gradient for NaN and "
            "overflow, and lower alpha if the iterates diverge."
        )
    return norm


def _shape(vector: Any) -> Any:
    if isinstance(vector, list | tuple):
        return [_shape(part) for part in vector]
    return getattr(vector, "shape", ())


def _is_finite(point: Any) -> bool:
    """Whether no array of a point holds NaN or inf. Types of a manifold's own pass."""
    if isinstance(point, list | tuple):
        return all(_is_finite(part) for part in point)
    if isinstance(point, np.ndarray | float):
        return bool(np.isfinite(point).all())
    return point is not None


def _scaled(vector: Any, factor: float) -> Any:
    # Subclasses, such as pymanopt's tangent vectors, have arithmetic of their own.
    if type(vector) in (list, tuple):
        return [_scaled(part, factor) for part in vector]
    return vector * factor
