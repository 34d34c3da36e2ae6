"""The gradient (3.12), and the step (3.26)-(3.28) that uses it."""

from functools import partial
from typing import Any

import numpy as np
import pymanopt
import sympy
from pymanopt.manifolds import Euclidean, Product, Stiefel

from skwlra import adaptive_sgd
from skwlra._backend.kernels import entrywise
from skwlra._optim import stiefel
from verification import _literal
from verification._algebra import equal, interpreted, kernel_gradient, proof, symbols
from verification._claim import Claim, Context, Finding
from verification._literal import Array
from verification._trials import Trial, distance, norm, retract, scaled, trials, unit_tangent, worst

_STEPS = np.logspace(-6, -1, 11)


def _printed_partials(error: Any, lambda_: Any, u: Any, x: Any, v: Any) -> tuple[Any, Any, Any]:
    return -2 * error * x * v, -2 * error * u * v + 2 * lambda_ * x, -2 * error * x * u


def _partials(context: Context) -> Finding:
    # For any k and l, the other columns enter p and ‖x‖² only through sums that lack column l.
    a, lambda_, u, x, v, rest_p, rest_rho = sympy.symbols("a lambda u x v p rho", real=True)
    error = a - (u * x * v + rest_p)
    g = error**2 + lambda_ * (x**2 + rest_rho)
    printed = _printed_partials(error, lambda_, u, x, v)
    return proof(
        {f"∂g/∂{by}": equal(g.diff(by), part) for by, part in zip((u, x, v), printed, strict=True)}
    )


def _kernel(context: Context) -> Finding:
    a, lambda_ = sympy.symbols("a lambda", real=True)
    steps = {}
    for k in range(1, context.count(3, 6) + 1):
        rows = u, x, v = symbols("u", k), symbols("x", k), symbols("v", k)
        g = (a - np.sum(u * x * v)) ** 2 + lambda_ * (x @ x)
        derivatives = np.array([[g.diff(variable) for variable in row] for row in rows])
        steps[f"the derivatives at k = {k}"] = equal(
            kernel_gradient(a, lambda_, *rows), derivatives
        )

        # With ξ = e·hᵀ, Π is an orthogonal projection, so ‖Π(ξ)‖² = ⟨ξ, Π(ξ)⟩.
        U, xi = symbols("u", k + 1, k), np.zeros((k + 1, k), dtype=object)
        xi[0] = symbols("h", k)
        squared_norm = interpreted(entrywise._projected_squared_norm)(U[0], xi[0])
        expected = np.sum(xi * stiefel.projection(U, xi))
        steps[f"the projected norm at k = {k}"] = equal(squared_norm, expected)
    return proof(steps)


def _along(trial: Trial, tangent: _literal.Point, t: float) -> float:
    return trial.cost(retract(trial.point, scaled(tangent, t)))


def _differences(context: Context) -> Finding:
    rng, h = context.rng("gradient-differences"), 1e-5
    errors = []
    for trial in trials(rng, context.count(100, 2000)):
        gradient, tangent = trial.gradient(), unit_tangent(trial.point, rng)
        slope = (_along(trial, tangent, h) - _along(trial, tangent, -h)) / (2 * h)
        # Slopes cannot see a normal component, so tangency is measured too.
        skew = [trial.point[i].T @ gradient[i] for i in (0, 2)]
        error = abs(slope - _literal.inner(gradient, tangent)) + norm(S + S.T for S in skew)
        errors.append(error / (1 + norm(gradient)))
    return Finding("relative error", worst(errors), "<=", 1e-7)


def _taylor(context: Context) -> Finding:
    rng = context.rng("gradient-taylor")
    curves = []
    for trial in trials(rng, context.count(10, 100)):
        gradient, cost = trial.gradient(), trial.cost(trial.point)
        # Along one direction the second-order term may nearly vanish, so take the worst of several.
        remainders = [
            [_along(trial, v, t) - cost - t * _literal.inner(gradient, v) for t in _STEPS]
            for v in (unit_tangent(trial.point, rng) for _ in range(5))
        ]
        curves.append(np.abs(remainders).max(axis=0))
    fitted = (_STEPS > 5e-5) & (_STEPS < 5e-3)  # clear of rounding and of the third-order term
    slopes = np.polyfit(np.log(_STEPS[fitted]), np.log(np.transpose(curves)[fitted]), 1)[0]
    return Finding(
        "distance of slope from 2",
        worst(abs(slopes - 2)),
        "<=",
        0.05,
        f"The slopes run from {slopes.min():.4f} to {slopes.max():.4f}. A wrong gradient gives 1.",
        {"taylor": partial(_draw_taylor, np.transpose(curves))},
    )


