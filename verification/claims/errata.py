"""Slips in the paper, each with its counter-example and its repair."""

import numpy as np
import sympy

from skwlra import adaptive_sgd, confinement
from skwlra._models.riemannian.paper import adaptive_rate
from verification import _literal
from verification._algebra import proof
from verification._claim import Claim, Context, Finding
from verification._literal import Point
from verification._trials import Trial, distance, trials

# (2.16) as printed has 1 in place of η², so only an η above 1 can break it.
_LONG_STEP = 2


def _printed_loop(trial: Trial, first: int, n_steps: int, kappa: float) -> Point | None:
    """The loop from t = `first`, with α = 1 and ε = 1/2. None if it reads an unset iterate."""
    iterates, total = {0: trial.point}, 0.0
    for t in range(first, n_steps):
        if t not in iterates:
            return None
        value = trial.A[trial.cell]
        gradient = _literal.sample_gradient(value, trial.lambda_, *iterates[t], *trial.cell)
        iterates[t + 1] = _literal.retract(iterates[t], gradient, -1 / (1 / kappa + total))
        total += _literal.inner(gradient, gradient)
    return iterates[n_steps]


def _loop(context: Context) -> Finding:
    trial, n_steps, kappa = next(trials(context.rng("erratum-loop"), 1)), 3, 0.1
    result = adaptive_sgd(
        *(trial.A, trial.W, trial.k, trial.lambda_),
        n_steps=n_steps,
        kappa=kappa,
        epsilon=0.5,
        init=trial.point,
        samples=(np.full(n_steps, trial.cell[0]), np.full(n_steps, trial.cell[1])),
    )
    printed, repaired = (_printed_loop(trial, first, n_steps, kappa) for first in (1, 0))
    error = np.inf if repaired is None else distance(repaired, (result.U, result.x, result.V))
    return proof(
        {"t = 1 reads an unset iterate": printed is None, "t = 0 is skwlra's loop": error < 1e-12},
        f"From t = 1 the first step reads (U₁, x₁, V₁), which nothing sets. From t = 0, with η_t "
        f"from the gradients before step t, the loop is within {error:.0e} of adaptive_sgd.",
    )


def _descent(context: Context) -> Finding:
    x, eta = sympy.Symbol("x"), _LONG_STEP
    F = x**2 / 4
    gradient, lipschitz = F.diff(x).subs(x, 1), F.diff(x, 2)
    left, fall = eta * gradient**2, F.subs(x, 1) - F.subs(x, 1 - eta * gradient)
    printed, repaired = (fall + lipschitz / 2 * factor * gradient**2 for factor in (1, eta**2))
    return proof(
        {"it fails as printed": bool(left > printed), "it holds with η²": bool(left <= repaired)},
        f"For F = x²/4, x₀ = 1 and η = {eta} it reads {left} ≤ {printed}. With η² it reads "
        f"{left} ≤ {repaired}.",
    )


def _small_beta(context: Context) -> Finding:
    beta = 1 / adaptive_rate(kappa=0.01, alpha=0.001, epsilon=0.5).per_gradient
    before, term, excess = sympy.symbols("S a c", positive=True)  # b = 1 + c
    # Each term is at most its share of the integral of s^(−b), and the shares add up to the bound.
    share = (before**-excess - (before + term) ** -excess) / excess
    margin = share - term / (before + term) ** (1 + excess)
    growth = sympy.simplify(margin.diff(term) * (before + term) ** (2 + excess))
    return proof(
        {
            "a valid β is below 1": beta < 1,
            "a term's margin starts at 0": margin.subs(term, 0) == 0,
            "and grows, for any a₀ > 0": bool(growth.is_positive),
        },
        f"κ = 0.01, α = 0.001 and ε = 1/2 give a₀ = β = {beta:g}. The lemma holds for all a₀ > 0, "
        "since each term is at most its share of the integral of s^(−b) from a₀ up.",
    )


def _steep_sample(index: sympy.Expr, x: sympy.Expr) -> sympy.Expr:
    return (1 + index) * x**2


def _unbounded_gradient(context: Context) -> Finding:
    x, step = sympy.Symbol("x", real=True), sympy.Symbol("s", positive=True)
    index, beyond = sympy.symbols("j d", nonnegative=True)  # ω = 1 + j, and ρ = ρ₀ + d
    f, rho = _steep_sample(index, x), x**2
    inner = (rho.diff(x) * f.diff(x)).subs(x, sympy.sqrt(1 + beyond))
    after = rho.subs(x, x - step * f.diff(x)).subs(x, 1)
    return proof(
        {
            "the hypotheses hold": bool(sympy.expand(inner - 4).is_nonnegative),
            "no ρ₁ gives (2.2)": sympy.limit(after, index, sympy.oo) == sympy.oo,
        },
        "f = ωx² with ω = 1, 2, … and ρ = x² meet the hypotheses with ρ₀ = 1 and ζ = 4. A step of "
        "any s > 0 from x = 1 gives ρ = (1 − 2sω)², which no ρ₁ bounds.",
    )


