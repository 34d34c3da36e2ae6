"""The manifold and the random function: (3.3), Lemmas 3.7 and 3.9, and Definition 2.2."""

from dataclasses import replace
from typing import Any

import numpy as np
import sympy
from pymanopt.manifolds import Stiefel

from skwlra._backend.kernels import entrywise
from skwlra._optim import stiefel
from verification import _literal
from verification._algebra import equal, interpreted, proof, symbols
from verification._claim import Claim, Context, Finding
from verification._trials import distance, retract, scaled, trials, unit_tangent, worst

_m, _n, _k = sympy.symbols("m n k", integer=True, positive=True)


def _on_stiefel(expression: Any, *points: Any) -> Any:
    """Multiply out a matrix expression, and cancel XᵀX = I for each of the points."""
    terms = []
    for term in sympy.Add.make_args(expression.doit().expand().doit()):
        coefficient, product = term.as_coeff_mmul()
        kept: list[Any] = []
        for factor in product.args:
            if factor in points and kept and kept[-1] == factor.T:
                kept.pop()
            else:
                kept.append(factor)
        terms.append(sympy.MatMul(coefficient, *(kept or [sympy.Identity(term.rows)])))
    return sympy.MatAdd(*terms).doit()


def _norm(context: Context) -> Finding:
    U, V = sympy.MatrixSymbol("U", _m, _k), sympy.MatrixSymbol("V", _n, _k)
    D = sympy.MatrixSymbol("D", _k, _k)
    P = U @ D @ V.T
    gram = _on_stiefel(P.T @ P, U)
    # A trace is unchanged when the first factor goes last.
    first, *others = gram.args
    return proof({"tr PᵀP = tr DᵀD": _on_stiefel(sympy.MatMul(*others, first), V) == D.T @ D})


def _projection(context: Context) -> Finding:
    X, xi = sympy.MatrixSymbol("X", _n, _k), sympy.MatrixSymbol("xi", _n, _k)
    tangent = stiefel.projection(X, xi)
    rest = xi - tangent
    # The last two make Π orthogonal: X·S with S symmetric is normal to every Z with XᵀZ skew.
    differences = {
        "Π is the printed formula": tangent - _literal.project(X, xi),
        "Π(ξ) is tangent": X.T @ tangent + tangent.T @ X,
        "ξ − Π(ξ) = X·S": rest - X @ X.T @ rest,
        "S is symmetric": X.T @ rest - rest.T @ X,
    }
    return proof({name: _on_stiefel(zero, X).is_ZeroMatrix for name, zero in differences.items()})


def _expectation_exact(context: Context) -> Finding:
    steps = {}
    for m, n, k in ((2, 2, 1), (3, 2, 2), (3, 3, 3))[: context.count(2, 3)]:
        A, W, lambda_ = symbols("a", m, n), symbols("w", m, n), sympy.Symbol("lambda")
        W[-1, -1] += 1 - W.sum()
        point = U, x, V = symbols("u", m, k), symbols("x", k), symbols("v", n, k)
        squares, penalty = (A - (U * x) @ V.T) ** 2, lambda_ * (x @ x)
        G = np.sum(W * squares) + penalty

        rows, columns = np.indices((m, n)).reshape(2, -1)
        cells = entrywise.CellDistribution(rows, columns, A.ravel(), W.ravel())
        gradient = [np.zeros_like(part) for part in point]
        scratch = np.empty((3, k), dtype=object)
        add = interpreted(entrywise.add_expected_gradient)
        loss = add(cells, lambda_, point, gradient, scratch)
        steps[f"E g = G at {m}×{n}, k = {k}"] = equal(
            np.sum(W * (squares + penalty)), loss + penalty
        )
        steps[f"E ∇g = ∇G at {m}×{n}, k = {k}"] = all(
            equal(summed, G.diff(variable))
            for sums, part in zip(gradient, point, strict=True)
            for summed, variable in zip(sums.flat, part.flat, strict=True)
        )
    return proof(steps)


def _expectation(context: Context) -> Finding:
    errors = []
    for trial in trials(context.rng("expectation"), context.count(50, 1000)):
        history = trial.step(0.1).history
        U, x, V = trial.point
        mean = sum(
            weight * replace(trial, cell=(tau, gamma)).cost(trial.point)
            for (tau, gamma), weight in np.ndenumerate(trial.W / trial.W.sum())
        )
        errors.append(abs(history["objective"][0] / mean - 1))
        errors.append(abs(history["rho"][0] / np.sum(((U * x) @ V.T) ** 2) - 1))
    return Finding("relative error", worst(errors), "<=", 1e-12)


def _retraction_axioms(context: Context) -> Finding:
    rng, h = context.rng("retraction-axioms"), 1e-5
    errors = []
    for trial in trials(rng, context.count(100, 2000)):
        point, tangent = trial.point, unit_tangent(trial.point, rng)
        errors.append(distance(retract(point, scaled(tangent, 0)), point))
        ahead, behind = (retract(point, scaled(tangent, t)) for t in (h, -h))
        velocity = [(a - b) / (2 * h) for a, b in zip(ahead, behind, strict=True)]
        errors.append(distance(velocity, tangent))
        U, _, V = retract(point, scaled(tangent, 10 ** rng.uniform(-1, 3)))
        errors.append(distance((U.T @ U, V.T @ V), [np.eye(trial.k)] * 2))
    return Finding("error", worst(errors), "<=", 1e-8)


def _retraction_qf(context: Context) -> Finding:
    rng = context.rng("retraction-qf")
    errors = []
    for trial in trials(rng, context.count(100, 2000)):
        X = trial.point[0]
        manifold = Stiefel(*X.shape, retraction="qr")
        # Long steps take another path through skwlra's retraction than short ones.
        ambient = 10 ** rng.uniform(-2, 2) * rng.standard_normal(X.shape)
        Z = manifold.projection(X, ambient)
        ours = stiefel.projection(X, ambient), stiefel.retraction(X, Z), stiefel.qf(X + Z)
        errors.append(distance(ours, (Z, manifold.retraction(X, Z), _literal.qf(X + Z))))
    return Finding("distance", worst(errors), "<=", 1e-10)


CLAIMS: list[Claim] = [
    Claim("norm", "(3.3)", "‖U·diag(x)·Vᵀ‖ = ‖x‖.", "exact", "all sizes", _norm),
    Claim(
        "expectation-exact",
        "Lemma 3.7",
        "The kernel's weighted sums of g and ∇g are G and ∇G.",
        "exact",
        "fixed sizes",
        _expectation_exact,
    ),
    Claim(
        "expectation-history",
        "Lemma 3.7, (3.3)",
        "The recorded objective is E g, and the recorded ρ is ‖P‖².",
        "simulation",
        "observed",
        _expectation,
    ),
    Claim(
        "projection",
        "Lemma 3.9",
        "skwlra's Π is the orthogonal projection on the tangent space.",
        "exact",
        "all sizes",
        _projection,
    ),
    Claim(
        "retraction-axioms",
        "Definitions 2.2, 3.10",
        "R stays on the manifold, R(0) is the point, and dR(0) is the identity.",
        "finite differences",
        "observed",
        _retraction_axioms,
    ),
    Claim(
        "retraction-qf",
        "Definition 3.8, Lemma 3.9",
        "Π and R(Z) = qf(X + Z) agree with pymanopt's, for short and long Z.",
        "simulation",
        "observed",
        _retraction_qf,
    ),
]