def _draw_taylor(curves: Array, figure: Any) -> None:
    axes = figure.subplots()
    axes.loglog(_STEPS, curves, color="C0", alpha=0.6)[0].set_label("one random point each")
    axes.loglog(_STEPS, _STEPS**2 / 30, "k--", label="slope 2: a correct gradient")
    axes.loglog(_STEPS, _STEPS, "k:", label="slope 1: a wrong one")
    axes.set(xlabel="t", ylabel="|g(R(tv)) − g − t⟨∇g, v⟩|", title="Taylor remainder of (3.12)")
    axes.legend()


def _problem(trial: Trial, W: Array) -> Any:
    """G for the weights W. Its Euclidean gradient comes from complex steps, not from a formula."""
    (m, n), k = W.shape, trial.k
    manifold = Product([Stiefel(m, k), Euclidean(k), Stiefel(n, k)])

    @pymanopt.function.numpy(manifold)
    def cost(U: Array, x: Array, V: Array) -> Any:
        P = (U * x) @ V.T
        return np.sum(W * (trial.A - P) ** 2) / W.sum() + trial.lambda_ * np.sum(P**2)

    @pymanopt.function.numpy(manifold)
    def euclidean_gradient(U: Array, x: Array, V: Array) -> list[Array]:
        point = [part.astype(complex) for part in (U, x, V)]
        gradient = [np.empty(part.shape) for part in point]
        for part, derivatives in zip(point, gradient, strict=True):
            for index in np.ndindex(part.shape):
                part.imag[index] = 1e-30
                derivatives[index] = cost(*point).imag / 1e-30
                part.imag[index] = 0
        return gradient

    return pymanopt.Problem(manifold, cost, euclidean_gradient=euclidean_gradient)


def _pymanopt(context: Context) -> Finding:
    rng = context.rng("gradient-pymanopt")
    errors = []
    for trial in trials(rng, context.count(30, 500)):
        point, eta = list(trial.point), rng.uniform(0.01, 0.3)
        one_cell = np.zeros_like(trial.W)
        one_cell[trial.cell] = 1
        sample, full = _problem(trial, one_cell), _problem(trial, trial.W)
        manifold, gradient = sample.manifold, sample.riemannian_gradient(point)
        full_norm = manifold.norm(point, full.riemannian_gradient(point))
        result = trial.step(eta)
        errors += [
            distance(trial.gradient(), gradient),
            distance((result.U, result.x, result.V), manifold.retraction(point, gradient * -eta)),
            abs(result.history["gradient_norm"][0] - full_norm),
        ]
    return Finding("distance", worst(errors), "<=", 1e-10)


def _steps(context: Context) -> Finding:
    rng, n_steps = context.rng("step-rule"), 20
    errors = []
    for trial in trials(rng, context.count(30, 500)):
        A, W, lambda_, start = trial.A, trial.W, trial.lambda_, trial.point
        rows, columns = rng.choice(np.argwhere(W > 0), n_steps).T
        kappa, alpha, epsilon = rng.uniform((0.005, 0.1, 0.01), (0.05, 2, 0.5))
        point, rates = _literal.literal_sgd(
            A, lambda_, start, (rows, columns), kappa, alpha, epsilon
        )
        rule = {"kappa": kappa, "alpha": alpha, "epsilon": epsilon}
        path: dict[str, Any] = {"init": start, "samples": (rows, columns), "record_every": 1}
        result = adaptive_sgd(A, W, trial.k, lambda_, n_steps=n_steps, **rule, **path)
        errors.append(distance((result.U, result.x, result.V), point))
        errors.extend(abs(result.history["learning_rate"] / rates - 1))
        errors.append(abs(result.history["learning_rate"][0] / kappa - 1))
    return Finding("error", worst(errors), "<=", 1e-10)


CLAIMS: list[Claim] = [
    Claim(
        "gradient-formula",
        "(3.10), (3.12), Corollary 3.12",
        "The printed partial derivatives are those of g.",
        "exact",
        "all sizes",
        _partials,
    ),
    Claim(
        "gradient-kernel",
        "(3.12), Corollary 3.12",
        "The step kernel, run on symbols, gives g's derivatives and their projected norm.",
        "exact",
        "fixed sizes",
        _kernel,
    ),
    Claim(
        "gradient-differences",
        "(2.1), (3.12), Remark 2.4",
        "skwlra's ∇g is tangent, and gives g's slope along the retraction.",
        "finite differences",
        "observed",
        _differences,
    ),
    Claim(
        "gradient-taylor",
        "(3.12)",
        "The remainder of g's first-order model falls as t².",
        "finite differences",
        "observed",
        _taylor,
    ),
    Claim(
        "gradient-pymanopt",
        "(3.12), Lemma 3.11, Corollary 3.12",
        "∇g, ‖∇G‖ and the compiled step equal pymanopt's on Stiefel × Euclidean × Stiefel.",
        "simulation",
        "observed",
        _pymanopt,
    ),
    Claim(
        "step-rule",
        "(3.26)-(3.28)",
        "η₀ = κ, and the compiled rates and iterates are the printed ones.",
        "simulation",
        "observed",
        _steps,
    ),
]