def _rising_sample(index: sympy.Expr, x: sympy.Expr) -> sympy.Expr:
    return (1 - 1 / (2 + index)) * x**2


def _unattained_maximum(context: Context) -> Finding:
    x, index = sympy.Symbol("x", real=True), sympy.Symbol("j", nonnegative=True)  # ω = 2 + j
    gradient, kappa = _rising_sample(index, x).diff(x), sympy.Rational(1, 2)
    steepest = gradient.subs(x, 1)  # over K₁ = [−1, 1], and also the Lipschitz constant
    top = sympy.limit(steepest, index, sympy.oo)
    # A step of s ≤ κ multiplies x by 1 − s·steepest. If that is in [0, 1], (2.2) and (2.3) hold.
    margins = steepest, 1 - kappa * steepest
    return proof(
        {
            "the hypotheses hold": all(sympy.factor(each).is_nonnegative for each in margins),
            "no ω attains the supremum": bool(sympy.factor(top - steepest).is_positive),
        },
        "f = (1 − 1/ω)x² with ω = 2, 3, … and ρ = x² meet the hypotheses with κ = 1/2 and ρ₁ = 1. "
        f"On K₁, ‖∇f‖ comes arbitrarily close to {top} and never reaches it. Read sup for max.",
    )


def _flat_retraction(x: sympy.Expr, u: sympy.Expr) -> sympy.Expr:
    return x + u


def _zero_constant(context: Context) -> Finding:
    y, u = sympy.symbols("y u", real=True)
    F, moved = y**2, _flat_retraction(y, u)
    gap = abs(F.diff(y).subs(y, moved)) - abs(F.subs(y, moved).diff(u))
    return proof(
        {
            "D = 0, so m·D·G = 0": moved.diff(u, 2) == 0,
            "any C > 0 serves": sympy.simplify(gap) == 0,
        },
        "On the real line with R_y(u) = y + u, dR is constant, so D = 0 and the proof's C = m·D·G "
        "is not positive. The two norms are then equal, and any positive C serves.",
    )


def _zero_matrix(context: Context) -> Finding:
    k, lambda_, share, rho = sympy.symbols("k lambda share rho", positive=True)
    kappa = _literal.kappa_limit(k, lambda_) / (1 + share)  # any κ that obeys (3.21)
    rho0 = _literal.rho0(0, k, lambda_, kappa)
    margin = 4 * lambda_ * rho - 8 * kappa * (2 * k * rho + lambda_**2 * rho)  # (3.16) with a = 0
    found = confinement(0.0, 2, 0.05, 0.005, x0=np.zeros(2))
    return proof(
        {
            "ρ₀ = ρ₁ = 0 as printed": rho0 == _literal.reach(0, k, lambda_, kappa, rho0) == 0,
            "any ρ₀ > 0 gives (3.16)": bool(sympy.factor(margin).is_positive),
            "skwlra has 0 < ρ₀ < ρ₁": 0 < found.rho0 < found.rho1,
        },
        "With A = 0 and x₀ = 0, (3.24) and (3.25) give ρ₀ = ρ₁ = 0, but Definition 2.5 needs "
        f"ρ₀ < ρ₁. Any ρ₀ > 0 serves, and skwlra takes {found.rho0:g}.",
    )


CLAIMS: list[Claim] = [
    Claim(
        "erratum-loop",
        "Algorithm 3.20",
        "The loop must start at t = 0, not 1.",
        "simulation",
        "observed",
        _loop,
        erratum=True,
    ),
    Claim(
        "erratum-descent",
        "(2.16)",
        "The last term lacks η_t².",
        "exact",
        "fixed sizes",
        _descent,
        erratum=True,
    ),
    Claim(
        "erratum-small-beta",
        "Lemma 2.18",
        "It is stated for a₀ > 1 but used with a₀ = β.",
        "exact",
        "all sizes",
        _small_beta,
        erratum=True,
    ),
    Claim(
        "erratum-unbounded",
        "Lemma 2.6",
        "It needs ∇f to be locally bounded.",
        "exact",
        "fixed sizes",
        _unbounded_gradient,
        erratum=True,
    ),
    Claim(
        "erratum-maximum",
        "(2.8), Lemma 2.10",
        "The maximum that defines G₁ need not exist.",
        "exact",
        "fixed sizes",
        _unattained_maximum,
        erratum=True,
    ),
    Claim(
        "erratum-zero-constant",
        "Lemma 2.14",
        "The proof's constant m·D·G need not be positive.",
        "exact",
        "fixed sizes",
        _zero_constant,
        erratum=True,
    ),
    Claim(
        "erratum-zero-matrix",
        "(3.24)",
        "It gives ρ₀ = 0 when A = 0.",
        "exact",
        "all sizes",
        _zero_matrix,
        erratum=True,
    ),
]
