"""The Hessian of ρ∘R: (3.14) and Lemma 3.16."""

import numpy as np
import sympy

from verification import _literal
from verification._algebra import equal, kernel_gradient, proof, symbols
from verification._claim import Claim, Context, Finding
from verification._literal import Point
from verification._trials import norm, retract, scaled, trials, unit_tangent, worst


def _exact(context: Context) -> Finding:
    a, lambda_ = sympy.symbols("a lambda", real=True)
    steps = {}
    for k in range(1, context.count(3, 6) + 1):
        u, x, v, base = (symbols(name, k) for name in ("u", "x", "v", "b"))
        # By Definitions 3.10 and 3.14, ρ∘R ignores the Stiefel parts of the base vector.
        hessian = sympy.hessian(np.sum((x + base) ** 2), list(base))
        direction = sympy.Matrix(kernel_gradient(a, lambda_, u, x, v)[1])
        form = direction.dot(hessian @ direction)
        steps[f"no base vector in it at k = {k}"] = not hessian.has(*base)
        steps[f"(3.14) at k = {k}"] = equal(form, _literal.hessian_form(a, lambda_, u, x, v))
    return proof(steps)


def _rho(point: Point, base: Point, direction: Point, t: float) -> float:
    """ρ∘R at base + t·direction, as ‖P‖², so that the retraction of U and V matters too."""
    Y, x_hat, Z = (b + t * d for b, d in zip(base, direction, strict=True))
    U, x, V = retract(point, (Y, x_hat, Z))
    return float(np.sum(((U * x) @ V.T) ** 2))


def _differences(context: Context) -> Finding:
    rng = context.rng("hessian-differences")
    errors = []
    for trial in trials(rng, context.count(50, 1000)):
        U, x, V = point = trial.point
        tau, gamma = trial.cell
        printed = _literal.hessian_form(trial.A[tau, gamma], trial.lambda_, U[tau], x, V[gamma])
        gradient = trial.gradient()
        h = 0.01 / norm(gradient)
        for base in (
            scaled(gradient, 0),
            scaled(gradient, -rng.random()),
            unit_tangent(point, rng),
        ):
            behind, here, ahead = (_rho(point, base, gradient, t) for t in (-h, 0, h))
            errors.append(abs((behind - 2 * here + ahead) / h**2 - printed) / norm(gradient) ** 2)
    return Finding("error over ‖∇g‖²", worst(errors), "<=", 1e-6)


CLAIMS: list[Claim] = [
    Claim(
        "hessian-exact",
        "(3.14), Lemma 3.16",
        "Hess(ρ∘R) along the kernel's gradient is (3.14), at every base vector.",
        "exact",
        "fixed sizes",
        _exact,
    ),
    Claim(
        "hessian-differences",
        "(3.14), Lemma 3.16",
        "Second differences of ρ∘R give (3.14) at zero, at −s∇g and at random base vectors.",
        "finite differences",
        "observed",
        _differences,
    ),
]
